import numpy as np
import pytest

from pylbv.metrics.pairs import PairCost, compute_pair_costs, find_worst_pairs


def test_compute_pair_costs_matches_exhaustive_search(scores_and_labels):
    scores, labels = scores_and_labels
    costs = compute_pair_costs(scores, labels)
    assert len(costs) == 10
    for (i, j), cost in costs.items():
        first, second = ((scores[:, i] - scores[:, j])[labels == language] for language in (i, j))
        cost_by_threshold = {
            t: ((first <= t).mean() + (second > t).mean()) / 2 for t in [-np.inf, -1e-9, 0, *first, *second]
        }
        assert cost == pytest.approx(
            (min(cost_by_threshold.values()), (cost_by_threshold[0] + cost_by_threshold[-1e-9]) / 2)
        )


def test_compute_pair_costs_omits_languages_without_utterances():
    assert compute_pair_costs(np.eye(4)[[0, 2]], np.array([0, 2])) == {(0, 2): (0, 0)}


def test_find_worst_pairs_ranks_by_minimum_cost_and_returns_one_per_language():
    minima = {(0, 1): 0.1, (0, 2): 0.3, (0, 3): 0.0, (1, 2): 0.1 + 0.2, (1, 3): 0.4, (2, 3): 0.1}
    costs = {pair: PairCost(minimum, 1 - minimum) for pair, minimum in minima.items()}
    assert find_worst_pairs({"all": costs}, "all") == [(1, 3), (0, 2), (1, 2), (0, 1)]


def test_find_worst_pairs_breaks_ties_by_shorter_durations():
    pairs = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
    minima = {"all": [9, 9, 0, 0, 0, 0], "30": [0, 0, 0, 1, 0, 0], "10": [0, 0, 0, 0, 1, 2], "3": [1, 2, 3, 0, 0, 0]}
    costs = {
        name: {pair: PairCost(value / 20, 0.5) for pair, value in zip(pairs, values, strict=True)}
        for name, values in minima.items()
    }
    assert find_worst_pairs(costs, "30") == [(1, 2), (2, 3), (1, 3), (0, 3)]
