"""A trained backend, and the dispatch of model fitting by backend name. Applying a backend needs only numpy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pylbv.backends import maximum_likelihood
from pylbv.backends.discriminative import fit_logistic, fit_mmi
from pylbv.backends.gaussian import Affine, DiagonalGaussians, StudentDensities, fit_bayesian, fit_gaussian, fit_lda
from pylbv.backends.mixture import Mixtures, fit_mixtures
from pylbv.backends.moments import Moments, Shrinkage
from pylbv.backends.normalisation import Normalisation, apply_normalisation
from pylbv.backends.options import BackendName, BackendOptions

ScoreModel = Affine | DiagonalGaussians | StudentDensities | Mixtures
_Fitters = dict[BackendName, Callable[[Moments, Shrinkage], ScoreModel]]

FITTERS: _Fitters = {  # ordered from the simplest
    "gb": fit_gaussian,
    "lda": fit_lda,
    "fbgb": fit_bayesian,
    "lr": fit_logistic,
    "gmb": fit_mixtures,
    "dgb": fit_mmi,
}
# With MaximumLikelihoodMoments, the other backends' default fitters already match the papers.
_UNREGULARISED_FITTERS: _Fitters = {**FITTERS, "lda": maximum_likelihood.fit_lda, "dgb": maximum_likelihood.fit_mmi}


@dataclass(frozen=True)
class Backend:
    """A score normalisation and a model that map the scores of d detectors to log-likelihoods of K targets."""

    columns: tuple[str, ...]  # d detectors
    targets: tuple[str, ...]  # K
    normalisation: Normalisation
    model: ScoreModel
    options: BackendOptions  # resolved: no value is `auto` or None

    def log_likelihoods(self, scores: np.ndarray) -> np.ndarray:
        """Return (n, K) uncalibrated log-likelihoods of `scores` (n, d). Each row has a mean of 0."""
        normalised = apply_normalisation(np.asarray(scores, dtype=float), self.normalisation)
        values = self.model.compute_log_likelihoods(normalised)
        return values - values.mean(axis=1, keepdims=True)


def fit_model(moments: Moments, options: BackendOptions) -> ScoreModel:
    """Fit the model that `options.backend` names to `moments`, with the shrinkage in `options` (0 if None).

    If raising a target's detector scores would lower that target's relative log-likelihood, the model is inverted, and
    the fully shrunk Gaussian backend is returned instead.
    """
    shrinkage = Shrinkage(options.backend_mean_shrinkage or 0.0, options.backend_covariance_shrinkage or 0.0)
    model: ScoreModel
    if options.backend == "gmb":
        model = fit_mixtures(moments, shrinkage, options.backend_mixture_size, means_only=options.plain_backend)
    else:
        model = (_UNREGULARISED_FITTERS if options.plain_backend else FITTERS)[options.backend](moments, shrinkage)
    if moments.detectors is None:
        return model
    gains = model.compute_log_likelihoods(moments.prior_means) - model.compute_log_likelihoods(moments.centre[None])
    is_inverted = (np.diag(gains) < gains.mean(axis=1) - 1e-9) & moments.detectors.target_mask.any(axis=1)
    return fit_gaussian(moments, Shrinkage(1.0, 1.0)) if is_inverted.any() else model
