"""The options of run.sh."""

from dataclasses import dataclass, make_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pylbv.audio.options import Vad, declare_vad_option
from pylbv.backends.options import BackendOptions, FilterOptions
from pylbv.base.command_line import format_config_line
from pylbv.base.options import iterate_values, option, resource
from pylbv.data.experiment.options import Augmentation, DataOptions, get_role
from pylbv.errors import InputError
from pylbv.metrics.options import EvaluationOptions
from pylbv.recipe.launch.options import declare_min_job_seconds_option
from pylbv.systems.external import ExternalOptions
from pylbv.systems.features.options import FeatureOptions
from pylbv.systems.gmm.options import BranchGmmOptions, UbmOptions
from pylbv.systems.ivector.options import BranchSubspaceOptions, SubspaceOptions
from pylbv.systems.neural.subsystem import FRAMES
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.registry import SUBSYSTEMS
from pylbv.systems.subsystem import SDC, FrontEndEntry, Subsystem

# An external system's name is also a directory name, beside these.
_ROLES = ("train", "background", "dev", "test")
_COMBINED_SETS = ("train_all", "dev_all", "backend_train")
_RESERVED = ("fused", "sdc", "neural_frames", "front_ends", "augmented", "check", "filter")

_SUBSYSTEM_GROUPS = {group.__name__: group for entry in SUBSYSTEMS.values() for group in entry.options}
SubsystemOptions: Any = make_dataclass("SubsystemOptions", _SUBSYSTEM_GROUPS.items(), frozen=True)


@dataclass(frozen=True)
class PretrainedOptions:
    """Models that were trained elsewhere. They determine the sizes and, where they record it, the front end."""

    ubm: Path | None = option(None, "use this UBM: ubm.h5, a whole model, or Kaldi's final.ubm or final.dubm")
    extractor: Path | None = option(None, "use this extractor and its UBM: extractor.h5, a model, or Kaldi's final.ie")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Train a language recogniser, and score and evaluate test sets. These are all the options.

    Example: egs/lre11/run.sh --train data/train --dev data/dev --test data/test --exp exp/mine
    """

    exp: Path = resource(Path("exp/lre11"), "the directory for everything that is written")
    reuse: Path | None = resource(None, "an earlier experiment, from which to copy whatever is up to date")
    stage: int | None = resource(None, "redo this stage and the later ones", at_least=0)
    stop_stage: int | None = resource(None, "the last stage to run", at_least=0)
    dry_run: bool = resource(False, "only say what would run, and why")
    nj: int | None = resource(None, "the most jobs at once; if unset, one a core, as memory allows", at_least=1)
    cmd: str = resource("", "a launcher in Kaldi's convention, such as 'slurm.py --mem 4G'; if unset, cmd.sh's")
    least_job_seconds: float = declare_min_job_seconds_option()
    systems: tuple[str, ...] = option(("tv", "lbv"), f"the subsystems to fuse, of: {', '.join(SUBSYSTEMS)}")
    tv_classifier: Literal["svm", "gaussian"] = option("svm", "the classifier of the i-vectors")
    frames: Literal["sdc", "neural"] = option("sdc", "what the GMMs model: SDC, or the pretrained encoder's frames")
    augment: tuple[Literal["auto", Augmentation], ...] = option(
        ("auto",), "also train on augmented copies of the training speech; auto gives each system those that help it"
    )
    vad: Vad = declare_vad_option("learned")
    mfcc_config: Path | None = option(None, "a Kaldi mfcc.conf, in place of the recipe's")
    vad_config: Path | None = option(None, "a Kaldi vad.conf, in place of the recipe's; it implies --vad energy")
    backend_study: bool = option(False, "add the backends paper's table and figures to the report")
    data: DataOptions
    external: ExternalOptions
    features: FeatureOptions
    pretrained: PretrainedOptions
    ubm: UbmOptions
    branch_gmm: BranchGmmOptions
    subspace: SubspaceOptions
    branch_space: BranchSubspaceOptions
    subsystem_options: SubsystemOptions
    classifier: ClassifierOptions
    backend: BackendOptions
    filter: FilterOptions
    evaluation: EvaluationOptions

    def __post_init__(self) -> None:
        external = self.external.systems
        for name in external:
            if name in (*SUBSYSTEMS, *_RESERVED, *_COMBINED_SETS) or get_role(name) in _ROLES:
                raise InputError(f"the name {name} is the recipe's own; call your system something else")
        for name in self.systems:
            if name not in SUBSYSTEMS and name not in external:
                raise InputError(f"--systems names {name}; choose from {', '.join([*SUBSYSTEMS, *external])}")
        if not self.subsystems or len(set(self.systems)) < len(self.systems):
            raise InputError("--systems must name one system or more, each once")
        if self.data.input_features and self.vad == "learned":
            raise InputError("the learned speech detector needs audio; with --input-features, give --vad energy")
        for entry in [*self.subsystems.values(), *([SUBSYSTEMS["neural"]] if self.frames == "neural" else [])]:
            if entry.options:
                entry.check(self.get_subsystem_options(entry.options[0]))

    def get_subsystem_options(self, group: type) -> Any:
        """Return the values of `group`, one of the option classes that subsystems declare."""
        return getattr(self.subsystem_options, group.__name__)

    @cached_property
    def subsystems(self) -> dict[str, Subsystem]:
        """The entries of --systems, and all external systems unless --systems names any of those."""
        external = self.external.systems
        names = [*self.systems, *(external if external.keys().isdisjoint(self.systems) else ())]
        return {
            name: self.external.build_subsystem(name) if name in external else self._get_built_in_entry(name)
            for name in names
        }

    @property
    def gmm_front_end(self) -> FrontEndEntry:
        return FRAMES if self.frames == "neural" else SDC

    @cached_property
    def settings(self) -> str:
        """All that results depend on, as a file for --config."""
        listed = replace(self, systems=tuple(self.subsystems))
        return "".join(format_config_line(p.flag, value) for p, value in iterate_values(listed) if p.role != "resource")

    def _get_built_in_entry(self, name: str) -> Subsystem:
        entry = replace(SUBSYSTEMS[name], classifier=self.tv_classifier) if name == "tv" else SUBSYSTEMS[name]
        return replace(entry, front_end=self.gmm_front_end) if entry.front_end == SDC else entry
