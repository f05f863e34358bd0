"""Assign each language a branch, from the user's map or the built-in one."""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from pylbv.data.languages.names import (
    find_standard_name,
    iterate_parent_labels,
    normalise_name,
    read_language_map,
    read_language_table,
)
from pylbv.errors import InputError


def assign_branches(
    languages: Iterable[str], branch_map: Path | None, *, required: Container[str] | None = None
) -> dict[str, str]:
    """Return the branch of each of `languages` that has one, in byte order of the languages.

    A `branch_map` must cover the `required` languages, by default all of them. The built-in map, which is used when it
    is None, need not: languages that it lacks are omitted from the result.
    """
    if branch_map is None:
        branch_by_name = {name: language.branch for name, language in read_language_table().items()}
    else:
        branch_by_name = read_branch_map(branch_map)
    branches = {label: _find_branch(label, branch_by_name) for label in sorted(set(languages))}
    missing = [label for label, branch in branches.items() if not branch and (required is None or label in required)]
    if branch_map is not None and missing:
        raise InputError(
            f"{branch_map}: no branch for {', '.join(missing)}; add a line 'language branch' for each "
            "(a language with no close relative takes a branch of its own)"
        )
    return {label: branch for label, branch in branches.items() if branch}


def read_branch_map(path: Path) -> dict[str, str]:
    """Return the branch of each normalised language name in the file `path`."""
    problems: list[str] = []
    branches = read_language_map(path, "branch", _parse_branch_name, problems)
    if problems:
        raise InputError("\n".join(problems))
    return branches


def _parse_branch_name(word: str) -> str:
    """Return `word` in NFKC and lower case, or raise ValueError if it cannot name a branch."""
    branch = unicodedata.normalize("NFKC", word).lower()
    if not re.fullmatch(r"\w[\w-]*", branch):  # branches name files
        raise ValueError(f"'{branch}' cannot name a branch; use letters, digits, _ and -")
    return branch


def _find_branch(label: str, branch_by_name: Mapping[str, str]) -> str | None:
    """Return the branch of `label`, of an alias of it, or of its nearest parent label that has one."""
    for candidate in iterate_parent_labels(label):
        if normalise_name(candidate) in branch_by_name:
            return branch_by_name[normalise_name(candidate)]
        name = find_standard_name(candidate)
        if name:
            by_alias = {branch for language, branch in branch_by_name.items() if find_standard_name(language) == name}
            if by_alias:
                return by_alias.pop() if len(by_alias) == 1 else None  # aliases that disagree give no branch
    return None
