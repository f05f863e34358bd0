"""`pylbv annotate`, and the program that each of its jobs runs."""

import logging
import os
import shutil
import sys
import threading
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pylbv
from pylbv.base.installation import ROOT
from pylbv.base.options import argument, declare_force_option, format_flags, option, reads, resource, writes
from pylbv.base.program import main
from pylbv.base.shards import Shard, declare_shard_option
from pylbv.errors import InputError
from pylbv.recogniser.options import ModelOptions, RequestOptions, split_model_argument

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Annotate:
    """Add the spoken language to each row of a corpus, and check the language that it claims.

    Name a model.h5 first, or leave it out for the built-in model. The same command resumes a stopped run.
    An unreadable row gets lid_error and the rest are still done; the exit status is then 1.

    Example: pylbv annotate train.jsonl -o checked.jsonl
             pylbv annotate shards/ -o clean.parquet --only-ok --nj 50 --cmd "slurm.py --mem 2G"
    """

    input: tuple[str, ...] = reads(
        "[MODEL], then CSV, TSV, JSON Lines, Lhotse, Parquet or tar files, or Kaldi, audio or shard directories"
    )
    output: Path | None = writes("the same rows with lid_ columns: .csv, .tsv, .jsonl, any with .gz, or .parquet", None)
    label: str | None = option(None, "the claimed language of an audio directory, and of rows that have none")
    only_ok: bool = option(False, "write only the rows whose lid_label_status is ok")
    nj: int | None = resource(None, "the number of jobs; without it, one process uses all cores", at_least=1)
    cmd: str = resource("", "a launcher of the jobs in Kaldi's convention, such as 'slurm.py --mem 2G'")
    force: bool = declare_force_option()
    request: RequestOptions
    model: ModelOptions

    def run(self) -> int:
        path, inputs = split_model_argument(self.input, required="corpus")
        if self.output is None:
            raise InputError("name the output with -o, as in -o checked.csv")
        if (self.nj or self.cmd) and not hasattr(os, "killpg"):
            raise InputError("--nj and --cmd need Linux or macOS; without them, one process uses all cores")
        summary = pylbv.load(path, **asdict(self.model)).annotate(
            inputs,
            self.output,
            label=self.label,
            only_ok=self.only_ok,
            force=self.force,
            launcher=partial(self._run_jobs, path) if self.nj or self.cmd else None,
            **self.request.to_keywords(),
        )
        count = sum(counts["ok"] for counts in summary.statuses.values()) if self.only_ok else summary.row_count
        print(f"{summary}\n\nWrote {count:,} of {summary.row_count:,} rows to {self.output}", flush=True)
        if summary.error_count:
            log.error("unreadable rows: %d. The first: %s", summary.error_count, summary.first_error)
        return 1 if summary.error_count else 0

    def _run_jobs(self, model_path: Path | None, task_list: Path, task_count: int) -> None:
        """Run a job on each shard of the `task_count` tasks in `task_list`, and report their progress."""
        from pylbv.recipe.launch.array import cancel_launched_jobs, run_array
        from pylbv.recipe.launch.job import Job
        from pylbv.recipe.launch.processes import create_process_group, unwind_on_signals
        from pylbv.recogniser.annotation.progress import Progress

        directory, job_count = task_list.parent / "jobs", min(self.nj or 1, task_count)
        cancel_launched_jobs(directory)
        shutil.rmtree(directory, ignore_errors=True)
        if not job_count:
            return
        command = [sys.executable, "-Pm", "pylbv.cli.annotate", str(task_list), str(task_count)]
        command += [*format_flags(self.request), *format_flags(self.model), f"--model-path={model_path or ''}"]
        jobs = [
            Job([*command, f"--shard={job}/{job_count}"], [], directory / f"{job}.log", directory / f"{job}.done")
            for job in range(1, job_count + 1)
        ]
        has_ended, progress = threading.Event(), Progress()

        def report_progress() -> None:
            while not has_ended.wait(_POLL_SECONDS):
                count = int(sum(job.progress for job in jobs) * task_count / job_count)
                if count:  # the time in the queue is no part of the rate
                    progress.report_count(count, task_count)

        # As in path.sh, so that our launchers are found by name, and run on this Python.
        os.environ["PATH"] = os.pathsep.join(
            [str(ROOT / "utils"), str(Path(sys.executable).parent), *os.get_exec_path()]
        )
        threading.Thread(target=report_progress, daemon=True).start()
        try:
            with unwind_on_signals(), create_process_group() as popen_options:
                run_array(jobs, self.cmd or "run.py", job_count, directory, **popen_options)
        finally:
            has_ended.set()
        for warning in (warning for job in jobs for warning in job.warnings):
            log.warning("%s", warning)


@dataclass(frozen=True, kw_only=True)
class AnnotateShard:
    """Annotate one shard of the task list that `pylbv annotate --nj` has written."""

    task_list: Path = reads("the task list, in the work directory")
    task_count: int = argument("its length")
    shard: Shard = declare_shard_option()
    model_path: Path | None = reads("the model, if it is not the built-in one", None)
    request: RequestOptions
    model: ModelOptions

    def run(self) -> None:
        from pylbv.recogniser.annotation.run import annotate_shard
        from pylbv.recogniser.annotation.scoring import Scorer
        from pylbv.recogniser.identification.priors import resolve_model_priors

        model = pylbv.load(self.model_path, **asdict(self.model)).model
        priors = resolve_model_priors(model, self.request.languages, self.request.parse_priors())
        scorer = Scorer(model, priors, self.request.channel, self.request.raw_format)
        annotate_shard(scorer, self.task_list, self.task_count, self.shard)


if __name__ == "__main__":
    main(AnnotateShard)
