import io
import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.cli.main import main
from pylbv.recogniser.segmentation.export import assign_file_stems

RATE = 8000


@pytest.fixture
def run_segment(tiny_experiment, tiny_corpus, spoken, tmp_path, monkeypatch, capsys):
    """Return a function that runs `pylbv segment` beside a directory `in` of two recordings, and checks its status."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    generator = np.random.default_rng(0)
    first, second = (tiny_corpus.babble(language, 6, generator, 1.0) for language in ("aa", "bb"))
    soundfile.write("in/talk.wav", np.concatenate([first, np.zeros(2 * RATE), second, np.zeros(2 * RATE), first]), RATE)
    sides = np.pad(spoken("czech", 4), (0, 4 * RATE)), np.pad(spoken("polish", 4), (4 * RATE, 0))
    soundfile.write("in/call.wav", np.column_stack(sides), RATE)

    def run(arguments, status=0):
        actual_status = main(["segment", str(tiny_experiment / "model.h5"), *arguments.split()])
        output = capsys.readouterr()
        assert actual_status == status, output.err
        return output

    return run


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("[!.]*.*"))


def test_segment_takes_directories_and_continues_after_an_unreadable_file(run_segment):
    Path("bad.wav").write_text("no audio")
    output = run_segment("bad.wav in", status=1)
    rows = [(fields[1], fields[2], fields[7]) for fields in map(str.split, output.out.splitlines())]
    assert {row[:2] for row in rows[:-3]} == {("call", "1"), ("call", "2")}
    assert rows[-3:] == [("talk", "1", language) for language in ("aa", "bb", "aa")]
    assert "bad.wav" in output.err
    entries = json.loads(run_segment("in/talk.wav bad.wav --format json", status=1).out)
    assert [(len(entry["turns"]), bool(entry["error"])) for entry in entries] == [(3, False), (0, True)]


def test_segment_writes_the_printed_text_to_a_file_for_each_recording(run_segment):
    for _ in range(2):  # the second run replaces the first run's files, even beside the recordings
        assert not run_segment("in --format vtt --output-dir in").out
    assert list_files("in") == ["call.vtt", "call.wav", "talk.vtt", "talk.wav"]
    assert Path("in/talk.vtt").read_text() == run_segment("in/talk.wav --format vtt").out


def test_segment_with_force_replaces_only_its_registered_files_in_an_input_directory(run_segment):
    for _ in range(2):
        run_segment("in --output-dir in --force")
    Path("in/talk.srt").write_text("subtitles")
    assert "also an input" in run_segment("in --format srt --output-dir in --force", status=1).err
    assert Path("in/talk.srt").read_text() == "subtitles"


def test_segment_keeps_a_corrected_timeline_unless_forced(run_segment):
    for _ in range(2):
        run_segment("in/talk.wav --format srt --output-dir out")
    original = Path("out/talk.srt").read_text()
    Path("out/talk.srt").write_text("corrected")
    assert "your corrections" in run_segment("in/talk.wav --format srt --output-dir out", status=1).err
    assert Path("out/talk.srt").read_text() == "corrected"
    run_segment("in/talk.wav --format srt --output-dir out --force")
    assert Path("out/talk.srt").read_text() == original


def test_segment_splits_the_audio_exactly_and_removes_stale_files(run_segment):
    run_segment("in --format json --output-dir out --split-audio")
    expected = defaultdict(list)
    for stem, template in ("talk", "{language}/talk.flac"), ("call", "{language}/call.ch{channel}.flac"):
        source, _ = soundfile.read(f"in/{stem}.wav", always_2d=True)
        for turn in json.loads(Path(f"out/{stem}.json").read_text())[0]["turns"]:
            frames = slice(round(turn["start"] * RATE), round(turn["end"] * RATE))
            expected[template.format(**turn)].append(source[frames, turn["channel"]])
    assert list_files("out") == sorted([*expected, "call.json", "talk.json"])
    assert (len(expected["aa/talk.flac"]), len(expected) >= 4) == (2, True)
    for name, parts in expected.items():
        np.testing.assert_array_equal(soundfile.read(f"out/{name}")[0], np.concatenate(parts))
    run_segment("in/talk.wav --output-dir out --split-audio --languages aa")
    assert [name for name in list_files("out") if "talk.flac" in name] == ["aa/talk.flac", "oos/talk.flac"]


def test_segment_gives_times_in_the_recording_for_a_data_directory(run_segment):
    Path("data").mkdir()
    Path("data/wav.scp").write_text("tape in/talk.wav\n")
    Path("data/segments").write_text("middle tape 7 15\n")
    run_segment("data --format segments --output-dir out --split-audio")
    _, recording, start, end = Path("out/middle.segments").read_text().split()
    assert (recording, float(start), float(end)) == ("tape", pytest.approx(8, abs=0.11), pytest.approx(14, abs=0.11))
    expected, _ = soundfile.read("in/talk.wav", start=round(float(start) * RATE), stop=round(float(end) * RATE))
    np.testing.assert_array_equal(soundfile.read("out/bb/middle.flac")[0], expected)


def test_segment_keeps_the_users_files_and_its_inputs(run_segment):
    Path("out/aa").mkdir(parents=True)
    Path("out/talk.srt").write_text("subtitles")
    assert "out/talk.srt exists" in run_segment("in --format srt --output-dir out", status=1).err
    assert (list_files("out"), Path("out/talk.srt").read_text()) == (["talk.srt"], "subtitles")
    run_segment("in/talk.wav --format srt --output-dir out --force")
    assert "-->" in Path("out/talk.srt").read_text()
    shutil.copy("in/talk.wav", "out/aa/talk.flac")
    assert "also an input" in run_segment("out/aa/talk.flac --output-dir out --split-audio --force", status=1).err
    assert Path("out/aa/talk.flac").read_bytes() == Path("in/talk.wav").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in --format textgrid", "add --output-dir"),
        ("in --timeline a.png", "plots one recording, not 2"),
        ("in --split-audio", "--output-dir"),
        ("in --split-audio --output-dir in/out", "which is an input"),
        ("- --split-audio --output-dir out", "save it to a file"),
    ],
)
def test_segment_rejects_outputs_that_cannot_hold_the_result(run_segment, monkeypatch, arguments, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert message in run_segment(arguments, status=1).err


def test_assign_file_stems_gives_distinct_names_inside_the_directory():
    names = ["a/b", "a_b", "A_B", "../up", ".files", "x", "x.ch1", "é" * 300, "Bokmål 1"]
    stems = assign_file_stems(names)
    assert len({stem.casefold() for stem in stems.values()}) == len(names)
    assert all(Path(stem).name == stem and stem[0] != "." and len(stem.encode()) < 220 for stem in stems.values())
    assert (stems["Bokmål 1"], stems["x.ch1"]) == ("Bokmål 1", "x_ch1")
