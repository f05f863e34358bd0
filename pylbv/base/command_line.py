"""Parse a command line, and Kaldi config files of one `--name=value` a line, into the dataclass that declares them."""

import argparse
import inspect
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from pylbv.base.options import (
    BOOLEAN_WORDS,
    Parameter,
    build_options,
    format_value,
    iterate_members,
    iterate_parameters,
)
from pylbv.base.tables import read_numbered_lines
from pylbv.errors import InputError

_METAVARS = {bool: "BOOL", int: "N", float: "X", Path: "PATH"}
_SETTING = re.compile(r"""(?:--)?([\w-]+)(?:\s*[=\s]\s*(["']?)(.*)\2)?""")
_QUOTED_SETTING = re.compile(r"""[\w-]+[=\s]+(["']).*?\1(?=\s*(#|$))""")  # inside the quotes, # starts no comment
_CONFIG = Parameter("config", Path, False, (), "input", "read options from a Kaldi-style file; may repeat")


def read_config(path: Path, accepted: Iterable[Parameter]) -> dict[str, Any]:
    """Return the values that the file `path` sets, by parameter name. `--name value` and `name=value` are read too."""
    by_flag = {parameter.flag: parameter for parameter in accepted if not parameter.is_positional}
    values = {}
    for number, line in read_numbered_lines(path):
        quoted = _QUOTED_SETTING.match(line)
        setting = quoted[0] if quoted else line.partition("#")[0].strip()
        if not setting:
            continue
        match = _SETTING.fullmatch(setting)
        if not match:
            raise InputError(f"{path}:{number}: cannot read '{setting}'; write one --name=value on each line")
        flag = "--" + match[1].lower().replace("_", "-")
        if flag not in by_flag:
            raise InputError(f"{path}:{number}: {_format_unknown_option(flag, by_flag)}")
        parameter = by_flag[flag]
        text = "true" if match[3] is None and parameter.kind is bool else match[3] or ""
        values[parameter.name] = _parse_value(parameter, text, f"{path}:{number}: ")
    return values


def format_config_line(flag: str, value: Any) -> str:
    """Return a config line that sets `flag` to `value`, quoted so that `read_config` reads it back."""
    text = format_value(value)
    quote = ("'" if '"' in text else '"') if re.search(r"""#|^[\s"']|\s$""", text) else ""
    return f"{flag}={quote}{text}{quote}\n"


def _parse_value(parameter: Parameter, text: str, origin: str = "") -> Any:
    """Return `text` as a value of `parameter`, or raise an InputError that starts with `origin`."""
    try:
        return parameter.parse_word(text) if parameter.is_positional else parameter.parse_option(text)
    except ValueError as error:
        name = parameter.name.upper() if parameter.is_positional else parameter.flag
        raise InputError(f"{origin}{name} is '{text}'; {error}") from None


def _format_unknown_option(flag: str, known_flags: Iterable[str]) -> str:
    closest = get_close_matches(flag, list(known_flags), n=1, cutoff=0.75)
    return f"unknown option {flag}; " + (f"did you mean {closest[0]}?" if closest else "--help lists the options")


def parse_arguments[Settings](cls: type[Settings], argv: Sequence[str], program: str | None = None) -> Settings:
    """Return the instance of `cls` that `argv` specifies. `program` is the name that --help shows."""
    return build_options(cls, parse_explicit_values(cls, argv, program))


