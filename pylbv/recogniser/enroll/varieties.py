"""Decide whether speech that is added to a language joins its examples, or becomes a separate variety.

A backend has one mean per class. Speech from another channel would move that mean to between the two distributions, so
it gets a separate class. Speech from a known distribution is pooled, which improves that class's estimate.
"""

import logging
from collections.abc import Collection
from itertools import count

import numpy as np

from pylbv.recogniser.enroll.examples import NewExample
from pylbv.recogniser.model.structure import Model, System, get_variety_language
from pylbv.systems.classifiers import train_classifier
from pylbv.systems.interfaces import Examples, stack_vectors
from pylbv.systems.options import ClassifierOptions

log = logging.getLogger(__name__)

MIN_SEGMENTS = 5  # to train a class
_MIN_DISTINCT_AUC = 0.9  # area under the ROC curve of new against stored examples; chance is 0.5
_COMPARISON_OPTIONS = ClassifierOptions(classifier_shrinkage=0.85)


def select_variety(model: Model, language: str, examples: list[NewExample]) -> str:
    """Return the variety of `language` most similar to `examples`, or a new name if they are distinct from all."""
    if len(examples) < MIN_SEGMENTS:
        return language
    known = [name for name in model.fusion.languages if get_variety_language(name) == language]
    aucs = {
        variety: max(_compute_separation_auc(name, system, variety, examples) for name, system in model.systems.items())
        for variety in known
    }
    if min(aucs.values()) < _MIN_DISTINCT_AUC:
        return min(known, key=aucs.__getitem__)
    log.info("%s: this speech differs from the model's examples, so it is modelled as a separate variety", language)
    return find_unused_variety_name(language, known)


def find_unused_variety_name(language: str, known: Collection[str]) -> str:
    """Return the first of `language`, "`language` 2", "`language` 3" and so on that is not `known`."""
    names = (f"{language} {number}".removesuffix(" 1") for number in count(1))
    return next(name for name in names if name not in known)


def _compute_separation_auc(name: str, system: System, variety: str, examples: list[NewExample]) -> float:
    """Return the cross-validated area under the ROC curve of `examples` against the stored examples of `variety`.

    It uses the vectors of `system`, which is called `name`, or its scores if it stores no vectors.
    """
    stored, added = system.examples, stack_vectors([example.vectors[name] for example in examples])
    assert stored
    rows = np.array(stored.targets) == variety
    if stored.vectors:
        points = np.vstack([stored.vectors.select_rows(rows).to_vectors(), added])
    else:
        rows &= stored.is_development
        points = np.vstack([stored.scores[rows], system.compute_scores(added)])
    is_new = np.arange(len(points)) >= rows.sum()
    speakers = np.append(stored.speakers[rows], [-1 - example.speaker for example in examples])
    training = Examples(points, np.where(is_new, "new", "old"), speakers, {})
    _, scores = train_classifier("gaussian", training, _COMPARISON_OPTIONS)
    return float(np.mean(scores[is_new, :1] > scores[~is_new, 0]))
