#!/usr/bin/env python3
from pathlib import Path
from typing import Literal

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.errors import InputError
from pylbv.evaluation.key import KeyColumns
from pylbv.metrics.options import DecisionOptions


@executable
class ExportNist:
    """Write scores as LRE 2007/2009 trial lines, LRE 2011 pair lines, an LRE 2017/2022 table, or decisions.

    Example: local/export_nist.py --format pairs exp/scores/fused/test/scores.tsv submission.txt
    """

    scores: str = reads("a TSV or CSV table, or a Kaldi archive with a 'languages' file beside it")
    output: Path = writes("the file to write")
    format: Literal["trials", "pairs", "scores", "decisions"] = option("trials", "the output format")
    languages: Path | None = reads("the names of the score columns, one a line, if the scores have no header", None)
    closed_set: bool = option(False, "ignore the out-of-set column")
    test_name: str = option("general_lr", "the first field of trial lines")
    key: Path | None = reads("a key, to end each trial line with the true language", None)
    codes: Path | None = reads("any key that spells the languages as the output should; otherwise --key", None)
    trials: Literal["all", "target", "non-target"] = option("all", "which trial lines to write; needs --key")
    columns: KeyColumns
    decisions: DecisionOptions

    def run(self) -> None:
        from pylbv.base.delimited import escape_formulas, write_tsv
        from pylbv.base.files import replace_atomically
        from pylbv.data.readers.scores import read_scores
        from pylbv.evaluation.export import Submission
        from pylbv.evaluation.key import read_key

        if self.trials != "all" and not self.key:
            raise InputError(f"--trials {self.trials} needs the true languages; give --key")
        submission = Submission.from_table(read_scores(self.scores, self.languages), self.closed_set, self.decisions)
        key, codes = (
            read_key(path, self.columns, submission.utterances).languages if path else None
            for path in (self.key, self.codes)
        )
        submission = submission.rename_targets((codes or key or {}).values())
        if self.format == "decisions":
            write_tsv(self.output, escape_formulas(submission.format_decision_rows()))
            return
        lines = {
            "trials": submission.format_trial_lines(self.test_name, key, self.trials),
            "pairs": submission.format_pair_lines(),
            "scores": submission.format_score_lines(),
        }[self.format]
        with replace_atomically(self.output) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
            file.writelines(lines)
