"""Open a model, and configure it for this machine and this use."""

import logging
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, get_args

from pylbv.base.model_file import load_model
from pylbv.errors import InputError
from pylbv.recogniser.model.effort import BUILT_IN_MODEL_PATH, apply_effort
from pylbv.recogniser.model.structure import SYNTHETIC_SPEECH_NOTE, Model
from pylbv.recogniser.options import Effort
from pylbv.systems.neural.options import Device


def open_model(
    path: str | PathLike[str] | None,
    effort: Effort | None,
    phnrec_dir: str | PathLike[str] | None,
    encoder: str | None,
    device: Device,
    vad: str | None,
) -> Model:
    """Return the model at `path`, configured by the other parameters of `pylbv.load`."""
    if device not in get_args(Device):
        raise InputError(f"there is no device '{device}'; choose from {', '.join(get_args(Device))}")
    if vad not in (None, "none"):
        raise InputError(f"vad is {vad!r}; give 'none' to score all the audio, or leave it out")
    if path is None:
        path, effort = BUILT_IN_MODEL_PATH, effort or "normal"
    if Path(path).is_dir():
        raise InputError(f"{fspath(path)} is a directory; name the model's file, such as {Path(path, 'model.h5')}")
    model = load_model(Path(path), Model, private=True).configure_front_ends("with_device", device)
    model = apply_effort(model, effort) if effort else model
    if vad:  # energy-based front ends take the audio as it is
        model = replace(model, vad="none" if model.vad in ("learned", "none") else "energy")
    if model.synthetic:
        logging.getLogger(__name__).warning("%s was trained on %s", fspath(path), SYNTHETIC_SPEECH_NOTE)
    front_ends: dict[str, Any] = dict(model.front_ends)
    for name, front_end in front_ends.items():
        directory = phnrec_dir if name.startswith("phone_") else encoder
        if directory and hasattr(front_end, "relocate_weights"):
            front_ends[name] = front_end.relocate_weights(Path(directory))
    return replace(model, front_ends=front_ends)
