from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter

import pylbv
from pylbv.audio.chunks import Chunk
from pylbv.recogniser.identification import mixing
from pylbv.recogniser.identification.evidence import Evidence, accumulate_chunk
from pylbv.recogniser.segmentation.windows import TickSpan

RELEASED = Path(__file__).parents[2] / "released"
MODEL = SimpleNamespace(languages=[*"abcdefghij"], frame_seconds=0.01)


def estimate_shares(rows, seconds, candidates=MODEL.languages):
    """Return the shares of segments of `seconds`. Each of `rows` has the log-likelihoods that are not 0."""
    scores = [np.array([row.get(name, 0.0) for name in MODEL.languages]) for row in rows]
    segments = [Evidence(frame_count=100 * seconds, log_likelihoods=row) for row in scores]
    total = Evidence(frame_count=100 * seconds * len(rows), segments=segments)
    return mixing.estimate_mixture(MODEL, total, dict.fromkeys(candidates, 1))


def test_estimate_mixture_ignores_small_margins():
    assert estimate_shares([{"a": 11, "b": 9}, {"a": 9, "b": 11}] * 20, 10) == {}


def test_estimate_mixture_needs_a_large_fraction_or_a_minute_of_another_language():
    assert estimate_shares([{"a": 12}, {"b": 12}], 6) == {"a": 0.5, "b": 0.5}
    assert estimate_shares([{"a": 12}] * 97 + [{"b": 12}] * 3, 15) == {}
    assert estimate_shares([{"a": 12}] * 245 + [{"b": 12}] * 5, 15) == pytest.approx({"a": 0.98, "b": 0.02})


def test_estimate_mixture_counts_other_languages_as_oos():
    assert estimate_shares([{"a": 12}] * 3 + [{"j": 14}], 10, "ab") == {"a": 0.75, "oos": 0.25}
    assert estimate_shares([{"j": 20, "a": 8}] * 3 + [{"i": 20, "b": 8}] * 3, 10, "ab") == {}


@pytest.mark.parametrize("rate", [8000, 16000])
def test_compute_spectral_change_responds_to_the_filter_but_not_to_the_level(rate):
    first, second = np.random.default_rng(0).normal(0, 1000, (2, 6 * rate))
    assert mixing.compute_spectral_change(np.append(first, 10 * second), rate) < 4
    assert mixing.compute_spectral_change(np.append(first, lfilter([1], [1, -1.2, 0.8], second)), rate) > 12
    assert mixing.compute_spectral_change(np.zeros(6 * rate), rate) == 0


@pytest.mark.parametrize(("change", "expected_count"), [(0.0, 0), (1000.0, 2)])
def test_accumulate_with_segments_segments_only_a_changing_clip_and_keeps_its_total(
    spoken, monkeypatch, change, expected_count
):
    model = pylbv.load(RELEASED / "format_2/models/cascade.h5", encoder=str(RELEASED)).model
    samples = 32768 * np.append(spoken("czech", 7), spoken("polish", 7))
    chunk = Chunk(0, {8000: samples, 16000: samples.repeat(2)}, model.detector_rate)
    monkeypatch.setattr(mixing, "compute_spectral_change", lambda *_: change)
    monkeypatch.setattr(mixing, "compute_split_gain", lambda *_: 10.0)
    monkeypatch.setattr(mixing, "list_spans", lambda windows, _: windows and [TickSpan(0, 70), TickSpan(70, 140)])
    total = mixing.accumulate_with_segments(model, chunk)
    assert len(total.segments) == expected_count
    np.testing.assert_array_equal(total.statistics["neural"], accumulate_chunk(model, chunk).statistics["neural"])


@pytest.mark.parametrize(("is_out_of_set", "change", "expected"), [(False, 8, 2), (True, 8, 0), (True, 13, 2)])
def test_accumulate_with_segments_needs_a_clear_change_in_rejected_speech(
    spoken, monkeypatch, is_out_of_set, change, expected
):
    model = pylbv.load(RELEASED / "format_2/models/cascade.h5", encoder=str(RELEASED)).model
    samples = 32768 * np.append(spoken("czech", 7), spoken("polish", 7))
    chunk = Chunk(0, {8000: samples, 16000: samples.repeat(2)}, model.detector_rate)
    undecided = Evidence(log_likelihoods=np.zeros(len(model.languages)), is_out_of_set=is_out_of_set)
    monkeypatch.setattr(mixing, "score_copies", lambda *_: [undecided])
    monkeypatch.setattr(mixing, "compute_spectral_change", lambda *_: change)
    monkeypatch.setattr(mixing, "compute_split_gain", lambda *_: 10.0)
    monkeypatch.setattr(mixing, "list_spans", lambda windows, _: windows and [TickSpan(0, 70), TickSpan(70, 140)])
    assert len(mixing.accumulate_with_segments(model, chunk).segments) == expected


def test_identify_keeps_scores_of_windows_that_become_segments(spoken, monkeypatch):
    recogniser = pylbv.load(RELEASED / "format_2/models/cascade.h5", encoder=str(RELEASED), effort="fast")
    segments, expected = [], []

    def list_windows(windows, _):
        expected.extend(window.log_likelihoods.copy() for window in windows.values())
        segments.extend(windows.values())
        return list(windows)

    monkeypatch.setattr(mixing, "compute_spectral_change", lambda *_: 1000.0)
    monkeypatch.setattr(mixing, "compute_split_gain", lambda *_: 10.0)
    monkeypatch.setattr(mixing, "list_spans", list_windows)
    recogniser.identify(np.append(spoken("czech", 7), spoken("polish", 7)), 8000)
    assert len(segments) > 1
    np.testing.assert_array_equal([segment.log_likelihoods for segment in segments], expected)


@pytest.mark.parametrize(("last_scores", "expected"), [([0.0, -1.0], 0), ([-4.0, 0.0], 4), ([-20.0, 0.0], 5)])
def test_compute_split_gain_compares_best_languages_of_spans_with_best_overall(last_scores, expected):
    scores = {TickSpan(0, 30): [0.0, -7.0], TickSpan(30, 60): [-2.0, 0.0], TickSpan(60, 90): last_scores}
    windows = {window: Evidence(log_likelihoods=np.array(values)) for window, values in scores.items()}
    assert mixing.compute_split_gain(windows, [TickSpan(0, 60), TickSpan(60, 90)]) == expected
