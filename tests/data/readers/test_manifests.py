import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pylbv.audio.source import Segment
from pylbv.data.experiment.options import DataOptions, name_sets
from pylbv.data.experiment.probing import make_paths_absolute
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.manifests import read_manifest_rows
from pylbv.data.readers.utterances import list_directory_utterances
from pylbv.errors import InputError
from pylbv.evaluation.key import KeyColumns, read_key


@pytest.fixture
def write_manifest(tmp_path, monkeypatch):
    """Return a function that writes a manifest in `corpus`, beside the clips a.wav and b.wav."""
    monkeypatch.chdir(tmp_path)
    Path("corpus/clips").mkdir(parents=True)
    for name in "ab":
        Path(f"corpus/clips/{name}.wav").touch()

    def write_manifest(name, text):
        Path("corpus", name).write_bytes(text.encode())
        return Path("corpus", name)

    return write_manifest


def format_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


MANIFESTS = {
    "plain.csv": "path,language,speaker\nclips/a.wav,en,jo\nclips/b.wav,de,al\n",
    "excel.CSV": '\ufeffCalls\r\n\r\n"File Name";Label;Speaker\r\nclips\\b.wav ; de;al\r\n;;\r\nclips\\a.wav;en;jo',
    "quoted.csv": 'text,audio,lang,spk\n"one,\ntwo",clips/a.wav,en,jo\n,clips/b.wav,de,al\n',
    "validated.tsv": 'client_id\tpath\tsentence\tlocale\tsegment\njo\ta.wav\t"Hi\ten\t\nal\tb.wav\tso"\tde\t\n',
    "comma_heading.csv": 'path,"length (min, s)",language,speaker\na.wav,6,en,jo\nb.wav,6,de,al\n',
    "wrapped_heading.csv": '"one\ntwo; three; four; five",path,language,speaker\nx;y,a.wav,en,jo\nx;y,b.wav,de,al\n',
    "hash.csv": 'title,path,lang,spk\n# a comment\n# 1 hit,a.wav,en,jo\n"# of speakers",b.wav,de,al\n',
    "commented_header.csv": "# path,lang,spk\na.wav,en,jo\nb.wav,de,al\n",
    "hugging_face.csv": "audio_file_name,label,spk_id\na.wav,en,jo\nb.wav,de,al\n",
    "canary.jsonl": format_json_lines(
        {"audio_filepath": "a.wav", "source_lang": "en", "target_lang": "fr", "label": "infer", "speaker": "jo"},
        {"audio_filepath": "b.wav", "source_lang": "de", "target_lang": "fr", "label": "infer", "speaker": "al"},
    ),
    "nemo.json": format_json_lines(
        {"audio_filepath": "corpus/clips/a.wav", "duration": 1.2, "label": "en", "speaker": "jo"},
        {"speaker": "al", "label": "de", "audio_filepath": "corpus/clips/b.wav", "duration": None},
    ),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_read_data_directory_and_read_key_accept_every_manifest_format(write_manifest, name):
    path = write_manifest(name, MANIFESTS[name])
    directory = read_data_directory(path)
    assert [
        (utterance.name, utterance.path, utterance.segment) for utterance in list_directory_utterances(directory)
    ] == [
        ("a", "corpus/clips/a.wav", None),
        ("b", "corpus/clips/b.wav", None),
    ]
    key = read_key(path, KeyColumns(), ["a", "b"])
    assert directory.utt2lang == key.languages == {"a": "en", "b": "de"}
    assert directory.speakers == key.speakers == {"a": "jo", "b": "al"}


def test_read_manifest_builds_segments_from_offsets_and_channels(write_manifest):
    rows = [{"offset": 2.5, "duration": 1}, {"duration": 2}, {"offset": 2.5, "channel": 0}]
    path = write_manifest("m.jsonl", format_json_lines(*({"path": "a.wav"} | row for row in rows), {"path": "b.wav"}))
    spans = {
        utterance.name: (utterance.segment[1:3], utterance.channel)
        for utterance in list_directory_utterances(read_data_directory(path))
    }
    assert spans == {
        "a-00000000": ((0, 2), None),
        "a-00000250": ((2.5, 3.5), None),
        "a-0-00000250": ((2.5, -1), 0),
        "b": ((0, -1), None),
    }
    assert Segment.parse(str(Segment("a", 0, 1, 0))).channel == 0


def test_read_manifest_takes_ids_from_column_or_shortest_unique_path(write_manifest):
    assert read_data_directory(write_manifest("m.csv", "id,path\nx,a.wav\ny,b.wav")).utterances == ["x", "y"]
    assert read_data_directory(write_manifest("m.csv", "path\nen/1.wav\nde/1.wav\nde/2.wav")).utterances == [
        "2",
        "de-1",
        "en-1",
    ]


def test_read_data_directory_uses_hugging_face_metadata(write_manifest, caplog):
    write_manifest("metadata.jsonl", format_json_lines({"file_name": "clips/a.wav", "language": "en"}))
    assert read_data_directory(Path("corpus")).utt2lang == {"clips-a": "en"}
    assert "does not list: corpus/clips/b.wav" in caplog.text
    write_manifest("metadata.jsonl", format_json_lines({"file_name": "en/jo/a.wav", "text": "hello"}))
    directory = read_data_directory(Path("corpus"))
    assert (directory.utt2lang, directory.speakers) == ({"en-jo-a": "en"}, {"en-jo-a": "jo"})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "name,language\na,en", "m.csv: no column of audio files"),
        ("m.csv", "path,language\n,en", "m.csv:2: no audio file"),
        ("m.csv", "path,text,language\na.wav,one, two,en", "m.csv:2: more cells"),
        ("m.csv", 'path,text\na.wav,"one\nb.wav,two\n', "m.csv:2: a quote is not closed"),
        ("m.csv", 'path,text,lang\na.wav,"he said\nb.wav,b",en\nc.wav,x,fr', "m.csv:2: a quote is not closed"),
        ("m.csv", 'path,text,lang\nb.wav,x,de\na.wav,"he said,en', "m.csv:3: a quote is not closed"),
        ("m.csv", "path,start\na.wav,1:2:3:4", "m.csv:2: the start is '1:2:3:4'"),
        ("m.jsonl", '{"id": "a", "type": "MonoCut"}', "m.jsonl:1: the Lhotse cut has no valid recording"),
        ("m.json", '[\n  {"path": "a.wav"},\n]', "m.json:1: not a JSON object"),
        ("m.csv", "path\na.wav\n\na.wav", "m.csv:4: the same audio is on line 2"),
        ("m.csv", "path,offset\na.wav,nan", "m.csv:2: the offset is 'nan'"),
        ("m.csv", "path,start,end\na.wav,2,1", "m.csv:2: it ends at 1 s"),
        ("m.csv", "path\ntouch ran |", "m.csv:2: .* runs and fetches nothing"),
        ("m.jsonl", '{"path": "a.wav"}\n{"path"', "m.jsonl:2: not a JSON object"),
    ],
)
def test_read_data_directory_reports_invalid_row_with_line(write_manifest, name, text, message):
    with pytest.raises(InputError, match=message):
        read_data_directory(write_manifest(name, text))


