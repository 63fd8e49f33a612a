"""Runs and bins whose lengths come from data."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import as_array, as_axis, as_dims, require_shape
from isotach.frontend.array.reduction_order import accumulator, reduction
from isotach.frontend.array.reductions import COMBINERS, combiner
from isotach.frontend.array.registry import Unsupported, handles, handles_ufunc_method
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
    lanes = build.LANES if dim == source.row_axis else 1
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
