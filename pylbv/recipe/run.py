"""One run of run.sh: execute the stage scripts in order, and run those of their steps that are stale."""

import logging
import os
import sys
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import sleep, time

from pylbv.base.files import write_text
from pylbv.base.program import format_os_error
from pylbv.base.progress import clear_progress_bar, draw_progress_bar
from pylbv.errors import InputError
from pylbv.recipe.experiment import Experiment, Stage
from pylbv.recipe.launch.job import Job
from pylbv.recipe.launch.processes import create_process_group, unwind_on_signals
from pylbv.recipe.launch.shell import StageShell
from pylbv.recipe.launch.workers import WorkerPool
from pylbv.recipe.resume.lock import lock_experiment
from pylbv.recipe.resume.manifest import Manifest
from pylbv.recipe.resume.passes import DryPass, StagePass
from pylbv.recipe.resume.records import is_overlapping
from pylbv.recipe.resume.step import NEVER_RUN, Step

log = logging.getLogger(__name__)


def run(experiment: Experiment) -> int:
    """Run `experiment` and return the exit status. No process that it starts outlives this one."""
    recipe, settings = experiment.recipe, experiment.recipe.exp / "settings.conf"
    os.environ["OMP_NUM_THREADS"] = str(experiment.cores)
    lock = nullcontext() if recipe.dry_run else lock_experiment(recipe.exp, recipe.stage)
    with (
        unwind_on_signals(),
        lock,
        ExitStack() as after_jobs,
        create_process_group() as group,
        closing(StageShell(group)) as shell,
    ):
        manifest = Manifest(recipe.exp)
        manifest.check_paths([settings])
        earlier_stages = [stage for stage in experiment.stages if stage.number < (recipe.stage or 0)]
        # Only the stages that --stage and --stop-stage leave out need a dry pass, unless a user's file is at risk.
        checked = earlier_stages if recipe.stage != 1 else []  # stage 0 alone is never left out
        if recipe.dry_run or manifest.has_foreign_files():
            checked = experiment.stages
        current_results = DryPass(experiment, shell, manifest).check_stages(checked)
        if recipe.dry_run:
            return 0
        runner = RealPass(experiment, shell, manifest, WorkerPool(recipe.cmd, recipe.nj or 1, group))
        included = list(filter(experiment.is_included, experiment.stages))
        after_jobs.callback(_log_archived_results, manifest, recipe.exp)
        on_failure = after_jobs.enter_context(ExitStack())
        try:
            runner.run_stages([stage for stage in included if stage.number == 0])  # the last that may reject the run
            manifest.keep_results(current_results)
            manifest.register_paths([settings])
            on_failure.callback(runner.restore_valid_results)
            if not settings.exists() or settings.read_bytes() != recipe.settings.encode():
                manifest.archive_results()
                write_text(settings, recipe.settings)
            (recipe.exp / "log").mkdir(exist_ok=True)
            runner.run_stages([stage for stage in included if stage.number])
            runner.workers.fork_server.close()
            omitted = [stage for stage in experiment.stages[len(earlier_stages) :] if stage not in included]
            manifest.keep_results(DryPass(experiment, shell, manifest).check_stages(omitted))
            manifest.archive_results()
            manifest.prune_entries()
            on_failure.pop_all()
        except (InputError, OSError) as error:
            runner.drain_jobs(error)
            return 1
        finally:
            runner.workers.error = InputError("the run has ended")
    return 0


def _log_archived_results(manifest: Manifest, exp: Path) -> None:
    """Log which results of `manifest` this run has left in stale/ under `exp`."""
    files = [file for file in manifest.initial_results & manifest.archived.keys() if not file.exists()]
    if files:
        names = sorted({file.relative_to(exp).parts[0] for file in files})
        log.info("Moved to %s, as out of date: %s", exp / "stale", ", ".join(names))


