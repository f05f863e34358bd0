"""Eq. 6 for many utterances at under half its cost, to a few parts in a thousand. Dimensions are as in subspace.py.

A rotated subspace has a diagonal precision for the average utterance, and so any utterance's P has little off its
diagonal. That part is formed from 8-bit numbers, and conjugate gradients solve P w = T'F in a few iterations.

An off-diagonal part is packed as its rows, each up to the end of the 16 columns that hold its diagonal, which is zero.
"""

import numpy as np

from pylbv.base.compiling import compile_with_numba
from pylbv.base.simd import (
    LANES,
    broadcast_scalar,
    load_vector,
    multiply_panels,
    quantise_panels,
    quantise_rows,
    reduce_sum,
    store_vector,
)
from pylbv.base.threads import parallel_map, run_on_slices

_BATCH_SIZE = 48  # utterances whose precisions are formed at a time: 15 MB at the papers' sizes
_ROWS_PER_SCALE, _ROWS_PER_THREAD = 512, 8192  # of T in T'F; 512 leave 11 bits for an average value
_MAX_CODE = 64  # two products with counts then fit in 16 bits, which is how processors without VNNI add them
_MAX_COUNT_WITHOUT_REFINEMENT = 1000  # observations. The error grows with them, and refinement squares it
_MAX_NORM_WITHOUT_REFINEMENT = 50  # of the counts, which is large where a tone fills a few Gaussians
_TOLERANCE = 2e-4  # of the residual, relative to T'F
_MAX_ITERATIONS = 25  # a P that takes more is far from diagonal, and so is harmed by quantisation


