"""The location of a recording's bytes, and a segment of it, which is cut as Kaldi's extract-segments cuts it."""

from typing import NamedTuple, Self

from pylbv.audio.raw import RawFormat
from pylbv.base.specifiers import parse_location
from pylbv.errors import InputError

PATH_HINT = "check the path (relative ones start at the current directory) and its permissions"
RAW_FORMAT_HINT = "give its format with --raw-format (raw_format= in Python), such as s16le:16000 or mulaw:8000"
END_OF_RECORDING = -1.0
ANY_CHANNEL = -1
UNKNOWN_FRAMES = 1 << 36  # a count this large means that the header does not declare one
_MAX_OVERSHOOT_SECONDS = 0.5
MIN_SECONDS = 0.1


class UnusableAudioError(InputError):
    """An error in one recording or segment, which does not affect the others."""


class Source(NamedTuple):
    """A file, an offset in an archive, or a command. `Source(path)` is always a file, whatever its name."""

    path: str = ""
    offset: int | None = None
    command: str | None = None
    raw_format: RawFormat | None = None  # used only if the audio has no header

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`, the value of a line of wav.scp."""
        if text.endswith("|"):
            return cls(command=text[:-1].rstrip())
        if text.endswith("]"):  # audio takes no ranges
            return cls(text)
        name, offset, _ = parse_location(text)
        return cls(name, offset)

    @property
    def is_pipe(self) -> bool:
        return self.command is not None

    def __str__(self) -> str:
        if self.command is not None:
            return f"{self.command} |"
        return self.path if self.offset is None else f"{self.path}:{self.offset}"


class Track(NamedTuple):
    number: int = 0  # among the container's audio tracks, counted from 0 as in ffmpeg's `-map 0:a:N`
    language: str | None = None  # the container's tag, as written


class Segment(NamedTuple):
    recording: str
    start: float = 0.0  # seconds
    end: float = END_OF_RECORDING
    channel: int = ANY_CHANNEL

    @classmethod
    def parse(cls, text: str) -> Segment:
        """Parse `text`, the value of a line of a segments file. Raise ValueError with the expected form."""
        recording, *words = text.replace("\t", " ").split(" ")
        try:
            start, end, *channel = (float(word) for word in words if word)
        except ValueError:
            raise ValueError("expected 'utterance recording start end', with times such as 1.25") from None
        if len(channel) > 1 or (channel and not (channel[0].is_integer() and channel[0] >= 0)):
            raise ValueError("expected at most one more column after the end: the channel, counted from 0")
        if not (0 <= start < 1e9 and (start < end < 1e9 or end == END_OF_RECORDING)):
            raise ValueError(
                "expected a start of 0 or more and a later end, or an end of -1 for the end of the recording"
            )
        return cls(recording, start, end, *map(int, channel))

    def __str__(self) -> str:
        times = (str(time).removesuffix(".0") for time in (self.start, self.end))
        return " ".join([self.recording, *times]) + (f" {self.channel}" if self.channel != ANY_CHANNEL else "")

    def resolve_end(self, duration: float, channels: int) -> float:
        """Return the end in a recording of `duration` seconds and `channels`. Raise if it is out of range."""
        end = duration if self.end == END_OF_RECORDING else min(self.end, duration)
        if self.channel >= channels:
            problem = f"requests channel {self.channel}, but the recording has {channels}, counted from 0"
        elif self.start >= duration or self.end > duration + _MAX_OVERSHOOT_SECONDS:
            problem = f"passes the end of the recording, which lasts {duration:.2f} s"
        elif end - self.start < MIN_SECONDS - 1e-6:
            problem = f"is shorter than {MIN_SECONDS} s"
        else:
            return end
        raise UnusableAudioError(f"the segment '{self}' {problem}; correct its line")
