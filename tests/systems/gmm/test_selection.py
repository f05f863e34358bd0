from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from pylbv.base.model_file import load_model, save_model
from pylbv.systems.gmm.mixture import BranchGmms, Gmm, Shortlists, compute_moments
from pylbv.systems.gmm.selection import needs_shortlists, train_shortlists

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def large_gmm():
    means = np.random.default_rng(0).normal(0, 3, (600, 6)).astype(np.float32)
    return Gmm(np.full(600, 1 / 600), means, np.ones_like(means))


def test_train_shortlists_restricts_frames_to_their_cell_with_small_error(large_gmm, draw_frames, compute_log_joint):
    shortlisted, frames = train_shortlists(large_gmm, draw_frames(large_gmm, 20_000)), draw_frames(large_gmm, 5000)
    scores = compute_log_joint(large_gmm, frames)
    allowed = np.zeros(scores.shape, bool)
    np.put_along_axis(
        allowed,
        shortlisted.shortlists.gaussian_indices[shortlisted.shortlists.assign_cells(compute_moments(frames))],
        True,
        axis=1,
    )
    assert allowed.mean() == 0.25
    assert (softmax(scores, axis=1) * allowed).sum(axis=1).mean() > 0.98

    posteriors = softmax(np.where(allowed, scores, -np.inf), axis=1)
    (statistics,) = BranchGmms.of_ubm(replace(shortlisted, beam=1e3)).statistics(frames)
    assert_allclose(statistics[:, 0], posteriors.sum(axis=0), atol=1e-3)
    assert_allclose(statistics[:, 1:], posteriors.T @ frames - statistics[:, :1] * large_gmm.means, atol=5e-3)


def test_train_shortlists_from_few_frames_is_complete_and_round_trips(large_gmm, draw_frames, tmp_path):
    shortlisted, frames = train_shortlists(large_gmm, draw_frames(large_gmm, 100)), draw_frames(large_gmm, 300)
    save_model(tmp_path / "ubm.h5", shortlisted)
    statistics = BranchGmms.of_ubm(load_model(tmp_path / "ubm.h5", Gmm)).statistics(frames)
    assert_array_equal(statistics, BranchGmms.of_ubm(shortlisted).statistics(frames))
    assert statistics[..., 0].sum() == pytest.approx(300)
    assert (np.diff(shortlisted.shortlists.gaussian_indices) > 0).all()


def test_needs_shortlists_is_false_for_small_and_exact_gmms(large_gmm, ubm):
    assert needs_shortlists(large_gmm)
    assert not needs_shortlists(ubm)
    assert not needs_shortlists(replace(large_gmm, beam=16))


@pytest.mark.parametrize("offset", [0, 30], ids=["normalised", "too far from zero for integers"])
def test_statistics_with_shortlists_match_double_precision(large_gmm, draw_frames, compute_log_joint, offset):
    gmm = replace(large_gmm, means=large_gmm.means + offset, beam=9.0)
    frames = draw_frames(gmm, 500)
    everything = Shortlists(gmm.projection[:, :3], np.tile(np.arange(600), (3, 1)))
    scores = compute_log_joint(gmm, frames)
    posteriors = softmax(np.where(scores >= scores.max(axis=1, keepdims=True) - 9, scores, -np.inf), axis=1)
    gmms = BranchGmms.of_ubm(replace(gmm, shortlists=everything))
    assert_allclose(gmms.statistics(frames)[0, :, 0], posteriors.sum(axis=0), atol=3e-3)
    assert gmms.ubm._cell_scorer.panels.dtype == (np.float32 if offset else np.int32)
    assert gmms.statistics(np.full((1, 6), 9e8, np.float32))[0, :, 0].sum() == pytest.approx(1)
