"""Supervectors, which need nothing but the UBM. U utterances, C Gaussians (1024), D dimensions (56)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pylbv.base.model_file import load_model, save_model
from pylbv.base.options import reads, writes
from pylbv.systems.gmm.mixture import Gmm
from pylbv.systems.subsystem import File, Subsystem

_VARIANCE_WEIGHT = 0.7  # variances carry more speaker and channel information than means do


@dataclass(frozen=True, eq=False)
class SupervectorExtractor:
    """An extractor of an utterance's offsets from the UBM's weights, means and variances.

    Each offset is divided by its standard error, which puts the three kinds, and rare and common Gaussians, on one
    scale.
    """

    ubm: Gmm

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return (C, 1 + 2D) posterior-weighted sums of [1, z, z^2], for `features` z standardised per Gaussian."""
        means, variances = self.ubm.means + self.ubm.mean_correction, self.ubm.variances
        moments = np.zeros((len(means), 1 + 2 * means.shape[1]), np.float32)
        self.ubm.accumulate_frames(features, moments[None])
        counts, first_order, second_order = np.hsplit(moments, [1, 1 + means.shape[1]])
        centred = first_order - counts * means
        squares = second_order - (first_order + centred) * means
        return np.hstack([counts, centred / np.sqrt(variances), squares / variances])

    def vectors(self, statistics: np.ndarray) -> np.ndarray:
        """Return the (U, C (1 + 2D)) supervectors for (U, C, 1 + 2D) `statistics`."""
        counts, first_order, second_order = np.split(statistics, [1, 1 + self.ubm.means.shape[1]], axis=2)
        expected = counts.sum(axis=1, keepdims=True) * self.ubm.weights[:, None]
        weights = 2 * (np.sqrt(counts) - np.sqrt(expected))  # a Poisson count's root has standard deviation 1/2
        means = first_order / np.sqrt(counts + 1)
        variances = _VARIANCE_WEIGHT * (second_order - counts) / np.sqrt(2 * (counts + 1))
        return np.concatenate([weights, means, variances], axis=2).reshape(len(statistics), -1)


@dataclass(frozen=True, kw_only=True)
class MakeExtractor:
    """The step that wraps a UBM in a `SupervectorExtractor`."""

    ubm: Path = reads("the UBM")
    extractor: Path = writes("the extractor", form="model")

    def run(self) -> None:
        save_model(self.extractor, SupervectorExtractor(load_model(self.ubm, Gmm)))


SUBSYSTEMS = {
    "supervector": Subsystem(
        needs=("ubm",),
        extractor=(MakeExtractor, File.UBM, File.EXTRACTOR),
        stored={"supervector_extractor": SupervectorExtractor},
    )
}
