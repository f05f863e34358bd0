import numpy as np
import pytest
from numpy.testing import assert_allclose

from pylbv.base.simd import multiply_panels, pack_panels, quantise_panels, quantise_rows

SHAPES = [(1, 1, 1), (5, 7, 16), (6, 8, 17), (13, 113, 40)]  # rows, inner dimension, columns


def generate_operands(row_count, inner, width):
    generator = np.random.default_rng(inner)
    left, right = generator.standard_normal((row_count, inner), "f"), generator.standard_normal((inner, width), "f")
    return left, right, generator.permutation(row_count).astype(np.uint32)


def multiply_checking_bounds(matrix, rows, panels):
    product = np.full((len(rows) + 1, 16 * len(panels)), np.nan, np.float32)
    multiply_panels(matrix, rows, panels, product)
    assert np.isnan(product[-1]).all()
    return product[:-1]


@pytest.mark.parametrize("shape", SHAPES)
def test_multiply_panels_matches_numpy_on_floats(shape):
    left, right, rows = generate_operands(*shape)
    assert_allclose(
        multiply_checking_bounds(left, rows, pack_panels(right))[:, : shape[2]], left[rows] @ right, atol=2e-5
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_multiply_panels_on_quantised_operands_is_accurate_at_any_scale(shape):
    left, right, rows = generate_operands(*shape)
    left *= np.geomspace(1e-6, 1e6, len(left), dtype=np.float32)[:, None]
    right[:, 0] = left[0]  # parallel vectors give the largest integer sum
    codes, row_scales = quantise_rows(left, 0, np.ones(shape[1], np.float32))
    panels, column_scales = quantise_panels(right)
    product = multiply_checking_bounds(codes, rows, panels) * row_scales[rows, None] * column_scales
    norms = np.outer(np.linalg.norm(left[rows], axis=1), np.linalg.norm(right, axis=0))
    assert_allclose(product[:, : shape[2]] / norms, left[rows] @ right / norms, atol=1e-4)
