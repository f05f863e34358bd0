"""Live streams: the cost of their results, their decisions, and the guide's server."""

import asyncio
import json
import os
import re
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import pylbv
from pylbv.audio.channels import Block
from pylbv.cli.main import main
from pylbv.errors import InputError
from pylbv.recogniser.identification import incremental
from pylbv.systems.neural.encoder import Encoder

RATE = 8000
GUIDE = Path(__file__).parents[3] / "docs/guides/calls.md"


@pytest.fixture(scope="module")
def expensive_recogniser(recogniser):
    """Return a recogniser with a second front end at 16 kHz, which simulates an encoder."""
    model = recogniser.model
    return replace(
        recogniser, model=replace(model, front_ends=model.front_ends | {"twin": SimpleNamespace(rate=16000)})
    )


@pytest.fixture(scope="module")
def confident_recogniser(recogniser):
    """Return a recogniser with sharper scores, since the tiny development set supports odds of only about 30 to 1."""
    fusion = recogniser.model.fusion
    calibration = replace(fusion.joint_calibration, weights=3 * fusion.joint_calibration.weights)
    return replace(recogniser, model=replace(recogniser.model, fusion=replace(fusion, joint_calibration=calibration)))


@pytest.fixture
def encoded_chunks(monkeypatch):
    """Return the list of the chunks that have reached the front ends."""
    chunks, accumulate_chunk = [], incremental.accumulate_chunk
    monkeypatch.setattr(
        incremental, "accumulate_chunk", lambda model, chunk: chunks.append(chunk) or accumulate_chunk(model, chunk)
    )
    return chunks


@pytest.fixture
def scoring_gate(monkeypatch):
    """Return an event for which every thread that processes audio waits."""
    gate, push = threading.Event(), incremental.StreamScorer.push
    monkeypatch.setattr(incremental.StreamScorer, "push", lambda *arguments: gate.wait(60) and push(*arguments))
    yield gate
    gate.set()


def push_until_decided(stream, samples, block_length=160):
    for start in range(0, len(samples), block_length):
        stream.push(samples[start : start + block_length])
        decision = stream.decide(0.05)
        if decision:
            return decision
    return None


def encode_mulaw(samples, path):
    soundfile.write(path, samples, RATE, "ULAW", format="RAW")
    return path.read_bytes()


def test_result_is_not_recomputed_without_new_audio(recogniser, synthesise_audio, encoded_chunks):
    stream = recogniser.stream(RATE)
    stream.push(synthesise_audio("aa", 3))
    assert stream.result() == stream.result(flush=True) == stream.results()[0]
    assert stream.decide(0.05).log_likelihoods == stream.result().log_likelihoods
    assert len(encoded_chunks) == 1


def test_result_every_second_encodes_a_long_stream_about_once(expensive_recogniser, synthesise_audio, encoded_chunks):
    stream, samples = expensive_recogniser.stream(RATE), synthesise_audio("ba", 124)
    for second, block in enumerate(samples.reshape(-1, RATE), 1):
        stream.push(block)
        result = stream.result()
        assert result.seconds == second
        assert second - result.heard_seconds < min(10, second / 3)
    assert sum(chunk.seconds for chunk in encoded_chunks) < 1.3 * 124
    flushed, expected = stream.result(flush=True), expensive_recogniser.identify(samples, RATE)
    assert (result.heard_seconds < 124, flushed.heard_seconds, flushed.answer) == (True, 124, "ba")
    assert flushed.speech_seconds == pytest.approx(expected.speech_seconds, rel=0.02)
    # Committing a tail early must not shift the resampled signal against the original.
    upsampled = encoded_chunks[-1].samples[16000][::2]
    assert np.corrcoef(upsampled, encoded_chunks[-1].samples[RATE][: len(upsampled)])[0, 1] > 0.99


def test_result_scores_speech_at_once_after_a_long_silence(expensive_recogniser, synthesise_audio):
    stream = expensive_recogniser.stream(RATE)
    stream.push(np.zeros(31 * RATE))
    assert (stream.result().answer, stream.decide()) == ("no speech", None)
    stream.push(synthesise_audio("bb", 2))
    assert stream.result().answer == "bb"


def test_push_blocks_only_at_the_limit_of_its_queue(recogniser, synthesise_audio, scoring_gate):
    stream, block = recogniser.stream(RATE), synthesise_audio("aa", 10)
    for _ in range(12):
        stream.push(block)
    assert not stream._background_task.done()
    producer = threading.Thread(target=lambda: [stream.push(block) for _ in range(14)])
    producer.start()
    producer.join(0.1)
    assert producer.is_alive()
    scoring_gate.set()
    producer.join()
    assert (stream.result().answer, stream.result().heard_seconds) == ("aa", 260)


def test_result_raises_the_error_of_the_background_thread(recogniser, synthesise_audio, monkeypatch):
    stream = recogniser.stream(RATE)
    with monkeypatch.context() as patch:
        patch.setattr(incremental.StreamScorer, "push", lambda *_: 1 / 0)
        stream.push(synthesise_audio("aa", 6))
        stream.push(synthesise_audio("aa", 1))
        stream._background_task.exception()
    with pytest.raises(ZeroDivisionError):
        stream.result()


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_push_rejects_invalid_samples_and_keeps_the_stream(recogniser, synthesise_audio, value):
    stream = recogniser.stream(RATE)
    stream.push(synthesise_audio("aa", 2))
    with pytest.raises(InputError, match="NaN, infinite or out-of-range"):
        stream.push([0.0, value])
    assert (stream.result().answer, stream.result().seconds) == ("aa", 2)


