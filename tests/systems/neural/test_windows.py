import numpy as np
import pytest

from pylbv.systems.neural.windows import FRAME_LENGTH, SAMPLE_RATE, split_into_windows


@pytest.mark.parametrize(
    "samples",
    [np.empty(0), np.ones(FRAME_LENGTH) * np.arange(FRAME_LENGTH), np.zeros(SAMPLE_RATE), np.full(SAMPLE_RATE, 900)],
)
def test_split_into_windows_returns_none_for_silence_or_tiny_input(samples):
    assert split_into_windows(samples.astype(np.float32)) == []


def test_split_into_windows_divides_long_audio_evenly(sound):
    samples = sound(31)
    result = split_into_windows(samples)
    assert [len(window.speech) for window in result] == [517, 517, 516]
    np.testing.assert_array_equal(np.concatenate([window.samples for window in result]), samples / 32768)


def test_split_into_windows_shortens_pause_to_one_second(sound):
    hiss = np.random.default_rng(0).normal(0, 20, 120 * SAMPLE_RATE)
    (window,) = split_into_windows(np.concatenate([sound(2), hiss, sound(3)]))
    assert len(window.samples) == 6 * SAMPLE_RATE
    assert window.speech.sum() == 5 * 50 + 2 * 2


def test_split_into_windows_keeps_quiet_speech_beside_click(sound):
    samples = sound(3) / 30
    samples[1000:1200:2] = 32000
    assert split_into_windows(samples)[0].speech.all()
