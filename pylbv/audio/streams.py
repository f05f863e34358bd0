"""Access to a recording's bytes: in files, archives, commands' output, standard input, named pipes and file objects."""

import io
import logging
import os
import re
import shutil
import stat
import tempfile
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from pylbv.audio.archives import is_shard_name, read_member
from pylbv.audio.raw import RawFormat
from pylbv.audio.source import PATH_HINT, Source, UnusableAudioError
from pylbv.errors import InputError
from pylbv.kaldi.pipes import open_read_pipe

log = logging.getLogger(__name__)

HEAD_BYTES = 4096
_SCAN_BYTES = 1 << 20
_MIN_FILE_BYTES = 512  # a multiplexed Ogg file has a first page for each of its streams
_FILE_STARTS = {b"OggS": rb"OggS\0\x02", b"fLaC": rb"fLaC[\0\x80]\0\0\x22", b"RIFF": rb"(?s)RIFF....WAVE"}
_FILE_STARTS |= {b"FORM": rb"(?s)FORM....AIF[FC]"}
_MAX_MEMORY_BYTES = 1 << 25
_MAX_OFFSET = 1 << 48  # bytes; as on a disk, a seek to a streamed header's placeholder size has no effect
_SEEKING_MAGIC = (b"FORM", b"riff", b"caff", b"wvpk")  # AIFF, Wave64, CAF and WavPack


def _spool_stream(stream: Any) -> IO[bytes]:
    """Return a seekable copy of `stream`: in memory or, if it is large, in $TMPDIR."""
    copy = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy


class FileView(io.RawIOBase):
    """A byte range of `file` with an independent position. Views in several threads use a common `lock`."""

    def __init__(self, file: IO[bytes], lock: AbstractContextManager[Any] | None = None) -> None:
        self.path: str | None = None  # if it is a whole file
        self._file, self._lock, self._start, self._position = file, lock or nullcontext(), 0, 0
        with self._lock:
            file.seek(0, os.SEEK_END)
            self.size = file.tell()

    def slice_bytes(self, start: int, size: int) -> FileView:
        """Return a view of `size` bytes from `start`, which may extend past the end."""
        part = FileView(self._file, self._lock)
        part._start, part.size = self._start + start, size
        return part

    def read_at(self, position: int, count: int) -> bytes:
        """Return up to `count` bytes from `position`, without moving the view."""
        if position >= self.size:
            return b""
        with self._lock:
            self._file.seek(self._start + position)
            return self._file.read(min(count, self.size - position))

    def peek(self, count: int) -> bytes:
        """Return the first `count` bytes."""
        return self.read_at(0, count)

    def split_concatenated(self) -> list[FileView]:
        """Return a view of each Ogg, FLAC, WAV, AIFF or MP4 file that was concatenated to make this one."""
        pattern, starts = _FILE_STARTS.get(self.peek(4)), self._find_mp4_starts() or [0]
        for offset in range(0, self.size if pattern else 0, _SCAN_BYTES):
            for match in re.finditer(pattern or b"", self.read_at(offset, _SCAN_BYTES + 12)):
                if offset + match.start() > starts[-1] + (_MIN_FILE_BYTES if match[0].startswith(b"OggS") else 0):
                    starts.append(offset + match.start())
        return [self.slice_bytes(start, stop - start) for start, stop in pairwise([*starts, self.size])]

    def _find_mp4_starts(self) -> list[int]:
        """Return the offset of each top-level `ftyp` box; none unless the view starts with one."""
        starts: list[int] = []
        offset, size = 0, 8
        while size >= 8 and (starts or not offset):
            header = self.read_at(offset, 16)
            if header[4:8] == b"ftyp":
                starts.append(offset)
            size = int.from_bytes(header[8:] if header.startswith(b"\0\0\0\1") else header[:4])
            offset += size
        return starts

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if 0 <= position < _MAX_OFFSET:
            self._position = position
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class LiveReader:
    """A non-seekable reader that returns the bytes available so far, without blocking for more."""

    def __init__(self, file: Any) -> None:
        self._read = getattr(file, "read1", file.read)
        self._buffer = b""

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes without consuming them; block until they or the end arrive."""
        while len(self._buffer) < count and (more := self._read(count - len(self._buffer))):
            self._buffer += more
        return self._buffer[:count]

    def read(self, count: int) -> bytes:
        data, self._buffer = self._buffer[:count], self._buffer[count:]
        return data or self._read(count)


class Stream:
    """An encoded recording in a binary file object, or in the named pipe at `path`, which is opened when it is read."""

    def __init__(self, file: Any, name: str, path: str | None = None) -> None:
        self._file, self._name, self.path = file, name, path
        self.is_pipe = not (hasattr(file, "seekable") and file.seekable())
        self._lock = threading.Lock()
        self._reader: LiveReader | None = None
        self._copy: IO[bytes] | None = None if self.is_pipe else file
        self._is_consumed = False
        self.raw_format: RawFormat | None = None  # used only if the audio has no header

    def __str__(self) -> str:
        return self._name

    def open_view(self) -> FileView:
        """Return a view of all the bytes; this can be repeated. A pipe is first read to its end."""
        with self._lock:
            if self._copy is None:
                try:
                    self._copy = _spool_stream(self._open_reader())
                except OSError as error:
                    raise UnusableAudioError(f"{self}: {error.strerror or error}; send the audio again") from None
                finally:
                    self._is_consumed = True
                weakref.finalize(self, self._copy.close)
        return FileView(self._copy, self._lock)

    def open_live_reader(self) -> LiveReader | None:
        """Return a pipe's single-use reader, or None if the stream is seekable or its format needs seeking."""
        if self._copy is not None:
            return None
        reader = self._open_reader()
        head = reader.peek(8)
        has_late_index = head.endswith(b"ftyp") and b"moov" not in reader.peek(HEAD_BYTES)  # as MP4 may
        if not head or has_late_index or head.startswith(_SEEKING_MAGIC):
            return None
        self._is_consumed = True
        return reader

    def _open_reader(self) -> LiveReader:
        if self._is_consumed:
            raise UnusableAudioError(f"{self}: it has been read already; save the audio in a file to use it twice")
        if self._file is None:
            try:
                self._file = Path(self._name).open("rb")  # noqa: SIM115
            except OSError as error:
                raise UnusableAudioError(f"{self}: {error.strerror}; check the pipe and its permissions") from None
            weakref.finalize(self, self._file.close)
        self._reader = self._reader or LiveReader(self._file)
        return self._reader


