"""Dot scoring: the linearised eigenchannel GMM of the backends paper.

U utterances, C Gaussians (1024), D dimensions (56), K languages. N and F are whitened statistics, as in subspace.py.

    channel   h = (I + sum_c N_c E_c'E_c)^-1 E'F,  which leaves  G_c = F_c - N_c E_c h
    language  d_kc = sum G_c / (relevance + sum N_c),  over its utterances
    score     d_k . G / |G|,  the log-likelihood ratio's first-order term, scaled so that duration hardly matters

The paper's score, which --plain-classifier selects, is d_k . G.

The eigenchannels E are trained like a TV matrix, on what the languages' offsets leave unexplained. They fit their own
training utterances so closely that cross-validation with a shared E would show half the true error or less. So E
belongs to the classifier, and every fold trains its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pylbv.base.model_file import load_model, save_model
from pylbv.base.options import reads, writes
from pylbv.errors import InputError
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.interfaces import Examples, TrainingMethod
from pylbv.systems.ivector import estimation
from pylbv.systems.ivector.subspace import BATCH_SIZE, Subspace, WhitenedStatistics
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.subsystem import File, Subsystem

_RANKS = (15, 50, 150)
_UTTERANCES_PER_EIGENCHANNEL = 4
_ITERATIONS = 4
_RELEVANCE = 16.0  # frames

# Each call yields every batch: its language indices and its statistics.
BatchFactory = Callable[[], Iterator[tuple[np.ndarray, WhitenedStatistics]]]


@dataclass(frozen=True, eq=False)
class StatisticsExtractor:
    """An extractor whose vectors are the whitened Baum-Welch statistics themselves, for dot scoring."""

    gmms: BranchGmms  # the UBM alone

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the (C, 1 + D) Baum-Welch statistics of the (T, D) `features`."""
        return self.gmms.statistics(features)[0]

    def vectors(self, statistics: np.ndarray) -> np.ndarray:
        """Flatten (U, C, 1 + D) `statistics` to (U, C + CD) vectors: the counts N, then the whitened F."""
        return np.hstack(WhitenedStatistics.from_baum_welch(statistics, self.gmms.ubm.variances))


