"""Pauses, tracks and headerless audio, from the file to the result. The model knows four synthetic languages."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from pylbv.cli.main import main
from pylbv.errors import InputError
from pylbv.recogniser.identification import sampling

RATE = 8000
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")


@pytest.fixture
def encode(tmp_path):
    """Return a function that writes the arrays as the inputs of an ffmpeg command, and returns its output's path."""

    def run_ffmpeg(arrays, arguments):
        inputs = []
        for index, samples in enumerate(arrays):
            soundfile.write(tmp_path / f"{index}.wav", samples, RATE)
            inputs += ["-i", tmp_path / f"{index}.wav"]
        output = tmp_path / "encoded.mkv"
        subprocess.run(["ffmpeg", "-v", "error", *inputs, *arguments.split(), "-c:a", "flac", output], check=True)
        return output

    return run_ffmpeg


@pytest.fixture(params=["whole", "sampled"])
def any_recogniser(request, recogniser, monkeypatch):
    if request.param == "whole":
        return recogniser
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_SECONDS", 10)
    model = recogniser.model  # a second front end simulates an encoder
    return replace(recogniser, model=replace(model, front_ends=model.front_ends | {"twin": model.cepstral}))


@needs_ffmpeg
def test_identify_and_segment_treat_a_gap_as_silence(any_recogniser, synthesise_audio, encode):
    path = encode(
        [np.append(synthesise_audio("aa", 40), synthesise_audio("bb", 4))], r"-af asetpts=PTS+gte(T\,40)*200/TB"
    )
    result, turns = any_recogniser.identify(path), any_recogniser.segment(path)
    assert (result.language, result.seconds) == ("aa", pytest.approx(244, abs=0.5))
    assert result.speech_seconds == pytest.approx(44, rel=0.25)
    assert (turns[-1].language, turns[-1].start) == ("bb", pytest.approx(240, abs=0.6))


@needs_ffmpeg
def test_segment_and_live_results_name_each_track(recogniser, tiny_experiment, synthesise_audio, encode, capsys):
    arrays = [synthesise_audio("aa", 4), synthesise_audio("bb", 4)]
    path = encode(arrays, "-map 0 -map 1 -metadata:s:a:1 language=ger")
    for results in recogniser.segment(path), list(recogniser.identify_each([path], every=3))[-1]:
        actual = {(result.language, result.track, result.track_language) for result in results}
        assert actual == {("aa", 0, None), ("bb", 1, "ger")}
    assert main(["segment", str(tiny_experiment / "model.h5"), str(path)]) == 0
    assert "Channel 2 is in track 1, tagged ger" in capsys.readouterr().err


@needs_ffmpeg
def test_identify_gives_each_track_its_language_number_and_tag(any_recogniser, synthesise_audio, encode):
    surround = np.zeros((20 * RATE, 6))
    surround[:, 2] = synthesise_audio("bb", 20)
    tags = "-map 0 -map 1 -map 2 -metadata:s:a:0 language=fre -metadata:s:a:1 language=ger"
    first = synthesise_audio("aa", 20)
    results = any_recogniser.identify([encode([first, surround, first], tags)])
    actual = [(result.language, result.track, result.track_language) for result in results]
    assert actual == [("aa", 0, "fre"), ("bb", 1, "ger"), ("aa", 2, None)]


def test_commands_read_headerless_audio_by_raw_format(tiny_experiment, synthesise_audio, tmp_path, capsys):
    model, path = str(tiny_experiment / "model.h5"), tmp_path / "audio/call.pcm"
    path.parent.mkdir()
    path.write_bytes((32768 * synthesise_audio("bb", 4)).astype("<i2").tobytes())
    for input_path in path, path.parent:
        assert main(["identify", model, str(input_path), "--raw-format", "s16le:8000", "--format", "jsonl"]) == 0
        assert json.loads(capsys.readouterr().out)["language"] == "bb"
    assert main(["segment", model, str(path), "--raw-format", "s16le:8000"]) == 0
    assert " bb " in capsys.readouterr().out
    assert main(["identify", model, str(path)]) == 1
    assert "--raw-format" in capsys.readouterr().err


def test_stream_decodes_raw_bytes_split_anywhere(recogniser, synthesise_audio, tmp_path):
    soundfile.write(tmp_path / "call.ulaw", synthesise_audio("ba", 4), RATE, "ULAW", format="RAW")
    data, stream = (tmp_path / "call.ulaw").read_bytes(), recogniser.stream(raw_format="mulaw:8000")
    for start in range(0, len(data), 333):
        stream.push(bytearray(data[start : start + 333]))
    for expected in recogniser.identify(tmp_path / "call.ulaw"), recogniser.identify(data, raw_format="mulaw:8000"):
        assert expected.language == "ba"
        assert stream.result().log_likelihoods == pytest.approx(expected.log_likelihoods, abs=2e-3)
    with pytest.raises(InputError, match="raw_format"):
        recogniser.stream(RATE).push(bytearray(data))
    with pytest.raises(InputError, match="leave the rate out"):
        recogniser.stream(16000, raw_format="mulaw:8000")
