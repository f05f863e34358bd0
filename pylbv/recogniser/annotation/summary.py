"""The counts with which a run ends."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import get_args

from pylbv.errors import escape_control_characters, format_truncated_list
from pylbv.recogniser.annotation.labels import Annotation, Status, resolve_label
from pylbv.recogniser.model.structure import Model

_MAX_LANGUAGES, _MAX_CONFUSIONS = 150, 10


@dataclass
class AnnotationSummary:
    """Counts of a corpus's rows, including any that were not written. `str` gives them as tables."""

    answers: Counter[str] = field(default_factory=Counter)
    """By lid_answer."""
    statuses: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By claimed language, and then by status."""
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Of the readable rows that are not ok, by claimed language and answer, where those differ."""
    unknown_labels: set[str] = field(default_factory=set)
    """The claimed languages that the model lacks."""
    first_error: str | None = None
    _names: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def row_count(self) -> int:
        return self.answers.total()

    @property
    def error_count(self) -> int:
        return self.answers["unreadable"]

    def add_row(self, label: str | None, annotation: Annotation, model: Model) -> None:
        """Count a row that claims `label`, and that `model` gave `annotation`."""
        answer = annotation.answer
        self.answers[answer] += 1
        self.first_error = self.first_error or annotation.error
        if answer not in self._names:
            name = model.get_language_name(answer)
            self._names[answer] = answer if name == answer else f"{name} ({answer})"
        if label is not None and annotation.label_status:
            self.statuses[label][annotation.label_status] += 1
            claimed = resolve_label(label, model.languages)
            if not claimed:
                self.unknown_labels.add(label)
            if annotation.label_status != "ok" and answer not in claimed and not annotation.error:
                self.confusions[label, answer] += 1

    def __str__(self) -> str:
        tables = []
        if sum(counts.total() for counts in self.statuses.values()) < self.row_count:
            rows = [[self._names[answer], count] for answer, count in self.answers.most_common()]
            tables.append(_format_table(["Answer", "Rows"], rows))
        if self.statuses:
            ranked = sorted(self.statuses.items(), key=lambda item: (-item[1].total(), item[0]))
            shown = ranked[:_MAX_LANGUAGES]
            if ranked[_MAX_LANGUAGES:]:
                shown.append(("others", sum((counts for _, counts in ranked[_MAX_LANGUAGES:]), Counter())))
            shown.append(("all", sum((counts for _, counts in shown), Counter())))
            rows = [[label, counts.total(), *(counts[name] for name in get_args(Status))] for label, counts in shown]
            tables.append(_format_table(["Claimed", "Rows", *get_args(Status)], rows))
        if self.confusions:
            pairs = self.confusions.most_common(_MAX_CONFUSIONS)
            rows = [[f"{label} -> {self._names[answer]}", count] for (label, answer), count in pairs]
            tables.append(_format_table(["Commonest confusions", "Rows"], rows))
        if self.unknown_labels:
            labels = format_truncated_list(sorted(self.unknown_labels))
            tables.append(f"The model lacks these claimed languages, so their rows are review: {labels}")
        return escape_control_characters("\n\n".join(tables))


def _format_table(headings: list[str], rows: list[list]) -> str:
    """Return `rows` under `headings`, with the first column aligned left and the counts right."""
    cells = [headings, *([name, *(f"{count:,}" for count in counts)] for name, *counts in rows)]
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    line = "  ".join([f"{{:<{first_width}}}", *(f"{{:>{width}}}" for width in widths)])
    return "\n".join(line.format(*row) for row in cells)
