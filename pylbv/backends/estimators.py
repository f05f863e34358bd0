"""The backends as scikit-learn classifiers.

They give every class the same prior. `columns` names the detector in each column of X, such as `ces` or `within:ces`;
without it the columns are generic features, and mean shrinkage moves all classes toward their common mean.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pylbv.backends.backend import fit_model
from pylbv.backends.detectors import parse_column_names
from pylbv.backends.moments import Moments
from pylbv.backends.options import BackendName, BackendOptions
from pylbv.metrics.identification import compute_log_posteriors


class _BackendEstimator(ClassifierMixin, BaseEstimator):
    _name: BackendName
    mixture_size = 1  # a parameter of MixtureBackend only

    def __init__(
        self, mean_shrinkage: float = 0.0, covariance_shrinkage: float = 0.0, columns: tuple[str, ...] | None = None
    ) -> None:
        self.mean_shrinkage = mean_shrinkage
        self.covariance_shrinkage = covariance_shrinkage
        self.columns = columns

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the backend to the scores `X` (n, d) and the class labels `y` (n,)."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        shrinkage = self.mean_shrinkage, self.covariance_shrinkage
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; a backend needs two")
        if not all(0 <= value <= 1 for value in shrinkage):
            raise ValueError(f"mean_shrinkage and covariance_shrinkage must be from 0 to 1, got {shrinkage}")
        if self.columns is not None and len(self.columns) != X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, but `columns` has {len(self.columns)} names")
        detectors = None if self.columns is None else parse_column_names(self.columns, list(map(str, self.classes_)))
        options = BackendOptions(
            backend=self._name,
            backend_mean_shrinkage=self.mean_shrinkage,
            backend_covariance_shrinkage=self.covariance_shrinkage,
            backend_mixture_size=self.mixture_size,
        )
        self.model_ = fit_model(Moments(X, labels, detectors), options)
        return self

    def log_likelihoods(self, X: Any) -> np.ndarray:
        """Return the log-likelihoods of `X`, with one column for each of `classes_`, up to a constant per row."""
        check_is_fitted(self)
        return self.model_.compute_log_likelihoods(validate_data(self, X, dtype=np.float64, reset=False))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the (n, K) log posteriors of `X`, under equal priors."""
        return compute_log_posteriors(self.log_likelihoods(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (n, K) posteriors of `X`, under equal priors."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most likely class of each row of `X`."""
        best = self.log_likelihoods(X).argmax(axis=1)
        return self.classes_[best]


class LdaBackend(_BackendEstimator):
    """LDA, then a diagonal Gaussian for each class."""

    _name = "lda"


class GaussianBackend(_BackendEstimator):
    """One Gaussian for each class, with a shared full covariance."""

    _name = "gb"


class DiscriminativeGaussianBackend(_BackendEstimator):
    """The Gaussian backend, with its means trained by MMI."""

    _name = "dgb"


class BayesianGaussianBackend(_BackendEstimator):
    """The Gaussian backend, with its parameters integrated out."""

    _name = "fbgb"


class LogisticBackend(_BackendEstimator):
    """Multiclass logistic regression on Cmxe."""

    _name = "lr"


class MixtureBackend(_BackendEstimator):
    """A mixture for each class, with one full covariance for all components."""

    _name = "gmb"

    def __init__(
        self,
        mean_shrinkage: float = 0.0,
        covariance_shrinkage: float = 0.0,
        columns: tuple[str, ...] | None = None,
        mixture_size: int = 2,
    ) -> None:
        super().__init__(mean_shrinkage, covariance_shrinkage, columns)
        self.mixture_size = mixture_size
