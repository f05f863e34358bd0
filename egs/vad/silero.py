"""Silero VAD, which labels the training speech and is the baseline of the speech detector's benchmark."""

import os
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import soxr

FRAME_SECONDS = 0.032
_FRAME_SAMPLES, _OVERLAP_SAMPLES = 512, 64  # at 16 kHz


def compute_silero_probabilities(samples: np.ndarray) -> np.ndarray:
    """Return the probability of speech in each 32 ms of `samples`, which are at 8 kHz on the 16-bit scale."""
    upsampled = soxr.resample(samples.astype(np.float32) / 32768, 8000, 16000)
    upsampled = np.pad(upsampled, (_OVERLAP_SAMPLES, -len(upsampled) % _FRAME_SAMPLES))
    frames = np.lib.stride_tricks.sliding_window_view(upsampled, _OVERLAP_SAMPLES + _FRAME_SAMPLES)[::_FRAME_SAMPLES]
    state = np.zeros((1, 1, 128), np.float32)
    return _load_session().run(["speech_probs"], {"input": frames.copy(), "h": state, "c": state})[0].ravel()


@cache
def _load_session() -> Any:
    """Return a single-threaded ONNX Runtime session for the model in the silero-vad package."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model_path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return onnxruntime.InferenceSession(str(model_path), options)
