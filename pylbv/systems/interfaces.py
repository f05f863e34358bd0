"""The extractor and classifier interfaces, through which the steps, cross-validation and models serve any subsystem."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from pylbv.backends.sparse import SparseVectors

BATCH_BYTES = 200_000_000
BATCH_UTTERANCES = 256
_SCORING_BATCH_SIZE = 256  # vectors, which may be half a megabyte each


@runtime_checkable
class Extractor(Protocol):
    def summarise(self, features: np.ndarray) -> np.ndarray:
        """Return fixed-size sufficient statistics of `features`. Those of an utterance's chunks sum to its total."""

    def vectors(self, statistics: np.ndarray) -> Any:
        """Return a vector for each of the stacked `statistics`: the rows of a matrix, or packed sparse vectors."""


def extract_in_batches[Key](
    extractor: Extractor, statistics: Iterable[tuple[Key, np.ndarray]], capacity: int | None = None
) -> Iterator[tuple[Key, np.ndarray]]:
    """Yield each key of `statistics` with its vector from `extractor`, in batches of `capacity` or of bounded size.

    An extractor with a true `accepts_lists` gets its statistics unstacked.
    """
    stack: Callable[[Any], Any] = list if getattr(extractor, "accepts_lists", False) else np.stack
    remaining = iter(statistics)
    for first in remaining:
        capacity = capacity or min(BATCH_UTTERANCES, max(1, BATCH_BYTES // first[1].nbytes))
        keys, batch = zip(first, *islice(remaining, capacity - 1), strict=True)
        yield from zip(keys, extractor.vectors(stack(batch)), strict=True)
        del batch  # before the next one is read


def stack_vectors(vectors: Sequence[np.ndarray]) -> Any:
    """Return `vectors` in the form that a classifier takes: a matrix, or SparseVectors."""
    if vectors[0].ndim == 1:
        return np.array(vectors, np.float32)
    return SparseVectors.from_packed(vectors, [vector.shape[1] for vector in vectors])


@runtime_checkable
class Classifier(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """Its K detectors: the sorted languages first, then any others, named `group:language`."""

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (U, K) scores of the (U, d) `vectors`."""


class Examples(NamedTuple):
    vectors: np.ndarray  # (n, d), in the order of their utterance ids
    labels: np.ndarray  # (n,) languages
    speakers: np.ndarray  # (n,)
    branches: Mapping[str, str]  # each language's; empty unless within-branch detectors are required
    extractor: Extractor | None = None  # for classifiers that must know how the vectors are laid out


class TrainingMethod(NamedTuple):
    fit: Callable[[np.ndarray, float], Classifier]  # to the examples that a mask marks, with a value from the grid
    flag: str  # the option that sets the amount of regularisation
    regularisation_grid: Sequence[float]  # from the most regularised
    # As `fit`, but gives just the scores of the other examples, or None if that is no faster.
    score_held_out: Callable[[np.ndarray, float], np.ndarray | None] = lambda rows, regularisation: None


def score_in_batches(classifier: Classifier, keys: Any, fetch: Callable[[Any], Any]) -> np.ndarray:
    """Return the (len(keys), K) scores of `classifier`; `fetch` loads the vectors of one slice of `keys` at a time."""
    scores = np.empty((len(keys), len(classifier.columns)), np.float32)
    for start in range(0, len(keys), _SCORING_BATCH_SIZE):
        rows = slice(start, start + _SCORING_BATCH_SIZE)
        scores[rows] = classifier.scores(fetch(keys[rows]))
    return scores
