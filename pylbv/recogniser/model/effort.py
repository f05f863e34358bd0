"""Choose how many encoders a model runs, and check that their weights are available."""

from pathlib import Path
from typing import get_args

from pylbv.errors import InputError
from pylbv.recogniser.model.structure import Model
from pylbv.recogniser.options import Effort

BUILT_IN_MODEL_PATH = Path(__file__).parents[1] / "world.h5"


def apply_effort(model: Model, effort: Effort) -> Model:
    """Return `model` limited to the first encoder, the first two or all, by `effort`. It can be raised again."""
    if effort not in get_args(Effort):
        raise InputError(f"there is no effort '{effort}'; choose from {', '.join(get_args(Effort))}")
    return model.configure_front_ends("with_stage_range", 1, {"fast": 1, "normal": 2, "best": None}[effort])


def enable_trained_stages(model: Model) -> Model:
    """Return `model` set to run every encoder that has trained heads on every clip, as enrollment needs."""
    counts = [getattr(system.classifier, "trained_stage_count", 0) for system in model.systems.values()]
    stage_count = max(counts) or None
    return model.configure_front_ends("with_stage_range", stage_count, stage_count)


def ensure_weights(model: Model) -> list[Path]:
    """Return the directories of all the encoders that `model` may run, downloading and verifying their weights."""
    directories = []
    for encoder in model.encoders:
        try:
            directories.append(encoder.ensure_weights())
        except InputError as error:
            if encoder in apply_effort(model, "fast").encoders:
                raise
            raise InputError(f"{error}. With --effort fast, this encoder is not needed") from None
    return directories
