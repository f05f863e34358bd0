import tracemalloc

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from pylbv.backends.linear import ProjectedVectors
from pylbv.backends.sparse import pack_sparse_vector
from pylbv.backends.svm import L1_LOSS, SvmTrainer, compute_balanced_costs
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, ArchiveWriter
from pylbv.recipe.steps.vectors import read_sparse_vectors
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.interfaces import Examples, extract_in_batches, stack_vectors
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.phones.counts import count_string_ngrams, unpack_counts
from pylbv.systems.phones.extractor import NgramExtractor, build_vocabulary
from pylbv.systems.phones.options import NgramOptions
from pylbv.systems.phones.training import build_ngram_svm_method, train_ngram_extractor


def count_bigrams(text):
    return count_string_ngrams(list(text), 2)


def extract_vector(extractor, *chunks):
    ((_, vector),) = extract_in_batches(extractor, [(0, sum(map(extractor.summarise, chunks)))])
    return vector


def to_sparse(matrix):
    return stack_vectors([pack_sparse_vector(np.flatnonzero(row), row[row != 0], len(row)) for row in matrix])


def draw_clusters(count, dimensions, density):
    generator = np.random.default_rng(0)
    labels = np.arange(count) % 3
    matrix = generator.random((count, dimensions)) + generator.random((3, dimensions))[labels]
    matrix *= generator.random(matrix.shape) < density
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True), labels


@pytest.mark.parametrize(
    ("weighting", "values"),
    [  # of a, b and ab, whose relative frequencies in training are 3/4, 1/4 and 1/3
        ("sqrt", np.sqrt([1 / 3, 2 / 3, 1])),
        ("tfllr", np.array([1 / 3, 2 / 3, 1]) / np.sqrt([3 / 4, 1 / 4, 1 / 3])),
        ("sqrt-tfllr", np.sqrt([1 / 3, 2 / 3, 1]) / np.array([3 / 4, 1 / 4, 1 / 3]) ** 0.25),
    ],
)
def test_ngram_extractor_weights_match_formulas(weighting, values):
    extractor = NgramExtractor.from_counts(*build_vocabulary([count_bigrams("aaab")], 100), weighting)
    vector = extract_vector(extractor, count_bigrams("abbc"))  # bb, bc and c are new
    assert vector[:, -1].tolist() == [4, 0]
    assert np.sort(vector[1, :-1]) == pytest.approx(np.sort(values) / np.linalg.norm(values))
    assert extract_vector(extractor, count_bigrams("xyz")).tolist() == [[4], [0]]


def test_ngram_extractor_plain_weighting_keeps_norm_and_all_entries(monkeypatch):
    monkeypatch.setattr("pylbv.systems.phones.extractor.MAX_NONZERO_ENTRIES", 2)
    vector = extract_vector(
        NgramExtractor.from_counts(*build_vocabulary([count_bigrams("aaab")], 100), "plain"), count_bigrams("abbc")
    )
    assert np.sort(vector[1, :-1]) == pytest.approx(np.array([1 / 3, 2 / 3, 1]) / np.sqrt([3 / 4, 1 / 4, 1 / 3]))


def test_ngram_extractor_statistics_are_additive_over_chunks():
    extractor = NgramExtractor.from_counts(*build_vocabulary([count_bigrams("abcabba")], 100), "sqrt")
    chunks = count_bigrams("abca"), count_bigrams("abb")
    np.testing.assert_array_equal(extract_vector(extractor, *chunks), extract_vector(extractor, np.vstack(chunks)))


def test_build_vocabulary_keeps_most_frequent_regardless_of_merging(monkeypatch):
    monkeypatch.setattr("pylbv.systems.phones.extractor._MAX_PENDING_ROWS", 1)
    codes, counts = build_vocabulary(map(count_bigrams, ["ab", "cab", "d", "aab", "b"]), 3)
    assert codes.tolist() == unpack_counts(count_bigrams("ab"))[0].tolist()
    assert counts.tolist() == [4, 4, 3]


def test_ngram_extractor_keeps_largest_entries(monkeypatch):
    monkeypatch.setattr("pylbv.systems.phones.extractor.MAX_NONZERO_ENTRIES", 2)
    matrix = count_string_ngrams(list("aaaabbbcd"), 1)
    vector = extract_vector(NgramExtractor.from_counts(*build_vocabulary([matrix], 9), "sqrt"), matrix)
    assert sorted(vector[1] ** 2) == pytest.approx([0, 3 / 7, 4 / 7])


@pytest.mark.parametrize("better", ["sqrt", "tfllr"])
def test_train_ngram_extractor_chooses_better_weighting(better):
    """Bursts of rare phones mislead TFLLR, and common phones that come and go mislead square roots."""
    generator, counts, utt2lang = np.random.default_rng(0), {}, {}
    for number in range(60):
        key, language = f"u{number:02}", f"own{number % 10}"
        noise = [generator.integers(40)] * 30 if better == "sqrt" else np.flatnonzero(generator.random(80) < 0.8)
        phones = [language, *map(str, noise)]
        counts[key], utt2lang[key] = count_string_ngrams(phones, 1), language
    extractor = train_ngram_extractor(counts, utt2lang, {}, NgramOptions())
    assert extractor.power == {"sqrt": 0.5, "tfllr": 1}[better]


