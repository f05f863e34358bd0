"""Whisper (Radford et al., 2022) on a window's true length: one window on each core, or batches on a GPU."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pylbv.base.threads import parallel_map
from pylbv.systems import onnx
from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.hub import compute_checksum, get_cache_directory
from pylbv.systems.neural.networks.batch_queue import BatchQueue
from pylbv.systems.neural.weights import read_json
from pylbv.systems.neural.windows import SAMPLE_RATE, Window
from pylbv.systems.onnx.cache import load_session
from pylbv.systems.onnx.session import run_session

if TYPE_CHECKING:
    from pylbv.systems.onnx.graph import Graph

_FFT_SIZE, _HOP_LENGTH = 400, 160  # samples
_HANN_WINDOW = (_FFT_SIZE * np.hanning(_FFT_SIZE + 1)[:-1]).astype(np.float32)  # which undoes the FFT's scaling
_BLOCK_FRAMES = 64  # keeps their spectra in the cache
_MAX_FRAMES_WITHOUT_SUBSAMPLING = 300  # a short window is cheap, and has no redundant frames
_MIN_CACHED_WIDTH = 128  # a narrower network is built in milliseconds
_MAX_BATCH_SIZE = 32  # windows
_PADDING_MULTIPLE = 16  # frames: CUDA's fused attention needs a multiple of 8, also after subsampling
_MASKED_SCORE = -3e4  # which is finite in float16
_GRAPH_SOURCES = (Path(__file__).with_stem("whisper_graph"), Path(onnx.__file__).with_stem("graph"))


class _Request(NamedTuple):
    spectra: np.ndarray  # (2T, mel bins)
    speech: np.ndarray  # (T,) flags
    stride: int  # the upper layers take one frame in this many
    output_names: tuple[str, ...]


class Whisper:
    def __init__(self, encoder: Encoder, directory: Path, gpu: bool) -> None:
        """Load `encoder` from its verified weights in `directory`, to run on a `gpu` or else the CPU."""
        config = read_json(directory / "config.json")

        def build_graph() -> tuple[Graph, dict, dict]:
            from pylbv.systems.neural.networks.whisper_graph import GraphBuilder  # a cached graph needs no libraries

            return GraphBuilder(encoder, config, directory, gpu).build_graph()

        is_cached = encoder.precision.startswith("int8") and not gpu and config["d_model"] >= _MIN_CACHED_WIDTH
        self.session = load_session(build_graph, _get_cache_path(encoder, config) if is_cached else None)
        self.mel_filters = _build_mel_filters(config["num_mel_bins"]).astype(np.float32)
        self.block_names = tuple(output.name for output in self.session.get_outputs() if output.name != "frames")
        self.queue = BatchQueue(self._run_batch, _get_batch_key, _MAX_BATCH_SIZE) if gpu else None

    def compute_pooled_blocks(self, windows: Sequence[Window]) -> list[dict[str, np.ndarray]]:
        """Return the named blocks of each of `windows`."""
        results = self._run_windows(windows, self.block_names, max_stride=2)
        return [dict(zip(self.block_names, map(np.ravel, blocks), strict=True)) for blocks in results]

    def compute_frame_states(self, windows: Sequence[Window]) -> list[np.ndarray]:
        """Return the last pooled layer's states, (speech frames, d), for each of `windows`."""
        results = self._run_windows(windows, ("frames",), max_stride=1)
        return [frames[np.flatnonzero(window.speech)] for window, (frames,) in zip(windows, results, strict=True)]

    def _run_windows(self, windows: Sequence[Window], output_names: tuple[str, ...], max_stride: int) -> list[tuple]:
        """Return the graph's `output_names` for each of `windows`. A long one is subsampled by `max_stride`."""

        def build_request(window: Window) -> _Request:
            stride = max_stride if len(window.speech) > _MAX_FRAMES_WITHOUT_SUBSAMPLING else 1
            return _Request(self._compute_log_mel(window.samples), window.speech, stride, output_names)

        if self.queue:
            return self.queue.run_requests(list(parallel_map(build_request, windows)))
        # The int8 products scale all their inputs together, so in a batch each result would depend on the others.
        return list(parallel_map(lambda window: self._run_batch([build_request(window)])[0], windows))

    def _run_batch(self, batch: Sequence[_Request]) -> list[tuple]:
        """Return the outputs of each request of `batch`, which share a stride and output names."""
        length = max(len(request.speech) for request in batch)
        length += -length % _PADDING_MULTIPLE if self.queue else 0
        spectra = np.zeros((len(batch), 2 * length, self.mel_filters.shape[1]), np.float32)
        pooling, mask = np.zeros((2, len(batch), 1, length), np.float32)
        for row, request in enumerate(batch):
            spectra[row, : len(request.spectra)] = request.spectra
            pooling[row, 0, : len(request.speech)] = request.speech / request.speech.sum()
            mask[row, 0, len(request.speech) :] = _MASKED_SCORE
        inputs = {"spectra": spectra, "pooling": pooling, "mask": mask, "stride": np.array([batch[0].stride])}
        return list(zip(*run_session(self.session, list(batch[0].output_names), inputs), strict=True))

    def _compute_log_mel(self, samples: np.ndarray) -> np.ndarray:
        frames = sliding_window_view(np.pad(samples, _FFT_SIZE // 2, "reflect"), _FFT_SIZE)[:-1:_HOP_LENGTH]
        blocks = np.split(frames, range(_BLOCK_FRAMES, len(frames), _BLOCK_FRAMES))
        spectra = (np.fft.rfft(block * _HANN_WINDOW, norm="forward") for block in blocks)  # unscaled, it is in float64
        energies = np.vstack([(block.real**2 + block.imag**2) @ self.mel_filters for block in spectra])
        log_mel = np.log(np.maximum(energies, 1e-10)) / math.log(10)  # log10 takes four times as long without AVX-512
        return np.maximum(log_mel, log_mel.max() - 8) / 4 + 1


def _get_batch_key(request: _Request) -> tuple:
    """Return what the requests of a batch have in common. Their lengths differ by less than a factor of 2."""
    return len(request.speech).bit_length(), request.stride, request.output_names


def _get_cache_path(encoder: Encoder, config: dict) -> Path:
    """Return the file for the graph that this source code builds for `encoder` and its `config`."""
    settings: tuple = encoder.layers, encoder.tokens, encoder.precision, encoder.subsampling_layer
    if encoder.precision == "int8":
        from pylbv.systems.onnx.graph import has_signed_product_overflow

        settings += (has_signed_product_overflow(),)
    stem = hashlib.sha256(ascii((encoder.weights.checksum, config, settings)).encode()).hexdigest()
    return get_cache_directory() / "graphs" / f"{stem[:32]}.{compute_checksum(_GRAPH_SOURCES)[:16]}"


def _build_mel_filters(count: int) -> np.ndarray:
    """Return (frequencies, `count`) unit-area triangles on Slaney's scale: linear up to 1 kHz (15 mel), then log."""
    slope = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / slope, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(slope * (mels - 15)))
    frequencies, triangles = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE), sliding_window_view(edges, 3)
    return np.column_stack([np.interp(frequencies, hertz, [0, 2 / (hertz[2] - hertz[0]), 0]) for hertz in triangles])
