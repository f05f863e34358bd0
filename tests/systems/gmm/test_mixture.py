from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive
from pylbv.systems.gmm.estimation import accumulate_gmm_statistics
from pylbv.systems.gmm.mixture import BranchGmms, Gmm, compute_moments
from pylbv.systems.ivector.kaldi_models import read_kaldi_gmm

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def gmms(ubm):
    generator = np.random.default_rng(1)
    weights, means = generator.dirichlet(200 * ubm.weights, 3), generator.normal(ubm.means, 0.2, (3, 11, 3))
    return BranchGmms(ubm, ("a", "b", "c"), weights.astype(np.float32), means.astype(np.float32))


@pytest.fixture
def naive_statistics(compute_log_joint):
    """Return a function for eq. 7 and 8, over the Gaussians that the UBM scores within `beam` of a frame's best."""

    def yield_branch_statistics(gmms, frames, beam=np.inf):
        scale = gmms.ubm.acoustic_scale
        ubm_scores = scale * compute_log_joint(gmms.ubm, frames)
        kept = ubm_scores >= ubm_scores.max(axis=1, keepdims=True) - beam
        for weights, means in zip(gmms.weights, gmms.means, strict=True):
            branch_scores = scale * compute_log_joint(replace(gmms.ubm, weights=weights, means=means), frames)
            posteriors = softmax(np.where(kept, branch_scores, -np.inf), axis=1)
            yield np.column_stack(
                [posteriors.sum(axis=0), np.einsum("tc,tcd->cd", posteriors, frames[:, None] - means)]
            )

    return lambda *arguments: np.array(list(yield_branch_statistics(*arguments)))


def test_projection_gives_weighted_log_densities(ubm, draw_frames, compute_log_joint):
    frames = draw_frames(ubm, 100)
    assert_allclose(compute_moments(frames) @ ubm.projection, compute_log_joint(ubm, frames), atol=1e-4)


def test_accumulate_gmm_statistics_approximates_kaldi_log_likelihood(kaldi_case):
    kaldi_case("model_ivector")
    statistics = accumulate_gmm_statistics(read_kaldi_gmm(Path("final.dubm")), Archive("scp:feats.scp").values())
    expected = np.concatenate(list(Archive("ark:dubm_loglikes.ark").values()))
    assert statistics.frame_count == pytest.approx(len(expected))
    assert statistics.log_likelihood / statistics.frame_count == pytest.approx(expected.mean(), abs=5e-3)


@pytest.mark.parametrize("scale", [1.0, 0.5])
@pytest.mark.parametrize("count", [1, 2500])
def test_statistics_matches_equations_7_and_8(gmms, draw_frames, naive_statistics, no_pruning, count, scale):
    ubm = replace(gmms.ubm, acoustic_scale=scale)
    frames = draw_frames(ubm, count)
    for model in replace(gmms, ubm=ubm), BranchGmms.of_ubm(ubm):
        assert_allclose(model.statistics(frames), naive_statistics(model, frames), atol=1e-5 * count)


def test_statistics_handles_more_branches_and_dimensions_than_one_vector(draw_frames, naive_statistics):
    generator = np.random.default_rng(0)
    ubm = Gmm(np.full(20, 0.05), generator.normal(0, 0.2, (20, 70)), np.ones((20, 70)), beam=1e6)
    means = generator.normal(ubm.means, 0.1, (17, 20, 70))
    gmms, frames = (
        BranchGmms(ubm, tuple(map(str, range(17))), np.tile(ubm.weights, (17, 1)), means),
        draw_frames(ubm, 9),
    )
    assert_allclose(gmms.statistics(frames), naive_statistics(gmms, frames), atol=1e-3)


def test_statistics_prunes_by_ubm_scores_with_small_error(gmms, draw_frames, naive_statistics):
    frames = draw_frames(gmms.ubm, 500)
    statistics, exact = gmms.statistics(frames), naive_statistics(gmms, frames)
    assert_allclose(statistics, naive_statistics(gmms, frames, gmms.ubm.beam), atol=2e-3)
    assert np.linalg.norm(statistics - exact) < 0.05 * np.linalg.norm(exact)


def test_statistics_is_additive_over_chunks(gmms, draw_frames):
    frames = draw_frames(gmms.ubm, 300)
    chunks = frames[:100], frames[:0], frames[100:]
    assert_allclose(sum(map(gmms.statistics, chunks)), gmms.statistics(frames), atol=1e-3)


def test_select_branch_preserves_statistics(gmms, draw_frames):
    frames = draw_frames(gmms.ubm, 50)
    assert_allclose(gmms.select_branch("b").statistics(frames)[0], gmms.statistics(frames)[1], atol=1e-5)


def test_statistics_gives_outlier_frame_unit_occupancy(gmms):
    assert_allclose(gmms.statistics(np.full((1, 3), 1e4, np.float32))[..., 0].sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 4), (3,)])
def test_statistics_rejects_wrong_feature_shape(gmms, shape):
    with pytest.raises(InputError, match="frames of 3 dimensions"):
        gmms.statistics(np.zeros(shape, np.float32))


def test_branch_gmms_round_trip_through_model_file(gmms, draw_frames, tmp_path):
    gmms = replace(gmms, ubm=replace(gmms.ubm, acoustic_scale=0.5))
    save_model(tmp_path / "gmms.h5", gmms)
    loaded, frames = load_model(tmp_path / "gmms.h5", BranchGmms), draw_frames(gmms.ubm, 50)
    assert loaded.branches == gmms.branches
    assert_array_equal(loaded.statistics(frames), gmms.statistics(frames))
