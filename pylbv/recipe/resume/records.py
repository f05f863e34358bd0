"""What a step depends on and writes, and the fingerprints by which a later run tells whether that has changed."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pylbv import __version__
from pylbv.base.files import write_text
from pylbv.base.options import format_value, iterate_values
from pylbv.base.safety import list_declared_files
from pylbv.base.specifiers import is_file_name, is_specifier, list_read_files, list_written_files, parse_rspecifier

ABSENT = "absent"  # the fingerprint of a missing file


def fingerprint_file(file: Path) -> str:
    """Return the size and modification time of `file` as text, or ABSENT."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return ABSENT
    return f"{status.st_size} bytes, changed at {status.st_mtime_ns}"


def fingerprint_content(content: bytes) -> str:
    """Return the size and CRC of `content` as text."""
    return f"{len(content)} bytes, CRC {zlib.crc32(content)}"


def fingerprint_files(paths: Iterable[Path]) -> dict[str, str]:
    """Return the fingerprint of each file in `paths`, by file name."""
    return {str(file): fingerprint_file(file) for path in paths for file in walk_files(path)}


def list_altered_files(fingerprints: Mapping[str, str]) -> list[str]:
    """Return the names of the files that no longer have these `fingerprints`."""
    return [name for name, expected in fingerprints.items() if fingerprint_file(Path(name)) != expected]


def walk_files(path: Path) -> Iterator[Path]:
    """Yield the file `path`, or the files under the directory `path` except hidden ones, such as partial outputs."""
    if not path.is_dir():
        yield path
    for member in sorted(path.glob("[!.]*")):
        yield from walk_files(member)


def is_overlapping(first: Path, second: Path) -> bool:
    """Return whether `first` and `second` are equal, or one contains the other."""
    return all(a == b for a, b in zip(first.parts, second.parts, strict=False))


@dataclass(frozen=True)
class Declaration:
    """A step's settings, inputs and outputs."""

    settings: dict[str, str]  # all of its command line that results depend on, by flag
    sources: list[Path | str]  # files, directories and rspecifiers
    targets: list[Path | str]  # files, directories and wspecifiers
    exp: Path | None = None
    cwd: Path = Path()  # where relative paths start

    @classmethod
    def from_program(cls, program: Any) -> Self:
        """Return the declaration of `program`, an instance of a program's dataclass."""
        settings = {"the version of pylbv": __version__}
        for parameter, value in iterate_values(program):
            if parameter.role != "resource":
                settings[parameter.name.upper() if parameter.is_positional else parameter.flag] = format_value(value)
        outputs, inputs = list_declared_files(program)
        return cls(settings, inputs, [output.path for output in outputs])

    @cached_property
    def outputs(self) -> list[Path]:
        """The paths that `targets` names."""
        groups = (list_written_files(name) if is_specifier(name) else [Path(name)] for name in map(str, self.targets))
        return [self.cwd / path for group in groups for path in group]

    def list_inputs(self) -> list[Path]:
        """Return the paths that `sources` names, with the archives that their scp files list."""
        return [self.cwd / path for source in self.sources for path in self._list_paths(source)]

    def fingerprint_inputs(self, overrides: Mapping[Path, str] = {}) -> dict[str, str]:
        """Return each input file's fingerprint. A dry run's `overrides` give those that files would have by now."""
        inputs = self.list_inputs()
        fingerprints = {file: self._fingerprint_input(file) for path in inputs for file in walk_files(path)}
        fingerprints |= {file: overrides[file] for file in overrides for path in inputs if is_overlapping(file, path)}
        return {str(file): fingerprint for file, fingerprint in fingerprints.items() if fingerprint != ABSENT}

    def _list_paths(self, source: Path | str) -> list[Path]:
        if isinstance(source, Path) or not is_specifier(source):
            return [Path(source)]
        name = parse_rspecifier(source).name
        if not is_file_name(name):  # a pipe may name any directory or device
            return [path for path in list_read_files(source) if path.is_file() or not path.exists()]
        # The experiment's archives are only written together with their scp, so that need not be read.
        return [Path(name)] if self.exp and Path(name).is_relative_to(self.exp) else list_read_files(source)

    def _fingerprint_input(self, file: Path) -> str:
        # Stage 0's files are compared by content, so that a mistyped command, once corrected, costs no training.
        is_prepared = self.exp and (file.is_relative_to(self.exp / "data") or file == self.exp / "settings.conf")
        return fingerprint_content(file.read_bytes()) if is_prepared and file.exists() else fingerprint_file(file)


@dataclass(frozen=True)
class Record:
    """One attempt at a step: its settings, the fingerprints of its files, and its number of jobs."""

    settings: dict[str, str]
    inputs: dict[str, str]
    outputs: dict[str, str]
    jobs: int = 1

    @classmethod
    def from_file(cls, path: Path) -> Self | None:
        """Return the record in `path`, or None if that is missing or damaged."""
        try:
            return cls(**json.loads(path.read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            return None

    def to_file(self, path: Path) -> None:
        """Write the record to `path` as JSON."""
        write_text(path, json.dumps(asdict(self), indent=1) + "\n")
