from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylbv.base.tables import format_table, parse_rows, read_table, write_table
from pylbv.errors import InputError


@pytest.mark.parametrize("case", ["blank_lines", "bom", "crlf", "no_final_newline", "tabs", "unsorted"])
@pytest.mark.parametrize("name", ["wav.scp", "utt2lang"])
def test_read_table_ignores_formatting(kaldi_case, case, name):
    clean = [tuple(line.split()) for line in (kaldi_case("table_clean") / name).read_text().splitlines()]
    assert list(read_table(kaldi_case(f"table_{case}") / name).items()) == clean


def test_read_table_sorts_keys_in_byte_order(kaldi_case):
    assert list(read_table(kaldi_case("table_locale_order") / "utt2lang")) == ["B-1", "a-1", "c-1"]


@pytest.mark.parametrize("name", ["table_non_ascii/utt2lang", "table_spaces_in_paths/wav.scp"])
def test_write_table_preserves_bytes(kaldi_case, tmp_path, name):
    original = kaldi_case(".") / name
    write_table(tmp_path / "copy", read_table(original))
    assert (tmp_path / "copy").read_bytes().splitlines() == sorted(original.read_bytes().splitlines())


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("duplicate_keys", r"utt2lang:\d: 's1-a' .* on line 1"),
        ("missing_labels", r"utt2lang:\d: nothing follows 's3-a'"),
    ],
)
def test_read_table_reports_key_and_lines(kaldi_case, case, message):
    kaldi_case(f"table_{case}")
    with pytest.raises(InputError, match=message):
        read_table(Path("utt2lang"))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_read_table_rejects_other_encodings(tmp_path, encoding):
    (tmp_path / "table").write_text("a b\n" if "16" in encoding else "é b\n", encoding)
    with pytest.raises(InputError, match=r"table:1: .*UTF-8"):
        read_table(tmp_path / "table")


def test_read_table_rejects_inner_byte_order_mark(tmp_path):
    (tmp_path / "table").write_text("\ufeffa x\r\n\ufeffb y\r\n", "utf-8")
    with pytest.raises(InputError, match=r"table:2: .*byte order mark"):
        read_table(tmp_path / "table")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text("ab \t\n\f\u3000\x85\u2028|#"))
def test_parse_rows_round_trips_through_format_table(text):
    table = {key: row.value for key, row in parse_rows(text, "table", []).items()}
    problems = []
    assert {key: row.value for key, row in parse_rows(format_table(table), "table", problems).items()} == table
    assert not problems


def test_read_table_reads_or_rejects_corrupt_file(kaldi_case, damaged, tmp_path):
    for data in damaged((kaldi_case("table_non_ascii") / "utt2lang").read_bytes(), 300):
        (tmp_path / "table").write_bytes(data)
        try:
            assert all(
                key and value and "\0" not in key + value for key, value in read_table(tmp_path / "table").items()
            )
        except InputError as error:
            assert "table:" in str(error)
