import numpy as np
import pytest
import soxr

from pylbv.audio.speech import detect_speech, extract_speech, fill_short_pauses
from pylbv.audio.speech_network import find_speech


def select_speech(samples, rate):
    return extract_speech(samples, rate, detect_speech(samples, rate))


def test_fill_short_pauses_fills_only_short_interior_pauses():
    flags = np.array([mark == "#" for mark in ".##..##...#."])
    assert "".join(".#"[int(flag)] for flag in fill_short_pauses(flags, 2)) == ".######...#."


@pytest.mark.parametrize("rate", [8000, 11025, 16000])
def test_extract_speech_is_invariant_to_silence_tones_and_gain(spoken, rate):
    speech = 32768 * soxr.resample(spoken("czech"), 8000, rate)
    gap = np.zeros(2 * rate, np.float32)
    beep = 30000 * np.sin(2 * np.pi * 1000 / rate * np.arange(2 * rate), dtype=np.float32)
    clean = select_speech(np.concatenate([gap, speech, gap]), rate)
    disturbed = select_speech(np.concatenate([gap, beep, gap, speech / 100, gap, beep]), rate)
    assert len(clean) > 0.6 * len(speech)
    assert len(disturbed) == pytest.approx(len(clean), abs=0.1 * rate)
    assert disturbed.std() == pytest.approx(clean.std(), rel=0.1)


@pytest.mark.parametrize("length", [0, 1, 319, 321, 16000])
def test_extract_speech_returns_no_samples_without_speech(length):
    hiss = np.random.default_rng(0).normal(0, 1000, length).astype(np.float32)
    assert len(select_speech(hiss, 16000)) == len(select_speech(0 * hiss, 8000)) == 0


@pytest.mark.parametrize("hiss_level", [0, 10])
def test_detect_speech_finds_isolated_syllables_at_their_position(spoken, hiss_level):
    syllables = 32768 * spoken("polish")[7200:28800].reshape(-1, 2400)  # of 0.3 s
    hiss = np.random.default_rng(0).normal(0, hiss_level, 18400).astype(np.float32)
    masks = np.array([detect_speech(np.pad(syllable, 8000) + hiss, 8000) for syllable in syllables])
    assert masks.any(axis=1).mean() > 0.6
    assert not masks[:, :23].any()
    assert not masks[:, 35:].any()


def test_detect_speech_adds_no_isolated_syllable_beside_other_speech(spoken):
    speech = 32768 * spoken("polish")
    syllable = np.pad(speech[7200:9600], 32000)
    assert detect_speech(syllable, 8000).any()
    samples = np.concatenate([speech, syllable])
    mask = detect_speech(samples, 8000)
    assert not mask[-150:].any()
    np.testing.assert_array_equal(mask, find_speech(samples))


@pytest.mark.parametrize("seconds", [0.05, 0.3, 1])
def test_detect_speech_rejects_isolated_beeps_and_bangs(seconds):
    time = np.arange(8000 * seconds) / 8000
    bang = np.random.default_rng(0).standard_normal(len(time)) * np.exp(-5 * time / seconds)
    for sound in (
        bang,
        np.sin(2 * np.pi * 1000 * time),
        np.sin(2 * np.pi * 697 * time) + np.sin(2 * np.pi * 1209 * time),
    ):
        assert not detect_speech(np.pad(8000 * sound, 8000).astype(np.float32), 8000).any()
