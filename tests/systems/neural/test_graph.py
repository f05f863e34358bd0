"""Quantised products, and the disk cache of a graph."""

import filelock
import numpy as np
import pytest
from huggingface_hub import constants

from pylbv.systems.neural.networks import whisper
from pylbv.systems.neural.networks.whisper_graph import GraphBuilder
from pylbv.systems.neural.windows import split_into_windows
from pylbv.systems.onnx import graph


@pytest.mark.parametrize(("row_count", "width"), [(1, 64), (7, 131), (40, 1030)])
def test_add_linear_gives_exact_integer_sums_with_paired_codes(row_count, width):
    """Inputs of 255 saturate the 16-bit sums of a processor without VNNI, if any weights can."""
    generator = np.random.default_rng(0)
    weights = np.vstack([np.ones(width), -np.ones(width), generator.uniform(-1, 1, (70, width))]).astype(np.float32)
    inputs = generator.choice(np.float32([0, 255]), (row_count, width), p=[0.2, 0.8])
    codes, scales = graph._quantise_weights(weights, paired=True)
    assert np.abs(codes[:-1:2].astype(int) + codes[1::2]).max() <= 128
    np.testing.assert_allclose(codes.T * scales[:, None], weights, atol=1.001 / 127)
    network = graph.Graph(int8=True, paired=True)
    output = network.add_linear("input", weights, np.zeros(len(weights), np.float32))
    (sums,) = network.create_session({"input": inputs.shape}, {"sums": output}).run(None, {"input": inputs})
    np.testing.assert_allclose(sums, inputs.astype(int) @ codes * scales, rtol=1e-5)


@pytest.fixture
def cache(tmp_path, monkeypatch, load_whisper, sound):
    """Return an empty cache of graphs, whose `compute_logits` loads a network, and which counts the graphs built."""
    build_graph, windows = GraphBuilder.build_graph, split_into_windows(sound(1))

    class Cache:
        directory, build_count = tmp_path / "assets/pylbv/graphs", 0

        def compute_logits(self, precision="int8_paired", **fields):
            return load_whisper(precision, **fields).compute_pooled_blocks(windows)[0]["logits"]

        def list_files(self):
            return list(self.directory.glob("[!.]*"))

    def count_build(builder):
        cache.build_count += 1
        return build_graph(builder)

    cache = Cache()
    cache.expected = cache.compute_logits()  # so narrow a network is not cached
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(whisper, "_MIN_CACHED_WIDTH", 0)
    monkeypatch.setattr(GraphBuilder, "build_graph", count_build)
    return cache


def test_load_session_builds_once_for_each_setting(cache, whisper_directory):
    for _ in range(2):
        np.testing.assert_array_equal(cache.compute_logits(), cache.expected)
        np.testing.assert_allclose(cache.compute_logits(tokens=(12, 11)), cache.expected[::-1], atol=1e-6)
        assert (cache.compute_logits(precision="int8") != cache.expected).all()
        assert (cache.compute_logits(directory=whisper_directory.with_name("whisper_2")) != cache.expected).all()
        assert cache.build_count == len(cache.list_files()) == 4


def test_load_session_replaces_corrupt_file(cache):
    cache.compute_logits()
    (path,) = cache.list_files()
    content = path.read_bytes()
    flipped = [content[:index] + bytes([content[index] ^ 64]) + content[index:][1:] for index in (9, -99, -12, -1)]
    for corrupt in (b"", content[:-1], bytes(len(content)), *flipped):
        path.write_bytes(corrupt)
        np.testing.assert_array_equal(cache.compute_logits(), cache.expected)
        assert path.read_bytes() == content


def test_load_session_replaces_graph_of_other_source_code(cache, monkeypatch):
    cache.compute_logits()
    (old_path,) = cache.list_files()
    monkeypatch.setattr(whisper, "_GRAPH_SOURCES", whisper._GRAPH_SOURCES[1:])
    cache.compute_logits()
    (new_path,) = cache.list_files()
    assert (cache.build_count, new_path != old_path) == (2, True)


def test_load_session_does_not_wait_for_another_writer(cache):
    cache.compute_logits()
    (path,) = cache.list_files()
    path.unlink()
    with filelock.FileLock(path.with_name(f".{path.stem}.lock")):
        np.testing.assert_array_equal(cache.compute_logits(), cache.expected)
    assert not cache.list_files()


def test_load_session_works_without_writable_cache(cache, tmp_path):
    (tmp_path / "assets").write_text("a file, so that not even root can create the directory")
    np.testing.assert_array_equal(cache.compute_logits(), cache.expected)
    assert cache.build_count == 1
