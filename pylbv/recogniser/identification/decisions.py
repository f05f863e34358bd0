"""From calibrated log-likelihoods and priors to an answer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.recogniser.identification.evidence import Evidence
from pylbv.recogniser.identification.mixing import estimate_mixture
from pylbv.recogniser.model.structure import Model

_BRANCH_THRESHOLD = 0.8  # a branch is named if it has this probability, and no language has
_NON_CANDIDATE_MARGIN = 2.0  # nats


@dataclass(frozen=True)
class Identification:
    """The result for one utterance."""

    name: str
    """The utterance's id, the file's name without its suffix, or the array's index in the list."""
    language: str | None
    """The likeliest one; `oos` for none of these, and None if there is no speech or an error."""
    probability: float | None
    """Of that language."""
    probabilities: dict[str, float]
    """Of every candidate, from the likeliest. They sum to 1. Empty where `language` is None."""
    branch: str | None
    """Set only where the language is uncertain but its branch is not."""
    branch_probability: float | None
    log_likelihoods: dict[str, float]
    """The recipe's fused scores: calibrated, in nats, and free of priors. Zeros where `language` is None."""
    speech_seconds: float
    error: str | None
    """Why the audio could not be read."""
    path: str | None = None
    """Of the file; None for audio in memory."""
    channel: int = 0
    """Counted from 0."""
    seconds: float = 0.0
    """Of audio, with its pauses."""
    shares: dict[str, float] = field(default_factory=dict)
    """The fraction of the speech in each language, from the largest. Empty unless the answer is `mixed`."""
    none_of_these: bool = False
    """Whether the speech is clearly in none of the candidates. `language` is still the likeliest of them."""
    language_name: str | None = None
    """In English, from the built-in model; from any other, the label again."""
    heard_seconds: float = 0.0
    """Less than `seconds` where only a sample was processed. `speech_seconds` is then estimated from it."""
    track: int | None = None
    """The audio track that holds the channel, counted from 0; None if there is only one, with no language tag."""
    track_language: str | None = None
    """That track's language tag in the container, if it has one."""

    @property
    def answer(self) -> str:
        """The language, `mixed`, `none of these`, `no speech` or `unreadable`."""
        if self.language is None:
            return "unreadable" if self.error else "no speech"
        return "mixed" if self.shares else format_language(OUT_OF_SET if self.none_of_these else self.language)

    def __str__(self) -> str:
        if self.shares:
            return f"mixed ({format_ranking(self.shares)})"
        if self.none_of_these:
            return f"{self.answer} (nearest: {self.language_name})"
        answer = self.language_name if self.language_name and self.answer == self.language else self.answer
        return answer if self.probability is None else f"{answer} ({format_probability(self.probability)})"


def format_language(language: str) -> str:
    """Return `language` for display, with the out-of-set label spelled out."""
    return "none of these" if language == OUT_OF_SET else language


def format_probability(probability: float) -> str:
    """Return `probability` as a percentage that is never rounded up to 100."""
    return ">99%" if probability >= 0.995 else f"{probability:.0%}"


def format_ranking(probabilities: Mapping[str, float], names: Mapping[str, str] = {}) -> str:
    """Return `probabilities` as 'Czech 70%, Polish 30%', showing each language by its entry in `names`, if any."""
    return ", ".join(
        f"{format_language(names.get(language, language))} {format_probability(probability)}"
        for language, probability in probabilities.items()
    )


def decide_channels(
    model: Model, name: str, path: str | None, rows: Sequence[Evidence], priors: Mapping[str, float]
) -> list[Identification]:
    """Return a result for each of the `rows` of the utterance `name`. Several get their channels in their names."""
    return [decide_language(model, f"{name}-ch{row.channel}" if rows[1:] else name, path, row, priors) for row in rows]


def decide_language(
    model: Model, name: str, path: str | None, evidence: Evidence, priors: Mapping[str, float]
) -> Identification:
    """Return the result that `evidence` gives for the utterance `name`, among the languages of `priors`."""
    columns = list(map(model.languages.index, priors))
    log_posteriors = compute_log_posteriors(evidence.log_likelihoods[None, columns] + np.log(list(priors.values())))
    probabilities = zip(priors, np.exp(log_posteriors[0]).tolist(), strict=True) if evidence.frame_count else ()
    ranked = dict(sorted(probabilities, key=lambda entry: -entry[1]))
    language = next(iter(ranked), None)
    result = Identification(
        name=name,
        language=language,
        language_name=language and model.get_language_name(language),
        probability=ranked[language] if language else None,
        probabilities=ranked,
        branch=None,
        branch_probability=None,
        log_likelihoods=dict(zip(priors, evidence.log_likelihoods[columns].tolist(), strict=True)),
        speech_seconds=round(evidence.frame_count * model.frame_seconds, 3),
        error=evidence.error,
        path=path,
        channel=evidence.channel,
        seconds=round(evidence.seconds, 3),
        heard_seconds=round(evidence.seconds - evidence.skipped_seconds, 3),
        track=evidence.track.number if evidence.track else None,
        track_language=evidence.track.language if evidence.track else None,
    )
    if language is None:
        return result
    shares = estimate_mixture(model, evidence, priors)
    if shares:
        return replace(result, shares=shares)
    if language != OUT_OF_SET and (evidence.is_out_of_set or _is_non_candidate(evidence.log_likelihoods, columns)):
        return replace(result, none_of_these=True)
    return result if ranked[language] >= _BRANCH_THRESHOLD else _add_confident_branch(result, dict(model.branches))


def _is_non_candidate(log_likelihoods: np.ndarray, candidates: list[int]) -> bool:
    """Return whether the languages outside the columns `candidates` have a far higher mean likelihood than those."""
    if len(candidates) == len(log_likelihoods):
        return False
    groups = log_likelihoods[candidates], np.delete(log_likelihoods, candidates)
    inside, outside = (np.logaddexp.reduce(group) - np.log(len(group)) for group in groups)
    return bool(outside - inside > _NON_CANDIDATE_MARGIN)


def _add_confident_branch(result: Identification, branches: Mapping[str, str]) -> Identification:
    """Return `result` with the one of `branches` that has most of its probability, unless that has every candidate."""
    by_branch = defaultdict(list)
    for language, probability in result.probabilities.items():
        by_branch[branches.get(language)].append(probability)
    for branch, members in by_branch.items():
        if branch and sum(members) >= _BRANCH_THRESHOLD and len(members) < len(result.probabilities):
            return replace(result, branch=branch, branch_probability=sum(members))
    return result
