"""The registry entry that describes a subsystem to the recipe. supervector.py is a short example."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal


class File(StrEnum):
    """Path templates of the files that an entry's steps may read and write."""

    AUDIO = "{exp}/data/train/{waveforms}"
    UTT2CLASS = "{exp}/data/train_all/utt2class"
    UTT2SPK = "{exp}/data/train_all/utt2spk"
    FRONT_END = "{exp}/models/front_ends/{front_end}.h5"
    FEATURES = "scp:{features}/train_all/feats.scp"
    UBM = "{exp}/models/ubm.h5"
    BRANCH_GMMS = "{exp}/models/lbv/gmms.h5"
    EXTRACTOR = "{exp}/models/{system}/extractor.h5"


# The arguments after `step NAME`. A program may be its class, and an options class stands for the run's flags.
Command = tuple[str | type, ...]


@dataclass(frozen=True)
class FrontEndEntry:
    """A front end's name, the step that creates it, and its default data augmentation."""

    name: str
    step: Command = ()  # writes File.FRONT_END
    augment: tuple[str, ...] = ("speed",)  # the augmentations that improved it on development data


SDC = FrontEndEntry("sdc")


@dataclass(frozen=True, kw_only=True)
class Subsystem:
    """A subsystem's front end, prerequisites, extractor step, classifier and options."""

    front_end: FrontEndEntry = SDC
    needs: tuple[Literal["ubm", "branches"], ...] = ()
    extractor: Command = ()  # writes File.EXTRACTOR
    classifier: str = "svm"
    classifier_method: str = ""  # for a classifier that it defines: `module:function`, as in the registry
    is_calibrated: bool = False  # its scores are log-likelihoods, which the default backend only scales
    options: tuple[type, ...] = ()  # its option dataclasses, whose flags run.sh then takes
    stored: Mapping[str, type] = field(default_factory=dict)  # its classes, by their names in a model file
    check: Callable[[Any], None] = lambda options: None  # given the first of `options`, rejects an unsupported run
