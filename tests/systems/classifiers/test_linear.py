import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from pylbv.backends import gram, svm
from pylbv.backends.linear import LinearClassifier
from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.systems import classifiers
from pylbv.systems.interfaces import Examples
from pylbv.systems.options import ClassifierOptions

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = ClassifierOptions(plain_classifier=True)
BRANCHES = {"ces": "slavic", "pol": "slavic", "slk": "slavic", "spa": "romance", "ita": "romance"}


def make_examples(sizes, dimensions=8, branches=None):
    generator = np.random.default_rng(0)
    label_indices = generator.permutation(np.repeat(np.arange(4), sizes))
    vectors = generator.normal(generator.normal(3, 0.7, (4, dimensions))[label_indices]).astype(np.float32)
    labels = np.array(["ces", "pol", "slk", "spa"])[label_indices]
    return Examples(vectors, labels, np.arange(len(labels)), branches or {})


def fit_classifier(build_method, examples, hyperparameter, rows=None):
    return build_method(examples, ClassifierOptions()).fit(
        np.ones(len(examples.labels), bool) if rows is None else rows, hyperparameter
    )


def normalise_examples(examples):
    return normalize(examples.vectors - examples.vectors.mean(axis=0))


@pytest.mark.parametrize("cost", [0.01, 0.3, 3.0])
@pytest.mark.parametrize("dimensions", [8, 300])
def test_svm_method_matches_liblinear(dimensions, cost, monkeypatch):
    """With 8 dimensions they are trained on the vectors, and with 300 on their Gram matrix."""
    exact = svm.L2_LOSS._replace(tolerance=0.01)
    monkeypatch.setattr(svm, "L2_LOSS", exact)
    examples = make_examples([60, 15, 30, 45], dimensions, BRANCHES)
    rows, directions = np.arange(150) % 5 > 0, normalise_examples(examples)
    classifier = fit_classifier(classifiers.build_svm_method, examples, cost, rows)
    for column, scores in zip(classifier.columns, classifier.scores(examples.vectors).T, strict=True):
        used = rows & (examples.labels != "spa") if column.startswith("within:") else rows
        reference = LinearSVC(
            C=cost, class_weight="balanced", dual=False, tol=1e-8, intercept_scaling=exact.bias_variance**0.5
        )
        reference.fit(directions[used], examples.labels[used] == column.removeprefix("within:"))
        assert_allclose(scores, reference.decision_function(directions), atol=0.04, err_msg=column)


@pytest.mark.parametrize("options", [ClassifierOptions(), PLAIN], ids=["default", "plain"])
def test_svm_held_out_scores_from_gram_matrix_match_those_from_weights(options, monkeypatch):
    monkeypatch.setattr(gram, "_BLOCK_ROWS", 40)
    monkeypatch.setattr(gram, "_BLOCK_COLUMNS", 70)
    examples, rows = make_examples([60, 15, 30, 45], 300, BRANCHES), np.arange(150) % 5 > 0
    method = classifiers.build_svm_method(examples, options)
    assert_allclose(method.score_held_out(rows, 1.0), method.fit(rows, 1.0).scores(examples.vectors[~rows]), atol=1e-4)


@pytest.mark.parametrize(
    ("branches", "within"),
    [
        ({}, []),
        (BRANCHES, ["ces", "pol", "slk"]),
        ({"ces": "slavic", "slk": "slavic"}, ["ces", "slk"]),
        (dict.fromkeys(BRANCHES, "european"), []),
    ],
    ids=["no map", "one language alone", "two not in the map", "one branch"],
)
def test_svm_method_adds_within_detectors_only_for_proper_branches(branches, within):
    classifier = fit_classifier(classifiers.build_svm_method, make_examples(5, branches=branches), 1.0)
    assert classifier.columns == ("ces", "pol", "slk", "spa", *(f"within:{language}" for language in within))


def test_gaussian_method_matches_lda():
    examples = make_examples(500)
    expected = LinearDiscriminantAnalysis().fit(normalise_examples(examples), examples.labels)
    scores = expected.decision_function(normalise_examples(examples))
    actual = fit_classifier(classifiers.build_gaussian_method, examples, 0.0).scores(examples.vectors)
    assert_allclose(actual, scores - scores.mean(axis=1, keepdims=True), rtol=0.005, atol=1e-3)


