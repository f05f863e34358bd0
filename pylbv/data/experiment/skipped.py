"""Account for every utterance of a set after feature extraction."""

import logging
from dataclasses import replace
from pathlib import Path

from pylbv.base.tables import read_table
from pylbv.data.experiment.checks import raise_problems, report_unreadable
from pylbv.data.readers.directory import read_data_directory
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)

NO_SPEECH = "no speech"  # the prefix of the reason for an utterance that was readable


def check_skipped(
    set_directory: Path, features: Path, max_bad_fraction: float, utt2lang: Path | None
) -> dict[str, str]:
    """Return the reason for each utterance of `set_directory` that the extraction in `features` skipped.

    Raise InputError if over `max_bad_fraction` are unreadable, or if a language of `utt2lang` has no speech left.
    """
    directory = read_data_directory(set_directory)
    usable, skipped = read_table(features / "utt2num_frames"), read_table(features / "skipped")
    expected, problems = set(directory.utterances), []
    for description, keys in {
        "are neither in utt2num_frames nor in skipped": expected - usable.keys() - skipped.keys(),
        "are both in utt2num_frames and in skipped": usable.keys() & skipped.keys(),
        f"do not belong to {set_directory}": (usable.keys() | skipped.keys()) - expected,
    }.items():
        if keys:
            problems.append(
                f"{features}: {format_truncated_list(sorted(keys))} {description}; recompute the features (--stage 1)"
            )

    unreadable = {key: reason for key, reason in skipped.items() if not reason.startswith(NO_SPEECH)}
    # Without its rows, since the line numbers of stage 0's copy would mislead.
    report_unreadable(replace(directory, rows={}), unreadable, max_bad_fraction, problems)
    remedy = "check that the audio is not silent, too short or on another channel, and the VAD settings"
    silent = [key for key in skipped if key not in unreadable]
    listing = format_truncated_list(silent)
    if silent and utt2lang and not usable:
        problems.append(f"{set_directory}: no usable speech at all, and only silence in {listing}; {remedy}")
    elif silent:
        log.warning("%s: no speech in %d of %d utterances: %s", set_directory, len(silent), len(expected), listing)
    if utt2lang and usable:
        labels = read_table(utt2lang)
        lost = sorted(set(labels.values()) - {labels.get(key) for key in usable})
        if lost:
            problems.append(f"{set_directory}: no usable speech is left in {format_truncated_list(lost)}; {remedy}")
    raise_problems(problems)
    return skipped
