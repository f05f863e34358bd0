import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from pylbv.backends import estimators

ESTIMATORS = [
    estimators.LdaBackend,
    estimators.GaussianBackend,
    estimators.DiscriminativeGaussianBackend,
    estimators.BayesianGaussianBackend,
    estimators.MixtureBackend,
    estimators.LogisticBackend,
]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimators_pass_scikit_learn_checks(estimator):
    check_estimator(estimator(), on_skip=None)


def test_gaussian_backend_grid_search_selects_mean_shrinkage(detector_scores):
    data = detector_scores(target_count=10, per_target=5)
    search = GridSearchCV(
        estimators.GaussianBackend(covariance_shrinkage=1, columns=tuple(data.columns)),
        {"mean_shrinkage": [0, 1]},
        scoring="neg_log_loss",
    )
    assert search.fit(data.scores, data.labels).best_params_ == {"mean_shrinkage": 1}
