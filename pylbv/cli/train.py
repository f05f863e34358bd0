"""`pylbv train`."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from pylbv.base.files import is_stream
from pylbv.base.installation import require_posix
from pylbv.base.options import declare_force_option, option, reads, resource, writes
from pylbv.base.safety import Output, check_outputs, list_declared_files
from pylbv.errors import InputError
from pylbv.recogniser.options import declare_allow_pipes_option
from pylbv.systems.neural.options import Device, declare_device_option


@dataclass(frozen=True, kw_only=True)
class Train:
    """Train the best model for your labelled speech, and write a report beside it.

    Give a few minutes of each language, from as many speakers as you can. The same command resumes a stopped run.

    Example: pylbv train audio/ -o model.h5      (with files such as audio/welsh/1.mp3 or audio/welsh/ann/1.mp3)
    """

    data: tuple[Path, ...] = reads(
        "directories with a subdirectory for each language, manifests, shards or data directories"
    )
    output: Path | None = writes("the model. Its report takes the suffix .html", None, form="model")
    systems: str | None = option(None, "run.sh's --systems, in place of the default; 'tv lbv' needs no download")
    encoder: str | None = option(None, "another pretrained encoder, or a directory with a copy of the default one")
    mfcc_config: Path | None = reads("for data that has only feats.scp: the Kaldi mfcc.conf that made them", None)
    nj: int | None = resource(None, "maximum parallel jobs; by default one per core, as memory allows", at_least=1)
    device: Device = declare_device_option()
    allow_pipes: bool = declare_allow_pipes_option()
    force: bool = declare_force_option()

    def run(self) -> int:
        require_posix()
        from pylbv.recipe.launch.processes import unwind_on_signals
        from pylbv.recipe.train.settings import build_recipe_flags
        from pylbv.recipe.train.sources import read_sources
        from pylbv.recipe.train.work import WorkDirectory

        if self.output is None or is_stream(self.output):
            raise InputError("name the model's file with -o, as in -o model.h5")
        model, report = self.output, self.output.with_suffix(".html")
        self._check_outputs(report)
        sources = read_sources(self.data, self.allow_pipes)
        flags = [*build_recipe_flags(sources[0], self.systems, self.encoder, self.mfcc_config), f"--nj={self.nj or ''}"]
        work = WorkDirectory(model)
        with unwind_on_signals(), work.acquire(self.data):
            if work.is_resumable:
                print(f"Resuming from {work.path}")
            status = work.run([*flags, f"--device={self.device}", f"--train={work.prepare_training_set(sources)}"])
            if status:
                return status
            summary = (work.exp / "cross_validation" / "summary.txt").read_text(encoding="utf-8")
            self._check_outputs(report)  # the files may have changed during training
            (work.exp / "model.h5").replace(model)
            (work.exp / "report.html").replace(report)
            work.is_resumable = False
        print(f"\n{summary}\nModel:   {model}\nReport:  {report}")
        print(f"Try it:  pylbv identify {shlex.quote(str(model))} AUDIO")
        return 0

    def _check_outputs(self, report: Path) -> None:
        """Raise InputError unless the model and the `report` may be written."""
        if is_stream(report):
            raise InputError(
                f"{report} is not a regular file, so the report cannot be written; give the model another name"
            )
        outputs, inputs = list_declared_files(self)
        check_outputs([*outputs, Output(report, "page")], inputs, force=self.force)
