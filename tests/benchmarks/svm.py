#!/usr/bin/env python3
"""Our SVM trainer against scikit-learn's LinearSVC, on one objective: LBV's detectors for generated factors.

. ./path.sh && tests/benchmarks/svm.py [VECTORS]
"""

import sys
import time

import numpy as np
from sklearn.svm import LinearSVC

from pylbv.backends.linear import CentredVectors, normalise_length
from pylbv.backends.svm import L2_LOSS, SvmTrainer, compute_balanced_costs

COUNT, BRANCHES, RANK, LANGUAGES, COST = int([*sys.argv, 3000][1]), 10, 400, 24, 1.0

generator = np.random.default_rng(0)
labels = np.arange(COUNT) % LANGUAGES
shared = 0.2 * generator.standard_normal((LANGUAGES, RANK))[labels] + generator.standard_normal((COUNT, RANK))
views = shared[:, None] + 0.3 * generator.standard_normal((COUNT, BRANCHES, RANK))  # each branch's noisy view
vectors = views.reshape(COUNT, -1).astype(np.float32)
signs = np.where(labels[:, None] == np.arange(LANGUAGES), 1, -1).astype(np.int8)
unit, costs = normalise_length(vectors, vectors.mean(axis=0)).astype(np.float64), compute_balanced_costs(signs, COST)


def train_pylbv(count=COUNT):
    return SvmTrainer(CentredVectors.from_vectors(vectors[:count]), signs[:count]).fit(np.ones(count, bool), COST)


def train_sklearn(dual, tol):
    settings = {"dual": dual, "tol": tol, "intercept_scaling": L2_LOSS.bias_variance**0.5, "random_state": 0}
    fits = [
        LinearSVC(**settings).fit(unit, sides, sample_weight=weights)
        for sides, weights in zip(signs.T, costs.T, strict=True)
    ]
    return np.column_stack([fit.coef_[0] for fit in fits]), np.array([fit.intercept_[0] for fit in fits])


train_pylbv(99)  # compiles
print("                                   CPU s  objective")
for name, train in {
    "pylbv": train_pylbv,
    # LinearSVC's tolerance bounds a range, and ours a magnitude.
    "LinearSVC, dual, at our tolerance": lambda: train_sklearn(True, 2 * L2_LOSS.tolerance),
    "LinearSVC, dual, at its default": lambda: train_sklearn(True, 1e-4),
}.items():
    started = time.process_time()
    weights, biases = train()
    seconds = time.process_time() - started
    loss = costs * np.maximum(0, 1 - signs * (unit @ weights + biases)) ** 2
    penalty = ((weights**2).sum() + (biases**2).sum() / L2_LOSS.bias_variance) / 2
    print(f"{name:34} {seconds:6.2f} {penalty + loss.sum():10.1f}")
