"""Convert any supported audio input to a list of utterances."""

import io
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Number
from os import PathLike, fspath
from pathlib import Path
from typing import IO, Any

import numpy as np

from pylbv.audio.raw import RawFormat
from pylbv.audio.source import Source
from pylbv.audio.streams import Stream
from pylbv.base.program import format_os_error
from pylbv.base.specifiers import is_specifier
from pylbv.data.readers.directory import DataDirectory, build_pipe_error, read_data_directory, read_scp
from pylbv.data.readers.discovery import assign_unique_ids, to_token
from pylbv.data.readers.manifests import is_manifest
from pylbv.data.readers.utterances import Samples, Utterance, list_directory_utterances
from pylbv.errors import InputError, escape_control_characters, format_truncated_list

type AnyPath = str | PathLike[str]
type Audio = AnyPath | bytes | IO[bytes] | np.ndarray | tuple[np.ndarray, float] | Mapping[str, Any]

STANDARD_INPUT = "-"


def is_single_input(audio: Any) -> bool:
    """Return whether `audio` is a single input rather than a list of inputs."""
    return (
        isinstance(audio, str | PathLike | bytes | bytearray | memoryview | Mapping)
        or (isinstance(audio, list | tuple) and len(audio) > 0 and isinstance(audio[-1], Number))
        or any(hasattr(audio, name) for name in ("__array__", "read"))
        or not isinstance(audio, Iterable)
    )


def build_single_utterance(audio: Any, rate: float | None, channel: int | None, raw_format: str | None) -> Utterance:
    """Return the utterance of `audio`, which must be a single recording. The rest is as in `list_utterances`."""
    if _is_collection(audio):
        raise InputError(f"{audio} is not one recording; name an audio file, or give it to identify in a list")
    return list_utterances([audio], rate, channel=channel, raw_format=raw_format)[0]


def list_utterances(
    inputs: Iterable[Any],
    rate: float | None = None,
    *,
    channel: int | None = None,
    raw_format: str | None = None,
    allow_pipes: bool = False,
) -> list[Utterance]:
    """Return the utterances of `inputs` in order, with unique ids. `channel` applies where a table names none.

    A file is named by its stem, or by its path if stems clash, and an array by its index. A manifest's rows keep their
    order, so the segments of one recording may be interleaved with others. An invalid row has an InputError as audio.
    """
    parsed_format = None if raw_format is None else RawFormat.parse(raw_format)
    listed: list[tuple[Utterance, str]] = []  # each with its qualified name
    for index, audio in enumerate(inputs):
        if not isinstance(audio, str | PathLike):
            listed.append((Utterance(str(index), _wrap_in_memory(audio, rate), split_channels=True), str(index)))
        elif _is_collection(audio):
            prefix = fspath(audio).rstrip("/")
            listed += [(member, f"{prefix}/{member.name}") for member in _list_collection(audio, allow_pipes)]
        else:
            listed.append((_build_file_utterance(fspath(audio)), fspath(audio)))
    names = [escape_control_characters(utterance.name) for utterance, _ in listed]
    counts = Counter(names)
    qualified = {index: listed[index][1] for index, name in enumerate(names) if counts[name] > 1}
    ids = assign_unique_ids(qualified, int, reserved={name for name in names if counts[name] == 1})
    return [
        utterance._replace(
            name=ids.get(index, name), channel=channel if utterance.channel is None else utterance.channel
        ).with_raw_format(parsed_format)
        for index, (name, (utterance, _)) in enumerate(zip(names, listed, strict=True))
    ]


def _build_file_utterance(path: str) -> Utterance:
    """Return the utterance of `path`: a file, standard input, or a named pipe such as the shell's <(command)."""
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            return Utterance("stdin", InputError("- is standard input, but nothing is piped in; send audio to it"))
        return Utterance("stdin", Stream(sys.stdin.buffer, "standard input", path), split_channels=True)
    audio = Stream(None, path, path) if Path(path).is_fifo() else Source(path)
    return Utterance(to_token(Path(path).stem), audio, split_channels=True)


