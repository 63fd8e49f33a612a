"""Products of sparse matrices in compressed rows or columns with arrays. Terms are taken in their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.operands import as_array, as_dims, promoted, require_shape
from isotach.frontend.array.reduction_order import reduction
from isotach.frontend.array.reductions import combiner
from isotach.frontend.array.registry import handles
from isotach.frontend.array.segments import added_at
from isotach.frontend.array.ufuncs import formula_of
from isotach.frontend.array.values import Array
from isotach.ir import Assign, Axis, Expr, For, Parallel, box, build
from isotach.ir.build import op

_NOT_CSR = "a sparse matrix needs vectors of values and of integer columns, of one length, and of row starts"
_BAD_STARTS = "the row starts of a sparse matrix must rise from 0 to the number of its values"
_BAD_COLUMN = "a column of the sparse matrix is out of bounds"


def _check_csr(values: Any, columns: Any, row_starts: Any, x: Any) -> None:
    are_integers = columns.dtype.kind in "iu" and row_starts.dtype.kind in "iu"
    if not (values.ndim == columns.ndim == row_starts.ndim == 1 and are_integers):
        raise ValueError(_NOT_CSR)
    if not x.ndim:
        raise ValueError("a sparse matrix cannot multiply an array without dimensions")


def csr_matmul(values: Any, columns: Any, row_starts: Any, x: Any) -> Any:
    """Row `i` of the result sums `values[n] * x[columns[n]]` for `n` from `row_starts[i]` to the next."""
    values, columns, row_starts, x = map(np.asarray, (values, columns, row_starts, x))
    _check_csr(values, columns, row_starts, x)
    if len(values) != len(columns) or not len(row_starts):
        raise ValueError(_NOT_CSR)
    counts = np.diff(row_starts.astype(np.intp))
    if row_starts[0] != 0 or row_starts[-1] != len(values) or (counts < 0).any():
        raise ValueError(_BAD_STARTS)
    if ((columns < 0) | (columns >= len(x))).any():
        raise IndexError(_BAD_COLUMN)
    return _by_entries(values, owners(row_starts), columns, x, len(counts))


def csc_matmul(values: Any, rows: Any, column_starts: Any, x: Any, height: int) -> Any:
    """The same arrays, taken for compressed columns, are the transpose."""
    return _by_entries(values, rows, owners(column_starts), x, height)


def owners(starts: Any) -> Any:
    """For each value, the run that it is in. It serves symbolic arrays too, which `np.arange` would not."""
    return np.repeat(np.cumsum(np.ones_like(starts[1:], np.intp)) - 1, np.diff(starts.astype(np.intp)))


def _by_entries(values: Any, rows: Any, columns: Any, x: Any, height: int) -> Any:
    terms = values.reshape(-1, *[1] * (x.ndim - 1)) * x[columns]
    return added_at(np.zeros((height, *x.shape[1:]), terms.dtype), rows, terms)


def _integer(vector: Array, place: Expr) -> Expr:
    return build.index(vector.at((place,)))


def _checked(builder: Builder, operands: Sequence[Any], width: Expr | None = None) -> list[Array]:
    """`width` is the bound on the indices, unless the operand's length is."""
    values, indices, starts, x = arrays = [as_array(builder, operand) for operand in operands]
    _check_csr(*arrays)
    require_shape(builder, values.dims, indices.dims, _NOT_CSR)
    builder.require(build.compare("gt", starts.dims[0], 0), ValueError, _NOT_CSR)
    runs, width = starts.dims[0] - 1, width or x.dims[0]
    first, last = _integer(starts, build.ZERO), _integer(starts, runs)
    ends = op("and", op("eq", first, build.ZERO), op("eq", last, values.dims[0]))
    builder.require(ends, ValueError, _BAD_STARTS)

    def rises(at: Point) -> Expr:
        return op("le", _integer(starts, at[0]), _integer(starts, at[0] + 1))

    def is_inside(at: Point) -> Expr:
        return op(
            "and", op("ge", _integer(indices, at[0]), build.ZERO), op("lt", _integer(indices, at[0]), width)
        )

    builder.require_each((runs,), rises, ValueError, _BAD_STARTS)
    least, most = builder.extremes.get(indices.buffer, (-1, 0))
    if least < 0 or not builder.shapes.prove(build.compare("lt", most, width)):
        builder.require_each(indices.dims, is_inside, IndexError, _BAD_COLUMN)
    return arrays


def _times(dtype: Any, *factors: Expr) -> Expr:
    return formula_of(np.multiply, dtype)(*(dtypes.convert(factor, dtype) for factor in factors))


def _with_rules(builder: Builder, routine: Any, operands: Sequence[Array], result: Array) -> Array:
    """Each product is the other's adjoint. That of the loops would give every run the longest's length."""
    if builder.linearise and result.dtype.kind in "fc":
        result = builder.compute(result.dims, result.dtype, result.at)
        builder.linearise(routine, operands, {}, (result,))
    return result


@handles(csr_matmul)
def _csr_matmul(builder: Builder, *operands: Any) -> Array:
    values, columns, starts, x = arrays = _checked(builder, operands)
    dtype = promoted(values, x)

    def value(point: Point) -> Expr:
        def term(place: Expr) -> Expr:
            return _times(dtype, values.at((place,)), x.at((_integer(columns, place), *point[1:])))

        start, stop = _integer(starts, point[0]), _integer(starts, point[0] + 1)
        return reduction(builder, combiner("add", dtype), stop, term, 1, start)

    result = builder.compute((starts.dims[0] - 1, *x.dims[1:]), dtype, value)
    return _with_rules(builder, csr_matmul, arrays, result)


@handles(csc_matmul)
def _csc_matmul(builder: Builder, *operands: Any) -> Array:
    (height,) = as_dims(builder, operands[-1])
    values, rows, starts, x = arrays = _checked(builder, operands[:-1], height)
    require_shape(builder, x.dims[:1], (starts.dims[0] - 1,), _NOT_CSR)
    dtype, loc, axes = promoted(values, x), builder.location, box(x.dims)[1:]
    totals = builder.compute((height, *x.dims[1:]), dtype, lambda _: build.ZERO)
    column, place, start, stop = (build.var(builder.names.fresh("n")) for _ in range(4))
    row, point = _integer(rows, place), [axis.var for axis in axes]
    term = _times(dtype, values.at((place,)), x.at((column, *point)))
    store = totals.set((row, *point), formula_of(np.add, dtype)(totals.at((row, *point)), term))
    body = (
        Assign(start.value, _integer(starts, column), loc=loc),
        Assign(stop.value, _integer(starts, column + 1), loc=loc),
        For(Axis(place.value, start, stop), (Parallel(axes, (store,), loc=loc),), loc=loc),
    )
    builder.kernel(For(Axis(column.value, build.ZERO, x.dims[0]), body, loc=loc), writes=(totals.buffer,))
    return _with_rules(builder, csc_matmul, arrays, totals)
