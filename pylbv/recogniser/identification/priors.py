"""The candidate languages of a request, and their prior probabilities."""

from collections.abc import Iterable, Mapping, Sequence

from pylbv.data.languages.tags import find_language, find_languages, split_language_names
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.errors import InputError, format_truncated_list
from pylbv.recogniser.model.structure import Model


def resolve_model_priors(
    model: Model, languages: Iterable[str] | None, priors: Mapping[str, float] | None
) -> dict[str, float]:
    """Return the prior of each candidate of `model`: its default prior, unless `languages` or `priors` replace that."""
    if languages is not None or priors or not model.default_priors:
        return resolve_priors(model.languages, languages, priors)
    stored = dict(model.default_priors)
    weights = {language: stored.get(language, 1 / len(stored)) for language in model.languages}  # enrolled: the mean
    total = sum(weights.values())
    return {language: weight / total for language, weight in weights.items()}


def resolve_priors(
    known: Sequence[str], languages: Iterable[str] | None, priors: Mapping[str, float] | None
) -> dict[str, float]:
    """Return the prior of each of `languages`, in the order of `known`. Those without `priors` divide the remainder."""
    accepted = [*dict.fromkeys([*known, OUT_OF_SET])]  # any model can answer `oos`, without a class of that name
    requested = split_language_names(languages, accepted) if isinstance(languages, str) else languages
    candidates = set(known)
    if requested is not None:
        candidates &= {label for name in requested for label in find_languages(name, accepted)}
    given = {find_language(name, known): prior for name, prior in (priors or {}).items()}
    if len(given) < len(priors or {}):
        raise InputError("the priors name one language twice; give each language one")
    outside = sorted(given.keys() - candidates)
    if outside:
        raise InputError(
            f"there is a prior for {format_truncated_list(outside)}, but it is not among the languages; add it to them"
        )
    invalid = [f"{name}={prior}" for name, prior in given.items() if not 0 <= prior <= 1]
    if invalid:
        raise InputError(f"the prior {format_truncated_list(invalid)} is no probability; give numbers from 0 to 1")
    remainder, others = 1 - sum(given.values()), candidates - given.keys()
    if others and remainder < -1e-6:
        raise InputError(f"the priors add up to {1 - remainder:g}; lower them, so that they add up to 1 or less")
    resolved = given | {name: round(remainder, 9) / len(others) for name in others}
    positive = {name: resolved[name] for name in known if resolved.get(name, 0) > 0}
    if not positive:
        raise InputError(f"no language is left to choose from; name one or more of {format_truncated_list(known, 30)}")
    return positive
