"""A SIMD vector of 16 float32 lanes for compiled loops, and the small matrix product that they share.

The compiler's auto-vectoriser keeps no tile of sums in registers, and BLAS copies its operands, which costs more than
a small product itself. LLVM maps a vector to the processor's registers: one with AVX-512, two with AVX2, four on Arm.
Vectors have +, -, * and /, with each other or with a scalar on the right. Loads and stores do not check bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pylbv.base.compiling import compile_with_numba

LANES = 16
_CODE_NORM = 32_000  # of a quantised row or column, so that each code fits in 16 bits and each dot product in 32
_MIN_SQUARED_NORM = 1e-30
_IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_IR_INTEGERS = ir.VectorType(cgutils.int32_t, LANES)
_intrinsic: Callable[..., Callable[..., Any]] = intrinsic  # callers omit an intrinsic's first parameter


class _VectorType(types.Type):
    """The numba type of a vector."""


_VECTOR = _VectorType("float32x16")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _IR_VECTOR))


def _to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Return the IR `value` as a vector. A scalar is copied to every lane."""
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    vector = builder.insert_element(_IR_VECTOR(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, _IR_INTEGERS(None))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a vector pointer into the 32-bit array that is the first of `arguments`, at the index tuple after it."""
    array_type, index_types = signature.args[:2]
    assert array_type.dtype.bitwidth == 32 and array_type.layout == "C"
    indices = zip(cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    offsets = [context.cast(builder, index, index_type, types.intp) for index, index_type in indices]
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, offsets)
    return builder.bitcast(pointer, _IR_VECTOR.as_pointer())


def _register_operator(function: Any, instruction: str) -> None:
    """Implement the binary operator `function` on vectors by the LLVM `instruction`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _to_vector(context, builder, arguments[1], signature.args[1])
        return getattr(builder, instruction)(arguments[0], right, flags=["contract"])

    type_callable(function)(lambda _: lambda left, right: _VECTOR if left == _VECTOR else None)
    lower_builtin(function, _VectorType, types.Any)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _instruction)
    _register_operator(getattr(operator, f"i{_name}"), _instruction)


@_intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _VECTOR(scalar), lambda context, builder, _, arguments: _to_vector(context, builder, arguments[0], scalar)


@_intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Return the 16 consecutive elements of `array` that start at the tuple `index`."""
    return _VECTOR(array, index), lambda context, builder, *call: builder.load(
        _get_pointer(context, builder, *call), align=4
    )


@_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to the 16 consecutive elements of `array` that start at the tuple `index`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=4)

    return types.void(array, index, vector), generate


@_intrinsic
def compute_maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the larger of the vectors `left` and `right` in each lane."""
    return _VECTOR(left, right), lambda _, builder, __, pair: builder.select(builder.fcmp_ordered(">", *pair), *pair)