@pytest.mark.parametrize("build_method", [classifiers.build_svm_method, classifiers.build_gaussian_method])
def test_linear_classifier_is_unchanged_by_save_and_load(build_method, tmp_path):
    examples = make_examples(10, branches=BRANCHES)
    classifier = fit_classifier(build_method, examples, 0.5)
    save_model(tmp_path / "classifier.h5", classifier)
    loaded = load_model(tmp_path / "classifier.h5", LinearClassifier)
    assert loaded.columns == classifier.columns
    assert_array_equal(loaded.scores(examples.vectors), classifier.scores(examples.vectors))


def test_linear_classifier_handles_empty_central_and_wrong_size_vectors():
    classifier = fit_classifier(classifiers.build_svm_method, make_examples(10), 1.0)
    assert classifier.scores(np.empty((0, 0))).shape == (0, 4)
    assert_array_equal(classifier.scores(classifier.centre[None])[0], classifier.bias)
    with pytest.raises(InputError, match="8 dimensions, not 9"):
        classifier.scores(np.zeros((1, 9)))


@pytest.mark.parametrize("dimensions", [30, 300])
def test_plain_svm_method_adds_hinge_loss_scores_of_unnormalised_vectors(dimensions):
    examples = make_examples([60, 15, 30, 45], dimensions, BRANCHES)
    examples.vectors[::2] *= 2
    method = classifiers.build_svm_method(examples, PLAIN)
    classifier = method.fit(np.ones(150, bool), 3.0)
    assert classifier.columns == ("ces", "pol", "slk", "spa")
    points = examples.vectors - examples.vectors.mean(axis=0, dtype=float)
    points /= np.sqrt((points**2).sum(axis=1).mean())  # C is given for a mean squared length of 1
    for column, scores in zip(classifier.columns, classifier.scores(examples.vectors).T, strict=True):
        expected = np.zeros(150)
        for used in [slice(None)] if column == "spa" else [slice(None), examples.labels != "spa"]:
            reference = LinearSVC(C=3, loss="hinge", class_weight="balanced", tol=1e-5, max_iter=100_000)
            expected += reference.fit(points[used], examples.labels[used] == column).decision_function(points)
        assert_allclose(scores, expected, atol=0.06, rtol=0.02, err_msg=column)


def test_plain_svm_method_trains_no_constant_detector_for_many_overlapping_languages():
    """Without class weights, the optimum of the hinge loss has zero weights here, and scores every vector -1."""
    generator, label_indices = np.random.default_rng(0), np.arange(1000) % 20
    vectors = generator.normal(generator.normal(0, 0.3, (20, 10))[label_indices]).astype(np.float32)
    examples = Examples(vectors, np.char.mod("l%02d", label_indices), np.arange(1000), {})
    scores = classifiers.build_svm_method(examples, PLAIN).fit(np.ones(1000, bool), 1.0).scores(vectors)
    assert scores.std(axis=0).min() > 0.2
    assert (scores[np.arange(1000), label_indices] > 0).mean() > 0.6


def test_plain_gaussian_method_is_maximum_likelihood():
    examples = make_examples([60, 15, 30, 45])
    x, label_indices = examples.vectors.astype(float), np.unique(examples.labels, return_inverse=True)[1]
    means = np.array([x[label_indices == k].mean(axis=0) for k in range(4)])
    covariance = np.cov((x - means[label_indices]).T, bias=True)
    expected = np.column_stack([multivariate_normal(mean, covariance).logpdf(x) for mean in means])
    classifier, _ = classifiers.train_classifier("gaussian", examples, PLAIN)
    assert_allclose(classifier.scores(examples.vectors), expected - expected.mean(axis=1, keepdims=True), atol=1e-4)


def test_plain_gaussian_method_warns_of_singular_covariance(caplog):
    _, held_out = classifiers.train_classifier("gaussian", make_examples(5, 300), PLAIN)
    assert np.isfinite(held_out).all()
    assert "--plain-classifier=false" in caplog.text
