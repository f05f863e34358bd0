"""Archives of each kind that Kaldi wrote."""

import pickle
import struct
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, ArchiveWriter, read_archive

CASES = Path(__file__).parent.parent / "kaldi_cases"
pytestmark = pytest.mark.filterwarnings("error")


def read_checked(rspecifier):
    """Return the entries of `rspecifier`, after checking that streaming, random access and the headers agree."""
    streamed, archive = dict(read_archive(rspecifier)), Archive(rspecifier)
    assert list(archive) == sorted(streamed)
    for key, array in streamed.items():
        assert_array_equal(archive[key], array, strict=True)
        assert archive.shape(key) == array.shape
    return streamed


def assert_close(table, expected, **tolerances):
    assert list(table) == list(expected)
    for key, array in table.items():
        assert array.shape == np.shape(expected[key])
        assert_allclose(array, expected[key], **tolerances)


@pytest.fixture
def floats():
    data = (CASES / "ark_float/feats.ark").read_bytes()
    offsets = {"u1": (3, 40), "u2": (1141, 30), "u3": (1999, 5)}
    return {
        key: np.frombuffer(data, "<f4", rows * 7, offset + 15).reshape(-1, 7) for key, (offset, rows) in offsets.items()
    }


@pytest.fixture
def ark(tmp_path):
    def save(data):
        (tmp_path / "a.ark").write_bytes(data)
        return f"ark:{tmp_path}/a.ark"

    return save


@pytest.mark.parametrize("case", ["ark_float", "ark_text"])
@pytest.mark.parametrize(
    "rspecifier", ["ark:feats.ark", "scp:feats.scp", "ark,s,cs:cat feats.ark |", "scp:sort -r feats.scp |"]
)
def test_read_archive_reads_float_matrices(kaldi_case, floats, case, rspecifier):
    kaldi_case(case)
    assert_close(read_checked(rspecifier), floats, rtol=1e-6 if case == "ark_text" else 0)


@pytest.mark.parametrize("method", range(1, 8))
def test_read_archive_decodes_compressed_matrices(kaldi_case, method):
    kaldi_case("ark_compressed")
    assert_close(read_checked(f"ark:m{method}.ark"), read_checked(f"ark:m{method}.decoded.ark"), atol=2e-5)


def test_read_archive_keeps_double_precision(kaldi_case, floats):
    kaldi_case("ark_double")
    for key, statistics in read_checked("scp:cmvn.scp").items():
        assert (statistics.dtype, statistics.shape) == (np.float64, (2, 8))
        assert_allclose(statistics[0], [*floats[key].sum(axis=0, dtype=float), len(floats[key])])


@pytest.mark.parametrize("rspecifier", ["ark:binary.ark", "ark:text.ark", "scp:compressed.scp", "ark:compressed.ark"])
def test_read_archive_reads_empty_matrix(kaldi_case, rspecifier):
    kaldi_case("ark_empty")
    assert {key: array.shape for key, array in read_checked(rspecifier).items()} == {
        "a": (1, 2),
        "empty": (0, 0),
        "z": (1, 2),
    }
    assert read_checked("ark:none.ark") == {}


def test_read_archive_reads_gzip_through_pipe_only(kaldi_case, floats):
    kaldi_case("ark_gz")
    assert_close(read_checked("ark:gunzip -c feats.ark.gz |"), floats)
    assert_close(read_checked("scp:feats.scp"), {"u1": floats["u1"]})
    for reader in (read_archive, Archive):
        with pytest.raises(InputError, match=r"exit status 1 .*unexpected end of file"):
            list(reader("ark:gunzip -c cut.ark.gz |"))
        with pytest.raises(InputError, match=r"'ark:gunzip -c feats\.ark\.gz \|'"):
            list(reader("ark:feats.ark.gz"))


