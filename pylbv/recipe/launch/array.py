"""Run jobs as one array, through any launcher in Kaldi's convention: `CMD JOB=1:N LOG COMMAND`.

The jobs are listed in a specification file, so no launcher's quoting can alter them. A job runs only while that file
exists: that is how a later run cancels the jobs that a killed run left on a cluster, whatever its scheduler.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pylbv.base.files import write_text
from pylbv.base.program import run_with_error_handling
from pylbv.errors import InputError
from pylbv.recipe.launch.job import Job
from pylbv.recipe.launch.processes import create_process_group, unwind_on_signals

_SPECIFICATION_FILE = "ticket.json"
_POLL_SECONDS = 0.5
_NFS_TIMEOUT_SECONDS = 60  # how long NFS may hide another machine's new files
# Where programs, libraries and caches are, and how they behave. These are written to a file, so none may be a secret.
_FORWARDED_VARIABLES = re.compile(
    r"(LD_LIBRARY_|PYTHON)?PATH|PYTHON(UTF8|HOME|USERBASE|NOUSERSITE|PYCACHEPREFIX|DONTWRITEBYTECODE)|HOME|TMPDIR|LANG"
    r"|LC_\w+|(PYLBV|KALDI)_ROOT|PYLBV_PYTHON|(OPENBLAS|MKL)_NUM_THREADS|MALLOC_\w+|NUMBA_\w+|MPLCONFIGDIR"
    r"|XDG_(CACHE|CONFIG|DATA)_HOME|(HF|TORCH)_HOME|(HF|HUGGINGFACE|TRANSFORMERS)\w*_(CACHE|OFFLINE|TIMEOUT)"
    r"|HF_HUB_(EN|DIS)ABLE_\w+"
)
# How a launcher tells a job its cores. Inside an allocation they are set already, but to those of the whole run.
_CORE_VARIABLES = ("SLURM_CPUS_PER_TASK", "NSLOTS", "OMP_NUM_THREADS")


def run_array(jobs: Sequence[Job], cmd: str, nj: int, scratch: Path, **popen_options: Any) -> None:
    """Run `jobs` through the launcher `cmd`, at most `nj` at once, with temporary files under `scratch`."""
    directory = scratch / f"launch.{os.urandom(4).hex()}"
    launcher = parse_launcher(cmd, scratch)
    popen_options.setdefault("close_fds", False)  # it inherits the experiment's lock
    if len(jobs) > nj and "--max-jobs-run" not in cmd:
        launcher += ["--max-jobs-run", str(nj)]
    # Launchers leave paths unquoted, so they are started inside a directory with an unsafe name.
    safe_name = _find_shell_safe_name(directory)
    working_directory, prefix = (None, f"{safe_name}/") if safe_name else (directory, "./")
    try:
        _write_specification(jobs, directory)
        result = subprocess.run(
            [*launcher, f"JOB=1:{len(jobs)}", f"{prefix}task.JOB.log", "bash", f"{prefix}job.sh", "JOB"],
            cwd=working_directory,
            env={name: value for name, value in os.environ.items() if name not in _CORE_VARIABLES},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            **popen_options,
        )
        failed = _wait_for_jobs(jobs, timeout=0 if result.returncode else _NFS_TIMEOUT_SECONDS)
    finally:
        (directory / _SPECIFICATION_FILE).unlink(missing_ok=True)
    if failed:
        output = result.stdout.strip().removeprefix("ERROR: ")
        fallback = f"'{cmd}' ended with status {result.returncode}; its logs are in {directory}"
        raise failed[0].build_error(output or fallback)
    shutil.rmtree(directory, ignore_errors=True)


def parse_launcher(cmd: str, directory: Path) -> list[str]:
    """Return the arguments of the launcher `cmd`. Raise InputError if it cannot run jobs in `directory`."""
    try:
        name, *options = shlex.split(cmd)
    except ValueError:
        raise InputError(f"cannot read --cmd {cmd!r}; give a launcher and its options, with matching quotes") from None
    program = shutil.which(name)
    if not program:
        raise InputError(f"cannot run the launcher '{name}'; put it on PATH, or give its path in --cmd")
    if name.endswith(".pl") and Path(name).name != "run.pl" and not _find_shell_safe_name(directory):
        raise InputError(f"{name} would misread the path '{directory}'; avoid whitespace, punctuation and 'JOB' in it")
    return [str(Path(program).absolute()), *options]


def _run_array_task(specification: Path, number: int) -> int:
    """Run job `number` (from 1) of the file `specification`, and return its exit status."""
    if not specification.exists():
        raise InputError("the run that submitted this job has ended")
    fields = json.loads(specification.read_bytes())[number - 1]
    paths = {"outputs": list(map(Path, fields["outputs"])), **{key: Path(fields[key]) for key in ("log", "marker")}}
    job = Job(**fields | paths)
    if job.is_finished:  # the scheduler has run it again
        return 0
    core_counts = (os.environ.get(name, "") for name in _CORE_VARIABLES)
    with unwind_on_signals(), create_process_group() as popen_options:
        threading.Thread(target=_terminate_when_removed, args=[specification], daemon=True).start()
        return job.run(int(next(filter(str.isdecimal, core_counts), 1)), partial(subprocess.call, **popen_options))


def cancel_launched_jobs(directory: Path) -> None:
    """Cancel all queued or running jobs that were launched under `directory`."""
    specifications = list(directory.rglob(_SPECIFICATION_FILE))
    for specification in specifications:
        specification.unlink(missing_ok=True)
    if specifications:
        time.sleep(3 * _POLL_SECONDS)


def _write_specification(jobs: Sequence[Job], directory: Path) -> None:
    """Write the specification of `jobs`, and a script that restores the environment, which many launchers drop."""
    names = filter(_FORWARDED_VARIABLES.fullmatch, os.environ)
    exports = "".join(f"export {name}={shlex.quote(os.environ[name])}\n" for name in names)
    runner = shlex.join([sys.executable, "-Pm", __name__, str(directory / _SPECIFICATION_FILE)])
    write_text(directory / "job.sh", f'{exports}cd {shlex.quote(str(Path.cwd()))} && exec {runner} "$1"\n')
    write_text(directory / _SPECIFICATION_FILE, json.dumps(list(map(asdict, jobs)), default=str))


def _terminate_when_removed(specification: Path) -> None:
    while specification.name in _list_directory(specification.parent):
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def _wait_for_jobs(jobs: Sequence[Job], timeout: float) -> list[Job]:
    """Wait up to `timeout` seconds for the markers of `jobs`, and return the jobs that are still unfinished."""
    deadline = time.monotonic() + timeout
    while True:
        for directory in {path.parent for job in jobs for path in (job.marker, job.log, *job.outputs)}:
            _list_directory(directory)
        jobs = [job for job in jobs if not job.is_finished]
        if not jobs or time.monotonic() >= deadline:
            return jobs
        time.sleep(_POLL_SECONDS)


def _list_directory(directory: Path) -> list[str]:
    """Return the names in `directory`. Listing it also makes a network file system refresh its cache."""
    try:
        return [path.name for path in directory.iterdir()]
    except OSError:
        return []


def _find_shell_safe_name(directory: Path) -> str | None:
    """Return a name for `directory` that any launcher can pass to bash unquoted, or None."""
    names = [str(directory)]
    if directory.is_relative_to(Path.cwd()):
        names.append(f"./{directory.relative_to(Path.cwd())}")
    return next((name for name in names if re.fullmatch(r"[\w./+,@-]+", name) and "JOB" not in name), None)


if __name__ == "__main__":
    sys.exit(run_with_error_handling(lambda: _run_array_task(Path(sys.argv[1]), int(sys.argv[2]))))
