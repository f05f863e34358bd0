"""Compiled loops for what BLAS cannot do: Gaussian selection, posteriors and accumulation of sparse statistics.

T frames, C Gaussians, L GMMs, and P selected (frame, Gaussian) pairs. The pairs are sorted by Gaussian, so that its
parameters and statistics are fetched once for all its frames. Panels are as `pack_panels` returns them.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pylbv.base.compiling import compile_with_numba
from pylbv.base.simd import (
    LANES,
    broadcast_scalar,
    compare_at_least,
    compute_maximum,
    load_vector,
    multiply_panels,
    reduce_maximum,
    store_vector,
)

_compiled = compile_with_numba(fastmath=True, error_model="numpy")
_BLOCK_FRAMES = 48  # frames that are scored at a time, so that the scores stay in the cache
_PADDING_SCORE = -1e38
_STRIP_WIDTH = 4 * LANES  # moments that are accumulated at a time


class FrameGaussianPairs(NamedTuple):
    """The (frame, Gaussian) pairs that Gaussian selection kept, sorted by Gaussian."""

    starts: np.ndarray  # (C + 1,): the index of each Gaussian's first pair
    frame_indices: np.ndarray  # (P,)
    log_likelihoods: np.ndarray  # (P,), minus the maximum of the pair's frame


class CellScorer(NamedTuple):
    """The projections of the moments on K cells, and on the S shortlisted Gaussians of each."""

    shortlists: np.ndarray  # (K, S)
    panels: np.ndarray  # of K matrices (1 + 2D, S), and then of the cells' (1 + 2D, K)
    column_scales: np.ndarray  # (K + 1, S), padded as the panels are
    moment_weights: np.ndarray  # (1 + 2D,), by which the moments are quantised; empty if the panels are floats


@_compiled
def compute_padded_moments(frames: np.ndarray) -> np.ndarray:
    """Return the rows [1, x, x^2] of the (T, D) `frames`, padded with zeros to whole strips."""
    dimensions = frames.shape[1]
    moments = np.zeros((len(frames), (2 * dimensions // _STRIP_WIDTH + 1) * _STRIP_WIDTH), np.float32)
    for frame in range(len(frames)):
        moments[frame, 0] = 1
        for column in range(dimensions):
            moments[frame, 1 + column] = frames[frame, column]
        for column in range(dimensions):
            moments[frame, np.uint64(1 + dimensions + column)] = frames[frame, column] ** 2
    return moments


@_compiled
def select_gaussians(
    moments: np.ndarray, scales: np.ndarray, scorer: CellScorer, gaussian_count: int, beam: float
) -> tuple[FrameGaussianPairs, float]:
    """Select for each frame the Gaussians of its cell's shortlist within `beam` nats of the best; sum the best scores.

    `scorer` takes the rows of `moments` times their `scales`.
    """
    cell_count, width = scorer.shortlists.shape
    block = np.empty((_BLOCK_FRAMES, scorer.column_scales.shape[1]), np.float32)
    maxima, cells = np.empty(_BLOCK_FRAMES, np.float32), np.zeros(len(moments), np.uint32)
    all_rows = np.arange(len(moments)).astype(np.uint32)
    for start in range(0, len(moments) if cell_count > 1 else 0, _BLOCK_FRAMES):
        rows = all_rows[start : start + _BLOCK_FRAMES]
        _score_rows(moments, scales, rows, scorer, cell_count, cell_count, block, maxima)
        for row in range(len(rows)):
            for word_start in range(0, cell_count, 64):
                bits = _compare_with_threshold(block, row, word_start, cell_count, maxima[row])
                if bits:
                    cells[start + row] = word_start + trailing_zeros(bits)  # type: ignore[call-arg]

    selected, frames = np.empty((2, len(moments) * width), np.uint32)
    scores, pair_count, maxima_sum = np.empty(len(selected), np.float32), np.uint64(0), 0.0
    starts, by_cell, _ = _counting_sort(cells, cell_count, all_rows, scales)
    for cell in range(cell_count):
        for start in range(starts[cell], starts[cell + 1], _BLOCK_FRAMES):
            rows = by_cell[start : min(start + _BLOCK_FRAMES, starts[cell + 1])]
            _score_rows(moments, scales, rows, scorer, cell, width, block, maxima)
            for row in range(len(rows)):
                best, frame = maxima[row], rows[row]
                maxima_sum += best
                for word_start in range(0, width, 64):
                    bits = _compare_with_threshold(block, row, word_start, width, max(best - beam, _PADDING_SCORE / 2))
                    while bits:
                        position = np.uint64(word_start) + trailing_zeros(bits)  # type: ignore[call-arg]
                        selected[pair_count], frames[pair_count] = scorer.shortlists[cell, position], frame
                        scores[pair_count] = block[row, position] - best
                        pair_count, bits = pair_count + np.uint64(1), bits & (bits - np.uint64(1))
    return FrameGaussianPairs(*_counting_sort(selected[:pair_count], gaussian_count, frames, scores)), maxima_sum


@_compiled
def compute_branch_log_likelihoods(pairs: FrameGaussianPairs, moments: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the (P, L) log-likelihoods of `pairs` under L GMMs, minus their frame's maximum. L is padded to panels.

    Each Gaussian's panels in `shifts` project [1, x], which starts a row of `moments`, to what each GMM adds.
    """
    width = shifts.shape[1] * LANES
    scores = np.empty((len(pairs.frame_indices), width), np.float32)
    for gaussian in range(len(shifts)):
        start, stop = pairs.starts[gaussian], pairs.starts[gaussian + 1]
        multiply_panels(moments, pairs.frame_indices[start:stop], shifts[gaussian], scores[start:stop])
    for column in range(0, width, LANES):
        best = np.full((len(moments), LANES), -1e30, np.float32)
        for pair, frame in enumerate(pairs.frame_indices):
            score = load_vector(scores, (pair, column)) + pairs.log_likelihoods[pair]
            store_vector(scores, (pair, column), score)
            store_vector(best, (frame, 0), compute_maximum(load_vector(best, (frame, 0)), score))
        for pair, frame in enumerate(pairs.frame_indices):
            store_vector(scores, (pair, column), load_vector(scores, (pair, column)) - load_vector(best, (frame, 0)))
    return scores


