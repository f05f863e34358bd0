import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylbv.base.model_file import load_model, save_model
from pylbv.systems.ivector.estimation import (
    SubspacePrior,
    SubspaceStatistics,
    accumulate_subspace_statistics,
    create_random_subspace,
    run_approximate_em_iteration,
    update_subspace,
)
from pylbv.systems.ivector.subspace import WhitenedStatistics

pytestmark = pytest.mark.filterwarnings("error")


def run_em(subspace, statistics, iterations, prior=None):
    """Return the final subspace, and the objective before each iteration."""
    history = []
    for _ in range(iterations):
        accumulated = accumulate_subspace_statistics(subspace, [statistics])
        history.append(accumulated.log_evidence + (prior.compute_log_density(subspace) if prior else 0))
        subspace, prior = update_subspace(accumulated, prior)
    return subspace, np.array(history)


def compute_supervector_covariance(subspace):
    """Return T T', which is all of T that the data identifies."""
    return np.vstack(subspace.loadings) @ np.vstack(subspace.loadings).T


@pytest.mark.parametrize("relevance", [0, 50])
def test_update_subspace_matches_textbook_em_iteration(simulate, naive_posteriors, relevance):
    initial, statistics = simulate(1, seed=1)[0], simulate(40)[1]
    means, covariances = naive_posteriors(initial, statistics)
    moments = covariances + means[:, :, None] * means[:, None]
    weighted = np.tensordot(statistics.counts.T, moments, 1) + relevance * np.eye(3)
    cross_moments = (statistics.first_order.T @ means).reshape(12, 4, 3) + relevance * initial.loadings
    prior_moments = [np.eye(3)] * (30 if relevance else 0)  # ten utterances a dimension
    expected = cross_moments @ np.linalg.inv(weighted) @ np.linalg.cholesky(np.mean([*moments, *prior_moments], axis=0))

    subspace, _ = run_em(initial, statistics, 1, SubspacePrior.from_subspace(initial, relevance) if relevance else None)
    assert_allclose(subspace.loadings, expected, atol=1e-4)


@pytest.mark.parametrize("relevance", [0, 1, 300])
@pytest.mark.parametrize(("utterances", "frames"), [(100, 200), (100, 3), (4, 200), (30, 100_000)])
def test_update_subspace_never_lowers_objective(simulate, utterances, frames, relevance):
    statistics = simulate(utterances, frames=frames)[1]
    initial = simulate(1, rank=5, seed=1)[0] if relevance else create_random_subspace(12, 4, 5)
    _, history = run_em(initial, statistics, 12, SubspacePrior.from_subspace(initial, relevance) if relevance else None)
    assert np.diff(history).min() > -1e-5 * abs(history[-1])
    assert history[-1] > history[0]


def test_run_approximate_em_iteration_is_exact_for_proportional_counts(simulate):
    initial, statistics = simulate(1, seed=1)[0], simulate(40)[1]
    weights = np.random.default_rng(0).dirichlet(np.full(12, 5)).astype(np.float32)
    statistics = statistics._replace(counts=statistics.counts.sum(axis=1, keepdims=True) * weights)
    approximate = run_approximate_em_iteration(
        initial, weights, [statistics.select_utterances(slice(10)), statistics.select_utterances(slice(10, None))]
    )
    assert_allclose(
        compute_supervector_covariance(approximate),
        compute_supervector_covariance(run_em(initial, statistics, 1)[0]),
        atol=1e-3,
    )


def test_update_subspace_recovers_true_subspace_and_scale(simulate):
    truth, statistics = simulate(1500)
    subspace, _ = run_em(create_random_subspace(12, 4, 3), statistics, 5)
    assert np.linalg.norm(
        compute_supervector_covariance(subspace) - compute_supervector_covariance(truth)
    ) < 0.1 * np.linalg.norm(compute_supervector_covariance(truth))


def test_update_subspace_gives_unoccupied_gaussian_zero_loadings(simulate):
    statistics = simulate(20)[1]
    statistics.counts[:, 0] = statistics.first_order[:, :4] = 0
    subspace, _ = run_em(create_random_subspace(12, 4, 3), statistics, 3)
    assert not subspace.loadings[0].any()
    assert np.isfinite(subspace.loadings).all()


def test_accumulate_subspace_statistics_is_additive_over_batches_and_stored_shards(simulate, tmp_path):
    subspace, statistics = simulate(60)
    first, second, third = (
        WhitenedStatistics(*parts) for parts in zip(*(np.split(a, [1, 25]) for a in statistics), strict=True)
    )
    save_model(tmp_path / "sums.h5", accumulate_subspace_statistics(subspace, [first, third]))
    accumulated = load_model(tmp_path / "sums.h5", SubspaceStatistics)
    accumulated += accumulate_subspace_statistics(subspace, [second])
    for name, expected in vars(accumulate_subspace_statistics(subspace, [statistics])).items():
        assert_allclose(getattr(accumulated, name), expected, rtol=1e-4, atol=1e-3, err_msg=name)


def test_update_subspace_is_independent_of_thread_count(simulate, monkeypatch):
    statistics = simulate(200)[1]

    def train_with_threads(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        return run_em(create_random_subspace(12, 4, 70), statistics, 2)[
            0
        ].loadings  # a rank that needs two slices of columns

    assert_array_equal(train_with_threads("1"), train_with_threads("3"))


def test_update_subspace_resumes_identically_from_stored_state(simulate, tmp_path):
    initial, statistics = simulate(1, seed=1)[0], simulate(40)[1]
    prior = SubspacePrior.from_subspace(initial, 20)
    save_model(tmp_path / "state.h5", update_subspace(accumulate_subspace_statistics(initial, [statistics]), prior))
    subspace, stored_prior = load_model(tmp_path / "state.h5", tuple)
    resumed, uninterrupted = run_em(subspace, statistics, 2, stored_prior)[0], run_em(initial, statistics, 3, prior)[0]
    assert_array_equal(resumed.loadings, uninterrupted.loadings)
