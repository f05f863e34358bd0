"""N-gram counts as a Kaldi matrix: rows of (upper half of the code, lower half, count).

A code is the n-gram's order and a 43-bit hash of its symbols' spelling. So separate runs agree without a shared symbol
table, and the matrices of an utterance's chunks are simply stacked. Among a million n-grams, the chance that any two
share a code is 6%. Each half has seven digits, which survive float32 and Kaldi's text form.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from pylbv.errors import InputError

HASH_BITS = 43
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # n-gram hash = (history's hash + last symbol's hash) * this
_HALF_BITS = 23


def hash_symbols(symbols: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of the spelling of each of `symbols`."""
    digests = b"".join(blake2b(symbol.encode(), digest_size=8).digest() for symbol in symbols)
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def encode_ngrams(hashes: np.ndarray, orders: np.ndarray | int) -> np.ndarray:
    """Return the codes of the n-grams that have the 64-bit `hashes` and `orders`."""
    return (hashes >> np.uint64(64 - HASH_BITS)).astype(np.int64) | np.asarray(orders, np.int64) << HASH_BITS


def get_ngram_orders(codes: np.ndarray) -> np.ndarray:
    """Return the order (the n) of each n-gram in `codes`."""
    return codes >> HASH_BITS


def pack_counts(codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the count matrix of `codes` and `counts`, sorted by code for fast look-up."""
    permutation = np.argsort(codes)
    return np.column_stack([*np.divmod(codes[permutation], 1 << _HALF_BITS), counts[permutation]]).astype(np.float32)


def create_empty_counts() -> np.ndarray:
    """Return a count matrix with no rows."""
    return np.empty((0, 3), np.float32)


def unpack_counts(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes and the counts in a count `matrix`, after validating it. A code may occur more than once."""
    if not matrix.size:
        return np.empty(0, np.int64), np.empty(0, np.float32)
    is_in_range = matrix.shape[1:] == (3,) and matrix.min() >= 0 and matrix.max() < 1 << _HALF_BITS
    if not is_in_range or (matrix[:, :2] != np.floor(matrix[:, :2])).any():
        raise InputError("not a matrix of n-gram counts; make it with steps/count_ngrams.py, and never compress it")
    halves = matrix[:, :2].astype(np.int64)
    return halves[:, 0] << _HALF_BITS | halves[:, 1], matrix[:, 2]


def count_string_ngrams(symbols: list[str], max_order: int) -> np.ndarray:
    """Return the count matrix of the n-grams in the sequence `symbols`, up to `max_order`."""
    hashes = hash_symbols(symbols)
    ngram_hashes, codes = np.zeros(len(hashes), np.uint64), []
    for length in range(1, max_order + 1):
        last_hashes = hashes[length - 1 :]
        ngram_hashes = (ngram_hashes[: len(last_hashes)] + last_hashes) * HASH_MULTIPLIER
        codes.append(encode_ngrams(ngram_hashes, length))
    return pack_counts(*np.unique(np.concatenate(codes), return_counts=True))
