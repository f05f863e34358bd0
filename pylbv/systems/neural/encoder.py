"""A pretrained encoder as a model stores it: which weights, and which layers of them to run."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Protocol

import numpy as np

from pylbv.errors import InputError, format_truncated_list
from pylbv.systems.neural.options import (
    Device,
    NeuralOptions,
    check_encoder_sources,
    check_torch,
    format_install_command,
)
from pylbv.systems.neural.weights import Weights, find_weights, read_json
from pylbv.systems.neural.windows import PROBE_WINDOW, Window

log = logging.getLogger(__name__)

_DEPTH_FRACTIONS = (1 / 3, 1 / 2, 2 / 3)  # of the pooled layers: phonetic information peaks in the middle layers
_ENGLISH_ONLY_VOCABULARY_SIZE = 51864  # such a Whisper's tokenizer lists language tokens that were never trained
_load_lock = Lock()


class Network(Protocol):
    """A loaded encoder. It takes a batch of windows, and no window's result depends on the rest of the batch."""

    def compute_pooled_blocks(self, windows: Sequence[Window]) -> Sequence[Mapping[str, np.ndarray]]:
        """Return named blocks for each of `windows`: means over its speech frames, and Whisper's decoder outputs.

        Each frame's states are standardised first, or a few frames with huge values would dominate the mean.
        """

    def compute_frame_states(self, windows: Sequence[Window]) -> list[np.ndarray]:
        """Return the last pooled layer's standardised states, (speech frames, d), for each of `windows`."""


@dataclass(frozen=True)
class Encoder:
    weights: Weights
    family: str
    layers: tuple[int, ...]  # the pooled layers, counted from 1
    tokens: tuple[int, ...] | None  # whose logits Whisper's decoder gives; None runs no decoder
    # Whisper runs in float32 unless this is `int8_paired` or, as in release 0.2.0, `int8`; those use float16 on a GPU.
    precision: str
    codes: tuple[str, ...] = ()  # of the tokens' languages, such as `de`
    # Whisper's layer from which a long window keeps only every other frame.
    subsampling_layer: int | None = field(default=None, metadata={"stored_as": "thinning"})
    device: Device = field(default="auto", metadata={"stored_as": None})

    def ensure_weights(self) -> Path:
        """Return the directory of the verified weights, downloading them if necessary, without loading the network."""
        if self.family != "whisper":
            check_torch()
        if self.device == "cuda" and not self.uses_gpu:
            library = "ONNX Runtime" if self.family == "whisper" else "torch"
            remedy = f" and install the GPU build with: {format_install_command('gpu')}" * (self.family == "whisper")
            raise InputError(
                f"--device is cuda, but {library} finds no usable GPU; give --device cpu, or check nvidia-smi{remedy}"
            )
        return self.weights.ensure_directory()

    @property
    def uses_gpu(self) -> bool:
        """Whether `device` allows a GPU, and the network's library can use one."""
        if self.device == "cpu":
            return False
        if self.family == "whisper":
            from pylbv.systems.onnx.session import is_cuda_usable

            return is_cuda_usable()
        check_torch()
        import torch

        return torch.cuda.is_available()

    @property
    def network(self) -> Network:
        with _load_lock:
            return _load_network(self)


def open_encoder(options: NeuralOptions, index: int = 0) -> Encoder:
    """Return encoder `index` of `options`. Only the first subsamples frames, as later ones score just hard clips."""
    check_encoder_sources(options)
    weights, directory = find_weights(options.encoders[index])
    config = read_json(directory / "config.json")
    family, depth = config["model_type"], config.get("encoder_layers") or config.get("num_hidden_layers")
    if not isinstance(depth, int):
        raise InputError(f"{directory}/config.json has no layer count; give --encoder an intact copy of the model")
    fractions = _DEPTH_FRACTIONS[:2] if options.encoder_fast else _DEPTH_FRACTIONS
    layers = tuple(sorted({max(1, round(fraction * depth)) for fraction in fractions}))

    has_decoder = family == "whisper" and not options.encoder_fast
    is_multilingual = has_decoder and config.get("vocab_size") != _ENGLISH_ONLY_VOCABULARY_SIZE
    token_ids = weights.read_language_tokens() if is_multilingual else {}
    if is_multilingual and not token_ids:
        log.warning("%s lists no language tokens, so it gives no logits; add its tokenizer.json", weights.source)
    hidden = {code.lower() for code in options.hidden_logits}
    unknown = sorted(hidden - token_ids.keys())
    if unknown:
        remedy = f"choose from {' '.join(token_ids)}" if token_ids else "it gives none, so omit the option"
        raise InputError(
            f"--hidden-logits names {format_truncated_list(unknown)}, for which this encoder has no logit; {remedy}"
        )
    codes = tuple(sorted(token_ids.keys() - hidden, key=token_ids.__getitem__))
    tokens = tuple(token_ids[code] for code in codes) if has_decoder else None
    is_int8 = (family, options.encoder_precision) == ("whisper", "auto")
    precision = "int8_paired" if is_int8 else options.encoder_precision
    subsampling_layer = math.ceil(depth / 2) if has_decoder and is_int8 and index == 0 else None
    return Encoder(weights, family, layers, tokens, precision, codes, subsampling_layer, options.device)


@lru_cache(maxsize=4)  # a model may have both front ends, and several encoders
def _load_network(encoder: Encoder) -> Network:
    """Load `encoder` and run it on a short silent window, so that inconsistent files fail here."""
    directory, gpu = encoder.ensure_weights(), encoder.uses_gpu
    network: Network
    try:
        if encoder.family == "whisper":
            from pylbv.systems.neural.networks.whisper import Whisper

            network = Whisper(encoder, directory, gpu)
        else:
            from pylbv.systems.neural.networks.wav2vec2 import Wav2Vec2

            network = Wav2Vec2(encoder, directory, gpu)
        network.compute_pooled_blocks([PROBE_WINDOW])
    except InputError:
        raise
    except Exception as error:  # those of ONNX Runtime and of safetensors share no narrower class
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        remedy = "give --encoder an intact copy of the model" + ", or give --device cpu" * gpu
        raise InputError(f"the encoder in {directory} cannot be run ({reason}); {remedy}") from None
    return network
