"""The LRE 2011 pair costs, which measure the discrimination of languages i and j on their utterances only.

    s = l_i - l_j        C_ij(t) = [ P(s < t | i) + P(s > t | j) ] / 2

The actual cost takes t = 0, where a tie is half an error. The minimum cost takes each pair's best t.
The N costs average the pairs of highest minimum cost, as many as there are languages; the F costs average all pairs.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pylbv.metrics.options import is_duration

Pair = tuple[int, int]  # column indices, in ascending order


class PairCost(NamedTuple):
    """A language pair's detection cost at its best threshold, and at the Bayes threshold."""

    minimum: float
    actual: float


def compute_pair_costs(log_likelihoods: np.ndarray, labels: np.ndarray) -> dict[Pair, PairCost]:
    """Return the minimum and actual cost of `log_likelihoods` for every pair of languages that occur in `labels`."""
    margins, error_rates = {}, {}
    for language in np.unique(labels).tolist():
        scores = log_likelihoods[labels == language].astype(np.float64).T
        margins[language] = np.sort(scores[language] - scores)  # (K, utterances): l_i - l_j for every j
        error_rates[language] = (1 - np.sign(margins[language])).mean(axis=1) / 2
    return {
        (i, j): PairCost(
            _compute_min_pair_cost(margins[i][j], -margins[j][i][::-1]),
            float(error_rates[i][j] + error_rates[j][i]) / 2,
        )
        for i, j in combinations(margins, 2)
    }


def _compute_min_pair_cost(targets: np.ndarray, non_targets: np.ndarray) -> float:
    """Return the minimum cost of sorted `targets` and `non_targets`; the best threshold is just below a target."""
    misses = np.arange(len(targets)) / len(targets)
    false_alarms = 1 - np.searchsorted(non_targets, targets) / len(non_targets)
    return float((misses + false_alarms).min()) / 2


def rank_pairs(costs: Mapping[str, dict[Pair, PairCost]], condition: str) -> list[Pair]:
    """Return the pairs of `condition` by descending minimum cost. `costs` is by condition, longest duration first.

    Ties, up to rounding, are broken by the shorter durations, then the longer ones, and then the actual costs in the
    same order, so that the N costs do not depend on the languages' names.
    """
    names = [name for name in costs if name == condition or is_duration(name)]
    start = names.index(condition)
    tables = [costs[name] for name in names[start:] + names[:start]]
    pairs = list(costs[condition])
    values = np.array([table.get(pair, (0, 0)) for table in tables for pair in pairs]).round(12)
    keys = values.T.reshape(2 * len(tables), len(pairs))  # the minimum costs of each table, then the actual costs
    return [pairs[index] for index in np.lexsort(-keys[::-1])]


def find_worst_pairs(costs: Mapping[str, dict[Pair, PairCost]], condition: str) -> list[Pair]:
    """Return the first pairs that `rank_pairs` gives for `costs` and `condition`, as many as there are languages."""
    return rank_pairs(costs, condition)[: len({language for pair in costs[condition] for language in pair})]
