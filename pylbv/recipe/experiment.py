"""Resolve a run's options and stages from the recipe's files and the command line."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any, NamedTuple

from pylbv.base.command_line import format_config_line, parse_explicit_values, read_config
from pylbv.base.options import build_options, iterate_parameters
from pylbv.base.safety import check_outside_inputs
from pylbv.data.experiment.checks import raise_problems
from pylbv.data.experiment.options import get_role, name_sets
from pylbv.errors import InputError, format_truncated_list
from pylbv.recipe.launch.array import parse_launcher
from pylbv.recipe.launch.options import get_job_and_core_counts
from pylbv.recipe.options import Recipe
from pylbv.recipe.resume.commands import find_redirected_step
from pylbv.recipe.resume.records import is_overlapping
from pylbv.systems.features.options import MfccOptions, VadOptions

_PATH_OPTIONS = ("branch_map", "target_map", "ubm", "extractor")  # made absolute, as a stage may change directory


class Stage(NamedTuple):
    """A numbered script of a recipe."""

    number: int
    script: Path

    def __str__(self) -> str:
        return f"Stage {self.number}: {self.script.stem.partition('_')[2]}"

    def read_script(self) -> str:
        """Return the text of the script."""
        return self.script.read_text(encoding="utf-8", errors="replace")


class Experiment(NamedTuple):
    """A run's options and stages."""

    recipe: Recipe
    stages: list[Stage]
    demo: Path | None  # the demo corpus's directory, if that is the data
    cores: int

    def is_included(self, stage: Stage) -> bool:
        """Return whether `stage` lies between --stage and --stop-stage, or is stage 0, which always runs."""
        first, last = self.recipe.stage or 0, self.recipe.stop_stage
        return stage.number == 0 or first <= stage.number <= (stage.number if last is None else last)

    def is_forced(self, stage: Stage) -> bool:
        """Return whether --stage redoes `stage`, stale or not."""
        return self.recipe.stage is not None and stage.number >= self.recipe.stage and self.is_included(stage)


def resolve_experiment(recipe_directory: Path, default_cmd: str, argv: Sequence[str]) -> Experiment:
    """Return the experiment from conf/ in `recipe_directory` and the flags `argv`, which take precedence."""
    directories = recipe_directory.absolute().parent / "lre11", recipe_directory.absolute()  # shared, then specific
    accepted = list(iterate_parameters(Recipe))
    defaults: dict[str, Any] = {"cmd": default_cmd}
    if (recipe_directory / "conf/lang2target").exists():
        defaults["target_map"] = recipe_directory / "conf/lang2target"
    for name in ("mfcc", "vad", "cmvn", "recipe"):
        defaults |= read_config(_find_file(directories, f"conf/{name}.conf"), accepted)
    flags = parse_explicit_values(Recipe, argv, "run.sh", defaults)
    chosen, implied = defaults | flags, dict[str, Any]()
    for name, group in ("mfcc_config", MfccOptions), ("vad_config", VadOptions):
        if chosen.get(name):  # what a Kaldi file omits has Kaldi's default, not the recipe's
            implied |= asdict(group()) | read_config(chosen[name], accepted)
    if chosen.get("vad_config") or chosen.get("input_features"):
        implied["vad"] = "energy"
    chosen |= implied | flags
    demo = _select_demo(chosen, _find_file(directories, "demo"))
    if demo and (demo / "demo.conf").exists():
        chosen |= read_config(demo / "demo.conf", accepted) | flags
    # Links stay as the user wrote them.
    chosen |= {name: Path(os.path.abspath(chosen[name])) for name in _PATH_OPTIONS if chosen.get(name)}  # noqa: PTH100
    if chosen.get("ubm") or chosen.get("extractor"):
        from pylbv.recipe.pretrained import resolve_pretrained_options

        chosen = resolve_pretrained_options(chosen, implied | flags)
    exp = Path(os.path.realpath(chosen.get("exp", Recipe.exp)))  # records hold paths: any spelling must give the same
    if chosen.get("reuse"):
        chosen["reuse"] = Path(os.path.realpath(chosen["reuse"]))
    nj, cores = get_job_and_core_counts(chosen.get("nj"))
    recipe = build_options(Recipe, chosen | {"exp": exp, "nj": nj, "cmd": chosen["cmd"].strip()})
    experiment = Experiment(recipe, _list_stages(directories), demo, cores)
    _check_experiment(experiment)
    return experiment


