"""The built-in model's file. Nothing here needs its encoders."""

import langcodes
import numpy as np
import pytest
import scipy.linalg  # noqa: F401  # loads both copies of BLAS
from threadpoolctl import threadpool_info, threadpool_limits

import pylbv
from pylbv.audio import speech_network
from pylbv.base.model_file import load_model
from pylbv.data.languages.tags import get_english_name
from pylbv.errors import InputError
from pylbv.recogniser.api import Recogniser
from pylbv.recogniser.identification.decisions import decide_language
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.identification.priors import resolve_model_priors, resolve_priors
from pylbv.recogniser.model.effort import BUILT_IN_MODEL_PATH, apply_effort
from pylbv.recogniser.model.structure import Model
from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.logits import find_logit_indices


@pytest.fixture(scope="module")
def built_in_model():
    return load_model(BUILT_IN_MODEL_PATH, Model)


def test_built_in_model_is_small_and_stores_no_examples(built_in_model):
    assert BUILT_IN_MODEL_PATH.stat().st_size < 15e6
    assert len(built_in_model.languages) == 131
    assert all(langcodes.Language.get(code, normalize=False).to_alpha3() == code for code in built_in_model.languages)
    assert built_in_model.systems["neural"].examples is None


def test_built_in_model_has_every_language_of_whisper(built_in_model):
    for member in built_in_model.front_ends["neural"].members:
        indices = find_logit_indices(built_in_model.languages, member.encoder.codes)
        assert set(indices) - {-1} == set(range(len(member.encoder.codes)))


def test_resolve_model_priors_favours_widely_spoken_languages_unless_replaced(built_in_model):
    default = resolve_model_priors(built_in_model, None, {})
    assert sum(default.values()) == pytest.approx(1)
    assert default["ast"] < default["glg"] < default["spa"] < 5 * default["ast"]
    assert resolve_model_priors(built_in_model, ["spa", "glg"], None) == {"glg": 0.5, "spa": 0.5}
    given = resolve_model_priors(built_in_model, None, {"deu": 0.5})
    assert given["ast"] == given["spa"]


def test_resolve_priors_takes_swiss_german_as_german(built_in_model):
    assert resolve_priors(built_in_model.languages, "gsw fr", None) == {"deu": 0.5, "fra": 0.5}
    assert resolve_priors(["deu", "gsw"], "gsw", None) == {"gsw": 1}
    assert find_logit_indices(["gsw"], ["en", "de"]).tolist() == [1]


def test_apply_effort_limits_the_pinned_encoders(built_in_model):
    sources = {}
    for effort in ("fast", "best", "normal"):
        built_in_model = apply_effort(built_in_model, effort)
        sources[effort] = [encoder.weights.source for encoder in built_in_model.encoders]
    assert sources["best"] == ["openai/whisper-base", "openai/whisper-small", "openai/whisper-large-v3-turbo"]
    assert (sources["fast"], sources["normal"]) == (sources["best"][:1], sources["best"][:2])
    assert all(member.encoder.weights.revision for member in built_in_model.front_ends["neural"].members)
    with pytest.raises(InputError, match="fast, normal, best"):
        apply_effort(built_in_model, "utmost")


@pytest.mark.parametrize(
    ("scores", "is_out_of_set", "answer"),
    [
        ({"spa": 14, "fra": 4}, False, "none of these"),
        ({"oci": 9, "fra": 7}, False, "fra"),  # a near miss is not clearly another language
        ({"fra": 0.1}, False, "fra"),
        ({"fra": 14}, True, "none of these"),
    ],
)
def test_decide_language_answers_none_of_these_for_a_clear_non_candidate(built_in_model, scores, is_out_of_set, answer):
    values = np.array([scores.get(code, 0.0) for code in built_in_model.languages])
    priors = resolve_priors(built_in_model.languages, ["deu", "fra"], None)
    result = decide_language(
        built_in_model,
        "clip",
        None,
        Evidence(frame_count=400, log_likelihoods=values, is_out_of_set=is_out_of_set),
        priors,
    )
    assert (result.answer, result.language) == (answer, "fra")
    assert sum(result.probabilities.values()) == pytest.approx(1)


def test_load_defaults_to_the_built_in_model_at_normal_effort():
    model = pylbv.load().model
    assert model.front_ends["neural"].max_stages == 2
    assert pylbv.load(effort="fast").model.front_ends["neural"].max_stages == 1
    scores = 9.5 * (np.array(model.languages) == "ces")
    result = decide_language(
        model,
        "clip",
        None,
        Evidence(frame_count=400, log_likelihoods=scores),
        resolve_priors(model.languages, None, None),
    )
    assert (result.answer, result.language_name, str(result)) == ("ces", "Czech", "Czech (99%)")
    assert [code for code in model.languages if not model.get_language_name(code)[0].isupper()] == []
    assert dict(model.names) == {code: get_english_name(code) for code in model.languages}
    assert model.get_language_name("gla") == "Scottish Gaelic"  # as if enrolled


def identify_by_stream(recogniser, samples, rate):
    stream = recogniser.stream(rate)
    stream.push(samples)
    return stream.result()


def identify_lazily(recogniser, samples, rate):
    return next(iter(recogniser.identify_each([samples], rate)))[0]


@pytest.mark.parametrize("identify", [Recogniser.identify, identify_by_stream, identify_lazily])
def test_identify_limits_blas_to_one_thread_and_restores_it(monkeypatch, identify):
    def count_blas_threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    thread_counts = []
    monkeypatch.setattr(Encoder, "ensure_weights", lambda _: None)
    monkeypatch.setattr(Encoder, "network", None)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(
        speech_network,
        "_compute_logits",
        lambda rows: thread_counts.append(count_blas_threads()) or -9 + 0 * rows[:, 0],
    )
    with threadpool_limits(2, "blas"):
        assert identify(pylbv.load(), np.random.default_rng(0).normal(0, 0.1, 8000), 8000).answer == "no speech"
        assert (set().union(*thread_counts), count_blas_threads()) == ({1}, {2})
