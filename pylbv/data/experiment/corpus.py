"""All data sets of an experiment, checked against one another, with their targets and branches."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pylbv.data.experiment import checks
from pylbv.data.experiment.chunks import split_into_chunks
from pylbv.data.experiment.datasets import DataSet, select_sets
from pylbv.data.experiment.options import DataOptions, DataRequirements
from pylbv.data.languages.branches import assign_branches
from pylbv.data.languages.names import match_languages
from pylbv.data.languages.targets import ANCHOR, OUT_OF_SET, find_mapped_target, read_target_map
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)


class Corpus(NamedTuple):
    """The data sets of an experiment, and the tables that are derived from all of them."""

    sets: list[DataSet]  # the training set first
    targets: list[str]
    lang2target: dict[str, str]  # the target map, with a line for each label that it applies to
    branches: dict[str, str] | None


def build_corpus(loaded: list[DataSet], options: DataOptions, needs: DataRequirements, problems: list[str]) -> Corpus:
    """Return the corpus of the `loaded` sets of `options`. It is valid only if nothing is appended to `problems`."""
    sets = loaded if needs.original_ids else split_into_chunks(loaded, options.piece_seconds)
    _disambiguate_ids(select_sets(sets, "train", "background", "dev"), needs.original_ids, problems)
    pool = select_sets(sets, "train", "background")
    checks.check_data_size(sets[0], pool, problems)
    checks.check_feature_dimensions(sets, problems)

    target_map = read_target_map(options.target_map, problems) if options.target_map else {}
    mapped = {label: find_mapped_target(target_map, label) for dataset in sets for label in dataset.languages}
    _assign_training_targets(sets, mapped, set(target_map.values()), options.open_set)
    targets = sorted({target for dataset in sets for target in dataset.development.values()})
    _check_development_sets(sets, mapped, problems)
    if len(sets[0].languages) > 1 and len(targets) < 2:  # a single language is already reported
        problems.append(f"{options.target_map}: it leaves {len(targets)} target(s); map languages to at least two")
    if options.open_set and OUT_OF_SET not in targets:
        problems.append(
            "--open-set has no out-of-set speech to train on; add a --dev set with other languages, "
            f"or map some training or background languages to '{OUT_OF_SET}' with --target-map"
        )
    for dataset in select_sets(sets, "test") if targets else ():
        _assign_test_targets(dataset, mapped, targets)
    checks.check_spelling(loaded, targets if options.target_map else (), problems)

    languages = {label for dataset in pool for label in dataset.languages}
    branches = None
    if needs.branches:
        try:
            branches = assign_branches(languages, options.branch_map, required=sets[0].languages)
        except InputError as error:
            problems += str(error).splitlines()
    checks.check_detectors(languages if options.background_anchors else sets[0].languages, branches, problems)
    lang2target = {label: target for label, target in mapped.items() if target and label in languages}
    return Corpus(sets, targets, target_map | lang2target, branches)


def _disambiguate_ids(sets: Sequence[DataSet], needs_original_ids: bool, problems: list[str]) -> None:
    """Give each of `sets` its name as a prefix if it repeats an id of an earlier one."""
    used_ids: set[str] = set()
    for dataset in sets:
        path, utterances = dataset.directory.path, dataset.directory.utterances
        while any(dataset.prefix + key in used_ids for key in utterances):
            dataset.prefix += f"{dataset.name}-"
        if dataset.prefix and needs_original_ids:
            repeated = format_truncated_list(sorted(used_ids.intersection(utterances)), 3)
            problems.append(f"{path} repeats ids of an earlier set ({repeated}); external systems need distinct ids")
        elif dataset.prefix:
            log.info("%s has ids of an earlier set, so its ids now start with %s", path, dataset.prefix)
        used_ids.update(dataset.prefix + key for key in utterances)


def _assign_training_targets(
    sets: Sequence[DataSet], mapped: Mapping[str, str | None], declared: set[str], open_set: bool
) -> None:
    """Fill `utt2target` and `development` of `sets`, except for the test sets, whose labels define no target.

    `mapped` holds the target map's entry for each label, and `declared` all the targets that the map names.
    """
    known = sets[0].languages | declared
    covered: set[str] = set()  # the targets of the roles so far: cross-validated scores only replace missing ones
    for role, default in {"dev": OUT_OF_SET if open_set else None, "train": None, "background": ANCHOR}.items():
        for dataset in select_sets(sets, role):
            for key, label in dataset.directory.utt2lang.items():
                target = mapped[label] or (label if label in known else default or label)
                if target != ANCHOR:
                    dataset.utt2target[key] = target
                    if target not in covered and (role != "background" or mapped[label]):
                        dataset.development[key] = target
        covered.update(*(dataset.utt2target.values() for dataset in select_sets(sets, role)))


def _assign_test_targets(dataset: DataSet, mapped: Mapping[str, str | None], targets: Sequence[str]) -> None:
    """Fill `utt2target` of the test `dataset`. A label outside `targets` is out-of-set, if that is one of them."""
    for key, label in dataset.directory.utt2lang.items():
        target = mapped[label] or label
        dataset.utt2target[key] = target if target in targets else OUT_OF_SET if OUT_OF_SET in targets else label
    others = sorted(set(dataset.utt2target.values()).difference(targets))
    if others:
        log.warning(
            "%s has languages that are not targets (%s); see --open-set and --target-map",
            *(dataset.directory.path, format_truncated_list(others)),
        )


def _check_development_sets(sets: Sequence[DataSet], mapped: Mapping[str, str | None], problems: list[str]) -> None:
    """Append to `problems` if the dev sets among `sets` spell a training language otherwise, or have too little."""
    train, dev_sets = sets[0], select_sets(sets, "dev")
    unlisted = {label for dataset in dev_sets for label in dataset.languages - train.languages if not mapped[label]}
    for label, trained in sorted(match_languages(unlisted, sorted(train.languages)).items()):
        if label.casefold() != trained.casefold():  # which check_spelling reports
            problems.append(f"--dev has '{label}' where --train has '{trained}'; spell them alike, or use --target-map")
    sizes = Counter(target for dataset in sets for target in dataset.development.values())
    scarce = sorted(target for target, size in sizes.items() if size < checks.MIN_UTTERANCES)
    if dev_sets and scarce:
        problems.append(f"--dev has only one utterance of {format_truncated_list(scarce)}; add more, or remove it")
    dev_targets = {target for dataset in dev_sets for target in dataset.utt2target.values()}
    untrained = sorted(dev_targets.difference(train.utt2target.values(), [OUT_OF_SET]))
    if untrained and train.languages:
        message = "%s: targets with development data only; --open-set would make them out-of-set"
        log.warning(message, format_truncated_list(untrained))
