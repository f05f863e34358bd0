"""The rows of corpora in other tools' formats: Lhotse manifests, Hugging Face Parquet tables and WebDataset shards."""

import json
import math
import re
import tarfile
from collections.abc import Iterator, Mapping
from itertools import count, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from pylbv.audio.archives import find_audio_column, open_parquet, report_damage
from pylbv.base import delimited
from pylbv.data.readers.discovery import is_audio_name
from pylbv.errors import InputError

_BATCH_ROWS = 256
_TEXT_SUFFIXES = {"txt", "text", "transcript", "cls", "id", *delimited.LANGUAGE_HEADINGS, *delimited.SPEAKER_HEADINGS}
_MEMBER_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")  # WebDataset's key ends at the first dot of the base name


class ManifestRow(NamedTuple):
    """A row with all of the user's columns."""

    line: int  # in a shard, the row's number, from 1
    headings: tuple[str, ...] = ()
    values: list[Any] = []  # noqa: RUF012 (shorter than `headings` if the last cells are empty)
    error: str = ""
    fields: Mapping[str, Any] = {}  # by role, such as path or language: what the format defines, whatever the headings
    offset: int | None = None  # of its audio, if that is in the manifest itself; see `audio.archives`


def parse_json_row(line: int, text: str) -> ManifestRow:
    """Return the row of `text`, which is line number `line` of a JSON Lines file."""
    record = _parse_object(text)
    if record is None:
        return ManifestRow(line, error='not a JSON object; write one on each line, as in {"path": "a.wav"}')
    row = ManifestRow(line, tuple(record), list(record.values()))
    if not is_lhotse_record(record):
        return row
    try:
        return row._replace(fields=_read_lhotse_fields(record))
    except InputError as error:
        return row._replace(error=str(error))
    except LookupError, TypeError, ValueError, AttributeError:
        return row._replace(error="the Lhotse cut has no valid recording; write it with its recording attached")


def _parse_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(text)
    except ValueError, RecursionError:
        return None
    return record if isinstance(record, dict) else None


def is_lhotse_record(record: Mapping[str, Any]) -> bool:
    """Return whether the JSON object `record` is a cut or a recording of Lhotse."""
    return str(record.get("type")).endswith("Cut") or ("sources" in record and "num_samples" in record)


def _read_lhotse_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Return the file and span of the cut or recording `record`, and the labels on which its supervisions agree."""
    cut = record
    while "tracks" in cut:
        tracks = [track["cut"] for track in cut["tracks"] if track["type"] != "PaddingCut"]
        if len(tracks) != 1:
            raise InputError(f"the Lhotse cut mixes {len(tracks)} tracks; give the cuts from before the mixing")
        (cut,) = tracks
    recording = cut.get("recording", cut)
    channels = cut.get("channel", recording["sources"][0]["channels"])
    first_channel, *other_channels = channels if isinstance(channels, list) else [channels]
    (source,) = (source for source in recording["sources"] if first_channel in source["channels"])
    if source["type"] != "file":
        raise InputError(
            f"the Lhotse source has the type '{source['type']}', and a manifest runs and fetches nothing; "
            "save the audio in files with CutSet.save_audios"
        )
    fields = {"id": record["id"], "path": source["source"]}
    if "start" in cut:
        transforms = recording.get("transforms") or ()
        speed = math.prod(step["kwargs"]["factor"] for step in transforms if step["name"] in ("Speed", "Tempo"))
        fields |= {"offset": cut["start"] * speed, "duration": cut["duration"] * speed}
    if source["channels"][1:] and not other_channels:
        fields["channel"] = source["channels"].index(first_channel)
    for role in ("language", "speaker"):
        labels = {supervision.get(role) for supervision in cut.get("supervisions", ())} - {None}
        fields[role] = labels.pop() if len(labels) == 1 else (record.get("custom") or {}).get(role)
    return fields


def read_parquet_rows(path: Path) -> Iterator[ManifestRow]:
    """Yield the rows of the Parquet table `path`. An audio cell is reduced to its file name, and its bytes not read."""
    with open_parquet(path) as table:
        headings, index = tuple(table.schema_arrow.names), 0
        audio_column, member = find_audio_column(table.schema_arrow) or ("", "")
        audio_leaf = ".".join(filter(None, (audio_column, member)))
        leaves = [column.path for column in table.schema]
        audio_indices = [at for at, leaf in enumerate(leaves) if f"{leaf}.".startswith(f"{audio_leaf}.")]
        class_names = _read_class_names(table.schema_arrow)
        for group in range(table.num_row_groups):
            statistics = [table.metadata.row_group(group).column(at).statistics for at in audio_indices]
            # Where some cells hold only a path, the bytes must be read to tell which.
            is_embedded = member != "bytes" or all(item and item.null_count == 0 for item in statistics)
            columns = [at for at in range(len(leaves)) if not (is_embedded and at in audio_indices)]
            row_count = table.metadata.row_group(group).num_rows
            batches = table.reader.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False) if columns else ()
            records = (record for batch in batches for record in batch.to_pylist()) if columns else [{}] * row_count
            for record in records:
                fields = {role: names.get(record[name]) for role, (name, names) in class_names.items()}
                cell = record.get(audio_column) or {}
                offset = index if audio_column and (is_embedded or cell.get("bytes")) else None
                if cell.get("path"):
                    fields["path"] = cell["path"]
                values = [cell.get("path") if name == audio_column else record[name] for name in headings]
                index += 1
                yield ManifestRow(index, headings, values, fields=fields, offset=offset)


def _read_class_names(schema: Any) -> dict[str, tuple[str, dict[int, str]]]:
    """Return the heading and the names of the language and the speaker, if `schema` stores them as ClassLabel."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    class_names = {}
    for role, headings in ("language", delimited.LANGUAGE_HEADINGS), ("speaker", delimited.SPEAKER_HEADINGS):
        index = delimited.find_column(schema.names, headings)
        feature = None if index is None else features.get(schema.names[index])
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            class_names[role] = schema.names[index], dict(enumerate(feature["names"]))
    return class_names


