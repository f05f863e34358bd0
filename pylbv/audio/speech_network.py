"""Find speech with a small convolutional network, which egs/vad trains (see docs/method/speech-detection.md).

Samples are at 8 kHz, at any level. There is one decision for each step of 40 ms: step i is samples
[i * STEP, (i + 1) * STEP). With T steps, B = 64 bands and C channels:

    samples -> band powers (T, 2B) -> features (T, 2B + 1) -> residual convolutions (T, C) -> probabilities (T) -> flags
"""

from functools import cache
from pathlib import Path

import numpy as np

from pylbv.base.running_sums import compute_centred_sums

RATE = 8000
STEP = 320
BANDS = 64
DILATIONS = (1, 2, 4, 8, 16, 1)
WEIGHTS = Path(__file__).with_name("speech_network.npz")

_HOP, _WINDOW = STEP // 2, 256
_MARGIN = (_WINDOW - _HOP) // 2  # centres each window on its hop

# Hysteresis: a step is speech if it is above the low threshold, and near a run whose mean is above the high one.
_LOW_THRESHOLD = 0.35
_HIGH_THRESHOLD, _SMOOTHING_STEPS = 0.7, 9
_MAX_DISTANCE_STEPS = 50
_HANGOVER_STEPS = 1

_NETWORK_CONTEXT = sum(DILATIONS) + 2  # the rise in level and the windows' overlap take a step each
_BLOCK_STEPS = 1000


def find_speech(samples: np.ndarray) -> np.ndarray:
    """Return whether each step of `samples` is speech."""
    return threshold_probabilities(compute_speech_probabilities(samples))


def compute_speech_probabilities(samples: np.ndarray) -> np.ndarray:
    """Return the speech probability of each step of `samples`, including a last, shorter one."""
    probabilities = np.empty(-(-len(samples) // STEP), np.float32)
    for start in range(0, len(probabilities), _BLOCK_STEPS):
        first = max(start - _NETWORK_CONTEXT, 0)
        block = samples[first * STEP : (start + _BLOCK_STEPS + _NETWORK_CONTEXT) * STEP]
        logits = _compute_logits(compute_features(compute_band_powers(block)))[start - first :][:_BLOCK_STEPS]
        probabilities[start : start + _BLOCK_STEPS] = 0.5 + 0.5 * np.tanh(logits / 2)  # a sigmoid that cannot overflow
    return probabilities


def threshold_probabilities(probabilities: np.ndarray, smoothing_steps: int = _SMOOTHING_STEPS) -> np.ndarray:
    """Threshold `probabilities`, excluding sounds that resemble speech weakly, or for under `smoothing_steps`."""
    is_confident = compute_centred_sums(probabilities, smoothing_steps // 2) > _HIGH_THRESHOLD * smoothing_steps
    speech = (probabilities > _LOW_THRESHOLD) & (compute_centred_sums(is_confident, _MAX_DISTANCE_STEPS) > 0)
    return compute_centred_sums(speech, _HANGOVER_STEPS) > 0


def compute_band_powers(samples: np.ndarray) -> np.ndarray:
    """Return the (T, 2B) band powers of each step's two windows of `samples`."""
    steps = -(-len(samples) // STEP)
    padded = np.zeros(steps * STEP + 2 * _MARGIN, np.float32)
    padded[_MARGIN : _MARGIN + len(samples)] = samples
    frames = np.ndarray((2 * steps, _WINDOW), np.float32, padded, strides=(_HOP * padded.itemsize, padded.itemsize))
    window, filters = _build_filterbank()
    parts = np.fft.rfft(frames * window, norm="forward").view(np.float32)  # unscaled, numpy works in float64
    parts *= parts
    return ((parts[:, ::2] + parts[:, 1::2]) @ filters).reshape(steps, 2 * BANDS)


def compute_features(powers: np.ndarray) -> np.ndarray:
    """Return (T, 2B + 1) from `powers`: each band's log fraction of its step's power, and the step's change in level.

    Neither depends on the gain, or on the level of any other part of the recording.
    """
    total = powers.sum(axis=1) + 1e-20
    fractions = powers * (1 / total)[:, None]
    fractions += 1e-6
    result = np.zeros((len(powers), 2 * BANDS + 1), np.float32)
    np.log(fractions, out=result[:, :-1])
    level = np.log(total)
    result[1:, -1] = (level[1:] - level[:-1]).clip(-7, 7)  # 30 dB
    return result


def _compute_logits(inputs: np.ndarray) -> np.ndarray:
    """Return the (T,) logits for `inputs`. Each layer adds relu(a zero-padded convolution of steps t - d, t, t + d)."""
    weights, steps, edge = _load_weights(), len(inputs), max(DILATIONS)
    padded = np.zeros((steps + 2 * edge, len(weights["input_bias"])), np.float32)
    hidden = padded[edge:-edge]
    np.maximum(inputs @ weights["input"] + weights["input_bias"], 0, out=hidden)
    for dilation, (before, now, after), bias in zip(DILATIONS, weights["layers"], weights["biases"], strict=True):
        update = hidden @ now
        update += padded[edge - dilation :][:steps] @ before
        update += padded[edge + dilation :][:steps] @ after
        update += bias
        hidden += np.maximum(update, 0, out=update)
    return hidden @ weights["output"] + weights["output_bias"]


@cache
def _build_filterbank() -> tuple[np.ndarray, np.ndarray]:
    """Return the window and (bins, B) triangles, 90 to 3,800 Hz. The low ones are a bin wide, to resolve harmonics."""
    frequencies = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    corners = np.geomspace(62.5 + 1400, 3850 + 1400, BANDS + 2) - 1400
    triangles = np.stack([np.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(BANDS)], axis=1)
    emphasis = frequencies**2 / (frequencies**2 + 500**2)  # so that hum and rumble do not set a step's level
    return np.hanning(_WINDOW).astype(np.float32), (triangles * emphasis[:, None]).astype(np.float32)


@cache
def _load_weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as file:
        return {name: file[name].astype(np.float32) for name in file.files}
