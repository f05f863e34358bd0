import re
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, read_archive, read_vectors
from pylbv.systems.gmm.mixture import Gmm, compute_moments
from pylbv.systems.interfaces import Extractor, extract_in_batches
from pylbv.systems.ivector.kaldi_extractor import FullGmm, KaldiExtractor, KaldiSubspace
from pylbv.systems.ivector.kaldi_models import read_kaldi_gmm, read_kaldi_subspace, write_kaldi_gmm

pytestmark = pytest.mark.filterwarnings("error")
binary_and_text = pytest.mark.parametrize("form", ["", ".txt"])


@pytest.fixture(autouse=True)
def enter_ivector_case(kaldi_case):
    kaldi_case("model_ivector")


@pytest.fixture
def run_step(monkeypatch):
    """Return a function that runs a step in this process, and asserts that it succeeds."""

    def run_script(script, *arguments):
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(ROOT / script), run_name="__main__")

    return run_script


@pytest.fixture
def extractor():
    return KaldiExtractor.from_kaldi_models(
        read_kaldi_gmm(Path("final.ubm")), read_kaldi_subspace(Path("final.ie")), 3, 0.025
    )


@binary_and_text
def test_read_kaldi_gmm_reproduces_kaldi_frame_likelihoods(form):
    gmm, expected = read_kaldi_gmm(Path(f"final.dubm{form}")), Archive("ark:dubm_loglikes.ark")
    for key, frames in read_archive("scp:feats.scp"):
        assert_allclose(logsumexp(compute_moments(frames) @ gmm.projection, axis=1), expected[key], rtol=1e-5)


def test_compute_posteriors_matches_kaldi(extractor):
    features = Archive("scp:feats.scp")
    for line in Path("post.txt").read_text().splitlines():
        frames = features[line.split()[0]]
        actual, expected = np.zeros((2, len(frames), 4))
        np.put_along_axis(actual, *extractor.aligner.compute_posteriors(frames), axis=1)
        for row, pairs in zip(expected, map(str.split, re.findall(r"\[(.*?)\]", line)), strict=True):
            row[np.array(pairs[::2], int)] = pairs[1::2]
        assert_allclose(actual, expected, atol=1e-4)


@binary_and_text
def test_import_kaldi_model_reproduces_kaldi_ivectors(run_step, tmp_path, form):
    models = f"--ivector-extractor=final.ie{form}", f"final.ubm{form}"
    run_step("steps/import_kaldi_model.py", "--num-gselect=3", *models, tmp_path / "extractor.h5")
    extractor = load_model(tmp_path / "extractor.h5", Extractor)
    statistics = ((key, extractor.summarise(frames)) for key, frames in read_archive("scp:feats.scp"))
    assert_allclose(
        list(dict(extract_in_batches(extractor, statistics)).values()), read_vectors("scp:ivector.scp")[1], atol=1e-5
    )


@pytest.mark.parametrize(("num_gselect", "min_post"), [(5, 0.1), (99, 0), (4, 1)])
@pytest.mark.parametrize("diagonal", [False, True])
def test_kaldi_extractor_matches_naive_formula(num_gselect, min_post, diagonal):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, 12, 3, 6))
    covariances, residuals = roots @ roots.mT / 6
    covariances = covariances * np.eye(3) if diagonal else covariances
    ubm = FullGmm(rng.dirichlet(np.ones(12)), rng.normal(size=(12, 3)), np.linalg.inv(covariances))
    subspace = KaldiSubspace(rng.normal(size=(12, 3, 4)), np.linalg.inv(residuals), 2.5)
    frames = rng.normal(size=(300, 3))

    def compute_log_joint(covariances):
        densities = [
            multivariate_normal(*parameters).logpdf(frames) for parameters in zip(ubm.means, covariances, strict=True)
        ]
        return np.log(ubm.weights) + np.transpose(densities)

    ranks = (-compute_log_joint(covariances * np.eye(3))).argsort().argsort()
    posteriors = softmax(np.where(ranks < num_gselect, compute_log_joint(covariances), -np.inf), axis=1)
    posteriors *= (posteriors >= min_post) | (posteriors == posteriors.max(axis=1, keepdims=True))
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    prior, weighted = np.array([2.5, 0, 0, 0]), subspace.projections.mT @ subspace.precisions
    precision = np.eye(4) + np.einsum("tc,crs->rs", posteriors, weighted @ subspace.projections)
    expected = np.linalg.solve(precision, prior + np.einsum("tc,crd,td->r", posteriors, weighted, frames)) - prior

    extractor = KaldiExtractor.from_kaldi_models(
        ubm.to_diagonal() if diagonal else ubm, subspace, num_gselect, min_post
    )
    assert_allclose(extractor.vectors(extractor.summarise(frames)[None])[0], expected, atol=1e-4)


