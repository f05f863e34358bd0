import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pylbv.errors import InputError
from pylbv.kaldi.archives import write_vectors
from pylbv.recipe.steps.vectors import train_classifier_on_archive
from pylbv.systems import classifiers
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.interfaces import Examples, TrainingMethod
from pylbv.systems.options import ClassifierOptions

pytestmark = pytest.mark.filterwarnings("error")
parametrize_kind = pytest.mark.parametrize("kind", ["svm", "gaussian"])


def make_examples(language_spread):
    """Return shuffled examples of three languages: 45 well-separated speakers, with four utterances each."""
    generator = np.random.default_rng(0)
    speakers = generator.permutation(np.repeat(np.arange(45), 4))
    centres = generator.normal(0, language_spread, (3, 60))[speakers % 3] + generator.normal(0, 1, (45, 60))[speakers]
    labels = np.array(["a", "b", "c"])[speakers % 3]
    return Examples(generator.normal(centres, 0.2).astype(np.float32), labels, speakers.astype(str), {})


def compute_accuracy(scores, examples):
    return np.mean(np.array(["a", "b", "c"])[scores.argmax(axis=1)] == examples.labels)


@parametrize_kind
def test_train_classifier_held_out_scores_detect_languages_not_speakers(kind):
    options = ClassifierOptions(svm_cost=3, classifier_shrinkage=0.2)
    distinct, indistinct = make_examples(1), make_examples(0)
    assert compute_accuracy(train_classifier(kind, distinct, options)[1], distinct) > 0.95
    classifier, held_out = train_classifier(kind, indistinct, options)
    assert (
        compute_accuracy(held_out, indistinct)
        < 0.5
        < 0.95
        < compute_accuracy(classifier.scores(indistinct.vectors), indistinct)
    )


def test_train_classifier_returns_held_out_scores_in_row_order_from_other_speakers(monkeypatch):
    examples = make_examples(1)._replace(vectors=np.arange(180)[:, None])

    def fit_classifier(rows, hyperparameter):
        def scores(vectors):
            is_training_speaker = np.isin(examples.speakers[vectors[:, 0]], examples.speakers[rows])
            return np.column_stack(
                [vectors[:, 0], is_training_speaker, np.full(len(is_training_speaker), rows.sum())]
            ).astype(float)

        return SimpleNamespace(columns="abc", scores=scores)

    monkeypatch.setattr(
        classifiers, "build_svm_method", lambda *_: TrainingMethod(fit_classifier, "--hyperparameter", [1])
    )
    classifier, held_out = train_classifier("svm", examples, ClassifierOptions(classifier_folds=5))
    assert held_out.tolist() == [[row, False, 144] for row in range(180)]
    assert classifier.scores(examples.vectors).tolist() == [[row, True, 180] for row in range(180)]


def test_train_classifier_selects_best_hyperparameter(monkeypatch):
    examples = make_examples(1)._replace(vectors=np.arange(180)[:, None])
    truth, noise = examples.labels[:, None] == ["a", "b", "c"], np.random.default_rng(0).standard_normal((180, 3))

    def fit_classifier(rows, hyperparameter):
        scores = hyperparameter * truth + noise
        return SimpleNamespace(
            columns="abc", scores=lambda vectors: scores[vectors[:, 0]], hyperparameter=hyperparameter
        )

    monkeypatch.setattr(
        classifiers, "build_svm_method", lambda *_: TrainingMethod(fit_classifier, "--hyperparameter", [0.5, 1, 2, 1.5])
    )
    classifier, held_out = train_classifier("svm", examples, ClassifierOptions())
    assert classifier.hyperparameter == 2
    assert_array_equal(held_out, np.float32(2 * truth + noise))


