"""FoCal's multiclass logistic regression, with duration-dependent weights.

S systems, n segments, K languages:

    l_k = sum_i ((1 - u) a_i + u b_i) s_ik + beta_k

where u goes from 0 for the shortest development segments to 1 for the longest, with the logarithm of the number of
voiced frames, and is clipped to that range. For still shorter segments, all of l is scaled down. The weights a and b
are non-negative, so an uninformative system is ignored rather than inverted by chance.
"""

from dataclasses import dataclass, field

import numpy as np

_OFFSET_DEVIATION = 0.5  # nats, of the prior on beta; it matters only with a few dozen segments per language
_ATTENUATION_EXPONENT = 0.3  # within the development set's durations, the weights of tv and lbv follow about this power
_DURATION_DEVIATION = 0.5  # of the prior on b - a, as a fraction of the largest weight


class CrossEntropy:
    """The loss that calibration, fusion and the discriminative backends minimise: Cmxe, in nats, times n.

    `sample_weights` (n,) weights the examples, and every class then gets the same total weight. Log-likelihoods are
    (K, n) here, because sums over the classes are faster in that layout.

    As in Platt scaling, the labels are smoothed by a total of at least one example. That keeps the optimum finite on
    separable data, with odds of about n to 1, and is otherwise negligible. `label_smoothing` is the fraction of each
    label to spread uniformly over all classes, if that is more; None disables all smoothing.
    """

    def __init__(
        self,
        labels: np.ndarray,
        class_count: int,
        dtype: type = np.float64,
        sample_weights: np.ndarray | None = None,
        label_smoothing: float | None = 0.0,
    ) -> None:
        sample_weights = np.ones(len(labels)) if sample_weights is None else sample_weights
        totals = np.bincount(labels, sample_weights)
        self.weights: np.ndarray = (sample_weights * totals[totals > 0].mean() / totals[labels]).astype(dtype)  # (n,)
        error_rate = 0.0
        if label_smoothing is not None:
            error_rate = max(label_smoothing * (class_count - 1) / class_count, 1 / (len(labels) + 2))
        is_target = np.arange(class_count)[:, None] == labels
        soft_labels = np.where(is_target, 1 - error_rate, error_rate / (class_count - 1))
        self.weighted_targets = soft_labels.astype(dtype) * self.weights  # (K, n)

    def compute_loss(self, log_likelihoods: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and the (K, n) posteriors of `log_likelihoods` (K, n)."""
        shifted = log_likelihoods - log_likelihoods.max(axis=0)
        posteriors = np.exp(np.maximum(shifted, -60))  # subnormal numbers are slow
        totals = posteriors.sum(axis=0)
        posteriors /= totals
        return float(self.weights @ np.log(totals) - np.vdot(self.weighted_targets, shifted)), posteriors

    def compute_gradient(self, posteriors: np.ndarray) -> np.ndarray:
        """Return the (K, n) gradient of the loss with respect to the log-likelihoods that gave `posteriors`."""
        return posteriors * self.weights - self.weighted_targets


@dataclass(frozen=True)
class DurationRange:
    """The 2nd, 50th and 98th percentiles of the development segments' durations, in voiced frames."""

    short: float
    median: float = field(metadata={"stored_as": "usual"})
    long: float
    attenuation_exponent: float = field(default=0.0, metadata={"stored_as": "fading"})  # applies below `short`

    def compute_interpolation_weights(self, frame_counts: np.ndarray) -> np.ndarray:
        """Return u (n,): log `frame_counts`, mapped to 0 at `short` and 1 at `long`. NaN counts as `median`."""
        frame_counts = np.clip(np.where(np.isnan(frame_counts), self.median, frame_counts), self.short, self.long)
        return np.log(frame_counts / self.short) / (np.log(self.long / self.short) or 1.0)

    def compute_attenuation(self, frame_counts: np.ndarray) -> np.ndarray:
        """Return the (n,) factors that scale down log-likelihoods where `frame_counts` is below `short`."""
        return np.fmin(frame_counts / self.short, 1) ** self.attenuation_exponent


@dataclass(frozen=True)
class Calibration:
    """A trained affine map from the scores of S systems to calibrated log-likelihoods."""

    weights: np.ndarray  # (S, 2): a and b
    offsets: np.ndarray  # (K,)
    durations: DurationRange | None  # without them, a = b

    def compute_log_likelihoods(self, scores: np.ndarray, frame_counts: np.ndarray | None = None) -> np.ndarray:
        """Return (n, K) calibrated log-likelihoods, with row means of 0, of `scores` (S, n, K) and `frame_counts`."""
        frame_counts = np.full(scores.shape[1], np.nan) if frame_counts is None else frame_counts
        interpolation = np.zeros(len(frame_counts))
        if self.durations is not None:
            interpolation = self.durations.compute_interpolation_weights(frame_counts)
        fused = np.einsum("sn,snk->nk", self.weights @ [1 - interpolation, interpolation], scores) + self.offsets
        if self.durations is not None:
            fused *= self.durations.compute_attenuation(frame_counts)[:, None]
        return fused - fused.mean(axis=1, keepdims=True)


def fit_calibration(
    scores: np.ndarray, labels: np.ndarray, frame_counts: np.ndarray | None = None, loss: CrossEntropy | None = None
) -> Calibration:
    """Fit a calibration by `loss` (default Cmxe) to `scores` (S, n, K) and class indices `labels` (n,).

    Voiced `frame_counts` (n,), NaN where unknown, make the weights depend on duration.
    """
    system_count, _, class_count = scores.shape
    inputs, scales = _standardise_scores(scores)
    loss = loss or CrossEntropy(labels, class_count)
    offset_penalty = _OFFSET_DEVIATION**-2
    weights, offsets = _minimise_by_newton(inputs, loss, offset_penalty)
    durations = None if frame_counts is None or not weights.any() else _estimate_duration_range(frame_counts)
    weights = weights.repeat(2)
    if frame_counts is not None and durations is not None and durations.long > 1.2 * durations.short:
        interpolation = durations.compute_interpolation_weights(frame_counts)
        inputs = inputs[:, None] * np.array([1 - interpolation, interpolation])[:, None]
        inputs = inputs.reshape(2 * system_count, class_count, -1)
        penalty = np.kron(np.eye(system_count), [[1, -1], [-1, 1]]) / (_DURATION_DEVIATION * weights.max()) ** 2
        weights, offsets = _minimise_by_newton(inputs, loss, offset_penalty, penalty, np.append(weights, offsets))
    return Calibration(weights.reshape(system_count, 2) / scales[:, None], offsets, durations)


def fit_unregularised_calibration(scores: np.ndarray, labels: np.ndarray) -> Calibration:
    """Fit FoCal's fusion to `scores` and `labels`: one signed weight per system, with no prior or smoothing."""
    inputs, scales = _standardise_scores(scores)
    loss = CrossEntropy(labels, scores.shape[2], label_smoothing=None)
    weights, offsets = _minimise_by_newton(inputs, loss, offset_penalty=0, min_weight=-np.inf)
    return Calibration((weights / scales).repeat(2).reshape(-1, 2), offsets, None)


def _standardise_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `scores` (S, n, K) as centred (S, K, n) inputs of unit RMS, and the (S,) divisor of each system."""
    inputs = np.ascontiguousarray((scores - scores.mean(axis=2, keepdims=True)).swapaxes(1, 2))
    scales = np.sqrt((inputs**2).mean(axis=(1, 2)))
    scales[scales <= 1e-12 * np.abs(scores).max(axis=(1, 2), initial=1)] = np.inf  # only rounding errors
    inputs /= scales[:, None, None]
    return inputs, scales


def _estimate_duration_range(frame_counts: np.ndarray) -> DurationRange | None:
    """Return the percentiles of the known `frame_counts`, or None if all are NaN."""
    known = np.maximum(frame_counts[~np.isnan(frame_counts)], 1)
    if not len(known):
        return None
    short, median, long = np.percentile(known, [2, 50, 98]).tolist()  # an outlier must not widen the range
    return DurationRange(short, median, long, _ATTENUATION_EXPONENT)


def _minimise_by_newton(
    inputs: np.ndarray,
    loss: CrossEntropy,
    offset_penalty: float,
    weight_penalty: np.ndarray | float = 0.0,
    start: np.ndarray | float = 0.0,
    min_weight: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the penalised `loss` from `start` by projected Newton steps, with weights of at least `min_weight`.

    Return the weights (F,) of `inputs` (F, K, n) and the offsets (K,). The penalties are precisions of Gaussian priors.
    """
    input_count, class_count, _ = inputs.shape
    penalty = np.diag(np.repeat([1e-6, offset_penalty + 1e-6], [input_count, class_count]))
    penalty[:input_count, :input_count] += weight_penalty
    lower_bounds = np.repeat([min_weight, -np.inf], [input_count, class_count])

    def compute_objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, posteriors = loss.compute_loss(np.tensordot(point[:input_count], inputs, 1) + point[input_count:, None])
        return value + 0.5 * point @ penalty @ point, posteriors

    point = np.full(input_count + class_count, start)
    value, posteriors = compute_objective(point)
    for _ in range(100):
        gradient, hessian = _compute_derivatives(inputs, loss, posteriors)
        step = _compute_feasible_step(gradient + penalty @ point, hessian + penalty, lower_bounds - point)
        previous_value = value
        for step_size in 0.5 ** np.arange(30):
            candidate = np.maximum(point + step_size * step, lower_bounds)
            candidate_value, candidate_posteriors = compute_objective(candidate)
            if candidate_value <= value:
                point, value, posteriors = candidate, candidate_value, candidate_posteriors
                break
        if previous_value - value < 1e-4:
            break
    return point[:input_count], point[input_count:]


def _compute_derivatives(
    inputs: np.ndarray, loss: CrossEntropy, posteriors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and Hessian of `loss` at `posteriors`, for the weights of `inputs` and then the offsets."""
    flat, errors = inputs.reshape(len(inputs), -1), loss.compute_gradient(posteriors)
    weighted = posteriors * loss.weights
    products = inputs * weighted
    cross_terms = products.sum(axis=2)
    weight_terms = products.reshape(flat.shape) @ flat.T
    second_moments = np.block([[weight_terms, cross_terms], [cross_terms.T, np.diag(weighted.sum(axis=1))]])
    means = np.vstack([products.sum(axis=1), weighted]) / np.sqrt(loss.weights)
    return np.append(flat @ errors.ravel(), errors.sum(axis=1)), second_moments - means @ means.T


def _compute_feasible_step(gradient: np.ndarray, hessian: np.ndarray, lower_bounds: np.ndarray) -> np.ndarray:
    """Return the Newton step, with the parameters fixed that would violate their active (zero) `lower_bounds`."""
    is_free = (lower_bounds < 0) | (gradient < 0)
    while True:
        step = np.zeros(len(gradient))
        step[is_free] = -np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        is_blocked = (lower_bounds == 0) & (step < 0)
        if not is_blocked.any():
            return step
        is_free &= ~is_blocked
