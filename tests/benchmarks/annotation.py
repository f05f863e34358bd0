"""Measure `pylbv annotate`: its statuses when labels are changed, its CPU time, its scale, and resumed runs.

usage: python tests/benchmarks/annotation.py DATA WORK [--part labels|relatives|speed|scale|resume]... [--every N]

DATA is a Kaldi data directory with two-letter labels, whose paths are relative to it. --every N uses each Nth clip.
The last run of `resume` needs what tests/recipe/engine/with_slurm.sh needs.
"""

import argparse
import csv
import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from itertools import chain
from pathlib import Path

from measuring import measure_command

PYLBV = [sys.executable, "-m", "pylbv.cli.main"]
COMMAND = shlex.join(PYLBV)
WITH_SLURM = Path(__file__).resolve().parents[1] / "recipe" / "engine" / "with_slurm.sh"
RELATIVE_PAIRS = """az:tr tr:az da:no no:sv nn:da sv:no de:nl nl:af es:gl it:es fr:ca et:fi fi:et lt:lv lv:lt
    hr:sl sl:hr sr:mk mk:bg pl:cs ru:uk uk:ru ur:hi fa:tg ar:mt"""
RELATIVES = dict(pair.split(":") for pair in RELATIVE_PAIRS.split())


def read_clips(data):
    """Return the path and the language of each clip of the data directory `data`."""
    paths, labels = (dict(map(str.split, (data / name).read_text().splitlines())) for name in ("wav.scp", "utt2lang"))
    return [(str(data / paths[key]), labels[key]) for key in sorted(paths)]


def write_manifest(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("path", "language", "is_changed")])
        csv.writer(file).writerows(rows)


def change_labels(clips, seed=0):
    """Return manifest rows for `clips`, a tenth of which get another of their languages. nn and no count as one."""
    generator, languages = random.Random(seed), sorted({label for _, label in clips} - {"nn"})
    rows = [(path, label, False) for path, label in clips]
    for index in generator.sample(range(len(rows)), round(len(rows) / 10)):
        path, label = clips[index]
        rows[index] = path, generator.choice([other for other in languages if other != label.replace("nn", "no")]), True
    return rows


def annotate_rows(name, rows):
    """Annotate `rows`, print the statuses of the changed and the right labels, and return the cost."""
    write_manifest(f"{name}.csv", rows)
    cost = measure_command(f"{COMMAND} annotate {name}.csv -o {name}.out.csv --force")
    with Path(f"{name}.out.csv").open() as file:
        counts = Counter((row["is_changed"], row["lid_label_status"]) for row in csv.DictReader(file))
    for is_changed, title in ("True", "changed"), ("False", "right"):
        by_status = {status: counts[is_changed, status] for status in ("ok", "review", "wrong")}
        total = sum(by_status.values())
        if total:
            print(f"{name}, {total} {title}:", *(f"{key} {n} ({n / total:.1%})" for key, n in by_status.items()))
    return cost


def kill_run(manifest, output, row_count):
    """Kill a run once it has `row_count` rows. Return the wall and CPU seconds to its first row, and its peak MB."""
    work = Path(f".{output}.work")
    shutil.rmtree(work, ignore_errors=True)
    started, first_row = time.monotonic(), None
    process = subprocess.Popen([*PYLBV, "annotate", manifest, "-o", output, "--force"], stderr=subprocess.DEVNULL)
    while (count := sum(path.read_bytes().count(b"\n") for path in work.glob("*.journal"))) < row_count:
        if process.poll() is not None:
            sys.exit(f"the run on {manifest} ended before it could be killed")
        if count and not first_row:
            ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
            first_row = time.monotonic() - started, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        time.sleep(0.5 if first_row else 0.02)
    os.kill(process.pid, 9)
    return first_row, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def measure_labels(clips):
    annotate_rows("random", change_labels(clips))


def measure_relatives(clips):
    annotate_rows("relatives", [(path, RELATIVES[label], True) for path, label in clips if label in RELATIVES])


def measure_speed(clips):
    annotation = annotate_rows("random", change_labels(clips))
    identification = measure_command(f"{COMMAND} identify random.csv --format jsonl >identified.jsonl")
    print(f"CPU s: annotate {annotation.cpu:.1f}, identify {identification.cpu:.1f}")
    print(f"ratio {annotation.cpu / identification.cpu:.2f}")


def measure_scale(clips):
    """Compare two manifests that start with the same clips. Their other rows name absent files, to save time."""
    for name, count in ("thousand", 1000), ("million", 1_000_000):
        absent = ((f"/gone/{index:07}.wav", "en", False) for index in range(count - 8))
        write_manifest(f"{name}.csv", chain([(*clip, False) for clip in clips[-8:]], absent))
    thousand = measure_command(f"{COMMAND} annotate thousand.csv -o thousand.out.csv --force || [ $? = 1 ]")
    (wall, cpu), megabytes = kill_run("million.csv", "million.out.csv", 50_000)
    print(f"a million rows: the first after {wall:.1f} s ({cpu:.1f} CPU s), {megabytes:.0f} MB over the first 50,000")
    print(f"a thousand rows: {thousand.megabytes:.0f} MB")


def measure_resume(clips):
    write_manifest("resume.csv", change_labels(clips))
    command = f"{COMMAND} annotate resume.csv --force -o"
    measure_command(f"{command} plain.csv")
    kill_run("resume.csv", "killed.csv", len(clips) // 3)
    measure_command(f"{command} killed.csv")
    measure_command(f"PATH=$PATH:/usr/sbin {WITH_SLURM} {command} slurm.csv --nj 2 --cmd 'slurm.py --mem 1500M'")
    for name in "killed", "slurm":
        print(
            f"{name}: identical to the plain run:", Path(f"{name}.csv").read_bytes() == Path("plain.csv").read_bytes()
        )


if __name__ == "__main__":
    parts = {"labels": measure_labels, "relatives": measure_relatives, "speed": measure_speed}
    parts |= {"scale": measure_scale, "resume": measure_resume}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    selected = read_clips(arguments.data.resolve())[:: arguments.every]
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    for part in arguments.part or list(parts)[1:]:  # `speed` includes `labels`
        parts[part](selected)
