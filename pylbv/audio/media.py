"""Decode with ffmpeg's libraries: compressed audio, videos and live streams."""

import logging
import math
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

import av
import numpy as np

from pylbv.audio.samples import Decoder
from pylbv.audio.source import RAW_FORMAT_HINT, Source, Track, UnusableAudioError
from pylbv.audio.streams import HEAD_BYTES, FileView, LiveReader, Stream, report_truncation
from pylbv.audio.timeline import JITTER_SECONDS, ZERO_RUN, Timeline, TrackBuffer

log = logging.getLogger(__name__)

type _TimedFrame = tuple[int, Any, float]  # the index of its track, the frame, and its time in seconds

_LIVE_OPTIONS = {"probesize": "2048", "analyzeduration": "1", "max_probe_packets": "1"}
_TOLERANCE_SECONDS = 0.25  # that may be missing without a report: encoder padding, or a tag between packets
_MAX_DECLARED_SECONDS = 1e6  # more is the placeholder of a program that wrote to a pipe
_MAX_DAMAGED_FRACTION = 0.01
_DAMAGE_HINT = "restore it, or convert it with ffmpeg to accept the loss"
_HEADER_HINT = f"restore it or, if it has no header, {RAW_FORMAT_HINT}"
_CAF_UNKNOWN_SIZE, _AVI_UNKNOWN_FRAMES = b"data" + 8 * b"\xff", 1 << 30  # in headers that were written to a pipe
_PROBE_COUNT = 400  # evenly spaced offsets at which raw AAC is searched for zeroed bytes
_SUFFIX_SCORE = 50  # ffmpeg's confidence in a format that only the file's name suggests
_PACKET_SECONDS = 0.02  # where the container does not tell
_PREROLL_SECONDS = 0.5  # decoded before a seek's target, since packets depend on their predecessors
_MAX_LAG_SECONDS = 10  # a track that is further behind another has a gap, or has ended


def _open_container(file: FileView | LiveReader, live: bool = False) -> Any:
    """Open `file` with ffmpeg; if `live`, after probing as few bytes as possible."""
    options = _LIVE_OPTIONS | ({"ignore_length": "1"} if file.peek(12)[8:] == b"WAVE" else {}) if live else {}
    reader = file.slice_bytes(0, file.size) if isinstance(file, FileView) else file
    # With no protocols, a playlist or a reference can open no file and no URL.
    return av.open(reader, "r", container_options=options | {"protocol_whitelist": "none"})


def is_recognised(view: FileView) -> bool:
    """Return whether ffmpeg confidently identifies the format of `view`."""
    with suppress(av.FFmpegError), _open_container(view) as container:
        return bool(container.probe_score > _SUFFIX_SCORE)
    return False


