"""The `parts` classifier as pylbv 0.1.0 stored it: a weighted sum of Gaussian classifiers and Whisper's logits."""

from dataclasses import dataclass, field

import numpy as np

from pylbv.backends.calibration import Calibration
from pylbv.systems.interfaces import Classifier
from pylbv.systems.neural.classifier import check_dimension


@dataclass(frozen=True, eq=False)
class PartDetectors:
    name: str
    start: int
    stop: int
    classifier: Classifier

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, K) scores of columns `start` to `stop` of `vectors`."""
        return self.classifier.scores(vectors[:, self.start : self.stop])


@dataclass(frozen=True, eq=False)
class SelectedLogits:
    columns: tuple[str, ...]
    logits: np.ndarray  # (K,) the index of each language's logit

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, K) logits in `vectors`."""
        return vectors[:, self.logits]


@dataclass(frozen=True, eq=False)
class PartsClassifier:
    columns: tuple[str, ...]
    groups: tuple[PartDetectors, ...]
    calibration: Calibration = field(metadata={"stored_as": "weighing"})

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, K) fused log-likelihoods of `vectors`, with a soft floor at 0."""
        if not len(vectors):
            return np.empty((0, len(self.columns)), np.float32)
        check_dimension(vectors, max(group.stop for group in self.groups))
        fused = self.calibration.compute_log_likelihoods(
            np.array([group.scores(vectors) for group in self.groups], float)
        )
        return np.logaddexp(fused, 0).astype(np.float32)
