"""The stages of the pipeline that depend on the model: features, statistics, vectors and log-likelihoods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pylbv.audio.chunks import Chunk
from pylbv.audio.source import Track
from pylbv.recogniser.model.structure import CEPSTRAL, Model
from pylbv.systems.interfaces import extract_in_batches, stack_vectors

SEGMENT_SECONDS = 10  # the minimum speech in a segment, whose scores show whether a recording has several languages


@dataclass(eq=False)
class Evidence:
    """What has been computed so far for one channel of an utterance, or for a segment of it.

    A system that found no speech has no statistics and no vector. Without any, `frame_count` is 0.
    """

    channel: int = 0
    seconds: float = 0.0  # of audio
    skipped_seconds: float = 0.0  # of those, if only a sample was processed; `frame_count` is then an estimate
    frame_count: int = 0  # voiced frames
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # by system
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # by system
    log_likelihoods: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each language; zeros without speech
    is_out_of_set: bool = False  # in none of the model's languages
    segments: list[Evidence] = field(default_factory=list)
    track: Track | None = None
    error: str | None = None

    def add(self, other: Evidence) -> None:
        """Add the duration and the statistics of `other`."""
        self.seconds += other.seconds
        self.frame_count += other.frame_count
        for name, statistics in other.statistics.items():
            self.statistics[name] = self.statistics[name] + statistics if name in self.statistics else statistics


def compute_features(model: Model, chunk: Chunk) -> tuple[dict[str, np.ndarray], int]:
    """Return the features of `chunk` from each front end that `model` uses, by name, and its voiced frame count."""
    speech = {rate: chunk.select_speech(rate, model.vad) for rate in model.front_end_rates}
    front_ends, features = dict(model.active_front_ends), {}
    if front_ends.pop(CEPSTRAL, None):
        (features[CEPSTRAL],) = model.cepstral.features([speech[model.cepstral.rate]])
        frame_count = len(features[CEPSTRAL])
    else:
        frame_count = int(model.cepstral.detect_voiced_frames(speech[model.cepstral.rate]).sum())
    if frame_count:
        features |= {name: front_end.features([speech[front_end.rate]])[0] for name, front_end in front_ends.items()}
    features = {name: rows for name, rows in features.items() if len(rows)}
    return features, frame_count if features else 0


def accumulate_chunk(model: Model, chunk: Chunk, with_segments: bool = False) -> Evidence:
    """Return the statistics of `chunk` for each system of `model` and, `with_segments`, those of its segments."""
    features, frame_count = compute_features(model, chunk)
    timed = [name for name in features if getattr(model.front_ends[name], "is_timed", True)]
    segment_count = int(frame_count * model.frame_seconds / SEGMENT_SECONDS) if with_segments and timed else 0
    segment_count = min([segment_count, *(len(features[name]) for name in timed)])
    if segment_count < 2:
        statistics = _compute_statistics(model, features)
        return Evidence(chunk.channel, chunk.seconds, frame_count=frame_count, statistics=statistics)
    splits = {name: np.array_split(features.pop(name), segment_count) for name in timed}
    total = Evidence(chunk.channel, chunk.seconds, statistics=_compute_statistics(model, features))
    for index, frames in enumerate(np.array_split(np.arange(frame_count), segment_count)):
        statistics = _compute_statistics(model, {name: parts[index] for name, parts in splits.items()})
        total.segments.append(Evidence(chunk.channel, frame_count=len(frames), statistics=statistics))
        total.add(total.segments[-1])
    return total


def _compute_statistics(model: Model, features: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the statistics of each system of `model` whose front end has an entry in `features`."""
    systems = ((name, system) for name, system in model.systems.items() if system.front_end in features)
    return {name: system.extractor.summarise(features[system.front_end]) for name, system in systems}


def extract_vectors(model: Model, batch: Sequence[Evidence]) -> None:
    """Replace the statistics of each item of `batch` by its vectors."""
    for name, system in model.systems.items():
        statistics = ((item, item.statistics.pop(name)) for item in batch if name in item.statistics)
        for item, vector in extract_in_batches(system.extractor, statistics, capacity=len(batch)):
            item.vectors[name] = vector


def score_statistics(model: Model, batch: Sequence[Evidence]) -> None:
    """Replace the statistics of each item of `batch` by log-likelihoods: extractors, classifiers, backends, fusion."""
    extract_vectors(model, batch)
    frame_counts = np.array([item.frame_count for item in batch])
    outputs = {name: np.full((len(batch), len(model.fusion.languages)), np.nan) for name in model.systems}
    is_out_of_set = np.zeros(len(batch), bool)
    for name, system in model.systems.items():
        has_vector = [name in item.vectors for item in batch]
        if any(has_vector):
            vectors = stack_vectors([item.vectors.pop(name) for item in batch if name in item.vectors])
            scores = system.compute_scores(vectors)
            outputs[name][has_vector] = system.backend.log_likelihoods(scores)
            if system.out_of_set_detector:
                is_out_of_set[has_vector] |= system.out_of_set_detector.is_out_of_set(
                    vectors, scores, frame_counts[has_vector]
                )
    fused = model.pool_varieties(model.fusion.log_likelihoods(outputs, frame_counts))
    for item, log_likelihoods, is_rejected in zip(batch, fused, is_out_of_set.tolist(), strict=True):
        item.log_likelihoods, item.is_out_of_set = log_likelihoods, is_rejected


def score_copies(model: Model, items: Iterable[Evidence]) -> list[Evidence]:
    """Return scored copies of `items`, which keep their statistics."""
    copies = [replace(item, statistics=dict(item.statistics), vectors={}) for item in items]
    score_statistics(model, copies)
    return copies


def select_speech_channels(totals: Iterable[Evidence]) -> list[Evidence]:
    """Return those of `totals` that have speech, in order of channel, or the first if none has."""
    ordered = sorted(totals, key=lambda total: total.channel)
    return [total for total in ordered if total.frame_count] or ordered[:1]
