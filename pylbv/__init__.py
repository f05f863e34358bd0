"""Spoken language recognition: `pylbv.load().identify("talk.wav")`.

Every job imports this file, so it imports nothing heavy.
"""

from __future__ import annotations  # or inspect.signature would evaluate the names that only type checkers import

from os import PathLike
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pylbv.recogniser.api import Recogniser
    from pylbv.recogniser.options import Effort
    from pylbv.systems.neural.options import Device

__version__ = "0.3.0.dev0"


def load(
    model: str | PathLike[str] | None = None,
    *,
    effort: Effort | None = None,
    phnrec_dir: str | PathLike[str] | None = None,
    encoder: str | None = None,
    device: Device = "auto",
    vad: Literal["none"] | None = None,
) -> Recogniser:
    """Open the file `model`, or the built-in model.

    `effort` is `fast`, `normal` or `best`: how many of the model's encoders may run when the first is uncertain. It
    is `normal` for the built-in model, and all of them for any other. `phnrec_dir` and `encoder` tell where
    third-party weights are, if they have moved. Encoders run on `device`: `cpu`, `cuda`, or `auto` for a GPU if one
    is usable. With `vad="none"`, all the audio is scored, songs included.

    Raises `pylbv.errors.InputError` if the file is damaged, is no model, or is of a later format.
    """
    from pylbv.recogniser.api import Recogniser
    from pylbv.recogniser.model.loading import open_model

    return Recogniser(open_model(model, effort, phnrec_dir, encoder, device, vad))
