"""Kaldi's MFCC: T frames of W samples (160) give M mel bands (23) and N cepstra (7). The loops are in kernels.py."""

import zlib
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pylbv.errors import InputError
from pylbv.systems.features.options import MfccOptions

if TYPE_CHECKING:
    from pylbv.systems.features.kernels import SpectrumPlan

_LOG_FLOOR = float(np.finfo(np.float32).eps)  # Kaldi's floor under every logarithm
_MAX_SUBSEQUENCE_LENGTH = 16  # up to here, a DFT is faster as a matrix product than in radix-2 stages


def compute_mfcc(samples: np.ndarray, options: MfccOptions) -> np.ndarray:
    """Return the (T, N) MFCCs of 16-bit-scale `samples` under `options`. T is 0 for audio shorter than a frame."""
    from pylbv.systems.features.kernels import compute_mel_energies

    energies = compute_mel_energies(*_prepare_samples(samples, options), _build_spectrum_plan(options))
    log_energies = np.log(np.maximum(energies, _LOG_FLOOR, out=energies), out=energies)
    cepstra = log_energies[:-1].T @ _build_liftered_dct(options)
    if options.use_energy:
        cepstra[:, 0] = np.maximum(log_energies[-1], np.log(max(_LOG_FLOOR, options.energy_floor)))
    if options.htk_compat:
        cepstra[:, 0] *= 1 if options.use_energy else np.sqrt(2)
        return np.roll(cepstra, -1, axis=1)
    return cepstra


def compute_log_energy(samples: np.ndarray, options: MfccOptions) -> np.ndarray:
    """Return the (T,) energy column of the MFCCs of `samples`. Kaldi's default `options` need no spectra or numba."""
    if not (options.use_energy and options.raw_energy):
        return compute_mfcc(samples, options)[:, -1 if options.htk_compat else 0]
    samples, frame_count = _prepare_samples(samples, options)
    if not frame_count:
        return np.empty(0, np.float32)
    frames = sliding_window_view(samples, options.frame_samples)[:: options.shift_samples][:frame_count]
    if options.remove_dc_offset:
        frames = frames - np.einsum("tw->t", frames)[:, None] / frames.shape[1]
    return np.log(np.maximum(np.einsum("tw,tw->t", frames, frames), max(_LOG_FLOOR, options.energy_floor)))


def _add_dither(samples: np.ndarray, standard_deviation: float) -> np.ndarray:
    """Return `samples` plus Gaussian noise of `standard_deviation`, seeded by the samples themselves."""
    if standard_deviation == 0:
        return samples
    noise = np.random.default_rng(zlib.crc32(samples.tobytes())).standard_normal(len(samples), np.float32)
    return samples + np.float32(standard_deviation) * noise


def _prepare_samples(samples: np.ndarray, options: MfccOptions) -> tuple[np.ndarray, int]:
    """Return `samples` with dither, and with mirrored edges unless `options.snip_edges`, and their number of frames."""
    samples = _add_dither(np.ascontiguousarray(samples, np.float32), options.dither)
    width, shift = options.frame_samples, options.shift_samples
    frame_count = 1 + (len(samples) - width) // shift if options.snip_edges else (len(samples) + shift // 2) // shift
    if frame_count > 0 and not options.snip_edges:
        margin = width + shift
        samples = np.pad(samples, margin, mode="symmetric")[margin + shift // 2 - width // 2 :]
    return samples, max(frame_count, 0)


@cache
def _build_spectrum_plan(options: MfccOptions) -> SpectrumPlan:
    """Return the window, FFT and mel tables for `options`."""
    from pylbv.systems.features.kernels import SpectrumPlan

    width = options.frame_samples
    dft_size = length = 1 << (width - 1).bit_length() if options.round_to_power_of_two else width
    while length > _MAX_SUBSEQUENCE_LENGTH and length % 2 == 0:
        length //= 2
    count = dft_size // length
    angles = -2 * np.pi / length * np.outer(np.arange(length // 2 + 1), np.arange(-(-width // count)))
    mel = _build_checked_mel_filters(np.arange(dft_size // 2) * options.sample_frequency / dft_size, options).T
    return SpectrumPlan(
        shift=options.shift_samples,
        remove_dc_offset=options.remove_dc_offset,
        preemphasis=float(options.preemphasis_coefficient),
        raw_energy=options.raw_energy,
        window=_build_window(options).astype(np.float32),
        subsequence_count=count,
        subsequence_dft=np.stack([np.cos(angles), np.sin(angles)], 1, dtype=np.float32).reshape(-1, angles.shape[1]),
        twiddles=np.exp(-2j * np.pi / dft_size * np.arange(dft_size)[:, None]).astype(np.complex64).view(np.float32),
        mel=np.ascontiguousarray(mel, np.float32),
        mel_ranges=np.array([np.flatnonzero(weights)[[0, -1]] + [0, 1] for weights in mel], np.uint32),
    )


def _build_window(options: MfccOptions) -> np.ndarray:
    """Return the (W,) analysis window that `options.window_type` names."""
    angle = np.linspace(0, 2 * np.pi, options.frame_samples)
    hann = 0.5 - 0.5 * np.cos(angle)
    return {
        "povey": hann**0.85,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "hanning": hann,
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": options.blackman_coeff - 0.5 * np.cos(angle) + (0.5 - options.blackman_coeff) * np.cos(2 * angle),
    }[options.window_type]


def _build_checked_mel_filters(frequencies: np.ndarray, options: MfccOptions) -> np.ndarray:
    """Return the mel filterbank of `options` at the DFT's `frequencies`, rejecting an empty filter."""
    filters = build_mel_filterbank(frequencies, options.low_freq, options.upper_frequency, options.num_mel_bins)
    if not filters.any(axis=0).all():
        raise InputError(f"some of the {options.num_mel_bins} mel filters hold no DFT bin; lower --num-mel-bins")
    return filters


def build_mel_filterbank(frequencies: np.ndarray, low_hz: float, high_hz: float, filter_count: int) -> np.ndarray:
    """Return the weights at `frequencies` (rows) of `filter_count` mel-spaced triangles from `low_hz` to `high_hz`."""
    edges, spacing = np.linspace(np.log1p(low_hz / 700), np.log1p(high_hz / 700), filter_count + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(np.log1p(frequencies / 700)[:, None] - edges[1:-1]) / spacing)


@cache
def _build_liftered_dct(options: MfccOptions) -> np.ndarray:
    """Return the (M, N) DCT matrix of `options`, with the cepstral lifter applied."""
    bands, order = options.num_mel_bins, np.arange(options.num_ceps)
    dct = np.sqrt(np.where(order, 2, 1) / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, order))
    lifter = options.cepstral_lifter
    return (dct * (1 + lifter / 2 * np.sin(np.pi * order / lifter)) if lifter else dct).astype(np.float32)
