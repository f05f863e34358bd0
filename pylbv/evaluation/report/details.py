"""The contents of details.json: the data behind one test set's tables, plots and report section."""

import json
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pylbv.base.files import remove_output, replace_atomically, write_text
from pylbv.base.tables import read_text
from pylbv.errors import InputError
from pylbv.evaluation.matched_key import MatchedKey
from pylbv.evaluation.report.formatting import PLOT_FILE_NAMES
from pylbv.metrics.bootstrap import compare_replicates
from pylbv.metrics.identification import (
    compute_confusion_matrix,
    compute_correctness,
    compute_log_losses,
    compute_log_posteriors,
    compute_reliability_curve,
)
from pylbv.metrics.summary import ALL_CONDITIONS, Summary

SystemSummaries = dict[str, dict[str, Summary]]  # by system, then by condition; the final system is last
Details = dict[str, Any]  # JSON-serialisable

FUSED = "fused"
_MAX_LISTED_PAIRS = 20
_MAX_LISTED_ERRORS = 15


def build_details(set_name: str, matched_key: MatchedKey, systems: SystemSummaries) -> Details:
    """Return the report data of `systems` on the set `set_name`: metrics, worst pairs, confusions and worst errors."""
    details: Details = {
        "name": set_name,
        "results": {
            name: {condition: summary.metrics for condition, summary in summaries.items()}
            for name, summaries in systems.items()
        },
        "left_out": len(matched_key.key.languages) - len(matched_key.utterances),
    }
    if not systems:
        return details
    overall = {name: summaries[ALL_CONDITIONS] for name, summaries in systems.items()}
    final_system = list(systems)[-1]
    return details | {
        "final": final_system,
        "comparison": _compare_lbv_with_tv(systems["lbv"], systems["tv"]) if {"lbv", "tv"} <= systems.keys() else [],
        "pairs": _find_worst_pairs(matched_key, overall),
        "reliability": {
            name: compute_reliability_curve(summary.trials.log_likelihoods, summary.trials.labels).tolist()
            for name, summary in overall.items()
        },
        "confusion": _build_confusion_matrix(matched_key, overall[final_system]),
        "errors": _find_worst_errors(matched_key, overall[final_system]),
    }


def _compare_lbv_with_tv(lbv: dict[str, Summary], tv: dict[str, Summary]) -> list[Details]:
    """Return a paired bootstrap test of `lbv` minus `tv` for the EER and Cavg of each condition."""
    return [
        {
            "condition": condition,
            "measure": metric,
            "tv": tv[condition].metrics[metric],
            "lbv": lbv[condition].metrics[metric],
            **compare_replicates(lbv[condition].replicates[metric], tv[condition].replicates[metric])._asdict(),
            "at_chance": [name for name, system in (("TV", tv), ("LBV", lbv)) if is_at_chance(system[condition])],
        }
        for metric, condition in product(("eer", "cavg"), lbv)
        if metric in lbv[condition].replicates
    ]


def is_at_chance(summary: Summary) -> bool:
    """Return whether the accuracy, EER or Cavg of `summary` is no better than that of uninformative scores.

    The EER is taken at the upper end of its confidence interval, if it has one.
    """
    trials, metrics = summary.trials, summary.metrics
    chance_cavg = max(trials.options.miss_weight, trials.options.false_alarm_weight)
    return (
        (metrics["accuracy"] or 0) <= 1 / trials.log_likelihoods.shape[1] + 1e-9
        or (metrics.get("eer_high") or metrics["eer"] or 0) >= 0.5 - 1e-9
        or (metrics["cavg"] or 0) >= chance_cavg - 1e-9
    )


