"""Enrollment by retraining on the examples that a model stores, together with the new ones.

Each system that stores vectors gets a second classifier, of all the languages. The first is retained, because it was
trained on data that the examples lack: the rest of a large training set, augmented copies, anchors and dialects. The
backend takes the scores of both, and learns their weights. Extractors do not change.
"""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import replace
from itertools import compress

import numpy as np

from pylbv.backends.detectors import parse_column_names
from pylbv.backends.options import BackendOptions
from pylbv.data.languages.names import match_languages
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.data.readers.scores import ScoreTable
from pylbv.fusion.development import DevelopmentSet
from pylbv.recogniser.enroll.examples import Enrollment, NewExample
from pylbv.recogniser.enroll.speakers import compute_smoothing_weights
from pylbv.recogniser.enroll.varieties import select_variety
from pylbv.recogniser.model.structure import (
    EnrollmentExamples,
    Model,
    QuantisedVectors,
    System,
    get_variety_language,
    name_retrained_columns,
)
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.interfaces import Classifier, Examples, stack_vectors
from pylbv.systems.options import ClassifierOptions
from pylbv.systems.registry import SUBSYSTEMS


def enroll_by_retraining(model: Model, enrollment: Enrollment) -> Model:
    """Return `model` retrained with the examples of `enrollment`, and none of its dropped or replaced languages.

    In an open-set model, a dropped language joins the out-of-set class.
    """
    new_examples, dropped, replaced, branches = enrollment
    enrolled = {example.target for example in new_examples}
    remaining = enrolled.union(model.languages).difference(dropped)
    relabelling = dict.fromkeys(dropped, OUT_OF_SET if OUT_OF_SET in remaining else None) | dict.fromkeys(replaced)
    target_map = {
        name: target for name, target in model.target_map if target not in relabelling and name not in enrolled
    }
    varieties = {
        name: select_variety(model, name, [example for example in new_examples if example.target == name])
        for name in sorted(enrolled.intersection(model.languages).difference(replaced))
    }
    new_examples = [example._replace(target=varieties.get(example.target, example.target)) for example in new_examples]
    stored = {name: system.examples for name, system in model.systems.items() if system.examples}
    first_number = 1 + max(int(examples.utterance_indices.max()) for examples in stored.values())

    systems, tables = {}, {}
    for name, system in model.systems.items():
        examples = _relabel_examples(stored[name], relabelling, enrolled.difference(model.languages))
        columns = np.array(system.backend.columns)
        if new_examples:
            vectors = stack_vectors([example.vectors[name] for example in new_examples])
            examples = _append_examples(examples, system, new_examples, vectors, first_number)
        if new_examples and examples.vectors:
            is_current = ~_find_outdated_columns(system, replaced, dict(model.target_map))
            is_branched = name in SUBSYSTEMS and "branches" in SUBSYSTEMS[name].needs
            retrained, held_out = _retrain_classifier(system, examples, branches if is_branched else {})
            system = replace(system, added=(), retrained=retrained)
            columns = np.append(columns[is_current], name_retrained_columns(retrained))
            examples = replace(examples, scores=np.hstack([examples.scores[:, is_current], held_out]))
        order = np.argsort(columns)  # a backend's columns are sorted
        systems[name] = replace(system, examples=replace(examples, scores=examples.scores[:, order]))
        rows = examples.is_development
        tables[name] = ScoreTable(_format_development_ids(examples), columns.tolist(), examples.scores[rows])

    development = _build_development_set(tables, systems.values(), target_map)
    trained = development.train_backends_and_fusion(
        {name: _reset_shrinkage(system.backend.options) for name, system in systems.items()}
    )
    smoothed_languages = enrolled.difference(varieties).union(dict(model.label_smoothing))
    return replace(
        model,
        systems={
            name: replace(system, backend=trained.backends[name]).with_out_of_set_detector()
            for name, system in systems.items()
        },
        fusion=trained.fusion,
        branches=tuple(branches.items()),
        target_map=tuple(target_map.items()),
        label_smoothing=tuple(compute_smoothing_weights(development, trained.held_out, smoothed_languages).items()),
    )


