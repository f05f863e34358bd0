"""On mock cgroups, on a machine of 64 cores and 256 GiB."""

import os

import joblib
import pytest

from pylbv.base import limits

JOB = "slurm/uid_7/job_9"
NO_LIMIT = 9223372036854771712
CASES = {
    "none": ("", {}, {}, 64, 256),
    "version 2, set above the process's cgroup": (
        f"0::/{JOB}/step_0",
        {
            f"{JOB}/memory.max": 4 << 30,
            f"{JOB}/step_0/memory.max": "max",
            "slurm/uid_7/job_8/memory.max": 1 << 30,
        },
        {},
        64,
        4,
    ),
    "version 2, throttled": ("0::/a:b", {"a:b/memory.max": 8 << 30, "a:b/memory.high": 6 << 30}, {}, 64, 6),
    "version 1": (
        f"5:memory:/{JOB}/step_0\n4:cpu,cpuacct:/{JOB}\n3:cpuset:/other\n0::/",
        {
            f"memory/{JOB}/memory.limit_in_bytes": 4 << 30,
            f"memory/{JOB}/step_0/memory.limit_in_bytes": NO_LIMIT,
        },
        {},
        64,
        4,
    ),
    "a container, whose cgroup is the root": (
        "5:memory:/docker/f00",
        {"memory/memory.limit_in_bytes": 2 << 30},
        {},
        64,
        2,
    ),
    "Slurm without groups": ("", {}, {"SLURM_CPUS_ON_NODE": "16", "SLURM_MEM_PER_NODE": "4096"}, 16, 4),
    "memory for each core": ("", {}, {"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "2048"}, 4, 8),
    "all the memory": ("", {}, {"SLURM_MEM_PER_NODE": "0"}, 64, 256),
    "Grid Engine": ("", {}, {"NSLOTS": "3"}, 3, 256),
}


@pytest.mark.parametrize(("cgroups", "files", "variables", "cores", "gigabytes"), CASES.values(), ids=CASES)
def test_get_core_and_memory_limits_read_cgroups_and_scheduler_variables(
    tmp_path, monkeypatch, cgroups, files, variables, cores, gigabytes
):
    for name, content in (files | ({"cgroup": cgroups} if cgroups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    with monkeypatch.context() as machine:
        machine.setattr(os, "environ", variables)
        machine.setattr(joblib, "cpu_count", lambda: 64)
        machine.setattr(os, "sysconf", lambda _: 1 << 19)
        assert (limits.get_core_limit(), limits.get_memory_limit()) == (cores, gigabytes << 30)


def test_get_core_limit_respects_joblib_limit(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes the minimum of this, the affinity and the quota
    assert limits.get_core_limit() == 1
