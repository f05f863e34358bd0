"""Enrollment into a model that stores no examples, such as the built-in one. K languages, and M enrolled ones.

There, a language is a centroid in each head and a vector of mean Whisper posteriors. Both are computed from the new
speech. The projections, the weights and all other languages' centroids are unchanged.
"""

from dataclasses import replace

import numpy as np

from pylbv.backends.backend import Backend
from pylbv.backends.calibration import Calibration, DurationRange
from pylbv.backends.gaussian import Affine
from pylbv.backends.options import BackendOptions
from pylbv.fusion.fusion import Fusion
from pylbv.recogniser.enroll.examples import Enrollment
from pylbv.recogniser.enroll.varieties import find_unused_variety_name
from pylbv.recogniser.model.structure import Model, get_variety_language
from pylbv.systems.neural.branch_stage import BranchStage
from pylbv.systems.neural.classifier import CascadeClassifier, Stage, ZeroShotStage
from pylbv.systems.neural.logits import assign_one_hot_posteriors, compute_mean_posteriors, find_logit_indices
from pylbv.systems.neural.rejection import EncoderDetector, train_encoder_detector


def enroll_by_centroids(model: Model, enrollment: Enrollment) -> Model:
    """Return `model` with centroids for the examples of `enrollment`, and none of its dropped or replaced languages.

    Speech of a retained language becomes a new variety of it, with a separate centroid.
    """
    ((name, system),) = model.systems.items()
    classifier, rejection = system.classifier, system.out_of_set_detector
    assert isinstance(classifier, CascadeClassifier)
    tables = _TableUpdater(classifier, enrollment)
    if rejection:
        # With fewer languages, the total Whisper posterior expected by chance is lower.
        shift = min(float(np.log(len(tables.columns) / len(classifier.columns))), 0)
        detectors = (tables.update_detector(detector, shift) for detector in rejection.detectors)
        rejection = replace(rejection, detectors=tuple(detectors))
    classifier = replace(classifier, columns=tables.columns, stages=tuple(map(tables.update_stage, classifier.stages)))
    backend, fusion = build_identity_maps(name, tables.columns, model.fusion.joint_calibration.durations)
    system = replace(system, classifier=classifier, backend=backend, out_of_set_detector=rejection)
    return replace(model, systems={name: system}, fusion=fusion, branches=tuple(enrollment.branches.items()))


def build_identity_maps(name: str, columns: tuple[str, ...], durations: DurationRange | None) -> tuple[Backend, Fusion]:
    """Return the backend and the fusion for a single system, `name`, whose scores of `columns` are already calibrated.

    They only attenuate the scores of segments that are shorter than `durations`.
    """
    zeros = np.zeros(len(columns))
    backend = Backend(columns, columns, (), Affine(np.eye(len(columns)), zeros), BackendOptions(backend="gb"))
    calibration = Calibration(np.ones((1, 2)), zeros, durations)
    return backend, Fusion((name,), columns, calibration, (calibration,))


class _TableUpdater:
    """Applies `enrollment` to each table of `classifier` that has a row for each of its K languages."""

    def __init__(self, classifier: CascadeClassifier, enrollment: Enrollment) -> None:
        examples, removed = enrollment.examples, enrollment.dropped | enrollment.replaced
        retained = [column for column in classifier.columns if get_variety_language(column) not in removed]
        varieties = {example.target: find_unused_variety_name(example.target, retained) for example in examples}
        self.added = sorted(varieties.values())
        self.columns = tuple(sorted([*retained, *self.added]))
        rows = {column: row for row, column in enumerate([*classifier.columns, *self.added])}
        self.order = [rows[column] for column in self.columns]  # a replaced language gets its later, new row
        self.labels = np.array([varieties[example.target] for example in examples], str)
        vectors = [vector for example in examples for vector in example.vectors.values()]
        self.vectors = np.array(vectors).reshape(-1, classifier.dimension)
        speakers = [example.speaker for example in examples]
        _, speaker_indices, segment_counts = np.unique(speakers, return_inverse=True, return_counts=True)
        # Down-weight speakers with many segments, so that none dominates a centroid.
        weights = (self.labels == np.array(self.added, str)[:, None]) / np.sqrt(segment_counts[speaker_indices])
        self.weights = weights / weights.sum(axis=1, keepdims=True)  # (M, segments)

    def update_stage(self, stage: Stage) -> Stage:
        """Return the cascade `stage` with a row for each of `columns`."""
        if isinstance(stage, ZeroShotStage):
            new_indices = find_logit_indices(self.added, stage.codes)
            return replace(stage, logit_indices=self._merge_rows(stage.logit_indices, new_indices))
        heads = [
            replace(head, centroids=self._merge_rows(head.centroids, self.weights @ head.project_vectors(self.vectors)))
            for head in stage.heads
        ]
        stage, logits = replace(stage, heads=tuple(heads)), stage.logits
        if logits is not None:
            means = compute_mean_posteriors(logits.compute_log_posteriors(self.vectors), self.labels, self.added)
            new_posteriors = assign_one_hot_posteriors(means, find_logit_indices(self.added, logits.codes))
            mean_posteriors = self._merge_rows(logits.mean_posteriors, new_posteriors)
            stage = replace(stage, logits=replace(logits, mean_posteriors=mean_posteriors))
        if isinstance(stage, BranchStage):  # each new variety is a branch
            new_indices = stage.branch_indices.max() + 1 + np.arange(len(self.added))
            return replace(stage, branch_indices=self._merge_rows(stage.branch_indices, new_indices))
        return replace(stage, offsets=self._merge_rows(stage.offsets, np.zeros(len(self.added))))

    def update_detector(self, detector: EncoderDetector, margin_shift: float) -> EncoderDetector:
        """Return the out-of-set `detector` with a row for each of `columns`, and `margin_shift` added to its margin."""
        logits = detector.logits
        new = train_encoder_detector(logits.start, logits.codes, self.vectors, self.labels, self.added)
        mean_posteriors = self._merge_rows(logits.mean_posteriors, new.logits.mean_posteriors)
        return replace(
            detector,
            logits=replace(logits, mean_posteriors=mean_posteriors),
            logit_indices=self._merge_rows(detector.logit_indices, new.logit_indices),
            score_thresholds=self._merge_rows(detector.score_thresholds, new.score_thresholds),
            margin=detector.margin + margin_shift,
        )

    def _merge_rows(self, table: np.ndarray, new_rows: np.ndarray) -> np.ndarray:
        """Return the rows of `columns`, from the K of `table` and the M `new_rows`."""
        return np.concatenate([table, new_rows])[self.order]
