"""`pylbv score`."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pylbv.base.options import declare_force_option, format_flags, option, reads, writes
from pylbv.base.tables import read_table
from pylbv.errors import InputError, format_truncated_list
from pylbv.evaluation.key import KeyColumns, convert_to_conditions, map_to_targets, read_key
from pylbv.evaluation.report.formatting import PLOT_FILE_NAMES
from pylbv.metrics.options import EvaluationOptions

if TYPE_CHECKING:
    from pylbv.data.readers.scores import ScoreTable
    from pylbv.evaluation.matched_key import MatchedKey
    from pylbv.evaluation.report.details import Details, SystemSummaries

log = logging.getLogger(__name__)

KEY_HELP = "a data directory, a manifest, an utt2lang file, or a TSV or CSV table"


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """Inputs and outputs."""

    languages: Path | None = reads("the names of the score columns, one a line, if the scores have no header", None)
    durations: Path | None = reads("lines of 'utterance seconds', for results by duration", None)
    branch_map: Path | None = reads("lines of 'language branch', for the within-branch Cavg", None)
    target_map: Path | None = reads("lines of 'language target', if the scores' columns are targets", None)
    merge_dialects: bool = option(False, "read the label language.dialect as language")
    json: bool = option(False, "print JSON instead of the table")
    plots: Path | None = writes(
        "a directory for the DET, worst-pair and calibration plots", None, form="plot", files=PLOT_FILE_NAMES
    )
    report: Path | None = writes("a self-contained HTML page", None, form="page")
    columns: KeyColumns
    evaluation: EvaluationOptions

    def evaluate_systems(
        self, key: Path, sources: dict[str, str], settings: list[str]
    ) -> tuple[SystemSummaries, Details]:
        """Evaluate each system's scores in `sources` against `key`, and write any plots and report, with `settings`."""
        from pylbv.data.readers.scores import read_scores
        from pylbv.evaluation.report.details import Section, build_details, write_images
        from pylbv.metrics.summary import evaluate_conditions

        systems: SystemSummaries = {}
        for name, source in sources.items():
            table = read_scores(source, self.languages)
            if not systems:
                matched = self._match_key(key, table)
            systems[name] = evaluate_conditions(matched.select_scores(table, source), matched.truth, self.evaluation)
        details = build_details(key.absolute().name, matched, systems)
        if self.plots or self.report:
            from pylbv.evaluation.report.page import ExperimentMetadata, write_html_report
            from pylbv.evaluation.report.plots import render_plots

            section = Section(details, render_plots(systems, details))
            if self.plots:
                write_images(self.plots, section.images)
            if self.report:
                write_html_report(self.report, [section], ExperimentMetadata(settings=settings))
        return systems, details

    def _match_key(self, path: Path, table: ScoreTable) -> MatchedKey:
        """Read the key `path` and its durations, match it to the columns of `table`, and warn of unmatched ids."""
        from pylbv.data.languages.branches import assign_branches
        from pylbv.evaluation.matched_key import match_key, split_classes

        key = map_to_targets(read_key(path, self.columns, table.utterances), self.target_map, self.merge_dialects)
        if not key.languages:
            raise InputError(f"{path} labels no utterance; give each one's language")
        if self.durations:
            key = replace(key, conditions=convert_to_conditions(read_table(self.durations), self.durations))
            if key.conditions.keys().isdisjoint(key.languages):
                raise InputError(
                    f"{self.durations} lists no utterance of the key; write 'utterance seconds' on each line"
                )
        without_duration = sorted(key.languages.keys() - key.conditions.keys()) if key.conditions else []
        if without_duration and (self.durations or not path.is_dir()):  # the directory's reader warns
            log.warning(
                "no duration for %s; they count in the condition 'all' only", format_truncated_list(without_duration)
            )
        targets, _ = split_classes(table.languages)
        branches = assign_branches(targets, self.branch_map) if self.branch_map else {}
        matched_key = match_key(key, table.languages, branches)
        if not matched_key.utterances:
            raise InputError(
                f"no language of {path} is among those of the scores ({format_truncated_list(targets)}); "
                "use the same names in both, or give --target-map, --merge-dialects or --language-column"
            )
        unlabelled = [utterance for utterance in table.utterances if utterance not in key.languages]
        if unlabelled:
            message = "%d scored utterances are not in the key, and do not count: %s"
            log.warning(message, len(unlabelled), format_truncated_list(unlabelled))
        return matched_key


@dataclass(frozen=True, kw_only=True)
class Score:
    """Evaluate any system's language scores against a key.

    The scores are natural-log likelihoods. Rows and columns are joined with the key by name.

    Example: pylbv score exp/scores/fused/test/scores.tsv data/test --report scores.html
    """

    scores: str = reads("a TSV or CSV table, or a Kaldi archive with a 'languages' file beside it")
    key: Path = reads(KEY_HELP)
    options: ScoringOptions
    force: bool = declare_force_option()

    def run(self) -> None:
        from pylbv.evaluation.report.details import format_json
        from pylbv.evaluation.report.text import format_metrics_table

        name = Path(self.scores).stem
        _, details = self.options.evaluate_systems(self.key, {name: self.scores}, format_flags(self))
        metrics = details["results"][name]
        print(format_json(metrics) if self.options.json else format_metrics_table(metrics), end="")
