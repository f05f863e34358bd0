"""Select a recording's decoder: libsndfile for PCM and FLAC, ffmpeg for other formats, or one for headerless audio."""

import io
import logging
import os
import re
from collections.abc import Generator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import numpy as np
import soundfile

from pylbv.audio.raw import ENCODINGS, RawDecoder, RawFormat
from pylbv.audio.samples import FULL_SCALE, LIVE_SECONDS, Decoder, infer_scale_from_peak
from pylbv.audio.source import RAW_FORMAT_HINT, Source, UnusableAudioError
from pylbv.audio.streams import HEAD_BYTES, FileView, LiveReader, Stream, open_view, report_truncation

log = logging.getLogger(__name__)

_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_SAMPLE_BYTES |= dict.fromkeys(("PCM_S8", "PCM_U8", "ULAW", "ALAW"), 1)
_BYTE_ORDERS = {b"RIFF": "little", b"RF64": "little", b"RIFX": "big", b"FORM": "big", b".snd": "big"}
_GSM_AIFF = ("AIFF", "GSM610")  # ffmpeg overstates its duration
_READ_BLOCKS = 8  # of LIVE_SECONDS each, in one call
_MONO_READ_FRAMES = 1 << 18  # in one call, of uncompressed mono, where calls cost more than reading too far
_TOLERANCE_BYTES = 128  # some writers count the header as data, or append an ID3v1 tag
_PADDED_SIZE = 1 << 40
_PLACEHOLDER_SIZES = (0x7F000100, 1 << 31, 1 << 32, _PADDED_SIZE)  # writers to a pipe declare about these
_MAGIC = re.compile(rb"RIF[FX]|RF64|riff|FORM|\.snd|NIST|fLaC|OggS|ID3[\2-\4]|caff|#!AMR|\x1aE\xdf\xa3|....ftyp", re.S)


def open_decoder(source: Source | Stream, resources: ExitStack, live: bool = False) -> Decoder:
    """Return a decoder of `source`, valid until `resources` closes. With `live`, a pipe is decoded as it arrives."""
    live_reader = source.open_live_reader() if live and isinstance(source, Stream) else None
    file = live_reader or open_view(source, resources)
    head = file.peek(12)
    if not head:
        raise UnusableAudioError(f"{source}: there are no bytes to read; restore the recording, or leave it out")
    raw_format = source.raw_format or RawFormat.from_suffix(str(source))
    if (raw_format or str(source).lower().endswith((".raw", ".pcm"))) and not _MAGIC.match(head):
        from pylbv.audio.media import is_recognised

        if isinstance(file, LiveReader) or not is_recognised(file):
            if raw_format is None:
                raise UnusableAudioError(f"{source}: it has no header; {RAW_FORMAT_HINT}")
            return _HeaderlessDecoder(file, raw_format)
    decoder = _open_live_wav(file) if isinstance(file, LiveReader) else _open_sound_file(source, file)
    if decoder is None:
        from pylbv.audio.media import MediaDecoder

        decoder = MediaDecoder(source, file, resources)
    return decoder


