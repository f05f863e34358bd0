"""Declare a setting once, as a dataclass field; its flag, help and saved form follow from that."""

import os
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

Role = Literal["setting", "input", "output", "resource"]
Form = Literal["", "model", "page", "plot", "data"]  # the last is a data directory


def option(default: Any, help: str, *, at_least: float | None = None, at_most: float | None = None) -> Any:
    """Declare a setting that results depend on, with its `default`, `help` and bounds."""
    return _declare_field("setting", help, default, at_least=at_least, at_most=at_most)


def resource(default: Any, help: str, *, at_least: float | None = None) -> Any:
    """Declare a setting that results do not depend on, such as a job count: changing it redoes nothing."""
    return _declare_field("resource", help, default, at_least=at_least)


def argument(help: str) -> Any:
    """Declare a positional argument that names no file."""
    return _declare_field("setting", help, MISSING)


def reads(help: str, default: Any = MISSING) -> Any:
    """Declare an input: a path (`Path`) or an rspecifier (`str`). It is positional unless it has a `default`."""
    return _declare_field("input", help, default)


def reads_any(help: str) -> Any:
    """Declare positional inputs, of which there may be none."""
    return _declare_field("input", help, MISSING, at_least=0)


def writes(help: str, default: Any = MISSING, *, form: Form = "", files: tuple[str, ...] = ()) -> Any:
    """Declare an output: a path (`Path`) or a wspecifier (`str`). It is positional unless it has a `default`.

    Without `--force`, a command replaces only a file of pylbv's that has this `form`. `files` are the glob patterns of
    what is written in a directory.
    """
    return _declare_field("output", help, default, form=form, files=files)


def writes_scores(help: str, default: Any = MISSING, *, also: tuple[str, ...] = ()) -> Any:
    """Declare an output directory for a score archive and the files named in `also`."""
    return writes(help, default, files=("scores.ark", "scores.scp", "languages", *also))


def declare_force_option() -> Any:
    """Declare the field `force`, without which a program replaces only files that name pylbv as their writer."""
    return resource(False, "replace an output file even if pylbv did not write it; an input is never replaced")


def declare_seed_option() -> Any:
    """Declare the field `seed`, which every trainer takes."""
    return option(0, "random seed of the initial UBM and subspaces, and of the cross-validation folds", at_least=0)


def _declare_field(role: Role, help: str, default: Any, **details: Any) -> Any:
    return field(default=default, metadata={"role": role, "help": help, **details})


@dataclass(frozen=True)
class Parameter:
    """One declared field, as the command line sees it."""

    name: str
    kind: Any  # the annotation, without `| None` or `tuple[..., ...]` around it
    is_list: bool
    default: Any
    role: Role
    help: str
    at_least: float | None = None
    at_most: float | None = None
    form: Form = ""
    files: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def is_positional(self) -> bool:
        return self.default is MISSING

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def parse_word(self, text: str) -> Any:
        """Return the value of the word `text`, or raise a ValueError that says what was expected."""
        if self.choices:
            if text.lower() not in self.choices:
                raise ValueError(f"expected one of {', '.join(self.choices)}")
            return text.lower()
        if self.kind is bool:
            if text.lower() not in BOOLEAN_WORDS:
                raise ValueError("expected true or false")
            return BOOLEAN_WORDS[text.lower()]
        if self.kind in (int, float):
            return self._parse_number(text)
        return getattr(self.kind, "parse", self.kind)(text)

    def parse_option(self, text: str) -> Any:
        """Return the value of `--flag=text`. Whitespace separates a list, and empty `text` unsets an optional value."""
        if not self.is_list:
            return None if text == "" and self.default is None else self.parse_word(text)
        if self.kind is Path and text and os.path.exists(text):  # noqa: PTH110  # Path.exists raises on long text
            return (Path(text),)  # one path, even with whitespace in it
        return tuple(self.parse_word(word) for word in text.split())

    def _parse_number(self, text: str) -> float:
        """Return `text` as a finite number within this parameter's bounds, or raise ValueError."""
        try:
            number = self.kind(text)
        except ValueError:
            raise ValueError("expected a whole number" if self.kind is int else "expected a number") from None
        if not abs(number) < float("inf"):
            raise ValueError("expected a finite number")
        if self.at_least is not None and number < self.at_least:
            raise ValueError(f"expected at least {self.at_least}")
        if self.at_most is not None and number > self.at_most:
            raise ValueError(f"expected at most {self.at_most}")
        return number


BOOLEAN_WORDS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}  # Kaldi's spellings
_get_type_hints = cache(get_type_hints)  # called thousands of times in a run


def iterate_members(cls: Any) -> Iterator[tuple[str, Any]]:
    """Yield each field name of `cls`, with its Parameter or, for a nested group of options, the group's class."""
    hints = _get_type_hints(cls)
    for declared in fields(cls):
        kind = hints[declared.name]
        if not declared.metadata and is_dataclass(kind):
            yield declared.name, kind
            continue
        if get_origin(kind) is Union:
            (kind,) = (member for member in get_args(kind) if member is not NoneType)
        many = get_origin(kind) is tuple
        kind = get_args(kind)[0] if many else kind
        yield declared.name, Parameter(declared.name, kind, many, declared.default, **declared.metadata)


def iterate_parameters(cls: Any) -> Iterator[Parameter]:
    """Yield every parameter of the dataclass `cls` and of the groups nested in it."""
    for _, member in iterate_members(cls):
        yield from [member] if isinstance(member, Parameter) else iterate_parameters(member)


def iterate_values(settings: Any) -> Iterator[tuple[Parameter, Any]]:
    """Yield every parameter of the dataclass instance `settings`, with its value."""
    for name, member in iterate_members(type(settings)):
        value = getattr(settings, name)
        yield from [(member, value)] if isinstance(member, Parameter) else iterate_values(value)


def build_options(cls: Any, given: dict[str, Any]) -> Any:
    """Return an instance of `cls` with the `given` values, by parameter name; the rest keep their defaults."""
    return cls(
        **{
            name: given.get(name, member.default) if isinstance(member, Parameter) else build_options(member, given)
            for name, member in iterate_members(cls)
        }
    )


def format_value(value: Any) -> str:
    """Return `value` as it is written after its flag."""
    if isinstance(value, tuple):
        return " ".join(map(format_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def format_flags(settings: Any) -> list[str]:
    """Return the flags that reproduce the option group `settings`."""
    return [f"{parameter.flag}={format_value(value)}" for parameter, value in iterate_values(settings)]
