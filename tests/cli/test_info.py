import json
from dataclasses import replace
from pathlib import Path

import h5py
import pytest

import pylbv
from pylbv.base.model_file import load_model, save_model
from pylbv.cli.main import main
from pylbv.recogniser.model.structure import Model

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["neural", "neural_frames", "phone_cz"])
def test_info_omits_cepstral_settings_without_cepstral_system(name, capsys):
    model = str(TESTS / "released/format_1/models" / f"{name}.h5")
    assert main(["info", model, "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["front_ends"]) == [name]
    assert main(["info", model]) == 0
    output = capsys.readouterr().out
    assert [word for word in ("sdc", "num_ceps", "fused", "0.0 MB extractor") if word in output] == []
    assert ("Gaussians" in output) == (name == "neural_frames")


def test_info_shows_cepstral_settings_and_sizes(capsys):
    assert main(["info", str(TESTS / "recogniser" / "tiny_model" / "model.h5")]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert [
        text
        for text in ("num_ceps=7", "Gaussians", "from 2 branches", "fused at", "detector energy")
        if text not in output
    ] == []


@pytest.mark.parametrize("synthetic", [False, True])
def test_commands_warn_about_synthetic_training_speech(synthetic, tmp_path, capsys):
    tiny_model, model, new = TESTS / "recogniser" / "tiny_model", tmp_path / "model.h5", tmp_path / "new.h5"
    save_model(model, replace(load_model(tiny_model / "model.h5", Model), synthetic=synthetic))
    clip = tiny_model / "clips" / "aa.flac"
    for command in ["identify", model, clip], ["segment", model, clip], ["enroll", model, "--drop=ab", "-o", new]:
        assert main(list(map(str, command))) == 0
        out, err = capsys.readouterr()
        assert ("synthetic speech" in out, "synthetic speech" in err) == (False, synthetic)
    assert main(["info", str(new)]) == 0
    assert ("synthetic speech" in capsys.readouterr().out) == synthetic


@pytest.mark.parametrize(
    ("name", "version", "has_vectors"),
    [
        ("format_1/models/enrolled.h5", "0.1.0", True),
        ("format_1/models/phone_cz.h5", "0.1.0", False),
        ("format_2/models/neural_energy.h5", "0.2.0", True),
        ("format_2/models/built_in_enrolled.h5", "0.2.0", False),
    ],
)
def test_info_states_voice_vectors_and_writing_version(name, version, has_vectors, capsys):
    path = TESTS / "released" / name
    with h5py.File(path) as file:
        row_counts = [len(system["examples/vectors/codes"]) for system in file["chains"].values() if has_vectors]
    assert main(["info", str(path)]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert f"by pylbv {version}" in output
    assert (f"Voice vectors of {max(row_counts)} utterances" if has_vectors else "Voice vectors none") in output


def test_info_states_current_version_for_saved_model(tmp_path, capsys):
    pylbv.load(TESTS / "released/format_1/models/neural.h5").save(tmp_path / "model.h5")
    assert main(["info", str(tmp_path / "model.h5"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["written_by"] == pylbv.__version__ not in ("0.1.0", "0.2.0")
