"""Write the rows of a corpus with their annotations, in the format that the output's suffix names."""

import base64
import csv
import gzip
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched, islice
from pathlib import Path
from typing import IO, Any

from pylbv.audio.archives import import_pyarrow, open_parquet
from pylbv.base.delimited import escape_formulas
from pylbv.base.files import is_stream, replace_atomically
from pylbv.data.readers.rows import is_lhotse_record
from pylbv.errors import InputError
from pylbv.recogniser.annotation.corpus import Corpus
from pylbv.recogniser.annotation.labels import Annotation

_SUFFIX = re.compile(r"\.(?:(csv|tsv|json)l?(?:\.gz)?|(parquet))$")
_HEADINGS = [f"lid_{name}" for name in Annotation._fields]
_LABEL_HEADINGS = ("lid_label_probability", "lid_label_status")
_NUMBER_HEADINGS = ("lid_probability", "lid_speech_seconds", "lid_label_probability")
_AUDIO_ROW_GROUP_ROWS, _ROW_GROUP_ROWS = 100, 1000  # Hugging Face's sizes, with and without embedded audio

type Record = dict[str, Any]


class OutputWriter:
    """Writes the rows of `corpus` to `path`. The constructor raises InputError if that will not be possible."""

    def __init__(self, path: Path, corpus: Corpus) -> None:
        match = _SUFFIX.search(path.name.lower())
        if not match or is_stream(path):
            raise InputError(f"cannot write {path}; name a file that ends in .csv, .tsv, .jsonl (or .gz), or .parquet")
        self._path, self._corpus, self._format = path, corpus, match[1] or match[2]
        self._arrow = import_pyarrow(path) if self._format == "parquet" else None
        self._input_schema: Any = self._read_input_schema() if self._arrow else None

    def write_rows(self, rows: Iterable[tuple[Record, Annotation]], only_ok: bool) -> None:
        """Write all the corpus's `rows` atomically or, with `only_ok`, those whose status is ok."""
        column_types, has_labels = self._infer_columns()
        added = [heading for heading in _HEADINGS if has_labels or heading not in _LABEL_HEADINGS]
        column_types |= {heading: {float if heading in _NUMBER_HEADINGS else str} for heading in added}
        pairs = ((record, dict(zip(added, annotation, strict=False))) for record, annotation in rows)
        with replace_atomically(self._path) as partial:
            if self._input_schema is not None:
                self._copy_parquet(partial, (cells for _, cells in pairs), added, only_ok)
                return
            pairs = ((record, cells) for record, cells in pairs if not only_ok or cells["lid_label_status"] == "ok")
            if self._format == "parquet":
                self._write_parquet(partial, (record | cells for record, cells in pairs), column_types)
                return
            with _open_text(partial) as file:
                if self._format == "json":
                    file.writelines(_format_json(_add_cells(record, cells)) + "\n" for record, cells in pairs)
                    return
                writer = csv.writer(file, delimiter="," if self._format == "csv" else "\t", lineterminator="\n")
                writer.writerows(escape_formulas([list(column_types)]))
                records = (record | cells for record, cells in pairs)
                texts = ([_format_text(record.get(name)) or "" for name in column_types] for record in records)
                writer.writerows(escape_formulas(texts))

    def _infer_columns(self) -> tuple[dict[str, set[type]], bool]:
        """Return the types of the values in each of the user's columns, and whether the label columns are needed.

        They are if any row claims a language, or has the label columns of an earlier run, which would become stale.
        """
        column_types: dict[str, set[type]] = {}
        has_labels = False
        for record, task in self._corpus.read_rows(is_quiet=False):
            cells = _find_cut(record).get("custom") if is_lhotse_record(record) else record
            has_labels |= task.label is not None or (isinstance(cells, dict) and "lid_label_status" in cells)
            for name, value in record.items():
                types = column_types.setdefault(name, set())
                if value is not None:
                    types.add(str if isinstance(value, int) and abs(value) > 2**53 else type(value))
        return column_types, has_labels

    def _read_input_schema(self) -> Any:
        """Return the Arrow schema of the inputs if all are Parquet, so that their types and audio can be kept."""
        paths = [path for path in self._corpus.paths if isinstance(path, Path) and path.suffix.lower() == ".parquet"]
        schema = None
        for path in paths if len(paths) == len(self._corpus.paths) else ():
            with open_parquet(path) as table:
                schema = schema or table.schema_arrow
                if not schema.equals(table.schema_arrow) or _get_features(schema) != _get_features(table.schema_arrow):
                    raise InputError(f"{path} and {paths[0]} differ in columns; annotate them apart, or write .jsonl")
        return schema

    def _copy_parquet(self, path: Path, cells: Iterator[Record], added: list[str], only_ok: bool) -> None:
        """Write the input tables to `path`, each row with its `cells` in the columns `added`."""
        arrow: Any = self._arrow
        kept = [field for field in self._input_schema if field.name not in added]
        added_schema = arrow.schema([(name, "double" if name in _NUMBER_HEADINGS else "string") for name in added])
        schema = arrow.schema([*kept, *added_schema], self._input_schema.metadata)
        with arrow.parquet.ParquetWriter(path, schema) as writer:
            for source in self._corpus.paths:
                with open_parquet(Path(source)) as table:
                    size = _AUDIO_ROW_GROUP_ROWS if "binary" in schema.to_string() else _ROW_GROUP_ROWS
                    for batch in table.iter_batches(size, use_threads=False):
                        records = list(islice(cells, len(batch)))
                        columns = [batch[field.name] for field in kept]
                        columns += arrow.RecordBatch.from_pylist(
                            list(map(_encode_texts, records)), added_schema
                        ).columns
                        mask = [not only_ok or record["lid_label_status"] == "ok" for record in records]
                        writer.write(arrow.record_batch(columns, schema=schema).filter(mask))

    def _write_parquet(self, path: Path, records: Iterable[Record], column_types: Mapping[str, set[type]]) -> None:
        """Write `records` to `path`. A column whose `column_types` are neither numbers nor booleans becomes text."""
        arrow: Any = self._arrow
        names = {frozenset([bool]): "bool", frozenset([int]): "int64"}
        names |= dict.fromkeys([frozenset([float]), frozenset([int, float])], "double")
        kinds = {name: names.get(frozenset(types), "string") for name, types in column_types.items()}
        schema = arrow.schema(list(kinds.items()))
        with arrow.parquet.ParquetWriter(path, schema) as writer:
            for batch in batched(records, _ROW_GROUP_ROWS, strict=False):
                rows = [
                    {name: _format_text(value) if kinds[name] == "string" else value for name, value in record.items()}
                    for record in batch
                ]
                writer.write(arrow.RecordBatch.from_pylist(list(map(_encode_texts, rows)), schema))


