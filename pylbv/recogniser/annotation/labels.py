"""From an identification and a claimed language to the lid_ columns.

A label is a prior: it multiplies the odds that the audio gives its language. Wrong labels are assumed to come from a
few plausible languages. If they were spread over all of a large model's, a label would outweigh almost any audio.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from pylbv.data.languages.tags import find_languages
from pylbv.errors import InputError
from pylbv.recogniser.identification.decisions import Identification

Status = Literal["ok", "review", "wrong"]

_LABEL_ODDS = 9.0  # nine labels in ten are right
_MAX_RIVALS = 8  # the languages among which the tenth is divided
_OK_PROBABILITY, _WRONG_PROBABILITY = 0.95, 0.12
_FINAL_WRONG_PROBABILITY = 0.01  # stricter, since a larger encoder may yet clear a label that the first one doubts
_DECIMALS = 3


class Annotation(NamedTuple):
    """The cells that are added to a row, whose headings are these names after `lid_`."""

    language: str | None
    answer: str
    probability: float | None
    speech_seconds: float
    error: str | None
    label_probability: float | None = None
    label_status: Status | None = None

    @property
    def is_conclusive(self) -> bool:
        """Whether larger encoders need not run, if this is the first one's result."""
        is_refuted = self.label_status == "wrong" and (self.label_probability or 0) <= _FINAL_WRONG_PROBABILITY
        return self.label_status == "ok" or is_refuted or self.language is None


@lru_cache(4096)
def resolve_label(label: str, languages: tuple[str, ...], allow_related: bool = True) -> Sequence[str]:
    """Return those of `languages` that the name or tag `label` denotes, as `find_languages` does, or none."""
    with suppress(InputError):
        return find_languages(label, languages, allow_related)
    return ()


def build_annotation(result: Identification, label: str | None, languages: tuple[str, ...]) -> Annotation:
    """Return the annotation of `result`, with the status of any `label`. The model has `languages`."""
    probability = result.probability and round(result.probability, _DECIMALS)
    annotation = Annotation(result.language, result.answer, probability, result.speech_seconds, result.error)
    if label is None:
        return annotation
    claimed = [language for language in resolve_label(label, languages) if language in result.probabilities]
    rival_count = min(len(result.probabilities) - len(claimed), _MAX_RIVALS)
    if not (claimed and rival_count):  # with no rival, any audio would confirm the label
        return annotation._replace(label_status="review")
    support = _LABEL_ODDS * rival_count * sum(result.probabilities[language] for language in claimed)
    opposition = sum(value for language, value in result.probabilities.items() if language not in claimed)
    probability = round(support / (support + opposition), _DECIMALS)
    status: Status = "review"
    if probability >= _OK_PROBABILITY and not (result.none_of_these or result.shares):
        status = "ok"
    elif probability <= _WRONG_PROBABILITY and result.shares.keys().isdisjoint(claimed):
        # A relative cannot refute a label: `ku` may be Kurmanji, where the model has only Sorani.
        status = "wrong" if resolve_label(label, languages, allow_related=False) else "review"
    return annotation._replace(label_probability=probability, label_status=status)
