"""The key of a test set: each utterance's language and, where known, its speaker and duration."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path

from pylbv.base.delimited import LANGUAGE_HEADINGS, SPEAKER_HEADINGS, UTTERANCE_HEADINGS
from pylbv.base.options import option
from pylbv.base.tables import read_table
from pylbv.data.experiment.checks import raise_problems
from pylbv.data.experiment.conditions import NOMINAL_SECONDS, parse_seconds, read_conditions
from pylbv.data.languages.names import strip_dialect
from pylbv.data.languages.targets import ANCHOR, find_mapped_target, read_target_map
from pylbv.data.readers.directory import read_labels_only
from pylbv.data.readers.keys import DEFAULT_COLUMNS, match_scored_ids, read_key_rows, select_cells
from pylbv.data.readers.manifests import is_manifest, read_manifest
from pylbv.errors import InputError

_HEADINGS = {
    "utterance": UTTERANCE_HEADINGS,
    "language": LANGUAGE_HEADINGS,
    "speaker": SPEAKER_HEADINGS,
    "duration": ("nominal_duration", "length_condition", "speech_duration", "duration", "dur"),
}


@dataclass(frozen=True, kw_only=True)
class KeyColumns:
    """Columns of a key table, by heading or by number from 1; the usual headings are found unaided."""

    utterance_column: str | None = option(None, "the column of utterance ids")
    language_column: str | None = option(None, "the column of languages")
    speaker_column: str | None = option(None, "the column of speakers")
    duration_column: str | None = option(None, "the column of durations, or of any other condition")


@dataclass(frozen=True)
class Key:
    """The language, speaker and condition of each utterance."""

    languages: dict[str, str]
    speakers: dict[str, str] = field(default_factory=dict)
    conditions: dict[str, str] = field(default_factory=dict)

    def match_ids(self, scored_ids: Collection[str]) -> Key:
        """Return the key with `scored_ids` for ids that differ only by a directory, an audio suffix or letter case."""
        names = match_scored_ids(self.languages, scored_ids)
        return Key(*({names.get(key, key): value for key, value in table.items()} for table in vars(self).values()))


def read_key(path: Path, columns: KeyColumns, scored: Collection[str] = ()) -> Key:
    """Read `path`: a data directory, a manifest, an utt2lang file, or a table with or without a header.

    A table of files is a manifest if that yields some of the `scored` ids; otherwise its cells are the ids.
    """
    if path.is_dir() or "json" in path.suffix.lower():
        return _read_directory_key(path).match_ids(scored)
    try:
        key = _read_table_key(path, columns).match_ids(scored)
    except InputError:
        if _is_scored_manifest(path, columns, scored):
            return _read_directory_key(path)
        raise
    is_complete = key.languages.keys() >= set(scored)  # then the table is preferred, because it has the durations
    return key if is_complete or not _is_scored_manifest(path, columns, scored) else _read_directory_key(path)


def _is_scored_manifest(path: Path, columns: KeyColumns, scored: Collection[str]) -> bool:
    """Return whether no `columns` are chosen, and `path` is a valid manifest that has some of the `scored` ids."""
    with suppress(InputError):
        return is_manifest(path) and not any(astuple(columns)) and bool(read_manifest(path).keys() & scored)
    return False


def _read_table_key(path: Path, options: KeyColumns) -> Key:
    columns, rows, delimiter = read_key_rows(path, _HEADINGS, asdict(options))
    if columns is None and delimiter in " \t":
        if path.is_file():
            return Key(read_table(path))
        rows = [row._replace(cells=[row.cells[0], " ".join(row.cells[1:])]) for row in rows]  # a pipe is read once
    columns = columns or DEFAULT_COLUMNS
    tables: dict[str, dict[str, str]] = {role: {} for role in _HEADINGS}
    for row in rows:
        cells, location = select_cells(row, columns), f"{path}:{row.line}"
        for role in DEFAULT_COLUMNS:
            if role not in cells:
                raise InputError(f"{location}: no {role} in column {columns[role] + 1}; add it, or remove the line")
        utterance = cells.pop("utterance")
        for role, value in cells.items():
            earlier = tables[role].setdefault(utterance, value)
            if earlier != value:
                raise InputError(f"{location}: '{utterance}' has {role} '{value}' here but '{earlier}' above; keep one")
    return Key(tables["language"], tables["speaker"], convert_to_conditions(tables["duration"], path))


def map_to_targets(key: Key, target_map: Path | None, merge_dialects: bool) -> Key:
    """Return `key` with its labels mapped to targets by `target_map` and `merge_dialects`, as in the recipe."""
    problems: list[str] = []
    mapping = read_target_map(target_map, problems) if target_map else {}
    raise_problems(problems)
    targets = {}
    for label in set(key.languages.values()):
        language = strip_dialect(label) if merge_dialects else label
        target = find_mapped_target(mapping, language)
        targets[label] = target if target and target != ANCHOR else language
    return replace(key, languages={utterance: targets[label] for utterance, label in key.languages.items()})


def convert_to_conditions(durations: dict[str, str], path: Path) -> dict[str, str]:
    """Round `durations` to the nearest nominal duration by ratio, unless they are names or a few whole numbers."""
    texts = set(durations.values())
    seconds = {text: value for text, value in zip(texts, map(parse_seconds, texts), strict=True) if value is not None}
    if seconds and texts - seconds.keys():
        raise InputError(f"{path}: '{min(texts - seconds.keys())}' is not a duration; write seconds, such as 30")
    distinct = set(seconds.values())
    if len(distinct) > 2 * len(NOMINAL_SECONDS) or not all(map(float.is_integer, distinct)):
        seconds = {text: _round_to_nominal(value) for text, value in seconds.items()}
    return {utterance: f"{seconds[text]:.0f}" if text in seconds else text for utterance, text in durations.items()}


def _round_to_nominal(seconds: float) -> float:
    return min(NOMINAL_SECONDS, key=lambda nominal: abs(math.log(max(seconds, 1) / nominal)))


def _read_directory_key(path: Path) -> Key:
    problems: list[str] = []
    directory = read_labels_only(path, problems)
    conditions = read_conditions(directory, problems)
    raise_problems(problems)
    has_speakers = "utt2spk" in directory.rows if directory.rows else directory.named_speakers
    return Key(directory.utt2lang, directory.speakers if has_speakers else {}, conditions)
