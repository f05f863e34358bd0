"""Find a model's languages by any common tag or name: `pt-BR`, `zh`, `ger`, `chinese`, `Deutsch`."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import product
from typing import TYPE_CHECKING

from pylbv.data.languages.names import (
    find_standard_name,
    iterate_parent_labels,
    match_languages,
    normalise_name,
    read_language_table,
)
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.errors import InputError, format_truncated_list

if TYPE_CHECKING:
    from langcodes import Language

# ISO 639-3 codes these dialects as languages, and gives them no macrolanguage.
_STANDARD_LANGUAGES = {"gsw": "de", "bar": "de", "swg": "de"}
_SERBO_CROATIAN_NAMES = ("sh", "hbs", "hbs_latn", "serbo_croatian")
# Closest first: the same variety, the same language, its dominant member (zh is cmn), a member of Serbo-Croatian,
# and a dialect's standard language.
_MATCH_RULES: tuple[Callable[[Language, Language], bool], ...] = (
    lambda query, tag: bool(query.territory) and (query.language, query.territory) == (tag.language, tag.territory),
    lambda query, tag: query.language == tag.language,
    lambda query, tag: query.prefer_macrolanguage().language == tag.prefer_macrolanguage().language,
    lambda query, tag: query.language == _get_macrolanguage(tag) == "sh",
    lambda query, tag: _STANDARD_LANGUAGES.get(query.language or "") == tag.language,
)


def find_languages(name: str, known: Sequence[str], allow_related: bool = True) -> list[str]:
    """Return the labels in `known` that `name` denotes: one, or all the varieties of that language.

    Failing that, `allow_related` gives a macrolanguage's members (`ku` finds `ckb`), or a member's macrolanguage.
    """
    match = match_languages([name], known).get(name)
    if match:
        return [match]
    name_tag, name_tags = _parse_tag(name), _find_tags(name)
    if name_tag and name_tag not in name_tags:  # NIST's fre-hat parses as French
        name_tag = None
    matches = [label for label in known if name_tag and _parse_tag(label) == name_tag]
    if len(matches) == 1:  # the table joins nb and nn
        return matches
    tags = {label: _find_tags(label) for label in known}
    if name_tags:  # cmn and yue both have aliases in zh, but are not each other
        tags = {
            label: [] if found and _are_siblings(found[0], name_tags[0]) else found for label, found in tags.items()
        }
    # A tag is tried before its aliases, which is how zlm finds msa.
    for queries, is_match in product([[name_tag] if name_tag else [], name_tags], _MATCH_RULES):
        matches = [label for label in known if any(is_match(query, tag) for query in queries for tag in tags[label])]
        if matches:
            return matches
    related = name_tags[:1] if allow_related else []
    matches = [label for label in known for query in related if _are_nested(query, _parse_tag(label))]
    if matches:
        return matches
    raise InputError(f"the model has no language '{name}'; choose from {format_truncated_list(known, 30)}")


def split_language_names(text: str, known: Sequence[str]) -> list[str]:
    """Split `text` at commas, and also at spaces where each word is in `known`, unlike in `Swiss German`."""
    names = []
    for phrase in filter(None, map(str.strip, text.split(","))):
        try:
            names += [word for word in phrase.split() if find_languages(word, known)]
        except InputError:
            if not (match_languages([phrase], known) or _parse_tag(phrase)):
                raise
            names.append(phrase)
    return names


def find_language(name: str, known: Sequence[str]) -> str:
    """Return the label in `known` that `name` denotes, or raise InputError if there is not exactly one."""
    first, *others = find_languages(name, known, allow_related=False)  # `--drop arz` must not drop all of Arabic
    if others:
        raise InputError(f"'{name}' could be any of {format_truncated_list([first, *others])}; name one of them")
    return first


def find_synonym(name: str, known: Sequence[str]) -> str | None:
    """Return the one label in `known` for the language `name` itself, rather than for a wider or narrower one."""
    tags = {label: _parse_tag(label) for label in known}
    for query in filter(None, map(_parse_tag, [name, find_standard_name(name) or name])):
        matches = [
            label for label, tag in tags.items() if tag and tag.prefer_macrolanguage() == query.prefer_macrolanguage()
        ]
        if len(matches) == 1:
            return matches[0]
    return None


def find_macrolanguage(label: str) -> str | None:
    """Return the code of the macrolanguage of `label`, such as `ar` for `arz` or `arabic_iraqi`, if it has one."""
    return next(filter(None, map(_get_macrolanguage, _find_tags(label))), None)


@cache
def get_english_name(label: str) -> str:
    """Return the English name of `label` if it is an ISO 639-3 code, and otherwise `label` itself."""
    import langcodes

    is_code = re.fullmatch("[a-z]{3}", label) and label != OUT_OF_SET and langcodes.tag_is_valid(label)
    return langcodes.get(label).language_name().partition(" (")[0] if is_code else label


@lru_cache(4096)
def _find_tags(label: str) -> list[Language]:
    """Return the tags of `label` and of its aliases in the built-in table, or else those of its nearest parent."""
    for spelling in iterate_parent_labels(label):
        name = find_standard_name(spelling)
        aliases = [alias for alias, language in read_language_table().items() if language.name == name]
        tags = list(filter(None, map(_parse_tag, [spelling, *aliases])))
        if tags:
            if _parse_tag(spelling):  # the table joins nb and nn, but neither is an alias of the other
                tags = [tag for tag in tags if not _are_siblings(tag, tags[0])]
            return [tag for tag in tags if not tag.extlangs] or tags  # NIST's fre-hat is Haitian, not French
    return []


def _are_siblings(first: Language, second: Language) -> bool:
    """Return whether `first` and `second` are different members of one macrolanguage."""
    macrolanguage = _get_macrolanguage(first)
    return bool(macrolanguage) and macrolanguage == _get_macrolanguage(second) and first.language != second.language


def _are_nested(first: Language, second: Language | None) -> bool:
    """Return whether one of `first` and `second` is the whole macrolanguage of the other."""
    if second is None or "id" in (first.language, second.language):  # in practice, `ms` excludes Indonesian
        return False
    return _get_macrolanguage(first) == str(second) or _get_macrolanguage(second) == str(first)


def _get_macrolanguage(tag: Language) -> str | None:
    from langcodes.data_dicts import MACROLANGUAGES

    return MACROLANGUAGES.get(tag.language or "")


@lru_cache(4096)
def _parse_tag(text: str) -> Language | None:
    """Return the language of `text`, a BCP 47 tag or a name in any language, or None."""
    import langcodes
    from language_data import names

    if normalise_name(text) in _SERBO_CROATIAN_NAMES:  # langcodes would replace it with Serbian alone
        return langcodes.get("sh", normalize=False)
    with suppress(ValueError):
        tag = langcodes.get(text)
        if tag.language and tag.is_valid():
            return tag
    with suppress(LookupError):
        name = text.replace("_", " ")
        tag = langcodes.find(name)
        # `find` also accepts any text that only starts with a name, such as 'french creole' or 'english/french'.
        if names.normalize_name(name) in names.TRIES["und/name_to_language"]:
            return tag
    return None