def _find_worst_pairs(matched_key: MatchedKey, systems: dict[str, Summary]) -> list[Details]:
    """Return the language pairs with the highest nonzero minimum cost, averaged over `systems`.

    Ranking by a single system's costs would bias the comparison against that system.
    """
    costs = {name: summary.pairs for name, summary in systems.items()}
    totals = {pair: sum(table[pair].minimum for table in costs.values()) for pair in next(iter(costs.values()))}
    worst_pairs = sorted(filter(totals.get, totals), key=lambda pair: -totals[pair])[:_MAX_LISTED_PAIRS]
    return [
        {
            "languages": [matched_key.classes[i], matched_key.classes[j]],
            "same_branch": bool(matched_key.truth.branches[i] == matched_key.truth.branches[j]),
            "costs": {name: table[i, j]._asdict() for name, table in costs.items()},
        }
        for i, j in worst_pairs
    ]


def _build_confusion_matrix(matched_key: MatchedKey, summary: Summary) -> Details:
    """Return the confusion matrix of `summary` with its classes grouped by branch; those without a branch are last.

    Utterances whose scores all tie, as those without speech do, are counted in "undecided" and not in "counts".
    """
    scores, labels = summary.trials.log_likelihoods, summary.trials.labels
    is_undecided = np.ptp(scores, axis=1) == 0
    counts = compute_confusion_matrix(scores[~is_undecided], labels[~is_undecided])
    branches = [matched_key.branches.get(name, "") for name in matched_key.classes]
    order = sorted(range(len(counts)), key=lambda column: (not branches[column], branches[column]))
    groups = groupby(range(len(order)), key=lambda row: branches[order[row]])
    return {
        "classes": [matched_key.classes[column] for column in order],
        "groups": [{"branch": branch, "rows": list(rows)} for branch, rows in groups],
        "counts": counts[np.ix_(order, order)].round(2).tolist(),
        "undecided": np.bincount(labels[is_undecided], minlength=len(counts))[order].tolist(),
    }


def _find_worst_errors(matched_key: MatchedKey, summary: Summary) -> list[Details]:
    """Return the misclassified utterances of `summary` whose true language has the lowest posterior."""
    scores, labels = summary.trials.log_likelihoods, summary.trials.labels
    misclassified = np.flatnonzero(compute_correctness(scores, labels) == 0)
    losses = compute_log_losses(scores[misclassified], labels[misclassified])
    rows = misclassified[np.argsort(-losses, kind="stable")[:_MAX_LISTED_ERRORS]]
    utterances = [matched_key.utterances[row] for row in rows]
    posteriors = np.exp(compute_log_posteriors(scores[rows]))
    return [
        {
            "utterance": utterance,
            "condition": matched_key.key.conditions.get(utterance, ""),
            "spoken": matched_key.key.languages[utterance],
            "spoken_posterior": float(posterior[label]),
            "chosen": matched_key.classes[posterior.argmax()],
            "chosen_posterior": float(posterior.max()),
        }
        for utterance, label, posterior in zip(utterances, labels[rows], posteriors, strict=True)
    ]


class Section(NamedTuple):
    """The data and plots of one section of the report: a test set, or the cross-validation."""

    details: Details
    images: dict[str, bytes]  # PNG data, by file name


def format_json(value: object) -> str:
    """Serialise `value` as indented JSON with a final newline. NaN and infinity raise ValueError."""
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_images(directory: Path, images: dict[str, bytes]) -> None:
    """Write `images` to `directory`, and remove any stale plot that is not among them."""
    for name in PLOT_FILE_NAMES:
        if name in images:
            with replace_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(images[name])
        else:
            remove_output(directory / name)


def write_section(directory: Path, section: Section) -> None:
    """Write the plots and details.json of `section` to `directory`."""
    write_images(directory, section.images)
    write_text(directory / "details.json", format_json(section.details))


def read_section(directory: Path) -> Section:
    """Read the section that `write_section` wrote to `directory`."""
    path = directory / "details.json"
    try:
        details = json.loads(read_text(path))
    except json.JSONDecodeError:
        raise InputError(f"{path} is not valid JSON; remove it, and rerun the step that wrote it") from None
    images = {name: (directory / name).read_bytes() for name in PLOT_FILE_NAMES if (directory / name).exists()}
    return Section(details, images)