def _is_specifier(audio: Any) -> bool:
    return isinstance(audio, str) and is_specifier(audio)


def _is_collection(audio: Any) -> bool:
    """Return whether `audio` names a directory, manifest, scp file or specifier."""
    if not isinstance(audio, str | PathLike) or not fspath(audio):
        return False
    path = Path(audio)
    return _is_specifier(audio) or path.suffix.lower() == ".scp" or is_manifest(path) or path.is_dir()


def _list_collection(source: AnyPath, allow_pipes: bool) -> list[Utterance]:
    """Return the utterances of `source`, or one with the error that makes all of it unreadable."""
    try:
        return read_collection(source, allow_pipes)[1]
    except (InputError, OSError) as error:
        message = format_os_error(error) if isinstance(error, OSError) else str(error)
        return [Utterance(to_token(Path(source).stem), InputError(message))]


def read_collection(source: AnyPath, allow_pipes: bool) -> tuple[DataDirectory, list[Utterance]]:
    """Return the tables and utterances of `source`. Its pipes may be untrusted, and need `allow_pipes` or `scp:`."""
    path, allow_pipes = Path(source), allow_pipes or _is_specifier(source)
    problems: list[str] = []
    if _is_specifier(source):
        directory = read_scp(fspath(source), problems)
    else:
        directory = (read_data_directory if path.is_dir() or is_manifest(path) else read_scp)(path, problems)
    utterances = list_directory_utterances(directory)
    members = {member.name: member._replace(split_channels=directory.is_scanned) for member in utterances}
    for name, member in members.items():
        recording = directory.get_recording_id(name)
        if directory.recordings[recording].command is not None and not allow_pipes:
            members[name] = member._replace(audio=build_pipe_error(directory, recording))
    if directory.manifest_entries:
        return directory, [
            members.get(name) or Utterance(name, InputError(row.error))
            for name, row in directory.manifest_entries.items()
        ]
    failures = [Utterance(to_token(path.stem), InputError(problem)) for problem in problems]
    return directory, [members[name] for name in sorted(members)] + failures


def _wrap_in_memory(audio: Any, rate: float | None) -> Source | Stream | Samples:
    """Wrap `audio` that is not a path: bytes, a binary file, Hugging Face audio, or samples at `rate`."""
    if isinstance(audio, Mapping):
        return _wrap_hugging_face(audio, rate)
    if hasattr(audio, "get_all_samples"):  # what Hugging Face's datasets give since version 4
        decoded = audio.get_all_samples()
        audio, rate = decoded.data, decoded.sample_rate
    if isinstance(audio, bytes | bytearray | memoryview):
        return Stream(io.BytesIO(audio), "the bytes")
    if isinstance(audio, io.TextIOBase):
        raise InputError("the file is open as text; open it with 'rb', or give sys.stdin.buffer")
    if hasattr(audio, "read"):
        return Stream(audio, str(getattr(audio, "name", "the file object")))
    if isinstance(audio, tuple) and len(audio) == 2 and isinstance(audio[1], Number):
        audio, rate = audio
    if not isinstance(rate, Number):
        raise InputError("audio is a path, bytes, or samples with their rate; call as identify(samples, 16000)")
    return Samples(np.asarray(audio), float(rate))


def _wrap_hugging_face(audio: Mapping[str, Any], rate: float | None) -> Source | Stream | Samples:
    """Return the audio of `audio`: a data set's audio cell, decoded or not, or its whole row."""
    for key in ("array", "raw", "bytes", "audio"):
        if audio.get(key) is not None and not isinstance(audio[key], str):
            return _wrap_in_memory(audio[key], audio.get("sampling_rate", rate))
    path = audio.get("path") or audio.get("audio")
    if path:
        return Source(fspath(path))
    keys = format_truncated_list(map(str, audio)) or "nothing"
    raise InputError(f"the dict has {keys}; give 'array' and 'sampling_rate', 'bytes' or 'path'")