def _call_reduction(builder: Any, name: str, *arguments: Any) -> Any:
    """Return the result of LLVM's vector reduction `name` on `arguments`, in any order of the lanes."""
    function_type = ir.FunctionType(ir.FloatType(), [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=["nnan", "nsz", "reassoc"])


@_intrinsic
def reduce_maximum(_: Any, vector: Any) -> Any:
    """Return the largest lane of `vector`, which has no NaN."""
    return types.float32(vector), lambda _, builder, __, arguments: _call_reduction(builder, "fmax", *arguments)


@_intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, which has no NaN."""
    zero = ir.FloatType()(0)
    return types.float32(vector), lambda _, builder, __, arguments: _call_reduction(builder, "fadd", zero, *arguments)


@_intrinsic
def compare_at_least(_: Any, left: Any, right: Any) -> Any:
    """Return a mask whose bit i is set if lane i of the vector `left` is at least that of `right`."""

    def generate(_: Any, builder: Any, __: Any, pair: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">=", *pair), ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(left, right), generate


@_intrinsic
def _multiply_add(_: Any, total: Any, vector: Any, scalar: Any) -> Any:
    """Return `total` + `vector` * `scalar`. If `scalar` is an int32, the lanes' bits are integers too.

    A lane of `vector` and `scalar` are then pairs of int16, and their dot product is added to an int32. x86 has that
    as one instruction, which does twice the work of a float multiplication.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if scalar == types.float32:
            product = builder.fmul(arguments[1], _to_vector(context, builder, arguments[2], scalar), flags=["contract"])
            return builder.fadd(arguments[0], product, flags=["contract"])
        repeated = _to_vector(context, builder, builder.bitcast(arguments[2], ir.FloatType()), types.float32)
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        left, right = (builder.sext(builder.bitcast(pairs, narrow), wide) for pairs in (arguments[1], repeated))
        product, masks = builder.mul(left, right), (_IR_INTEGERS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
        pair_sums = builder.add(*(builder.shuffle_vector(product, product, mask) for mask in masks))
        return builder.bitcast(builder.add(builder.bitcast(arguments[0], _IR_INTEGERS), pair_sums), _IR_VECTOR)

    return _VECTOR(total, vector, scalar), generate


@_intrinsic
def _convert_sums(_: Any, total: Any, array: Any) -> Any:
    """Return as floats the `total` that `_multiply_add` accumulated from the elements of `array`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        is_float = array.dtype == types.float32
        return arguments[0] if is_float else builder.sitofp(builder.bitcast(arguments[0], _IR_INTEGERS), _IR_VECTOR)

    return _VECTOR(total, array), generate


def pack_panels(matrices: np.ndarray) -> np.ndarray:
    """Return (..., K, N) `matrices` as (..., ceil(N / 16), K, 16) panels of 16 columns, padded with zeros."""
    padded = np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, -matrices.shape[-1] % LANES)])
    panels = padded.reshape(*padded.shape[:-1], -1, LANES).swapaxes(-2, -3)
    buffer = np.empty(panels.size + LANES, np.float32)
    aligned = buffer[-buffer.ctypes.data // 4 % LANES :][: panels.size].reshape(panels.shape)  # to a cache line
    aligned[...] = panels
    return aligned


@compile_with_numba()
def multiply_panels(matrix: np.ndarray, rows: np.ndarray, panels: np.ndarray, product: np.ndarray) -> None:
    """Write `matrix[rows, :K]` times the matrix packed in (P, K, 16) `panels` to `product[:len(rows), :16 P]`.

    `matrix` and `panels` are both float32 or both quantised; the caller then applies their scales.
    """
    last = len(rows) - 1
    for first in range(0, len(rows), 6):  # six sums fill AVX2's registers; the last row is repeated to make six
        row0, row1, row2 = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)]
        row3, row4, row5 = rows[min(first + 3, last)], rows[min(first + 4, last)], rows[min(first + 5, last)]
        for panel in range(len(panels)):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = broadcast_scalar(0)
            for inner in range(panels.shape[1]):
                vector = load_vector(panels, (panel, inner, 0))
                sum0 = _multiply_add(sum0, vector, matrix[row0, inner])
                sum1 = _multiply_add(sum1, vector, matrix[row1, inner])
                sum2 = _multiply_add(sum2, vector, matrix[row2, inner])
                sum3 = _multiply_add(sum3, vector, matrix[row3, inner])
                sum4 = _multiply_add(sum4, vector, matrix[row4, inner])
                sum5 = _multiply_add(sum5, vector, matrix[row5, inner])
            for offset, total in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
                store_vector(product, (min(first + offset, last), panel * LANES), _convert_sums(total, matrix))


@compile_with_numba(fastmath=True, error_model="numpy")
def quantise_rows(matrix: np.ndarray, start: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of `matrix` from `start` on, times their `weights`, as pairs of int16, and row scales."""
    codes, scales = np.zeros((len(matrix), (len(weights) + 1) // 2 * 2), np.int16), np.empty(len(matrix), np.float32)
    values = np.empty_like(weights)
    for row in range(len(matrix)):
        squares = np.float32(_MIN_SQUARED_NORM)
        for index in range(len(values)):
            values[index] = matrix[row, np.uint64(start + index)] * weights[index]
            squares += values[index] * values[index]
        scales[row] = np.sqrt(squares) / _CODE_NORM
        inverse = np.float32(1) / scales[row]
        for index in range(len(values)):
            codes[row, index] = np.int32(np.rint(values[index] * inverse))
    return codes.view(np.int32), scales


@compile_with_numba(fastmath=True, error_model="numpy")
def quantise_panels(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the panels of the (K, N) `matrix` with pairs of rows as pairs of int16, and the padded columns' scales."""
    height, width = matrix.shape
    panels = np.empty((-(-width // LANES), (height + 1) // 2, LANES), np.int32)
    squares = np.full(len(panels) * LANES, _MIN_SQUARED_NORM, np.float32)
    for row in range(height):
        for column in range(width):
            squares[column] += np.float32(matrix[row, column]) ** 2
    scales = np.sqrt(squares) / np.float32(_CODE_NORM)
    inverses, pairs = np.float32(1) / scales, np.zeros(len(panels) * LANES, np.int32)
    for row in range(0, height, 2):
        following = min(row + 1, height - 1)  # past the end, it is multiplied by the zero that pads a row's codes
        for column in range(width):
            low = np.int32(np.rint(matrix[row, column] * inverses[column]))
            high = np.int32(np.rint(matrix[following, column] * inverses[column]))
            pairs[column] = (low & 0xFFFF) | (high << 16)
        for panel in range(len(panels)):
            store_vector(panels, (panel, row // 2, 0), load_vector(pairs, (panel * LANES,)))
    return panels, scales
