"""Manifests: tables with a row for each utterance, as Hugging Face, NeMo, Lhotse, WebDataset and Common Voice write.

A manifest only names or holds audio. No cell is run as a command.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from pylbv.audio.archives import is_shard_name, is_tar_name
from pylbv.audio.source import ANY_CHANNEL, END_OF_RECORDING, Segment, Source
from pylbv.base import delimited
from pylbv.data.readers.discovery import assign_unique_ids, infer_labels, to_token
from pylbv.data.readers.rows import ManifestRow, parse_json_row, read_parquet_rows, read_tar_rows
from pylbv.errors import InputError

_METADATA_NAMES = ("metadata.csv", "metadata.jsonl")  # the manifest of a Hugging Face audio directory
_TIME_HEADINGS = {"offset": "offset", "start": "start begin onset", "end": "end stop", "duration": "duration"}
_TIME_AFFIXES = ("", "segment", "seg"), ("", "time"), ("", "s", "sec", "secs", "seconds", "ms", "sample", "samples")
_PATH_HEADINGS = ["audio_filepath", "file_name", "audio_file_name", "path", "audio_path", "audio_file", "file_path"]
_HEADINGS = {
    "path": [*_PATH_HEADINGS, "wav_path", "audio", "wav", "file"],
    "id": ["utterance_id", "utt_id", "segment_id", "id"],
    "language": delimited.LANGUAGE_HEADINGS,
    "speaker": delimited.SPEAKER_HEADINGS,
    "channel": ["channel"],
} | {
    role: [prefix + name + infix + unit for name in names.split() for prefix, infix, unit in product(*_TIME_AFFIXES)]
    for role, names in _TIME_HEADINGS.items()
}
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d*\.?\d+(?:e[+-]?\d+)?)\.? ?(ms|samples?|s|secs?|seconds?)?")
_CHANNEL_NAMES = {"a": 0, "b": 1, "left": 0, "right": 1}
_MIN_SAMPLE_SPAN = 800  # the shortest segment, 0.1 s, at 8 kHz
_PROBED_ROW_COUNT = 50
_LOOKAHEAD_ROW_COUNT = 1000
_JSON_NAME = re.compile(r"(\.(jsonl?|ndjson)(\.gz)?|data\.list)$", re.IGNORECASE)  # NeMo's is .json; WeNet's, data.list
_DELIMITED_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)

type Fields = dict[str, str]  # the non-empty cells of a row, by the keys of _HEADINGS


class ManifestEntry(NamedTuple):
    """The utterance of a row, or the `error` that makes the row unusable."""

    location: str  # file:line
    path: str = ""
    segment: Segment | None = None  # None for a whole recording; its `recording` is empty
    language: str | None = None
    speaker: str | None = None
    error: str = ""
    offset: int | None = None  # of the audio in `path`, if that is a shard

    @property
    def source(self) -> Source:
        return Source(self.path, self.offset)


def is_manifest(path: Path) -> bool:
    """Return whether `path` is named as a manifest, a shard, or a table in an unsupported format."""
    has_suffix = _JSON_NAME.search(path.name) or _DELIMITED_NAME.search(path.name) or is_shard_name(path.name)
    return bool(has_suffix or delimited.find_unsupported_format(path)) and not path.is_dir()


def find_metadata(directory: Path) -> Path | None:
    """Return the Hugging Face manifest of `directory`, which must have a file_name column."""
    for path in filter(Path.is_file, (directory / name for name in _METADATA_NAMES)):
        with path.open("rb") as file:
            if re.search(rb"file[ _]name", file.read(1 << 16), re.IGNORECASE):
                return path
    return None


def read_manifest_rows(path: Path, is_quiet: bool = False) -> Iterator[ManifestRow]:
    """Yield the rows of the manifest `path` lazily and in order, even invalid ones. `is_quiet` omits warnings."""
    if is_shard_name(path.name):
        return read_tar_rows(path) if is_tar_name(path.name) else read_parquet_rows(path)
    if _JSON_NAME.search(path.name):
        lines = enumerate(delimited.read_table_lines(path), 1)
        return (parse_json_row(line, text) for line, text in lines if text.strip())
    return _read_delimited_rows(path, is_quiet)


def _read_delimited_rows(path: Path, is_quiet: bool) -> Iterator[ManifestRow]:
    rows, delimiter = delimited.open_table(path, _HEADINGS["path"], has_header=True, is_quiet=is_quiet)
    candidates = (tuple(row.cells) for row in islice(rows, delimited.HEADER_SEARCH_LINES))
    header = next((cells for cells in candidates if "path" in _find_columns(cells)), None)
    if header is None:
        raise InputError(f"{path}: no column of audio files; start it with a row of headings, such as path,language")
    for line, cells, error in rows:
        excess = f"more cells than headings; quote any cell that holds {delimiter!r}" if cells[len(header) :] else ""
        yield ManifestRow(line, header, cells, error or excess)


@lru_cache
def _find_columns(headings: tuple[str, ...]) -> dict[str, tuple[int, str]]:
    """Return the index of each role's column in `headings`, and the time unit that its heading states, if any."""
    columns = {}
    for role, known in _HEADINGS.items():
        index = delimited.find_column(headings, known)
        if index is not None:
            unit = re.search("(ms|samples?)?$", delimited.normalise_heading(headings[index]))
            columns[role] = index, unit[0] if unit else ""
    if "offset" in columns and delimited.find_column(headings, ["onset"]) is not None:
        columns["end"] = columns.pop("offset")
    return columns


