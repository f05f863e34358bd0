"""The flags of run.sh that suit the data."""

import logging
import shlex
from pathlib import Path

from pylbv.base.command_line import read_config
from pylbv.base.installation import ROOT
from pylbv.base.options import iterate_parameters
from pylbv.data.readers.directory import DataDirectory
from pylbv.errors import InputError
from pylbv.recipe.options import Recipe
from pylbv.systems.neural.options import NeuralOptions
from pylbv.systems.neural.weights import find_weights

log = logging.getLogger(__name__)

BEST_CONFIG = ROOT / "egs" / "lre11" / "conf" / "best.conf"


def build_recipe_flags(
    source: DataDirectory, systems: str | None, encoder: str | None, mfcc_config: Path | None
) -> list[str]:
    """Return run.sh's flags for the data `source`, overridden by any `systems`, `encoder` and `mfcc_config`.

    The encoders' weights are downloaded here, where the progress is visible and a failure wastes no work.
    """
    if source.features and not mfcc_config:
        raise InputError(
            f"{source.path} has features but no audio. A wav.scp would give a far better model; if there is none, "
            "give --mfcc-config the mfcc.conf that made these raw MFCCs, so that the model can score audio"
        )
    if source.features:
        flags, systems = ["--input-features=raw"], systems or "tv lbv"
    else:
        flags = [f"--config={BEST_CONFIG}"]
    if not systems or "neural" in systems.split():
        encoder = encoder and _expand_encoder_directory(encoder)
        for name in NeuralOptions(encoder).encoders if encoder else read_default_encoders():
            if not Path(name).is_dir():
                find_weights(name)
    overrides = {"--systems": systems, "--encoder": encoder, "--mfcc-config": mfcc_config}
    return [*flags, *(f"{flag}={value}" for flag, value in overrides.items() if value)]


def read_default_encoders() -> list[str]:
    """Return the names of the encoders in best.conf."""
    return read_config(BEST_CONFIG, iterate_parameters(Recipe)).get("encoder", NeuralOptions.encoder).split()


def _expand_encoder_directory(encoder: str) -> str:
    """Return the default encoders' subdirectories of `encoder`, as a failed download advises, or else `encoder`."""
    copies = [Path(encoder, Path(name).name) for name in read_default_encoders()]
    existing = [copy for copy in copies if copy.is_dir()]
    for copy in copies:
        if existing and copy not in existing:
            log.warning("%s does not exist, so the model will lack that encoder and be less accurate", copy)
    return shlex.join(map(str, existing)) or encoder
