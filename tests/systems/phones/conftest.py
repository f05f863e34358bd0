from types import SimpleNamespace

import numpy as np
import pytest

from pylbv.systems.phones.counts import count_string_ngrams, get_ngram_orders, unpack_counts
from pylbv.systems.phones.options import BUT_DIRECTORIES

CONFIG = "[source]\nsample_freq=8000\n[melbanks]\nnbanks=15\n[posteriors]\nlength=31\n[dirs]\ntmp=$C/tmp\n"
PHONES = ["a", "a:", "int", "pau", "S", "s"]


def write_decoder(directory, seed=0, binary=True):
    """Write a small decoder with random weights in BUT's layout, and return each network's arrays."""
    generator = np.random.default_rng(seed)
    for part in ("dicts", "windows", "weights", "norms"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    (directory / "config").write_text(CONFIG)
    (directory / "dicts" / "phonemes").write_bytes("\r\n".join(PHONES).encode())
    for side, window in enumerate((np.hamming(31)[:16], np.hamming(31)[15:])):
        (directory / "windows" / f"band{side}.window").write_text(" ".join(map(str, window)))
    nets, hidden, outputs = {}, 30, 3 * (len(PHONES) + 1)
    for name, inputs in {"band0": 165, "band1": 165, "merger": 2 * outputs}.items():
        shapes = [(hidden, inputs), (outputs, hidden), (hidden,), (outputs,), (inputs,), (inputs,)]
        deviations = [0.5, 2, 1, 1, 1, 0.2]
        nets[name] = arrays = [generator.normal(0, *pair).astype("f") for pair in zip(deviations, shapes, strict=True)]
        if binary:
            padded = b"".join(np.pad(array, [(0, -size % 4) for size in array.shape]).tobytes() for array in arrays)
            (directory / "weights" / f"{name}.nbin").write_bytes(
                np.int32([2, inputs, hidden, outputs]).tobytes() + padded
            )
        else:
            keywords = ["weigvec", "weigvec", "biasvec", "biasvec", "vec", "vec"]
            blocks = [f"{k} {a.size}\n" + "\n".join(map(str, a.ravel())) for k, a in zip(keywords, arrays, strict=True)]
            (directory / "weights" / f"{name}.weights").write_text("\n".join(blocks[:4]))
            (directory / "norms" / f"{name}.norms").write_text("\n".join(blocks[4:]))
    return nets


@pytest.fixture
def decoder(tmp_path):
    directory = tmp_path / "phnrec" / BUT_DIRECTORIES["phone_cz"]
    return SimpleNamespace(
        phnrec_dir=directory.parent, directory=directory, nets=write_decoder(directory), write=write_decoder
    )


@pytest.fixture(scope="session")
def assert_counts():
    """Check a count matrix against a table from tuples of symbols to counts."""

    def encode_ngram(ngram):
        codes, _ = unpack_counts(count_string_ngrams(list(ngram), len(ngram)))
        return codes[get_ngram_orders(codes) == len(ngram)].item()

    def check_counts(matrix, expected, tolerance=1e-4):
        actual = dict(zip(*(part.tolist() for part in unpack_counts(matrix)), strict=True))
        expected_by_code = {encode_ngram(ngram): count for ngram, count in expected.items()}
        assert len(actual) == len(matrix)
        assert len(expected_by_code) == len(expected)
        assert actual.keys() <= expected_by_code.keys()
        assert {key: actual.get(key, 0) for key in expected_by_code} == pytest.approx(expected_by_code, abs=tolerance)

    return check_counts
