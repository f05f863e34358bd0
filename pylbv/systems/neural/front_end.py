"""The encoder's two front ends: its pooled states for the neural system, and its frames in place of SDC."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, chain
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from pylbv.audio.source import UnusableAudioError
from pylbv.base.threads import get_thread_count, parallel_map
from pylbv.data.readers.directory import DataDirectory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.errors import InputError
from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.options import Device
from pylbv.systems.neural.windows import PROBE_WINDOW, SAMPLE_RATE, Window, pad_window, split_into_windows

log = logging.getLogger(__name__)

_WINDOWS_PER_CORE = 32  # in a batch, which bounds the memory of its padded windows and frame states
_PCA_UTTERANCE_COUNT = 200
_PCA_SECONDS = 10  # from the start of each
_MIN_RELATIVE_VARIANCE = 1e-6  # of the largest: the frames are normalised, so one axis has none


@dataclass(frozen=True, eq=False)
class _EncoderFrontEnd:
    encoder: Encoder
    rate: ClassVar[int] = SAMPLE_RATE

    @property
    def encoders(self) -> list[Encoder]:
        return [self.encoder]

    def relocate_weights(self, directory: Path) -> Self:
        """Return this front end with its encoder's weights in `directory`."""
        return replace(self, encoder=replace(self.encoder, weights=self.encoder.weights.relocate_weights(directory)))

    def with_device(self, device: Device) -> Self:
        """Return this front end with its encoder on `device`."""
        return replace(self, encoder=replace(self.encoder, device=device))


@dataclass(frozen=True, eq=False)
class PooledStates(_EncoderFrontEnd):
    """A row for each window: its number of speech frames, and then the blocks."""

    blocks: tuple[tuple[str, int], ...]  # names, such as `layer3/states` or `logits`, and widths
    pads_windows: bool = field(default=False, metadata={"stored_as": "pads"})  # with silence

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> Self:
        """Return the front end that pools every block of `encoder`."""
        (blocks,) = encoder.network.compute_pooled_blocks([PROBE_WINDOW])
        return cls(encoder, tuple((name, len(block)) for name, block in blocks.items()), True)

    @property
    def width(self) -> int:
        """The length of a window's row: its speech frame count, then the pooled blocks."""
        return 1 + sum(width for _, width in self.blocks)

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a (windows, `width`) matrix for each of the audio `chunks`."""
        rows_by_chunk = _map_windows(self._pool_windows, chunks)
        return [np.array(rows, np.float32).reshape(-1, self.width) for rows in rows_by_chunk]

    def _pool_windows(self, batch: Sequence[Window]) -> Iterator[np.ndarray]:
        """Yield a row for each window of `batch`: its speech frame count, then the pooled blocks."""
        inputs = list(map(pad_window, batch)) if self.pads_windows else batch
        for window, blocks in zip(batch, self.encoder.network.compute_pooled_blocks(inputs), strict=True):
            yield np.hstack([window.speech.sum(dtype=np.float32), *(blocks[name] for name, _ in self.blocks)])


@dataclass(frozen=True, eq=False)
class ReducedFrames(_EncoderFrontEnd):
    """A row for each 20 ms of speech: one layer's d dimensions, on their r principal axes."""

    centre: np.ndarray  # (d,)
    projection: np.ndarray  # (d, r), which also whitens

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a (speech frames, r) matrix for each of the audio `chunks`."""
        empty = np.empty((0, self.projection.shape[1]), np.float32)
        return [np.vstack([empty, *frames]) for frames in _map_windows(self._project_frames, chunks)]

    def _project_frames(self, batch: Sequence[Window]) -> Iterator[np.ndarray]:
        """Yield the encoder's frames for each window of `batch`, centred and reduced by PCA."""
        states = self.encoder.network.compute_frame_states(batch)
        return parallel_map(lambda frames: (frames - self.centre) @ self.projection, states)


def fit_reduced_frames(encoder: Encoder, directory: DataDirectory, dimensions: int) -> ReducedFrames:
    """Fit a PCA of at most `dimensions` axes to `encoder`'s frames of some of the audio in `directory`."""
    encoder = replace(encoder, tokens=None, subsampling_layer=None)
    sample = list(chain(*_map_windows(encoder.network.compute_frame_states, list(_read_initial_audio(directory)))))
    if sum(map(len, sample)) < 10:
        raise InputError(f"{directory.path} has too little speech to fit the encoder's frames to; check its audio")
    frames = np.vstack(sample)
    variances, axes = np.linalg.eigh(np.cov(frames.T))
    kept = np.flatnonzero(variances > _MIN_RELATIVE_VARIANCE * variances[-1])[::-1][:dimensions]
    percent, layer = 100 * variances[kept].sum() / variances.sum(), encoder.layers[-1]
    log.info("%d axes hold %.0f%% of the variance of %d frames of layer %d", len(kept), percent, len(frames), layer)
    return ReducedFrames(encoder, frames.mean(axis=0), (axes[:, kept] / np.sqrt(variances[kept])).astype(np.float32))


def _map_windows(process: Callable[[Sequence[Window]], Iterable], chunks: Sequence[np.ndarray]) -> list[list]:
    """Return, for each of the audio `chunks`, the results of its windows, which `process` takes in batches."""
    chunk_windows = list(map(split_into_windows, chunks))
    batches = batched(chain(*chunk_windows), _WINDOWS_PER_CORE * get_thread_count(), strict=False)
    results = iter([result for batch in batches for result in process(batch)])
    return [[next(results) for _ in group] for group in chunk_windows]


def _read_initial_audio(directory: DataDirectory) -> Iterator[np.ndarray]:
    """Yield the first seconds of a seeded sample of the utterances in `directory`."""
    if not directory.recordings:
        raise InputError(f"{directory.path} has features but no audio; give a directory with a wav.scp")
    selected = np.random.default_rng(0).permutation(directory.utterances)[:_PCA_UTTERANCE_COUNT].tolist()
    utterances = list_directory_utterances(directory.select_audio(set(selected)))
    for utterance, blocks in read_utterances(utterances, SAMPLE_RATE):
        samples = np.empty(0, np.float32)
        try:
            for block in blocks:
                samples = np.append(samples, block)
                if len(samples) >= _PCA_SECONDS * SAMPLE_RATE:
                    break
        except UnusableAudioError as error:
            log.info("Skipping %s: %s", utterance, error)
        yield samples[: _PCA_SECONDS * SAMPLE_RATE]
