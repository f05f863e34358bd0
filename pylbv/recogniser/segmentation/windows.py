"""Cut speech into windows at its pauses, since that is where languages change. Times are counted in ticks."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pylbv.audio.chunks import Chunk
from pylbv.audio.speech import STEP_SECONDS, fill_short_pauses, find_runs
from pylbv.recogniser.model.structure import Model

TICK_SECONDS = 0.1  # turns start and end on ticks
_MAX_PAUSE_TICKS = 15  # a longer pause ends even a window of one word
_SPLITTING_PAUSE = 0.1  # times the maximum window length
_CENTRING_WEIGHT = 0.7  # full centring would make two similar windows opposite, if there were no others
_CUT_COST, _PAUSE_CREDIT = 21.0, 3.75  # in ticks of squared distance; the credit is for each nat of a pause's length


class TickSpan(NamedTuple):
    start: int
    stop: int

    def slice_chunk(self, chunk: Chunk) -> Chunk:
        """Return this span of `chunk`, with a margin of one tick on each side."""
        return chunk.slice_seconds(max(self.start - 1, 0) * TICK_SECONDS, (self.stop + 1) * TICK_SECONDS)


@dataclass(frozen=True, eq=False)
class WindowSplitter:
    speech: np.ndarray  # (ticks,) flags
    cut_scores: np.ndarray  # (ticks,) for a cut at each one's start: a pause's length, or under 1 within speech
    min_length: int  # of a window

    @classmethod
    def from_chunk(cls, model: Model, chunk: Chunk, min_seconds: float) -> Self:
        """Find the speech and pauses of `chunk` by the detector of `model`, for windows of at least `min_seconds`."""
        rate = model.cepstral.rate
        samples, width = chunk.samples[rate], round(TICK_SECONDS * rate)
        if model.vad == "energy":
            flags, step_seconds = model.cepstral.detect_voiced_frames(samples), model.frame_seconds
        else:
            flags, step_seconds = chunk.compute_mask(model.vad), STEP_SECONDS
        tick_count = math.ceil(len(samples) / rate / TICK_SECONDS - 1e-6)
        speech_ticks = ((np.flatnonzero(flags) + 0.5) * step_seconds / TICK_SECONDS).astype(int)
        speech = np.isin(np.arange(tick_count), speech_ticks)
        padded = np.pad(samples, (width, 2 * width + tick_count))[: (tick_count + 1) * width]
        levels = padded.reshape(-1, width).std(axis=1)
        cut_scores = 1 / (2 + np.sqrt(levels[:-1] * levels[1:]))
        for start, stop in find_runs(speech):
            if not speech[start]:
                cut_scores[(start + stop) // 2] = stop - start
        return cls(speech, cut_scores, round(min_seconds / TICK_SECONDS))

    def split_speech(self, max_length: int) -> list[TickSpan]:
        """Return sorted windows of at most `max_length` ticks that hold all the speech, and start and end with it."""
        phrases = fill_short_pauses(self.speech, _MAX_PAUSE_TICKS)
        pending, windows = [TickSpan(start, stop) for start, stop in find_runs(phrases) if phrases[start]], []
        while pending:
            window = pending.pop()
            halves = self.split_window(window)
            is_too_long = window.stop - window.start > max_length
            if len(halves) > 1 and (is_too_long or halves[1].start - halves[0].stop >= _SPLITTING_PAUSE * max_length):
                pending += halves
            else:
                windows.append(window)
        return sorted(windows)

    def split_window(self, window: TickSpan) -> list[TickSpan]:
        """Cut `window` in two at its longest pause or else its quietest tick, unless it is too short."""
        first, last = window.start + self.min_length, window.stop - self.min_length
        if first > last:
            return [window]
        cut = first + int(self.cut_scores[first : last + 1].argmax())
        before, after = self.speech[window.start : cut][::-1], self.speech[cut : window.stop]
        return [TickSpan(window.start, cut - int(before.argmax())), TickSpan(cut + int(after.argmax()), window.stop)]


def group_similar_windows(windows: np.ndarray, log_likelihoods: np.ndarray, max_length: int) -> list[int]:
    """Return the edges, from 0 to n, of runs of the (n, 2) `windows` that are alike and at most `max_length` ticks.

    The pattern of a window's (n, K) `log_likelihoods` follows its language and voice even where the top score is wrong.
    Dynamic programming minimises the patterns' squared distances from their runs' means, plus a cost for each cut.
    """
    lengths = windows[:, 1] - windows[:, 0]
    patterns = log_likelihoods - _CENTRING_WEIGHT * np.average(log_likelihoods, axis=0, weights=lengths)
    patterns /= np.maximum(np.linalg.norm(patterns, axis=1, keepdims=True), 1e-9)
    sums = np.cumulative_sum(lengths[:, None] * patterns, axis=0, include_initial=True)
    total_lengths = np.cumulative_sum(lengths, include_initial=True)
    pauses = np.append(0, windows[1:, 0] - windows[:-1, 1]).clip(max=_MAX_PAUSE_TICKS)
    cut_costs = _CUT_COST - _PAUSE_CREDIT * np.log1p(pauses)
    scores, run_starts = np.zeros(len(windows) + 1), [0]
    for stop, (_, end) in enumerate(windows, 1):
        starts = np.arange(min(np.searchsorted(windows[:, 0], end - max_length), stop - 1), stop)
        explained = ((sums[stop] - sums[starts]) ** 2).sum(axis=1) / (total_lengths[stop] - total_lengths[starts])
        candidates = scores[starts] + explained - cut_costs[starts]
        scores[stop] = candidates.max()
        run_starts.append(int(starts[candidates.argmax()]))
    edges = [len(windows)]
    while edges[-1]:
        edges.append(run_starts[edges[-1]])
    return edges[::-1]
