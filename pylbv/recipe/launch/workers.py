"""Divide --nj among the jobs of all running steps, locally or through the launcher."""

import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

from pylbv.base.threads import get_thread_count
from pylbv.recipe.launch.array import run_array
from pylbv.recipe.launch.fork_server import ForkServer
from pylbv.recipe.launch.job import Job
from pylbv.recipe.launch.options import count_jobs_that_fit_memory


class WorkerPool:
    """A pool of `nj` job slots. With a launcher `cmd`, heavy steps run on the cluster."""

    def __init__(self, cmd: str, nj: int, popen_options: dict[str, Any]) -> None:
        self._cmd, self._cores, self._popen_options = cmd, get_thread_count(), popen_options
        # With a launcher, --nj is meant for the cluster and not for this machine's memory.
        self._max_local_jobs = min(nj, self._cores, count_jobs_that_fit_memory() if cmd else nj)
        self._slots = nj if cmd else self._max_local_jobs
        self._free_slots, self._acquire_lock = threading.Semaphore(self._slots), threading.Lock()
        self._pool = ThreadPoolExecutor(self._slots)
        self.fork_server = ForkServer(popen_options)
        self.error: Exception | None = None  # once there is one, no more jobs start

    def run(self, jobs: Sequence[Job], heavy: bool, scratch: Path, on_start: Callable[[], object]) -> None:
        """Run a step's `jobs`, calling `on_start` first. `heavy` ones use the launcher, with files in `scratch`."""

        def run_in_slots(task: Callable[[], None], slots: int) -> None:
            with self._acquire_lock:
                for _ in range(slots):
                    self._free_slots.acquire()
            try:
                self.raise_first_error()
                on_start()
                task()
            except Exception as error:
                self.error = self.error or error
                raise
            finally:
                self._free_slots.release(slots)

        if not jobs:
            return
        if self._cmd and heavy:
            tasks = [partial(run_array, jobs, self._cmd, self._slots, scratch, **self._popen_options)]
            slots_per_task = min(len(jobs), self._slots)
        else:  # A step's jobs share all the cores, even beside other steps: a trainer may outlast those by hours.
            threads = self._cores // min(len(jobs), self._max_local_jobs)
            tasks = [partial(self._run_local_job, job, threads) for job in jobs]
            slots_per_task = ceil(self._slots / self._max_local_jobs)
        futures = [self._pool.submit(run_in_slots, task, slots_per_task) for task in tasks]
        if any(future.exception() for future in wait(futures).done):
            self.raise_first_error()

    def raise_first_error(self) -> None:
        """Raise the first error of any job."""
        if self.error:
            raise self.error

    def _run_local_job(self, job: Job, threads: int) -> None:
        can_fork = job.may_fork and sys.platform == "linux"  # macOS's system libraries do not survive a fork
        if job.run(threads, self.fork_server.call if can_fork else partial(subprocess.call, **self._popen_options)):
            raise job.build_error()
