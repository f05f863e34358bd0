"""Build the built-in model from prepared corpora, and report its accuracy on held-out ones."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from egs.world import decisions
from egs.world.encode import Corpus, Example, encode_corpus, read_corpus
from egs.world.folds import Fold, train_folds
from egs.world.held_out import Dataset, find_targets, score_stages
from egs.world.report import format_report
from egs.world.weights import fit_weights
from pylbv.audio.speech import VAD_RATE
from pylbv.backends.calibration import DurationRange
from pylbv.base.model_file import save_model
from pylbv.base.options import option, reads
from pylbv.base.program import executable
from pylbv.data.grouping.folds import assign_speaker_folds
from pylbv.data.languages.branches import assign_branches
from pylbv.data.languages.tags import get_english_name
from pylbv.errors import InputError
from pylbv.recogniser.enroll.centroids import build_identity_maps
from pylbv.recogniser.model.structure import CEPSTRAL, Model, System
from pylbv.systems.features.front_end import CepstralFrontEnd
from pylbv.systems.features.options import FeatureOptions
from pylbv.systems.neural.branch_stage import TimedCascadePooling
from pylbv.systems.neural.cascade import Cascade, CascadePooling, train_extractor
from pylbv.systems.neural.classifier import CascadeClassifier, ZeroShotStage, find_uncertain_rows
from pylbv.systems.neural.encoder import open_encoder
from pylbv.systems.neural.front_end import PooledStates
from pylbv.systems.neural.logits import find_logit_indices
from pylbv.systems.neural.options import NeuralOptions
from pylbv.systems.neural.pooling import LOGITS, Pooling
from pylbv.systems.neural.rejection import train_out_of_set_detector

log = logging.getLogger("pylbv.world")

_CROSS_VALIDATION_FOLDS = 5
# In voiced frames. Below half a second, the shortest crop, scores are attenuated as in any other model.
_DURATIONS = DurationRange(50.0, 300.0, 1500.0, 0.3)


def open_trained_front_ends(encoders: str) -> list[PooledStates]:
    """Return the front end of each of `encoders`, with its upper half on every second frame of long windows."""
    sources = map(shlex.quote, NeuralOptions(encoders).encoders)
    front_ends = [PooledStates.from_encoder(open_encoder(NeuralOptions(source))) for source in sources]
    if len(front_ends) != 2 or not all(front_end.encoder.codes for front_end in front_ends):
        raise InputError(f"--encoder is '{encoders}'; name two multilingual Whispers, the cheaper one first")
    return front_ends


def open_last_front_end(source: str) -> PooledStates:
    """Return a front end that gives only the language logits of the Whisper `source`."""
    encoder = replace(open_encoder(NeuralOptions(source)), layers=(), subsampling_layer=None)
    if not encoder.codes:
        raise InputError(f"{source} gives no language logits; name a multilingual Whisper")
    return PooledStates(encoder, ((LOGITS, len(encoder.codes)),), pads_windows=True)


def build_logit_pooling(front_end: PooledStates) -> Pooling:
    """Return the pooling of `front_end`, whose logits need no scaling."""
    return Pooling(front_end.blocks, np.zeros(front_end.width - 1), np.ones(front_end.width - 1))


def read_dataset(
    corpora: Sequence[Corpus], development: Sequence[Corpus], front_ends: Sequence[PooledStates], cache: Path
) -> tuple[Dataset, TimedCascadePooling]:
    """Encode `corpora` and `development`, and return their vectors with the extractor that was fitted to them."""
    views = [view for corpus in (*corpora, *development) for view in encode_corpus(corpus, front_ends, cache)]
    clean = [features for example, features in views if example.is_training and example.kind == "clean"]
    pooling = train_extractor(Cascade(tuple(front_ends)), clean)
    assert isinstance(pooling, CascadePooling)
    extractor = TimedCascadePooling(pooling.members)
    vectors = np.vstack([extractor.vectors(extractor.summarise(features)[None]) for _, features in views])
    return Dataset([example for example, _ in views], vectors, [corpus.name for corpus in development]), extractor


def encode_logits(
    corpora: Sequence[Corpus], requested: Sequence[Example], front_end: PooledStates, cache: Path
) -> np.ndarray:
    """Return the logits that `front_end` gives for each of the `requested` examples of `corpora`."""
    pooling, vectors = build_logit_pooling(front_end), {}
    for corpus in corpora:
        examples = [example for example in requested if example.corpus == corpus.name]
        for example, features in encode_corpus(corpus, [front_end], cache, examples):
            vectors[example] = pooling.vectors(pooling.summarise(features)[None])[0]
    return np.reshape([vectors[example] for example in requested], (-1, front_end.width - 1))


def cross_validate_stages(folds: Sequence[Fold], data: Dataset, speaker_folds: np.ndarray) -> np.ndarray:
    """Return each stage's scores of `data`, under weights that were fitted without the example's `speaker_folds`."""
    scores = np.empty((len(folds[-1].stages), len(data.labels), len(folds[-1].languages)))
    for index in np.unique(speaker_folds):
        is_held_out = speaker_folds == index
        fitted = fit_weights(folds, data.vectors, data.labels, data.sample_weights * ~is_held_out)
        scores[:, is_held_out] = score_stages(fitted, data.vectors)[:, is_held_out]
    return scores


def assemble_model(
    front_ends: Sequence[PooledStates], extractor: TimedCascadePooling, classifier: CascadeClassifier, data: Dataset
) -> Model:
    """Return a model of `front_ends`, `extractor` and `classifier`, with an out-of-set detector trained on `data`."""
    languages, rows = classifier.columns, data.get_column("is_training") & data.is_whole
    skipped = np.full((rows.sum(), front_ends[-1].width - 1), np.nan, np.float32)  # the last encoder has not run
    vectors = np.hstack([data.vectors[rows, :-1], skipped, data.vectors[rows, -1:]])
    frame_counts = 2 * np.exp(vectors[:, -1])  # an encoder's frames are twice as long as voiced ones
    detector = train_out_of_set_detector(
        extractor, vectors, data.labels[rows], classifier.scores(vectors), frame_counts, languages
    )
    backend, fusion = build_identity_maps("neural", languages, _DURATIONS)
    return Model(
        front_ends={CEPSTRAL: CepstralFrontEnd(FeatureOptions()), "neural": Cascade(tuple(front_ends))},
        systems={"neural": System("neural", extractor, classifier, backend, None, out_of_set_detector=detector)},
        fusion=fusion,
        branches=tuple(assign_branches(languages, None).items()),
        target_map=(),
        vad="learned",
        vad_rate=VAD_RATE,
        has_iso_labels=True,
        names=tuple((language, get_english_name(language)) for language in languages),
    )


@executable
class BuildWorld:
    """Encode the corpora in EXP/data, and write the model EXP/world.h5 and its accuracy, EXP/results.txt.

    Example: python -m egs.world.build --dev data/youtube exp/world
    """

    exp: Path = reads("the directory whose data/ was written by egs.world.prepare")
    dev: tuple[Path, ...] = option((), "data directories that set weights, but train no head")
    encoder: str = option("openai/whisper-base openai/whisper-small", "the Whispers for --effort fast and normal")
    last_encoder: str = option("openai/whisper-large-v3-turbo", "the Whisper for --effort best; it has no heads")

    def run(self) -> None:
        corpora = [read_corpus(path, path.parent.name == "train") for path in sorted(self.exp.glob("data/*/*/"))]
        development = [read_corpus(path, False) for path in self.dev]
        names = [corpus.name for corpus in (*corpora, *development)]
        if len(set(names)) < len(names):
            raise InputError(f"two data directories have the same name, among {' '.join(names)}; rename that of --dev")
        front_ends, last_front_end = open_trained_front_ends(self.encoder), open_last_front_end(self.last_encoder)
        data, extractor = read_dataset(corpora, development, front_ends, self.exp / "cache")

        # Train the heads and the weights, and choose the early exit on cross-validated scores.
        folds = list(train_folds(data.examples, data.vectors, extractor))
        final = fit_weights(folds, data.vectors, data.labels, data.sample_weights)[-1]
        speaker_folds = assign_speaker_folds(data.get_column("speaker"), data.labels, _CROSS_VALIDATION_FOLDS)
        stage_scores = cross_validate_stages(folds, data, speaker_folds)
        targets = find_targets(data.labels, final.languages, stage_scores[0])
        weights = data.sample_weights * (targets >= 0)
        threshold = decisions.choose_threshold(stage_scores, targets, weights)
        normal = decisions.apply_early_exit(stage_scores, threshold)
        log_priors = decisions.compute_log_priors(final.languages)

        # The last encoder is expensive, so it runs only where it is needed on whole clips of one kind of corpus.
        is_tuning = data.is_development if development else data.get_column("is_training")
        rows = np.flatnonzero(is_tuning & data.is_whole & (targets >= 0) & find_uncertain_rows(normal, threshold))
        log.info("%d clips need the last encoder", len(rows))
        requested = [data.examples[row] for row in rows.tolist()]
        logits = encode_logits([*corpora, *development], requested, last_front_end, self.exp / "cache")
        codes = last_front_end.encoder.codes
        last_stage = ZeroShotStage(final.stages[-1].stop, codes, find_logit_indices(final.languages, codes), (1, 0))
        best = normal.copy()
        last_stage, best[rows] = decisions.fit_last_stage(
            last_stage, logits, normal[rows], targets[rows], speaker_folds[rows]
        )

        classifier = CascadeClassifier(final.languages, (*final.stages, last_stage), (threshold, threshold), False)
        report = format_report(data, extractor, final.languages, [stage_scores[0], normal, best], log_priors)
        extractor = TimedCascadePooling((*extractor.members, build_logit_pooling(last_front_end)))
        model = assemble_model([*front_ends, last_front_end], extractor, classifier, data)
        default_priors = tuple(zip(final.languages, np.exp(log_priors).tolist(), strict=True))
        save_model(self.exp / "world.h5", replace(model, default_priors=default_priors))
        (self.exp / "results.txt").write_text(report)
        log.info("Later encoders run below a probability of %g.\n%s", threshold, report)
