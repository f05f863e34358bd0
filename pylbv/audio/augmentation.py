"""Augment training speech with random reverberation, noise and telephone channels. Samples are on the 16-bit scale."""

from collections.abc import Callable
from functools import partial

import numpy as np
import soxr
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from pylbv.audio.samples import FULL_SCALE

_MU = 255
_SNR_DB = (5, 20)
_CROP_SECONDS = (2, 5)


def draw_room_response(rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random impulse response at `rate`: the direct path, then noise that decays 60 dB in 0.1 to 0.4 s."""
    length = int(rate * rng.uniform(0.1, 0.4))
    response = rng.standard_normal(length) * decibels_to_amplitude(np.linspace(0, -60, length))
    response *= decibels_to_amplitude(rng.uniform(-20, -6)) / np.linalg.norm(response)
    response[0] = 1
    return response.astype(np.float32)


def draw_telephone_response(frequencies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the gain at `frequencies` (Hz): Butterworth band edges, and a random handset response between them."""
    high_pass = (frequencies / rng.uniform(150, 350)) ** 8
    low_pass = (frequencies / rng.uniform(3100, 3700)) ** 24
    handset_db = np.interp(frequencies, np.linspace(0, 4000, 8), rng.normal(0, 3, 8))
    return np.sqrt(high_pass / (1 + high_pass) / (1 + low_pass)) * decibels_to_amplitude(handset_db)


def draw_noise_spectrum(frequencies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the gain at `frequencies` (Hz) of a random spectral slope, from white to brown noise."""
    return np.maximum(frequencies, 100) ** -rng.uniform(0, 1)


def quantise_mu_law(signal: np.ndarray) -> np.ndarray:
    """Return `signal`, within [-1, 1], quantised to the 8-bit logarithmic levels of a digital telephone line."""
    levels = np.round(127 * np.log1p(_MU * np.abs(signal)) / np.log1p(_MU))
    return np.sign(signal) * np.expm1(levels / 127 * np.log1p(_MU)) / _MU


def decibels_to_amplitude(decibels: float | np.ndarray) -> np.ndarray:
    """Convert `decibels` to an amplitude ratio."""
    return np.power(10, decibels / 20)


def augment_samples(samples: np.ndarray, rate: int, alteration: str, seed: int) -> np.ndarray:
    """Return `samples` augmented by `alteration`, one of pylbv.data.experiment.augmentation, drawn with `seed`."""
    if not samples.any():
        return samples
    return _AUGMENTERS[alteration](samples, rate, np.random.default_rng(seed)).astype(np.float32)


def _perturb_speed(speed: float, samples: np.ndarray, rate: int, _: np.random.Generator) -> np.ndarray:
    """Return `samples` at `speed`. Tempo and pitch change together, as with a longer or shorter vocal tract."""
    return soxr.resample(samples, rate * speed, rate)


def _add_noise(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    level = decibels_to_amplitude(-rng.uniform(*_SNR_DB)) * samples.std()
    noise = _apply_filter(rng.standard_normal(len(samples) + 1), rate, partial(draw_noise_spectrum, rng=rng))
    return samples + noise[1:] * level / noise.std()


def _add_reverberation(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    room = draw_room_response(rate, rng)
    size = next_fast_len(len(samples) + len(room), real=True)
    return irfft(rfft(samples, size) * rfft(room, size), size)[: len(samples)]


def _simulate_telephone(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    narrowband = _apply_filter(samples, rate, partial(draw_telephone_response, rng=rng))
    line = FULL_SCALE * quantise_mu_law(np.clip(soxr.resample(narrowband, rate, 8000) / FULL_SCALE, -1, 1))
    return soxr.resample(line, 8000, rate)


def _crop_randomly(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    length = min(int(rate * rng.uniform(*_CROP_SECONDS)), len(samples) // 2)
    start = rng.integers(len(samples) - length + 1)
    return samples[start : start + length]


def _apply_filter(samples: np.ndarray, rate: int, response: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return `samples` filtered by `response`, which maps frequencies in Hz to gains."""
    size = next_fast_len(len(samples), real=True)
    return irfft(rfft(samples, size) * response(rfftfreq(size, 1 / rate)), size)[: len(samples)]


_AUGMENTERS: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "slow": partial(_perturb_speed, 0.9),
    "fast": partial(_perturb_speed, 1.1),
    "noise": _add_noise,
    "reverb": _add_reverberation,
    "telephone": _simulate_telephone,
    "crop": _crop_randomly,
}
