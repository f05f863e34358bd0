"""One Kaldi matrix or vector, to and from bytes. The only module that uses kaldiio.

kaldiio decompresses and encodes. It gets only complete entries that were checked here, because it would
unpickle some entries, trust any header, and return a truncated vector. Errors do not say where: callers add that.
kaldiio has an evaluation licence, so it is imported only where it is called.
"""

import math
import os
import re
import struct
from io import BufferedReader, BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pylbv.errors import InputError

BINARY_MARKER = b"\0B"
TRUNCATED_MESSAGE = "the data is cut short, as a killed job or a full disk leaves it; make or copy it again"
NOT_KALDI_MESSAGE = "this is not a Kaldi matrix or vector; check the path, the offset, and ark: against scp:"

_FLOATS: dict[bytes, np.dtype] = {b"F": np.dtype("<f4"), b"D": np.dtype("<f8")}
_SIZED_INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])  # Kaldi writes each integer after its size
_COMPRESSED = {b"CM": (8, 1), b"CM2": (0, 2), b"CM3": (0, 1)}  # bytes for each column, and for each value
_MAX_UNCHECKED_BYTES = 1 << 20  # larger sizes in a header are checked before allocation
_FLOAT32_MAX = np.finfo(np.float32).max
_MAX_WORD_BYTES = 4096
_MAX_LINE_BYTES = 1 << 28
_FIRST_WORD = re.compile(rb"\s*(\S*)([ \t]?)")
_REST_OF_WORD = re.compile(rb"(\S*)([ \t]?)")
_INTEGERS = re.compile(rb"[-+0-9\s]*")


class _Header(NamedTuple):
    kind: bytes  # Kaldi's token, or b"" for a vector of integers
    shape: tuple[int, ...]
    size: int  # bytes that follow
    limits: bytes = b""  # a compressed matrix's minimum and range


def read_word(stream: BufferedReader) -> bytes:
    """Read the next key or token from `stream`, and the space after it. Return b"" at the end of the stream."""
    word = b""
    while buffered := stream.peek(1):
        match = (_REST_OF_WORD if word else _FIRST_WORD).match(buffered)
        assert match
        stream.read(match.end())
        word += match[1]
        if len(word) > _MAX_WORD_BYTES:
            raise InputError(NOT_KALDI_MESSAGE)
        if match[2] or match.end() < len(buffered):
            break
    return word


def read_binary_marker(stream: BufferedReader) -> bool:
    """Consume the binary marker if it is next in `stream`, and return whether it was."""
    if stream.peek(1)[:1] != b"\0":
        return False
    if read_exactly(stream, 2) != BINARY_MARKER:
        raise InputError(NOT_KALDI_MESSAGE)
    return True


def read_exactly(stream: BufferedReader, size: int) -> bytes:
    """Read `size` bytes from `stream`, or raise InputError."""
    data = stream.read(size)
    if len(data) < size:
        raise InputError(TRUNCATED_MESSAGE)
    return data


def read_array(stream: BufferedReader) -> np.ndarray:
    """Read the next entry of `stream`: float64 if stored as binary doubles, int32 if integers, or else float32."""
    if read_binary_marker(stream):
        return read_binary_array(stream)
    line = _read_line(stream)
    if not line.strip() and stream.peek(1).lstrip().startswith(b"["):
        line = _read_line(stream)
    if not line.lstrip().startswith(b"["):
        return _parse_bare_vector(line)
    rows = read_text_rows(stream, line)
    matrix = parse_matrix(rows, np.float32)
    return matrix[0] if len(rows) == 1 and matrix.size else matrix  # `[ ]` may be either, and is taken as 0 x 0


def skip_array(stream: BufferedReader) -> tuple[int, ...]:
    """Skip the next entry of `stream`, and return its shape."""
    if stream.peek(1)[:1] != b"\0" or not stream.seekable():
        return read_array(stream).shape
    read_binary_marker(stream)
    header = _read_header(stream)
    _check_remaining_bytes(stream, header.size)
    stream.seek(header.size, os.SEEK_CUR)
    return _normalise_shape(header.shape)


