"""Run a job array on Slurm. Each task writes a status file; a task that ends without one was lost."""

import logging
import os
import re
import shlex
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pylbv.errors import InputError
from pylbv.recipe.launch.launcher import LaunchRequest

log = logging.getLogger(__name__)

_LAUNCHER_OPTIONS = ("--num-threads", "--max-jobs-run", "--gpu", "--retries")
_KILLED_STATUSES = (128 + 9, 128 + 15)  # when Slurm kills a task, its shell may still write the status file
_MAX_ARRAY_SIZE = 1000  # whatever the site allows
_STATUS_TIMEOUT_SECONDS = 2  # before a retry, which does nothing if the status file exists after all
_FINAL_STATUS_TIMEOUT_SECONDS = 60  # before giving up: NFS can hide a new file for that long
_CONTROLLER_TIMEOUT_SECONDS = 1800  # the controller may be restarting
_QUEUE_FULL_TIMEOUT_SECONDS = 60  # over the limit on queued jobs, while none of ours is queued

# Error messages of sbatch. After the first kind of failure, the array may have been queued all the same.
_NO_RESPONSE = re.compile(
    r"timed out|Unable to contact|Zero Bytes|standby mode|temporarily|reset by peer|(connection|send|receive) failure"
)
_ARRAY_TOO_LARGE = re.compile("Invalid job array specification")
_QUEUE_FULL = re.compile(r"\A(?!.*(Assoc|QOS)(?!\w*Submit)\w).*(SubmitJob|job submit limit)", re.DOTALL)


def run_on_slurm(request: LaunchRequest) -> None:
    """Run the jobs of `request` on Slurm and wait for them, resubmitting lost tasks up to --retries times."""
    array = SlurmArray(request)
    try:
        for retries_left in range(request.get_integer("--retries", 2, at_least=0), -1, -1):
            status_timeout = _STATUS_TIMEOUT_SECONDS if retries_left else _FINAL_STATUS_TIMEOUT_SECONDS
            pending = array.find_lost_jobs(request.jobs)
            array.prepare_jobs(pending)
            while pending:
                submitted = array.submit_jobs(pending)
                array.wait_for_jobs(submitted, status_timeout)
                pending = pending[len(submitted) :]
            lost = array.find_lost_jobs(request.jobs)
            if retries_left and lost:
                log.info("Submitting %d lost tasks again", len(lost))
    except BaseException:
        array.cancel_jobs()
        raise
    statuses = array.read_statuses()
    failed = [job for job in request.jobs if statuses.get(job) != 0]
    if failed:
        advice = f"; see {request.get_log_path(failed[0])}"
        if array.find_lost_jobs(failed[:1]):
            advice = f": Slurm kept killing them; raise --mem or --time, and see {array.directory}/*.out"
        raise InputError(f"{len(failed)} of {len(request.jobs)} jobs failed{advice}")


