"""The built-in model's recipe, on the demo's synthetic speech and a small Whisper with random weights."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import pylbv
from egs.world import decisions, encode
from egs.world.build import BuildWorld, open_trained_front_ends, read_dataset
from egs.world.folds import Fold, train_folds
from egs.world.views import draw_views
from egs.world.weights import fit_weights
from pylbv.base.installation import ROOT
from pylbv.data.tools.bundle import UtteranceEntry, write_data_dir
from pylbv.errors import InputError
from pylbv.systems.neural.branch_stage import BranchStage

AUDIO = ROOT / "egs/lre11/demo/audio"
CODES = {"czech": "ces", "hindi": "hin", "russian": "rus", "turkish": "tur"}


def write_corpus(directory, languages, clip_indices):
    clips = {
        f"{name}{index}": (name, sorted(AUDIO.glob(f"train-{name}-*"))[index])
        for name in languages
        for index in clip_indices
    }
    entries = [UtteranceEntry(name=key, speaker=key, language=CODES[name]) for key, (name, _) in clips.items()]
    write_data_dir(directory, {key: path for key, (_, path) in clips.items()}, entries)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    exp = tmp_path_factory.mktemp("world")
    write_corpus(exp / "data/train/first", CODES, range(4))
    write_corpus(exp / "data/train/second", ["czech", "hindi", "russian"], range(4, 8))
    write_corpus(exp / "videos", ["czech", "russian"], range(8, 11))
    whisper = str(ROOT / "tests/released/whisper")  # its codes are cs, en, hi, pl and ur
    program = BuildWorld(exp=exp, dev=(exp / "videos",), encoder=f"{whisper} {whisper}", last_encoder=whisper)
    program.run()
    return SimpleNamespace(exp=exp, program=program, recogniser=pylbv.load(exp / "world.h5"))


def test_build_world_has_the_trained_languages_and_those_of_whisper(world):
    assert world.recogniser.languages == ("ces", "eng", "hin", "pol", "rus", "tur", "urd")
    assert len(world.recogniser.model.encoders) == 3
    assert "No held-out clips: eng pol tur urd" in (world.exp / "results.txt").read_text()


def test_format_report_shows_best_only_where_the_last_encoder_ran(world):
    table = (world.exp / "results.txt").read_text().partition("Wrong answers")[2].partition("\n\n")[0]
    cell_counts = {line[:32].strip(): line.count("/") for line in table.splitlines()[2:]}
    assert cell_counts.pop("whole") == 5
    assert set(cell_counts.values()) == {4}


@pytest.mark.parametrize(
    ("labels", "message"),
    [("czech0 ces\n", "no language for czech1"), ("czech0 ces\nczech1 czech\n", "utt2lang: .*'czech'")],
)
def test_build_world_rejects_bad_labels_before_encoding(world, tmp_path, monkeypatch, labels, message):
    monkeypatch.setattr(encode, "_encode_views", None)
    write_corpus(tmp_path, ["czech"], range(2))
    (tmp_path / "utt2lang").write_text(labels)
    with pytest.raises(InputError, match=message):
        replace(world.program, dev=(tmp_path,)).run()


def test_identify_applies_the_default_prior_outside_the_log_likelihoods(world, spoken):
    priors = dict(zip(world.recogniser.languages, softmax(np.arange(7.0)).tolist(), strict=True))
    recogniser = replace(world.recogniser, model=replace(world.recogniser.model, default_priors=tuple(priors.items())))
    default = recogniser.identify(spoken("czech"), 8000)
    flat = recogniser.identify(spoken("czech"), 8000, languages=recogniser.languages)
    assert default.log_likelihoods == flat.log_likelihoods
    expected = softmax([flat.log_likelihoods[name] + np.log(prior) for name, prior in priors.items()])
    np.testing.assert_allclose([default.probabilities[name] for name in priors], expected)


def test_train_folds_never_trains_on_the_corpus_that_it_scores(world, monkeypatch):
    monkeypatch.setattr(encode, "_encode_views", None)  # everything must come from the cache
    corpora = [encode.read_corpus(path, True) for path in sorted(world.exp.glob("data/train/*"))]
    data, extractor = read_dataset(corpora, [], open_trained_front_ends(world.program.encoder), world.exp / "cache")
    is_first = data.get_column("corpus") == "first"
    fold = next(train_folds(data.examples, data.vectors, extractor))
    changed = next(train_folds(data.examples, data.vectors + is_first[:, None], extractor))
    assert fold.rows.tolist() == np.flatnonzero(is_first).tolist()
    assert "tur" not in fold.languages
    np.testing.assert_allclose(fold.stages[0].heads[0].centroids, changed.stages[0].heads[0].centroids, atol=0.01)


def test_encode_corpus_reuses_cache_on_another_device(world, monkeypatch):
    monkeypatch.setattr(encode, "_encode_views", None)
    front_ends = [front_end.with_device("cpu") for front_end in open_trained_front_ends(world.program.encoder)]
    corpus = encode.read_corpus(world.exp / "data/train/second", True)
    assert list(encode.encode_corpus(corpus, front_ends, world.exp / "cache"))


def test_enroll_adds_and_drops_languages_of_a_two_level_model(world, tmp_path):
    speech = sorted(AUDIO.glob("train-polish-*"))[:10]
    world.recogniser.enroll(speech, language="new", drop=["urd"]).save(tmp_path / "enrolled.h5")
    enrolled = pylbv.load(tmp_path / "enrolled.h5")
    assert set(enrolled.identify(speech[0]).probabilities) == {"ces", "eng", "hin", "new", "pol", "rus", "tur"}
    old, new = (each.model.systems["neural"].classifier.stages[0] for each in (world.recogniser, enrolled))
    np.testing.assert_array_equal(np.delete(new.heads[0].centroids, 3, axis=0), old.heads[0].centroids[:-1])
    assert new.heads[0].centroids[3].any()
    assert new.branch_indices[3] not in np.delete(new.branch_indices, 3)


class GivenTerms(BranchStage):
    """A stage whose vectors are its terms."""

    def compute_terms(self, vectors, previous):
        return vectors, np.column_stack([vectors[:, 0, 0], vectors[:, 0, 1]]) * 0


def build_stage(weights=None):
    return GivenTerms(0, (), None, np.array([0, 0, 1, 1, 1, 2]), np.array([[-1, 1], [-1, 1]]), weights)


def test_combine_terms_equals_branch_probability_times_probability_within_it():
    rng = np.random.default_rng(0)
    stage, terms, conditions = build_stage(rng.normal(size=(2, 3, 4))), rng.normal(size=(1, 4, 6)), np.array([[0.5, 9]])
    between, within = ([1, 0.25, 0.5] @ weights @ terms[0] for weights in stage.weights)
    expected = []
    for language, branch in enumerate(stage.branch_indices):
        members = stage.branch_indices == branch
        expected.append(softmax(between)[members].sum() * np.exp(within[language] - logsumexp(within[members])))
    np.testing.assert_allclose(softmax(stage.combine_terms(terms, conditions)[0]), expected, rtol=1e-5)


def test_fit_weights_recovers_the_weights_that_drew_the_labels():
    rng = np.random.default_rng(0)
    weights = np.zeros((2, 3, 2))
    weights[:, 0] = [[1.5, 0], [0.3, 1]]
    terms = rng.normal(size=(4000, 2, 6)).astype(np.float32)
    scores = build_stage(weights).compute_log_likelihoods(terms, None)
    labels = np.array(list("abcdef"))[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)]
    (fold,) = fit_weights([Fold(np.arange(4000), tuple("abcdef"), (build_stage(),))], terms, labels, np.ones(4000))
    (stage,) = fold.stages
    effective = stage.scale_conditions(np.zeros((1, 2)))[0] @ stage.weights
    np.testing.assert_allclose(effective, weights[:, 0], atol=0.12)


def test_choose_threshold_passes_on_the_clips_that_the_next_stage_corrects():
    first, second = np.log([[0.87, 0.13], [0.97, 0.03]]), np.log([[0.1, 0.9], [0.9, 0.1]])
    assert decisions.choose_threshold(np.array([first, second]), np.array([1, 0]), np.ones(2)) == 0.9


@pytest.mark.parametrize("seed", range(5))
def test_draw_views_is_repeatable_and_keeps_the_level(seed):
    speech = np.random.default_rng(seed).normal(0, 3000, 9 * 16000).astype(np.float32)
    views = draw_views(speech, f"clip{seed}", True)
    assert [view.kind for view in views] == ["clean", "distorted"]
    assert views[1].samples.std() == pytest.approx(3000, rel=0.05)
    np.testing.assert_array_equal(views[1].samples, draw_views(speech, f"clip{seed}", True)[1].samples)
