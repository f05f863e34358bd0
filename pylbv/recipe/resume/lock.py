"""Lock an experiment for one run, and stop any job that an earlier run left working in it."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pylbv.base.locks import try_lock
from pylbv.errors import InputError
from pylbv.recipe.launch.array import cancel_launched_jobs

_TIMEOUT_SECONDS = 3  # the jobs of a run that was just killed may still be ending


@contextmanager
def lock_experiment(exp: Path, start_stage: int | None = None) -> Iterator[None]:
    """Hold the lock of `exp` in the block. Its jobs inherit the lock. `start_stage` is the run's --stage."""
    created = [path for path in (exp / ".lock", exp / ".tmp", exp, *exp.parents) if not path.exists()]
    (exp / ".tmp").mkdir(parents=True, exist_ok=True)
    os.environ["TMPDIR"] = str(exp / ".tmp")
    with (exp / ".lock").open("a") as lock:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            while not try_lock(lock.fileno()):
                if time.monotonic() > deadline:
                    raise InputError(f"another run is using {exp}; wait for it, stop it, or choose another --exp")
                time.sleep(0.05)
        except OSError as error:
            raise InputError(f"cannot lock {exp} ({error.strerror}); put --exp where files can be locked") from None
        os.set_inheritable(lock.fileno(), True)
        cancel_launched_jobs(exp / ".records")
        try:
            yield
        except KeyboardInterrupt:
            cancel_launched_jobs(exp / ".records")
            change = "" if start_stage is None else " without --stage"
            print(f"\nStopped. To resume, repeat the command{change}.", file=sys.stderr)
            raise
        finally:
            with suppress(OSError):
                for path in [] if (exp / ".records").exists() else created:  # a rejected run leaves no trace
                    path.rmdir() if path.is_dir() else path.unlink()
