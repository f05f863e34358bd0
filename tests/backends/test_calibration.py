"""End-to-end calibration, on synthetic vectors in which speakers vary more than languages."""

import numpy as np
import pytest

from pylbv.backends.backend import FITTERS
from pylbv.backends.estimators import GaussianBackend
from pylbv.backends.options import BackendOptions
from pylbv.backends.training import train_backend
from pylbv.fusion.fusion import train_fusion
from pylbv.metrics.identification import compute_accuracy, compute_cmxe, compute_log_posteriors
from pylbv.systems.classifiers import DevVectors, train_classifier
from pylbv.systems.interfaces import Examples
from pylbv.systems.options import ClassifierOptions

pytestmark = pytest.mark.filterwarnings("error")
LANGUAGES = np.array(list("abcd"))
OPTIONS = ClassifierOptions(classifier_shrinkage=0.5)


def make_examples(speakers_per_language, utterances_per_speaker, seed):
    generator = np.random.default_rng(seed)
    speakers = np.arange(4 * speakers_per_language).repeat(utterances_per_speaker)
    vectors = generator.normal(size=(4 * speakers_per_language, 30))[speakers] + 0.5 * generator.normal(
        size=(len(speakers), 30)
    )
    return Examples(vectors + 1.8 * np.eye(4, 30)[speakers % 4], LANGUAGES[speakers % 4], speakers, {})


def evaluate_on_new_speakers(training):
    """Train on the examples `training`, and return the accuracy, mean confidence and Cmxe on other speakers."""
    classifier, scores = train_classifier("gaussian", training, OPTIONS)
    options = BackendOptions(backend="lda", score_norm="none")
    trained = train_backend(scores, classifier.columns, training.labels, training.speakers, options)
    fusion = train_fusion({"only": trained.held_out}, LANGUAGES, training.labels, speakers=training.speakers)
    test = make_examples(500, 1, seed=99)
    values = fusion.log_likelihoods({"only": trained.backend.log_likelihoods(classifier.scores(test.vectors))})
    truth = test.speakers % 4
    return (
        compute_accuracy(values, truth),
        np.exp(compute_log_posteriors(values).max(axis=1)).mean(),
        compute_cmxe(values, truth),
    )


@pytest.mark.parametrize("speakers", [1, 2])
def test_train_fusion_gives_low_confidence_and_useful_ranking_with_few_speakers(speakers):
    accuracies, _, cmxes = np.transpose(
        [evaluate_on_new_speakers(make_examples(speakers, 20, seed)) for seed in range(6)]
    )
    assert cmxes.max() < 2.02 and cmxes.mean() < 2
    assert accuracies.mean() > 0.3


def test_train_fusion_gives_confidence_near_accuracy_with_many_speakers():
    mean_accuracy, confidence, _ = np.mean(
        [evaluate_on_new_speakers(make_examples(30, 3, seed)) for seed in range(4)], axis=0
    )
    assert mean_accuracy > 0.55 and abs(confidence - mean_accuracy) < 0.05


def test_train_classifier_scores_dev_vectors_without_their_speaker():
    training = make_examples(6, 4, seed=0)
    dev = DevVectors(training.vectors[::-5], training.speakers[::-5])
    classifier, scores = train_classifier("gaussian", training, OPTIONS, dev)
    training_scores, dev_scores = np.split(scores, [len(training.labels)])
    np.testing.assert_allclose(dev_scores, training_scores[::-5], atol=1e-4)
    truth = dev.speakers % 4
    assert compute_accuracy(dev_scores, truth) < compute_accuracy(classifier.scores(dev.vectors), truth) - 0.2


@pytest.mark.parametrize("shrinkage", [None, 0.0, 1.0])
@pytest.mark.parametrize("name", FITTERS)
def test_train_backend_never_inverts_detectors(name, shrinkage, detector_scores):
    inverted, test = detector_scores(margin=-3), detector_scores(margin=5, seed=1)
    options = BackendOptions(
        backend=name, score_norm="none", backend_mean_shrinkage=shrinkage, backend_covariance_shrinkage=shrinkage
    )
    trained = train_backend(inverted.scores, inverted.columns, inverted.labels, inverted.speakers, options)
    fusion = train_fusion({"only": trained.held_out}, trained.backend.targets, inverted.labels)
    values = fusion.log_likelihoods({"only": trained.backend.log_likelihoods(test.scores)})
    assert compute_accuracy(values, test.label_indices) > 0.8
    assert np.abs(values).max() < 0.1


def test_gaussian_backend_does_not_learn_single_inverted_detector(detector_scores):
    data, test = detector_scores(margin=3), detector_scores(margin=5, seed=1)
    data.scores[:, 0] *= -1
    backend = GaussianBackend(columns=tuple(data.columns)).fit(data.scores, data.labels)
    assert backend.score(test.scores[:30], test.labels[:30]) > 0.9
