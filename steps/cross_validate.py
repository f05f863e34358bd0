#!/usr/bin/env python3
import logging
from itertools import batched
from pathlib import Path

from pylbv.base.options import argument, declare_seed_option, option, reads, writes
from pylbv.base.program import executable
from pylbv.errors import InputError
from pylbv.evaluation.report.formatting import PLOT_FILE_NAMES
from pylbv.metrics.options import EvaluationOptions


@executable
class CrossValidate:
    """Evaluate a recogniser on its training data with held-out speakers, and find labels that are probably wrong.

    Example: steps/cross_validate.py --systems tv exp/data out exp/classifiers/tv/backend_train \\
        exp/models/tv/backend.h5 exp/backends/tv/backend_train
    """

    data: Path = argument("the directory that steps/prepare_data.py wrote; its test sets are not read")
    out_dir: Path = writes(
        "the directory for summary.txt, mislabelled.tsv and the report's inputs",
        files=("summary.txt", "mislabelled.tsv", "details.json", *PLOT_FILE_NAMES),
    )
    parts: tuple[Path, ...] = reads(
        "for each system: its classifier's scores, its backend, and the backend's held-out scores"
    )
    systems: tuple[str, ...] = option((), "the systems' names, in the order of their parts")
    utt2num_frames: Path | None = reads("voiced 10 ms frames, to calibrate by the amount of speech", None)
    branch_map: Path | None = reads("lines of 'language branch'", None)
    plots: bool = option(True, "draw the plots too")
    advise: bool = option(True, "warn if there is too little data for tv and lbv")
    seed: int = declare_seed_option()
    options: EvaluationOptions

    def run(self) -> None:
        from pylbv.base.delimited import escape_formulas, write_tsv
        from pylbv.base.files import write_text
        from pylbv.base.tables import format_list
        from pylbv.evaluation.held_out import mislabelled, summary
        from pylbv.evaluation.held_out.scores import LabelledData, SystemScores, cross_validate_calibration
        from pylbv.evaluation.report.details import Section, write_section

        if len(self.parts) != 3 * len(self.systems) or len(set(self.systems)) != len(self.systems):
            raise InputError("give three PARTS for each of --systems, and name each system once")
        logging.getLogger("pylbv.fusion").setLevel(logging.ERROR)  # each fold would repeat the real fusion's warnings
        data, parts = LabelledData.from_directory(self.data), batched(self.parts, 3, strict=True)
        scores = {name: SystemScores.from_files(*paths) for name, paths in zip(self.systems, parts, strict=True)}
        outputs = cross_validate_calibration(scores, data, self.utt2num_frames, self.seed)
        systems, details = summary.evaluate_held_out_scores(outputs, data, self.branch_map, self.options)
        suspects = mislabelled.find_suspect_labels(list(outputs.values())[-1], data.utt2target, data.audio_directories)
        details["mislabelled"] = mislabelled.group_suspects_by_file(suspects)
        details["advice"] = summary.format_data_size_warning(self.systems, self.data) if self.advise else ""
        images = {}
        if self.plots and systems:
            from pylbv.evaluation.report.plots import render_plots

            images = render_plots(systems, details)
        write_section(self.out_dir, Section(details, images))
        write_tsv(self.out_dir / "mislabelled.tsv", escape_formulas(mislabelled.format_suspect_rows(suspects)))
        write_text(self.out_dir / "summary.txt", format_list(list(summary.format_summary_lines(details))))
