from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from pylbv.systems.gmm.estimation import (
    accumulate_gmm_statistics,
    estimate_mean_correction,
    map_adapt_ubm,
    train_gmm_by_splitting,
    update_gmm,
)
from pylbv.systems.gmm.mixture import BranchGmms, Gmm

pytestmark = pytest.mark.filterwarnings("error")


def test_update_gmm_matches_textbook_em_iteration(ubm, draw_frames, compute_log_joint, no_pruning):
    frames = draw_frames(ubm, 2000) + 0.3
    posteriors = softmax(compute_log_joint(ubm, frames), axis=1)
    counts = posteriors.sum(axis=0)[:, None]
    means = posteriors.T @ frames / counts

    statistics = accumulate_gmm_statistics(ubm, [frames])
    updated = update_gmm(ubm, statistics)
    assert statistics.log_likelihood == pytest.approx(logsumexp(compute_log_joint(ubm, frames), axis=1).sum(), rel=1e-6)
    assert_allclose(updated.weights, counts[:, 0] / len(frames), rtol=1e-4)
    assert_allclose(updated.means, means, atol=1e-4)
    assert_allclose(
        updated.variances, np.einsum("tc,tcd->cd", posteriors, (frames[:, None] - means) ** 2) / counts, 1e-3
    )


def test_update_gmm_never_lowers_likelihood(ubm, draw_frames, compute_log_joint):
    frames, history = draw_frames(ubm, 2000), []
    gmm = replace(ubm, means=ubm.means[::-1] + 1)
    for _ in range(10):
        history.append(logsumexp(compute_log_joint(gmm, frames), axis=1).mean())
        gmm = update_gmm(gmm, accumulate_gmm_statistics(gmm, [frames]))
    assert (np.diff(history) > 0).all()


def test_accumulate_gmm_statistics_is_additive_over_shards(ubm, draw_frames):
    utterances = [draw_frames(ubm, count) for count in (1, 40_000, 0, 700, 9000)]
    whole = accumulate_gmm_statistics(ubm, [np.concatenate(utterances)])
    parts = (
        accumulate_gmm_statistics(ubm, utterances[::2])
        + accumulate_gmm_statistics(ubm, [])
        + accumulate_gmm_statistics(ubm, utterances[1::2])
    )
    assert parts.frame_count == pytest.approx(49_701)
    assert parts.log_likelihood == pytest.approx(whole.log_likelihood)
    assert_allclose(parts.moments, whole.moments, rtol=1e-4, atol=0.01)


def test_accumulate_gmm_statistics_is_independent_of_thread_count(ubm, draw_frames, monkeypatch):
    def accumulate_with_threads(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        return accumulate_gmm_statistics(ubm, [draw_frames(ubm, 70_000)]).moments

    assert_array_equal(accumulate_with_threads("1"), accumulate_with_threads("3"))


@pytest.mark.parametrize("gaussians", [1, 3, 4])
def test_train_gmm_by_splitting_recovers_true_gaussians(draw_frames, gaussians):
    means = np.array([[-9, -2], [-3, 2], [3, -2], [9, 2]], np.float32)[:gaussians]
    true_gmm = Gmm(np.full(gaussians, 1 / gaussians), means, np.ones_like(means))
    frames = draw_frames(true_gmm, 4000)
    gmm = train_gmm_by_splitting(frames, gaussians)
    for _ in range(20):
        gmm = update_gmm(gmm, accumulate_gmm_statistics(gmm, [frames]))
    order = np.argsort(gmm.means[:, 0])
    assert_allclose(gmm.means[order], true_gmm.means, atol=0.15)
    assert_allclose(gmm.variances, 1, atol=0.2)
    assert_allclose(gmm.weights, true_gmm.weights, atol=0.03)


def test_train_gmm_by_splitting_handles_constant_and_repeated_frames():
    frames = np.repeat(np.array([[0, 5, 1], [0, 5, -1]], np.float32), 200, axis=0)
    gmm = train_gmm_by_splitting(frames, 8)
    assert (gmm.variances > 0).all()
    assert accumulate_gmm_statistics(gmm, [frames]).frame_count == pytest.approx(400)


def test_update_gmm_keeps_mean_of_unoccupied_gaussian(ubm, draw_frames):
    frames = draw_frames(ubm, 1000)
    ubm.means[4] = 100
    updated = update_gmm(ubm, accumulate_gmm_statistics(ubm, [frames]))
    assert_array_equal(updated.means[4], ubm.means[4])
    assert 0 < updated.weights[4] < 1e-6


def test_estimate_mean_correction_centres_scaled_statistics(ubm, draw_frames):
    frames, scaled = draw_frames(ubm, 2000), replace(ubm, acoustic_scale=0.5)
    centred = estimate_mean_correction(scaled, accumulate_gmm_statistics(scaled, [frames]))
    before, after = (np.abs(BranchGmms.of_ubm(gmm).statistics(frames)[..., 1:]).max() for gmm in (scaled, centred))
    assert after < 0.01 < 10 < before


def test_map_adapt_ubm_interpolates_between_ubm_and_branch(ubm, draw_frames, compute_log_joint, no_pruning):
    frames = draw_frames(ubm, 500) + 0.5
    posteriors = softmax(compute_log_joint(ubm, frames), axis=1)
    counts = posteriors.sum(axis=0)[:, None]
    data_weight = counts / (counts + 16)

    gmms = map_adapt_ubm(
        ubm,
        {"observed": accumulate_gmm_statistics(ubm, [frames]), "unobserved": accumulate_gmm_statistics(ubm, [])},
        relevance=16,
    )
    assert gmms.branches == ("observed", "unobserved")
    assert_allclose(
        gmms.means[0], data_weight * (posteriors.T @ frames / counts) + (1 - data_weight) * ubm.means, atol=1e-4
    )
    assert_allclose(gmms.weights[0], (counts[:, 0] + 16 * 11 * ubm.weights) / (500 + 16 * 11), rtol=1e-4)
    assert_allclose(gmms.means[1], ubm.means, rtol=1e-6)
    assert_allclose(gmms.weights[1], ubm.weights, rtol=1e-6)
