"""Export scores as a table of decisions, or in NIST's submission formats, where whitespace in names becomes `_`."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from pylbv.data.languages.names import match_languages
from pylbv.data.readers.scores import ScoreTable
from pylbv.errors import InputError, format_truncated_list
from pylbv.evaluation.matched_key import split_classes
from pylbv.metrics.detection import compute_detection_llrs
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.metrics.options import DecisionOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    """Log-likelihoods to export, with the priors and costs of their detection decisions."""

    utterances: list[str]
    targets: list[str]
    out_of_set: list[str]  # the name of the out-of-set column, or empty
    values: np.ndarray  # (utterances, targets + out_of_set)
    options: DecisionOptions

    @classmethod
    def from_table(cls, table: ScoreTable, closed_set: bool, options: DecisionOptions) -> Submission:
        """Sort `table` by utterance and target. `closed_set` drops the out-of-set column, given two or more targets."""
        targets, out_of_set = split_classes(table.languages)
        if closed_set and len(targets) > 1:
            out_of_set = []
        table = table.select(sorted(table.utterances), targets + out_of_set)
        return cls(table.utterances, targets, out_of_set, table.values.astype(np.float64), options)

    def rename_targets(self, labels: Iterable[str]) -> Submission:
        """Return a copy whose targets are spelt as in `labels`, those of a key: 'afr-afr' for 'afrikaans'.

        A target keeps its name if it matches several labels, or one that differs only in case.
        """
        matches = match_languages(labels, self.targets)
        counts = Counter(matches.values())
        names = {
            target: label
            for label, target in matches.items()
            if counts[target] == 1 and label.lower() != target.lower()
        }
        unmatched = [target for target in self.targets if target not in counts]
        if names and unmatched:
            log.warning(
                "the key has no code for %s, exported under the scores' names", format_truncated_list(unmatched)
            )
        return replace(self, targets=[names.get(target, target) for target in self.targets])

    @cached_property
    def llrs(self) -> np.ndarray:
        """The detection log-likelihood ratios, (utterances, targets)."""
        return compute_detection_llrs(self.values, bool(self.out_of_set), self.options)

    def format_trial_lines(self, test_name: str, key: Mapping[str, str] | None, trial_type: str) -> Iterator[str]:
        """Yield LRE 2007 and 2009 lines, "`test_name` target condition segment t|f score", for trials of `trial_type`.

        `trial_type` is all, target or non-target. With a `key`, each line ends with the true language.
        """
        condition = "open_set" if self.out_of_set else "closed_set"
        true_languages = {} if key is None else self._match_key_languages(key)
        names, threshold = [_replace_whitespace(target) for target in self.targets], self.options.threshold
        for utterance, llrs in zip(self.utterances, self.llrs.tolist(), strict=True):
            segment = _replace_whitespace(utterance)
            suffix = "" if key is None else f" {true_languages[utterance]}"
            for name, llr in zip(names, llrs, strict=True):
                if trial_type == "all" or (trial_type == "target") == (name == true_languages[utterance]):
                    decision = "t" if llr > threshold else "f"
                    yield f"{test_name} {name} {condition} {segment} {decision} {llr:.6f}{suffix}\n"

    def format_pair_lines(self) -> Iterator[str]:
        """Yield LRE 2011 lines, "language1 language2 segment L1|L2 score", where a higher score favours language1."""
        segments = [_replace_whitespace(utterance) for utterance in self.utterances]
        for (i, first), (j, second) in combinations(enumerate(map(_replace_whitespace, self.targets)), 2):
            for segment, score in zip(segments, (self.values[:, i] - self.values[:, j]).tolist(), strict=True):
                yield f"{first} {second} {segment} {'L1' if score > 0 else 'L2'} {score:.6f}\n"

    def format_score_lines(self) -> Iterator[str]:
        """Yield an LRE 2017 and 2022 table: a header, then each segment's log-likelihoods, in order of language."""
        order = [*np.argsort(self.targets), *range(len(self.targets), self.values.shape[1])]
        names = self.targets + self.out_of_set
        yield "\t".join(["segmentid", *(_replace_whitespace(names[column]) for column in order)]) + "\n"
        for utterance, row in zip(self.utterances, self.values[:, order].tolist(), strict=True):
            yield "\t".join([_replace_whitespace(utterance), *(f"{value:.6f}" for value in row)]) + "\n"

    def format_decision_rows(self) -> Iterator[list[str]]:
        """Yield a header, then each utterance's top class, its posterior and the targets over the Bayes threshold.

        The posterior assumes equal priors. The class is empty in a tie.
        """
        yield ["segmentid", "language", "probability", "accepted"]
        classes, targets = np.array(self.targets + self.out_of_set), np.array(self.targets)
        posteriors = np.exp(compute_log_posteriors(self.values))
        is_accepted = self.llrs > self.options.threshold
        for utterance, row, accepted in zip(self.utterances, posteriors, is_accepted, strict=True):
            best = classes[row == row.max()]
            yield [utterance, best[0] if len(best) == 1 else "", f"{row.max():.6f}", ",".join(targets[accepted])]

    def _match_key_languages(self, key: Mapping[str, str]) -> dict[str, str]:
        """Return each utterance's language in `key`, spelt as the matching target if there is one."""
        missing = sorted(set(key).symmetric_difference(self.utterances))
        if missing:
            raise InputError(
                f"{format_truncated_list(missing)}: in the key or the scores but not in both; give the same utterances"
            )
        target_by_label = match_languages(key.values(), self.targets)
        return {utterance: _replace_whitespace(target_by_label.get(label, label)) for utterance, label in key.items()}


def _replace_whitespace(name: str) -> str:
    """Replace each run of whitespace inside `name` with an underscore, and strip its ends."""
    return "_".join(name.split())
