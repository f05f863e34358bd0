from dataclasses import replace

import numpy as np
import pytest

from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.metrics.identification import compute_accuracy, compute_log_posteriors
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.interfaces import Classifier, Examples
from pylbv.systems.neural.cascade import CascadePooling
from pylbv.systems.neural.classifier import ZeroShotStage
from pylbv.systems.neural.logits import find_logit_indices
from pylbv.systems.neural.pooling import Pooling, train_pooling
from pylbv.systems.neural.rejection import train_out_of_set_detector
from pylbv.systems.options import ClassifierOptions

BLOCKS = (("layer1/activity", 20), ("layer1/states", 10), ("decoder", 30), ("logits", 6))
LANGUAGES = np.array(["a1", "a2", "b1", "b2"])
POOLING = Pooling(BLOCKS, np.zeros(66), np.ones(66))
CODES = ("cs", "de", "en", "hi", "no", "pt")
POOLING_WITH_CODES = replace(POOLING, codes=CODES)


def test_vectors_gives_weighted_mean_of_windows():
    generator = np.random.default_rng(0)
    utterances = [np.column_stack([generator.integers(1, 700, 3), generator.random((3, 66))]) for _ in range(30)]
    pooling = train_pooling(BLOCKS, utterances)
    vectors = pooling.vectors(
        np.array([pooling.summarise(rows[:1]) + pooling.summarise(rows[1:]) for rows in utterances])
    )

    means = np.array([np.average(rows[:, 1:], axis=0, weights=rows[:, 0]) for rows in utterances])
    for span, block in ((slice(20), np.sqrt(means[:, :20])), (slice(30, 60), means[:, 30:60])):
        offsets = block - block.mean(axis=0)
        np.testing.assert_allclose(vectors[:, span], offsets / offsets.std(), atol=1e-5)
    np.testing.assert_allclose(vectors[:, 60:], means[:, 60:] - means[:, 60:].mean(axis=1, keepdims=True), atol=1e-6)
    assert pooling.compute_part_slices() == {"layer1": slice(0, 30), "decoder": slice(30, 60), "logits": slice(60, 66)}
    with pytest.raises(InputError, match="56 columns, not 67"):
        pooling.summarise(np.ones((3, 56)))


def generate_examples(seed, strength=1.0):
    """Return examples whose layer separates the branches, whose decoder is noise, and with logits 4, 2 for a1, b1."""
    targets = np.arange(240) % 4
    vectors = np.random.default_rng(seed).normal(size=(240, 66)).astype(np.float32)
    vectors[:, :30] += strength * 0.8 * (targets[:, None] // 2)
    vectors[:, [64, 62]] += strength * 3 * (targets[:, None] == [0, 2])
    return Examples(vectors, LANGUAGES[targets], np.arange(240) % 80, {}, POOLING), targets


def test_train_classifier_weights_informative_parts(tmp_path):
    classifier, held_out = train_classifier("parts", generate_examples(0)[0], ClassifierOptions())
    (stage,) = classifier.stages
    _, layer, decoder, _ = stage.weights
    assert decoder < 0.3 * layer
    assert stage.logits.mean_posteriors.argmax(axis=1)[[0, 2]].tolist() == [4, 2]

    test_set, targets = generate_examples(1)
    save_model(tmp_path / "classifier.h5", classifier)
    scores = load_model(tmp_path / "classifier.h5", Classifier).scores(test_set.vectors)
    np.testing.assert_array_equal(scores, classifier.scores(test_set.vectors))
    assert compute_accuracy(scores, targets) > 0.8
    assert compute_accuracy(held_out, targets) == pytest.approx(compute_accuracy(scores, targets), abs=0.08)
    assert classifier.scores(np.empty((0, 0))).shape == (0, 4)
    with pytest.raises(InputError, match="66 dimensions, not 60"):
        classifier.scores(test_set.vectors[:, :60])


def generate_vectors(logits, seed, corpus=0.0, count=60):
    """Return `count` vectors that raise each of `logits`, with a language-dependent bias of `corpus` in the layer."""
    targets = np.repeat(np.arange(len(logits)), count)
    vectors = np.random.default_rng(seed).normal(size=(len(targets), 66)).astype(np.float32)
    vectors[np.arange(len(targets)), targets] += corpus
    for index, raised in enumerate(logits):
        vectors[targets == index, 60:] += 6 * np.isin(CODES, raised.split())
    return vectors, targets


def train_on_logits(labels, logits, corpus=0.0):
    vectors, targets = generate_vectors(logits, 0, corpus)
    examples = Examples(vectors, np.array(labels)[targets], np.arange(len(targets)) // 2, {}, POOLING_WITH_CODES)
    return examples, *train_classifier("parts", examples, ClassifierOptions())


def test_train_classifier_keeps_logit_weight_despite_corpus_bias():
    _, classifier, _ = train_on_logits(["ces", "english", "pt-BR"], ["cs", "en", "pt"], corpus=30)
    elsewhere, targets = generate_vectors(["cs", "en", "pt"], 1)
    assert classifier.stages[0].logits.is_known.all()
    assert compute_accuracy(classifier.scores(elsewhere), targets) > 0.95


def test_train_classifier_uses_logit_only_if_speech_matches():
    _, classifier, _ = train_on_logits(["deu", "no", "yes"], ["de", "en", "en pt"])
    assert classifier.stages[0].logits.is_known.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("jav", "jw"),
        ("fil", "tl"),
        ("spa 2", "es"),
        ("nob,nb-NO,no,norwegian", "no"),
        ("nn-NO,nn_NO,nno,nn", "nn"),
        ("arz,ara-arz,arz-EG,ary,arabic_iraqi", "ar"),
        ("cmn,wuu,zho-nan", "zh"),
        ("x1,yue,zh-HK,gsw", None),
    ],
)
def test_find_logit_indices_follows_language_subtag(labels, expected):
    codes = ["zh", "tl", "no", "jw", "es", "nn", "ar"]
    assert set(find_logit_indices(labels.split(","), codes)) == {codes.index(expected) if expected else -1}


