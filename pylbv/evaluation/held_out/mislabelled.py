"""Detect mislabelled utterances from held-out scores. Shapes use n utterances and K languages.

In the noise model, a label is the spoken language or, at an unknown error rate, any other language. Wrong labels also
make calibration underconfident, so the scores have an unknown scale. Both unknowns are marginalised on a grid. A weak
model's errors are explained by its uncertainty, so it flags almost no labels.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pylbv.audio.source import ANY_CHANNEL, END_OF_RECORDING, Segment
from pylbv.data.readers.directory import DataDirectory
from pylbv.data.readers.scores import ScoreTable
from pylbv.evaluation.report.details import Details
from pylbv.metrics.identification import compute_log_losses

_SCALE_GRID = np.geomspace(0.5, 6, 25)
_LOG_SCALE_PRIOR_STD = 0.7
_ERROR_RATE_GRID = np.geomspace(1e-4, 0.3, 40)
_PRIOR_ERROR_RATE = 0.02  # the prior has the weight of one wrong label in 50


def compute_mislabel_probabilities(log_likelihoods: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the probability that each of `labels` (n,) is wrong from held-out, calibrated `log_likelihoods` (n, K)."""
    error_rates = _ERROR_RATE_GRID[:, None]
    log_rate_prior = np.log(_ERROR_RATE_GRID) + (1 / _PRIOR_ERROR_RATE - 1) * np.log1p(-_ERROR_RATE_GRID)
    log_evidences, probabilities = [], []  # by scale
    for scale in _SCALE_GRID:
        label_posteriors = 2 ** -compute_log_losses(scale * log_likelihoods, labels)
        mislabel_likelihoods = error_rates * (1 - label_posteriors) / (log_likelihoods.shape[1] - 1)  # (rates, n)
        total_likelihoods = mislabel_likelihoods + (1 - error_rates) * label_posteriors
        log_prior = log_rate_prior - (np.log(scale) / _LOG_SCALE_PRIOR_STD) ** 2 / 2
        log_joint = np.log(total_likelihoods).sum(axis=1) + log_prior
        log_evidence = np.logaddexp.reduce(log_joint)
        log_evidences.append(log_evidence)
        probabilities.append(np.exp(log_joint - log_evidence) @ (mislabel_likelihoods / total_likelihoods))
    return np.exp(log_evidences - np.logaddexp.reduce(log_evidences)) @ np.array(probabilities)


class SuspectLabel(NamedTuple):
    """An utterance whose label is probably wrong."""

    utterance: str
    path: str  # the utterance id, if there are only features or scores
    segment: Segment
    label: str
    prediction: str
    probability: float  # that the label is wrong


def find_suspect_labels(
    table: ScoreTable, utt2target: Mapping[str, str], directories: Sequence[DataDirectory]
) -> list[SuspectLabel]:
    """Return the utterances of `table` whose label in `utt2target` is more likely wrong than right, likeliest first.

    `directories` give their audio paths. A language with a recall of 50% or less has not been learnt, so its scores
    are no evidence against its labels.
    """
    column_by_language = {language: index for index, language in enumerate(table.languages)}
    labels = np.array([column_by_language[utt2target[utterance]] for utterance in table.utterances])
    probabilities = compute_mislabel_probabilities(table.values, labels)
    predictions = table.values.argmax(axis=1)
    is_learnt = 2 * np.bincount(labels, predictions == labels) > np.bincount(labels)
    rows = np.flatnonzero((probabilities > 0.5) & (predictions != labels) & is_learnt[labels])
    suspects = []
    for row in sorted(rows, key=lambda row: -probabilities[row]):
        utterance, prediction = table.utterances[row], table.languages[predictions[row]]
        path, segment = _locate_audio(utterance, directories)
        probability = float(probabilities[row])
        suspects.append(SuspectLabel(utterance, path, segment, utt2target[utterance], prediction, probability))
    return suspects


def format_suspect_rows(suspects: Sequence[SuspectLabel]) -> Iterator[list[str]]:
    """Yield the header of mislabelled.tsv, and then a row for each of `suspects`."""
    yield ["utterance", "path", "start", "end", "channel", "label", "sounds_like", "probability"]
    for utterance, path, (_, start, end, channel), label, prediction, probability in suspects:
        end_cell = "" if end == END_OF_RECORDING else f"{end:.2f}"
        channel_cell = "" if channel == ANY_CHANNEL else str(channel)
        yield [utterance, path, f"{start:.2f}", end_cell, channel_cell, label, prediction, f"{probability:.3f}"]


def group_suspects_by_file(suspects: Sequence[SuspectLabel]) -> list[Details]:
    """Merge the `suspects` that have the same file, channel, label and prediction into one row with time ranges."""
    groups: dict[tuple[str, int, str, str], list[SuspectLabel]] = {}
    for suspect in suspects:
        key = suspect.path, suspect.segment.channel, suspect.label, suspect.prediction
        groups.setdefault(key, []).append(suspect)
    return [
        {
            "path": path,
            "where": _format_location(sorted((item.segment.start, item.segment.end) for item in group), channel),
            "label": label,
            "sounds_like": prediction,
            "probability": max(item.probability for item in group),
        }
        for (path, channel, label, prediction), group in groups.items()
    ]


def _locate_audio(utterance: str, directories: Sequence[DataDirectory]) -> tuple[str, Segment]:
    """Return the audio source and segment of `utterance`, or its id and a whole segment if `directories` lack it."""
    for directory in directories:
        if utterance in (directory.segments or directory.recordings):
            segment = directory.segments.get(utterance, Segment(utterance))
            return str(directory.recordings[segment.recording]), segment
    return utterance, Segment(utterance)


def _format_location(time_ranges: Sequence[tuple[float, float]], channel: int) -> str:
    """Format `channel` and sorted `time_ranges` as "channel 1, 0:00-0:45, 2:10-end", or as "" for a whole file."""
    merged = [list(time_ranges[0])]
    for start, end in time_ranges[1:]:
        if abs(start - merged[-1][1]) < 0.5:
            merged[-1][1] = end
        else:
            merged.append([start, end])
    parts = [
        f"{_format_time(start)}-{_format_time(end)}" for start, end in merged if (start, end) != (0, END_OF_RECORDING)
    ]
    return ", ".join(parts if channel == ANY_CHANNEL else [f"channel {channel}", *parts])


def _format_time(seconds: float) -> str:
    """Format `seconds` as M:SS or H:MM:SS, or as "end" for `END_OF_RECORDING`."""
    if seconds == END_OF_RECORDING:
        return "end"
    total_minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours}:{minutes:02}:{whole_seconds:02}" if hours else f"{minutes}:{whole_seconds:02}"
