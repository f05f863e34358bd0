"""The built-in model's stage, which has the LBV paper's two levels. n vectors, K languages, T terms.

Each level is a weighted sum of the same terms: Whisper's logits, the heads and the previous stage. One level gives the
probability of each branch, and the other divides it among the branch's languages. The weights are linear in two
conditions: the speech's duration, and its familiarity, which is its cosine to the nearest centroid. So short speech,
and speech unlike any that the heads were trained on, gets a low probability.
"""

from dataclasses import dataclass

import numpy as np

from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.neural.cascade import CascadePooling
from pylbv.systems.neural.heads import LdaHead
from pylbv.systems.neural.logits import Logits

_MIN_LOG_POSTERIOR = -30


@dataclass(frozen=True, eq=False)
class TimedCascadePooling(CascadePooling):
    """The extractor for a BranchStage: a vector ends with the logarithm of its speech frame count."""

    def vectors(self, statistics: np.ndarray) -> np.ndarray:
        """Return a vector for each row of `statistics`."""
        return np.hstack([super().vectors(statistics), np.log(np.maximum(statistics[:, :1], 1))], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class BranchStage:
    stop: int  # the index at which its encoder's part of a vector ends
    heads: tuple[LdaHead, ...]  # a language without training speech has zeros for centroids
    logits: Logits
    branch_indices: np.ndarray  # (K,)
    condition_ranges: np.ndarray  # (2, 2) the lowest and highest value of each condition; others are clipped
    weights: np.ndarray  # (2, 3, T) between and within branches; a constant, and a slope for each condition

    def compute_terms(self, vectors: np.ndarray, previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, T, K) terms of `vectors` and of the `previous` stage's scores, and the (n, 2) conditions."""
        scores, cosines = np.mean([head.compute_scores_and_cosines(vectors) for head in self.heads], axis=0)
        logit_scores = self.logits.compute_scores(vectors)
        is_known, is_untrained = self.logits.is_known, ~self.heads[0].centroids.any(axis=1)
        terms = np.broadcast_arrays(
            np.maximum(compute_log_posteriors(previous), _MIN_LOG_POSTERIOR),
            scores,
            scores * ~is_known,
            logit_scores * is_known,
            logit_scores * ~is_known,
            logit_scores * is_untrained,
            ~is_known,
            is_untrained,
        )
        return np.stack(terms, axis=1, dtype=np.float32), np.column_stack([vectors[:, -1], cosines.max(axis=1)])

    def scale_conditions(self, conditions: np.ndarray) -> np.ndarray:
        """Return (n, 3): a constant 1, and each of the (n, 2) `conditions` mapped to the range -0.5 to 0.5."""
        pairs = zip(conditions.T, self.condition_ranges, strict=True)
        scaled = [np.interp(values, limits, [-0.5, 0.5]) for values, limits in pairs]
        return np.column_stack([np.ones(len(conditions)), *scaled]).astype(np.float32)

    def combine_terms(self, terms: np.ndarray, conditions: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-likelihoods from the `terms` and `conditions` of `compute_terms`."""
        between, within = np.einsum("lnt,ntk->lnk", self.scale_conditions(conditions) @ self.weights, terms)
        return self._sum_by_branch(between) + within - self._sum_by_branch(within)

    def compute_log_likelihoods(self, vectors: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return the (n, K) log-likelihoods of `vectors`, given those of the `previous` stage."""
        return self.combine_terms(*self.compute_terms(vectors, previous))

    def _sum_by_branch(self, scores: np.ndarray) -> np.ndarray:
        """Return, for each of the (n, K) log `scores`, the log of their sum over its branch."""
        peaks = scores.max(axis=1, keepdims=True)
        is_same_branch = self.branch_indices[:, None] == self.branch_indices
        return np.log(np.exp(np.maximum(scores - peaks, -700), dtype=float) @ is_same_branch) + peaks
