"""Key tables: their columns, and the files that their ids denote."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pylbv.base.delimited import HEADER_SEARCH_LINES, UTTERANCE_HEADINGS, TableRow, find_column, read_table_rows
from pylbv.data.readers.discovery import is_audio_name
from pylbv.errors import InputError, format_truncated_list

DEFAULT_COLUMNS = {"utterance": 0, "language": 1}


def read_key_rows(
    path: Path, headings: Mapping[str, Sequence[str]], options: Mapping[str, str | None]
) -> tuple[dict[str, int] | None, list[TableRow], str]:
    """Return each role's column index, the data rows and the delimiter of the key `path`.

    `options[f"{role}_column"]` selects a column by heading or by number from 1; otherwise it has one of
    `headings[role]`. The indices are None if there is neither a header nor an option.
    """
    chosen = {name.removesuffix("_column"): text for name, text in options.items() if text}
    numbered = {role: int(text) - 1 for role, text in chosen.items() if re.fullmatch("[1-9][0-9]{0,3}", text)}
    named = {role: [text] for role, text in chosen.items() if role not in numbered}
    required, headings = {"language", *named}, {**headings, **named}
    rows, delimiter = read_table_rows(path, [*headings["utterance"], *headings["language"]])
    for index, row in enumerate(rows[:HEADER_SEARCH_LINES]):
        indices = {role: find_column(row.cells, known) for role, known in headings.items()}
        found = {role: column for role, column in indices.items() if column is not None}
        columns = found | numbered
        if found.keys() & {"utterance", *required} and columns.keys() >= required:
            columns, rows = {"utterance": int(columns["language"] == 0)} | columns, rows[index + 1 :]
            break
    else:
        if named or find_column(rows[0].cells, UTTERANCE_HEADINGS) is not None:
            raise InputError(
                f"{path}:{rows[0].line}: cannot find the requested columns among "
                f"{format_truncated_list(rows[0].cells, 20)}; "
                f"give {format_truncated_list(f'--{role}-column' for role in sorted(required))} one of these headings, "
                "or a number"
            )
        if not numbered:
            return None, rows, delimiter
        columns = DEFAULT_COLUMNS | numbered
    for role, column in numbered.items():
        if rows and not any(row.cells[column:] for row in rows):
            raise InputError(f"{path}: no {role} in column {column + 1}; choose another with --{role}-column")
    return columns, rows, delimiter


def select_cells(row: TableRow, columns: Mapping[str, int]) -> dict[str, str]:
    """Return the non-empty cells of `row` by role, given each role's index in `columns`."""
    return {role: row.cells[index] for role, index in columns.items() if index < len(row.cells) and row.cells[index]}


def strip_directories(segment: str) -> str:
    """Return the last path component of `segment`."""
    return segment.replace("\\", "/").rpartition("/")[2]


def normalise_file_name(name: str) -> str:
    """Return `name` case-folded and without an audio suffix."""
    return (name.rpartition(".")[0] if is_audio_name(name) else name).casefold()


def match_scored_ids(key_ids: Collection[str], scored_ids: Collection[str]) -> dict[str, str]:
    """Map each unscored one of `key_ids` to the one of `scored_ids` that denotes the same file, if unambiguous."""
    candidates: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for segment in set(key_ids).difference(scored_ids):
        candidates[normalise_file_name(strip_directories(segment))][0].append(segment)
    for utterance in set(scored_ids).difference(key_ids):
        candidates[normalise_file_name(utterance)][1].append(utterance)
    return {listed[0]: scored[0] for listed, scored in candidates.values() if len(listed) == len(scored) == 1}
