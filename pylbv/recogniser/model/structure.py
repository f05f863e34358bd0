"""The contents of model.h5: all that is needed to score new audio, and to enroll a language.

n examples; a system has vectors of d dimensions, and its backend takes K scores.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from pylbv.audio.options import InferenceVad
from pylbv.backends.backend import Backend
from pylbv.data.languages.tags import get_english_name
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.fusion.fusion import Fusion
from pylbv.systems.features.front_end import CepstralFrontEnd, FrontEnd
from pylbv.systems.interfaces import Classifier, Extractor
from pylbv.systems.neural.cascade import list_encoder_spans
from pylbv.systems.neural.encoder import Encoder
from pylbv.systems.neural.rejection import OutOfSetDetector, train_out_of_set_detector

SYNTHETIC_SPEECH_NOTE = "the demo's synthetic speech, so its answers on real speech mean nothing"
CEPSTRAL = "sdc"  # the front end that every model has: its energy VAD counts the voiced frames


@dataclass(frozen=True, eq=False)
class QuantisedVectors:
    """Vectors quantised to one byte an element."""

    centre: np.ndarray  # (d,)
    scales: np.ndarray = field(metadata={"stored_as": "steps"})  # (n, 1)
    codes: np.ndarray  # (n, d) int8

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> Self:
        """Quantise the (n, d) `vectors` about their mean, with one scale for each."""
        centre = vectors.mean(axis=0)
        centred = vectors - centre
        scales = np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1e-20) / 127
        codes = np.rint(centred / scales).astype(np.int8)
        codes += (centre + scales * codes < 0) & (vectors.min(axis=0) >= 0)  # counts are never rounded to below zero
        return cls(centre, scales, codes)

    def to_vectors(self) -> np.ndarray:
        """Return the (n, d) dequantised vectors."""
        return self.centre + self.scales * self.codes

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the vectors that the indices or mask `rows` select."""
        return replace(self, scales=self.scales[rows], codes=self.codes[rows])


@dataclass(frozen=True, eq=False)
class EnrollmentExamples:
    """One system's view of a sample of the training and development utterances. It names no file or speaker."""

    utterance_indices: np.ndarray = field(metadata={"stored_as": "numbers"})  # (n,) the same in every system
    targets: tuple[str, ...]  # n
    speakers: np.ndarray  # (n,) indices
    frames: np.ndarray  # (n,) voiced
    scores: np.ndarray  # (n, K) from detectors that were not trained on the speaker; NaN if only training data
    vectors: QuantisedVectors | None  # None where they are sparse, or too large
    classifier: str  # the kind that the system trains on them
    languages: tuple[str, ...] = ()  # n: what each speaks, where its target is wider; format 1 has only the targets

    @property
    def is_development(self) -> np.ndarray:
        return ~np.isnan(self.scores[:, 0])


@dataclass(frozen=True, eq=False)
class AddedDetectors:
    """The detectors of M languages that were enrolled in format 1. A retrained classifier supersedes them."""

    languages: tuple[str, ...]
    classifier: Classifier
    gains: np.ndarray  # (M,)
    offsets: np.ndarray  # (M,)

    def compute_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, M) calibrated scores of the (n, d) `vectors`."""
        columns = [self.classifier.columns.index(language) for language in self.languages]
        return self.classifier.scores(vectors)[:, columns] * self.gains + self.offsets


@dataclass(frozen=True, eq=False)
class System:
    """One subsystem, from features to log-likelihoods."""

    front_end: str
    extractor: Extractor
    classifier: Classifier
    backend: Backend
    examples: EnrollmentExamples | None  # the built-in model keeps none
    added: tuple[AddedDetectors, ...] = ()  # a later detector replaces an earlier one of its name
    retrained: Classifier | None = None  # by `enroll`, on the examples; it scores beside the first
    out_of_set_detector: OutOfSetDetector | None = field(default=None, metadata={"stored_as": "rejection"})

    def compute_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, K) scores of all detectors for the (n, d) `vectors`, in the backend's order."""
        columns = dict(zip(self.classifier.columns, self.classifier.scores(vectors).T, strict=True))
        for detectors in self.added:
            columns |= zip(detectors.languages, detectors.compute_scores(vectors).T, strict=True)
        if self.retrained:
            columns |= zip(name_retrained_columns(self.retrained), self.retrained.scores(vectors).T, strict=True)
        return np.column_stack([columns[name] for name in self.backend.columns])

    def is_uncertain(self, features: np.ndarray) -> bool:
        """Return whether a cascade's next stage should run on the audio that has given `features` so far."""
        vectors = self.extractor.vectors(self.extractor.summarise(features)[None])
        checks = [
            classifier.is_uncertain
            for classifier in (self.classifier, self.retrained)
            if classifier and hasattr(classifier, "is_uncertain")
        ]
        may_be_out_of_set = self.out_of_set_detector is not None and self.out_of_set_detector.is_uncertain(vectors)[0]
        return bool(may_be_out_of_set or not checks or any(check(vectors)[0] for check in checks))

    def with_out_of_set_detector(self) -> Self:
        """Return this system with an out-of-set detector, if it has Whisper's logits and no out-of-set class."""
        examples, rejection = self.examples, None
        if examples and examples.vectors and OUT_OF_SET not in examples.targets and list_encoder_spans(self.extractor):
            rows = examples.is_development
            vectors, targets = examples.vectors.select_rows(rows).to_vectors(), np.array(examples.targets)[rows]
            rejection = train_out_of_set_detector(
                self.extractor, vectors, targets, examples.scores[rows], examples.frames[rows]
            )
        return replace(self, out_of_set_detector=rejection)


