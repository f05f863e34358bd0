"""Encode the views of the corpora's clips, and keep the encoders' outputs on disk."""

import hashlib
import json
import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egs.world import views
from egs.world.prepare import convert_to_iso_639_3
from pylbv.audio.chunks import cut_chunks, select_first_speech_channel
from pylbv.audio.source import UnusableAudioError
from pylbv.audio.speech import VAD_RATE
from pylbv.data.readers.directory import DataDirectory, read_data_directory
from pylbv.data.readers.utterances import Utterance, list_directory_utterances, read_channels
from pylbv.errors import InputError, format_truncated_list
from pylbv.kaldi.archives import ArchiveWriter, read_archive
from pylbv.systems.neural.front_end import PooledStates
from pylbv.systems.neural.windows import SAMPLE_RATE

log = logging.getLogger("pylbv.world")

_CLIPS_PER_ARCHIVE = 100


class Corpus(NamedTuple):
    name: str
    directory: DataDirectory
    languages: dict[str, str]  # each clip's ISO 639-3 code
    is_training: bool


class Example(NamedTuple):
    """A view of a clip."""

    corpus: str
    key: str  # CLIP/KIND/CROP_SECONDS
    kind: str
    crop_seconds: float
    language: str
    speaker: str
    is_training: bool


def read_corpus(path: Path, is_training: bool) -> Corpus:
    """Read the data directory `path`, and raise InputError unless each clip's label is a language code."""
    directory = read_data_directory(path)
    unlabelled = [clip for clip in directory.utterances if clip not in directory.utt2lang]
    if unlabelled:
        raise InputError(f"{path} has no language for {format_truncated_list(unlabelled)}; add it to utt2lang")
    try:
        languages = {clip: convert_to_iso_639_3(label) for clip, label in directory.utt2lang.items()}
    except InputError as error:
        raise InputError(f"{path}/utt2lang: {error}") from None
    return Corpus(path.absolute().name, directory, languages, is_training)


def encode_corpus(
    corpus: Corpus, front_ends: Sequence[PooledStates], cache: Path, requested: Sequence[Example] | None = None
) -> Iterator[tuple[Example, np.ndarray]]:
    """Yield each view of `corpus`, with the features of `front_ends` side by side: a row for each window.

    `cache` keeps them in archives that are named after all their inputs. `requested` selects some of the views.
    """
    utterances = list_directory_utterances(corpus.directory)
    jobs: list[tuple[Sequence[Utterance], list[str]]]  # clips, and the keys of their views if not all are needed
    if requested is None:
        jobs = [(batch, []) for batch in batched(utterances, _CLIPS_PER_ARCHIVE, strict=False)]
    else:  # an archive each, so that another selection reuses them
        by_name = {utterance.name: utterance for utterance in utterances}
        jobs = [((by_name[example.key.rsplit("/", 2)[0]],), [example.key]) for example in requested]
    cache.mkdir(parents=True, exist_ok=True)
    for batch, keys in jobs:
        path = cache / f"{corpus.name}.{_hash_inputs(batch, corpus.is_training, keys, front_ends)}.ark"
        if not path.exists():
            log.info("Encoding %d clips of %s, from %s", len(batch), corpus.name, batch[0].name)
            _encode_views(path, batch, corpus.is_training, keys, front_ends)
        for key, features in read_archive(f"ark:{path}"):
            clip, kind, crop_seconds = key.rsplit("/", 2)
            language, speaker = corpus.languages[clip], corpus.directory.utt2spk[clip]
            yield Example(corpus.name, key, kind, float(crop_seconds), language, speaker, corpus.is_training), features


def _hash_inputs(
    clips: Sequence[Utterance], is_training: bool, keys: Sequence[str], front_ends: Sequence[PooledStates]
) -> str:
    """Return a hash of these arguments of `_encode_views`. It is of plain values, so it outlasts a class's fields."""
    inputs: list = [[f"{clip.name} {clip.audio} {clip.segment}" for clip in clips], is_training, keys]
    for front_end in front_ends:
        encoder = front_end.encoder
        inputs += [encoder.weights.checksum, encoder.precision, encoder.subsampling_layer, front_end.blocks]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]


def _encode_views(
    path: Path, clips: Sequence[Utterance], is_training: bool, keys: Collection[str], front_ends: Sequence[PooledStates]
) -> None:
    """Write the features from `front_ends` of each view of `clips` to the archive `path`; with `keys`, only those."""
    signals = {
        f"{name}/{view.kind}/{view.crop_seconds:g}": view.samples
        for name, speech in _read_speech(clips)
        for view in views.draw_views(speech, name, is_training)
    }
    signals = {key: samples for key, samples in signals.items() if not keys or key in keys}
    outputs = [front_end.features(list(signals.values())) for front_end in front_ends]
    with ArchiveWriter(f"ark:{path}") as writer:
        for key, *parts in zip(signals, *outputs, strict=True):
            if len(parts[0]):
                writer.write(key, np.hstack(parts))


def _read_speech(utterances: Sequence[Utterance]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the detected speech of each of `utterances` that has any, as in the finished model."""
    rates = VAD_RATE, SAMPLE_RATE
    for utterance, blocks in read_channels(utterances, rates):
        try:
            chunks = select_first_speech_channel(cut_chunks(blocks, rates, VAD_RATE))
            speech = np.concatenate([chunk.select_speech(SAMPLE_RATE, "learned") for chunk in chunks])
        except UnusableAudioError as error:
            log.warning("%s is skipped: %s", utterance.name, error)
            continue
        if len(speech):
            yield utterance.name, speech
        else:
            log.info("%s is skipped: it has no speech", utterance.name)
