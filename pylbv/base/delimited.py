"""The reader of delimited tables (manifests, keys and scores), with tabs, semicolons, commas, bars or whitespace."""

import csv
import gzip
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from pylbv.base.files import replace_atomically
from pylbv.base.tables import read_lines
from pylbv.errors import InputError

log = logging.getLogger(__name__)

UTTERANCE_HEADINGS = ["segmentid", "segid", "segment", "utteranceid", "utterance", "uttid", "utt", "id"]
UTTERANCE_HEADINGS += ["filename", "file", "key"]
LANGUAGE_HEADINGS = ["language_code", "language", "lang", "true_language", "language_id", "lang_id", "source_lang"]
LANGUAGE_HEADINGS += ["label", "dialect", "locale"]
SPEAKER_HEADINGS = ["speaker_id", "speaker", "spk", "spk_id", "subject_id", "client_id"]
HEADER_SEARCH_LINES = 50
_DELIMITERS = "\t;,|"
_MAX_CELL_CHARACTERS = 2**31 - 1  # the csv module's default is too low for transcripts of long recordings
_MAX_WRAPPED_LINES = 100  # of a tab-separated row that also has a stray quote
_FILE_NAME = re.compile(r'^\s*+("?).*\S\.[a-z]\w{1,4}\1\s*$', re.IGNORECASE)  # a lone quote closes a wrapped cell
_TAB_RECORD = re.compile(r'(?:(?:^|\t)(?:"(?:[^"\t]|"")*+"(?![^\t\n])|[^\t\n]*))+')  # quotes protect newlines, not tabs
_FORMULA = re.compile(r"\s*([=+@]|-(?![0-9.]*([eE][+-]?[0-9]+)?$))")  # a negative number is not a formula
_UNSUPPORTED_FORMATS = {  # by the end of the file name
    r"\.arrow$": "an Arrow table; export it with Dataset.to_parquet",
    r"\.(xlsx?|ods)$": "a spreadsheet; save it as CSV in UTF-8",
}


class TableRow(NamedTuple):
    """A record of a delimited table."""

    line: int  # where the record starts, from 1
    cells: list[str]  # stripped, and without trailing empty cells
    error: str = ""  # why the record cannot be parsed


def find_unsupported_format(path: Path) -> str | None:
    """Return an error message if the name of `path` is that of a table or corpus format that has no reader."""
    formats = (text for pattern, text in _UNSUPPORTED_FORMATS.items() if re.search(pattern, path.name.lower()))
    return next((f"{path}: unsupported format: {text}" for text in formats), None)


def read_table_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `path`, which is gzipped if its name ends in .gz."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            yield from read_lines(path, cast(BinaryIO, file))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: it is damaged or not gzipped ({error}); restore it") from None


def open_table(
    path: Path, headings: Sequence[str], *, has_header: bool = False, is_quiet: bool = False
) -> tuple[Iterator[TableRow], str]:
    """Return a lazy iterator of the rows of `path`, without blank rows and comments, and their delimiter.

    The delimiter is the one that separates any of `headings` from other cells. Failing that, a table that
    `has_header` has one column, and any other uses the delimiter that most lines contain, or else whitespace (" ").
    A comment that may be a row is logged, unless `is_quiet`.
    """
    message = find_unsupported_format(path)
    if message:
        raise InputError(message)
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    lines, lookahead = tee(read_table_lines(path))
    first_lines = list(islice(filter(str.strip, lookahead), HEADER_SEARCH_LINES))
    headers = [
        (row.line, -len(row.cells), delimiter)
        for delimiter in _DELIMITERS
        for row in _parse_rows(first_lines, delimiter, headings)
        if row.cells[1:] or delimiter in first_lines[row.line - 1]
        if find_column([cell for cell in row.cells if set(cell).isdisjoint(_DELIMITERS)], headings) is not None
    ]
    data_lines = [line.strip() for line in first_lines if not line.startswith("# ")]
    frequent = (mark for mark in _DELIMITERS if 2 * sum(mark in line for line in data_lines) > len(data_lines))
    delimiter = min(headers)[2] if headers else "\t" if has_header else next(frequent, " ")
    # Without `chain`, the parser would copy the tee, whose original would then retain every line.
    return _parse_rows(chain(lines), delimiter, headings, None if is_quiet else path), delimiter


def read_table_rows(path: Path, headings: Sequence[str] = UTTERANCE_HEADINGS) -> tuple[list[TableRow], str]:
    """Return all rows of `path` and their delimiter, as `open_table` does, but raise InputError for an invalid row."""
    iterator, delimiter = open_table(path, headings)
    rows = list(iterator)
    if not rows:
        raise InputError(f"{path} is empty; give a table with a line for each utterance")
    for row in rows:
        if row.error:
            raise InputError(f"{path}:{row.line}: {row.error}")
    return rows, delimiter


