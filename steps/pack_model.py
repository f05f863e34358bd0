#!/usr/bin/env python3
from pathlib import Path

from pylbv.audio.options import Vad, declare_vad_option
from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.errors import InputError
from pylbv.systems.features.options import FeatureOptions


@executable
class PackModel:
    """Pack the front ends, each system's models and the fusion into one file.

    A system's directory is named after it, and contains extractor.h5, classifier.h5, backend.h5 and examples.h5.

    Example: steps/pack_model.py --config features.conf models/fusion.h5 model.h5 models/tv models/lbv
    """

    fusion: Path = reads("the trained fusion")
    model: Path = writes("the packed recogniser")
    parts: tuple[Path, ...] = reads("each system's directory, and each stored front end as NAME.h5")
    front_ends: tuple[str, ...] = option((), "each system's front end, in their order; otherwise all are sdc")
    branch_map: Path | None = reads("lines `language branch`; otherwise the built-in map", None)
    target_map: Path | None = reads("lines `language target`, as the backends were given", None)
    vad: Vad = declare_vad_option("energy")
    synthetic: bool = option(False, "mark the model as trained on the demo's speech; it then warns on each use")
    features: FeatureOptions

    def run(self) -> None:
        from pylbv.audio.speech import VAD_RATE
        from pylbv.backends.backend import Backend
        from pylbv.base.model_file import load_model, save_model
        from pylbv.base.tables import read_table
        from pylbv.data.languages.branches import assign_branches
        from pylbv.fusion.fusion import Fusion
        from pylbv.recogniser.model.structure import CEPSTRAL, EnrollmentExamples, Model, System
        from pylbv.systems.features.front_end import CepstralFrontEnd, FrontEnd
        from pylbv.systems.interfaces import Classifier, Extractor

        front_ends: dict[str, FrontEnd] = {CEPSTRAL: CepstralFrontEnd(self.features)}
        front_ends |= {path.stem: load_model(path, FrontEnd) for path in self.parts if path.suffix == ".h5"}
        directories = [path for path in self.parts if path.suffix != ".h5"]
        front_end_names = self.front_ends or [CEPSTRAL] * len(directories)
        if len(front_end_names) != len(directories) or not front_ends.keys() >= set(front_end_names):
            raise InputError("--front-ends must name one for each system, and each but sdc needs its NAME.h5")
        systems = {
            directory.name: System(
                front_end,
                load_model(directory / "extractor.h5", Extractor),
                load_model(directory / "classifier.h5", Classifier),
                load_model(directory / "backend.h5", Backend),
                load_model(directory / "examples.h5", EnrollmentExamples),
            ).with_out_of_set_detector()
            for directory, front_end in zip(directories, front_end_names, strict=True)
        }
        fusion = load_model(self.fusion, Fusion)
        branches = assign_branches(fusion.languages, self.branch_map, required=())
        target_map = read_table(self.target_map) if self.target_map else {}
        maps = tuple(branches.items()), tuple(target_map.items())
        model = Model(front_ends, systems, fusion, *maps, vad=self.vad, synthetic=self.synthetic, vad_rate=VAD_RATE)
        save_model(self.model, model)
