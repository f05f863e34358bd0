"""The compiled loops of the cepstral front end. T frames of W samples give M mel energies and N cepstra.

The spectra of 16 frames are computed at a time, one in each lane of a vector, and never leave the cache. The FFT is a
decimation in time on real input: a matrix product transforms each of S interleaved subsequences of the frame, and
radix-2 stages merge them in pairs. A real sequence of length n has bins 0 to n/2. Spectra are stored as
(bin, real or imaginary part, subsequence, frame).
"""

from typing import NamedTuple

import numpy as np

from pylbv.base.compiling import compile_with_numba
from pylbv.base.simd import LANES, broadcast_scalar, load_vector, multiply_panels, store_vector

_compiled = compile_with_numba(error_model="numpy")


class SpectrumPlan(NamedTuple):
    """The settings and float32 tables that turn a frame into mel energies, through an FFT of F = S L points."""

    shift: int  # samples between frames
    remove_dc_offset: bool
    preemphasis: float
    raw_energy: bool
    window: np.ndarray  # (W,)
    subsequence_count: int  # S, a power of two
    subsequence_dft: np.ndarray  # (2 (L/2 + 1), ceil(W / S)): the DFT of length L, without the columns of the padding
    twiddles: np.ndarray  # (F, 2): the real and imaginary parts of exp(-2 pi i k / F)
    mel: np.ndarray  # (M, F/2)
    mel_ranges: np.ndarray  # (M, 2) integers: the start and stop of each filter's nonzero bins


@_compiled
def compute_mel_energies(samples: np.ndarray, frame_count: int, plan: SpectrumPlan) -> np.ndarray:
    """Return (M + 1, T) for the first `frame_count` frames of `samples`: the mel energies, then the frame's energy."""
    band_count, count = len(plan.mel), plan.subsequence_count
    energies = np.empty((band_count + 1, frame_count), np.float32)
    block = np.empty((band_count + 1, LANES), np.float32)
    frames = np.empty((len(plan.window), LANES), np.float32)
    subsequences = np.zeros((count, plan.subsequence_dft.shape[1], LANES), np.float32)
    rows = np.arange(len(plan.subsequence_dft)).astype(np.uint32)
    spectra = np.empty((count * len(rows), LANES), np.float32)
    merged = np.empty_like(spectra)
    for first in range(0, frame_count, LANES):
        for lane in range(LANES):
            start = min(first + lane, frame_count - 1) * plan.shift
            for time in range(len(frames)):
                frames[time, lane] = samples[np.uint64(start + time)]
        _window_frames(frames, plan, subsequences, block[band_count])
        multiply_panels(plan.subsequence_dft, rows, subsequences, spectra.reshape(len(rows), -1))
        half = count // 2
        while half:
            _merge_spectra(spectra, half, plan.twiddles, merged)
            spectra, merged, half = merged, spectra, half // 2
        for band in range(band_count):
            energy = broadcast_scalar(0)
            for index in range(plan.mel_ranges[band, 0], plan.mel_ranges[band, 1]):
                real, imaginary = load_vector(spectra, (2 * index, 0)), load_vector(spectra, (2 * index + 1, 0))
                energy += (real * real + imaginary * imaginary) * plan.mel[band, index]
            store_vector(block, (band, 0), energy)
        for band in range(len(block)):
            for lane in range(min(LANES, frame_count - first)):
                energies[band, np.uint64(first + lane)] = block[band, lane]
    return energies


@_compiled
def _window_frames(frames: np.ndarray, plan: SpectrumPlan, subsequences: np.ndarray, energies: np.ndarray) -> None:
    """Write the (W, 16) `frames`, centred, pre-emphasised and windowed, to `subsequences`, and their `energies`."""
    mean = energy = broadcast_scalar(0)
    if plan.remove_dc_offset:
        for time in range(len(frames)):
            mean += load_vector(frames, (time, 0))
        mean /= len(frames)
    previous = load_vector(frames, (0, 0)) - mean
    for index in range(subsequences.shape[1]):
        start = index * len(subsequences)
        for time in range(start, min(start + len(subsequences), len(frames))):
            sample = load_vector(frames, (time, 0)) - mean
            windowed = (sample - previous * plan.preemphasis) * plan.window[time]
            store_vector(subsequences, (time - start, index, 0), windowed)
            energy += sample * sample if plan.raw_energy else windowed * windowed
            previous = sample
    store_vector(energies, (0,), energy)


