from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylbv.base.model_file import load_model, save_model
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.ivector.estimation import accumulate_subspace_statistics
from pylbv.systems.ivector.subspace import IvectorExtractor, Subspace, WhitenedStatistics

pytestmark = pytest.mark.filterwarnings("error")
GAUSSIANS, DIMENSIONS = 128, 8
WEIGHTS = np.full(GAUSSIANS, 1 / GAUSSIANS, np.float32)


def generate_subspace(rank, frames, utterances=70):
    """Return a subspace whose directions differ a hundredfold in size, as trained ones do, and statistics from it."""
    generator = np.random.default_rng(rank)
    rotation = np.linalg.qr(generator.standard_normal((rank, rank))).Q
    loadings = generator.standard_normal((GAUSSIANS, DIMENSIONS, rank)) * np.geomspace(0.1, 0.001, rank) @ rotation
    counts = frames * generator.dirichlet(np.ones(GAUSSIANS), utterances)
    shifts = np.einsum("cdr,ur->ucd", loadings, generator.standard_normal((utterances, rank)))
    offsets = generator.normal(counts[..., None] * shifts, np.sqrt(counts[..., None])).reshape(utterances, -1)
    return Subspace(loadings.astype(np.float32)), WhitenedStatistics(
        counts.astype(np.float32), offsets.astype(np.float32)
    )


def test_rotate_preserves_model_and_diagonalises_average_precision():
    space, statistics = generate_subspace(20, 500)
    rotated = space.rotate_to_eigenbasis(WEIGHTS)
    assert rotated.compute_posteriors(statistics).log_evidence == pytest.approx(
        space.compute_posteriors(statistics).log_evidence, 1e-4
    )
    assert_allclose(
        np.tensordot(WEIGHTS, rotated.loadings.mT @ rotated.loadings, 1), np.diag(rotated.eigenvalues), atol=1e-6
    )


@pytest.mark.parametrize("frames", [1, 600, 720_000], ids=["one", "30 s", "10 hours"])
@pytest.mark.parametrize("rank", [1, 40, 41])
@pytest.mark.parametrize("has_codes", [False, True], ids=["floats", "codes"])
def test_solve_is_within_one_percent_of_equation_6(naive_posteriors, has_codes, rank, frames):
    space, statistics = generate_subspace(rank, frames)
    space = space.rotate_to_eigenbasis(WEIGHTS)
    expected = naive_posteriors(space, statistics)[0]
    solver = (space.quantise_loadings() if has_codes else space)._quantised_solver
    factors = solver.solve(statistics.counts, space.project_statistics(statistics))
    assert (np.linalg.norm(factors - expected, axis=1) < 0.01 * np.linalg.norm(expected, axis=1)).all()


def test_compute_factors_solves_exactly_where_quantisation_fails(naive_posteriors):
    """An hour of one sound, beside an utterance of no frames."""
    space, statistics = generate_subspace(40, 0, 2)
    space = space.rotate_to_eigenbasis(WEIGHTS)
    quantised = space.quantise_loadings()
    statistics.counts[0, 0], statistics.first_order[0, :DIMENSIONS] = 1e5, 1e4
    assert np.isnan(space._quantised_solver.solve(statistics.counts, space.project_statistics(statistics))[0]).all()
    assert_allclose(space.compute_factors(statistics), naive_posteriors(space, statistics)[0], atol=1e-3)
    expected = naive_posteriors(quantised.to_exact(), statistics)[0]
    assert_allclose(quantised.compute_factors(statistics), expected, atol=1e-3)


def test_accumulate_subspace_statistics_decodes_quantised_loadings():
    space, statistics = generate_subspace(20, 500)
    expected, actual = (
        accumulate_subspace_statistics(each, [statistics]) for each in (space, space.quantise_loadings())
    )
    assert actual.log_evidence == pytest.approx(expected.log_evidence, 1e-4)


