"""Differences and integrals along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.frontend.array import views
from isotach.frontend.array.assembly import concatenate
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.indexing import along
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import as_array, as_axis, as_items, as_operand, fixed, require_shape
from isotach.frontend.array.registry import Unsupported, handles, handles_optional
from isotach.frontend.array.values import Array, as_scalar, call
from isotach.ir import build

_BEFORE, _HERE, _AFTER = slice(None, -2), slice(1, -1), slice(2, None)


@handles(np.diff)
def _diff(
    builder: Builder, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None
) -> Any:
    array, n = as_array(builder, a), fixed(builder, n)
    if n < 0 or not array.dims:
        raise ValueError("diff needs an order that is not negative and at least one dimension")
    axis = as_axis(builder, axis, array.ndim)
    if n and (prepend is not None or append is not None):
        slab = (*array.dims[:axis], build.ONE, *array.dims[axis + 1 :])
        pieces = [as_array(builder, piece) for piece in (prepend, array, append) if piece is not None]
        array = concatenate(builder, [p if p.dims else views.broadcast_view(p, slab) for p in pieces], axis)
    for _ in range(n):
        sides = array[along(axis, slice(1, None))], array[along(axis, slice(None, -1))]
        array = call(builder, np.not_equal if array.dtype.kind == "b" else np.subtract, sides)
    return array


@handles(np.gradient)
def _gradient(builder: Builder, f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array, order = as_array(builder, f), fixed(builder, edge_order)
    axes = [
        as_axis(builder, dim, array.ndim) for dim in (range(array.ndim) if axis is None else as_items(axis))
    ]
    if array.dtype.kind == "b" or len(set(axes)) < len(axes):
        raise Unsupported("gradient needs numbers, and takes each axis once")
    array = array if array.dtype.kind in "fc" else array.astype(float)
    steps = [as_operand(builder, spacing) for spacing in spacings or (1.0,)]
    steps *= len(axes) if len(steps) == 1 and not steps[0].dims else 1
    if len(steps) != len(axes) or order not in (1, 2) or any(step.ndim > 1 for step in steps):
        raise Unsupported("gradient needs a spacing or coordinates for each axis, and edges of order 1 or 2")
    slopes = tuple(_slope(array, dim, step, order) for dim, step in zip(axes, steps, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(array: Array, axis: int, spacing: Any, order: int) -> Array:
    builder, size = array.builder, array.dims[axis]
    builder.require(build.compare("gt", size, order), ValueError, "the array is too small for a gradient")
    if spacing.dims:
        require_shape(builder, spacing.dims, (size,), "the coordinates must have the length of their axis")
        gaps = _diff(builder, spacing.astype(float) if spacing.dtype.kind in "iu" else spacing)
        # NumPy takes coordinates that are evenly spaced for one spacing, which rounds another way.
        is_even = (gaps == gaps[0]).all()
        parts = _uneven(array, axis, gaps, order)
        if not builder.linearise:  # That form has the wrong derivative by the coordinates.
            forms = zip(_even(array, axis, gaps[0], order), parts, strict=True)
            parts = [call(builder, np.where, (is_even, *pair)) for pair in forms]
    else:
        parts = _even(array, axis, as_scalar(builder, spacing), order)
    result = builder.allocate(array.dims, array.dtype)
    follow(result, array, rule="like")
    for place, part in zip((_HERE, 0, -1), parts, strict=True):
        result[along(axis, place)] = part
    return result


def _quotient(array: Array, axis: int, high: Any, low: Any, distance: Any) -> Any:
    rise = call(array.builder, np.subtract, (array[along(axis, high)], array[along(axis, low)]))
    return call(array.builder, np.divide, (rise, distance))


def _weighted(array: Array, axis: int, places: Any, *weights: Any) -> Any:
    first, second, third = (w * array[along(axis, at)] for w, at in zip(weights, places, strict=True))
    return first + second + third


def _even(array: Array, axis: int, step: Any, order: int) -> list[Any]:
    """The slopes inside, at the first point and at the last."""
    inside = _quotient(array, axis, _AFTER, _BEFORE, 2.0 * step)
    if order == 1:
        return [inside, _quotient(array, axis, 1, 0, step), _quotient(array, axis, -1, -2, step)]
    first = _weighted(array, axis, (0, 1, 2), -1.5 / step, 2.0 / step, -0.5 / step)
    return [inside, first, _weighted(array, axis, (-3, -2, -1), 0.5 / step, -2.0 / step, 1.5 / step)]


def _uneven(array: Array, axis: int, gaps: Array, order: int) -> list[Any]:
    """Those of the parabola through three points, which lie `a` and `b` apart."""
    spread = gaps[(..., *[None] * (array.ndim - 1 - axis))]
    a, b = spread[:-1], spread[1:]
    weights = -b / (a * (a + b)), (b - a) / (a * b), a / (b * (a + b))
    inside = _weighted(array, axis, (_BEFORE, _HERE, _AFTER), *weights)
    if order == 1:
        return [inside, _quotient(array, axis, 1, 0, gaps[0]), _quotient(array, axis, -1, -2, gaps[-1])]
    a, b = gaps[0], gaps[1]
    first = -(2.0 * a + b) / (a * (a + b)), (a + b) / (a * b), -a / (b * (a + b))
    a, b = gaps[-2], gaps[-1]
    last = b / (a * (a + b)), -(b + a) / (a * b), (2.0 * b + a) / (b * (a + b))
    return [inside, _weighted(array, axis, (0, 1, 2), *first), _weighted(array, axis, (-3, -2, -1), *last)]


def _trapezoids(builder: Builder, y: Any, x: Any, dx: Any, axis: Any) -> tuple[Array, int]:
    """The area of each, and the axis."""
    array = as_array(builder, y)
    dim = as_axis(builder, axis, array.ndim)
    if x is not None:
        points = as_array(builder, x)
        others = tuple(other for other in range(array.ndim) if other != dim)
        dx = _diff(
            builder, views.expand_dims(builder, points, others) if points.ndim == 1 else points, 1, axis
        )
    heights = array[along(dim, slice(1, None))] + array[along(dim, slice(None, -1))]
    return call(builder, np.multiply, (dx, heights)) / 2.0, dim


@handles(np.trapezoid)
def _trapezoid(builder: Builder, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    areas, dim = _trapezoids(builder, y, x, dx, axis)
    return areas.sum(dim)


def _trapezoid_in_scipy(
    _: Any, builder: Builder, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1
) -> Any:
    areas, dim = _trapezoids(builder, y, x, dx, axis)
    dtype = as_array(builder, y).dtype
    if areas.dtype != (dtype if dtype.kind in "fc" else float):
        raise Unsupported("the type of SciPy's trapezoid on mixed types depends on its version")
    return areas.sum(dim)


def _cumulative_trapezoid(
    _: Any, builder: Builder, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    array = as_array(builder, y)
    dim, points = as_axis(builder, axis, array.ndim), None if x is None else as_array(builder, x)
    fits = points is None or (
        points.ndim in (1, array.ndim)
        and builder.unify(array.dims[dim], points.dims[dim if points.ndim > 1 else 0])
    )
    is_plain = fits and as_operand(builder, dx).ndim == 0 and fixed(builder, initial) in (None, 0)
    if not (is_plain and builder.decide(build.compare("gt", array.dims[dim], 1))):
        raise Unsupported("cumulative_trapezoid has no compiled form with these arguments")
    totals = call(builder, np.cumsum, _trapezoids(builder, array, points, dx, axis))
    if initial is None:
        return totals
    return concatenate(builder, (call(builder, np.zeros_like, (totals[along(dim, slice(1))],)), totals), dim)


handles_optional("scipy.integrate._quadrature", "cumulative_trapezoid", _cumulative_trapezoid)
handles_optional("scipy.integrate._quadrature", "trapezoid", _trapezoid_in_scipy)
