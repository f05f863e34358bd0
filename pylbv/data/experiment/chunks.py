"""Split long utterances into chunks, so that few recordings give many examples with test-like durations."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, pairwise
from statistics import median

from pylbv.audio.source import Segment
from pylbv.data.experiment.datasets import DataSet

log = logging.getLogger(__name__)

_MIN_CHUNK_SECONDS = 3.0  # as in NIST's evaluations
_MIN_LONG_SECONDS, _DEFAULT_LONG_SECONDS = 7.5, 30.0  # the duration of the longest chunk; the default is NIST's
_MIN_CYCLES, _MAX_CYCLES = 30, 700  # a language's duration over that of the longest chunk
_MIN_CALIBRATION_UTTERANCES = 20  # per language


def choose_chunk_lengths(totals: Collection[float]) -> tuple[float, ...]:
    """Return the chunk lengths to cycle through, in seconds, given the `totals` of each language's audio.

    All languages use the same lengths, or duration would reveal the label. They are about 30, 10 and 3 s: shorter if
    that would give few chunks, and longer if it would give thousands.
    """
    total = median(totals)
    longest = max(min(total / _MIN_CYCLES, _DEFAULT_LONG_SECONDS), total / _MAX_CYCLES, _MIN_LONG_SECONDS)
    grid_ratio = 2 ** (1 / 4)  # so that adding a little data seldom moves every cut
    longest = _MIN_LONG_SECONDS * grid_ratio ** round(math.log(longest / _MIN_LONG_SECONDS, grid_ratio))
    return round(longest, 1), round(math.sqrt(longest * _MIN_CHUNK_SECONDS), 1), _MIN_CHUNK_SECONDS


def split_duration(seconds: float, lengths: Sequence[float]) -> list[tuple[float, float]]:
    """Return the (start, end) spans that cover `seconds`, cycling through `lengths`.

    A duration of up to twice the longest of `lengths` is not split.
    """
    edges = [0.0]
    for length in cycle(lengths) if seconds > 2 * max(lengths) else ():
        if edges[-1] + length + min(lengths) > seconds:
            break
        edges.append(edges[-1] + length)
    return list(pairwise([*edges, seconds]))


def split_into_chunks(sets: Sequence[DataSet], requested: Sequence[float]) -> list[DataSet]:
    """Chunk `sets`, whose first is the training set. `requested` lengths replace the defaults; 0 disables chunking.

    Test sets are not chunked, nor is a development set with enough utterances, since it represents the test data.
    """
    if requested and not any(requested):
        return list(sets)
    lengths = [length for length in requested if length]
    chunked = []
    for dataset in sets:
        reference = dataset if dataset.role == "dev" else sets[0]
        labels, totals = reference.directory.utt2lang, Counter[str]()
        for key in labels.keys() & reference.probe.seconds.keys():
            totals[labels[key]] += round(reference.probe.seconds[key])
        is_chunked = dataset.role != "test" and bool(dataset.directory.recordings and totals)
        if is_chunked and dataset.role == "dev":
            is_chunked = median(Counter(labels.values()).values()) < _MIN_CALIBRATION_UTTERANCES
        chunked.append(_chunk_set(dataset, lengths or choose_chunk_lengths(totals.values())) if is_chunked else dataset)
    return chunked


def _chunk_set(dataset: DataSet, lengths: Sequence[float]) -> DataSet:
    """Return `dataset` with each utterance over twice the longest of `lengths` replaced by its chunks."""
    directory, seconds = dataset.directory, dict(dataset.probe.seconds)
    long_ids = {key for key, length in seconds.items() if length > 2 * max(lengths)}
    if not long_ids:
        return dataset
    segments, source_ids = {}, {}
    for key in directory.utterances:
        original = directory.segments.get(key) or Segment(key)
        if key not in long_ids:
            segments[key], source_ids[key] = original, key
            continue
        spans = split_duration(seconds.pop(key), lengths)
        for start, end in spans:
            name = f"{key}-{round(100 * start):07d}-{round(100 * end):07d}"
            is_last = end == spans[-1][1]  # which keeps the original end, since a stated duration may be inexact
            stop = original.end if is_last else round(original.start + end, 3)
            segments[name] = original._replace(start=round(original.start + start, 3), end=stop)
            source_ids[name], seconds[name] = key, end - start
    count = len(segments) - len(directory.utterances) + len(long_ids)
    length_list = ", ".join(f"{length:g}" for length in lengths)
    log.info("%s: %d long utterances are cut into %d chunks of %s s", directory.path, len(long_ids), count, length_list)

    def copy_to_chunks(table: Mapping[str, str]) -> dict[str, str]:
        return {name: table[key] for name, key in sorted(source_ids.items()) if key in table}

    labels, speakers = copy_to_chunks(directory.utt2lang), copy_to_chunks(directory.named_speakers)
    directory = replace(directory, segments=dict(sorted(segments.items())), utt2lang=labels, speakers=speakers)
    return replace(dataset, directory=directory, probe=replace(dataset.probe, seconds=seconds))