@_compiled
def sum_by_frame(pairs: FrameGaussianPairs, likelihoods: np.ndarray, frame_count: int) -> np.ndarray:
    """Return the (T, L) sums of the (P, L) `likelihoods` of `pairs` over each frame."""
    totals = np.zeros((frame_count, likelihoods.shape[1]), np.float32)
    for pair, frame in enumerate(pairs.frame_indices):
        for mixture in range(likelihoods.shape[1]):
            totals[frame, mixture] += likelihoods[pair, mixture]
    return totals


@_compiled
def accumulate_moments(
    pairs: FrameGaussianPairs, likelihoods: np.ndarray, scales: np.ndarray, moments: np.ndarray, statistics: np.ndarray
) -> None:
    """Add each frame's first W padded `moments`, weighted by its posteriors, to the (L, C, W) `statistics`.

    The posteriors are the (P, L) `likelihoods` of `pairs` times the (T, L) `scales` of their frames.
    """
    mixture_count, gaussian_count, width = statistics.shape
    sums = np.empty(_STRIP_WIDTH, np.float32)
    for gaussian in range(gaussian_count):
        start, stop = pairs.starts[gaussian], pairs.starts[gaussian + 1]
        for mixture in range(mixture_count if stop > start else 0):
            for first in range(0, width, _STRIP_WIDTH):
                sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0)
                for pair in range(start, stop):
                    frame = pairs.frame_indices[pair]
                    posterior = likelihoods[pair, mixture] * scales[frame, mixture]
                    sum0 += load_vector(moments, (frame, first)) * posterior
                    sum1 += load_vector(moments, (frame, first + LANES)) * posterior
                    sum2 += load_vector(moments, (frame, first + 2 * LANES)) * posterior
                    sum3 += load_vector(moments, (frame, first + 3 * LANES)) * posterior
                for index, total in enumerate((sum0, sum1, sum2, sum3)):
                    store_vector(sums, (index * LANES,), total)
                for column in range(min(_STRIP_WIDTH, width - first)):
                    statistics[mixture, gaussian, np.uint64(first + column)] += sums[column]


@_compiled
def centre_statistics(statistics: np.ndarray, means: np.ndarray) -> None:
    """Convert (L, C, 1 + D) `statistics` in place from sums of [1, x] to sums of [1, x - `means`]."""
    for mixture, gaussian in np.ndindex(means.shape[:2]):
        count = statistics[mixture, gaussian, 0]
        for column in range(means.shape[2]):
            statistics[mixture, gaussian, 1 + column] -= count * means[mixture, gaussian, column]


@_compiled
def _counting_sort(
    labels: np.ndarray, label_count: int, frames: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where each of `label_count` labels starts, and `frames` and `values` stably sorted by `labels`."""
    starts = np.zeros(label_count + 1, np.uint32)
    for label in labels:
        starts[label + 1] += 1
    for label in range(label_count):
        starts[label + 1] += starts[label]
    next_slot, sorted_frames, sorted_values = starts.copy(), np.empty_like(labels), np.empty(len(labels), np.float32)
    for position, label in enumerate(labels):
        slot = next_slot[label]
        sorted_frames[slot], sorted_values[slot], next_slot[label] = frames[position], values[position], slot + 1
    return starts, sorted_frames, sorted_values


@_compiled
def _score_rows(
    moments: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    scorer: CellScorer,
    index: int,
    width: int,
    scores: np.ndarray,
    maxima: np.ndarray,
) -> None:
    """Write the `scores` of `rows` on `width` columns of matrix `index` of `scorer`, and their `maxima`.

    The rest of the last vector is set below any threshold.
    """
    multiply_panels(moments, rows, scorer.panels[index, : -(-width // LANES)], scores)
    offsets = np.zeros(width + LANES, np.float32)
    offsets[width:] = _PADDING_SCORE
    for row in range(len(rows)):
        best, scale = broadcast_scalar(_PADDING_SCORE), scales[rows[row]]
        for column in range(0, width, LANES):
            score = load_vector(scores, (row, column)) * (load_vector(scorer.column_scales, (index, column)) * scale)
            score += load_vector(offsets, (column,))
            store_vector(scores, (row, column), score)
            best = compute_maximum(best, score)
        maxima[row] = reduce_maximum(best)


@compile_with_numba(forceinline=True)
def _compare_with_threshold(scores: np.ndarray, row: int, start: int, stop: int, threshold: float) -> np.uint64:
    """Return a mask of the up to 64 `scores` in `row` from column `start` to `stop` that are at least `threshold`."""
    bits = np.uint64(0)
    for offset in range(0, min(64, stop - start), LANES):
        lanes = compare_at_least(load_vector(scores, (row, start + offset)), broadcast_scalar(threshold))
        bits |= lanes << np.uint64(offset)
    return bits
