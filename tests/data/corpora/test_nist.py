import json

import numpy as np
import pytest
import soundfile

from pylbv.audio.recording import Recording
from pylbv.base.program import run_command
from pylbv.base.tables import read_table
from pylbv.cli.score import Score
from pylbv.data.corpora.nist import prepare_nist
from pylbv.data.corpora.options import NistColumns
from pylbv.data.languages.names import find_standard_name, match_languages
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.scores import ScoreTable, write_scores
from pylbv.data.readers.utterances import read_channel
from pylbv.errors import InputError

KEY = [
    ["segmentid", "language", "seconds"],
    ["one", "Punjabi", "30"],
    ["two", "ara-acm", "3"],
    ["three", "Elvish", "3"],
]
LABELS = {"one": "panjabi", "three": "elvish", "two": "arabic_iraqi"}


@pytest.fixture
def audio(tmp_path):
    """Write a synthetic corpus. Every sample of a file's first channel is 100, and of its second 200."""
    for name, channels in {"30/one.sph": 1, "3/deep er/two.SPH": 1, "three.Sph": 1, "call.sph": 2}.items():
        path = tmp_path / "audio" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.tile(np.int16([100, 200][:channels]), (8000, 1)), 8000, format="NIST")
    return tmp_path / "audio"


@pytest.fixture
def prepare_from_key(tmp_path, audio):
    """Return a function that prepares `audio` with the given key text and columns, and returns the directory."""

    def run(key, **columns):
        (tmp_path / "key").write_bytes(key.encode())
        options = NistColumns(**{f"{role}_column": column for role, column in columns.items()})
        prepare_nist(tmp_path / "key", audio, tmp_path / "data", options)
        return tmp_path / "data"

    return run


def read_first_samples(data_directory):
    """Return the value of each utterance's first sample."""
    directory = read_data_directory(data_directory)
    values = {}
    for name in directory.utterances:
        with Recording(directory.recordings[directory.get_recording_id(name)]) as recording:
            values[name] = round(float(next(read_channel(recording, 8000, directory.segments.get(name)))[0]))
    return values


@pytest.mark.parametrize("separator", [",", "\t", ";", "  ", " , "])
@pytest.mark.parametrize("header", ["uncommented", "commented", "none"])
def test_prepare_nist_accepts_any_separator_and_header(prepare_from_key, separator, header):
    headings, *lines = (separator.join(row) for row in KEY)
    header_lines = {"uncommented": [headings], "commented": ["# " + headings], "none": []}[header]
    key = "\ufeff" + "\r\n".join(["# a comment", *header_lines, *lines[:2], "", "#" + lines[0], lines[2]])
    data_directory = prepare_from_key(key, duration="Seconds" if header == "uncommented" else "3")
    assert read_table(data_directory / "utt2lang") == LABELS
    assert read_table(data_directory / "utt2spk") == {name: name for name in LABELS}
    assert (data_directory / "30sec").read_text() == "one\n"
    assert (data_directory / "3sec").read_text() == "three\ntwo\n"
    assert read_first_samples(data_directory) == dict.fromkeys(LABELS, 100)


def test_prepare_nist_data_script_accepts_named_columns_and_writes_absolute_paths(run_program, tmp_path, audio):
    (tmp_path / "key").write_text("who\ttongue\tfile\nann lee\tenglish.indian\tone\n\tEnglish American\ttwo\n")
    columns = ["--utterance-column=file", "--language-column=tongue", "--speaker-column=who"]
    run_program("local/prepare_nist_data.py", *columns, "key", "audio", "data", cwd=tmp_path)
    assert read_table(tmp_path / "data/utt2lang") == {"one": "english.indian", "two": "english_american"}
    assert read_table(tmp_path / "data/utt2spk") == {"one": "ann_lee", "two": "two"}
    assert read_first_samples(tmp_path / "data") == {"one": 100, "two": 100}


def test_prepare_nist_writes_an_utterance_per_channel(prepare_from_key, caplog):
    data_directory = prepare_from_key("call,thai,A\ncall,lao,2\none,thai,X\ntwo,lao,b\n", channel="3")
    assert read_first_samples(data_directory) == {"call-a": 100, "call-b": 200, "one": 100, "two": 100}
    assert read_table(data_directory / "utt2lang")["call-b"] == "lao"
    assert "second channel of two" in caplog.text


def test_prepare_nist_removes_stale_tables_on_rerun(prepare_from_key, caplog):
    assert read_first_samples(prepare_from_key("call,thai,b,10\n", channel="3", duration="4")) == {"call": 200}
    data_directory = prepare_from_key("call,thai\ncall,Thai\n")
    assert sorted(path.name for path in data_directory.glob("[!.]*")) == ["spk2utt", "utt2lang", "utt2spk", "wav.scp"]
    assert "first channel that has speech is used for call" in caplog.text


