import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylbv.base.specifiers import (
    is_specifier,
    list_read_files,
    list_written_files,
    parse_location,
    parse_rspecifier,
    parse_wspecifier,
)
from pylbv.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ark:a.ark", (False, "a.ark")),
        ("t,ark:-", (False, "-")),
        ("ark,s,cs:copy-feats scp:a.scp ark:- | ", (False, "copy-feats scp:a.scp ark:- |")),
        ("scp,p:my data/1:2,3.scp", (True, "my data/1:2,3.scp")),
    ],
)
def test_parse_rspecifier_returns_type_and_name(text, expected):
    assert parse_rspecifier(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ark:a,b.ark", ("a,b.ark", None, False)),
        ("ark,t:| gzip > a.gz", ("| gzip > a.gz", None, True)),
        ("ark,scp:a,b", ("a", "b", False)),
        ("scp,t,ark:a.scp,a.ark", ("a.ark", "a.scp", True)),
        ("ark,scp:a.ark,-", ("a.ark", "-", False)),
        ("ark,scp:x, y:1/a.ark,z,/a.scp", ("x, y:1/a.ark", "z,/a.scp", False)),
        ("ark,scp:x.ark,y/a.ark,x.ark,y/a.scp", ("x.ark,y/a.ark", "x.ark,y/a.scp", False)),
        ("ark,scp:x,y/a,x,y/b", ("x,y/a", "x,y/b", False)),
    ],
)
def test_parse_wspecifier_returns_files_and_format(text, expected):
    assert parse_wspecifier(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.wav", ("a.wav", None, ())),
        ("take [1] at 10:30.wav", ("take [1] at 10:30.wav", None, ())),
        ("x:1/a b.ark:12", ("x:1/a b.ark", 12, ())),
        ("a.ark:3[5:9]", ("a.ark", 3, ((5, 9),))),
        ("a.ark:3[:,1:3]", ("a.ark", 3, (None, (1, 3)))),
        ("copy-matrix a.ark:3 - |", ("copy-matrix a.ark:3 - |", None, ())),
        ("cat a.mat |[0:1]", ("cat a.mat |", None, ((0, 1),))),
    ],
)
def test_parse_location_returns_name_offset_and_ranges(text, expected):
    assert parse_location(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_rspecifier, "feats.scp", "try 'scp:feats.scp'"),
        (parse_rspecifier, "ark,x:a", "unknown option 'x'"),
        (parse_rspecifier, "ark,scp:a,b", "for writing"),
        (parse_rspecifier, "ark: ", "names no file"),
        (parse_rspecifier, "ark:| cat", "pipe to write to"),
        (parse_wspecifier, "ark:cat |", "pipe to read from"),
        (parse_wspecifier, "scp:a.scp", "no archive"),
        (parse_wspecifier, "ark,scp:a.ark", "two files"),
        (parse_wspecifier, "ark,scp:a,b,c", "two files"),
        (parse_wspecifier, "ark,scp:a,./a", "one file twice"),
        (parse_wspecifier, "ark,scp:a.scp,a.ark", "wrong order"),
        (parse_wspecifier, "ark,scp:-,a.scp", "regular file"),
        (parse_wspecifier, "ark,scp:a\nb.ark,a.scp", "regular file"),
        *((parse_location, f"a.ark:3[{text}]", "range") for text in ["", "3", "9:5", "-1:5", "1:", ":,:,:"]),
    ],
)
def test_parse_functions_reject_invalid_text(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_list_read_and_written_files_resolve_specifiers(tmp_path):
    scp = tmp_path / "a.scp"
    assert list_read_files(f"scp:{scp}") == [scp]
    scp.write_text("a x y.ark:3\nb x y.ark:90[0:1]\nc cat z |\nd one.mat\n")
    assert list_read_files(f"scp:{scp}") == [scp, Path("x y.ark"), Path("one.mat")]
    assert list_read_files("ark:-") == list_written_files("ark:| cat") == []
    assert {scp, Path("x y.ark"), Path("a b.gz")} < set(
        list_read_files(f"ark:zcat 'a b.gz' | paste-feats scp:{scp} ark:- |")
    )
    assert list_written_files("scp,ark:a.scp,a.ark") == [Path("a.ark"), Path("a.scp")]


def test_specifiers_module_does_not_import_numpy():
    check = "import sys, pylbv.base.specifiers; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


FRAGMENTS = st.sampled_from(["ark", "scp", "ark,scp:", "ark:", "t", ".ark", *",:|-[] /\0\n²7", "9" * 5000])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(FRAGMENTS).map("".join))
def test_parse_functions_raise_only_input_error(text):
    for parse in (parse_rspecifier, parse_wspecifier, parse_location, list_written_files):
        with suppress(InputError):
            parse(text)


@pytest.mark.parametrize("text", ["scp:a", "b,ark:a", "ARK:a", "scp, s:a", "ark , s, cs :a"])
def test_is_specifier_accepts_what_parse_rspecifier_accepts(text):
    assert parse_rspecifier(text).name == "a"
    assert is_specifier(text)


@pytest.mark.parametrize("text", ["ark", "ark,a.wav", "bark:a", "data/scp:a"])
def test_is_specifier_rejects_paths(text):
    assert not is_specifier(text)
