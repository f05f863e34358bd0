"""Place ffmpeg's packets and decoded frames on the container's timeline, on which gaps are silence."""

import math
from collections import defaultdict, deque
from typing import Any

import av
import numpy as np

from pylbv.audio.samples import LIVE_SECONDS

JITTER_SECONDS = 0.1  # audio that is closer than this to its timestamp is contiguous, as in ffmpeg
_MAX_REORDER_SECONDS = 1  # a timestamp that goes back further has restarted
_MAX_GAP_SECONDS = 6 * 3600  # a longer jump is an invalid timestamp
_MAX_BROADCAST_GAP_SECONDS = 10  # in MPEG-TS and the like, a longer jump is a splice, as in ffmpeg
_MIN_BYTE_RATE = 500  # per second, of any speech codec
ZERO_RUN = bytes(8192)


class Timeline:
    """The times of a container's packets, in seconds, with discontinuities removed."""

    def __init__(self, container: Any) -> None:
        name, duration = container.format.name, (container.duration or math.inf) / av.time_base
        is_broadcast = container.format.flags & av.format.Flags.ts_discont.value and name != "ogg"
        self._max_gap = _MAX_BROADCAST_GAP_SECONDS if is_broadcast else min(duration, _MAX_GAP_SECONDS)
        # Whether a gap that is too long could be anywhere, so that only reading every packet gives the length.
        self.needs_scan = is_broadcast or duration > max(_MAX_GAP_SECONDS, (container.size or 0) / _MIN_BYTE_RATE)
        # The bytes and seconds between two packets that framing and reordering may explain.
        self._framing_bytes, self._framing_seconds = (8192, 1.0) if is_broadcast else (512, JITTER_SECONDS)
        self._is_sequential = not name.startswith("mov")  # whether packets come in the order of their bytes
        self._has_no_timestamps = name in ("mp3", "ac3", "eac3")
        self.shifts: dict[int, float] = defaultdict(float)  # added to the timestamps, by stream index
        self.time = self.end = self.last_timestamp = -math.inf  # the last packet's start; the latest end; unshifted
        self._stream_ends: dict[int, float] = {}
        self._position, self.offset = -1, 0  # bytes: the last packet's position; the end of the payload so far
        self._skipped_bytes = deque([0], maxlen=2)  # in Ogg, the gap appears one page after them
        self._payload_bytes, self._payload_seconds = 1, 0.0

    def add_packet(self, packet: Any) -> float:
        """Set `time` to that of `packet`, and return the seconds of damaged data that the demuxer skipped before it.

        A pause in a recording has no bytes. Damage is a gap with about as many bytes as its duration needs.
        """
        lost_seconds, seconds_per_byte = 0.0, self._payload_seconds / self._payload_bytes
        if packet.pos is not None and packet.pos > self._position:
            self._skipped_bytes.append(max(packet.pos - self.offset, 0) if self._position >= 0 else 0)
            self._position, self.offset = packet.pos, max(packet.pos, self.offset)
        self.offset += packet.size
        if self._has_no_timestamps and ZERO_RUN in bytes(packet) and b"ID3" not in bytes(packet):
            lost_seconds = packet.size * seconds_per_byte
        if packet.pts is not None:
            index, time_base = packet.stream_index, float(packet.time_base)
            timestamp, duration = packet.pts * time_base, (packet.duration or 0) * time_base
            time, stream_end = timestamp + self.shifts[index], self._stream_ends.get(index, -math.inf)
            gap = time - self.end if self._stream_ends else 0
            if gap > self._framing_seconds and self._is_sequential and max(self._skipped_bytes) > self._framing_bytes:
                lost_seconds = gap if 4 * max(self._skipped_bytes) * seconds_per_byte > gap else 0
            if time < stream_end - _MAX_REORDER_SECONDS or (gap > self._max_gap and not lost_seconds):
                time = stream_end if time < stream_end else self.end
                self.shifts[index] = time - timestamp
            self._payload_bytes += packet.size
            self._payload_seconds += duration
            self.time, self._stream_ends[index], self.end = time, time + duration, max(self.end, time + duration)
            self.last_timestamp = max(self.last_timestamp, timestamp + duration)
        return lost_seconds


class TrackBuffer:
    """One track's samples at one `layout` and `rate`, although broadcasts and concatenated files change theirs."""

    def __init__(self, layout: Any, rate: int) -> None:
        self._layout, self._rate = layout, rate
        self._input_format: tuple[str, str, int] | None = None
        self._converter: Any = None
        self._blocks: deque[tuple[int, np.ndarray]] = deque()  # first frame, (frames, channels)
        self.end = self._input_end = -math.inf  # frames: of the converted samples, and of those appended

    def append(self, frame: Any, position: int) -> None:
        """Add the decoded `frame`, at `position` if that follows a gap. Overlapping audio is delayed, never dropped."""
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        follows_gap = position > self._input_end + JITTER_SECONDS * self._rate
        if follows_gap or input_format != self._input_format:
            self.flush()
            self.end = self._input_end = position if follows_gap else self.end
            self._input_format = input_format  # frames are batched, since handling one costs as much as decoding it
            self._converter = av.AudioResampler("flt", self._layout, self._rate, round(LIVE_SECONDS * self._rate))
        self._input_end += frame.samples * self._rate / frame.sample_rate
        self._convert(frame)

    def flush(self) -> None:
        """Move the converter's pending samples to the buffer."""
        if self._input_format:
            self._input_format = None
            self._convert(None)

    def pop_range(self, start: int, stop: int) -> np.ndarray:
        """Remove and return the (frames, channels) from `start` to `stop`, with silence where there are none."""
        if self.end < stop:
            self.flush()
            self.end = self._input_end = max(self.end, stop)
        result = np.zeros((stop - start, self._layout.nb_channels), np.float32)
        while self._blocks and self._blocks[0][0] < stop:
            first, block = self._blocks.popleft()
            if first + len(block) > stop:
                self._blocks.appendleft((stop, block[stop - first :]))
            overlap = block[max(start - first, 0) : stop - first]
            result[max(first - start, 0) :][: len(overlap)] = overlap
        return result

    def _convert(self, frame: Any) -> None:
        for converted in self._converter.resample(frame):
            self._blocks.append((int(self.end), converted.to_ndarray().reshape(converted.samples, -1)))
            self.end += converted.samples
