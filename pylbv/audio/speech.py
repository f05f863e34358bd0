"""Voice activity detection (VAD). Samples are on the 16-bit scale.

The learned detector gives a speech mask, with one flag for each step of 40 ms. `extract_speech` passes only the masked
speech to the front ends, at a fixed level. Each front end then drops the remaining pauses by its energy rule. Under
`--vad energy` only those rules apply, and models of format 1 add `remove_loud_non_speech`.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import soxr

from pylbv.audio import speech_network
from pylbv.audio.options import VadOptions
from pylbv.base.running_sums import compute_centred_sums

VAD_RATE = speech_network.RATE
STEP_SECONDS = speech_network.STEP / speech_network.RATE
_MAX_PAUSE_STEPS = 12  # half a second: shorter pauses are part of the speech's rhythm
_EDGE_STEPS = 2
_MIN_WORD_STEPS, _MAX_WORD_STEPS, _WORD_SMOOTHING_STEPS = 4, 40, 3
_MAX_CLOSURE_STEPS = 5  # the silence of a stop consonant
_BURST_CONTEXT = 25  # steps on each side, that give the peak and the noise floor
_BURST_RANGE, _MIN_BURST_SNR = 1000, 2  # power ratios, below that peak and above that floor
_MIN_BURST_CONTRAST = 20  # in power, over the adjacent pauses; the notes of music have less
_MIN_NON_SPEECH_STEPS = 125  # five seconds
_MIN_BEEP_STEPS = 4
_MIN_BEEP_LEVEL = 3  # times the level of the loudest speech
_SPEECH_LEVEL = 3000.0  # the standard deviation of the louder speech frames, 21 dB below full scale
_LEVEL_QUANTILE = 0.8
_SILENCE_LEVEL = 1e-3  # times the speech level. The logarithms of fainter frames would dominate the features nearby


def detect_speech(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the speech mask of `samples`: one flag for each step, including a last, shorter one.

    Isolated words are sought only if there is no other speech, beside which they would add little evidence.
    """
    if sample_rate != VAD_RATE and len(samples):
        samples = soxr.resample(samples, sample_rate, VAD_RATE, "LQ")
    mask = speech_network.find_speech(samples)
    if mask.any() or not len(mask):
        return mask
    for start, stop in _find_bursts(speech_network.compute_band_powers(samples).sum(axis=1)):
        # The network takes many words amid silence for other sounds, but recognises them once they are cut out.
        burst = samples[start * speech_network.STEP : stop * speech_network.STEP]
        probabilities = speech_network.compute_speech_probabilities(burst)
        if speech_network.threshold_probabilities(probabilities, _WORD_SMOOTHING_STEPS).any():
            mask[max(start - 1, 0) : stop + 1] = True
    return mask


