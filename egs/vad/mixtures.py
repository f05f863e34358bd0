"""Random training examples for the speech detector: mixtures of speech and other sounds, with channel effects."""

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy import fft

from egs.vad import synthetic
from egs.vad.synthetic import sample_log_uniform, sample_piecewise_linear
from pylbv.audio.augmentation import decibels_to_amplitude, quantise_mu_law
from pylbv.audio.speech_network import BANDS, RATE, STEP, compute_band_powers, compute_features

EXAMPLE_STEPS = 100  # time steps of the network
EXAMPLE_SAMPLES = EXAMPLE_STEPS * STEP
SAMPLES_PER_LABEL = 80
_REVERB_FFT_SIZE = EXAMPLE_SAMPLES + RATE // 2
# Sampling weights, by kind of audio.
_SPEECH_WEIGHTS = {"speech": 0.74, "words": 0.2, "espeak": 0.06}
_FINE_TUNING_SPEECH_WEIGHTS = {"speech": 0.67, "words": 0.18, "voices": 0.15}
_NON_SPEECH_WEIGHTS = {"sounds": 0.39, "cries": 0.08, "babies": 0.03, "calls": 0.08, "music": 0.23, "songs": 0.04}
_NON_SPEECH_WEIGHTS |= {"singing": 0.06, "tones": 0.04, "noise": 0.02, "squeaks": 0.03}
_BACKGROUND_WEIGHTS = {"sounds": 0.35, "music": 0.42, "noise": 0.2, "tones": 0.03}