def get_variety_language(variety: str) -> str:
    """Return the language of `variety`. `enroll` names further varieties `spa 2` and so on; no label has a space."""
    return variety.partition(" ")[0]


def name_retrained_columns(classifier: Classifier) -> list[str]:
    """Return the column names of the retrained `classifier`, in groups apart from the first classifier's."""
    return [f"retrained{'-' if name.startswith('within:') else ':'}{name}" for name in classifier.columns]


@dataclass(frozen=True, eq=False)
class Model:
    """A whole recogniser: its front ends, its systems and their fusion."""

    front_ends: dict[str, FrontEnd]
    systems: dict[str, System] = field(metadata={"stored_as": "chains"})
    fusion: Fusion
    branches: tuple[tuple[str, str], ...]  # languages, each with its branch
    target_map: tuple[tuple[str, str], ...]  # detectors' languages, each with its target
    # None in format 1, whose front ends use the energy VAD, after the learned VAD has removed music.
    vad: InferenceVad | None = None
    synthetic: bool = False  # it was trained on the demo's synthetic speech
    # Languages that were enrolled from few speakers, each with its smoothing weight.
    label_smoothing: tuple[tuple[str, float], ...] = field(default=(), metadata={"stored_as": "doubts"})
    has_iso_labels: bool = False  # as the built-in model has, so answers also give the languages' names
    names: tuple[tuple[str, str], ...] = ()  # labels, each with its name: the table of all names is slow to load
    vad_rate: int | None = None  # of the learned detector's input; formats 1 and 2 name none
    default_priors: tuple[tuple[str, float], ...] = ()  # languages, each with its probability; if empty, all are equal

    def configure_front_ends(self, method: str, *arguments: object) -> Self:
        """Return this model with `method` applied, with `arguments`, to each front end that has it."""
        configurable = {name: front_end for name, front_end in self.front_ends.items() if hasattr(front_end, method)}
        configured = {name: getattr(front_end, method)(*arguments) for name, front_end in configurable.items()}
        return replace(self, front_ends=self.front_ends | configured)

    @cached_property
    def active_front_ends(self) -> dict[str, FrontEnd]:
        """The front ends that the systems use, by name. One with an early exit asks those systems when to stop."""
        active: dict[str, Any] = {
            system.front_end: self.front_ends[system.front_end] for system in self.systems.values()
        }
        for name, front_end in active.items():
            if hasattr(front_end, "with_early_exit"):
                active[name] = front_end.with_early_exit(partial(self._is_any_system_uncertain, name))
        return active

    def _is_any_system_uncertain(self, front_end: str, features: np.ndarray) -> bool:
        return any(system.is_uncertain(features) for system in self.systems.values() if system.front_end == front_end)

    @property
    def encoders(self) -> list[Encoder]:
        """The pretrained encoders that may run."""
        return [encoder for front_end in self.front_ends.values() for encoder in getattr(front_end, "encoders", ())]

    def without_precomputed_tables(self) -> Self:
        """Return this model without the extractors' precomputed tables, which one short recording would not repay."""
        systems = {
            name: replace(system, extractor=system.extractor.without_precomputed_tables())
            for name, system in self.systems.items()
            if hasattr(system.extractor, "without_precomputed_tables")
        }
        return replace(self, systems=self.systems | systems)

    @cached_property
    def languages(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(get_variety_language, self.fusion.languages)))

    def get_language_name(self, language: str) -> str:
        """Return the English name of `language` if the labels are ISO codes, and otherwise the label."""
        return (dict(self.names).get(language) or get_english_name(language)) if self.has_iso_labels else language

    def pool_varieties(self, log_likelihoods: np.ndarray) -> np.ndarray:
        """Return each language's score from `log_likelihoods`: that of its best variety, so adding one costs nothing.

        A language with label smoothing is mixed, by that weight, with the mean likelihood of all languages.
        """
        starts = list(map(self.fusion.languages.index, self.languages))  # a language's varieties sort straight after it
        best = np.maximum.reduceat(log_likelihoods, starts, axis=1)
        for language, weight in self.label_smoothing:
            column, total = best[:, self.languages.index(language)], np.logaddexp.reduce(best, axis=1)
            column[:] = np.logaddexp(column + np.log1p(-weight), total + np.log(weight / len(self.languages)))
        return best - best.mean(axis=1, keepdims=True)

    @property
    def cepstral(self) -> CepstralFrontEnd:
        """The MFCC and SDC front end."""
        return cast(CepstralFrontEnd, self.front_ends[CEPSTRAL])

    @property
    def is_cepstral(self) -> bool:
        """Whether it has no expensive front end, such as an encoder or a phone decoder."""
        return self.front_ends.keys() == {CEPSTRAL}

    @cached_property
    def front_end_rates(self) -> set[int]:
        return {front_end.rate for front_end in self.front_ends.values()}

    @cached_property
    def detector_rate(self) -> int:
        """The sample rate of the learned detector's input.

        Formats 1 and 2 were trained on the speech found at each front end's rate, so one of theirs keeps the scores.
        """
        return self.vad_rate or min(front_end.rate for front_end in self.active_front_ends.values())

    @cached_property
    def rates(self) -> list[int]:
        """Every sample rate at which the audio is needed."""
        return sorted({self.detector_rate, *self.front_end_rates})

    @cached_property
    def frame_seconds(self) -> float:
        """The frame shift of the cepstral front end, in seconds."""
        return self.cepstral.options.mfcc.shift_samples / self.cepstral.rate
