"""Score a sample of a long recording: evenly spread windows first, and more only while it is uncertain or mixed.

The recording is divided into windows of equal length, which are read in rounds, each as large as all before it. Where
speech is sparse, the rounds continue until enough is found or every window has been read. A window whose language is
rare in the sample is then scored again with its neighbours, since it may stand for minutes of speech.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, pairwise, zip_longest

import numpy as np

from pylbv.audio.channels import Splitter
from pylbv.audio.chunks import Chunk
from pylbv.audio.recording import Recording
from pylbv.audio.samples import check_channel
from pylbv.audio.source import END_OF_RECORDING, Segment, UnusableAudioError
from pylbv.base.threads import parallel_map
from pylbv.data.readers.utterances import Samples, Utterance
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.identification.evidence import Evidence, accumulate_chunk, score_copies, select_speech_channels
from pylbv.recogniser.model.effort import apply_effort
from pylbv.recogniser.model.structure import Model

MAX_UNSAMPLED_SECONDS = 300
WINDOW_SECONDS = 6
_FIRST_ROUND_WINDOWS = 24, 64  # the minimum and maximum
_FIRST_ROUND_STRIDE = 75  # seconds, on average, so that a passage of 3 minutes is seldom missed
_MAX_RARE_WINDOWS, _MAX_RESCORED_WINDOWS = 3, 6  # of one language; of one channel
_MIN_SPEECH, _MIN_UNCERTAIN_SPEECH, _MAX_SPEECH = 60, 150, 300  # seconds, of one channel
_CONFIDENCE_THRESHOLD = 0.9
_MINORITY_MARGIN = 4.0  # nats by which a window must prefer another language to the commonest
_MAX_FRACTION_ERROR = 0.04  # the standard error of a language's fraction of the speech
_CONTEXT_WINDOWS = 3  # on each side
_QUIET_POWER_RATIO = 0.1  # a channel with more of the other's power, and no distinct speech, is no side of a call


@dataclass
class _ChannelSample:
    """What has been read of one channel."""

    total: Evidence
    windows: dict[int, Evidence] = field(default_factory=dict)  # those with speech, by index
    read_count: int = 0  # windows


class _WindowReader:
    """Reads the distinct channels of a recording's windows, or else the requested channel."""

    def __init__(self, model: Model, recording: Recording | Samples, windows: list[Segment], channel: int | None):
        self._model, self._recording, self.windows, self._channel = model, recording, windows, channel
        self.channels = range(recording.channels) if channel is None else [channel]
        tracks = groupby(self.channels, recording.get_track)
        self.track_channels = [list(channels) for _, channels in tracks]
        self._confirmed_channels = {channels[0] for channels in self.track_channels}
        self._powers = np.zeros(recording.channels)

    def has_quiet_channel(self, channels: list[int]) -> bool:
        """Return whether a track with these `channels` may be a call whose other side has not spoken yet."""
        powers = self._powers[channels]
        return len(channels) == 2 and bool(powers.min() < _QUIET_POWER_RATIO * powers.max())

    def read_chunks(self, indices: list[int], channels: set[int]) -> Iterator[tuple[int, Chunk]]:
        """Yield the index and the chunk of each of `channels` that is distinct in the windows at `indices`."""
        for index in indices:
            signals = self._read_channels(self.windows[index])
            if signals.keys() - self._confirmed_channels:  # one window is too short to prove that it is no copy
                self._confirmed_channels |= self._read_channels(self._join_windows(index, _CONTEXT_WINDOWS)).keys()
            for channel in sorted(signals.keys() & self._confirmed_channels & channels):
                yield index, Chunk(channel, signals[channel], self._model.detector_rate)

    def read_context(self, index: int, channel: int) -> Chunk | None:
        """Return `channel` over the window at `index` and its two neighbours, if it is distinct there."""
        signal = self._read_channels(self._join_windows(index, 1)).get(channel)
        return Chunk(channel, signal, self._model.detector_rate) if signal else None

    def _join_windows(self, index: int, radius: int) -> Segment:
        """Return the span of the window at `index` and of up to `radius` more on each side."""
        context = self.windows[max(index - radius, 0) : index + radius + 1]
        return context[0]._replace(end=context[-1].end)

    def _read_channels(self, segment: Segment) -> dict[int, dict[int, np.ndarray]]:
        """Return the samples of `segment` by channel and sample rate, and add to each channel's total power."""
        frames = np.concatenate([np.empty((0, len(self._powers)), np.float32), *self._recording.read_frames(segment)])
        self._powers += np.einsum("tc,tc->c", frames, frames)
        splitter = Splitter(self._recording.rate, self._model.rates, self._channel, self._recording.tracks)
        return splitter.push(frames, last=True).channels


