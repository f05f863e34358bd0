import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model, save_model
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.errors import InputError
from pylbv.systems.features.front_end import FrontEnd
from pylbv.systems.neural import options
from pylbv.systems.neural.encoder import open_encoder
from pylbv.systems.neural.front_end import PooledStates, fit_reduced_frames
from pylbv.systems.neural.options import NeuralOptions, check_encoder_sources


def open_pooled_states(directory, **settings):
    return PooledStates.from_encoder(open_encoder(NeuralOptions(str(directory), **settings)))


@pytest.fixture
def whisper_copy(whisper_directory, tmp_path):
    return shutil.copytree(whisper_directory, tmp_path / "my whisper")


def test_features_is_independent_of_batch_and_threads(whisper_directory, sound, monkeypatch):
    front_end = open_pooled_states(whisper_directory)
    chunks = [sound(1), sound(0), sound(31, 1), np.zeros(9000, np.float32), sound(0.04, 2), sound(2.5, 3)]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    together = front_end.features(chunks)
    assert [len(matrix) for matrix in together] == [1, 0, 3, 0, 1, 1]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for chunk, matrix, again in zip(chunks, together, front_end.features(chunks), strict=True):
        np.testing.assert_array_equal(again, matrix)
        np.testing.assert_array_equal(front_end.features([chunk])[0], matrix)
    assert front_end.features([]) == []
    monkeypatch.setattr("pylbv.systems.neural.front_end._WINDOWS_PER_CORE", 2)
    np.testing.assert_array_equal(np.vstack(front_end.features(chunks)), np.vstack(together))


def test_features_with_encoder_fast_gives_first_blocks(whisper_directory, sound):
    full, fast = open_pooled_states(whisper_directory), open_pooled_states(whisper_directory, encoder_fast=True)
    assert [name for name, _ in full.blocks[len(fast.blocks) :]] == ["attended", "decoder", "logits"]
    (start,), (full_output,) = fast.features([sound(1)]), full.features([sound(1)])
    np.testing.assert_allclose(start, full_output[:, : start.shape[1]], atol=1e-5)


def test_open_encoder_omits_hidden_logits(whisper_directory, sound):
    (every,) = open_pooled_states(whisper_directory).features([sound(1)])
    (fewer,) = open_pooled_states(whisper_directory, hidden_logits=("en", "PL")).features([sound(1)])
    np.testing.assert_allclose(fewer, np.delete(every, [-4, -2], axis=1), atol=1e-5)
    with pytest.raises(InputError, match=r"names ces.*choose from cs en hi pl ur"):
        open_pooled_states(whisper_directory, hidden_logits=("ces",))


def test_open_encoder_warns_without_language_tokens(whisper_copy, caplog):
    (whisper_copy / "generation_config.json").unlink()
    assert open_pooled_states(whisper_copy).blocks[-1][0] == "decoder"
    assert "lists no language tokens" in caplog.text


def test_relocate_weights_finds_moved_directory(whisper_copy, tmp_path, sound):
    front_end = open_pooled_states(whisper_copy)
    save_model(tmp_path / "front_end.h5", front_end)
    assert (tmp_path / "front_end.h5").stat().st_size < 20_000
    expected = front_end.features([sound(1)])
    moved = whisper_copy.rename(tmp_path / "moved")
    stored = load_model(tmp_path / "front_end.h5", FrontEnd)
    with pytest.raises(InputError, match="does not exist; give --encoder a directory"):
        stored.encoder.ensure_weights()
    np.testing.assert_array_equal(stored.relocate_weights(moved).features([sound(1)]), expected)

    other = shutil.copytree(moved, tmp_path / "other")
    (other / "model.safetensors").write_bytes((moved / "model.safetensors").read_bytes()[:-4] + b"1234")
    with pytest.raises(InputError, match="does not hold the weights that this model was trained with"):
        stored.relocate_weights(other).features([sound(1)])


