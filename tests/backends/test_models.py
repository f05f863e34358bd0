"""Each backend against an independent implementation of its formula."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import entr, log_softmax
from scipy.stats import multivariate_normal, multivariate_t, norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture

from pylbv.backends import discriminative, gaussian
from pylbv.backends.detectors import parse_column_names
from pylbv.backends.discriminative import fit_logistic, fit_mmi
from pylbv.backends.gaussian import fit_bayesian, fit_gaussian, fit_lda
from pylbv.backends.mixture import fit_mixtures
from pylbv.backends.moments import Moments, Shrinkage
from pylbv.backends.normalisation import apply_normalisation, fit_normalisation
from pylbv.metrics.identification import compute_accuracy, compute_cmxe


def make_clusters(counts=(40, 60, 90), dimension=5):
    generator = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = generator.normal(size=(len(labels), dimension)) * (1 + 0.2 * labels[:, None])
    mixing = np.eye(dimension) + 0.3 * generator.normal(size=(dimension, dimension))
    return (noise + 0.7 * generator.normal(size=(len(counts), dimension))[labels]) @ mixing + 3, labels


def estimate_means_and_covariance(x, labels):
    means = np.array([x[labels == k].mean(axis=0) for k in np.unique(labels)])
    return means, np.cov((x - means[labels]).T, bias=True)


def assert_same_posteriors(actual, expected, tolerance=1e-3):
    np.testing.assert_allclose(
        np.exp(log_softmax(actual, axis=1)), np.exp(log_softmax(expected, axis=1)), atol=tolerance
    )


@pytest.mark.parametrize(("counts", "dimension", "shrinkage"), [((40, 60, 90), 5, 0), ((4, 6, 9), 60, 0.99)])
def test_fit_gaussian_matches_shrunk_gaussian_density(counts, dimension, shrinkage):
    x, labels = make_clusters(counts, dimension)
    means, covariance = estimate_means_and_covariance(x, labels)
    covariance = (1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / dimension * np.eye(dimension)
    expected = np.column_stack([multivariate_normal(mean, covariance).logpdf(x) for mean in means])
    actual = fit_gaussian(Moments(x, labels), Shrinkage(covariance=shrinkage)).compute_log_likelihoods(x)
    np.testing.assert_allclose(actual - actual[:, :1], expected - expected[:, :1], atol=1e-3)


def test_fit_gaussian_handles_scores_that_sum_to_constant():
    x, labels = make_clusters()
    singular = np.column_stack([x, 100 - x.sum(axis=1), np.full(len(x), 7)]).astype(np.float32)
    actual, expected = (fit_gaussian(Moments(v, labels), Shrinkage()).compute_log_likelihoods(v) for v in (singular, x))
    assert_same_posteriors(actual, expected)


def test_fit_lda_matches_lda_then_diagonal_gaussians(monkeypatch):
    monkeypatch.setattr(gaussian, "_VARIANCE_PRIOR_COUNT", 0)
    x, labels = make_clusters(counts=(60, 60, 60))
    points = LinearDiscriminantAnalysis().fit_transform(x, labels)
    classes = [points[labels == k] for k in range(3)]
    expected = np.column_stack([norm(c.mean(axis=0), c.std(axis=0)).logpdf(points).sum(axis=1) for c in classes])
    assert_same_posteriors(fit_lda(Moments(x, labels), Shrinkage()).compute_log_likelihoods(x), expected)


def test_fit_bayesian_matches_predictive_t_density():
    x, labels = make_clusters(counts=(4, 6, 15))
    x -= x.mean(axis=0)
    counts, (n, d), r, a = np.bincount(labels), x.shape, 2.0, 5.0
    means = np.array([x[labels == k].sum(axis=0) for k in range(3)]) / (r + counts)[:, None]
    scatter = x.T @ x - means.T * (r + counts) @ means
    scatter += a * np.trace(scatter) / (n * d) * np.eye(d)
    freedom = a + n + 1 - d
    densities = [multivariate_t(means[k], scatter * (1 + 1 / (r + counts[k])) / freedom, freedom) for k in range(3)]
    actual = fit_bayesian(Moments(x, labels), Shrinkage(r / (r + np.median(counts)), a / (a + n)))
    assert_same_posteriors(actual.compute_log_likelihoods(x), np.column_stack([t.logpdf(x) for t in densities]), 1e-9)


def test_fit_logistic_matches_balanced_logistic_regression():
    x, labels = make_clusters(counts=(400, 600, 900))
    expected = LogisticRegression(alpha=0, class_weight="balanced", max_iter=1000).fit(x, labels).decision_function(x)
    assert_same_posteriors(fit_logistic(Moments(x, labels), Shrinkage()).compute_log_likelihoods(x), expected, 0.02)


def test_fit_mmi_reaches_optimum_of_published_objective():
    x, labels = make_clusters(counts=(200, 200, 200), dimension=3)
    means, covariance = estimate_means_and_covariance(x, labels)

    def compute_cost(flat):
        densities = [multivariate_normal(mean, covariance).logpdf(x) for mean in flat.reshape(means.shape)]
        return compute_cmxe(discriminative.MMI_EXPONENT * np.column_stack(densities), labels)

    moments = Moments(x, labels)
    actual = compute_cmxe(fit_mmi(moments, Shrinkage()).compute_log_likelihoods(x), labels)
    assert actual == pytest.approx(minimize(compute_cost, means.ravel()).fun, abs=1e-3)
    assert actual < compute_cmxe(fit_gaussian(moments, Shrinkage()).compute_log_likelihoods(x), labels)


@pytest.mark.parametrize(("size", "shrinkage"), [(1, Shrinkage(0.3, 0.2)), (3, Shrinkage(1, 0.2))])
def test_fit_mixtures_equals_gaussian_backend_with_one_component_or_full_shrinkage(size, shrinkage):
    x, labels = make_clusters()
    moments = Moments(x, labels, parse_column_names("abcde", "abc"))
    expected = fit_gaussian(moments, shrinkage).compute_log_likelihoods(x)
    assert_same_posteriors(fit_mixtures(moments, shrinkage, size).compute_log_likelihoods(x), expected, 1e-6)


def test_fit_mixtures_matches_scikit_learn():
    generator = np.random.default_rng(0)
    centres = np.array([[-3, -3], [3, 3], [-3, 3], [3, -3]])  # no line separates the first two from the others
    components = generator.choice(4, size=2000, p=[0.1, 0.4, 0.25, 0.25])
    x, labels = centres[components] + generator.normal(size=(2000, 2)), components // 2
    reference = GaussianMixture(4, covariance_type="tied", means_init=centres, random_state=0).fit(x)
    expected = np.log(reference.predict_proba(x).reshape(-1, 2, 2).sum(axis=2))
    actual = fit_mixtures(Moments(x, labels), Shrinkage()).compute_log_likelihoods(x)
    assert compute_accuracy(actual, labels) > 0.99
    assert_same_posteriors(actual, expected, 0.1)


def test_fit_mixtures_never_lowers_likelihood(monkeypatch):
    x, labels = make_clusters()
    moments = Moments(x, labels)
    likelihoods = []
    for iterations in range(1, 12):
        monkeypatch.setattr("pylbv.backends.mixture._EM_ITERATIONS", iterations)
        model = fit_mixtures(moments, Shrinkage())
        terms = model.components.compute_log_likelihoods(x).reshape(len(x), 2, 3)[np.arange(len(x)), :, labels]
        posteriors = np.exp(log_softmax(terms, axis=1)).T[:, None] * (labels == np.arange(3)[:, None])
        # The EM lower bound for these posteriors, at the weights, means and covariance that maximise it.
        counts = posteriors.sum(axis=2)
        means = (posteriors @ x / counts[:, :, None]).reshape(6, -1)
        covariance = (x.T @ x - means.T * counts.ravel() @ means) / len(x)
        assignment_term = np.sum(counts * np.log(counts / counts.sum(axis=0))) + entr(posteriors).sum()
        likelihoods.append(assignment_term - len(x) / 2 * np.linalg.slogdet(covariance)[1])
    assert np.all(np.diff(likelihoods) > 0)


def test_fit_gaussian_with_full_shrinkage_leaves_one_scale_per_group(detector_scores):
    first, second = detector_scores(seed=1), detector_scores(margin=1, seed=2)
    columns = first.columns + [f"within:{name}" for name in second.columns]
    x = np.hstack([first.scores, 0.01 * second.scores])
    moments = Moments(x, first.label_indices, parse_column_names(columns, first.columns[:4]))
    weights = fit_gaussian(moments, Shrinkage(1, 1)).weights
    for group, true_scale in ((weights[:5], 2), (weights[5:], 100)):
        scale = group[0, 0] - group[0, 1]
        np.testing.assert_allclose(group - group[:, :1], scale * (np.eye(5, 4) - np.eye(5, 1)), atol=1e-9)
        assert scale == pytest.approx(true_scale, rel=0.3)


def test_parse_column_names_finds_groups_and_targets():
    columns = ["ces", "within:ces", "ara.egy", "ara.glf", "anchor", "zho:yue", "within:zho:yue"]
    detectors = parse_column_names(columns, ["ara", "ces", "oos", "zho:yue"], {"ara.egy": "ara", "ara.glf": "ara"})
    assert detectors.groups.tolist() == [0, 1, 0, 0, 0, 0, 1]
    assert [np.flatnonzero(mask).tolist() for mask in detectors.target_mask] == [[2, 3], [0, 1], [], [5, 6]]


def test_fit_normalisation_matches_definitions(detector_scores):
    data = detector_scores(target_count=12, per_target=5, anchor_count=0)
    x, detectors = data.scores, parse_column_names(data.columns, data.columns)

    def apply_z_norm(x):
        others = [x[data.label_indices != k, k] for k in range(12)]
        return (x - np.mean(others, axis=1)) / np.std(others, axis=1)

    def apply_t_norm(x):
        others = [np.delete(x, k, axis=1) for k in range(12)]
        return (x - np.mean(others, axis=2).T) / np.std(others, axis=2).T

    for name, expected in {
        "none": x,
        "z": apply_z_norm(x),
        "t": apply_t_norm(x),
        "zt": apply_t_norm(apply_z_norm(x)),
    }.items():
        np.testing.assert_allclose(
            apply_normalisation(x, fit_normalisation(name, x, data.label_indices, detectors)), expected
        )


def test_t_norm_does_not_amplify_nearly_constant_scores(detector_scores):
    data = detector_scores()
    t_norm = fit_normalisation("t", data.scores, data.label_indices, parse_column_names(data.columns, data.columns[:4]))
    assert np.abs(apply_normalisation(np.array([[-1, -1, -1, -1, -0.999]]), t_norm)).max() < 0.01
