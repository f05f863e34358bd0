"""Build a data directory from a NIST key and a tree of audio files."""

import logging
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from pylbv.audio.recording import Recording
from pylbv.audio.source import Source, UnusableAudioError
from pylbv.data.corpora.nist_key import KeyErrors, KeyRow, read_nist_key
from pylbv.data.corpora.options import NistColumns
from pylbv.data.readers.discovery import find_audio_files, to_token
from pylbv.data.readers.keys import normalise_file_name
from pylbv.data.tools.bundle import UtteranceEntry, write_data_dir
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

_SPHERE_HEADER_BYTES = 1024


class _AudioFile(NamedTuple):
    path: Path
    channel_count: int


def prepare_nist(key_path: Path, audio_directory: Path, output_directory: Path, columns: NistColumns) -> None:
    """Write the data directory `output_directory` from the key at `key_path` and the files under `audio_directory`.

    Nothing is written unless every line of the key is valid and has its audio file.
    """
    problems = KeyErrors(key_path)
    rows = read_nist_key(key_path, columns, problems)
    paths_by_name = _index_audio_files(audio_directory)
    files: dict[KeyRow, _AudioFile] = {}
    for line_number, row in rows.items():
        paths = _select_preferred_paths(row.segment, paths_by_name.get(normalise_file_name(row.segment), []))
        if not paths:
            remedy = "check the directory and --utterance-column"
            problems.add_error(f"no audio file under {audio_directory} for", row.segment, line_number, remedy)
        elif len(paths) > 1:
            remedy = "give an audio directory that contains only one of them"
            problems.add_error("duplicate file names:", " and ".join(map(str, paths)), line_number, remedy)
        else:
            files[row] = _AudioFile(paths[0], _count_channels(paths[0]))
            if not files[row].channel_count:
                problems.add_error("not audio:", str(paths[0]), line_number, "copy the file from the corpus again")
    problems.raise_errors()

    entries = _build_entries(files)
    duplicates = [name for name, count in Counter(entry.name for entry in entries).items() if count > 1]
    if duplicates:
        raise InputError(
            f"{key_path}: two segments would have the id {format_truncated_list(duplicates)}; rename one, and its file"
        )
    write_data_dir(output_directory, {to_token(row.segment): file.path for row, file in files.items()}, entries)
    _warn_about_channels(files)
    language_counts = Counter(entry.language for entry in entries)
    listing = ", ".join(f"{language} {count}" for language, count in sorted(language_counts.items()))
    unlisted_count = len(paths_by_name.keys() - {normalise_file_name(row.segment) for row in files})
    log.info("Utterances by language: %s; %d audio files are not in the key", listing, unlisted_count)


def _index_audio_files(audio_directory: Path) -> dict[str, list[Path]]:
    """Group the audio files under `audio_directory` by `normalise_file_name`."""
    paths_by_name = defaultdict(list)
    for path in sorted(find_audio_files(audio_directory.absolute()), key=str):
        if not str(path).isprintable():
            raise InputError(f"{str(path)!r} cannot be written in wav.scp; rename it with printable characters")
        paths_by_name[normalise_file_name(path.name)].append(path)
    return paths_by_name


def _select_preferred_paths(segment: str, candidates: list[Path]) -> list[Path]:
    """Return the `candidates` with the suffix of `segment`, else the SPHERE files, else all; links count once."""
    for name in segment.casefold(), f"{normalise_file_name(segment)}.sph":
        candidates = [path for path in candidates if path.name.casefold() == name] or candidates
    path_by_link_target = {path.resolve(): path for path in reversed(candidates)}  # the first link to a file wins
    return list(reversed(path_by_link_target.values()))


def _count_channels(path: Path) -> int:
    """Return the number of channels of the file at `path`, or 0 if it is not audio."""
    if not path.is_file():
        return 0
    with path.open("rb") as file:
        header = file.read(_SPHERE_HEADER_BYTES)
    if header.startswith(b"NIST_1A"):  # parsed here, since opening a Shorten-compressed file would decode it
        match = re.search(rb"channel_count -i (\d{1,4})", header)
        return int(match[1]) if match else 1
    try:
        with Recording(Source(str(path))) as recording:
            return recording.channels
    except UnusableAudioError:
        return 0


def _build_entries(files: dict[KeyRow, _AudioFile]) -> list[UtteranceEntry]:
    """Return an utterance for each key row in `files`.

    Its id is NIST's, including any suffix, with -a or -b appended if the key lists both channels of its file.
    """
    row_counts = Counter(row.segment for row in files)
    needs_segments = any(
        (row.channel is not None and file.channel_count > 1) or row_counts[row.segment] > 1
        for row, file in files.items()
    )
    entries = []
    for row, file in files.items():
        recording, channel = to_token(row.segment), row.channel or 0
        has_both_channels = row_counts[row.segment] > 1
        name = f"{recording}-{'ab'[channel]}" if has_both_channels else recording
        if file.channel_count == 1 and not has_both_channels:  # the key's channel refers to the original call
            channel = 0
        channel_field = f" {channel}" if row.channel is not None or has_both_channels else ""
        segment = f"{recording} 0 -1{channel_field}" if needs_segments else None
        entries.append(UtteranceEntry(name, row.speaker or name, row.language, segment, row.duration))
    return entries


def _warn_about_channels(files: dict[KeyRow, _AudioFile]) -> None:
    """Warn of multichannel `files` whose key row has no channel, and of mono ones whose row has the second."""
    unspecified = [row.segment for row, file in files.items() if file.channel_count > 1 and row.channel is None]
    if unspecified:
        message = "the first channel that has speech is used for %s; --channel-column selects one"
        log.warning(message, format_truncated_list(unspecified))
    mono = [row.segment for row, file in files.items() if file.channel_count == 1 and row.channel]
    if mono:
        log.warning("the key names the second channel of %s, whose files have only one", format_truncated_list(mono))
