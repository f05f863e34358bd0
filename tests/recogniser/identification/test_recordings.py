"""Realistic recordings: the demo's speech with music, beeps, silence and two-channel calls."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import pylbv
from pylbv.base.shards import SINGLE_SHARD
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import Samples, Utterance
from pylbv.errors import InputError
from pylbv.recipe.steps.features import compute_audio_features
from pylbv.recogniser.identification import batching, pipeline

RATE = 8000
TIME = np.arange(6 * RATE) / RATE


def synthesise_music():
    """Return chords of plucked notes, four a second."""
    notes = 220 * 2 ** (np.random.default_rng(1).choice([0, 2, 4, 7, 9, 12], (3, 24)).repeat(RATE // 4, axis=1) / 12)
    partials = sum(np.sin(2 * np.pi * number * notes * TIME) / number**2 for number in range(1, 5))
    return 0.2 * partials.sum(axis=0) * np.exp(-8 * (TIME % 0.25))


SOUNDS = {
    "silence": 0 * TIME,
    "hiss": np.random.default_rng(0).normal(0, 0.05, len(TIME)),
    "beep": 0.9 * np.sin(2 * np.pi * 1000 * TIME) * (TIME > 5) * (TIME < 5.6),
    "ringing": 0.4 * (np.sin(2 * np.pi * 440 * TIME) + np.sin(2 * np.pi * 480 * TIME)) * (TIME % 3 < 2),
    "music": synthesise_music(),
}


@pytest.fixture(scope="module")
def format_1_recogniser():
    return pylbv.load(Path(__file__).parents[2] / "released/format_1/models/open_set.h5")


@pytest.fixture(scope="module")
def learned_vad_recogniser(format_1_recogniser):
    return replace(format_1_recogniser, model=replace(format_1_recogniser.model, vad="learned"))


def get_scores(result):
    return np.array(list(result.log_likelihoods.values()))


@pytest.mark.parametrize("sound", SOUNDS)
def test_identify_and_segment_find_no_speech_in_other_sounds(format_1_recogniser, learned_vad_recogniser, sound):
    for recogniser in format_1_recogniser, learned_vad_recogniser:
        assert recogniser.identify(SOUNDS[sound], RATE).answer == "no speech"
        assert recogniser.segment(SOUNDS[sound], RATE) == []


@pytest.mark.parametrize("sound", SOUNDS)
def test_identify_ignores_other_sounds_around_quiet_speech(learned_vad_recogniser, spoken, sound):
    speech = spoken("polish", 12)
    clean, other, disturbed = learned_vad_recogniser.identify(
        [speech, spoken("hindi", 12), np.concatenate([SOUNDS[sound], speech / 100, SOUNDS[sound]])], RATE
    )
    assert disturbed.speech_seconds == pytest.approx(clean.speech_seconds, abs=0.4)
    assert (
        np.abs(get_scores(disturbed) - get_scores(clean)).max()
        < 0.25 * np.abs(get_scores(other) - get_scores(clean)).max()
    )


def test_identify_with_format_1_removes_music_but_not_silence(format_1_recogniser, spoken):
    speech, energy = (
        spoken("polish", 8),
        replace(format_1_recogniser, model=replace(format_1_recogniser.model, vad="energy")),
    )
    with_music, with_silence = (np.concatenate([SOUNDS[sound], speech]) for sound in ("music", "silence"))
    seconds = format_1_recogniser.identify(speech, RATE).speech_seconds
    assert format_1_recogniser.identify(with_music, RATE).speech_seconds == pytest.approx(seconds, abs=0.5)
    assert format_1_recogniser.identify(with_silence, RATE) == energy.identify(with_silence, RATE)


def test_identify_with_format_1_removes_a_beep_before_quiet_speech(format_1_recogniser, spoken):
    speech = np.append(SOUNDS["silence"][:RATE], spoken("polish", 8) / 30)
    clean, beeped = format_1_recogniser.identify(
        [speech, np.append(SOUNDS["beep"][5 * RATE : -RATE * 2 // 5], speech)], RATE
    )
    assert beeped.speech_seconds == pytest.approx(clean.speech_seconds, abs=0.1)
    np.testing.assert_allclose(get_scores(beeped), get_scores(clean), atol=0.1)


def test_segment_gives_hold_music_no_turn(format_1_recogniser, learned_vad_recogniser, spoken):
    for recogniser in format_1_recogniser, learned_vad_recogniser:
        turns = recogniser.segment(np.concatenate([SOUNDS["music"], spoken("polish", 6)]), RATE)
        assert 5.7 < turns[0].start < 6.6 < 11 < turns[-1].end


def test_identify_and_segment_answer_for_each_channel_of_a_call(learned_vad_recogniser, spoken):
    agent, caller = np.pad(spoken("czech", 6), (0, 6 * RATE)), np.pad(spoken("hindi", 6), (6 * RATE, 0))
    call = np.column_stack([agent, caller])
    sides = learned_vad_recogniser.identify([call], RATE)
    assert [(side.name, side.channel) for side in sides] == [("0-ch0", 0), ("0-ch1", 1)]
    for side, mono_result in zip(sides, learned_vad_recogniser.identify([agent, caller], RATE), strict=True):
        np.testing.assert_allclose(get_scores(side), get_scores(mono_result), atol=0.05)
    assert learned_vad_recogniser.identify(call, RATE).channel == 0
    assert [side.channel for side in learned_vad_recogniser.identify([call], RATE, channel=1)] == [1]
    assert {(turn.channel, turn.start > 5.5) for turn in learned_vad_recogniser.segment(call, RATE)} == {
        (0, False),
        (1, True),
    }
    assert len(learned_vad_recogniser.identify([np.column_stack([agent, -0.5 * agent])], RATE)) == 1


@pytest.mark.parametrize(("scale", "dtype"), [(1, "f4"), (2**15, "i2"), (2**15, "f4"), (2**23, "i4"), (2**31, "i4")])
def test_stream_keeps_one_scale_through_quiet_blocks(format_1_recogniser, spoken, scale, dtype):
    samples = (scale * np.append(SOUNDS["hiss"][:RATE] / 1000, spoken("polish", 4))).astype(dtype)
    stream, buffer = format_1_recogniser.stream(RATE), np.empty(160, dtype)
    for buffer[:] in samples.reshape(-1, 160):
        stream.push(buffer)
    np.testing.assert_allclose(
        get_scores(stream.result()), get_scores(format_1_recogniser.identify(samples, RATE)), atol=2e-3
    )


def test_stream_accepts_stereo_blocks_of_any_length_and_checks_channels(learned_vad_recogniser, spoken):
    call = np.column_stack([np.pad(spoken("czech", 4), (0, 4 * RATE)), np.pad(spoken("hindi", 4), (4 * RATE, 0))])
    stream = learned_vad_recogniser.stream(RATE)
    for block in np.split(call, [800, 800, 801, *range(2000, len(call), 2000)]):
        stream.push(block)
    for streamed, expected in zip(stream.results(), learned_vad_recogniser.identify([call], RATE), strict=True):
        np.testing.assert_allclose(get_scores(streamed), get_scores(expected), atol=0.05)
    with pytest.raises(InputError, match="had 2 channels, and now 1"):
        stream.push(call[:, 0])
    with pytest.raises(InputError, match="no channel 2"):
        learned_vad_recogniser.stream(RATE, channel=2).push(call)
    with pytest.raises(InputError, match="rate is 0 Hz"):
        learned_vad_recogniser.stream(0)


def test_data_directory_falls_back_to_the_first_channel_with_speech(learned_vad_recogniser, spoken, tmp_path, caplog):
    speech = spoken("czech", 6)
    soundfile.write(tmp_path / "a.wav", np.column_stack([SOUNDS["hiss"], speech]), RATE, "FLOAT")
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.wav\n")
    with caplog.at_level(logging.WARNING):
        (result,) = learned_vad_recogniser.identify([tmp_path])
        tasks = compute_audio_features(
            read_data_directory(tmp_path), learned_vad_recogniser.model.cepstral, "energy", SINGLE_SHARD
        )
        (features,) = [compute() for _, compute in tasks]
    assert (result.name, result.channel) == ("a", 1)
    np.testing.assert_allclose(get_scores(result), get_scores(learned_vad_recogniser.identify(speech, RATE)), atol=2e-3)
    np.testing.assert_allclose(features, learned_vad_recogniser.model.cepstral.features([32768 * speech])[0], atol=1e-3)
    assert caplog.text.count("a (channel 1)") == 2


def test_process_in_batches_enlarges_batches_that_are_slow_to_extract(format_1_recogniser, monkeypatch):
    """On a mock clock, reading a clip takes 0.5 s, and a batch of any size 4 s."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def add_delay(seconds, function):
        return lambda *arguments: setattr(clock, "now", clock.now + seconds) or function(*arguments)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    sizes, extract_vectors = [], add_delay(4, pipeline.extract_vectors)
    monkeypatch.setattr(batching, "time", clock)
    monkeypatch.setattr(pipeline, "accumulate_chunk", add_delay(0.5, pipeline.accumulate_chunk))
    monkeypatch.setattr(
        pipeline, "extract_vectors", lambda *given: sizes.append(len(given[1])) or extract_vectors(*given)
    )
    pipeline.embed_utterances(
        format_1_recogniser.model, [Utterance("", Samples(np.zeros(800), RATE)) for _ in range(40)]
    )
    assert sizes == [3, 37]


def test_identify_keeps_memory_constant_over_clips_of_varied_length(spoken):
    directory = Path(__file__).parents[2] / "released"
    recogniser, speech = pylbv.load(directory / "format_1/models/neural.h5", encoder=str(directory)), spoken("czech", 6)

    def measure_memory_after(lengths):
        for length in lengths:
            assert recogniser.identify(speech[:length], RATE).language
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    baseline = measure_memory_after([len(speech)] * 3)
    assert measure_memory_after(range(3 * RATE, len(speech), 160)) - baseline < 15e6  # 150 lengths, each a frame apart
