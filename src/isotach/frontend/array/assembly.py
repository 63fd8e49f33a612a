"""Functions that put a new array together from pieces of others, with one store for each piece."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes, views
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.host import library_call
from isotach.frontend.array.indexing import assign, window
from isotach.frontend.array.layout import follow, follow_fortran
from isotach.frontend.array.operands import (
    as_array,
    as_axis,
    as_dims,
    as_dtype,
    as_index,
    as_items,
    as_operand,
    fit_into,
    promoted,
    require_shape,
)
from isotach.frontend.array.reductions import deliver
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.segments import natural_numbers
from isotach.frontend.array.values import Array, Scalar, as_scalar, call
from isotach.ir import Expr, build
from isotach.ir.build import op


def _arrays(builder: Builder, items: Any) -> list[Array]:
    if not isinstance(items, list | tuple | Array):
        raise Unsupported("arrays are joined from something other than a list or a tuple")
    arrays = [as_array(builder, item) for item in items]
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    return arrays


@handles(np.concatenate)
def concatenate(
    builder: Builder, arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None
) -> Any:
    pieces = _arrays(builder, arrays)
    if axis is None:
        pieces, axis = [piece.ravel() for piece in pieces], 0
    if not pieces[0].dims:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, dims = as_axis(builder, axis, pieces[0].ndim), list(pieces[0].dims)
    wanted = as_dtype(dtype, promoted(*pieces))
    for piece in pieces:
        if piece.ndim != len(dims):
            raise ValueError("all the input arrays must have same number of dimensions")
        if not np.can_cast(piece.dtype, wanted, "same_kind"):
            raise TypeError(f"Cannot cast array data from {piece.dtype} to {wanted}")
        dims[axis] = piece.dims[axis]
        require_shape(builder, dims, piece.dims, "the arrays' dimensions must match except along the axis")
    dims[axis] = sum((piece.dims[axis] for piece in pieces), build.ZERO)
    result, start = builder.allocate(dims, wanted), build.ZERO
    follow(result, *pieces, rule="like")
    for piece in pieces:
        builder.store(window(result, axis, start, piece.dims[axis]), piece.at)
        start += piece.dims[axis]
    return deliver(builder, result, out)


@handles(np.stack)
def _stack(builder: Builder, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if isinstance(arrays, Array) and arrays.dims and out is None and dtype is None:
        builder.require(
            build.compare("gt", arrays.dims[0], 0), ValueError, "need at least one array to stack"
        )
        result = views.moveaxis(builder, arrays, 0, axis).copy()
        follow(
            result, *([views.expand_dims(builder, arrays[0], axis)] if arrays.ndim > 2 else ()), rule="like"
        )
        return result
    pieces = [views.expand_dims(builder, piece, axis) for piece in _arrays(builder, arrays)]
    return concatenate(builder, pieces, axis, out, dtype=dtype)


@handles(np.vstack, given=[2, 0])
@handles(np.hstack, given=[1, 1])
@handles(np.dstack, given=[3, 2])
def _stack_along(rank: int, axis: int, builder: Builder, tup: Any, *, dtype: Any = None) -> Any:
    if isinstance(tup, Array) and (tup.ndim, axis) == (2, 0):
        return _stack(builder, tup, dtype=dtype)
    pieces = [views.at_least(rank, builder, piece) for piece in _arrays(builder, tup)]
    return concatenate(builder, pieces, min(axis, pieces[0].ndim - 1), dtype=dtype)


@handles(np.column_stack)
def _column_stack(builder: Builder, tup: Any) -> Any:
    pieces = [
        piece if piece.ndim > 1 else views.at_least(2, builder, piece).T for piece in _arrays(builder, tup)
    ]
    return concatenate(builder, pieces, 1)


@handles(np.append)
def _append(builder: Builder, arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate(builder, (arr, values), axis)


def _cut(builder: Builder, arr: Any, obj: Any, axis: Any, spare: int) -> tuple[Array, int, Expr]:
    """The array, the axis and the one position at which `insert` or `delete` acts."""
    array, place = as_array(builder, arr), as_operand(builder, obj)
    if not isinstance(place, Scalar) or place.dtype.kind not in "iu":
        raise Unsupported("it compiles for one integer index")
    array, axis = (array.ravel(), 0) if axis is None else (array, as_axis(builder, axis, array.ndim))
    position, size = as_index(builder, place), array.dims[axis]
    is_inside = op("and", build.compare("ge", position, -size), build.compare("lt", position, size + spare))
    builder.require(is_inside, IndexError, f"index is out of bounds for axis {axis}")
    from_end = build.compare("lt", position, 0)
    known = builder.decide(from_end)
    return (
        array,
        axis,
        build.blend(from_end if known is None else build.const(known, "bool"), position + size, position),
    )


def _spliced(builder: Builder, array: Array, axis: int, start: Expr, stop: Expr, *middle: Array) -> Any:
    ends = window(array, axis, build.ZERO, start), window(array, axis, stop, array.dims[axis] - stop)
    result = concatenate(builder, (ends[0], *middle, ends[1]), axis)
    follow_fortran(result, array)
    return result


@handles(np.insert)
def _insert(builder: Builder, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis, position = _cut(builder, arr, obj, axis, 1)
    new = as_array(builder, call(builder, np.array, (values, array.dtype)))
    if new.ndim > array.ndim:
        raise Unsupported("the values have more dimensions than the array")
    new = views.moveaxis(builder, new[(*[None] * (array.ndim - new.ndim), ...)], 0, axis)
    middle = builder.allocate((*array.dims[:axis], new.dims[axis], *array.dims[axis + 1 :]), array.dtype)
    middle[...] = new
    return _spliced(builder, array, axis, position, position, middle)


@handles(np.delete)
def _delete(builder: Builder, arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis, position = _cut(builder, arr, obj, axis, 0)
    return _spliced(builder, array, axis, position, position + 1)


@handles(np.roll)
def _roll(builder: Builder, a: Any, shift: Any, axis: Any = None) -> Array:
    array = as_array(builder, a)
    if axis is None:
        return views.reshaped(_roll(builder, array.ravel(), shift, 0), array.dims)
    shifts, axes = as_items(shift), as_items(axis)
    count = max(len(shifts), len(axes))
    totals: dict[int, Expr] = {}
    for amount, dim in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        dim = as_axis(builder, dim, array.ndim)
        totals[dim] = totals.get(dim, build.ZERO) + as_index(builder, amount)
    turns = {
        dim: _turn(builder, amount, array.dims[dim])
        for dim, amount in totals.items()
        if amount is not build.ZERO
    }

    def source(dim: int, at: Expr) -> Expr:
        # The side that wraps comes first, so that the schedule can peel it off a row.
        (moved, forward), size = turns[dim], array.dims[dim]
        if forward:
            return build.blend(op("lt", at, moved), at - moved + size, at - moved)
        return build.blend(op("lt", size + moved - 1, at), at - moved - size, at - moved)

    def value(point: Point) -> Expr:
        return array.at(tuple(source(dim, at) if dim in turns else at for dim, at in enumerate(point)))

    result = builder.compute(array.dims, array.dtype, value)
    follow(result, array, rule="like")
    return result


def _turn(builder: Builder, shift: Expr, size: Expr) -> tuple[Expr, bool]:
    """An equal shift of at most one whole turn, and whether it goes forwards."""
    for forward, distance in ((True, shift), (False, -shift)):
        if builder.decide(op("and", build.compare("ge", distance, 0), build.compare("le", distance, size))):
            return shift, forward
    return op("mod", shift, size), True


def _pairs(value: Any, rank: int) -> list[tuple[Any, Any]]:
    """A value for before and after each axis, from any of the forms that `np.pad` takes."""
    if isinstance(value, Array | np.ndarray | dict):
        raise Unsupported("pad takes numbers, or lists or tuples of them")
    items = as_items(value)
    rows = [as_items(item) for item in items] if isinstance(items[0], list | tuple) else [items]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError("the widths or values for pad do not fit the array")
    return [(row[0], row[-1]) for row in rows * (rank // len(rows))]


@handles(np.pad)
def _pad(
    builder: Builder, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Array:
    source = as_array(builder, array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported(f"pad with mode {mode!r} has no compiled form")
    widths = [as_dims(builder, pair) for pair in _pairs(pad_width, source.ndim)]
    values = _pairs(constant_values, source.ndim)
    result = builder.allocate(
        [size + a + b for size, (a, b) in zip(source.dims, widths, strict=True)], source.dtype
    )
    follow_fortran(result, source)
    # Each axis is padded over the whole of those before it, which fills the corners as NumPy does.
    regions = [result]
    for axis in reversed(range(source.ndim)):
        regions.insert(0, window(regions[0], axis, widths[axis][0], source.dims[axis]))
    builder.store(regions[0], source.at)
    for axis, (before, after) in enumerate(widths):
        size = source.dims[axis]
        for side, (start, width) in enumerate(((build.ZERO, before), (before + size, after))):
            if width is build.ZERO:
                continue
            margin = window(regions[axis + 1], axis, start, width)
            if mode == "constant":
                builder.store(margin, as_scalar(builder, values[axis][side]).at)
            else:
                _extend(margin, regions[axis], axis, mode, is_after=bool(side))
    return result


def _extend(margin: Array, inner: Array, axis: int, mode: str, is_after: bool) -> None:
    builder, size, width = margin.builder, inner.dims[axis], margin.dims[axis]
    reach = build.minimum(width, 1) if mode == "edge" else width + (mode == "reflect")
    if not builder.shapes.prove(build.compare("le", reach, size)):
        raise Unsupported("the padding may be wider than the array")

    def value(point: Point) -> Expr:
        outward = point[axis] if is_after else width - 1 - point[axis]
        inward = {"edge": build.ZERO, "reflect": outward + 1}.get(mode, outward)
        position = size - 1 - inward if is_after != (mode == "wrap") else inward
        return inner.at((*point[:axis], position, *point[axis + 1 :]))

    builder.store(margin, value)


@handles(np.tile)
def _tile(builder: Builder, A: Any, reps: Any) -> Array:
    array, counts = as_array(builder, A), as_dims(builder, reps)
    array = views.expand_dims(builder, array, tuple(range(len(counts) - array.ndim)))
    counts = (*[build.ONE] * (array.ndim - len(counts)), *counts)
    if all(count is build.ONE for count in counts):
        return as_array(builder, call(builder, np.copy, (array,)))

    def value(point: Point) -> Expr:
        places = zip(point, array.dims, counts, strict=True)
        return array.at(tuple(at if n is build.ONE else _remainder(at, size) for at, size, n in places))

    return builder.compute(list(map(operator.mul, array.dims, counts)), array.dtype, value)


def _remainder(position: Expr, size: Expr) -> Expr:
    return build.ZERO if size is build.ONE else op("mod", position, size)


@handles(np.repeat)
def _repeat(builder: Builder, a: Any, repeats: Any, axis: Any = None) -> Array:
    array = as_array(builder, a)
    array, axis = (array.ravel(), 0) if axis is None else (array, as_axis(builder, axis, array.ndim))
    size, counts = array.dims[axis], as_operand(builder, repeats)
    if counts.dims:
        return _repeat_each(
            array, natural_numbers(builder, counts, ValueError, "repeats may not be negative"), axis
        )
    (count,) = as_dims(builder, as_scalar(builder, counts))

    def value(point: Point) -> Expr:
        position = build.ZERO if size is build.ONE else op("floordiv", point[axis], count)
        return array.at((*point[:axis], position, *point[axis + 1 :]))

    return builder.compute((*array.dims[:axis], size * count, *array.dims[axis + 1 :]), array.dtype, value)


def _repeat_each(array: Array, counts: Array, axis: int) -> Array:
    builder = array.builder
    fit_into(builder, counts.dims, array.dims[axis : axis + 1])
    total = as_scalar(builder, views.broadcast_view(counts, array.dims[axis : axis + 1]).sum(dtype=np.intp))
    result = builder.allocate((*array.dims[:axis], total.expr, *array.dims[axis + 1 :]), array.dtype)
    library_call(builder, np.repeat, (array, counts, axis), (result,))
    return result


@handles(np.triu, given=["ge"])
@handles(np.tril, given=["le"])
def _triangle(comparison: str, builder: Builder, m: Any, k: Any = 0) -> Array:
    array, shift = as_array(builder, m), as_index(builder, k)
    if array.ndim < 2:
        raise Unsupported("a triangle is taken of fewer than two dimensions")
    zero = dtypes.constant(0, array.dtype)

    def value(point: Point) -> Expr:
        return build.blend(op(comparison, point[-1], point[-2] + shift), array.at(point), zero)

    result = builder.compute(array.dims, array.dtype, value)
    # NumPy chooses by a mask in C's order.
    follow(result, builder.allocate(array.dims[-2:], bool), array)
    return result


def _set_diagonal(matrix: Array, offset: Expr, values: Array | Scalar) -> None:
    diagonal = views.diagonal(matrix.builder, matrix, Scalar(matrix.builder, offset, int))
    assign(matrix.builder, replace(diagonal, writable=matrix.writable), values)


@handles(np.diag)
def _diag(builder: Builder, v: Any, k: Any = 0) -> Array:
    array = as_array(builder, v)
    if array.ndim == 2:
        return views.diagonal(builder, array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    offset = as_index(builder, k)
    side = array.dims[0] + builder.at_least(offset, -offset)
    result = builder.compute((side, side), array.dtype, lambda _: build.ZERO)
    _set_diagonal(result, offset, array)
    return result


@handles(np.fill_diagonal)
def _fill_diagonal(builder: Builder, a: Any, val: Any) -> None:
    matrix, values = as_array(builder, a), as_operand(builder, val)
    if (
        matrix.ndim != 2
        or values.ndim > 1
        or (values.dims and not builder.unify(values.dims[0], builder.at_most(*matrix.dims)))
    ):
        raise Unsupported("fill_diagonal compiles for a matrix, and a number or a vector that fits")
    _set_diagonal(matrix, build.ZERO, values)


@handles(np.cross, np.linalg.cross)
def _cross(builder: Builder, a: Any, b: Any, *, axis: Any = -1) -> Any:
    u, v = (views.moveaxis(builder, vectors, axis, 0) for vectors in (a, b))
    if not all(builder.unify(vectors.dims[0], build.const(3)) for vectors in (u, v)):
        raise Unsupported("cross compiles for vectors of length three")
    parts = [u[i, ...] * v[j, ...] - u[j, ...] * v[i, ...] for i, j in ((1, 2), (2, 0), (0, 1))]
    result = _stack(builder, parts, axis)
    follow(
        result, outermost=[dim for dim in range(result.ndim) if dim != as_axis(builder, axis, result.ndim)]
    )
    return result


@handles(np.kron)
def _kron(builder: Builder, a: Any, b: Any) -> Any:
    factors: Sequence[Array] = as_array(builder, a), as_array(builder, b)
    rank = max(factor.ndim for factor in factors)
    left, right = (views.expand_dims(builder, f, tuple(range(rank - f.ndim))) for f in factors)
    spread = views.expand_dims(builder, left, tuple(range(1, 2 * rank, 2)))
    blocks = spread * views.expand_dims(builder, right, tuple(range(0, 2 * rank, 2)))
    return views.reshaped(blocks, list(map(operator.mul, left.dims, right.dims))) if rank else blocks


@handles(np.block)
def _block(builder: Builder, arrays: Any) -> Any:
    def depth_of(item: Any) -> int:
        depths = set(map(depth_of, item)) if type(item) is list else {-1}
        if len(depths) != 1 or type(item) is tuple:
            raise Unsupported("block compiles for lists of one depth")
        return depths.pop() + 1

    def rank_of(item: Any) -> int:
        return max(map(rank_of, item)) if type(item) is list else as_operand(builder, item).ndim

    def joined(item: Any, depth: int) -> Any:
        if depth:
            return concatenate(builder, [joined(inner, depth - 1) for inner in item], -depth)
        array = as_array(builder, item)
        return views.expand_dims(builder, array, tuple(range(rank - array.ndim)))

    depth = depth_of(arrays)
    if not depth:
        raise Unsupported("block compiles for lists")
    rank = max(depth, rank_of(arrays))
    return joined(arrays, depth)