def sample_recording(model: Model, utterance: Utterance, recording: Recording | Samples) -> list[Evidence]:
    """Return the rows of `utterance` with their sampled windows as segments, or none if it must be read in full.

    It must if it is short, if `recording` cannot seek or is damaged, or if `model` has only the cepstral front end,
    which is cheap and needs all the speech.
    """
    span = utterance.segment or Segment(utterance.name)
    if model.is_cepstral or (span.end != END_OF_RECORDING and span.end - span.start <= MAX_UNSAMPLED_SECONDS):
        return []
    try:
        seekable = recording if isinstance(recording, Samples) else recording.open_seekable(MAX_UNSAMPLED_SECONDS)
        if not seekable or seekable.duration - span.start <= MAX_UNSAMPLED_SECONDS:
            return []
        check_channel(utterance.channel, seekable.channels, utterance.name)
        seconds = span.resolve_end(seekable.duration, seekable.channels) - span.start
        edges = (span.start + np.linspace(0, seconds, round(seconds / WINDOW_SECONDS) + 1)).tolist()
        windows = [span._replace(start=start, end=end) for start, end in pairwise(edges)]
        reader = _WindowReader(model, seekable, windows, utterance.channel)
        samples = _sample_in_rounds(model, reader, utterance.split_channels)
        for sample in samples:
            _rescore_rare_windows(model, reader, sample)
    except UnusableAudioError:  # reading it in order reports the damage, if there is any
        return []
    for sample in samples:
        fraction, total = sample.read_count / len(windows), sample.total
        total.seconds, total.skipped_seconds = seconds, (1 - fraction) * seconds
        total.frame_count = round(total.frame_count / fraction)
        total.segments = [window for _, window in sorted(sample.windows.items())]
    return select_speech_channels(sample.total for sample in samples)[: None if utterance.split_channels else 1]


def shuffle_evenly(indices: Sequence[int], generator: np.random.Generator) -> list[int]:
    """Order `indices` so that every prefix is spread over all of them, randomly enough to follow no periodic turns."""
    if len(indices) < 2:
        return list(indices)
    middle = (len(indices) + int(generator.integers(2))) // 2
    halves = [shuffle_evenly(half, generator) for half in (indices[:middle], indices[middle:])]
    generator.shuffle(halves)
    return [index for index in chain(*zip_longest(*halves)) if index is not None]


