"""Fingerprint the code that a step's results depend on: its program, and the library modules that this can reach.

A stored front end or extractor is reached by the step that made it, so a change to its class redoes that step.
"""

import re
import zlib
from functools import cache
from pathlib import Path

_IMPORT_ROOT = Path(__file__).parents[3]  # the directory that contains the package pylbv
# These modules run the work or list its classes, and alter no result.
_IGNORED = re.compile(
    r"pylbv\.(errors|base\.(command_line|kinds|limits|locks|program|progress|safety)|recipe\.(launch|resume)\..*)"
)
_REFERENCE = re.compile(r"\b(pylbv\.[\w.]+)(?: import (\([^)]*\)|.*))?")
# A string in triple quotes is a docstring only if it starts a line. Group 1 is any other, which is code.
_COMMENT = re.compile(r'^ *""".*?"""$|(""".*?""")|(?:^ *|  )# [^\n]*', re.MULTILINE | re.DOTALL)


def fingerprint_code(program: Path) -> str:
    """Return a checksum of `program`, the modules that it can reach, and the data files beside those."""
    files = [_get_module_path(module) for module in find_reachable_modules(program)]
    data_checksums = map(_checksum_data_files, {file.parent for file in files})
    return str(sum(_scan_file(file)[0] for file in {program, *files}) + sum(data_checksums))


def find_reachable_modules(program: Path) -> set[str]:
    """Return the names of the library modules that `program` can reach."""
    reached, pending = set[str](), set(_scan_file(program)[1])
    while pending:
        module = pending.pop()
        reached.add(module)
        pending |= _scan_file(_get_module_path(module))[1] - reached
    return reached


@cache
def _scan_file(file: Path) -> tuple[int, frozenset[str]]:
    """Return a checksum of `file` without its comments and docstrings, and the library modules that it names."""
    text = _COMMENT.sub(r"\1", file.read_text(encoding="utf-8"))
    names = set[str]()
    for package, imported in _REFERENCE.findall(text):
        names |= {package, *(f"{package}.{member}" for member in re.findall(r"\w+", imported))}
    modules = frozenset(name for name in names if not _IGNORED.fullmatch(name) and _get_module_path(name).exists())
    return zlib.crc32(re.sub(r"\n+", "\n", text).strip().encode()), modules


@cache
def _get_module_path(module: str) -> Path:
    return _IMPORT_ROOT / f"{module.replace('.', '/')}.py"


@cache
def _checksum_data_files(directory: Path) -> int:
    return sum(zlib.crc32(file.read_bytes()) for file in [*directory.glob("*.npz"), *directory.glob("templates/*")])
