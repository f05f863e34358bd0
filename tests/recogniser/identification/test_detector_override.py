"""`--vad none` and `pylbv.load(vad="none")`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import pylbv
from pylbv.cli.main import main
from pylbv.errors import InputError

TIME = np.arange(4 * 8000) / 8000
CHORD = 0.2 * sum(np.sin(2 * np.pi * pitch * TIME) for pitch in (262, 330, 392))


@pytest.fixture(scope="module", params=["learned", None])
def model_path(request, tmp_path_factory):
    recogniser = pylbv.load(Path(__file__).parents[2] / "released/format_1/models/open_set.h5")
    path = tmp_path_factory.mktemp("model") / "model.h5"
    replace(recogniser, model=replace(recogniser.model, vad=request.param)).save(path)
    return path


def test_load_without_vad_scores_everything_but_silence(model_path):
    recogniser, audio = pylbv.load(model_path, vad="none"), np.pad(CHORD, (20 * 8000, 8000))
    assert recogniser.identify(audio, 8000).speech_seconds == pytest.approx(4, abs=0.1)
    turns = recogniser.segment(audio, 8000)
    assert (turns[0].start, turns[-1].end) == pytest.approx((20, 24), abs=0.11)
    stream = recogniser.stream(8000)
    stream.push(audio)
    assert stream.result().speech_seconds == pytest.approx(4, abs=0.1)
    for length in 0, 1, 8000:
        assert recogniser.identify(np.zeros(length), 8000).answer == "no speech"


@pytest.mark.parametrize("command", ["identify", "segment"])
def test_main_suggests_vad_none_which_then_scores_the_audio(model_path, command, tmp_path, capsys):
    soundfile.write(tmp_path / "chord.wav", CHORD, 8000)
    arguments = [command, str(model_path), str(tmp_path / "chord.wav")]
    assert main(arguments) == 0
    assert "--vad none" in "".join(capsys.readouterr())
    assert main([*arguments, "--vad", "none"]) == 0
    output, errors = capsys.readouterr()
    assert "chord" in output
    assert "no speech" not in output + errors


def test_load_rejects_other_vad():
    with pytest.raises(InputError, match="vad is 'off'"):
        pylbv.load(vad="off")