def _list_stages(directories: tuple[Path, Path]) -> list[Stage]:
    """Return the numbered scripts of `directories` in order. The second directory overrides the first, by name."""
    scripts = {path.name: path for directory in directories for path in directory.glob("*.sh")}
    numbers = {name: int(name.partition("_")[0]) for name in sorted(scripts) if re.match("[0-9]+_", name)}
    return [Stage(numbers[name], scripts[name]) for name in sorted(numbers, key=numbers.__getitem__)]


def _find_file(directories: tuple[Path, Path], name: str) -> Path:
    shared, specific = (directory / name for directory in directories)
    return specific if specific.exists() else shared


def _select_demo(chosen: dict[str, Any], demo: Path) -> Path | None:
    """Add the sets of `demo` to `chosen` and return it, if no set is named, or only those, as in its settings.conf."""
    demo_sets = {"train": demo / "train", "dev": (demo / "dev",), "test": (demo / "test",)}
    named = {role: chosen[role] for role in (*demo_sets, "background") if chosen.get(role)}
    if named and "train" not in named:
        raise InputError(f"--{next(iter(named))} needs --train too; give no data options at all to run the demo")
    if named and named != demo_sets:
        return None
    chosen |= demo_sets
    return demo


def _check_experiment(experiment: Experiment) -> None:
    """Raise InputError for the faults of `experiment` that would otherwise appear only after some work."""
    recipe, stages, demo, _ = experiment
    if not str(recipe.exp).isprintable():
        raise InputError(f"scp files cannot name {str(recipe.exp)!r}; choose an --exp with only printable characters")
    for line in re.findall(r"(?m)^.*[\ud800-\udfff].*", recipe.settings):
        raise InputError(f"{line!r} is not UTF-8; rename the file, or link to it")
    if recipe.reuse and is_overlapping(recipe.reuse, recipe.exp):
        raise InputError(f"--reuse {recipe.reuse} overlaps --exp {recipe.exp}; choose a separate directory for --exp")
    if recipe.reuse and not (recipe.reuse / ".records").is_dir():
        raise InputError(f"--reuse {recipe.reuse} is not an experiment; give the --exp of an earlier run")
    if recipe.cmd:
        parse_launcher(recipe.cmd, recipe.exp)
    for path in filter(None, astuple(recipe.pretrained)):
        if not any("ubm" in entry.needs for entry in recipe.subsystems.values()):
            raise InputError(f"none of --systems would use {path}; add tv, lbv or dot, or leave it out")
        if any(path.resolve().is_relative_to(recipe.exp / name) for name in ("models", "model.h5", "stale")):
            raise InputError(f"{path} would be replaced by this run; copy it out of there, or choose another --exp")
    sets, problems = name_sets(recipe.data), []
    check_outside_inputs(recipe.exp, list(sets.values()))
    for system, external in recipe.external.systems.items():
        roles = ["dev", "test"] if external.input_format == "scores" and recipe.data.dev else ["train", "dev", "test"]
        for source in (external.resolve_path(sets[name]) for name in sets if get_role(name) in roles):
            if system in recipe.subsystems and source and not source.exists():
                problems.append(f"{source}: no such file, for the system {system}; check the path")
    raise_problems(problems)
    saved = recipe.exp / "settings.conf"
    train_line = format_config_line("--train", recipe.data.train)
    if demo and saved.exists() and train_line not in saved.read_text(encoding="utf-8"):
        raise InputError(
            f"{recipe.exp} holds an experiment on other data, which the demo would replace; "
            f"repeat its options, give --config {saved}, or choose another --exp"
        )
    if recipe.stage is not None and not any(map(experiment.is_forced, stages)):
        numbers = format_truncated_list((str(stage.number) for stage in stages), 20)
        raise InputError(f"--stage {recipe.stage} comes after the last stage to run; the stages are {numbers}")
    for stage in stages:
        line = find_redirected_step(stage.read_script())
        if line:
            raise InputError(
                f"{stage.script.name}: a step prints to its log, so put the > inside bash -c '...': {line}"
            )