def test_relocate_weights_names_missing_subdirectory(whisper_copy, tmp_path):
    front_end = open_pooled_states(whisper_copy)
    shutil.copytree(whisper_copy, tmp_path / "encoders/other")
    with pytest.raises(InputError, match=f"encoders/{whisper_copy.name} does not exist"):
        front_end.relocate_weights(tmp_path / "encoders").encoder.ensure_weights()


def test_relocate_weights_accepts_encoder_with_checkpoint_subdirectory(whisper_copy, tmp_path):
    encoder = shutil.copytree(whisper_copy, tmp_path / "fine_tuned")
    shutil.copytree(whisper_copy, encoder / "checkpoint-500")
    assert open_pooled_states(whisper_copy).relocate_weights(encoder).encoder.ensure_weights() == encoder


def update_config(directory, **changes):
    file = directory / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "model.safetensors").rename(path / "pytorch_model.bin"), "is a pickle and is never read"),
        (lambda path: (path / "model.safetensors").write_text("version https://git-lfs"), "intact copy"),
        (lambda path: (path / "config.json").unlink(), "has no config.json"),
        (lambda path: (path / "config.json").write_text("[1]"), "config.json cannot be read"),
        (lambda path: update_config(path, model_type="bert"), "of type 'bert'; give one of whisper"),
        (lambda path: update_config(path, encoder_layers=4), "encoder.layers.3"),
    ],
)
def test_open_encoder_rejects_faulty_directory(whisper_copy, damage, message):
    damage(whisper_copy)
    with pytest.raises(InputError, match=message):
        open_pooled_states(whisper_copy)


def test_check_encoder_sources_rejects_missing_directory(tmp_path):
    with pytest.raises(InputError, match="neither a directory nor a Hugging Face name"):
        check_encoder_sources(NeuralOptions(str(tmp_path / "absent")))


def test_check_torch_names_extra_for_wav2vec2_family(whisper_copy, monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda name: None)
    update_config(whisper_copy, model_type="hubert")
    (whisper_copy / "preprocessor_config.json").write_text("{}")
    with pytest.raises(InputError, match=r"utils/set_up.sh'? neural$"):
        open_pooled_states(whisper_copy)


def test_load_encoder_needs_no_torch_and_disables_telemetry(whisper_directory, tmp_path):
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), None, '__main__')"
    step = [ROOT / "steps/load_encoder.py", f"--encoder={whisper_directory}", tmp_path / "front_end.h5"]
    subprocess.run(
        [sys.executable, "-c", code, *step], check=True, env={"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    )
    assert not list(tmp_path.rglob("deviceid"))  # ONNX Runtime makes one to send with its reports
    assert (tmp_path / "front_end.h5").exists()


def test_fit_reduced_frames_whitens_last_pooled_layer(whisper_directory, own_corpus):
    encoder = open_encoder(NeuralOptions(str(whisper_directory)))
    directory = read_data_directory(own_corpus.dev)
    chunks = [
        np.concatenate(list(blocks)) for _, blocks in read_utterances(list_directory_utterances(directory), 16000)
    ]
    front_end = fit_reduced_frames(encoder, directory, 6)
    *frames, empty = front_end.features([*chunks, np.empty(0, np.float32)])
    assert empty.shape == (0, 6)
    np.testing.assert_allclose(np.cov(np.vstack(frames).T), np.eye(6), atol=0.02)
    unpadded = replace(open_pooled_states(whisper_directory, encoder_fast=True), pads_windows=False)
    mean = unpadded.features(chunks[:1])[0][0, -16:]
    np.testing.assert_allclose(frames[0].mean(axis=0), (mean - front_end.centre) @ front_end.projection, atol=1e-3)

    next(own_corpus.dev.glob("*.wav")).write_text("not audio")
    assert fit_reduced_frames(encoder, directory, 1000).projection.shape == (16, 15)
