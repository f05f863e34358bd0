"""Map language labels to the targets that the system decides between."""

from collections.abc import Mapping
from pathlib import Path

from pylbv.data.languages.names import iterate_parent_labels, normalise_name, read_language_map

ANCHOR = "-"
OUT_OF_SET = "oos"


def read_target_map(path: Path, problems: list[str]) -> dict[str, str]:
    """Return the target of each case-folded language name in `path`, and append errors to `problems`."""
    return read_language_map(path, "target", lambda word: OUT_OF_SET if word.lower() == OUT_OF_SET else word, problems)


def find_mapped_target(target_map: Mapping[str, str], label: str) -> str | None:
    """Return the entry of `target_map` for `label` or, failing that, for its language without the dialect."""
    names = map(normalise_name, iterate_parent_labels(label))
    return next((target_map[name] for name in names if name in target_map), None)