class RealPass(StagePass):
    """Runs the jobs of stale steps on `workers`, and shows their progress."""

    def __init__(self, experiment: Experiment, shell: StageShell, manifest: Manifest, workers: WorkerPool) -> None:
        super().__init__(experiment, shell, manifest)
        self.workers = workers
        self._jobs: dict[Step, list[Job]] = {}  # of the unfinished steps
        self._start_times: dict[Step, float] = {}
        self._warnings: set[str] = set()

    def run_stages(self, stages: list[Stage]) -> None:
        """Execute the scripts of `stages` in order."""
        for self.stage in stages:
            print(self.stage, flush=True)
            step_count, self._has_run_step = len(self.steps), False
            self.shell.run(self.stage.script, self.answer_request, tick=self._show_progress)
            if len(self.steps) > step_count and not self._has_run_step:
                print("  up to date", flush=True)

    def handle_step(self, step: Step, forced_reason: str) -> None:
        """Run `step` if it is stale or there is a `forced_reason`; otherwise keep its results."""
        self.workers.raise_first_error()
        with self.lock:
            products = [path for other in list(self.steps.values()) for path in other.products]
            given = [path for path in step.declaration.list_inputs() if path.is_relative_to(self.recipe.exp)]
            given = [path for path in given if not any(is_overlapping(path, product) for product in products)]
            # An earlier run's result that is now an input, and that no step makes, stays in place.
            self.manifest.keep_results(
                [file for file in self.manifest.initial_results if any(map(file.is_relative_to, given))]
            )
            reason = step.find_stale_reason(self.manifest.archived) or forced_reason
            if step.record and not reason:
                return self.manifest.keep_results(list(map(Path, step.record.outputs)))
            if step.products:
                self.manifest.archive_results()
            self.manifest.register_paths(step.files)
            self._jobs[step], self._has_run_step = [], True
        try:
            earlier, reason = self.find_reusable_step(step, reason)
            job_count = earlier.record.jobs if earlier else step.choose_job_count(self.recipe.nj or 1)
            restart = bool(earlier or forced_reason or not step.products)
            self._jobs[step] = jobs = step.start_attempt(job_count, restart)
            if earlier:
                self._start_timer(step)
                earlier.copy_outputs(jobs)
            else:
                unfinished = [job for job in jobs if not job.is_finished]
                self.workers.run(unfinished, step.is_heavy, step.scratch, partial(self._start_timer, step))
                step.finish_attempt(jobs)
        finally:
            with self.lock:
                self._report_step(step, reason)
                self.manifest.commit_step(step)

    def drain_jobs(self, error: Exception) -> None:
        """Report `error`, start no more jobs, and wait for the running ones, so that their work is not lost."""
        self.workers.error = error
        clear_progress_bar()
        if error.args:
            log.error("%s", format_os_error(error) if isinstance(error, OSError) else error)
        while self._jobs:
            sleep(0.05)
        self.lock.acquire()  # the last step has then been committed

    def restore_valid_results(self) -> None:
        """After a failed or interrupted run's processes have ended, move back from stale/ what is still up to date."""
        self.lock.acquire()  # no step changes the manifest from now on
        manifest = Manifest(self.recipe.exp)  # a step may have written its record without being committed
        if not manifest.archived:
            return
        experiment = self.experiment._replace(recipe=replace(self.recipe, stage=None, stop_stage=0))
        with suppress(InputError, OSError), create_process_group() as group:
            dry_pass = DryPass(experiment, StageShell(group), manifest)
            dry_pass.check_stages([stage for stage in experiment.stages if stage.number])
            manifest.keep_results(dry_pass.verified)

    def _start_timer(self, step: Step) -> None:
        self._start_times.setdefault(step, time())

    def _report_step(self, step: Step, reason: str) -> None:
        """Print the new warnings of the ended `step` and, if it succeeded, its duration and `reason`."""
        jobs, now = self._jobs.pop(step), time()
        seconds = now - self._start_times.pop(step, now)
        clear_progress_bar()
        for warning in (warning for job in jobs for warning in job.warnings if warning not in self._warnings):
            self._warnings.add(warning)
            log.warning("%s", warning)
        if jobs and step.record:
            suffix = "" if reason == NEVER_RUN else f"  ({reason})"
            print(f"  {step.name:<40} {seconds:6.1f} s{suffix}", flush=True)

    def _show_progress(self) -> None:
        """Draw the progress bar of the step that has run longest."""
        self.workers.raise_first_error()
        with self.lock:
            if self._start_times and sys.stderr.isatty():
                (step, start_time), *others = list(self._start_times.items())
                label, jobs = step.name + (f" and {len(others)} more" if others else ""), self._jobs[step]
                draw_progress_bar(label, sum(job.progress for job in jobs) / len(jobs), time() - start_time)
