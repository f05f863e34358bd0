"""The `pylbv` command: select the sub-command, and import only that one."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pkgutil import resolve_name

from pylbv import __version__
from pylbv.base.command_line import ArgumentParser
from pylbv.base.program import run_command, run_with_error_handling

COMMANDS = {
    "train": "pylbv.cli.train:Train",
    "run": "pylbv.cli.recipe:Run",
    "init": "pylbv.cli.recipe:Init",
    "identify": "pylbv.cli.identify:Identify",
    "annotate": "pylbv.cli.annotate:Annotate",
    "segment": "pylbv.cli.segment:Segment",
    "enroll": "pylbv.cli.enroll:Enroll",
    "download": "pylbv.cli.download:Download",
    "info": "pylbv.cli.info:Info",
    "score": "pylbv.cli.score:Score",
    "compare": "pylbv.cli.compare:Compare",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the sub-command that `argv` names, and return its exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name not in COMMANDS:
        return run_with_error_handling(lambda: _print_help_or_error("--help" if name == "help" else name))
    if name == "run":  # its options are the recipe's
        return run_with_error_handling(resolve_name(COMMANDS[name])(tuple(arguments)).run)
    # As in path.sh: the commands parallelise their own work, and idle BLAS threads would spin against them.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    return run_command(resolve_name(COMMANDS[name]), arguments, f"pylbv {name}")


def _print_help_or_error(argument: str) -> None:
    """Handle a first `argument` that is no command. Each command parses its own, as subparsers cannot intermix."""
    parser = ArgumentParser(prog="pylbv", suggest_on_error=True)
    parser.add_argument("--version", action="version", version=f"pylbv {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, location in COMMANDS.items():
        subparsers.add_parser(name, help=resolve_name(location).__doc__.splitlines()[0])
    with suppress(SystemExit):  # after --help or --version
        parser.parse_args([argument])


if __name__ == "__main__":
    sys.exit(main())
