"""The E step over an archive: in this process or, if the work is large and --cmd is set, in cluster jobs."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from pathlib import Path
from typing import Any

import numpy as np

from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model, save_model
from pylbv.base.shards import Shard
from pylbv.base.specifiers import is_file_name, parse_rspecifier
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive
from pylbv.recipe.launch.array import run_array
from pylbv.recipe.launch.job import LOGS_VARIABLE, Job
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.systems.gmm import estimation as gmm_estimation
from pylbv.systems.gmm.mixture import Gmm
from pylbv.systems.ivector import estimation as subspace_estimation
from pylbv.systems.ivector.subspace import BATCH_SIZE, IvectorExtractor, WhitenedStatistics

_OPERATIONS_PER_SECOND = 1e11  # of one core, roughly


class Accumulator:
    """The E step of a UBM on an archive of features, or of a one-branch extractor on one of Baum-Welch statistics."""

    def __init__(self, rspecifier: str, options: ClusterOptions, work_directory: Path) -> None:
        self.rspecifier, self.archive = rspecifier, Archive(rspecifier)
        self.options, self.jobs_directory = options, work_directory.absolute() / "jobs"
        self.log_prefix = os.environ.get(LOGS_VARIABLE, str(self.jobs_directory / "accumulate")) + ".em"

    def accumulate_statistics(self, model: Gmm | IvectorExtractor, keys: Sequence[str]) -> Any:
        """Return the E step's statistics under `model` for the utterances `keys`, using cluster jobs if worthwhile."""
        job_count = self._choose_job_count(model, keys)
        if job_count > 1:
            return self._accumulate_in_jobs(model, keys, job_count)
        if isinstance(model, Gmm):
            return gmm_estimation.accumulate_gmm_statistics(model, filter(len, map(self.archive.__getitem__, keys)))
        batches = self.read_whitened_batches(model, keys)
        return subspace_estimation.accumulate_subspace_statistics(model.subspaces[0], batches)

    def read_whitened_batches(self, model: IvectorExtractor, keys: Sequence[str]) -> Iterator[WhitenedStatistics]:
        """Yield the Baum-Welch statistics of the utterances `keys` in batches, whitened by `model`."""
        gaussian_count, dimensions = model.gmms.ubm.means.shape
        statistics = np.empty((BATCH_SIZE, gaussian_count, 1 + dimensions), np.float32)
        for start in range(0, len(keys), BATCH_SIZE):
            batch = keys[start : start + BATCH_SIZE]
            for row, key in enumerate(batch):
                matrix = self.archive[key]
                if matrix.shape != statistics.shape[1:]:
                    raise InputError(
                        f"{self.rspecifier}: '{key}' has shape {matrix.shape}, but this GMM's statistics have "
                        f"{statistics.shape[1:]}; make them with compute_stats.py and the same GMM"
                    )
                statistics[row] = matrix
            yield model.whiten_statistics(statistics[: len(batch)])

    def _accumulate_in_jobs(self, model: Gmm | IvectorExtractor, keys: Sequence[str], job_count: int) -> Any:
        """Run the E step of `model` on `keys` as `job_count` cluster jobs, and return the sum of their statistics."""
        shutil.rmtree(self.jobs_directory, ignore_errors=True)
        key_lines = np.frombuffer("\n".join(keys).encode(), np.uint8)
        save_model(self.jobs_directory / "iteration.h5", EmIterationTask(model, key_lines))
        jobs = [self._build_job(Shard(number, job_count)) for number in range(1, job_count + 1)]
        run_array(jobs, self.options.cmd, self.options.nj, self.jobs_directory)
        return reduce(iadd, (load_model(job.outputs[0], object) for job in jobs))

    def _build_job(self, shard: Shard) -> Job:
        """Return the steps/accumulate.py job for `shard`."""
        output_path = self.jobs_directory / f"accumulated.{shard.number}.h5"
        arguments = [f"--shard={shard}", self.jobs_directory / "iteration.h5", self.rspecifier, output_path]
        command = [sys.executable, str(ROOT / "steps" / "accumulate.py"), *map(str, arguments)]
        log_path = Path(f"{self.log_prefix}.{shard.number}.log")
        return Job(command, [output_path], log_path, output_path.with_suffix(".done"))

    def _choose_job_count(self, model: Gmm | IvectorExtractor, keys: Sequence[str]) -> int:
        """Return how many jobs the E step of `model` on `keys` justifies; 1 or less means this process."""
        if not self.options.cmd or not is_file_name(parse_rspecifier(self.rspecifier).name):
            return 1
        if isinstance(model, Gmm):
            operations = 3 * model.projection.size * sum(self.archive.shape(key)[0] for key in keys)
        else:
            gaussian_count, _, rank = model.subspaces[0].loadings.shape
            operations = (2 * gaussian_count + rank) * rank**2 * len(keys)
        max_useful_jobs = int(operations / _OPERATIONS_PER_SECOND / self.options.least_job_seconds)
        return min(max_useful_jobs, self.options.nj, len(keys))


@dataclass(frozen=True, eq=False)
class EmIterationTask:
    """The input that the jobs of one EM iteration share: the model and the utterance ids."""

    model: Gmm | IvectorExtractor
    key_lines: np.ndarray  # UTF-8

    def accumulate_shard(self, rspecifier: str, shard: Shard) -> Any:
        """Return the E step's statistics for `shard` of the utterances, read from `rspecifier`."""
        keys = shard.select_items(self.key_lines.tobytes().decode().split("\n"))
        return Accumulator(rspecifier, ClusterOptions(), Path()).accumulate_statistics(self.model, keys)
