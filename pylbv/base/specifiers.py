"""Kaldi's specifiers of tables (`scp:feats.scp`, `ark,scp:a.ark,a.scp`) and of the entries that an scp file lists."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pylbv.base.tables import WHITESPACE, read_numbered_lines, split_key
from pylbv.errors import InputError

# Kaldi's hints on order, buffering and leniency are accepted and change nothing: a bad entry is always an error.
_READ_OPTIONS = {"ark", "scp", "b", "t", "s", "ns", "cs", "ncs", "o", "no", "p", "np", "bg"}
_WRITE_OPTIONS = {"ark", "scp", "b", "t", "f", "nf", "p"}
_PREFIX = re.compile(r"([a-z]+ *, *)*(ark|scp)( *, *[a-z]+)* *:", re.IGNORECASE)
_RANGES = re.compile(r"\[([-0-9:, ]*)\]$")
_RANGE = re.compile(r"([0-9]{1,10}):([0-9]{1,10})")

Range = tuple[int, int] | None  # first and last index, both included; None for all


class Rspecifier(NamedTuple):
    is_scp: bool
    name: str  # a path, `-` or `command |`


class Wspecifier(NamedTuple):
    ark: str  # a path, `-` or `| command`
    scp: str | None
    text: bool


class Location(NamedTuple):
    """The location of an entry, as an scp line gives it."""

    name: str  # a path, or `command |`
    offset: int | None = None  # bytes into the file
    ranges: tuple[Range, ...] = ()  # rows, then columns

    @property
    def is_pipe(self) -> bool:
        return self.name.endswith("|")


def is_file_name(name: str) -> bool:
    """Return whether `name` is a path, and neither `-` nor a pipe."""
    return not (name == "-" or name.endswith("|") or name.startswith("|"))


def is_specifier(text: str) -> bool:
    """Return whether `text` is a specifier. The name of an existing file is not: it may come from a shell glob."""
    return bool(_PREFIX.match(text)) and not os.path.lexists(text)


def parse_rspecifier(text: str) -> Rspecifier:
    """Parse `text` as the specifier of a table to read."""
    table_type = "scp" if text.endswith(".scp") else "ark"
    options, name = _split_specifier(text, _READ_OPTIONS, f"{table_type}:{text}")
    if "ark" in options and "scp" in options:
        raise InputError(f"'{text}' names both ark and scp, which is for writing; read ark:FILE or scp:FILE")
    if name.startswith("|"):
        raise InputError(f"'{text}' is a pipe to write to; a pipe to read from ends with '|'")
    return Rspecifier("scp" in options, name)


def parse_wspecifier(text: str) -> Wspecifier:
    """Parse `text` as the specifier of a table to write."""
    options, names = _split_specifier(text, _WRITE_OPTIONS, f"ark:{text}")
    if "ark" not in options:
        raise InputError(f"'{text}' names no archive to hold the data; write ark,scp:FILE.ark,FILE.scp")
    files = {"ark": names}
    if "scp" in options:
        order = sorted(("ark", "scp"), key=options.index)
        files = dict(zip(order, _split_pair(text, names, order[0]), strict=True))
        if files["ark"].endswith(".scp") and files["scp"].endswith(".ark"):
            raise InputError(f"'{text}' has its files in the wrong order; write ark,scp:FILE.ark,FILE.scp")
        if Path(files["ark"]) == Path(files["scp"]):
            raise InputError(f"'{text}' names one file twice; write ark,scp:FILE.ark,FILE.scp")
        if not is_file_name(files["ark"]) or set(files["ark"]) & set("\r\n"):
            raise InputError(f"an scp file cannot point into '{files['ark']}'; write the archive to a regular file")
    if any(name.endswith("|") for name in files.values()):
        raise InputError(f"'{text}' is a pipe to read from; a pipe to write to starts with '|'")
    return Wspecifier(files["ark"], files.get("scp"), "t" in options)


def parse_location(text: str) -> Location:
    """Parse `text`: `path`, `path:offset` or `command |`, then perhaps `[first:last]` or `[first:last,first:last]`."""
    ranges: tuple[Range, ...] = ()
    match = text.endswith("]") and _RANGES.search(text)
    if match:
        text, ranges = text[: match.start()].rstrip(WHITESPACE), _parse_ranges(match[1])
    name, _, offset = text.rpartition(":")
    if name and offset.isascii() and offset.isdigit() and len(offset) <= 18 and not name.endswith("|"):
        return Location(name, int(offset), ranges)
    return Location(text, None, ranges)


def list_read_files(rspecifier: str) -> list[Path]:
    """Return the file that `rspecifier` names and, for an scp, those that it lists; for a pipe, any path in it."""
    is_scp, name = parse_rspecifier(rspecifier)
    if not is_file_name(name):
        words = [
            *re.findall(r"""[^\s|;&<>()'"]+""", name),
            *(text for _, text in re.findall(r"""(['"])(.+?)\1""", name)),
        ]
        return [path for word in words if word != "-" for path in list_named_files(word)]
    names = {name: None}
    if is_scp and Path(name).is_file():
        for number, line in read_numbered_lines(Path(name)):
            try:
                location = parse_location(split_key(line)[1])
            except InputError as error:
                raise InputError(f"{name}:{number}: {error}") from None
            if location.name and not location.is_pipe:
                names[location.name] = None
    return list(dict.fromkeys(map(Path, names)))


