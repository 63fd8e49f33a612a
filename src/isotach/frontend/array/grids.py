"""Coordinates and positions: `mgrid` and its kin, frequencies, and the indices of diagonals and triangles."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import masks, views
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.indexing import interleaved
from isotach.frontend.array.operands import as_array, as_axes, as_dims, as_operand, promoted, require_equal
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.values import Array, Scalar, as_scalar, call
from isotach.ir import build

# Objects that are indexed rather than called, each with the function that stands for indexing it.
INDEXERS: dict[type, Callable[[Any], Any]] = {
    type(indexer): indexer.__getitem__ for indexer in (np.mgrid, np.ogrid, np.r_, np.c_)
}


def _bounds(builder: Builder, item: Any) -> tuple[Scalar, Scalar, Scalar]:
    if not isinstance(item, slice) or item.stop is None:
        raise Unsupported("a grid is made from slices that have a stop")
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    return as_scalar(builder, start), as_scalar(builder, item.stop), as_scalar(builder, step)


def _coordinates(builder: Builder, key: tuple[Any, ...]) -> list[Array]:
    """A vector for each slice. An imaginary step is a number of points, of which the last is the stop."""
    run = partial(call, builder)
    slices = [_bounds(builder, item) for item in key]
    numbers = [number.real for bounds in slices for number in bounds]
    dtype = promoted(*(as_scalar(builder, number) for number in numbers))
    vectors = []
    for start, stop, step in slices:
        span = run(operator.sub, (stop, start))
        if step.dtype.kind == "c":
            count = run(int, (abs(step),))
            step = run(operator.truediv, (span, run(float, (run(max, (count - 1, 1)),))))
        elif step.constant == 1 and as_scalar(builder, span).dtype.kind == "i":
            count = span
        else:
            count = run(math.ceil, (run(operator.truediv, (span, step)),))
        as_dims(builder, count)
        vectors.append((run(np.arange, (count,)).astype(dtype) * step + start).astype(dtype))
    return vectors


def _line(builder: Builder, item: Any) -> Any:
    start, stop, step = _bounds(builder, item)
    return (
        _coordinates(builder, (item,))[0]
        if step.dtype.kind == "c"
        else call(builder, np.arange, (start, stop, step))
    )


@handles(INDEXERS[type(np.ogrid)])
def _ogrid(builder: Builder, key: Any, /) -> Any:
    if not isinstance(key, tuple):
        return _line(builder, key)
    return call(builder, np.meshgrid, _coordinates(builder, key), {"indexing": "ij", "sparse": True})


@handles(INDEXERS[type(np.mgrid)])
def _mgrid(builder: Builder, key: Any, /) -> Any:
    if not isinstance(key, tuple):
        return _line(builder, key)
    return call(
        builder, np.stack, (call(builder, np.meshgrid, _coordinates(builder, key), {"indexing": "ij"}),)
    )


@handles(INDEXERS[type(np.r_)], given=[False])
@handles(INDEXERS[type(np.c_)], given=[True])
def _joined(by_columns: bool, builder: Builder, key: Any, /) -> Any:
    def piece(item: Any) -> Array | Scalar:
        if not isinstance(item, slice):
            return as_operand(builder, item)
        start, stop, step = _bounds(builder, item)
        if step.dtype.kind != "c":
            return as_array(builder, _line(builder, item))
        return as_array(builder, call(builder, np.linspace, (start, stop, call(builder, int, (abs(step),)))))

    pieces = [piece(item) for item in (key if isinstance(key, tuple) else (key,))]
    dtype = promoted(*pieces)
    arrays = [views.at_least(1, builder, call(builder, np.asarray, (item, dtype))) for item in pieces]
    if by_columns:
        return call(builder, np.concatenate, ([a[:, None] if a.ndim == 1 else a for a in arrays], -1))
    return call(builder, np.concatenate, (arrays,))


@handles(np.logspace)
def _logspace(
    builder: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0
) -> Any:
    return call(
        builder,
        np.power,
        (as_scalar(builder, base), call(builder, np.linspace, (start, stop, num, endpoint))),
    )


@handles(np.fft.fftfreq, given=[False])
@handles(np.fft.rfftfreq, given=[True])
def _frequencies(is_real: bool, builder: Builder, n: Any, d: Any = 1.0) -> Any:
    (length,) = as_dims(builder, n)
    count = Scalar(builder, length, int)
    spacing = call(builder, operator.truediv, (1.0, count * d))
    cycles = call(builder, np.arange, (count // 2 + 1 if is_real else count,))
    if not is_real:
        cycles = call(builder, np.where, (cycles > (count - 1) // 2, cycles - count, cycles))
    return cycles * spacing


@handles(np.fft.fftshift, given=[1])
@handles(np.fft.ifftshift, given=[-1])
def _shift_zero(sign: int, builder: Builder, x: Any, axes: Any = None) -> Any:
    array = as_array(builder, x)
    places = as_axes(builder, axes, array.ndim)
    return call(builder, np.roll, (array, [sign * (array.shape[axis] // 2) for axis in places], places))


@handles(np.tril_indices)
def _tril_indices(builder: Builder, n: Any, k: Any = 0, m: Any = None) -> Any:
    return masks.nonzero(builder, call(builder, np.tri, (n, m, k, bool)))


@handles(np.triu_indices)
def _triu_indices(builder: Builder, n: Any, k: Any = 0, m: Any = None) -> Any:
    return masks.nonzero(builder, ~call(builder, np.tri, (n, m, k - 1, bool)))


@handles(np.tril_indices_from, given=[_tril_indices])
@handles(np.triu_indices_from, given=[_triu_indices])
def _triangle_of(function: Any, builder: Builder, arr: Any, k: Any = 0) -> Any:
    matrix = as_array(builder, arr)
    if matrix.ndim != 2:
        raise ValueError("input array must be 2-d")
    return function(builder, matrix.shape[0], k, matrix.shape[1])


@handles(np.diag_indices)
def _diag_indices(builder: Builder, n: Any, ndim: Any = 2) -> Any:
    return (call(builder, np.arange, (n,)),) * operator.index(ndim)


@handles(np.diag_indices_from)
def _diag_indices_from(builder: Builder, arr: Any) -> Any:
    array = as_array(builder, arr)
    if array.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    for size in array.dims:
        require_equal(builder, size, array.dims[0], "All dimensions of input must be of equal length")
    return _diag_indices(builder, array.shape[0], array.ndim)


@handles(np.argwhere)
def _argwhere(builder: Builder, a: Any) -> Any:
    array = as_array(builder, a)
    if not array.dims:
        raise Unsupported("argwhere of a number has no compiled form")
    return call(builder, np.stack, (masks.nonzero(builder, array.astype(bool, copy=False)),)).T


@handles(np.unravel_index)
def _unravel_index(builder: Builder, indices: Any, shape: Any) -> Any:
    flat, dims = as_operand(builder, indices), as_dims(builder, shape)
    if flat.dtype.kind not in "iu" or not dims:
        raise Unsupported("unravel_index compiles for integers and at least one dimension")
    rest = call(builder, np.intp, (flat,))
    positions = []
    for size in reversed(dims):
        rest, position = call(builder, np.divmod, (rest, Scalar(builder, size, int)))
        positions.append(position)
    left = as_operand(builder, rest)
    filled = build.all_of(build.compare("gt", size, 0) for size in dims)
    builder.require_each(
        left.dims,
        lambda point: build.op("and", filled, build.op("eq", left.at(point), build.ZERO)),
        ValueError,
        "index is out of bounds for an array of that shape",
    )
    return interleaved(builder, positions[::-1]) if flat.dims else tuple(positions[::-1])
