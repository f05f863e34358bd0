"""Several encoders as one system, cheapest first. A later stage runs only on what the earlier ones leave uncertain.

Their rows of features are concatenated, and so are their vectors. Where an encoder has not run, its features are zeros
and its part of the vector is NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from pylbv.systems.neural.encoder import Encoder, open_encoder
from pylbv.systems.neural.front_end import PooledStates
from pylbv.systems.neural.options import Device, NeuralOptions
from pylbv.systems.neural.pooling import Pooling, check_width, train_pooling
from pylbv.systems.neural.windows import SAMPLE_RATE


@dataclass(frozen=True, eq=False)
class Cascade:
    """The front end. It runs every stage, until `with_early_exit` gives it a test of uncertainty."""

    members: tuple[PooledStates, ...]
    # With an early exit, the number of stages that always run, and that may run. None is all.
    min_stages: int | None = field(default=1, metadata={"stored_as": "least"})
    max_stages: int | None = field(default=None, metadata={"stored_as": "most"})
    uncertainty_tests: tuple[Callable[[np.ndarray], bool], ...] = field(default=(), metadata={"stored_as": None})
    rate: ClassVar[int] = SAMPLE_RATE

    @property
    def encoders(self) -> list[Encoder]:
        """Those that may run."""
        return [member.encoder for member in self.members[: self.max_stages]]

    def relocate_weights(self, directory: Path) -> Cascade:
        """Return this cascade with its encoders' weights in `directory`."""
        return replace(self, members=tuple(member.relocate_weights(directory) for member in self.members))

    def with_device(self, device: Device) -> Cascade:
        """Return this cascade with its encoders on `device`."""
        return replace(self, members=tuple(member.with_device(device) for member in self.members))

    def with_stage_range(self, min_stages: int | None, max_stages: int | None) -> Cascade:
        """Return this cascade set to run from `min_stages` to `max_stages` of its stages."""
        return replace(self, min_stages=min_stages, max_stages=max_stages)

    def with_early_exit(self, is_uncertain: Callable[[np.ndarray], bool]) -> Cascade:
        """Return this cascade, running a further stage only if a chunk's features so far also pass `is_uncertain`."""
        return replace(self, uncertainty_tests=(is_uncertain, *self.uncertainty_tests))

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the features of each of `chunks`, with zeros for the stages that did not run."""
        edges = np.cumsum([member.width for member in self.members])
        features = [np.pad(rows, ((0, 0), (0, edges[-1] - edges[0]))) for rows in self.members[0].features(chunks)]
        active = [index for index, rows in enumerate(features) if len(rows)]
        for stage, member in enumerate(self.members[1 : self.max_stages], 1):
            if self.min_stages and stage >= self.min_stages:
                active = [index for index in active if all(test(features[index]) for test in self.uncertainty_tests)]
            if not active:
                break
            for index, rows in zip(active, member.features([chunks[index] for index in active]), strict=True):
                features[index][:, edges[stage - 1] : edges[stage]] = rows
        return features


@dataclass(frozen=True, eq=False)
class CascadePooling:
    """The extractor: one pooling for each stage."""

    members: tuple[Pooling, ...]

    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return the concatenated statistics of each stage's columns of `features`."""
        check_width(features, sum(1 + len(member.centre) for member in self.members))
        return np.hstack([member.summarise(columns) for member, columns in self._split_columns(features)])

    def vectors(self, statistics: np.ndarray) -> np.ndarray:
        """Return a vector for each row of `statistics`, with NaN for the stages that did not run."""
        stages = self._split_columns(statistics)
        parts = [np.where(columns[:, :1], member.vectors(columns), np.nan) for member, columns in stages]
        return np.hstack(parts, dtype=np.float32)

    def _split_columns(self, rows: np.ndarray) -> list[tuple[Pooling, np.ndarray]]:
        """Return each member with its columns of `rows`."""
        edges = np.cumsum([1 + len(member.centre) for member in self.members])
        return list(zip(self.members, np.hsplit(rows, edges[:-1]), strict=True))


def list_encoder_spans(extractor: object) -> list[tuple[Pooling, dict[str, slice]]]:
    """Return each encoder's pooling in `extractor`, if it has any, with the slices of its parts in the whole vector."""
    stages, offset = [], 0
    for member in extractor.members if isinstance(extractor, CascadePooling) else [extractor]:
        if isinstance(member, Pooling):
            stages.append((member, member.compute_part_slices(offset)))
            offset += len(member.centre)
    return stages


def open_front_end(options: NeuralOptions) -> PooledStates | Cascade:
    """Return the front end of the encoders that `options` name: a cascade if there are several."""
    first, *later = (PooledStates.from_encoder(open_encoder(options, index)) for index in range(len(options.encoders)))
    return Cascade((first, *later)) if later else first


def train_extractor(front_end: PooledStates | Cascade, utterances: Sequence[np.ndarray]) -> Pooling | CascadePooling:
    """Train the pooling of each encoder of `front_end` on the features of `utterances`."""
    if isinstance(front_end, PooledStates):
        return train_pooling(front_end.blocks, utterances, front_end.encoder.codes)
    poolings, start = [], 0
    for member in front_end.members:
        features = [rows[:, start : start + member.width] for rows in utterances]
        poolings.append(train_pooling(member.blocks, features, member.encoder.codes))
        start += member.width
    return CascadePooling(tuple(poolings))
