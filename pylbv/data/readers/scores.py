"""Score matrices with named rows and columns, and the archives and text tables that store them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pylbv.base import delimited
from pylbv.base.delimited import UTTERANCE_HEADINGS, TableRow, find_column
from pylbv.base.files import write_text
from pylbv.base.specifiers import is_file_name, is_specifier, parse_rspecifier
from pylbv.base.tables import format_list, read_keys, read_numbered_lines, split_key
from pylbv.errors import InputError, format_truncated_list
from pylbv.kaldi.archives import read_vectors, write_vectors

log = logging.getLogger(__name__)

_MAX_SCORE = float(np.finfo(np.float32).max)  # the limit of an archive
_FAILED_SCORE = re.compile(r"#[A-Z/0]+[!?]?|#+|<?N/?A>?|None|null|NULL")  # as spreadsheets, R and Python write it
_REMARK_HEADINGS = ("remark", "remarks", "note", "notes", "comment", "comments")
_NIST_HEADER, _NIST_ID = re.compile(r"segmentid(\t[A-Za-z][\w.-]*)+\n"), re.compile(r'[^\s"#]+')


@dataclass(frozen=True)
class ScoreTable:
    """A matrix with a row for each utterance and a column for each language."""

    utterances: list[str]
    languages: list[str]
    values: np.ndarray  # (utterances, languages)

    def select(self, utterances: Sequence[str] | None = None, languages: Sequence[str] | None = None) -> ScoreTable:
        """Return the rows `utterances` and the columns `languages`, in that order. None selects all."""
        utterances = self.utterances if utterances is None else utterances
        languages = self.languages if languages is None else languages
        rows = _find_indices(utterances, self.utterances, "utterance")
        columns = _find_indices(languages, self.languages, "language")
        return ScoreTable(list(utterances), list(languages), self.values[np.ix_(rows, columns)])

    def format_rows(self) -> Iterator[list[str]]:
        """Yield the rows of the NIST LRE 2017 format: a header, then each utterance with its scores."""
        yield ["segmentid", *self.languages]
        template = " %.6f" * len(self.languages)
        for utterance, row in zip(self.utterances, self.values, strict=True):
            yield [utterance, *(template % tuple(row.tolist())).split()]


def _find_indices(requested: Sequence[str], available: Sequence[str], kind: str) -> np.ndarray:
    indices = {name: index for index, name in enumerate(available)}
    missing = [name for name in requested if name not in indices]
    if missing:
        listing = format_truncated_list(missing)
        raise InputError(f"no scores for the {kind} {listing}; score every {kind}, or leave these out")
    return np.array([indices[name] for name in requested], dtype=np.intp)


def read_scores(source: str, languages: Path | None = None) -> ScoreTable:
    """Read `source`: an rspecifier, an .ark or .scp file, a directory with a scores.ark, or a text table.

    The file `languages` names the columns. Text with a header needs none, and an archive defaults to the one beside it.
    """
    rspecifier = to_rspecifier(source)
    table = _read_archive(rspecifier, languages) if rspecifier else _read_text_scores(Path(source), languages)
    repeated = format_truncated_list(name for name, count in Counter(table.languages).items() if count > 1)
    if repeated:
        raise InputError(f"{source}: more than one column is named {repeated}; give each language one")
    return table


def to_rspecifier(source: str) -> str | None:
    """Return the rspecifier that `source` denotes, or None for a text table."""
    if is_specifier(source):
        return source
    if source.endswith((".ark", ".scp")):
        return f"{source[-3:]}:{source}"
    return f"ark:{Path(source) / 'scores.ark'}" if Path(source).is_dir() else None


def _read_archive(rspecifier: str, languages: Path | None) -> ScoreTable:
    utterances, values = read_vectors(rspecifier)
    name = parse_rspecifier(rspecifier).name
    languages = languages or (Path(name).parent / "languages" if is_file_name(name) else None)
    if languages is None or not languages.exists():
        location = languages or "a file given with --languages"
        raise InputError(f"{rspecifier}: nothing names its columns; list them, one a line, in {location}")
    names = read_languages(languages)
    if utterances and values.shape[1] != len(names):
        raise InputError(
            f"{rspecifier} has {values.shape[1]} scores an utterance but {languages} names {len(names)} languages; "
            "list one for each column, in their order"
        )
    return ScoreTable(utterances, names, values.reshape(len(utterances), len(names)))


def _read_nist_scores(path: Path) -> ScoreTable | None:
    """Return the table in `path` by NumPy's faster parser, or None unless it is valid and as `write_scores` writes."""
    lines = delimited.read_table_lines(path)
    header = next(lines, "")
    if not _NIST_HEADER.fullmatch(header) or find_column(header.split(), _REMARK_HEADINGS) is not None:
        return None
    rows, names = list(lines), header.split()[1:]
    utterances = [row.partition("\t")[0] for row in rows]
    if rows and len(set(filter(_NIST_ID.fullmatch, utterances))) == len(rows):
        with suppress(ValueError):
            values = np.loadtxt(rows, delimiter="\t", comments=None, converters={0: len}, ndmin=2)[:, 1:]
            if values.shape[1] == len(names) and (np.abs(values) <= _MAX_SCORE).all():
                return ScoreTable(utterances, names, np.ascontiguousarray(values))
    return None


