from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def detector_scores():
    """Return a factory of scores: unit noise, plus `margin` on each target's detector. Extra columns are anchors."""

    def make_scores(target_count=4, per_target=30, anchor_count=1, margin=2.0, seed=0):
        label_indices = np.repeat(np.arange(target_count), per_target)
        columns = [f"language{index:03}" for index in range(target_count + anchor_count)]
        noise = np.random.default_rng(seed).normal(size=(len(label_indices), len(columns)))
        return SimpleNamespace(
            scores=noise + margin * np.eye(target_count, len(columns))[label_indices],
            columns=columns,
            label_indices=label_indices,
            labels=np.array(columns)[label_indices],
            speakers=np.array([f"speaker{label}-{index // 2}" for index, label in enumerate(label_indices)]),
        )

    return make_scores
