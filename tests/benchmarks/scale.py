#!/usr/bin/env python3
"""The recipe at the papers' sizes, stage by stage, on a synthetic corpus with 10 hours of training speech.

    . ./path.sh && tests/benchmarks/scale.py work [--repeats 10] [OPTION OF run.sh]...

With --repeats N, every training utterance is listed N times under new names: good for costs, and useless for accuracy.
"""

import argparse
import os
import shlex
from pathlib import Path

from measuring import Cost, measure_command

from pylbv.base.installation import ROOT
from pylbv.base.tables import read_table, write_table

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("work", type=Path, help="a directory for 6 GB of files, and 2 GB more a repeat")
parser.add_argument("--repeats", type=int, default=1)
arguments, recipe_options = parser.parse_known_args()
arguments.work.mkdir(parents=True, exist_ok=True)
os.chdir(arguments.work)

if not Path("corpus/test/wav.scp").exists():
    measure_command(
        "make_demo_corpus.py --train-speakers 48 --train-seconds 44 --dev-speakers 8 --test-speakers 12 "
        "--audio-format wav corpus"
    )
train, exp = Path(f"train{arguments.repeats}"), Path(f"exp{arguments.repeats}")
for name in ("wav.scp", "segments", "utt2lang", "utt2spk"):
    rows = read_table(Path("corpus/train") / name).items()
    prefixes = [f"r{repeat}-" for repeat in range(arguments.repeats)]
    renames_value = name in ("segments", "utt2spk")
    write_table(train / name, {new + key: new * renames_value + value for new in prefixes for key, value in rows})

recipe = f"{ROOT}/egs/lre11/run.sh --train {train} --dev corpus/dev --test corpus/test --exp {exp} --augment= "
recipe += f"--num-gauss 1024 --ivector-dim 400 {shlex.join(recipe_options)}"
print("stage   CPU s  wall s     MB")
total = Cost(0, 0, 0)
for stage in range(10):
    cost = measure_command(f"{recipe} --stop-stage {stage}")
    total += cost
    print(f"{stage:5} {cost}", flush=True)
print(f"total {total}\nagain {measure_command(recipe)}")
print(f"disk  {sum(file.stat().st_size for file in exp.rglob('*') if file.is_file()) / 1e9:.1f} GB")
print((exp / "results/test.txt").read_text())
