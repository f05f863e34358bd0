"""The neural system's extractor: the mean of an utterance's windows, weighted by their speech. d dimensions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pylbv.errors import InputError

LOGITS = "logits"


@dataclass(frozen=True, eq=False)
class Pooling:
    blocks: tuple[tuple[str, int], ...]  # names and widths, as in the front end
    centre: np.ndarray  # (d,)
    scales: np.ndarray  # (d,) one for each block, so that all have equal variance. The logits stay in nats
    codes: tuple[str, ...] = ()  # Whisper's, for the logits

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the speech frame count of `features`, followed by the sum of its rows weighted by their counts."""
        check_width(features, 1 + len(self.centre))
        frame_counts = features[:, 0].astype(float)
        return np.append(frame_counts.sum(), frame_counts @ features[:, 1:])

    def vectors(self, statistics: np.ndarray) -> np.ndarray:
        """Return the standardised mean, (n, d), for each row of `statistics`."""
        means = statistics[:, 1:] / np.maximum(statistics[:, :1], 1)
        for name, span in self.iterate_block_slices():
            if name.endswith("/activity"):  # like counts of rare events, whose variance the square root stabilises
                means[:, span] = np.sqrt(np.maximum(means[:, span], 0))
            elif name == LOGITS:
                means[:, span] -= means[:, span].mean(axis=1, keepdims=True)
        return ((means - self.centre) / self.scales).astype(np.float32)

    def iterate_block_slices(self, start: int = 0) -> Iterator[tuple[str, slice]]:
        """Yield the name of each block, and its slice of a vector in which the first is at index `start`."""
        for name, width in self.blocks:
            yield name, slice(start, start + width)
            start += width

    def compute_part_slices(self, offset: int = 0) -> dict[str, slice]:
        """Return the slice of each layer's blocks together, and of each decoder output, in a vector from `offset`."""
        slices: dict[str, slice] = {}
        for name, span in self.iterate_block_slices(offset):
            part = name.partition("/")[0]
            slices[part] = slice(slices.get(part, span).start, span.stop)
        return slices


def check_width(features: np.ndarray, width: int) -> None:
    """Raise InputError unless `features` is a matrix of `width` columns."""
    if features.ndim != 2 or features.shape[1] != width:
        raise InputError(
            f"the features have {features.shape[-1]} columns, not {width}; "
            "compute them with the front end that the pooling was trained on"
        )


def train_pooling(
    blocks: tuple[tuple[str, int], ...], utterances: Iterable[np.ndarray], codes: tuple[str, ...] = ()
) -> Pooling:
    """Estimate the centre and scales of `blocks` from the features of `utterances`. `codes` name the logits."""
    size = sum(width for _, width in blocks)
    unscaled = Pooling(blocks, np.zeros(size), np.ones(size), codes)
    vectors = np.array([unscaled.vectors(unscaled.summarise(features)[None])[0] for features in utterances])
    if len(vectors) < 2:
        raise InputError("fewer than two training utterances have speech; check the audio")
    centre, scales = np.zeros(size), np.ones(size)
    for name, span in unscaled.iterate_block_slices():
        if name != LOGITS:
            centre[span] = vectors[:, span].mean(axis=0)
            scales[span] = np.sqrt(vectors[:, span].var(axis=0).mean()) or 1.0
    return replace(unscaled, centre=centre, scales=scales)
