"""Probe a data set by the headers of its files, without decoding it or running a pipe.

numpy and libsndfile are imported only when a header has to be read, so probing an unchanged file costs one stat.
"""

import logging
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pylbv.audio.source import END_OF_RECORDING, Segment, Source, UnusableAudioError
from pylbv.base.specifiers import parse_location
from pylbv.data.experiment.file_tracking import FileTracker, make_absolute
from pylbv.data.readers.directory import DataDirectory, read_valid_rows
from pylbv.errors import InputError

log = logging.getLogger(__name__)

_FRAMES_PER_SECOND = 100


class Header(NamedTuple):
    """The size of a recording or a feature matrix, or the `error` that makes it unreadable."""

    signature: str  # of its file when it was read
    seconds: float = 0.0
    width: int = 0  # channels or columns
    error: str = ""


@dataclass
class ProbeResult:
    """The result of probing a data directory."""

    file_signatures: dict[str, str]  # size and mtime, by absolute path
    headers: dict[str, Header] = field(default_factory=dict)  # by scp location; a later probe reuses them
    seconds: dict[str, float] = field(default_factory=dict)  # of the utterances whose duration is known
    errors: dict[str, str] = field(default_factory=dict)  # the error of each unusable utterance
    content_ids: dict[str, Hashable] = field(default_factory=dict)  # by recording or matrix; equal for all links to one


def make_paths_absolute(directory: DataDirectory, problems: list[str]) -> DataDirectory:
    """Return `directory` with absolute paths, leaving pipes unchanged. Unusable paths are appended to `problems`."""
    working_directory = str(Path.cwd())

    def resolve_source(relative: Source) -> Source:
        if relative.is_pipe:
            return relative
        source = Source(make_absolute(relative.path, working_directory), relative.offset)
        if re.search("[\n\r\ud800-\udfff]", source.path):
            problems.append(f"{source.path!r} cannot be listed in a wav.scp; rename it, in UTF-8 and on one line")
        elif Source.parse(str(source).rstrip()) != source:  # it would be read as a pipe
            problems.append(f"{source.path!r} cannot be listed in a wav.scp; rename it to end in a suffix such as .wav")
        else:
            return source
        return Source(ascii(source.path))

    def resolve_locations(table: str, lines: Mapping[str, str]) -> dict[str, str]:
        absolute = {}
        for key, text in lines.items():
            try:
                location = parse_location(text)
                name = location.name if location.is_pipe else make_absolute(location.name, working_directory)
                absolute[key] = name + text[len(location.name) :]
            except InputError as error:
                problems.append(f"{directory.get_location(key, table)}: '{key}': {error}")
        return absolute

    recordings = {key: resolve_source(source) for key, source in directory.recordings.items()}
    features, vad = resolve_locations("feats.scp", directory.features), resolve_locations("vad.scp", directory.vad)
    segments = directory.segments if recordings or features else {}
    return replace(directory, recordings=recordings, features=features, vad=vad, segments=segments)


def probe_directory(directory: DataDirectory, cached_headers: Mapping[str, Header]) -> ProbeResult:
    """Probe `directory`, whose paths are absolute, reusing the `cached_headers` of unchanged files."""
    tracker = FileTracker()
    result = ProbeResult(tracker.signatures)

    @cache
    def get_header(name: str) -> Header | None:
        """Return the header of the recording or matrix `name`, or None for a pipe that is not certain to fail."""
        text = directory.features.get(name) or str(directory.recordings[name])
        source = _strip_ranges(text) if directory.features else directory.recordings[name]
        vad_error = name in directory.vad and tracker.record_source(_strip_ranges(directory.vad[name]))
        error = tracker.record_source(source) or vad_error
        if error:
            return Header("", error=error)
        if source.is_pipe:
            result.content_ids[name] = text
            return None
        signature, header = tracker.signatures[source.path], result.headers.get(text) or cached_headers.get(text)
        if header is None or header.signature != signature:
            header = _read_header(signature, source, name, text if directory.features else None)
        result.headers[text] = header
        result.content_ids[name] = tracker.inodes[source.path], text.removeprefix(source.path)
        return header

    read_durations = cache(lambda: read_stated_durations(directory))
    for utterance in directory.utterances:
        name, segment = directory.locate_utterance(utterance)
        try:
            seconds = _compute_duration(get_header(name), segment) if directory.has_speech else None
        except UnusableAudioError as error:
            result.errors[utterance] = str(error)
            continue
        seconds = read_durations().get(utterance) if seconds is None else seconds
        if seconds is not None:
            result.seconds[utterance] = seconds
    if tracker.opaque_pipes:
        log.warning(
            "%s: cannot see which files %d pipes read, such as '%s'; if those change, rerun with --stage 1",
            *(directory.path, len(tracker.opaque_pipes), tracker.opaque_pipes[0]),
        )
    return result


def read_stated_durations(directory: DataDirectory) -> dict[str, float]:
    """Return the seconds in the utt2dur of `directory`. They are only a hint, so invalid lines are ignored."""
    rows = read_valid_rows(directory.path / "utt2dur", [])
    return {key: float(row.value) for key, row in rows.items() if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", row.value)}


def _compute_duration(header: Header | None, segment: Segment | None) -> float | None:
    """Return the seconds of `segment`, or of the whole recording of `header`; None if only a pipe can tell."""
    if header is None:
        if segment is None or segment.end == END_OF_RECORDING:
            return None
        return segment.resolve_end(segment.end, segment.channel + 1) - segment.start
    if header.error:
        raise UnusableAudioError(header.error)
    return segment.resolve_end(header.seconds, header.width) - segment.start if segment else header.seconds


def _read_header(signature: str, source: Source, name: str, matrix_location: str | None) -> Header:
    """Read the header of the audio `source` or, given its `matrix_location`, of the features of utterance `name`."""
    try:
        if matrix_location is None:
            from pylbv.audio.recording import Recording

            with Recording(source) as recording:
                return Header(signature, recording.duration, recording.channels)
        from pylbv.kaldi.entries import ArchiveEntry, EntryReader

        shape = EntryReader().read_shape(name, ArchiveEntry(parse_location(matrix_location), "feats.scp"))
    except InputError as error:
        return Header(signature, error=str(error))
    if len(shape) != 2:
        remedy = "give feats.scp a matrix an utterance, with a row for each frame"
        return Header(signature, error=f"{matrix_location} is a vector; {remedy}")
    return Header(signature, shape[0] / _FRAMES_PER_SECOND, shape[1])


def _strip_ranges(text: str) -> Source:
    """Return the file or pipe at the scp location `text`, without its row and column ranges."""
    location = parse_location(text)
    return Source.parse(location.name) if location.is_pipe else Source(location.name, location.offset)
