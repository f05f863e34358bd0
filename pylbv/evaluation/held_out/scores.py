"""Score each training and development utterance with a classifier, backend and fusion trained without its speaker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from pylbv.backends.backend import Backend
from pylbv.backends.cross_validation import FOLD_COUNT
from pylbv.backends.tables import apply_to_table
from pylbv.base.model_file import load_model
from pylbv.base.tables import read_keys, read_table
from pylbv.data.grouping.folds import assign_speaker_folds, compute_held_out_scores
from pylbv.data.readers.directory import DataDirectory, read_data_directory
from pylbv.data.readers.scores import ScoreTable, read_scores
from pylbv.errors import InputError
from pylbv.evaluation.report.details import FUSED
from pylbv.fusion.development import join_score_tables, read_frame_counts
from pylbv.fusion.fusion import train_fusion


@dataclass(frozen=True)
class LabelledData:
    """The labels, speakers and audio of an experiment's training and development sets."""

    utt2target: dict[str, str]
    utt2spk: dict[str, str]
    development_utterances: list[str]  # without --dev, those of the training set
    audio_directories: list[DataDirectory]

    @classmethod
    def from_directory(cls, data_directory: Path) -> Self:
        """Read the tables of every set except the test sets from `data_directory`, which stage 0 wrote."""
        development_utterances = list(read_keys(data_directory / "backend_train" / "utt2target"))
        utt2target, utt2spk, audio = dict[str, str](), dict[str, str](), []
        for directory in sorted(path.parent for path in data_directory.glob("*/utt2target")):
            utt2target |= read_table(directory / "utt2target")
            utt2spk |= read_table(directory / "utt2spk")
            if (directory / "audio" / "wav.scp").exists():
                audio.append(read_data_directory(directory / "audio"))
        return cls(utt2target, utt2spk, development_utterances, audio)


class SystemScores(NamedTuple):
    """One system's backend log-likelihoods for all labelled utterances."""

    table: ScoreTable
    backend_utterances: list[str]  # the backend was trained on these, so their scores are cross-validated

    @classmethod
    def from_files(cls, classifier_scores_path: Path, backend_path: Path, out_of_fold_path: Path) -> Self:
        """Read `out_of_fold_path`, and apply `backend_path` to the other utterances of `classifier_scores_path`.

        The classifier's scores must be cross-validated for every speaker that it was trained on.
        """
        out_of_fold = read_scores(str(out_of_fold_path))
        classifier_scores = read_scores(str(classifier_scores_path))
        remaining = classifier_scores.select(sorted(set(classifier_scores.utterances) - set(out_of_fold.utterances)))
        applied = apply_to_table(load_model(backend_path, Backend), remaining).select(languages=out_of_fold.languages)
        values = np.vstack([out_of_fold.values, applied.values])
        table = ScoreTable(out_of_fold.utterances + applied.utterances, applied.languages, values)
        return cls(table, out_of_fold.utterances)


def cross_validate_calibration(
    systems: Mapping[str, SystemScores], data: LabelledData, utt2num_frames: Path | None, seed: int = 0
) -> dict[str, ScoreTable]:
    """Return calibrated log-likelihoods of the scored utterances of `data` for each of `systems`, and any fusion.

    The calibration and fusion are cross-validated by speaker. With `utt2num_frames`, they depend on speech duration.
    `seed` must be the backends', so that the folds are the same.
    """
    tables = {name: system.table for name, system in systems.items()}
    languages = sorted(next(iter(tables.values())).languages)
    scored = {key for table in tables.values() for key in table.utterances}
    utterances = sorted(key for key in scored if data.utt2target.get(key) in languages)
    backend_utterances = {key for system in systems.values() for key in system.backend_utterances}
    is_backend_data = np.array([key in backend_utterances for key in utterances], bool)
    if not is_backend_data.any():
        raise InputError("no labelled utterance has scores; give the data and the scores of one experiment")
    labels = np.array([data.utt2target[key] for key in utterances])
    speakers = np.array([data.utt2spk[key] for key in utterances])
    scores = join_score_tables(tables, utterances, languages)
    frame_counts = read_frame_counts(utt2num_frames, utterances)

    backend_folds = assign_speaker_folds(speakers[is_backend_data], labels[is_backend_data], FOLD_COUNT, seed)
    fold_by_speaker = dict(zip(speakers[is_backend_data], backend_folds, strict=True))
    folds = np.array([fold_by_speaker.get(speaker, backend_folds[0]) for speaker in speakers])
    folds[is_backend_data] = backend_folds
    inputs_by_output = {name: [name] for name in systems} | ({FUSED: list(systems)} if len(systems) > 1 else {})

    def score_fold(fold: int) -> np.ndarray:
        """Train the fusion without `fold`, and return that fold's log-likelihoods, (utterances, outputs, languages)."""
        train, test = is_backend_data & (folds != fold), folds == fold
        train_frames, test_frames = (None, None) if frame_counts is None else (frame_counts[train], frame_counts[test])
        train_scores = {name: values[train] for name, values in scores.items()}
        fusion = train_fusion(train_scores, languages, labels[train], train_frames, speakers[train])
        inputs = [{name: scores[name][test] for name in names} for names in inputs_by_output.values()]
        return np.stack([fusion.log_likelihoods(test_scores, test_frames) for test_scores in inputs], axis=1)

    values = compute_held_out_scores(score_fold, folds)
    return {name: ScoreTable(utterances, languages, values[:, index]) for index, name in enumerate(inputs_by_output)}
