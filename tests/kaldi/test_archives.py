import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pylbv.base.shards import Shard
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, ArchiveWriter, read_archive, read_vectors, write_vectors

ARK_AND_SCP = "ark,scp:a.ark,a.scp"
READERS = ["ark:a.ark", "scp:a.scp", "ark:cat a.ark |"]


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(wspecifier, table):
    with ArchiveWriter(wspecifier) as writer:
        for key, array in table.items():
            writer.write(key, array)


@pytest.fixture
def table():
    """Unsorted, and with entries on both sides of every buffer's size."""
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(1, 900, 30), 100_000]
    written = {f"ü\u3000{index}": rng.standard_normal((lengths[index], 3), np.float32) for index in rng.permutation(31)}
    write_table(ARK_AND_SCP, written)
    return written


@pytest.mark.parametrize("rspecifier", READERS)
@pytest.mark.parametrize("count", [2, 40])
def test_read_archive_shards_are_contiguous_in_key_order(table, rspecifier, count):
    shards = [read_archive(rspecifier, Shard(number + 1, count)) for number in range(count)]
    assert [key for shard in shards for key, array in shard if np.array_equal(array, table[key])] == sorted(table)


def test_read_archive_streams_pipe_in_file_order(table):
    assert [key for key, array in read_archive("ark:cat a.ark |") if np.array_equal(array, table[key])] == list(table)


@pytest.mark.parametrize("rspecifier", READERS)
def test_archive_is_thread_safe(table, rspecifier):
    archive = Archive(rspecifier)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda key: np.array_equal(archive[key], table[key]), list(table) * 20))
    assert "other" not in archive


def test_archive_leaves_no_file_open():
    for index in range(50):
        write_table(f"ark,scp:{index}.ark,{index}.scp", {f"u{index}": np.ones(2)})
    before = len(list(Path("/dev/fd").iterdir()))
    archive = Archive("scp:cat *.scp |")
    assert sum(vector.sum() for vector in archive.values()) == 100
    assert len(list(Path("/dev/fd").iterdir())) <= before


def test_archive_and_writer_use_standard_streams(table):
    copy = """
from pylbv.kaldi.archives import Archive, ArchiveWriter
with ArchiveWriter("ark:-") as writer:
    for key, array in Archive("ark:-").items():
        writer.write(key, array)
"""
    result = subprocess.run([sys.executable, "-c", copy], input=Path("a.ark").read_bytes(), capture_output=True)
    write_table("ark:| cat > sorted.ark", dict(sorted(table.items())))
    assert result.stdout == Path("sorted.ark").read_bytes()


@pytest.mark.parametrize("options", ["ark,scp", "ark,t,scp"])
def test_archive_writer_round_trips_values_in_directory_with_punctuation(options):
    values = np.array([0, 1e-5, 1e-42, -3.4e38, 1 / 3, np.inf, np.nan], np.float32)
    table = {"column": values[:, None], "integers": np.arange(6).reshape(2, 3).T, "row": values[None], "vector": values}
    write_table(f"{options}:a b,c:1/a.ark,a b,c:1/a.scp", table | {"empty": np.zeros((0, 5))})
    archive = Archive("scp:a b,c:1/a.scp")
    for key, array in table.items():
        assert_array_equal(archive[key], array.astype(np.float32), strict=True)
    assert archive.shape("empty") == (0, 0)  # Kaldi aborts on 0 x 5


@pytest.mark.parametrize("key", ["", "a b", "a\nb", "a\udcff", "first"])
def test_archive_writer_keeps_old_files_on_failure(key):
    write_table(ARK_AND_SCP, {"old": np.ones(1)})
    with pytest.raises(InputError, match=r"a\.ark"), ArchiveWriter(ARK_AND_SCP) as writer:
        writer.write("first", np.ones(1))
        writer.write(key, np.ones(1))
    assert sorted(path.name for path in Path().iterdir()) == ["a.ark", "a.scp"]
    assert list(Archive("scp:a.scp")) == list(Archive("ark:a.ark")) == ["old"]


def test_archive_writer_removes_old_scp_before_replacing_ark(monkeypatch):
    write_table(ARK_AND_SCP, {"old": np.ones(1)})
    rename, seen = Path.replace, []
    monkeypatch.setattr(
        Path, "replace", lambda old, new: seen.append((new.name, Path("a.scp").exists())) or rename(old, new)
    )
    write_table(ARK_AND_SCP, {"new": np.ones(1)})
    assert seen == [("a.ark", False), ("a.scp", False)]


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_archive_writer_leaves_no_scp_on_full_disk():
    with pytest.raises(OSError, match="No space"):
        write_table("ark,scp:/dev/full,a.scp", {"a": np.ones(1)})
    assert not list(Path().iterdir())


@pytest.mark.parametrize("value", [-np.inf, 1e300])
def test_archive_writer_rejects_text_that_kaldi_cannot_read(value):
    with pytest.raises(InputError, match=r"'a'.*binary"):
        write_table("ark,t:a.ark", {"a": np.array([value])})


@pytest.mark.parametrize("rspecifier", READERS)
def test_read_vectors_sorts_by_key(rspecifier):
    write_vectors(ARK_AND_SCP, ["b", "a"], np.array([[1.0, 2], [3, 4]]))
    keys, matrix = read_vectors(rspecifier)
    assert keys == ["a", "b"]
    assert_array_equal(matrix, np.float32([[3, 4], [1, 2]]), strict=True)


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        ([1.0], "has 1 values but 'b' has 2"),
        ([1, np.nan], "holds NaN"),
        ([1, 1e300], "holds NaN or infinity"),
        (np.ones((3, 2)), "is a 3 x 2 matrix"),
        ([], "is empty"),
    ],
)
def test_read_vectors_names_invalid_vector(invalid, message):
    write_table(ARK_AND_SCP, {"a": np.array(invalid), "b": np.ones(2), "c": np.ones((1, 2))})
    with pytest.raises(InputError, match=f"scp:a.scp: 'a' {message}"):
        read_vectors("scp:a.scp")
