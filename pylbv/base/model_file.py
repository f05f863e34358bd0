"""Models as HDF5: a tree of groups that mirrors the model's dataclasses. Nothing is pickled.

A dataclass is a group whose `kind` attribute is a name from `kinds.py`; a dict or a tuple is a group of kind `dict` or
`tuple`. An array is a dataset with a `checksum` attribute. A group's scalars are in its JSON attribute `values`.
"""

import json
import zlib
from dataclasses import is_dataclass
from io import FileIO
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from pylbv import __version__
from pylbv.base.files import replace_atomically
from pylbv.base.kinds import get_class, get_field_names, get_kind, get_stored_members
from pylbv.base.shapes import check_shapes
from pylbv.errors import InputError

FORMAT_VERSION = 3  # an earlier reader would report the newer fields as damage; a missing field takes its default
_MIN_MAPPED_BYTES = 1 << 22  # larger arrays are mapped, not copied, so jobs share one copy


class _DeferredErrorFile(FileIO):
    """A file that raises a write error only when closed. On a full disk HDF5 can crash, and h5py lose the error."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        buffer = remaining = memoryview(data).cast("B")
        try:
            while remaining and not self._error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._error = error
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._error:
            raise self._error


def save_model(path: Path, model: Any) -> None:
    """Write `model`, a tree of dataclasses, dicts, tuples, arrays and scalars, to `path` atomically."""
    with (
        replace_atomically(path) as partial,
        _DeferredErrorFile(partial, "w+") as stream,
        h5py.File(
            stream, "w", libver=("v108", "v110"), alignment_threshold=_MIN_MAPPED_BYTES, alignment_interval=64
        ) as file,
    ):
        # Only strings of fixed length: others go to a heap with no checksum, and HDF5 loops for ever on a damaged one.
        file.attrs.update(format=np.bytes_("pylbv"), format_version=FORMAT_VERSION, written_by=np.bytes_(__version__))
        _write_group(file, model)


def load_model[Stored](path: Path, expected: type[Stored], private: bool = False) -> Stored:
    """Return the model in `path`, after checking its checksums, its shapes and that it is an `expected`.

    Large arrays are read-only memory maps, which the jobs on a machine share. With `private` they are copies, so the
    model survives a `cp` over its file.
    """
    with path.open("rb") as stream:
        try:
            with h5py.File(stream, "r") as file:
                if np.bytes_(file.attrs.get("format", "")) != b"pylbv":
                    raise ValueError("no format attribute")
                if file.attrs["format_version"] > FORMAT_VERSION:
                    raise _build_upgrade_error(path, f"model format {file.attrs['format_version']}")
                model = _read_group(file, path, None if private else stream)
            check_shapes(model)
        except InputError:
            raise
        except (OSError, LookupError, AttributeError, TypeError, ValueError, RuntimeError, ArithmeticError) as error:
            raise InputError(f"{path} is damaged or is not a pylbv model ({error}); copy or train it again") from None
    if not isinstance(model, expected):
        raise InputError(f"{path} holds a {type(model).__name__}, but a {expected.__name__} is needed here")
    return model


def _build_upgrade_error(path: Path, feature: str) -> InputError:
    return InputError(f"{path} has {feature}, which pylbv {__version__} does not know; upgrade pylbv")


def _write_group(group: h5py.Group, node: Any) -> None:
    """Write the dataclass, dict or tuple `node` to `group` recursively, with checksums."""
    if is_dataclass(node):
        kind, members = get_kind(type(node)), get_stored_members(node)
    elif isinstance(node, dict):
        kind, members = "dict", node
    else:
        kind, members = "tuple", {str(index): member for index, member in enumerate(node)}
    json_values = {}
    for name, member in members.items():
        if isinstance(member, np.ndarray):
            group.create_dataset(name, data=member).attrs["checksum"] = _compute_checksum(member)
        elif _is_json_value(member):
            json_values[name] = member
        else:
            _write_group(group.create_group(name), member)
    text = json.dumps({"members": list(members), "values": json_values}, default=np.generic.item).encode()
    group.attrs.update(kind=np.bytes_(kind), values=np.bytes_(text), checksum=zlib.crc32(text))


def _read_group(group: h5py.Group, path: Path, mapped_file: IO[bytes] | None) -> Any:
    """Return the tree under `group`. Large arrays are mapped from `mapped_file`, if given; `path` is for messages."""
    text = bytes(group.attrs["values"])
    if zlib.crc32(text) != group.attrs["checksum"]:
        raise ValueError(f"the settings of {group.name} fail their checksum")
    metadata = json.loads(text)
    json_values = metadata["values"]
    members = {
        name: _convert_lists(json_values[name]) if name in json_values else _read_member(group[name], path, mapped_file)
        for name in metadata["members"]
    }
    kind = group.attrs["kind"].decode()
    if kind in ("dict", "tuple"):
        return members if kind == "dict" else tuple(members.values())
    cls = get_class(kind)
    if not cls:
        raise _build_upgrade_error(path, f"a part of the kind '{kind}'")
    names = get_field_names(cls)
    unknown = [stored for stored in members if stored not in names]
    if unknown:
        raise _build_upgrade_error(path, f"the field '{unknown[0]}' in its {kind}")
    return cls(**{names[stored]: member for stored, member in members.items()})


def _read_member(member: Any, path: Path, mapped_file: IO[bytes] | None) -> Any:
    """Return the HDF5 `member`, with checksums verified. Large arrays are memory-mapped from `mapped_file`."""
    if isinstance(member, h5py.Group):
        return _read_group(member, path, mapped_file)
    offset = member.id.get_offset()
    if mapped_file and member.nbytes >= _MIN_MAPPED_BYTES and offset is not None and not member.dtype.hasobject:
        array = np.asarray(np.memmap(mapped_file, member.dtype, "r", offset, member.shape))
    else:
        array = member[...]
    if _compute_checksum(array) != member.attrs["checksum"]:
        raise ValueError(f"the array {member.name} fails its checksum")
    return array


def _compute_checksum(array: np.ndarray) -> np.uint64:
    """Return the wrapping sum of the 64-bit words of `array`. A CRC would add a second to loading a large model."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    end = len(data) // 8 * 8
    return np.array([data[:end].view("<u8").sum(), data[end:].sum(dtype=np.uint64)]).sum()


def _is_json_value(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_json_value, value))
    return value is None or isinstance(value, str | int | float | np.generic)


def _convert_lists(value: Any) -> Any:
    """Return the JSON `value` with every list, at any depth, as a tuple."""
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value
