"""The description of a model that `pylbv info` prints."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pylbv.base.model_file import load_model
from pylbv.recogniser.model.structure import Model, System
from pylbv.systems.ivector.kaldi_extractor import KaldiExtractor
from pylbv.systems.ivector.subspace import IvectorExtractor

_IGNORED_OPTIONS = ("allow_downsample", "allow_upsample", "vtln_low", "vtln_high")  # only accepted from Kaldi's files


def describe_model(path: Path) -> dict[str, Any]:
    """Load the model in `path`, and return its description as a JSON object."""
    model = load_model(path, Model)
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        version, writer = int(file.attrs["format_version"]), file.attrs["written_by"].decode()
    fusion_weights = dict(zip(model.fusion.systems, model.fusion.relative_weights.tolist(), strict=True))
    front_end_names = dict.fromkeys(system.front_end for system in model.systems.values())
    return {
        "bytes": path.stat().st_size,
        "format_version": version,
        "written_by": "0.2.0" if (version, writer) == (2, "0.1.0") else writer,  # 0.2.0 recorded itself as 0.1.0
        "synthetic": model.synthetic,
        "vad": model.vad or "energy",
        "languages": model.languages,
        "branches": dict(model.branches),
        "speech_seconds": _compute_calibration_range(model),
        "voice_vectors": _count_voice_vectors(model),
        "systems": {
            name: _describe_system(system) | {"fusion_share": fusion_weights[name]}
            for name, system in model.systems.items()
        },
        "front_ends": {name: _describe_front_end(model.front_ends[name]) for name in front_end_names},
    }


def _count_voice_vectors(model: Model) -> int:
    """Return the number of utterances whose vectors any system of `model` keeps for enrolment."""
    kept = [system.examples for system in model.systems.values()]
    return len(
        {number for examples in kept if examples and examples.vectors for number in examples.utterance_indices.tolist()}
    )


def _compute_calibration_range(model: Model) -> list[float] | None:
    """Return the range of speech seconds per utterance that the backends saw, or None if `model` has no examples."""
    examples = next(iter(model.systems.values())).examples
    if not examples:
        return None
    return (np.percentile(examples.frames[examples.is_development], [2, 98]) * model.frame_seconds).round(2).tolist()


def _describe_system(system: System) -> dict[str, Any]:
    examples, extractor = system.examples, system.extractor
    description = {
        "front_end": system.front_end,
        "extractor_megabytes": sum(getattr(leaf, "nbytes", 0) for _, leaf in _iterate_leaves(extractor)) / 1e6,
        "classifier": examples.classifier if examples else None,
        "detectors": len(system.backend.columns),
        "backend": system.backend.options.backend,
        "kept_examples": len(examples.targets) if examples else 0,
        "keeps_vectors": bool(examples and examples.vectors),
    }
    if isinstance(extractor, IvectorExtractor | KaldiExtractor):
        subspaces = extractor.subspaces if isinstance(extractor, IvectorExtractor) else [extractor.subspace]
        shapes = [subspace.loadings.shape for subspace in subspaces]
        description |= {"gaussians": shapes[0][0], "ranks": [shape[-1] for shape in shapes]}
    return description


def _describe_front_end(front_end: Any) -> dict[str, Any]:
    """Return the scalar settings of `front_end` by name, as a list where several parts (two encoders) have the name."""
    values_by_name: dict[str, list[Any]] = {}
    for name, leaf in _iterate_leaves(front_end):
        if name and name not in _IGNORED_OPTIONS and isinstance(leaf, str | int | float):
            values_by_name.setdefault(name, []).append(leaf)
    return {name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()}


def _iterate_leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each array and scalar under `node` with its field's `name`, which is empty for a tuple's members."""
    if is_dataclass(node):
        for field in fields(node):
            yield from _iterate_leaves(getattr(node, field.name), field.name)
    elif isinstance(node, tuple):
        for member in node:
            yield from _iterate_leaves(member)
    else:
        yield name, node
