import runpy

import pytest

from pylbv.base.installation import ROOT
from pylbv.base.program import run_command


@pytest.fixture(scope="session")
def run_step():
    """Return a function that runs a program of steps/ in this process, and asserts that it succeeds."""

    def run(name, *arguments):
        (program,) = (value for value in runpy.run_path(str(ROOT / "steps" / name)).values() if hasattr(value, "run"))
        assert run_command(program, list(map(str, arguments)), name) == 0

    return run
