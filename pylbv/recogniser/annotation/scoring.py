"""Score rows in blocks. A row whose label the first encoder confirms or refutes skips the larger encoders."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from itertools import batched
from typing import Any

import numpy as np

from pylbv import __version__
from pylbv.audio.raw import RawFormat
from pylbv.audio.source import ANY_CHANNEL
from pylbv.base.threads import limit_blas_threads
from pylbv.data.readers.utterances import Utterance, partition_utterances
from pylbv.errors import InputError
from pylbv.recogniser.annotation.corpus import Task
from pylbv.recogniser.annotation.journal import BLOCK_ROWS, RowKey
from pylbv.recogniser.annotation.labels import Annotation, build_annotation
from pylbv.recogniser.identification.pipeline import identify_utterances
from pylbv.recogniser.model.effort import apply_effort
from pylbv.recogniser.model.structure import Model
from pylbv.systems.neural.cascade import Cascade
from pylbv.systems.neural.classifier import CascadeClassifier

_MAX_DEFERRAL_SECONDS = 10  # of first-stage work whose rows await the later stages, and which a kill would lose


class Scorer:
    """A model with the settings of a run."""

    def __init__(self, model: Model, priors: Mapping[str, float], channel: int | None, raw_format: str | None) -> None:
        self.model, self.priors, self.channel = model, priors, channel
        self.raw_format = RawFormat.parse(raw_format) if raw_format else None

    def compute_fingerprint(self) -> str:
        """Return a hash of all that a row's annotation depends on, besides the row."""
        import joblib

        # The backends and the fusion are trained last, but enrollment by centroids changes only the classifier.
        systems = self.model.systems.values()
        trained: list[Any] = [self.model.fusion, *(system.backend for system in systems)]
        trained += [system.classifier for system in systems if isinstance(system.classifier, CascadeClassifier)]
        settings = [len(self.model.encoders), self.model.vad, dict(self.priors), self.channel, self.raw_format]
        return joblib.hash([__version__, *map(astuple, trained), *settings])

    def annotate_tasks(self, tasks: Iterable[tuple[RowKey, Task]]) -> Iterator[tuple[RowKey, Annotation]]:
        """Yield the key and the annotation of each of `tasks`, in any order within each block of BLOCK_ROWS."""
        for block in batched(tasks, BLOCK_ROWS, strict=False):
            # In the pipeline's order of work, so that no finished row waits for an earlier one.
            (order,) = partition_utterances([self._build_utterance(task) for _, task in block], 1)
            with limit_blas_threads():
                yield from self._annotate_block([block[index] for index in order])

    def _annotate_block(self, tasks: Sequence[tuple[RowKey, Task]]) -> Iterator[tuple[RowKey, Annotation]]:
        has_later_stages = len(apply_effort(self.model, "fast").encoders) < len(self.model.encoders)
        if not (has_later_stages and any(task.label for _, task in tasks)):
            yield from self._run_model(self.model, tasks)
            return
        model = _cache_first_stage(self.model)
        deferred, deadline = [], time.monotonic() + _MAX_DEFERRAL_SECONDS
        first_results = self._run_model(apply_effort(model, "fast"), tasks)
        for (key, annotation), (_, task) in zip(first_results, tasks, strict=True):
            if annotation.is_conclusive:
                yield key, annotation
            else:
                deferred.append((key, task))
            if time.monotonic() > deadline or key == tasks[-1][0]:
                yield from self._run_model(model, deferred)
                deferred, deadline = [], time.monotonic() + _MAX_DEFERRAL_SECONDS

    def _run_model(self, model: Model, tasks: Sequence[tuple[RowKey, Task]]) -> Iterator[tuple[RowKey, Annotation]]:
        results = identify_utterances(model, [self._build_utterance(task) for _, task in tasks], self.priors)
        for (result,), (key, task) in zip(results, tasks, strict=True):
            yield key, build_annotation(result, task.label, model.languages)

    def _build_utterance(self, task: Task) -> Utterance:
        channel = task.segment.channel if task.segment and task.segment.channel != ANY_CHANNEL else self.channel
        audio = InputError(task.error) if task.error else task.source
        return Utterance(task.location, audio, task.segment, channel).with_raw_format(self.raw_format)


class _CachedStage:
    """A cascade's `stage` that keeps the features of its latest chunks, by a hash of their samples."""

    def __init__(self, stage: Any) -> None:
        self._stage = stage
        self._features: dict[bytes, list[np.ndarray]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stage, name)

    def features(self, chunks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the features of each of `chunks`, computing them only if they are not cached."""
        key = b"".join(hashlib.blake2b(np.ascontiguousarray(chunk).data).digest() for chunk in chunks)
        features = self._features.get(key) or self._stage.features(chunks)
        if len(self._features) > 2 * BLOCK_ROWS:  # long recordings have many chunks
            self._features = {}
        self._features[key] = features
        return features


def _cache_first_stage(model: Model) -> Model:
    """Return `model` with a cache on each cascade's first stage, so that a deferred row is not encoded by it twice."""
    cached: dict[str, Any] = {}
    for name, front_end in model.front_ends.items():
        if isinstance(front_end, Cascade):
            members: Any = (_CachedStage(front_end.members[0]), *front_end.members[1:])
            cached[name] = replace(front_end, members=members)
    return replace(model, front_ends=model.front_ends | cached)
