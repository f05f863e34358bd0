"""The variables of `from_run` and `from_system` in a stage script. A tuple becomes an array, a bool true or false."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass

from pylbv.backends.options import BackendOptions
from pylbv.base.options import format_flags, format_value, iterate_values
from pylbv.data.experiment.options import get_role, name_sets
from pylbv.errors import InputError, format_truncated_list
from pylbv.recipe.experiment import Experiment
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.recipe.options import Recipe
from pylbv.systems.phones.options import PhoneOptions
from pylbv.systems.registry import CLASSIFIER_SPECIFIC_FLAGS
from pylbv.systems.subsystem import SDC, Command, File, FrontEndEntry, Subsystem

_SCALING = BackendOptions(backend="gb", score_norm="none", backend_mean_shrinkage=1, backend_covariance_shrinkage=1)


def build_run_variables(experiment: Experiment) -> dict[str, object]:
    """Return the options of `experiment` (--num-gauss as num_gauss), each group's flags (ubm_opts), and these."""
    recipe, exp = experiment.recipe, experiment.recipe.exp
    data, entries, sets = recipe.data, recipe.subsystems, tuple(name_sets(recipe.data))
    pool, dev, test = (
        tuple(name for name in sets if get_role(name) in roles)
        for roles in (["train", "background"], ["dev"], ["test"])
    )
    audio_systems = tuple(name for name in entries if name not in recipe.external.systems)
    users = {entries[name].front_end: name for name in audio_systems}
    needs = {need for entry in entries.values() for need in entry.needs}
    grouped = "branches" in needs and not data.branch_map  # then stage 2 completes the built-in map
    lang2branch = exp / ("lang2branch" if grouped else "data/lang2branch") if "branches" in needs else data.branch_map
    return {
        **{parameter.name: value for parameter, value in iterate_values(recipe)},
        **{f"{name}_opts": tuple(format_flags(group)) for name, group in vars(recipe).items() if is_dataclass(group)},
        "phone_opts": tuple(format_flags(recipe.get_subsystem_options(PhoneOptions))),
        "spread_opts": tuple(format_flags(ClusterOptions(recipe.cmd, recipe.nj or 1, recipe.least_job_seconds))),
        "demo": experiment.demo,  # the demo corpus's directory, if that is the data
        "sets": sets,  # directories under data/: train, background1..., dev1... and test_sets/NAME
        "pool_sets": pool,
        "dev_sets": dev,
        "test_sets": test,
        "scored_sets": ("dev_all", *test) if dev else test,  # `dev_all` joins all the --dev sets
        "systems": tuple(entries),  # external ones too
        "audible_systems": audio_systems,  # those that start from audio
        "front_end_users": tuple(name for front_end, name in users.items() if front_end != SDC),  # one for each
        "sdc_augment": _format_augmentations(recipe, SDC) if SDC in users else "",
        "gmm_features": _get_features_directory(recipe, recipe.gmm_front_end),  # features/, unless --frames neural
        "need_cepstra": bool(SDC in users or data.input_features),
        "need_ubm": "ubm" in needs,
        "need_branches": "branches" in needs,
        "need_audio": bool(audio_systems),
        "need_waveforms": bool(data.input_features and users.keys() - {SDC}),  # beside the given features
        "waveforms": _get_waveforms_name(recipe),
        "need_own_ids": len(audio_systems) < len(entries),  # external systems are joined by id
        "lang2branch": lang2branch,
        "utt2branch": exp / ("models/lbv" if grouped else "data/train_all") / "utt2branch",
        "lang2target": data.target_map and exp / "data/lang2target",  # --target-map, as stage 0 has resolved it
        "utt2target": exp / ("backends" if recipe.filter.filter_share else "data/backend_train") / "utt2target",
        # Given features say nothing of how to make more, unless they are raw and come with their mfcc.conf.
        "makes_model": bool(
            audio_systems and (recipe.mfcc_config if data.input_features == "raw" else not data.input_features)
        ),
    }


def build_system_variables(recipe: Recipe, system: str) -> dict[str, object]:
    """Return the variables of the entry of `system` in `recipe`."""
    if system not in recipe.subsystems:
        raise InputError(f"'{system}' is not one of this run's systems, {format_truncated_list(recipe.subsystems)}")
    entry, external = recipe.subsystems[system], recipe.external.systems.get(system)
    features = _get_features_directory(recipe, entry.front_end)
    fields = {"exp": recipe.exp, "system": system, "front_end": entry.front_end.name, "features": features}
    fields["waveforms"] = _get_waveforms_name(recipe)
    classifier_flags = format_flags(recipe.classifier)
    specific = set[str]().union(*CLASSIFIER_SPECIFIC_FLAGS.values())
    unused = specific - CLASSIFIER_SPECIFIC_FLAGS.get(entry.classifier, specific)

    def expand_command(command: Command) -> Iterator[str]:
        for word in command:
            if isinstance(word, File):
                yield word.format(**fields)
            elif isinstance(word, str):
                yield word
            elif hasattr(word, "run"):
                yield f"{word.__module__}:{word.__name__}"
            else:
                yield from format_flags(recipe.get_subsystem_options(word))

    return {
        "form": external.input_format if external else "audio",
        # One for each of `sets`, in their order.
        "sources": tuple(map(external.resolve_source, name_sets(recipe.data).values())) if external else (),
        "front_end": entry.front_end.name,
        "front_end_step": tuple(expand_command(entry.front_end.step)),
        "augment": _format_augmentations(recipe, entry.front_end),
        "features": features,  # their directory
        "extractor_step": tuple(expand_command(entry.extractor)),
        "need_branches": "branches" in entry.needs,
        "classifier": entry.classifier,
        "classifier_opts": tuple(flag for flag in classifier_flags if flag.partition("=")[0] not in unused),
        "backend_opts": tuple(format_flags(_select_backend(recipe, entry))),
    }


def format_assignments(variables: Mapping[str, object], names: Iterable[str]) -> str:
    """Return shell-quoted assignments of `variables` for `names`."""
    unknown = [name for name in names if name not in variables]
    if unknown:
        raise InputError(f"there is no variable {format_truncated_list(unknown)}; pylbv/recipe/variables.py lists them")
    return " ".join(f"{name}={_quote_value(variables[name])}" for name in names)


def _select_backend(recipe: Recipe, entry: Subsystem) -> BackendOptions:
    data = recipe.data
    is_one_to_one = not (data.open_set or data.background_anchors or data.target_map)  # of detectors and targets
    return _SCALING if entry.is_calibrated and is_one_to_one and recipe.backend == BackendOptions() else recipe.backend


def _quote_value(value: object) -> str:
    return f"({shlex.join(map(format_value, value))})" if isinstance(value, tuple) else shlex.quote(format_value(value))


def _get_features_directory(recipe: Recipe, front_end: FrontEndEntry) -> object:
    return recipe.exp / "features" / ("" if front_end == SDC else front_end.name)


def _get_waveforms_name(recipe: Recipe) -> str:
    """Return the name of each set's directory for the front ends that cannot take given features."""
    return "waveforms" if recipe.data.input_features else "audio"


def _format_augmentations(recipe: Recipe, front_end: FrontEndEntry) -> str:
    return " ".join(sorted({*(front_end.augment if "auto" in recipe.augment else ()), *recipe.augment} - {"auto"}))
