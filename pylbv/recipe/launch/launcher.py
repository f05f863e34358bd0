"""Kaldi's convention for launchers, `LAUNCHER [--option value]... [JOB=1:N] LOG COMMAND...`, and the local one."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from pylbv.base.files import remove_output
from pylbv.base.program import run_with_error_handling
from pylbv.base.threads import get_thread_count
from pylbv.errors import InputError
from pylbv.recipe.launch.job import Job
from pylbv.recipe.launch.processes import create_process_group, unwind_on_signals

_RANGE = re.compile(r"([A-Za-z_]\w*)=(\d{1,7})(?::(\d{1,7}))?")


@dataclass(frozen=True)
class LaunchRequest:
    """A launcher's parsed command line."""

    options: dict[str, str]
    variable: str  # is replaced by the job's number in the log's name and in the command; empty for a single job
    jobs: range
    log_pattern: str
    words: Sequence[str]

    @classmethod
    def parse(cls, argv: Sequence[str]) -> Self:
        """Parse `argv`, which has the form `[OPTION VALUE]... [JOB=1:N] LOG COMMAND...`."""
        words, options = list(argv), {}
        variable, jobs = "", range(1, 2)
        while words:
            match = _RANGE.fullmatch(words[0])
            if words[0].startswith("-") and "=" in words[0]:
                flag, _, value = words.pop(0).partition("=")
                options[flag] = value
            elif words[0].startswith("-") and len(words) > 1:
                options[words[0]], words = words[1], words[2:]
            elif match and not variable:
                variable, jobs = match[1], range(int(match[2]), int(match[3] or match[2]) + 1)
                words.pop(0)
            else:
                break
        if len(words) < 2 or not jobs or jobs[0] < 1:
            raise InputError("expected [--option value]... [JOB=1:N] LOG COMMAND...; jobs are numbered from 1")
        if len(jobs) > 1 and variable not in words[0]:
            raise InputError(f"the jobs would all write {words[0]}; put {variable} in the log's name")
        return cls(options, variable, jobs, words[0], words[1:])

    def get_log_path(self, job: int) -> Path:
        """Return the log file of job number `job`."""
        return Path(self._substitute_job_number(self.log_pattern, job))

    def format_command(self, job: int) -> str:
        """Return the bash command of `job`. As in Kaldi, only words with whitespace are quoted, so `|` works."""
        words = [self._substitute_job_number(word, job) for word in self.words]
        return " ".join(word if re.fullmatch(r"\S+", word) else shlex.quote(word) for word in words)

    def get_integer(self, flag: str, default: int, at_least: int = 1) -> int:
        """Return the integer value of the option `flag`, or `default`. It must be `at_least` that large."""
        text = self.options.get(flag, str(default))
        if not (text.isdecimal() and len(text) < 10 and int(text) >= at_least):
            raise InputError(f"{flag} is '{text}'; expected a whole number, at least {at_least}")
        return int(text)

    def _substitute_job_number(self, text: str, job: int) -> str:
        return text.replace(self.variable, str(job)) if self.variable else text


def run_launcher(run: Callable[[LaunchRequest], None], usage: str | None) -> NoReturn:
    """Parse the command line, pass it to `run`, and exit. --help prints `usage`."""
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(usage)
        sys.exit(0)
    with unwind_on_signals():
        sys.exit(run_with_error_handling(lambda: run(LaunchRequest.parse(sys.argv[1:]))))


def run_locally(request: LaunchRequest) -> None:
    """Run the jobs of `request` on this machine, dividing its cores among them."""
    core_count = min(get_thread_count(), request.get_integer("--max-jobs-run", get_thread_count()))
    parallel_jobs = min(core_count, len(request.jobs))

    def run_job(number: int) -> int:
        job = Job(["bash", "-c", request.format_command(number)], [], request.get_log_path(number), Path(os.devnull))
        remove_output(job.log)
        return job.run(core_count // parallel_jobs, partial(subprocess.call, **popen_options))

    with ThreadPoolExecutor(parallel_jobs) as pool, create_process_group() as popen_options:
        failed = [job for job, status in zip(request.jobs, pool.map(run_job, request.jobs), strict=True) if status]
    if failed:
        raise InputError(f"{len(failed)} of {len(request.jobs)} jobs failed; see {request.get_log_path(failed[0])}")
