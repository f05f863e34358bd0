import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.systems import dot
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.dot import StatisticsExtractor
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.interfaces import Examples
from pylbv.systems.options import ClassifierOptions

pytestmark = pytest.mark.filterwarnings("error")

GAUSSIANS, DIMENSIONS = 20, 10
LANGUAGES = np.array(["a", "b", "c"])


def simulate_examples(utterance_count, language_spread, channel_spread):
    """Return examples whose statistics are drawn from the model, with two eigenchannels."""
    generator, shape = np.random.default_rng(0), (GAUSSIANS, DIMENSIONS)
    channels, label_indices = generator.normal(0, channel_spread, (*shape, 2)), np.arange(utterance_count) % 3
    shifts = generator.normal(0, language_spread, (3, *shape))[label_indices]
    shifts += np.einsum("cdr,ur->ucd", channels, generator.standard_normal((utterance_count, 2)))
    counts = generator.uniform(0, 20, (utterance_count, GAUSSIANS, 1))
    statistics = np.concatenate([counts, generator.normal(counts * shifts, np.sqrt(counts))], axis=2)
    ubm = Gmm(np.full(GAUSSIANS, 1 / GAUSSIANS), np.zeros(shape), np.ones(shape))
    extractor = StatisticsExtractor(BranchGmms.of_ubm(ubm))
    return Examples(extractor.vectors(statistics), LANGUAGES[label_indices], np.arange(utterance_count), {}, extractor)


def fit_classifier(examples, rows, rank):
    return dot.build_dot_method(examples, ClassifierOptions()).fit(rows, rank)


def compute_accuracy(scores, labels):
    return np.mean(LANGUAGES[scores.argmax(axis=1)] == labels)


@pytest.mark.parametrize("plain", [False, True])
def test_dot_classifier_scores_match_formulas(plain):
    examples, rows = simulate_examples(400, 0.1, 0.5), np.arange(400) < 300
    classifier = dot.build_dot_method(examples, ClassifierOptions(plain_classifier=plain)).fit(rows, 4)
    channels = np.vstack(classifier.channels.loadings).astype(float)
    counts, residuals = np.repeat(examples.vectors[:, :GAUSSIANS], DIMENSIONS, axis=1), []
    for occupancies, first_order in zip(counts, examples.vectors[:, GAUSSIANS:], strict=True):
        factor = np.linalg.solve(np.eye(4) + channels.T @ np.diag(occupancies) @ channels, channels.T @ first_order)
        residuals.append(first_order - occupancies * (channels @ factor))
    membership = (examples.labels == LANGUAGES[:, None]) & rows
    scores = residuals @ (membership @ residuals / (16 + membership @ counts)).T
    if not plain:
        scores = (scores - scores.mean(axis=1, keepdims=True)) / np.linalg.norm(residuals, axis=1, keepdims=True)
    assert_allclose(classifier.scores(examples.vectors), scores, atol=1e-5 * scores.max())


def test_dot_classifier_removes_dominant_channel_variability():
    examples, rows = simulate_examples(300, 0.1, 1), np.arange(300) < 60
    both, one = (fit_classifier(examples, rows, rank).scores(examples.vectors[~rows]) for rank in (2, 1))
    assert compute_accuracy(one, examples.labels[~rows]) < 0.8 < 0.95 < compute_accuracy(both, examples.labels[~rows])


def test_dot_classifier_preserves_dominant_language_offsets():
    examples, rows = simulate_examples(300, 0.5, 0.1), np.ones(300, bool)
    classifier = fit_classifier(examples, rows, 4)
    assert np.linalg.norm(classifier.language_offsets) == pytest.approx(
        0.5 * np.sqrt(2 * GAUSSIANS * DIMENSIONS), rel=0.1
    )


def test_train_classifier_does_not_leak_labels_into_held_out_dot_scores():
    examples = simulate_examples(90, 0, 0.5)
    _, held_out = train_classifier("dot", examples, ClassifierOptions(eigenchannels=15))
    assert compute_accuracy(held_out, examples.labels) < 0.45


def test_dot_classifier_scores_are_finite_for_minimal_data_and_no_frames():
    examples = simulate_examples(6, 0.1, 0.5)
    classifier, held_out = train_classifier("dot", examples, ClassifierOptions())
    assert np.isfinite(held_out).all()
    assert_array_equal(classifier.scores(0 * examples.vectors[:1]), [[0, 0, 0]])
    assert classifier.scores(np.empty((0, 0))).shape == (0, 3)


def test_dot_classifier_round_trips_through_model_file(tmp_path):
    examples = simulate_examples(30, 0.1, 0.5)
    classifier = fit_classifier(examples, np.ones(30, bool), 2)
    save_model(tmp_path / "dot.h5", classifier)
    loaded = load_model(tmp_path / "dot.h5", dot.DotClassifier)
    assert_array_equal(loaded.scores(examples.vectors), classifier.scores(examples.vectors))


def test_build_dot_method_rejects_vectors_that_are_not_statistics():
    examples = simulate_examples(30, 0.1, 0.5)
    with pytest.raises(InputError, match="--extractor"):
        train_classifier("dot", examples._replace(extractor=None), ClassifierOptions())
    for vectors in examples.vectors[:, 1:], -examples.vectors:
        with pytest.raises(InputError, match="not the statistics of 20 Gaussians"):
            train_classifier("dot", examples._replace(vectors=vectors), ClassifierOptions())
