"""NumPy's functions that apply a function of the user's, as loops that can be one kernel.

The loops are traced, never run. NumPy takes the type of all results from the first, and so do they.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.array.layout import follow
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Either, Found, Value, is_number
from isotach.frontend.python.memory import constants, heap
from isotach.frontend.python.objects import attributes, numeric, series
from isotach.ir import build


def _first_result(t: Trace, function: Value, args: Sequence[Value], kwargs: Any, dtype: Any = None) -> Array:
    """The first call is made once more than in NumPy, and the others in any order, so none may show."""
    with t.without_effects("the function that is applied"):
        result = t.inline(function, args, kwargs)
    result = result.widest if dtype and isinstance(result, Either) else unions.by_dtype(result)
    if not (is_number(result) or isinstance(result, Array)):
        raise Unsupported("the function that is applied must give a number or an array, always of one type")
    found: Array = numeric.call(t, np.asarray, (result, dtype), {})
    return found


def _require_points(t: Trace, dims: Sequence[Any]) -> None:
    if not all(t.builder.decide(build.compare("gt", size, 0)) for size in dims):
        raise Unsupported("a function is applied to an array that may be empty")


def _apply_along_axis(
    t: Trace, func1d: Value, axis: Value, arr: Value, /, *args: Value, **kwargs: Value
) -> Value:
    rows = numeric.call(t, np.moveaxis, (arr, axis, -1), {})
    _require_points(t, rows.dims[:-1])
    first = _first_result(t, func1d, (rows[(0,) * (rows.ndim - 1)], *args), kwargs)
    out = t.builder.allocate((*rows.dims[:-1], *first.dims), first.dtype)
    t.inline(_over_rows, (*_for_loops(rows.ndim - 1, out, rows), func1d, *args), kwargs)
    place, own = constants.of(t, axis) % rows.ndim, range(first.ndim)
    moves = tuple(rows.ndim - 1 + n for n in own), tuple(place + n for n in own)
    return numeric.call(t, np.moveaxis, (out, *moves), {})


def _for_loops(rank: int, *arrays: Array) -> list[Array]:
    """Views with the four axes that the loops run over, of which the arrays have `rank`."""
    if rank > 4:
        raise Unsupported("a function is applied over more than four dimensions")
    return [array[(None,) * (4 - rank) + (...,)] for array in arrays]


def _over_rows(out: Any, rows: Any, function: Any, /, *args: Any, **kwargs: Any) -> None:
    for h in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                for k in range(out.shape[3]):
                    out[h, i, j, k] = function(rows[h, i, j, k], *args, **kwargs)


def vectorized(function: Any, options: dict[str, Any], /, *args: Any) -> Any:
    """A call of `np.vectorize`'s result, where it is made. The object itself is then not needed."""
    return np.vectorize(function, **options)(*args)


def _vectorized(t: Trace, function: Value, options: Value, /, *args: Value) -> Value:
    named = constants.of(t, options)
    if not named.keys() <= {"otypes"}:
        raise Unsupported("vectorize has no compiled form with these arguments")
    return _over_elements(t, function, named.get("otypes"), args)


def _is_by_element(itself: Any) -> bool:
    return itself.signature is None and not itself.excluded


def _call_vectorize(t: Trace, itself: Value, /, *args: Value) -> Value:
    if not (isinstance(itself, Found) and heap.decide(t, itself, _is_by_element)):
        raise Unsupported("vectorize has no compiled form with these arguments")
    function, otypes = (attributes.get(t, itself, name) for name in ("pyfunc", "otypes"))
    return _over_elements(t, function, constants.of(t, otypes), args)


def _over_elements(t: Trace, function: Value, otypes: Any, args: Sequence[Value]) -> Value:
    given = [numeric.call(t, np.asarray, (arg,), {}) for arg in args]
    arrays = tuple(series.items(t, numeric.call(t, np.broadcast_arrays, given, {})))
    if not arrays or (otypes is not None and len(otypes) != 1):
        raise Unsupported("vectorize compiles for one result, and one argument or more")
    _require_points(t, arrays[0].dims)
    corner = [array[(0,) * array.ndim] for array in arrays]
    if otypes:
        corner = [numeric.method(t, number, "item", (), {}) for number in corner]
    first = _first_result(t, function, corner, {}, otypes and otypes[0])
    if first.dims:
        raise Unsupported("the function that is applied must give a number")
    out = t.builder.allocate(arrays[0].dims, first.dtype)
    follow(out, *given)
    t.inline(_over_points, (function, *_for_loops(out.ndim, out, *arrays)), {})
    return out


def _over_points(function: Any, out: Any, *arrays: Any) -> None:
    for h in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                for k in range(out.shape[3]):
                    out[h, i, j, k] = function(*[array[h, i, j, k].item() for array in arrays])


def _piecewise(
    t: Trace, x: Value, condlist: Value, funclist: Value, /, *args: Value, **kwargs: Value
) -> Value:
    if isinstance(condlist, Array) and condlist.ndim > 1:
        raise Unsupported("piecewise takes each row of a bare array for a condition")
    tests = (condlist,) if isinstance(condlist, Array) else series.items(t, condlist)
    pieces = series.items(t, funclist)
    is_plain = isinstance(x, Array) and x.dims and len(pieces) - len(tests) in (0, 1)
    if not (is_plain and tests and all(isinstance(test, Array) and test.ndim == x.ndim for test in tests)):
        raise Unsupported("piecewise compiles for an array, and conditions of its shape")
    with t.without_effects("a function of piecewise"):
        return t.inline(_in_pieces, (x, tuple(tests), tuple(pieces), *args), kwargs)


def _in_pieces(x: Any, tests: Any, pieces: Any, /, *args: Any, **kwargs: Any) -> Any:
    masks = [test.astype(bool) for test in tests]
    if len(pieces) > len(masks):
        masks.append(~np.any(masks, axis=0))
    out = np.zeros_like(x)
    for mask, piece in zip(masks, pieces, strict=True):
        if not callable(piece):
            out[mask] = piece
        elif mask.any():
            out[mask] = piece(x[mask], *args, **kwargs)
    return out


HANDLERS = {
    np.apply_along_axis: _apply_along_axis,
    np.piecewise: _piecewise,
    np.vectorize.__call__: _call_vectorize,
    vectorized: _vectorized,
}