def _select_fields(row: ManifestRow) -> Fields:
    """Return the cells of `row` by role, such as path or language. Times get their column's unit as a suffix."""
    columns = _find_columns(row.headings).items()
    cells = {role: (row.values[index], unit) for role, (index, unit) in columns if index < len(row.values)}
    if row.offset is not None:  # embedded audio is already cut, and any times refer to the original recording
        cells = {role: cell for role, cell in cells.items() if role in ("id", "language", "speaker")}
    elif "id" in row.fields:  # Lhotse's format defines every role
        cells = {}
    fields = {}
    for role, (value, unit) in (cells | {role: (value, "") for role, value in row.fields.items()}).items():
        value = value.get("path") if isinstance(value, dict) else value  # as Hugging Face's to_json writes audio
        text = "" if value is None else delimited.unescape_formula(str(value).strip())
        if text and (role, text) != ("language", "infer"):  # NeMo's placeholder for an unknown label
            fields[role] = text + unit
    if "path" in fields and "/" not in fields["path"]:  # as Windows writes paths
        fields["path"] = fields["path"].replace("\\", "/")
    start, end = fields.get("start", ""), fields.get("end", "")
    if {"ID", "wav", "stop"}.issubset(row.headings) and re.fullmatch(r"\d{1,15} \d{1,15}", f"{start} {end}"):
        length = int(end) - int(start)  # SpeechBrain counts samples, and gives the duration in seconds
        if length >= _MIN_SAMPLE_SPAN and fields.get("duration") not in (f"{length}", f"{length}.0"):
            fields |= {"start": f"{start} samples", "end": f"{end} samples"}
    return fields


def iterate_entries(path: Path, is_quiet: bool = False) -> Iterator[tuple[ManifestRow, ManifestEntry]]:
    """Yield each row of the manifest `path` with its entry, in constant memory. Rows may repeat their audio."""
    rows = ((row, _select_fields(row)) for row in read_manifest_rows(path, is_quiet))
    first_rows = list(islice(rows, _LOOKAHEAD_ROW_COUNT))
    is_labelled_by_directory = _has_only_transcripts(path, first_rows)
    for row, fields, entry in _parse_entries(path, first_rows, rows):
        if is_labelled_by_directory and entry.language is None:
            languages, _ = infer_labels({row.line: Path(fields.get("path", "")).parts[:-1]})
            entry = entry._replace(language=languages.get(row.line))
        yield row, entry


def _has_only_transcripts(path: Path, rows: Sequence[tuple[ManifestRow, Fields]]) -> bool:
    """Return whether `path` is Hugging Face metadata whose `rows` have no language, so that subdirectories give it."""
    return path.name in _METADATA_NAMES and not any("language" in fields for _, fields in rows)


def _parse_entries(
    path: Path, first_rows: Sequence[tuple[ManifestRow, Fields]], later_rows: Iterable[tuple[ManifestRow, Fields]] = ()
) -> Iterator[tuple[ManifestRow, Fields, ManifestEntry]]:
    """Yield each row of the manifest `path` with its entry. The `first_rows` show where relative paths start."""
    files = [fields["path"] for _, fields in first_rows if "path" in fields]
    if first_rows and not files and not is_shard_name(path.name):
        error = first_rows[0][0].error or "no audio file is named in any row; give paths under `path`"
        raise InputError(f"{path}:{first_rows[0][0].line}: {error}")
    base = _find_base_directory(path, files[:_PROBED_ROW_COUNT])
    has_starts = any("offset" in fields or "start" in fields for _, fields in first_rows)
    for row, fields in chain(first_rows, later_rows):
        has_starts |= "offset" in fields or "start" in fields
        language, speaker = (to_token(fields[role]) if role in fields else None for role in ("language", "speaker"))
        entry = ManifestEntry(f"{path}:{row.line}", language=language, speaker=speaker)
        try:
            if row.error or (row.offset is None and "path" not in fields):
                raise InputError(row.error or "no audio file is named; give its path, or remove the row")
            if row.offset is not None:
                entry = entry._replace(path=str(path), offset=row.offset)
            elif re.search(r"^[a-z0-9]+://|\0|\|$", fields["path"]):
                raise InputError(f"{fields['path']!r} is no file, and a manifest runs and fetches nothing; give a path")
            else:
                file = os.path.join(base, fields["path"])  # noqa: PTH118 (faster than pathlib)
                entry = entry._replace(path=file, segment=_parse_segment(fields, file, has_starts))
        except InputError as row_error:
            entry = entry._replace(error=f"{entry.location}: {row_error}")
        yield row, fields, entry


