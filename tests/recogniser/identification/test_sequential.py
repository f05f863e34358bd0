"""The sequential test, on simulated scores of the built-in model's languages."""

import numpy as np
import pytest

import pylbv
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.identification.sequential import SequentialTest

CANDIDATES = ("deu", "eng", "fra", "nld", "tur")
LOOK_SECONDS = 1.4 ** np.arange(8)


@pytest.fixture(scope="module")
def model():
    return pylbv.load().model


def start_test(model, candidates=CANDIDATES):
    return SequentialTest(model, dict.fromkeys(candidates, 1 / len(candidates)), "call", None)


def build_evidence(model, scores, seconds=5, **fields):
    log_likelihoods = np.array([scores.get(language, 0.0) for language in model.languages])
    return Evidence(seconds=seconds, frame_count=100 * seconds, log_likelihoods=log_likelihoods, **fields)


def simulate_looks(model, language, generator):
    """Yield looks that are each exactly calibrated, but of whose noise a quarter is not shared with the others."""
    is_true, variances = np.array(model.languages) == language, 3 * LOOK_SECONDS
    steps = generator.normal(size=(len(variances), len(is_true))) * np.sqrt(np.diff(variances, prepend=0))[:, None]
    for seconds, variance, shared_noise in zip(LOOK_SECONDS, variances, np.cumsum(steps, axis=0), strict=True):
        noise = np.sqrt(0.75) * shared_noise + np.sqrt(0.25 * variance) * generator.normal(size=len(is_true))
        yield Evidence(seconds=seconds, frame_count=round(100 * seconds), log_likelihoods=variance * is_true + noise)


def test_get_decision_keeps_the_error_rate_over_repeated_looks(model):
    generator, others = np.random.default_rng(0), sorted(set(model.languages) - set(CANDIDATES))
    outcomes = {0.02: [], 0.1: []}
    for index in range(300):
        language, test = generator.choice(CANDIDATES if index % 3 else others), start_test(model)
        for look in simulate_looks(model, language, generator):
            test.add_look(look)
        for max_error, errors in outcomes.items():
            decision = test.get_decision(max_error)
            if decision:
                errors.append(decision.answer != (language if index % 3 else "none of these"))
    for max_error, errors in outcomes.items():
        assert len(errors) > 270
        assert np.mean(errors) <= max_error


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"deu": 12}, "deu"),
        ({"deu": 20, "nld": 19}, None),
        ({"deu": 20, "swe": 22}, None),  # certain among the candidates only
        ({"swe": 20, "dan": 20}, "none of these"),  # which other language it is does not matter
        ({}, None),
    ],
)
def test_get_decision_weighs_candidates_against_all_other_languages(model, scores, expected):
    test = start_test(model)
    test.add_look(build_evidence(model, scores))
    decision = test.get_decision(0.02)
    assert (decision and decision.answer) == expected


def test_get_decision_needs_a_larger_lead_from_less_speech(model):
    test = start_test(model)
    for seconds in 1, 5:
        test.add_look(build_evidence(model, {"deu": 7}, seconds))
    assert test.get_decision(0.02).seconds == 5


def test_get_decision_rejects_after_two_consecutive_out_of_set_flags(model):
    test = start_test(model, model.languages)
    for score, is_flagged in (30, True), (0, False), (30, True):
        test.add_look(build_evidence(model, {"deu": score}, is_out_of_set=is_flagged))
        assert test.get_decision(0.02) is None
    test.add_look(build_evidence(model, {"deu": 30}, is_out_of_set=True))
    assert (test.get_decision(0.02).answer, test.get_decision(0.01)) == ("none of these", None)


def test_get_decision_does_not_combine_the_flags_of_two_channels(model):
    test = start_test(model, model.languages)
    for channel in 1, 0:
        test.add_look(build_evidence(model, {"deu": 30}, is_out_of_set=True, channel=channel))
    assert test.get_decision(0.02) is None


def test_get_decision_waits_while_the_speech_is_mixed(model):
    test, segments = start_test(model), [build_evidence(model, {language: 30}, 10) for language in ("deu", "tur")]
    test.add_look(build_evidence(model, {"deu": 30}, 20, segments=segments))
    assert test.get_decision(0.02) is None