def _find_bursts(powers: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the start and stop step of each sound that is as short as a word, and whose `powers` stand out."""
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(powers, _BURST_CONTEXT, "edge"), 2 * _BURST_CONTEXT + 1)
    is_loud = (powers > nearby.max(axis=1) / _BURST_RANGE) & (powers > _MIN_BURST_SNR * nearby.min(axis=1))
    is_loud = fill_short_pauses(is_loud, _MAX_CLOSURE_STEPS)
    for start, stop in find_runs(is_loud):
        if is_loud[start] and _MIN_WORD_STEPS <= stop - start <= _MAX_WORD_STEPS:
            pauses = np.append(powers[max(start - _BURST_CONTEXT, 0) : start], powers[stop : stop + _BURST_CONTEXT])
            if powers[start:stop].max() > _MIN_BURST_CONTRAST * pauses.max(initial=0):
                yield start, stop


def detect_signal(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the mask for `--vad none`: every step of `samples` but those of digital silence."""
    starts = np.arange(0, len(samples), STEP_SECONDS * sample_rate).astype(int)
    return np.maximum.reduceat(samples, starts) > np.minimum.reduceat(samples, starts)


def extract_speech(samples: np.ndarray, sample_rate: int, mask: np.ndarray) -> np.ndarray:
    """Concatenate the `samples` that `mask` marks and their short pauses, normalised to a fixed level."""
    if not mask.any():
        return samples[:0]
    width = sample_rate // 100
    frames = samples[: len(samples) // width * width].reshape(-1, width)
    frame_seconds = (np.arange(len(frames)) + 0.5) * width / sample_rate
    frame_steps = np.minimum((frame_seconds / STEP_SECONDS).astype(int), len(mask) - 1)
    is_speech = mask[frame_steps]
    if not is_speech.any():
        return samples[:0]
    centred = frames - np.einsum("tw->t", frames)[:, None] / width  # std() takes twice as long on such short rows
    levels = np.sqrt(np.einsum("tw,tw->t", centred, centred) / width)
    ranked = np.sort(levels[is_speech])  # np.quantile has a large fixed cost
    speech_level = max(float(np.interp(_LEVEL_QUANTILE * (len(ranked) - 1), np.arange(len(ranked)), ranked)), 1e-10)
    # In a pause or at the edge of speech, a frame that is much louder than the speech is a beep, a bang or music.
    is_interior = (compute_centred_sums(~mask, _EDGE_STEPS) == 0)[frame_steps]
    is_quiet_edge = fill_short_pauses(mask, _MAX_PAUSE_STEPS)[frame_steps] & (levels < 2 * speech_level)
    is_selected = (is_interior | is_quiet_edge) & (levels > _SILENCE_LEVEL * speech_level)
    speech = frames.compress(is_selected, axis=0).ravel()
    if len(speech):
        speech -= speech.mean()
        speech *= np.float32(_SPEECH_LEVEL / speech_level)
    return speech


def remove_loud_non_speech(samples: np.ndarray, sample_rate: int, mask: np.ndarray) -> np.ndarray:
    """Return `samples` without the music and beeps outside `mask`, or no samples if it marks no speech.

    The energy VAD of a format 1 model would take those for speech. Other audio is unchanged, and so are its scores.
    """
    width = round(STEP_SECONDS * sample_rate)
    speech = samples[: len(mask) * width][mask.repeat(width)[: len(samples)]]
    if not len(speech):
        return speech
    is_kept, quiet_level = np.ones(len(samples), bool), 0.1 * speech.std()
    for start, stop in find_runs(mask):
        if not mask[start] and stop - start >= _MIN_NON_SPEECH_STEPS:
            span = slice(start * width, stop * width)
            is_kept[span] = samples[span].std() < quiet_level
    levels = np.pad(samples, (0, 2 * width))[: len(mask) * width].reshape(-1, width).std(axis=1)
    is_beep = ~mask & (levels > _MIN_BEEP_LEVEL * np.percentile(levels[mask], 95))
    for start, stop in find_runs(is_beep):
        if is_beep[start] and stop - start >= _MIN_BEEP_STEPS:
            is_kept[max(start - 1, 0) * width : (stop + 1) * width] = False
    return samples[is_kept]


def find_runs(values: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the start and stop index of each run of equal `values`."""
    boundaries = (np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()
    return pairwise([0, *boundaries, len(values)] if len(values) else [])


def fill_short_pauses(mask: np.ndarray, max_pause: int) -> np.ndarray:
    """Return a copy of `mask` in which interior pauses of at most `max_pause` flags count as speech."""
    filled = mask.copy()
    for start, stop in find_runs(mask):
        if stop - start <= max_pause and start > 0 and stop < len(mask):
            filled[start:stop] = True
    return filled


def apply_energy_vad(log_energy: np.ndarray, options: VadOptions) -> np.ndarray:
    """Return the (T,) flags of Kaldi's energy VAD with `options`, from each frame's unnormalised `log_energy`."""
    mean = log_energy.mean(dtype=np.float64) if len(log_energy) else 0
    is_loud = log_energy > options.vad_energy_threshold + options.vad_energy_mean_scale * mean
    loud_counts = compute_centred_sums(is_loud, options.vad_frames_context)
    context_sizes = compute_centred_sums(np.ones_like(is_loud), options.vad_frames_context)
    return loud_counts >= options.vad_proportion_threshold * context_sizes


def find_frames_above_noise(power: np.ndarray) -> np.ndarray:
    """Flag the frames whose `power` is within 30 dB of the peak and above any noise floor, for the phone decoders."""
    levels = 10 * np.log10(compute_centred_sums(power, 1) + 1e-3)
    floor, peak = np.percentile(levels, [5, 97])
    return levels > max(peak - 30, min(floor + 6.5, peak - 11))


def find_frames_near_peak(power: np.ndarray) -> np.ndarray:
    """Flag the frames whose `power` is within 25 dB of the peak and above quantisation noise, for the encoders."""
    peak = np.sort(power)[-10 - len(power) // 500 :][0]  # not the loudest frames, which may be clicks
    return power > max(10**-2.5 * peak, 1.0)
