"""Separate the channels that have distinct content from copies, crosstalk and echoes, as the audio arrives.

Channels of one track are compared by their band powers, (steps, bands), which are robust to inversion, small delays
and lossy coding. Where one channel's envelope follows another's, the gain between them predicts its crosstalk, and
what is well above that is distinct. If several channels are distinct, each must also have distinct speech.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby, pairwise, permutations
from typing import NamedTuple

import numpy as np
import soxr

from pylbv.audio.duplicate_speech import find_redundant_channels
from pylbv.audio.source import Track

_STEP_SECONDS = 0.032
_BAND_EDGES = np.linspace(200, 3400, 17)  # Hz
_HISTORY_STEPS = 600  # before a block, that are analysed with it
_DELAYS = np.arange(-16, 17)  # steps; a telephone line's echo takes up to half a second
_MARGIN = 10.0  # times the predicted power
_WEAK_GAIN = 0.1  # in power; of two copies the first is kept, unless its gain is below this
_MIN_SNR = 2.5  # times the lower quartile of each band; stationary noise averages 1.6
_MIN_DISTINCT_STEPS = 14  # loud ones: a word or two, and enough to show whether they follow another channel
_CONFIRMATION_STEPS = 40  # for which short blocks must agree, since the first words may not yet show a copy
_LEAD_IN_SECONDS = 6  # of buffered samples, since a channel is known to be distinct only after its first words
_HANGOVER_STEPS = 4  # kept around a channel's distinct content
_NEIGHBOUR_COUNT = 5  # earlier channels that each is compared with, so all pairs are compared up to 5.1


class Block(NamedTuple):
    start: float  # seconds into the utterance
    channels: dict[int, dict[int, np.ndarray]]  # by channel, then by rate: float32 on the 16-bit scale
    lead_ins: Mapping[int, dict[int, np.ndarray]] = {}  # likewise, the preceding samples of channels that join here


class Splitter:
    """Converts frames to blocks of the distinct channels at `rates`, or of the selected `channel`, unmodified.

    A channel joins at the first block in which it is distinct, and stays; it is zeroed where it only repeats another.
    `tracks` has each channel's track, if there are several. Every block has at least one channel of each track.
    """

    def __init__(
        self, from_rate: float, rates: Collection[int], channel: int | None = None, tracks: Sequence[Track] = ()
    ) -> None:
        self._from_rate, self._rates, self._selected = from_rate, rates, channel
        self._resamplers: dict[int, dict[int, soxr.ResampleStream]] = {}  # of the channels that have joined
        self._frame_count = 0
        starts = [tracks.index(track) for track, _ in groupby(tracks)] or [0]
        self._filters = {first: _CrosstalkFilter(from_rate) for first in starts}  # by each track's first channel

    def push(self, frames: np.ndarray, last: bool = False) -> Block:
        """Return the block for `frames`, which is (frames, channels) of float32 on the 16-bit scale."""
        signals = {}
        if self._selected is not None:
            signals[self._selected] = frames[:, self._selected]
        else:
            for first, stop in pairwise([*self._filters, frames.shape[1]]):
                distinct = self._filters[first].push(frames[:, first:stop])
                signals |= {first + index: samples for index, samples in distinct.items()}
        start, self._frame_count = self._frame_count / self._from_rate, self._frame_count + len(frames)
        blocks, lead_ins = {}, {}
        for channel, samples in signals.items():
            lead_in_length = len(samples) - len(frames)
            if lead_in_length:
                lead_ins[channel] = self._resample_channel(channel, samples[:lead_in_length], last=False)
            blocks[channel] = self._resample_channel(channel, samples[lead_in_length:], last)
        return Block(start, blocks, lead_ins)

    def _resample_channel(self, channel: int, samples: np.ndarray, last: bool) -> dict[int, np.ndarray]:
        if channel not in self._resamplers:
            others = set(self._rates) - {self._from_rate}
            self._resamplers[channel] = {rate: soxr.ResampleStream(self._from_rate, rate, 1) for rate in others}
        streams, samples = self._resamplers[channel], np.ascontiguousarray(samples)
        return {
            rate: streams[rate].resample_chunk(samples, last) if rate in streams else samples for rate in self._rates
        }


class _CrosstalkFilter:
    """The state of the comparison between one track's channels."""

    def __init__(self, rate: float) -> None:
        self._rate, self._step = rate, round(_STEP_SECONDS * rate)
        self._joined: list[int] = []
        self._powers: np.ndarray | None = None  # (channels, steps, bands), of the latest steps
        self._buffer: np.ndarray | None = None  # the latest (frames, channels); those of an incomplete step are last
        self._distinct_steps: np.ndarray | int = 0  # (channels,) consecutive steps for which each has been distinct

    def push(self, frames: np.ndarray) -> dict[int, np.ndarray]:
        """Return the samples of each distinct channel of `frames`. One that joins now starts with its lead-in."""
        if not len(frames) or frames.shape[1] == 1:
            return {channel: frames[:, channel] for channel in self._joined or [0]}
        buffer = frames if self._buffer is None else np.concatenate([self._buffer, frames])  # it starts with a step
        steps, old_steps = len(buffer) // self._step, (len(buffer) - len(frames)) // self._step
        self._buffer = buffer[max(steps - round(_LEAD_IN_SECONDS / _STEP_SECONDS), 0) * self._step :].copy()
        if not steps:
            self._joined = [0]
            return {0: frames[:, 0]}
        if steps > old_steps:
            new = _compute_band_powers(buffer[old_steps * self._step : steps * self._step], self._step, self._rate)
            self._powers = new if self._powers is None else np.hstack([self._powers[:, -_HISTORY_STEPS:], new])
        assert self._powers is not None
        is_distinct, repeats = self._classify_with_speech(self._powers, buffer)
        repeats = np.column_stack([repeats[:, -steps:], repeats[:, -1]])  # an incomplete step follows the last one
        self._distinct_steps = np.where(is_distinct, self._distinct_steps + steps - old_steps, 0)
        if is_distinct.sum() > 1 or old_steps >= _CONFIRMATION_STEPS:
            is_distinct = self._distinct_steps >= _CONFIRMATION_STEPS
        signals = {}
        for channel in sorted({*self._joined, *np.flatnonzero(is_distinct).tolist()}) or [0]:
            first = len(buffer) - len(frames) if channel in self._joined else 0
            signals[channel] = buffer[first:, channel]
            if repeats[channel].any():
                is_muted = np.repeat(repeats[channel], self._step)[first : len(buffer)]
                signals[channel] = np.where(is_muted, np.float32(0), signals[channel])
        self._joined = list(signals)
        return signals

    def _classify_with_speech(self, powers: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Classify as `_classify_channels` does, but count stereo music under one voice as one channel."""
        is_distinct, repeats = _classify_channels(powers)
        candidates = sorted({0, *self._joined, *np.flatnonzero(is_distinct).tolist()})
        candidates = [channel for channel in candidates if powers[channel].any()]
        if len(candidates) > 1:
            speechless, copies = find_redundant_channels(
                frames, self._rate, candidates, _select_pairs(powers, candidates)
            )
            if copies:  # they must not mute their original
                is_distinct, repeats = _classify_channels(
                    powers * ~np.isin(np.arange(len(powers)), copies)[:, None, None]
                )
                repeats[copies] = True
            is_distinct[speechless] = False
        return is_distinct, repeats


def _compute_band_powers(frames: np.ndarray, step: int, rate: float) -> np.ndarray:
    """Return the (channels, steps, bands) powers of `frames`, in windows of `step` samples."""
    steps = frames.T.reshape(frames.shape[1], -1, step) * np.hanning(step).astype(np.float32)
    edges = np.unique(np.minimum(_BAND_EDGES * step / rate, step // 2).astype(int))
    spectra = np.fft.rfft(steps)[..., : edges[-1]]
    return np.add.reduceat(spectra.real**2 + spectra.imag**2, edges[:-1], axis=2, dtype=float)


def _compute_log_deltas(powers: np.ndarray) -> np.ndarray:
    """Return the change in the log of (steps, bands) `powers` at each step, limited to between -1 and 1."""
    return np.tanh(np.diff(np.log(powers), axis=0, prepend=np.log(powers[:1])))


def _select_pairs(powers: np.ndarray, channels: list[int]) -> list[tuple[int, int]]:
    """Return the ordered pairs of `channels` to compare. Their number is linear in that of the channels.

    Each is paired with the earlier channels whose envelopes are most similar, and with the most similar louder one.
    """
    if len(channels) <= _NEIGHBOUR_COUNT + 1:
        return list(permutations(channels, 2))
    levels = powers[channels].mean(axis=(1, 2))
    deltas = np.array([_compute_log_deltas(power + 1e-7 * power.mean()) for power in powers[channels]], np.float32)
    rows = deltas.reshape(len(channels), -1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
    similarities = np.max([rows @ np.roll(rows, delay * powers.shape[2], axis=1).T for delay in _DELAYS], axis=0)
    pairs = set()
    for index, ranking in enumerate(np.argsort(-similarities, kind="stable")):
        for other in [*ranking[ranking < index][:_NEIGHBOUR_COUNT], *ranking[levels[ranking] > levels[index]][:1]]:
            pairs |= {(channels[index], channels[other]), (channels[other], channels[index])}
    return sorted(pairs)


def _classify_channels(powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which channels of `powers` are distinct, and (channels, steps) flags where each only repeats others."""
    totals = powers.sum(axis=2)
    active = np.flatnonzero(totals.any(axis=1)).tolist()
    estimates = {pair: _estimate_crosstalk(powers[pair[0]], powers[pair[1]]) for pair in _select_pairs(powers, active)}
    weak = {pair for pair, estimate in estimates.items() if estimate and estimate[0] < _WEAK_GAIN}
    predicted: dict[int, np.ndarray] = {}
    for (source, target), estimate in estimates.items():
        if estimate and ((source, target) in weak or (source < target and (target, source) not in weak)):
            predicted[target] = predicted.get(target, 0) + estimate[1]
    is_distinct, repeats = totals.any(axis=1), np.zeros(totals.shape, bool)
    for channel in active:
        is_unexplained = totals[channel] > 0
        if channel in predicted:
            excess = np.where(powers[channel] > _MARGIN * predicted[channel], powers[channel], 0).sum(axis=1)
            is_unexplained = excess > 0.7 * totals[channel]
            repeats[channel] = ~_dilate_steps(is_unexplained, _HANGOVER_STEPS, _HANGOVER_STEPS)
        floors = np.quantile(powers[channel], 0.25, axis=0) + 1e-7 * powers[channel].mean()
        is_loud = (powers[channel] / floors).mean(axis=1) > _MIN_SNR
        is_loud &= totals[channel] > np.quantile(totals[channel], 0.95) / 100
        is_distinct[channel] = len(active) == 1 or np.sum(is_unexplained & is_loud) >= _MIN_DISTINCT_STEPS
    return is_distinct, repeats


def _estimate_crosstalk(source: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Return the power gain from `source` to `target`, and an upper bound on the (steps, bands) powers that it adds.

    Return None unless the envelope of `target` follows the loud parts of `source`.
    """
    steps = np.arange(len(source))
    source, target = (powers + 1e-7 * powers.mean() for powers in (source, target))
    step, band = np.nonzero(source >= np.quantile(source, 0.8, axis=0))
    delayed = np.clip(step + _DELAYS[:, None], 0, len(source) - 1)  # (delays, loud cells)
    cause, effects = _compute_log_deltas(source)[step, band], _compute_log_deltas(target)[delayed, band]
    cause, effects = cause - cause.mean(), effects - effects.mean(axis=1, keepdims=True)
    correlations = effects @ cause / (np.linalg.norm(effects, axis=1) * np.linalg.norm(cause) + 1e-9)
    best = int(np.argmax(correlations - 1e-3 * np.abs(_DELAYS)))
    if correlations[best] < min(0.12 + 5 / np.sqrt(len(step)), 0.9):  # chance gives less
        return None
    ratios = target[delayed[best], band] / source[step, band]
    # A low quantile, since the target's distinct content only ever adds to the ratio.
    gains = np.array([np.quantile(ratios[band == index], 0.3) for index in range(source.shape[1])])
    reverberant = _dilate_steps(source[np.clip(steps - _DELAYS[best], 0, len(source) - 1)], 1, 3)
    return float(np.median(gains)), gains * reverberant


def _dilate_steps(values: np.ndarray, before: int, after: int) -> np.ndarray:
    """Return the running maximum of `values`, in which each step extends `before` steps back and `after` forward."""
    steps = np.arange(len(values))
    return np.max([values[np.clip(steps - shift, 0, len(values) - 1)] for shift in range(-before, after + 1)], axis=0)
