"""Decode a recording block by block, once for all its segments, in constant memory."""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

import numpy as np

from pylbv.audio.containers import open_decoder
from pylbv.audio.samples import BLOCK_SAMPLES, LIVE_SECONDS, Decoder, check_rate, join_blocks, scale_to_16_bit
from pylbv.audio.source import UNKNOWN_FRAMES, Segment, Source, Track, UnusableAudioError
from pylbv.audio.streams import Stream

_CACHED_BLOCKS = 8  # for segments that overlap: at least 40 s of 96 kHz stereo


class Recording:
    """A recording that is opened, or whose command is run, on first use. Request segments in order of start time.

    With `live`, blocks are short and each is returned as soon as it has arrived.
    """

    def __init__(self, source: Source | Stream, live: bool = False) -> None:
        self.source, self._live = source, live
        self._resources = ExitStack()
        self._opened: Decoder | UnusableAudioError | None = None
        self._reader: Generator[np.ndarray] | None = None
        self._error: UnusableAudioError | None = None  # raised by the reader at its position
        self._position = 0  # of the decoder, in frames
        self._cache: deque[tuple[int, np.ndarray]] = deque(maxlen=_CACHED_BLOCKS)  # first frame, (frames, channels)

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
        self._opened = self._reader = None
        self._cache.clear()

    @property
    def rate(self) -> int:
        return self._decoder.rate

    @property
    def channels(self) -> int:
        return self._decoder.channels

    @property
    def tracks(self) -> Sequence[Track]:
        """The track of each channel; empty if the format has no tracks."""
        return self._decoder.tracks

    def get_track(self, channel: int) -> Track | None:
        """Return the track that holds `channel`, or None if there is only one and it has no language tag."""
        return self.tracks[channel] if set(self.tracks) - {Track()} else None

    @cached_property
    def duration(self) -> float:
        """The length in seconds: from the header or the last timestamp, or else by decoding."""
        decoder = self._decoder
        with suppress(UnusableAudioError):  # decoding reports the reason
            decoder = decoder.open_seekable(0) or decoder
        is_known = decoder.frames < UNKNOWN_FRAMES
        return (decoder.frames if is_known else sum(map(len, self._read_range(0, UNKNOWN_FRAMES)))) / self.rate

    def read_frames(self, segment: Segment | None = None) -> Iterator[np.ndarray]:
        """Yield (frames, channels) of `segment` at the native rate, as float32 on the 16-bit scale.

        Raise UnusableAudioError if `segment` is out of range.
        """
        start, stop = 0, self._decoder.frames
        is_known = stop < UNKNOWN_FRAMES
        if segment:
            end = segment.resolve_end(self.duration if is_known else math.inf, self.channels)
            start, stop = int(segment.start * self.rate + 0.5), int(min(end * self.rate + 0.5, stop))
        for block in self._read_range(start, stop):
            start += len(block)
            yield scale_to_16_bit(block, self.source)
        if segment and start < stop and not is_known:  # only now is the length known
            segment.resolve_end(self._position / self.rate, self.channels)

    def open_seekable(self, min_seconds: float) -> Recording | None:
        """Return a recording that reads segments in any order, or None if it cannot seek or is within `min_seconds`."""
        decoder = self._decoder.open_seekable(min_seconds)
        if decoder is None or decoder.frames <= min_seconds * self.rate:
            return None
        seekable = self._resources.enter_context(Recording(self.source))
        seekable._opened = decoder
        return seekable

    @property
    def _decoder(self) -> Decoder:
        if self._opened is None:
            try:
                self._opened = open_decoder(self.source, self._resources, self._live)
                check_rate(self._opened.rate, self.source)
            except UnusableAudioError as error:
                self._opened = error  # cached, so that a failing pipe is not run again for every segment
        if isinstance(self._opened, UnusableAudioError):
            raise self._opened.with_traceback(None)
        return self._opened

    def _read_range(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield the decoder's blocks from frame `start` to `stop`, or to the end of the recording."""
        max_frames = int(LIVE_SECONDS * self.rate) if self._live else UNKNOWN_FRAMES
        while start < stop and len(block := self._read_block(start, stop)[: min(stop - start, max_frames)]):
            yield block
            start += len(block)

    def _read_block(self, start: int, stop: int) -> np.ndarray:
        """Return frames that begin at `start`, decoding little past `stop`; none at the end of the recording."""
        for first, block in self._cache:
            if first <= start < first + len(block):
                return block[start - first :]
        decoder = self._decoder
        if not self._reader or start < self._position or (decoder.can_seek and start > self._position):
            self._position, self._error = start if decoder.can_seek else 0, None
            self._reader = decoder.read_blocks(self._position)
        max_frames = int(LIVE_SECONDS * self.rate) if self._live else BLOCK_SAMPLES // self.channels
        while True:
            block = self._decode_block(self._reader, min(stop - self._position, max_frames))
            if not len(block) or self._position > start:
                return block[start - self._position :]

    def _decode_block(self, reader: Iterator[np.ndarray], frame_count: int) -> np.ndarray:
        """Return about `frame_count` more frames. An error waits until the frames before it have been returned."""
        first, blocks = self._position, []
        try:
            while self._position - first < frame_count and (block := next(reader, None)) is not None:
                blocks.append(block)
                self._position += len(block)
        except UnusableAudioError as error:
            self._error = error  # cached, so that later segments do not decode up to it again
        if self._position > first:
            self._cache.append((first, join_blocks(blocks)))
            return self._cache[-1][1]
        if self._error:
            raise self._error.with_traceback(None)
        return np.empty((0, self.channels), np.float32)
