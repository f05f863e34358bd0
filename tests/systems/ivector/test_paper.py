"""LBV as Wang et al. write it, against their equations in float64."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import norm
from sklearn.preprocessing import normalize

import pylbv
from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model
from pylbv.data.readers.scores import read_scores
from pylbv.kaldi.archives import Archive, read_vectors
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.recipe.resume.checkpoints import Checkpoints
from pylbv.recipe.steps.accumulation import Accumulator
from pylbv.recipe.steps.gmms import train_branch_gmms
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.gmm.options import BranchGmmOptions
from pylbv.systems.ivector.estimation import create_random_subspace
from pylbv.systems.ivector.options import BranchSubspaceOptions
from pylbv.systems.ivector.subspace import IvectorExtractor, Subspace


def compute_posteriors(frames, weights, means, variances):
    return softmax(np.log(weights) + norm.logpdf(frames[:, None], means, np.sqrt(variances)).sum(axis=2), axis=1)


def compute_statistics(frames, weights, means, variances):
    """Return the diagonal of N (eq. 7) and F (eq. 8), both as supervectors."""
    posteriors = compute_posteriors(frames, weights, means, variances)
    first_order = np.einsum("tc,tcd->cd", posteriors, frames[:, None] - means)
    return np.repeat(posteriors.sum(axis=0), frames.shape[1]), first_order.ravel()


def compute_factor(counts, first_order, loadings, variances):
    """Return the factor's posterior mean (eq. 6) and covariance."""
    weighted = loadings.T / variances.ravel()
    covariance = np.linalg.inv(np.eye(loadings.shape[1]) + weighted * counts @ loadings)
    return covariance @ weighted @ first_order, covariance


def test_vectors_uses_each_branchs_posteriors_and_variances():
    generator = np.random.default_rng(0)
    weights, means = generator.dirichlet(np.full(11, 5), 3), generator.normal(0, 2, (3, 11, 4))
    variances, loadings = generator.uniform(0.3, 3, (3, 11, 4)), generator.normal(0, 0.2, (3, 11, 4, 5))
    unrelated = Gmm(weights[0], means[0] + 9, variances[0] / 9, beam=1e6)
    gmms = BranchGmms(unrelated, ("a", "b", "c"), weights, means, variances)
    subspaces = tuple(map(Subspace, (loadings / np.sqrt(variances)[..., None]).astype(np.float32)))
    frames = generator.normal(0, 2, (90, 4)).astype(np.float32)

    expected = [
        compute_factor(*compute_statistics(frames, *gmm), np.vstack(branch_loadings), gmm[2])[0]
        for *gmm, branch_loadings in zip(weights, means, variances, loadings, strict=True)
    ]
    extractor = IvectorExtractor(gmms, subspaces, posterior_scale=1.0)
    assert_allclose(extractor.vectors(extractor.summarise(frames)[None])[0], np.concatenate(expected), atol=1e-4)
    assert_allclose(gmms.select_branch("b").statistics(frames)[0], gmms.statistics(frames)[1])


def run_gmm_iteration(frames, gmm, ubm, prior=0.0):
    """Run one EM iteration of `gmm`, with `prior` extra frames that `ubm` fits exactly."""
    (weights, means, variances), posteriors = ubm, compute_posteriors(frames, *gmm)
    prior_counts = prior * weights[:, None]
    counts = posteriors.sum(axis=0)[:, None] + prior_counts
    new_means = (posteriors.T @ frames + prior_counts * means) / counts
    scatter = np.einsum("tc,tcd->cd", posteriors, (frames[:, None] - new_means) ** 2) + prior_counts * (
        variances + (means - new_means) ** 2
    )
    return counts[:, 0] / counts.sum(), new_means, np.maximum(scatter / counts, 1e-3)  # the tones reach the floor


def run_subspace_iteration(utterances, loadings, variances):
    """Run one EM iteration (Kenny et al., 2005), then minimum divergence."""
    gaussians, dimensions = variances.shape
    factors = [compute_factor(*statistics, loadings, variances) for statistics in utterances]
    moments = np.array([covariance + np.outer(mean, mean) for mean, covariance in factors])
    cross = sum(np.outer(first_order, mean) for (_, first_order), (mean, _) in zip(utterances, factors, strict=True))
    weighted = np.einsum("uc,urs->crs", [counts[::dimensions] for counts, _ in utterances], moments)
    solved = cross.reshape(gaussians, dimensions, -1) @ np.linalg.inv(weighted)
    return np.vstack(solved) @ np.linalg.cholesky(moments.mean(axis=0))


