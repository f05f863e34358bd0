#!/usr/bin/env python3
"""LBV's SVMs and backend at the backends paper's size: 43,278 generated factors of 4,000 dimensions, 24 languages.

. ./path.sh && tests/benchmarks/classifiers.py work
"""

import os
import sys
from pathlib import Path

import numpy as np
from measuring import measure_command

from pylbv.base.tables import write_table
from pylbv.kaldi.archives import ArchiveWriter

COUNT, BRANCHES, RANK, LANGUAGES = 43_278, 10, 400, 24

Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[1])
generator = np.random.default_rng(0)
labels = {f"u{index:05}": index % LANGUAGES for index in range(COUNT)}
means = 0.2 * generator.standard_normal((LANGUAGES, RANK))  # about 5% errors
with ArchiveWriter("ark,scp:factors.ark,factors.scp") as writer:
    for utterance, label in labels.items():  # the branches' factors are noisy views of one i-vector
        factors = means[label] + generator.standard_normal(RANK) + 0.3 * generator.standard_normal((BRANCHES, RANK))
        writer.write(utterance, factors.astype(np.float32).ravel())
write_table(Path("utt2lang"), {utterance: f"l{label}" for utterance, label in labels.items()})
write_table(Path("utt2spk"), {utterance: utterance for utterance in labels})
write_table(Path("branches"), {f"l{label}": f"b{label % BRANCHES}" for label in range(LANGUAGES)})

print("          CPU s  wall s     MB")
print(
    "SVMs   ",
    measure_command("train_classifier.py --branch-map branches --held-out scores scp:factors.scp utt2lang svms.h5"),
)
print("backend", measure_command("train_backend.py scores utt2lang utt2spk backend.h5 choice held_out"))