class Mixer:
    """A generator of training examples from the clips in `directory`/KIND/*.npz and from synthetic sounds."""

    def __init__(self, directory: Path, rng: np.random.Generator, fine_tuning: bool) -> None:
        self.rng = rng
        self.speech_weights = _FINE_TUNING_SPEECH_WEIGHTS if fine_tuning else _SPEECH_WEIGHTS
        self.clips: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}  # samples and labels, by kind
        clip_weights: dict[str, list[float]] = {}
        for path in sorted(directory.glob("*/*.npz")):
            with np.load(path) as file:
                ends = file["ends"][:-1]
                clips, labels = np.split(file["samples"], ends), np.split(file["labels"], ends // SAMPLES_PER_LABEL)
            kind = path.parent.name
            self.clips.setdefault(kind, []).extend(zip(clips, labels, strict=True))
            clip_weights.setdefault(kind, []).extend(np.sqrt([len(clip) for clip in clips]) / len(clips) ** 0.3)
        self.clip_cdfs = {kind: np.cumsum(weights) / np.sum(weights) for kind, weights in clip_weights.items()}
        count = 200 if fine_tuning else 1000
        generators = {
            "noise": synthetic.generate_noise,
            "tones": synthetic.generate_tones,
            "calls": synthetic.generate_vocalisations,
        }
        self.synthetic_sounds = {
            kind: [_normalise_level(generate(EXAMPLE_SAMPLES, rng)) for _ in range(2 * count)]
            for kind, generate in generators.items()
        }
        self.synthetic_sounds["singing"] = [
            _normalise_level(synthetic.generate_singing(self._sample_clip("speech")[0], EXAMPLE_SAMPLES, rng))
            for _ in range(3 * count)
        ]
        self.room_spectra = [self._sample_room_spectrum() for _ in range(300)]

    def generate_example(self) -> tuple[np.ndarray, np.ndarray]:
        """Return features (EXAMPLE_STEPS, 2 BANDS + 1), and each step's fraction of speech, or -1 for padding."""
        rng = self.rng
        if rng.random() < 0.5:
            samples, labels = self._mix_speech()
        else:
            samples = self._add_reverberation(self._sample_non_speech(self._sample_kind(_NON_SPEECH_WEIGHTS)), 0.3)
            labels = np.zeros(EXAMPLE_STEPS)
            if rng.random() < 0.35:
                samples += self._sample_non_speech(self._sample_kind(_BACKGROUND_WEIGHTS)) * self._sample_gain(-30, 0)
        if rng.random() < 0.5:
            samples += self._sample_non_speech("noise") * self._sample_gain(-55, -18)
        powers = compute_band_powers(self._apply_distortion(samples)) * self._sample_frequency_response()
        if rng.random() < 0.3:  # time stretching: slower, at the same pitch
            windows = (np.arange(2 * EXAMPLE_STEPS) / rng.uniform(1, 1.6)).astype(int)
            powers = powers.reshape(-1, BANDS)[windows].reshape(EXAMPLE_STEPS, -1)
            labels = labels[windows[::2] // 2]
        if rng.random() < 0.15:  # a short recording, which starts just before its first sound
            levels = powers.sum(axis=1)
            start = max(int(np.argmax(levels >= levels.max() / 100) - rng.integers(4)), 0)
            powers, labels = np.roll(powers, -start, axis=0), np.roll(labels, -start)
            labels[min(int(sample_log_uniform(11, 50, rng)), EXAMPLE_STEPS - start) :] = -1
        return compute_features(powers), labels.astype(np.float32)

    def _mix_speech(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples and step labels of speech with random reverberation, interruption and background."""
        rng = self.rng
        kind = self._sample_kind(self.speech_weights)
        samples, labels = self._sample_window(kind, sample_log_uniform(0.82, 1.15 + 0.5 * rng.random() ** 3, rng))
        samples = self._add_reverberation(samples, 0.35)
        if rng.random() < 0.3:  # replace the start or the end with another sound, or with silence
            boundary = rng.integers(15, EXAMPLE_STEPS - 15)
            start, stop = (0, boundary) if rng.random() < 0.5 else (boundary, EXAMPLE_STEPS)
            level = self._sample_gain(-25, 35) * (rng.random() < 0.85)
            sound = self._sample_non_speech("tones" if rng.random() < 0.12 else self._sample_kind(_NON_SPEECH_WEIGHTS))
            samples[start * STEP : stop * STEP] = sound[start * STEP : stop * STEP] * level
            labels[start:stop] = 0
        if rng.random() < 0.6:
            kind = self._sample_kind(_BACKGROUND_WEIGHTS)
            samples += self._sample_non_speech(kind) * self._sample_gain(-25, 3 if kind == "noise" else 0)
        return samples, labels

    def _sample_non_speech(self, kind: str) -> np.ndarray:
        """Return a random non-speech sound of `kind`, (EXAMPLE_SAMPLES,)."""
        rng = self.rng
        if kind == "squeaks":  # speech resampled far outside the human range simulates animals
            speed = sample_log_uniform(2.3, 3.5, rng) if rng.random() < 0.5 else rng.uniform(0.25, 0.4)
            return self._sample_window("words", speed)[0]
        if kind in self.synthetic_sounds:
            sounds = self.synthetic_sounds[kind]
            samples = np.roll(sounds[rng.integers(len(sounds))], rng.integers(EXAMPLE_SAMPLES))
            if kind == "singing":
                return samples + self._sample_non_speech("music") * self._sample_gain(-14, 3)
            return samples
        min_speed, max_speed = {"songs": (0.75, 1.35), "cries": (0.5, 1.3)}.get(kind, (0.6, 1.6))
        samples, _ = self._sample_window(kind, sample_log_uniform(min_speed, max_speed, rng))
        return samples[::-1].copy() if rng.random() < 0.1 else samples

    def _sample_window(self, kind: str, speed: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples and step labels of a random window of a clip of `kind`, resampled by the factor `speed`.

        A short clip may be repeated, or followed by other clips.
        """
        rng = self.rng
        frame_count = int(EXAMPLE_SAMPLES * speed) // SAMPLES_PER_LABEL + 2
        frames, labels = np.zeros((frame_count, SAMPLES_PER_LABEL), np.float32), np.zeros(frame_count, bool)
        clip, clip_labels = self._sample_clip(kind)
        slack = frame_count - len(clip_labels)
        start = int(rng.integers(min(slack, 0), max(slack, 0) + 1))
        fill_window = rng.random() < 0.65
        repeat_clip = rng.random() < 0.5 and not clip_labels.any()
        if fill_window:
            start = min(start, int(rng.integers(50)))
        while start < frame_count:
            source = slice(max(-start, 0), frame_count - start)
            destination = slice(max(start, 0), start + len(clip_labels))
            frames[destination] = clip.reshape(-1, SAMPLES_PER_LABEL)[source]
            labels[destination] = clip_labels[source]
            if not fill_window:
                break
            start += len(clip_labels) + int(sample_log_uniform(1, 100, rng))
            if not repeat_clip:
                clip, clip_labels = self._sample_clip(kind)
        resampled = soxr.resample(frames.ravel(), RATE * speed, RATE, "QQ" if speed < 1.1 else "LQ")[:EXAMPLE_SAMPLES]
        label_indices = ((np.arange(EXAMPLE_SAMPLES // SAMPLES_PER_LABEL) + 0.5) * speed).astype(int)
        return _normalise_level(resampled), labels[label_indices].reshape(EXAMPLE_STEPS, -1).mean(axis=1)

    def _sample_clip(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples and 10 ms labels of a random clip of `kind`."""
        return self.clips[kind][np.searchsorted(self.clip_cdfs[kind], self.rng.random())]

    def _sample_kind(self, weights: dict[str, float]) -> str:
        """Return a random key of `weights`, with probability proportional to its value."""
        cumulative_weights = np.cumsum(list(weights.values()))
        return list(weights)[np.searchsorted(cumulative_weights, self.rng.random() * sum(weights.values()))]

    def _sample_gain(self, min_db: float, max_db: float) -> float:
        """Return an amplitude factor that is uniform in decibels between `min_db` and `max_db`."""
        return float(decibels_to_amplitude(self.rng.uniform(min_db, max_db)))

    def _sample_room_spectrum(self) -> np.ndarray:
        """Return the spectrum of a random room impulse response with an RT60 of 0.15 to 1.8 s."""
        length = int(RATE * sample_log_uniform(0.15, 1.8, self.rng))
        response = self.rng.standard_normal(length) * decibels_to_amplitude(np.linspace(0, -60, length))
        response *= decibels_to_amplitude(self.rng.uniform(-12, 9)) / np.linalg.norm(response)
        response[0] = 1  # the direct path
        return fft.rfft(response.astype(np.float32), _REVERB_FFT_SIZE)

    def _add_reverberation(self, samples: np.ndarray, probability: float) -> np.ndarray:
        """Convolve `samples` with a random room impulse response, with the given `probability`."""
        if self.rng.random() > probability:
            return samples
        room_spectrum = self.room_spectra[self.rng.integers(len(self.room_spectra))]
        return _normalise_level(fft.irfft(fft.rfft(samples, _REVERB_FFT_SIZE) * room_spectrum)[:EXAMPLE_SAMPLES])

    def _apply_distortion(self, samples: np.ndarray) -> np.ndarray:
        """Peak-normalise `samples`; in 18% of calls, apply clipping, mu-law, low-resolution quantisation or GSM."""
        samples = samples / (np.abs(samples).max() + 1e-9)
        draw = self.rng.random()
        if draw < 0.06:
            return np.tanh(samples * sample_log_uniform(2, 12, self.rng))
        if draw < 0.09:
            return quantise_mu_law(samples * sample_log_uniform(0.03, 1, self.rng))
        if draw < 0.15:  # as in a very quiet recording
            return np.round(samples * sample_log_uniform(15, 300, self.rng))
        if draw < 0.18:
            encoded = io.BytesIO()
            soundfile.write(encoded, samples * 0.5, RATE, "GSM610", format="WAV")
            encoded.seek(0)
            return soundfile.read(encoded, EXAMPLE_SAMPLES, dtype="float32")[0]
        return samples

    def _sample_frequency_response(self) -> np.ndarray:
        """Return a random microphone's power gain in each band, (2 BANDS,), at times with a telephone's band edges."""
        rng = self.rng
        decibels = rng.uniform(0, 7) * sample_piecewise_linear(BANDS, int(rng.integers(2, 10)), rng)
        band = np.arange(BANDS)
        if rng.random() < 0.3:
            decibels -= np.maximum(rng.uniform(2, 10) - band, 0) * rng.uniform(2, 7)
        if rng.random() < 0.3:
            decibels -= np.maximum(band - rng.uniform(45, 62), 0) * rng.uniform(1, 8)
        return np.tile(10 ** (decibels / 10), 2).astype(np.float32)


def _normalise_level(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` so that the loudest quarter of the steps have a mean power of 1."""
    steps = samples.astype(np.float32).reshape(EXAMPLE_STEPS, STEP)
    power = np.sort(np.einsum("ij,ij->i", steps, steps))[-EXAMPLE_STEPS // 4 :].mean() / STEP
    return steps.ravel() / np.sqrt(power + np.float32(1e-20))
