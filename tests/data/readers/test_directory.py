from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pylbv.audio.source import Segment, Source
from pylbv.data.readers.directory import from_files, read_data_directory, read_scp
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.data.tools.validation import validate_data_directory
from pylbv.errors import InputError


def read_contents(directory):
    samples = {
        key: [block.tolist() for block in blocks]
        for key, blocks in read_utterances(list_directory_utterances(directory), 8000)
    }
    return list(samples.items()), list(directory.utt2lang.items()), list(directory.utt2spk.items())


@pytest.mark.parametrize(
    "case", ["blank_lines", "bom", "crlf", "no_final_newline", "spaces_in_paths", "tabs", "unsorted"]
)
def test_read_data_directory_ignores_table_formatting(kaldi_case, case):
    clean = read_contents(read_data_directory(kaldi_case("table_clean")))
    assert clean[1] == [("s1-a", "english.american"), ("s2-a", "german"), ("s3-a", "spanish.caribbean")]
    assert read_contents(read_data_directory(kaldi_case(f"table_{case}"))) == clean


@pytest.mark.parametrize(
    ("case", "ids"),
    [
        ("locale_order", ["B-1", "a-1", "c-1"]),
        ("non_ascii", ["zé-1", "ü-1", "語-a\u3000b"]),
        ("speaker_order", ["13_1", "1_2", "2_1"]),
    ],
)
def test_read_data_directory_keeps_ids_in_byte_order(kaldi_case, case, ids):
    directory = read_data_directory(kaldi_case(f"table_{case}"))
    assert directory.utterances == list(directory.utt2lang) == [key for key, _ in read_contents(directory)[0]] == ids


def test_read_data_directory_reports_both_lines_of_duplicate_key(kaldi_case):
    with pytest.raises(InputError, match=r"wav.scp:2: 's1-a'.*line 1.*\n.*utt2lang:2: 's1-a'.*line 1"):
        read_data_directory(kaldi_case("table_duplicate_keys"))


def test_validate_reports_every_missing_label(kaldi_case, caplog):
    with pytest.raises(InputError, match=r"(?s)utt2lang:2: nothing follows 's3-a'.*no label for s2-a \(.*wav.scp:2"):
        validate_data_directory(kaldi_case("table_missing_labels"), training=True, decode=False)
    assert "s9-a (line 3)" in caplog.text


def test_validate_requires_labels_only_for_training(kaldi_case):
    path = kaldi_case("table_unlabelled")
    directory = validate_data_directory(path, training=False, decode=True).directory
    assert directory.utt2spk == {key: key for key in ["s1-a", "s2-a", "s3-a"]}
    with pytest.raises(InputError, match="utt2lang is needed"):
        validate_data_directory(path, training=True, decode=False)


def test_read_data_directory_prefers_audio_unless_features_requested(tmp_path):
    (tmp_path / "wav.scp").write_text("r a.wav\n")
    (tmp_path / "segments").write_text("u r 0 1\nv r 1 2\n")
    (tmp_path / "feats.scp").write_text("u a.ark:2[0:9]\n")
    assert read_data_directory(tmp_path).utt2spk == {"u": "r", "v": "r"}
    directory = read_data_directory(tmp_path, features=True)
    assert (directory.features, directory.recordings, directory.utt2spk) == ({"u": "a.ark:2[0:9]"}, {}, {"u": "r"})


def test_read_data_directory_labels_by_subdirectory(tmp_path):
    names = ["en/a b.WAV", "en/a_b.wav", "en/deep/c.mp3", "Swiss German/a.flac", "x.wav", "en/._a.wav", "en/notes.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "en/loop").symlink_to(tmp_path)
    directory = read_data_directory(tmp_path)
    labels = {"Swiss_German-a": "Swiss_German", "en-a_b": "en", "en-a_b-2": "en", "en-deep-c": "en"}
    assert directory.utt2lang == labels
    assert directory.utterances == [*labels, "x"]


@pytest.mark.parametrize(
    "speakers",
    [
        {"en/anna/1": "anna", "de/anna/1": "anna", "de/Jo Bo/book/1": "Jo_Bo", "de/1": None, "1": None},
        {"en/anna/1": "anna", "de/jo/1": "jo"},
        {"en/clips/1": None, "de/WAV_16k/1": None, "de/train/audio/jo/1": "jo", "de/speaker1/wav/1": "speaker1"},
        {"en/corpus-9/1": None, "de/corpus-9/1": None, "de/corpus-9/jo/1": "jo"},
    ],
)
def test_read_data_directory_infers_speaker_but_skips_layout_directories(tmp_path, speakers):
    for name in speakers:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.wav").touch()
    directory = read_data_directory(tmp_path)
    found = {source.path: directory.speakers.get(key) for key, source in directory.recordings.items()}
    assert found == {f"{tmp_path}/{name}.wav": speaker for name, speaker in speakers.items()}


def test_read_data_directory_never_labels_by_split(tmp_path):
    expected = {
        "train/de/jo/1": ("de", "jo"),
        "Test/en/1": ("en", None),
        "data/val_2/en/al/1": ("en", "al"),
        "fr/testing/1": ("fr", None),
        "dev/1": (None, None),
    }
    for name in expected:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.wav").touch()
    directory = read_data_directory(tmp_path)
    labels = {key: (directory.utt2lang.get(key), directory.speakers.get(key)) for key in directory.utterances}
    assert labels == {name.replace("/", "-"): pair for name, pair in expected.items()}


def test_read_scp_parses_pipes_but_from_files_does_not(tmp_path):
    assert from_files([Path("echo a |")]).recordings == {"echo_a_|": Source("echo a |")}
    (tmp_path / "wav.scp").write_text("a echo a |\nb b.ark:12\n")
    assert read_scp(f"scp:{tmp_path}/wav.scp").recordings == {
        "a": Source(command="echo a"),
        "b": Source("b.ark", 12),
    }


@pytest.mark.parametrize("text", ["r 0", "r 0,5 1", "r nan 1", "r 0 inf", "r -1 2", "r 1 1", "r 0 1 A", "r 0 1 0.5"])
def test_segment_parse_rejects_malformed_line(text):
    with pytest.raises(ValueError, match="expected"):
        Segment.parse(text)


WORDS = ["a", "b", "a.wav", "a.wav:3", "0", "1.5", "-1", "1e999", "nan", "[0:1]", "[", "|", "'", "..", "\0", "é", "3s"]
LINES = st.lists(st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join), max_size=3).map("\n".join)
NAMES = ["wav.scp", "feats.scp", "vad.scp", "segments", "utt2lang", "utt2spk", "utt2dur", "utt2condition", "3sec"]


@settings(max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(NAMES), LINES.map(str.encode) | st.binary(max_size=8), max_size=4))
def test_validate_returns_set_or_input_error_for_any_tables(tmp_path, monkeypatch, files):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        Path(name).unlink(missing_ok=True)
    for name, content in (files if "feats.scp" in files else {"wav.scp": b"a true |\nb true |"} | files).items():
        Path(name).write_bytes(content)
    try:
        assert validate_data_directory(Path(), training=False, decode=False).directory.utterances
    except InputError as error:
        assert ";" in str(error)
