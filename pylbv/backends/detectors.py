"""The mapping of score columns to targets, and each detector's training labels. K targets, d columns, G groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Detectors:
    """The group, language and target of each score column."""

    groups: np.ndarray  # (d,) the group of each column, from 0 to G - 1
    languages: np.ndarray  # (d,) language indices, which link one language's columns across groups
    target_mask: np.ndarray  # (K, d) whether a column detects a target; an anchor's column detects none

    @property
    def group_masks(self) -> np.ndarray:
        """(G, d) mask of each group's columns."""
        return self.groups == np.unique(self.groups)[:, None]


def parse_column_names(
    columns: Sequence[str], targets: Sequence[str], target_map: Mapping[str, str] | None = None
) -> Detectors:
    """Parse `columns`, of the form `language` or `group:language`, and assign them to `targets`.

    A column belongs to the target that `target_map` gives its language, or else to the target of the same name.
    """
    language_targets = {target: target for target in targets} | dict(target_map or {})
    parsed = [("", name) if name in language_targets or ":" not in name else name.split(":", 1) for name in columns]
    groups, languages = zip(*parsed, strict=True)
    return Detectors(
        groups=np.unique(groups, return_inverse=True)[1],
        languages=np.unique(languages, return_inverse=True)[1],
        target_mask=np.array(
            [[language_targets.get(language) == target for language in languages] for target in targets]
        ),
    )


def build_detector_signs(labels: np.ndarray, branches: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Return each detector's (n,) training signs for `labels`, by name: +1, -1, or 0 for an ignored utterance.

    Every language has a one-versus-rest detector and, as in the LBV paper, a `within:` detector against the other
    languages of its branch in `branches`. The latter is omitted if the branch has one language or all of them.
    """
    languages = sorted(set(labels.tolist()))
    signs = {language: np.where(labels == language, 1, -1).astype(np.int8) for language in languages}
    for language in filter(branches.__contains__, languages):
        branch_languages = [other for other in languages if branches.get(other) == branches[language]]
        if 1 < len(branch_languages) < len(languages):
            signs[f"within:{language}"] = signs[language] * np.isin(labels, branch_languages)
    return signs
