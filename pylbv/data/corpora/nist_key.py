"""Read a NIST key, whose columns the user or its header names."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from pylbv.base.delimited import LANGUAGE_HEADINGS, UTTERANCE_HEADINGS, TableRow, find_modal_width
from pylbv.data.corpora.options import NistColumns
from pylbv.data.experiment.conditions import parse_seconds
from pylbv.data.languages.names import find_standard_name
from pylbv.data.readers.discovery import to_token
from pylbv.data.readers.keys import DEFAULT_COLUMNS, read_key_rows, select_cells, strip_directories
from pylbv.errors import InputError, format_truncated_list

# LRE 2009's key also has X, whose meaning is undocumented. Such a segment is kept, with no channel named.
_CHANNELS = {"a": 0, "1": 0, "a1": 0, "b": 1, "2": 1, "b2": 1, "x": None}
_REQUIRED_HEADINGS = {"utterance": UTTERANCE_HEADINGS, "language": LANGUAGE_HEADINGS}  # LRE 2017 leaves others empty


class KeyRow(NamedTuple):
    """A parsed line of a key."""

    segment: str
    language: str
    duration: int | None
    channel: int | None  # from 0
    speaker: str | None


class KeyErrors:
    """The errors of a key, grouped by type: a wrong column invalidates every line, and should give one message."""

    def __init__(self, key: Path) -> None:
        self._key = key
        self._values: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add_error(self, description: str, value: str, line: int, remedy: str) -> None:
        """Record that `value` on `line` has the error `description`."""
        self._values[description, remedy].append(f"'{value}' (line {line})")

    def raise_errors(self) -> None:
        """Raise InputError with a line for each type of error, if there is any."""
        lines = [
            f"{self._key}: {error} {format_truncated_list(values)}; {remedy}"
            for (error, remedy), values in self._values.items()
        ]
        if lines:
            raise InputError("\n".join(lines))


def read_nist_key(path: Path, columns: NistColumns, problems: KeyErrors) -> dict[int, KeyRow]:
    """Return the valid rows of the key `path` by line number, without exact repeats. Errors go to `problems`."""
    indices, table, delimiter = read_key_rows(path, _REQUIRED_HEADINGS, asdict(columns))
    indices = indices or DEFAULT_COLUMNS
    if indices["utterance"] == indices["language"]:
        raise InputError(f"{path}: ids and languages share one column; give --utterance-column and --language-column")
    table = [row for row in table if not row.cells[0].startswith("#")]  # NIST's comment syntax
    if not table:
        raise InputError(f"{path} lists no segments; give a key with one line for each")
    rows: dict[int, KeyRow] = {}
    seen: dict[tuple[str, int], KeyRow] = {}
    width = find_modal_width(table)
    for source in table:
        if delimiter == " " and len(source.cells) != width:  # a space in a name, or an empty cell, shifts the columns
            problems.add_error(
                f"not {width} columns at", source.cells[0], source.line, "separate the columns with tabs"
            )
            continue
        row = _parse_row(source, indices, problems)
        if row:
            earlier = seen.setdefault((row.segment.casefold().removesuffix(".sph"), row.channel or 0), row)
            if earlier is row:
                rows[source.line] = row
            elif earlier != row._replace(segment=earlier.segment):
                remedy = "keep one line, or give --channel-column if they are two sides of a call"
                problems.add_error("an earlier line disagrees about", row.segment, source.line, remedy)
    return rows


def _parse_row(row: TableRow, indices: dict[str, int], problems: KeyErrors) -> KeyRow | None:
    """Parse the key's `row` by the column `indices`, or add its errors to `problems` and return None."""
    cells = select_cells(row, indices)
    errors = [
        (f"no {role} for", row.cells[0], f"fill in column {indices[role] + 1}, or correct --{role}-column")
        for role in _REQUIRED_HEADINGS
        if role not in cells
    ]
    duration, channel = parse_seconds(cells.get("duration", "")), cells.get("channel", "x").lower()
    if "duration" in cells and not (duration and duration.is_integer()):
        errors.append(("not a nominal duration:", cells["duration"], "give whole seconds, or omit --duration-column"))
    if channel not in _CHANNELS:
        errors.append(("not a channel:", cells["channel"], "write a or b, or else 1 or 2"))
    for description, value, remedy in errors:
        problems.add_error(description, value, row.line, remedy)
    if errors:
        return None
    language = cells["language"]  # `language.dialect` keeps its dot, so that dialects can be merged
    label = ("." not in language and find_standard_name(language)) or to_token(language.lower())
    speaker = to_token(cells["speaker"]) if "speaker" in cells else None
    segment = strip_directories(cells["utterance"])
    return KeyRow(segment, label, int(duration) if duration else None, _CHANNELS[channel], speaker)
