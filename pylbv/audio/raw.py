"""Headerless audio: its format, given by ffmpeg's encoding names or by a file suffix, and its decoder."""

import re
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from pylbv.errors import InputError

if TYPE_CHECKING:
    import numpy as np

_PCM = [name + order for name in ("s16", "u16", "s24", "s32", "f32", "f64") for order in ("le", "be")]
# By encoding: ffmpeg's decoder, and the bytes and samples in the smallest unit that it decodes.
ENCODINGS = {name: (f"pcm_{name}", 1, 1) for name in ("mulaw", "alaw", "s8", "u8")}
ENCODINGS |= {name: (f"pcm_{name}", int(name[1:3]) // 8, 1) for name in _PCM}
ENCODINGS |= {"g722": ("g722", 1, 2), "g729": ("g729", 10, 80), "gsm": ("gsm", 33, 160), "vox": ("adpcm_ima_oki", 1, 2)}

SUFFIX_FORMATS = dict.fromkeys((".ul", ".ulaw", ".mulaw", ".pcmu"), "mulaw:8000")
SUFFIX_FORMATS |= dict.fromkeys((".al", ".alaw", ".pcma"), "alaw:8000")
SUFFIX_FORMATS |= {".g722": "g722:16000", ".g729": "g729:8000", ".gsm": "gsm:8000", ".vox": "vox:8000"}
SUFFIX_FORMATS |= {f".sln{khz}": f"s16le:{1000 * khz}" for khz in (12, 16, 24, 32, 48, 96, 192)}  # Asterisk's
SUFFIX_FORMATS |= {".sln": "s16le:8000", ".sln44": "s16le:44100"}


class RawFormat(NamedTuple):
    """The encoding, sample rate and channel count of headerless audio."""

    encoding: str
    rate: int  # Hz
    channels: int = 1

    @classmethod
    def parse(cls, text: str) -> RawFormat:
        """Parse `text` of the form ENCODING:RATE[:CHANNELS]. Raise InputError if it is invalid."""
        match = re.fullmatch(r"(\w+):([1-9]\d{3,5})(?::([1-9]\d?))?", text.lower())
        if not match or match[1] not in ENCODINGS or (match[3] not in (None, "1") and ENCODINGS[match[1]][2] > 1):
            raise InputError(
                f"invalid raw format {text!r}; expected ENCODING:RATE[:CHANNELS], such as mulaw:8000 or s16le:16000:2, "
                f"with RATE in Hz and one of the encodings {', '.join(ENCODINGS)} (the last four are mono)"
            )
        return cls(match[1], int(match[2]), int(match[3] or 1))

    @classmethod
    def from_suffix(cls, path: str) -> RawFormat | None:
        """Return the format that the suffix of `path` implies, or None."""
        text = SUFFIX_FORMATS.get(PurePath(path).suffix.lower())
        return cls.parse(text) if text else None


class RawDecoder:
    """Decoder of consecutive chunks of headerless audio, which may be split at any byte."""

    def __init__(self, raw_format: RawFormat) -> None:
        import av

        codec, unit_bytes, _ = ENCODINGS[raw_format.encoding]
        self._channels, self._unit_bytes, self._remainder = raw_format.channels, unit_bytes * raw_format.channels, b""
        self._codec = cast("Any", av.CodecContext.create(codec, "r"))
        self._codec.sample_rate, self._codec.layout = raw_format.rate, "mono"  # the channels stay interleaved
        self._converter = av.AudioResampler("flt")

    def decode(self, data: bytes) -> np.ndarray:
        """Return `data` as (frames, channels) float32 with a full scale of 1. An incomplete frame is buffered."""
        import av
        import numpy as np

        data = self._remainder + bytes(data)
        size = len(data) - len(data) % self._unit_bytes
        self._remainder = data[size:]
        frames = self._codec.decode(av.Packet(data[:size])) if size else []
        blocks = [converted.to_ndarray()[0] for frame in frames for converted in self._converter.resample(frame)]
        return np.concatenate([np.empty(0, np.float32), *blocks]).reshape(-1, self._channels)