def list_named_files(word: str) -> list[Path]:
    """Return the files that `word` refers to as a path, the path of an scp, or an rspecifier, if it is any."""
    if is_specifier(word) or word.endswith(".scp"):
        with suppress(InputError, OSError):  # a program that needs the table will report the error
            return list_read_files(word if is_specifier(word) else f"scp:{word}")
    return [Path(word)] if all(len(os.fsencode(part)) < 256 for part in word.split("/")) else []


def list_written_files(wspecifier: str) -> list[Path]:
    """Return the files that `wspecifier` names."""
    ark, scp, _ = parse_wspecifier(wspecifier)
    return [Path(name) for name in (ark, scp) if name and is_file_name(name)]


def _split_specifier(text: str, known_options: set[str], suggestion: str) -> tuple[list[str], str]:
    """Return the options and the file names of the specifier `text`. `suggestion` is shown if it has no prefix."""
    prefix, colon, name = text.partition(":")
    options = [option.strip().lower() for option in prefix.split(",")]
    if not colon or not {"ark", "scp"} & set(options):
        raise InputError(f"'{text}' does not start with ark: or scp:, as a Kaldi specifier does; try '{suggestion}'")
    unknown = sorted(set(options) - known_options)
    if unknown:
        raise InputError(
            f"'{text}' has the unknown option '{unknown[0]}'; choose from {', '.join(sorted(known_options))}"
        )
    if not name.strip(WHITESPACE) or "\0" in name:
        raise InputError(f"'{text}' names no file; put a path, a pipe or - after the colon")
    return options, name.strip(WHITESPACE)


def _split_pair(text: str, names: str, first_kind: str) -> tuple[str, str]:
    """Split `names` at a comma. Paths may contain commas too, so a suffix or a common directory decides."""
    pairs = [
        (names[: comma.start()].strip(WHITESPACE), names[comma.end() :].strip(WHITESPACE))
        for comma in re.finditer(",", names)
    ]
    pairs = [pair for pair in pairs if all(pair)]
    pairs = [pair for pair in pairs if pair[0].endswith(f".{first_kind}")] or pairs
    pairs = [pair for pair in pairs if Path(pair[0]).parent == Path(pair[1]).parent] or pairs
    if len(pairs) != 1:
        raise InputError(f"cannot tell the two files of '{text}' apart; write ark,scp:FILE.ark,FILE.scp")
    return pairs[0]


def _parse_ranges(text: str) -> tuple[Range, ...]:
    """Return the inclusive row and column ranges in `text`, such as `10:19,0:6`, with None for `:`."""
    ranges: list[Range] = []
    for part in text.replace(" ", "").split(","):
        match = _RANGE.fullmatch(part)
        if len(ranges) == 2 or not (part == ":" or (match and int(match[1]) <= int(match[2]))):
            raise InputError(f"cannot read the range [{text}]; write [first:last] or [first:last,first:last], from 0")
        ranges.append((int(match[1]), int(match[2])) if match else None)
    return tuple(ranges)
