"""Find and name the scores of several systems, and compute their paired differences."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from pylbv.base.specifiers import is_specifier, parse_rspecifier
from pylbv.errors import InputError, format_truncated_list
from pylbv.evaluation.report.details import FUSED, Details, SystemSummaries, is_at_chance
from pylbv.metrics.bootstrap import Difference, compare_replicates

COMPARED_METRICS = ("accuracy", "eer", "cavg", "cmxe")


def find_systems(sources: Sequence[str], key: Path) -> dict[str, str]:
    """Return each system's scores by a distinct name. An experiment among `sources` gives all its systems for `key`."""
    sources = [scores for source in sources for scores in _expand_experiment(source, key)]
    return dict(zip(name_systems(list(map(_locate_system, sources)), sources), sources, strict=True))


def _locate_system(source: str) -> Path:
    """Return the path whose last component names the system of `source`: its file, directory or EXP/scores/SYSTEM."""
    path = Path(parse_rspecifier(source).name if is_specifier(source) else source).absolute()
    if not path.is_dir() and path.stem != "scores":
        return path.with_suffix("")
    directory = path if path.is_dir() else path.parent
    return directory.parent if directory.parent.parent.name == "scores" else directory


def name_systems(directories: Sequence[Path], sources: Sequence[object]) -> list[str]:
    """Return the shortest distinct endings of the systems' `directories` or, failing that, their `sources`.

    The component `scores` is omitted, so two experiments give names such as a/lbv and b/lbv.
    """
    components = [[part for part in path.parent.parts if part != "scores"] + [path.name] for path in directories]
    candidates = [
        [str(PurePath(*parts[-length:])) for parts in components] for length in range(1, max(map(len, components)) + 1)
    ]
    given = list(map(str, sources))
    for names in (*candidates, given):
        if len(set(names)) == len(names):
            return names
    raise InputError(f"{max(given, key=given.count)} is given twice; give each system's scores once")


def _expand_experiment(source: str, key: Path) -> list[str]:
    """Return `source` or, if it is an experiment, its systems' scores of the test set that `key` names."""
    if is_specifier(source) or not (Path(source, "settings.conf").exists() or Path(source, "scores").is_dir()):
        return [source]
    directories = [file.parent for file in Path(source).glob("scores/*/*/scores.ark")]
    sets = sorted({directory.name for directory in directories})
    if not sets:
        raise InputError(f"{source} has no scores of a test set; finish its run, with --test")
    key = key.absolute()
    selected = sets if len(sets) == 1 else [name for name in (key.name, key.stem, key.parent.name) if name in sets]
    if not selected:
        raise InputError(
            f"{source} has the test sets {format_truncated_list(sets)}, and none is named like {key}; "
            f"give {Path(source, 'scores/*/SET')} instead"
        )
    by_system = {directory.parent.name: str(directory) for directory in directories if directory.name == selected[0]}
    if len(by_system) == 2:  # the fusion of one system equals that system
        by_system.pop(FUSED, None)
    return [by_system[name] for name in sorted(by_system, key=lambda name: (name == FUSED, name != "tv", name))]


def compute_differences(systems: SystemSummaries) -> list[Details]:
    """Return each of `systems` minus its baseline, by condition and metric, with any paired interval and p-value.

    The baseline is the first system whose name has the same last component or, if there is no other, the first of all.
    """
    first, *others = systems
    baselines = {PurePath(name).name: name for name in reversed(systems)}
    rows = []
    for condition in systems[first]:
        for name in others:
            baseline = first if baselines[PurePath(name).name] == name else baselines[PurePath(name).name]
            summary, reference = systems[name][condition], systems[baseline][condition]
            for metric in COMPARED_METRICS:
                value, baseline_value = summary.metrics[metric], reference.metrics[metric]
                if value is None or baseline_value is None:
                    continue
                row: Details = {"condition": condition, "system": name, "baseline": baseline, "metric": metric}
                row |= {"difference": value - baseline_value} | dict.fromkeys(Difference._fields)
                row["at_chance"] = is_at_chance(summary) or is_at_chance(reference)
                if metric in summary.replicates:
                    row |= compare_replicates(summary.replicates[metric], reference.replicates[metric])._asdict()
                rows.append(row)
    return rows
