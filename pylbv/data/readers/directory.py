"""A set of utterances: a Kaldi data directory, a manifest, a directory of audio files, or a list of files."""

import logging
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pylbv.audio.source import Segment, Source
from pylbv.base.specifiers import is_specifier, parse_rspecifier
from pylbv.base.tables import Row, decode_text, parse_rows, read_text
from pylbv.data.readers.audio_directory import list_audio_directory
from pylbv.data.readers.discovery import assign_unique_ids
from pylbv.data.readers.manifests import ManifestEntry, is_manifest, read_manifest
from pylbv.errors import InputError, format_truncated_list
from pylbv.kaldi.pipes import open_input

log = logging.getLogger(__name__)

_MAX_ERRORS = 20  # in one message
_LABEL_TABLES = ("utt2lang", "utt2spk")


@dataclass(frozen=True)
class DataDirectory:
    """Tables sorted by key: `recordings`, or `features`, or else only `speakers` and labels."""

    path: Path
    recordings: dict[str, Source] = field(default_factory=dict)
    segments: dict[str, Segment] = field(default_factory=dict)  # empty when each recording is one utterance
    features: dict[str, str] = field(default_factory=dict)  # the lines of feats.scp
    vad: dict[str, str] = field(default_factory=dict)
    utt2lang: dict[str, str] = field(default_factory=dict)  # may omit utterances
    speakers: dict[str, str] = field(default_factory=dict)  # those that the user named
    is_scanned: bool = False  # the files were found by scanning a directory, and no table lists them
    manifest_entries: Mapping[str, ManifestEntry] = field(default_factory=dict, compare=False, repr=False)  # in order
    rows: Mapping[str, Mapping[str, Row]] = field(default_factory=dict, compare=False, repr=False)  # by file name

    @cached_property
    def utterances(self) -> list[str]:
        """The sorted utterance ids."""
        return sorted(self.features or self.segments or self.recordings or self.speakers)

    @cached_property
    def utt2spk(self) -> dict[str, str]:
        """Every utterance's speaker, which defaults to its recording."""
        return {key: self.speakers.get(key) or self.get_recording_id(key) for key in self.utterances}

    @property
    def named_speakers(self) -> Mapping[str, str]:
        """`speakers`, unless they only repeat the utterance ids, which in Kaldi means that they are unknown."""
        return {} if all(key == speaker for key, speaker in self.speakers.items()) else self.speakers

    @property
    def has_speech(self) -> bool:
        """Whether there is audio or there are features, and not only labels."""
        return bool(self.recordings or self.features)

    def locate_utterance(self, utterance: str) -> tuple[str, Segment | None]:
        """Return the id of the recording or feature matrix of `utterance`, and its segment unless it is the whole."""
        segment = None if self.features else self.segments.get(utterance)
        return segment.recording if segment else utterance, segment

    def get_recording_id(self, utterance: str) -> str:
        """Return the recording id of `utterance`."""
        return self.segments[utterance].recording if utterance in self.segments else utterance

    def select_audio(self, utterances: Container[str]) -> DataDirectory:
        """Return the recordings and segments of `utterances`, without labels."""
        segments = {key: segment for key, segment in self.segments.items() if key in utterances}
        names = {self.get_recording_id(key) for key in self.utterances if key in utterances}
        return DataDirectory(self.path, {name: self.recordings[name] for name in sorted(names)}, segments)

    def get_location(self, key: str, *tables: str) -> str:
        """Return the `file:line` of `key` in `tables`, which default to those that define utterances."""
        for table in tables or ("feats.scp", "segments", "wav.scp"):
            if key in self.rows.get(table, ()):
                return f"{self.path / table}:{self.rows[table][key].line}"
        return self.manifest_entries[key].location if key in self.manifest_entries else str(self.path)


def read_data_directory(path: Path, problems: list[str] | None = None, *, features: bool = False) -> DataDirectory:
    """Return the valid part of the directory or manifest `path`, preferring audio to feats.scp unless `features`.

    Errors are appended to `problems` or, if that is None, raised together.
    """
    errors: list[str] = []
    directory = DataDirectory(path)
    try:
        if is_manifest(path):
            directory = _build_from_entries(path, read_manifest(path))
        else:
            directory = _read_directory(path, errors, features)
    except InputError as error:
        errors.append(str(error))
    except OSError as error:
        errors.append(f"{error.filename or path}: {error.strerror}; give a readable directory or manifest")
    errors += (entry.error for entry in directory.manifest_entries.values() if entry.error)
    if not directory.utterances and not errors:
        errors.append(f"{path}: no utterances; give a non-empty wav.scp, feats.scp, manifest or directory of audio")
    _report_errors(errors, problems)
    return directory


