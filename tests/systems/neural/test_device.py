"""The choice between GPU and CPU, and the GPU's batches, with a mock of a GPU build that runs on the CPU."""

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest

import pylbv
from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model, save_model
from pylbv.errors import InputError
from pylbv.systems.neural import encoder
from pylbv.systems.neural.cascade import Cascade, open_front_end
from pylbv.systems.neural.networks.batch_queue import BatchQueue
from pylbv.systems.neural.networks.whisper import Whisper
from pylbv.systems.neural.options import NeuralOptions
from pylbv.systems.neural.windows import PROBE_WINDOW, split_into_windows
from pylbv.systems.onnx import session

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def gpu_build(monkeypatch):
    """Return a session class that runs on the CPU, reports `providers` or raises it, and records its batch sizes."""

    class Session(onnxruntime.InferenceSession):
        providers, batch_sizes = (CUDA, CPU), []

        def __init__(self, model, options, providers, **keywords):
            if CUDA in dict(providers) and isinstance(self.providers, Exception):
                raise self.providers
            super().__init__(model, options, [CPU], **keywords)

        def get_providers(self):
            return self.providers

        def run(self, names, inputs):
            self.batch_sizes.append(len(inputs.get("spectra", ())))
            return super().run(names, inputs)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn.so"))
    for function in (session.is_cuda_usable, encoder._load_network):
        function.cache_clear()
    yield Session
    for function in (session.is_cuda_usable, encoder._load_network):
        function.cache_clear()


@pytest.mark.parametrize("providers", [(CUDA, CPU), (CPU,), RuntimeError()])
def test_open_encoder_takes_device_from_started_providers(gpu_build, whisper_directory, caplog, capsys, providers):
    gpu_build.providers, has_gpu = providers, providers == (CUDA, CPU)
    options = NeuralOptions(str(whisper_directory))
    assert not encoder.open_encoder(replace(options, device="cpu")).network.queue
    assert not caplog.text
    assert bool(encoder.open_encoder(options).network.queue) == has_gpu
    assert ("cannot start CUDA" in caplog.text) != has_gpu
    assert not capsys.readouterr().out
    if not has_gpu:
        with pytest.raises(InputError, match=r"--device is cuda, but .*set_up.sh'? gpu"):
            encoder.open_encoder(replace(options, device="cuda")).ensure_weights()


def test_with_device_reaches_every_stage_and_is_not_stored(gpu_build, whisper_directory, tmp_path):
    cascade = open_front_end(NeuralOptions(shlex.join([str(whisper_directory)] * 2))).with_device("cpu")
    assert [each.uses_gpu for each in cascade.relocate_weights(whisper_directory).encoders] == [False, False]
    save_model(tmp_path / "front_end.h5", cascade)
    assert [each.uses_gpu for each in load_model(tmp_path / "front_end.h5", Cascade).encoders] == [True, True]


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("int8_paired", 2e-2)])
def test_whisper_batch_equals_its_windows_alone(gpu_build, load_whisper, sound, precision, tolerance):
    """The reference has neither padding nor masks. `int8_paired` runs in float16 here."""
    durations = (0.04, 0.7, 1.2, 0.9, 5.3, 6, 6.02, 7, 10.1)
    windows = [split_into_windows(sound(seconds, seed))[0] for seed, seconds in enumerate(durations)]
    windows[2].speech[:30] = windows[7].speech[-99:] = False
    alone, batched = load_whisper("float32"), load_whisper(precision, gpu=True)
    results = batched.compute_pooled_blocks(windows)
    assert gpu_build.batch_sizes == [1, 3, 2, 3]
    for blocks, expected in zip(results, alone.compute_pooled_blocks(windows), strict=True):
        for name, block in expected.items():
            np.testing.assert_allclose(blocks[name], block, atol=tolerance, strict=True)
    for frames, expected in zip(*(each.compute_frame_states(windows) for each in (batched, alone)), strict=True):
        np.testing.assert_allclose(frames, expected, atol=2 * tolerance, strict=True)


def test_early_exit_cascade_batches_each_stage_across_chunks(gpu_build, whisper_directory, sound):
    cascade = open_front_end(NeuralOptions(shlex.join([str(whisper_directory)] * 2), encoder_precision="float32"))
    chunks = [sound(1), sound(0.8, seed=1), np.zeros(9000, np.float32), sound(1.1, seed=2)]
    expected = cascade.with_device("cpu").features(chunks)
    expected[1][:, cascade.members[0].width :] = 0
    gpu_build.batch_sizes.clear()
    features = cascade.with_early_exit(lambda rows: rows[0, 0] > 45).features(chunks)
    assert gpu_build.batch_sizes == [3, 2]
    np.testing.assert_allclose(np.vstack(features), np.vstack(expected), atol=2e-5)


def test_identify_batches_windows_across_utterances(gpu_build, monkeypatch):
    released, run_batch = ROOT / "tests/released", Whisper._run_batch
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    model, clips = released / "format_2/models/cascade.h5", sorted((released / "clips").iterdir()) * 2
    expected = pylbv.load(model, encoder=str(released), device="cpu").identify(clips)
    monkeypatch.setattr(Whisper, "_run_batch", lambda *arguments: time.sleep(0.05) or run_batch(*arguments))
    results = pylbv.load(model, encoder=str(released), device="cuda").identify(clips)
    assert max(gpu_build.batch_sizes) > 1
    for result, alone in zip(results, expected, strict=True):
        assert result.log_likelihoods == pytest.approx(alone.log_likelihoods, abs=1e-4)


def test_run_session_reports_gpu_failure_without_rebuilding_session(gpu_build, whisper_directory):
    network = encoder.open_encoder(NeuralOptions(str(whisper_directory))).network
    network.session._sess = device = Mock(wraps=network.session._sess)
    device.run.side_effect = onnxruntime.capi.onnxruntime_pybind11_state.EPFail("CUDA failure 700")
    with pytest.raises(InputError, match=r"CUDA failure 700.*--device cpu"):
        network.compute_pooled_blocks([PROBE_WINDOW])
    assert network.session._sess is device


def test_run_requests_merges_concurrent_callers_and_gives_each_its_result():
    batches = []

    def run_batch(numbers):
        batches.append(numbers)
        time.sleep(0.005)
        return [-number for number in numbers]

    queue, requests = BatchQueue(run_batch, lambda number: number % 3, max_size=4), np.arange(96).reshape(-1, 2)
    with ThreadPoolExecutor(12) as pool:
        np.testing.assert_array_equal(list(pool.map(queue.run_requests, requests)), -requests)
    assert sorted(np.concatenate(batches)) == list(range(96))
    assert max(map(len, batches)) == 4
    assert all(len({number % 3 for number in batch}) == 1 for batch in batches)


def test_run_requests_raises_error_only_in_callers_of_failed_batch():
    def run_batch(numbers):
        time.sleep(0.005)
        return [1 / number for number in numbers]

    queue = BatchQueue(run_batch, bool, max_size=4)
    with ThreadPoolExecutor(12) as pool:
        futures = [pool.submit(queue.run_requests, [number % 2]) for number in range(24)]
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures[::2])
    assert all(future.result() == [1] for future in futures[1::2])
