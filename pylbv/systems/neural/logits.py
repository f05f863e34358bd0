"""Scores of a model's languages from Whisper's language identification. n vectors, K languages, W of Whisper's.

Each language is represented by the posteriors expected from Whisper: one-hot if Whisper knows the language, and
otherwise their mean over its training speech, such as mostly Turkish and some Kazakh.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from pylbv.data.languages.tags import find_languages, find_macrolanguage
from pylbv.errors import InputError
from pylbv.metrics.identification import compute_log_posteriors

_MIN_POSTERIOR_RATIO = 0.1  # of a language's mean posterior for its logit to its largest mean posterior
_STANDARD_CODES = {"jw": "jv", "tl": "fil", "no": "nb"}


@dataclass(frozen=True, eq=False)
class Logits:
    start: int  # the index of the first logit in a vector
    codes: tuple[str, ...]  # W
    mean_posteriors: np.ndarray = field(metadata={"stored_as": "signatures"})  # (K, W)

    @property
    def is_known(self) -> np.ndarray:
        """(K,): whether Whisper has a logit for the language."""
        return self.mean_posteriors.max(axis=1) == 1

    def compute_log_posteriors(self, vectors: np.ndarray) -> np.ndarray:
        """Return Whisper's (n, W) log-posteriors from the logits in `vectors`."""
        return compute_log_posteriors(vectors[:, self.start : self.start + self.mean_posteriors.shape[1]])

    def compute_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return (n, K) negative KL divergences of `vectors` from each language: for a known one, its log-posterior."""
        entropies = -(self.mean_posteriors * np.log(self.mean_posteriors + 1e-30)).sum(axis=1)
        return self.compute_log_posteriors(vectors) @ self.mean_posteriors.T + entropies


def compute_mean_posteriors(log_probabilities: np.ndarray, labels: np.ndarray, languages: Sequence[str]) -> np.ndarray:
    """Return the (K, W) mean posteriors of `languages`, from the (n, W) `log_probabilities` of speech with `labels`.

    A language without speech gets zeros.
    """
    is_member = np.array(languages, str)[:, None] == labels
    return is_member @ np.exp(log_probabilities) / np.maximum(is_member.sum(axis=1, keepdims=True), 1)


def assign_one_hot_posteriors(means: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the (K, W) `means`, one-hot at a language's logit in `indices` unless its speech rarely gets that one."""
    one_hot = np.arange(means.shape[1]) == indices[:, None]
    is_known = (means * one_hot).sum(axis=1) >= _MIN_POSTERIOR_RATIO * means.max(axis=1)
    return np.where(is_known[:, None], one_hot, means)


def find_logit_indices(languages: Sequence[str], codes: Sequence[str]) -> np.ndarray:
    """Return the index in Whisper's `codes`, or -1, of each of `languages`: labels such as `deu`, `de-AT`, `german`."""
    # Cantonese has a code from large-v3 on, and never falls back on `zh`, which stands for Mandarin.
    standard_codes = list(dict.fromkeys([*(_STANDARD_CODES.get(code, code) for code in codes), "yue"]))
    indices = np.full(len(languages), -1)
    for row, language in enumerate(languages):
        label = language.partition(" ")[0]
        for candidate in filter(None, (label, find_macrolanguage(label))):
            with suppress(InputError):
                indices[row] = standard_codes.index(find_languages(candidate, standard_codes)[0])
                break
    return np.where(indices < len(codes), indices, -1)