def read_manifest(path: Path) -> dict[str, ManifestEntry]:
    """Return an entry for every row of the manifest `path`, by utterance id and in the order of the rows."""
    # Only the columns that have a role are kept, since transcripts are large.
    rows = [(row._replace(headings=(), values=[]), _select_fields(row)) for row in read_manifest_rows(path)]
    fields = {row.line: row_fields for row, row_fields in rows}
    files = {line: row.get("path") or f"{path.stem}-{line:06}" for line, row in fields.items()}
    entries: dict[int, ManifestEntry] = {}
    first_lines: dict[tuple[Source, Segment | None], int] = {}
    for row, _, entry in _parse_entries(path, rows):
        first_line = row.line if entry.error else first_lines.setdefault((entry.source, entry.segment), row.line)
        if first_line != row.line:
            entry = entry._replace(error=f"{entry.location}: the same audio is on line {first_line}; keep one of them")
        entries[row.line] = entry
    valid = {line: entry for line, entry in entries.items() if not entry.error}
    names = {line: to_token(fields[line]["id"]) for line in valid if "id" in fields[line]}
    if len(set(names.values())) < len(valid):
        names = _derive_names(valid, files, path.name in _METADATA_NAMES)
    if _has_only_transcripts(path, rows):
        languages, speakers = infer_labels({line: Path(files[line]).parts[:-1] for line in valid})
        for line, entry in valid.items():
            entries[line] = entry._replace(language=languages.get(line), speaker=entry.speaker or speakers.get(line))
    names |= {line: fields[line].get("id", f"{path.name}:{line}") for line in entries if line not in valid}
    ids = assign_unique_ids(names, lambda line: (line not in valid, entries[line].path, entries[line].segment or ()))
    return {ids[line]: entry for line, entry in entries.items()}


def _find_base_directory(manifest: Path, files: list[str]) -> str:
    """Return the directory that holds most of `files`: that of `manifest`, Common Voice's in it, or the current one."""
    bases = [manifest.parent, manifest.parent / "clips", manifest.parent / "audios", Path()]
    best = max(bases, key=lambda base: sum(os.path.isfile(base / file) for file in files))  # noqa: PTH113
    return str(best) if best.parts else ""


def _parse_segment(fields: Fields, file: str, has_starts: bool) -> Segment | None:
    """Return the span and channel in `fields`. Unless some row `has_starts`, a duration only describes its `file`."""
    start = _parse_time(fields, "offset" if "offset" in fields else "start", file)
    if "end" in fields:
        end = _parse_time(fields, "end", file)
        if end <= start:
            raise InputError(f"it ends at {end:g} s, but starts at {start:g} s; give a later end")
    else:
        duration = _parse_time(fields, "duration", file) if has_starts else 0
        end = round(start + duration, 6) if duration else END_OF_RECORDING
    channel = fields.get("channel", "").lower().removesuffix(".0")
    if channel not in _CHANNEL_NAMES and not re.fullmatch("[0-9]{0,3}", channel):
        raise InputError(f"the channel is '{fields['channel']}'; give its number, counted from 0")
    segment = Segment("", start, end, int(_CHANNEL_NAMES.get(channel, channel or ANY_CHANNEL)))
    return None if segment == Segment("") else segment


def _parse_time(fields: Fields, role: str, file: str) -> float:
    """Return `fields[role]` in seconds, or 0 if it is absent. Samples are counted at the rate of `file`."""
    match = _TIME.fullmatch(fields.get(role, "0").lower().replace(",", ".").removeprefix("+"))
    if match:
        hours, minutes, number, unit = match.groups("0")
        divisor = _read_sample_rate(file) if unit.startswith("sample") else 1000 if unit == "ms" else 1
        seconds = 3600 * int(hours) + 60 * int(minutes) + float(number) / divisor
        if seconds < 1e8:
            return seconds
    raise InputError(f"the {role} is '{fields[role]}'; give seconds, such as 1.25, or hh:mm:ss")


def _read_sample_rate(file: str) -> float:
    from pylbv.audio.recording import Recording

    with Recording(Source(file)) as recording:
        return recording.rate


def _derive_names(entries: dict[int, ManifestEntry], files: dict[int, str], use_directories: bool) -> dict[int, str]:
    """Name `entries` by the stems of `files`, adding directories if stems clash and start times if a file repeats."""
    stems = {entry.source: os.path.splitext(files[line])[0] for line, entry in entries.items()}  # noqa: PTH122
    stem_counts = Counter(stem.rpartition("/")[2] for stem in stems.values())
    row_counts = Counter(entry.source for entry in entries.values())
    names = {}
    for line, entry in entries.items():
        source, segment = entry.source, entry.segment
        names[line] = stems[source].rpartition("/")[2]
        if use_directories or stem_counts[names[line]] > 1:
            names[line] = "-".join(part for part in stems[source].split("/") if part.strip("."))
        if row_counts[source] > 1 and segment:
            channel = "" if segment.channel == ANY_CHANNEL else f"-{segment.channel}"
            names[line] += f"{channel}-{round(100 * segment.start):08}"
    return names
