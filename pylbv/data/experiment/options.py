"""The data options of an experiment, and the names of its sets."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pylbv.base.options import option, reads
from pylbv.data.readers.manifests import is_manifest

Augmentation = Literal["speed", "noise", "reverb", "telephone", "crop"]


def declare_bad_share_option() -> Any:
    """Return the declaration of --max-bad-share."""
    return option(
        0.05, "fraction of a set's utterances that may be unreadable; one recording always may", at_least=0, at_most=1
    )


@dataclass(frozen=True)
class DataOptions:
    """The data: Kaldi data directories, manifests, or directories of audio with a subdirectory per language."""

    train: Path | None = reads("labelled speech to train on", None)
    dev: tuple[Path, ...] = reads("labelled speech for backends and fusion; without it, train is cross-validated", ())
    test: tuple[Path, ...] = reads("speech to score; labels are needed for metrics only", ())
    background: tuple[Path, ...] = reads("more speech for the unsupervised models; it needs no labels", ())
    branch_map: Path | None = reads("lines 'language branch', instead of the built-in map", None)
    target_map: Path | None = reads("lines 'language target'; the target - marks an anchor, oos out-of-set", None)
    merge_dialects: bool = option(False, "read the label language.dialect as language")
    open_set: bool = option(False, "development languages that training lacks form the out-of-set class")
    input_features: Literal["raw", "final"] | None = option(
        None, "use feats.scp instead of audio: raw MFCCs, or final features that need no more processing"
    )
    max_bad_share: float = declare_bad_share_option()
    background_anchors: bool = option(False, "also train detectors for the labelled languages of --background")
    piece_seconds: tuple[float, ...] = option(
        (),
        "lengths to cut long training recordings into, in turn; 0 keeps them whole; unset adapts to the data",
        at_least=0,
    )
    augment_below_hours: float = option(
        1.0, "languages with more training speech than this get no augmented copies", at_least=0
    )


class DataRequirements(NamedTuple):
    """What an experiment's systems require of its data."""

    audio: bool = True  # or features
    branches: bool = False
    original_ids: bool = False  # no id may be renamed
    waveforms: bool = False  # beside given features


def name_sets(options: DataOptions) -> dict[str, Path]:
    """Return the paths of `options` as train, background1..., dev1... and test_sets/NAME, in order. No file is read."""
    sets = {"train": options.train} if options.train else {}
    for role, paths in (("background", options.background), ("dev", options.dev)):
        sets |= {f"{role}{number}": path for number, path in enumerate(_deduplicate_paths(paths).values(), 1)}
    return sets | {f"test_sets/{name}": path for name, path in _name_test_sets(options.test).items()}


def get_role(name: str) -> str:
    """Return the role of the set `name`: train, background, dev or test."""
    return name.partition("/")[0].rstrip("0123456789").removesuffix("_sets")


def _deduplicate_paths(paths: tuple[Path, ...]) -> dict[Path, Path]:
    """Return the distinct `paths`, keyed by their absolute form."""
    return {Path(os.path.abspath(path)): path for path in paths}  # noqa: PTH100 (a link keeps its name)


def _strip_manifest_suffix(path: Path) -> Path:
    """Return `path` without its suffix if it is a manifest: test.csv is the set `test`."""
    return path.with_name(path.name.removesuffix(".gz")).with_suffix("") if is_manifest(path) else path


def _name_test_sets(paths: tuple[Path, ...]) -> dict[str, Path]:
    """Name `paths` by their base names, adding parents until they differ: eval/test becomes eval_test."""
    distinct = _deduplicate_paths(paths)
    depths = dict.fromkeys(distinct, 1)
    while True:
        names = {
            path: "_".join(_strip_manifest_suffix(path).parts[1:][-depth:]) or "root" for path, depth in depths.items()
        }
        counts = Counter(names.values())
        clashing = [path for path in distinct if counts[names[path]] > 1 and depths[path] < len(path.parts) - 1]
        if not clashing:
            break
        depths |= {path: depths[path] + 1 for path in clashing}
    return {
        name if counts[name] == 1 else f"{name}_{number}": distinct[path]  # only a_b/c beside a/b_c gets a number
        for number, (path, name) in enumerate(names.items(), 1)
    }
