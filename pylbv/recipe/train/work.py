"""The hidden directory in which `pylbv train` runs run.sh."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pylbv.base.installation import ROOT
from pylbv.base.locks import try_lock
from pylbv.base.progress import clear_progress_bar
from pylbv.base.safety import sync_directory
from pylbv.data.readers.directory import DataDirectory
from pylbv.errors import InputError
from pylbv.recipe.launch.processes import create_process_group, to_shell_status
from pylbv.recipe.train.sources import merge_sources

log = logging.getLogger(__name__)

RECIPE = ROOT / "egs" / "lre11"
_LOCK_FILE = "pylbv-train.lock"
_PHASES = {0: "Checking the data", 1: "Analysing the speech", 5: "Learning the languages", 9: "Testing the model"}


class WorkDirectory:
    """A directory beside the model, so that the same command finds it again, and the model is moved by a rename."""

    def __init__(self, model: Path) -> None:
        self.path = model.with_name(f".{model.name}.work")  # hidden, so that no search for audio enters it
        self.data, self.exp = self.path / "data", self.path / "exp"
        self.is_resumable = self.exp.exists()

    @contextmanager
    def acquire(self, inputs: Sequence[Path]) -> Iterator[None]:
        """Create and lock the directory, which must not contain `inputs`. Then remove it unless `is_resumable`."""
        lock_path = self.path / _LOCK_FILE
        is_foreign = self.path.exists() and not lock_path.exists() and any(self.path.iterdir())
        if is_foreign or any(source.resolve().is_relative_to(self.path.resolve()) for source in inputs):
            raise InputError(
                f"{self.path} is the work directory, but contains other files; give the model another name"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with lock_path.open("a") as lock:
            if not try_lock(lock.fileno()):
                raise InputError(f"another `pylbv train` is using {self.path}; wait for it, or stop it")
            try:
                yield
            finally:
                if self.is_resumable:
                    log.info("The same command resumes from the work directory. To discard it, remove %s", self.path)
                else:
                    self._remove_experiment()
                    lock.close()  # or NFS would keep the file
                    shutil.rmtree(self.path)

    def prepare_training_set(self, sources: Sequence[DataDirectory]) -> Path:
        """Return a data directory of all `sources`, merged in this directory.

        A single source is used directly, so that messages name its lines, unless it contains this directory.
        """
        if len(sources) == 1 and not self.path.resolve().is_relative_to(sources[0].path.resolve()):
            return sources[0].path
        sync_directory(self.data, merge_sources(sources))
        return self.data

    def run(self, flags: Sequence[str]) -> int:
        """Run run.sh with `flags`, and return its exit status. It prints warnings, errors and a progress bar."""
        command = ["bash", str(RECIPE / "run.sh"), *flags, f"--exp={self.exp}"]
        environment = os.environ | {"PYLBV_PYTHON": sys.executable, "PYLBV_RECIPE": str(RECIPE)}
        with create_process_group() as popen_options:
            recipe = subprocess.Popen(
                command, stdout=subprocess.PIPE, encoding="utf-8", env=environment, **popen_options
            )
            stage = 0
            for line in recipe.stdout or ():
                match = re.match(r"Stage (\d+)", line)
                if match:
                    stage = int(match[1])
                    self.is_resumable |= stage > 0
                    if stage in _PHASES:
                        clear_progress_bar()
                        print(f"{_PHASES[stage]}...", flush=True)
                elif stage == 0:  # the table of languages
                    print(line, end="", flush=True)
            return to_shell_status(recipe.wait())

    def _remove_experiment(self) -> None:
        """Remove the experiment by way of a rename, so that a kill leaves no partial experiment to be resumed."""
        discarded = self.path / "discarded"
        shutil.rmtree(discarded, ignore_errors=True)
        if self.exp.exists():
            shutil.rmtree(self.exp.rename(discarded))
        shutil.rmtree(self.data, ignore_errors=True)
