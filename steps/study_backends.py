#!/usr/bin/env python3
import logging
from dataclasses import replace
from pathlib import Path

from pylbv.base.options import argument, declare_force_option, option, writes
from pylbv.base.program import executable
from pylbv.base.safety import check_declared_files, register_files

_FIGURE_PATTERNS = ("eer_by_*.png", "cmxe_by_*.png", "costs_by_*.png", "development_*_scores.png")
_TABLE_FILE_NAMES = ("table1.txt", "results.tsv")


@executable
class StudyBackends:
    """Reproduce the backends paper's Table 1 and five figures on an experiment's classifier scores.

    The results are measured on a test set: to choose a backend, use --backend auto instead.

    Example: steps/study_backends.py exp/lre11
    """

    exp: Path = argument("an experiment that has run to its classifiers")  # a step lists the inputs in it with --in
    output: Path | None = writes(
        "the directory for table1.txt, results.tsv and the figures; otherwise EXP/study",
        None,
        form="plot",
        files=_FIGURE_PATTERNS,
    )
    test: str | None = option(None, "the test set's name; otherwise the first that has labels")
    condition: str = option("all", "the duration to measure, as the results name it")
    shrinkage: bool = option(True, "regularised backends and fusion; false gives the paper's, as --plain-backend does")
    force: bool = declare_force_option()

    def run(self) -> None:
        output = self.output or self.exp / "study"
        check_declared_files(replace(self, output=output))
        register_files(output, _TABLE_FILE_NAMES, force=self.force, dry_run=True)
        self._run_study(output)

    def _run_study(self, output: Path) -> None:
        """Train and evaluate every backend, and write the tables and figures to the directory `output`."""
        from pylbv.base.delimited import escape_formulas, write_tsv
        from pylbv.base.files import write_text
        from pylbv.evaluation.study.experiment import read_study
        from pylbv.evaluation.study.figures import write_figures

        for logger_name in ("pylbv.backends", "pylbv.fusion"):  # each message would repeat 100 times
            logging.getLogger(logger_name).setLevel(logging.WARNING)
        study = read_study(self.exp, self.test, self.condition, unregularised=not self.shrinkage)
        register_files(output, _TABLE_FILE_NAMES, force=self.force)
        write_text(output / "table1.txt", study.format_eer_table())
        write_figures(study, output)
        write_tsv(output / "results.tsv", escape_formulas(study.format_result_rows()))
        print(f"{study.format_eer_table()}\nThe table, the figures and every result are in {output}")
