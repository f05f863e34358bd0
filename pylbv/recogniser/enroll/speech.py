"""Convert the labelled audio of an enrollment into examples like those that the model stores."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pylbv.audio.source import Segment, UnusableAudioError
from pylbv.data.experiment.chunks import split_duration
from pylbv.data.grouping.folds import sample_evenly
from pylbv.data.languages.names import find_standard_name, iterate_parent_labels, match_languages, normalise_name
from pylbv.data.languages.tags import find_synonym
from pylbv.data.languages.targets import ANCHOR, OUT_OF_SET
from pylbv.data.readers.directory import DataDirectory, from_files, read_data_directory, reject_pipes
from pylbv.data.readers.discovery import to_token
from pylbv.data.readers.manifests import is_manifest
from pylbv.data.readers.utterances import Utterance, list_directory_utterances, open_recordings
from pylbv.errors import InputError, format_truncated_list
from pylbv.recogniser.enroll.examples import NewExample
from pylbv.recogniser.enroll.speakers import merge_similar_speakers
from pylbv.recogniser.identification.pipeline import embed_utterances
from pylbv.recogniser.model.effort import enable_trained_stages
from pylbv.recogniser.model.structure import Model

log = logging.getLogger(__name__)

_MAX_SEGMENTS_PER_LANGUAGE = 300
_SEGMENT_SECONDS_RANGE = 2, 10


def extract_examples(model: Model, paths: Sequence[Path], language: str | None, allow_pipes: bool) -> list[NewExample]:
    """Read the labelled audio at `paths`, cut it into segments and extract their vectors with `model`.

    Segments have about the length of the model's examples, so one long recording gives many. `language` overrides the
    labels. Pipes in a data directory are rejected unless `allow_pipes`.
    """
    stored = next(iter(model.systems.values())).examples
    typical_seconds = 1.5 * np.median(stored.frames) * model.frame_seconds if stored else np.inf  # including pauses
    seconds = float(np.clip(typical_seconds, *_SEGMENT_SECONDS_RANGE))
    segments: dict[str, Utterance] = {}
    labels: dict[str, str] = {}
    speakers: dict[str, str] = {}
    languages: set[str] = set()
    named_speakers: set[str] = set()
    for number, path in enumerate(sorted(set(paths))):
        directory = _read_labelled_data(path, language, model)
        if not allow_pipes:
            reject_pipes(directory)
        languages |= set(directory.utt2lang.values())
        named_speakers.update(speaker for key, speaker in directory.speakers.items() if speaker != key)
        for index, segment in enumerate(_cut_into_segments(directory, seconds)):
            key = f"{number} {segment.name} {index:09}"
            segments[key], labels[key] = segment, directory.utt2lang[segment.name]
            speakers[key] = directory.speakers.get(segment.name) or str(segment.audio)

    keys = sample_evenly(labels, _MAX_SEGMENTS_PER_LANGUAGE)
    speaker_indices = np.unique([speakers[key] for key in keys], return_inverse=True)[1].tolist()
    embeddings = embed_utterances(enable_trained_stages(model), [segments[key] for key in keys])
    for error in dict.fromkeys(embedding.error for embedding in embeddings if embedding.error):
        log.warning("left out: %s", error)
    examples = [
        NewExample(labels[key], speaker, embedding.frame_count, embedding.vectors)
        for key, speaker, embedding in zip(keys, speaker_indices, embeddings, strict=True)
        if len(embedding.vectors) == len(model.systems)
    ]
    total_counts, usable_counts = Counter(labels.values()), Counter(example.target for example in examples)
    for name in sorted(languages):
        log.info("%s: using %d of %d segments", name, usable_counts[name], total_counts[name])
        if not usable_counts[name]:
            raise InputError(f"none of the audio of {name} has readable speech; check its files")
    unnamed = {index for key, index in zip(keys, speaker_indices, strict=True) if speakers[key] not in named_speakers}
    return merge_similar_speakers(model, examples, unnamed)


def _read_labelled_data(path: Path, language: str | None, model: Model) -> DataDirectory:
    """Read the file or data set at `path`, and map its labels, or `language` if given, to targets of `model`."""
    directory = from_files([path]) if path.is_file() and not is_manifest(path) else read_data_directory(path)
    labels = directory.utt2lang if language is None else dict.fromkeys(directory.utterances, to_token(language))
    unlabelled = [key for key in directory.utterances if labels.get(key, ANCHOR) == ANCHOR]
    if unlabelled:
        raise InputError(
            f"{path}: no language for {format_truncated_list(unlabelled)}; "
            "name it with --language, put each language's files in a "
            "subdirectory of its name, or complete utt2lang"
        )
    if language is None and directory.is_scanned:
        _warn_of_speaker_directories(path, set(labels.values()))
    targets = {
        label: _resolve_target(path, label, model, is_explicit=language is not None) for label in set(labels.values())
    }
    return replace(directory, utt2lang={key: targets[label] for key, label in labels.items()})


def _warn_of_speaker_directories(path: Path, subdirectories: set[str]) -> None:
    """Warn if `path` is named after a language and none of its `subdirectories` is: they are dialects or speakers."""
    if find_standard_name(path.name) and not any(map(find_standard_name, subdirectories)):
        message = "%s: the subdirectories %s are taken as languages; if they are speakers, add --language %s"
        log.warning(message, path, format_truncated_list(sorted(subdirectories), 3), path.name)


def _resolve_target(path: Path, label: str, model: Model, is_explicit: bool) -> str:
    """Return the name that `model` has for `label`, or `label` itself for a new language.

    A dialect of one of its languages raises InputError, naming `path`, unless `is_explicit` (given by --language).
    """
    known = match_languages([label], model.languages)
    if known or is_explicit:
        return known.get(label) or find_synonym(label, model.languages) or label
    mapped = {
        normalise_name(name): target
        for name, target in model.target_map
        if target in model.languages and target != OUT_OF_SET
    }
    languages = [name for name in model.languages if name != OUT_OF_SET]
    for name in iterate_parent_labels(label):
        if normalise_name(name) in mapped:
            return mapped[normalise_name(name)]
        match = match_languages([name], languages).get(name) or find_synonym(name, languages)
        if match and name == label:
            return match
        if match:
            raise InputError(
                f"{path}: {label} is part of the model's language {match}; enroll that speech alone, "
                f"with --language {match} to add to it, or --language {label} to tell them apart"
            )
    return label


def _cut_into_segments(directory: DataDirectory, seconds: float) -> Iterator[Utterance]:
    """Yield the utterances of `directory` in segments of about `seconds`, and warn of those that are unreadable."""
    for utterance, recording in open_recordings(list_directory_utterances(directory)):
        span = utterance.segment or Segment(utterance.name)
        try:
            end = span.resolve_end(recording.duration, recording.channels)
        except UnusableAudioError as error:
            log.warning("left out: %s", error)
            continue
        for start, stop in span.start + np.array(split_duration(end - span.start, [seconds])):
            yield utterance._replace(segment=span._replace(start=float(start), end=float(stop)))
