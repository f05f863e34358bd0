"""Answer the requests of utils/stage.sh in a pass over stage scripts, and predict a real pass by a dry one."""

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from threading import RLock

from pylbv.errors import InputError
from pylbv.recipe.experiment import Experiment, Stage
from pylbv.recipe.launch.shell import StageShell
from pylbv.recipe.resume.commands import REDIRECTED_BLOCK, build_safety_test
from pylbv.recipe.resume.manifest import Manifest
from pylbv.recipe.resume.records import fingerprint_content, is_overlapping
from pylbv.recipe.resume.reuse import EarlierStep
from pylbv.recipe.resume.step import NEVER_RUN, REWRITTEN, Step
from pylbv.recipe.variables import build_run_variables, build_system_variables, format_assignments

_MAX_SKIPS = 200  # of one command, whose loop may be waiting for its effect


class StagePass(ABC):
    """The base of a dry and a real pass. Requests arrive on several threads."""

    stage: Stage

    def __init__(self, experiment: Experiment, shell: StageShell, manifest: Manifest) -> None:
        self.experiment, self.recipe, self.shell, self.manifest = experiment, experiment.recipe, shell, manifest
        self.variables = build_run_variables(experiment) | {"dry_run": False, "changes": ""}
        self.steps: dict[str, Step] = {}
        self.lock = RLock()

    def answer_request(self, words: list[str], exported: dict[str, str]) -> str:
        """Return the shell code that answers `words`, from a script that has `exported` these variables."""
        match words:
            case ["from_run", *names]:
                return format_assignments(self.variables, names)
            case ["from_system", system, *names]:
                return format_assignments(build_system_variables(self.recipe, system), names)
            case ["step", cwd, *rest]:
                step = Step(self.recipe.exp, Path(cwd), rest, exported)
                if self.steps.setdefault(step.name, step) is not step:
                    raise InputError(f"{self.stage.script.name}: two steps are called {step.name}; rename one")
                self.handle_step(step, "--stage asks for it" if self.experiment.is_forced(self.stage) else "")
            case ["failed", location, command]:
                raise InputError(f"{location} failed: {command}")
            case ["rejected"]:
                raise InputError
        return ""

    @abstractmethod
    def handle_step(self, step: Step, forced_reason: str) -> None:
        """Run `step`, or predict its run, if it is stale or there is a `forced_reason`."""

    def find_reusable_step(
        self, step: Step, reason: str, overrides: Mapping[Path, str] = {}
    ) -> tuple[EarlierStep | None, str]:
        """Return the step of --reuse that can replace `step`, which is stale for `reason`, and the reason to print."""
        earlier = EarlierStep.from_experiment(step, self.recipe.reuse)
        if not earlier or self.experiment.is_forced(self.stage):
            return None, reason
        difference = earlier.find_stale_reason(overrides)
        return (None, difference if reason == NEVER_RUN else reason) if difference else (earlier, "copied")


class _UnpredictableError(InputError):
    """A dry run cannot tell what the rest of a stage would do."""