def _sample_in_rounds(model: Model, reader: _WindowReader, all_channels: bool) -> list[_ChannelSample]:
    """Read windows until the first channel with speech, or `all_channels`, have enough of them."""
    order, read_count = shuffle_evenly(range(len(reader.windows)), np.random.default_rng(0)), 0
    samples = {channel: _ChannelSample(Evidence(channel)) for channel in reader.channels}
    active = set(samples)
    first_count = int(np.clip(len(order) * WINDOW_SECONDS / _FIRST_ROUND_STRIDE, *_FIRST_ROUND_WINDOWS))
    while active and read_count < len(order):
        indices = sorted(order[read_count : max(2 * read_count, first_count)])
        # Loading a larger encoder costs more than the first round, so those start with the second.
        accumulate = partial(_accumulate_window, model if read_count else apply_effort(model, "fast"))
        for index, window in parallel_map(accumulate, reader.read_chunks(indices, active)):
            if window.frame_count:
                samples[window.channel].total.add(window)
                samples[window.channel].windows[index] = window
        read_count += len(indices)
        for channel in active:
            samples[channel].read_count = read_count
        active = {channel for channel in active if not _is_sufficient(model, samples[channel])}
        for channels in reader.track_channels if all_channels else [list(samples)]:
            with_speech = [channel for channel in channels if samples[channel].windows]
            if with_speech and not (all_channels and reader.has_quiet_channel(channels)):
                active -= set(channels).difference(with_speech if all_channels else with_speech[:1])
    return list(samples.values())


def _accumulate_window(model: Model, indexed_chunk: tuple[int, Chunk]) -> tuple[int, Evidence]:
    """Return the index in `indexed_chunk`, and its chunk's evidence under `model`."""
    index, chunk = indexed_chunk
    return index, accumulate_chunk(model, chunk)


def _is_sufficient(model: Model, sample: _ChannelSample) -> bool:
    """Return whether `sample` has enough speech for a confident language, or for precise fractions of several."""
    speech_seconds = sample.total.frame_count * model.frame_seconds
    if not _MIN_SPEECH <= speech_seconds < _MAX_SPEECH:
        return speech_seconds >= _MAX_SPEECH
    total, *windows = score_copies(model, [sample.total, *(window for _, window in sorted(sample.windows.items()))])
    is_confident = compute_log_posteriors(total.log_likelihoods[None]).max() >= np.log(_CONFIDENCE_THRESHOLD)
    error = _estimate_fraction_error(np.array([window.log_likelihoods for window in windows]))
    is_long_enough = (is_confident and not total.is_out_of_set) or speech_seconds >= _MIN_UNCERTAIN_SPEECH
    return bool(error <= _MAX_FRACTION_ERROR and is_long_enough)


def _estimate_fraction_error(log_likelihoods: np.ndarray) -> float:
    """Return the largest standard error of a language's fraction, from (windows, languages) `log_likelihoods`.

    In an even sample it comes only from the changes between neighbours in time, so a few long turns need few windows.
    """
    labels, _ = _label_windows(log_likelihoods)
    change_counts = np.abs(np.diff(np.eye(log_likelihoods.shape[1])[labels], axis=0)).sum(axis=0)
    return float(np.sqrt(change_counts.max() / 2) / len(labels))


def _label_windows(log_likelihoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's language in `log_likelihoods`, and its margin over the commonest, which is the default."""
    best = log_likelihoods.argmax(axis=1)
    commonest = np.bincount(best).argmax()
    margins = log_likelihoods.max(axis=1) - log_likelihoods[:, commonest]
    return np.where(margins > _MINORITY_MARGIN, best, commonest), margins


def _rescore_rare_windows(model: Model, reader: _WindowReader, sample: _ChannelSample) -> None:
    """Give the windows of `sample` that suggest a rare language the statistics of a longer span, by every encoder.

    They keep their weights, and the total is unchanged, so the sample stays unbiased.
    """
    if len(sample.windows) <= 2 * _MAX_RARE_WINDOWS:
        return
    indices, windows = list(sample.windows), list(sample.windows.values())
    labels, margins = _label_windows(np.array([item.log_likelihoods for item in score_copies(model, windows)]))
    is_rare = (margins > _MINORITY_MARGIN) & (np.bincount(labels)[labels] <= _MAX_RARE_WINDOWS)
    for row in sorted(np.flatnonzero(is_rare), key=lambda row: -margins[row])[:_MAX_RESCORED_WINDOWS]:
        chunk = reader.read_context(indices[row], sample.total.channel)
        if chunk:
            windows[row].statistics = accumulate_chunk(model, chunk).statistics or windows[row].statistics
