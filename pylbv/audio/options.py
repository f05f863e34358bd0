"""Settings of the speech detectors."""

from dataclasses import dataclass
from typing import Any, Literal

from pylbv.base.options import option

Vad = Literal["learned", "energy"]
InferenceVad = Literal["learned", "energy", "none"]  # `none` keeps the learned detector's level normalisation


def declare_vad_option(default: Vad) -> Any:
    """Declare the --vad option with `default`."""
    return option(default, "the speech detector: a small network, or Kaldi's rule, which takes any loud sound")


@dataclass(frozen=True)
class VadOptions:
    """Energy VAD, as in Kaldi's compute-vad."""

    vad_energy_threshold: float = option(5.0, "a frame is loud if its log energy exceeds this, plus the next term")
    vad_energy_mean_scale: float = option(0.5, "times the utterance's mean log energy", at_least=0)
    vad_frames_context: int = option(0, "frames on each side that vote", at_least=0, at_most=10_000)
    vad_proportion_threshold: float = option(0.6, "fraction of loud votes that makes speech", at_least=0, at_most=1)