def _read_text_scores(path: Path, language_list: Path | None) -> ScoreTable:
    languages = read_languages(language_list) if language_list else None
    table = _read_nist_scores(path) if path.suffix == ".tsv" and path.is_file() else None  # a pipe can be read once
    if table and languages in (None, table.languages):
        return table
    header, rows = _split_header(path, delimited.read_table_rows(path)[0], is_required=languages is None)
    if rows[0].cells[1:2] == ["["]:
        raise InputError(f"{path} looks like a Kaldi archive; name it as ark:{path}")
    if header is None and languages is None:
        raise InputError(
            f"{path}:{rows[0].line}: no header names the languages; "
            "add one that starts with 'segmentid', or list them in a file and give it with --languages"
        )
    header = header or ["", *(languages or [])]
    id_column = find_column(header, UTTERANCE_HEADINGS) or 0
    columns = [column for column, name in enumerate(header) if name and column != id_column]
    remarks = [column for column in columns if not languages and _is_remark_column(header, rows, column)]
    if remarks:
        headings = format_truncated_list(header[column] for column in remarks)
        log.warning("%s: skipped columns that hold no scores: %s", path, headings)
    table = _parse_table(path, rows, header, id_column, [column for column in columns if column not in remarks])
    if languages is not None and table.languages != languages:
        raise InputError(
            f"{path} has a header ({format_truncated_list(table.languages)}) unlike --languages; omit that option"
        )
    return table


def _is_remark_column(header: list[str], rows: list[TableRow], column: int) -> bool:
    """Return whether `column` is headed as remarks, or has text in some of `rows` and a score in none."""
    if find_column([header[column]], _REMARK_HEADINGS) is not None:
        return True
    cells = (cell for row in rows for cell in row.cells[column : column + 1] if cell)
    is_text = all(_parse_number(cell) is None and not _FAILED_SCORE.fullmatch(cell) for cell in cells)
    return is_text and any(row.cells[column:] for row in rows)


def _split_header(path: Path, rows: list[TableRow], is_required: bool) -> tuple[list[str] | None, list[TableRow]]:
    """Return the header, if any, and the data among `rows`, without the titles above them.

    A language name may parse as a number: `nan` is Min Nan, and languages may be numbered.
    """
    width = delimited.find_modal_width(rows)
    for index, (_, cells, _) in enumerate(rows[: delimited.HEADER_SEARCH_LINES]):
        numbers = [cell for cell in cells[1:] if _parse_number(cell) is not None]
        could_be_names = all(map(str.isalnum, numbers))
        has_id_heading = find_column(cells, UTTERANCE_HEADINGS) is not None
        if len(cells) >= max(width, 2) and has_id_heading and (could_be_names or is_required):
            if rows[index + 1 :]:
                return cells, rows[index + 1 :]
        elif numbers and (len(cells) >= width or not could_be_names):
            previous = rows[index - 1].cells if index else []
            if len(previous) == width - 1 and find_column(previous, UTTERANCE_HEADINGS) is None:
                previous = ["", *previous]  # the utterance column has no heading
            could_be_scores = not could_be_names or (cells[0] and all(map(str.isdigit, cells[1:])))
            if is_required and len(previous) < width and rows[index + 1 :] and not could_be_scores:
                return cells, rows[index + 1 :]
            return (previous if len(previous) > 1 else None), rows[index:]
    raise InputError(f"{path}: found no scores; each line needs an utterance and its numbers")