@_compiled
def _merge_spectra(spectra: np.ndarray, half: int, twiddles: np.ndarray, merged: np.ndarray) -> None:
    """Merge each of the first `half` `spectra` (even samples) with that `half` later (odd ones), into `merged`."""
    length = len(twiddles) // (2 * half)
    for k in range(length // 2 + 1):
        cosine, sine = twiddles[np.uint64(k * half), 0], twiddles[np.uint64(k * half), 1]
        for index in range(half):
            even, lower, upper = 4 * k * half + index, 2 * k * half + index, 2 * (length - k) * half + index
            even_real, even_imaginary = load_vector(spectra, (even, 0)), load_vector(spectra, (even + 2 * half, 0))
            odd_real, odd_imaginary = load_vector(spectra, (even + half, 0)), load_vector(spectra, (even + 3 * half, 0))
            real, imaginary = odd_real * cosine - odd_imaginary * sine, odd_real * sine + odd_imaginary * cosine
            store_vector(merged, (lower, 0), even_real + real)
            store_vector(merged, (lower + half, 0), even_imaginary + imaginary)
            store_vector(merged, (upper, 0), even_real - real)
            store_vector(merged, (upper + half, 0), imaginary - even_imaginary)


@_compiled
def normalise_in_windows(
    cepstra: np.ndarray, included: np.ndarray, starts: np.ndarray, ends: np.ndarray, variance_floor: float
) -> np.ndarray:
    """Return each row of (T, N) `cepstra` standardised by the rows of `included` from its `starts` to its `ends`.

    A variance of `variance_floor` or less leaves its value unscaled.
    """
    width = cepstra.shape[1]
    sums = np.zeros((len(included) + 1, width, 2))
    for frame in range(len(included)):
        for column in range(width):
            value = np.float64(included[frame, column])
            sums[frame + 1, column, 0] = sums[frame, column, 0] + value
            sums[frame + 1, column, 1] = sums[frame, column, 1] + value * value
    normalised = np.empty(cepstra.shape, np.float32)
    for frame in range(len(cepstra)):
        start, end, weight = np.uint64(starts[frame]), np.uint64(ends[frame]), 1 / (ends[frame] - starts[frame])
        for column in range(width):
            mean = (sums[end, column, 0] - sums[start, column, 0]) * weight
            variance = (sums[end, column, 1] - sums[start, column, 1]) * weight - mean * mean
            deviation = np.sqrt(np.float32(variance if variance > variance_floor else 1.0))
            normalised[frame, column] = np.float32(cepstra[frame, column] - mean) / deviation
    return normalised


@_compiled
def stack_shifted_deltas(
    cepstra: np.ndarray, frame_indices: np.ndarray, lag_weights: np.ndarray, block_shift: int, block_count: int
) -> np.ndarray:
    """Return the (T, N) `cepstra` at `frame_indices`, each followed by `block_count` deltas `block_shift` apart.

    The delta at t is the sum over lags from 1 of `lag_weights`[lag - 1] (c(t + lag) - c(t - lag)), with t clamped.
    """
    # Rows are copied as whole vectors. Each overruns its row, into spare elements or into a row that is written later.
    frame_count, width = cepstra.shape
    padded = np.zeros(cepstra.size + LANES, np.float32)
    for index, value in enumerate(cepstra.flat):
        padded[index] = value
    length = frame_count + block_shift * block_count if frame_count else 0
    deltas = np.empty(length * width + LANES, np.float32)
    for frame in range(length):
        for column in range(0, width, LANES):
            delta = broadcast_scalar(0)
            for lag in range(1, len(lag_weights) + 1):
                later = load_vector(padded, (min(frame + lag, frame_count - 1) * width + column,))
                earlier = load_vector(padded, (min(max(frame - lag, 0), frame_count - 1) * width + column,))
                delta += (later - earlier) * lag_weights[lag - 1]
            store_vector(deltas, (frame * width + column,), delta)
    features, offset = np.empty(len(frame_indices) * (block_count + 1) * width + LANES, np.float32), 0
    for frame in frame_indices:
        for block in range(-1, block_count):
            for column in range(0, width, LANES):
                if block < 0:
                    vector = load_vector(padded, (frame * width + column,))
                else:
                    vector = load_vector(deltas, ((frame + block * block_shift) * width + column,))
                store_vector(features, (offset + column,), vector)
            offset += width
    return features[:offset].reshape(len(frame_indices), (block_count + 1) * width)
