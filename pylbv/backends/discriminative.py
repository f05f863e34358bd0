"""Discriminative backends, trained to minimise Cmxe. n examples, d whitened scores z, K targets.

Mean shrinkage becomes an L2 penalty on each target's weights, equivalent to the r pseudo-examples of the Gaussian
backends' prior.
"""

from collections.abc import Callable

import numpy as np

from pylbv.backends.calibration import CrossEntropy
from pylbv.backends.gaussian import Affine, build_centred_affine
from pylbv.backends.moments import Moments, Shrinkage

MMI_EXPONENT = 10.0  # the backends paper's C
_CURVATURE_PER_EXAMPLE = 0.3  # approximate second derivative of the loss in each weight, per example of the target
_LBFGS_OPTIONS = {"ftol": 1e-5, "maxiter": 100}

# Maps the penalised weight deltas (K, d) and the free parameters to the loss and its gradients for both.
Objective = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def fit_mmi(moments: Moments, shrinkage: Shrinkage) -> Affine:
    """Fit the discriminative Gaussian backend (DGB, the backends paper's eq. 2) to `moments`, with `shrinkage`.

    It keeps GB's covariance, and trains the means m_k by maximum mutual information (MMI). With m_k = w_k / C + v, the
    output C l_k is w_k' (z - v) - |w_k|^2 / 2C, up to a term common to all targets. The w_k start from GB's weights and
    are regularised toward them. It runs to convergence; maximum_likelihood.py has the paper's form.
    """
    penalised_loss = _PenalisedLoss(moments, shrinkage)
    initial_weights = (moments.compute_shrunk_means(shrinkage) - moments.centre) @ penalised_loss.whitener

    def compute_affine_terms(deltas: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = initial_weights + deltas
        return weights, -weights @ shift - 0.5 * (weights**2).sum(axis=1) / MMI_EXPONENT

    def compute_objective(deltas: np.ndarray, shift: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        weights, bias = compute_affine_terms(deltas, shift)
        loss, weight_gradient, bias_gradient = penalised_loss.compute_loss_and_gradients(weights, bias)
        delta_gradient = weight_gradient - bias_gradient[:, None] * (shift + weights / MMI_EXPONENT)
        return loss, delta_gradient, -bias_gradient @ weights

    deltas, shift = penalised_loss.minimise_objective(compute_objective, free_count=initial_weights.shape[1])
    return penalised_loss.build_model(*compute_affine_terms(deltas, shift))


def fit_logistic(moments: Moments, shrinkage: Shrinkage) -> Affine:
    """Fit the logistic regression backend (LR, the backends paper's eq. 3) to `moments`, with `shrinkage`.

    l = W z + b, where W is an unpenalised multiple of the prior means plus a penalised delta.
    """
    penalised_loss = _PenalisedLoss(moments, shrinkage)
    prior_means = (moments.prior_means - moments.centre) @ penalised_loss.whitener
    prior_bias = -0.5 * (prior_means**2).sum(axis=1)

    def compute_affine_terms(deltas: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = 1 + free[0]
        return scale * prior_means + deltas, scale * prior_bias + free[1:]

    def compute_objective(deltas: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        weights, bias = compute_affine_terms(deltas, free)
        loss, weight_gradient, bias_gradient = penalised_loss.compute_loss_and_gradients(weights, bias)
        scale_gradient = np.vdot(prior_means, weight_gradient) + prior_bias @ bias_gradient
        return loss, weight_gradient, np.append(scale_gradient, bias_gradient)

    deltas, free = penalised_loss.minimise_objective(compute_objective, free_count=1 + len(prior_means))
    return penalised_loss.build_model(*compute_affine_terms(deltas, free))


class _PenalisedLoss:
    """The penalised loss of an affine map of the whitened scores."""

    def __init__(self, moments: Moments, shrinkage: Shrinkage) -> None:
        self.centre, self.whitener = moments.centre, moments.compute_whitener(shrinkage)
        self.points = ((moments.scores - self.centre) @ self.whitener).astype(np.float32)
        self.loss = CrossEntropy(moments.labels, len(moments.counts), np.float32)
        # Precondition L-BFGS so that the curvature is near 1. Where the penalty is infinite, the scale is 0.
        mean_weights = np.minimum(moments.compute_mean_weights(shrinkage), 0.999)[:, None]
        self.delta_scale = np.sqrt(mean_weights / (_CURVATURE_PER_EXAMPLE * moments.counts[:, None]))
        self.penalty = 1 - mean_weights
        self.free_scale = 1 / np.sqrt(_CURVATURE_PER_EXAMPLE * moments.counts.mean())

    def compute_loss_and_gradients(self, weights: np.ndarray, bias: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the unpenalised loss, and its gradients with respect to `weights` (K, d) and `bias` (K,)."""
        log_likelihoods = weights.astype(np.float32) @ self.points.T
        log_likelihoods += bias[:, None].astype(np.float32)
        loss, posteriors = self.loss.compute_loss(log_likelihoods)
        gradient = self.loss.compute_gradient(posteriors)
        return loss, gradient @ self.points, gradient.sum(axis=1)

    def minimise_objective(self, objective: Objective, free_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight deltas and the `free_count` free parameters that minimise `objective` plus the penalty."""
        from scipy.optimize import minimize

        def unpack_parameters(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return point[free_count:].reshape(len(self.delta_scale), -1), self.free_scale * point[:free_count]

        def compute_penalised_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            steps, parameters = unpack_parameters(point)
            loss, delta_gradient, free_gradient = objective(self.delta_scale * steps, parameters)
            step_gradient = self.delta_scale * delta_gradient + self.penalty * steps
            gradient = np.append(self.free_scale * free_gradient, step_gradient)
            return loss + 0.5 * np.sum(self.penalty * steps**2), gradient

        start = np.zeros(free_count + len(self.delta_scale) * self.points.shape[1])
        result = minimize(compute_penalised_loss, start, jac=True, method="L-BFGS-B", options=_LBFGS_OPTIONS)
        steps, parameters = unpack_parameters(result.x)
        return self.delta_scale * steps, parameters

    def build_model(self, weights: np.ndarray, bias: np.ndarray) -> Affine:
        """Convert `weights` and `bias` for whitened scores to an affine map of the raw scores."""
        return build_centred_affine(self.centre, self.whitener @ weights.T, bias)
