from itertools import product

import numpy as np
import pytest

from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.segmentation.decoding import compute_switch_rates, decode_spans, run_forward_backward

LANGUAGES = [*"abcdefghijklmnopqrstuvwxyz"]


def decode_rows(rows, candidates=LANGUAGES, rejected=()):
    """Decode spans of 8 s. Each of `rows` has the log-likelihoods that are not 0, by language."""
    spans = [
        Evidence(log_likelihoods=np.array([row.get(name, 0.0) for name in LANGUAGES]), is_out_of_set=index in rejected)
        for index, row in enumerate(rows)
    ]
    return decode_spans(
        LANGUAGES, spans, dict.fromkeys(candidates, 1), compute_switch_rates(8 * np.arange(len(rows)), 20)
    )


def test_run_forward_backward_equals_the_sum_over_all_paths():
    scores, priors, switch_rates = (
        np.random.default_rng(0).normal(0, 2, (5, 3)),
        np.array([0.5, 0.3, 0.2]),
        np.arange(5)[:, None, None] / 6,
    )
    transitions = (1 - switch_rates) * np.eye(3) + switch_rates * priors
    expected = np.zeros((5, 3))
    for path in product(range(3), repeat=5):
        expected[range(5), path] += (
            priors[path[0]]
            * transitions[range(1, 5), path[:-1], path[1:]].prod()
            * np.exp(scores[range(5), path].sum())
        )
    np.testing.assert_allclose(
        run_forward_backward(scores, priors, switch_rates.ravel()), expected / expected.sum(axis=1, keepdims=True)
    )


def test_decode_spans_prefers_languages_found_elsewhere_in_the_recording():
    rows = [{"a": 9}] * 20 + [{"b": 9}] * 20 + [{"a": 9}] * 5 + [{"b": 8, "c": 8.5}] + [{"a": 9}] * 5
    assert "".join(decode_rows(rows).labels) == 20 * "a" + 20 * "b" + "aaaaabaaaaa"


def test_decode_spans_admits_a_further_language_only_on_strong_evidence_and_lowers_the_probability_otherwise():
    weak, strong = (decode_rows([{"a": 12}] * 8 + [{"b": 12, "a": score}] + [{"a": 12}] * 8) for score in (7.5, -3))
    assert (set(weak.labels), strong.labels[8]) == ({"a"}, "b")
    assert weak.probabilities[8] < 0.95 < min(weak.probabilities[0], strong.probabilities[8])


def test_decode_spans_finds_a_language_that_is_second_to_a_different_relative_in_each_span():
    assert set(decode_rows([{"a": 10, relative: 11} for relative in "bcdbcd"]).labels) == {"a"}


def test_decode_spans_doubts_a_language_whose_relative_scores_as_well():
    decoding = decode_rows([{"a": 12}] * 4 + [{"b": 12.1, "c": 12}] * 2 + [{"a": 12}] * 4)
    assert (decoding.labels[4], decoding.probabilities[4]) == ("b", pytest.approx(0.55, abs=0.15))


def test_decode_spans_labels_other_languages_and_rejected_speech_as_oos():
    rows = [{"a": 12}] * 4 + [{"x": 12, "y": 12, "b": 5}] * 4
    decoding = decode_rows(rows, candidates="ab")
    assert decoding.labels.tolist() == ["a"] * 4 + ["oos"] * 4
    assert decoding.probabilities.min() > 0.95
    assert decode_rows([{"a": 12}] * 4 + [{"b": 9}] * 4, rejected=range(4, 8)).labels[-1] == "oos"
    assert set(decode_rows([{"a": 12}] * 8, rejected=[3]).labels) == {"a"}
