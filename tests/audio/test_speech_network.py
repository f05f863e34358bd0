from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from pylbv.audio import speech_network
from pylbv.audio.speech_network import (
    RATE,
    STEP,
    compute_speech_probabilities,
    find_speech,
    threshold_probabilities,
)

DEMO = sorted((Path(__file__).parents[2] / "egs/lre11/demo/audio").glob("test-*"))
CONTEXT = 89  # steps: 34 of the network, 4 of smoothing, 50 to a confident step and 1 of hangover
TIME = np.arange(10 * RATE) / RATE


def read_samples(path):
    samples, rate = soundfile.read(path, dtype="float32", stop=100_000)
    samples = soxr.resample(samples, rate, RATE) * 32768
    return samples[: len(samples) // STEP * STEP]


def make_tone(*pitches):
    return sum(np.sin(2 * np.pi * pitch * TIME) for pitch in pitches)


SOUNDS = {
    "silence": 0 * TIME,
    "offset": 0 * TIME + 1,
    "hiss": np.random.default_rng(0).standard_normal(len(TIME)),
    "rumble": np.random.default_rng(0).standard_normal(len(TIME)).cumsum() / 100,
    "beep": make_tone(1000) * (TIME > 9.5),
    "ringing": make_tone(440, 480) * (TIME % 6 < 2),
    "dialling": np.where(TIME % 0.4 < 0.2, make_tone(697, 1209), make_tone(852, 1477)) * (TIME % 0.2 < 0.1),
    "hum": make_tone(*range(50, 1000, 50)) / 10,
    "chords": np.where(TIME % 2 < 1, make_tone(262, 330, 392), make_tone(220, 262, 330)) * np.exp(-3 * (TIME % 1)),
}


@pytest.fixture(scope="module")
def speech():
    return read_samples(DEMO[0])


def test_compute_speech_probabilities_matches_a_naive_implementation(speech):
    samples = speech[: 60 * STEP - 7]
    weights = np.load(speech_network.WEIGHTS)
    window, filters = speech_network._build_filterbank()
    padded = np.pad(samples.astype(float), (48, 400))
    spectra = [np.abs(np.fft.rfft(padded[160 * n :][:256] * window)) ** 2 for n in range(120)]
    powers = (spectra @ filters).reshape(60, -1)
    level = np.log(powers.sum(axis=1))
    fractions = np.log(powers / powers.sum(axis=1, keepdims=True) + 1e-6)
    hidden = np.c_[fractions, np.diff(level, prepend=level[0]).clip(-7, 7)] @ weights["input"] + weights["input_bias"]
    hidden = hidden.clip(0)
    for dilation, taps, bias in zip(speech_network.DILATIONS, weights["layers"], weights["biases"], strict=True):
        update = np.zeros_like(hidden) + bias
        for step, tap in np.ndindex(60, 3):
            if 0 <= (source := step + (tap - 1) * dilation) < 60:
                update[step] += hidden[source] @ taps[tap]
        hidden = hidden + update.clip(0)
    expected = 1 / (1 + np.exp(-hidden @ weights["output"] - weights["output_bias"]))
    np.testing.assert_allclose(compute_speech_probabilities(samples), expected, atol=1e-4)


def test_compute_speech_probabilities_is_independent_of_block_size(speech, monkeypatch):
    whole = compute_speech_probabilities(speech)
    monkeypatch.setattr(speech_network, "_BLOCK_STEPS", 13)
    np.testing.assert_allclose(compute_speech_probabilities(speech), whole, atol=1e-5)


def test_find_speech_depends_only_on_the_stated_context(speech):
    samples = np.concatenate([speech, 1000 * SOUNDS["ringing"], speech[:-5]])
    whole = find_speech(samples)
    for start in range(0, len(whole), 20):
        first = max(start - CONTEXT, 0)
        flags = find_speech(samples[first * STEP : (start + 20 + CONTEXT) * STEP])
        np.testing.assert_array_equal(flags[start - first :][:20], whole[start : start + 20])


@pytest.mark.parametrize("gain", [1 / 32768, 0.01, 100])
def test_compute_speech_probabilities_is_invariant_to_gain(speech, gain):
    np.testing.assert_allclose(
        compute_speech_probabilities(speech * gain), compute_speech_probabilities(speech), atol=1e-3
    )


@pytest.mark.parametrize("name", SOUNDS)
def test_find_speech_rejects_other_sounds_and_keeps_adjacent_speech(speech, name):
    sound = 8000 * SOUNDS[name]
    assert not find_speech(sound).any()
    quiet, steps = speech / 30, len(sound) // STEP
    flags = find_speech(np.concatenate([sound, quiet, sound]))
    assert flags[:steps].sum() + flags[-steps:].sum() <= 6  # a quarter of a second in all
    assert np.mean(flags[steps:-steps] == find_speech(quiet)) > 0.95


def test_find_speech_detects_the_demo_corpus():
    assert min(find_speech(read_samples(path)).mean() for path in DEMO[::6]) > 0.4


@pytest.mark.parametrize(("length", "steps"), [(0, 0), (1, 1), (STEP, 1), (STEP + 1, 2)])
def test_find_speech_finds_none_in_very_short_audio(length, steps):
    assert find_speech(np.ones(length, np.float32)).tolist() == [False] * steps


def test_threshold_probabilities_keeps_uncertain_steps_only_near_confident_ones():
    probabilities = np.zeros(200)
    probabilities[10:30] = 1
    probabilities[35:40] = probabilities[100:130] = 0.6
    probabilities[170:172] = 1
    assert np.flatnonzero(threshold_probabilities(probabilities)).tolist() == [*range(9, 31), *range(34, 41)]
