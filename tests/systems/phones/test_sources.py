import gzip
import struct

import numpy as np
import pytest

from pylbv.base.shards import SINGLE_SHARD
from pylbv.base.tables import read_table
from pylbv.errors import InputError
from pylbv.kaldi.archives import Archive, ArchiveWriter
from pylbv.systems.phones.counts import count_string_ngrams
from pylbv.systems.phones.options import CountingOptions, PhoneOptions
from pylbv.systems.phones.sources import iterate_count_tasks

STRING_COUNTS = {("a",): 2, ("<pause>",): 1, ("B",): 1, ("a", "<pause>"): 1, ("<pause>", "B"): 1, ("B", "a"): 1}
# `a`, then `B` or `c` at odds of 3 to 1.
LATTICE_COUNTS = {("a",): 1, ("B",): 0.75, ("c",): 0.25, ("a", "B"): 0.75, ("a", "c"): 0.25}
WORDS_ON_LINKS = """VERSION=1.0
N=4 L=4
I=0 t=0
I=1
I=2
I=3
J=0 S=0 E=1 W=a a=-900
J=1 S=1 E=2 W=B a=-4 l=1.098612
J=2 S=1 E=2 W=c a=-2 l=-1
J=3 S=2 E=3 W=!NULL a=0
"""
WORDS_ON_NODES = """# the start comes last
start=3
end=0
NODES=4\tLINKS=4
I=0\tWORD=!SENT_END
I=1\tWORD=B
I=2\tWORD="c"
I=3\tWORD=a
J=0\tSTART=3\tEND=1\tp=0.75
J=1\tSTART=3\tEND=2\tp=0.25
J=2\tSTART=1\tEND=0\tp=0.75
J=3\tSTART=2\tEND=0\tp=0.25
"""
BASE_10_SCORES = WORDS_ON_LINKS.replace("VERSION=1.0", "base=10").replace("1.098612", "0.477121")


