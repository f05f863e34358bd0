"""The last stage of scoring: per-system calibration and score fusion. Applying it needs only numpy.

A system's log-likelihoods are (n, K), for n utterances and K languages. A row of NaN marks an utterance that the system
did not score.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pylbv.backends.calibration import Calibration, fit_unregularised_calibration
from pylbv.backends.calibration_shrinkage import ensure_nonzero_weights, fit_shrunk_calibration
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fusion:
    """The joint calibration of several systems, and a separate calibration of each."""

    systems: tuple[str, ...]
    languages: tuple[str, ...]
    joint_calibration: Calibration = field(metadata={"stored_as": "together"})
    system_calibrations: tuple[Calibration, ...] = field(metadata={"stored_as": "alone"})

    @property
    def relative_weights(self) -> np.ndarray:
        """(S,) each system's weight in the joint calibration, divided by its weight in its separate calibration."""
        separate_weights = np.array([calibration.weights.sum() for calibration in self.system_calibrations])
        joint_weights = self.joint_calibration.weights.sum(axis=1)
        return np.divide(joint_weights, separate_weights, out=np.zeros(len(self.systems)), where=separate_weights > 0)

    def log_likelihoods(self, scores: Mapping[str, np.ndarray], frames: np.ndarray | None = None) -> np.ndarray:
        """Return (n, K) calibrated log-likelihoods, from the `scores` of any of the systems and voiced `frames` (n,).

        Where systems are missing, the others' calibrated scores are summed with their relative weights, scaled up to a
        total of 1 if it is less. So a single system gets exactly its separate calibration, and an utterance with no
        scores gets zeros.
        """
        unknown = sorted(scores.keys() - set(self.systems))
        if unknown:
            raise InputError(
                f"the fusion was not trained on {format_truncated_list(unknown)}; "
                f"its systems are {format_truncated_list(self.systems)}"
            )
        absent = np.full(next(iter(scores.values())).shape, np.nan)
        stacked, is_present = _stack_scores([scores.get(system, absent) for system in self.systems])
        calibrated = [
            calibration.compute_log_likelihoods(stacked[[index]], frames)
            for index, calibration in enumerate(self.system_calibrations)
        ]
        weights = is_present * np.clip(self.relative_weights, 1e-6, 1)[:, None]
        weights /= np.clip(weights.sum(axis=0), 1e-6, 1)
        partial = np.einsum("sn,snk->nk", weights, calibrated)
        is_complete = np.all(is_present.T, axis=1, keepdims=True)
        return np.where(is_complete, self.joint_calibration.compute_log_likelihoods(stacked, frames), partial)


def train_fusion(
    scores: Mapping[str, np.ndarray],
    languages: Sequence[str],
    labels: Sequence[str] | np.ndarray,
    frames: np.ndarray | None = None,
    speakers: Sequence[str] | np.ndarray | None = None,
    unregularised: bool = False,
) -> Fusion:
    """Train a fusion on each system's held-out log-likelihoods `scores` of `languages`, given the true `labels`.

    Voiced `frames` (n,) make the weights depend on duration. The fewer the `speakers`, the more the calibration is
    shrunk; without them, each utterance counts as a speaker. `unregularised` gives FoCal's fusion, which ignores both.
    """
    if len(languages) < 2:
        raise InputError(f"fusion needs two languages, but the development data has {len(languages)}; add more")
    columns = {language: index for index, language in enumerate(languages)}
    label_indices = np.array([columns[label] for label in labels])
    speaker_ids = np.arange(len(label_indices)) if speakers is None else np.asarray(speakers)
    stacked, is_present = _stack_scores(list(scores.values()))

    def fit_systems(systems: list[int]) -> Calibration:
        rows = is_present[systems].all(axis=0)
        if not rows.any():
            raise InputError(
                f"no development utterance has scores from all of {format_truncated_list(scores)}; "
                "score one set with all"
            )
        if unregularised:
            return fit_unregularised_calibration(stacked[systems][:, rows], label_indices[rows])
        frame_counts = None if frames is None else frames[rows]
        return fit_shrunk_calibration(stacked[systems][:, rows], label_indices[rows], frame_counts, speaker_ids[rows])

    separate = tuple(fit_systems([index]) for index in range(len(scores)))
    joint = fit_systems(list(range(len(scores)))) if len(scores) > 1 else separate[0]
    if not joint.weights.any():
        log.warning(
            "No system beat chance on the %d development utterances, so all languages will be about equally likely; "
            "add speech from more speakers, or try other --systems",
            len(label_indices),
        )
    is_complete = is_present.all(axis=0)
    if unregularised and (joint.compute_log_likelihoods(stacked).argmax(axis=1) == label_indices)[is_complete].all():
        log.warning(
            "The fusion makes no error on its %d development utterances, so maximum likelihood makes it overconfident; "
            "add more utterances, or set --plain-backend=false",
            len(label_indices),
        )
    separate = tuple(
        ensure_nonzero_weights(calibration, stacked[[index]]) for index, calibration in enumerate(separate)
    )
    return Fusion(tuple(scores), tuple(languages), ensure_nonzero_weights(joint, stacked), separate)


def _stack_scores(scores: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return `scores` as one (S, n, K) array with zeros in missing rows, and the (S, n) mask of the rows present."""
    stacked = np.array(scores, dtype=float)
    is_present = np.isfinite(stacked).all(axis=2)
    stacked[~is_present] = 0
    return stacked, is_present
