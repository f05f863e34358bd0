"""Each format is read back by a parser that pylbv does not use."""

import csv
import json

import numpy as np
import pysubs2
import pytest
from praatio import textgrid

from pylbv.recogniser.segmentation.formats import format_timelines
from pylbv.recogniser.segmentation.results import Timeline, Turn

NAMES = {"mri": "Māori", "nob": "Norwegian Bokmål", "oos": "none of these", "x": 'say_"a"&b'}


@pytest.fixture(params=[1, 2], ids=["mono", "stereo"])
def timeline(request):
    """Return random turns over two hours on one or two channels. Some are adjacent, and the last ends the recording."""
    generator, turns = np.random.default_rng(0), []
    for channel in range(request.param):
        edges = [0.0, *(np.sort(generator.choice(72_000, 30, replace=False)) / 10).tolist(), 7259.999]
        for index in [index for index in range(31) if index % 3 != 1 - channel]:
            language = list(NAMES)[index % 4]
            turns.append(Turn(edges[index], edges[index + 1], language, 0.75, channel, language_name=NAMES[language]))
    return Timeline("talk", "talk", "talk.wav", 7259.999, sorted(turns, key=lambda turn: turn.start))


def list_expected_labels(timeline):
    prefixes = ["ch0: ", "ch1: "] if any(turn.channel for turn in timeline.turns) else [""]
    return [(turn.start, turn.end, prefixes[turn.channel] + turn.language_name) for turn in timeline.turns]


def read_textgrid(timeline, path, include_empty):
    path.write_text(format_timelines([timeline], "textgrid"), encoding="utf-8")
    return textgrid.openTextgrid(str(path), includeEmptyIntervals=include_empty, reportingMode="error")


def test_format_timelines_writes_a_textgrid_with_a_gapless_tier_for_each_channel(timeline, tmp_path):
    tiers = read_textgrid(timeline, tmp_path / "a.TextGrid", include_empty=True).tiers
    assert len(tiers) == len({turn.channel for turn in timeline.turns})
    for channel, tier in enumerate(tiers):
        expected = [(turn.start, turn.end, turn.language_name) for turn in timeline.turns if turn.channel == channel]
        assert [tuple(interval) for interval in tier.entries if interval.label] == expected
        starts, ends, _ = zip(*tier.entries, strict=True)
        assert (*starts, timeline.end) == (0, *ends)


@pytest.mark.parametrize("seconds", [0.0, 4.5])
def test_format_timelines_writes_a_valid_textgrid_without_speech(seconds, tmp_path):
    (tier,) = read_textgrid(Timeline("a", "a", None, seconds, []), tmp_path / "a.TextGrid", include_empty=False).tiers
    assert (tier.entries, tier.maxTimestamp) == ((), pytest.approx(seconds, abs=0.002))


@pytest.mark.parametrize(("format_name", "ampersand"), [("srt", "&"), ("vtt", "&amp;")])
def test_format_timelines_writes_subtitles(timeline, format_name, ampersand):
    text = format_timelines([timeline], format_name)
    cues = pysubs2.SSAFile.from_string(text)
    assert cues.format == format_name
    actual = [(cue.start / 1000, cue.end / 1000, cue.text.replace(ampersand, "&")) for cue in cues]
    assert actual == list_expected_labels(timeline)
    assert f"{ampersand}b" in text
    assert f" --> 02:00:59{',' if format_name == 'srt' else '.'}999\n" in text


def test_format_timelines_writes_audacity_labels(timeline):
    rows = csv.reader(format_timelines([timeline], "audacity").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    assert [(float(start), float(end), label) for start, end, label in rows] == list_expected_labels(timeline)


def test_format_timelines_writes_json_with_every_field(timeline):
    (entry,) = json.loads(format_timelines([timeline], "json"))
    assert Timeline(**entry | {"turns": [Turn(**turn) for turn in entry["turns"]]}) == timeline