def _parse_table(path: Path, rows: list[TableRow], header: list[str], id_column: int, columns: list[int]) -> ScoreTable:
    """Return the ids in `id_column` and the numbers in `columns` of `rows`."""
    names = [header[column] for column in columns]
    if not names:
        raise InputError(f"{path}: no column has a language name and scores; fill the header, or give --languages")
    first_lines: dict[str, int] = {}
    for line, cells, _ in rows:
        if not max(id_column, columns[-1]) < len(cells) <= len(header) or not cells[id_column]:
            raise InputError(
                f"{path}:{line}: expected an utterance and {len(names)} scores ({format_truncated_list(names)}) "
                f"but got {sum(map(bool, cells))} non-empty cells; correct or remove the line"
            )
        first_line = first_lines.setdefault(cells[id_column], line)
        if first_line != line:
            raise InputError(f"{path}:{line}: '{cells[id_column]}' is also on line {first_line}; keep one")
    cells = [row.cells[column] for row in rows for column in columns]
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:  # beside decimal points, a comma might group thousands. None becomes NaN.
        has_points = any("." in cell for cell in cells)
        values = np.array([None if has_points and "," in cell else _parse_number(cell) for cell in cells], np.float64)
    for index in np.flatnonzero(~(np.abs(values) <= _MAX_SCORE)):
        raise InputError(
            f"{path}:{rows[index // len(names)].line}: the score for {names[index % len(names)]} is '{cells[index]}'; "
            "write a finite number such as -12.5, below 1e38 in magnitude"
        )
    return ScoreTable(list(first_lines), names, values.reshape(len(rows), len(names)))


def _parse_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def read_languages(path: Path) -> list[str]:
    """Return the names in `path`: one on each line, or a Kaldi symbol table that numbers them from 0 or from 1."""
    lines = [line for _, line in read_numbered_lines(path)]
    names = {number: name for name, number in map(split_key, lines)}
    for first in (0, 1):
        numbers = [str(first + column) for column in range(len(lines))]
        if set(numbers) == set(names):
            return [names[number] for number in numbers]
    return lines


def write_scores(directory: Path, table: ScoreTable, tsv: bool = False) -> None:
    """Write `table` to scores.ark, scores.scp and languages in `directory`, and to scores.tsv if `tsv` is set."""
    if is_specifier(str(directory)):
        raise InputError(f"'{directory}' is a wspecifier; name a directory, for scores.ark, scores.scp and languages")
    write_text(directory / "languages", format_list(table.languages))
    write_vectors(f"ark,scp:{directory / 'scores.ark'},{directory / 'scores.scp'}", table.utterances, table.values)
    if tsv:
        delimited.write_tsv(directory / "scores.tsv", table.format_rows())


def read_external_vectors(source: str) -> ScoreTable:
    """Read `source`, an archive or text with an optional header and Kaldi's brackets. Columns are numbered from 1."""
    rspecifier = to_rspecifier(source)
    if rspecifier:
        utterances, vectors = read_vectors(rspecifier)
        return ScoreTable(utterances, [str(column + 1) for column in range(vectors.shape[1])], vectors)
    rows, _ = delimited.read_table_rows(Path(source))
    rows = [TableRow(line, [cell for cell in cells if cell not in ("[", "]")]) for line, cells, _ in rows]
    _, rows = _split_header(Path(source), rows, is_required=False)
    columns = range(delimited.find_modal_width(rows))
    return _parse_table(Path(source), rows, list(map(str, columns)), 0, list(columns[1:]))


def select_listed_rows(table: ScoreTable, source: str, utterances: Path, allow_missing: bool) -> ScoreTable:
    """Return the rows of `table`, read from `source`, that the file `utterances` lists, sorted by id."""
    requested = set(read_keys(utterances))
    found = requested.intersection(table.utterances)
    missing = sorted(requested - found)
    problem = f"{source} has nothing for {len(missing)} of the {len(requested)} utterances of {utterances}"
    if missing and not found:
        absent, present = format_truncated_list(missing, 3), format_truncated_list(table.utterances, 3)
        raise InputError(f"{problem}, such as {absent}; it has {present}. Use one set of ids")
    if missing:
        problem += f": {format_truncated_list(missing)}"
        if not allow_missing:
            raise InputError(f"{problem}; add them under these ids, or give --allow-missing")
        log.warning("%s", problem)
    return table.select(sorted(found))
