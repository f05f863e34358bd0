from dataclasses import replace

import numpy as np
import pytest

from pylbv.metrics.identification import compute_accuracy, compute_log_posteriors
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.interfaces import Examples
from pylbv.systems.neural.pooling import Pooling
from pylbv.systems.options import ClassifierOptions

POOLING = Pooling((("decoder", 20), ("logits", 3)), np.zeros(23), np.ones(23), ("de", "en", "fr"))


def generate_vectors(label_count, count, seed):
    """Return vectors and targets: two English accents that differ by 2 in column 0, then German and French."""
    targets = np.arange(label_count * count) % label_count
    vectors = np.random.default_rng(seed).normal(size=(len(targets), 23)).astype(np.float32)
    vectors[:, 0] += np.array([1, -1, 0, 0])[targets]
    vectors[:, 1:3] += np.array([[0, 0], [0, 0], [6, 0], [0, 6]])[targets]
    vectors[np.arange(len(targets)), 20 + np.array([1, 1, 0, 2])[targets]] += 4
    return vectors, targets


@pytest.mark.parametrize("accents", [["en-IN", "en-US"], ["American_English", "Scottish_English"]])
@pytest.mark.parametrize("others", [[], ["german", "rather_french"]])
def test_train_classifier_separates_and_calibrates_accents_that_share_a_logit(accents, others):
    labels = np.array(accents + others)
    vectors, targets = generate_vectors(len(labels), 300, 0)
    examples = Examples(vectors, labels[targets], np.arange(len(targets)) // 8, {}, POOLING)
    classifier = replace(train_classifier("parts", examples, ClassifierOptions())[0], has_soft_floor=False)

    vectors, targets = generate_vectors(len(labels), 2000, 1)
    scores = classifier.scores(vectors)
    assert np.mean((scores.argmax(axis=1) < 2) == (targets < 2)) > 0.99
    accent_scores, accent_targets = scores[targets < 2, :2], targets[targets < 2]
    accuracy = compute_accuracy(accent_scores, accent_targets)
    assert accuracy > 0.81  # the optimum is the normal distribution function at 1, or 0.84
    assert np.exp(compute_log_posteriors(accent_scores).max(axis=1)).mean() == pytest.approx(accuracy, abs=0.025)
    assert np.mean(accent_scores.argmax(axis=1)) == pytest.approx(0.5, abs=0.04)
