"""Accumulating stores: their meaning, their expansion, and where they may stand."""

import numpy as np
import pytest

import isotach as it
from isotach.errors import InternalError
from isotach.ir import Accumulate, For, If, Parallel, serial
from isotach.ir.verify import verify
from isotach.transforms.accumulation import expand_accumulations
from tests.ir.shorthand import COLUMNS, ROW, a, each, find, i, j, kernel, out, put, table, wet

SCATTER = Accumulate("out", (table[i], j), a[i, j], "add")


def test_only_the_axes_on_which_points_meet_run_in_order():
    (loop,) = find(For, expand_accumulations(kernel(each(If(wet[i], (SCATTER,)), over=(ROW, COLUMNS)))).body)
    (row,) = find(Parallel, loop.body)
    assert (loop.axis, row.axes) == (ROW, (COLUMNS,))
    assert row.body == (If(wet[i], (put(out[table[i], j], out[table[i], j] + a[i, j]),)),)


def test_it_is_saved_and_loaded():
    program = kernel(each(SCATTER, over=(ROW, COLUMNS)))
    assert serial.loads(serial.dumps(program)) == program


@pytest.mark.parametrize(
    "body", [(SCATTER, put(a[i, j], a[j, i])), (Accumulate("out", (table[i], j), out[i, j], "add"),)]
)
def test_it_stands_alone_and_reads_nothing_that_it_changes(body):
    with pytest.raises(InternalError, match="Accumulate"):
        verify(kernel(each(*body, over=(ROW, COLUMNS))))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum])
def test_rows_are_combined_in_numpys_order(backend, ufunc):
    def scatter(totals, rows, values):
        ufunc.at(totals, rows, values)

    rng = np.random.default_rng(0)
    found, rows, values = rng.random((5, 19)), rng.integers(-5, 5, 40), rng.random((40, 19))
    expected, compiled = found.copy(), it.program(scatter, backend, strict=True)
    assert find(Accumulate, compiled.lower(found, rows, values).program.body)
    scatter(expected, rows, values)
    compiled(found, rows, values)
    np.testing.assert_array_equal(found, expected)
