"""Synthetic non-speech sounds. Real recordings of these kinds are scarce under open licences."""

import numpy as np
from numpy.random import Generator
from scipy import fft
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from pylbv.audio.speech_network import RATE


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    """Return a random value between `low` and `high` whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** rng.random())


def sample_piecewise_linear(length: int, knot_count: int, rng: Generator) -> np.ndarray:
    """Return `length` values interpolated linearly between `knot_count` standard normal values."""
    return np.interp(np.linspace(0, knot_count - 1, length), np.arange(knot_count), rng.standard_normal(knot_count))


def generate_noise(length: int, rng: Generator) -> np.ndarray:
    """Return `length` samples of stationary noise, from blue to brown, with random spectral ripple."""
    spectrum = fft.rfft(rng.standard_normal(length))
    tilt = np.linspace(60, RATE / 2, len(spectrum)) ** rng.uniform(-1.1, 0.3)
    ripple = np.exp(rng.uniform(0, 1) ** 2 * sample_piecewise_linear(len(spectrum), 12, rng))
    return fft.irfft(spectrum * tilt * ripple, length)


def generate_tones(length: int, rng: Generator) -> np.ndarray:
    """Return `length` samples of tones that resemble beeps, ringing, dialling, hum, chords or sirens."""
    samples = np.zeros(length)
    note_length, gap_length = (int(RATE * sample_log_uniform(0.05, 3, rng)) for _ in range(2))
    vary_pitch, harmonic_count = rng.random() < 0.5, rng.choice([1, 1, 3, 12])
    time = np.arange(note_length) / RATE
    time += (rng.random() < 0.3) * rng.uniform(0, 0.02) * np.sin(rng.uniform(1, 15) * time)  # frequency modulation
    envelope = np.exp(-rng.choice([0, 0, 2, 8]) * time)
    min_pitch = 50 if harmonic_count > 1 else 300
    for start in range(0, length, note_length + gap_length * rng.integers(2)):
        if start == 0 or vary_pitch:
            pitches = [sample_log_uniform(min_pitch, 2500, rng) for _ in range(rng.integers(1, 4))]
            note = envelope * sum(
                np.sin(np.float32(2 * np.pi * (pitch * harmonic) * time)) / harmonic
                for pitch in pitches
                for harmonic in range(1, harmonic_count + 1)
                if pitch * harmonic < RATE / 2
            )
        samples[start : start + note_length] = note[: length - start]
    return samples


def _generate_pulse_train(pitch: np.ndarray) -> np.ndarray:
    """Return the sum of equal-amplitude harmonics of `pitch` (Hz at each sample), up to the Nyquist frequency."""
    phase = np.pi * (np.cumsum(pitch / RATE) % 1) + 1e-6
    return (np.sin((2 * (RATE / 2 // pitch) + 1) * phase) / np.sin(phase) - 1) * np.sqrt(pitch / RATE)


def generate_vocalisations(length: int, rng: Generator) -> np.ndarray:
    """Return `length` samples of bursts with fixed formants, like laughing, coughing, snoring, barking or mooing."""
    samples = np.zeros(length + 3 * RATE)
    pitch = sample_log_uniform(35, 900, rng)
    burst_seconds = sample_log_uniform(0.08, 1.8, rng)
    aspiration = sample_log_uniform(0.02, 5, rng)
    formants = np.array([rng.uniform(350, 1100), rng.uniform(1000, 2100), rng.uniform(2200, 3200), 3500])
    bandwidths, gap_seconds, decay = rng.uniform(60, 350, 4), sample_log_uniform(0.04, 1, rng), rng.uniform(0, 5)
    curvature, slope, jitter = rng.uniform(0, 0.5), rng.normal(-0.1, 0.25), sample_log_uniform(0.003, 0.08, rng)
    start = 0
    while start < length:
        size = int(RATE * burst_seconds * rng.uniform(0.7, 1.4))
        time = np.linspace(0, 1, size)
        log_contour = curvature * np.sin(np.pi * time) + slope * time
        log_contour += jitter * sample_piecewise_linear(size, size // 80, rng)
        excitation = _generate_pulse_train(pitch * np.exp(log_contour + rng.normal(0, 0.1)))
        excitation += aspiration * rng.standard_normal(size)
        excitation *= np.minimum(time * 15, 1) * np.minimum((1 - time) * 5, 1) * np.exp(-decay * time)
        poles = np.exp((-np.pi * bandwidths + 2j * np.pi * formants * rng.uniform(0.93, 1.07, 4)) / RATE)
        burst = lfilter([1], np.poly([*poles, *poles.conj(), 0.7]).real, excitation)
        samples[start : start + size] = burst * rng.uniform(0.3, 1)
        start += size + int(RATE * gap_seconds * rng.uniform(0.6, 1.5) * (8 if rng.random() < 0.1 else 1))
    return samples[:length]


def generate_singing(speech: np.ndarray, length: int, rng: Generator) -> np.ndarray:
    """Vocode `speech` into `length` samples of singing, with lengthened vowels on the notes of a major scale."""
    window_length, hop_length = 256, 128
    window = np.sqrt(np.hanning(window_length))

    def compute_stft(samples: np.ndarray) -> np.ndarray:
        return fft.rfft(np.lib.stride_tricks.sliding_window_view(samples, window_length)[::hop_length] * window)

    envelopes = gaussian_filter1d(np.abs(compute_stft(speech)) ** 2, 3.5, axis=1) + 1e-6
    vowel_energy = envelopes[:, :48].sum(axis=1)
    repeats = np.where(vowel_energy > np.median(vowel_energy), rng.integers(3, 8), 1)
    frame_count = length // hop_length + 2
    envelopes = np.repeat(envelopes, repeats, axis=0)[np.arange(frame_count) % repeats.sum()]
    envelopes /= envelopes.sum(axis=1, keepdims=True) ** 0.4  # singing has less dynamic range than speech
    semitones = np.repeat(rng.choice([0, 2, 4, 5, 7, 9, 12], 40), rng.integers(12, 50, 40))[:frame_count]
    melody = np.repeat(gaussian_filter1d(semitones.astype(float), rng.uniform(0.5, 2.5)), hop_length)
    melody += rng.uniform(0, 0.6) * np.sin(2 * np.pi * rng.uniform(4.5, 7) * np.arange(len(melody)) / RATE)  # vibrato
    melody += rng.uniform(0.05, 0.3) * sample_piecewise_linear(len(melody), 60, rng)
    excitation = _generate_pulse_train(sample_log_uniform(100, 350, rng) * 2 ** (melody / 12))
    excitation += 0.1 * rng.standard_normal(len(melody))
    frames = fft.irfft(compute_stft(excitation) * np.sqrt(envelopes[:-1])) * window
    return (frames[1:, :hop_length] + frames[:-1, hop_length:]).ravel()[:length]  # overlap-add
