"""One process of a step, with its log and the marker file that it writes when it succeeds."""

import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pylbv.base.files import write_text
from pylbv.base.progress import PROGRESS_LINE
from pylbv.errors import InputError
from pylbv.recipe.launch.processes import to_shell_status
from pylbv.recipe.resume.records import fingerprint_files, list_altered_files

# Environment variables that the recipe sets for a step.
SCRATCH_VARIABLE = "PYLBV_SCRATCH"  # a directory that lasts while the step is unfinished and its inputs stay the same
LOGS_VARIABLE = "PYLBV_LOGS"  # the path prefix of any further logs

_STARTED = "# Started at "
_WARNING = re.compile(r"^WARNING: (.*(?:\n .*)*)", re.MULTILINE)
_ERROR = re.compile(r"^ERROR: (.*)", re.MULTILINE | re.DOTALL)
_MIN_FREE_BYTES = 1 << 20


@dataclass(frozen=True)
class Job:
    """A command with its outputs, log and environment."""

    command: Sequence[str]
    outputs: Sequence[Path]
    log: Path  # each attempt appends to it
    marker: Path  # holds the outputs' fingerprints
    environment: dict[str, str] = field(default_factory=dict)
    working_directory: str | None = None
    stdin: str = os.devnull
    may_fork: bool = False  # it is a step's script, with no setting that a library would read as it loads

    def run(self, threads: int, call: Callable[..., int]) -> int:
        """Run the command on `threads` threads through `call`, such as subprocess.call. Return its exit status."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        environment = os.environ | self.environment | {"OMP_NUM_THREADS": str(threads)}
        with self.log.open("a", encoding="utf-8") as log, Path(self.stdin).open("rb") as stdin:
            print(f"# {self.format_command()}", file=log)
            print(f"{_STARTED}{time.ctime()} on {os.uname().nodename}; threads: {threads}", file=log, flush=True)
            started, before = time.monotonic(), fingerprint_files(filter(Path.is_dir, self.outputs))
            status = to_shell_status(
                call(self.command, env=environment, cwd=self.working_directory, stdin=stdin, stdout=log, stderr=log)
            )
            if status == 0:
                write_text(self.marker, json.dumps(dict(fingerprint_files(self.outputs).items() - before.items())))
            print(f"# Ended with status {status} after {time.monotonic() - started:.1f} s", file=log)
        return status

    def format_command(self) -> str:
        """Return a shell command that repeats the job from any directory."""
        command = shlex.join(self.command) + ("" if self.stdin == os.devnull else f" <{shlex.quote(self.stdin)}")
        return f"(cd {shlex.quote(self.working_directory)} && {command})" if self.working_directory else command

    def copy_log(self, original: Path) -> None:
        """Write the log of a job whose outputs were copied: its command, then the last attempt in `original`."""
        attempt = replace(self, log=original)._read_last_attempt()
        write_text(self.log, f"# {self.format_command()}\n# Copied from {original}\n{attempt and _STARTED + attempt}")

    @property
    def is_finished(self) -> bool:
        """Whether the job has succeeded, and its outputs are unchanged since."""
        try:
            return not list_altered_files(json.loads(self.marker.read_bytes()))
        except FileNotFoundError, ValueError:
            return False

    @property
    def written_files(self) -> list[Path]:
        """The files that the job wrote, once it has succeeded. Its output directories may contain other files too."""
        return sorted(map(Path, json.loads(self.marker.read_bytes())))

    @property
    def progress(self) -> float:
        """The completed fraction, from 0 to 1."""
        return 1.0 if self.marker.exists() else int([0, *PROGRESS_LINE.findall(self._read_last_attempt())][-1]) / 100

    @property
    def warnings(self) -> list[str]:
        return _WARNING.findall(self._read_last_attempt())

    def build_error(self, launcher_output: str = "") -> InputError:
        """Return the job's error message or, failing that, the likeliest cause, such as `launcher_output`."""
        output = self._read_last_attempt()
        lines = [line for line in output.splitlines()[1:] if not line.startswith(("# ", "Progress: "))]
        error = _ERROR.search("\n".join(lines))
        if error:
            cause = [error[1]]
        elif shutil.disk_usage(self.marker.parent).free < _MIN_FREE_BYTES:
            cause = ["no space left on device; free some and run the same command again"]
        elif launcher_output:
            cause = ["a job did not finish; fix the cause below, and run the same command to resume", launcher_output]
        elif re.search(r"^# Ended with status (137|143) ", output, re.MULTILINE):
            cause = ["a job was killed; run the same command to resume, with a lower --nj if memory ran out"]
        else:
            kaldi_errors = [line for line in lines if line.startswith("ERROR (")]  # as Kaldi's programs do
            cause = ["a job failed", *(kaldi_errors or lines)[-1:]]
        return InputError("\n".join(cause) + (f"\n(see {self.log})" if output else ""))

    def _read_last_attempt(self) -> str:
        """Return the log of the latest attempt."""
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        return text.rpartition(_STARTED)[2]
