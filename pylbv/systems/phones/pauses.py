"""Shorten long pauses, and give all kinds of silence and noise one symbol."""

from collections.abc import Collection, Sequence

import numpy as np

from pylbv.audio.speech import find_frames_above_noise
from pylbv.base.running_sums import compute_centred_sums

PAUSE = "<pause>"
_MARGIN_FRAMES = 10  # frames of 10 ms that stay on each side of speech, so pauses of up to 0.2 s are untouched


def shorten_pauses(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `samples` (at `sample_rate` Hz) with each pause shortened to 0.1 s on each side of speech."""
    frame_length = sample_rate // 100
    frames = samples[: len(samples) // frame_length * frame_length].reshape(-1, frame_length)
    if not frames.any():
        return samples[:0]
    return frames[dilate_speech_mask(find_frames_above_noise(frames.var(axis=1)))].ravel()


def dilate_speech_mask(is_speech: np.ndarray) -> np.ndarray:
    """Return the mask of the frames within `_MARGIN_FRAMES` of one that `is_speech` marks."""
    return compute_centred_sums(is_speech, _MARGIN_FRAMES) > 0


def map_pause_symbols(symbols: Sequence[str], pause_phones: Collection[str]) -> list[str]:
    """Return `symbols` with each of `pause_phones` replaced by `PAUSE`."""
    return [PAUSE if symbol in pause_phones else symbol for symbol in symbols]


def merge_pause_posteriors(
    posteriors: np.ndarray, phones: Sequence[str], pause_phones: Collection[str]
) -> tuple[np.ndarray, list[str]]:
    """Return (T, P, S) `posteriors` and their `phones` with all `pause_phones` summed into one last phone."""
    is_pause = np.array([phone in pause_phones for phone in phones])
    if not is_pause.any():
        return posteriors, list(phones)
    parts = posteriors[:, ~is_pause], posteriors[:, is_pause].sum(axis=1, keepdims=True)
    return np.concatenate(parts, axis=1), [*(phone for phone in phones if phone not in pause_phones), PAUSE]