def _relabel_examples(
    examples: EnrollmentExamples, relabelling: Mapping[str, str | None], added: Set[str]
) -> EnrollmentExamples:
    """Return `examples` with targets mapped by `relabelling`, where None removes an example.

    Examples in an `added` language are removed too: as out-of-set speech or a dialect, they would contradict it.
    """
    languages = examples.languages or tuple(map(get_variety_language, examples.targets))
    superseded = match_languages(languages, sorted(added))
    targets = [
        None if language in superseded else relabelling.get(get_variety_language(target), target)
        for language, target in zip(languages, examples.targets, strict=True)
    ]
    rows = np.array([target is not None for target in targets])
    return EnrollmentExamples(
        examples.utterance_indices[rows],
        tuple(filter(None, targets)),
        examples.speakers[rows],
        examples.frames[rows],
        examples.scores[rows],
        examples.vectors and examples.vectors.select_rows(rows),
        examples.classifier,
        tuple(compress(languages, rows)),
    )


def _append_examples(
    stored: EnrollmentExamples, system: System, new_examples: list[NewExample], vectors: np.ndarray, first_number: int
) -> EnrollmentExamples:
    """Return `stored` plus `new_examples`, with their `vectors` and numbers from `first_number`.

    `system` was not trained on the new speech, so all of it is scored and used as development data.
    """
    return EnrollmentExamples(
        np.append(stored.utterance_indices, first_number + np.arange(len(new_examples))),
        stored.targets + tuple(example.target for example in new_examples),
        np.append(stored.speakers, [stored.speakers.max(initial=0) + 1 + example.speaker for example in new_examples]),
        np.append(stored.frames, [example.frame_count for example in new_examples]),
        np.vstack([stored.scores, system.compute_scores(vectors)], dtype=np.float32),
        stored.vectors and QuantisedVectors.from_vectors(np.vstack([stored.vectors.to_vectors(), vectors])),
        stored.classifier,
        stored.languages + tuple(get_variety_language(example.target) for example in new_examples),
    )


def _find_outdated_columns(system: System, replaced: Collection[str], target_map: Mapping[str, str]) -> np.ndarray:
    """Return a mask of the backend columns of `system` that an earlier enrollment added or that detect `replaced`."""
    columns = system.backend.columns
    earlier = {language for detectors in system.added for language in detectors.languages}
    earlier.update(name_retrained_columns(system.retrained) if system.retrained else ())
    outdated = np.array([name in earlier for name in columns])
    if replaced:
        outdated |= parse_column_names(columns, list(replaced), target_map).target_mask.any(axis=0)
    return outdated


def _retrain_classifier(
    system: System, examples: EnrollmentExamples, branches: Mapping[str, str]
) -> tuple[Classifier, np.ndarray]:
    """Train a classifier on `examples`; return it and its held-out scores, with NaN for training-only examples.

    Out-of-set speech gets a detector only if there would otherwise be fewer than two. Such a detector would learn only
    the examples' few languages, and the backend would then rely on it for all others.
    """
    assert examples.vectors
    vectors, targets = examples.vectors.to_vectors(), np.array(examples.targets)
    rows = (targets != OUT_OF_SET) | (len(set(examples.targets)) == 2)
    languages = {name: get_variety_language(name) for name in examples.targets}
    variety_branches = {name: branches[language] for name, language in languages.items() if language in branches}
    training = Examples(vectors[rows], targets[rows], examples.speakers[rows], variety_branches, system.extractor)
    classifier, held_out = train_classifier(examples.classifier, training, ClassifierOptions())
    scores = np.empty((len(vectors), len(classifier.columns)), np.float32)
    scores[rows], scores[~rows] = held_out, classifier.scores(vectors[~rows])
    scores[~examples.is_development] = np.nan
    return classifier, scores


def _format_development_ids(examples: EnrollmentExamples) -> list[str]:
    """Return ids for the development `examples`, which sort in the order of their numbers."""
    return [f"{number:09}" for number in examples.utterance_indices[examples.is_development]]


def _build_development_set(
    tables: Mapping[str, ScoreTable], systems: Iterable[System], target_map: Mapping[str, str]
) -> DevelopmentSet:
    """Build the development set of `tables`, labelled from the one of `systems` with most development examples."""
    # The systems' examples may differ, because a decoder can find no phones in an utterance.
    examples = [system.examples for system in systems if system.examples]
    largest = max(examples, key=lambda system_examples: system_examples.is_development.sum())
    keys, rows = _format_development_ids(largest), largest.is_development
    utt2target = dict(zip(keys, np.array(largest.targets)[rows].tolist(), strict=True))
    utt2spk = dict(zip(keys, map(str, largest.speakers[rows]), strict=True))
    return DevelopmentSet(tables, utt2target, utt2spk, largest.frames[rows], target_map)


def _reset_shrinkage(options: BackendOptions) -> BackendOptions:
    """Return `options` with shrinkage enabled and unset, because its optimum depends on the detectors and the data."""
    return replace(options, backend_mean_shrinkage=None, backend_covariance_shrinkage=None, plain_backend=False)