def test_compute_factors_is_independent_of_batch():
    space, statistics = generate_subspace(40, 600)
    space = space.rotate_to_eigenbasis(WEIGHTS)
    assert_allclose(
        space.compute_factors(statistics.select_utterances(slice(65, 66))),
        space.compute_factors(statistics)[65:66],
        atol=1e-4,
    )


def test_rotate_applies_only_to_large_extractors_with_narrow_beam(tmp_path):
    ubm = Gmm(WEIGHTS, np.zeros((GAUSSIANS, DIMENSIONS)), np.ones((GAUSSIANS, DIMENSIONS)))
    small, large = (
        IvectorExtractor(BranchGmms.of_ubm(ubm), (generate_subspace(rank, 1, 1)[0],), 1.0) for rank in (40, 200)
    )
    exact = replace(large, gmms=BranchGmms.of_ubm(replace(ubm, beam=16)))
    for extractor in small.rotate_for_quantisation(), exact.rotate_for_quantisation():
        assert extractor.subspaces[0].eigenvalues is None
    rotated = large.rotate_for_quantisation()
    save_model(tmp_path / "extractor.h5", rotated)
    assert_array_equal(
        load_model(tmp_path / "extractor.h5", IvectorExtractor).subspaces[0].eigenvalues,
        rotated.subspaces[0].eigenvalues,
    )
    assert rotated.subspaces[0].eigenvalues.shape == (200,)
    assert rotated.subspaces[0].loadings.dtype == np.int16


def test_quantised_solver_requests_no_gpu(monkeypatch):
    """Each job would hold a context on it. The runtime warns here if it is asked for a provider that it lacks."""
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    space, statistics = generate_subspace(4, 100, 3)
    assert np.isfinite(space.rotate_to_eigenbasis(WEIGHTS).compute_factors(statistics)).all()


def test_without_precomputed_tables_builds_solver_only_for_many_rows():
    ubm = Gmm(WEIGHTS, np.zeros((GAUSSIANS, DIMENSIONS)), np.ones((GAUSSIANS, DIMENSIONS)))
    space, statistics = generate_subspace(200, 100, 9)
    extractor = IvectorExtractor(BranchGmms.of_ubm(ubm), (space,), 1.0).rotate_for_quantisation()
    batch = np.dstack([statistics.counts, statistics.first_order.reshape(9, GAUSSIANS, DIMENSIONS)])[:, None]
    single = extractor.without_precomputed_tables().vectors(batch[:1])
    assert "_quantised_solver" not in vars(extractor.subspaces[0])
    assert np.linalg.norm(extractor.without_precomputed_tables().vectors(batch)[:1] - single) < 0.01 * np.linalg.norm(
        single
    )
    assert "_quantised_solver" in vars(extractor.subspaces[0])


def test_project_matches_double_precision_across_blocks_and_threads():
    generator = np.random.default_rng(0)
    loadings = generator.standard_normal((301, 29, 17), np.float32) * np.geomspace(1e-4, 1, 17, dtype=np.float32)
    first_order = generator.standard_normal((7, 301 * 29), np.float32)
    space = Subspace(loadings, np.ones(17, np.float32))
    expected = first_order.astype(float) @ loadings.reshape(-1, 17)
    for each in space, space.quantise_loadings():
        projected = each._quantised_solver.project(first_order)
        assert_allclose(projected / expected.std(axis=0), expected / expected.std(axis=0), atol=2e-3)


def test_compute_factors_is_accurate_when_few_gaussians_hold_all_frames(naive_posteriors):
    """As for a sustained tone."""
    space, statistics = generate_subspace(40, 128 * 400, 20)
    space = space.rotate_to_eigenbasis(WEIGHTS)
    statistics.counts[:, :2], statistics.counts[:, 2:], statistics.first_order[:, 2 * DIMENSIONS :] = 400, 0, 0
    expected = naive_posteriors(space, statistics)[0]
    errors = np.linalg.norm(space.compute_factors(statistics) - expected, axis=1)
    assert (errors < 0.02 * np.linalg.norm(expected, axis=1)).all()