class MediaDecoder(Decoder):
    """Decoder of the default audio track's channels, followed by those of each other track."""

    _container: Any = None

    def __init__(self, source: Source | Stream, file: FileView | LiveReader, resources: ExitStack) -> None:
        self._source, self._file, self._resources = source, file, resources
        self._parts: list[Any] = file.split_concatenated() if isinstance(file, FileView) else [file]
        resources.callback(lambda: self._container and self._container.close())
        self._open_part(self._parts[0])
        frames = self._decode_frames(-math.inf)
        first = next(frames, None)
        self._unread: Iterator[_TimedFrame] | None = chain([first] if first else [], frames)
        formats = [stream.codec_context for stream in self._streams]
        self._origin = (self._container.start_time or 0) / av.time_base  # seconds
        if first:  # it has the true rate and channels, which headers often get wrong
            formats[first[0]] = first[1]
            self._origin = first[2] if first[2] < self._origin + JITTER_SECONDS else self._origin
        self._layouts = [entry.layout if entry.layout.nb_channels else av.AudioLayout("mono") for entry in formats]
        self.rate, self.tracks = max(entry.sample_rate for entry in formats), []
        for stream, layout in zip(self._streams, self._layouts, strict=True):
            number = self._container.streams.audio.index(stream)
            self.tracks += [Track(number, None if stream.language == "und" else stream.language)] * layout.nb_channels
        self.channels = len(self.tracks)

    def read_blocks(self, start: int) -> Generator[np.ndarray]:
        """Yield decoded blocks of all tracks from the frame `start`."""
        with self._translate_errors():
            frames, self._unread = self._unread, None
            if start > 2 * _PREROLL_SECONDS * self.rate:
                target = self._origin + start / self.rate - _PREROLL_SECONDS
                self._seek_before(target - _PREROLL_SECONDS)
                frames = self._decode_frames(target)
            elif frames is None:  # a seek would not restore the decoder's initial state
                self._open_part(self._parts[0])
                frames = self._decode_frames(-math.inf)
            buffers = [TrackBuffer(layout, self.rate) for layout in self._layouts]
            for stop in self._fill_buffers(buffers, frames):
                while start < stop:
                    end = int(min(stop, start + self.rate))
                    yield np.hstack([buffer.pop_range(start, end) for buffer in buffers])
                    start = end

    def open_seekable(self, min_seconds: float) -> Decoder | None:
        """Return a decoder for random access, or None if the file has none or lasts at most `min_seconds`."""
        is_short = (self._container.duration or math.inf) <= min_seconds * av.time_base
        if is_short or len(self._parts) > 1 or isinstance(self._file, LiveReader):
            return None
        decoder = MediaDecoder(self._source, self._file, self._resources)
        decoder.can_seek = True
        end = decoder._find_end()
        for margin in (_TOLERANCE_SECONDS, 10, 300, math.inf):  # video may continue after the audio ends
            start = round(max(end - margin, 0) * self.rate)
            decoder.frames = start + sum(map(len, decoder.read_blocks(start)))
            if decoder.frames > start:
                break
        return decoder

    def _open_part(self, part: FileView | LiveReader) -> None:
        """Make `part` the current container, and list its audio streams with the default one first."""
        if self._container:
            self._container.close()
        try:
            self._container = _open_container(part, live=isinstance(part, LiveReader))
        except av.FFmpegError:
            problem = "cannot be read as audio, so it is damaged, truncated or another kind of file"
            raise self._build_error(f"{problem} (playlists are not followed); {_HEADER_HINT}") from None
        streams = [stream for stream in self._container.streams.audio if stream.codec_context]
        if not streams:
            raise self._build_error("it has no audio track that can be decoded; leave it out")
        main = max(streams, key=lambda stream: av.stream.Disposition.default in stream.disposition)
        self._streams = [main, *(stream for stream in streams if stream is not main)]

    def _fill_buffers(self, buffers: list[TrackBuffer], frames: Iterator[_TimedFrame]) -> Iterator[float]:
        """Append `frames` to their tracks' `buffers`, and yield each position up to which all tracks are complete."""
        for track, frame, time in frames:
            buffer = buffers[track]
            previous_end = buffer.end
            buffer.append(frame, round((time - self._origin) * self.rate))
            if buffer.end > previous_end:
                yield max(min(other.end for other in buffers), buffer.end - _MAX_LAG_SECONDS * self.rate)
        for buffer in buffers:
            buffer.flush()
        yield max(buffer.end for buffer in buffers)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert ffmpeg's errors to UnusableAudioError."""
        try:
            yield
        except av.FFmpegError as error:
            is_guess = self._container.probe_score <= _SUFFIX_SCORE
            remedy = _HEADER_HINT if is_guess else "restore it"
            raise self._build_error(f"damaged or truncated ({error.strerror}); {remedy}") from None

    def _build_error(self, problem: str) -> UnusableAudioError:
        return UnusableAudioError(f"{self._source}: {problem}")

    def _seek_before(self, time: float) -> None:
        """Move the demuxer to a packet at or before `time` seconds."""
        stream = self._container.streams[0]
        if self._container.format.name.startswith("matroska"):  # it may skip the packet that an index entry names
            index = stream.index_entries.search_timestamp(int(time / stream.time_base))
            time = float(stream.index_entries[index - 1].timestamp * stream.time_base) if index > 0 else time
        self._container.seek(round(time * av.time_base))

    def _find_end(self) -> float:
        """Return the seconds from the origin to the end of the last packet, without decoding."""
        self._unread, timeline = None, Timeline(self._container)
        with self._translate_errors():
            if not timeline.needs_scan:
                self._container.seek(round((self._origin + _MAX_DECLARED_SECONDS) * av.time_base))
                for packet in self._container.demux():
                    timeline.add_packet(packet)
            if timeline.end == -math.inf:  # also where the seek passed the last packet, as in FLV
                self._open_part(self._file)
                for packet in self._container.demux():
                    timeline.add_packet(packet)
        if any(timeline.shifts.values()) or timeline.end < self._origin:
            raise self._build_error("its timestamps are discontinuous, so it cannot be read by seeking")
        return float(timeline.end - self._origin)

    def _decode_frames(self, start: float) -> Iterator[_TimedFrame]:
        """Yield the frames from `start` seconds on. Each concatenated file continues where the previous one ends."""
        track_count, offset = len(self._streams), 0.0
        for index, part in enumerate(self._parts):
            if index:
                self._open_part(part)
                offset -= (self._container.start_time or 0) / av.time_base
            if len(self._streams) > track_count:
                raise self._build_error("it joins files with different numbers of tracks; separate them")
            with self._translate_errors():
                offset += yield from self._decode_part(part, start, offset)

    def _decode_part(
        self, part: FileView | LiveReader, start: float, offset: float
    ) -> Generator[_TimedFrame, None, float]:
        """Yield the current container's frames with `offset` added to their times, and return the time of their end."""
        tracks = {stream.index: track for track, stream in enumerate(self._streams)}
        timeline, ends, lost = Timeline(self._container), [0.0] * len(tracks), defaultdict[int, float](float)
        name, is_cut_mid_packet, has_frames = self._container.format.name, False, False
        for packet in self._container.demux():  # of all streams, since video may continue after the audio ends
            is_first, track = timeline.end == -math.inf, tracks.get(packet.stream.index)
            skipped_seconds = timeline.add_packet(packet)
            if skipped_seconds:
                self._record_damage(lost, 0, skipped_seconds, timeline.time)
            missed_target = is_first and name.startswith("matroska") and timeline.time > start > -math.inf
            if self.can_seek and (missed_target or any(timeline.shifts.values())):
                raise self._build_error(f"damaged or discontinuous near {timeline.time:.1f} s; restore it")
            is_cut_mid_packet |= packet.is_corrupt
            if track is None or timeline.end < start:
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frames = []
                if timeline.time >= start + _PREROLL_SECONDS:
                    seconds = float((packet.duration or 0) * packet.time_base) or _PACKET_SECONDS
                    self._record_damage(lost, track, seconds, timeline.time)
            for frame in frames:
                time = ends[track] if frame.pts is None else frame.time + timeline.shifts[packet.stream.index]
                ends[track], has_frames = time + frame.samples / frame.sample_rate, True
                yield track, frame, time + offset
        if lost and not has_frames:
            raise self._build_error("damaged, as none of its packets can be decoded; restore it")
        if name == "aac" and isinstance(part, FileView) and not self.can_seek:
            self._check_skipped_bytes(part, part.size - timeline.offset)
        is_cut_mid_packet &= name.startswith(("mov", "caf", "tta"))  # their durations may not show a cut
        is_cut_mid_packet &= not (name == "caf" and _CAF_UNKNOWN_SIZE in part.peek(HEAD_BYTES))
        if is_cut_mid_packet or self._is_truncated(part, max(timeline.last_timestamp, *ends)):
            report_truncation(self._source)
        return max(ends)

    def _check_skipped_bytes(self, part: FileView, byte_count: int) -> None:
        """Report a large `byte_count` that the AAC demuxer skipped in `part`. Zeros are damage; others may be tags."""
        if byte_count > _MAX_DAMAGED_FRACTION * part.size:
            probes = (part.read_at(index * part.size // _PROBE_COUNT, len(ZERO_RUN)) for index in range(_PROBE_COUNT))
            if ZERO_RUN in probes:
                raise self._build_error(f"{byte_count} bytes are damaged; {_DAMAGE_HINT}")
            log.warning("%s: may be damaged, as %d bytes are not audio", self._source, byte_count)

    def _record_damage(self, lost: dict[int, float], track: int, seconds: float, time: float) -> None:
        """Add `seconds` to the `lost` audio of `track`. Warn once, and raise if the main track loses too much."""
        lost[track] += seconds
        if lost[track] <= _TOLERANCE_SECONDS:
            return
        number = self._container.streams.audio.index(self._streams[track])
        problem = f"{self._source}: damaged or truncated near {time:.1f} s, in audio track {number}"
        duration = (self._container.duration or math.inf) / av.time_base
        if self.can_seek or (track == 0 and lost[track] > _MAX_DAMAGED_FRACTION * duration):
            raise UnusableAudioError(f"{problem}; {_DAMAGE_HINT}")
        if lost[track] - seconds <= _TOLERANCE_SECONDS:
            log.warning("%s; what cannot be decoded is treated as silence", problem)

    def _is_truncated(self, part: FileView | LiveReader, end: float) -> bool:
        """Return whether `part`, whose packets `end` at those seconds, is shorter than its header declares."""
        name, duration = self._container.format.name, self._container.duration
        if isinstance(part, FileView) and name == "ogg":
            # ffmpeg silently drops an incomplete last page: 27 bytes, a table of segment sizes, and the segments.
            page = part.read_at(max(part.size - (1 << 16), 0), 1 << 16).rpartition(b"OggS\0")[2]
            if len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]]):
                return True
        elif name == "avi":  # ffmpeg scales its duration to the file's size, and omits a late track's empty frames
            if isinstance(part, FileView) and part.size < int.from_bytes(part.read_at(4, 4), "little") < 2**32 - 1:
                return True
            stream = (self._container.streams.video or self._streams)[0]
            duration = 0 if stream.frames == _AVI_UNKNOWN_FRAMES else stream.frames * stream.time_base * av.time_base
        elif isinstance(part, FileView) and self._container.duration_estimation_method != "stream":
            duration = None  # an estimate from the file's size, so ask again without one
            with suppress(av.FFmpegError), _open_container(LiveReader(part.slice_bytes(0, part.size))) as container:
                duration = container.duration
        declared = (duration or 0) / av.time_base * (1 - _MAX_DAMAGED_FRACTION if name == "mp3" else 1)
        return end + _TOLERANCE_SECONDS < declared and (declared < _MAX_DECLARED_SECONDS or name == "flac")
