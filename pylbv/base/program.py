"""Run a declared program: parse its arguments, log to stderr, and report a failure as one message."""

import errno
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import NoReturn, Protocol, dataclass_transform

from pylbv.base.command_line import parse_arguments
from pylbv.base.safety import check_declared_files
from pylbv.errors import InputError, escape_control_characters

_REMEDIES = {
    errno.ENOENT: "; check the path (relative ones start at the current directory)",
    errno.EACCES: "; check its permissions",
    errno.ENOSPC: "; free some space and run the same command again",
    errno.EDQUOT: "; free some space and run the same command again",
    errno.EFBIG: "; raise the limit on file sizes (ulimit -f) and run the same command again",
}


class Program(Protocol):
    """A dataclass whose docstring is its help and whose fields are its arguments."""

    def run(self) -> int | None: ...


@dataclass_transform(kw_only_default=True, frozen_default=True)
def executable[ProgramType: Program](cls: type[ProgramType]) -> type[ProgramType]:
    """Make `cls`, a script's last class, a Program, and run it unless the script is only being imported."""
    program = dataclass(frozen=True, kw_only=True)(cls)
    return main(program) if cls.__module__ == "__main__" else program


def main(cls: type[Program]) -> NoReturn:
    """Run the program `cls` with the command line's arguments, and exit with its status."""
    sys.exit(run_command(cls, sys.argv[1:], Path(sys.argv[0]).name))


def run_command(cls: type[Program], argv: Sequence[str], name: str) -> int:
    """Parse `argv` into `cls`, check its outputs, run it as the program `name`, and return its exit status."""

    def parse_and_run() -> int | None:
        program = parse_arguments(cls, argv, name)
        check_declared_files(program)
        return program.run()

    return run_with_error_handling(parse_and_run)


def run_with_error_handling(function: Callable[[], int | None]) -> int:
    """Call `function` and return its exit status. Log an expected error as one message, with no traceback."""
    log = _configure_logging()
    if isinstance(sys.stdout, TextIOWrapper):  # on Windows, a redirected stream defaults to the code page
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        status = function() or 0
        sys.stdout.flush()
    except InputError as error:
        if error.args:  # otherwise a child process has reported the error
            log.error("%s", error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 128 + 13  # SIGPIPE, a name that Windows lacks
    except OSError as error:
        log.error("%s", format_os_error(error))
    except MemoryError:
        log.error("out of memory; run fewer jobs at once (--nj) or use a smaller model")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    else:
        return status
    return 1


def format_os_error(error: OSError) -> str:
    """Return a message for `error` with its file name, its reason and any known remedy."""
    reason = os.strerror(error.errno) if error.errno else str(error)
    return (f"{error.filename}: " if error.filename else "") + reason + _REMEDIES.get(error.errno or 0, "")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Return the message of `record` with control characters escaped, after its level if above INFO."""
        message = escape_control_characters(record.getMessage())  # file names and labels come from users' data
        if record.levelno == logging.WARNING:  # continuation lines are indented, so that job.py can find its end
            message = re.sub(r"\n(?! )", "\n  ", message)
        return message if record.levelno <= logging.INFO else f"{record.levelname}: {message}"


def _configure_logging() -> logging.Logger:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("pylbv")
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    return log
