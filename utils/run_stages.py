#!/usr/bin/env python3
"""Run the stages, for run.sh: run_stages.py [OPTION]...

$PYLBV_RECIPE is the recipe's directory, and $train_cmd, which cmd.sh sets, is the default of --cmd.
With `--print NAME` first, it only checks the options, and prints one of the run's variables.
"""

import os
import sys
from pathlib import Path

from pylbv.base.program import run_with_error_handling
from pylbv.recipe.experiment import resolve_experiment
from pylbv.recipe.run import run
from pylbv.recipe.variables import build_run_variables


def main(argv: list[str]) -> int | None:
    """Run the stages with the options `argv`, or print one run variable, and return the exit status."""
    directory, default_cmd = Path(os.environ["PYLBV_RECIPE"]), os.environ.get("train_cmd", "")  # noqa: SIM112
    if argv[:1] == ["--print"]:
        return print(build_run_variables(resolve_experiment(directory, default_cmd, argv[2:]))[argv[1]] or "")
    return run(resolve_experiment(directory, default_cmd, argv))


if __name__ == "__main__":
    sys.exit(run_with_error_handling(lambda: main(sys.argv[1:])))
