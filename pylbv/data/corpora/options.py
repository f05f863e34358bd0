"""Options of corpus preparation."""

from dataclasses import dataclass
from typing import Literal

from pylbv.base.options import option


@dataclass(frozen=True)
class SyntheticOptions:
    """Size and format of the synthetic corpus."""

    languages: tuple[str, ...] = option((), "the languages to synthesise; otherwise all 17")
    train_speakers: int = option(22, "training speakers per language", at_least=1, at_most=9999)
    train_seconds: int = option(15, "seconds per training speaker, cut into three utterances", at_least=3, at_most=600)
    dev_speakers: int = option(4, "development speakers per language, 30 s each", at_least=1, at_most=9999)
    test_speakers: int = option(6, "test speakers per language, 30 s each", at_least=1, at_most=9999)
    audio_format: Literal["flac", "wav", "opus"] = option("flac", "wav is the fastest, opus the smallest and slowest")
    relative_paths: bool = option(False, "write wav.scp relative to the corpus directory, so that it can be moved")
    seed: int = option(0, "random seed for the speakers and sentences", at_least=0)


@dataclass(frozen=True)
class NistColumns:
    """Columns of the key, each given by its heading or by its number from 1."""

    utterance_column: str | None = option(None, "the id, which is the audio file's name; else a standard heading, or 1")
    language_column: str | None = option(None, "the language; else a standard heading, or 2")
    duration_column: str | None = option(None, "the nominal duration in seconds, for the 3sec, 10sec and 30sec lists")
    channel_column: str | None = option(None, "the channel of a two-channel file: a or b, or else 1 or 2")
    speaker_column: str | None = option(None, "the speaker id; without it, each segment is a separate speaker")


@dataclass(frozen=True)
class VoxLinguaOptions:
    """The subset of VoxLingua107 to use."""

    languages: tuple[str, ...] = option((), "the codes of the languages to use; otherwise all")
    hours: float | None = option(None, "training hours per language, spread over videos; otherwise all", at_least=0)
    held_out_hours: float = option(0.5, "hours per language in each of dev and test", at_least=0)
    seed: int = option(0, "random seed for the held-out videos and the sampled clips", at_least=0)
