"""Linear SVMs by dual coordinate descent (Hsieh et al., 2008). n vectors of d dimensions, K detectors.

    minimise  (|w|^2 + b^2 / B) / 2 + sum_i C_i max(0, 1 - y_i (w.x_i + b))^p

p is 2, the L2 loss, or 1, the L1 loss. All detectors are trained in one sweep, so each vector is read from memory
once per sweep, and is never copied. For few, high-dimensional vectors, the Gram matrix is computed once instead, and
is reused for every fold and cost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pylbv.backends.gram import compute_gram_matrix, compute_weighted_sums
from pylbv.backends.linear import CentredVectors, ProjectedVectors
from pylbv.base.compiling import compile_with_numba

_MAX_SWEEPS = 1000
_SWEEPS_BETWEEN_CHECKS = 10
_SHRINKING_THRESHOLD = 0.3  # a vector this far from its margin is inactive until the next full sweep
_MAX_GRAM_VECTORS = 12_000  # their Gram matrix takes 0.6 GB
_SPARSE_ENTRY_COST = 4  # relative to a dense entry
_BLOCK_ROWS = 32  # rows of the Gram matrix that BLAS scores at once


class SvmLoss(NamedTuple):
    """The loss function and convergence tolerance of SVM training."""

    is_l1: bool
    bias_variance: float  # B
    tolerance: float  # of the largest margin violation, at convergence
    keeps_length: bool = False  # no length normalisation
    is_balanced: bool = True  # each detector's two classes weigh the same; otherwise all vectors have one cost


# With B = 1, which couples all the vectors, these need twice the sweeps and are no more accurate.
L2_LOSS = SvmLoss(False, 0.05, 0.1)
L1_LOSS = SvmLoss(True, 0.05, 0.1)
# LIBLINEAR's objective, as in scikit-learn's LinearSVC(loss="hinge").
LIBLINEAR_LOSS = SvmLoss(True, 1.0, 0.02, keeps_length=True, is_balanced=False)
# With class_weight="balanced". In few dimensions, the unbalanced optimum is often a detector that rejects everything.
BALANCED_LIBLINEAR_LOSS = LIBLINEAR_LOSS._replace(is_balanced=True)


class SvmTrainer:
    """Trains K SVMs on any subset of `vectors`, with any cost.

    `signs` (n, K) is +1, -1, or 0 where a detector ignores the vector. `sample_weights` (n, 1) multiplies the costs.
    """

    def __init__(
        self,
        vectors: CentredVectors | ProjectedVectors,
        signs: np.ndarray,
        loss: SvmLoss = L2_LOSS,
        sample_weights: np.ndarray | float = 1.0,
    ) -> None:
        self.common_scale = np.float32(1)
        if loss.keeps_length:  # one scale for all, so that the cost has the same meaning as for unit vectors
            self.common_scale = np.float32(np.mean(vectors.scales.astype(float) ** -2) ** -0.5)
            vectors = vectors._replace(scales=np.full_like(vectors.scales, self.common_scale))
        self.vectors, self.signs, self.loss, self.sample_weights = vectors, signs, loss, sample_weights
        entry_cost = _SPARSE_ENTRY_COST if isinstance(vectors, ProjectedVectors) else 1
        effective_dimension = vectors.vectors.size / len(signs) * entry_cost
        self.gram = compute_gram_matrix(vectors) if len(signs) <= min(effective_dimension, _MAX_GRAM_VECTORS) else None
        if self.gram is not None:
            self.gram += loss.bias_variance

    def fit(self, rows: np.ndarray, cost: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights (d, K) and biases (K,) trained with `cost` on the vectors in the mask `rows`."""
        if self.gram is None:
            weights, biases = _train_on_vectors(self.vectors, *self._build_problem(rows, cost))
        else:
            coefficients = _train_on_gram(self.gram, *self._build_problem(rows, cost))
            weights = compute_weighted_sums(self.vectors, coefficients)
            biases = self.loss.bias_variance * coefficients.sum(axis=0)
        weights *= self.common_scale
        return weights, biases

    def compute_held_out_scores(self, rows: np.ndarray, cost: float) -> np.ndarray | None:
        """Train with `cost` on the mask `rows` and return the other vectors' scores, or None without a Gram matrix."""
        if self.gram is None:
            return None
        return self.gram[~rows] @ _train_on_gram(self.gram, *self._build_problem(rows, cost))

    def _build_problem(self, rows: np.ndarray, cost: float) -> tuple[np.ndarray, np.ndarray, SvmLoss]:
        """Return the (n, K) signs, zeroed outside the mask `rows`, the (n, K) costs C_i for `cost`, and the loss."""
        signs = self.signs * rows[:, None]
        if not self.loss.is_balanced:
            return signs, np.full(signs.shape, cost, np.float32), self.loss
        return signs, compute_balanced_costs(signs, cost * self.sample_weights), self.loss


