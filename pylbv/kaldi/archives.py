"""Kaldi's ark and scp tables of matrices and vectors, named by rspecifiers and wspecifiers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from pylbv.base.files import remove_output
from pylbv.base.shards import SINGLE_SHARD, Shard
from pylbv.base.specifiers import is_file_name, parse_rspecifier, parse_wspecifier
from pylbv.errors import InputError
from pylbv.kaldi import codec
from pylbv.kaldi.entries import EntryReader, read_scp_index, scan_archive
from pylbv.kaldi.pipes import open_input, open_output

_KEY = re.compile(r"[^\0- \x7f\ud800-\udfff]+")


class Archive(Mapping[str, np.ndarray]):
    """Random access to a table, from any number of threads. Keys are sorted, and each look-up gives a new array."""

    def __init__(self, rspecifier: str) -> None:
        is_scp, name = parse_rspecifier(rspecifier)
        self._reader = EntryReader()
        self._entries = read_scp_index(name) if is_scp else self._reader.read_ark_index(name)

    def __getitem__(self, key: str) -> np.ndarray:
        return self._reader.read_array(key, self._entries[key])

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def shape(self, key: str) -> tuple[int, ...]:
        """Return the shape of the entry `key`. Of a binary entry in a file, only the header is read."""
        return self._reader.read_shape(key, self._entries[key])


def read_archive(rspecifier: str, shard: Shard = SINGLE_SHARD) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the keys and arrays of `rspecifier`: a whole ark in file order; an scp, or a `shard`, in key order."""
    is_scp, name = parse_rspecifier(rspecifier)
    if is_scp or shard != SINGLE_SHARD:
        archive = Archive(rspecifier)
        yield from ((key, archive[key]) for key in shard.select_items(list(archive)))
    else:
        with open_input(name) as stream:
            yield from scan_archive(stream, name, codec.read_array)


def read_vectors(rspecifier: str) -> tuple[list[str], np.ndarray]:
    """Return the sorted keys of `rspecifier`, and their vectors as the rows of one float32 matrix."""
    vectors = dict(read_archive(rspecifier))
    keys = sorted(vectors)
    return keys, stack_vectors(vectors, keys, rspecifier)


def stack_vectors(vectors: Mapping[str, np.ndarray], keys: Sequence[str], rspecifier: str) -> np.ndarray:
    """Return a float32 matrix of the `vectors` of `keys`, read one at a time. `rspecifier` is for messages."""
    matrix = np.empty((len(keys), vectors[keys[0]].size if keys else 0), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, key in enumerate(keys):
            vector = vectors[key]
            if vector.size == 0:
                raise InputError(f"{rspecifier}: '{key}' is empty; remove it or make it again")
            if vector.ndim == 2 and len(vector) > 1:
                rows, columns = vector.shape
                raise InputError(f"{rspecifier}: '{key}' is a {rows} x {columns} matrix; give one vector an utterance")
            if vector.size != matrix.shape[1]:
                raise InputError(
                    f"{rspecifier}: '{keys[0]}' has {matrix.shape[1]} values but '{key}' has {vector.size}; "
                    "make all the vectors with one model"
                )
            matrix[row] = vector
        finite = np.isfinite(matrix.sum(axis=1, dtype=np.float64))
    if not finite.all():
        raise InputError(
            f"{rspecifier}: '{keys[int(finite.argmin())]}' holds NaN or infinity; remove it or make it again"
        )
    return matrix


class ArchiveWriter:
    """A context manager that writes a table. Files appear only if the block succeeds: the ark, and then the scp."""

    def __init__(self, wspecifier: str) -> None:
        self._ark, self._scp, self._text = parse_wspecifier(wspecifier)
        self._offsets: dict[str, int] = {}
        self._size = 0

    def __enter__(self) -> Self:
        with ExitStack() as outputs:
            self._scp_stream = outputs.enter_context(open_output(self._scp)) if self._scp else None
            self._ark_stream = outputs.enter_context(open_output(self._ark))
            outputs.push(self._write_scp)
            self._outputs = outputs.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._outputs.__exit__(*exception)

    def write(self, key: str, array: np.ndarray) -> None:
        """Write the vector or matrix `array` under `key`, as float32 unless it is float64."""
        if not _KEY.fullmatch(key):
            raise InputError(f"{key!r} cannot be a key in {self._ark}; use UTF-8 ids without whitespace")
        if key in self._offsets:
            raise InputError(f"'{key}' would appear twice in {self._ark}; give each utterance its own id")
        try:
            entry = codec.encode_array(np.asarray(array), self._text)
        except InputError as error:
            raise InputError(f"{self._ark}: '{key}': {error}") from None
        self._offsets[key] = self._size + self._ark_stream.write(f"{key} ".encode())
        self._size = self._offsets[key] + self._ark_stream.write(entry)

    def _write_scp(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Write the sorted scp lines on exit, unless `error_type` is set, and remove the previous scp file."""
        if error_type or not (self._scp and self._scp_stream):
            return
        lines = "".join(f"{key} {self._ark}:{self._offsets[key]}\n" for key in sorted(self._offsets))
        self._ark_stream.flush()
        self._scp_stream.write(lines.encode(errors="surrogateescape"))
        self._scp_stream.flush()
        if is_file_name(self._scp):
            remove_output(Path(self._scp))  # or a kill between the two renames leaves old offsets into the new ark


def write_vectors(wspecifier: str, keys: Sequence[str], matrix: np.ndarray) -> None:
    """Write each row of `matrix` under its one of `keys`, as the float32 vector that Kaldi expects of i-vectors."""
    with ArchiveWriter(wspecifier) as writer:
        for key, row in zip(keys, np.asarray(matrix, np.float32), strict=True):
            writer.write(key, row)
