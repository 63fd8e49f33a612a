"""SciPy's tridiagonal and banded solvers are library calls."""

import subprocess
import sys

import numpy as np
import pytest

import isotach as it
from tests.array.harness import assert_same

linalg = pytest.importorskip("scipy.linalg")


def bands(count, *shape, dtype=float):
    values = np.random.default_rng(0).random((count, *shape))
    values[1] += 4
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize(("widths", "columns"), [((1, 1), ()), ((2, 1), (3,))])
def test_solve_banded(widths, columns, dtype, backend):
    def implicit(ab, right):
        solved = linalg.solve_banded(widths, ab, right, check_finite=False)
        return solved, (solved[1:] - solved[:-1]) * 2.0

    program = it.program(implicit, backend=backend, strict=True)
    for size in (6, 9):
        ab, right = bands(sum(widths) + 1, size, dtype=dtype), bands(size, *columns, dtype=dtype)
        results, expected = program(ab, right), implicit(ab, right)
        assert_same(results, expected, exact=True)
        assert results[0].strides == expected[0].strides
    with pytest.raises(np.linalg.LinAlgError):
        program(ab * 0, right)
    with pytest.raises(ValueError, match="shape"):
        program(ab, right[1:])


@pytest.mark.parametrize("name", ["sgtsv", "dgtsv", "zgtsv"])
def test_gtsv_gives_all_its_results(name):
    solver = getattr(linalg.lapack, name)
    program = it.program(lambda m, b: solver(m[0, 1:], m[1], m[2, :-1], b), strict=True)
    for matrix, right in ((bands(3, 5), bands(5)), (bands(3, 4), bands(4, 2)), (np.zeros((3, 5)), bands(5))):
        expected = solver(matrix[0, 1:], matrix[1], matrix[2, :-1], right)
        assert_same(program(matrix, right), expected, exact=True)


def test_the_wet_points_of_all_columns_are_solved_at_once(backend):
    def mix(a, b, c, d, wet):
        out = np.zeros(a.shape)
        if not np.any(wet):
            return out
        c = c.copy()
        c[..., -1] = 0
        out[wet] = linalg.lapack.dgtsv(a[wet][1:], b[wet], c[wet][:-1], d[wet])[3]
        return out

    program, operands = it.program(mix, backend=backend, strict=True), bands(4, 3, 4, 5)
    for wet in (operands[0] > 0.3, operands[0] > 2):
        assert_same(program(*operands, wet), mix(*operands, wet), exact=True)


def test_a_solver_that_may_overwrite_runs_in_python():
    def in_place(m, b):
        linalg.lapack.dgtsv(m[0, 1:], m[1], m[2, :-1], b, overwrite_b=True)
        return b * 2.0

    assert_same(it.program(in_place)(bands(3, 5), bands(5)), in_place(bands(3, 5), bands(5)), exact=True)


def test_the_array_layer_does_not_import_scipy():
    code = (
        "import sys, isotach.frontend.array as a; assert not a.supports(print) and 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