def read_binary_array(stream: BufferedReader) -> np.ndarray:
    """Read the array after the binary marker. A packed symmetric matrix is returned as its flattened lower triangle."""
    kind, shape, size, limits = _read_header(stream)
    data = _read_payload(stream, size)
    if not kind:
        integers = data.view(_SIZED_INTEGER)
        if (integers["size"] != 4).any():
            raise InputError(NOT_KALDI_MESSAGE)
        return integers["value"].copy()
    if kind not in _COMPRESSED:
        return data.view(_FLOATS[kind[:1]]).reshape(_normalise_shape(shape))
    if 0 in shape:
        return np.empty((0, 0), np.float32)
    with np.errstate(all="ignore"):
        if kind == b"CM":
            from kaldiio import matio

            entry = b"".join([BINARY_MARKER, b"CM ", limits, struct.pack("<ii", *shape), data.data])
            return np.ascontiguousarray(matio.read_matrix_or_vector(BytesIO(entry)), np.float32)
        # Evenly spaced levels. kaldiio's order of operations would turn a stored -64 into -64.002.
        (minimum, extent), levels = struct.unpack("<ff", limits), data.view("<u2" if kind == b"CM2" else "u1")
        return (minimum + np.float32(extent / np.iinfo(levels.dtype).max) * levels).reshape(shape)


def read_text_rows(stream: BufferedReader, line: bytes = b"") -> list[list[bytes]]:
    """Return the words of each line from `[` to `]`, which start at `line`, if given, and continue in `stream`."""
    while not line.strip():
        line = _read_line(stream)
    if not line.lstrip().startswith(b"["):
        raise InputError(NOT_KALDI_MESSAGE)
    lines = [line.lstrip()[1:]]
    while b"]" not in lines[-1]:
        lines.append(_read_line(stream))
    inside, _, after = b"".join(lines).partition(b"]")
    if b"[" in inside or after.strip():
        raise InputError("the brackets do not pair up; write each entry as 'key [ 1 2 3 ]', starting on its own line")
    return [row.split() for row in inside.replace(b";", b"\n").split(b"\n")]


def parse_matrix(rows: list[list[bytes]], dtype: DTypeLike) -> np.ndarray:
    """Return the non-empty `rows` of words as a matrix of `dtype`."""
    nonempty_rows = [row for row in rows if row]
    for number, row in enumerate(nonempty_rows, 1):
        if len(row) != len(nonempty_rows[0]):
            raise InputError(
                f"row {number} has {len(row)} columns, expected {len(nonempty_rows[0])} as in row 1; correct it"
            )
    return parse_numbers(nonempty_rows, dtype) if nonempty_rows else np.empty((0, 0), dtype)


def parse_numbers(words: list[bytes] | list[list[bytes]], dtype: DTypeLike) -> np.ndarray:
    """Return `words` as an array of `dtype`, or raise InputError naming the first that is not a number."""
    try:
        with np.errstate(over="ignore"):
            return np.array(words, dtype)
    except (ValueError, OverflowError) as error:
        word = ascii(str(error).partition(": b")[2].strip("'\"")[:40])
        raise InputError(
            f"{word} is not a number; separate values by whitespace, with '.' for decimals, and check ark: against scp:"
        ) from None


def encode_array(array: np.ndarray, text: bool = False) -> bytes:
    """Return `array` as it follows its key, in binary or as `text`: float64 if it is that already, or else float32."""
    from kaldiio import matio

    if array.ndim not in (1, 2):
        raise ValueError(f"an archive holds vectors and matrices, not arrays of shape {array.shape}")
    is_double = array.dtype.type is np.float64
    array = np.asarray(array, "<f8" if is_double else "<f4").reshape(_normalise_shape(array.shape))
    stream = BytesIO()
    if text:
        if (array < -_FLOAT32_MAX).any() or (array[np.isfinite(array)] > _FLOAT32_MAX).any():
            raise InputError("Kaldi cannot read -inf or a value beyond 3.4e38 as text; write a binary archive")
        matio.write_array_ascii(stream, array, ".17g" if is_double else ".9g")  # enough digits to lose nothing
    else:
        matio.write_array(stream, array)
    return stream.getvalue()


