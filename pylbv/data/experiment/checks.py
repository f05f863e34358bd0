"""Checks that compare data sets, or that test whether the data suffices to train a system."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import mode

from pylbv.data.experiment.datasets import DataSet
from pylbv.data.readers.directory import DataDirectory
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

MIN_UTTERANCES = 2  # per language: one to train on while the other is held out
MIN_SECONDS = 10  # of all training and background audio
MAX_DETECTORS = 2000  # a backend holds their covariance
_MAX_LISTED = 20  # problems per file, or utterances per message


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one InputError for all `problems`, limited per file so that no file hides the errors of the others."""
    counts: Counter[str] = Counter()
    lines = []
    for problem in dict.fromkeys(problems):
        file = problem.partition(":")[0]
        counts[file] += 1
        if counts[file] <= _MAX_LISTED:
            lines.append(problem)
    lines += [f"{file}: {count - _MAX_LISTED} more problems" for file, count in counts.items() if count > _MAX_LISTED]
    if lines:
        raise InputError("\n  ".join([f"{counts.total()} problems in the data:", *lines] if lines[1:] else lines))


def check_data_size(train: DataSet, pool: Sequence[DataSet], problems: list[str]) -> None:
    """Append to `problems` if `train` has too few languages or utterances, or `pool` has too little audio."""
    path, labels = train.directory.path, train.directory.utt2lang
    if len(train.languages) == 1:
        problems.append(f"{path}: the only language is {min(train.languages)}; add speech in at least one more")
    usable = Counter(label for key, label in labels.items() if key not in train.probe.errors)
    scarce = sorted(label for label in train.languages if usable[label] < MIN_UTTERANCES)
    if usable and scarce:
        problems.append(
            f"{path}: too little data, with fewer than {MIN_UTTERANCES} readable utterances of "
            f"{format_truncated_list(scarce)}; add more, give the lengths of long pipes in utt2dur, "
            "or join dialects with --merge-dialects"
        )
    seconds = sum(sum(dataset.probe.seconds.values()) for dataset in pool)
    if train.probe.seconds and seconds < MIN_SECONDS and not any(dataset.unmeasured for dataset in pool):
        problems.append(
            f"{path}: too little data, with {seconds:.1f} s of audio in all; give at least {MIN_SECONDS} s, "
            "and better some minutes a language"
        )


def check_detectors(languages: Collection[str], branches: Mapping[str, str] | None, problems: list[str]) -> None:
    """Append to `problems` if `languages` need more detectors than a model can have.

    With `branches`, a language that has relatives, or may be assigned some in stage 2, has a second detector.
    """
    count = len(languages)
    if branches is not None:
        sizes = Counter(branches.get(language) for language in languages)
        count += sum(size for branch, size in sizes.items() if branch is None or 1 < size < len(languages))
    if count > MAX_DETECTORS:
        problems.append(
            f"{len(languages)} languages need {count} detectors, and a model can have {MAX_DETECTORS}; "
            "leave some languages out, or join dialects with --merge-dialects"
            + (", or do without lbv" if len(languages) <= MAX_DETECTORS else "")
        )


def check_spelling(sets: Sequence[DataSet], targets: Iterable[str], problems: list[str]) -> None:
    """Append to `problems` if labels of `sets`, or `targets`, differ only in case: they would be distinct classes."""
    first: dict[str, tuple[str, str]] = {}
    for dataset in sets:
        examples = {label: key for key, label in reversed(dataset.directory.utt2lang.items())}
        for label, key in sorted(examples.items()):
            location = dataset.directory.get_location(key, "utt2lang")
            spelling, first_location = first.setdefault(label.casefold(), (label, location))
            if spelling != label:
                problems.append(f"{location}: '{label}' is spelled '{spelling}' in {first_location}; spell them alike")
    seen: dict[str, str] = {}
    for target in sorted(targets):
        spelling = seen.setdefault(target.casefold(), target)
        if spelling != target:
            problems.append(f"the targets '{spelling}' and '{target}' differ in case only; spell them alike")


def check_feature_dimensions(sets: Sequence[DataSet], problems: list[str]) -> None:
    """Append to `problems` if the feature matrices of `sets` differ in their number of columns."""
    widths = {
        (dataset.directory.path, key): dataset.probe.headers[text].width
        for dataset in sets
        for key, text in dataset.directory.features.items()
        if text in dataset.probe.headers and dataset.probe.headers[text].width
    }
    modal_width = mode(widths.values() or [0])
    mismatched = defaultdict(list)
    for (path, key), width in widths.items():
        if width != modal_width:
            mismatched[path].append(f"{key} has {width}")
    problems += (
        f"{path / 'feats.scp'}: most features have {modal_width} columns, but {format_truncated_list(texts)}; "
        "make all sets' features with one configuration"
        for path, texts in mismatched.items()
    )
    audio = [str(dataset.directory.path) for dataset in sets if dataset.directory.recordings]
    if audio and any(dataset.directory.features for dataset in sets):
        message = "%s: no feats.scp, so features come from the audio; they must match the given ones"
        log.warning(message, format_truncated_list(audio))


def report_unreadable(
    directory: DataDirectory, reasons: Mapping[str, str], max_bad_fraction: float, problems: list[str]
) -> None:
    """Warn of the unreadable utterances in `reasons`, or append to `problems` if they exceed `max_bad_fraction`."""
    if not reasons:
        return
    total = len(directory.utterances)
    count = f"{directory.path}: {len(reasons)} of {total} utterances cannot be read"
    listing = ""
    for key in sorted(reasons)[:_MAX_LISTED]:
        location = f" ({directory.get_location(key)})" if directory.rows else ""
        listing += f"\n    {key}{location} {reasons[key]}"
    if len(reasons) > _MAX_LISTED:
        listing += f"\n    and {len(reasons) - _MAX_LISTED} more"
    if len(reasons) == total:
        problems.append(f"{count}, so nothing is left; correct them:{listing}")
    elif len(reasons) / total > max_bad_fraction and len(set(map(directory.get_recording_id, reasons))) > 1:
        problems.append(
            f"{count}; correct or remove them, or raise --max-bad-share from {max_bad_fraction:g}:{listing}"
        )
    else:
        log.warning("%s and are skipped:%s", count, listing)
