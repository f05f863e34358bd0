"""Settings for the use of a trained model."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from pylbv.base.options import option, resource
from pylbv.errors import InputError
from pylbv.systems.neural.options import Device, declare_device_option

Effort = Literal["fast", "normal", "best"]


@dataclass(frozen=True)
class ModelOptions:
    """The model."""

    effort: Effort | None = option(None, "whether larger encoders run when the first is uncertain; normal if built in")
    phnrec_dir: Path | None = resource(
        None, "the parent of BUT's PHN_*_SPDAT_LCRC_N1500 directories, if they have moved"
    )
    encoder: str | None = resource(
        None, "the pretrained encoder's directory, if it has moved or the hub is unreachable"
    )
    device: Device = declare_device_option()


@dataclass(frozen=True)
class ModelAndVadOptions(ModelOptions):
    """The model."""

    vad: Literal["none"] | None = option(None, "none turns the speech detector off, and scores all audio, even songs")


def split_model_argument[Argument: (str, Path)](
    arguments: Sequence[Argument], required: str = ""
) -> tuple[Path | None, Sequence[Argument]]:
    """Return the model that `arguments` start with, by its name or content (None: the built-in one), and the rest.

    Raise InputError if nothing follows the model, although inputs of the kind `required` must.
    """
    import h5py

    if not arguments or "\0" in str(arguments[0]):
        return None, arguments
    first = Path(arguments[0])
    is_experiment = len(arguments) > 1 and os.path.isfile(first / "model.h5")  # noqa: PTH113 (it never raises)
    if first.suffix.lower() in (".h5", ".hdf5") or is_experiment or h5py.is_hdf5(first):
        if required and len(arguments) == 1:
            raise InputError(f"{first} is a model; name the {required} after it")
        return first, arguments[1:]
    return None, arguments


def declare_allow_pipes_option() -> Any:
    """Declare the --allow-pipes option."""
    return option(False, "run the commands in a wav.scp; only for data that you trust")


@dataclass(frozen=True)
class RequestOptions:
    """The candidate languages and the audio."""

    languages: str | None = option(
        None, 'only these, by any name or tag, such as "czech pl pt-BR"; oos is "none of these"'
    )
    priors: str | None = option(None, 'such as "czech=0.6 polish=0.3"; other languages divide the remainder')
    channel: int | None = option(
        None, "only this channel, counted from 0; otherwise channels are chosen by their speech", at_least=0
    )
    raw_format: str | None = option(
        None, "for headerless audio: ENCODING:RATE[:CHANNELS] by ffmpeg's names, such as mulaw:8000"
    )
    allow_pipes: bool = declare_allow_pipes_option()

    def to_keywords(self) -> dict[str, Any]:
        """Return these options as the keyword arguments of the methods of `Recogniser`."""
        return asdict(self) | {"priors": self.parse_priors()}

    def parse_priors(self) -> dict[str, float]:
        """Return the probability of each language in `priors`."""
        table = {}
        for entry in split_words(self.priors or ""):
            name, _, number = entry.rpartition("=")
            try:
                if not name or name in table:
                    raise ValueError
                table[name] = float(number)
            except ValueError:
                raise InputError(f"--priors has '{entry}'; write each language once, as in czech=0.6") from None
        return table


@dataclass(frozen=True)
class SegmentOptions:
    """Segmentation. All are in seconds."""

    window: float = option(5.0, "the maximum window length", at_least=0.5, at_most=600)
    hop: float = option(
        1.0, "the minimum window length, and so the minimum step between changes of language", at_least=0.1, at_most=600
    )
    usual_turn: float = option(20.0, "how long a language is expected to last", at_least=0.1, at_most=1e6)
    longest_pause: float = option(1.5, "a longer silence ends a turn", at_least=0)

    def __post_init__(self) -> None:
        if not (0.1 <= self.hop <= self.window and self.usual_turn > 0):
            raise InputError("the hop must be from 0.1 s up to the window, and the usual turn above 0; change them")


def split_words(text: str) -> list[str]:
    """Split `text` at commas and whitespace."""
    return text.replace(",", " ").split()
