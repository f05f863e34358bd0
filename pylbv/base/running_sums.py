"""Sums over a sliding window of frames."""

import numpy as np


def compute_centred_sums(values: np.ndarray, radius: int) -> np.ndarray:
    """Return for each frame the float64 sum of `values` over it and up to `radius` frames on either side."""
    cumulative = np.zeros((len(values) + 2 * radius + 1, *values.shape[1:]))
    cumulative[radius + 1 : radius + 1 + len(values)] = values
    np.cumsum(cumulative, axis=0, out=cumulative)
    return cumulative[2 * radius + 1 :] - cumulative[: len(values)]