def report_truncation(source: Source | Stream) -> None:
    """Raise UnusableAudioError, or only warn if `source` is a pipe, since converters often estimate the length."""
    problem = f"{source}: truncated, as it is shorter than its header declares"
    if not source.is_pipe:
        raise UnusableAudioError(f"{problem}; restore it, or accept what is left through a pipe: 'cat FILE |'")
    log.warning("%s; using the available audio, since it came through a pipe", problem)


def open_view(source: Source | Stream, resources: ExitStack) -> FileView:
    """Return the bytes of `source`, readable until `resources` closes."""
    if isinstance(source, Stream):
        return source.open_view()
    try:
        if source.command is None:
            return _open_file_view(source, resources)
        with open_read_pipe(source.command) as stream:  # all its output, so that none is used unless it succeeds
            return FileView(resources.enter_context(_spool_stream(stream)))
    except InputError as error:
        raise UnusableAudioError(str(error)) from None


def _open_file_view(source: Source, resources: ExitStack) -> FileView:
    """Return the bytes of `source`: a file, a member of a shard, or a WAV file in a Kaldi archive."""
    path = Path(source.path)
    try:
        view = FileView(resources.enter_context(path.open("rb", 0))) if stat.S_ISREG(path.stat().st_mode) else None
    except (OSError, ValueError) as error:
        raise InputError(f"{source}: {getattr(error, 'strerror', error)}; {PATH_HINT}") from None
    if view is None:  # opening a named pipe could block for ever
        raise InputError(f"{source}: not a regular file; name an audio file, or a command that ends in '|'")
    if source.offset is None:
        view.path = source.path
        return view
    if is_shard_name(source.path):
        return FileView(io.BytesIO(read_member(path, source.offset)))
    head, remaining = view.read_at(source.offset, 8), view.size - source.offset
    if head and not head.startswith(b"RIFF"):
        raise InputError(f"{source}: no WAV data starts at that offset; write the archive and its scp file again")
    size = 8 + int.from_bytes(head[4:], "little") if head else 0
    if head and size > remaining:
        raise InputError(f"{source}: the archive is truncated, {size - remaining} bytes short; write it again")
    return view.slice_bytes(source.offset, size)
