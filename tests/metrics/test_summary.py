import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pylbv.metrics.options import EvaluationOptions
from pylbv.metrics.pairs import find_worst_pairs
from pylbv.metrics.summary import STANDARD_METRICS, GroundTruth, evaluate_conditions

NO_INTERVALS = EvaluationOptions(intervals=False)


def compute_metrics(scores, labels, target_count, options=NO_INTERVALS):
    truth = GroundTruth(np.asarray(labels), None, {"all": np.arange(len(labels))}, np.arange(target_count) // 2)
    return evaluate_conditions(scores, truth, options)["all"].metrics


def test_evaluate_conditions_selects_worst_pairs_on_30_second_segments(scores_and_labels):
    scores, labels = scores_and_labels
    rows = np.arange(len(labels))
    truth = GroundTruth(labels, None, {"all": rows, "30": rows[::2], "3": rows[1::2]}, np.arange(5))
    summaries = evaluate_conditions(scores, truth, NO_INTERVALS)
    costs = {name: summary.pairs for name, summary in summaries.items()}
    assert set(find_worst_pairs(costs, "30")) != set(find_worst_pairs(costs, "3"))
    for name, selecting_condition in (("all", "all"), ("30", "30"), ("3", "30")):
        expected = tuple(np.mean([costs[name][pair] for pair in find_worst_pairs(costs, selecting_condition)], axis=0))
        assert (summaries[name].metrics["min_n_cavg"], summaries[name].metrics["act_n_cavg"]) == expected


def test_evaluate_conditions_gives_pair_costs_independent_of_column_order():
    generator, rows = np.random.default_rng(0), np.arange(96)
    labels, conditions = rows % 8, {"all": rows, "30": rows[:32], "10": rows[32:64], "3": rows[64:]}
    scores = generator.normal(size=(96, 8)) + np.repeat([9, 3, 2], 32)[:, None] * np.eye(8)[labels]
    results = []
    for order in np.arange(8), *(generator.permutation(8) for _ in range(3)):
        truth = GroundTruth(order.argsort()[labels], None, conditions, np.arange(8))
        summaries = evaluate_conditions(scores[:, order], truth, NO_INTERVALS).values()
        results.append([summary.metrics[name] for summary in summaries for name in ("min_n_cavg", "act_n_cavg")])
    assert results[1:] == [pytest.approx(results[0])] * 3


def test_evaluate_conditions_uses_closed_set_without_oos_utterances(scores_and_labels):
    scores, labels = scores_and_labels
    assert compute_metrics(np.column_stack([scores, scores.max(axis=1) + 1]), labels, 5) == compute_metrics(
        scores, labels, 5
    )


def test_evaluate_conditions_reports_false_alarms_with_only_oos_utterances():
    metrics = compute_metrics(np.array([[9.0, 0, 0], [0, 0, 9]]), [2, 2], target_count=2)
    assert (metrics["accuracy"], metrics["oos_false_alarm_rate"], metrics["eer"]) == (0.5, 0.25, None)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.data(), st.integers(2, 4), st.integers(1, 9), st.booleans())
def test_evaluate_conditions_gives_consistent_metrics_for_any_scores(data, columns, rows, has_oos):
    values = st.sampled_from([0.0, 1.0, -1.0, 800.0, 3e38, -3e38]) | st.floats(-5, 5)
    scores = data.draw(arrays(np.float64, (rows, columns), elements=values))
    labels = data.draw(arrays(np.intp, rows, elements=st.integers(0, columns - 1)))
    metrics = compute_metrics(scores, labels, columns - has_oos, EvaluationOptions())

    assert set(STANDARD_METRICS) <= json.loads(json.dumps(metrics, allow_nan=False)).keys()
    assert all(value is None or value >= 0 for value in metrics.values())
    for lower, higher in [
        ("min_dcf", "rocch_eer"),
        ("rocch_eer", "eer"),
        ("min_cllr", "cllr"),
        ("min_f_cavg", "min_n_cavg"),
        ("min_n_cavg", "act_n_cavg"),
    ]:
        assert (metrics.get(lower) or 0) <= (metrics.get(higher) or 0) + 1e-12
