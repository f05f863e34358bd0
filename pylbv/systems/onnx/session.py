"""Start and run ONNX Runtime sessions, on the CPU or on a GPU."""

import logging
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from pylbv.errors import InputError

log = logging.getLogger(__name__)

_CUDA_PROVIDER = "CUDAExecutionProvider"
# Attention uses CUTLASS (2) or else plain products (16): cuDNN would compile a kernel for each shape of a batch.
_CUDA_OPTIONS = {"sdpa_kernel": "18", "use_tf32": "0"}


def start_session(
    model: bytes, constants: Mapping[str, np.ndarray] | Path, gpu: bool = False, arena: bool = True
) -> onnxruntime.InferenceSession:
    """Return a session of the serialised `model`, whose large `constants` are arrays by name, or are in a directory.

    With an `arena` it keeps its working memory, which is wasteful where many sessions run in turn.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the callers run one window on each core
    options.enable_cpu_mem_arena = arena
    options.enable_mem_pattern = False  # it would keep a plan for every window length
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # nothing is left to fuse
    options.log_severity_level = 4  # errors are raised as well
    if isinstance(constants, Path):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(constants))
    else:
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in constants.values()]
        options.add_external_initializers(list(constants), values)
    providers = [(_CUDA_PROVIDER, _CUDA_OPTIONS)] * gpu + [("CPUExecutionProvider", {})]
    # After a GPU error, the fallback would rebuild the session from `values`, which have been freed by then.
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)


def run_session(session: onnxruntime.InferenceSession, names: list[str], inputs: dict) -> list[np.ndarray]:
    """Return the outputs `names` of `session` for `inputs`. A failure on a GPU is raised with its remedy."""
    try:
        return session.run(names, inputs)
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        if _CUDA_PROVIDER not in session.get_providers():
            raise
        raise InputError(f"the GPU failed ({error}); lower --nj, or give --device cpu") from None


@cache
def is_cuda_usable() -> bool:
    """Return whether a session really starts on CUDA. A GPU build lists the provider even without its libraries."""
    if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
        return False
    from pylbv.systems.onnx.graph import Graph

    onnxruntime.set_default_logger_severity(4)  # or it prints the loader's raw errors
    try:
        with redirect_stdout(None):  # it lists the libraries that pip has not installed, which the system may have
            onnxruntime.preload_dlls()
        providers = Graph(int8=False, gpu=True).create_session({"input": [1]}, {"output": "input"}).get_providers()
    except Exception:  # its errors share no narrower class
        providers = []
    onnxruntime.set_default_logger_severity(2)
    if _CUDA_PROVIDER not in providers:
        log.warning("onnxruntime-gpu cannot start CUDA; check the GPU with nvidia-smi, or give --device cpu")
    return _CUDA_PROVIDER in providers