class QuantisedSolver:
    """The solver of a rotated subspace whose T is (C, D, R) `loadings`, of any type, times (R,) `loading_scales`."""

    def __init__(self, loadings: np.ndarray, loading_scales: np.ndarray, eigenvalues: np.ndarray) -> None:
        from pylbv.systems.onnx.graph import Graph

        gaussians, _, rank = loadings.shape
        self._loadings, self._loading_scales = loadings.reshape(-1, rank), loading_scales
        # These give similar magnitudes to the values that are quantised with one scale.
        self._axis_scales = (eigenvalues + 1e-5 * eigenvalues.max() + 1e-20) ** -0.5
        self._diagonals, self._code_scales = np.empty((gaussians, rank), np.float32), np.empty(gaussians, np.float32)
        self._row_starts = np.append(0, np.cumsum((np.arange(rank) // LANES + 1) * LANES))
        codes = np.empty((gaussians, self._row_starts[-1]), np.int8)
        column_scales = self._axis_scales * loading_scales

        def quantise_gaussians(selected: slice) -> None:
            self._code_scales[selected] = _quantise_gram_matrices(
                loadings[selected], column_scales, self._row_starts, self._diagonals[selected], codes[selected]
            )

        run_on_slices(quantise_gaussians, gaussians, 32)
        graph = Graph(int8=True, gpu=False)
        product = graph("DynamicQuantizeMatMul", "counts", codes, np.ones(1, np.float32))
        self._session = graph.create_session({"counts": ("rows", gaussians)}, {product: product}, arena=False)

    def project(self, first_order: np.ndarray) -> np.ndarray:
        """Return T'F, of shape (U, R), for the (U, CD) `first_order` statistics F, from 16-bit numbers."""
        starts = range(0, len(self._loadings), _ROWS_PER_THREAD)
        parts = parallel_map(lambda start: _multiply_quantised(first_order, self._loadings, start), starts)
        return sum(parts) * self._loading_scales

    def solve(self, counts: np.ndarray, projected: np.ndarray) -> np.ndarray:
        """Return (U, R) factors from `counts` N and `projected` T'F. A row that does not converge is NaN."""
        factors = self._solve_quantised(counts, projected)
        needs_refinement = counts.sum(axis=1) > _MAX_COUNT_WITHOUT_REFINEMENT
        needs_refinement |= np.linalg.norm(counts, axis=1) > _MAX_NORM_WITHOUT_REFINEMENT
        if needs_refinement.any():
            counts, approximate = counts[needs_refinement], factors[needs_refinement]
            offsets = approximate * self._loading_scales @ self._loadings.T  # T w
            explained = self.project(offsets * counts.repeat(offsets.shape[1] // counts.shape[1], axis=1))  # T'N T w
            factors[needs_refinement] += self._solve_quantised(
                counts, projected[needs_refinement] - approximate - explained
            )
        return factors

    def _solve_quantised(self, counts: np.ndarray, projected: np.ndarray) -> np.ndarray:
        scaled = counts * self._code_scales
        scales = np.maximum(scaled.max(axis=1), 1e-30) / 255
        codes = np.rint(scaled / scales[:, None])  # integers up to 255, which the runtime's quantiser leaves unchanged
        diagonals, factors = self._axis_scales**2 + counts @ self._diagonals, projected * self._axis_scales

        def solve_rows(rows: slice) -> None:
            off_diagonals = self._compute_off_diagonals(codes[rows])
            for system in zip(diagonals[rows], off_diagonals, scales[rows], factors[rows], strict=True):
                _solve_conjugate_gradients(*system)

        run_on_slices(solve_rows, len(counts), _BATCH_SIZE)
        return factors * self._axis_scales

    def _compute_off_diagonals(self, counts: np.ndarray) -> np.ndarray:
        """Return packed off-diagonals for `counts` in a numpy array: the runtime's aligned blocks fragment the heap."""
        sums = np.empty((len(counts), self._row_starts[-1]), np.float32)
        binding = self._session.io_binding()
        binding.bind_cpu_input("counts", counts)
        binding.bind_output(self._session.get_outputs()[0].name, "cpu", 0, np.float32, sums.shape, sums.ctypes.data)
        self._session.run_with_iobinding(binding)
        return sums


@compile_with_numba(fastmath=True)
def _multiply_quantised(left: np.ndarray, right: np.ndarray, first: int) -> np.ndarray:
    """Return the part of `left` @ `right` that comes from one thread's rows of `right`, starting at `first`."""
    width, rows = right.shape[1], np.arange(len(left)).astype(np.uint32)
    product, sums = np.zeros((len(left), width), np.float32), np.empty((len(left), width + -width % LANES), np.float32)
    for start in range(first, min(first + _ROWS_PER_THREAD, len(right)), _ROWS_PER_SCALE):
        stop = min(start + _ROWS_PER_SCALE, len(right))
        codes, row_scales = quantise_rows(left, start, np.ones(stop - start, np.float32))
        panels, column_scales = quantise_panels(right[start:stop])
        multiply_panels(codes, rows, panels, sums)
        for row in range(len(left)):
            for column in range(width):
                product[row, column] += sums[row, column] * row_scales[row] * column_scales[column]
    return product


@compile_with_numba(fastmath=True)
def _quantise_gram_matrices(
    loadings: np.ndarray, axis_scales: np.ndarray, row_starts: np.ndarray, diagonals: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Write each scaled T_c'T_c of `loadings` as its `diagonals` and packed `codes`, and return the codes' scales."""
    gaussian_count, dimensions, rank = loadings.shape
    panels = np.zeros((-(-rank // LANES), dimensions, LANES), np.float32)
    transposed, rows = np.empty((rank, dimensions), np.float32), np.arange(rank).astype(np.uint32)
    gram, code_scales = np.empty(row_starts[-1], np.float32), np.empty(gaussian_count, np.float32)
    for gaussian in range(gaussian_count):
        for row in range(rank):
            for dimension in range(dimensions):
                value = loadings[gaussian, dimension, row] * axis_scales[row]
                transposed[row, dimension] = panels[row // LANES, dimension, row % LANES] = value
        for first in range(0, rank, LANES):
            stop = min(first + LANES, rank)
            block = gram[row_starts[first] : row_starts[stop]].reshape(stop - first, -1)
            multiply_panels(transposed, rows[first:stop], panels[: first // LANES + 1], block)
            for row in range(first, stop):
                diagonals[gaussian, row], block[row - first, row] = block[row - first, row], 0
        code_scales[gaussian] = _quantise_row(gram, codes[gaussian])
    return code_scales


@compile_with_numba(fastmath=True)
def _quantise_row(values: np.ndarray, codes: np.ndarray) -> float:
    """Write the quantised `values` into `codes`, and return their scale."""
    bits, peak = values.view(np.int32), np.int32(0)
    for index in range(len(bits)):  # magnitudes are ordered as their bits are, and the compiler vectorises this
        peak = max(peak, np.int32(bits[index] & 0x7FFFFFFF))
    scale = max(float(np.int32(peak).view(np.float32)), 1e-20) / _MAX_CODE
    inverse_scale = np.float32(1 / scale)
    for index in range(len(values)):
        codes[index] = np.int32(np.rint(values[index] * inverse_scale))
    return scale


@compile_with_numba(fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve_conjugate_gradients(
    diagonal: np.ndarray, off_diagonal: np.ndarray, scale: np.float32, vector: np.ndarray
) -> None:
    """Solve (diag(`diagonal`) + `scale` * packed `off_diagonal`) x = `vector` in place; NaN if it does not converge."""
    residual, direction = vector.copy(), vector / diagonal
    norm = initial_norm = (residual * direction).sum()
    vector[:] = 0
    for _ in range(_MAX_ITERATIONS):
        if norm <= _TOLERANCE**2 * initial_norm:
            return
        image = diagonal * direction + scale * _multiply_packed(off_diagonal, direction)
        curvature = (direction * image).sum()
        if not curvature > 0:
            break
        vector += norm / curvature * direction
        residual -= norm / curvature * image
        norm, previous_norm = (residual * residual / diagonal).sum(), norm
        direction = residual / diagonal + norm / previous_norm * direction
    vector[:] = np.nan


@compile_with_numba(fastmath=True)
def _multiply_packed(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return the packed symmetric `matrix` @ `vector`."""
    rank, offset = len(vector), 0
    padded = np.zeros(rank + -rank % LANES, np.float32)
    lower, upper = np.zeros_like(padded), np.zeros_like(padded)  # the products of the two triangles
    for row in range(rank):
        padded[row] = vector[row]
    for row in range(rank):
        element, total, last = vector[row], broadcast_scalar(0), row // LANES * LANES
        for column in range(0, last, LANES):
            values = load_vector(matrix, (offset + column,))
            total += values * load_vector(padded, (column,))
            store_vector(upper, (column,), load_vector(upper, (column,)) + values * element)
        lower[row] = reduce_sum(total + load_vector(matrix, (offset + last,)) * load_vector(padded, (last,)))
        offset += last + LANES
    return lower[:rank] + upper[:rank]
