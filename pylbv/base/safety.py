"""The overwrite rules, which are checked before any work starts.

No program replaces an input. Otherwise a step replaces the outputs that it is given, as in Kaldi, while a program that
declares `--force` replaces only files that name pylbv as their writer, unless that flag is set. A directory that pylbv
fills lists its files in a manifest, and only those are replaced or deleted.
"""

import mmap
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pylbv.base.files import is_stream, write_text
from pylbv.base.options import Form, iterate_values
from pylbv.base.specifiers import is_specifier, list_named_files, list_written_files
from pylbv.base.tables import format_list
from pylbv.errors import InputError

MANIFEST_NAME = ".files"
_SIGNATURES = {
    "model": rb"\x89HDF.{,2048}format\0.{,64}pylbv",
    # A report of pylbv 0.2.0 has no generator tag, and is known by its title.
    "page": rb'\s*<!DOCTYPE html>.{,256}("generator" content="pylbv '
    rb'|"data:,">\s*<title>Language recognition results: )',
    # Matplotlib's own PDF header is required, since a document that includes a plot also copies its metadata.
    "plot": rb"\x89PNG.{,64}Software\0pylbv |<\?xml.{,2048}<dc:title>pylbv |%PDF-1.4\n%\xac\xdc.*/Creator \(pylbv ",
}
_SOURCE_TABLE = re.compile(r"wav\.scp|segments|text|\d+sec|(utt|spk|reco)2(?!num_frames)\w+")

Input = Path | str  # a file, a directory or an rspecifier


class Output(NamedTuple):
    """A file or directory that a program writes; see `options.writes`."""

    path: Path
    form: Form = ""
    files: tuple[str, ...] = ()


def list_declared_files(program: Any) -> tuple[list[Output], list[Input]]:
    """Return the outputs and inputs that the `writes` and `reads` fields of `program` name."""
    outputs: list[Output] = []
    inputs: list[Input] = []
    for parameter, value in iterate_values(program):
        for name in () if value is None else value if parameter.is_list else [value]:
            if parameter.role == "input":
                inputs.append(name)
            elif parameter.role == "output":
                paths = list_written_files(name) if isinstance(name, str) and is_specifier(name) else [Path(name)]
                outputs += (Output(path, parameter.form, parameter.files) for path in paths)
    if getattr(program, "input_features", None):  # otherwise a data directory's feats.scp may be an output
        inputs += [Path(name, "feats.scp") for name in filter(os.path.isdir, inputs)]
    return outputs, inputs


def check_declared_files(program: Any) -> None:
    """Check the outputs of `program`. Only one that has a `force` field spares other programs' files."""
    check_outputs(*list_declared_files(program), force=getattr(program, "force", True))


def check_outputs(outputs: Sequence[Output], inputs: Sequence[Input] = (), *, force: bool = False) -> None:
    """Raise InputError if `outputs` would replace one of `inputs` or, without `force`, a file that is not pylbv's."""
    entries = [_resolve_parent(output.path) for output in outputs if not is_stream(output.path)]
    for entry, count in Counter(entries).items():
        if count > 1:
            raise InputError(f"{entry} is given for two outputs; give each its own name")
    replaced: list[Output] = []
    for output in outputs:
        paths = [output.path, *(path for pattern in output.files for path in output.path.glob(pattern))]
        if output.form == "data":
            check_outside_inputs(output.path, inputs)
            paths += (output.path / name for name in read_registered_files(output.path))
        replaced += (Output(path, output.form) for path in paths if path.is_file() and not is_stream(path))
    targets = {_resolve_parent(file.path) for file in replaced}
    input_ids = {_get_file_id(path) for name in inputs for path in _expand_input(name, targets)} if replaced else set()
    for file in replaced:
        if _get_file_id(file.path) in input_ids or _is_read_from_directory(file, inputs):
            raise InputError(f"{file.path} is also an input, which is never replaced; give the output another name")
    remedy = "give the output another name, or replace it with --force (force=True in Python)"
    for file in replaced:
        if not (force or is_replaceable(file)):
            if file.form not in _SIGNATURES:  # it may be an earlier output
                raise InputError(f"{file.path} exists; {remedy}")
            raise build_overwrite_error(file.path, remedy)


def check_outside_inputs(directory: Path, inputs: Sequence[Input], subdirectories: Sequence[Path] = ()) -> None:
    """Raise InputError if the output `directory` lies in one of `inputs`, or one of those in its `subdirectories`."""
    contained = (name for name in inputs if _find_enclosing_directory(Path(name), subdirectories))
    conflict = _find_enclosing_directory(directory, inputs) or next(contained, None)
    if conflict:
        raise InputError(f"{directory} would write into {conflict}, which is an input; put the output somewhere else")