@pytest.fixture
def count_source(tmp_path, monkeypatch):
    """Return a function that counts the n-grams of the utterance `u`, first saving `content` under `name`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "requested").write_text("u x\n")
    (tmp_path / "files").mkdir()

    def count_utterance(input_format, content=None, name="source", source=None, phones=None, scale=0.5):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        if phones:
            (tmp_path / "phones").write_text(phones)
        options = PhoneOptions(None, phones and tmp_path / "phones", CountingOptions(2, 1e-3, scale, 0))
        return dict(iterate_count_tasks(input_format, source or name, tmp_path / "requested", options, SINGLE_SHARD))[
            "u"
        ]()

    return count_utterance


def build_posteriors(states):
    """Return posteriors of a, a long pause, B, a; the columns are those of a, pau and B."""
    phones = np.repeat([0, 1, 2, 0], [3, 300, 3, 3])
    state = np.concatenate([[0, 1, 2, 0], np.ones(298, int), [2, 0, 1, 2, 0, 1, 2]]) if states == 3 else 0
    return np.eye(3 * states, dtype=np.float32)[states * phones + state].clip(1e-20)


@pytest.mark.parametrize("text", ["v c\nu a sil pau B a\n", "\ufeff\r\nu\ta  SIL B a \r\nu a SIL B a\r\n"])
def test_iterate_count_tasks_reads_text_gzip_and_pipe(count_source, assert_counts, text):
    assert_counts(count_source("text", text), STRING_COUNTS)
    assert_counts(count_source("text", gzip.compress(text.encode()), "text.gz"), STRING_COUNTS)
    assert_counts(count_source("text", source="ark:cat source |"), STRING_COUNTS)


def test_iterate_count_tasks_orders_ctm_by_time(count_source, assert_counts):
    ctm = ";; a comment\nu 1 10.0 .1 a 0.9\nv A 0 1 c\nu 1 9.5 .5 B\nu 1 0 .1 a\nu\t1\t.1\t9.4\tsil\n"
    assert_counts(count_source("ctm", ctm), STRING_COUNTS)


@pytest.mark.parametrize(
    "lattice", [WORDS_ON_LINKS, WORDS_ON_NODES, BASE_10_SCORES, WORDS_ON_LINKS.replace("\n", "\r\n")]
)
def test_iterate_count_tasks_reads_htk_lattices(count_source, assert_counts, lattice):
    assert_counts(
        count_source("htk-lattices", gzip.compress(lattice.encode()), "files/u.lat.gz", "files"), LATTICE_COUNTS
    )
    assert_counts(count_source("htk-lattices", "u files/u.lat.gz\n"), LATTICE_COUNTS)


def test_iterate_count_tasks_gives_no_rows_for_lattice_without_phones(count_source):
    assert not len(count_source("htk-lattices", "N=2 L=1\nI=0\nI=1\nJ=0 S=0 E=1 W=!NULL", "files/u.lat", "files"))
    assert not len(count_source("htk-lattices", "N=1 L=0\nI=0", "files/u.lat", "files"))


@pytest.mark.parametrize("transform", [lambda p: p, np.log, lambda p: np.sqrt(-2 * np.log(p))])
def test_iterate_count_tasks_reads_every_posterior_encoding(count_source, assert_counts, transform):
    matrix = transform(
        np.pad(build_posteriors(3), [(0, 0), (0, 6)], constant_values=1e-20)
    )  # c, and BUT's unnamed three
    matrix = np.delete(matrix, slice(14, 292), axis=0)
    htk = struct.pack(">iihh", len(matrix), 100_000, 60, 6) + matrix.astype(">f4").tobytes()
    with ArchiveWriter("ark:p.ark") as writer:
        writer.write("u", matrix)
    from_htk = count_source("htk-posteriors", htk, "files/u.lop", "files", "a\npau\nB\nc", scale=1)
    assert_counts(from_htk, STRING_COUNTS, tolerance=0.01)
    np.testing.assert_array_equal(
        count_source("posteriors", source="p.ark", phones="B 2\na 0\npau 1\nc 3", scale=1), from_htk
    )


def test_iterate_count_tasks_shortens_long_pauses_in_posteriors(count_source):
    def count_posteriors(matrix, phones):
        with ArchiveWriter("ark:p.ark") as writer:
            writer.write("u", matrix)
        return count_source("posteriors", source="ark:p.ark", phones=phones)

    long, short = build_posteriors(1), np.delete(build_posteriors(1), slice(20, 280), axis=0)
    np.testing.assert_array_equal(count_posteriors(long, "a\npau\nB"), count_posteriors(short, "a\npau\nB"))
    assert (
        count_posteriors(long, None)[:, 2].sum() > 3 * count_posteriors(short, None)[:, 2].sum()
    )  # no column is known to be a pause


@pytest.mark.parametrize(
    ("input_format", "content", "message"),
    [
        ("text", "u a\nu b\n", "source:2: 'u' has other phones"),
        ("text", "v a\n", "has none of the utterances"),
        ("text", "u a".encode("utf-16"), "not UTF-8"),
        ("ctm", "u a b c\n", "source:1: not CTM"),
        ("ctm", "u 1 0,5 0,1 a\n", "source:1: not CTM"),
        ("ctm", "u A 0 1 a\nu B 0 1 b\n", "source:2: 'u' has a second channel"),
        ("htk-lattices", WORDS_ON_LINKS[: WORDS_ON_LINKS.index("J=3")], "u: it has 4 nodes and 3 links"),
        ("htk-lattices", WORDS_ON_LINKS.replace("a=-4", "a=x"), "u: line 8"),
        ("htk-lattices", WORDS_ON_LINKS.replace("a=-4", "a=nan"), "not all logarithms"),
        ("htk-lattices", WORDS_ON_LINKS.replace("E=3", "E=9"), "numbers from 0"),
        ("htk-lattices", WORDS_ON_LINKS.replace("S=1 E=2 W=c", "S=2 E=1 W=c"), "cycle"),
        ("htk-lattices", WORDS_ON_LINKS.replace("S=0 E=1", "S=0 E=3"), "2 start nodes"),
        ("htk-lattices", WORDS_ON_NODES.replace("start=3\nend=0", "start=1\nend=2"), "no path"),
        ("htk-posteriors", b"RIFF" * 20, "not a complete HTK parameter file"),
        ("posteriors", "u [\n 3 4\n 5 6 ]\n", "do not add up to 1"),
    ],
)
def test_iterate_count_tasks_names_fault_in_malformed_input(count_source, input_format, content, message):
    location = ("files/u.x", "files") if input_format.startswith("htk") else ()
    with pytest.raises(InputError, match=message):
        count_source(input_format, content, *location)


def test_iterate_count_tasks_rejects_mismatched_phone_list(count_source):
    with pytest.raises(InputError, match="3 columns do not fit the 4 phones"):
        count_source("posteriors", "u [\n 0.5 0.25 0.25 ]\n", phones="a\nb\nc\nd")
    with pytest.raises(InputError, match="not a list of phones"):
        count_source("posteriors", phones="a\na")


def test_count_ngrams_step_accounts_for_every_utterance(run_program, tmp_path):
    (tmp_path / "text").write_text("a x y z\nb\nc sil\nunrequested x\n")
    (tmp_path / "requested").write_text("a\nb\nc\nd\n")
    command = "steps/count_ngrams.py", "text", "requested", "ark:counts.ark"
    result = run_program(*command, "--skipped=skipped", cwd=tmp_path)
    assert "nothing for 1 of 4" in result.stderr
    assert "no phones for 2" in result.stderr
    assert list(read_table(tmp_path / "skipped")) == ["b", "c", "d"]
    assert {key: value.tolist() for key, value in Archive(f"ark:{tmp_path}/counts.ark").items()} == {
        "a": count_string_ngrams(["x", "y", "z"], 3).tolist()
    }
    assert "d: it is not in text" in run_program(*command, cwd=tmp_path, fails=True).stderr
