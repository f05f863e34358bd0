"""The receiver operating characteristic (ROC) of a detector, and binary metrics: EER, minDCF and Cllr.

A curve has P points, in order of rising threshold, from (miss 0, false alarm 1) to (1, 0).
Thresholds lie between distinct scores only, so tied targets and non-targets make a diagonal step.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


def compute_histogram(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count `scores` in 2E + 1 bins for E sorted `edges`: odd bins equal an edge, and even bins lie between edges."""
    ordered = np.sort(scores, axis=None)  # much faster than a search for each score
    bounds = np.full(2 * len(edges) + 2, len(ordered))
    bounds[0] = 0
    bounds[1:-1:2] = ordered.searchsorted(edges)
    bounds[2:-1:2] = ordered.searchsorted(edges, "right")
    return bounds[1:] - bounds[:-1]


@dataclass(frozen=True)
class Roc:
    """The miss and false alarm rates at each threshold."""

    miss: np.ndarray  # (P,)
    false_alarm: np.ndarray  # (P,)

    @classmethod
    def from_scores(cls, targets: np.ndarray, non_targets: np.ndarray) -> Self:
        """Build the curve from the scores of the trials `targets` and `non_targets`."""
        edges = np.unique(targets)
        return cls.from_histograms(compute_histogram(targets, edges), compute_histogram(non_targets, edges))

    @classmethod
    def from_histograms(cls, targets: np.ndarray, non_targets: np.ndarray) -> Self:
        """Build the curve from the weights of `targets` and `non_targets` in bins of ascending score.

        Two-dimensional histograms give one curve per row, which only `compute_eers` supports.
        """
        missed, rejected = (np.insert(weights.cumsum(axis=-1), 0, 0, axis=-1) for weights in (targets, non_targets))
        return cls(missed / missed[..., -1:], (rejected[..., -1:] - rejected) / rejected[..., -1:])

    def compute_eer(self) -> float:
        """Return the equal error rate of a single curve."""
        return float(self.compute_eers())

    def compute_eers(self, interpolated: bool = False) -> np.ndarray:
        """Return each curve's EER: as in Kaldi, the first miss rate that reaches the false alarm rate.

        Within tied scores, or if `interpolated`, it is the point at which the two rates cross.
        """
        indices = np.argmax(self.miss >= self.false_alarm, axis=-1, keepdims=True) + np.array([-1, 0])
        miss, false_alarm = (np.take_along_axis(rates, indices, axis=-1).T for rates in (self.miss, self.false_alarm))
        before, after = miss - false_alarm
        crossing = miss[1] - (miss[1] - miss[0]) * after / (after - before)
        return np.where(interpolated | (false_alarm[0] != false_alarm[1]), crossing, miss[1])

    def compute_min_cost(self, miss_weight: float, false_alarm_weight: float) -> float:
        """Return minDCF: the minimum over thresholds of `miss_weight` Pmiss + `false_alarm_weight` Pfa."""
        return float((miss_weight * self.miss + false_alarm_weight * self.false_alarm).min())

    def compute_rocch_eer(self) -> float:
        """Return the EER of the ROC's convex hull."""
        return float(self._hull.compute_eers(interpolated=True))

    def compute_min_cllr(self) -> float:
        """Return Cllr after the best monotonic calibration, which gives each edge of the hull one likelihood ratio."""
        fractions = np.stack([np.diff(self._hull.miss), -np.diff(self._hull.false_alarm)])
        ratios = np.divide(fractions.sum(axis=0), fractions, out=np.ones_like(fractions), where=fractions > 0)
        return float((fractions * np.log2(ratios)).sum() / 2)

    @cached_property
    def _hull(self) -> Roc:
        """The lower convex hull, by Andrew's monotone chain over the end points and those where Pfa has just fallen."""
        corners = np.concatenate([[True], np.diff(self.false_alarm)[:-1] < 0, [True]])
        hull: list[tuple[float, float]] = []
        for x, y in zip(self.miss[corners].tolist(), self.false_alarm[corners].tolist(), strict=True):
            while len(hull) > 1:
                (x0, y0), (x1, y1) = hull[-2:]
                if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                    break
                hull.pop()
            hull.append((x, y))
        return Roc(*np.array(hull).T)


def compute_cllr(targets: np.ndarray, non_targets: np.ndarray) -> float:
    """Return the logarithmic cost in bits of the LLRs `targets` and `non_targets`. Uninformative LLRs give 1."""
    return float((np.logaddexp(0, -targets).mean() + np.logaddexp(0, non_targets).mean()) / (2 * np.log(2)))
