"""BUT's split-temporal-context phone recogniser (Schwarz et al., 2006), from 8 kHz samples to state posteriors.

T frames, 15 mel bands, 16 frames of context on each side, 11 DCT coefficients a band, P phones of three states.
One network takes the left context and one the right; a third merges their log outputs.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pylbv.systems.features.mfcc import build_mel_filterbank

SAMPLE_RATE = 8000
BAND_COUNT = 15
CONTEXT_FRAMES = 16
STATES_PER_PHONE = 3
_FRAME_SAMPLES, _SHIFT_SAMPLES, _DFT_SIZE = 200, 80, 256
_BLOCK_FRAMES = 128  # keeps a hidden layer in the cache


@dataclass(frozen=True, eq=False)
class Mlp:
    """A multilayer perceptron with I normalised inputs, H sigmoid hidden units and O softmax outputs."""

    hidden_weights: np.ndarray  # (H, I)
    output_weights: np.ndarray  # (O, H)
    hidden_biases: np.ndarray
    output_biases: np.ndarray
    input_mean: np.ndarray
    input_scale: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (T, O) posteriors for (T, I) `inputs`."""
        hidden = ((inputs - self.input_mean) * self.input_scale) @ self.hidden_weights.T
        hidden = _approximate_exp(np.subtract(-self.hidden_biases, hidden, out=hidden))
        hidden += 1
        outputs = np.reciprocal(hidden, out=hidden) @ self.output_weights.T + self.output_biases
        outputs = _approximate_exp(outputs - outputs.max(axis=1, keepdims=True))
        return outputs / outputs.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class LcrcModel:
    """A left-context, right-context (LC-RC) recogniser: its phones, context windows and three networks."""

    phones: tuple[str, ...]
    windows: np.ndarray  # (2, 16): left, right
    left: Mlp
    right: Mlp
    merger: Mlp

    def compute_posteriors(self, samples: np.ndarray) -> np.ndarray:
        """Return the (T, P, 3) state posteriors of 8 kHz `samples`. The last, unnamed outputs are dropped."""
        bands = compute_log_mel_energies(samples)
        centred = bands - bands.mean(axis=0, dtype=np.float64).astype(np.float32)
        padded = np.pad(centred, ((CONTEXT_FRAMES - 1,) * 2, (0, 0)), "edge")
        contexts = sliding_window_view(padded, CONTEXT_FRAMES, axis=0)
        orders = np.arange(len(self.left.input_mean) // BAND_COUNT)
        angles = np.pi / CONTEXT_FRAMES * np.outer(np.arange(CONTEXT_FRAMES) + 0.5, orders)
        dct = np.sqrt(2 / CONTEXT_FRAMES) * np.cos(angles)
        left_transform, right_transform = (self.windows[:, :, None] * dct).astype(np.float32)
        posteriors = np.empty((len(bands), len(self.phones) * STATES_PER_PHONE), np.float32)
        for start in range(0, len(bands), _BLOCK_FRAMES):
            block = slice(start, min(start + _BLOCK_FRAMES, len(bands)))
            context_outputs = [
                network((frames.reshape(-1, CONTEXT_FRAMES) @ transform).reshape(len(frames), -1))
                for network, frames, transform in (
                    (self.left, contexts[block], left_transform),
                    (self.right, contexts[CONTEXT_FRAMES - 1 :][block], right_transform),
                )
            ]
            posteriors[block] = self.merger(np.log(np.hstack(context_outputs)))[:, : posteriors.shape[1]]
        return posteriors.reshape(len(bands), -1, STATES_PER_PHONE)


def compute_log_mel_energies(samples: np.ndarray) -> np.ndarray:
    """Return the (T, 15) log mel energies of 16-bit-scale `samples`. Digital silence gives 0, as in BUT's training."""
    if len(samples) < _FRAME_SAMPLES:
        return np.empty((0, BAND_COUNT), np.float32)
    spectrum, filters = _build_transforms()
    frames = sliding_window_view(np.asarray(samples, np.float32), _FRAME_SAMPLES)[::_SHIFT_SAMPLES]
    blocks = np.split(frames, range(_BLOCK_FRAMES, len(frames), _BLOCK_FRAMES))
    energies = np.vstack([np.square(block.copy() @ spectrum) @ filters for block in blocks])
    return np.log(np.where(energies > 0, energies, np.float32(1)))


@cache
def _build_transforms() -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices from a frame to its DFT's real and imaginary parts, and from their squares to the bands."""
    bins = np.arange(3, _DFT_SIZE // 2)
    dft = np.fft.rfft(np.diag(np.hamming(_FRAME_SAMPLES)), _DFT_SIZE)[:, bins]
    filters = build_mel_filterbank(bins * SAMPLE_RATE / _DFT_SIZE, 64, SAMPLE_RATE / 2, BAND_COUNT)
    return np.hstack([dft.real, dft.imag]).astype(np.float32), np.vstack([filters, filters]).astype(np.float32)


def _approximate_exp(values: np.ndarray) -> np.ndarray:
    """Return Schraudolph's (1999) approximation of exp(`values`), which BUT's program uses, overwriting `values`.

    The argument is written into a float's exponent. The error is up to 4%, and the exact function would change some of
    the phones.
    """
    np.clip(values, -80, 80, out=values)
    values *= 2**23 / np.log(2).item()
    bits = values.astype(np.int32)
    bits += (127 << 23) - 8 * 60801
    return bits.view(np.float32)