def compute_balanced_costs(signs: np.ndarray, cost: float | np.ndarray) -> np.ndarray:
    """Return (n, K) costs C_i that weight positive and negative `signs` equally, times `cost`, a number or (n, 1)."""
    positives, negatives = (signs > 0).sum(axis=0), (signs < 0).sum(axis=0)
    class_sizes = np.maximum(np.where(signs > 0, positives, negatives), 1)
    return (cost * (positives + negatives) / (2 * class_sizes)).astype(np.float32)


def _run_coordinate_descent(sweep: Callable[[np.ndarray, np.ndarray], float], signs: np.ndarray, loss: SvmLoss) -> None:
    """Call `sweep` until the largest violation that it returns for a full sweep is below `loss.tolerance`.

    `sweep` takes an order of the vectors and the (n, K) mask of active duals, which it may shrink in place.
    """
    generator = np.random.default_rng(0)
    active, is_full_sweep = signs != 0, True
    for sweep_number in range(1, _MAX_SWEEPS + 1):
        order = generator.permutation(np.flatnonzero(active.any(axis=1)))
        has_converged = sweep(order, active) < loss.tolerance
        if has_converged and is_full_sweep:
            break
        is_full_sweep = has_converged or sweep_number % _SWEEPS_BETWEEN_CHECKS == 0
        if is_full_sweep:
            active = signs != 0


def _train_on_gram(gram: np.ndarray, signs: np.ndarray, costs: np.ndarray, loss: SvmLoss) -> np.ndarray:
    """Solve the dual with the Gram matrix `gram`, and return the (n, K) dual variables times their signs."""
    coefficients = np.zeros(signs.shape, np.float32)

    def run_sweep(order: np.ndarray, active: np.ndarray) -> float:
        max_violation = 0.0
        for start in range(0, len(order), _BLOCK_ROWS):
            rows = order[start : start + _BLOCK_ROWS]
            scores = gram[rows] @ coefficients
            violation = _sweep_gram_block(gram, rows, scores, signs, costs, loss, active, coefficients)
            max_violation = max(max_violation, violation)
        return max_violation

    _run_coordinate_descent(run_sweep, signs, loss)
    return coefficients


