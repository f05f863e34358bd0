import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from pylbv.base.model_file import load_model, save_model
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.interfaces import extract_in_batches
from pylbv.systems.ivector import packed
from pylbv.systems.ivector.subspace import BATCH_SIZE, IvectorExtractor

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("rank", [1, 2, 5, 8])  # LAPACK lays out odd and even ranks differently
def test_packed_routines_match_numpy(rank):
    vectors = np.random.default_rng(0).standard_normal((3, rank), np.float32)
    matrix = 2 * np.eye(rank) + vectors.T @ vectors
    row = packed.pack_matrix(np.eye(rank, dtype=np.float32))
    packed.add_outer_products(row, vectors, row_scale=2.0)
    assert_allclose(packed.unpack_matrix(row), matrix, atol=1e-5)
    assert_allclose(np.sort(row[packed.find_diagonal_indices(rank)]), np.sort(np.diag(matrix)), atol=1e-5)

    solved = vectors.copy()
    packed.factorise_cholesky(row)
    packed.solve_cholesky(row, solved)
    packed.invert_cholesky(row)
    assert_allclose(solved, np.linalg.solve(matrix, vectors.T).T, atol=1e-5)
    assert_allclose(packed.unpack_matrix(row), np.linalg.inv(matrix), atol=1e-5)


@pytest.mark.parametrize("frames", [0, 1, 3000, 3_600_000], ids=["none", "one", "30 s", "10 hours"])
@pytest.mark.parametrize("utterances", [1, 2, BATCH_SIZE + 1], ids=["direct", "direct twice", "by the table"])
@pytest.mark.parametrize("rank", [1, 10])
def test_compute_factors_matches_equation_6(simulate, naive_posteriors, rank, utterances, frames):
    subspace, statistics = simulate(utterances, rank, frames)
    assert_allclose(subspace.compute_factors(statistics), naive_posteriors(subspace, statistics)[0], atol=2e-4)


def test_log_evidence_is_log_ratio_of_gaussian_densities(simulate):
    subspace, statistics = simulate(5)
    expected = 0
    for counts, first_order in zip(np.repeat(statistics.counts, 4, axis=1), statistics.first_order, strict=True):
        is_occupied = counts > 0
        scaled_loadings, noise = (
            (counts[:, None] * np.vstack(subspace.loadings))[is_occupied].astype(float),
            np.diag(counts[is_occupied]),
        )
        expected += multivariate_normal(cov=noise + scaled_loadings @ scaled_loadings.T).logpdf(
            first_order[is_occupied]
        )
        expected -= multivariate_normal(cov=noise).logpdf(first_order[is_occupied])
    assert subspace.compute_posteriors(statistics).log_evidence == pytest.approx(expected, rel=1e-5)


@pytest.fixture
def extractor(simulate):
    generator = np.random.default_rng(1)
    ubm = Gmm(np.full(12, 1 / 12), generator.normal(0, 1, (12, 4)), generator.uniform(0.5, 2, (12, 4)))
    gmms = BranchGmms(ubm, ("a", "b"), np.stack([ubm.weights] * 2), generator.normal(ubm.means, 0.2, (2, 12, 4)))
    return IvectorExtractor(gmms, (simulate(1, seed=1)[0], simulate(1, seed=2)[0]), posterior_scale=0.25)


def test_vectors_concatenates_branch_factors(extractor):
    branch_statistics = extractor.summarise(np.random.default_rng(0).standard_normal((80, 4), np.float32))
    variances, expected = extractor.gmms.ubm.variances.ravel(), []
    for subspace, statistics in zip(extractor.subspaces, 0.25 * branch_statistics, strict=True):
        loadings = np.sqrt(variances)[:, None] * np.vstack(subspace.loadings)
        counts, weighted = np.diag(np.repeat(statistics[:, 0], 4)), loadings.T / variances
        expected += [np.linalg.solve(np.eye(3) + weighted @ counts @ loadings, weighted @ statistics[:, 1:].ravel())]
    assert_allclose(extractor.vectors(branch_statistics[None])[0], np.concatenate(expected), atol=1e-5)


def test_vectors_is_independent_of_batch(extractor):
    utterance_statistics = list(
        map(extractor.summarise, np.random.default_rng(0).standard_normal((515, 10, 4), np.float32))
    )
    vectors = dict(extract_in_batches(extractor, enumerate(utterance_statistics)))
    assert list(vectors) == list(range(515))
    for key in 0, 300, 514:
        assert_allclose(vectors[key], extractor.vectors(utterance_statistics[key][None])[0], atol=1e-5)


def test_ivector_extractor_round_trips_through_model_file(extractor, tmp_path):
    save_model(tmp_path / "extractor.h5", extractor)
    loaded = load_model(tmp_path / "extractor.h5", IvectorExtractor)
    frames = np.random.default_rng(0).standard_normal((80, 4), np.float32)
    assert_array_equal(
        loaded.vectors(loaded.summarise(frames)[None]), extractor.vectors(extractor.summarise(frames)[None])
    )
