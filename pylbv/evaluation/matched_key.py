"""Match the languages of a key to the columns of a score table, by name."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pylbv.data.languages.names import match_languages, normalise_name
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.data.readers.keys import match_scored_ids
from pylbv.data.readers.scores import ScoreTable
from pylbv.errors import InputError, format_truncated_list
from pylbv.evaluation.key import Key
from pylbv.metrics.options import is_duration
from pylbv.metrics.summary import ALL_CONDITIONS, GroundTruth

log = logging.getLogger(__name__)

_MAX_CONDITIONS = 50


@dataclass(frozen=True)
class MatchedKey:
    """The part of a key that can be evaluated. Utterances and classes are sorted, so input order has no effect."""

    key: Key
    utterances: list[str]
    classes: list[str]  # the targets, then the out-of-set class if there is one
    branches: Mapping[str, str]
    truth: GroundTruth

    def select_scores(self, table: ScoreTable, source: str) -> np.ndarray:
        """Return the scores of `table` in this key's order, (utterances, classes). `source` names it in errors.

        The table may spell the ids and the languages differently from the first system, which the key was matched to.
        """
        classes = match_languages(table.languages, self.classes)
        languages = [classes.get(name, name) for name in table.languages]
        if sorted(languages) != sorted(self.classes):
            unmatched = sorted(set(languages).symmetric_difference(self.classes)) or table.languages
            raise InputError(
                f"{source} and the first system differ in the languages {format_truncated_list(unmatched)}; "
                "compare systems that have the same columns"
            )
        ids = {scored: key_id for key_id, scored in match_scored_ids(self.key.languages, table.utterances).items()}
        table = ScoreTable([ids.get(utterance, utterance) for utterance in table.utterances], languages, table.values)
        missing = sorted(set(self.utterances).difference(table.utterances))
        if missing:
            raise InputError(
                f"{source} has no scores for {len(missing)} of the key's {len(self.utterances)} utterances: "
                f"{format_truncated_list(missing)}; "
                f"score them under these ids (its ids look like '{format_truncated_list(table.utterances[:1])}'), "
                "or remove them from the key"
            )
        return table.select(self.utterances, self.classes).values.astype(np.float64, copy=False)


def split_classes(columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split the score `columns` into the sorted targets and a list of zero or one out-of-set columns."""
    out_of_set = [name for name in columns if normalise_name(name) == OUT_OF_SET][:1]
    if len(columns) < 2:
        raise InputError(
            f"the scores have one column ({format_truncated_list(columns)}); give one for each of two or more languages"
        )
    return sorted(set(columns) - set(out_of_set)), out_of_set


def match_key(key: Key, columns: Sequence[str], branches: Mapping[str, str]) -> MatchedKey:
    """Assign each utterance of `key` to one of the score `columns`. `branches` maps a language to its branch.

    An utterance of a non-target language is out-of-set if there is such a column, and is excluded otherwise.
    """
    targets, out_of_set = split_classes(columns)
    counts = Counter(key.languages.values())
    column_by_label = {label: targets.index(target) for label, target in match_languages(counts, targets).items()}
    untested = [target for column, target in enumerate(targets) if column not in column_by_label.values()]
    if untested and column_by_label:
        log.info("No test utterances of %s: only their false alarms are measured", format_truncated_list(untested))
    non_targets = sorted(counts.keys() - column_by_label.keys())
    non_target_count = sum(counts[label] for label in non_targets)
    if non_targets and out_of_set:
        log.info("Out-of-set: %d utterances of %s", non_target_count, format_truncated_list(non_targets))
        column_by_label |= dict.fromkeys(non_targets, len(targets))
    elif non_targets:
        log.warning(
            "%d test utterances are excluded, because their languages have no scores: %s; "
            "to count them as out-of-set, the scores need the class '%s'",
            non_target_count,
            format_truncated_list(non_targets, 30),
            OUT_OF_SET,
        )

    utterances = sorted(utterance for utterance, label in key.languages.items() if label in column_by_label)
    truth = GroundTruth(
        labels=np.array([column_by_label[key.languages[utterance]] for utterance in utterances], dtype=np.intp),
        speakers=_encode_groups(utterances, key.speakers) if key.speakers else None,
        conditions=_group_rows_by_condition(utterances, key.conditions),
        branches=_encode_groups(targets, branches),
    )
    return MatchedKey(key, utterances, targets + out_of_set, branches, truth)


def _encode_groups(members: Sequence[str], group_by_member: Mapping[str, str]) -> np.ndarray:
    """Return the group index of each of `members`. One that is not in `group_by_member` forms a group by itself."""
    indices: dict[tuple[bool, str], int] = {}
    groups = ((member in group_by_member, group_by_member.get(member, member)) for member in members)
    return np.array([indices.setdefault(group, len(indices)) for group in groups], dtype=np.intp)


def _group_rows_by_condition(utterances: Sequence[str], utt2condition: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Return the indices into `utterances` for each condition: "all", durations in descending order, then the rest."""
    rows: dict[str, list[int]] = {}
    for row, utterance in enumerate(utterances):
        condition = utt2condition.get(utterance, ALL_CONDITIONS)
        if condition != ALL_CONDITIONS:
            rows.setdefault(condition, []).append(row)
    if len(rows) > _MAX_CONDITIONS:
        raise InputError(
            f"the key has {len(rows)} conditions ({format_truncated_list(rows)}); "
            f"give durations in seconds, or at most {_MAX_CONDITIONS} names"
        )
    conditions = sorted(rows, key=lambda condition: (-float(condition) if is_duration(condition) else 1, condition))
    return {ALL_CONDITIONS: np.arange(len(utterances))} | {name: np.array(rows[name]) for name in conditions}
