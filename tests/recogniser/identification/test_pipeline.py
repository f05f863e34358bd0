"""Each stage of the pipeline runs once, and only if the model needs it. The models have tiny random encoders."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import pylbv
from pylbv.audio import speech_network
from pylbv.cli.main import main
from pylbv.errors import InputError
from pylbv.systems.features import front_end
from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.front_end import PooledStates

RELEASED = Path(__file__).parents[2] / "released"
RATE = 8000


def load_released(name, **keywords):
    return pylbv.load(RELEASED / f"format_2/models/{name}.h5", encoder=str(RELEASED), **keywords)


def record_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.mark.parametrize("name", ["mixed", "cascade"])
@pytest.mark.parametrize("method", ["identify", "segment"])
def test_identify_and_segment_detect_speech_once(spoken, monkeypatch, name, method):
    calls = record_calls(monkeypatch, speech_network, "find_speech")
    assert getattr(load_released(name), method)(spoken("czech", 12), RATE)
    assert len(calls) == 1


@pytest.mark.parametrize(("name", "expected"), [("mixed", 1), ("cascade", 0), ("neural_energy", 0)])
def test_identify_computes_mfccs_only_for_a_cepstral_system(spoken, monkeypatch, name, expected):
    calls = record_calls(monkeypatch, front_end, "compute_mfcc")
    assert load_released(name).identify(spoken("czech"), RATE).speech_seconds > 2
    assert len(calls) == expected


def test_identify_and_segment_give_no_language_if_no_system_has_a_vector(spoken, monkeypatch):
    recogniser, speech = load_released("cascade"), spoken("czech")
    monkeypatch.setattr(PooledStates, "features", lambda self, chunks: [np.empty((0, self.width))] * len(chunks))
    for languages in None, recogniser.languages[:2]:
        result = recogniser.identify(speech, RATE, languages=languages)
        assert (result.answer, result.probabilities, result.speech_seconds) == ("no speech", {}, 0)
        assert recogniser.segment(speech, RATE, languages=languages) == []


def test_every_entry_point_reports_a_missing_later_encoder_before_any_work(monkeypatch, capsys):
    first, second = pylbv.load().model.encoders

    def ensure_only_first(encoder):
        if encoder != first:
            raise InputError(f"{encoder.weights.source} is not cached; run pylbv download")
        return Path("cached")

    monkeypatch.setattr(Encoder, "ensure_weights", ensure_only_first)
    recogniser, silence = pylbv.load(), (np.zeros(RATE), RATE)
    for method, argument in {"identify": silence, "segment": silence, "identify_each": [], "stream": RATE}.items():
        with pytest.raises(InputError, match=f"{second.weights.source} .*pylbv download.*--effort fast"):
            getattr(recogniser, method)(argument)
    assert pylbv.load(effort="fast").identify(silence).answer == "no speech"
    assert (main(["download"]), main(["download", "--effort", "fast"])) == (1, 0)
    assert capsys.readouterr().out == "cached\n"


def test_download_lists_the_encoders_of_a_model(tiny_model_directory, capsys):
    assert main(["download", str(RELEASED / "format_2/models/cascade.h5"), "--encoder", str(RELEASED)]) == 0
    assert [Path(line, "config.json").exists() for line in capsys.readouterr().out.splitlines()] == [True, True]
    assert main(["download", str(tiny_model_directory / "model.h5")]) == 0
    assert "nothing to download" in capsys.readouterr().out


@pytest.mark.parametrize("channel", ["left", "0", 0.5, -1, True])
def test_every_entry_point_rejects_a_channel_that_is_no_index(tiny_model_directory, channel):
    recogniser = pylbv.load(tiny_model_directory / "model.h5")
    for method, argument in {
        "identify": tiny_model_directory / "clips/aa.flac",
        "segment": b"",
        "stream": RATE,
    }.items():
        with pytest.raises(InputError, match="give a whole number"):
            getattr(recogniser, method)(argument, channel=channel)


def test_signature_works_on_the_public_functions(tiny_model_directory):
    recogniser = pylbv.load(tiny_model_directory / "model.h5")
    assert list(inspect.signature(pylbv.load).parameters)[:2] == ["model", "effort"]
    for name in "identify", "identify_each", "segment", "stream":
        assert "languages" in inspect.signature(getattr(recogniser, name)).parameters
    assert "drop" in inspect.signature(recogniser.enroll).parameters