def _open_sound_file(source: Source | Stream, view: FileView) -> Decoder | None:
    """Return a libsndfile decoder, or None if `view` is not PCM or FLAC or libsndfile would not read all of it."""
    head = view.peek(HEAD_BYTES)
    if head.startswith((b"OggS", b"ID3", b"\xff")):  # its MP3 decoder would print to stderr
        return None
    with suppress(soundfile.LibsndfileError), _SoundFile(view) as file:
        if file.format == "W64" and view.size < int.from_bytes(head[16:24], "little") < _PADDED_SIZE:
            report_truncation(source)  # neither library checks the size in Wave64
        if file.subtype.startswith("DWVW") and view.size < int.from_bytes(head[4:8]):
            report_truncation(source)  # its frame count does not show a cut
        needs_libsndfile = file.subtype.startswith(("NMS", "DPCM", "DWVW")) or (file.format, file.subtype) == _GSM_AIFF
        if file.subtype not in _SAMPLE_BYTES and not needs_libsndfile:
            return None
        if file.format == "FLAC":  # the last frame that the header declares must be at the end of the only stream
            file.seek(file.frames - 1)
            is_complete = view.size - file.get_byte_offset() < HEAD_BYTES and len(view.split_concatenated()) == 1
            return _SoundFileDecoder(source, view, file) if is_complete else None
        frame_bytes, data_start = _SAMPLE_BYTES.get(file.subtype, 2) * file.channels, file.get_byte_offset()
        data_bytes = file.frames * frame_bytes
        trailer = _find_trailing_audio(view, data_start + data_bytes)
        riff_data_bytes = int.from_bytes(head[data_start - 4 : data_start], "little")  # 0 if the field is past `head`
        is_exact = head[:4] == b"RIFF" and 0 < riff_data_bytes == data_bytes
        if file.format == "NIST":  # some corpora's headers are wrong, and NIST's sph2pipe reads them too
            count = re.search(rb"sample_count -i (\d{1,18})", head)
            if count and int(count[1]) > file.frames:
                log.warning(
                    "%s: may be truncated, with %d of its header's %d samples", source, file.frames, int(count[1])
                )
        elif not is_exact and _count_declared_bytes(view, file.format, frame_bytes) > data_bytes + _TOLERANCE_BYTES:
            report_truncation(source)
        elif trailer:
            if trailer.startswith((b"RIFF", b"FORM")):  # concatenated files
                return None
            layout = {"samplerate": file.samplerate, "channels": file.channels, "subtype": file.subtype}
            layout |= {"format": "RAW", "endian": _BYTE_ORDERS[head[:4]] if file.endian == "FILE" else file.endian}
            view = view.slice_bytes(data_start, view.size - data_start)
            return _SoundFileDecoder(source, view, file, view.size // frame_bytes, **layout)
        return _SoundFileDecoder(source, view, file) if file.frames else None
    return None


def _count_declared_bytes(view: FileView, container: str, frame_bytes: int) -> int:
    """Return the size of the samples according to the header, or 0 if that is absent or a placeholder."""
    if container not in ("WAV", "WAVEX", "RF64", "AIFF", "AU", "CAF"):  # for some others it would scan the padding
        return 0
    with _SoundFile(view.slice_bytes(0, _PADDED_SIZE)) as file:  # it limits `frames` to the file's apparent size
        size = file.frames * frame_bytes
    return 0 if any(0 <= limit - size <= 1 << 16 for limit in _PLACEHOLDER_SIZES) else size


def _find_trailing_audio(view: FileView, offset: int) -> bytes:
    """Return the first bytes that are not metadata after `offset`, the declared end of the samples; empty if none."""
    byte_order: Any = _BYTE_ORDERS.get(view.peek(4))
    while byte_order and view.size - offset > _TOLERANCE_BYTES:
        header = view.read_at(offset, 9).removeprefix(b"\0")  # a chunk of odd size is padded
        offset += 17 - len(header) + int.from_bytes(header[4:8], byte_order)
        if header.startswith((b"ID3", b"APETAG", b"LIST", b"id3 ")):
            break
        if not re.match(rb"(?!RIFF|FORM)[ -~]{4}", header) or offset > view.size:
            return header
    return b""


class _SoundFile(soundfile.SoundFile):
    """libsndfile's reader of `view`. It gets a whole file's descriptor, since its calls into Python are slow."""

    def __init__(self, view: FileView, **layout: Any) -> None:
        super().__init__(os.open(view.path, os.O_RDONLY) if view.path else view.slice_bytes(0, view.size), **layout)

    def get_byte_offset(self) -> int:
        """Return the offset in the view up to which libsndfile has read."""
        return os.lseek(self.name, 0, os.SEEK_CUR) if isinstance(self.name, int) else self.name.tell()

    def seekable(self) -> bool:
        """Return False, or soundfile would seek after every read, which is slow in FLAC. seek() still works."""
        return False


class _SoundFileDecoder(Decoder):
    """libsndfile, which is fast and seeks exactly. `layout` describes a `view` that has no header."""

    def __init__(self, source: Source | Stream, view: FileView, file: Any, frames: int = 0, **layout: Any) -> None:
        self._source, self._view, self._subtype, self._layout = source, view, file.subtype, layout
        self.rate, self.channels, self.frames = file.samplerate, file.channels, frames or file.frames
        self.can_seek = file.subtype in _SAMPLE_BYTES
        is_uncompressed_mono = self.can_seek and self.channels == 1 and file.format != "FLAC"
        self._block_frames = _MONO_READ_FRAMES if is_uncompressed_mono else _READ_BLOCKS * int(LIVE_SECONDS * self.rate)

    def read_blocks(self, start: int) -> Generator[np.ndarray]:
        if self._subtype in ("PCM_16", "ULAW", "ALAW"):  # integers are exact and several times faster
            return self._read_unscaled(start, "int16")
        return (block * self._gain for block in self._read_unscaled(start, "float32"))

    def _read_unscaled(self, start: int, dtype: str) -> Generator[np.ndarray]:
        try:
            with _SoundFile(self._view, **self._layout) as file:
                if start:
                    file.seek(start)
                while len(block := file.read(min(self._block_frames, self.frames - start), dtype, always_2d=True)):
                    start += len(block)
                    yield block
        except (soundfile.LibsndfileError, OSError) as error:
            raise UnusableAudioError(f"{self._source}: damaged or truncated ({error}); restore it") from None
        if start < self.frames:
            raise UnusableAudioError(f"{self._source}: truncated, with {start} of {self.frames} samples; restore it")

    @cached_property
    def _gain(self) -> float:
        """The factor to a full scale of 1. Programs often save 16-bit values, unscaled, in a wider type."""
        if self._subtype not in ("FLOAT", "DOUBLE", "PCM_32"):
            return 1.0
        peak = max(float(np.abs(block).max()) for block in self._read_unscaled(0, "float32"))
        if self._subtype == "PCM_32":
            return 2.0**16 if peak * 2**31 <= FULL_SCALE else 1.0
        return 1 / infer_scale_from_peak(peak)


class _HeaderlessDecoder(Decoder):
    def __init__(self, file: FileView | LiveReader, raw_format: RawFormat) -> None:
        self._file, self._format, self.rate, self.channels = file, raw_format, raw_format.rate, raw_format.channels
        _, unit_bytes, self._unit_frames = ENCODINGS[raw_format.encoding]
        self._unit_bytes = unit_bytes * self.channels
        if isinstance(file, FileView):
            self.frames = file.size // self._unit_bytes * self._unit_frames
            self.can_seek = self._unit_frames == 1  # the other codecs have state

    def read_blocks(self, start: int) -> Generator[np.ndarray]:
        decoder, file = RawDecoder(self._format), self._file
        if isinstance(file, FileView):
            file.seek(start * self._unit_bytes)
        while data := file.read(int(LIVE_SECONDS * self.rate / self._unit_frames) * self._unit_bytes):
            yield decoder.decode(data)


def _open_live_wav(stream: LiveReader) -> Decoder | None:
    """Return a decoder if `stream` is 16-bit WAV. ffmpeg would first wait for 64 kB, which is 4 s of a call."""
    offset = 12
    while stream.peek(12)[8:] == b"WAVE" and offset < 1 << 16 and (chunk := stream.peek(offset + 8)[offset:]):
        if chunk.startswith(b"data"):
            with suppress(soundfile.LibsndfileError), soundfile.SoundFile(io.BytesIO(stream.peek(offset + 8))) as file:
                if file.subtype == "PCM_16":
                    stream.read(offset + 8)
                    return _HeaderlessDecoder(stream, RawFormat("s16le", file.samplerate, file.channels))
            break
        size = int.from_bytes(chunk[4:], "little")
        offset += 8 + size + size % 2
    return None
