"""Evaluate the systems of an experiment on one of its test sets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pylbv.base.tables import read_table
from pylbv.data.languages.branches import assign_branches
from pylbv.data.readers.scores import read_languages, read_scores
from pylbv.evaluation.comparison import name_systems
from pylbv.evaluation.key import Key
from pylbv.evaluation.matched_key import match_key
from pylbv.evaluation.report.details import FUSED, Details, Section, build_details
from pylbv.metrics.options import EvaluationOptions
from pylbv.metrics.summary import evaluate_conditions


def evaluate_test_set(
    name: str, test_set: Path, score_directories: Sequence[Path], branch_map: Path | None, options: EvaluationOptions
) -> Section:
    """Evaluate `score_directories`, each a SYSTEM/SET, against the key in `test_set`, as the report section `name`.

    The final system is last. A fusion whose scores equal those of its only system is omitted.
    """
    names = name_systems([directory.absolute().parent for directory in score_directories], score_directories)
    sources = dict(zip(names, map(str, score_directories), strict=True))
    key = Key(*(read_table(test_set / table) for table in ("utt2target", "utt2spk", "utt2condition")))
    columns = read_languages(score_directories[-1] / "languages")
    matched_key = match_key(key, columns, assign_branches(columns, branch_map, required=()) if branch_map else {})
    if not matched_key.utterances:
        return Section(build_details(name, matched_key, {}), {})

    from pylbv.evaluation.report.plots import render_plots
    from pylbv.evaluation.report.wang import add_wang_figures

    scores = {system: matched_key.select_scores(read_scores(path), path) for system, path in sources.items()}
    first_system, *other_systems = scores
    if other_systems == [FUSED] and np.allclose(scores[first_system], scores[FUSED], atol=1e-4):
        del scores[FUSED]
    systems = {system: evaluate_conditions(values, matched_key.truth, options) for system, values in scores.items()}
    details = build_details(name, matched_key, systems)
    section = Section(details, render_plots(systems, details))
    return add_wang_figures(section, matched_key, systems, options.pair_duration)


def build_results(section: Section, score_directories: Sequence[Path]) -> Details:
    """Return the metrics of `section` for SET.json, with "fused" whenever that is the last of `score_directories`."""
    results = section.details["results"]
    if results and score_directories[-1].absolute().parent.name == FUSED:
        return results | {FUSED: results[section.details["final"]]}
    return results
