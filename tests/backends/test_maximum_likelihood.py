"""The published backends, normalisation and fusion, against their equations in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from pylbv.backends.backend import FITTERS
from pylbv.backends.options import BackendOptions
from pylbv.backends.training import train_backend
from pylbv.data.readers.scores import ScoreTable
from pylbv.fusion.development import DevelopmentSet, compute_filter_mask
from pylbv.fusion.fusion import train_fusion

COLUMNS = ["a", "b", "c", "anchor", "other"]


def make_examples(counts=(40, 60, 90), seed=0):
    """Return scores and label indices. The first detector is inverted, which the default backends do not learn."""
    generator = np.random.default_rng(seed)
    label_indices = np.repeat(np.arange(3), counts)
    noise = generator.normal(size=(len(label_indices), 5)) * (1 + 0.2 * label_indices[:, None])
    mixing = np.eye(5) + 0.2 * generator.normal(size=(5, 5))
    return noise @ mixing + np.eye(3, 5)[label_indices] * [-2, 1.5, 1.5, 0, 0], label_indices


def train_plain_backend(x, label_indices, backend, score_norm="none", columns=COLUMNS):
    options = BackendOptions(backend=backend, score_norm=score_norm, plain_backend=True)
    return train_backend(x, columns, np.array(COLUMNS)[label_indices], np.arange(len(x)), options).backend


def estimate_means_and_covariance(x, label_indices):
    means = np.array([x[label_indices == k].mean(axis=0) for k in range(3)])
    return means, np.cov((x - means[label_indices]).T, bias=True)


def compute_log_densities(x, means, covariance):
    return np.column_stack([multivariate_normal(mean, covariance).logpdf(x) for mean in means])


def assert_equal_up_to_row_constant(actual, expected, tolerance=1e-6):
    assert_allclose(actual, expected - expected.mean(axis=1, keepdims=True), atol=tolerance)


def test_plain_gb_matches_equation_1():
    x, label_indices = make_examples()
    assert_equal_up_to_row_constant(
        train_plain_backend(x, label_indices, "gb").log_likelihoods(x),
        compute_log_densities(x, *estimate_means_and_covariance(x, label_indices)),
    )


def test_plain_lda_matches_fisher_discriminants_with_class_variances():
    x, label_indices = make_examples()
    means, within = estimate_means_and_covariance(x, label_indices)
    points = x @ eigh(np.cov(means[label_indices].T, bias=True), within)[1][:, -2:]
    classes = [points[label_indices == k] for k in range(3)]
    expected = np.column_stack(
        [
            norm(class_scores.mean(axis=0), class_scores.std(axis=0)).logpdf(points).sum(axis=1)
            for class_scores in classes
        ]
    )
    assert_equal_up_to_row_constant(train_plain_backend(x, label_indices, "lda").log_likelihoods(x), expected)


def test_plain_gmb_updates_only_means():
    x, label_indices = make_examples()
    x[::3, 3] += 6  # two clusters of unequal size, so that EM would change the weights and the covariance
    means, covariance = estimate_means_and_covariance(x, label_indices)
    expected = []
    for k, mean in enumerate(means):
        class_scores = x[label_indices == k]
        variances, axes = np.linalg.eigh(np.cov(class_scores.T, bias=True))
        pair = mean + np.outer([-0.5, 0.5], np.sqrt(variances[-1]) * axes[:, -1])
        for _ in range(15):
            posteriors = softmax(compute_log_densities(class_scores, pair, covariance), axis=1)
            pair = posteriors.T @ class_scores / posteriors.sum(axis=0)[:, None]
        expected.append(logsumexp(compute_log_densities(x, pair, covariance), axis=1))
    assert_equal_up_to_row_constant(
        train_plain_backend(x, label_indices, "gmb").log_likelihoods(x), np.transpose(expected), 1e-3
    )


def test_plain_dgb_runs_twenty_extended_baum_welch_iterations():
    x, label_indices = make_examples()
    means, covariance = estimate_means_and_covariance(x, label_indices)
    initial_means = means.copy()
    for _ in range(20):
        posteriors = softmax(10 * compute_log_densities(x, means, covariance), axis=1)
        for k, denominator in enumerate(posteriors.T):
            examples, smoothing = x[label_indices == k], 2 * denominator.sum()
            first_order = examples.sum(axis=0) - denominator @ x + smoothing * means[k]
            means[k] = first_order / (len(examples) - denominator.sum() + smoothing)
    assert np.abs(means - initial_means).max() > 0.1
    assert_equal_up_to_row_constant(
        train_plain_backend(x, label_indices, "dgb").log_likelihoods(x),
        10 * compute_log_densities(x, means, covariance),
    )


@pytest.mark.parametrize("margin", [0, 0.1, 0.5, 2, 30])
def test_plain_dgb_does_not_lower_equation_2(margin):
    label_indices = np.arange(1000) % 5
    x = np.random.default_rng(0).normal(size=(1000, 5)) + margin * np.eye(5)[label_indices]
    initial, final = (
        log_softmax(scale * train_plain_backend(x, label_indices, name).log_likelihoods(x), axis=1)
        for name, scale in (("gb", 10), ("dgb", 1))
    )
    assert final[np.arange(1000), label_indices].mean() >= initial[np.arange(1000), label_indices].mean() - 1e-9


def test_plain_zt_norm_has_no_floor():
    x, label_indices = make_examples()
    x[:, 4] *= 0.01
    others = [x[label_indices != k, k] for k in range(5)]
    means, deviations = np.transpose([(class_scores.mean(), class_scores.std()) for class_scores in others])
    x[-1] = means + 0.01 * deviations * np.arange(5)  # nearly flat, after Z-norm
    others = [x[label_indices != k, k] for k in range(5)]
    z = np.column_stack([(x[:, k] - class_scores.mean()) / class_scores.std() for k, class_scores in enumerate(others)])
    cohorts = [np.delete(z, k, axis=1) for k in range(5)]
    zt = np.column_stack([(z[:, k] - cohort.mean(axis=1)) / cohort.std(axis=1) for k, cohort in enumerate(cohorts)])
    assert_equal_up_to_row_constant(
        train_plain_backend(x, label_indices, "gb", "zt").log_likelihoods(x),
        compute_log_densities(zt, *estimate_means_and_covariance(zt, label_indices)),
    )


@pytest.mark.parametrize("backend", ["gb", "lda", "dgb"])
def test_plain_backends_handle_scores_that_sum_to_constant(backend):
    x, label_indices = make_examples()
    singular = np.column_stack([x, 100 - x.sum(axis=1)]).astype(np.float32)
    actual = train_plain_backend(singular, label_indices, backend, columns=[*COLUMNS, "rest"]).log_likelihoods(singular)
    assert_allclose(actual, train_plain_backend(x, label_indices, backend).log_likelihoods(x), atol=0.02)


@pytest.mark.parametrize("backend", [*FITTERS, "auto"])
def test_plain_backends_warn_of_singular_covariance(backend, caplog):
    x, label_indices = make_examples((2, 2, 3))
    assert np.isfinite(train_plain_backend(x, label_indices, backend, "zt").log_likelihoods(x)).all()
    assert "7 utterances of 3 languages give a singular" in caplog.text
    assert_allclose(
        train_plain_backend(0 * x - 1, label_indices, backend, "zt").log_likelihoods(x), 0, atol=0.2
    )  # constant


def fit_reference_focal(systems, label_indices):
    def fuse_scores(point):
        return np.tensordot(point[:2], systems, 1) + point[2:]

    def compute_loss(point):
        return -sum(log_softmax(fuse_scores(point), axis=1)[label_indices == k, k].mean() for k in range(3))

    return fuse_scores(minimize(compute_loss, np.zeros(5), tol=1e-9).x)


def test_unregularised_train_fusion_matches_focal_and_ignores_speakers_and_frames():
    x, label_indices = make_examples()
    systems = {"upright": x[:, :3] * [-1, 1, 1], "inverted": make_examples(seed=1)[0][:, :3] * [1, -1, -1]}
    frames = np.random.default_rng(0).uniform(100, 3000, len(x))
    fusion = train_fusion(
        systems, "abc", np.array(COLUMNS)[label_indices], frames, speakers=label_indices, unregularised=True
    )
    assert_equal_up_to_row_constant(
        fusion.log_likelihoods(systems, frames / 10), fit_reference_focal(list(systems.values()), label_indices), 1e-3
    )


def test_unregularised_development_set_fuses_training_outputs_of_backends():
    label_indices, scores = make_examples()[1], [make_examples(seed=seed)[0] for seed in range(2)]
    keys = [f"{row:03}" for row in range(len(label_indices))]
    tables = {str(index): ScoreTable(keys, COLUMNS, x) for index, x in enumerate(scores)}
    utt2target = dict(zip(keys, np.array(COLUMNS)[label_indices].tolist(), strict=True))
    development = DevelopmentSet(tables, utt2target, dict(zip(keys, keys, strict=True)), unregularised=True)
    actual = development.train_backends_and_fusion(
        BackendOptions(backend="gb", score_norm="none", plain_backend=True)
    ).held_out
    assert_equal_up_to_row_constant(
        actual,
        fit_reference_focal(
            [compute_log_densities(x, *estimate_means_and_covariance(x, label_indices)) for x in scores], label_indices
        ),
        1e-3,
    )


def test_unregularised_train_fusion_warns_on_separable_data(caplog):
    scores = {"perfect": np.eye(3).repeat(4, axis=0)}
    fusion = train_fusion(scores, "abc", list("aaaabbbbcccc"), unregularised=True)
    assert np.isfinite(fusion.log_likelihoods(scores)).all()
    assert "overconfident" in caplog.text


def test_unregularised_compute_filter_mask_removes_highest_scores_of_any_language():
    kept = compute_filter_mask(np.arange(20.0), np.repeat([0, 1], 10), 0.35, unregularised=True)
    assert kept.tolist() == [True] * 13 + [False] * 7
