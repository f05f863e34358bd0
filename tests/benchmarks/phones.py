#!/usr/bin/env python3
"""CPU seconds that each phone decoder takes for a second of audio, from samples to n-gram counts.

Usage: OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 tests/benchmarks/phones.py PHNREC_DIR DATA_DIR [ORDER]
"""

import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

from pylbv.base.shards import SINGLE_SHARD
from pylbv.data.readers.directory import read_audio_input
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.systems.phones.decoders import load_phone_decoder
from pylbv.systems.phones.options import BUT_DIRECTORIES, CountingOptions, PhoneOptions

options = PhoneOptions(Path(sys.argv[1]), counting=CountingOptions(*map(int, sys.argv[3:])))
for system in (*BUT_DIRECTORIES, "phone_en"):
    decoder = load_phone_decoder(system, options)
    utterances = islice(
        read_utterances(list_directory_utterances(read_audio_input(sys.argv[2]), SINGLE_SHARD), decoder.rate), 30
    )
    chunks = [np.concatenate(list(blocks)) for _, blocks in utterances]
    seconds = sum(map(len, chunks)) / decoder.rate
    decoder.features(chunks[:1])  # loads the weights and the compiled code
    start = time.process_time()
    rows = sum(map(len, decoder.features(chunks)))
    print(f"{system}: {(time.process_time() - start) / seconds:.4f} CPU s and {rows / seconds:.0f} n-grams a second")
