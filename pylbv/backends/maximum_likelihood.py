"""The backends as published (--plain-backend): maximum likelihood, with no shrinkage, prior or guard against inversion.

n examples, d scores, K targets. The covariance has rank r, which is less than d if the scores sum to a constant, as a
Gaussian classifier's do, or if n - K < d. The models then ignore the directions in which no target varies.
"""

import logging
from functools import cached_property

import numpy as np

from pylbv.backends.discriminative import MMI_EXPONENT
from pylbv.backends.gaussian import Affine, DiagonalGaussians, build_centred_affine
from pylbv.backends.moments import Moments, Shrinkage
from pylbv.metrics.identification import compute_log_posteriors

log = logging.getLogger(__name__)

MMI_ITERATIONS = 20
_SMOOTHING_FACTORS = 2.0 ** np.arange(1, 11)  # D / d_k, which is E in the literature on extended Baum-Welch
_MIN_RELATIVE_DEVIATION = 1e-5  # relative to the largest; anything smaller is the rounding error of stored scores


class MaximumLikelihoodMoments(Moments):
    """Moments with no detector structure, which use the pseudo-inverse of a covariance that is not shrunk."""

    def compute_whitener(self, shrinkage: Shrinkage, explained: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the (d, r) whitening matrix, which drops the null space if `shrinkage.covariance` is 0."""
        return super().compute_whitener(shrinkage, explained) if shrinkage.covariance else self._pseudo_inverse_whitener

    def solve_covariance(self, vectors: np.ndarray, shrinkage: Shrinkage) -> np.ndarray:
        """Return S^-1 `vectors`, with the pseudo-inverse of S if `shrinkage.covariance` is 0."""
        if shrinkage.covariance:
            return super().solve_covariance(vectors, shrinkage)
        return self._pseudo_inverse_whitener @ (self._pseudo_inverse_whitener.T @ vectors)

    @cached_property
    def _pseudo_inverse_whitener(self) -> np.ndarray:
        _, singular_values, axes = np.linalg.svd(np.vstack([*self.iterate_residuals()]), full_matrices=False)
        is_retained = singular_values > _MIN_RELATIVE_DEVIATION * max(singular_values[0], np.abs(self.means).max())
        if not is_retained.any():  # the scores are uninformative, and will get no fusion weight
            return np.zeros((len(self.centre), 1))
        return axes[is_retained].T * (np.sqrt(len(self.labels)) / singular_values[is_retained])


def warn_if_singular(shape: tuple[int, ...], class_count: int, flag: str) -> None:
    """Warn, naming `flag`, if data of `shape` (n, d) in `class_count` classes has a singular covariance."""
    count, dimensions = shape
    if count - class_count < dimensions:
        log.warning(
            "%d utterances of %d languages give a singular maximum-likelihood covariance of %d dimensions, so its "
            "pseudo-inverse is used and results will be poor; add many more utterances, or set %s=false",
            *(count, class_count, dimensions, flag),
        )


def fit_lda(moments: Moments, shrinkage: Shrinkage) -> DiagonalGaussians:
    """Fit Fisher's discriminants to `moments`, then each target's maximum-likelihood variances along them."""
    whitener = moments.compute_whitener(shrinkage)
    means = moments.compute_shrunk_means(shrinkage) - moments.centre
    _, singular_values, axes = np.linalg.svd(np.sqrt(moments.counts)[:, None] * means @ whitener, full_matrices=False)
    projection = whitener @ axes[singular_values > 1e-6 * singular_values[0]].T
    squares = (np.vstack([*moments.iterate_residuals()]) @ projection) ** 2
    variances = np.array([squares[moments.labels == k].mean(axis=0) for k in range(len(means))])
    variances = np.maximum(variances, 1e-6)
    return DiagonalGaussians(build_centred_affine(moments.centre, projection), means @ projection, variances)


def fit_mmi(moments: Moments, shrinkage: Shrinkage) -> Affine:
    """Fit DGB (eq. 2) to `moments` from GB's means, with unweighted examples.

    The means are re-estimated by `MMI_ITERATIONS` extended Baum-Welch iterations. With numerator and denominator
    occupancies n_k and d_k, and first-order statistics f_k and g_k: m_k = (f_k - g_k + D m_k) / (n_k - d_k + D).
    D is the usual 2 d_k, and is doubled while the update lowers the objective, as it does if the targets overlap much.
    """
    whitener = moments.compute_whitener(shrinkage)
    points = (moments.scores - moments.centre) @ whitener
    means = (moments.compute_shrunk_means(shrinkage) - moments.centre) @ whitener
    is_target = np.eye(len(means), dtype=bool)[moments.labels]

    def compute_denominator(means: np.ndarray) -> np.ndarray:  # (n, K) log posteriors
        return compute_log_posteriors(MMI_EXPONENT * (points @ means.T - 0.5 * (means**2).sum(axis=1)))

    log_posteriors = compute_denominator(means)
    for _ in range(MMI_ITERATIONS):
        posteriors, objective = np.exp(log_posteriors), log_posteriors[is_target].sum()
        occupancies = is_target - posteriors
        for factor in _SMOOTHING_FACTORS:
            smoothing = factor * posteriors.sum(axis=0)[:, None]
            updated = (occupancies.T @ points + smoothing * means) / (occupancies.sum(axis=0)[:, None] + smoothing)
            log_posteriors = compute_denominator(updated)
            if log_posteriors[is_target].sum() >= objective:
                break
        means = updated
    weights, bias = MMI_EXPONENT * means, -0.5 * MMI_EXPONENT * (means**2).sum(axis=1)
    return build_centred_affine(moments.centre, whitener @ weights.T, bias)
