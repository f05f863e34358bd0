import io
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

import pylbv
from pylbv.base.command_line import parse_arguments
from pylbv.cli.identify import Identify
from pylbv.errors import InputError, escape_control_characters
from pylbv.recogniser.inputs import list_utterances


@pytest.fixture
def model(tiny_model_directory):
    return pylbv.load(tiny_model_directory / "model.h5")


@pytest.fixture
def pipe_directory(tiny_model_directory, tmp_path, monkeypatch):
    """Change to a directory whose wav.scp creates a file `ran` if its command is run."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_model_directory / "clips/aa.flac", "a.flac")
    Path("wav.scp").write_text("piped touch ran; cat a.flac |\nplain a.flac\n")
    return tmp_path


@pytest.mark.parametrize("source", [".", "wav.scp"])
def test_identify_runs_pipe_only_when_allowed(model, pipe_directory, source):
    piped, unpiped = model.identify([source])
    assert "--allow-pipes" in piped.error and unpiped.language == "aa" and not Path("ran").exists()
    assert [result.language for result in model.identify([source], allow_pipes=True)] == ["aa", "aa"]


def test_identify_runs_pipes_of_specifier(model, pipe_directory):
    assert [result.language for result in model.identify(["scp:wav.scp"])] == ["aa", "aa"]


def test_enroll_and_segment_run_no_pipe(model, pipe_directory):
    with pytest.raises(InputError, match=r"wav.scp:1: .*--allow-pipes"):
        model.enroll(".", language="new")
    with pytest.raises(InputError, match="not one recording"):
        model.segment("wav.scp")
    assert not Path("ran").exists()


def test_identify_treats_names_like_commands_as_files(model, pipe_directory):
    for name in ["scp:wav.scp", "scp:touch ran |", "scp,p:touch ran|", "touch ran |", "--allow-pipes"]:
        shutil.copy("a.flac", name)
    results = model.identify([path.name for path in pipe_directory.iterdir()] + [Path("scp:touch ran; true |")])
    assert sum(result.language == "aa" for result in results) == 6
    assert not Path("ran").exists()
    with pytest.raises(InputError, match="both an option and a file"):
        parse_arguments(Identify, ["model.h5", "--allow-pipes", "wav.scp"])


def test_identify_gives_same_scores_for_every_input_type(model, pipe_directory, monkeypatch):
    data, (values, rate) = Path("a.flac").read_bytes(), soundfile.read("a.flac", dtype="int16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[data], daemon=True).start()
    unrewound = io.BytesIO()
    unrewound.write(data)
    forms = [
        *("-", "pipe", data, bytearray(data), unrewound, (values.astype(float), rate), (values.astype("i4"), rate)),
        {"array": values / 32768, "sampling_rate": rate, "path": "gone.mp3"},
        {"audio": {"bytes": data, "path": None}, "label": 3},
        {"bytes": None, "path": "a.flac"},
    ]
    expected = model.identify("a.flac").log_likelihoods
    for form in forms:
        assert model.identify(form).log_likelihoods == pytest.approx(expected)
    assert model.segment(data) == model.segment("a.flac")


def test_list_utterances_counts_skipped_files_and_splits_only_unlisted_channels(pipe_directory, caplog):
    Path("media").mkdir()
    for name in ["a.flac", "b.mkv", "c.MOV", "d.3gp", "e.mp2", "1.txt", "2.txt", "cover.jpg", ".hidden"]:
        Path("media", name).touch()
    Path("list.csv").write_text("id,path,channel\nx,a.flac,0\n")
    listed = list_utterances(["media", "list.csv", (np.zeros(9), 8000)], channel=1)
    assert [(utterance.name, utterance.split_channels, utterance.channel) for utterance in listed] == [
        *((name, True, 1) for name in "abcde"),
        ("x", False, 0),
        ("2", True, 1),
    ]
    assert [utterance.path for utterance in listed[-3:]] == ["media/e.mp2", "a.flac", None]
    assert "skipped 3 of 8 files, not named as audio or video: 2 .txt, 1 .jpg" in caplog.text


def test_list_utterances_warns_of_unused_vad_scp(tmp_path, caplog):
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    (tmp_path / "vad.scp").write_text("a vad.ark:2\n")
    assert [utterance.name for utterance in list_utterances([tmp_path])] == ["a"]
    assert "vad.scp is not used" in caplog.text


def test_identify_keeps_manifest_order_and_isolates_invalid_rows(model, pipe_directory):
    shutil.copy("a.flac", "b.flac")
    rows = ["z,b.flac,0,1", "y,a.flac,0.5,1.5", "x,,0,1", "w,b.flac,0.5,1.5", "v,a.flac,0.5,1.5", "u,a.flac,0,1"]
    Path("list.csv").write_text("\n".join(["id,path,start,end", *rows]))
    results = model.identify(["list.csv"])
    assert [result.name for result in results] == list("zyxwvu")
    assert [result.error and result.error[:10] for result in results] == [
        None,
        None,
        "list.csv:4",
        None,
        "list.csv:6",
        None,
    ]
    assert results[0].log_likelihoods == pytest.approx(results[5].log_likelihoods)
    assert results[1].log_likelihoods == pytest.approx(results[3].log_likelihoods)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.jsonl", '{"path": \n{"path": "b.wav"}\n{"path": "a.wav"}\n'),
        ("m.jsonl", '{"path": null}\n{"path": "b.wav"}\n{"path": "a.wav"}\n'),
        ("m.csv", 'path,text\nc.wav,"open\nb.wav,x\na.wav,y\n'),
    ],
)
def test_list_utterances_continues_after_invalid_first_row(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    invalid, *valid = list_utterances([tmp_path / name])
    assert f"{name}:{text.count('\n') - 2}: " in str(invalid.audio)
    assert [utterance.name for utterance in valid] == ["b", "a"]


@pytest.mark.parametrize("source", ["{}", "{}/wav.scp", "scp:{}/wav.scp"])
def test_list_utterances_isolates_invalid_scp_line(tmp_path, source):
    (tmp_path / "wav.scp").write_text("a\nb b.wav\n")
    valid, invalid = list_utterances([source.format(tmp_path)])
    assert valid.path == "b.wav"
    assert "wav.scp:1: nothing follows 'a'" in str(invalid.audio)


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        ("data-0.arrow", "Arrow"),
        ("clips.xlsx", "spreadsheet"),
    ],
)
def test_list_utterances_names_unsupported_format(tmp_path, name, format_name):
    (tmp_path / name).write_bytes(b"\x1f\x8b")
    (utterance,) = list_utterances([tmp_path / name])
    assert isinstance(utterance.audio, InputError)
    assert format_name in str(utterance.audio).partition("unsupported format")[2]


def test_list_utterances_assigns_unique_printable_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("wav.scp").write_text("k\x1b[2J k.wav\n")
    names = [
        utterance.name for utterance in list_utterances(["a b.wav", "a_b.wav", "a_b.wav.flac", "e\x1bc.wav", "wav.scp"])
    ]
    assert names == ["a_b.wav-2", "a_b.wav-3", "a_b.wav", "e_c", r"k\x1b[2J"]


def test_escape_control_characters_keeps_text_and_newlines():
    assert escape_control_characters("é\x1b[2J\r\x9b\u202e\t語\n") == "é\\x1b[2J\\r\\x9b\\u202e\t語\n"
