"""Copy a step's outputs from the earlier experiment of --reuse, which is only read.

Copies keep their modification times, so the earlier records of later steps hold for them too. They are not links,
through which an edit of one experiment would alter the other.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pylbv.base.files import replace_atomically
from pylbv.errors import InputError
from pylbv.recipe.launch.job import Job
from pylbv.recipe.resume.records import Record, list_altered_files
from pylbv.recipe.resume.step import Step


@dataclass(frozen=True)
class EarlierStep:
    """The finished `record` that `step` has in the experiment `source`."""

    step: Step
    source: Path
    record: Record

    @classmethod
    def from_experiment(cls, step: Step, source: Path | None) -> Self | None:
        """Return `step` as `source` finished it, or None. Only pylbv's programs are known to declare all outputs."""
        if not (source and step.is_pylbv_program and step.products):
            return None
        record = Record.from_file(source / step.directory.relative_to(step.exp) / "finished")
        if record and all(Path(name).is_relative_to(source) for name in record.outputs):
            return cls(step, source, record)
        return None

    @property
    def outputs(self) -> dict[Path, str]:
        """The earlier fingerprint of each output, by the path of its copy."""
        return {Path(self._relocate(name)): fingerprint for name, fingerprint in self.record.outputs.items()}

    def find_stale_reason(self, overrides: Mapping[Path, str] = {}) -> str:
        """Return why the earlier outputs are not those that the step would write, or "". `overrides`: a dry run's."""
        settings = {flag: self._relocate(value) for flag, value in self.record.settings.items()}
        old = {self._relocate(name): fingerprint for name, fingerprint in self.record.inputs.items()}
        new = self.step.declaration.fingerprint_inputs(overrides)
        for name in old.keys() & new.keys():
            is_relocated = name.endswith(".scp") and Path(name).is_relative_to(self.step.exp)
            if is_relocated and old[name].partition(",")[2] == new[name].partition(",")[2]:
                old[name] = new[name]  # only its size differs, with the length of the experiment's path
        changes = self.step.describe_changes(replace(self.record, settings=settings, inputs=old), new)
        altered = list_altered_files(self.record.outputs)
        return changes or (f"{altered[0]} is missing or altered" if altered else "")

    def copy_outputs(self, jobs: Sequence[Job]) -> None:
        """Copy the outputs and the logs of `jobs`, with scp files pointing at the copies, and finish the step."""
        for original, copy in zip(map(Path, self.record.outputs), self.outputs, strict=True):
            with replace_atomically(copy) as partial:
                if copy.suffix == ".scp":
                    old, new = (os.fsencode(f" {exp}/") for exp in (self.source, self.step.exp))
                    partial.write_bytes(original.read_bytes().replace(old, new))
                else:
                    original.copy(partial)  # a copy-on-write clone where the file system supports it
                status = original.stat()
                os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        for name in list_altered_files(self.record.outputs):
            raise InputError(f"{name} changed while it was being copied; repeat the command")
        for job in jobs:
            job.copy_log(self.source / job.log.relative_to(self.step.exp))
        self.step.write_record(list(self.outputs))

    def _relocate(self, text: str) -> str:
        """Return `text` with the new experiment's path in place of the earlier one's."""
        return text.replace(f"{self.source}/", f"{self.step.exp}/")