def get_parameters(gmm):
    return tuple(part.astype(float) for part in (gmm.weights, gmm.means, gmm.variances))


@pytest.fixture(scope="module")
def exp(tiny_corpus, run_program, tmp_path_factory):
    exp = tmp_path_factory.mktemp("paper")
    run_program("egs/lre11/run.sh", "--config", ROOT / "egs/lre11/conf/paper.conf", *tiny_corpus.flags, "--exp", exp)
    return exp


@pytest.fixture(scope="module")
def features(exp):
    return {key: frames.astype(float) for key, frames in Archive(f"scp:{exp}/features/train_all/feats.scp").items()}


def test_paper_conf_gives_56_standardised_features_per_frame(features):
    for frames in features.values():
        assert_allclose([frames.mean(axis=0), frames.var(axis=0)], [np.zeros(56), np.ones(56)], atol=1e-5)


def test_paper_conf_trains_and_extracts_by_the_equations(exp, features):
    """From the features and the UBM to the concatenated factors. The corpus's flags give TV three iterations."""
    ubm, branch_factors = get_parameters(load_model(exp / "models/ubm.h5", Gmm)), []
    for branch in "ab":
        branch_features = [frames for key, frames in features.items() if key.startswith(f"train-{branch}")]
        gmm = ubm
        for _ in range(4):
            gmm = run_gmm_iteration(np.vstack(branch_features), gmm, ubm, prior=200 * 8)
        statistics = [compute_statistics(frames, *gmm) for frames in branch_features]
        loadings = np.vstack(create_random_subspace(8, 56, 10).loadings * np.sqrt(gmm[2])[..., None])
        for _ in range(3):
            loadings = run_subspace_iteration(statistics, loadings, gmm[2])
        branch_factors.append(
            [compute_factor(*compute_statistics(frames, *gmm), loadings, gmm[2])[0] for frames in features.values()]
        )
    unscaled = replace(load_model(exp / "models/lbv/extractor.h5", IvectorExtractor), is_length_normalised=False)
    statistics = np.stack([unscaled.summarise(frames.astype(np.float32)) for frames in features.values()])
    assert_allclose(unscaled.vectors(statistics), np.hstack(branch_factors), atol=5e-3)
    vectors = read_vectors(f"scp:{exp}/vectors/lbv/train_all/vectors.scp")[1]
    assert_allclose(vectors, np.hstack([normalize(factors) for factors in branch_factors]), atol=5e-3)


def test_train_branch_gmms_regularises_variances_toward_ubm(exp, features, tmp_path):
    ubm = load_model(exp / "models/ubm.h5", Gmm)
    accumulator = Accumulator(f"scp:{exp}/features/train_all/feats.scp", ClusterOptions(), tmp_path)
    branch_keys = [key for key in features if key.startswith("train-a")]
    options = BranchGmmOptions(gmm_relevance=50, branch_gmm_passes=2)
    (gmm,) = train_branch_gmms(
        ubm, accumulator, dict.fromkeys(branch_keys, "a"), options, "tv", Checkpoints(tmp_path)
    ).mixtures
    expected = get_parameters(ubm)
    for _ in range(2):
        expected = run_gmm_iteration(
            np.vstack([features[key] for key in branch_keys]), expected, get_parameters(ubm), prior=50 * 8
        )
    for actual, reference in zip(get_parameters(gmm), expected, strict=True):
        assert_allclose(actual, reference, atol=1e-3)


def test_identify_with_paper_model_matches_recipe_scores(exp, tiny_corpus):
    table, recogniser = read_scores(str(exp / "scores/fused/test/scores.tsv")), pylbv.load(exp / "model.h5")
    predictions = [recogniser.identify(tiny_corpus.test / f"{key}.wav").language for key in table.utterances]
    assert predictions == [table.languages[column] for column in table.values.argmax(axis=1)]
    assert (
        np.mean([key[5:7] == prediction for key, prediction in zip(table.utterances, predictions, strict=True)]) > 0.5
    )


def test_choose_iteration_count_approaches_published_value_for_large_branches():
    assert [BranchSubspaceOptions().choose_iteration_count(4, utterances) for utterances in (0.1, 5, 10, 1000)] == [
        1,
        2,
        4,
        4,
    ]
    assert [BranchGmmOptions().choose_iteration_count("tv", frames) for frames in (100, 2400)] == [0, 4]
    assert BranchGmmOptions(branch_gmm_passes=0).choose_iteration_count("tv", 1e6) == 0
