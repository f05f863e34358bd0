"""The built-in table of languages, and the matching of a label to it however it is spelt."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pylbv.base.installation import ROOT
from pylbv.base.tables import read_numbered_lines
from pylbv.errors import InputError

LANGUAGE_TABLE = ROOT / "local" / "languages.txt"


class Language(NamedTuple):
    name: str
    branch: str


def normalise_name(name: str) -> str:
    """Return `name` as it is compared: 'English (American)' and 'english.american' are 'english_american'."""
    return re.sub(r"[\s_.()-]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


@cache
def read_language_table() -> dict[str, Language]:
    """Return the language of every normalised name and alias in the built-in table."""
    rows = (line.split() for _, line in read_numbered_lines(LANGUAGE_TABLE) if not line.startswith("#"))
    return {
        normalise_name(alias): Language(name, branch) for name, branch, *aliases in rows for alias in (name, *aliases)
    }


def find_standard_name(label: str) -> str | None:
    """Return the table's name for `label`, such as 'panjabi' for 'Punjabi' or 'pan'; None for an unknown one."""
    language = read_language_table().get(normalise_name(label))
    return language.name if language else None


def match_languages(labels: Iterable[str], targets: Sequence[str]) -> dict[str, str]:
    """Return the match in `targets` of each of `labels` that has one: by name, else by spelling, else by alias."""
    labels = set(labels)
    matched = {label: label for label in labels.intersection(targets)}
    for normalise in (normalise_name, find_standard_name):
        # A key that uses a target's exact name means something else by its aliases.
        candidates = [target for target in targets if normalise is normalise_name or target not in matched.values()]
        for label in labels - matched.keys():
            key = normalise(label)
            matches = [target for target in candidates if key and normalise(target) == key]
            if len(matches) == 1:
                matched[label] = matches[0]
    return matched


def iterate_parent_labels(label: str) -> Iterator[str]:
    """Yield `label` and its parents: 'chinese.mandarin.taiwan', 'chinese.mandarin', 'chinese'."""
    while label:
        yield label
        label = label.rpartition(".")[0]


def strip_dialect(label: str) -> str:
    """Return `label` up to its first dot."""
    return label.partition(".")[0] or label


def read_language_map(path: Path, kind: str, parse_value: Callable[[str], str], problems: list[str]) -> dict[str, str]:
    """Return the value of each normalised name in the lines `language KIND` of `path`, appending errors to `problems`.

    `parse_value` returns a value's canonical form, or raises ValueError.
    """
    try:
        lines = list(read_numbered_lines(path))
    except InputError as error:
        problems.append(str(error))
        return {}
    except OSError as error:
        problems.append(f"{path}: {error.strerror}; give --{kind}-map a file of lines 'language {kind}'")
        return {}
    if not lines:
        problems.append(f"{path}: the {kind} map is empty; add lines 'language {kind}', or omit --{kind}-map")
    values: dict[str, str] = {}
    for number, line in lines:
        words = re.findall(r'[^\s,;"]+', line.partition("#")[0])
        if not words:
            continue
        if len(words) != 2 and len(line.split()) == 2:  # as in utt2lang, a label may hold any of those characters
            words = line.split()
        try:
            if len(words) != 2:
                raise ValueError(f"expected 'language {kind}' but got '{line}'; write spaces in names as _")
            value = parse_value(words[1])
            earlier = values.setdefault(normalise_name(words[0]), value)
            if earlier != value:
                raise ValueError(f"'{words[0]}' already has {kind} '{earlier}'; keep one line")
        except ValueError as error:
            problems.append(f"{path}:{number}: {error}")
    return values
