"""Fit the stages' weights to held-out corpora, by the cross-entropy of the branch and of the language within it.

n examples of a fold, K of its languages, T terms. One set of weights serves all folds.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from egs.world.folds import Fold
from pylbv.systems.neural.branch_stage import BranchStage

_CONDITION_PERCENTILES = 2, 98
_RIDGE = 1e-4  # on the weights of terms with a standard deviation of 1


class _Problem(NamedTuple):
    """One fold's part in the loss of one level: -log(the mass of `numerator` / the mass of `denominator`)."""

    terms: np.ndarray  # (n, T, K)
    conditions: np.ndarray  # (n, 3)
    sample_weights: np.ndarray  # (n,)
    numerator: np.ndarray  # (n, K) flags
    denominator: np.ndarray


def fit_weights(
    folds: Sequence[Fold], vectors: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray
) -> list[Fold]:
    """Return `folds` with weights for every stage, fitted to the `vectors` and `labels` that each holds out."""
    fitted: list[list[BranchStage]] = [[] for _ in folds]
    rows = [fold.rows[np.isin(labels[fold.rows], fold.languages) & (sample_weights[fold.rows] > 0)] for fold in folds]
    previous = [np.zeros((len(indices), len(fold.languages))) for fold, indices in zip(folds, rows, strict=True)]
    for stages in zip(*(fold.stages for fold in folds), strict=True):
        inputs = [stage.compute_terms(vectors[rows[index]], previous[index]) for index, stage in enumerate(stages)]
        ranges = np.percentile(np.vstack([conditions for _, conditions in inputs]), _CONDITION_PERCENTILES, axis=0).T
        stages = tuple(replace(stage, condition_ranges=ranges) for stage in stages)
        between, within = [], []
        for fold, stage, indices, (terms, conditions) in zip(folds, stages, rows, inputs, strict=True):
            shared = terms, stage.scale_conditions(conditions), sample_weights[indices]
            is_target = labels[indices, None] == np.array(fold.languages)
            is_branch = stage.branch_indices[is_target.argmax(axis=1), None] == stage.branch_indices
            between.append(_Problem(*shared, is_branch, np.ones_like(is_branch)))
            within.append(_Problem(*shared, is_target, is_branch))
        weights = np.array([_minimise_loss(between), _minimise_loss(within)])
        for index, stage in enumerate(stages):
            fitted[index].append(replace(stage, weights=weights))
            previous[index] = fitted[index][-1].combine_terms(*inputs[index])
    return [replace(fold, stages=tuple(stages)) for fold, stages in zip(folds, fitted, strict=True)]


def _minimise_loss(problems: Sequence[_Problem]) -> np.ndarray:
    """Return the (3, T) weights that minimise the total loss of `problems`."""
    total_weight = sum(problem.sample_weights.sum() for problem in problems)
    scales = np.maximum(np.vstack([problem.terms.std(axis=2) for problem in problems]).mean(axis=0), 0.01)

    def compute_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (point.reshape(3, -1) / scales).astype(np.float32)
        loss, gradient = _RIDGE * point @ point, 2 * _RIDGE * point
        for terms, conditions, sample_weights, *masks in problems:
            scores = np.einsum("nt,ntk->nk", conditions @ weights, terms)
            (upper, targets), (lower, posteriors) = (_normalise_scores(scores, mask) for mask in masks)
            fractions = sample_weights / total_weight
            loss += (lower - upper) @ fractions
            gradient += (
                conditions.T * fractions @ np.einsum("ntk,nk->nt", terms, posteriors - targets) / scales
            ).ravel()
        return loss, gradient

    result = minimize(compute_loss, np.zeros(3 * len(scales)), jac=True, method="L-BFGS-B", tol=1e-6)
    return result.x.reshape(3, -1) / scales


def _normalise_scores(scores: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) log of the sum of the exponentials of `scores` within `mask`, and each one's fraction of it."""
    peaks = np.where(mask, scores, -np.inf).max(axis=1, keepdims=True)
    values = np.exp(np.clip(scores - peaks, -50, 0)) * mask
    totals = values.sum(axis=1, keepdims=True)
    return (np.log(totals) + peaks)[:, 0], values / totals
