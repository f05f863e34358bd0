"""Compute features for every utterance of a data directory, or record why it was skipped."""

import logging
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from pylbv.audio.chunks import Chunk, cut_chunks, log_fallback_channels, select_first_speech_channel
from pylbv.audio.options import Vad
from pylbv.audio.source import UnusableAudioError
from pylbv.audio.speech import VAD_RATE
from pylbv.base.progress import track_progress
from pylbv.base.shards import Shard
from pylbv.base.tables import write_table
from pylbv.data.experiment.augmentation import format_augmented_id, list_perturbations
from pylbv.data.experiment.skipped import NO_SPEECH
from pylbv.data.readers.directory import DataDirectory
from pylbv.data.readers.utterances import list_directory_utterances, list_utterance_ids, read_channels
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, ArchiveWriter
from pylbv.systems.features.front_end import CepstralFrontEnd, FrontEnd

log = logging.getLogger(__name__)

_BATCH_SECONDS = 120  # of audio for one call of a front end, so that an encoder has windows for every core

type FeatureTasks = Iterable[tuple[str, Callable[[], np.ndarray]]]  # ids with functions that return the features
type UtteranceArray = tuple[str, np.ndarray | UnusableAudioError]
type UtteranceChunk = tuple[str, Chunk | UnusableAudioError]


def compute_audio_features(
    directory: DataDirectory, front_end: FrontEnd, vad: Vad, shard: Shard, augmentations: Collection[str] = ()
) -> FeatureTasks:
    """Yield the features of each utterance in a `shard` of `directory`, or of its copies under `augmentations`."""
    chunks = _read_chunks(directory, front_end.rate, shard)
    if augmentations:
        chunks = _augment_chunks(chunks, augmentations, front_end.rate)
    for key, results in groupby(_compute_in_batches(chunks, front_end, vad), itemgetter(0)):
        yield key, partial(_concatenate_parts, [part for _, part in results])


def _concatenate_parts(parts: list[Any]) -> np.ndarray:
    """Concatenate the features of an utterance's chunks, or raise the error that ends `parts`."""
    if isinstance(parts[-1], UnusableAudioError):
        raise parts[-1]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _read_chunks(directory: DataDirectory, sample_rate: int, shard: Shard) -> Iterator[UtteranceChunk]:
    """Yield each utterance's chunks as `identify_utterances` reads them. An error ends only its utterance."""
    utterances, rates = list_directory_utterances(directory, shard), {sample_rate, VAD_RATE}
    fallback_channels = {}
    for utterance, blocks in track_progress(read_channels(utterances, rates), len(utterances)):
        try:
            for chunk in select_first_speech_channel(cut_chunks(blocks, rates, VAD_RATE)):
                if chunk.channel and utterance.channel is None:
                    fallback_channels[utterance.name] = chunk.channel
                yield utterance.name, chunk
        except UnusableAudioError as error:
            yield utterance.name, error
    log_fallback_channels(fallback_channels)


def _augment_chunks(
    chunks: Iterable[UtteranceChunk], kinds: Collection[str], sample_rate: int
) -> Iterator[UtteranceChunk]:
    """Yield a copy of each utterance's first chunk, at `sample_rate`, for each perturbation in `kinds`."""
    from pylbv.audio.augmentation import augment_samples

    for key, utterance_chunks in groupby(chunks, itemgetter(0)):
        _, chunk = next(utterance_chunks)
        if isinstance(chunk, Chunk):  # an unreadable source is reported with its set
            for perturbation in list_perturbations(kinds):
                name = format_augmented_id(key, perturbation)
                seed = zlib.crc32(name.encode())
                samples = augment_samples(chunk.samples[sample_rate], sample_rate, perturbation, seed=seed)
                yield name, Chunk(chunk.channel, {sample_rate: samples}, vad_rate=sample_rate)


def _compute_in_batches(chunks: Iterator[UtteranceChunk], front_end: FrontEnd, vad: Vad) -> Iterator[UtteranceArray]:
    """Yield the features of each of `chunks`, passing errors through in order."""
    while True:
        batch: list[UtteranceArray] = []
        seconds = 0.0
        for key, chunk in chunks:
            batch.append((key, chunk.select_speech(front_end.rate, vad) if isinstance(chunk, Chunk) else chunk))
            seconds += chunk.seconds if isinstance(chunk, Chunk) else 0
            if seconds >= _BATCH_SECONDS:
                break
        if not batch:
            return
        features = iter(front_end.features([speech for _, speech in batch if isinstance(speech, np.ndarray)]))
        yield from ((key, next(features) if isinstance(speech, np.ndarray) else speech) for key, speech in batch)


def read_archive_features(directory: DataDirectory, front_end: CepstralFrontEnd | None, shard: Shard) -> FeatureTasks:
    """Yield features from the feats.scp and any vad.scp of `directory`: raw cepstra for `front_end`, or final ones."""
    matrices = Archive(f"scp:{directory.path / 'feats.scp'}")
    decisions = Archive(f"scp:{directory.path / 'vad.scp'}") if directory.vad else None

    def read_features(utterance: str) -> np.ndarray:
        matrix = matrices[utterance].astype(np.float32, copy=False)
        if not matrix.size:
            return matrix
        if matrix.ndim != 2 or not np.isfinite(matrix).all():
            raise InputError(
                f"{directory.get_location(utterance)}: not a matrix of finite numbers; recompute the features"
            )
        voiced = decisions[utterance].reshape(-1) > 0.5 if decisions else None
        if voiced is not None and len(voiced) != len(matrix):
            if not front_end and voiced.sum() == len(matrix):  # the unvoiced frames are already gone
                return matrix
            raise InputError(
                f"{directory.get_location(utterance, 'vad.scp')}: {len(voiced)} decisions for {len(matrix)} frames; "
                "compute the VAD from these features"
            )
        if front_end:
            return front_end.from_cepstra(matrix, voiced)
        return matrix if voiced is None else matrix[voiced]

    utterances = track_progress(list_utterance_ids(directory, shard))
    return ((utterance, partial(read_features, utterance)) for utterance in utterances)


def write_features(tasks: FeatureTasks, wspecifier: str, utt2num_frames: Path | None, skipped: Path | None) -> None:
    """Write the results of `tasks` to `wspecifier`. Without a `skipped` table, unreadable audio is an error."""
    frame_counts: dict[str, int] = {}
    reasons: dict[str, str] = {}
    with ArchiveWriter(wspecifier) as writer:
        for utterance, compute_features in tasks:
            try:
                features = compute_features()
            except UnusableAudioError as error:
                if not skipped:
                    raise InputError(f"{utterance}: {error}") from None
                reasons[utterance] = "unreadable: " + " ".join(str(error).split())
                continue
            if features.size:
                writer.write(utterance, features)
                frame_counts[utterance] = len(features)
            else:
                reasons[utterance] = f"{NO_SPEECH}: it is silent, too short, or only other sounds"
    for utterance, reason in reasons.items():
        log.log(logging.INFO if skipped else logging.WARNING, "%s: %s", utterance, reason)
    row_count = sum(frame_counts.values())
    log.info("Wrote %d rows for %d utterances, and skipped %d", row_count, len(frame_counts), len(reasons))
    if utt2num_frames:
        write_table(utt2num_frames, frame_counts)
    if skipped:
        write_table(skipped, reasons)
