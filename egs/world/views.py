"""The views of a clip that are encoded: its speech as it is, cropped, or distorted. Samples are at 16 kHz."""

import zlib
from typing import NamedTuple

import numpy as np
import soxr
from scipy.signal import fftconvolve

from pylbv.audio.augmentation import augment_samples, decibels_to_amplitude
from pylbv.systems.neural.windows import SAMPLE_RATE

CROP_SECONDS = (0.5, 1, 2, 3, 5)
_CLEAN_SECONDS = 6  # of a training clip: enough for the encoders to subsample its frames
_MIN_REMAINING_SECONDS = 1
_DISTORTED_SECONDS = 1, 6
_SPEEDS = 0.82, 1.25  # from a deep voice to a child's
_REVERBERATION_SECONDS, _REVERBERATION_DB = (0.15, 0.9), (-15, 6)  # the level is relative to the direct sound


class View(NamedTuple):
    kind: str  # clean, telephone or distorted
    crop_seconds: float  # 0 if its length is not one of CROP_SECONDS
    samples: np.ndarray


def draw_views(speech: np.ndarray, clip_name: str, is_training: bool) -> list[View]:
    """Return the views of `speech`, at its level, by random draws that `clip_name` seeds.

    Encoding is expensive, so no part of a training clip is in two views. Any other clip gives itself and some crops.
    """
    rng = np.random.default_rng(zlib.crc32(clip_name.encode()))
    if is_training:
        start, remainder = np.split(speech, [_CLEAN_SECONDS * SAMPLE_RATE])
        if len(remainder) >= _MIN_REMAINING_SECONDS * SAMPLE_RATE:
            return [View("clean", 0, start), View("distorted", 0, _distort_speech(remainder, rng))]
        return [View("clean", 0, start) if rng.random() < 0.5 else View("distorted", 0, _distort_speech(speech, rng))]
    views = [View("clean", 0, speech)]
    for seconds in CROP_SECONDS:
        if rng.random() < 0.5 and seconds * SAMPLE_RATE < len(speech):
            crop = _crop_speech(speech, seconds, rng)
            kind = "telephone" if rng.random() < 1 / 3 else "clean"
            views.append(View(kind, seconds, crop if kind == "clean" else _augment(crop, kind, rng)))
    return views


def _crop_speech(speech: np.ndarray, seconds: float, rng: np.random.Generator) -> np.ndarray:
    length = min(round(seconds * SAMPLE_RATE), len(speech))
    start = rng.integers(len(speech) - length + 1)
    return speech[start : start + length]


def _distort_speech(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a crop of `speech`, perhaps in another voice, in a room, with noise and through a telephone line."""
    crop = samples = _crop_speech(speech, np.exp(rng.uniform(*np.log(_DISTORTED_SECONDS))), rng)
    if rng.random() < 0.7:
        samples = soxr.resample(samples, SAMPLE_RATE * np.exp(rng.uniform(*np.log(_SPEEDS))), SAMPLE_RATE)
    if rng.random() < 0.4:
        samples = fftconvolve(samples, _draw_room_response(rng))[: len(samples)].astype(np.float32)
    for alteration, probability in ("noise", 0.4), ("telephone", 0.3):
        if rng.random() < probability:
            samples = _augment(samples, alteration, rng)
    return samples * np.float32(crop.std() / (samples.std() or 1))


def _augment(samples: np.ndarray, alteration: str, rng: np.random.Generator) -> np.ndarray:
    return augment_samples(samples, SAMPLE_RATE, alteration, int(rng.integers(2**31)))


def _draw_room_response(rng: np.random.Generator) -> np.ndarray:
    """Return a random impulse response, from a close microphone in an office to a distant one in a hall."""
    length = int(SAMPLE_RATE * rng.uniform(*_REVERBERATION_SECONDS))
    response = rng.standard_normal(length) * decibels_to_amplitude(np.linspace(0, -60, length))
    response *= decibels_to_amplitude(rng.uniform(*_REVERBERATION_DB)) / np.linalg.norm(response)
    response[0] = 1
    return response
