"""Read the study's inputs from an experiment directory. Like the paper's, the study is closed-set."""

import logging
from pathlib import Path

from pylbv.base.tables import read_numbered_lines, read_table
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.data.readers.scores import read_scores
from pylbv.errors import InputError, format_truncated_list
from pylbv.evaluation.study.comparison import Study
from pylbv.fusion.development import DevelopmentSet

log = logging.getLogger(__name__)


def read_study(exp: Path, name: str | None, condition: str, unregularised: bool) -> Study:
    """Return the study of `exp` on `condition` of the test set `name` (default: the first labelled one).

    `unregularised` gives the backends and the fusion as published.
    """
    development = _read_set(exp, "backend_train", unregularised)
    development = development.select_utterances([target != OUT_OF_SET for target in development.utt2target.values()])
    names = sorted(key.parent.name for key in (exp / "data" / "test_sets").glob("*/utt2target"))
    if not names:
        raise InputError(f"{exp} has no labelled test set; run the recipe with one as --test")
    name = name or names[0]
    if name not in names:
        raise InputError(f"{exp} has no labelled test set '{name}'; give --test one of {format_truncated_list(names)}")
    test = _read_set(exp, f"test_sets/{name}", unregularised)
    if condition != "all":
        conditions = read_table(exp / "data" / "test_sets" / name / "utt2condition")
        if condition not in conditions.values():
            known = format_truncated_list(["all", *sorted(set(conditions.values()))])
            raise InputError(f"{name} has no condition '{condition}'; give --condition one of {known}")
        test = test.select_utterances([conditions.get(key) == condition for key in test.utt2target])
    targets = set(development.utt2target.values())
    in_set = test.select_utterances([target in targets for target in test.utt2target.values()])
    if len(set(in_set.utt2target.values())) < 2:
        raise InputError(f"{name} has fewer than two of the target languages; give --test another set")
    if len(in_set.utt2target) < len(test.utt2target):
        log.warning("Excluding %d out-of-set utterances of %s", len(test.utt2target) - len(in_set.utt2target), name)
    return Study(development, in_set, f"{name}, {condition}")


def _read_set(exp: Path, set_path: str, unregularised: bool) -> DevelopmentSet:
    """Read the labels of the set `set_path`, and its classifier scores for each system that settings.conf names."""
    lines = (line.partition("=") for _, line in read_numbered_lines(exp / "settings.conf"))
    systems = {flag: value for flag, _, value in lines}.get("--systems", "").strip("\"'").split()
    if not systems:
        raise InputError(f"{exp / 'settings.conf'} names no --systems; give the --exp directory of a finished run")
    data, target_map = exp / "data" / set_path, exp / "data" / "lang2target"
    frames = exp / "features" / set_path / "utt2num_frames"  # external systems have no features
    return DevelopmentSet.from_files(
        {system: read_scores(str(exp / "classifiers" / system / set_path / "scores.ark")) for system in systems},
        data / "utt2target",
        data / "utt2spk",
        frames if frames.exists() else None,
        target_map if target_map.exists() else None,
        unregularised,
    )
