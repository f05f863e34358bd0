"""A human-readable summary of the data sets."""

from collections.abc import Sequence
from itertools import groupby

from pylbv.data.experiment.datasets import DataSet


def describe_sets(sets: Sequence[DataSet]) -> str:
    """Return a table with a line for each of `sets` and each language of the first."""
    rows = [("", "utterances", "hours", "speakers", "")]
    for dataset in sets:
        count, labels, unmeasured = len(dataset.languages), dataset.directory.utt2lang, dataset.unmeasured
        languages = {0: "no labels", 1: "1 language"}.get(count, f"{count} languages")
        rows.append((dataset.name, *_format_totals(dataset, dataset.directory.utterances, unmeasured), languages))
        for label, keys in groupby(sorted(labels, key=labels.__getitem__), labels.get) if dataset is sets[0] else ():
            rows.append((f"  {label}", *_format_totals(dataset, list(keys), unmeasured), ""))
    width = max(len(row[0]) for row in rows)
    lines = [f"{row[0]:<{width}} {row[1]:>11} {row[2]:>9} {row[3]:>9}  {row[4]}".rstrip() for row in rows]
    pipe_count = sum(len(dataset.unmeasured) for dataset in sets)
    if pipe_count:
        lines.append(f"+ leaves out {pipe_count} utterances from pipes; a utt2dur file would give their durations")
    return "\n".join(lines)


def _format_totals(dataset: DataSet, utterances: Sequence[str], unmeasured: set[str]) -> tuple[str, str, str]:
    """Return the count, hours and speaker count of `utterances` of `dataset`. A + marks that some are `unmeasured`."""
    seconds, speakers = dataset.probe.seconds, dataset.speaker_groups or dataset.directory.utt2spk
    hours = sum(seconds.get(key, 0) for key in utterances) / 3600
    suffix = "" if unmeasured.isdisjoint(utterances) else "+"
    speaker_count = len({speakers[key] for key in utterances})
    return str(len(utterances)), f"{hours:.2f}{suffix}" if seconds or suffix else "-", str(speaker_count)
