"""Kill a run repeatedly at random moments, and compare its scores with those of an undisturbed run.

usage: python tests/benchmarks/kills.py DIR [OPTION OF run.sh]...
"""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from pylbv.base.installation import ROOT


def list_descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
    return [found for child in map(int, children) for found in (child, *list_descendants(child))]


def main(directory, *flags):
    clean, killed = Path(directory, "clean"), Path(directory, "killed")
    command = [ROOT / "egs/lre11/run.sh", *flags, "--exp"]
    started = time.monotonic()
    subprocess.run([*command, clean], stdout=subprocess.DEVNULL, check=True)
    max_delay, generator, kills = (time.monotonic() - started) / 10, random.Random(0), 0
    while True:
        run = subprocess.Popen([*command, killed], stdout=subprocess.DEVNULL, process_group=0)
        with suppress(subprocess.TimeoutExpired):
            if run.wait(generator.uniform(0, max_delay)):
                sys.exit("A run failed without being killed.")
            break
        target_pid = generator.choice([-run.pid, run.pid, generator.choice(list_descendants(run.pid) or [run.pid])])
        with suppress(ProcessLookupError):
            os.kill(target_pid, generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM]))
        with suppress(subprocess.TimeoutExpired):
            run.wait(1)
        run.kill()
        run.wait()
        kills, max_delay = kills + 1, max_delay * 1.01  # so that even the longest job eventually finishes
    tables = [path.relative_to(clean) for path in clean.glob("scores/*/*/scores.tsv")]
    equal = sum((clean / name).read_bytes() == (killed / name).read_bytes() for name in tables)
    print(f"After {kills} kills, {equal} of {len(tables)} score tables are the same, byte for byte.")


if __name__ == "__main__":
    main(*sys.argv[1:])