def parse_explicit_values(
    cls: type, argv: Sequence[str], program: str | None = None, defaults: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """Return the values that `argv` sets for `cls`, by name.

    Flags override `--config` files, and later files earlier ones. `defaults` replace those of `cls` in --help.
    """
    parameters = list(iterate_parameters(cls))
    options, words = _split_options(argv, [*parameters, _CONFIG])
    positionals = [parameter for parameter in parameters if parameter.is_positional]
    parser = _build_parser(program, inspect.getdoc(cls), positionals)
    if "-h" in words or "--help" in words:
        _add_option_help(parser, parser, cls, defaults)
        parser.add_argument(_CONFIG.flag, metavar="FILE", help=_CONFIG.help)
    arguments = vars(parser.parse_args(words))
    values: dict[str, Any] = {}
    for path in (text for parameter, text in options if parameter is _CONFIG):
        values |= read_config(Path(path), parameters)
    values |= {parameter.name: _parse_value(parameter, text) for parameter, text in options if parameter is not _CONFIG}
    for parameter in positionals:
        parsed = tuple(_parse_value(parameter, word) for word in arguments[parameter.name])
        values[parameter.name] = parsed if parameter.is_list else parsed[0]
    return values


class ArgumentParser(argparse.ArgumentParser):
    """A parser that raises InputError where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n{self.format_usage().strip()} (see --help)")


def _build_parser(program: str | None, description: str | None, positionals: list[Parameter]) -> ArgumentParser:
    """Return the parser of `program`, which gives a list of words for each of `positionals`."""
    names = [parameter.name.upper() + ("..." if parameter.is_list else "") for parameter in positionals]
    usage = " ".join(["%(prog)s [options]", *names])
    parser = ArgumentParser(program, usage, description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for parameter in positionals:
        count = ("*" if parameter.at_least == 0 else "+") if parameter.is_list else 1
        help = parameter.help.replace("%", "%%")
        parser.add_argument(parameter.name, nargs=count, default=(), metavar=parameter.name.upper(), help=help)
    return parser


def _add_option_help(parser: ArgumentParser, section: Any, cls: type, defaults: Mapping[str, Any]) -> None:
    """Add the options of `cls` to `section`, and each nested dataclass as an argument group of `parser`."""
    for name, member in iterate_members(cls):
        if not isinstance(member, Parameter):
            title = (inspect.getdoc(member) or name).splitlines()[0].rstrip(".")
            _add_option_help(parser, parser.add_argument_group(title), member, defaults)
        elif not member.is_positional:
            default = format_value(defaults.get(name, member.default))
            help = (member.help + (f" (default: {default})" if default else "")).replace("%", "%%")
            metavar = "|".join(member.choices) or _METAVARS.get(member.kind, "TEXT")
            flags = ["-o", member.flag] if name == "output" else [member.flag]
            section.add_argument(*flags, metavar=f'"{metavar} ..."' if member.is_list else metavar, help=help)


def _split_options(argv: Sequence[str], accepted: list[Parameter]) -> tuple[list[tuple[Parameter, str]], list[str]]:
    """Return the options in `argv` with their values' text, and the other words.

    Unlike argparse, this takes Kaldi's forms: `--stop_stage`, `--flag false`, a bare `--flag`, a value with a dash.
    """
    by_flag = {parameter.flag: parameter for parameter in accepted if not parameter.is_positional}
    if "--output" in by_flag:
        by_flag["-o"] = by_flag["--output"]
    remaining, options, words = list(argv), [], []
    while remaining and remaining[0] != "--":
        word = remaining.pop(0)
        if not word.startswith(("--", "-o")) or word == "--help":
            words.append(word)
            continue
        flag, (_, has_value, value) = _get_flag(word), word.partition("=")
        if flag not in by_flag:
            raise InputError(_format_unknown_option(flag, by_flag))
        if os.path.lexists(word):  # a shell glob must not set options
            raise InputError(f"{word} is both an option and a file in the current directory; rename the file")
        if not has_value and by_flag[flag].kind is bool:
            value = remaining.pop(0) if remaining and remaining[0].lower() in BOOLEAN_WORDS else "true"
        elif not has_value:
            value = remaining.pop(0) if remaining and _get_flag(remaining[0]) not in by_flag else "--"
        if value == "--":
            raise InputError(f"{flag} needs a value")
        options.append((by_flag[flag], value))
    return options, words + remaining


def _get_flag(word: str) -> str:
    """Return the flag of the argument `word`, without any `=value`, and with hyphens for underscores."""
    return word.partition("=")[0].replace("_", "-")
