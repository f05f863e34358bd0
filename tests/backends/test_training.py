import numpy as np
import pytest

from pylbv.backends.backend import FITTERS, Backend
from pylbv.backends.options import BackendOptions
from pylbv.backends.training import train_backend
from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.fusion.development import compute_filter_mask
from pylbv.fusion.fusion import train_fusion
from pylbv.metrics.identification import compute_accuracy, compute_cmxe

pytestmark = pytest.mark.filterwarnings("error")
UNSHRUNK = {"backend_mean_shrinkage": 0.0, "backend_covariance_shrinkage": 0.0}


def train_on_data(data, target_map=None, **options):
    return train_backend(data.scores, data.columns, data.labels, data.speakers, BackendOptions(**options), target_map)


def calibrate_scores(trained, development, scores):
    fusion = train_fusion({"only": trained.held_out}, trained.backend.targets, development.labels)
    return fusion.log_likelihoods({"only": trained.backend.log_likelihoods(scores)})


@pytest.mark.parametrize("name", FITTERS)
def test_backend_is_unchanged_by_save_and_load(name, detector_scores, tmp_path):
    data = detector_scores()
    backend = train_on_data(data, backend=name, score_norm="zt").backend
    save_model(tmp_path / "backend.h5", backend)
    loaded = load_model(tmp_path / "backend.h5", Backend)
    assert loaded.options == backend.options
    assert np.array_equal(loaded.log_likelihoods(data.scores), backend.log_likelihoods(data.scores))
    assert loaded.log_likelihoods(data.scores[:0]).shape == (0, 4)


EDGE_CASES = {
    "two languages, two examples each": ({"target_count": 2, "per_target": 2, "anchor_count": 0}, lambda x: x),
    "more columns than examples": ({"per_target": 3, "anchor_count": 30}, lambda x: x),
    "unbalanced": ({"per_target": [2, 3, 30, 150]}, lambda x: x),
    "singular": ({}, lambda x: x - x.mean(axis=1, keepdims=True)),
    "a constant column": ({}, lambda x: x * [1, 1, 1, 1, 0] + 5),
    "huge": ({}, lambda x: 1e6 * x + 1e9),
    "tiny": ({}, lambda x: 1e-9 * x),
    "hard decisions": ({}, lambda x: (x == x.max(axis=1, keepdims=True)) * 1.0),
}


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("name", [*FITTERS, "auto"])
def test_train_backend_gives_accurate_calibrated_scores_in_edge_cases(name, case, detector_scores):
    shape, distort = EDGE_CASES[case]
    development, test = (
        detector_scores(**shape, margin=8),
        detector_scores(**shape | {"per_target": 50}, margin=8, seed=1),
    )
    development.scores = distort(development.scores)
    values = calibrate_scores(train_on_data(development, backend=name), development, distort(test.scores))
    assert compute_accuracy(values, test.label_indices) > 0.97
    assert compute_cmxe(values, test.label_indices) < (
        0.8 if len(development.labels) == 4 else 0.6
    )  # four examples shrink the scores
    assert np.ptp(values, axis=1).max() < 40  # these data are separable


@pytest.mark.parametrize("name", FITTERS)
@pytest.mark.parametrize("norm", ["none", "zt"])
def test_train_backend_gives_neutral_output_for_constant_scores(name, norm, detector_scores):
    data = detector_scores(per_target=6)
    data.scores[:] = 0.1
    values = calibrate_scores(train_on_data(data, backend=name, score_norm=norm, **UNSHRUNK), data, data.scores)
    assert np.abs(values).max() < 0.01


def test_train_backend_shrinkage_prevents_overfitting_with_100_languages(detector_scores):
    development, test = (detector_scores(target_count=100, per_target=3, margin=3, seed=seed) for seed in (0, 1))
    shrunk, unshrunk = (
        compute_cmxe(
            calibrate_scores(
                train_on_data(development, backend="lda", score_norm="none", **options), development, test.scores
            ),
            test.label_indices,
        )
        for options in ({}, UNSHRUNK)
    )
    ideal = compute_cmxe(3 * test.scores[:, :100], test.label_indices)
    assert shrunk < ideal + 0.1 < unshrunk - 1


def test_train_backend_auto_selects_simplest_options_by_default(detector_scores):
    options = train_on_data(detector_scores(target_count=8, per_target=40)).backend.options
    assert (options.backend, options.score_norm) == ("gb", "none")
    assert options.backend_mean_shrinkage > 0.8


def test_train_backend_auto_selects_t_norm_or_mixtures_when_needed(detector_scores):
    data = detector_scores(target_count=8, per_target=60, margin=3)
    data.scores *= np.exp(1.5 * np.random.default_rng(1).normal(size=(480, 1)))
    assert train_on_data(data).backend.options.score_norm == "t"

    data = detector_scores(target_count=2, per_target=150, anchor_count=0, margin=6)
    data.scores[::2] *= -1
    assert train_on_data(data).backend.options.backend == "gmb"


@pytest.mark.parametrize("name", FITTERS)
def test_train_backend_handles_dialects_anchors_and_targets_without_columns(name, detector_scores):
    development, test = (
        detector_scores(target_count=7, per_target=20, anchor_count=0, margin=5, seed=seed) for seed in (0, 1)
    )
    development.columns = ["ces", "pol", "ara.egy", "ara.glf", "anchor1", "anchor2", "anchor3"]
    truth = np.array(["ces", "pol", "ara", "ara", "new", "oos", "oos"])
    development.labels = truth[development.label_indices]
    trained = train_on_data(development, {"ara.egy": "ara", "ara.glf": "ara"}, backend=name, backend_mean_shrinkage=1.0)
    predicted = np.array(trained.backend.targets)[trained.backend.log_likelihoods(test.scores).argmax(axis=1)]
    assert np.mean(predicted == truth[test.label_indices]) > 0.92


def test_train_backend_excludes_speaker_from_held_out_scores(detector_scores):
    data = detector_scores(per_target=40, anchor_count=60, margin=0)
    data.scores[1::2] = data.scores[::2]  # both segments of a speaker are equal, and independent of the language
    data.columns = [f"feature{index}" for index in range(64)]
    trained = train_on_data(data, backend="gb", score_norm="none", **UNSHRUNK)
    assert compute_accuracy(trained.backend.log_likelihoods(data.scores), data.label_indices) > 0.9
    assert compute_accuracy(trained.held_out, data.label_indices) < 0.4


def test_train_backend_is_invariant_to_row_order(detector_scores):
    data = detector_scores()
    expected = train_on_data(data)
    order = np.random.default_rng(0).permutation(len(data.labels))
    data.scores, data.labels, data.speakers = data.scores[order], data.labels[order], data.speakers[order]
    np.testing.assert_allclose(train_on_data(data).held_out, expected.held_out[order], atol=1e-8)


@pytest.mark.parametrize(("per_target", "message"), [([5, 0], "only language000"), ([5, 1], "one .* of language001")])
def test_train_backend_rejects_too_little_data(per_target, message, detector_scores):
    with pytest.raises(InputError, match=message):
        train_on_data(detector_scores(target_count=2, per_target=per_target))


def test_compute_filter_mask_removes_highest_scores_but_keeps_minimum_per_language():
    labels = np.array([0] * 2 + [1] * 6 + [2] * 12)
    dropped = np.flatnonzero(~compute_filter_mask(-np.arange(20.0), labels, 0.25))
    assert dropped.tolist() == [2, 3, 4, 8, 9]
