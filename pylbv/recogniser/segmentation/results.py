"""The results of segmentation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Turn:
    """A time span in one language."""

    start: float
    """Seconds from the start of the recording."""
    end: float
    language: str
    """`oos` is none of the candidates."""
    probability: float
    """That `language` is correct, averaged over the turn."""
    channel: int = 0
    """Counted from 0."""
    track: int | None = None
    """The audio track that holds the channel, counted from 0; None if there is only one, with no language tag."""
    track_language: str | None = None
    """That track's language tag in the container, if it has one."""
    language_name: str = ""
    """In English, from the built-in model; from any other, the label again. For `oos` it is `none of these`."""


@dataclass(frozen=True)
class Timeline:
    """The turns of one utterance."""

    name: str
    """The utterance's id, the file's name without its suffix, or the array's index in the list."""
    recording: str
    """The id of the recording if the utterance is a segment of one, and otherwise `name`."""
    path: str | None
    """Of the file; None for audio in memory."""
    end: float
    """Seconds from the start of the recording to the end of the utterance."""
    turns: list[Turn]
    """Of all channels, in order of time."""
    error: str | None = None
    """Why the audio could not be read."""

    @property
    def has_channels(self) -> bool:
        """Whether a channel other than the first has a turn."""
        return any(turn.channel for turn in self.turns)