def _report_errors(errors: list[str], problems: list[str] | None) -> None:
    if problems is not None:
        problems += errors
    elif errors:
        remainder = [f"and {len(errors) - _MAX_ERRORS} more errors"] if errors[_MAX_ERRORS:] else []
        raise InputError("\n".join(errors[:_MAX_ERRORS] + remainder))


def read_labels_only(path: Path, problems: list[str]) -> DataDirectory:
    """Read only the labels and speakers of `path`, whose utterances utt2lang or utt2spk may list without audio."""
    tables = [name for name in _LABEL_TABLES if (path / name).is_file()]
    if not tables or (path / "wav.scp").exists() or (path / "feats.scp").exists():
        full = read_data_directory(path, problems)
        return replace(full, recordings={}, segments={}, features={}, vad={}, speakers=full.utt2spk)
    directory = DataDirectory(path, rows={name: read_valid_rows(path / name, problems) for name in tables})
    keys = sorted({key for rows in directory.rows.values() for key in rows})
    if not keys:
        problems.append(f"{path}: no utterances; fill its utt2lang, with lines 'utterance language'")
    utt2lang, speakers = (_parse_labels(directory, table, keys, problems) for table in _LABEL_TABLES)
    return replace(directory, utt2lang=utt2lang, speakers={key: speakers.get(key, key) for key in keys})


def read_audio_input(text: str, *, features: bool = False) -> DataDirectory:
    """Read the step argument `text`: a directory, a manifest, a wav.scp or `scp:wav.scp`."""
    is_scp = is_specifier(text) or text.endswith(".scp")
    return read_scp(text) if is_scp else read_data_directory(Path(text), features=features)


def read_scp(source: str | Path, problems: list[str] | None = None) -> DataDirectory:
    """Read unlabelled utterances from `source`: a wav.scp or, only if it is a str, an rspecifier."""
    if isinstance(source, str) and is_specifier(source):
        is_scp, name = parse_rspecifier(source)
        if not is_scp:
            raise InputError(f"'{source}': audio is read through an scp file; give scp:wav.scp")
        with open_input(name) as stream:
            text = decode_text(stream.read(), name)
    else:
        name, text = str(source), read_text(Path(source))
    errors: list[str] = []
    rows = parse_rows(text, name, errors)
    _report_errors(errors, problems)
    return DataDirectory(Path(name), {key: Source.parse(row.value) for key, row in rows.items()})


def reject_pipes(directory: DataDirectory) -> None:
    """Raise InputError if `directory`, whose wav.scp the user may never have read, has a pipe."""
    for name, source in directory.recordings.items():
        if source.command is not None:
            raise build_pipe_error(directory, name)


def build_pipe_error(directory: DataDirectory, recording: str) -> InputError:
    """Return the error for a `recording` of `directory` that is a pipe which may not be run."""
    return InputError(
        f"{directory.get_location(recording, 'wav.scp')}: {str(directory.recordings[recording])!r} is a command, and "
        "was not run; if you trust it, add --allow-pipes (in Python, allow_pipes=True)"
    )


def from_files(paths: Iterable[Path]) -> DataDirectory:
    """Return unlabelled utterances that are named by the stems of `paths`."""
    ids = assign_unique_ids({path: path.stem for path in paths})
    return DataDirectory(Path(), dict(sorted((key, Source(str(path))) for path, key in ids.items())))


def _read_directory(path: Path, problems: list[str], features: bool) -> DataDirectory:
    """Read `path` by its wav.scp or feats.scp, preferring the latter if `features`, or else as a directory of audio."""
    present = {entry.name for entry in path.iterdir()}
    if "feats.scp" in present and (features or "wav.scp" not in present):
        return _read_kaldi_directory(path, ["feats.scp", "vad.scp"], problems)
    if "wav.scp" in present:
        if "vad.scp" in present and "feats.scp" not in present:
            remedy = "add them, or list the speech in segments"
            log.warning("%s is not used without its feats.scp and --input-features; %s", path / "vad.scp", remedy)
        return _read_kaldi_directory(path, ["wav.scp"], problems)
    tables = format_truncated_list(sorted(present & {"segments", *_LABEL_TABLES}))
    if tables:
        raise InputError(f"{path} has {tables} but no wav.scp or feats.scp; add one, with lines 'id audio-file'")
    entries, has_manifests = list_audio_directory(path)
    directory = _build_from_entries(path, entries)
    return directory if has_manifests else replace(directory, manifest_entries={}, is_scanned=True)


