"""Start programs so that none of them, nor any of their children, outlives this process, however it exits."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

GRACE_SECONDS = 10  # between SIGTERM and SIGKILL: time for a launcher to cancel its jobs
_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# The watchdog leads the group. Its stdin closes when we exit, even by SIGKILL; the pipe $1, when all members have.
_WATCHDOG_SCRIPT = f"""
trap '' HUP INT TERM TSTP
read -r
kill -TERM 0; kill -CONT 0
read -r -t {GRACE_SECONDS} -u "$1"
kill -KILL 0
"""


@contextmanager
def create_process_group() -> Iterator[dict[str, Any]]:
    """Yield the `subprocess` keywords that start a member of a new group. It inherits our files, such as a lock."""
    read_end, write_end = os.pipe()
    os.set_inheritable(read_end, True)
    command = ["bash", "-c", _WATCHDOG_SCRIPT, "watchdog", str(read_end)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, close_fds=False) as watchdog:
        os.close(read_end)
        os.set_inheritable(write_end, True)
        _forward_job_control(watchdog.pid)
        try:
            yield {"process_group": watchdog.pid, "close_fds": False}
        finally:
            os.close(write_end)
            watchdog.communicate()
            with suppress(ProcessLookupError, PermissionError):  # in case the watchdog itself was killed
                os.killpg(watchdog.pid, signal.SIGKILL)


@contextmanager
def unwind_on_signals() -> Iterator[None]:
    """Run the block's clean-up, uninterrupted, before SIGINT, SIGTERM or SIGHUP terminates the process."""
    received = []

    def handle_signal(number: int, _: object) -> None:
        received.append(number)
        for other in _TERMINATION_SIGNALS:
            signal.signal(other, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle_signal)
    try:
        yield
    finally:
        if received:
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])


def to_shell_status(returncode: int) -> int:
    """Convert subprocess's `returncode` to a shell's exit status, which is 128 + N after signal N."""
    return returncode if returncode >= 0 else 128 - returncode


def _forward_job_control(group: int) -> None:
    """Forward Ctrl-Z to `group`, which is not in the foreground, and keep the terminal from stopping it."""

    def suspend_group(*_: object) -> None:
        os.killpg(group, signal.SIGTSTP)
        signal.raise_signal(signal.SIGSTOP)
        os.killpg(group, signal.SIGCONT)

    signal.signal(signal.SIGTSTP, suspend_group)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
