"""The front-end interface, and the cepstral front end of both papers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from pylbv.audio.speech import apply_energy_vad
from pylbv.systems.features.mfcc import compute_log_energy, compute_mfcc
from pylbv.systems.features.options import FeatureOptions
from pylbv.systems.features.sdc import apply_sliding_cmvn, apply_utterance_cmvn, compute_shifted_deltas


@runtime_checkable
class FrontEnd(Protocol):
    """Turns samples into features. Its rows are in order of time, unless it has an `is_timed` that is false.

    Optional members: `relocate_weights` and `encoders` for third-party weights, and `Cascade`'s early exit.
    """

    @property
    def rate(self) -> int:
        """The sample rate of its input, in Hz."""

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a matrix for each of `chunks`, on the 16-bit scale, independently. No speech gives no rows."""


@dataclass(frozen=True)
class CepstralFrontEnd:
    """Kaldi's order: MFCC, VAD on their energy, normalisation, SDC, and only then the removal of unvoiced frames."""

    options: FeatureOptions

    @property
    def rate(self) -> int:
        return round(self.options.mfcc.sample_frequency)

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the SDC features of the voiced frames of each of `chunks`."""
        return [self.from_cepstra(compute_mfcc(samples, self.options.mfcc)) for samples in chunks]

    def detect_voiced_frames(self, samples: np.ndarray) -> np.ndarray:
        """Return the energy VAD's flag for each frame of `samples`, without computing MFCCs."""
        return apply_energy_vad(compute_log_energy(samples, self.options.mfcc), self.options.vad)

    def detect_voiced_cepstra(self, cepstra: np.ndarray) -> np.ndarray:
        """Return the energy VAD's flag for each row of `cepstra`."""
        return apply_energy_vad(cepstra[:, -1 if self.options.mfcc.htk_compat else 0], self.options.vad)

    def from_cepstra(self, cepstra: np.ndarray, voiced: np.ndarray | None = None) -> np.ndarray:
        """Return the SDC features of the rows of `cepstra` that `voiced`, by default the energy VAD, marks."""
        voiced = self.detect_voiced_cepstra(cepstra) if voiced is None else voiced
        if self.options.normalisation.norm_utterance:
            return apply_utterance_cmvn(compute_shifted_deltas(cepstra, np.flatnonzero(voiced), self.options.sdc))
        normalised_cepstra = apply_sliding_cmvn(cepstra, voiced, self.options.normalisation)
        return compute_shifted_deltas(normalised_cepstra, np.flatnonzero(voiced), self.options.sdc)


@dataclass(frozen=True)
class PartialFrontEnd:
    """Stops after `last_stage`, and gives what Kaldi's program for it writes: `mfcc`, `vad`, `cmvn` or `sdc`.

    With `voiced`, it gives only a 1 for each voiced frame, to measure the speech when no system needs the cepstra.
    """

    front_end: CepstralFrontEnd
    last_stage: str

    @property
    def rate(self) -> int:
        return self.front_end.rate

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the output of `last_stage` for each of `chunks`."""
        return list(map(self._compute_output, chunks))

    def _compute_output(self, samples: np.ndarray) -> np.ndarray:
        """Return the output of `last_stage` for `samples`. That of `voiced` is a 1 for each voiced frame."""
        options = self.front_end.options
        if self.last_stage == "voiced":
            return np.ones(self.front_end.detect_voiced_frames(samples).sum(), np.float32)
        cepstra = compute_mfcc(samples, options.mfcc)
        if self.last_stage == "mfcc":
            return cepstra
        voiced = self.front_end.detect_voiced_cepstra(cepstra)
        if self.last_stage == "vad":
            return voiced.astype(np.float32)
        cepstra = apply_sliding_cmvn(cepstra, voiced, options.normalisation)
        return (
            cepstra
            if self.last_stage == "cmvn"
            else compute_shifted_deltas(cepstra, np.arange(len(cepstra)), options.sdc)
        )