def _train_on_vectors(
    vectors: CentredVectors | ProjectedVectors, signs: np.ndarray, costs: np.ndarray, loss: SvmLoss
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the dual by updating the weights from `vectors`, and return the weights (d, K) and biases (K,)."""
    arrays, axis = _flatten_vectors(vectors)
    weights = np.zeros((signs.shape[1], len(axis)), np.float32)
    axis_weights, biases = np.zeros((2, signs.shape[1]))  # the true weights are `weights - axis_weights * axis`
    state = np.zeros(signs.shape, np.float32), weights, axis_weights, biases
    _run_coordinate_descent(
        lambda order, active: _sweep_vectors(*arrays, order, signs, costs, loss, active, *state), signs, loss
    )
    weights -= np.outer(axis_weights.astype(np.float32), axis)
    return weights.T, biases.astype(np.float32)


def _flatten_vectors(
    vectors: CentredVectors | ProjectedVectors,
) -> tuple[tuple[Any, Any, Any, Any, Any, Any], np.ndarray]:
    """Return `vectors` as the first six arguments of `_sweep_vectors`, and their axis.

    Sparse vectors have no centre. Dense ones have no column indices, and an axis of zeros.
    """
    if isinstance(vectors, ProjectedVectors):
        sparse, axis, axis_components, scales = vectors
        return (sparse.values, sparse.columns, sparse.spans, None, axis_components, scales), axis
    dense, centre, scales = vectors
    spans = (np.arange(len(dense))[:, None] + [0, 1]) * len(centre)
    return (dense.ravel(), None, spans, centre, np.zeros_like(scales), scales), np.zeros_like(centre)


@compile_with_numba(fastmath=True, error_model="numpy")
def _sweep_vectors(
    values: np.ndarray,
    columns: np.ndarray | None,
    spans: np.ndarray,
    centre: np.ndarray | None,
    axis_components: np.ndarray,
    scales: np.ndarray,
    order: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    loss: SvmLoss,
    active: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
    axis_weights: np.ndarray,
    biases: np.ndarray,
) -> float:
    """Optimise each `active` dual variable once, in `order` and in place, and return the largest violation."""
    max_violation = 0.0
    for row in order:
        start, scale = spans[row, 0], scales[row]
        vector = values[start : spans[row, 1]]
        if centre is not None:
            vector = vector - centre
        squared_norm = _compute_dot_product(vector, None, 0, vector)
        curvature = scale**2 * (squared_norm - axis_components[row] ** 2) + loss.bias_variance
        for detector in range(len(weights)):
            if not active[row, detector]:
                continue
            weight, sign, dual = weights[detector], signs[row, detector], duals[row, detector]
            product = _compute_dot_product(vector, columns, start, weight)
            score = scale * (product - axis_components[row] * axis_weights[detector]) + biases[detector]
            duals[row, detector], violation, active[row, detector] = _optimise_dual(
                dual, sign * score, curvature, costs[row, detector], loss.is_l1
            )
            if violation == 0:
                continue
            max_violation = max(max_violation, violation)
            step = (duals[row, detector] - dual) * sign
            biases[detector] += step * loss.bias_variance
            axis_weights[detector] += step * scale * axis_components[row]
            _add_scaled_vector(vector, columns, start, weight, np.float32(step * scale))
    return max_violation


@compile_with_numba(fastmath=True, error_model="numpy")
def _sweep_gram_block(
    gram: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    loss: SvmLoss,
    active: np.ndarray,
    coefficients: np.ndarray,
) -> float:
    """Optimise the `active` duals of `rows` once, given their `scores`, and return the largest violation.

    Each step updates `coefficients`, and the scores of the later rows from `gram`, in place.
    """
    max_violation, steps = 0.0, np.empty(signs.shape[1], np.float32)
    for index, row in enumerate(rows):
        for detector in range(len(steps)):
            sign, previous = signs[row, detector], coefficients[row, detector]
            if active[row, detector]:
                dual, violation, active[row, detector] = _optimise_dual(
                    sign * previous, sign * scores[index, detector], gram[row, row], costs[row, detector], loss.is_l1
                )
                coefficients[row, detector], max_violation = sign * dual, max(max_violation, violation)
            steps[detector] = coefficients[row, detector] - previous
        for later in range(index + 1, len(rows)):
            _add_scaled_vector(steps, None, 0, scores[later], gram[row, rows[later]])
    return max_violation


@compile_with_numba(fastmath=True, error_model="numpy")
def _optimise_dual(dual: float, margin: float, curvature: float, cost: float, is_l1: bool) -> tuple[float, float, bool]:
    """Return the optimum of one `dual` variable, the violation at its current `margin`, and whether it stays active."""
    diagonal = 0.0 if is_l1 else 0.5 / cost
    gradient = margin - 1 + diagonal * dual
    if (dual == 0 and gradient >= 0) or (is_l1 and dual == cost and gradient <= 0):
        return dual, 0.0, abs(gradient) < _SHRINKING_THRESHOLD
    optimum = max(dual - gradient / (curvature + diagonal), 0)
    return min(optimum, cost) if is_l1 else optimum, abs(gradient), True


@compile_with_numba(fastmath=True)
def _compute_dot_product(vector: np.ndarray, columns: np.ndarray | None, start: int, weight: np.ndarray) -> np.float32:
    """Return `vector` . `weight`. A sparse `vector` has its indices in `columns`, from `start`."""
    total = np.float32(0)
    for entry in range(len(vector)):
        total += vector[entry] * (weight[entry] if columns is None else weight[columns[np.uint64(start + entry)]])
    return total


@compile_with_numba(fastmath=True)
def _add_scaled_vector(
    vector: np.ndarray, columns: np.ndarray | None, start: int, weight: np.ndarray, step: np.float32
) -> None:
    """Add `step` * `vector` to `weight` in place. A sparse `vector` has its indices in `columns`, from `start`."""
    for entry in range(len(vector)):
        if columns is None:
            weight[entry] += step * vector[entry]
        else:
            weight[columns[np.uint64(start + entry)]] += step * vector[entry]
