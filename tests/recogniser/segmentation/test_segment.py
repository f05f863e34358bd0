from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from pylbv.audio import chunks
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.options import SegmentOptions
from pylbv.recogniser.segmentation import plot, scoring
from pylbv.recogniser.segmentation.results import Turn
from pylbv.recogniser.segmentation.turns import ChannelScores, find_turns
from pylbv.recogniser.segmentation.windows import TickSpan, WindowSplitter, group_similar_windows

SHORT_WINDOW_OPTIONS = SegmentOptions(window=2, hop=0.5)


def test_segment_follows_the_languages_and_skips_silence(recogniser, synthesise_audio, tmp_path):
    samples = np.concatenate(
        [
            synthesise_audio("aa", 8),
            synthesise_audio("bb", 6),
            np.zeros(4 * 8000),
            synthesise_audio("bb", 5),
            synthesise_audio("aa", 7),
        ]
    )
    soundfile.write(tmp_path / "talk.wav", samples, 8000, "FLOAT")
    turns = recogniser.segment(samples, 8000, options=SHORT_WINDOW_OPTIONS)
    assert [turn.language for turn in turns] == ["aa", "bb", "bb", "aa"]
    np.testing.assert_allclose(
        [(turn.start, turn.end) for turn in turns], [(0, 8), (8, 14), (18, 23), (23, 30)], atol=1.01
    )
    assert (turns[1].end, turns[2].start) == pytest.approx((14, 18), abs=0.11)
    assert [
        (turn.start, turn.language) for turn in recogniser.segment(tmp_path / "talk.wav", options=SHORT_WINDOW_OPTIONS)
    ] == [(turn.start, turn.language) for turn in turns]


@pytest.mark.parametrize("languages", ["aa ab", "aa ab oos", ["oos", "aa"]])
def test_segment_labels_speech_outside_the_languages_as_oos(recogniser, synthesise_audio, languages):
    samples = np.concatenate([synthesise_audio("aa", 8), np.zeros(4000), synthesise_audio("bb", 12)])
    turns = recogniser.segment(samples, 8000, languages=languages)
    assert [(turn.language, turn.language_name) for turn in turns] == [("aa", "aa"), ("oos", "none of these")]


@pytest.mark.parametrize(("lead", "expected"), [(0.4, "aa"), (2, "oos")])
def test_find_turns_does_not_accumulate_small_leads_of_a_non_candidate(recogniser, lead, expected):
    model = recogniser.model
    log_likelihoods = np.array([{"aa": 2, "bb": 2 + lead}.get(language, 0.0) for language in model.languages])
    evidence = Evidence(frame_count=400, log_likelihoods=log_likelihoods)
    spans = {TickSpan(start, start + 40): evidence for start in range(0, 1600, 40)}
    scores = ChannelScores(speech_ticks=list(range(1600)), spans=spans)
    (turn,) = find_turns(model, scores, {"aa": 0.5, "ab": 0.5}, SegmentOptions(), (0, 160))
    assert turn.language == expected


def test_segment_handles_short_and_silent_recordings(recogniser, synthesise_audio):
    samples = synthesise_audio("ba", 1.5)
    (turn,) = recogniser.segment(samples, 8000)
    assert (turn.start, turn.end, turn.language) == (0, 1.5, recogniser.identify(samples, 8000).language)
    assert recogniser.segment(np.zeros(80000), 8000) == recogniser.segment(np.zeros(0), 8000) == []


def test_draw_timeline_separates_channels_and_spans_the_longest():
    turn = Turn(0, 30, "eng", 0.9, language_name="English")
    (axes,) = plot._draw_timeline("call", [turn, replace(turn, start=5, end=9, channel=1)]).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["ch1  English  0:04", "ch0  English  0:30"]
    assert axes.get_xlim() == (0, 30)


def test_split_speech_covers_all_speech_once_and_cuts_at_the_longest_pauses():
    speech = np.ones(200, bool)
    speech[[*range(5), *range(38, 41), 60, *range(80, 110), *range(131, 137), *range(190, 200)]] = False
    cut_scores = np.zeros(200)
    cut_scores[[39, 60, 134, 160]] = 3, 1, 6, 0.5  # the last is a quiet moment within speech
    assert WindowSplitter(speech, cut_scores, min_length=10).split_speech(50) == [
        (5, 38),
        (41, 80),
        (110, 131),
        (137, 160),
        (160, 190),
    ]


def test_segment_scores_audio_about_once_and_keeps_times_across_chunks(recogniser, synthesise_audio, monkeypatch):
    seconds, accumulate = [], scoring.accumulate_chunk
    monkeypatch.setattr(chunks, "CHUNK_SECONDS", 20)
    monkeypatch.setattr(
        scoring, "accumulate_chunk", lambda model, chunk: seconds.append(chunk.seconds) or accumulate(model, chunk)
    )
    samples = np.concatenate(
        [synthesise_audio("aa", 27), np.zeros(4000), synthesise_audio("bb", 19), synthesise_audio("aa", 14)]
    )
    turns = recogniser.segment(samples, 8000)
    assert [turn.language for turn in turns] == ["aa", "bb", "aa"]
    assert (turns[1].start, turns[1].end) == (pytest.approx(27.25, abs=0.3), pytest.approx(46.5, abs=1.5))
    assert len(samples) < 8000 * sum(seconds) < 1.3 * len(samples)


def test_group_similar_windows_cuts_where_the_pattern_changes_and_at_the_maximum_length():
    generator = np.random.default_rng(0)
    voices = np.repeat(generator.normal(0, 3, (3, 40)), [4, 1, 8], axis=0)
    windows = 30 * (np.arange(13)[:, None] + [0, 1])
    edges = group_similar_windows(windows, voices + generator.normal(size=voices.shape), max_length=150)
    assert (edges[:3], len(edges), edges[-1]) == ([0, 4, 5], 5, 13)
    assert all(stop - first <= 5 for first, stop in pairwise(edges))
    assert group_similar_windows(windows[:2], voices[:2] + generator.normal(0, 0.5, (2, 40)), 150) == [0, 2]
    assert group_similar_windows(windows[:2], np.zeros((2, 1)), 10) == [0, 1, 2]
