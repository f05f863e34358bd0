"""Options for how and where jobs run. No result depends on them."""

import os
from dataclasses import dataclass
from typing import Any

from pylbv.base.limits import get_memory_limit
from pylbv.base.options import resource
from pylbv.base.threads import get_thread_count

_BYTES_PER_JOB = 2.5e9


def declare_min_job_seconds_option() -> Any:
    """Declare the --least-job-seconds option."""
    return resource(30.0, "on a cluster, an EM iteration is split into jobs no shorter than this", at_least=1e-9)


@dataclass(frozen=True)
class ClusterOptions:
    """Distributing EM iterations over a cluster. Without --cmd they run in this process, on all its cores."""

    cmd: str = resource("", "a launcher in Kaldi's convention, such as 'slurm.py --mem 4G'")
    nj: int = resource(1, "the maximum number of parallel jobs", at_least=1)
    least_job_seconds: float = declare_min_job_seconds_option()


def get_job_and_core_counts(nj: int | None) -> tuple[int, int]:
    """Return the maximum number of parallel jobs, and their total cores. Without `nj`, memory limits only the jobs."""
    if nj:
        os.environ.pop("OMP_NUM_THREADS", None)  # many sites set it by default, and it must not override --nj
        return nj, min(nj, get_thread_count())
    return min(get_thread_count(), count_jobs_that_fit_memory()), get_thread_count()


def count_jobs_that_fit_memory() -> int:
    """Return the number of jobs that fit in the memory limit, at least 1."""
    return max(1, int(get_memory_limit() / _BYTES_PER_JOB))
