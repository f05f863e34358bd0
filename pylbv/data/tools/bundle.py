"""All the tables of a data directory as text, including those that only Kaldi uses, for deriving new directories."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

from pylbv.audio.source import Segment
from pylbv.base.safety import sync_directory
from pylbv.base.tables import read_numbered_lines, split_key
from pylbv.data.experiment.checks import raise_problems
from pylbv.data.experiment.conditions import DURATION_LIST_PATTERN
from pylbv.data.experiment.probing import make_paths_absolute
from pylbv.data.readers.directory import DataDirectory, read_data_directory
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

_TABLE_NAME = re.compile(rf"(utt|spk|reco)2\w+|(wav|feats|vad|cmvn)\.scp|segments|text|{DURATION_LIST_PATTERN}")
_PARTIAL_TABLE_NAME = re.compile(f"utt2lang|utt2condition|{DURATION_LIST_PATTERN}")


@dataclass(frozen=True)
class Bundle:
    """Tables by file name. utt2spk lists every utterance; a list such as 3sec is a table of empty values."""

    tables: Mapping[str, Mapping[str, str]]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read all the tables of the data directory at `path`."""
        return cls.from_directory(read_data_directory(path))

    @classmethod
    def from_directory(cls, directory: DataDirectory) -> Self:
        """Return the tables of `directory`: read from its files if it is a Kaldi directory, and derived otherwise."""
        if directory.rows:
            files = [file for file in directory.path.iterdir() if _TABLE_NAME.fullmatch(file.name) and file.is_file()]
            tables = {file.name: dict(split_key(line) for _, line in read_numbered_lines(file)) for file in files}
        else:
            problems: list[str] = []
            recordings = make_paths_absolute(directory, problems).recordings
            raise_problems(problems)
            tables = {"wav.scp": {key: str(recordings[key]) for key in recordings}, "utt2lang": directory.utt2lang}
            tables["segments"] = {key: str(segment) for key, segment in directory.segments.items()}
        return cls(tables | {"utt2spk": directory.utt2spk}).select_utterances(directory.utterances)

    @cached_property
    def utterances(self) -> list[str]:
        return sorted(self.tables["utt2spk"])

    def get_recording(self, utterance: str) -> str:
        """Return the id of the recording that contains `utterance`."""
        return split_key(self.tables.get("segments", {}).get(utterance, utterance))[0]

    def select_utterances(self, utterances: Iterable[str]) -> Self:
        """Return a bundle with only the lines of `utterances`, of their speakers and of their recordings."""
        selected = set(utterances)
        speakers, recordings = {self.tables["utt2spk"][key] for key in selected}, set(map(self.get_recording, selected))
        tables = {}
        for name, table in self.tables.items():
            keys = recordings if is_by_recording(name) else speakers if name.startswith(("spk2", "cmvn")) else selected
            kept = {key: value for key, value in table.items() if key in keys}
            if kept:
                tables[name] = kept
        return type(self)(tables)

    @cached_property
    def texts(self) -> dict[str, str]:
        """The content of each file, by name, with spk2utt derived from utt2spk."""
        spk2utt = defaultdict(list)
        for key in self.utterances:
            spk2utt[self.tables["utt2spk"][key]].append(key)
        tables = {**self.tables, "spk2utt": {speaker: " ".join(keys) for speaker, keys in spk2utt.items()}}
        return {
            name: "".join(f"{key} {table[key]}\n" if table[key] else f"{key}\n" for key in sorted(table))
            for name, table in tables.items()
        }

    def write(self, directory: Path) -> None:
        """Write the tables to `directory`, and log their size."""
        sync_directory(directory, self.texts)
        speaker_count = len(set(self.tables["utt2spk"].values()))
        log.info("%s: %d utterances of %d speakers", directory, len(self.utterances), speaker_count)


def is_by_recording(table: str) -> bool:
    """Return whether the file named `table` is keyed by recording."""
    return table.startswith(("wav.scp", "reco2"))


def write_bundles(bundles: Mapping[Path, Bundle]) -> None:
    """Write each of `bundles` to its directory, or none if one would be rejected."""
    for directory, bundle in bundles.items():
        sync_directory(directory, bundle.texts, dry_run=True)
    for directory, bundle in bundles.items():
        bundle.write(directory)


def combine_bundles(parts: Mapping[Path, Bundle]) -> Bundle:
    """Return the union of `parts`. A key may be in several of them only with the same value."""
    tables = {path: dict(part.tables) for path, part in parts.items()}
    if any("segments" in part_tables for part_tables in tables.values()):
        for path, part_tables in tables.items():
            part_tables.setdefault("segments", {key: str(Segment(key)) for key in parts[path].utterances})
    counts = Counter(name for part_tables in tables.values() for name in part_tables if name != "spk2utt")
    kept = {name for name, count in counts.items() if count == len(parts) or _PARTIAL_TABLE_NAME.fullmatch(name)}
    if not kept & {"wav.scp", "feats.scp"}:
        raise InputError("some of the directories have only wav.scp and others only feats.scp; combine one kind")
    dropped = sorted(counts.keys() - kept)
    if dropped:
        log.warning("%s: left out, as only some of the directories have them", format_truncated_list(dropped))
    problems = []
    combined: dict[str, dict[str, str]] = {name: {} for name in sorted(kept)}
    for (name, table), path in product(combined.items(), tables):
        conflicts = [key for key, value in tables[path].get(name, {}).items() if table.setdefault(key, value) != value]
        if conflicts:
            keys = format_truncated_list(conflicts)
            problems.append(f"{path / name}: an earlier directory has other values for {keys}; rename them")
    raise_problems(problems)
    return Bundle(combined)


class UtteranceEntry(NamedTuple):
    """One utterance's lines in the tables."""

    name: str
    speaker: str
    language: str
    segment: str | None = None  # what follows the name in `segments`; None for a whole recording
    duration: int | None = None  # nominal seconds, which name its list: 3sec, 10sec, 30sec


def write_data_dir(directory: Path, recordings: Mapping[str, Path], entries: Sequence[UtteranceEntry]) -> None:
    """Write a data directory of `entries` and their `recordings` to `directory`."""
    tables: dict[str, dict[str, str]] = defaultdict(dict)
    tables["wav.scp"] = {name: str(path) for name, path in recordings.items()}
    for entry in entries:
        tables["utt2lang"][entry.name], tables["utt2spk"][entry.name] = entry.language, entry.speaker
        if entry.segment:
            tables["segments"][entry.name] = entry.segment
        if entry.duration is not None:
            tables[f"{entry.duration}sec"][entry.name] = ""
    Bundle(tables).write(directory)
