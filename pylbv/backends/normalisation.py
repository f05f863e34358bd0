"""Z-, T- and ZT-norm. Scores are (n, d): n segments, d detectors."""

from dataclasses import dataclass

import numpy as np

from pylbv.backends.detectors import Detectors

# Very short segments leave all SVM scores near -1, and dividing by their deviation would then magnify noise.
_DEVIATION_FLOOR = 0.25  # as a fraction of the development segments' typical deviation
_UNREGULARISED_FLOOR = 1e-6  # the paper has no floor; this one only keeps constant scores finite


@dataclass(frozen=True)
class ZNorm:
    """Standardises a detector by its scores on the development segments of other languages."""

    means: np.ndarray  # (d,)
    deviations: np.ndarray  # (d,)

    def normalise_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the Z-normalised `scores`."""
        return (scores - self.means) / self.deviations


@dataclass(frozen=True)
class TNorm:
    """Standardises a score by the same segment's other scores in one group of detectors."""

    columns: np.ndarray  # (at least 3,)
    floor: float  # of the standard deviation

    def normalise_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return a copy of `scores` with `columns` T-normalised."""
        differences, variances = _compute_cohort_statistics(scores[:, self.columns])
        normalised = scores.copy()
        normalised[:, self.columns] = differences / np.sqrt(np.maximum(variances, self.floor**2))
        return normalised


Normalisation = tuple[ZNorm | TNorm, ...]


def apply_normalisation(scores: np.ndarray, normalisation: Normalisation) -> np.ndarray:
    """Apply each step of `normalisation` to `scores`, in order."""
    for step in normalisation:
        scores = step.normalise_scores(scores)
    return scores


def fit_normalisation(
    name: str, scores: np.ndarray, labels: np.ndarray, detectors: Detectors, unregularised: bool = False
) -> Normalisation:
    """Fit the normalisation `name` (none, z, t or zt) to `scores`, with no deviation floor if `unregularised`.

    T-norm skips a group of one or two `detectors`, whose cohort has no deviation.
    """
    floor = _UNREGULARISED_FLOOR if unregularised else _DEVIATION_FLOOR
    steps: Normalisation = (_fit_z_norm(scores, labels, detectors, floor),) if name in ("z", "zt") else ()
    if name in ("t", "zt"):
        scores = apply_normalisation(scores, steps)
        groups = [np.flatnonzero(group) for group in detectors.group_masks if group.sum() >= 3]
        steps += tuple(_fit_t_norm(scores, columns, floor) for columns in groups)
    return steps


def _fit_z_norm(scores: np.ndarray, labels: np.ndarray, detectors: Detectors, floor: float) -> ZNorm:
    """Fit Z-norm to the non-target `scores`, flooring each deviation at `floor` times the mean of its group's."""
    is_non_target = ~detectors.target_mask[labels]
    deviations = scores.std(axis=0, where=is_non_target)
    typical = np.array([deviations[group].mean() or 1.0 for group in detectors.group_masks])[detectors.groups]
    return ZNorm(scores.mean(axis=0, where=is_non_target), np.maximum(deviations, floor * typical))


def _fit_t_norm(scores: np.ndarray, columns: np.ndarray, floor: float) -> TNorm:
    """Build T-norm for `columns`, with a deviation floor of `floor` times their typical deviation in `scores`."""
    typical = np.sqrt(scores[:, columns].var(axis=1).mean()) or 1.0
    return TNorm(columns, float(floor * typical))


def _compute_cohort_statistics(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each of `scores` minus the mean of its cohort (the rest of its row), and the cohort's variance."""
    cohort_size = scores.shape[1] - 1
    centred = scores - scores.mean(axis=1, keepdims=True)
    means = -centred / cohort_size
    squares = centred**2
    return centred - means, (squares.sum(axis=1, keepdims=True) - squares) / cohort_size - means**2