def _get_features(schema: Any) -> bytes | None:
    """Return Hugging Face's description of `schema`, which gives the meaning of a numbered label."""
    return (schema.metadata or {}).get(b"huggingface")


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    """Yield `path` open for writing UTF-8, gzipped with no time stamp if its suffix is .gz."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("wb"))
        if path.suffix.lower() == ".gz":
            file = gzip.GzipFile("", "wb", 6, file, mtime=0)
        yield stack.enter_context(io.TextIOWrapper(file, "utf-8", "backslashreplace", newline=""))


def _add_cells(record: Record, cells: Record) -> Record:
    """Return `record` with `cells`. In a cut they go under `custom`, since Lhotse rejects other keys."""
    if not is_lhotse_record(record) or "sources" in record:
        return record | cells
    cells = cells | ({"lid_input": record.pop("lid_input")} if "lid_input" in record else {})
    cut = _find_cut(record)
    cut["custom"] = (cut.get("custom") or {}) | cells
    return record


def _find_cut(cut: Record) -> Record:
    """Return the cut that holds the custom fields of the Lhotse `cut`: its first track, if it is a mixed cut."""
    with suppress(LookupError, TypeError, StopIteration):
        while "tracks" in cut:
            cut = next(track["cut"] for track in cut["tracks"] if track["type"] != "PaddingCut")
    return cut


def _format_json(value: Any) -> str:
    """Return `value` as JSON, with bytes in Base64, and dates and decimals as text."""
    return json.dumps(value, ensure_ascii=False, default=_format_text)


def _format_text(value: Any) -> str | None:
    """Return `value` as the text of a cell, in which a list or an object is JSON."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if value is None else _format_json(value) if isinstance(value, dict | list) else str(value)


def _encode_texts(record: Record) -> Record:
    """Return `record` with its texts in UTF-8. The surrogates of a file name in another encoding are escaped."""
    return {
        name: value.encode(errors="backslashreplace") if isinstance(value, str) else value
        for name, value in record.items()
    }