def test_is_out_of_set_rejects_other_languages_beside_unknown_one():
    examples, classifier, held_out = train_on_logits(["ces", "eng", "hsb"], ["cs", "en", "cs de"], corpus=4)
    rejection = train_out_of_set_detector(
        POOLING_WITH_CODES, examples.vectors, examples.labels, held_out, np.full(180, 400)
    )

    def compute_rejection_rate(vectors, frames):
        return rejection.is_out_of_set(vectors, classifier.scores(vectors), np.full(len(vectors), frames)).mean()

    assert compute_rejection_rate(generate_vectors(["cs", "en", "cs de"], 1, corpus=4)[0], 400) < 0.05
    others = generate_vectors(["pt", "hi", "de", "no hi"], 2)[0]
    assert compute_rejection_rate(others, 1500) > 0.95
    assert compute_rejection_rate(others, 1500) >= compute_rejection_rate(others, 100)
    assert train_out_of_set_detector(POOLING, examples.vectors, examples.labels, held_out, np.full(180, 400)) is None


def test_scores_uses_later_stage_only_if_uncertain():
    def generate_cascade_examples(seed):
        weak, targets = generate_examples(seed, strength=1)
        strong, _ = generate_vectors(CODES[:4], seed + 10, corpus=4)
        order = np.argsort(np.argsort(targets, kind="stable"))
        return weak._replace(
            vectors=np.hstack([weak.vectors, strong[order]]), extractor=CascadePooling((POOLING, POOLING))
        )

    classifier, _ = train_classifier("parts", generate_cascade_examples(0), ClassifierOptions())
    classifier = replace(classifier, has_soft_floor=False)
    test_set, targets = generate_cascade_examples(1).vectors, np.arange(240) % 4
    first_only = np.where(np.arange(132) < 66, test_set, np.nan)
    uncertain = classifier.is_uncertain(first_only)
    assert 0.1 < uncertain.mean() < 0.9
    assert not classifier.is_uncertain(test_set).any()
    cheap, full = classifier.scores(first_only), classifier.scores(test_set)
    np.testing.assert_array_equal(cheap[~uncertain], full[~uncertain])
    assert compute_accuracy(cheap, targets) + 0.05 < compute_accuracy(full, targets)
    assert np.exp(compute_log_posteriors(full).max(axis=1)).mean() == pytest.approx(
        compute_accuracy(full, targets), abs=0.03
    )


def test_zero_shot_stage_leaves_unknown_languages_unchanged():
    stage = ZeroShotStage(0, ("cs", "de"), np.array([1, -1, 0]), (0.0, 1.0))
    revised = stage.compute_log_likelihoods(np.log([[0.9, 0.1]]), np.log([[0.5, 0.2, 0.3]]))
    np.testing.assert_allclose(np.exp(revised), [[0.08, 0.2, 0.72]])


def test_train_classifier_scores_held_out_noise_at_chance():
    noise, targets = generate_examples(0, strength=0)
    assert compute_accuracy(train_classifier("parts", noise, ClassifierOptions())[1], targets) < 0.35


def test_train_classifier_requires_extractor():
    with pytest.raises(InputError, match="--extractor"):
        train_classifier("parts", generate_examples(0)[0]._replace(extractor=None), ClassifierOptions())
