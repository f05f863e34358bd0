"""Audio inside a shard of a corpus. A Source's offset is that of a tar member's data, or a Parquet row's index.

Compressed data cannot seek, so a compressed tar or a Parquet row group is unpacked once into $TMPDIR.
"""

import io
import re
import tarfile
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from pylbv.errors import InputError

_MAX_UNPACKED_TARS, _MAX_UNPACKED_ROW_GROUPS = 2, 8
_BATCH_ROWS = 16
_lock = threading.Lock()


def is_tar_name(name: str) -> bool:
    """Return whether the file `name` has the suffix of a tar archive, compressed or not."""
    return bool(re.search(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)$", name.lower()))


def is_shard_name(name: str) -> bool:
    """Return whether the file `name` has the suffix of a tar archive or a Parquet table."""
    return is_tar_name(name) or name.lower().endswith(".parquet")


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Convert the block's errors in reading the shard `path`, which differ with each codec, to InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        reason = str(error).partition("\n")[0].rstrip(".:")
        raise InputError(f"{path}: it is damaged or of another format ({reason}); restore it") from None


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Yield the pyarrow ParquetFile of `path`, which reads in constant memory."""
    with path.open("rb") as file, report_damage(path):
        yield import_pyarrow(path).parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def import_pyarrow(path: Path) -> Any:
    """Return the pyarrow module, or raise InputError for the Parquet file `path` if it is not installed."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path}: Parquet needs the extra 'parquet'; run pip install pyarrow") from None
    return pyarrow


def find_audio_column(schema: Any) -> tuple[str, str] | None:
    """Return the column of the Arrow `schema` that embeds audio, and its member: `bytes`, `array` or none."""
    columns = []
    for field in schema:
        members = {member.name for member in getattr(field.type, "fields", ())}
        is_named = bool(re.search("audio|speech|wav|flac|mp3|opus", field.name.lower()))
        if "bytes" in members or members >= {"array", "sampling_rate"}:
            columns.append((not is_named, field.name, "bytes" if "bytes" in members else "array"))
        elif is_named and "binary" in str(field.type) and not field.type.num_fields:
            columns.append((False, field.name, ""))
    return min(columns, key=lambda column: column[0])[1:] if columns else None


def read_member(path: Path, offset: int) -> bytes:
    """Return the encoded audio at `offset` in the shard `path`."""
    status = path.stat()
    version = status.st_ino, status.st_size, status.st_mtime_ns
    with _lock, report_damage(path):
        if path.suffix.lower() == ".tar":
            with path.open("rb") as file:
                return _read_tar_member(file, offset)
        if is_tar_name(path.name):
            return _read_tar_member(_unpack_tar(path, version).file, offset)
        starts = _list_row_group_starts(path, version)
        group = bisect_right(starts, offset) - 1
        unpacked = _unpack_row_group(path, version, group)
        start, stop = unpacked.offsets[offset - starts[group] : offset - starts[group] + 2]
        unpacked.file.seek(start)
        return unpacked.file.read(stop - start)


class _UnpackedFile:
    """A temporary file that lasts while it is cached, with the byte offsets between its members."""

    def __init__(self) -> None:
        self.file, self.offsets = tempfile.TemporaryFile(), [0]  # noqa: SIM115
        weakref.finalize(self, self.file.close)


def _read_tar_member(file: Any, offset: int) -> bytes:
    file.seek(offset - tarfile.BLOCKSIZE)
    size = tarfile.TarInfo.frombuf(file.read(tarfile.BLOCKSIZE), "utf-8", "replace").size
    data = file.read(size)
    if len(data) < size:
        raise EOFError(f"the member at byte {offset} is truncated")
    return data


@lru_cache(_MAX_UNPACKED_TARS)
def _unpack_tar(path: Path, version: object) -> _UnpackedFile:
    unpacked = _UnpackedFile()
    with tarfile.open(path) as archive:
        stream: Any = archive.fileobj
        stream.seek(0)
        with suppress(EOFError):  # the members before a truncation are still readable
            while data := stream.read1():
                unpacked.file.write(data)
    return unpacked


@lru_cache
def _list_row_group_starts(path: Path, version: object) -> list[int]:
    with open_parquet(path) as table:
        return [0, *accumulate(table.metadata.row_group(index).num_rows for index in range(table.num_row_groups))]


@lru_cache(_MAX_UNPACKED_ROW_GROUPS)
def _unpack_row_group(path: Path, version: object, group: int) -> _UnpackedFile:
    unpacked = _UnpackedFile()
    with open_parquet(path) as table:
        name, member = find_audio_column(table.schema_arrow) or ("", "")
        for batch in table.iter_batches(_BATCH_ROWS, [group], [name], use_threads=False):
            for cell in batch[name]:
                unpacked.file.write(_encode_cell(cell, member))
                unpacked.offsets.append(unpacked.file.tell())
    return unpacked


def _encode_cell(cell: Any, member: str) -> bytes:
    """Return the audio file in `member` of the Arrow scalar `cell`. Decoded samples become a WAV file."""
    value = cell[member] if member and cell.is_valid else cell
    if not value.is_valid or member != "array":
        return value.as_py() or b""
    import soundfile

    file, samples = io.BytesIO(), value.values.to_numpy().astype("float32")
    soundfile.write(file, samples, cell["sampling_rate"].as_py(), "FLOAT", format="WAV")
    return file.getvalue()
