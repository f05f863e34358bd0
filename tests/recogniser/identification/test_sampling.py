"""Long recordings, of which a model with an expensive front end scores a sample."""

import io
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from pylbv.audio import channels
from pylbv.data.readers.utterances import Samples
from pylbv.recogniser.identification.sampling import shuffle_evenly

RATE = 8000


@pytest.fixture(scope="module")
def sampling_recogniser(recogniser):
    """Return a recogniser with a second front end, which simulates an encoder."""
    model = recogniser.model
    return replace(recogniser, model=replace(model, front_ends=model.front_ends | {"twin": model.cepstral}))


@pytest.fixture
def build_conversation(synthesise_audio):
    """Return a function that concatenates turns of (language, seconds), where None is silence."""
    sounds = {language: (32767 * synthesise_audio(language, 23)).astype(np.int16) for language in ("aa", "bb")}
    sounds[None] = np.zeros(1, np.int16)
    return lambda *turns: np.concatenate([np.resize(sounds[language], RATE * seconds) for language, seconds in turns])


@pytest.mark.parametrize("count", [1, 7, 64, 601])
def test_shuffle_evenly_is_a_permutation_with_spread_prefixes(count):
    order = shuffle_evenly(range(count), np.random.default_rng(0))
    assert sorted(order) == list(range(count))
    for prefix_length in 4, 24, 48:
        assert np.diff([0, *sorted(order[:prefix_length]), count]).max() <= 4 * count / prefix_length + 1


def test_identify_samples_one_language_and_estimates_the_totals(recogniser, sampling_recogniser, build_conversation):
    samples = build_conversation(("aa", 400), (None, 200))
    whole, sample = recogniser.identify(samples, RATE), sampling_recogniser.identify(samples, RATE)
    assert (whole.heard_seconds, sample.heard_seconds, sample.seconds, sample.answer) == (600, 144, 600, "aa")
    assert sample.speech_seconds == pytest.approx(whole.speech_seconds, rel=0.1)
    assert sampling_recogniser.identify(samples, RATE) == sample
    assert sampling_recogniser.identify(samples[: 300 * RATE], RATE) == recogniser.identify(samples[: 300 * RATE], RATE)


def test_identify_samples_more_windows_for_more_turns(sampling_recogniser, build_conversation):
    few, many = sampling_recogniser.identify(
        [build_conversation(("aa", 900), ("bb", 300)), build_conversation(*[("aa", 37), ("bb", 13)] * 24)], RATE
    )
    assert few.heard_seconds < many.heard_seconds < 1200
    for result in few, many:
        assert result.shares == pytest.approx({"aa": 0.75, "bb": 0.25}, abs=0.08)


def test_identify_finds_sparse_speech_on_either_channel(sampling_recogniser, build_conversation):
    sparse = build_conversation((None, 431), ("bb", 4), (None, 165))
    result = sampling_recogniser.identify(sparse, RATE)
    assert (result.answer, result.heard_seconds) == ("bb", 600)
    assert 3 < result.speech_seconds < 4.1
    call = np.column_stack([build_conversation(("aa", 400), (None, 65), ("aa", 135)), sparse])
    results = sampling_recogniser.identify([call], RATE)
    assert [(result.answer, result.heard_seconds) for result in results] == [("aa", 144), ("bb", 600)]


def test_identify_does_not_search_a_copied_channel(sampling_recogniser, build_conversation, monkeypatch):
    reads, read_frames = [], Samples.read_frames
    monkeypatch.setattr(Samples, "read_frames", lambda *arguments: reads.append(1) or read_frames(*arguments))
    (result,) = sampling_recogniser.identify([build_conversation(("aa", 600))[:, None] * np.array([1e-5, 2e-5])], RATE)
    assert (result.answer, len(reads)) == ("aa", 24)


def test_identify_ignores_a_channel_that_is_distinct_in_only_one_window(
    sampling_recogniser, build_conversation, monkeypatch
):
    classify_channels = channels._classify_channels

    def misclassify_short_audio(powers):
        is_distinct, is_copy = classify_channels(powers)
        return (is_distinct | True, is_copy & False) if powers.shape[1] < 200 else (is_distinct, is_copy)

    monkeypatch.setattr(channels, "_classify_channels", misclassify_short_audio)
    monkeypatch.setattr(channels, "find_redundant_channels", lambda *_: ([], []))
    assert [
        result.channel
        for result in sampling_recogniser.identify([build_conversation(("aa", 310))[:, None].repeat(2, axis=1)], RATE)
    ] == [0]


def test_identify_samples_a_segment_within_its_times(sampling_recogniser, build_conversation, tmp_path):
    soundfile.write(tmp_path / "a.wav", build_conversation(("aa", 400), ("bb", 400)), RATE)
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.wav\n")
    (tmp_path / "segments").write_text("early a 0 400\nlate a 400 -1\n")
    results = sampling_recogniser.identify([tmp_path])
    assert [(result.answer, result.seconds, result.heard_seconds < 150) for result in results] == [
        ("aa", 400, True),
        ("bb", 400, True),
    ]


def test_identify_reports_damage_in_a_sampled_window(sampling_recogniser, build_conversation):
    file = io.BytesIO()
    soundfile.write(file, build_conversation(("aa", 310)), RATE, format="FLAC")
    (result,) = sampling_recogniser.identify([file.getvalue()[: file.tell() // 2]])
    assert "truncated" in result.error


@pytest.mark.parametrize("start", [0, 1234, 3420])
def test_identify_reports_three_minutes_of_another_language_in_an_hour(sampling_recogniser, build_conversation, start):
    result = sampling_recogniser.identify(build_conversation(("aa", start), ("bb", 180), ("aa", 3420 - start)), RATE)
    assert result.shares == pytest.approx({"aa": 0.95, "bb": 0.05}, abs=0.035)
    assert result.heard_seconds < 400
