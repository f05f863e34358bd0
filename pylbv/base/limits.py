"""The CPU and memory limits of this process, as set by the machine, a container or a cluster's scheduler."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_core_limit() -> int:
    """Return the number of cores that the CPU affinity, a container's quota and the scheduler allow."""
    import joblib  # slow to import, and jobs never get here: see OMP_NUM_THREADS in threads.py

    return min([joblib.cpu_count(), *_read_variables("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK", "NSLOTS")[:1]])


def get_memory_limit() -> int:
    """Return the memory limit in bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for cgroup in _list_memory_cgroups():
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            with suppress(OSError):
                limits += _parse_limits((cgroup / name).read_text(encoding="ascii").split())
    # Some sites set no cgroup limit, but kill a job that exceeds its request.
    per_node, per_core = _read_variables("SLURM_MEM_PER_NODE"), _read_variables("SLURM_MEM_PER_CPU")
    megabytes = per_node or [limit * get_core_limit() for limit in per_core]
    return min(limits + [limit << 20 for limit in megabytes])


def _list_memory_cgroups() -> list[Path]:
    """Return the directories of this process's memory cgroups (v1 or v2) and their ancestors, whose limits apply."""
    directories: list[Path] = []
    with suppress(OSError):
        for line in os.fsdecode(_PROCESS_CGROUPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                root, cgroup = _CGROUP_ROOT / (controllers and "memory"), PurePosixPath(name.lstrip("/"))
                directories += (root / path for path in (cgroup, *cgroup.parents))
    return directories


def _read_variables(*names: str) -> list[int]:
    """Return the integer limits that the environment variables `names` set."""
    return _parse_limits([os.environ.get(name, "") for name in names])


def _parse_limits(words: list[str]) -> list[int]:
    """Return the integers in `words`, except those that mean no limit: max, -1 and 0."""
    return [int(word) for word in words if word.isdecimal() and int(word)]