class SlurmArray:
    """The Slurm arrays of one launch, which have one job name and one directory of status files."""

    def __init__(self, request: LaunchRequest) -> None:
        self.request = request
        self.directory = request.get_log_path(request.jobs[0]).absolute().parent / "q" / f"pylbv-{os.urandom(4).hex()}"
        self._threads = request.get_integer("--num-threads", 1)
        self._options = self._build_sbatch_options()
        self._name = self.directory.name  # known before sbatch returns, so an interrupt can always cancel
        self._clusters = self._get_requested_clusters()
        self._size = _MAX_ARRAY_SIZE
        self._array_ids: set[str] = set()

    def submit_jobs(self, jobs: Sequence[int]) -> Sequence[int]:
        """Queue the longest prefix of `jobs` that the site accepts, and return it."""
        self._clusters, requested = self._get_requested_clusters(), jobs[: self._size]
        jobs, wait_start, delay = requested, time.monotonic(), 1.0
        while error_message := self._try_sbatch(jobs):
            is_unresponsive, is_full = _NO_RESPONSE.search(error_message), _QUEUE_FULL.search(error_message)
            if len(jobs) > 1 and (is_full or _ARRAY_TOO_LARGE.search(error_message)):
                jobs = jobs[: (len(jobs) + 1) // 2]
                continue
            if is_full and self._list_queued_arrays(f"--user={os.getuid()}"):  # such as this run's other steps
                wait_start = time.monotonic()
            is_group_limit = re.search("Grp|PerAccount", error_message)  # other users' jobs count toward it
            timeout = _CONTROLLER_TIMEOUT_SECONDS if is_unresponsive or is_group_limit else _QUEUE_FULL_TIMEOUT_SECONDS
            if not (is_unresponsive or is_full) or time.monotonic() > wait_start + timeout:
                raise InputError(error_message)
            log.info("Waiting %.0f s, as Slurm %s", delay, "has no room for more jobs" if is_full else "did not answer")
            time.sleep(delay)
            delay = min(2 * delay, 30)
            if is_full:
                jobs = requested
            elif self._was_submitted(jobs):
                break
        self._size = min(2 * len(jobs), _MAX_ARRAY_SIZE)
        return jobs

    def wait_for_jobs(self, jobs: Sequence[int], status_timeout: float) -> None:
        """Poll with backoff until `jobs` leave the queue, then up to `status_timeout` s for their status files."""
        started = last_query = time.monotonic()
        while self.find_lost_jobs(jobs):
            delay = min(0.1 + (time.monotonic() - started) / 100, 3)
            time.sleep(delay)
            if time.monotonic() > last_query + 10 * delay:
                if not self._list_queued_arrays(f"--name={self._name}"):
                    break
                last_query = time.monotonic()
        deadline = time.monotonic() + status_timeout
        while not self.read_statuses().keys() >= set(jobs) and time.monotonic() < deadline:
            time.sleep(0.2)

    def read_statuses(self) -> dict[int, int]:
        """Return each job's exit status. An empty file JOB.STATUS.status is atomic, and one listing reads all."""
        names = (path.name.split(".") for path in self.directory.glob("*.status"))
        return {int(job): int(status) for job, status, _ in names}

    def find_lost_jobs(self, jobs: Sequence[int]) -> list[int]:
        """Return those of `jobs` that have no status file, or were killed."""
        statuses = self.read_statuses()
        return [job for job in jobs if job not in statuses or statuses[job] in _KILLED_STATUSES]

    def cancel_jobs(self) -> None:
        """Cancel the submitted jobs on every cluster, ignoring failures of scancel."""
        for cluster in self._clusters or [""]:
            with suppress(InputError):
                _run_command(["scancel", f"--name={self._name}", *([f"--clusters={cluster}"] if cluster else [])])

    def prepare_jobs(self, jobs: Sequence[int]) -> None:
        """Create the directories of `jobs`, and remove the claim and status files of their lost attempts."""
        self.directory.mkdir(parents=True, exist_ok=True)
        for job in jobs:
            self.request.get_log_path(job).parent.mkdir(parents=True, exist_ok=True)
            self._get_claim_path(job).unlink(missing_ok=True)
            for status in _KILLED_STATUSES:
                (self.directory / f"{job}.{status}.status").unlink(missing_ok=True)

    def _get_claim_path(self, job: int) -> Path:
        """Return the file that names the array that started `job`, so that it runs once even if it was queued twice."""
        return self.directory / f"{job}.claim"

    def _try_sbatch(self, jobs: Sequence[int]) -> str:
        """Submit `jobs` with sbatch, and return its error message, or an empty string."""
        array = f"--array=1-{len(jobs)}%{self.request.get_integer('--max-jobs-run', len(jobs))}"
        location = [f"--job-name={self._name}", f"--chdir={self.directory}", f"--output={self._get_output_pattern()}"]
        try:
            response = _run_command(["sbatch", *self._options, array, *location], self._build_script(jobs))
        except InputError as error:
            return str(error)
        for number, cluster in re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?: on cluster |;|$)(.*)", response):
            self._array_ids.add(number)
            self._clusters = [cluster] if cluster else self._clusters
        return ""

    def _was_submitted(self, jobs: Sequence[int]) -> bool:
        """Return whether Slurm queued `jobs` although sbatch got no response."""
        new = self._list_queued_arrays(f"--name={self._name}") - self._array_ids
        self._array_ids |= new
        return bool(new) or any(self._get_claim_path(job).exists() for job in jobs)

    def _list_queued_arrays(self, selection: str) -> set[str]:
        """Return the ids of the arrays that match the squeue option `selection` and have pending or running tasks."""
        clusters = [f"--clusters={','.join(self._clusters)}"] if self._clusters else []
        started = time.monotonic()
        while True:
            try:
                output = _run_command(["squeue", "--all", "--noheader", "--format=%i", selection, *clusters])
                return set(re.findall(r"^\d+", output, re.MULTILINE))
            except InputError:
                elapsed = time.monotonic() - started
                if elapsed > _CONTROLLER_TIMEOUT_SECONDS:
                    raise
                time.sleep(min(1 + elapsed, 30))

    def _get_requested_clusters(self) -> list[str]:
        """Return the clusters from -M or SBATCH_CLUSTERS, which squeue and scancel would not know of."""
        flags = re.findall(r"(?m)^(?:--clusters?=|-M)(.+)", "\n".join(self._options))
        names = flags[-1] if flags else os.environ.get("SBATCH_CLUSTERS")
        return names.split(",") if names else []

    def _get_output_pattern(self) -> str:
        """Return the file pattern for Slurm's messages, such as why it killed a task. It cannot hold a backslash."""
        return os.devnull if "\\" in str(self.directory) else str(self.directory).replace("%", "%%") + "/%A_%a.out"

    def _build_sbatch_options(self) -> list[str]:
        words = [f"--cpus-per-task={self._threads}"]
        gpus = self.request.get_integer("--gpu", 0, at_least=0)
        if gpus:
            words.append(f"--gres=gpu:{gpus}")
        for flag, value in self.request.options.items():
            if flag not in _LAUNCHER_OPTIONS:
                words.append(f"{flag}={value}" if flag.startswith("--") and value else flag + value)
        return words

    def _build_script(self, jobs: Sequence[int]) -> str:
        lines = ["#!/usr/bin/env bash", "case $SLURM_ARRAY_TASK_ID in"]
        for index, job in enumerate(jobs, 1):
            log_file, command = str(self.request.get_log_path(job)), self.request.format_command(job)
            lines.append(f"{index}) job={job} log={shlex.quote(log_file)} command={shlex.quote(command)} ;;")
        return "\n".join([*lines, "esac", _TASK_SCRIPT.format(cwd=shlex.quote(str(Path.cwd())), threads=self._threads)])


