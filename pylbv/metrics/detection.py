"""Detection metrics: log-likelihood ratios (LLRs), EER and the NIST LRE average costs.

n utterances, K targets. `log_likelihoods` is (n, K), and `labels` is (n,), the column of each utterance's language.
An open set has one more column, the last, and out-of-set utterances have the label K.

    LLR_k = l_k - log sum_{j != k} P(j | not k) exp l_j
    Cavg  = mean_k [ Cmiss Pt Pmiss(k) + Cfa (1 - Pt) sum_{j != k} P(j | not k) Pfa(j, k) ]

P(j | not k) is Poos / (1 - Pt) for the out-of-set class, and the remainder is uniform over the other targets.
A target without utterances has no miss rate, but its detector's false alarms still count.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pylbv.errors import InputError
from pylbv.metrics.identification import compute_balanced_weights, split_into_row_blocks
from pylbv.metrics.options import NIST_DECISIONS, DecisionOptions
from pylbv.metrics.roc import Roc, compute_histogram


def compute_non_target_priors(target_count: int, open_set: bool, options: DecisionOptions) -> np.ndarray:
    """Return the (K, columns) priors P(j | not k) for `target_count` targets, with a last column if `open_set`."""
    if not open_set:
        return (1 - np.eye(target_count)) / (target_count - 1)
    if target_count == 1:
        return np.array([[0.0, 1.0]])
    if options.target_prior + options.oos_prior >= 1:
        raise InputError(
            "--target-prior and --oos-prior leave no prior for the other languages; keep their sum below 1"
        )
    oos_prior = options.oos_prior / (1 - options.target_prior)
    in_set_priors = (1 - oos_prior) * compute_non_target_priors(target_count, False, options)
    return np.column_stack([in_set_priors, np.full(target_count, oos_prior)])


def compute_detection_llrs(
    log_likelihoods: np.ndarray, open_set: bool = False, options: DecisionOptions = NIST_DECISIONS
) -> np.ndarray:
    """Convert `log_likelihoods` to (n, K) detection log-likelihood ratios.

    The Bayes decision accepts those above `options.threshold`, so an utterance may have several or none accepted.
    """
    scores = np.asarray(log_likelihoods, dtype=np.float64)
    priors = compute_non_target_priors(scores.shape[1] - open_set, open_set, options)
    llrs = np.empty((len(scores), len(priors)))
    for rows in split_into_row_blocks(scores):
        llrs[rows] = _compute_block_llrs(scores[rows], priors)
    return llrs


def _compute_block_llrs(scores: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the (n, K) LLRs of a block of log-likelihoods `scores`, given the non-target `priors` (K, columns)."""
    target_count, shifted = len(priors), scores - scores.max(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        llrs = shifted[:, :target_count] - np.log(np.exp(shifted) @ priors.T)

    # When one class dominates, its competitors underflow above, so sum them again relative to the second best.
    rows, best = np.arange(len(scores)), shifted[:, :target_count].argmax(axis=1)
    competitors = shifted.copy()
    competitors[rows, best] = -np.inf
    second_best = competitors.max(axis=1)
    mixture = (np.exp(competitors - second_best[:, None]) * priors[best]).sum(axis=1)
    llrs[rows, best] = shifted[rows, best] - second_best - np.log(mixture)

    llrs[~shifted.any(axis=1)] = 0  # exactly, or rounding errors would decide the trials of constant rows
    return llrs


@dataclass(frozen=True)
class Trials:
    """The detection trials of a test set: every utterance against every target."""

    log_likelihoods: np.ndarray
    labels: np.ndarray
    open_set: bool = False
    options: DecisionOptions = NIST_DECISIONS

    @cached_property
    def llrs(self) -> np.ndarray:
        """(n, K) detection log-likelihood ratios."""
        return compute_detection_llrs(self.log_likelihoods, self.open_set, self.options)

    @cached_property
    def accepted(self) -> np.ndarray:
        """(n, K) mask of the trials that the Bayes decision accepts."""
        return self.llrs > self.options.threshold

    @cached_property
    def is_target(self) -> np.ndarray:
        """(n, K) mask of the target trials."""
        return self.labels[:, None] == np.arange(self.llrs.shape[1])

    @cached_property
    def in_set(self) -> np.ndarray:
        """(n,) mask of the utterances whose language is a target."""
        return self.labels < self.llrs.shape[1]

    @property
    def has_targets_and_non_targets(self) -> bool:
        """Whether there are both target and non-target trials, which the ROC and Cavg require."""
        return bool(self.is_target.any() and not self.is_target.all())

    @cached_property
    def roc(self) -> Roc:
        """The ROC of the pooled, equally weighted trials."""
        return Roc.from_scores(self.llrs[self.is_target], self.llrs[~self.is_target])

    def select_closed_set(self) -> Trials:
        """Return the trials without the out-of-set utterances and column."""
        if not self.open_set:
            return self
        return Trials(self.log_likelihoods[self.in_set, :-1], self.labels[self.in_set], options=self.options)

    def compute_costs(self, options: DecisionOptions | None = None) -> np.ndarray:
        """Return the (n,) utterances' costs of misses and false alarms, under `options` or the trials' options.

        Cavg is their mean by language over in-set utterances, plus their mean over out-of-set ones. Only a closed set
        may be given other `options`, because its LLRs do not depend on them.
        """
        options = options or self.options
        accepted = self.llrs > options.threshold
        hits = (accepted & self.is_target).any(axis=1)
        false_alarms = np.count_nonzero(accepted, axis=1) - hits
        return options.miss_weight * (self.in_set & ~hits) + false_alarms * self._compute_false_alarm_costs(options)

    def compute_cavg(self, options: DecisionOptions | None = None) -> float:
        """Return the LRE 2007 average cost of the Bayes decisions, with `options` as in `compute_costs`."""
        return float(self.compute_costs(options) @ self._weights)

    def compute_cprimary(self) -> float:
        """Return the LRE 2017 and 2022 cost of a closed set: the mean of Cavg / Pt at Pt = 0.5 and 0.1."""
        return sum(self.compute_cavg(DecisionOptions(target_prior=prior)) / prior for prior in (0.5, 0.1)) / 2

    def compute_branch_cavg(self, branches: np.ndarray) -> float | None:
        """Return the LRE 2015 cost of a closed set: the mean Cavg within `branches` (K,), or None if none has two."""
        costs = []
        for branch in np.unique(branches[self.labels]):
            columns, rows = np.flatnonzero(branches == branch), branches[self.labels] == branch
            if len(columns) > 1:
                scores, labels = self.log_likelihoods[np.ix_(rows, columns)], columns.searchsorted(self.labels[rows])
                costs.append(Trials(scores, labels, options=self.options).compute_cavg())
        return sum(costs) / len(costs) if costs else None

    def compute_min_cavg(self) -> float:
        """Return Cavg at the best single threshold for all detectors."""
        edges = np.unique(self.llrs[self.is_target])
        misses, false_alarms = np.zeros((2, 2 * len(edges) + 1))
        false_alarm_costs = self._compute_false_alarm_costs(self.options)
        for rows, targets, non_targets in self.iterate_histograms(self.labels, edges):
            misses += self._weights[rows[0]] * self.options.miss_weight * targets
            false_alarms += self._weights[rows[0]] * false_alarm_costs[rows[0]] * non_targets
        return Roc.from_histograms(misses, false_alarms).compute_min_cost(misses.sum(), false_alarms.sum())

    def iterate_histograms(
        self, groups: np.ndarray, edges: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield, for each value of `groups` (n,) in order, its rows and its target and non-target LLR histograms."""
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            llrs, is_target = self.llrs[rows], self.is_target[rows]
            yield rows, compute_histogram(llrs[is_target], edges), compute_histogram(llrs[~is_target], edges)

    def _compute_false_alarm_costs(self, options: DecisionOptions) -> np.ndarray:
        """Return the (n,) cost under `options` of a false alarm on each utterance, which is equal for all detectors."""
        target_count = self.llrs.shape[1]
        priors = compute_non_target_priors(target_count, self.open_set, options).max(axis=0)[self.labels]
        return options.false_alarm_weight * np.where(self.in_set, priors, priors / target_count)

    @cached_property
    def _weights(self) -> np.ndarray:
        """(n,) weights that average over the in-set languages, and separately over the out-of-set utterances."""
        weights = np.full(len(self.labels), 1 / max(1, int((~self.in_set).sum())))
        weights[self.in_set] = compute_balanced_weights(self.labels[self.in_set])
        return weights
