import numpy as np
import pytest
from scipy.special import logsumexp

from pylbv.errors import InputError
from pylbv.metrics.detection import Trials, compute_detection_llrs
from pylbv.metrics.options import DecisionOptions


def compute_naive_llrs(scores, oos_weight=0.0):
    target_count = scores.shape[1] - bool(oos_weight)
    weights = [(1 - oos_weight) / (target_count - 1)] * (target_count - 1) + [oos_weight] * bool(oos_weight)
    llrs = [scores[:, k] - logsumexp(np.delete(scores, k, axis=1), b=weights, axis=1) for k in range(target_count)]
    return np.stack(llrs, axis=1).round(11)


def compute_naive_cavg(llrs, labels, threshold=0.0, target=0.5, oos=0.0, miss_cost=1, false_alarm_cost=1):
    target_count = llrs.shape[1]
    accepted = {j: (llrs[labels == j] > threshold).mean(axis=0) for j in set(labels)}
    total = 0
    for k in range(target_count):
        false_alarms = (1 - target - oos) * np.mean([accepted[j][k] for j in range(target_count) if j != k])
        false_alarms += oos * accepted[target_count][k] if oos else 0
        total += miss_cost * target * (1 - accepted[k][k]) + false_alarm_cost * false_alarms
    return total / target_count


@pytest.mark.parametrize("scale", [1, 1e3, 1e30])
def test_compute_detection_llrs_keeps_precision_on_confident_rows(scores_and_labels, scale):
    scores = scale * scores_and_labels[0][30:] + np.arange(5) * scale / 7
    np.testing.assert_allclose(compute_detection_llrs(scores), compute_naive_llrs(scores), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(
        compute_detection_llrs(scores, open_set=True), compute_naive_llrs(scores, 0.4), rtol=1e-9, atol=1e-9
    )


def test_compute_cavg_matches_naive_formula_in_closed_and_open_set(scores_and_labels):
    scores, labels = scores_and_labels
    assert Trials(scores, labels).compute_cavg() == pytest.approx(
        compute_naive_cavg(compute_naive_llrs(scores), labels)
    )
    assert Trials(scores, labels, open_set=True).compute_cavg() == pytest.approx(
        compute_naive_cavg(compute_naive_llrs(scores, 0.4), labels, oos=0.2)
    )


def test_compute_cavg_applies_priors_and_costs(scores_and_labels):
    scores, labels = scores_and_labels
    options = DecisionOptions(target_prior=0.2, oos_prior=0.4, miss_cost=10, false_alarm_cost=3)
    expected = compute_naive_cavg(compute_naive_llrs(scores, 0.5), labels, np.log(1.2), 0.2, 0.4, 10, 3)
    assert Trials(scores, labels, True, options).compute_cavg() == pytest.approx(expected)


def test_compute_cavg_rejects_priors_summing_over_one_in_open_set_only(scores_and_labels):
    options = DecisionOptions(target_prior=0.9)
    assert 0 < Trials(*scores_and_labels, options=options).compute_cavg() < 0.1
    with pytest.raises(InputError, match="--oos-prior"):
        Trials(*scores_and_labels, open_set=True, options=options).compute_cavg()


@pytest.mark.parametrize("oos", [0, 0.2])
def test_compute_min_cavg_matches_exhaustive_search(scores_and_labels, oos):
    scores, labels = (array[::3] for array in scores_and_labels)
    trials = Trials(scores, labels, open_set=bool(oos))
    best = min(compute_naive_cavg(trials.llrs, labels, threshold, oos=oos) for threshold in np.unique(trials.llrs))
    assert trials.compute_min_cavg() == pytest.approx(best)


def test_compute_cprimary_matches_naive_formula(scores_and_labels):
    scores, labels = scores_and_labels
    llrs = compute_naive_llrs(scores)
    costs = [compute_naive_cavg(llrs, labels, np.log(beta), miss_cost=2, false_alarm_cost=2 * beta) for beta in (1, 9)]
    assert Trials(scores, labels).compute_cprimary() == pytest.approx(np.mean(costs))


def test_compute_branch_cavg_uses_only_rows_and_columns_of_each_branch(scores_and_labels):
    scores, labels = scores_and_labels
    costs = []
    for first, second in ((0, 3), (1, 4)):
        rows = np.isin(labels, (first, second))
        costs.append(
            compute_naive_cavg(compute_naive_llrs(scores[rows][:, [first, second]]), 1 * (labels[rows] == second))
        )
    assert Trials(scores, labels).compute_branch_cavg(np.array([7, 2, 5, 7, 2])) == pytest.approx(np.mean(costs))
    assert Trials(scores, labels).compute_branch_cavg(np.arange(5)) is None


@pytest.mark.parametrize("languages", [2, 7, 24])
def test_compute_eer_and_cavg_give_one_half_for_constant_scores(languages):
    scores, labels = np.full((49, languages), -3.7), np.arange(49) % languages
    assert not compute_detection_llrs(scores, open_set=True).any()
    assert (Trials(scores, labels).roc.compute_eer(), Trials(scores, labels).compute_cavg()) == pytest.approx(
        (0.5, 0.5)
    )


def test_compute_cavg_counts_false_alarms_of_target_without_utterances():
    scores = np.array([[9.0, 0, 0], [0, 0, 9]])
    assert Trials(scores, np.array([0, 0])).compute_cavg() == pytest.approx(0.5 * 1 / 2 + 0.5 * 1 / 4)