def _parse_rows(
    source: Iterable[str], delimiter: str, headings: Sequence[str], path: Path | None = None
) -> Iterator[TableRow]:
    """Parse the lines of `source`. Comments that may be rows are logged if `path` is given."""
    [lines] = tee((line.replace("\t", " ").lstrip(" ") for line in source) if delimiter == " " else source, 1)
    number = width = 0
    for line in lines:
        if '"' not in line and delimiter != " ":
            cells, line_count, error = line.split(delimiter), 1, ""
        else:
            cells, line_count, error = _parse_record(line, lines, delimiter, width)
            next(islice(lines, line_count - 1, line_count - 1), None)
        cells, start, number = list(map(str.strip, cells)), number + 1, number + line_count
        if line.lstrip().startswith(("# ", "#\n")) and _is_comment(cells, delimiter, width, headings):
            if path and delimiter != " " and any(cells[1:]):
                log.warning("%s:%d: skipped as a comment; if it is a row, quote its first cell", path, start)
        elif any(cells):
            width = len(cells)
            while not cells[-1]:
                cells.pop()
            yield TableRow(start, cells, error)


def _parse_record(line: str, lines: Iterator[str], delimiter: str, width: int) -> tuple[list[str], int, str]:
    """Return the cells, line count and error of the record that starts with `line` and may continue in `lines`.

    A stray quote never consumes later rows. Between tabs it is text, as in Common Voice; elsewhere it is an error.
    """

    def peek_lines(count: int | None = None) -> Iterator[str]:
        return islice(chain([line], *tee(lines, 1)), count)

    with suppress(csv.Error):
        reader = csv.reader(peek_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
        cells = next(reader)
        if reader.line_num == 1 or not _are_separate_rows(peek_lines(reader.line_num), delimiter, width):
            return cells, reader.line_num, ""
    if delimiter == "\t":
        text = next(_TAB_RECORD.finditer("".join(peek_lines(_MAX_WRAPPED_LINES))))[0]
        text = line.rstrip("\n") if _are_separate_rows(text.split("\n"), delimiter, width) else text
        return [re.sub(r'(?s)^"(.*)"$', r"\1", cell) for cell in text.split("\t")], text.count("\n") + 1, ""
    cells = next(csv.reader([line.rstrip("\n") + "\n"], delimiter=delimiter, skipinitialspace=True))
    return cells, 1, "a quote is not closed on this line; close it" if cells[-1].endswith("\n") else ""


def _are_separate_rows(lines: Iterable[str], delimiter: str, width: int) -> bool:
    """Return whether two of `lines` name a file in the same column or, if none names a file, have `width` cells."""
    rows = [line.split(delimiter) for line in lines]
    columns = [column for cells in rows for column, cell in enumerate(cells) if _FILE_NAME.search(cell)]
    return len(set(columns)) < len(columns) if columns else sum(len(cells) == width for cells in rows) > 1


def _is_comment(cells: list[str], delimiter: str, width: int, headings: Sequence[str]) -> bool:
    """Return whether `cells`, which start with '# ', are neither a header nor a row of `width` cells or with a file."""
    is_row = len(cells) == width > 1 or any(map(_FILE_NAME.search, cells))
    return delimiter == " " or not (is_row or find_column(cells, headings) is not None)


def find_column(cells: Sequence[str], headings: Iterable[str]) -> int | None:
    """Return the index in `cells` of the first of `headings` that is present, ignoring case and punctuation."""
    names = list(map(normalise_heading, cells))
    return next((names.index(heading) for heading in map(normalise_heading, headings) if heading in names), None)


def normalise_heading(heading: str) -> str:
    """Return the letters and digits of `heading`, case-folded."""
    return re.sub(r"[\W_]", "", heading.casefold())


def find_modal_width(rows: Sequence[TableRow]) -> int:
    """Return the most frequent cell count of `rows`. Later rows win a tie, since titles come first."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def escape_formulas(rows: Iterable[Sequence[str]]) -> Iterator[list[str]]:
    """Prefix an apostrophe to each cell of `rows` that a spreadsheet would evaluate. Not for Kaldi or NIST formats."""
    return ([f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows)


def unescape_formula(cell: str) -> str:
    """Return `cell` without any apostrophe that `escape_formulas` has added."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def write_tsv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write `rows` to `path` atomically, separated by tabs."""
    with replace_atomically(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)
