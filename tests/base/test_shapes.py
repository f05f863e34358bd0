import re
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import pylbv
from pylbv.base.model_file import load_model, save_model
from pylbv.base.shapes import check_shapes
from pylbv.errors import InputError
from pylbv.systems.dot import DotClassifier
from pylbv.systems.ivector.subspace import Subspace

RELEASED = Path(__file__).parents[1] / "released"
NAMES = [
    *(
        f"format_1/models/{name}"
        for name in ("enrolled", "neural", "neural_frames", "open_set", "phone_cz", "phone_en")
    ),
    *(f"format_2/models/{name}" for name in ("built_in_enrolled", "cepstral", "mixed_enrolled")),
    "format_1/step_files/kaldi_extractor",
]
# Sizes that nothing else depends on: of a t-norm cohort, a shortlist, and subspaces whose factors no classifier takes.
FREE_AXES = re.compile(
    r"/normalisation/\d/columns axis 0|/shortlists/gaussian_indices axis 1$|(/channels|^/subspace)/loadings axis 2"
)


def generate_variants(node, path=""):
    """Yield a path and a copy of `node` for each way to shorten one axis of one array, or to add an axis."""
    if isinstance(node, np.ndarray):
        yield f"{path} with another axis", node[None]
        for axis in np.flatnonzero(node.shape):
            yield f"{path} axis {axis}", node.take(range(node.shape[axis] - 1), axis)
    elif is_dataclass(node):
        for field in fields(node):
            for name, variant in generate_variants(getattr(node, field.name), f"{path}/{field.name}"):
                yield name, replace(node, **{field.name: variant})
    elif isinstance(node, dict):
        for key, member in node.items():
            for name, variant in generate_variants(member, f"{path}/{key}"):
                yield name, node | {key: variant}
    elif isinstance(node, tuple):
        for index, member in enumerate(node):
            for name, variant in generate_variants(member, f"{path}/{index}"):
                yield name, (*node[:index], variant, *node[index + 1 :])


def is_accepted(model):
    try:
        check_shapes(model)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("name", NAMES)
def test_check_shapes_rejects_any_reshaped_array(name):
    variants = generate_variants(load_model(RELEASED / f"{name}.h5", object))
    assert [path for path, variant in variants if not FREE_AXES.search(path) and is_accepted(variant)] == []


@pytest.mark.parametrize("part", ["extractor", "classifier", "backend"])
def test_load_rejects_part_of_another_model(part, tmp_path):
    model, other = (load_model(RELEASED / f"{name}.h5", object) for name in (NAMES[2], "format_2/models/neural"))
    ((name, system),) = model.systems.items()
    system = replace(system, **{part: getattr(other.systems["neural"], part)})
    save_model(tmp_path / "model.h5", replace(model, systems={name: system}))
    with pytest.raises(InputError, match=r"model\.h5 is damaged .*(has shape|system)"):
        pylbv.load(tmp_path / "model.h5")


def test_check_shapes_accepts_dot_classifier_without_eigenchannels():
    assert is_accepted(DotClassifier(("a", "b"), Subspace(np.zeros((4, 3, 0))), np.zeros((2, 12))))
