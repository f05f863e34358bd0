"""Measure the time and memory of a shell command, including its children. Its output goes to the file `log`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float  # of its largest process

    def __add__(self, other):
        return Cost(self.cpu + other.cpu, self.wall + other.wall, max(self.megabytes, other.megabytes))

    def __str__(self):
        return f"{self.cpu:7.1f} {self.wall:7.1f} {self.megabytes:6.0f}"


def measure_command(command):
    started = time.monotonic()
    with Path("log").open("a") as log:
        print("#", command, file=log, flush=True)
        process = subprocess.Popen(["bash", "-eo", "pipefail", "-c", command], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}\nsee {Path('log').resolve()}")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss / 1024)
