"""Match the columns of score tables to targets by name, and apply backends to such tables."""

import logging
from collections.abc import Mapping, Sequence

from pylbv.backends.backend import Backend
from pylbv.backends.detectors import parse_column_names
from pylbv.data.languages.names import match_languages
from pylbv.data.languages.targets import OUT_OF_SET
from pylbv.data.readers.scores import ScoreTable
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)


def warn_of_targets_without_columns(
    columns: Sequence[str], targets: Sequence[str], target_map: Mapping[str, str] | None
) -> None:
    """Warn of `targets` that none of `columns` detects. That is valid, but usually a name mismatch."""
    names = _find_targets_without_columns(columns, targets, extend_target_map(columns, targets, target_map))
    if names:
        log.warning(
            "No score column detects %s (the columns are %s), so the backend learns it from development data only; "
            "if a column detects it under another name, list it in --target-map",
            format_truncated_list(names),
            format_truncated_list(columns),
        )


def _find_targets_without_columns(
    columns: Sequence[str], targets: Sequence[str], target_map: Mapping[str, str] | None
) -> list[str]:
    """Return the `targets`, other than the out-of-set class, that none of `columns` detects under `target_map`."""
    column_counts = parse_column_names(columns, targets, target_map).target_mask.sum(axis=1)
    return [name for name, count in zip(targets, column_counts, strict=True) if not count and name != OUT_OF_SET]


def extend_target_map(
    columns: Sequence[str], targets: Sequence[str], target_map: Mapping[str, str] | None
) -> dict[str, str]:
    """Return `target_map`, plus unassigned `columns` that name a target without a column in another case or code."""
    unassigned = {column.split(":", 1)[-1] for column in columns} - {*targets, *(target_map or ())}
    matches = match_languages(unassigned, _find_targets_without_columns(columns, targets, target_map))
    return matches | dict(target_map or {})


def apply_to_table(backend: Backend, table: ScoreTable) -> ScoreTable:
    """Return the table of the uncalibrated log-likelihoods that `backend` gives the scores in `table`."""
    values = backend.log_likelihoods(table.select(languages=backend.columns).values)
    return ScoreTable(table.utterances, list(backend.targets), values)
