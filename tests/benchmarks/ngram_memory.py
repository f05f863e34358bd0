#!/usr/bin/env python3
"""Peak memory of training a classifier on an archive of generated n-gram vectors, each with the maximum entry count.

Usage: tests/benchmarks/ngram_memory.py SCRATCH_DIR [SEGMENTS LANGUAGES]

40,000 segments need 9.6 GB of both scratch space and memory. More languages add time, but hardly any memory.
"""

import resource
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np

from pylbv.backends.sparse import pack_sparse_vector
from pylbv.kaldi.archives import ArchiveWriter
from pylbv.recipe.steps.vectors import train_classifier_on_archive
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.phones.extractor import MAX_NONZERO_ENTRIES

segments, languages = map(int, sys.argv[2:] or (40_000, 2))
generator, stride = np.random.default_rng(0), 3
utt2lang = {f"u{number:06}": f"language{number % languages}" for number in range(segments)}
means = {
    language: generator.random(stride * MAX_NONZERO_ENTRIES, np.float32) for language in sorted(set(utt2lang.values()))
}

with TemporaryDirectory(dir=sys.argv[1]) as directory:
    with ArchiveWriter(f"ark,scp:{directory}/v.ark,{directory}/v.scp") as writer:
        for utterance, language in utt2lang.items():
            columns = stride * np.arange(MAX_NONZERO_ENTRIES) + generator.integers(stride, size=MAX_NONZERO_ENTRIES)
            values = means[language][columns]
            writer.write(
                utterance, pack_sparse_vector(columns, values / np.linalg.norm(values), stride * MAX_NONZERO_ENTRIES)
            )
    start = time.process_time()
    options = ClassifierOptions(svm_cost=0.3, classifier_folds=2)
    train_classifier_on_archive("ngram", f"scp:{directory}/v.scp", utt2lang, {}, {}, None, options)

peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(f"{segments} vectors of {MAX_NONZERO_ENTRIES} entries: {peak:.2f} GB, {time.process_time() - start:.0f} CPU s")
