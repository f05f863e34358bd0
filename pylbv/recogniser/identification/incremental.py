"""Score audio that is still arriving, in constant memory, and encode each second of a long stream about once.

A channel is a sequence of committed segments, kept as statistics, and a tail, kept as samples. An encoder cannot extend
a window, so each update encodes the whole tail again. Updates are therefore spaced in proportion to the speech so far.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from pylbv.audio.channels import Block
from pylbv.audio.chunks import Chunk, ChunkBuffer
from pylbv.recogniser.identification.evidence import (
    Evidence,
    accumulate_chunk,
    score_statistics,
    select_speech_channels,
)
from pylbv.recogniser.model.structure import Model

_COMMIT_SECONDS = 10  # the usual length of a segment, and the maximum age of a result while speech continues
_MAX_SEGMENTS = 360  # the fractions of a mixed stream's languages are those of its last 30 to 60 minutes of speech
# An update needs this much new audio and new speech, as fractions of the speech in the previous update.
_MIN_NEW_AUDIO, _MIN_NEW_SPEECH = 0.4, 0.1
_FIRST_LOOK_SECONDS = 1.0  # of speech


class ChannelScorer:
    """The segments, the tail and the latest scores of one channel, whose samples begin at `start` seconds."""

    def __init__(self, model: Model, channel: int, start: float) -> None:
        self._model, self._channel = model, channel
        self._buffer = ChunkBuffer(model.rates, model.detector_rate, _COMMIT_SECONDS)
        self._committed = Evidence(channel)
        self._segments: deque[Evidence] = deque(maxlen=_MAX_SEGMENTS)
        self._start, self._sample_counts = start, dict.fromkeys(model.rates, 0)
        self._tail: Chunk | None = None  # cached with its speech mask, until more samples arrive
        self._latest: Evidence | None = None
        self._last_look: Evidence | None = None

    @property
    def seconds(self) -> float:
        """The stream's duration, at the sample rate that resampling delays least."""
        return self._start + max(count / rate for rate, count in self._sample_counts.items())

    def push(self, signal: dict[int, np.ndarray]) -> None:
        """Append `signal`, which has the samples at each rate, and commit each segment that it completes."""
        self._tail = None
        for rate, samples in signal.items():
            self._sample_counts[rate] += len(samples)
        for (chunk,) in self._buffer.push(Block(0, {self._channel: signal})):
            self._commit_segment(accumulate_chunk(self._model, chunk))

    def score_audio(self, flush: bool) -> Evidence:
        """Return the scores of all the audio or, without `flush`, the latest ones until an update is due."""
        latest = self._latest
        if latest is None or (self.seconds > latest.seconds and (flush or self._is_update_due(latest))):
            latest = self._latest = self._compute_scores()
        return replace(latest, seconds=self.seconds, skipped_seconds=self.seconds - latest.seconds)

    def score_next_look(self) -> Evidence | None:
        """Return the scores of all the audio if a sequential test's next look is due, and otherwise None."""
        is_due = self._has_new_evidence(self._last_look) if self._last_look else self.is_testable()
        if not is_due:
            return None
        self._last_look = self.score_audio(flush=True)
        return self._last_look

    def is_testable(self) -> bool:
        """Return whether the channel has had enough speech for a first look."""
        if self._last_look:
            return True
        return self.count_voiced_frames() * self._model.frame_seconds >= _FIRST_LOOK_SECONDS

    def count_voiced_frames(self) -> int:
        """Return the channel's voiced frame count, without running an encoder."""
        cepstral = self._model.cepstral
        speech = self._get_tail().select_speech(cepstral.rate, self._model.vad)
        return self._committed.frame_count + int(cepstral.detect_voiced_frames(speech).sum())

    def _is_update_due(self, previous: Evidence) -> bool:
        if self._model.is_cepstral or not previous.frame_count or self._has_new_evidence(previous):
            return True
        return self.seconds - previous.seconds >= _COMMIT_SECONDS

    def _has_new_evidence(self, previous: Evidence) -> bool:
        """Return whether enough audio and speech have arrived to change the scores of `previous` materially."""
        if self.seconds - previous.seconds < _MIN_NEW_AUDIO * previous.frame_count * self._model.frame_seconds:
            return False
        return self.count_voiced_frames() >= (1 + _MIN_NEW_SPEECH) * previous.frame_count

    def _get_tail(self) -> Chunk:
        if self._tail is None:
            (self._tail,) = self._buffer.get_remainder()
        return self._tail

    def _compute_scores(self) -> Evidence:
        """Return the scores of the segments and the tail. A long tail that was expensive to encode is committed."""
        chunk = self._get_tail()
        tail = accumulate_chunk(self._model, chunk)
        total = Evidence(self._channel, segments=[*self._segments, tail])
        total.add(self._committed)
        total.add(tail)
        total.seconds = self.seconds
        min_seconds = _COMMIT_SECONDS / 2 if self._segments else _COMMIT_SECONDS
        if self._model.is_cepstral or chunk.seconds < min_seconds:
            score_statistics(self._model, [total, tail])
        else:
            score_statistics(self._model, [total])
            self._commit_segment(tail)
            self._clear_tail(chunk)
            total.segments = list(self._segments)
        return total

    def _commit_segment(self, segment: Evidence) -> None:
        self._committed.add(segment)
        if segment.frame_count:
            score_statistics(self._model, [segment])
            self._segments.append(segment)

    def _clear_tail(self, tail: Chunk) -> None:
        """Drop the samples of `tail`, except those that another rate's resampler still holds, to keep rates aligned."""
        seconds = min(len(samples) / rate for rate, samples in tail.samples.items())
        remainder = {rate: samples[round(seconds * rate) :].copy() for rate, samples in tail.samples.items()}
        self._buffer, self._tail = ChunkBuffer(self._model.rates, self._model.detector_rate, _COMMIT_SECONDS), None
        deque(self._buffer.push(Block(0, {self._channel: remainder})), maxlen=0)


class StreamScorer:
    """Scores each distinct channel of a stream."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._channels: dict[int, ChannelScorer] = {}

    @property
    def seconds(self) -> float:
        return max(scorer.seconds for scorer in self._list_scorers())

    def push(self, block: Block) -> None:
        """Append `block`. A channel that joins the stream starts with its lead-in."""
        for channel, signal in block.channels.items():
            if channel not in self._channels:
                lead_in = block.lead_ins.get(channel, {})
                lead_in_seconds = max((len(samples) / rate for rate, samples in lead_in.items()), default=0.0)
                self._channels[channel] = ChannelScorer(self._model, channel, block.start - lead_in_seconds)
                if lead_in:
                    self._channels[channel].push(lead_in)
            self._channels[channel].push(signal)

    def score_channels(self, flush: bool) -> list[Evidence]:
        """Return the scores of each channel that has had speech. With `flush`, they cover all the audio."""
        return select_speech_channels(scorer.score_audio(flush) for scorer in self._list_scorers())

    def score_next_look(self) -> Evidence | None:
        """Return the next look of the first channel that has had enough speech for one, or None if it is not due."""
        *earlier, last = self._list_scorers()
        return next((scorer for scorer in earlier if scorer.is_testable()), last).score_next_look()

    def _list_scorers(self) -> list[ChannelScorer]:
        """Return the channels' scorers in order or, before any audio, an empty one."""
        return [self._channels[channel] for channel in sorted(self._channels)] or [ChannelScorer(self._model, 0, 0.0)]
