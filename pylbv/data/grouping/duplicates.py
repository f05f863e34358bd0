"""Detect duplicate recordings: links, files with equal bytes, and transcoded files."""

import logging
import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from pylbv.audio.source import Source
from pylbv.data.experiment.datasets import DataSet
from pylbv.data.experiment.file_tracking import SPECIAL_FILE
from pylbv.data.grouping.fingerprints import AudioSpan, FingerprintCache
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)

_PADDING_SECONDS = 0.1  # that a codec may add
_MIN_CONTOUR_COSINE = 0.88  # among 2,400 distinct clips, no pair exceeded 0.81
_BLOCK_SIZE = 256  # recordings that are compared with their neighbours in duration at once


class DisjointSets[Item: Hashable]:
    """A union-find structure: disjoint sets, each represented by one of its members."""

    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def find_root(self, item: Item) -> Item:
        """Return the representative of the set that contains `item`."""
        while self._parents.get(item, item) != item:
            parent = self._parents[item]
            self._parents[item] = self._parents.get(parent, parent)  # path splitting
            item = parent
        return item

    def merge_sets(self, first: Item, *others: Item) -> None:
        """Merge the sets of `others` into that of `first`, which keeps its representative."""
        root = self.find_root(first)
        for other in others:
            self._parents[self.find_root(other)] = root


def merge_duplicates(sets: Sequence[DataSet], cache: FingerprintCache, fingerprinted: Collection[AudioSpan]) -> None:
    """Give the duplicate recordings of `sets` one value in `probe.content_ids`, as links already have.

    Bytes are read only if file sizes are equal, and audio only if a file in another format has the same duration
    or the span is `fingerprinted` anyway.
    """
    content_ids, seconds, sizes = {}, {}, {}  # by source
    for dataset in sets:
        for name, source in dataset.directory.recordings.items():
            header = dataset.probe.headers.get(str(source))
            if header and not header.error and header.signature != SPECIAL_FILE:
                content_ids[source], seconds[source] = dataset.probe.content_ids[name], header.seconds
                sizes[source] = int(header.signature.split()[0])

    groups = _split_groups([list(sizes)], lambda source: (sizes[source], source.offset))
    groups = _split_groups(groups, lambda source: cache.compute_checksum(source.path, is_whole=False))
    groups = _split_groups(groups, lambda source: cache.compute_checksum(source.path, is_whole=True))
    candidates = _find_transcoding_candidates(seconds, sizes)
    sources = seconds.keys() & {*candidates, *(span.source for span in fingerprinted)}
    spans = (AudioSpan.from_utterance_start(source, None, seconds[source]) for source in sources)
    compared = [span for span in spans if span.source in candidates or span in fingerprinted]
    duplicates = DisjointSets[Hashable]()
    for group in (*groups, *_match_fingerprints(compared, seconds, cache)):
        duplicates.merge_sets(*(content_ids[source] for source in group))
    for probe in (dataset.probe for dataset in sets):
        probe.content_ids = {name: duplicates.find_root(content_id) for name, content_id in probe.content_ids.items()}


def _split_groups(groups: Iterable[list[Source]], key: Callable[[Source], Hashable]) -> list[list[Source]]:
    """Split each of `groups` by `key`, and return the parts that have several members."""
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for source in group:
            parts[number, key(source)].append(source)
    return [part for part in parts.values() if len(part) > 1]


def _find_transcoding_candidates(seconds: Mapping[Source, float], sizes: Mapping[Source, int]) -> set[Source]:
    """Return the sources whose duration in `seconds` matches that of a file in another format."""
    formats: dict[tuple[str, int], list[Source]] = defaultdict(list)
    for source, duration in seconds.items():
        suffix = os.path.splitext(source.path)[1].lower()  # noqa: PTH122 (a Path for each of many files is slow)
        formats[suffix, round(sizes[source] / max(duration, 1) / 4000) if suffix == ".wav" else 0].append(source)
    found = set()
    for sources in formats.values() if len(formats) > 1 else ():
        durations = sorted(seconds[source] for others in formats.values() if others is not sources for source in others)
        for source in sources:
            first = bisect_left(durations, seconds[source] - _PADDING_SECONDS)
            if first < bisect_right(durations, seconds[source] + _PADDING_SECONDS):
                found.add(source)
    return found


def _match_fingerprints(
    spans: Iterable[AudioSpan], seconds: Mapping[Source, float], cache: FingerprintCache
) -> Iterator[list[Source]]:
    """Yield the pairs of sources that have matching durations in `seconds`, and matching fingerprints of `spans`."""
    fingerprints = cache.compute_fingerprints(spans)
    if not fingerprints:
        return
    import numpy as np

    spans = sorted(fingerprints, key=lambda span: (seconds[span.source], str(span.source)))
    durations = np.array([seconds[span.source] for span in spans])
    contours = np.array([fingerprints[span].contour for span in spans])
    for start in range(0, len(spans), _BLOCK_SIZE):
        stop = np.searchsorted(durations, durations[start : start + _BLOCK_SIZE][-1] + _PADDING_SECONDS, "right")
        cosines = contours[start : start + _BLOCK_SIZE] @ contours[start:stop].T
        for first, second in start + np.argwhere(cosines > _MIN_CONTOUR_COSINE):
            if first < second and durations[second] - durations[first] <= _PADDING_SECONDS:
                yield [spans[first].source, spans[second].source]


def warn_of_duplicates(dataset: DataSet) -> None:
    """Warn of duplicates within `dataset`. Overlap of development and training data is reported by speaker."""
    channels = {segment.recording: segment.channel for segment in dataset.directory.segments.values()}
    names = defaultdict(list)
    for name, content_id in dataset.probe.content_ids.items():
        names[content_id, channels.get(name)].append(name)  # each channel of a call may have a line in wav.scp
    duplicates = [" = ".join(group) for group in names.values() if len(group) > 1]
    if duplicates:
        log.warning(
            "%s has %d recordings more than once (%s); copies share a fold, but add nothing, so check that they "
            "have one language, and better remove them",
            *(dataset.directory.path, len(duplicates), format_truncated_list(duplicates, 3)),
        )


def warn_of_leaks(training_set: DataSet, test_sets: Sequence[DataSet]) -> None:
    """Warn of the speakers and recordings that `test_sets` have in common with `training_set`."""
    speakers, content_ids = set(training_set.directory.speakers.values()), set(training_set.probe.content_ids.values())
    for test in test_sets:
        recordings = {name for name, content_id in test.probe.content_ids.items() if content_id in content_ids}
        shared_speakers = speakers.intersection(test.directory.speakers.values())
        for kind, names in {"speakers": shared_speakers, "recordings": recordings}.items():
            if names:
                log.warning(
                    "%s shares %s with %s (%s), so its results will be too good; see utils/split_by_speaker.py",
                    *(test.directory.path, kind, training_set.directory.path, format_truncated_list(sorted(names))),
                )