def test_train_classifier_searches_on_subset_of_folds_with_many_examples(monkeypatch):
    examples, fitted_values = make_examples(1)._replace(vectors=np.arange(180)[:, None]), []
    truth, noise = examples.labels[:, None] == ["a", "b", "c"], np.random.default_rng(0).standard_normal((180, 3))

    def fit_classifier(rows, hyperparameter):
        fitted_values.append(hyperparameter)
        return SimpleNamespace(columns="abc", scores=lambda vectors: (hyperparameter * truth + noise)[vectors[:, 0]])

    monkeypatch.setattr(
        classifiers, "build_svm_method", lambda *_: TrainingMethod(fit_classifier, "--hyperparameter", [1, 3, 2])
    )
    monkeypatch.setattr(classifiers, "_MIN_SEARCH_EXAMPLES", 60)
    assert_array_equal(train_classifier("svm", examples, ClassifierOptions())[1], np.float32(3 * truth + noise))
    assert fitted_values == [1, 1, 3, 3, 2, 2, 3, 3, 3, 3]


@parametrize_kind
def test_train_classifier_is_invariant_to_thread_count(kind, monkeypatch):
    def compute_held_out_scores(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        return train_classifier(kind, make_examples(0.3), ClassifierOptions())[1]

    assert_array_equal(compute_held_out_scores("1"), compute_held_out_scores("3"))


@parametrize_kind
@pytest.mark.parametrize("speakers", ["pqrs", "ppqq", "pppp"])
@pytest.mark.parametrize("spread", [0, 1], ids=["equal vectors", "different vectors"])
def test_train_classifier_gives_finite_scores_on_minimal_data(kind, speakers, spread):
    vectors = np.random.default_rng(0).normal(1, spread, (4, 5)).astype(np.float32)
    examples = Examples(vectors, np.array(list("aabb")), np.array(list(speakers)), {})
    classifier, held_out = train_classifier(kind, examples, ClassifierOptions())
    assert np.isfinite([held_out, classifier.scores(vectors)]).all()


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [("forest", "aabb", "choose from svm"), ("svm", "aaaa", "two languages"), ("svm", "aaab", "one utterance of b")],
)
def test_train_classifier_rejects_unknown_kind_and_too_few_labels(kind, labels, message):
    examples = Examples(np.eye(4, dtype=np.float32), np.array(list(labels)), np.arange(4), {})
    with pytest.raises(InputError, match=message):
        train_classifier(kind, examples, ClassifierOptions())


def test_train_on_archive_keeps_one_copy_of_labelled_vectors(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    keys = [f"u{number}" for number in range(6000)]
    vectors = np.random.default_rng(0).standard_normal((len(keys), 2000), np.float32)
    write_vectors(f"ark:{tmp_path}/v.ark", keys, vectors)
    utt2lang = {key: "ab"[number % 2] for number, key in enumerate(keys[:4000])}
    monkeypatch.setattr("pylbv.backends.svm._MAX_GRAM_VECTORS", 10)
    options = ClassifierOptions(svm_cost=0.1, classifier_folds=2)
    train_classifier("svm", make_examples(1), options)  # imports and compiles
    tracemalloc.start()
    train_classifier_on_archive("svm", f"ark:{tmp_path}/v.ark", utt2lang, {}, {}, None, options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * vectors[:4000].nbytes


def test_train_classifier_search_folds_cover_every_language(monkeypatch):
    """With two speakers a language, the first fold has only `a`, and the second value helps only `b`."""
    labels, speakers = np.repeat(["a", "b"], 100), np.repeat(list("pqrs"), 50)
    truth, noise = np.outer(labels == "b", [0, 1]), np.random.default_rng(0).standard_normal((200, 2))

    def fit_classifier(rows, hyperparameter):
        return SimpleNamespace(columns="ab", scores=lambda vectors: (hyperparameter * truth + noise)[vectors[:, 0]])

    monkeypatch.setattr(
        classifiers, "build_svm_method", lambda *_: TrainingMethod(fit_classifier, "--hyperparameter", [0, 2])
    )
    monkeypatch.setattr(classifiers, "_MIN_SEARCH_EXAMPLES", 50)
    examples = Examples(np.arange(200)[:, None], labels, speakers, {})
    assert_array_equal(train_classifier("svm", examples, ClassifierOptions())[1], np.float32(2 * truth + noise))
