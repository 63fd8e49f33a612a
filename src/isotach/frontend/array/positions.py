"""Where an array has its least or its greatest element: the first such place, or that of the first NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from isotach.frontend.array import views
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.reduction_order import block_at, fold, in_blocks, may_be_long
from isotach.frontend.array.values import Array, Scalar, product
from isotach.ir import Expr, build
from isotach.ir.build import op
from isotach.ir.types import FLOATS, INDEX

_Term = Callable[[Point], Expr]


def first_extreme(builder: Builder, combine: str, array: Array, axes: Sequence[int]) -> Array | Scalar:
    """The position along one axis, or else in the flattened array."""
    if len(axes) < array.ndim:
        (axis,), best = axes, fold(builder, combine, array.dims, axes, _unordered(array.at))

        def candidate(point: Point) -> Expr:
            return _if_equal(array.at(point), best.at((*point[:axis], *point[axis + 1 :])), point[axis])

        return fold(builder, "min", array.dims, axes, candidate)
    array = views.unflattened(array)
    if array.ndim == 1 and may_be_long(builder, size := array.dims[0], array.at((build.ZERO,))):
        blocks = in_blocks(builder, combine, size, _unordered(array.at))
        start, length = block_at(_in_box(builder, combine, blocks.dims, blocks.at), size)
        place = start + _in_box(builder, combine, (length,), lambda point: array.at((start + point[0],)))
    else:
        place = _in_box(builder, combine, array.dims, array.at)
    return Scalar(builder, place, np.intp)


def _in_box(builder: Builder, combine: str, dims: Sequence[Expr], term: _Term) -> Expr:
    """Only the slice that holds the extreme is read a second time."""
    if not dims:
        return build.ZERO
    if len(dims) > 1:
        slices = fold(builder, combine, dims, range(1, len(dims)), _unordered(term))
        first = _in_box(builder, combine, dims[:1], slices.at)
        return first * product(dims[1:]) + _in_box(builder, combine, dims[1:], lambda at: term((first, *at)))
    best = fold(builder, combine, dims, (0,), _unordered(term), in_one_piece=True).at(())
    return fold(
        builder, "min", dims, (0,), lambda at: _if_equal(term(at), best, at[0]), in_one_piece=True
    ).at(())


def _unordered(term: _Term) -> _Term:
    """With zeros of one sign, the terms may be compared in any order."""

    def positive(point: Point) -> Expr:
        value = term(point)
        return op("add", value, build.const(0, value.dtype)) if value.dtype in FLOATS else value

    return positive


def _if_equal(value: Expr, best: Expr, place: Expr) -> Expr:
    is_found = op("or", op("eq", value, best), op("ne", value, value))
    return build.blend(is_found, place, build.identity("min", INDEX))
