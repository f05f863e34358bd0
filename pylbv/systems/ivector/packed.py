"""Symmetric R x R matrices as rows of R(R+1)/2 numbers, in LAPACK's rectangular full packed order.

Packed rows halve the large matrix products, and in this order LAPACK factors them at full speed with no unpacking.
The routines are called through ctypes, because SciPy's own wrappers hold the GIL. All arrays are contiguous float32.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from math import isqrt

import numpy as np


def get_row_length(rank: int) -> int:
    """Return the number of values in a packed symmetric `rank` x `rank` matrix."""
    return rank * (rank + 1) // 2


def pack_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangle of the symmetric `matrix` as a packed row."""
    from scipy.linalg import lapack

    return lapack.strttf(matrix, transr="N", uplo="L")[0]


def unpack_matrix(row: np.ndarray) -> np.ndarray:
    """Return the full symmetric matrix of a packed `row`."""
    from scipy.linalg import lapack

    lower = np.tril(lapack.stfttr(_get_rank(row), row, transr="N", uplo="L")[0])
    return lower + np.tril(lower, -1).T


@cache
def find_diagonal_indices(rank: int) -> np.ndarray:
    """Return the indices in a packed row of the `rank` diagonal elements, in the diagonal's order."""
    return np.argsort(pack_matrix(np.diag(np.arange(1, rank + 1, dtype=np.float32))))[-rank:]


def add_outer_products(row: np.ndarray, vectors: np.ndarray, row_scale: float = 1.0) -> None:
    """Set the packed `row` to `row_scale` * row + V'V in place, where V is the (K, R) `vectors`."""
    count, rank = vectors.shape
    _call_lapack("ssfrk", b"N", rank, count, 1.0, vectors, rank, row_scale, row)


def sum_weighted_gram_matrices(blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the packed sum_c weights[c] blocks[c]' blocks[c], for (C, K, R) `blocks` and non-negative `weights`."""
    row, rank = np.zeros(get_row_length(blocks.shape[2]), np.float32), blocks.shape[2]
    nonzero = np.flatnonzero(weights)
    for start in range(0, len(nonzero), 8):  # few enough to stay in the cache
        indices = nonzero[start : start + 8]
        weighted = blocks[indices]
        weighted *= np.sqrt(weights[indices, None, None])
        add_outer_products(row, weighted.reshape(-1, rank))
    return row


def factorise_cholesky(row: np.ndarray) -> None:
    """Replace the packed positive definite matrix in `row` by its Cholesky factor."""
    status = np.zeros(1, np.int32)
    _call_lapack("spftrf", _get_rank(row), row, status)
    if status[0]:
        raise np.linalg.LinAlgError("the matrix is not positive definite")


def solve_cholesky(factor: np.ndarray, vectors: np.ndarray) -> None:
    """Replace each of the (K, R) `vectors` b by A^-1 b, where `factor` is A's packed Cholesky factor."""
    count, rank = vectors.shape
    _call_lapack("spftrs", rank, count, factor, vectors, rank, np.zeros(1, np.int32))


def invert_cholesky(factor: np.ndarray) -> None:
    """Replace the packed Cholesky `factor` of a matrix by that matrix's inverse."""
    _call_lapack("spftri", _get_rank(factor), factor, np.zeros(1, np.int32))


def _get_rank(row: np.ndarray) -> int:
    """Return R for a packed `row` of R(R+1)/2 values."""
    return isqrt(2 * len(row))


def _call_lapack(name: str, *arguments: np.ndarray | bytes | float) -> None:
    """Call the LAPACK routine `name` with TRANSR=N and UPLO=L, followed by `arguments`."""
    _load_routine(name)(b"N", b"L", *map(_to_pointer, arguments))


def _to_pointer(argument: np.ndarray | bytes | float) -> object:
    """Convert `argument` to the pointer that a Fortran routine takes."""
    if isinstance(argument, np.ndarray):
        assert argument.flags.c_contiguous and argument.itemsize == 4
        return ctypes.c_void_p(argument.ctypes.data)
    if isinstance(argument, bytes):
        return argument
    return ctypes.byref(ctypes.c_int(argument) if isinstance(argument, int) else ctypes.c_float(argument))


@cache
def _load_routine(name: str) -> Callable[..., None]:
    """Return SciPy's LAPACK routine `name` as a ctypes function, which releases the GIL."""
    from numba.extending import get_cython_function_address

    return ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_lapack", name))
