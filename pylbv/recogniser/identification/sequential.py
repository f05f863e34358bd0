"""A sequential test between the candidate languages and `none of these`.

It stops at the first look at which a hypothesis has a posterior of at least 1 - `max_error`, as the multihypothesis
sequential probability ratio test does. For exact posteriors, that bounds the error rate under any number of looks.
Real scores also fluctuate from one look to the next, and each look is another chance of a false peak. So the audio,
and not the caller, schedules the looks (see `ChannelScorer`), and their number grows with the logarithm of the speech.
The early looks, which are the most frequent and the noisiest, are also tempered.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import numpy as np

from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.errors import InputError
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.identification.decisions import Identification, decide_language
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.model.structure import Model

_NON_CANDIDATE_ODDS = 1.0  # the prior of all other languages together, relative to that of the candidates
_TEMPERING_SECONDS, _TEMPERING_FACTORS = (1, 4), (0.8, 1)  # of the log-likelihoods, interpolated by seconds of speech
_FALSE_FLAG_RATE = 0.02  # of in-set speech, at which an out-of-set detector is trained


class Undecided(Identification):
    """A result that has not passed the test."""

    @property
    def answer(self) -> str:
        return "undecided"


def check_max_error(max_error: float) -> None:
    """Raise InputError unless `max_error` is an error rate that a test can aim for."""
    if not (isinstance(max_error, Real) and 0 < max_error < 0.5):
        raise InputError(f"max_error is {max_error!r}; give a fraction above 0 and below 0.5, such as 0.02 for 2%")


class SequentialTest:
    """The looks so far at the utterance `name`, whose candidates have `priors`."""

    def __init__(self, model: Model, priors: Mapping[str, float], name: str, path: str | None) -> None:
        self._model, self._priors, self._name, self._path = model, priors, name, path
        self._looks: list[tuple[float, Identification]] = []  # each with its error probability
        self._flagged_channel: int | None = None  # that of the latest look, if the out-of-set detector flagged it

    def add_look(self, evidence: Evidence) -> None:
        """Test `evidence`, which covers all the audio so far."""
        was_flagged = self._flagged_channel == evidence.channel
        self._flagged_channel = evidence.channel if evidence.is_out_of_set else None
        result = decide_language(self._model, self._name, self._path, evidence, self._priors)
        if result.language is None or result.shares:
            return
        accept_error, reject_error = self._compute_error_probabilities(evidence, result.language)
        if evidence.is_out_of_set:
            accept_error = 1.0
            reject_error = min(reject_error, _FALSE_FLAG_RATE) if was_flagged else reject_error
        result = replace(result, none_of_these=reject_error < accept_error, branch=None, branch_probability=None)
        self._looks.append((min(accept_error, reject_error), result))

    def get_decision(self, max_error: float) -> Identification | None:
        """Return the result of the first look whose error probability is at most `max_error`, if any."""
        return next((result for error, result in self._looks if error <= max_error), None)

    def _compute_error_probabilities(self, evidence: Evidence, language: str) -> tuple[float, float]:
        """Return the probabilities, given `evidence`, that `language` is wrong and that `none of these` is wrong."""
        languages = np.array(self._model.languages)
        priors = np.array([self._priors.get(label, 0.0) for label in self._model.languages])
        is_none = (priors == 0) | (languages == OUT_OF_SET)
        priors[priors == 0] = _NON_CANDIDATE_ODDS * priors.sum() / max(len(priors) - len(self._priors), 1)
        factor = np.interp(evidence.frame_count * self._model.frame_seconds, _TEMPERING_SECONDS, _TEMPERING_FACTORS)
        posteriors = np.exp(compute_log_posteriors(factor * evidence.log_likelihoods[None] + np.log(priors))[0])
        return float(posteriors[is_none | (languages != language)].sum()), float(posteriors[~is_none].sum())
