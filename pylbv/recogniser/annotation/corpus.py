"""The rows of the corpus to annotate, each with the user's columns and the audio and label to check."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pylbv.audio.source import ANY_CHANNEL, Segment, Source
from pylbv.base.specifiers import is_specifier
from pylbv.data.readers.discovery import find_shards
from pylbv.data.readers.manifests import find_metadata, is_manifest, iterate_entries, read_manifest_rows
from pylbv.errors import InputError
from pylbv.recogniser.inputs import AnyPath, read_collection

log = logging.getLogger(__name__)


class Task(NamedTuple):
    """The audio and the claimed language of a row, or the `error` that makes it unusable."""

    location: str
    source: Source = Source()
    segment: Segment | None = None
    label: str | None = None
    error: str = ""

    @classmethod
    def from_json(cls, values: list[Any]) -> Task:
        """Return the task that JSON has converted to the nested lists `values`."""
        location, source, segment, label, error = values
        return cls(location, Source(*source), segment and Segment(*segment), label, error)

    def stat_audio(self) -> tuple[int, int] | None:
        """Return the size and modification time of the audio file, if there is one."""
        with suppress(OSError, ValueError):
            status = os.stat(self.source.path)  # noqa: PTH116 (a Path costs more than the stat)
            return status.st_size, status.st_mtime_ns
        return None


class CorpusRow(NamedTuple):
    record: dict[str, Any]  # the user's columns
    task: Task


class Corpus:
    """The rows of `inputs` in order, which can be iterated repeatedly. Rows with no language claim `label`.

    Manifests and shards are streamed. A Kaldi or audio directory is listed once, in memory. The subdirectories of an
    audio directory name languages only if there is no `label`, since they may be speakers or dates.
    """

    def __init__(self, inputs: AnyPath | Iterable[AnyPath], label: str | None, allow_pipes: bool) -> None:
        names = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        self.paths = list(dict.fromkeys(path for name in names for path in _expand_input(os.fspath(name))))
        if not self.paths:
            raise InputError("the list of inputs is empty; give a manifest, a shard or a directory")
        self._label = label or None
        self._listed = {path: _list_rows(path, label, allow_pipes) for path in self.paths if isinstance(path, str)}

    def __iter__(self) -> Iterator[CorpusRow]:
        return self.read_rows(is_quiet=True)

    def read_rows(self, is_quiet: bool) -> Iterator[CorpusRow]:
        """Yield the rows, and warn of skipped lines unless `is_quiet`, as all passes but one are."""
        for path in self.paths:
            for record, task in self._listed[path] if isinstance(path, str) else _read_rows(path, is_quiet):
                record = record | {"lid_input": str(path)} if self.paths[1:2] else record
                yield CorpusRow(record, task if task.label else task._replace(label=self._label))

    def count_rows(self) -> int:
        """Return the number of rows, which takes a pass over all manifests."""
        parts = (
            self._listed[path] if isinstance(path, str) else read_manifest_rows(path, is_quiet=True)
            for path in self.paths
        )
        return sum(1 for _ in chain.from_iterable(parts))


def _expand_input(name: str) -> Sequence[Path | str]:
    """Return the manifests or shards of the input `name`, or else `name` itself if it lists audio in another way."""
    path = Path(name)
    if is_specifier(name):
        return [name]
    path.stat()
    if is_manifest(path):
        return [path]
    if not path.is_dir() and path.suffix.lower() != ".scp":
        raise InputError(
            f"{name} is not a corpus; give a directory, or a .csv, .tsv, .jsonl, .parquet, .tar or .scp file. "
            "For single recordings, use pylbv identify"
        )
    if not path.is_dir() or (path / "wav.scp").exists():
        return [name]
    metadata = find_metadata(path)
    if metadata:
        log.info("Reading the rows of %s", metadata)
    return [metadata] if metadata else find_shards(path) or [name]


def _read_rows(path: Path, is_quiet: bool) -> Iterator[CorpusRow]:
    for row, entry in iterate_entries(path, is_quiet):
        names = _name_columns(row.headings, len(row.values))
        record = dict.fromkeys(names) | dict(zip(names, row.values, strict=False))
        segment = entry.segment and entry.segment._replace(recording=entry.path)
        yield CorpusRow(record, Task(entry.location, entry.source, segment, entry.language, entry.error))


@lru_cache
def _name_columns(headings: tuple[str, ...], cell_count: int) -> list[str]:
    """Return distinct names for `headings` and for any more of `cell_count` cells. A repeat gets its column number."""
    names: list[str] = []
    for number, heading in enumerate([*headings, *[None] * (cell_count - len(headings))], 1):
        name = heading
        while name is None or name in names or (name != heading and name in headings):
            name = f"{name or 'column'}_{number}"
        names.append(name)
    return names


def _list_rows(name: str, label: str | None, allow_pipes: bool) -> list[CorpusRow]:
    """Return a row for each utterance, and each invalid line, of the directory or scp file `name`."""
    directory, utterances = read_collection(name, allow_pipes)
    if not directory.recordings:
        raise InputError("\n".join(str(utterance.audio) for utterance in utterances) or f"{name} is empty; list audio")
    if label and directory.is_scanned:
        directory = replace(directory, utt2lang={}, speakers={})
    rows = []
    for key, audio, segment, *_ in utterances:
        recording = directory.recordings.get(directory.get_recording_id(key))
        record: dict[str, Any] = {"id": key, "path": recording and str(recording)}
        record |= {"start": segment.start, "end": segment.end} if segment else {}
        record |= {"channel": segment.channel} if segment and segment.channel != ANY_CHANNEL else {}
        record |= {"language": directory.utt2lang.get(key)} if directory.utt2lang else {}
        record |= {"speaker": directory.speakers.get(key)} if directory.speakers else {}
        task = Task(key, segment=segment, label=directory.utt2lang.get(key))
        task = task._replace(source=audio) if isinstance(audio, Source) else task._replace(error=str(audio))
        rows.append(CorpusRow(record, task))
    return rows