def test_kaldi_extractor_statistics_are_additive_and_no_frames_give_prior_mean(extractor):
    frames = next(read_archive("scp:feats.scp"))[1]
    assert_allclose(extractor.summarise(np.tile(frames, (200, 1))) / 200, extractor.summarise(frames), atol=1e-3)
    assert_array_equal(extractor.vectors(extractor.summarise(np.empty((0, 0)))[None]), np.zeros((1, 5)))


def test_kaldi_extractor_rejects_wrong_shapes_and_nan(extractor):
    with pytest.raises(InputError, match=r"56 dimensions.*\(9, 7\)"):
        extractor.summarise(np.ones((9, 7)))
    with pytest.raises(InputError, match="NaN"):
        extractor.summarise(np.full((9, 56), np.nan))
    with pytest.raises(InputError, match="2 Gaussians of 3 dimensions, but the extractor has 4 of 56"):
        KaldiExtractor.from_kaldi_models(
            Gmm(np.ones(2), *np.ones((2, 2, 3))), read_kaldi_subspace(Path("final.ie")), 20, 0
        )


@pytest.mark.parametrize(
    ("read", "name", "message"),
    [
        (read_kaldi_subspace, "weights.ie", "weight projections"),
        (read_kaldi_subspace, "final.dubm", "holds a diagonal GMM"),
        (read_kaldi_gmm, "final.ie.txt", "holds an i-vector extractor"),
        (read_kaldi_gmm, "feats.ark", "holds no Kaldi model"),
    ],
)
def test_read_kaldi_model_rejects_other_file_types_by_name(read, name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(Path(name))


@binary_and_text
def test_export_kaldi_ubm_reproduces_imported_file(run_step, tmp_path, form):
    run_step("steps/import_kaldi_model.py", "final.dubm", tmp_path / "ubm.h5")
    run_step("steps/export_kaldi_ubm.py", f"--binary={not form}", tmp_path / "ubm.h5", tmp_path / "dubm")
    actual, expected = (tmp_path / "dubm").read_bytes(), Path(f"final.dubm{form}").read_bytes()
    if form:
        for actual_word, expected_word in zip(actual.split(), expected.split(), strict=True):
            assert actual_word == expected_word or float(actual_word) == pytest.approx(float(expected_word), rel=1e-5)
    else:
        assert (len(actual), actual[:28]) == (len(expected), expected[:28])
        assert_allclose(*(np.frombuffer(data, "<f4", 4, 30) for data in (actual, expected)), rtol=1e-6)  # <GCONSTS>
    assert_allclose(
        read_kaldi_gmm(tmp_path / "dubm").projection, read_kaldi_gmm(Path("final.dubm")).projection, rtol=1e-5
    )


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("acoustic_scale", [1.0, 0.5])
def test_write_kaldi_gmm_round_trips_single_gaussian(tmp_path, binary, acoustic_scale):
    write_kaldi_gmm(tmp_path / "dubm", Gmm(np.ones(1), np.array([[3.0]]), np.array([[4.0]]), acoustic_scale), binary)
    gmm = read_kaldi_gmm(tmp_path / "dubm")
    assert (gmm.weights.tolist(), gmm.means.tolist(), gmm.variances.tolist()) == ([1], [[3]], [[4]])


@binary_and_text
@pytest.mark.parametrize(
    ("read", "name"), [(read_kaldi_gmm, "final.dubm"), (read_kaldi_gmm, "final.ubm"), (read_kaldi_subspace, "final.ie")]
)
def test_read_kaldi_model_reads_or_rejects_damaged_files(damaged, tmp_path, read, name, form):
    data, copy = Path(name + form).read_bytes(), tmp_path / "model"
    for size in np.linspace(0, len(data) - 4, 20, dtype=int):
        copy.write_bytes(data[:size])
        with pytest.raises(InputError, match="model: "):
            read(copy)
    for changed in damaged(data, 100):
        copy.write_bytes(changed)
        with suppress(InputError):
            assert all(np.isfinite(member).all() for member in vars(read(copy)).values() if member is not None)
