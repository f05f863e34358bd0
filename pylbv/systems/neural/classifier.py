"""The neural system's trained classifier. n vectors, K languages.

It has a stage for each encoder. A stage weights a linear head on each part of its encoder's vector (a pooled layer, a
decoder output), Whisper's logits, and the previous stage. A vector reaches the next stage only if it is uncertain.
"""

from dataclasses import dataclass, field

import numpy as np

from pylbv.errors import InputError
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.neural.branch_stage import BranchStage
from pylbv.systems.neural.heads import LdaHead
from pylbv.systems.neural.logits import Logits


@dataclass(frozen=True, eq=False)
class TrainedStage:
    stop: int  # the index at which its encoder's part of a vector ends
    heads: tuple[LdaHead, ...]
    logits: Logits | None
    weights: np.ndarray  # of the previous stage, of each head, and of any logits
    offsets: np.ndarray  # (K,)

    def compute_component_scores(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Return the (n, K) scores of `vectors` from each head, and then from any logits."""
        return [component.compute_scores(vectors) for component in (*self.heads, self.logits) if component]

    def compute_log_likelihoods(self, vectors: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-likelihoods of `vectors`, given those of the `previous` stage."""
        return np.tensordot(self.weights, [previous, *self.compute_component_scores(vectors)], 1) + self.offsets


@dataclass(frozen=True, eq=False)
class ZeroShotStage:
    """A stage that needs no training: Whisper's logits redistribute the probability of the languages that it knows."""

    start: int  # the index of the first logit in a vector
    codes: tuple[str, ...]
    logit_indices: np.ndarray = field(metadata={"stored_as": "places"})  # (K,) each language's index in `codes`, or -1
    weights: tuple[float, float]  # of the previous stage, and of the logits

    @property
    def stop(self) -> int:
        return self.start + len(self.codes)

    def compute_log_likelihoods(self, vectors: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-likelihoods of the `previous` stage, rescored by the logits in `vectors`."""
        values, known = previous.copy(), self.logit_indices >= 0
        if known.any():
            logits = vectors[:, self.start + self.logit_indices[known]]
            log_fractions = compute_log_posteriors(np.tensordot(self.weights, [previous[:, known], logits], 1))
            values[:, known] = log_fractions + np.logaddexp.reduce(previous[:, known], axis=1, keepdims=True)
        return values


type Stage = TrainedStage | BranchStage | ZeroShotStage


@dataclass(frozen=True, eq=False)
class CascadeClassifier:
    columns: tuple[str, ...]
    stages: tuple[Stage, ...] = field(metadata={"stored_as": "tiers"})
    # The posterior at which each early stage is final.
    confidence_thresholds: tuple[float, ...] = field(metadata={"stored_as": "sure"})
    has_soft_floor: bool = field(default=True, metadata={"stored_as": "floored"})

    @property
    def trained_stage_count(self) -> int:
        """The number of stages that have trained heads."""
        return sum(not isinstance(stage, ZeroShotStage) for stage in self.stages)

    @property
    def dimension(self) -> int:
        """The length of a vector. For a BranchStage it also holds the duration."""
        return self.stages[-1].stop + isinstance(self.stages[0], BranchStage)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-likelihoods of `vectors` minus their mean, with a soft floor at 0 for a backend.

        A deficit below the mean depends more on the language than on the utterance, and misleads backends.
        """
        if not len(vectors):
            return np.empty((0, len(self.columns)), np.float32)
        check_dimension(vectors, self.dimension)
        values, _ = self._run_stages(vectors)
        values -= values.mean(axis=1, keepdims=True)
        return (np.logaddexp(values, 0) if self.has_soft_floor else values).astype(np.float32)

    def is_uncertain(self, vectors: np.ndarray) -> np.ndarray:
        """Return, for each of `vectors`, whether it reaches a stage whose encoder has not run."""
        return self._run_stages(vectors)[1]

    def _run_stages(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, columns) scores of `vectors`, and which rows need a stage whose inputs are still NaN."""
        values, pending = np.zeros((len(vectors), len(self.columns))), np.zeros(len(vectors), bool)
        active = np.ones(len(vectors), bool)
        for stage, threshold in zip(self.stages, (*self.confidence_thresholds, 0), strict=True):
            pending |= active & np.isnan(vectors[:, stage.stop - 1])
            active &= ~pending
            if not active.any():
                break
            values[active] = stage.compute_log_likelihoods(vectors[active], values[active])
            active &= find_uncertain_rows(values, threshold)
        return values, pending


def find_uncertain_rows(log_likelihoods: np.ndarray, threshold: float) -> np.ndarray:
    """Return which of the (n, K) `log_likelihoods` pass to the next stage, as no posterior reaches `threshold`."""
    return np.exp(compute_log_posteriors(log_likelihoods).max(axis=1)) < threshold


def check_dimension(vectors: np.ndarray, expected: int) -> None:
    """Raise InputError unless `vectors` have `expected` columns."""
    if vectors.shape[1] != expected:
        raise InputError(
            f"the classifier takes vectors of {expected} dimensions, not {vectors.shape[1]}; "
            "compute them with the extractor that it was trained on"
        )
