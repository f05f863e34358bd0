"""`pylbv run` and `pylbv init`."""

import os
import shlex
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from pylbv.base.installation import ROOT, require_posix
from pylbv.base.options import writes
from pylbv.errors import InputError

_DIRECTORIES = ("egs", "steps", "utils", "local")
# The table of languages and the demo's texts are read from the package, so copies would only mislead.
_IGNORED_FILES = shutil.ignore_patterns(".*", "__pycache__", "exp", "languages.txt", "demo_texts")
_RUN_SCRIPT = """#!/usr/bin/env bash
# Settings are in conf/, the launcher in cmd.sh, and the stages in egs/lre11/. --help-all lists every option.
exec "$(dirname -- "$0")/egs/lre11/run.sh" "$@"
"""


@dataclass(frozen=True)
class Run:
    """Train and evaluate a recogniser: egs/lre11/run.sh, with all its options."""

    arguments: tuple[str, ...]

    def run(self) -> None:
        require_posix()
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and the shell would inherit that
            signal.signal(ignored, signal.SIG_DFL)
        script = str(ROOT / "egs" / "lre11" / "run.sh")
        os.execvpe("bash", ["bash", script, *self.arguments], os.environ | {"PYLBV_PYTHON": sys.executable})


@dataclass(frozen=True, kw_only=True)
class Init:
    """Create an editable copy of the recipe: run.sh, conf/, the stages and the steps.

    The copy runs with the Python that has this pylbv.

    Example: pylbv init mine && mine/run.sh
    """

    directory: Path = writes("a new or empty directory")

    def run(self) -> None:
        directory = self.directory
        if directory.exists() and any(directory.iterdir()):
            raise InputError(f"{directory} is not empty; name a new directory, so that nothing of yours is overwritten")
        if any(directory.resolve().is_relative_to(ROOT / name) for name in _DIRECTORIES):
            raise InputError(f"{directory} is inside the recipe that would be copied; name a directory elsewhere")
        for name in _DIRECTORIES:
            shutil.copytree(ROOT / name, directory / name, ignore=_IGNORED_FILES)
        shutil.copy(ROOT / "cmd.sh", directory)
        first, rest = (ROOT / "path.sh").read_text(encoding="utf-8").split("\n", 1)
        python = f"[[ -n ${{PYLBV_PYTHON:-}} ]] || PYLBV_PYTHON={shlex.quote(sys.executable)}"
        (directory / "path.sh").write_text(f"{first}\n{python}\n\n{rest}", encoding="utf-8")
        (directory / "conf").symlink_to("egs/lre11/conf")
        (directory / "run.sh").write_text(_RUN_SCRIPT)
        (directory / "run.sh").chmod(0o755)
        print(f"Edit {directory / 'conf' / 'recipe.conf'}, then run {directory}/run.sh")
