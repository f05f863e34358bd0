"""Settings of the pretrained encoder."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pylbv.base.installation import ROOT
from pylbv.base.options import option, resource
from pylbv.errors import InputError

Device = Literal["auto", "cpu", "cuda"]

_PIP_COMMANDS = {  # by set_up.sh's extra
    "neural": "pip install torch transformers",
    "gpu": "pip install 'onnxruntime-gpu[cuda,cudnn]' && pip install --force-reinstall --no-deps onnxruntime-gpu",
}


def declare_device_option() -> Any:
    """Declare the --device option."""
    return resource("auto", "where pretrained encoders run; auto takes a GPU if one is usable")


@dataclass(frozen=True)
class NeuralOptions:
    """The pretrained encoder of `--systems neural` and `--frames neural`."""

    encoder: str = option(
        "openai/whisper-base",
        "a Hugging Face name, name@revision or directory: Whisper of any size, or one of the wav2vec2 family; "
        "or several, cheapest first, of which a later one scores only what the others leave uncertain",
    )
    encoder_fast: bool = option(False, "run only the first half of the encoder, and no decoder")
    encoder_precision: Literal["auto", "float32", "bfloat16"] = option(
        "auto",
        "auto runs Whisper in int8, or float16 on a GPU, with half the frames in its upper layers, and the wav2vec2 "
        "family in bfloat16 on a GPU; float32 runs either exactly",
    )
    hidden_logits: tuple[str, ...] = option((), "Whisper's codes of languages whose logits to ignore, such as 'cs hi'")
    device: Device = declare_device_option()

    @property
    def encoders(self) -> list[str]:
        """The sources in `encoder`. A single directory may have spaces in its name; among several, it needs quotes."""
        with suppress(ValueError, OSError):
            if not Path(self.encoder).is_dir():
                return shlex.split(self.encoder) or [self.encoder]
        return [self.encoder]


@dataclass(frozen=True)
class FrameOptions:
    """The encoder's frames, for `--frames neural`."""

    encoder_frame_dim: int = option(128, "dimensions that --frames neural keeps", at_least=1)


def check_encoder_sources(options: NeuralOptions) -> None:
    """Raise InputError unless each encoder of `options` is a directory or a well-formed name. No network is used."""
    for source in options.encoders:
        if not (source and Path(source).is_dir()) and not re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?", source):
            raise InputError(
                f"--encoder '{source}' is neither a directory nor a Hugging Face name; "
                "give the directory that holds config.json, or a name such as openai/whisper-base"
            )


def check_torch() -> None:
    """Raise InputError, with the installation command, unless torch and transformers are installed."""
    if not (find_spec("torch") and find_spec("transformers")):
        command = format_install_command("neural")
        raise InputError(f"the wav2vec2 family needs torch and transformers; install them with: {command}")


def format_install_command(extra: str) -> str:
    """Return the shell command that adds `extra` to this installation."""
    if (ROOT / "pyproject.toml").exists():
        return f"{shlex.quote(str(ROOT / 'utils/set_up.sh'))} {extra}"
    return _PIP_COMMANDS[extra]