def read_tar_rows(path: Path) -> Iterator[ManifestRow]:
    """Yield a row for each audio member of the tar `path`, with the JSON and text members that have the same key.

    A sample without audio is a row with an error, and so is the remainder of a damaged archive.
    """
    numbers, problems = count(1), list[str]()
    for key, members in groupby(_read_tar_members(path, problems), itemgetter(0)):
        record: dict[str, Any] = {"__url__": str(path), "__key__": key}
        offsets, error = {}, ""
        for _, suffix, content in members:
            if isinstance(content, int):
                offsets[f"{key}.{suffix}"] = content
            elif suffix.lower().endswith("json"):
                metadata = _parse_object(content)
                record = record | (metadata or {}) | record
                error = f"{key}.{suffix} is not a JSON object; correct it" if metadata is None else error
            else:
                record[suffix] = content.decode(errors="backslashreplace").strip()
        if not offsets:
            error = f"the sample '{key}' has no member with an audio suffix; add one, or remove the sample"
            yield ManifestRow(next(numbers), tuple(record), list(record.values()), error)
        for name, offset in offsets.items():
            record["__key__"] = name if len(offsets) > 1 else key
            yield ManifestRow(next(numbers), tuple(record), list(record.values()), error, {"path": name}, offset)
    yield from (ManifestRow(next(numbers), ("__url__",), [str(path)], problem) for problem in problems)


def _read_tar_members(path: Path, problems: list[str]) -> Iterator[tuple[str, str, bytes | int]]:
    """Yield the key, suffix and text, or for audio the offset, of each member of `path`. Damage goes in `problems`."""
    try:
        with report_damage(path), tarfile.open(path, stream=True) as archive:  # type: ignore[call-overload]
            stream: Any = archive.fileobj
            for member in iter(archive.next, None):
                match = _MEMBER_NAME.fullmatch(member.name)
                if match and is_audio_name(member.name) and not member.isdir():
                    yield match[1], match[2], member.offset_data
                elif match and member.isfile() and match[2].rpartition(".")[2].lower() in {"json", *_TEXT_SUFFIXES}:
                    stream.seek(member.offset_data)
                    yield match[1], match[2], stream.read(member.size)
            stream.seek(archive.offset)  # tarfile stops silently at an invalid header
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError(f"no valid header at byte {archive.offset}")
    except InputError as error:
        problems.append(str(error).removeprefix(f"{path}: "))