def test_prepare_nist_does_not_overwrite_user_directory(prepare_from_key, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/utt2lang").write_text("mine thai\n")
    with pytest.raises(InputError, match="exists and is not"):
        prepare_from_key("one,thai\n")
    assert (tmp_path / "data/utt2lang").read_text() == "mine thai\n"


def test_prepare_nist_reports_all_problems_and_writes_nothing(prepare_from_key, audio, tmp_path):
    (audio / "junk.sph").write_text("not audio")
    (audio / "30/three.sph").write_bytes((audio / "three.Sph").read_bytes())
    key = "one,thai,30,a\none,lao,30,a\ntwo,,3,a\nlost,lao,3,a\ncall,lao,12.7,0\njunk,lao,3,a\nthree,lao,3,a\n"
    with pytest.raises(InputError) as error:
        prepare_from_key(key, duration="3", channel="4")
    for fragment in [
        "disagrees about 'one' (line 2)",
        "no language for 'two' (line 3)",
        "for 'lost' (line 4)",
        "duration: '12.7' (line 5)",
        "channel: '0' (line 5)",
        "junk.sph' (line 6)",
        "three.Sph' (line 7)",
    ]:
        assert fragment in str(error.value)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("key", "columns", "message"),
    [
        ("file,tongue\none,thai\n", {"language": "lang"}, ":1: cannot find the requested columns among file, tongue"),
        ("one,thai\n", {"duration": "3"}, "no duration in column 3"),
        ("one,thai\n", {"utterance": "2"}, "one column"),
        ("one English American\ntwo thai\nthree lao\n", {}, "not 2 columns at 'one'"),
        ("segmentid,language\n", {}, "lists no segments"),
    ],
)
def test_prepare_nist_rejects_missing_or_ambiguous_columns(prepare_from_key, key, columns, message):
    with pytest.raises(InputError, match=message):
        prepare_from_key(key, **columns)


LRE17 = """segmentid\tlanguage_code\tdata_source\tspeech_duration
one.sph\tara-acm\tMLS14\t30
two.sph\tzho-nan\tMLS14\t3
three.flac\tzho-nan\tVAST\t
"""


@pytest.mark.parametrize("suffixes", [True, False])
def test_prepare_nist_and_score_accept_the_same_lre17_key(prepare_from_key, audio, tmp_path, capsys, suffixes):
    soundfile.write(audio / "three.flac", np.full(8000, 300, np.int16), 8000)
    data_directory = prepare_from_key(LRE17, duration="speech_duration")
    assert read_first_samples(data_directory) == {"one.sph": 100, "two.sph": 100, "three.flac": 300}
    assert [(data_directory / name).read_text() for name in ("3sec", "30sec")] == ["two.sph\n", "one.sph\n"]
    labels = read_table(data_directory / "utt2lang")
    ids = [key if suffixes else key.partition(".")[0] for key in labels]
    scores = np.array([[1, 0], [1, 0], [0, 1]], np.float32)  # three.flac is the only error
    write_scores(tmp_path / "scores", ScoreTable(ids, sorted(set(labels.values())), scores))
    capsys.readouterr()
    assert run_command(Score, ["--json", str(tmp_path / "scores"), str(tmp_path / "key")], "score") == 0
    accuracies = {condition: metrics["accuracy"] for condition, metrics in json.loads(capsys.readouterr().out).items()}
    assert accuracies == pytest.approx({"all": 2 / 3, "30": 1, "3": 1})


@pytest.mark.parametrize(
    ("key", "columns", "expected_samples"),
    [
        ("CALL Hindi 4021 B2 30 x F\n", {"channel": "4", "duration": "5"}, {"CALL": 200}),  # 2003
        ("lid05e1/test/30/one.sph Hindi\n", {}, {"one.sph": 100}),  # 2005
        ("#segment language a b c duration\none Hindi - - - 30\n", {"duration": "6"}, {"one": 100}),  # 2007
        ("language_code\tsegmentid\tfile_duration\nhin\tone.sph\t612.4\n", {}, {"one.sph": 100}),  # 2017's training
        ("subject_id\tfile_name\tlanguage_code\n17\tone\thin\n", {"speaker": "subject_id"}, {"one": 100}),  # 2022
        ("converted.sph,hindi\n", {}, {"converted.sph": 300}),
    ],
)
def test_prepare_nist_reads_keys_of_other_years(prepare_from_key, audio, key, columns, expected_samples):
    for name in ("converted.wav", "one.wav"):
        soundfile.write(audio / name, np.full(8000, 300, np.int16), 8000)
    data_directory = prepare_from_key(key, **columns)
    assert read_first_samples(data_directory) == expected_samples
    assert read_table(data_directory / "utt2lang") == dict.fromkeys(expected_samples, "hindi")


@pytest.mark.parametrize(
    "codes",
    [
        "ara-arz ara-acm ara-apc ara-ary ara-arb zho-yue zho-cmn zho-cdo zho-wuu eng-gbr eng-usg eng-sas fre-waf "
        "fre-hat qsl-pol qsl-rus spa-car spa-eur spa-lac por-brz zho-nan",
        "afr-afr ara-aeb ara-arq ara-ayl eng-ens eng-iaf fra-ntf nbl-nbl orm-orm tir-tir tso-tso ven-ven "
        "xho-xho zul-zul",
    ],
)
def test_match_languages_maps_nist_codes_to_standard_names(codes):
    labels = {code: find_standard_name(code) for code in codes.split()}
    assert len(set(labels.values()) - {None}) == len(labels)
    assert match_languages(labels, list(labels.values())) == labels
