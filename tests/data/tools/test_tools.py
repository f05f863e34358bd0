from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.base.tables import read_table, write_table
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.errors import InputError


def read_text_files(directory):
    return {path.name: path.read_text() for path in Path(directory).glob("[!.]*") if path.suffix != ".wav"}


def test_subset_data_dir_filters_every_table(make_set, call):
    data_directory = make_set("d", "en de", count=1)
    tables = {
        "segments": "b d-de-0 0 1\na d-en-0 0 1\nc d-en-0 1 2\n",
        "utt2spk": "a s\nb t\nc s\n",
        "utt2lang": "a en\nb de\nc en\n",
        "spk2gender": "s f\nt m\n",
        "reco2dur": "d-de-0 2\nd-en-0 2\n",
        "text": "a\nb hallo du\nc hello you\n",
        "3sec": "a\nb\n",
        "10sec": "b\n",
    }
    for name, text in tables.items():
        (data_directory / name).write_text(text)
    before = read_text_files("d")
    call("utils/subset_data_dir.py", "d", "part")
    call("utils/subset_data_dir.py", "--languages", "en", "d", "part")
    assert read_text_files("d") == before
    assert read_text_files("part") == {
        "wav.scp": "d-en-0 d/d-en-0.wav\n",
        "segments": "a d-en-0 0 1\nc d-en-0 1 2\n",
        "utt2spk": "a s\nc s\n",
        "spk2utt": "s a c\n",
        "utt2lang": "a en\nc en\n",
        "spk2gender": "s f\n",
        "reco2dur": "d-en-0 2\n",
        "text": "a\nc hello you\n",
        "3sec": "a\n",
    }


def test_subset_data_dir_applies_count_list_and_language_filters(make_set, call, caplog):
    make_set("d", "en de", count=5)
    call("utils/subset_data_dir.py", "--per-language", 2, "d", "two")
    assert Counter(read_table(Path("two/utt2lang")).values()) == {"en": 2, "de": 2}
    Path("speakers").write_text("d-en-1-speaker\nd-de-2-speaker\nnobody\n")
    call("utils/subset_data_dir.py", "--spk-list", "speakers", "--utt-list", "d/wav.scp", "d", "listed")
    assert read_data_directory(Path("listed")).utterances == ["d-de-2", "d-en-1"]
    assert "nobody" in caplog.text
    with pytest.raises(InputError, match="no utterance"):
        call("utils/subset_data_dir.py", "--languages", "fr", "d", "none")


def test_combine_data_dirs_merges_whole_recordings_with_segments(make_set, call):
    make_set("a", "en", count=1)
    (make_set("b", "de", count=1) / "segments").write_text("b-de-0 b-de-0 0.5 1\n")
    call("utils/combine_data_dirs.py", "both", "a", "b", "a")
    lengths = {
        key: sum(map(len, blocks))
        for key, blocks in read_utterances(list_directory_utterances(read_data_directory(Path("both"))), 1000)
    }
    assert lengths == {"a-en-0": 2000, "b-de-0": 500}
    make_set("c", "en", count=1, stem="a")
    with pytest.raises(InputError, match=r"c/wav\.scp: .* other values for a-en-0"):
        call("utils/combine_data_dirs.py", "clash", "a", "c")


def test_split_by_speaker_shares_no_speaker_or_recording(tmp_path, call, caplog):
    rng = np.random.default_rng(0)
    rows = {
        f"u{speaker}-{index}": (speaker, "abc"[speaker // 2 % 3])
        for speaker in range(120)
        for index in range(rng.integers(1, 6))
    }
    rows |= {"lone-0": (200, "z"), "lone-1": (200, "z"), "pair-0": (300, "y"), "pair-1": (302, "y")}
    data_directory = tmp_path / "d"
    write_table(data_directory / "wav.scp", {f"r{speaker // 2}": "x.wav" for speaker, _ in rows.values()})
    write_table(data_directory / "segments", {key: f"r{speaker // 2} 0 1" for key, (speaker, _) in rows.items()})
    write_table(data_directory / "utt2spk", {key: speaker for key, (speaker, _) in rows.items()})
    write_table(data_directory / "utt2lang", {key: label for key, (_, label) in rows.items()})
    call("utils/split_by_speaker.py", "--share", 0.25, data_directory, tmp_path / "rest", tmp_path / "held_out")
    rest, held_out = read_data_directory(tmp_path / "rest"), read_data_directory(tmp_path / "held_out")
    assert sorted(rest.utterances + held_out.utterances) == sorted(rows)
    assert (
        not set(rest.utt2spk.values()) & set(held_out.utt2spk.values())
        and not rest.recordings.keys() & held_out.recordings
    )
    counts, totals = Counter(held_out.utt2lang.values()), Counter(label for _, label in rows.values())
    assert [counts[label] / totals[label] for label in "abcyz"] == pytest.approx([0.25] * 3 + [0.5, 0], abs=0.04)
    assert "hold any out in z" in caplog.text


def test_cut_segments_cuts_audio_directory_and_skips_short_utterances(tmp_path, monkeypatch, run_program):
    monkeypatch.chdir(tmp_path)
    Path("audio/en").mkdir(parents=True)
    ramp = np.arange(32_000, dtype=np.int16)
    soundfile.write("audio/en/long.wav", ramp, 1000)
    soundfile.write("audio/en/short.wav", ramp[:2000], 1000)
    assert "shorter than 3 s: en-short" in run_program("utils/cut_segments.py", "audio", "cut").stderr
    assert [len(read_text_files("cut")[name].split()) for name in ("30sec", "10sec", "3sec")] == [1, 3, 10]
    directory = read_data_directory(Path("cut"))
    assert set(directory.utt2lang.values()) == {"en"} and set(directory.speakers.values()) == {"en-long"}
    samples = {
        key: np.concatenate(list(blocks)) for key, blocks in read_utterances(list_directory_utterances(directory), 1000)
    }
    np.testing.assert_array_equal(samples["en-long-10s-0002"], ramp[10_000:20_000])


def test_cut_segments_stays_within_existing_segments(make_set, call):
    (make_set("d", "en", count=1, seconds=20) / "segments").write_text("u d-en-0 1.1 7.1\nv d-en-0 9 -1\n")
    call("utils/cut_segments.py", "--durations", 3, "--per-utterance", 2, "d", "cut")
    times = [value.split(" ", 1)[1] for value in read_table(Path("cut/segments")).values()]
    assert times == ["1.1 4.1", "4.1 7.1", "9 12", "12 15"]


def test_validate_data_dir_decode_reports_failing_pipes(kaldi_case, call):
    kaldi_case("audio_failing_pipe")
    with pytest.raises(InputError, match=r"(?s)3 problems.*wav.scp:2: 'midway'.*exit status 1"):
        call("utils/validate_data_dir.py", "--decode", ".")


@pytest.mark.parametrize(
    "command",
    ["subset_data_dir.py d d", "combine_data_dirs.py d/x d", "split_by_speaker.py d x d", "cut_segments.py d d"],
)
def test_data_tools_reject_output_inside_input(make_set, call, command):
    make_set("d", "en")
    with pytest.raises(InputError, match="which is an input"):
        call(*f"utils/{command}".split())