_TASK_SCRIPT = """
records=$PWD
compgen -G "$job.*.status" >/dev/null && exit
(set -o noclobber && echo "$SLURM_ARRAY_JOB_ID" >"$job.claim") 2>/dev/null ||
  [[ $(<"$job.claim") == "$SLURM_ARRAY_JOB_ID" ]] || exit
cd {cwd} || exit
printf '# %s\\n# Started at %s as Slurm job %s on %s\\n' "$command" "$(date)" "$SLURM_JOB_ID" "$HOSTNAME" >"$log"
OMP_NUM_THREADS={threads} bash -c "$command" >>"$log" 2>&1
status=$?
echo "# Ended with status $status after $SECONDS s" >>"$log"
: >"$records/$job.$status.status"
exit $status
"""


def _run_command(command: Sequence[str], script: str = "") -> str:
    """Run the Slurm `command` with `script` as its stdin, and return its stdout."""
    # These variables would narrow what squeue lists and scancel cancels.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        result = subprocess.run(command, input=script, env=environment, capture_output=True, errors="surrogateescape")
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not on PATH; run this where jobs are submitted, or use run.py") from None
    if result.returncode:
        raise InputError(f"{command[0]} failed; check the launcher's options and the cluster:\n{result.stderr.strip()}")
    return result.stdout
