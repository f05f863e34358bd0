"""A fork server for the steps' local jobs, so that a run imports the library only once.

The server imports the modules that a step can reach, forks, and does nothing else. The job reads the step's script.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import IO, Any

from pylbv.recipe.resume.code import find_reachable_modules

_KILLED_STATUS = -signal.SIGKILL
# Few jobs need their libraries, which start threads or fix the number of them as they load.
_NOT_PRELOADED = ("pylbv.audio.media", "pylbv.audio.timeline", "pylbv.systems.neural.networks", "pylbv.systems.onnx")


class ForkServer:
    """The client of a fork server, which is started on the first call."""

    def __init__(self, popen_options: dict[str, Any]) -> None:
        """Keep the server's subprocess keywords, `popen_options`. Jobs inherit its process group and open files."""
        self._popen_options, self._lock = popen_options, Lock()
        self._socket: socket.socket | None = None

    def call(self, command: Sequence[str], env: Mapping[str, str], cwd: str | None, **streams: IO) -> int:
        """Run `command`, which is `python SCRIPT ARGUMENT...`, in a forked job, as subprocess.call would."""
        files = [streams[name].fileno() for name in ("stdin", "stdout", "stderr")]
        modules = [name for name in find_reachable_modules(Path(command[1])) if not name.startswith(_NOT_PRELOADED)]
        client_end, server_end = socket.socketpair()
        with client_end, suppress(ConnectionError):
            with self._lock, server_end:
                self._socket = self._socket or self._start_server()
                socket.send_fds(self._socket, [b"."], [server_end.fileno(), *files])
            client_end.sendall(json.dumps([command[1:], env, cwd, sorted(modules)]).encode())
            client_end.shutdown(socket.SHUT_WR)
            return int(client_end.recv(16) or _KILLED_STATUS)
        return _KILLED_STATUS

    def close(self) -> None:
        """Stop the server after all jobs have exited. Only then does `time` count their CPU time and memory."""
        if self._socket:
            self._socket.close()
            self._process.wait()

    def _start_server(self) -> socket.socket:
        client_end, server_end = socket.socketpair()
        with server_end:
            streams: dict[str, Any] = {"stdin": server_end, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen([sys.executable, "-Pm", __name__], **streams, **self._popen_options)
        return client_end


def _preload_modules(modules: Sequence[str]) -> None:
    """Import `modules`, and freeze them so that forked jobs share their memory."""
    gc.disable()  # imports make no garbage
    for module in modules:
        with suppress(Exception):  # a job that needs the module will report the error
            import_module(module)
    if "pylbv.base.compiling" in sys.modules:
        sys.modules["pylbv.base.compiling"].start_numba()
    gc.freeze()  # or each job's collector would copy all these pages
    gc.enable()


def _serve_requests() -> list[str]:
    """Fork a job for each request. Return only in the job, with its arguments, in the state of a new process."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            channel, *streams = descriptors
            with socket.socket(fileno=channel) as caller, caller.makefile("rb") as request:
                arguments, environment, working_directory, modules = json.load(request)
                _preload_modules(modules)
                is_job = _fork_job(caller)
            for number, stream in enumerate(streams):
                if is_job:
                    os.dup2(stream, number)
                os.close(stream)
            if is_job:
                os.environ.update(environment)
                os.chdir(working_directory or ".")
                return arguments
            _reap_children(os.WNOHANG)
    _reap_children(0)
    os._exit(0)


def _fork_job(caller: socket.socket) -> bool:
    """Fork, and return True in the job. An intermediate process waits for it, and sends `caller` its exit status."""
    if os.fork():
        return False
    job = os.fork()
    if not job:
        return True
    with suppress(ConnectionError):
        caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
    os._exit(0)


def _reap_children(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def main() -> None:
    script, succeeded = ModuleType("__main__"), False

    @atexit.register  # the first to be registered is the last to be called
    def finish_job() -> None:
        vars(script).clear()  # closes any file that the script left open, which the collector may not flush
        if succeeded:  # finalising all the modules would cost more than most jobs do
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    sys.argv = _serve_requests()
    sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
    script.__file__, sys.modules["__main__"] = sys.argv[0], script
    try:
        exec(compile(Path(sys.argv[0]).read_bytes(), sys.argv[0], "exec"), vars(script))
    except SystemExit as end:
        succeeded = not end.code
        raise


if __name__ == "__main__":
    main()
