"""`pylbv download`."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pylbv
from pylbv.base.options import reads_any
from pylbv.errors import InputError
from pylbv.recogniser.options import ModelOptions


@dataclass(frozen=True, kw_only=True)
class Download:
    """Download and verify a model's encoders, so that it can be used offline.

    Name a model.h5, or leave it out for the built-in model. The weights go to the Hugging Face cache ($HF_HOME).

    Example: pylbv download --effort best
    """

    model: tuple[Path, ...] = reads_any("a model.h5; otherwise the built-in model")
    options: ModelOptions

    def run(self) -> None:
        if len(self.model) > 1:
            raise InputError(f"download takes one model, not {len(self.model)}; run it once for each")
        directories = pylbv.load(*self.model, **asdict(self.options)).download()
        print("\n".join(map(str, directories)) or "This model has no encoder, so there is nothing to download.")
