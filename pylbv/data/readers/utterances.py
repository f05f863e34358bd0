"""Read the audio of utterances, for the recipe and for a trained model."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pylbv.audio.channels import Block, Splitter
from pylbv.audio.raw import RawFormat
from pylbv.audio.recording import Recording
from pylbv.audio.samples import (
    BLOCK_SAMPLES,
    check_channel,
    check_rate,
    convert_to_16_bit_scale,
    infer_full_scale,
    to_frame_matrix,
)
from pylbv.audio.source import ANY_CHANNEL, END_OF_RECORDING, Segment, Source, Track
from pylbv.audio.streams import Stream
from pylbv.base.shards import SINGLE_SHARD, Shard
from pylbv.data.readers.directory import DataDirectory
from pylbv.errors import InputError

_OPEN_SEGMENT_SECONDS = 60.0  # an estimate, only for partitioning work
_LONG_RECORDING_SECONDS = 600.0


@dataclass(frozen=True, eq=False)
class Samples:
    """Audio in memory, on any usual scale, with the interface of a Recording."""

    array: np.ndarray
    rate: float
    tracks = ()

    def get_track(self, channel: int) -> Track | None:
        return None

    @property
    def channels(self) -> int:
        return self._frames.shape[1]

    @property
    def duration(self) -> float:
        return len(self._frames) / self.rate

    def read_frames(self, segment: Segment | None = None) -> Iterator[np.ndarray]:
        """Yield (frames, channels) of `segment` at the native rate, as float32 on the 16-bit scale."""
        frames, count = self._frames, BLOCK_SAMPLES // self.channels
        if segment is not None:
            end = segment.resolve_end(self.duration, self.channels)
            frames = frames[round(segment.start * self.rate) : round(end * self.rate)]
        for start in range(0, len(frames), count):
            yield convert_to_16_bit_scale(frames[start : start + count], self._scale)

    @cached_property
    def _frames(self) -> np.ndarray:
        check_rate(self.rate, "the array")
        return to_frame_matrix(self.array)

    @cached_property
    def _scale(self) -> float:
        return infer_full_scale(self._frames)


class Utterance(NamedTuple):
    name: str
    audio: Source | Stream | Samples | InputError  # an error stands for an input that could not be listed
    segment: Segment | None = None
    channel: int | None = None  # counted from 0; None selects automatically
    split_channels: bool = False  # no table lists it, so each of its channels may have a result

    @property
    def path(self) -> str | None:
        """The file that holds it, if any does."""
        return self.audio.path or None if isinstance(self.audio, Source | Stream) else None

    def with_raw_format(self, raw_format: RawFormat | None) -> Utterance:
        """Return this utterance with `raw_format` for audio that has no header. A Stream is updated in place."""
        if isinstance(self.audio, Stream):
            self.audio.raw_format = raw_format
        if isinstance(self.audio, Source):
            return self._replace(audio=self.audio._replace(raw_format=raw_format))
        return self


def read_channels(
    utterances: Iterable[Utterance], rates: Collection[int]
) -> Iterator[tuple[Utterance, Iterator[Block]]]:
    """Yield each of `utterances` with the blocks of its selected or distinct channels (see Splitter), at all `rates`.

    Blocks are decoded lazily, and an error from them does not affect later utterances. Consecutive utterances of
    one recording decode it once.
    """
    for utterance, recording in open_recordings(utterances):
        yield utterance, read_channel_blocks(recording, utterance, rates)


def read_utterances(utterances: Iterable[Utterance], rate: int) -> Iterator[tuple[str, Iterator[np.ndarray]]]:
    """Yield the name of each of `utterances`, with the samples at `rate` of its segment's channel or the first."""
    for utterance, recording in open_recordings(utterances):
        yield utterance.name, read_channel(recording, rate, utterance.segment)


