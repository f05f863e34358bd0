"""Validate an enrollment request, run it, and log what changed."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from os import PathLike
from pathlib import Path

from pylbv.data.languages.branches import assign_branches
from pylbv.data.languages.tags import find_language
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.errors import InputError
from pylbv.recogniser.enroll import centroids, training
from pylbv.recogniser.enroll.examples import Enrollment, NewExample, is_stored
from pylbv.recogniser.enroll.speakers import MIN_RECOMMENDED_SPEAKERS
from pylbv.recogniser.enroll.speech import extract_examples
from pylbv.recogniser.enroll.varieties import MIN_SEGMENTS
from pylbv.recogniser.inputs import AnyPath
from pylbv.recogniser.model.structure import Model
from pylbv.recogniser.options import split_words

log = logging.getLogger(__name__)


def enroll_languages(
    model: Model,
    data: AnyPath | Sequence[AnyPath],
    language: str | None,
    replace: bool,
    drop: Iterable[str],
    branch_map: AnyPath | None,
    allow_pipes: bool,
) -> Model:
    """Return `model` with the speech in `data` enrolled and the languages in `drop` removed.

    `Recogniser.enroll` documents the parameters. A model that stores examples is retrained on them; any other gets new
    centroids.
    """
    paths = [data] if isinstance(data, str | PathLike) else list(data)
    if not all(isinstance(path, str | PathLike) for path in paths):
        raise InputError("enroll takes paths; save the samples as audio files first")
    dropped = {find_language(name, model.languages) for name in (split_words(drop) if isinstance(drop, str) else drop)}
    if not paths and not dropped:
        raise InputError("there is nothing to do; give speech to enroll, or languages to drop")
    examples = extract_examples(model, list(map(Path, paths)), language, allow_pipes)
    languages = {example.target for example in examples}
    remaining = languages.union(model.languages) - dropped
    conflicting = sorted(dropped & languages)
    if conflicting:
        raise InputError(f"{conflicting[0]} is both enrolled and dropped; to replace it, give --replace and no --drop")
    if len(remaining) < 2:
        raise InputError(f"a model needs two languages, but {min(remaining, default='none')} would be left; drop fewer")
    replaced = languages.intersection(model.languages if replace else ())
    extended = languages.intersection(model.languages) - replaced
    examples = _remove_duplicates(model, examples, extended)
    for name in sorted(languages - extended):
        _check_example_count(name, [example for example in examples if example.target == name])

    branches = assign_branches(languages, None) | dict(model.branches)
    if branch_map:
        branches |= assign_branches(remaining, Path(branch_map), required=())
    branches = {name: branches[name] for name in sorted(remaining & branches.keys())}
    has_examples = all(system.examples for system in model.systems.values())
    enroll_examples = training.enroll_by_retraining if has_examples else centroids.enroll_by_centroids
    result = enroll_examples(model, Enrollment(examples, dropped, replaced, branches)) if examples or dropped else model
    _log_changes(examples, extended, replaced)
    for name in sorted(dropped):
        log.info("Dropped %s%s", name, f", which now counts as {OUT_OF_SET}" if OUT_OF_SET in remaining else "")
    for name in sorted(remaining.difference(result.languages)):
        log.warning("%s was removed, because all of its examples were in the added languages", name)
    return result


def _remove_duplicates(model: Model, examples: list[NewExample], extended: Collection[str]) -> list[NewExample]:
    """Return `examples` without those of the `extended` languages that `model` already stores.

    A directory is often enrolled again after it has grown, and a duplicate would leak across cross-validation folds.
    """
    is_duplicate = [example.target in extended and is_stored(model, example) for example in examples]
    counts = Counter(example.target for example, duplicate in zip(examples, is_duplicate, strict=True) if duplicate)
    for name, count in sorted(counts.items()):
        log.info("%s: the model already has %d of these segments", name, count)
    return [example for example, duplicate in zip(examples, is_duplicate, strict=True) if not duplicate]


def _check_example_count(language: str, examples: list[NewExample]) -> None:
    """Raise InputError if `language` has too few `examples`, and warn if they have few speakers."""
    if len(examples) < MIN_SEGMENTS:
        raise InputError(
            f"{language} has {len(examples)} usable speech segments; give at least {MIN_SEGMENTS} utterances or "
            "one minute, and preferably a few minutes from many speakers"
        )
    if len({example.speaker for example in examples}) < MIN_RECOMMENDED_SPEAKERS:
        log.warning("with so few speakers of %s, the model may learn their voices; add more speakers", language)


def _log_changes(examples: list[NewExample], extended: Collection[str], replaced: Collection[str]) -> None:
    """Log each language's number of `examples`, and whether it was `extended`, `replaced` or added."""
    for name in sorted({example.target for example in examples}):
        speakers = Counter(example.speaker for example in examples if example.target == name)
        sources = "one speaker" if len(speakers) == 1 else f"{len(speakers)} speakers or files"
        speech = f"{speakers.total()} segment{'s' * (speakers.total() > 1)} from {sources}"
        if name in extended:
            log.info("Added %s to %s, which keeps its earlier speech; --replace would discard that", speech, name)
        elif name in replaced:
            log.info("Replaced %s by %s", name, speech)
        else:
            log.info("Added the language %s, with %s", name, speech)
