#!/usr/bin/env python3
"""CPU seconds to train each backend, and the fusion, on synthetic scores of the backends paper's size.

Usage: OMP_NUM_THREADS=1 tests/benchmarks/backends.py [SEGMENTS DETECTORS TARGETS]
"""

import sys
import time

import numpy as np

from pylbv.backends.backend import FITTERS
from pylbv.backends.options import BackendOptions
from pylbv.backends.training import train_backend
from pylbv.fusion.fusion import train_fusion

segments, detectors, targets = map(int, sys.argv[1:] or (13_000, 66, 23))
generator = np.random.default_rng(0)
columns = [f"language{index:03}" for index in range(detectors)]
label_indices = np.arange(segments) % targets
labels, speakers = np.array(columns)[label_indices], label_indices + targets * (np.arange(segments) // (5 * targets))
frames = generator.choice([300.0, 1000.0, 3000.0], segments)

# Two dialects a language, correlated detectors, and more noise in short segments.
means = 2.5 * np.eye(targets, detectors) + 0.3 * generator.normal(size=(2, targets, detectors))
mixing = np.eye(detectors) + generator.normal(size=(detectors, detectors)) / (2 * np.sqrt(detectors))
noise = generator.normal(size=(segments, detectors)) @ mixing * (1000 / frames[:, None]) ** 0.25
scores = means[generator.integers(2, size=segments), label_indices] + noise

print(f"{segments} segments, {detectors} scores, {targets} targets; times include the search and the held-out scores")
for name in [*FITTERS, "auto"]:
    start = time.process_time()
    trained = train_backend(scores, columns, labels, speakers, BackendOptions(backend=name))
    print(f"{name:6} {time.process_time() - start:5.2f} s  {trained.flag_line}")

systems = {str(index): trained.held_out + 3 * generator.normal(size=(segments, targets)) for index in range(5)}
start = time.process_time()
train_fusion(systems, trained.backend.targets, labels, frames)
print(f"fusion {time.process_time() - start:5.2f} s  five systems, joint and per-system calibration, with durations")