@dataclass(frozen=True, eq=False)
class DotClassifier:
    """Scores channel-compensated statistics by their dot product with each language's mean offsets."""

    columns: tuple[str, ...]
    channels: Subspace  # E
    # (K, CD): d, minus its mean over the languages, so that all folds' scores have one origin
    language_offsets: np.ndarray = field(metadata={"stored_as": "offsets"})
    is_plain: bool = False  # --plain-classifier: d is not centred, and scores are not length-normalised

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (U, K) scores of `vectors` from a `StatisticsExtractor`."""
        gaussian_count, dimensions, _ = self.channels.loadings.shape
        scores = np.empty((len(vectors), len(self.columns)), np.float32)
        for start in range(0, len(vectors), BATCH_SIZE):
            statistics = _split_statistics(vectors[start : start + BATCH_SIZE], gaussian_count, dimensions)
            residuals = remove_channel(statistics, self.channels).first_order
            norms = 1 if self.is_plain else np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-20)
            scores[start : start + BATCH_SIZE] = residuals @ self.language_offsets.T / norms
        return scores


def build_dot_method(examples: Examples, options: ClassifierOptions) -> TrainingMethod:
    """Return the function that fits a `DotClassifier` to `examples`, with the ranks that `options` allows."""
    if not isinstance(examples.extractor, StatisticsExtractor):
        raise InputError("dot scoring takes statistics; give the --extractor of the recipe's system dot")
    gaussian_count, dimensions = examples.extractor.gmms.ubm.means.shape
    languages, label_indices = np.unique(examples.labels, return_inverse=True)

    def fit_classifier(rows: np.ndarray, requested_rank: float) -> DotClassifier:
        row_indices = np.flatnonzero(rows)

        def iterate_batches() -> Iterator[tuple[np.ndarray, WhitenedStatistics]]:
            for batch in np.split(row_indices, range(BATCH_SIZE, len(row_indices), BATCH_SIZE)):
                yield label_indices[batch], _split_statistics(examples.vectors[batch], gaussian_count, dimensions)

        max_rank = min(len(row_indices) // _UTTERANCES_PER_EIGENCHANNEL, gaussian_count * dimensions // 2)
        rank = max(1, min(int(requested_rank), max_rank))
        initial = estimation.create_random_subspace(gaussian_count, dimensions, rank, options.seed)
        channels = _train_eigenchannels(initial, iterate_batches, len(languages))
        compensated_batches = ((indices, remove_channel(batch, channels)) for indices, batch in iterate_batches())
        offsets = _estimate_language_offsets(compensated_batches, len(languages))
        if not options.plain_classifier:
            offsets -= offsets.mean(axis=0)
        return DotClassifier(tuple(languages.tolist()), channels, offsets, options.plain_classifier)

    ranks = _RANKS if options.eigenchannels is None else [options.eigenchannels]
    return TrainingMethod(fit_classifier, "--eigenchannels", ranks)


def remove_channel(statistics: WhitenedStatistics, channels: Subspace) -> WhitenedStatistics:
    """Return N and G: `statistics` with their estimated offset in the eigenchannel subspace `channels` removed."""
    channel_offsets = channels.compute_factors(statistics) @ channels.loadings.reshape(-1, channels.rank).T
    return _recentre_statistics(statistics, channel_offsets)


def _train_eigenchannels(channels: Subspace, iterate_batches: BatchFactory, language_count: int) -> Subspace:
    """Train the initial `channels` by EM on the batches' statistics, recentred on their languages' means."""
    offsets = _estimate_language_offsets(iterate_batches(), language_count)
    for _ in range(_ITERATIONS):
        residuals = (_recentre_statistics(statistics, offsets[indices]) for indices, statistics in iterate_batches())
        channels, _ = estimation.update_subspace(estimation.accumulate_subspace_statistics(channels, residuals))
    return channels


def _estimate_language_offsets(
    batches: Iterator[tuple[np.ndarray, WhitenedStatistics]], language_count: int
) -> np.ndarray:
    """Return the (K, CD) MAP estimates from `batches` of each language's offset from the UBM's means."""
    counts = offsets = np.zeros((), np.float32)
    for label_indices, statistics in batches:
        membership = np.eye(language_count, dtype=np.float32)[:, label_indices]
        counts, offsets = counts + membership @ statistics.counts, offsets + membership @ statistics.first_order
    return (offsets.reshape(*counts.shape, -1) / (counts[..., None] + _RELEVANCE)).reshape(language_count, -1)


def _recentre_statistics(statistics: WhitenedStatistics, shifts: np.ndarray) -> WhitenedStatistics:
    """Return `statistics` centred on means that have moved by the (U, CD) `shifts`."""
    counts, first_order = statistics
    explained = counts[..., None] * shifts.reshape(*counts.shape, -1)
    return WhitenedStatistics(counts, first_order - explained.reshape(first_order.shape))


def _split_statistics(vectors: np.ndarray, gaussian_count: int, dimensions: int) -> WhitenedStatistics:
    """Split (U, C + CD) `vectors` into N and F, checking them against `gaussian_count` and `dimensions`."""
    if vectors.shape[1] != gaussian_count * (1 + dimensions) or (vectors[:, :gaussian_count] < 0).any():
        raise InputError(
            f"these vectors are not the statistics of {gaussian_count} Gaussians of {dimensions} dimensions; "
            "make them with the extractor that the classifier is trained with"
        )
    return WhitenedStatistics(*np.hsplit(vectors.astype(np.float32, copy=False), [gaussian_count]))


@dataclass(frozen=True, kw_only=True)
class MakeExtractor:
    """The step that wraps a UBM in a `StatisticsExtractor`."""

    ubm: Path = reads("the UBM")
    extractor: Path = writes("the extractor", form="model")

    def run(self) -> None:
        save_model(self.extractor, StatisticsExtractor(BranchGmms.of_ubm(load_model(self.ubm, Gmm))))


SUBSYSTEMS = {
    "dot": Subsystem(
        needs=("ubm",),
        extractor=(MakeExtractor, File.UBM, File.EXTRACTOR),
        classifier="dot",
        classifier_method="pylbv.systems.dot:build_dot_method",
        stored={"statistics_extractor": StatisticsExtractor, "dot_classifier": DotClassifier},
    )
}
