import io

import numpy as np
import pytest
import soundfile
import soxr

from pylbv.audio import channels as channels_module
from pylbv.audio.channels import Splitter
from pylbv.audio.chunks import cut_chunks
from pylbv.audio.samples import check_channel
from pylbv.audio.source import UnusableAudioError
from pylbv.base.installation import ROOT

RATE = 8000


def load_speech(language, seconds=5):
    samples, rate = soundfile.read(ROOT / f"egs/lre11/demo/audio/test-{language}-0001.opus")
    samples = soxr.resample(samples, rate, RATE)[: seconds * RATE]
    return samples * 1000 / samples.std()


def make_music(seed, seconds):
    """Return chords of plucked notes, four a second, at the level of the speech."""
    time = np.arange(seconds * RATE) / RATE
    notes = 220 * 2 ** (np.random.default_rng(seed).integers(0, 36, (3, 4 * seconds)).repeat(RATE // 4, axis=1) / 12)
    samples = sum(np.sin(2 * np.pi * number * notes * time) / number**2 for number in (1, 2)).sum(axis=0)
    return 1300 * samples * np.exp(-8 * (time % 0.25))


def make_noise(seed, seconds=5):
    return np.random.default_rng(seed).normal(0, 10, seconds * RATE)


def delay_samples(samples, seconds):
    return np.append(np.zeros(int(seconds * RATE)), samples)[: len(samples)]


def transcode_mp3(*channels):
    soundfile.write(file := io.BytesIO(), np.column_stack(channels) / 32768, RATE, format="mp3")
    return soundfile.read(io.BytesIO(file.getvalue()))[0].T * 32768


def split_channels(channels, step, rate=RATE, selected=None):
    frames, splitter = np.column_stack(list(channels)).astype(np.float32), Splitter(RATE, [rate], selected)
    blocks = [splitter.push(frames[start : start + step]) for start in range(0, len(frames), step)]
    blocks.append(splitter.push(frames[:0], last=True))
    (chunks,) = cut_chunks(blocks, [rate], rate)
    return {chunk.channel: chunk.samples[rate] for chunk in chunks}


FIRST_VOICE, SECOND_VOICE, SILENCE = load_speech("polish"), load_speech("hindi"), np.zeros(5 * RATE)
CASES = {
    "identical": ((FIRST_VOICE, FIRST_VOICE), [0]),
    "scaled and inverted": ((FIRST_VOICE, -2 * FIRST_VOICE), [0]),
    "lossy": (transcode_mp3(FIRST_VOICE, 0.7 * FIRST_VOICE), [0]),
    "two microphones": ((delay_samples(FIRST_VOICE, 0.01) + make_noise(1), FIRST_VOICE + make_noise(2)), [0]),
    "an echo": ((FIRST_VOICE + make_noise(1), 0.1 * delay_samples(FIRST_VOICE, 0.3) + make_noise(2)), [0]),
    "5.1": ((0.7 * FIRST_VOICE, 0.7 * FIRST_VOICE, FIRST_VOICE, SILENCE, 0.1 * FIRST_VOICE, 0.1 * FIRST_VOICE), [0]),
    "silence": ((SILENCE, SILENCE), [0]),
    "the right only": ((SILENCE, FIRST_VOICE), [1]),
    "hiss on the left": ((make_noise(1), FIRST_VOICE), [1]),
    "crosstalk on the left": ((0.05 * FIRST_VOICE + make_noise(1), FIRST_VOICE), [1]),
    "stereo music under a voice": ((FIRST_VOICE + 0.3 * make_music(1, 5), FIRST_VOICE + make_music(2, 5)), [0]),
    "music on the right": ((FIRST_VOICE, make_music(1, 5)), [0]),
    "both at once": ((FIRST_VOICE, SECOND_VOICE), [0, 1]),
    "one of them quiet": ((FIRST_VOICE, 0.02 * SECOND_VOICE), [0, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_push_returns_only_distinct_channels_unmodified(case):
    channels, distinct = CASES[case]
    actual = split_channels(channels, 10 * RATE)
    assert list(actual) == distinct
    for channel, samples in actual.items():
        np.testing.assert_array_equal(samples, channels[channel].astype(np.float32))


@pytest.mark.parametrize("case", ["identical", "two microphones", "an echo", "both at once"])
def test_push_selects_the_same_channels_from_short_blocks(case):
    assert list(split_channels(CASES[case][0], RATE // 4)) == CASES[case][1]


@pytest.mark.parametrize("step", [RATE // 4, 3 * RATE + 7, 10 * RATE])
def test_push_mutes_the_echo_of_the_other_channel(step):
    agent, caller = np.append(FIRST_VOICE, SILENCE), np.append(SILENCE, SECOND_VOICE)
    sides = [agent + 0.1 * delay_samples(caller, 0.25) + make_noise(1, 10), caller + 0.1 * agent + make_noise(2, 10)]
    actual = {side: x.reshape(2, -1) for side, x in split_channels(sides, step).items()}
    assert np.mean(actual[0][0] != 0) > 0.95 and np.mean(actual[1][1] != 0) > 0.55
    assert np.mean(actual[0][1] != 0) < 0.4 and np.mean(actual[1][0] != 0) < 0.2


@pytest.mark.parametrize("step", [RATE // 4, 3 * RATE])
def test_push_returns_one_channel_for_a_voice_after_stereo_music(step):
    assert list(split_channels([np.append(make_music(side, 12), FIRST_VOICE) for side in (1, 2)], step)) == [0]


def test_push_keeps_a_voice_over_as_a_distinct_channel():
    assert np.mean(split_channels((FIRST_VOICE, SECOND_VOICE + 0.15 * FIRST_VOICE), 10 * RATE)[1] != 0) > 0.9


def test_push_includes_the_lead_in_of_a_late_channel():
    caller = np.append(SILENCE, SECOND_VOICE)
    np.testing.assert_array_equal(
        split_channels((np.append(FIRST_VOICE, SILENCE), caller), RATE // 4)[1], caller.astype(np.float32)
    )


def test_push_resamples_a_selected_channel_regardless_of_content():
    actual = split_channels((FIRST_VOICE, 0.1 * FIRST_VOICE), 999, rate=16000, selected=1)
    np.testing.assert_allclose(actual[1], soxr.resample(0.1 * FIRST_VOICE, RATE, 16000), atol=0.01)


def test_push_finds_the_sources_among_many_channels():
    copies = [
        gain * delay_samples((FIRST_VOICE, SECOND_VOICE)[index % 2], 0.01) + make_noise(index)
        for index, gain in enumerate([0.5] * 6)
    ]
    assert list(
        split_channels(
            [0.05 * delay_samples(SECOND_VOICE, 0.3), FIRST_VOICE, *copies[::2], SECOND_VOICE, *copies[1::2]], 10 * RATE
        )
    ) == [1, 5]


@pytest.mark.parametrize("channel_count", [16, 64])
def test_push_compares_a_linear_number_of_channel_pairs(monkeypatch, channel_count):
    calls = []
    monkeypatch.setattr(channels_module, "_estimate_crosstalk", lambda *pair: calls.append(pair))
    Splitter(RATE, [RATE]).push(
        np.column_stack([make_noise(seed, 1) for seed in range(channel_count)]).astype(np.float32)
    )
    assert channel_count <= len(calls) <= 12 * channel_count


def test_check_channel_rejects_too_many_channels_unless_one_is_selected():
    check_channel(64, 65, "array.wav")
    with pytest.raises(UnusableAudioError, match=r"array\.wav: it has 65 channels, over the limit of 64"):
        check_channel(None, 65, "array.wav")
