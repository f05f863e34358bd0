"""Check that the parts of a stored model fit together, without running any of them.

All names here are the stored ones (see kinds.py), so renaming a class or a field does not affect this module.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from pylbv.base.kinds import get_kind, get_stored_members

type Part = SimpleNamespace  # a stored dataclass: its members by stored name, and its derived sizes

# Each rule is `path:shape`. In a path, * is every member of a tuple or dict, and an absent member is skipped. In a
# shape, a letter is a size that must agree within the part, and _ is any size. `<C` requires indices below size C.
_RULES = {
    "gmm": "means:C,D weights:C variances:C,D drift:C,D moments:M shortlists.projection:M,_ shortlists.members:<C",
    "shortlists": "members:K,_ projection:_,K",
    "branch_gmms": "branches:L ubm.means:C,D weights:L,C means:L,C,D variances:L,C,D",
    "space": "loadings:_,_,R growth:R loading_scales:R",
    "factor_extractor": "gmms.means:L,C,D spaces:L spaces.*.loadings:C,D,_",
    "kaldi_aligner": "selector.means:C,D whiteners:C,D,D",
    "kaldi_extractor": "means:C,D aligner.selector.means:C,D whiteners:C,D,D space.loadings:C,D,_",
    "ngram_extractor": "codes:d weights:d",
    "linear_classifier": "columns:K centre:d weights:d,K offsets:K",
    "sparse_classifier": "columns:K axis:d weights:d,K offsets:K",
    "dot_classifier": "columns:K supervector:d offsets:K,d",
    "reduced_frames": "centre:d projection:d,_",
    "pooling": "outputs:d centre:d scales:d",
    "part_detectors": "inputs:d classifier.inputs:d classifier.logits:<d",
    "borrowed_logits": "columns:K logits:K",
    "parts_classifier": "columns:K groups:S groups.*.classifier.columns:K weighing.weights:S,2 weighing.offsets:K",
    "head": "centre:d projection:d,r origin:r centroids:_,r",
    "logits": "width:W signatures:_,W",
    "acceptance": "answers.signatures:K,W places:K places:<W floors:K",
    "second_opinion": "codes:W places:<W weights:2",
    "tier": "inputs:d heads.*.span:<d logits.span:<d terms:T weights:T "
    "offsets:K heads.*.centroids:K,_ logits.signatures:K,_",
    "branch_stage": "inputs:d heads.*.span:<d logits.span:<d weights:2,3,8 condition_ranges:2,2 "
    "branch_indices:K heads.*.centroids:K,_ logits.signatures:K,_",
    "tiered_classifier": "columns:K tiers.*.offsets:K tiers.*.places:K tiers.*.branch_indices:K early_tiers:T sure:T",
    "t_norm": "columns:_",
    "affine": "weights:_,K offsets:K",
    "diagonal_gaussians": "projection.offsets:r means:K,r variances:K,r",
    "student_densities": "whitening.offsets:d means:K,d widths:K",
    "mixtures": "terms:T components.offsets:T",
    "backend": "columns:d targets:K model.inputs:d model.outputs:K "
    "normalisation.*.means:d normalisation.*.deviations:d normalisation.*.columns:<d",
    "fusion": "systems:S languages:K together.weights:S,2 together.offsets:K "
    "alone:S alone.*.weights:1,2 alone.*.offsets:K",
    "coarse_vectors": "codes:n,d centre:d steps:n,1",
    "kept_examples": "targets:n numbers:n speakers:n frames:n scores:n,_ vectors.codes:n,_",
    "added_detectors": "languages:M gains:M offsets:M",
    "chain": "extractor.outputs:d classifier.inputs:d retrained.inputs:d added.*.classifier.inputs:d "
    "rejection.acceptances.*.answers.span:<d examples.vectors.centre:d backend.columns:K examples.scores:_,K",
    "model": "fusion.languages:K chains.*.backend.targets:K",
}

# Sizes that no array has directly. The rules refer to them as to members.
_DERIVED_SIZES: dict[str, Callable[[Any], dict[str, int]]] = {
    "gmm": lambda p: {"moments": 1 + 2 * p.means.shape[-1]},
    "factor_extractor": lambda p: {"outputs": sum(space.loadings.shape[-1] for space in p.spaces)},
    "kaldi_extractor": lambda p: {"outputs": p.space.loadings.shape[-1]},
    "statistics_extractor": lambda p: {"outputs": p.gmms.ubm.weights.size + p.gmms.ubm.means.size},
    "supervector_extractor": lambda p: {"outputs": p.ubm.weights.size + 2 * p.ubm.means.size},
    "ngram_extractor": lambda p: {"outputs": len(p.codes)},
    "pooling": lambda p: {"outputs": sum(width for _, width in p.blocks)},
    "cascade_pooling": lambda p: {"outputs": sum(len(member.centre) for member in p.members)},
    "timed_cascade_pooling": lambda p: {"outputs": sum(len(member.centre) for member in p.members) + 1},
    "linear_classifier": lambda p: {"inputs": len(p.centre)},
    "sparse_classifier": lambda p: {"inputs": len(p.axis)},
    "dot_classifier": lambda p: {
        "inputs": len(p.channels.loadings) + math.prod(p.channels.loadings.shape[:2]),
        "supervector": math.prod(p.channels.loadings.shape[:2]),
    },
    "part_detectors": lambda p: {"inputs": p.stop - p.start},
    "parts_classifier": lambda p: {"inputs": max(group.stop for group in p.groups)},
    "tier": lambda p: {"inputs": p.stop, "terms": 1 + len(p.heads) + bool(p.logits)},
    "branch_stage": lambda p: {"inputs": p.stop},
    "head": lambda p: {"span": p.start + len(p.centre)},
    # Format 1 stores no codes, so neither does a classifier that was enrolled into such a model.
    "logits": lambda p: {"span": p.start + p.signatures.shape[-1], "width": len(p.codes) or p.signatures.shape[-1]},
    "second_opinion": lambda p: {"inputs": p.start + len(p.codes)},
    "tiered_classifier": lambda p: {
        "inputs": len(p.tiers[-1].inputs) + hasattr(p.tiers[0], "condition_ranges"),
        "early_tiers": len(p.tiers) - 1,
    },
    "affine": lambda p: {"inputs": len(p.weights), "outputs": len(p.offsets)},
    "diagonal_gaussians": lambda p: {"inputs": len(p.projection.weights), "outputs": len(p.means)},
    "student_densities": lambda p: {"inputs": len(p.whitening.weights), "outputs": len(p.means)},
    "mixtures": lambda p: {
        "inputs": len(p.components.weights),
        "outputs": len(p.components.offsets) // p.size,
        "terms": len(p.components.offsets) // p.size * p.size,
    },
}
_UBM_MEANS = ("means", "ubm.means", "gmms.means")  # in each kind of extractor


def check_shapes(node: Any) -> Any:
    """Raise ValueError unless the parts under `node` fit together. Return `node` with each dataclass as a Part."""
    if isinstance(node, dict):
        return {name: check_shapes(member) for name, member in node.items()}
    if isinstance(node, tuple):
        return tuple(map(check_shapes, node))
    if not is_dataclass(node):
        return node
    kind, part = get_kind(type(node)), SimpleNamespace(check_shapes(get_stored_members(node)))
    if kind in _DERIVED_SIZES:
        vars(part).update({name: range(size) for name, size in _DERIVED_SIZES[kind](part).items()})
    sizes: dict[str, int] = {}
    for rule in _RULES.get(kind, "").split():
        path, pattern = rule.split(":")
        for value in _find_members(part, path.split(".")):
            _check_shape(f"{kind}.{path}", value, pattern, sizes)
    if kind == "model":
        for name, system in part.chains.items():
            _check_system(part, name, system)
    return part


def _find_members(node: Any, path: list[str]) -> Iterator[Any]:
    """Yield each array or sequence at `path` below `node`."""
    if not path:
        if isinstance(node, np.ndarray | tuple | range):
            yield node
    elif path[0] == "*":
        for member in node.values() if isinstance(node, dict) else node or ():
            yield from _find_members(member, path[1:])
    else:
        yield from _find_members(getattr(node, path[0], None), path[1:])


def _check_shape(name: str, value: Any, pattern: str, sizes: dict[str, int]) -> None:
    """Match `value` against `pattern`, and add the letters that occur for the first time to `sizes`."""
    if pattern.startswith("<"):
        largest, size = np.max(value[-1:] if isinstance(value, range) else value, initial=-1), sizes[pattern[1:]]
        if largest >= size:
            raise ValueError(f"{name} reaches index {largest}, expected indices below {size}")
        return
    shape, symbols = getattr(value, "shape", None) or (len(value),), pattern.split(",")
    if len(shape) != len(symbols):
        raise ValueError(f"{name} has shape {shape}, expected {len(symbols)} dimensions")
    expected = tuple(
        size if symbol == "_" else int(symbol) if symbol.isdecimal() else sizes.setdefault(symbol, size)
        for symbol, size in zip(symbols, shape, strict=True)
    )
    if shape != expected:
        raise ValueError(f"{name} has shape {shape}, expected {expected}")


def _check_system(model: Part, name: str, system: Part) -> None:
    """Check what `system` refers to by name: its entry in the fusion, its front end, and its detectors."""
    if name not in model.fusion.systems or system.front_end not in model.front_ends:
        raise ValueError(f"system {name} is missing from the fusion, or its front end {system.front_end} is missing")
    front_end = model.front_ends[system.front_end]
    computed, pooled = (
        [*_find_members(part, ["blocks"]), *_find_members(part, ["members", "*", "blocks"])]
        for part in (front_end, system.extractor)
    )
    frame_sizes = {
        array.shape[-1]
        for part, path in [(front_end, "projection"), *((system.extractor, path) for path in _UBM_MEANS)]
        for array in _find_members(part, path.split("."))
    }
    if computed != pooled or len(frame_sizes) > 1:
        raise ValueError(f"the extractor of system {name} does not take the features of its front end")
    classifiers = [system.classifier, system.retrained, *(added.classifier for added in system.added)]
    detectors = {column for classifier in classifiers if classifier for column in classifier.columns}
    for column in system.backend.columns:
        if column not in detectors and re.sub("^retrained[:-]", "", column) not in detectors:
            raise ValueError(f"the backend of system {name} takes the detector {column}, which no classifier has")
