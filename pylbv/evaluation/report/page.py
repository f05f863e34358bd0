"""Render report.html, a self-contained page without scripts."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pylbv import __version__
from pylbv.base.files import write_text
from pylbv.base.tables import read_table, read_text
from pylbv.errors import InputError
from pylbv.evaluation.report import formatting
from pylbv.evaluation.report.details import Section


@dataclass(frozen=True)
class ExperimentMetadata:
    """The information about an experiment that the report shows with its test results."""

    note: str = ""
    settings: Sequence[str] = ()  # --name=value
    skipped: Mapping[str, Mapping[str, str]] | None = None  # by set, the reason for each utterance
    backend_choices: Mapping[str, str] = field(default_factory=dict)  # by system
    cross_validation: Section | None = None
    studies: Mapping[str, Section] = field(default_factory=dict)  # by test set


def read_skipped_utterances(
    directory: Path, set_names: Sequence[str], sections: Sequence[Section]
) -> dict[str, dict[str, str]]:
    """Return the skipped utterances under the features `directory`, by set, with the reason for each.

    It may hold stale output, so only the test sets in `sections` are read and, if there are any, only `set_names`.
    """
    sets = [directory / name for name in set_names] or sorted(directory.glob("*/"))
    sets += (directory / "test_sets" / details["name"] for details, _ in sections)
    tables = {path: read_table(path / "skipped") for path in sets if (path / "skipped").is_file()}
    return {str(path.relative_to(directory)): table for path, table in tables.items() if table}


def read_backend_choices(directory: Path, sections: Sequence[Section]) -> dict[str, str]:
    """Return the text of SYSTEM/choice.txt under `directory` for each system in `sections` that has one."""
    paths = {system: directory / system / "choice.txt" for details, _ in sections for system in details["results"]}
    return {system: read_text(path).strip() for system, path in paths.items() if path.is_file()}


def read_studies(directory: Path, sections: Sequence[Section]) -> dict[str, Section]:
    """Read the backend study under `directory` of each test set in `sections` that has two or more languages."""
    studies = {}
    for details, _ in sections:
        if details["results"] and details["results"][details["final"]]["all"]["languages"] > 1:
            study = directory / details["name"]
            caption, headings, *rows = read_text(study / "table1.txt").splitlines()
            table = {"caption": caption, "headings": headings.split(), "rows": [row.split() for row in rows]}
            images = {name: (study / name).read_bytes() for name in formatting.STUDY_FIGURE_TITLES}
            studies[details["name"]] = Section(table, images)
    return studies


def write_html_report(path: Path, sections: Sequence[Section], metadata: ExperimentMetadata) -> None:
    """Write the HTML report of the test sets' `sections` and the experiment's `metadata` to `path`."""
    if path.is_dir():
        raise InputError(f"{path} is a directory; give the report's file name, such as {path / 'report.html'}")
    environment = Environment(
        loader=PackageLoader("pylbv.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= vars(formatting) | {"version": __version__}  # the labels and the format_* functions
    environment.filters["to_data_url"] = lambda image: "data:image/png;base64," + base64.b64encode(image).decode()
    write_text(path, environment.get_template("page.html").render(sections=sections, metadata=metadata))