def test_stream_loads_every_encoder_that_may_run(monkeypatch):
    sources = []
    monkeypatch.setattr(Encoder, "ensure_weights", lambda _: None)
    monkeypatch.setattr(Encoder, "network", property(lambda encoder: sources.append(encoder.weights.source)))
    pylbv.load().stream(RATE)
    assert sources == ["openai/whisper-base", "openai/whisper-small"]


@pytest.mark.parametrize(("language", "expected"), [("aa", "aa"), ("ba", "ba"), ("bb", "none of these")])
def test_decide_gives_a_candidate_or_none_of_these_and_keeps_it(recogniser, synthesise_audio, language, expected):
    stream = recogniser.stream(RATE, languages=["aa", "ba"])
    assert stream.decide() is None
    decision = push_until_decided(stream, synthesise_audio(language, 8))
    assert (decision.answer, 1 <= decision.seconds < 8) == (expected, True)
    stream.push(synthesise_audio("ab", 20))
    stream.decide(1e-12)
    assert stream.decide(0.05) == decision


def test_decide_limits_its_looks_however_often_it_is_called(recogniser, synthesise_audio, encoded_chunks):
    stream = recogniser.stream(RATE)
    for packet in np.append(synthesise_audio("aa", 6), np.zeros(6 * RATE)).reshape(-1, 160):
        stream.push(packet)
        assert stream.decide(1e-300) is None
    assert 4 <= len(encoded_chunks) <= 7


def test_decide_tests_the_selected_channel(recogniser, synthesise_audio):
    call = np.column_stack([synthesise_audio("aa", 8), synthesise_audio("bb", 8)])
    decision = push_until_decided(recogniser.stream(RATE, channel=1), call, 2000)
    assert (decision.answer, decision.channel) == ("bb", 1)


def test_score_next_look_skips_a_channel_that_has_under_a_second_of_speech(recogniser, synthesise_audio):
    scorer = incremental.StreamScorer(recogniser.model)
    signals = np.pad(synthesise_audio("aa", 0.5), (0, 3 * RATE // 2)), synthesise_audio("bb", 2)
    scorer.push(Block(0, {index: {RATE: np.float32(32768 * signal)} for index, signal in enumerate(signals)}))
    assert scorer.score_next_look().channel == 1


@pytest.mark.parametrize("max_error", [0, 0.5, 2, -1, np.nan, "2%", None])
def test_decide_rejects_an_invalid_max_error(recogniser, max_error):
    with pytest.raises(InputError, match=r"max_error is .* such as 0\.02"):
        recogniser.stream(RATE).decide(max_error)


def test_identify_ends_at_the_decision_while_the_pipe_is_open(tiny_experiment, synthesise_audio, tmp_path, capsys):
    os.mkfifo(tmp_path / "call")
    with os.fdopen(os.open(tmp_path / "call", os.O_RDWR), "wb", 0) as pipe:
        pipe.write(encode_mulaw(synthesise_audio("ba", 7), tmp_path / "call.ul"))
        arguments = ["identify", tiny_experiment / "model.h5", tmp_path / "call", "--raw-format=mulaw:8000"]
        assert main([*map(str, arguments), "--max-error=0.05", "--format=json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)
    assert (result["name"], result["answer"], result["seconds"] < 7) == ("call", "ba", True)


def test_identify_answers_undecided_if_the_audio_ends_first(tiny_experiment, synthesise_audio, tmp_path, capsys):
    encode_mulaw(synthesise_audio("ba", 0.7), tmp_path / "call.ul")
    arguments = ["identify", str(tiny_experiment / "model.h5"), str(tmp_path / "call.ul")]
    assert main([*arguments, "--max-error=0.05"]) == 0
    assert re.fullmatch(r"call 0.7 s +undecided +nearest: ba.*", capsys.readouterr().out.splitlines()[1])
    assert main([*arguments, "--max-error=2"]) == 1
    assert "0.02 for 2%" in capsys.readouterr().err


def test_server_of_the_guide_answers_concurrent_calls(confident_recogniser, synthesise_audio, tmp_path):
    namespace = {"__name__": "server"}
    exec(re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1], namespace)
    calls = [synthesise_audio(language, 8) for language in ["aa", "ba", "bb"] * 2] + [np.zeros(RATE)]

    async def make_call(address, data):
        reader, writer = await asyncio.open_connection(*address)
        for start in range(0, len(data), 1600):
            writer.write(data[start : start + 1600])
            await asyncio.sleep(0)
        writer.write_eof()
        answer = await reader.read()
        writer.close()
        return answer.decode()

    async def make_calls():
        async with await namespace["start_server"](confident_recogniser, ["aa", "ba"], 0) as server:
            address = server.sockets[0].getsockname()
            return await asyncio.gather(*(make_call(address, encode_mulaw(call, tmp_path / "a.ul")) for call in calls))

    assert asyncio.run(make_calls()) == ["aa\n", "ba\n", "none of these\n"] * 2 + ["undecided\n"]
