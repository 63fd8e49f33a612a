"""A whole field looked up in a short table: `interp`, `searchsorted` and `digitize` without a branch.

What NumPy finds in a table that is not sorted depends on how it searches, so such a table is left to it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.host import library_call
from isotach.frontend.array.reduction_order import fold
from isotach.frontend.array.values import Array, as_scalar, product
from isotach.ir import Expr, If, build
from isotach.ir.build import blend, op

# In a longer table NumPy is as quick, since it begins each search where the last one ended.
_MOST_STEPS = 10
# The first halvings are made at once, with entries that all points share and that need no gather.
_SHARED_STEPS = 4
# Each call reads the whole table, to see that it is sorted.
_KEYS_PER_ENTRY = 2
_DOUBLE = np.dtype(np.float64)


def steps_for(builder: Builder, keys: Array, table: Array) -> int | None:
    """How many halvings find a place in the table. None where the library is quicker, or needed."""
    if builder.linearise or not keys.dims or table.ndim != 1 or {keys.dtype.kind, table.dtype.kind} != {"f"}:
        return None
    has_many_keys = build.compare("ge", product(keys.dims), table.dims[0] * _KEYS_PER_ENTRY)
    if not (builder.decide(build.compare("gt", table.dims[0], 1)) and builder.decide(has_many_keys)):
        return None
    # In pairs, so that tables of many lengths share the code.
    fitting = (
        n for n in range(2, _MOST_STEPS + 1, 2) if builder.decide(build.compare("lt", table.dims[0], 1 << n))
    )
    return next(fitting, None)


def double(array: Array, *point: Expr) -> Expr:
    return dtypes.convert(array.at(point), _DOUBLE)


def place(table: Array, key: Expr, steps: int, is_right: bool) -> Expr:
    """How many elements come before the key, which goes after its equals if `is_right`, and last if NaN."""

    def passes(count: Expr) -> Expr:
        entry = double(table, build.minimum(count, table.dims[0]) - 1)
        return build.index(op("not", op("lt" if is_right else "le", key, entry)))

    stride = 1 << max(steps - _SHARED_STEPS, 0)
    count = reduce(operator.add, (passes(build.const(n)) for n in range(stride, 1 << steps, stride))) * stride
    while stride := stride // 2:
        count = op("add", count, passes(count + stride) * stride)
    return build.minimum(count, table.dims[0])


def interpolated(x: Expr, xp: Array, fp: Array, left: Expr, right: Expr, steps: int) -> Expr:
    last = xp.dims[0] - 1
    start = build.minimum(build.maximum(place(xp, x, steps, True) - 1, 0), last - 1)
    (x0, x1), (y0, y1) = ((double(array, start), double(array, start + 1)) for array in (xp, fp))
    slope = op("div", y1 - y0, x1 - x0)
    forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
    # An infinite end spoils the line from that end, but perhaps not from the other.
    backward = blend(op("and", op("ne", backward, backward), op("eq", y0, y1)), y0, backward)
    value = blend(op("eq", x, x0), y0, blend(op("eq", forward, forward), forward, backward))
    value = blend(op("eq", x, x1), y1, value)
    value = blend(
        op("gt", x, double(xp, last)), right, blend(op("lt", x, double(xp, build.ZERO)), left, value)
    )
    return blend(op("eq", x, x), value, x)


def if_sorted(
    builder: Builder,
    function: Callable[..., Any],
    args: Sequence[Any],
    table: Array,
    keys: Array,
    dtype: Any,
    found: Callable[[Expr], Expr],
) -> Array:
    """`found(key)` for each key if the table never falls and holds no NaN; else `function(*args)`."""

    def rises(point: Point) -> Expr:
        return op("le", table.at(point), table.at((point[0] + 1,)))

    result = builder.allocate(keys.dims, dtype)
    is_sorted = as_scalar(builder, fold(builder, "and", (table.dims[0] - 1,), (0,), rises))
    with builder.block() as compiled:
        builder.store(result, lambda point: found(double(keys, *point)))
    with builder.block() as in_library:
        library_call(builder, function, args, [result])
    builder.emit(If(is_sorted.expr, tuple(compiled), tuple(in_library)))
    return result
