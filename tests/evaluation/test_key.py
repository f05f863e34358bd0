import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylbv.errors import InputError
from pylbv.evaluation.key import Key, KeyColumns, convert_to_conditions, read_key

LANGUAGES = {"u1": "de", "u2": "en"}
DURATIONS = {"u1": "30", "u2": "3"}


def read_key_text(directory, text, **columns):
    (directory / "key").write_bytes(text.encode())
    return read_key(directory / "key", KeyColumns(**columns))


@pytest.mark.parametrize(
    "text",
    [
        "u2\ten\r\n\r\nu1 de\r\n",
        "u1,de\nu2,en\n",
        'title,id,lang\n# 1 hit,u1,de\n"a;b",u2,en\n',
        "utt lang\nu1 de\nu2 en\n",
        "The key;\n\nLanguage;Segment ID\nde;u1\nen;u2\n",
        "clip,label\nu1,de\nu2,en\nu1,de\n",
    ],
)
def test_read_key_accepts_spreadsheet_variants(tmp_path, text):
    assert read_key_text(tmp_path, text) == Key(LANGUAGES)


def test_read_key_accepts_lre17_format(tmp_path):
    text = "segmentid\tlanguage_code\tdata_source\tspeech_duration\nu1\tde\tmls14\t30\nu2\ten\tvast\t3\n"
    assert read_key_text(tmp_path, text) == Key(LANGUAGES, {}, DURATIONS)
    assert read_key_text(tmp_path, text, duration_column="Data source").conditions == {"u1": "mls14", "u2": "vast"}


def test_read_key_selects_columns_by_number(tmp_path):
    key = read_key_text(
        tmp_path, "# made up\nu1,ann,de,30\nu2,bo,en,3\n", speaker_column="2", language_column="3", duration_column="4"
    )
    assert key == Key(LANGUAGES, {"u1": "ann", "u2": "bo"}, DURATIONS)


def test_read_key_accepts_data_directory(tmp_path):
    for name, text in {
        "utt2lang": "u1 de\nu2 en\n",
        "utt2spk": "u1 a\nu2 a\n",
        "30sec": "u1\n",
        "3sec": "u2\n",
    }.items():
        (tmp_path / name).write_text(text)
    assert read_key(tmp_path, KeyColumns()) == Key(LANGUAGES, {"u1": "a", "u2": "a"}, DURATIONS)


@pytest.mark.parametrize(
    ("durations", "conditions"),
    [("30.0 30s 5 1E+00", "30 30 5 1"), ("0 2.9 5.6 17.2 17,4 600", "3 3 10 10 30 30"), ("short long", "short long")],
)
def test_convert_to_conditions_rounds_only_measured_durations(durations, conditions):
    assert list(convert_to_conditions(dict(enumerate(durations.split())), "key").values()) == conditions.split()


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("id,tongue\nu1,de\n", {}, "among id, tongue; give --language-column"),
        ("id,lang\nu1,de\n", {"speaker_column": "who"}, "--speaker-column"),
        ("id,lang\nu1,de\nu2,\n", {}, ":3: no language in column 2"),
        ('id,lang,text\nu1,de,"a\nu2,en,b"\n', {}, ":2: a quote is not closed"),
        ("id,lang\nu1,de\nu1,en\n", {}, ":3: 'u1' has language 'en' here but 'de' above"),
        ("id,lang,dur\nu1,de,3\nu2,en,n/a\n", {}, "'n/a' is not a duration"),
        ("id,lang\nu1,de\n", {"duration_column": "7"}, "no duration in column 7"),
    ],
)
def test_read_key_rejects_invalid_table(tmp_path, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_key_text(tmp_path, text, **columns)


def read_piped_key(text):
    read_end, write_end = os.pipe()
    with open(read_end, "rb"):  # noqa: PTH123
        os.write(write_end, text.encode())
        os.close(write_end)
        return read_key(Path(f"/dev/fd/{read_end}"), KeyColumns(), ["u1", "u2", "u3"])


def test_read_key_reads_pipe_once():
    assert read_piped_key("u1 de\nu2 Swiss German\n") == Key({"u1": "de", "u2": "Swiss German"})
    with pytest.raises(InputError, match=":3: no language in column 2"):
        read_piped_key("id,lang\nu1,de\nu2,\n")


TOKENS = [*'\t,; "#\n\n\r\0', "id", "lang", "dur", "de", "u1", "3", "2.5", "²", "id,lang,dur\n", "u2,en,"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(tokens=st.lists(st.sampled_from(TOKENS), max_size=25), column=st.sampled_from([None, "0", "1", "3", "de", "?"]))
def test_read_key_returns_key_or_input_error_for_any_text(tmp_path_factory, tokens, column):
    with contextlib.suppress(InputError):
        key = read_key_text(tmp_path_factory.getbasetemp(), "".join(tokens), language_column=column)
        assert all(utterance and language for utterance, language in key.languages.items())
        assert key.conditions.keys() <= key.languages.keys()


def test_read_key_matches_ids_of_same_file_unless_ambiguous(tmp_path):
    listed = ["test/30/A.sph", "b", "de/c.wav", "en/c.wav", "x/d.wav", "e.sph", "e.flac"]
    (tmp_path / "key").write_text("".join(f"{segment} de\n" for segment in listed))
    key = read_key(tmp_path / "key", KeyColumns(), ["a", "b.flac", "c", "y/d.wav", "e"])
    assert sorted(key.languages) == sorted(["a", "b.flac", *listed[2:]])