def _read_kaldi_directory(path: Path, scp_names: list[str], problems: list[str]) -> DataDirectory:
    """Read those of `scp_names`, segments and the label tables that `path` has."""
    files = (path / name for name in (*scp_names, "segments", *_LABEL_TABLES))
    rows = {file.name: read_valid_rows(file, problems) for file in files if file.exists(follow_symlinks=False)}
    directory = DataDirectory(path, rows=rows)
    segments = _parse_segments(directory, problems)
    if "feats.scp" in rows:
        directory = _add_features(directory, segments, problems)
    elif segments or "segments" not in rows:
        recordings = {key: Source.parse(row.value) for key, row in rows["wav.scp"].items()}
        directory = replace(directory, recordings=recordings, segments=segments)
    else:
        problems.append(f"{path / 'segments'}: no usable line; correct it, or remove it to use whole recordings")
    listed = next(rows[name] for name in ("feats.scp", "segments", "wav.scp") if name in rows)
    for table in _LABEL_TABLES if listed else ():
        unmatched = [f"{key} (line {row.line})" for key, row in rows.get(table, {}).items() if key not in listed]
        if unmatched:
            message = "%s: no audio or features for %s; those lines are not used"
            log.warning(message, path / table, format_truncated_list(unmatched))
    utt2lang, speakers = (_parse_labels(directory, table, directory.utterances, problems) for table in _LABEL_TABLES)
    return replace(directory, utt2lang=utt2lang, speakers=speakers)


def read_valid_rows(path: Path, problems: list[str]) -> dict[str, Row]:
    """Return the valid rows of the Kaldi table `path`, and append every error, I/O errors too, to `problems`."""
    try:
        return parse_rows(read_text(path), path, problems)
    except InputError as error:
        problems.append(str(error))
    except OSError as error:
        problems.append(f"{path}: {error.strerror}; check the path and its permissions")
    return {}


def _build_from_entries(path: Path, entries: dict[str, ManifestEntry]) -> DataDirectory:
    valid = {key: entries[key] for key in sorted(entries) if not entries[key].error}
    recordings, segments = {key: entry.source for key, entry in valid.items()}, {}
    if any(entry.segment for entry in valid.values()):
        names = {entry.source: key for key, entry in reversed(valid.items())}  # a recording has its first row's id
        recordings = {name: recordings[name] for name in sorted(names.values())}
        for key, entry in valid.items():
            segments[key] = (entry.segment or Segment(""))._replace(recording=names[entry.source])
    utt2lang = {key: entry.language for key, entry in valid.items() if entry.language}
    speakers = {key: entry.speaker for key, entry in valid.items() if entry.speaker}
    return DataDirectory(path, recordings, segments, utt2lang=utt2lang, speakers=speakers, manifest_entries=entries)


def _parse_segments(directory: DataDirectory, problems: list[str]) -> dict[str, Segment]:
    segments = {}
    for key, row in directory.rows.get("segments", {}).items():
        try:
            segment = Segment.parse(row.value)
            if "wav.scp" in directory.rows and segment.recording not in directory.rows["wav.scp"]:
                raise ValueError(f"add the recording '{segment.recording}' to wav.scp, or remove this line")
            segments[key] = segment
        except ValueError as error:
            problems.append(f"{directory.get_location(key, 'segments')}: '{key}' is '{row.value}'; {error}")
    return segments


def _add_features(directory: DataDirectory, segments: dict[str, Segment], problems: list[str]) -> DataDirectory:
    """Add feats.scp and vad.scp to `directory`. Features are already cut, so `segments` only name the recordings."""
    features = {key: row.value for key, row in directory.rows["feats.scp"].items()}
    vad = {key: row.value for key, row in directory.rows.get("vad.scp", {}).items() if key in features}
    if "vad.scp" in directory.rows and len(vad) < len(features):
        missing = format_truncated_list(key for key in features if key not in vad)
        problems.append(f"{directory.path / 'vad.scp'}: no line for {missing}; add them, or remove vad.scp")
    segments = {key: segment for key, segment in segments.items() if key in features}
    return replace(directory, features=features, vad=vad, segments=segments)


def _parse_labels(directory: DataDirectory, table: str, keys: Iterable[str], problems: list[str]) -> dict[str, str]:
    rows = directory.rows.get(table, {})
    labels = {key: rows[key].value for key in keys if key in rows}
    for key, label in labels.items():
        if " " in label or "\t" in label:
            location = directory.get_location(key, table)
            problems.append(f"{location}: '{key}' has '{label}'; give one word, without whitespace")
    return labels
