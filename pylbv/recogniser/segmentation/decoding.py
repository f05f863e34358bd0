"""Decide which languages a recording holds, and then which of them each span has. n spans in time order, K languages.

In a hidden Markov model, the language is drawn again before each span, with that span's switch rate as the probability.
The recording's language set maximises that model's likelihood times its prior, which has a factor for each member.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.identification.evidence import Evidence

_NON_CANDIDATE_ODDS = 0.15  # that the set has a language outside the candidates, divided among those languages
_ODDS_FACTOR = 10.0  # times a candidate's prior gives its odds of being in a recording's set
_PSEUDO_COUNT = 1.0  # spans, added to each member's count when its frequency is estimated
_REJECTION_MARGIN = 3.0  # nats by which `oos` leads in a span that the out-of-set detector rejects
_MIN_SHORTLIST_POSTERIOR = 0.01  # in at least one span
_MIN_LIKELIHOOD = 1e-12  # relative to a span's best language


class Decoding(NamedTuple):
    labels: np.ndarray  # (n,) candidates, or `oos`
    probabilities: np.ndarray  # (n,) of those labels


def decode_spans(
    languages: Sequence[str],
    spans: Sequence[Evidence],
    priors: Mapping[str, float],
    switch_rates: np.ndarray,
    scales: float | np.ndarray = 1.0,
    non_candidate_penalty: float = 0.0,
) -> Decoding:
    """Label `spans`, which have scores for all `languages`, with the candidates in `priors` or with `oos`.

    The other languages compete too, so that speech in one of them is not given to the nearest candidate, but
    lose `non_candidate_penalty` nats in each span. All log-likelihoods are then multiplied by `scales`, () or (n, 1).
    """
    penalties = non_candidate_penalty * np.array([language not in priors for language in languages])
    scores = scales * (np.array([span.log_likelihoods for span in spans]) - penalties)
    is_rejected = np.array([span.is_out_of_set for span in spans])
    if is_rejected.any():
        languages = [*languages, OUT_OF_SET]
        scores = np.c_[scores, np.where(is_rejected, scores.max(axis=1) + _REJECTION_MARGIN, scores.mean(axis=1))]
    names = np.array([language if language in priors else OUT_OF_SET for language in languages])
    odds = _ODDS_FACTOR * np.array([priors.get(name, 0.0) for name in languages]) / sum(priors.values())
    odds[odds == 0] = _NON_CANDIDATE_ODDS / max((odds == 0).sum(), 1)
    counts = np.exp(compute_log_posteriors(scores + np.log(odds))).sum(axis=0) + _PSEUDO_COUNT
    members = select_languages(scores, odds, counts, switch_rates)
    frequencies = odds / (1 + odds)  # other languages get no span, but lower the probabilities
    frequencies[members] = counts[members]
    posteriors = run_forward_backward(scores, frequencies, switch_rates)
    columns = members[posteriors[:, members].argmax(axis=1)]
    probabilities = posteriors.sum(axis=1, where=names[columns, None] == names).clip(max=1)
    for column in np.unique(columns):
        # All of a member's spans may be in a relative instead. Their errors are correlated, so the sum is scaled down.
        rows = columns == column
        pooled = scores[rows].sum(axis=0) / np.sqrt(rows.sum()) + np.log(odds)
        pooled[members[members != column]] = -np.inf
        probabilities[rows] *= min(np.exp(compute_log_posteriors(pooled[None]))[0, names == names[column]].sum(), 1)
    return Decoding(names[columns], probabilities)


def select_languages(
    log_likelihoods: np.ndarray, odds: np.ndarray, counts: np.ndarray, switch_rates: np.ndarray
) -> np.ndarray:
    """Return the indices of the languages that (n, K) `log_likelihoods` support, adding or removing one at a time.

    A language has the prior `odds` of being in the set, and is then drawn in proportion to `counts`.
    """
    peaks = np.exp(compute_log_posteriors(log_likelihoods + np.log(odds))).max(axis=0)
    shortlist = np.flatnonzero(peaks >= min(_MIN_SHORTLIST_POSTERIOR, peaks.max()))
    likelihoods, log_odds = _to_likelihoods(log_likelihoods)[:, shortlist], np.log(odds[shortlist])
    members, best_score = np.zeros(len(shortlist), bool), -np.inf
    while True:
        trials = members ^ np.eye(len(shortlist), dtype=bool)
        trials = trials[trials.any(axis=1)]
        frequencies = trials * counts[shortlist]
        steps = _run_forward(likelihoods, frequencies / frequencies.sum(axis=1, keepdims=True), switch_rates)
        scores = np.log([totals for _, totals in steps]).sum(axis=0) + trials @ log_odds
        if scores.max(initial=-np.inf) <= best_score:
            return shortlist[members]
        members, best_score = trials[scores.argmax()], scores.max()


def compute_switch_rates(centres: np.ndarray, usual_turn: float) -> np.ndarray:
    """Return the (n,) switch rates of spans at the times `centres`, if turns last `usual_turn` seconds on average."""
    return -np.expm1(-np.diff(centres, prepend=0) / usual_turn)


def run_forward_backward(log_likelihoods: np.ndarray, frequencies: np.ndarray, switch_rates: np.ndarray) -> np.ndarray:
    """Return the (n, K) posteriors of spans with `log_likelihoods`, if languages are drawn by their `frequencies`."""
    likelihoods, priors = _to_likelihoods(log_likelihoods), frequencies / frequencies.sum()
    posteriors = np.array([forward for forward, _ in _run_forward(likelihoods, priors, switch_rates)])
    backward = np.ones(len(priors))
    for index in reversed(range(1, len(likelihoods))):
        backward = backward * likelihoods[index]
        backward = (1 - switch_rates[index]) * backward / (backward @ priors) + switch_rates[index]
        posteriors[index - 1] *= backward
    return posteriors / posteriors.sum(axis=1, keepdims=True)


def _run_forward(
    likelihoods: np.ndarray, priors: np.ndarray, switch_rates: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each span's posteriors, and its likelihood, given the spans before it, under each row of `priors`."""
    forward = priors
    for row, switch_rate in zip(likelihoods, switch_rates, strict=True):
        forward = ((1 - switch_rate) * forward + switch_rate * priors) * row
        totals = forward.sum(axis=-1)
        forward /= totals[..., None]
        yield forward, totals


def _to_likelihoods(log_likelihoods: np.ndarray) -> np.ndarray:
    return np.maximum(np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)), _MIN_LIKELIHOOD)
