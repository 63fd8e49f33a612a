"""Runs and bins whose lengths come from data, as in sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import as_array, as_axis, as_dims, promoted, require_shape
from isotach.frontend.array.reduction_order import LANES, accumulator, reduction
from isotach.frontend.array.reductions import COMBINERS, combiner
from isotach.frontend.array.registry import Unsupported, handles, handles_ufunc_method
from isotach.frontend.array.ufuncs import formula_of
from isotach.frontend.array.values import Array, Scalar, as_scalar, call
from isotach.ir import Expr, build
from isotach.ir.build import op


def natural_numbers(builder: Builder, value: Any, error: type[Exception], message: str) -> Array:
    """A vector of integers, none of which may be negative."""
    vector = as_array(builder, value)
    if vector.ndim != 1 or not np.can_cast(vector.dtype, np.intp):
        raise Unsupported("a vector of integers is needed")
    builder.require_each(vector.dims, lambda at: build.compare("ge", vector.at(at), 0), error, message)
    return vector


@handles(np.bincount)
def _bincount(builder: Builder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    bins = natural_numbers(builder, x, ValueError, "'list' argument must have no negative elements").astype(
        np.intp
    )
    amounts: Any = 1
    if weights is not None:
        amounts = as_array(builder, weights).astype(float, casting="safe", copy=False)
        require_shape(builder, amounts.dims, bins.dims, "The weights and list don't have the same length.")
    length = build.maximum(as_scalar(builder, bins.max(initial=-1)).expr + 1, *as_dims(builder, minlength))
    totals = builder.compute(
        (builder.let(length),), np.intp if weights is None else float, lambda _: build.ZERO
    )
    call(builder, np.add.at, (totals, bins, amounts))
    return totals


@handles_ufunc_method("reduceat")
def _reduceat(
    ufunc: np.ufunc, builder: Builder, array: Any, indices: Any, axis: Any = 0, dtype: Any = None
) -> Array:
    if ufunc not in COMBINERS:
        raise Unsupported(f"{ufunc.__name__}.reduceat has no compiled form")
    source, message = as_array(builder, array), f"an index is out of bounds in {ufunc.__name__}.reduceat"
    dim, starts = as_axis(builder, axis, source.ndim), natural_numbers(builder, indices, IndexError, message)
    size = source.dims[dim]
    builder.require_each(
        starts.dims, lambda at: build.compare("lt", starts.at(at), size), IndexError, message
    )
    wanted = dtypes.supported(ufunc.reduceat(np.ones(1, source.dtype), [0], dtype=dtype).dtype)
    ends = call(builder, np.append, (starts[1:], Scalar(builder, size, np.intp)))
    lanes = LANES if dim == source.row_axis else 1
    name = combiner(COMBINERS[ufunc], wanted)
    wide = accumulator(builder, name, wanted, [size])

    def value(point: Point) -> Expr:
        first = build.index(starts.at((point[dim],)))

        def term(offset: Expr) -> Expr:
            element = source.at((*point[:dim], first + offset, *point[dim + 1 :]))
            return dtypes.convert(dtypes.convert(element, wanted), wide)

        # An empty run gives the element at its start.
        count = op("max", ends.at((point[dim],)) - first, build.ONE)
        return reduction(builder, name, count, term, lanes)

    result = builder.compute((*source.dims[:dim], *starts.dims, *source.dims[dim + 1 :]), wanted, value)
    follow(result, source, axes=[None if axis == dim else axis for axis in range(source.ndim)])
    return result


def added_at(array: Any, indices: Any, values: Any) -> Any:
    """`np.add.at` on a copy."""
    result = np.array(array)
    np.add.at(result, indices, values)
    return result


@handles(added_at)
def _added_at(builder: Builder, array: Any, indices: Any, values: Any) -> Array:
    result: Array = as_array(builder, array).copy()
    call(builder, np.add.at, (result, indices, values))
    return result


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
    terms = values.reshape(-1, *[1] * (x.ndim - 1)) * x[columns]
    totals = np.zeros((len(counts), *x.shape[1:]), terms.dtype)
    return added_at(totals, np.repeat(np.arange(len(counts)), counts), terms)


@handles(csr_matmul)
def _csr_matmul(builder: Builder, *operands: Any) -> Array:
    values, columns, starts, x = (as_array(builder, operand) for operand in operands)
    _check_csr(values, columns, starts, x)
    require_shape(builder, values.dims, columns.dims, _NOT_CSR)
    builder.require(build.compare("gt", starts.dims[0], 0), ValueError, _NOT_CSR)
    rows, dtype = starts.dims[0] - 1, promoted(values, x)

    def start(row: Expr) -> Expr:
        return build.index(starts.at((row,)))

    def column(position: Expr) -> Expr:
        return build.index(columns.at((position,)))

    ends = op("and", op("eq", start(build.ZERO), build.ZERO), op("eq", start(rows), values.dims[0]))
    builder.require(ends, ValueError, _BAD_STARTS)
    builder.require_each(
        (rows,), lambda at: op("le", start(at[0]), start(at[0] + 1)), ValueError, _BAD_STARTS
    )
    least, most = builder.extremes.get(columns.buffer, (-1, 0))
    if least < 0 or not builder.shapes.prove(build.compare("lt", most, x.dims[0])):
        builder.require_each(
            columns.dims,
            lambda at: op("and", op("ge", column(at[0]), build.ZERO), op("lt", column(at[0]), x.dims[0])),
            IndexError,
            _BAD_COLUMN,
        )

    def value(point: Point) -> Expr:
        def term(position: Expr) -> Expr:
            factors = values.at((position,)), x.at((column(position), *point[1:]))
            return formula_of(np.multiply, dtype)(*(dtypes.convert(factor, dtype) for factor in factors))

        return reduction(builder, combiner("add", dtype), start(point[0] + 1), term, 1, start(point[0]))

    return builder.compute((rows, *x.dims[1:]), dtype, value)