def test_make_paths_absolute_rejects_path_that_parses_as_pipe(write_manifest):
    problems = []
    directory = make_paths_absolute(read_data_directory(write_manifest("m.csv", "path\nx; touch ran |//")), problems)
    assert "cannot be listed" in problems[0]
    assert not any(str(source).endswith("|") for source in directory.recordings.values())


def test_name_sets_strips_manifest_suffix():
    assert list(name_sets(DataOptions(test=(Path("a/eval.csv"),)))) == ["test_sets/eval"]


def test_subset_data_dir_keeps_manifest_segments(write_manifest, call):
    path = write_manifest("m.csv", "path,offset,duration,label\na.wav,1,2,en\nb.wav,0,2,de")
    call("utils/subset_data_dir.py", "--languages", "en", path, "subset")
    assert Path("subset/segments").read_text() == "a a 1 3\n"


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        *((f"{start},{end}", "1,3", (1, 3)) for start in ("offset", "start", "begin") for end in ("end", "stop")),
        *((f"{start},duration", "1,3", (1, 4)) for start in ("offset", "Start Time", "begin")),
        ("onset,offset", "1,3", (1, 3)),
        ("stop", "3", (0, 3)),
        ("start,end", "00:00:01,1:02:03.5", (1, 3723.5)),
        ("start,end", '01:30,"00:01:31,250"', (90, 91.25)),
        ("start_ms,duration_ms", "500,1500", (0.5, 2)),
        ("start_time_s,end_time_s", "1,3", (1, 3)),
        ("segment_start,segment_end", "1,3", (1, 3)),
        ("start_sample,end_sample", "4000,16000", (0.5, 2)),
        ("ID,duration,start,stop", "x,9.1,8000,24000", (1, 3)),
        ("ID,duration,start,stop", "x,1000,0,1000", (0, 1000)),
        ("ID,start,stop", "x,1,3", (1, 3)),
    ],
)
def test_read_manifest_reads_span_in_any_notation(write_manifest, headings, cells, expected):
    soundfile.write("corpus/clips/a.wav", np.zeros(80), 8000)
    (segment,) = read_data_directory(write_manifest("m.csv", f"wav,{headings}\na.wav,{cells}\n")).segments.values()
    assert (segment.start, segment.end) == expected


def test_read_manifest_treats_nemo_placeholder_as_no_label(write_manifest):
    directory = read_data_directory(
        write_manifest("m.json", format_json_lines({"audio_filepath": "a.wav", "label": "infer"}))
    )
    assert (directory.utterances, directory.utt2lang) == (["a"], {})


def test_read_manifest_rows_is_lazy_and_keeps_all_columns(write_manifest):
    path = write_manifest("m.csv", 'Title\n\npath,mood\na.wav,"one\ntwo"\n' + "b.wav,calm\n" * 5000)
    path.write_bytes(path.read_bytes() + b"caf\xe9.wav\n")
    rows = read_manifest_rows(path)
    assert next(rows) == (4, ("path", "mood"), ["a.wav", "one\ntwo"], "", {}, None)
    assert next(rows).line == 6
    with pytest.raises(InputError, match=r"m.csv:5006: not UTF-8 text; save"):
        list(rows)


@pytest.mark.parametrize("parent", ["", "data/"])
def test_read_data_directory_reads_metadata_of_each_split(tmp_path, parent):
    for name in ["train/a.wav", "test/a.wav", "validation/fr/jo/a.wav"]:
        (tmp_path / parent / name).parent.mkdir(parents=True)
        (tmp_path / parent / name).touch()
    (tmp_path / parent / "train/metadata.csv").write_text("file_name,language\na.wav,de\n")
    (tmp_path / parent / "test/metadata.jsonl").write_text(format_json_lines({"file_name": "a.wav", "language": "en"}))
    directory, prefix = read_data_directory(tmp_path), parent.replace("/", "-")
    assert directory.utt2lang == {
        f"{prefix}test-a": "en",
        f"{prefix}train-a": "de",
        f"{prefix}validation-fr-jo-a": "fr",
    }
    assert list(directory.speakers.values()) == ["jo"]
    assert all(Path(source.path).is_file() for source in directory.recordings.values())
