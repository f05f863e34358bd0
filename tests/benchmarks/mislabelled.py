#!/usr/bin/env python3
"""Inject wrong labels into real speech, and measure how many of them run.sh lists.

usage: mislabelled.py TRAIN_DIR WORK_DIR [run.sh's options]

TRAIN_DIR is a Kaldi data directory, and relative paths in its wav.scp start at the current directory. Each run trains
on the wrong labels, as a user's would, and all share one experiment, so the features are computed once.
"""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from pylbv.base.installation import ROOT
from pylbv.base.tables import read_table, write_table

ERROR_FRACTIONS = (0, 0.03, 0.1)


def main(train, work, *options):
    data, exp = (
        shutil.copytree(train, Path(work, "train"), dirs_exist_ok=True, copy_function=shutil.copyfile),
        Path(work, "exp"),
    )
    labels = read_table(Path(train, "utt2lang"))
    generator, languages = np.random.default_rng(100), set(labels.values())
    print("planted  listed  precision  recall  cross-validation")
    for fraction in ERROR_FRACTIONS:
        chosen = generator.choice(sorted(labels), round(fraction * len(labels)), replace=False)
        wrong_labels = {key: generator.choice(sorted(languages - {labels[key]})) for key in chosen}
        write_table(data / "utt2lang", labels | wrong_labels)
        command = [ROOT / "egs/lre11/run.sh", "--train", data, "--exp", exp, "--piece-seconds=0", *options]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        Path(work, f"{fraction}.log").write_bytes(printed)
        with (exp / "cross_validation/mislabelled.tsv").open() as table:
            listed = {row["utterance"] for row in csv.DictReader(table, delimiter="\t")}
        found = len(listed & wrong_labels.keys())
        precision, recall = (
            f"{found / len(denominator):.0%}" if denominator and wrong_labels else "-"
            for denominator in (listed, wrong_labels)
        )
        accuracy = (exp / "cross_validation/summary.txt").read_text().split("\n")[0].partition(": ")[2]
        print(f"{len(wrong_labels):7}  {len(listed):6}  {precision:>9}  {recall:>6}  {accuracy}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[2:] else sys.exit(__doc__)
