"""Score every example with the fold that left its corpus out. n examples, K languages, S stages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from egs.world.encode import Example
from egs.world.folds import Fold
from pylbv.metrics.identification import compute_log_posteriors

ABSENT = -100.0  # the log-posterior of a language that a fold lacks
_DEVELOPMENT_FRACTION = 0.7  # of the total weight, since the training corpora are mostly read speech


@dataclass(frozen=True, eq=False)
class Dataset:
    examples: Sequence[Example]
    vectors: np.ndarray  # (n, d)
    development_corpora: Sequence[str]  # which set weights, but train no head

    def get_column(self, field: str) -> np.ndarray:
        """Return the (n,) values of the examples' `field`."""
        return np.array([getattr(example, field) for example in self.examples])

    @cached_property
    def labels(self) -> np.ndarray:
        return self.get_column("language")

    @cached_property
    def is_development(self) -> np.ndarray:
        return np.isin(self.get_column("corpus"), self.development_corpora)

    @cached_property
    def is_whole(self) -> np.ndarray:
        """(n,): whether the example is neither a short crop nor distorted."""
        return (self.get_column("kind") == "clean") & (self.get_column("crop_seconds") == 0)

    @cached_property
    def sample_weights(self) -> np.ndarray:
        """(n,) weights that grow with the square root of a language's size in a corpus. Test corpora have 0."""
        cells = [(example.corpus, example.language, example.crop_seconds > 0) for example in self.examples]
        sizes = Counter(cells)
        weights = np.array([sizes[cell] ** -0.5 for cell in cells])
        result = np.zeros(len(weights))
        for rows, fraction in [
            (self.get_column("is_training"), 1 - _DEVELOPMENT_FRACTION),
            (self.is_development, _DEVELOPMENT_FRACTION),
        ]:
            result[rows] = fraction * weights[rows] / weights[rows].sum()
        return result


def score_stages(folds: Sequence[Fold], vectors: np.ndarray) -> np.ndarray:
    """Return the (S, n, K) log-posteriors of `vectors` after each stage, for the languages of the last of `folds`."""
    languages = folds[-1].languages
    scores = np.full((len(folds[-1].stages), len(vectors), len(languages)), ABSENT)
    for fold in folds:
        values = np.zeros((len(fold.rows), len(fold.languages)))
        is_kept = np.isin(fold.languages, languages)
        for index, stage in enumerate(fold.stages):
            values = compute_log_posteriors(stage.compute_log_likelihoods(vectors[fold.rows], values))
            scores[index][np.ix_(fold.rows, np.isin(languages, fold.languages))] = values[:, is_kept]
    return scores


def find_targets(labels: np.ndarray, languages: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """Return the index in `languages` of each of `labels`, or -1 where the (n, K) held-out `scores` lack it."""
    is_target = (labels[:, None] == np.array(languages)) & (scores != ABSENT)
    return np.where(is_target.any(axis=1), is_target.argmax(axis=1), -1)
