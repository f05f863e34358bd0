"""One data set of an experiment, with its tables read and its files probed."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pylbv.data.experiment.conditions import read_conditions
from pylbv.data.experiment.options import DataOptions, get_role
from pylbv.data.experiment.probing import Header, ProbeResult, make_paths_absolute, probe_directory
from pylbv.data.languages.names import strip_dialect
from pylbv.data.readers.directory import DataDirectory, read_data_directory, read_labels_only
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)


@dataclass
class DataSet:
    """A named data directory, and what stage 0 derives about it. The fields with defaults depend on the other sets."""

    name: str
    directory: DataDirectory  # with absolute paths, and dialects merged if requested
    probe: ProbeResult
    conditions: dict[str, str]
    prefix: str = ""  # prepended to each utterance id that is written
    utt2target: dict[str, str] = field(default_factory=dict)  # anchors are left out
    development: dict[str, str] = field(default_factory=dict)  # the part of utt2target that trains backends and fusion
    speaker_groups: dict[str, str] = field(default_factory=dict)  # by utterance; empty for a test set
    training_overlap: dict[str, str] = field(default_factory=dict)  # a dev set's speaker_groups that training has too

    @property
    def role(self) -> str:
        """One of train, background, dev and test."""
        return get_role(self.name)

    @property
    def languages(self) -> set[str]:
        """The distinct labels."""
        return set(self.directory.utt2lang.values())

    @property
    def unmeasured(self) -> set[str]:
        """The utterances whose duration is unknown until their pipe is run."""
        utterances = self.directory.utterances if self.directory.has_speech else []
        return set(utterances).difference(self.probe.seconds, self.probe.errors)


def select_sets(sets: Iterable[DataSet], *roles: str) -> list[DataSet]:
    """Return those of `sets` that have one of `roles`."""
    return [dataset for dataset in sets if dataset.role in roles]


def load_set(
    name: str,
    path: Path,
    options: DataOptions,
    need_audio: bool,
    problems: list[str],
    cached_headers: Mapping[str, Header],
) -> DataSet:
    """Read the set `name` from `path` and check its tables. The caller decides on the unreadable utterances."""
    if need_audio:
        directory = read_data_directory(path, problems, features=options.input_features is not None)
        directory = make_paths_absolute(directory, problems)
    else:
        directory = read_labels_only(path, problems)
    if options.merge_dialects:
        merged = {key: strip_dialect(label) for key, label in directory.utt2lang.items()}
        directory = replace(directory, utt2lang=merged)
    if directory.features and options.input_features is None:
        problems.append(
            f"{path} has feats.scp but no wav.scp; add --input-features raw if those are raw MFCCs, "
            "or --input-features final if they need no more processing"
        )
    if directory.recordings and options.input_features == "final":
        problems.append(f"{path} has no feats.scp, and final features cannot be made from its audio; add one")
    role, unlabelled = get_role(name), describe_missing_labels(directory)
    if unlabelled and role in ("train", "dev"):
        problems.append(unlabelled)
    elif unlabelled and role == "test" and directory.utt2lang:
        log.warning("%s, or they are scored but left out of the metrics", unlabelled)
    conditions = read_conditions(directory, problems) if role == "test" else {}
    return DataSet(name, directory, probe_directory(directory, cached_headers), conditions)


def describe_missing_labels(directory: DataDirectory) -> str | None:
    """Return an error message that names the utterances of `directory` without a language, if there are any."""
    unlabelled = [key for key in directory.utterances if key not in directory.utt2lang]
    if not unlabelled:
        return None
    if directory.is_scanned:
        remedy = "move each file into its language's subdirectory"
        return f"{directory.path}: no language for {format_truncated_list(unlabelled)}; {remedy}"
    if directory.rows and "utt2lang" not in directory.rows:
        return f"{directory.path}: utt2lang is needed for training; write it, with lines 'utterance language'"
    named = format_truncated_list(f"{key} ({directory.get_location(key)})" for key in unlabelled)
    if directory.rows:
        return f"{directory.path / 'utt2lang'}: no label for {named}; add a line 'utterance language' for each"
    return f"{directory.path}: no language for {named}; give it in a column headed language or label"
