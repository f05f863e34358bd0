#!/usr/bin/env python3
from dataclasses import replace
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.base.safety import check_declared_files, register_files
from pylbv.errors import InputError
from pylbv.evaluation.report.formatting import PLOT_FILE_NAMES
from pylbv.metrics.options import EvaluationOptions

_DETAIL_FILE_NAMES = (*PLOT_FILE_NAMES, "details.json")


@executable
class Evaluate:
    """Evaluate several systems on one test set: metrics by duration, a table of them, and plots.

    Example: steps/evaluate.py exp/data/test_sets/lre11 exp/results/lre11.json exp/scores/{tv,lbv,fused}/lre11
    """

    test_set: Path = reads("a directory with utt2target (the key), utt2spk and utt2condition")
    results: Path = writes("SET.json: the metrics, by system and condition")
    scores: tuple[Path, ...] = reads("a directory SYSTEM/SET for each system, the final one last")
    branch_map: Path | None = reads("lines of 'language branch'", None)
    table: Path | None = writes("the results as plain text (default: SET.txt)", None)
    details: Path | None = writes(
        "a directory for the plots and the report's inputs (default: SET)", None, files=_DETAIL_FILE_NAMES
    )
    options: EvaluationOptions

    def run(self) -> None:
        from pylbv.base.files import write_text
        from pylbv.evaluation.report.details import format_json, write_section
        from pylbv.evaluation.report.experiment import build_results, evaluate_test_set
        from pylbv.evaluation.report.text import format_systems_table

        if self.results.suffix != ".json":
            raise InputError(
                f"the results would replace '{self.results}'; name a SET.json after the test set's directory"
            )
        table, details = self.table or self.results.with_suffix(".txt"), self.details or self.results.with_suffix("")
        check_declared_files(replace(self, table=table, details=details))
        section = evaluate_test_set(self.results.stem, self.test_set, self.scores, self.branch_map, self.options)
        implicit_outputs = [] if self.table else [table.name]  # outputs that the user did not name
        implicit_outputs += [] if self.details else [f"{details.name}/{name}" for name in _DETAIL_FILE_NAMES]
        register_files(self.results.parent, implicit_outputs)
        write_section(details, section)
        write_text(table, format_systems_table(section.details))
        write_text(self.results, format_json(build_results(section, self.scores)))
