"""Sample formats: conversion to float32 on the 16-bit scale, resampling, and the decoders' interface."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pylbv.audio.source import UNKNOWN_FRAMES, Track, UnusableAudioError

FULL_SCALE = 32768.0
BLOCK_SAMPLES = 1 << 20  # 4 MB: a minute at 16 kHz, so most utterances are one block
LIVE_SECONDS = 0.25  # the duration of a live block
_MIN_RATE, _MAX_RATE = 1000, 768_000
_MAX_CHANNELS = 64
_HEADROOM = 8  # times full scale, which floats may reach after mixing or lossy coding
_MAX_AMPLITUDE = 1e6  # times full scale; beyond it, the data is not audio and spectra would overflow


class Decoder(ABC):
    """Base class of the decoders of one recording."""

    rate: int
    channels: int
    frames = UNKNOWN_FRAMES  # unless the exact count is known
    tracks: Sequence[Track] = ()  # of each channel, if the format has tracks
    can_seek = False

    @abstractmethod
    def read_blocks(self, start: int) -> Generator[np.ndarray]:
        """Yield (frames, channels) of int16, or of floats with a full scale of 1. `start` is 0 unless `can_seek`."""

    def open_seekable(self, min_seconds: float) -> Decoder | None:
        """Return a decoder that can seek and knows `frames`, or None. It may be None up to `min_seconds` of audio."""
        return self if self.can_seek else None


def check_rate(rate: float, name: object) -> None:
    """Raise UnusableAudioError about `name` unless `rate`, in Hz, is supported."""
    if not _MIN_RATE <= rate <= _MAX_RATE:
        raise UnusableAudioError(f"{name}: its sample rate is {rate} Hz; give audio of {_MIN_RATE} to {_MAX_RATE} Hz")


def check_channel(channel: int | None, channels: int, name: object) -> None:
    """Raise UnusableAudioError about `name` if `channel` is not among `channels`, or is None and they are too many."""
    if not 0 <= (channel or 0) < channels:
        raise UnusableAudioError(f"{name}: there is no channel {channel}; choose one of its {channels}, counted from 0")
    if channel is None and channels > _MAX_CHANNELS:
        raise UnusableAudioError(
            f"{name}: it has {channels} channels, over the limit of {_MAX_CHANNELS}; select one with --channel"
        )


def scale_to_16_bit(samples: np.ndarray, name: object) -> np.ndarray:
    """Convert `samples` from a full scale of 1, or from int16, to float32 on the 16-bit scale."""
    if samples.dtype == np.int16:
        return samples.astype(np.float32)
    if not np.abs(samples).max(initial=0) < _MAX_AMPLITUDE:
        raise UnusableAudioError(f"{name}: it has NaN, infinite or out-of-range samples; generate the audio again")
    return np.multiply(samples, FULL_SCALE, dtype=np.float32)


def join_blocks(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate `blocks`, without a copy if only one has samples."""
    nonempty = [block for block in blocks if len(block)]
    return nonempty[0] if len(nonempty) == 1 else np.concatenate(blocks)


def infer_scale_from_peak(peak: float) -> float:
    """Return the full scale of the narrowest format that holds `peak`: float, or 16-, 24- or 32-bit integer."""
    return next((scale for scale in (1.0, 2.0**15, 2.0**23, 2.0**31) if peak <= _HEADROOM * scale), 1.0)


def to_frame_matrix(samples: ArrayLike) -> np.ndarray:
    """Return a view of `samples` with shape (frames, channels). Of two axes, the shorter one is the channels."""
    if isinstance(samples, bytes | bytearray | memoryview):
        raise UnusableAudioError("the samples are bytes; give an array, or their raw_format, such as 's16le:16000'")
    array = np.asarray(samples)
    has_valid_shape = array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= _MAX_CHANNELS)
    if not has_valid_shape or array.dtype.kind not in "fiu":
        raise UnusableAudioError(
            f"the samples are {array.dtype} of shape {array.shape}; give numbers, "
            f"of shape (samples,) or (samples, channels) with at most {_MAX_CHANNELS} channels"
        )
    if array.ndim == 1 or not array.size:
        return array.reshape(-1, 1)
    return array if array.shape[0] >= array.shape[1] else array.T


def infer_full_scale(array: np.ndarray) -> float:
    """Return the full scale of `array`, from its peak if it is float or wider than 16 bits, else from its type."""
    if array.dtype.kind == "u" or (array.dtype.kind == "i" and array.itemsize <= 2):
        return 2.0 ** (8 * array.itemsize - 1)
    scale = infer_scale_from_peak(max(float(array.max(initial=0)), -float(array.min(initial=0))))
    return scale if array.dtype.kind == "f" else max(scale, FULL_SCALE)


def convert_to_16_bit_scale(samples: np.ndarray, scale: float) -> np.ndarray:
    """Convert `samples`, whose full scale is `scale`, to zero-centred float32 on the 16-bit scale."""
    return scale_to_16_bit(samples.astype(np.float64) / scale - (samples.dtype.kind == "u"), "the array")
