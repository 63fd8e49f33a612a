"""`np.interp`, `np.searchsorted` and `bisect` as loops, so that a nest around them can be one kernel.

These functions are traced, never run. They look at the same elements as NumPy does and in the same order,
since that decides the result for a table that is not sorted.
"""

from __future__ import annotations

import bisect
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.array.values import view_point
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Keywords, Value
from isotach.frontend.python.objects import numeric

# How far from the last position NumPy looks before it searches the whole table.
_NEAR = 8
_INTERP = ("x", "xp", "fp", "left", "right")


def _is_real(value: Value, *ranks: int) -> bool:
    if isinstance(value, Array | Scalar):
        return value.ndim in ranks and value.dtype.kind in "fi"
    return 0 in ranks and (
        type(value) in (float, np.float64) or (type(value) is int and abs(value) < 1 << 63)
    )


def _is_for_a_column(t: Trace, operands: Sequence[Value]) -> bool:
    """A whole field is left to `frontend.array.tables`."""
    elements = [value.at(view_point(value.ndim)) for value in operands if isinstance(value, Array | Scalar)]
    is_one_key = bool(t.loops) and any(isinstance(value, Scalar) for value in operands)
    return not t.is_dry and (is_one_key or t.builder.varies_in_loop(*elements))


def _traced(t: Trace, function: Any, args: Sequence[Value]) -> Value:
    with setting(t, traps=None):
        return t.inline(function, args, {})


def _interp(t: Trace, /, *args: Value, **kwargs: Value) -> Value:
    given: Keywords = dict(zip(_INTERP, args, strict=False)) | kwargs
    x, xp, fp, *ends = (given.get(name) for name in _INTERP)
    if (
        len(given) == len(args) + len(kwargs)
        and given.keys() <= {*_INTERP}
        and all(_is_real(table, 1) for table in (xp, fp))
        and _is_real(x, 0, 1)
        and all(end is None or _is_real(end, 0) for end in ends)
        and _is_for_a_column(t, (x, xp, fp))
        and t.same_sizes(given["xp"].dims, given["fp"].dims)
    ):
        return _traced(t, interp, (x, xp, fp, *ends, bool(t.builder.linearise)))
    return numeric.call(t, np.interp, args, kwargs)


def interp(x: Any, xp: Any, fp: Any, left: Any, right: Any, has_slope: bool) -> Any:
    """A derivative `has_slope` at a node too, where the value needs none."""
    if len(xp) == 0:
        raise ValueError("array of sample points is empty")
    below, above = np.float64(fp[0] if left is None else left), np.float64(fp[-1] if right is None else right)
    if np.ndim(x) == 0:
        return _value_at(np.float64(x), xp, fp, below, above, 0, has_slope)[0]
    values, place = np.empty(len(x)), 0
    for point in range(len(x)):
        values[point], place = _value_at(np.float64(x[point]), xp, fp, below, above, place, has_slope)
    return values


def _value_at(
    x: Any, xp: Any, fp: Any, below: Any, above: Any, place: int, has_slope: bool
) -> tuple[Any, int]:
    """The value, and the position in the table at which the next search begins."""
    last = len(xp) - 1
    if x > xp[last]:
        value, place = above, last + 1
    elif x < xp[0]:
        value, place = below, -1
    elif x != x and last > 0:
        value = x
    else:
        place = _interval(x, xp, place)
        start, value = np.float64(xp[place]), np.float64(fp[place])
        if 0 <= place < last and (has_slope or start != x):
            on_line = _on_line(x, start, value, np.float64(xp[place + 1]), np.float64(fp[place + 1]))
            value = value if has_slope and start == x and on_line != value else on_line
        value = below if place < 0 else value
    return value, place


def _on_line(x: Any, x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
    """An infinite end spoils the line from that end, but perhaps not from the other."""
    slope = (y1 - y0) / (x1 - x0)
    forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
    return forward if forward == forward else y0 if backward != backward and y0 == y1 else backward


def _interval(x: Any, xp: Any, guess: int) -> int:
    """The last position whose element is not above `x`."""
    low, high = 0, len(xp)
    if high <= 4:
        while low + 1 < high and x >= xp[low + 1]:
            low += 1
        return low
    guess = max(min(guess, high - 3), 1)
    if x < xp[guess]:
        low, high = guess, guess
        if x < xp[guess - 1]:
            low, high = guess - _NEAR if guess > _NEAR and x >= xp[guess - _NEAR] else 0, guess - 1
    elif x < xp[guess + 1]:
        low, high = guess + 1, guess + 1
    elif x < xp[guess + 2]:
        low, high = guess + 2, guess + 2
    else:
        low = guess + 2
        high = guess + _NEAR if guess < high - _NEAR - 1 and x < xp[guess + _NEAR] else high
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if x >= xp[middle] else (low, middle)
    return low - 1


def _searchsorted(t: Trace, /, *args: Value, **kwargs: Value) -> Value:
    match (*args, *kwargs.values()) if kwargs.keys() <= {"side"} and len(args) > 1 else ():
        case [table, key, *side] if (
            side in ([], ["left"], ["right"]) and _is_real(table, 1) and _is_real(key, 0)
        ):
            if table.dtype == np.float64 and _is_for_a_column(t, (table, key)):
                return _traced(t, searchsorted, (table, key, side == ["right"]))
    return numeric.call(t, np.searchsorted, args, kwargs)


def searchsorted(table: Any, key: Any, is_right: bool) -> Any:
    return np.intp(bisected(table, np.float64(key), is_right, _precedes))


def _precedes(a: Any, b: Any) -> Any:
    """NaN sorts last."""
    return (a < b) | ((a == a) & (b != b))


def bisected(table: Any, key: Any, is_right: bool, precedes: Any) -> int:
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) >> 1
        is_past = not precedes(key, table[middle]) if is_right else precedes(table[middle], key)
        low, high = (middle + 1, high) if is_past else (low, middle)
    return low


def _bisect(is_right: bool, t: Trace, table: Value, key: Value, /) -> Value:
    if t.type_of(table) not in (np.ndarray, list, tuple):
        raise Unsupported("bisect has a compiled form only for an array, a list or a tuple")
    return _traced(t, bisected, (table, key, is_right, operator.lt))


HANDLERS: dict[Any, Any] = {
    np.interp: _interp,
    np.searchsorted: _searchsorted,
    bisect.bisect_left: partial(_bisect, False),
    bisect.bisect_right: partial(_bisect, True),
}
