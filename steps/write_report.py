#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, reads_any, writes
from pylbv.base.program import executable
from pylbv.errors import InputError


@executable
class WriteReport:
    """Combine an experiment's evaluations and its cross-validation into one self-contained HTML page.

    Example: steps/write_report.py --settings exp/settings.conf exp/report.html exp/results/lre11
    """

    report: Path = writes("the page, REPORT.html", form="page")
    details: tuple[Path, ...] = reads_any(
        "for each test set, the directory that steps/evaluate.py made beside SET.json"
    )
    cross_validation: Path | None = reads("the directory that steps/cross_validate.py made", None)
    settings: Path | None = reads("the experiment's options, one --name=value a line", None)
    features: Path | None = reads(
        "a directory whose SET/skipped and test_sets/SET/skipped list unusable utterances", None
    )
    sets: tuple[str, ...] = option((), "the SETs of --features to list beside the test sets; otherwise all")
    backends: Path | None = reads("a directory whose SYSTEM/choice.txt list each backend's selected settings", None)
    studies: Path | None = reads("a directory with the output of steps/study_backends.py for each test SET", None)
    note: str = option("", "a line to show at the top")

    def run(self) -> None:
        from pylbv.base.tables import read_numbered_lines
        from pylbv.evaluation.report import page
        from pylbv.evaluation.report.details import read_section

        if not (self.details or self.cross_validation):
            raise InputError("there is nothing to report; give a test set's directory, or --cross-validation")
        sections = [read_section(directory) for directory in self.details]
        validation = read_section(self.cross_validation) if self.cross_validation else None
        all_sections = [*sections, validation] if validation else sections
        settings = read_numbered_lines(self.settings) if self.settings else []
        metadata = page.ExperimentMetadata(
            note=self.note,
            settings=[line for _, line in settings if not line.startswith("#")],
            skipped=page.read_skipped_utterances(self.features, self.sets, sections) if self.features else None,
            backend_choices=page.read_backend_choices(self.backends, all_sections) if self.backends else {},
            cross_validation=validation,
            studies=page.read_studies(self.studies, sections) if self.studies else {},
        )
        page.write_html_report(self.report, sections, metadata)