class DryPass(StagePass):
    """Writes nothing, and prints only under --dry-run. It rejects a --stage whose earlier stages are stale."""

    _error: Exception | None  # the first one of the current stage

    def check_stages(self, stages: Collection[Stage]) -> list[Path]:
        """Visit `stages`, and return the results that they leave up to date."""
        self._overrides = {self.recipe.exp / "settings.conf": fingerprint_content(self.recipe.settings.encode())}
        self._current: list[Path] = []
        self.verified: list[Path] = []  # those of `_current` that follow no unpredictable stage
        self._active_stages, self._is_incomplete = set[Stage](), False
        # Stage 0 appends to this file the fingerprints of what it would write.
        with TemporaryFile("w+", encoding="utf-8") as changes:
            os.set_inheritable(changes.fileno(), True)
            self.variables |= {"dry_run": True, "changes": f"/dev/fd/{changes.fileno()}"}
            for stage in self.experiment.stages:
                self.stage = stage
                if self.stage in stages or self._is_incomplete:
                    self._visit_stage()
                if self.stage.number == 0:
                    changes.seek(0)
                    self._overrides |= {Path(name): new for name, new in re.findall("(.*)\t(.*)", changes.read())}
        # An unpredictable stage that will not run may have made any result that is not known to be stale.
        unknown = self.manifest.initial_results if self._is_incomplete else ()
        stale = [path for path in self._overrides if self._overrides[path] == REWRITTEN]
        return self._current + [file for file in unknown if not any(is_overlapping(file, path) for path in stale)]

    def answer_request(self, words: list[str], exported: dict[str, str]) -> str:
        """Answer as any pass does, but also decide which commands may run, and end the script at its first error."""
        with self.lock:
            try:
                if not self._error:
                    return self._answer_dry_request(words, exported)
            except (InputError, OSError) as error:
                self._error = self._classify_failure(error) if words[0] == "failed" else error
            return "trap - DEBUG; exit 1"

    def handle_step(self, step: Step, forced_reason: str) -> None:
        """Note what `step` would change, if it is stale or there is a `forced_reason`."""
        self._reasons[step] = step.find_stale_reason(self.manifest.archived, self._overrides) or forced_reason
        if self._reasons[step]:
            earlier, reason = None, self._reasons[step]
            if self._is_shown:
                earlier, reason = self.find_reusable_step(step, reason, self._overrides)
            self._overrides |= earlier.outputs if earlier else dict.fromkeys(step.products, REWRITTEN)
            self._report_work(f"copy {step.name}" if earlier else f"run {step.name}: {reason}")
        elif step.record:
            outputs = {Path(name): fingerprint for name, fingerprint in step.record.outputs.items()}
            self._overrides |= {file: outputs[file] for file in self.manifest.archived.keys() & outputs}
            self._current += outputs
            self.verified += () if self._is_incomplete else outputs

    def _answer_dry_request(self, words: list[str], exported: dict[str, str]) -> str:
        match words:
            case ["may_run", command, flags]:
                in_substitution = "e" not in flags  # the shell turns `set -e` off in $(...)
                request = f"{'needed' if in_substitution else 'skipped'} {shlex.quote(command)}"
                return f"{build_safety_test(command, in_substitution)} || ! _request {request}"
            case ["executed"]:
                self._report_work("")
            case ["skipped", command] if self._skips[command] < _MAX_SKIPS:
                description = f"run {_quote_first_line(command)}, which is not a step"
                self._report_work("" if self._skips[command] else description)
                self._skips[command] += 1
            case ["skipped" | "needed", command]:
                raise _UnpredictableError(command)
        return super().answer_request(words, exported)

    def _classify_failure(self, error: Exception) -> Exception:
        """Classify a script's failure, which after a skipped command or step may only be for lack of its effect."""
        return _UnpredictableError(error) if any(stage.number for stage in self._active_stages) else error

    def _report_work(self, description: str) -> None:
        if self._is_shown and self.stage not in self._active_stages:
            print(self.stage, flush=True)
        if self._is_shown and description:
            print(f"  would {description}", flush=True)
        self._active_stages.add(self.stage)

    def _visit_stage(self) -> None:
        number, is_included = self.stage.number, self.experiment.is_included(self.stage)
        block = REDIRECTED_BLOCK.search(self.stage.read_script())
        self._error = _UnpredictableError(block[0].strip()) if block else None
        self._is_shown = self.recipe.dry_run and is_included
        self._skips, self._reasons = Counter[str](), dict[Step, str]()
        try:
            if not block:
                self.shell.run(self.stage.script, self.answer_request, quiet=not self._is_shown)
        except InputError as error:
            self._error = self._error or self._classify_failure(error)
        if self._error:
            if self._is_shown and not isinstance(self._error, _UnpredictableError):  # otherwise a real pass shows it
                raise self._error
            cause = _quote_first_line(str(self._error))
            self._report_work(f"run more, which a dry run cannot tell because of {cause}")
            self._is_incomplete |= not is_included
        elif self._is_shown and self.stage not in self._active_stages:
            print(f"{self.stage}: {'up to date' if self._reasons else 'not needed'}", flush=True)
        for step, reason in self._reasons.items():
            self.manifest.check_paths(step.files if is_included else ())
            if reason and step.products and 0 < number < (self.recipe.stage or 0):
                raise InputError(
                    f"stage {number} is not up to date ({step.name}: {reason}); "
                    f"rerun with --stage {number}, or without --stage to redo only what is stale"
                )


def _quote_first_line(command: str) -> str:
    return shlex.quote(command.partition("\n")[0])