@pytest.mark.parametrize("cost", [0.1, 3])
@pytest.mark.parametrize("dimensions", [40, 400])  # on the vectors, and on their Gram matrix
def test_l1_loss_svms_match_scikit_learn(dimensions, cost, monkeypatch):
    monkeypatch.setattr("pylbv.backends.gram._BLOCK_ROWS", 40)
    matrix, labels = draw_clusters(90, dimensions, np.linspace(0, 0.8, dimensions))
    axis = matrix.mean(axis=0) / np.linalg.norm(matrix.mean(axis=0))
    residuals = matrix - np.outer(matrix @ axis, axis)
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True)
    signs = np.where(np.eye(3)[labels], 1, -1).astype(np.int8)
    exact = L1_LOSS._replace(tolerance=1e-3)
    svms = SvmTrainer(
        ProjectedVectors.from_vectors(to_sparse(matrix[::-1])[np.arange(90)[::-1]], axis.astype("f")), signs, exact
    )
    assert (svms.gram is None) == (dimensions == 40)
    weights, biases = svms.fit(np.ones(90, bool), cost)
    for detector in range(3):
        reference = LinearSVC(C=1, loss="hinge", tol=1e-8, max_iter=10**5, intercept_scaling=exact.bias_variance**0.5)
        reference.fit(residuals, signs[:, detector], sample_weight=compute_balanced_costs(signs, cost)[:, detector])
        np.testing.assert_allclose(weights[:, detector], reference.coef_[0], atol=0.01)
        assert biases[detector] == pytest.approx(reference.intercept_[0], abs=0.01)


def test_build_ngram_svm_method_plain_matches_scikit_learn_on_raw_vectors():
    matrix, labels = draw_clusters(90, 200, 0.5)
    matrix *= np.linspace(1, 9, 90)[:, None]
    examples = Examples(to_sparse(matrix), labels.astype(str), np.arange(90) // 40, {})
    classifier = build_ngram_svm_method(examples, ClassifierOptions(plain_classifier=True)).fit(np.ones(90, bool), 3.0)
    unit = np.sqrt((matrix**2).sum(axis=1).mean())  # in which C is given
    reference = LinearSVC(C=3, loss="hinge", tol=1e-6, max_iter=10**5).fit(matrix / unit, labels)
    np.testing.assert_allclose(
        classifier.scores(examples.vectors), reference.decision_function(matrix / unit), atol=0.05
    )


def test_train_classifier_separates_languages_without_copying_sparse_vectors(monkeypatch):
    monkeypatch.setattr("pylbv.backends.svm._MAX_GRAM_VECTORS", 10)

    def train_with_peak_memory(matrix, labels):
        examples = Examples(to_sparse(matrix), labels.astype(str), np.arange(len(labels)).astype(str), {})
        tracemalloc.start()
        classifier, held_out = train_classifier("ngram", examples, ClassifierOptions(svm_cost=1))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return classifier, held_out, peak / (2 * examples.vectors.values.nbytes)

    train_with_peak_memory(*draw_clusters(30, 40, 0.5))  # imports and compiles
    matrix, labels = draw_clusters(900, 3000, 0.5)
    classifier, held_out, memory_fraction = train_with_peak_memory(matrix, labels)
    assert (held_out.argmax(axis=1) == labels).mean() > 0.95
    assert memory_fraction < 0.15
    assert classifier.scores(to_sparse(np.zeros((1, 3000)))).tolist() == [classifier.bias.tolist()]
    with pytest.raises(InputError, match="3000 dimensions, not 5"):
        classifier.scores(to_sparse(np.ones((1, 5))))


@pytest.mark.parametrize(
    "invalid", [np.ones(5), np.ones((2, 3)), pack_sparse_vector([1], [1], 6), pack_sparse_vector([7], [1], 5)]
)
def test_read_sparse_vectors_rejects_other_matrices(tmp_path, invalid):
    def write_and_read(**vectors):
        with ArchiveWriter(f"ark:{tmp_path}/v.ark") as writer:
            for key, vector in vectors.items():
                writer.write(key, vector)
        archive = Archive(f"ark:{tmp_path}/v.ark")
        return list(archive), read_sparse_vectors(archive, list(archive), "v.ark")

    keys, vectors = write_and_read(b=pack_sparse_vector([], [], 5), a=pack_sparse_vector([0, 3], [0.5, 2], 5))
    assert (keys, (vectors @ np.eye(5)).tolist()) == (["a", "b"], [[0.5, 0, 0, 2, 0], [0] * 5])
    with pytest.raises(InputError, match="'b' is not a sparse vector"):
        write_and_read(a=pack_sparse_vector([0], [1], 5), b=invalid)


def test_build_ngram_svm_method_downweights_speaker_with_many_utterances():
    """In language a, one speaker says x 60 times and six say y once each; b says y twice and z often."""
    matrix = np.eye(3)[[0] * 60 + [1] * 6 + [1] * 2 + [2] * 10]
    labels, rows = np.array(["a"] * 66 + ["b"] * 12), np.ones(78, bool)

    def score_y(speakers):
        fit = build_ngram_svm_method(
            Examples(to_sparse(matrix), labels, np.array(speakers), {}), ClassifierOptions()
        ).fit
        return fit(rows, 1.0).scores(to_sparse(np.eye(3)))[1, 0]

    assert score_y(range(78)) < 0 < score_y([0] * 60 + list(range(1, 19)))
