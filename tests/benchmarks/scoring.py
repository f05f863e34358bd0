#!/usr/bin/env python3
"""CPU seconds of `pylbv score`, start-up included, on generated scores of 60,000 segments and 24 languages."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pylbv.base.delimited import write_tsv
from pylbv.data.readers.scores import ScoreTable, write_scores

generator = np.random.default_rng(0)
labels = generator.integers(24, size=60_000)
scores = 3 * generator.normal(size=(60_000, 24)) + 9 * np.eye(24)[labels]
table = ScoreTable([f"segment{row}" for row in range(60_000)], [f"language{column}" for column in range(24)], scores)
key = [
    [table.utterances[row], table.languages[label], f"{label}-{row % 100}", ("3", "10", "30")[row % 3]]
    for row, label in enumerate(labels)
]

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    write_scores(directory, table, tsv=True)
    write_tsv(directory / "key.tsv", [["segmentid", "language", "speaker", "duration"], *key])
    for file in ("scores.tsv", "scores.ark"):
        for intervals in ("--intervals=false", "--intervals=true"):
            before = os.times()
            command = [
                sys.executable,
                "-m",
                "pylbv.cli.main",
                "score",
                intervals,
                directory / file,
                directory / "key.tsv",
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            after = os.times()
            seconds = after.children_user + after.children_system - before.children_user - before.children_system
            print(f"{file} {intervals:18} {seconds:.1f} s")
