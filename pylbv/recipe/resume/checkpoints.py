"""Save a trainer's state after every EM iteration, so that a killed run loses one iteration at most."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

from pylbv.base.model_file import load_model, save_model
from pylbv.base.progress import track_progress
from pylbv.base.specifiers import is_file_name, is_specifier, parse_rspecifier
from pylbv.errors import InputError
from pylbv.recipe.launch.job import SCRATCH_VARIABLE
from pylbv.recipe.resume.records import Declaration

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoints:
    """The trainer states that are saved in `directory`."""

    directory: Path

    def run_iterations[State](
        self, name: str, initialise: Callable[[], State], update: Callable[[State, int], State], iterations: int
    ) -> State:
        """Return the state from `initialise` and `iterations` calls of `update`, resuming at the checkpoint `name`."""
        path, saved = self.directory / f"{name}.h5", {}
        try:
            if path.exists():
                saved = load_model(path, dict)
                log.info("Resuming after iteration %d of %s", saved["passes"], name)
        except InputError:
            log.info("Starting again, as %s is damaged", path)
        if not saved:
            saved = {"passes": 0, "state": initialise()}
            save_model(path, saved)
        state = saved.pop("state")
        for number in track_progress(range(saved["passes"] + 1, iterations + 1)):
            state = update(state, number)
            save_model(path, {"passes": number, "state": state})
        return state


@contextmanager
def open_checkpoints(step: Any, model: Path) -> Iterator[Checkpoints]:
    """Yield checkpoints, beside `model`, that last until `step` succeeds or has other inputs or settings."""
    if SCRATCH_VARIABLE in os.environ:  # the recipe manages that directory, and keeps it until the record is written
        yield Checkpoints(Path(os.environ[SCRATCH_VARIABLE]))
        return
    declaration, parent = Declaration.from_program(step), model.with_name(f".{model.name}.checkpoints")
    specifiers = filter(is_specifier, map(str, declaration.sources))
    has_pipe = not all(is_file_name(parse_rspecifier(text).name) for text in specifiers)  # whose data is unknown
    key = os.urandom(8) if has_pipe else repr([declaration.settings, declaration.fingerprint_inputs()]).encode()
    directory = parent / blake2b(key, digest_size=8).hexdigest()
    if not directory.exists():
        shutil.rmtree(parent, ignore_errors=True)
    yield Checkpoints(directory)
    shutil.rmtree(parent, ignore_errors=True)