def open_recordings(
    utterances: Iterable[Utterance], live: bool = False
) -> Iterator[tuple[Utterance, Recording | Samples]]:
    """Yield each of `utterances` with its recording, which stays open while consecutive utterances use it."""
    for audio, group in groupby(utterances, attrgetter("audio")):
        if isinstance(audio, InputError):
            raise audio
        with nullcontext(audio) if isinstance(audio, Samples) else Recording(audio, live) as recording:
            for utterance in group:
                yield utterance, recording


def read_channel(recording: Recording | Samples, rate: int, segment: Segment | None = None) -> Iterator[np.ndarray]:
    """Yield the channel of `segment` in `recording`, or else the first, at `rate`, as float32 on the 16-bit scale."""
    channel = max(segment.channel, 0) if segment else 0
    utterance = Utterance(segment.recording if segment else "", Source(), segment, channel)
    for block in read_channel_blocks(recording, utterance, [rate]):
        samples = block.channels[channel][rate]
        if len(samples):
            yield samples


def read_channel_blocks(
    recording: Recording | Samples, utterance: Utterance, rates: Collection[int]
) -> Iterator[Block]:
    """Yield the blocks of the selected or distinct channels of `utterance` in `recording`, at all `rates`."""
    check_channel(utterance.channel, recording.channels, utterance.path or utterance.name)
    splitter = Splitter(recording.rate, rates, utterance.channel, recording.tracks)
    yield from map(splitter.push, recording.read_frames(utterance.segment))
    yield splitter.push(np.empty((0, recording.channels), np.float32), last=True)


def list_directory_utterances(directory: DataDirectory, shard: Shard = SINGLE_SHARD) -> list[Utterance]:
    """Return the utterances of `directory` in `shard`. Segments are ordered by recording and time, not by id."""
    if directory.features:
        raise InputError(f"{directory.path} has features but no audio; give a directory with a wav.scp")
    utterances = []
    for key in directory.utterances:
        segment = directory.segments.get(key)
        channel = segment.channel if segment and segment.channel != ANY_CHANNEL else None
        utterances.append(Utterance(key, directory.recordings[directory.get_recording_id(key)], segment, channel))
    return [utterances[index] for index in partition_utterances(utterances, shard.count)[shard.number - 1]]


def list_utterance_ids(directory: DataDirectory, shard: Shard) -> list[str]:
    """Return the utterance ids of `directory` in `shard`, whether it has audio or features."""
    if directory.features or not directory.segments:
        return list(shard.select_items(directory.utterances))
    return [utterance.name for utterance in list_directory_utterances(directory, shard)]


def partition_utterances(
    utterances: Sequence[Utterance], count: int, max_unsplit_seconds: float = _LONG_RECORDING_SECONDS
) -> list[list[int]]:
    """Partition the indices of `utterances` into `count` shards, of which some may be empty.

    A recording's segments stay together and in order, unless they exceed both a shard and `max_unsplit_seconds`.
    """
    if not any(utterance.segment for utterance in utterances):
        return [list(Shard(number + 1, count).select_items(range(len(utterances)))) for number in range(count)]
    by_recording: dict[object, list[int]] = {}
    for index in sorted(range(len(utterances)), key=lambda index: utterances[index].segment or ()):
        audio, segment = utterances[index].audio, utterances[index].segment
        by_recording.setdefault((audio, segment and segment.recording), []).append(index)
    seconds = [_estimate_seconds(utterance.segment) for utterance in utterances]
    shard_seconds, assigned_seconds = sum(seconds) / count, 0.0
    shards: list[list[int]] = [[] for _ in range(count)]
    for indices in by_recording.values():
        should_split = sum(seconds[index] for index in indices) > max(shard_seconds, max_unsplit_seconds)
        for group in [[index] for index in indices] if should_split else [indices]:
            length = sum(seconds[index] for index in group)
            shards[min(int((assigned_seconds + length / 2) / shard_seconds), count - 1)] += group
            assigned_seconds += length
    return shards


def _estimate_seconds(segment: Segment | None) -> float:
    if segment is None or segment.end == END_OF_RECORDING:
        return _OPEN_SEGMENT_SECONDS
    return max(segment.end - segment.start, 0.01)
