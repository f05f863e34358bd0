"""Write under a temporary name and then rename, so that no reader sees a partial file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. Missing directories are created."""
    if is_stream(path):
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is fixed, so the next attempt overwrites what a killed one left. The suffix stays for format guessing.
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_output(path: Path) -> None:
    """Remove the old output `path`, unless it is a stream."""
    if not is_stream(path):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically by `text` in UTF-8."""
    with replace_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device or a named pipe. /dev/stdout counts even when redirected to a file."""
    return path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd"))