def test_archive_applies_ranges(kaldi_case):
    kaldi_case("ark_ranges")
    assert_close(read_checked("scp:feats.scp"), read_checked("ark:expected.ark"))
    bad = Archive("scp:bad.scp")
    for line, key in enumerate(bad, 1):
        for fetch in (bad.__getitem__, bad.shape):
            with pytest.raises(InputError, match=rf"bad\.scp:{line}: '{key}'.* of 40"):
                fetch(key)


def test_archive_rejects_range_beyond_overshoot(kaldi_case):
    kaldi_case("ark_vectors")
    assert read_checked("scp:echo 'a vad.ark:3[30:42]' |")["a"].shape == (10,)
    for location in ["vad.ark:3[30:43]", "vad.ark:3[40:41]", "vad.ark:3[0:1,0:0]", "../ark_float/feats.ark:3[:,0:7]"]:
        with pytest.raises(InputError, match="range"):
            read_checked(f"scp:echo 'a {location}' |")


def test_read_archive_runs_pipe_once_for_all_ranges(kaldi_case, floats, tmp_path):
    kaldi_case("ark_gz")
    pipe = f"echo >> '{tmp_path}/runs'; gunzip -c u1.mat.gz |"
    (tmp_path / "a.scp").write_text(f"a {pipe}[0:9]\nb {pipe}[5:39]\n")
    assert_close(dict(read_archive(f"scp:{tmp_path}/a.scp")), {"a": floats["u1"][:10], "b": floats["u1"][5:]})
    assert (tmp_path / "runs").read_text() == "\n"


def test_read_archive_reads_text_that_starts_with_integer(kaldi_case):
    kaldi_case("ark_text_integer_first")
    assert_close(read_checked("scp:vec.scp"), {"v1": [0, 0.5, -1.25], "v2": [1e-5, 0.5, 2], "v3": [0.25, 1, 2]})
    assert_close(read_checked("ark:mat.ark"), {"m1": [[0, 0.5], [1.5, 2]]})


def test_read_archive_reads_float_and_integer_vectors(kaldi_case):
    kaldi_case("ark_vectors")
    vad = read_checked("scp:vad.scp")
    assert [(len(vector), vector.dtype) for vector in vad.values()] == [(size, np.float32) for size in (40, 30, 5)]
    assert_close(read_checked("ark:vad_text.ark"), vad)
    for name in ("int.ark", "int_text.ark"):
        integers = read_checked(f"ark:{name}")
        assert_close(integers, {"u1": [3, 1, 4], "u2": [7]})
        assert integers["u1"].dtype == np.int32


@pytest.mark.parametrize("rspecifier", ["ark:feats.ark", "ark:vad.ark", "ark:cat vad.ark |"])
@pytest.mark.parametrize("reader", [read_archive, Archive])
def test_read_archive_rejects_truncated_entry(kaldi_case, rspecifier, reader):
    kaldi_case("ark_truncated")
    with pytest.raises(InputError, match=r"'u3'.*cut short"):
        list(reader(rspecifier))


