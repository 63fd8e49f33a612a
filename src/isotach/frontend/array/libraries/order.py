"""Sorting, and searching in what is sorted."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import tables
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.layout import follow
from isotach.frontend.array.libraries.calls import run, small
from isotach.frontend.array.operands import (
    as_array,
    as_axis,
    fixed,
)
from isotach.frontend.array.registry import handles
from isotach.frontend.array.values import Array, Scalar, as_scalar, product
from isotach.ir import build


@handles(np.sort, given=[np.sort])
@handles(np.argsort, given=[np.argsort])
def _sorted(
    function: Any, builder: Builder, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    array = as_array(builder, a)
    options = {
        "axis": None if axis is None else as_axis(builder, axis, array.ndim),
        "kind": kind,
        "stable": stable,
    }
    dims = (product(array.dims),) if axis is None else array.dims
    result = run(builder, function, (array,), options, function(small(array), **options), dims)
    if function is np.sort:
        follow(result, array, rule="like")
    return result


def _searched(
    builder: Builder, function: Any, args: Sequence[Any], table: Array, keys: Any, is_right: Any
) -> Any:
    steps = (
        tables.steps_for(builder, keys, table) if isinstance(keys, Array) and type(is_right) is bool else None
    )
    if steps is None:
        return run(builder, function, args, {}, np.intp(), keys.dims if isinstance(keys, Array) else ())
    found = partial(tables.place, table, steps=steps, is_right=is_right)
    return tables.if_sorted(builder, function, args, table, keys, np.intp, found)


@handles(np.searchsorted)
def _searchsorted(builder: Builder, a: Any, v: Any, side: Any = "left") -> Any:
    table, keys = as_array(builder, a), v if isinstance(v, Scalar | int | float) else as_array(builder, v)
    is_right = {"left": False, "right": True}.get(side)
    return _searched(builder, np.searchsorted, (table, keys, side), table, keys, is_right)


@handles(np.digitize)
def _digitize(builder: Builder, x: Any, bins: Any, right: Any = False) -> Any:
    keys, table = as_array(builder, x), as_array(builder, bins)
    is_right = not right if type(right) is bool else None
    return _searched(builder, np.digitize, (keys, table, right), table, keys, is_right)


@handles(np.interp)
def _interp(
    builder: Builder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    keys, table, values = arrays = [as_array(builder, value) for value in (x, xp, fp)]
    sample, args = np.interp(*map(small, arrays)), (*arrays, left, right, period)
    are_plain = all(
        end is None or type(end) is float or (isinstance(end, Scalar) and end.dtype.kind == "f")
        for end in (left, right)
    )
    # A vector of keys is mostly a sorted coordinate, for which NumPy hardly has to search.
    is_field = are_plain and period is None and values.dtype.kind == "f" and keys.ndim > 1
    steps = (
        tables.steps_for(builder, keys, table)
        if is_field and builder.unify(*table.dims, *values.dims)
        else None
    )
    if steps is None:
        return run(builder, np.interp, args, {}, sample, keys.dims)
    below, above = (
        tables.double(values, at) if end is None else build.cast(as_scalar(builder, end).expr, "float64")
        for end, at in ((left, build.ZERO), (right, values.dims[0] - 1))
    )
    found = partial(tables.interpolated, xp=table, fp=values, left=below, right=above, steps=steps)
    return tables.if_sorted(builder, np.interp, args, table, keys, np.float64, found)


@handles(np.ndarray.sort)
def _sort_in_place(builder: Builder, array: Any, /, axis: Any = -1, kind: Any = None) -> None:
    array[...] = _sorted(np.sort, builder, array, operator.index(fixed(builder, axis)), kind)


@handles(np.isin)
def _isin(builder: Builder, element: Any, test_elements: Any, *, invert: Any = False) -> Array:
    values = as_array(builder, element)
    found = run(
        builder,
        np.isin,
        (values, as_array(builder, test_elements)),
        {"invert": invert},
        np.True_,
        values.dims,
    )
    return as_array(builder, found)
