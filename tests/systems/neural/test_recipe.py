"""A cascade from audio to `identify`, and then finished and enrolled as the built-in model is."""

import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

import pylbv
from pylbv.data.readers.scores import read_scores
from pylbv.errors import InputError
from pylbv.recogniser.api import Recogniser
from pylbv.recogniser.enroll.centroids import build_identity_maps
from pylbv.recogniser.model.effort import apply_effort
from pylbv.systems.neural.front_end import PooledStates


@pytest.fixture(scope="module")
def experiment(whisper_directory, tiny_corpus, run_program, tmp_path_factory):
    exp = tmp_path_factory.mktemp("cascade")
    second = shutil.copytree(whisper_directory, tmp_path_factory.mktemp("weights") / "another whisper")
    flags = ["--systems=neural", f"--encoder={shlex.join([str(whisper_directory), str(second)])}"]
    run_program("egs/lre11/run.sh", *tiny_corpus.flags, *flags, "--nj=1", "--stop-stage=8", "--exp", exp)
    return exp


@pytest.fixture
def built_in(experiment):
    """Return the cascade without its examples, like the built-in model of release 0.2.0."""
    model = pylbv.load(experiment / "model.h5").model
    system = model.systems["neural"]
    backend, fusion = build_identity_maps("neural", system.classifier.columns, None)
    system = replace(
        system, backend=backend, examples=None, classifier=replace(system.classifier, has_soft_floor=False)
    )
    return Recogniser(replace(model, systems={"neural": system}, fusion=fusion))


def compute_log_likelihoods(recogniser, audio, languages):
    return np.array([[each.log_likelihoods[name] for name in languages] for each in recogniser.identify([audio])])


def test_identify_matches_recipe_scores_and_skips_second_encoder(experiment, tiny_corpus, monkeypatch):
    table = read_scores(str(experiment / "scores" / "neural" / "test"))
    predictions = [table.languages[best] for best in table.values.argmax(axis=1)]
    assert np.mean([key[5:7] == answer for key, answer in zip(table.utterances, predictions, strict=True)]) > 0.6

    calls, features = [], PooledStates.features
    monkeypatch.setattr(PooledStates, "features", lambda self, chunks: calls.append(self) or features(self, chunks))
    recogniser = pylbv.load(experiment / "model.h5")
    first, second = recogniser.model.front_ends["neural"].members
    np.testing.assert_allclose(
        compute_log_likelihoods(recogniser, tiny_corpus.test, table.languages), table.values, atol=0.01
    )
    assert 0 < calls.count(second) < calls.count(first) == len(predictions)

    calls.clear()
    Recogniser(apply_effort(recogniser.model, "fast")).identify([tiny_corpus.test])
    assert set(calls) == {first}


def test_enroll_replaces_language_of_cascade(experiment, tiny_corpus):
    fast = Recogniser(apply_effort(pylbv.load(experiment / "model.h5").model, "fast"))
    larger = fast.enroll(sorted(tiny_corpus.dev.glob("*-bb*.wav")), language="bb", replace=True)
    assert np.isfinite(larger.model.systems["neural"].examples.vectors.to_vectors()).all()
    assert (
        np.mean([each.language == "bb" for each in larger.identify(sorted(tiny_corpus.test.glob("*-bb*.wav")))]) > 0.6
    )


def test_enroll_adds_language_from_centroids_without_examples(built_in, tiny_corpus, tmp_path):
    assert built_in.model.systems["neural"].examples is None
    smaller = Recogniser(apply_effort(built_in.enroll(drop=["bb"]).model, "fast"))
    assert smaller.languages == ("aa", "ab", "ba")
    smaller.enroll(sorted(tiny_corpus.dev.glob("*-bb*.wav")), language="a_new").save(tmp_path / "larger.h5")
    larger = pylbv.load(tmp_path / "larger.h5")
    predictions = [each.language for each in larger.identify(sorted(tiny_corpus.test.glob("*-bb*.wav")))]
    assert predictions.count("a_new") > 0.6 * len(predictions)

    old = compute_log_likelihoods(smaller, tiny_corpus.test, smaller.languages)
    new = compute_log_likelihoods(Recogniser(apply_effort(larger.model, "fast")), tiny_corpus.test, smaller.languages)
    np.testing.assert_allclose(np.diff(new), np.diff(old), atol=1e-4)


@pytest.mark.parametrize(("replace", "columns"), [(False, "aa,aa 2,ab,ba"), (True, "aa,ab,ba")])
def test_enroll_extends_or_replaces_language_without_examples(built_in, tiny_corpus, replace, columns):
    speech = sorted(tiny_corpus.dev.glob("*-bb*.wav"))
    changed = built_in.enroll(speech, language="aa", drop=["bb"], replace=replace)
    assert changed.model.fusion.languages == tuple(columns.split(","))
    assert changed.languages == ("aa", "ab", "ba")
    predictions = [each.language for each in changed.identify(sorted(tiny_corpus.test.glob("*-bb*.wav")))]
    assert predictions.count("aa") > 0.6 * len(predictions)


def test_device_cuda_is_rejected_without_gpu(experiment, tiny_corpus, run_program, monkeypatch, tmp_path):
    monkeypatch.setattr("pylbv.systems.onnx.session.is_cuda_usable", lambda: False)
    with pytest.raises(InputError, match="--device is cuda, but"):
        pylbv.load(experiment / "model.h5", device="cuda").identify([tiny_corpus.test])
    with pytest.raises(InputError, match="no device 'gpu'; choose from auto, cpu, cuda"):
        pylbv.load(experiment / "model.h5", device="gpu")
    front_end = experiment / "models/front_ends/neural.h5"
    arguments = ["--device=cuda", f"--front-end={front_end}", tiny_corpus.test, f"ark:{tmp_path}/feats.ark"]
    result = run_program("steps/compute_features.py", *arguments, fails=True, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "--device is cuda, but" in result.stderr