def _normalise_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape`, or zeros if it is empty: Kaldi's programs abort on a 0 x D matrix."""
    return (0,) * len(shape) if 0 in shape else shape


def _read_header(stream: BufferedReader) -> _Header:
    """Read a binary entry's type, shape and payload size from `stream`."""
    if stream.peek(1)[:1] == b"\4":
        (length,) = _read_sizes(stream, 1)
        return _Header(b"", (length,), length * _SIZED_INTEGER.itemsize)
    kind = read_exactly(stream, 3)
    if kind in (b"CM2", b"CM3"):
        read_exactly(stream, 1)
    kind = kind.removesuffix(b" ")
    if kind in _COMPRESSED:
        limits, rows, columns = struct.unpack("<8sii", read_exactly(stream, 16))
        if min(rows, columns) < 0:
            raise InputError(NOT_KALDI_MESSAGE)
        per_column, per_value = _COMPRESSED[kind]
        padding = 4 if kind == b"CM" and rows == columns == 0 else 0  # Kaldi writes four zeros after an empty one
        return _Header(kind, (rows, columns), columns * (per_column + rows * per_value) + padding, limits)
    if kind not in (b"FM", b"DM", b"FV", b"DV", b"FP", b"DP"):
        raise InputError(NOT_KALDI_MESSAGE)
    shape = _read_sizes(stream, 2 if kind.endswith(b"M") else 1)
    if kind.endswith(b"P"):
        shape = (shape[0] * (shape[0] + 1) // 2,)
    return _Header(kind, shape, math.prod(shape) * _FLOATS[kind[:1]].itemsize)


def _read_sizes(stream: BufferedReader, count: int) -> tuple[int, ...]:
    """Read `count` non-negative int32 values from `stream`, each after Kaldi's size byte."""
    fields = struct.unpack("<" + "bi" * count, read_exactly(stream, 5 * count))
    if fields[::2] != (4,) * count or min(fields) < 0:
        raise InputError(NOT_KALDI_MESSAGE)
    return fields[1::2]


def _check_remaining_bytes(stream: BufferedReader, size: int) -> None:
    remaining = os.fstat(stream.fileno()).st_size - stream.tell()
    if size > remaining:
        raise InputError(f"the header specifies {size} bytes and {remaining} follow: {TRUNCATED_MESSAGE}")


def _read_payload(stream: BufferedReader, size: int) -> np.ndarray:
    """Read `size` bytes from `stream`, without allocating a large `size` that the stream cannot supply."""
    if size > _MAX_UNCHECKED_BYTES:
        if not stream.seekable():
            received = bytearray()
            while len(received) < size:
                received += read_exactly(stream, min(_MAX_UNCHECKED_BYTES, size - len(received)))
            return np.frombuffer(received, np.uint8)
        _check_remaining_bytes(stream, size)
    data = np.empty(size, np.uint8)
    if stream.readinto(data.data) < size:
        raise InputError(TRUNCATED_MESSAGE)
    return data


def _read_line(stream: BufferedReader) -> bytes:
    line = stream.readline(_MAX_LINE_BYTES)
    if not line:
        raise InputError(TRUNCATED_MESSAGE)
    if b"\0" in line or len(line) == _MAX_LINE_BYTES:
        raise InputError(NOT_KALDI_MESSAGE)
    return line


def _parse_bare_vector(line: bytes) -> np.ndarray:
    """Parse `line` as numbers with no brackets, which is how Kaldi writes integers."""
    vector = parse_numbers(line.split(), np.float64)
    if not line.endswith(b"\n"):
        raise InputError("the last line has no newline, so it may be cut short; if it is complete, add a newline")
    if _INTEGERS.fullmatch(line) and (abs(vector) < 2**31).all():
        return vector.astype(np.int32)
    return parse_numbers(line.split(), np.float32)