SAMPLES = [
    "ark_vectors/vad.ark",
    "ark_vectors/int.ark",
    "ark_vectors/int_text.ark",
    "ark_compressed/m1.ark",
    "ark_compressed/m5.ark",
    "ark_double/cmvn.ark",
    "ark_empty/compressed.ark",
    "ark_empty/text.ark",
    "ark_text_integer_first/vec.ark",
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_read_archive_never_returns_shortened_entry(ark, sample):
    data, expected = (CASES / sample).read_bytes(), read_checked(f"ark:{CASES / sample}")
    for size in range(0, len(data), 1 + len(data) // 300):
        with suppress(InputError):
            for key, array in read_archive(ark(data[:size])):
                assert_array_equal(array, expected[key], strict=True)


@pytest.mark.parametrize("sample", SAMPLES)
def test_read_archive_raises_only_input_error_on_corrupted_ark(ark, damaged, sample):
    for data in damaged((CASES / sample).read_bytes(), 100):
        with suppress(InputError):
            read_checked(ark(data))


def test_read_archive_raises_only_input_error_on_corrupted_scp(kaldi_case, damaged, tmp_path):
    for data in damaged((kaldi_case("ark_ranges") / "feats.scp").read_bytes(), 200):
        (tmp_path / "a.scp").write_bytes(data.replace(b"|", b""))  # random text must not be run
        with suppress(InputError):
            read_checked(f"scp:{tmp_path}/a.scp")


@pytest.mark.parametrize(
    "header",
    [
        b"FM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1),
        b"DV " + struct.pack("<bi", 4, 10**8),
        b"CM " + struct.pack("<ffii", 0, 1, 10**4, 10**4),
        struct.pack("<bi", 4, 10**8),
    ],
)
@pytest.mark.parametrize("template", ["ark:{}", "ark:cat '{}' |"])
def test_read_archive_does_not_allocate_for_oversized_header(ark, header, template):
    rspecifier = template.format(ark(b"a \0B" + header + bytes(100)).removeprefix("ark:"))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"'a'.*cut short"):
            read_checked(rspecifier)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_read_archive_rejects_pickle(ark):
    with pytest.raises(InputError, match="'a'"):
        read_checked(ark(b"a PKL" + pickle.dumps(np.ones(3))))


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfa [ 1 2.5 ]\r\nb [\r\n 3 4\r\n 5 6 ]\r\n",
        b"\n\na\t[1\t2.5]  \n\n  b [ 3 4 ; 5 6 ]",
        b"a 1 2.5\nb\n[ 3 4\n5 6\n]\n",
    ],
)
def test_read_archive_accepts_hand_written_text(ark, text):
    assert_close(read_checked(ark(text)), {"a": [1, 2.5], "b": [[3, 4], [5, 6]]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a [ 1 ]\na [ 1 ]\n", "'a' appears twice"),
        (b"a [ 1,5 2 ]\n", "'1,5' is not a number"),
        (b"a [\n 1 2\n 3 ]\n", "row 2 has 1 columns, expected 2"),
        (b"a [ 1 2\nb [ 3 4 ]\n", "brackets"),
        (b"a feats.ark:3\n", "ark: against scp:"),
        (b"caf\xe9 [ 1 ]\n", "UTF-8"),
        ("a [ 1 ]\n".encode("utf-16"), "UTF-8"),
        (bytes(10000), "not a Kaldi"),
    ],
)
def test_read_archive_rejects_invalid_text(ark, text, message):
    with pytest.raises(InputError, match=message):
        read_checked(ark(text))


@pytest.mark.parametrize(
    ("rspecifier", "message"),
    [
        ("scp:feats.ark", "read it as 'ark:feats.ark'"),
        ("scp:../ark_text/feats.ark", "read it as 'ark:"),
        ("ark:gone.ark", "cannot open gone.ark"),
        ("scp:echo a gone.ark:3 |", ":1: 'a' .*cannot open gone.ark"),
        ("scp:echo a feats.ark:99999 |", "past the end"),
        ("scp:echo a feats.ark:4 |", "not a Kaldi"),
        ("scp:echo a feats.ark:3; echo a feats.ark:1141 |", ":2: 'a' .* line 1"),
    ],
)
def test_read_archive_rejects_wrong_specifier_or_location(kaldi_case, rspecifier, message):
    kaldi_case("ark_float")
    with pytest.raises(InputError, match=message):
        read_checked(rspecifier)


@pytest.mark.parametrize("sample", ["ark_float/feats", "ark_double/cmvn", "ark_vectors/vad"])
def test_archive_writer_writes_same_bytes_as_kaldi(tmp_path, monkeypatch, sample):
    monkeypatch.chdir(tmp_path)
    name = Path(sample).name
    with ArchiveWriter(f"ark,scp:{name}.ark,{name}.scp") as writer:
        for key, array in read_archive(f"ark:{CASES / sample}.ark"):
            writer.write(key, array)
    for suffix in (".ark", ".scp"):
        assert Path(name + suffix).read_bytes() == (CASES / (sample + suffix)).read_bytes()
