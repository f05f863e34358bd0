"""Detect channels that carry the same speech although their other content differs, as with stereo music under a voice.

A linear filter of one channel is subtracted from another. If the residual has little speech, that channel is a copy.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import soxr

from pylbv.audio.speech_network import RATE, STEP, find_speech

_MIN_OVERLAP = 0.6  # the fraction of a channel's speech during another's; with less, the speakers take turns
_MAX_COPY_RESIDUAL, _MIN_ORIGINAL_RESIDUAL = 0.5, 0.8  # fractions of its speech
_MAX_COPY_GAIN, _WEAK_GAIN = 2.0, 0.1  # in power
_MIN_RESIDUAL_POWER = 0.01  # of a step's power. The detector ignores levels, and would find speech in rounding errors
_WORD_STEPS = 10


class _FilterFit(NamedTuple):
    residual: float = 1.0  # the fraction of a channel's speech that the other does not explain
    gain: float = 1.0  # from the other to it, in power


def find_redundant_channels(
    frames: np.ndarray, rate: float, channels: Sequence[int], pairs: Sequence[tuple[int, int]]
) -> tuple[list[int], list[int]]:
    """Return those `channels` of `frames` (frames, channels) that have no speech, and those that copy another's.

    Only the ordered `pairs` of channels are compared.
    """
    signals = dict(zip(channels, soxr.resample(frames[:, channels], rate, RATE, "LQ").T, strict=True))
    speech = {channel: find_speech(signals[channel]) for channel in channels}
    speech_channels = [channel for channel in channels if speech[channel].any()]

    @cache
    def fit_pair(channel: int, other: int) -> _FilterFit:
        return _fit_filter(signals[channel], speech[channel], signals[other], speech[other])

    def is_copy(channel: int, other: int) -> bool:
        """Return whether `channel` copies `other`. Of equals the first is kept; margins keep that choice stable."""
        residual, gain = fit_pair(channel, other)
        if residual > _MAX_COPY_RESIDUAL or gain > _MAX_COPY_GAIN:
            return False
        return other < channel or gain < _WEAK_GAIN or fit_pair(other, channel).residual > _MIN_ORIGINAL_RESIDUAL

    copies: list[int] = []
    for channel in reversed(speech_channels):
        if any(
            is_copy(channel, other) for other in speech_channels if (channel, other) in pairs and other not in copies
        ):
            copies.append(channel)
    return [channel for channel in channels if channel not in speech_channels], copies


def _fit_filter(samples: np.ndarray, speech: np.ndarray, other: np.ndarray, other_speech: np.ndarray) -> _FilterFit:
    """Fit a filter from `other` to `samples` where both have speech; `speech` and `other_speech` flag the steps."""
    if other_speech[speech].mean() < _MIN_OVERLAP:
        return _FilterFit()
    window = np.sin(np.pi * np.arange(2 * STEP, dtype=np.float32) / (2 * STEP))
    target, reference = (
        np.fft.rfft(_frame_samples(signal, len(speech)) * window) for signal in (samples, other)
    )  # (steps, bins)
    overlap = speech & other_speech
    powers = (np.abs(reference[overlap]) ** 2).sum(axis=0) + 1e-6
    response = (target[overlap] * reference[overlap].conj()).sum(axis=0) / powers
    residual = target - response * reference
    halves = np.fft.irfft(residual) * window
    halves[1:, :STEP] += halves[:-1, STEP:]
    residual_speech = speech & find_speech(halves[:, :STEP].ravel())
    residual_speech &= np.linalg.norm(residual, axis=1) ** 2 > _MIN_RESIDUAL_POWER * np.linalg.norm(target, axis=1) ** 2
    if np.sum(residual_speech & ~other_speech) >= _WORD_STEPS:
        return _FilterFit()
    return _FilterFit(residual_speech[speech].mean(), np.average(np.abs(response) ** 2, weights=powers))


def _frame_samples(samples: np.ndarray, steps: int) -> np.ndarray:
    """Return (steps, 2 * STEP) windows of `samples`: each step followed by the next."""
    padded = np.pad(samples, (0, (steps + 1) * STEP - len(samples))).reshape(-1, STEP)
    return np.hstack([padded[:-1], padded[1:]])
