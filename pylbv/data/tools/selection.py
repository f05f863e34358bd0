"""Select subsets of utterances. Random selections depend only on the seed and the ids."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, repeat, zip_longest

from pylbv.data.grouping.duplicates import DisjointSets
from pylbv.data.tools.bundle import Bundle
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)


def select_keys_by_value(table: Mapping[str, str], values: Collection[str], flag: str) -> set[str]:
    """Return the keys of `table` that map to one of `values`. Warn, naming `flag`, of values that do not occur."""
    requested = set(values)
    missing = sorted(requested.difference(table.values()))
    if missing:
        log.warning("%s: the directory has no %s", flag, format_truncated_list(missing))
    return {key for key, value in table.items() if value in requested}


def sample_per_language(bundle: Bundle, utterances: Iterable[str], max_count: int, seed: int) -> list[str]:
    """Return a random sample of `utterances` with up to `max_count` for each language in `bundle`."""
    utt2lang, by_language = bundle.tables.get("utt2lang", {}), defaultdict(list)
    for utterance in shuffle_by_hash(utterances, seed):
        by_language[utt2lang.get(utterance)].append(utterance)
    return [utterance for shuffled in by_language.values() for utterance in shuffled[:max_count]]


def hold_out_speakers(bundle: Bundle, fraction: float, seed: int) -> tuple[Bundle, Bundle]:
    """Split `bundle` into the rest and about `fraction` of each language, with no speaker or recording in common.

    Each language is on both sides of the split if its speakers allow that.
    """
    utt2lang = bundle.tables.get("utt2lang", {})
    totals = Counter(utt2lang.get(utterance, "") for utterance in bundle.utterances)
    groups = _group_connected_speakers(bundle)
    counts = {group: Counter(utt2lang.get(utterance, "") for utterance in groups[group]) for group in groups}
    held_out_counts, held_out_groups = Counter[str](), set()

    def compute_error_change(group: str) -> float:
        """Return the change in the sum over languages of |held-out fraction - `fraction`| if `group` is held out."""
        excess = {language: held_out_counts[language] - fraction * totals[language] for language in counts[group]}
        return sum(
            (abs(excess[language] + count) - abs(excess[language])) / totals[language]
            for language, count in counts[group].items()
        )

    def try_hold_out(group: str) -> None:
        """Hold out `group`, unless that would hold out the whole of a language."""
        fits = all(held_out_counts[language] + count < totals[language] for language, count in counts[group].items())
        if fits and group not in held_out_groups:
            held_out_groups.add(group)
            held_out_counts.update(counts[group])

    order = shuffle_by_hash(groups, seed)
    for group in order:
        if compute_error_change(group) < 0:
            try_hold_out(group)
    for group in sorted(order, key=compute_error_change):
        if not all(held_out_counts[language] for language in counts[group]):
            try_hold_out(group)
    if not held_out_groups:
        raise InputError("no speaker can be held out, as no language has two with separate recordings; add speakers")
    unsplit = sorted(language or "(unlabelled)" for language in totals if not held_out_counts[language])
    if unsplit:
        log.warning("too few speakers to hold any out in %s", format_truncated_list(unsplit))
    held_out = {utterance for group in held_out_groups for utterance in groups[group]}
    return bundle.select_utterances(set(bundle.utterances) - held_out), bundle.select_utterances(held_out)


def _group_connected_speakers(bundle: Bundle) -> dict[str, list[str]]:
    """Return the utterances of each connected component of speakers, where a shared recording connects two speakers."""
    utt2spk = bundle.tables["utt2spk"]
    components = DisjointSets[str]()
    first_speakers: dict[str, str] = {}  # by recording
    for utterance in bundle.utterances:
        speaker = utt2spk[utterance]
        components.merge_sets(first_speakers.setdefault(bundle.get_recording(utterance), speaker), speaker)
    groups = defaultdict(list)
    for utterance in bundle.utterances:
        groups[components.find_root(utt2spk[utterance])].append(utterance)
    return groups


def shuffle_by_hash(keys: Iterable[str], seed: int) -> list[str]:
    """Return `keys` sorted by their hash with `seed`: a pseudorandom order that is independent of the input order."""
    return sorted(keys, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())


def interleave_round_robin(queues: Mapping[str, Iterable[str]]) -> Iterator[tuple[str, str]]:
    """Yield (key, item) from `queues` in round-robin order: every queue's first item, then every second, and so on."""
    keyed_queues = (zip(repeat(key), items) for key, items in queues.items())
    return filter(None, chain.from_iterable(zip_longest(*keyed_queues)))
