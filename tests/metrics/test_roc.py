import numpy as np
import pytest
from llreval import cllr as reference
from llreval.pav_rocch import PAV, ROCCH
from sklearn.metrics import roc_curve

from pylbv.metrics.roc import Roc, compute_cllr


def compute_kaldi_eer(targets, non_targets):
    """Apply the rule of Kaldi's compute-eer: raise the miss rate until it reaches the false alarm rate."""
    targets, non_targets = sorted(targets), sorted(non_targets, reverse=True)
    missed = next(n for n, score in enumerate(targets) if non_targets[len(non_targets) * n // len(targets)] < score)
    return missed / len(targets)


@pytest.mark.parametrize("seed", range(20))
def test_compute_eer_matches_kaldi(seed):
    generator = np.random.default_rng(seed)
    targets, non_targets = (
        generator.normal(1, size=generator.integers(20, 90)),
        generator.normal(size=generator.integers(20, 400)),
    )
    assert Roc.from_scores(targets, non_targets).compute_eer() == pytest.approx(compute_kaldi_eer(targets, non_targets))


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_roc_metrics_match_llreval_and_scikit_learn(decimals):
    generator = np.random.default_rng(decimals)
    targets, non_targets = generator.normal(1, 2, 200).round(decimals), generator.normal(-1, 1, 900).round(decimals)
    scores, labels = np.concatenate([targets, non_targets]), np.repeat([1, 0], [200, 900])
    roc, pav = Roc.from_scores(targets, non_targets), PAV(scores, labels)
    false_alarms, hits, _ = roc_curve(labels, scores)

    assert roc.compute_rocch_eer() == pytest.approx(ROCCH(pav).EER(), abs=1e-6)
    assert roc.compute_min_cllr() == pytest.approx(reference.min_cllr(pav))
    assert compute_cllr(targets, non_targets) == pytest.approx(reference.cllr(targets, non_targets))
    assert roc.compute_min_cost(0.5, 0.5) == pytest.approx(ROCCH(pav).Bayes_error_rate(0.0))
    assert roc.compute_min_cost(0.1, 0.9) == pytest.approx((0.1 * (1 - hits) + 0.9 * false_alarms).min())


@pytest.mark.parametrize(("target", "eer", "hull_eer", "min_cllr"), [(1, 0, 0, 0), (0, 0.5, 0.5, 1), (-1, 1, 0.5, 1)])
def test_roc_metrics_of_perfect_uninformative_and_inverted_detectors(target, eer, hull_eer, min_cllr):
    roc = Roc.from_scores(np.full(3, target), np.zeros(7))
    assert (roc.compute_eer(), roc.compute_rocch_eer(), roc.compute_min_cllr()) == (eer, hull_eer, min_cllr)
