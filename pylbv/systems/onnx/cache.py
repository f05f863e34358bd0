"""Keep a built graph on disk, so that later processes map its quantised weights instead of computing them.

A file holds the large constants, the serialised model that refers to them by offset, and a footer.
"""

import logging
import mmap
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime

from pylbv.base.files import replace_atomically
from pylbv.systems.onnx.session import start_session

if TYPE_CHECKING:
    from pylbv.systems.onnx.graph import Graph

log = logging.getLogger(__name__)

_FOOTER = struct.Struct("<QI")  # the model's length, and the CRC-32 of everything before the footer
_ALIGNMENT = 64  # bytes

type Builder = Callable[[], tuple[Graph, dict, dict]]  # gives a graph with its inputs and outputs


def load_session(build: Builder, path: Path | None) -> onnxruntime.InferenceSession:
    """Return a session of the graph from `build`. A CPU graph with a cache `path` is built only if that is unusable.

    The stem of `path` must identify the graph's settings, and its suffix the code that builds it.
    """
    if path:
        with suppress(Exception):  # those of ONNX Runtime share no narrower class
            return _read_session(path)
        try:
            _write_graph(path, build)
            return _read_session(path)
        except Exception as error:  # if it is the graph's fault, it is raised again below
            log.debug("The graph is not cached in %s: %s", path, error)
    graph, inputs, outputs = build()
    return graph.create_session(inputs, outputs)


def _read_session(path: Path) -> onnxruntime.InferenceSession:
    """Return a session that maps its constants from `path`, after verifying the file's checksum."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model_length, checksum = _FOOTER.unpack(content[-_FOOTER.size :])
        if zlib.crc32(memoryview(content)[: -_FOOTER.size]) != checksum:
            raise ValueError(f"{path} fails its checksum")
        model = content[-_FOOTER.size - model_length : -_FOOTER.size]
    return start_session(model, path.parent)


def _write_graph(path: Path, build: Builder) -> None:
    """Replace `path`, and other versions of it, by the graph of `build`. Raise if another process is writing it."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.stem}.lock"), blocking=False)
    with lock, replace_atomically(path) as partial, partial.open("wb") as stream:
        for version in set(path.parent.glob(f"{path.stem}.*")) - {path}:
            version.unlink()
        graph, inputs, outputs = build()
        offsets, checksum = {}, 0
        for name, array in graph.large_constants.items():
            offsets[name], content = stream.tell(), array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
            stream.write(content)
            checksum = zlib.crc32(content, checksum)
        model = graph.serialise_model(inputs, outputs, path.name, offsets)
        stream.write(model + _FOOTER.pack(len(model), zlib.crc32(model, checksum)))
