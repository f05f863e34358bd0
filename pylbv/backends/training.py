"""Select a backend's options by cross-validation, and train it. n segments, d detectors, K targets."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from pylbv.backends.backend import FITTERS, Backend, fit_model
from pylbv.backends.calibration_shrinkage import SpeakerWeighting
from pylbv.backends.cross_validation import CrossValidation, ValidationResult, compute_calibrated_losses
from pylbv.backends.detectors import parse_column_names
from pylbv.backends.maximum_likelihood import warn_if_singular
from pylbv.backends.options import BackendOptions, ScoreNorm
from pylbv.base.options import format_flags
from pylbv.data.experiment.checks import MAX_DETECTORS
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

SCORE_NORMS: tuple[ScoreNorm, ...] = ("none", "z", "t", "zt")  # ordered from the simplest
_SHRINKAGE_GRIDS: dict[str, tuple[Any, ...]] = {
    "backend_mean_shrinkage": (0.0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0),
    "backend_covariance_shrinkage": (0.0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9, 1.0),
}
_INITIAL_SHRINKAGE = 0.5
# A search needs this many effective speakers beyond one per language: in total, and per language.
_MIN_DEGREES_OF_FREEDOM, _MIN_DEGREES_OF_FREEDOM_PER_LANGUAGE = 30, 1.5


@dataclass(frozen=True)
class TrainedBackend:
    """A backend and its cross-validation results."""

    backend: Backend
    held_out: np.ndarray  # (n, K) cross-validated log-likelihoods of the development segments, to train fusion on
    cmxe: float  # cross-validated, after calibration

    @property
    def flag_line(self) -> str:
        """One line with the flags that reproduce this backend without the search, and its Cmxe as a comment."""
        return f"{' '.join(format_flags(self.backend.options))}  # cross-validated Cmxe {self.cmxe:.3f} bits"


def train_backend(
    scores: np.ndarray,
    columns: Sequence[str],
    labels: Sequence[str] | np.ndarray,
    speakers: Sequence[str] | np.ndarray,
    options: BackendOptions,
    target_map: Mapping[str, str] | None = None,
    seed: int = 0,
) -> TrainedBackend:
    """Train a backend on `scores` (n, d) with named `columns`, given the segments' target `labels` and `speakers`.

    Values of `options` that are `auto` or None are selected by cross-validation. `target_map` assigns columns to
    targets of another name. The backend's targets are sorted. `seed` varies the folds.
    """
    names, label_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    targets = tuple(map(str, names))
    _check_development_data(scores, targets, counts)
    detectors = parse_column_names(columns, targets, target_map)
    if options.plain_backend:
        warn_if_singular(scores.shape, len(targets), "--plain-backend")
        options = replace(options, backend_covariance_shrinkage=options.backend_covariance_shrinkage or 0.0)
        if options.backend != "lr":  # its mean shrinkage is a penalty, which the paper has
            options = replace(options, backend_mean_shrinkage=options.backend_mean_shrinkage or 0.0)
    validation = CrossValidation(
        np.asarray(scores, dtype=float), label_indices, np.asarray(speakers), detectors, options.plain_backend, seed
    )
    chosen = _select_options(validation, options).options
    normalisation, moments = validation.fit_normalisation_and_moments(chosen.score_norm, slice(None))
    backend = Backend(tuple(columns), targets, normalisation, fit_model(moments, chosen), chosen)
    held_out = validation.compute_held_out_scores(chosen, validation.folds)
    return TrainedBackend(backend, held_out, float(compute_calibrated_losses(held_out, label_indices).sum()))


def _check_development_data(scores: np.ndarray, targets: tuple[str, ...], counts: np.ndarray) -> None:
    """Raise InputError for non-finite or too wide `scores`, fewer than two `targets`, or `counts` below 2."""
    if len(targets) < 2:
        found = f"only {targets[0]}" if targets else "none"
        raise InputError(f"a backend needs two target languages, but the development data has {found}; add more")
    scarce = [target for target, count in zip(targets, counts, strict=True) if count < 2]
    if scarce:
        raise InputError(
            f"only one development utterance of {format_truncated_list(scarce)} has scores; "
            "give each target two or more, or remove it"
        )
    if scores.shape[1] > MAX_DETECTORS:
        raise InputError(
            f"a backend takes up to {MAX_DETECTORS} scores per utterance, not {scores.shape[1]}; "
            "pass vectors through a classifier first"
        )
    if not np.isfinite(scores).all():
        raise InputError("some development scores are infinite or NaN; remove those utterances")


def _select_options(validation: CrossValidation, options: BackendOptions) -> ValidationResult:
    """Select the `auto` and unset values of `options` by `validation`, and return the winner's result.

    The normalisation is selected first, with the fast Gaussian backend, and then the backend. Shrinkage is searched
    separately for each candidate.
    """
    unset = [name for name in _SHRINKAGE_GRIDS if getattr(options, name) is None]
    norms = SCORE_NORMS if options.score_norm == "auto" else (options.score_norm,)
    names = list(FITTERS) if options.backend == "auto" else [options.backend]
    initial: dict[str, Any] = dict.fromkeys(unset, _INITIAL_SHRINKAGE)
    # Without detector structure, a shrinkage of 1 would make all means equal.
    strongest = initial if options.plain_backend else dict.fromkeys(unset, 1.0)
    fallback = validation.evaluate_options(replace(options, backend=names[0], score_norm=norms[0], **strongest))
    degrees_of_freedom = SpeakerWeighting.from_speakers(validation.labels, validation.speakers).degrees_of_freedom
    required = max(_MIN_DEGREES_OF_FREEDOM, _MIN_DEGREES_OF_FREEDOM_PER_LANGUAGE * len(degrees_of_freedom))
    if degrees_of_freedom.sum() < required:
        return fallback  # a search would overfit these speakers
    start = replace(options, backend="gb", **initial)
    best = _select_simplest(_search_shrinkage(validation, replace(start, score_norm=norm), unset) for norm in norms)
    results = [_search_shrinkage(validation, replace(best.options, backend=name), unset) for name in names]
    return _select_simplest([fallback, _select_simplest(results)])


def _search_shrinkage(validation: CrossValidation, start: BackendOptions, unset: list[str]) -> ValidationResult:
    """Hill-climb from `start` on the grids of the `unset` shrinkage options, and return the best result.

    The options are stepped jointly, since their optima are correlated, and then one at a time.
    """
    best, previous = validation.evaluate_options(start), None
    while best is not previous:
        previous = best
        for names, step in product([unset, *([name] for name in unset)], (1, -1)):
            candidate = validation.evaluate_options(_step_along_grids(best.options, names, step))
            while candidate.cmxe < best.cmxe - 1e-4:
                best = candidate
                candidate = validation.evaluate_options(_step_along_grids(best.options, names, step))
    log.info("Cmxe %.3f with %s", best.cmxe, " ".join(format_flags(best.options)))
    return best


def _step_along_grids(options: BackendOptions, names: list[str], step: int) -> BackendOptions:
    """Return `options` with each of `names` moved by `step` positions on its grid, clipped to the ends."""
    for name in names:
        grid = _SHRINKAGE_GRIDS[name]
        index = grid.index(getattr(options, name)) + step
        options = replace(options, **{name: grid[min(max(index, 0), len(grid) - 1)]})
    return options


def _select_simplest(results: Iterable[ValidationResult]) -> ValidationResult:
    """Return the first of `results`, ordered from the simplest, replacing it only by a significantly better one."""
    return reduce(lambda best, candidate: candidate if candidate.is_significantly_better(best) else best, results)
