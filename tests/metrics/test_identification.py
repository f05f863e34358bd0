import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, confusion_matrix, log_loss
from sklearn.utils.class_weight import compute_sample_weight

from pylbv.metrics.identification import (
    compute_accuracy,
    compute_cmxe,
    compute_confusion_matrix,
    compute_reliability_curve,
)


def test_compute_cmxe_equals_balanced_log_loss_in_bits(scores_and_labels):
    scores, labels = scores_and_labels
    nats = log_loss(labels, softmax(scores, axis=1), sample_weight=compute_sample_weight("balanced", labels))
    assert compute_cmxe(scores, labels) == pytest.approx(nats / np.log(2))


@pytest.mark.parametrize("scores_and_labels", ["smooth"], indirect=True)
def test_compute_accuracy_and_confusion_matrix_match_scikit_learn(scores_and_labels):
    scores, labels = scores_and_labels
    assert compute_accuracy(scores, labels) == pytest.approx(accuracy_score(labels, scores.argmax(axis=1)))
    np.testing.assert_array_equal(
        compute_confusion_matrix(scores, labels), confusion_matrix(labels, scores.argmax(axis=1))
    )


@pytest.mark.parametrize("label", [0, 3])
def test_compute_accuracy_and_cmxe_give_chance_level_for_ties(label):
    scores, labels = np.zeros((6, 4)), np.full(6, label)
    assert (compute_accuracy(scores, labels), compute_cmxe(scores, labels)) == pytest.approx((0.25, 2))


def test_compute_reliability_curve_reveals_overconfidence():
    generator = np.random.default_rng(0)
    labels = generator.integers(4, size=20_000)
    scores = (
        generator.normal(size=(20_000, 4)) + np.eye(4)[labels]
    )  # with unit means, these are the true log-likelihoods
    np.testing.assert_allclose(*compute_reliability_curve(scores, labels).T, atol=0.03)
    assert (np.subtract(*compute_reliability_curve(4 * scores, labels).T) > 0.1).all()
