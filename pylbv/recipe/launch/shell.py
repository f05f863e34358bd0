"""Run stage scripts, and serve the requests that they send through utils/stage.sh.

A script reads a token from one pipe, which names a free channel, so concurrent lines never use the same one.
It writes `=WORD` for each word, then any `NAME=VALUE` of its environment, each ended by a NUL, and one more NUL.
The response is shell code.
"""

import fcntl
import os
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from pylbv.base.installation import ROOT
from pylbv.errors import InputError

# From a request's words and the variables that the script has exported, to the response.
RequestHandler = Callable[[list[str], dict[str, str]], str]

_CHANNEL_COUNT = 32
_FIRST_DESCRIPTOR = ord("A")  # a token is its descriptor's number as a character
_TICK_SECONDS = 0.25


class StageShell:
    """The channels to stage scripts, and the threads that serve them."""

    def __init__(self, popen_options: dict[str, Any]) -> None:
        """Open the channels. Scripts are started with the subprocess keywords `popen_options`."""
        self._popen_options = popen_options
        token_reader, token_writer = (_make_inheritable(end) for end in os.pipe())
        self._environment = os.environ | {"PYLBV_CHANNELS": f"{token_reader} {token_writer}"}
        self._descriptors = [token_reader, token_writer]
        for _ in range(_CHANNEL_COUNT):
            server_end, script_end = socket.socketpair()
            self._descriptors.append(_make_inheritable(script_end.detach()))
            os.write(token_writer, bytes(self._descriptors[-1:]))
            Thread(target=self._serve_channel, args=[server_end], daemon=True).start()

    def run(
        self, script: Path, handler: RequestHandler, quiet: bool = False, tick: Callable[[], None] = lambda: None
    ) -> None:
        """Run `script`, pass its requests to `handler`, and call `tick` periodically. `quiet` discards its output.

        Raise at the first error, and leave the line that caused it blocked, so that no later line runs.
        """
        self._handle_request, self._outcomes = handler, SimpleQueue[int | Exception]()
        outcomes, stream = self._outcomes, subprocess.DEVNULL if quiet else None
        command = ["bash", "-c", 'source "$1"; shift; source "$0"', str(script), str(ROOT / "utils/stage.sh")]
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
        process = subprocess.Popen(command, env=self._environment, **streams, **self._popen_options)
        Thread(target=lambda: outcomes.put(process.wait()), daemon=True).start()
        while True:
            with suppress(Empty):
                outcome = outcomes.get(timeout=_TICK_SECONDS)
                break
            tick()
        if outcome:
            raise InputError(f"{script} ended with status {outcome}") if isinstance(outcome, int) else outcome

    def close(self) -> None:
        """Close the scripts' ends of the channels, so that another shell can use their descriptor numbers."""
        for descriptor in self._descriptors:
            os.close(descriptor)

    def _serve_channel(self, channel: socket.socket) -> None:
        request = b""
        for received in iter(lambda: channel.recv(1 << 16), b""):
            request += received
            if not request.endswith(b"\0\0"):
                continue
            parts, request = [part.partition("=") for part in os.fsdecode(request[:-2]).split("\0")], b""
            exported = {name: value for name, _, value in parts if name and self._environment.get(name) != value}
            try:
                response = self._handle_request([value for name, _, value in parts if not name], exported)
                channel.sendall(os.fsencode(response) + b"\0")
            except Exception as error:
                self._outcomes.put(error)


def _make_inheritable(descriptor: int) -> int:
    """Move `descriptor` to an inheritable one, above the low numbers that scripts may use themselves."""
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FIRST_DESCRIPTOR)
    os.close(descriptor)
    return copy
