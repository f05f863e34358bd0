"""Speaker groups: the utterances that must be in one fold for held-out scores to be unbiased."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pylbv.audio.source import END_OF_RECORDING, Segment
from pylbv.data.experiment.datasets import DataSet, select_sets
from pylbv.data.grouping.duplicates import DisjointSets, merge_duplicates, warn_of_duplicates, warn_of_leaks
from pylbv.data.grouping.fingerprints import AudioSpan, FingerprintCache
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)

_MIN_RECORDINGS = 5  # per language; with fewer, each may contain many speakers
_PREFERRED_START_SECONDS = 30.0  # jingles and ringing tones are similar, whoever speaks after them
_MIN_OVERLAP_SECONDS = 2.0  # a shorter overlap is simultaneous speech
_MIN_EFFECTIVE_SPEAKERS = 2.5

type VoiceSamples = dict[str, tuple[AudioSpan, str]]  # a span to fingerprint and its language, by unnamed speaker


def assign_speaker_groups(sets: Sequence[DataSet], cache: FingerprintCache) -> None:
    """Fill `speaker_groups` and `training_overlap` of `sets`, and warn of duplicates, leaks and too few speakers."""
    training_sets = select_sets(sets, "train", "background", "dev")
    samples: VoiceSamples = {}
    for dataset in training_sets:
        samples |= _assign_initial_speakers(dataset)
    merge_duplicates(sets, cache, {span for span, _ in samples.values()})
    for dataset in training_sets:
        warn_of_leaks(dataset, select_sets(sets, "test"))
        warn_of_duplicates(dataset)

    groups = DisjointSets[str]()
    for pair in (*_pair_by_overlap(training_sets), *_pair_by_voice(samples, cache)):
        groups.merge_sets(*sorted(map(groups.find_root, pair)))  # so that a group has the name of its first speaker
    for dataset in training_sets:
        dataset.speaker_groups = {key: groups.find_root(speaker) for key, speaker in dataset.speaker_groups.items()}
    _warn_of_few_speakers(training_sets, is_by_voice=bool(samples))

    pool = select_sets(sets, "train", "background")
    trained = {dataset.speaker_groups[key] for dataset in pool for key in dataset.directory.utt2lang}
    for dataset in select_sets(sets, "dev"):
        dataset.training_overlap = {key: group for key, group in dataset.speaker_groups.items() if group in trained}
        if dataset.training_overlap:
            log.info(
                "%s: %d of %d utterances are copies of training speech, or have its speakers or similar voices; "
                "they are scored by classifiers that were trained without those",
                *(dataset.directory.path, len(dataset.training_overlap), len(dataset.directory.utterances)),
            )


def _assign_initial_speakers(dataset: DataSet) -> VoiceSamples:
    """Fill `speaker_groups` of `dataset` before any are merged, and return the samples by which to cluster them.

    An unnamed speaker is the recording or, in a language with few recordings, the utterance itself.
    """
    directory, labels = dataset.directory, dataset.directory.utt2lang
    dataset.speaker_groups = speakers = dict(directory.named_speakers)
    recording_ids = {key: directory.get_recording_id(key) for key in directory.utterances if key not in speakers}
    counts = Counter(label for label, _ in {(labels.get(key), name) for key, name in recording_ids.items()})
    is_background, spans = dataset.role == "background", {}
    for key, name in recording_ids.items():
        source, seconds = directory.recordings.get(name), dataset.probe.seconds.get(key)
        is_scored = key in labels and (not is_background or dataset.development)
        if is_scored and source and not source.is_pipe and seconds is not None:
            spans[key] = AudioSpan.from_utterance_start(source, directory.segments.get(key), seconds)
        is_own_speaker = key in spans and not is_background and counts[labels[key]] < _MIN_RECORDINGS
        speakers[key] = dataset.prefix + (key if is_own_speaker else name)
    best_last = sorted(spans, key=lambda key: -abs(spans[key].segment.start - _PREFERRED_START_SECONDS))
    return {speakers[key]: (spans[key], labels[key]) for key in best_last}


def _pair_by_voice(samples: VoiceSamples, cache: FingerprintCache) -> Iterator[tuple[str, str]]:
    """Yield the pairs of speakers whose `samples` are in one voice cluster.

    A silent chunk is paired with another of its recording, or it would count as a speaker.
    """
    fingerprints = cache.compute_fingerprints(span for span, _ in samples.values())
    names = sorted(name for name, (span, _) in samples.items() if span in fingerprints)
    if not names:
        return
    import numpy as np

    from pylbv.data.grouping.voice_clusters import cluster_voices

    voiceprints = np.array([fingerprints[samples[name][0]].voiceprint for name in names])
    for name, first in zip(names, cluster_voices(voiceprints, [samples[name][1] for name in names]), strict=True):
        yield name, names[first]
    audible = {samples[name][0].source: name for name in names}
    for name, (span, _) in samples.items():
        if span not in fingerprints:
            yield name, audible.get(span.source, name)


def _pair_by_overlap(sets: Sequence[DataSet]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of speakers whose utterances in `sets` overlap in the same audio."""
    spans = defaultdict(list)
    for dataset in sets:
        for key, speaker in dataset.speaker_groups.items():
            name, segment = dataset.directory.locate_utterance(key)
            if name in dataset.probe.content_ids:
                _, start, end, channel = segment or Segment(name)
                end = math.inf if end == END_OF_RECORDING else end
                spans[dataset.probe.content_ids[name], max(channel, 0)].append((start, end, speaker))
    for group in spans.values():
        max_end, last_speaker = 0.0, ""
        for start, end, speaker in sorted(group):
            if max_end >= min(end, start + _MIN_OVERLAP_SECONDS):
                yield speaker, last_speaker
            if end > max_end:
                max_end, last_speaker = end, speaker


def _warn_of_few_speakers(sets: Sequence[DataSet], is_by_voice: bool) -> None:
    """Warn of the languages with few speakers in the development data of `sets`, or else in the training set."""
    remedy = "add speech from more people: ten speakers a language with a minute each do more than hours from one"
    if is_by_voice:
        remedy += ". If the estimate is too low, name the speakers in utt2spk, or by language/speaker/file paths"
    development = _find_few_speaker_languages((dataset.development, dataset.speaker_groups) for dataset in sets)
    training = _find_few_speaker_languages([(sets[0].directory.utt2lang, sets[0].speaker_groups)])
    if development:
        log.warning(
            "With only one or two speakers of %s, the data cannot show how the model does on other voices, "
            "so its probabilities will be cautious; %s",
            *(format_truncated_list(development), remedy),
        )
    elif training:
        log.warning(
            "%s has only one or two speakers of %s, so the model may learn their voices and not the language; %s",
            *(sets[0].directory.path, format_truncated_list(training), remedy),
        )


def _find_few_speaker_languages(tables: Iterable[tuple[Mapping[str, str], Mapping[str, str]]]) -> list[str]:
    """Return the languages with a low effective speaker count in `tables`, which are pairs of utt2lang and utt2spk."""
    counts = Counter((label, speakers[key]) for labels, speakers in tables for key, label in labels.items())
    sizes = defaultdict(list)
    for (language, _), size in counts.items():
        sizes[language].append(size)
    effective_counts = {language: sum(map(math.sqrt, part)) ** 2 / sum(part) for language, part in sizes.items()}
    return sorted(language for language, count in effective_counts.items() if count < _MIN_EFFECTIVE_SPEAKERS)
