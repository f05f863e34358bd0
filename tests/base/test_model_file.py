import random
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from pkgutil import resolve_name

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pylbv
from pylbv.base import kinds, model_file
from pylbv.base.kinds import KINDS
from pylbv.base.model_file import FORMAT_VERSION, load_model, save_model
from pylbv.errors import InputError
from pylbv.systems.gmm.mixture import Gmm

GMM = Gmm(np.float32([0.25, 0.75]), np.arange(6.0).reshape(2, 3), np.ones((2, 3)))
ARRAYS = arrays.arrays(st.sampled_from(["f4", ">f8", "i2", "?"]), arrays.array_shapes(min_dims=0, min_side=0))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | ARRAYS | st.just(GMM)
KEYS = st.text("ab_é", min_size=1)
TREES = st.recursive(LEAVES, lambda tree: st.lists(tree).map(tuple) | st.dictionaries(KEYS, tree), max_leaves=8)


def to_comparable(node):
    """Return the tree `node` in a form that == compares in full."""
    if isinstance(node, np.ndarray):
        return node.dtype, node.shape, node.tobytes()
    if isinstance(node, tuple):
        return tuple(map(to_comparable, node))
    if isinstance(node, dict):
        return [(key, to_comparable(value)) for key, value in node.items()]
    return (type(node), to_comparable(vars(node))) if is_dataclass(node) else repr(node)


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "model.h5", GMM)
    return tmp_path / "model.h5"


@settings(derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(KEYS, TREES, max_size=3))
def test_save_model_round_trips_any_tree(path, tree):
    save_model(path, tree)
    assert to_comparable(load_model(path, dict)) == to_comparable(tree)


def test_load_model_maps_large_arrays_that_outlive_their_file(path):
    tree = {"array": np.arange(2e6).reshape(1000, -1).T, "names": tuple(map(str, range(30000)))}
    save_model(path, tree)
    loaded = load_model(path, dict)
    save_model(path, GMM)
    assert to_comparable(loaded) == to_comparable(tree)


def test_kinds_are_all_dataclasses():
    assert all(is_dataclass(resolve_name(location)) for location in KINDS.values())


def test_load_model_rejects_other_type(path):
    with pytest.raises(InputError, match="holds a Gmm, but a dict"):
        load_model(path, dict)


@pytest.mark.parametrize("newer", [{"format_version": FORMAT_VERSION + 1}, {"kind": np.bytes_("invention")}])
def test_load_model_rejects_newer_format_or_kind(path, newer):
    with h5py.File(path, "r+") as file:
        file.attrs.update(newer)
    with pytest.raises(InputError, match="upgrade pylbv"):
        load_model(path, Gmm)


@dataclass
class Earlier:
    rate: int


@dataclass
class Later:
    rate: int
    channels: int = 1


def test_load_model_defaults_missing_field_and_rejects_unknown_field(path, monkeypatch):
    def save_and_load(model, reader):
        for cls in Earlier, Later:
            monkeypatch.setitem(kinds._KIND_OF, f"{__name__}.{cls.__name__}", "settings")
        monkeypatch.setitem(KINDS, "settings", f"{__name__}.{reader.__name__}")
        save_model(path, {"inner": model})
        return load_model(path, dict)["inner"]

    assert save_and_load(Earlier(8000), Later) == Later(8000, 1)
    with pytest.raises(InputError, match=r"the field 'channels' .* upgrade pylbv"):
        save_and_load(Later(8000, 2), Earlier)


def test_load_is_unaffected_by_overwriting_the_file(path, monkeypatch):
    monkeypatch.setattr(model_file, "_MIN_MAPPED_BYTES", 64)
    tiny = Path(__file__).parents[1] / "recogniser" / "tiny_model"
    shutil.copyfile(tiny / "model.h5", path)
    recogniser = pylbv.load(path)
    before = recogniser.identify(tiny / "clips" / "aa.flac").log_likelihoods
    path.write_bytes(bytes(path.stat().st_size))  # in place, as cp does; a shorter file would be a bus error
    assert recogniser.identify(tiny / "clips" / "aa.flac").log_likelihoods == before


def test_load_model_rejects_foreign_hdf5_file(path):
    h5py.File(path, "w").close()
    with pytest.raises(InputError, match="not a pylbv model"):
        load_model(path, Gmm)


def test_load_model_rejects_truncated_file(path):
    data = path.read_bytes()
    for size in [*range(0, len(data), 97), len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(InputError, match=r"model\.h5 is damaged"):
            load_model(path, Gmm)


def test_save_model_writes_no_global_heap(path):
    assert b"GCOL" not in path.read_bytes()  # HDF5 never returns from reading a damaged one


def test_load_model_never_returns_corrupted_values(path):
    data, rng = path.read_bytes(), random.Random(0)
    for offset in rng.sample([offset for offset, byte in enumerate(data) if byte], 200):
        path.write_bytes(data[:offset] + rng.randbytes(1) + data[offset + 1 :])
        with suppress(InputError):
            assert to_comparable(load_model(path, Gmm)) == to_comparable(GMM)


FULL_DISK = """
import pathlib, resource, sys, numpy
from pylbv.base.model_file import save_model
path = pathlib.Path(sys.argv[1])
for limit in [0, 100, 1000, 3000, 10_000, 100_000, 160_000]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        save_model(path, {"small": numpy.ones(9), "inner": {"large": numpy.ones(20_000)}, "last": numpy.ones(9)})
    except OSError as error:
        print(error.filename)
"""


def test_save_model_keeps_old_file_on_full_disk(path):
    result = subprocess.run([sys.executable, "-c", FULL_DISK, path], capture_output=True, text=True)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", f"{path}\n" * 7)
    assert list(path.parent.iterdir()) == [path]
    assert to_comparable(load_model(path, Gmm)) == to_comparable(GMM)