def is_replaceable(file: Output) -> bool:
    """Return whether the existing `file` is empty, as from mktemp, or is a file of its form that names pylbv."""
    size = file.path.stat().st_size
    if not size or file.form not in _SIGNATURES:
        return not size
    with file.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.match(_SIGNATURES[file.form], content, re.DOTALL))


def build_overwrite_error(path: Path, remedy: str) -> InputError:
    """Return the error for an output `path` that holds a file of the user's, ending with `remedy`."""
    return InputError(f"{path} exists and is not an earlier output of this kind from pylbv; {remedy}")


def register_files(directory: Path, names: Collection[str], *, force: bool = False, dry_run: bool = False) -> None:
    """Add `names` to the manifest of `directory`, before they are written; only `force` allows an unlisted file."""
    listed = read_registered_files(directory)
    unlisted = sorted(set(names) - listed)
    for name in unlisted:
        if (directory / name).exists() and not force:
            raise build_overwrite_error(directory / name, "remove it, or name another output directory")
    if unlisted and not dry_run:
        write_text(directory / MANIFEST_NAME, format_list(sorted([*listed, *unlisted])))


def sync_directory(
    directory: Path, texts: Mapping[str, str], inputs: Collection[Path] = (), dry_run: bool = False
) -> list[str]:
    """Replace the listed files of `directory`, except `inputs`, by `texts`, and return the names that differ.

    Equal files are not rewritten, since resuming compares modification times. A `dry_run` writes nothing.
    """
    listed = read_registered_files(directory)
    kept = {path.resolve() for path in inputs}
    names = sorted(name for name in listed | texts.keys() if not kept or (directory / name).resolve() not in kept)
    register_files(directory, names, dry_run=dry_run)
    contents = {name: text.encode() for name, text in texts.items()}
    changed = [name for name in names if _read_if_exists(directory / name) != contents.get(name)]
    if dry_run:
        return changed
    for name in changed:
        if name in texts:
            write_text(directory / name, texts[name])
        else:
            remove_with_parents(directory, name)
    if not listed <= texts.keys():
        write_text(directory / MANIFEST_NAME, format_list(sorted(texts)))
    return changed


def remove_with_parents(root: Path, name: str) -> None:
    """Remove the file `name` under `root`, and the directories below `root` that this leaves empty."""
    (root / name).unlink(missing_ok=True)
    with suppress(OSError):  # raised by the first directory that is not empty
        for parent in Path(name).parents[:-1]:
            (root / parent).rmdir()


def _is_read_from_directory(file: Output, inputs: Sequence[Input]) -> bool:
    """Return whether `file` lies in one of the directories of `inputs`, and may be read from there."""
    directory = _find_enclosing_directory(_resolve_parent(file.path), inputs)
    if not directory or file.form == "plot" or is_replaceable(file):
        return False
    is_data_directory = any(Path(directory, name).exists() for name in ("wav.scp", "utt2lang"))
    return not is_data_directory or bool(_SOURCE_TABLE.fullmatch(file.path.name))


def _find_enclosing_directory(path: Path, candidates: Sequence[Input]) -> Input | None:
    real_path = Path(os.path.realpath(path))
    directories = filter(os.path.isdir, candidates)
    return next((name for name in directories if real_path.is_relative_to(os.path.realpath(name))), None)


def _expand_input(name: Input, excluded: Collection[Path]) -> Iterator[Path]:
    """Yield `name`, the files that its scp or pipe names, and a directory's members other than `excluded`."""
    for path in list_named_files(str(name)):
        yield path
        for member in path.iterdir() if path.is_dir() else []:
            if not member.is_dir() and _resolve_parent(member) not in excluded:
                yield from list_named_files(str(member))


def _resolve_parent(path: Path) -> Path:
    """Return the directory entry that writing `path` replaces: links are resolved, except the last component."""
    return Path(os.path.realpath(path.parent), path.name)


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode of `path`, which all its links share, or None if it cannot be read."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


def read_registered_files(directory: Path) -> set[str]:
    """Return the files that pylbv listed as written in `directory`, except paths that lead outside it."""
    names = os.fsdecode(_read_if_exists(directory / MANIFEST_NAME) or b"").split("\n")[:-1]
    return {name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts}


def _read_if_exists(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
