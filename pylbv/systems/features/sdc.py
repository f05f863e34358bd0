"""From cepstra to the papers' features: mean and variance normalisation in a sliding window, then shifted deltas.

With SDC N-d-P-k, frame t becomes [c(t), D(t), D(t + P), ..., D(t + (k - 1) P)].
"""

import numpy as np

from pylbv.systems.features.options import NormalisationOptions, SdcOptions

_VARIANCE_FLOOR = 1e-10  # Kaldi's floor


def apply_sliding_cmvn(cepstra: np.ndarray, voiced: np.ndarray, options: NormalisationOptions) -> np.ndarray:
    """Return (T, N) `cepstra` normalised by a sliding window's mean and, with `options.norm_vars`, variance.

    With `options.norm_voiced`, the window slides over only the frames that the (T,) mask `voiced` marks.
    """
    from pylbv.systems.features.kernels import normalise_in_windows

    if options.norm_voiced and voiced.any():
        included, positions = cepstra[voiced], np.maximum(np.cumsum(voiced) - 1, 0)
    else:
        included, positions = cepstra, np.arange(len(cepstra))
    starts, ends = _compute_window_bounds(positions, len(included), options)
    return normalise_in_windows(cepstra, included, starts, ends, _VARIANCE_FLOOR if options.norm_vars else np.inf)


def apply_utterance_cmvn(features: np.ndarray) -> np.ndarray:
    """Return `features` with each column normalised to zero mean and unit variance, as in the LBV paper."""
    if not len(features):
        return features
    means, variances = features.mean(axis=0, dtype=np.float64), features.var(axis=0, dtype=np.float64)
    return ((features - means) / np.sqrt(np.where(variances > _VARIANCE_FLOOR, variances, 1))).astype(np.float32)


def _compute_window_bounds(
    positions: np.ndarray, frame_count: int, options: NormalisationOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and end indices of the CMVN window at each of `positions`, among `frame_count` frames.

    As in Kaldi, a window that would pass an end is moved inside, and is truncated only if it is still too long.
    """
    if options.center:
        starts = np.maximum(positions - options.cmn_window // 2, 0)
        ends = starts + options.cmn_window
    else:
        starts = np.maximum(positions - options.cmn_window, 0)
        ends = np.maximum(positions + 1, options.min_cmn_window)
    return np.maximum(starts - np.maximum(ends - frame_count, 0), 0), np.minimum(ends, frame_count)


def compute_shifted_deltas(cepstra: np.ndarray, frame_indices: np.ndarray, options: SdcOptions) -> np.ndarray:
    """Return the N (k + 1) SDC features of (T, N) `cepstra` at each of `frame_indices`.

    The first and last cepstra are repeated past the ends.
    """
    from pylbv.systems.features.kernels import stack_shifted_deltas

    lags = np.arange(1, options.delta_window + 1)
    lag_weights = (lags == options.delta_window if options.classic_sdc else lags / (2 * lags @ lags)).astype(np.float32)
    return stack_shifted_deltas(cepstra, frame_indices, lag_weights, options.block_shift, options.num_blocks)
