import numpy as np
import pytest
from scipy.optimize import minimize

from pylbv.backends.calibration import fit_calibration
from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.fusion.fusion import Fusion, train_fusion
from pylbv.metrics.identification import compute_cmxe

pytestmark = pytest.mark.filterwarnings("error")
LANGUAGES = ["a", "b", "c", "d"]


def make_system_scores(count, margins, seed=0):
    """Return the scores of independent systems, whose true log-likelihoods are scores times `margins`, and labels."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(4, count, p=[0.1, 0.2, 0.3, 0.4])
    return np.array([generator.normal(size=(count, 4)) + margin * np.eye(4)[labels] for margin in margins]), labels


def train_test_fusion(scores, labels, frames=None):
    return train_fusion(dict(zip("xyz", scores, strict=False)), LANGUAGES, np.array(LANGUAGES)[labels], frames)


def test_fit_calibration_reaches_minimum_cmxe(monkeypatch):
    monkeypatch.setattr("pylbv.backends.calibration._OFFSET_DEVIATION", np.inf)
    scores, labels = make_system_scores(3000, [1, 1.5])
    scores = scores * np.array([30, 0.1])[:, None, None] + [0, 0.1, 0, -0.1]
    best = minimize(lambda p: compute_cmxe(p[0] * scores[0] / 30 + p[1] * scores[1] * 10 + p[2:], labels), np.zeros(6))
    calibration = fit_calibration(scores, labels)
    assert compute_cmxe(calibration.compute_log_likelihoods(scores), labels) == pytest.approx(best.fun, abs=1e-5)
    np.testing.assert_allclose(calibration.weights[:, 0], [1 / 30, 15], rtol=0.1)


def test_fit_calibration_limits_odds_to_sample_size_on_separable_data():
    labels = np.arange(100) % 4
    scores = np.eye(4)[None, labels]
    values = fit_calibration(scores, labels).compute_log_likelihoods(scores)
    assert np.exp(values[0, 0]) / np.exp(values[0, 1:]).sum() == pytest.approx(101, rel=0.01)


def test_fit_calibration_tolerates_useless_repeated_and_inverted_systems():
    (development, labels), (test, truth) = (
        make_system_scores(200, [2, 0, -1]),
        make_system_scores(5000, [2, 0, -1], seed=1),
    )
    development, test = (np.array([*x, x[0], np.ones_like(x[0])]) for x in (development, test))
    joint, single = fit_calibration(development, labels), fit_calibration(development[:1], labels)
    assert not joint.weights[[2, 4]].any()
    assert (
        compute_cmxe(joint.compute_log_likelihoods(test), truth)
        < compute_cmxe(single.compute_log_likelihoods(test[:1]), truth) + 0.02
    )


def test_fit_calibration_adapts_weights_to_duration_and_attenuates_short_segments():
    frames = np.resize([300.0, 950.0, 3000.0], 6000)
    scores, labels = make_system_scores(6000, [np.log(frames / 100)[:, None] / 1.5])
    calibration = fit_calibration(scores, labels, frames)
    np.testing.assert_allclose(calibration.weights, [np.log([3, 30]) / 1.5], rtol=0.1)

    def calibrate_at(count):
        return calibration.compute_log_likelihoods(scores[:, :1], np.array([count]))

    assert np.array_equal(calibrate_at(1e7), calibrate_at(3000))
    np.testing.assert_allclose(calibrate_at(30), calibrate_at(300) / 2, rtol=0.01)
    assert np.array_equal(calibrate_at(np.nan), calibrate_at(950))
    assert np.array_equal(calibration.compute_log_likelihoods(scores[:, :1]), calibrate_at(950))


def test_fit_calibration_with_equal_durations_still_attenuates_short_segments():
    scores, labels = make_system_scores(50, [2])
    calibration, without_durations = (
        fit_calibration(scores, labels, np.full(50, 3000.0)),
        fit_calibration(scores, labels),
    )
    values = calibration.compute_log_likelihoods(scores[:, [0, 0, 0]], np.array([300.0, 3000, 30000]))
    np.testing.assert_allclose(
        values, without_durations.compute_log_likelihoods(scores[:, :1]) * [[0.5], [1], [1]], rtol=0.01
    )


def test_fusion_log_likelihoods_uses_remaining_systems_when_some_are_missing():
    scores, labels = make_system_scores(4000, [1, 1.5, 2])
    scores[0, :100] = np.nan
    fusion = train_test_fusion(scores, labels)
    test, truth = make_system_scores(4000, [1, 1.5, 2], seed=1)
    assert compute_cmxe(fusion.log_likelihoods({"y": test[1], "z": test[2]}), truth) == pytest.approx(
        compute_cmxe(1.5 * test[1] + 2 * test[2], truth), abs=0.01
    )
    test[:, 0], test[:2, 1] = np.nan, np.nan
    values = fusion.log_likelihoods(dict(zip("xyz", test, strict=True)))
    assert not values[0].any()
    np.testing.assert_allclose(values[1], fusion.system_calibrations[2].compute_log_likelihoods(test[2:])[1])
    np.testing.assert_allclose(values[2:], fusion.joint_calibration.compute_log_likelihoods(test)[2:])


@pytest.mark.parametrize("seed", range(3))
def test_fusion_log_likelihoods_of_one_system_equal_its_calibration(seed):
    scores, labels = make_system_scores(300, [1, 1.5, 0.3], seed)
    scores[2] += scores[1]  # redundant, so its joint weight is small
    fusion = train_test_fusion(scores, labels)
    for system, calibration, values in zip("xyz", fusion.system_calibrations, scores, strict=True):
        np.testing.assert_allclose(
            fusion.log_likelihoods({system: values}), calibration.compute_log_likelihoods(values[None])
        )


def test_fusion_is_unchanged_by_save_and_load(tmp_path):
    scores, labels = make_system_scores(200, [1, 2])
    frames = np.linspace(100, 900, 200)
    fusion = train_test_fusion(scores, labels, frames)
    save_model(tmp_path / "fusion.h5", fusion)
    loaded, inputs = load_model(tmp_path / "fusion.h5", Fusion), {"y": scores[1], "x": scores[0]}
    assert np.array_equal(loaded.log_likelihoods(inputs, frames), fusion.log_likelihoods(inputs, frames))
    with pytest.raises(InputError, match="not trained on w"):
        loaded.log_likelihoods({"w": scores[0]})


@pytest.mark.parametrize(("margins", "is_warned"), [([-1, -1], True), ([-1, 1], False)])
def test_train_fusion_warns_when_no_system_beats_chance(margins, is_warned, caplog):
    train_test_fusion(*make_system_scores(200, margins))
    assert ("No system beat chance on the 200" in caplog.text) == is_warned
