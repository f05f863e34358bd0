"""Kaldi text tables such as utt2lang and wav.scp: a key, whitespace, and the rest of the line."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pylbv.base.files import write_text
from pylbv.errors import InputError, format_truncated_list

WHITESPACE = " \t\r\f\v"  # as in Kaldi, other Unicode spaces belong to the key
_SEPARATOR = re.compile(f"[{WHITESPACE}]+")


class Row(NamedTuple):
    """The value of a key, and its line number."""

    value: str
    line: int


def read_lines(path: Path | str, stream: BinaryIO | None = None) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `path`, or of `stream` if given, with universal newlines and no BOM."""
    line_count = 0
    with io.TextIOWrapper(stream or Path(path).open("rb"), encoding="utf-8-sig") as file:
        try:
            for line in file:
                line_count += 1
                yield line
        except UnicodeDecodeError as error:
            number = line_count + error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}:{number}: not UTF-8 text; save the file as UTF-8") from None


def read_text(path: Path) -> str:
    """Return the text of the UTF-8 file `path`."""
    return "".join(read_lines(path))


def decode_text(data: bytes, origin: Path | str) -> str:
    """Decode `data` as UTF-8, naming `origin` in errors."""
    return "".join(read_lines(origin, io.BytesIO(data)))


def read_numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number (from 1) and stripped text of each non-blank line of `path`."""
    return _enumerate_lines(read_text(path))


def _enumerate_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = (line.strip(WHITESPACE) for line in text.split("\n"))
    return ((number, line) for number, line in enumerate(lines, 1) if line)


def split_key(line: str) -> tuple[str, str]:
    """Return the first word of `line` and the remainder."""
    key, *rest = _SEPARATOR.split(line, maxsplit=1)
    return key, rest[0] if rest else ""


def parse_rows(text: str, path: Path | str, problems: list[str]) -> dict[str, Row]:
    """Return the valid rows of `text` in byte order of their keys, and append the errors, at `path`, to `problems`."""
    rows: dict[str, Row] = {}
    for number, line in _enumerate_lines(text):
        key, value = split_key(line)
        if "\0" in line or key.startswith("\ufeff"):
            problems.append(f"{path}:{number}: the line has a NUL or a byte order mark; save it as UTF-8 without them")
        elif not value:
            problems.append(f"{path}:{number}: nothing follows '{key}'; add a space and its value, or remove the line")
        elif rows.setdefault(key, Row(value, number)).value != value:
            first = f"'{rows[key].value}' on line {rows[key].line}"
            problems.append(f"{path}:{number}: '{key}' is '{value}' here but {first}; keep one line")
    return dict(sorted(rows.items()))


def read_table(path: Path) -> dict[str, str]:
    """Return the value of each key of `path`, in byte order of the keys."""
    problems: list[str] = []
    rows = parse_rows(read_text(path), path, problems)
    if problems:
        raise InputError("\n".join(problems))
    return {key: row.value for key, row in rows.items()}


def read_keys(path: Path) -> list[str]:
    """Return the distinct first words of the lines of `path`, sorted."""
    return sorted({split_key(line)[0] for _, line in read_numbered_lines(path)})


def format_list(names: Iterable[str]) -> str:
    """Return `names`, one on each line."""
    return "".join(f"{name}\n" for name in names)


def format_table(table: Mapping[str, object]) -> str:
    """Return the lines of `table`, sorted by key."""
    return "".join(f"{key} {table[key]}\n" for key in sorted(table))


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Write `table` to `path`, sorted by key."""
    write_text(path, format_table(table))


def merge_tables(parts: Iterable[Path], path: Path) -> None:
    """Write the union of the tables `parts`, whose keys must be distinct, to `path`."""
    merged: dict[str, str] = {}
    for part in parts:
        table = read_table(part)
        repeated = sorted(merged.keys() & table.keys())
        if repeated:
            raise InputError(
                f"{part} repeats {format_truncated_list(repeated)} from an earlier table; "
                "give each utterance a unique id"
            )
        merged |= table
    write_table(path, merged)
