"""The wav2vec2 family, through torch and transformers, whose global settings are restored after each call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch.nn.functional import layer_norm, pad
from transformers import AutoModel
from transformers.utils import logging

from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.weights import PROCESSOR_FILES, read_json
from pylbv.systems.neural.windows import Window

_CONTEXT_SAMPLES = 40  # by which a frame's receptive field passes each end of the frame
_inference_lock = Lock()  # torch has a thread pool, so windows run one at a time


class Wav2Vec2:
    def __init__(self, encoder: Encoder, directory: Path, gpu: bool) -> None:
        with _silence_transformers():  # or it lists the weights of the heads and layers that are omitted
            model, report = AutoModel.from_pretrained(
                directory,
                num_hidden_layers=max(encoder.layers),
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        missing = set(report["missing_keys"]) - {"masked_spec_embed"}  # which only training uses
        if missing:
            raise KeyError(min(missing))
        self.device = "cuda" if gpu else "cpu"
        self.uses_bfloat16 = encoder.precision != "float32" and gpu and torch.cuda.is_bf16_supported(False)
        self.model, self.layers = model.to(self.device).eval(), encoder.layers
        processor = read_json(next(filter(Path.exists, map(directory.joinpath, PROCESSOR_FILES))))
        self.standardises_input = processor.get("feature_extractor", processor).get("do_normalize", True)

    def compute_pooled_blocks(self, windows: Sequence[Window]) -> list[dict[str, np.ndarray]]:
        """Return the mean square and the mean of each pooled layer's states, for each of `windows`."""
        return [
            {
                f"layer{layer}/{name}": values.mean(axis=0)
                for layer, states in zip(self.layers, self._compute_states(window), strict=True)
                for name, values in (("activity", states**2), ("states", states))
            }
            for window in windows
        ]

    def compute_frame_states(self, windows: Sequence[Window]) -> list[np.ndarray]:
        """Return the last pooled layer's states, (speech frames, d), for each of `windows`."""
        return [self._compute_states(window)[-1] for window in windows]

    @torch.inference_mode()
    def _compute_states(self, window: Window) -> list[np.ndarray]:
        """Return each selected layer's normalised states, for the speech frames of `window`."""
        # oneDNN caches a kernel for every window length, so memory would grow with each call. None keeps a setting.
        no_onednn = torch.backends.mkldnn.flags(False, deterministic=None, allow_tf32=None, fp32_precision=None)
        with _inference_lock, no_onednn, torch.autocast(self.device, torch.bfloat16, enabled=self.uses_bfloat16):
            samples = torch.from_numpy(window.samples).to(self.device)
            if self.standardises_input:
                samples = layer_norm(samples, samples.shape, eps=1e-7)
            output = self.model(pad(samples, (_CONTEXT_SAMPLES, _CONTEXT_SAMPLES))[None], output_hidden_states=True)
            selected = [output.hidden_states[layer][0].float() for layer in self.layers]
            return [layer_norm(states, states.shape[1:]).cpu().numpy()[window.speech] for states in selected]


@contextmanager
def _silence_transformers() -> Iterator[None]:
    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
