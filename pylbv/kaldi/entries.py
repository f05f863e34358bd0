"""Index the entries of an archive, and read them by location."""

import codecs
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pylbv.base.specifiers import Location, Range, is_file_name, parse_location
from pylbv.base.tables import decode_text, parse_rows
from pylbv.errors import InputError
from pylbv.kaldi import codec
from pylbv.kaldi.pipes import open_file, open_input, open_read_pipe

_ROW_OVERSHOOT = 3  # as in Kaldi: ranges made from segment times can end this many frames late
_GZIP_MAGIC = b"\x1f\x8b"


class ArchiveEntry(NamedTuple):
    location: Location
    origin: str  # for messages: `feats.scp:12` or `feats.ark`


def scan_archive[Value](
    stream: BufferedReader, name: str, read: Callable[[BufferedReader], Value]
) -> Iterator[tuple[str, Value]]:
    """Yield each key of the ark `stream`, with the result of `read` on its entry. `name` is for messages."""
    start = stream.peek(3)
    if start.startswith(_GZIP_MAGIC):
        raise InputError(f"{name} is compressed; read it as 'ark:gunzip -c {name} |'")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{name} is UTF-16 text; save the file as UTF-8")
    seen: set[str] = set()
    key = ""
    while True:
        try:
            key = _read_key(stream)
        except InputError as error:
            raise InputError(f"{name}, {f'after {key!r}' if key else 'at its start'}: {error}") from None
        if not key:
            return
        if key in seen:
            raise InputError(f"{name}: '{key}' appears twice; keep one of its entries")
        seen.add(key)
        try:
            value = read(stream)
        except InputError as error:
            raise InputError(f"{name}: '{key}': {error}") from None
        yield key, value


def read_scp_index(name: str) -> dict[str, ArchiveEntry]:
    """Return the entries of the scp file `name`, sorted by key."""
    with open_input(name) as stream:
        if codec.BINARY_MARKER in stream.peek(1):
            raise InputError(f"{name} is an archive, not an scp file; read it as 'ark:{name}'")
        data = stream.read()
    problems: list[str] = []
    entries = {}
    for key, row in parse_rows(decode_text(data, name), name, problems).items():
        if row.value.startswith("["):
            raise InputError(f"{name} is a text archive, not an scp file; read it as 'ark:{name}'")
        try:
            entries[key] = ArchiveEntry(parse_location(row.value), f"{name}:{row.line}")
        except InputError as error:
            problems.append(f"{name}:{row.line}: '{key}': {error}")
    if problems:
        raise InputError("\n".join(problems))
    return entries


class EntryReader:
    """A thread-safe reader of entries. No file stays open between reads, so there is no limit on their number."""

    _cached_matrix: tuple[Location, np.ndarray] | None = None
    _spool: IO[bytes] | None = None  # a copy of an ark that can be read only once; unlinked, so a kill leaves no file

    def read_ark_index(self, name: str) -> dict[str, ArchiveEntry]:
        """Return the entries of the ark `name`, sorted by key. A pipe or stream is first copied to $TMPDIR."""

        def locate_entry(stream: BufferedReader) -> ArchiveEntry:
            offset = stream.tell()
            codec.skip_array(stream)
            return ArchiveEntry(Location(name, offset), name)

        if not (is_file_name(name) and Path(name).is_file()):
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._spool.close)
            with open_input(name) as stream:
                shutil.copyfileobj(stream, self._spool)
            self._spool.flush()
        with self._open(Location(name, 0)) as stream:
            return dict(sorted(scan_archive(stream, name, locate_entry)))

    def read_array(self, key: str, entry: ArchiveEntry) -> np.ndarray:
        """Return the array of `entry`. `key` is for messages."""
        try:
            if entry.location.ranges:
                matrix = self._read_full_matrix(entry.location._replace(ranges=()))
                return matrix[_convert_ranges(entry.location.ranges, matrix.shape)].copy()
            with self._open(entry.location) as stream:
                return codec.read_array(stream)
        except InputError as error:
            raise _add_location(error, key, entry) from None

    def read_shape(self, key: str, entry: ArchiveEntry) -> tuple[int, ...]:
        """Return the shape of `entry`, from its header if it is binary. `key` is for messages."""
        location = entry.location
        try:
            with self._open(location) as stream:
                shape = codec.skip_array(stream)
            return tuple(part.stop - part.start for part in _convert_ranges(location.ranges, shape))
        except InputError as error:
            raise _add_location(error, key, entry) from None

    def _read_full_matrix(self, location: Location) -> np.ndarray:
        """Return the matrix at `location`. The last one is cached, since a recording's segments are consecutive."""
        last = self._cached_matrix
        if last is None or last[0] != location:
            with self._open(location) as stream:
                last = self._cached_matrix = location, codec.read_array(stream)
        return last[1]

    def _open(self, location: Location) -> AbstractContextManager[BufferedReader]:
        if self._spool:
            return BufferedReader(_PositionalReader(self._spool.fileno(), location.offset or 0))
        if location.is_pipe:
            return open_read_pipe(location.name)
        stream = open_file(location.name)
        if location.offset is not None:
            if location.offset > os.fstat(stream.fileno()).st_size or not stream.seekable():
                stream.close()
                raise InputError(f"the offset lies past the end of the file: {codec.TRUNCATED_MESSAGE}")
            stream.seek(location.offset)
        return stream


class _PositionalReader(RawIOBase):
    """A reader with a separate position. A descriptor's position is shared by threads and by forked processes."""

    def __init__(self, descriptor: int, position: int) -> None:
        self._descriptor, self._position = descriptor, position

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._descriptor, [buffer], self._position)
        self._position += size
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position}[whence]
        return self._position

    def fileno(self) -> int:
        return self._descriptor

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _read_key(stream: BufferedReader) -> str:
    """Read the next archive key from `stream`, skipping a byte order mark. It is empty at the end."""
    word = codec.read_word(stream)
    if word == codecs.BOM_UTF8:
        word = codec.read_word(stream)
    try:
        key = word.removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError:
        raise InputError("the next key is not UTF-8 text; check that this is a Kaldi archive with UTF-8 ids") from None
    if word and min(word) < 32:
        raise InputError(codec.NOT_KALDI_MESSAGE)
    return key


def _convert_ranges(ranges: tuple[Range, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Return a slice for each axis of `shape`, from Kaldi's inclusive `ranges`."""
    if len(ranges) > len(shape):
        raise InputError("the entry is a vector, which has no columns; give one range")
    slices = [slice(0, size) for size in shape]
    for axis, limits in enumerate(ranges):
        if limits:
            (first, last), size = limits, shape[axis]
            if first >= size or last >= size + (0 if axis else _ROW_OVERSHOOT):
                axis_name = "columns" if axis else "rows"
                raise InputError(
                    f"{axis_name} {first}:{last} are outside the range of {size}; correct the range (it counts from 0)"
                )
            slices[axis] = slice(first, min(last + 1, size))
    return tuple(slices)


def _add_location(error: InputError, key: str, entry: ArchiveEntry) -> InputError:
    """Return `error` prefixed with `key` and the file and offset of `entry`."""
    name, offset, _ = entry.location
    position = "" if name == entry.origin or offset is None else f" at {name}:{offset}"
    return InputError(f"{entry.origin}: '{key}'{position}: {error}")
