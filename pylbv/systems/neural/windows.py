"""Split audio into the windows that an encoder takes: long silences are shortened, and the rest is split evenly."""

import math
from typing import NamedTuple

import numpy as np

from pylbv.audio.speech import find_frames_near_peak
from pylbv.base.running_sums import compute_centred_sums

SAMPLE_RATE = 16000
FRAME_LENGTH = 320  # samples: every encoder here gives 50 frames a second
_MAX_WINDOW_FRAMES = 750  # attention's cost is quadratic in this
_MIN_FRAMES = 2
_EDGE_FRAMES = 2  # on each side of a sound, which count as speech
_MARGIN_FRAMES = 25  # on each side of a sound, which the encoder receives
_PADDING_FRAMES = 10, 20  # of silence, before and after


class Window(NamedTuple):
    samples: np.ndarray  # (T * FRAME,), with a full scale of 1
    speech: np.ndarray  # (T,) flags, some of them set


PROBE_WINDOW = Window(np.zeros(5 * FRAME_LENGTH, np.float32), np.ones(5, bool))  # to test a network on


def pad_window(window: Window) -> Window:
    """Return `window` padded with silence. Whisper errs far more on speech at the edges, unseen in training."""
    return Window(
        np.pad(window.samples, FRAME_LENGTH * np.array(_PADDING_FRAMES)), np.pad(window.speech, _PADDING_FRAMES)
    )


def split_into_windows(samples: np.ndarray) -> list[Window]:
    """Return the windows of `samples`, which are on the 16-bit scale. Silence gives none."""
    frames = samples[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
    if len(frames) < _MIN_FRAMES:
        return []
    sound = find_frames_near_peak(frames.var(axis=1))
    if not sound.any():
        return []
    kept = np.flatnonzero(compute_centred_sums(sound, _MARGIN_FRAMES))
    speech = compute_centred_sums(sound, _EDGE_FRAMES) > 0
    return [
        Window(frames[rows].ravel().astype(np.float32) / 32768, speech[rows])
        for rows in np.array_split(kept, math.ceil(len(kept) / _MAX_WINDOW_FRAMES))
    ]
