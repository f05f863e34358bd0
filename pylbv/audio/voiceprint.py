"""Two cheap fingerprints of a few seconds of audio: one of the voice and microphone, one of the recording itself."""

import numpy as np
from scipy.fft import rfft

RATE = 8000

_WINDOW, _SHIFT = 512, 160  # samples: long enough to resolve a low voice's harmonics
_HANN = np.hanning(_WINDOW).astype(np.float32)
_MELS = np.linspace(np.log(700 + 60), np.log(700 + 3700), 33)
_BAND_EDGES = np.round((np.exp(_MELS) - 700) * _WINDOW / RATE).astype(int)
_DCT_MATRIX = np.cos(np.pi / 32 * np.outer(np.arange(32) + 0.5, np.arange(32)))  # from bands to cepstra
_SPEECH_RANGE_NATS = 4.0  # below the loudest frames
_CHUNK_COUNT = 16
_PITCH_BINS = slice(1, 25)  # up to 375 Hz


def compute_fingerprints(samples: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the voiceprint and the contour of `samples`, on the 16-bit scale; empty for silence or under 0.5 s."""
    if len(samples) < RATE // 2 or not np.ptp(samples):
        return ()
    frames = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW)[::_SHIFT]
    power = np.abs(rfft(frames * _HANN)) ** 2 + 100  # about the quantisation noise
    return _compute_voiceprint(power), _compute_contour(power)


def _compute_voiceprint(power: np.ndarray) -> np.ndarray:
    """Return the long-term spectra of the speech and of the pauses in `power` (frames, bins)."""
    bands = np.log(np.add.reduceat(power[:, : _BAND_EDGES[-1]], _BAND_EDGES[:-1], axis=1))
    energy = np.log(power.sum(axis=1))
    quiet, loudest = np.percentile(energy, [15, 95])
    is_loud, is_quiet = energy > loudest - _SPEECH_RANGE_NATS, energy <= quiet
    cepstra, pitch = bands[is_loud] @ _DCT_MATRIX, np.log(power[is_loud]).mean(axis=0)
    pauses = (bands[is_quiet].mean(axis=0) - bands[is_loud].mean()) @ _DCT_MATRIX[:, :12]
    log_deviations = np.log(cepstra[:, :24].std(axis=0) + 0.2)
    return np.concatenate([cepstra.mean(axis=0), log_deviations, pauses, pitch[_PITCH_BINS] - pitch.mean()])


def _compute_contour(power: np.ndarray) -> np.ndarray:
    """Return a low-resolution spectrogram of `power` as a unit vector, nearly invariant to gain, rate and codec."""
    bands = np.add.reduceat(power[:, : _BAND_EDGES[-1]], _BAND_EDGES[:-1:4], axis=1)
    sizes = len(bands) // _CHUNK_COUNT + (np.arange(_CHUNK_COUNT) < len(bands) % _CHUNK_COUNT)  # in frames
    cells = np.add.reduceat(bands, np.cumsum(sizes) - sizes) / sizes[:, None].astype(bands.dtype)
    cells = np.log(cells + 0.01 * cells.mean(axis=0))  # codecs differ most where it is quiet
    cells -= cells.mean(axis=0)
    cells -= cells.mean(axis=1, keepdims=True)
    return cells.ravel() / max(np.linalg.norm(cells), 1e-6)
