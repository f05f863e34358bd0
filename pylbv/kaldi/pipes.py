"""Kaldi's extended file names: a path, `-` for the standard streams, `command |` to read and `| command` to write."""

import errno
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, cast

from pylbv.base.files import replace_atomically
from pylbv.errors import InputError

# Signals are given by number, as Windows lacks their names.
_SIGPIPE = 13  # what `cat x | head -c 9` ends with under pipefail
_TERMINATION_SIGNALS = (1, 2, 9, 15)  # SIGHUP, SIGINT, SIGKILL and SIGTERM
_STDERR_BYTES = 1000
_BUFFER_BYTES = 8192  # the default is the file system's block, which can be megabytes to read for one header
_GRACE_SECONDS = 1


@contextmanager
def open_read_pipe(command: str, inherit_stdin: bool = False) -> Iterator[BufferedReader]:
    """Yield the stdout of `command`. On leaving the block, wait for the command, and raise if it failed."""
    stdin = None if inherit_stdin else subprocess.DEVNULL
    with _start_pipe(command.strip().removesuffix("|"), stdin=stdin, stdout=subprocess.PIPE) as (stream, check_status):
        try:
            yield stream
        except InputError:  # if the command failed, that is the cause of the bad data
            stream.close()
            with suppress(subprocess.TimeoutExpired):
                check_status(_GRACE_SECONDS)
            raise
        while stream.read(1 << 16):  # a checksum or a late failure shows only at the end
            pass
        check_status()


@contextmanager
def open_write_pipe(command: str) -> Iterator[IO[bytes]]:
    """Yield the stdin of `command`. On leaving the block, wait for the command, and raise if it failed."""
    command = command.strip().removeprefix("|").strip()
    with _start_pipe(command, stdin=subprocess.PIPE) as (stream, check_status):
        try:
            yield stream
            stream.close()
        except BrokenPipeError:
            check_status()
            raise InputError(f"'{command}' ended before it had read all its input; fix the command") from None
        check_status()


def open_input(name: str) -> AbstractContextManager[BufferedReader]:
    """Open `name`, which is a path, `-` or `command |`, for binary reading."""
    if name == "-":
        return nullcontext(cast(BufferedReader, sys.stdin.buffer))
    return open_read_pipe(name, inherit_stdin=True) if name.endswith("|") else open_file(name)


def open_file(name: str | Path) -> BufferedReader:
    """Open the file `name` for binary reading, or raise InputError."""
    try:
        return cast(BufferedReader, open(name, "rb", buffering=_BUFFER_BYTES))  # noqa: PTH123
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(
            f"cannot open {name}: {reason}; check the path (relative ones start at the current directory)"
        ) from None


@contextmanager
def open_output(name: str) -> Iterator[IO[bytes]]:
    """Open `name` (a path, `-` or `| command`) for writing. A file appears only if the block succeeds."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif name.startswith("|"):
        with open_write_pipe(name) as stream:
            yield stream
    else:
        with replace_atomically(Path(name)) as temporary, temporary.open("wb") as stream:
            yield stream


@contextmanager
def _start_pipe(command: str, **streams: Any) -> Iterator[tuple[Any, Callable[..., None]]]:
    """Start the shell `command`, and yield the one of `streams` that is a pipe, and its `_check_status`."""
    if not command.strip():
        raise InputError("a pipe has no command; write one beside the '|'")
    # The command stays in our process group, so whatever stops us stops it. A file for stderr can never fill and block.
    with tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(["bash", "-o", "pipefail", "-c", "--", command], stderr=stderr, **streams)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in (errno.ENOMEM, errno.EAGAIN):
                raise
            raise InputError(f"cannot start {command.strip()[:200]!r}: {error}; fix the command") from None
        stream: Any = process.stdin or process.stdout
        try:
            yield stream, partial(_check_status, command.strip(), process, stderr)
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                stream.close()
            process.wait()


def _check_status(command: str, process: subprocess.Popen, stderr: IO[bytes], timeout: float | None = None) -> None:
    """Wait up to `timeout` seconds for the `process` of `command`, and raise with the end of `stderr` if it failed."""
    status = process.wait(timeout)
    signal = -status if status < 0 else status - 128
    if status == 0 or signal == _SIGPIPE:
        return
    if signal in _TERMINATION_SIGNALS:  # no fault of the data, so it must not be skipped
        raise OSError(f"'{command}' was killed, perhaps for lack of memory; run the same command again")
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_BYTES))
    reason = " ".join(stderr.read().decode(errors="replace").split()) or "nothing on stderr"
    outcome = f"failed with exit status {status}" if status > 0 else f"was killed by signal {signal}"
    raise InputError(f"'{command}' {outcome} ({reason}); run it by itself and fix it") from None
