"""Functions that give another view of the same memory, and those that only ask about an array."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.indexing import along, window
from isotach.frontend.array.layout import follow_fortran, memory_order, strides_of
from isotach.frontend.array.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dims,
    as_index,
    as_items,
    as_operand,
    broadcast,
    fit_into,
    fixed,
    require_equal,
    stretched,
)
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.values import Array, Scalar, ViewOp, call, length, product, view_point
from isotach.ir import Expr, build
from isotach.ir.build import op


def copied(array: Array) -> Array:
    return array.builder.compute(array.dims, array.dtype, array.at)


def permuted(array: Array, order: Sequence[int]) -> Array:
    variables = view_point(array.ndim)
    point = [variables[order.index(axis)] for axis in range(array.ndim)]
    return array.view([array.dims[axis] for axis in order], point, ViewOp(np.transpose, (tuple(order),)))


@handles(np.transpose)
def _transpose(builder: Builder, a: Any, axes: Any = None) -> Any:
    array = as_operand(builder, a)
    order = tuple(reversed(range(array.ndim))) if axes is None else as_axes(builder, axes, array.ndim)
    if len(order) != array.ndim:
        raise ValueError("axes don't match array")
    return permuted(array, order) if isinstance(array, Array) else array


@handles(np.ndarray.transpose)
def _transpose_method(builder: Builder, array: Any, /, *axes: Any) -> Any:
    return _transpose(builder, array, axes[0] if len(axes) == 1 else axes or None)


@handles(np.swapaxes)
def _swapaxes(builder: Builder, a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(builder, a)
    first, second = as_axis(builder, axis1, array.ndim), as_axis(builder, axis2, array.ndim)
    return permuted(array, [{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@handles(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(builder: Builder, x: Any, /) -> Array:
    return _swapaxes(builder, x, -1, -2)


@handles(np.moveaxis)
def moveaxis(builder: Builder, a: Any, source: Any, destination: Any) -> Array:
    array = as_array(builder, a)
    sources, destinations = as_axes(builder, source, array.ndim), as_axes(builder, destination, array.ndim)
    order = [axis for axis in range(array.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permuted(array, order)


@handles(np.rollaxis)
def _rollaxis(builder: Builder, a: Any, axis: Any, start: Any = 0) -> Array:
    array = as_array(builder, a)
    axis, start = as_axis(builder, axis, array.ndim), fixed(builder, start)
    start = start if start == array.ndim else as_axis(builder, start, array.ndim)
    return moveaxis(builder, array, axis, start - (axis < start))


@handles(np.flip)
def _flip(builder: Builder, m: Any, axis: Any = None) -> Any:
    array = as_array(builder, m)
    axes = as_axes(builder, axis, array.ndim)
    return array[tuple(slice(None, None, -1 if dim in axes else 1) for dim in range(array.ndim))]


handles(np.flipud)(lambda builder, m: _flip(builder, m, 0))
handles(np.fliplr)(lambda builder, m: _flip(builder, m, 1))


@handles(np.rot90)
def _rot90(builder: Builder, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array = as_array(builder, m)
    first, second = as_axes(builder, axes, array.ndim)
    for _ in range(fixed(builder, k) % 4):
        array = _swapaxes(builder, _flip(builder, array, second), first, second)
    return array[...]


def expand_dims(builder: Builder, a: Any, axis: Any) -> Array:
    array = as_array(builder, a)
    rank = array.ndim + len(as_items(axis))
    axes = as_axes(builder, as_items(axis), rank)
    expanded: Array = array[(*(None if dim in axes else slice(None) for dim in range(rank)), ...)]
    return expanded


@handles(np.expand_dims)
def with_axes(builder: Builder, a: Any, axis: Any) -> Array:
    """As `expand_dims`, but Python gets it by reshaping, so that the new axes have strides."""
    expanded = expand_dims(builder, a, axis)
    return replace(expanded, steps=(*expanded.steps[:-1], ViewOp(np.reshape, (expanded.dims,))))


@handles(np.squeeze)
def _squeeze(builder: Builder, a: Any, axis: Any = None) -> Any:
    array = as_array(builder, a)
    if axis is None:
        ones = [builder.decide(build.compare("eq", size, 1)) for size in array.dims]
        if None in ones:
            raise Unsupported("which axes squeeze removes is known only when the program runs")
        axis = tuple(dim for dim, is_one in enumerate(ones) if is_one)
    axes = as_axes(builder, axis, array.ndim)
    for dim in axes:
        require_equal(builder, array.dims[dim], build.ONE, "cannot squeeze out an axis whose size is not one")
    if not axes:
        return a if isinstance(a, Scalar) and not a.is_python else array
    return array[(*(0 if dim in axes else slice(None) for dim in range(array.ndim)), ...)]


def at_least(rank: int, builder: Builder, value: Any, /) -> Array:
    array = as_array(builder, value)
    if rank == 3 and 0 < array.ndim < 3:
        return expand_dims(builder, at_least(2, builder, array), -1)
    return expand_dims(builder, array, tuple(range(rank - array.ndim))) if array.ndim < rank else array


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    handles(_function)(partial(at_least, _rank))


def broadcast_view(array: Array, dims: Sequence[Expr]) -> Array:
    point = stretched(array, dims, view_point(len(dims)))
    return array.view(dims, point, ViewOp(np.broadcast_to, (tuple(dims),)), writable=False)


@handles(np.broadcast_to)
def _broadcast_to(builder: Builder, array: Any, shape: Any) -> Array:
    source, dims = as_array(builder, array), as_dims(builder, shape)
    if source.ndim > len(dims):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    fit_into(builder, source.dims, dims)
    return broadcast_view(source, dims)


@handles(np.broadcast_arrays)
def _broadcast_arrays(builder: Builder, /, *args: Any) -> Any:
    arrays = [as_array(builder, arg) for arg in args]
    dims = broadcast(builder, *(array.dims for array in arrays))
    whole = [a.ndim == len(dims) and all(map(builder.unify, a.dims, dims)) for a in arrays]
    return tuple(
        a if is_whole else broadcast_view(a, dims) for a, is_whole in zip(arrays, whole, strict=True)
    )


@handles(np.diagonal)
def diagonal(builder: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array = moveaxis(builder, a, (axis1, axis2), (-2, -1))
    shift = as_index(builder, offset)
    row, column = builder.at_least(-shift, build.ZERO), builder.at_least(shift, build.ZERO)
    *outer, rows, columns = array.dims
    size = builder.at_least(builder.at_most(rows - row, columns - column), build.ZERO)
    *others, position = view_point(array.ndim - 1)
    step = ViewOp(np.diagonal, (shift, -2, -1))
    return array.view((*outer, size), (*others, position + row, position + column), step, writable=False)


@handles(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(builder: Builder, x: Any, window_shape: Any, axis: Any = None) -> Array:
    array, widths = as_array(builder, x), as_dims(builder, window_shape)
    axes = as_axes(builder, axis, array.ndim)
    variables = view_point(array.ndim + len(widths))
    dims, point = list(array.dims), list(variables[: array.ndim])
    for dim, width, offset in zip(axes, widths, variables[array.ndim :], strict=True):
        builder.require(
            build.compare("le", width, dims[dim]), ValueError, "the window is larger than the array"
        )
        dims[dim], point[dim] = dims[dim] - width + 1, point[dim] + offset
    step = ViewOp(np.lib.stride_tricks.sliding_window_view, (widths, axes))
    return array.view((*dims, *widths), point, step, writable=False)


@handles(np.real, given=[0])
@handles(np.imag, given=[1])
def _part(part: int, builder: Builder, val: Any) -> Any:
    value = as_operand(builder, val)
    dtype = dtypes.real_part(value.dtype)
    if isinstance(value, Scalar):
        kind = {complex: float, bool: int}.get(value.type, value.type) if value.is_python else dtype.type
        number = (*value.parts, build.ZERO)[part]
        return Scalar(builder, dtypes.convert(number, np.dtype(kind)), kind)
    if value.dtype.kind == "c":
        return replace(value, dtype=dtype, part=part, steps=(*value.steps, ViewOp((np.real, np.imag)[part])))
    if not part:
        return value
    zeros = builder.compute(value.dims, dtype, lambda _: build.ZERO)
    follow_fortran(zeros, value)
    # That view is read-only in Python too.
    return broadcast_view(zeros, zeros.dims)


@handles(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(builder: Builder, a: Any, /, *args: Any, **options: Any) -> Any:
    """Unlike the function, the method gives a real array itself."""
    value = as_operand(builder, a)
    if isinstance(value, Scalar) and value.is_python:
        real, imag = (_part(part, builder, value) for part in (0, 1))
        return call(builder, complex, (real, -imag)) if value.type is complex else real
    if value.dtype.kind != "c" and not args and not options:
        return value
    return call(builder, np.conjugate, (value, *args), options)


def _merges(array: Array, axes: Sequence[int], dense: bool) -> bool:
    """Whether the elements along `axes` are evenly spaced in memory, or with `dense`, next to each other."""
    builder = array.builder
    if len(axes) < 2 - dense or builder.immutable:
        return True
    strides = strides_of(array)

    def holds(axes: Sequence[int]) -> bool:
        pairs = [(strides[outer], strides[inner] * array.dims[inner]) for outer, inner in pairwise(axes)]
        pairs += [(strides[last], build.ONE) for last in axes[-1:] if dense]
        is_even = build.all_of(build.compare("eq", a, b) for a, b in pairs)
        if (outcome := builder.decide(is_even)) is None:
            reason = "whether reshaping copies the array is known only when the program runs"
            raise Unsupported(reason, is_even)
        return outcome

    # The stride of an axis of length one means nothing.
    return holds(axes) or holds(
        [a for a in axes if not builder.decide(build.compare("eq", array.dims[a], 1))]
    )


def is_contiguous(array: Array) -> bool:
    return _merges(array, range(array.ndim), dense=True)


def _new_dims(builder: Builder, array: Array, shape: Any) -> list[Expr]:
    canonical = builder.shapes.canonical
    dims = [canonical(as_index(builder, size)) for size in as_items(shape)]
    signs = [builder.decide(build.compare("lt", size, 0)) for size in dims]
    if None in signs and True not in signs:
        return _late_dims(builder, array, dims, signs)
    if signs.count(True) > 1:
        raise ValueError("can only specify one unknown dimension")
    message = "cannot reshape the array into that shape"
    old, new = list(map(canonical, array.dims)), []
    for size in (size for size, is_unknown in zip(dims, signs, strict=True) if not is_unknown):
        if True in signs:
            builder.require(build.compare("gt", size, 0), ValueError, message)
        if size in old:
            old.remove(size)
        else:
            new.append(size)
    if True in signs:
        new.append(op("floordiv", product(old), product(new)))
        dims[signs.index(True)] = new[-1]
    if builder.shapes.example(product(array.dims)) == 0:
        old, new = list(array.dims), dims
    require_equal(builder, product(old), product(new), message, array.dims, dims)
    return dims


def _late_dims(builder: Builder, array: Array, dims: list[Expr], signs: list[bool | None]) -> list[Expr]:
    """The new shape, where only the run will tell which size, if any, is left to be worked out."""
    total, settled = product(array.dims), list(dims)
    for place, size in enumerate(dims):
        if signs[place] is None:
            others = product([*dims[:place], *dims[place + 1 :]])
            is_left = op("and", build.compare("lt", size, 0), build.compare("gt", others, 0))
            settled[place] = builder.let(build.blend(is_left, op("floordiv", total, others), size))
    fits = [build.compare("eq", product(settled), total), *(build.compare("ge", size, 0) for size in settled)]
    builder.require(build.all_of(fits), ValueError, "cannot reshape the array into that shape")
    return settled


def reshaped(array: Array, dims: Sequence[Expr], dense: bool = False) -> Array:
    """`array` with another shape of equal size: a view where NumPy gives one, else a copy."""
    builder = array.builder
    canonical, variables = builder.shapes.canonical, view_point(len(dims))
    groups = _groups(builder, array.dims, dims)
    must_merge = [range(array.ndim)] if dense else [old for old, _ in groups]
    if not all(_merges(array, axes, dense) for axes in must_merge):
        array = copied(array)
        # With other sizes the groups might be smaller, and NumPy might not copy.
        for old, new in () if dense else groups:
            for before, after in itertools.product(_spans(array.dims, old)[:-1], _spans(dims, new)[:-1]):
                builder.decide(build.compare("eq", before, after))
    point = [build.ZERO] * array.ndim
    for old, new in groups:
        flat = build.ZERO
        for axis in new:
            flat = flat * dims[axis] + variables[axis]
        positions = _unravelled(flat, [canonical(array.dims[axis]) for axis in old])
        for axis, position in zip(old, positions, strict=False):
            point[axis] = position
    return array.view(dims, point, ViewOp(np.reshape, (tuple(dims),)))


def _spans(dims: Sequence[Expr], axes: Sequence[int]) -> list[Expr]:
    return list(itertools.accumulate((dims[axis] for axis in axes), operator.mul))


def _groups(
    builder: Builder, before: Sequence[Expr], after: Sequence[Expr]
) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements."""
    known = builder.shapes
    old, new = (
        [a for a, size in enumerate(dims) if known.canonical(size) is not build.ONE]
        for dims in (before, after)
    )
    last = []
    while old and new and known.canonical(before[old[-1]]) is known.canonical(after[new[-1]]):
        last.append(([old.pop()], [new.pop()]))

    def is_cut(a: Expr, b: Expr) -> bool:
        a, b = known.canonical(a), known.canonical(b)
        return a is b or bool(known.example(a) and known.example(a) == known.example(b) and known.unify(a, b))

    groups: list[Any] = []
    while True:
        pairs = itertools.product(
            enumerate(_spans(before, old)[:-1], 1), enumerate(_spans(after, new)[:-1], 1)
        )
        cut = next(((i, j) for (i, a), (j, b) in pairs if is_cut(a, b)), None)
        if cut is None:
            return [*groups, (old, new), *last]
        groups.append((old[: cut[0]], new[: cut[1]]))
        old, new = old[cut[0] :], new[cut[1] :]


def _unravelled(flat: Expr, dims: Sequence[Expr]) -> list[Expr]:
    """The indices of an element that is in bounds. Division is quickest when unsigned and narrow."""
    if len(dims) < 2:
        return [flat]
    total = product(dims)
    dtype = "uint32" if total.op == "const" and total.value < 1 << 32 else "uint64"
    rest, indices = build.cast(flat, dtype), []
    for size in reversed(dims[1:]):
        indices.append(op("mod", rest, build.cast(size, dtype)))
        rest = op("floordiv", rest, build.cast(size, dtype))
    return [build.index(position) for position in (rest, *reversed(indices))]


def _is_fortran(order: Any) -> bool:
    if order not in ("C", "F", None):
        raise Unsupported(f"order={order!r} depends on the layout in memory")
    return bool(order == "F")


@handles(np.reshape)
def _reshape(builder: Builder, a: Any, /, shape: Any, order: Any = "C") -> Any:
    array = as_array(builder, a)
    dims = _new_dims(builder, array, shape)
    return reshaped(array.T, dims[::-1]).T if _is_fortran(order) else reshaped(array, dims)


@handles(np.ndarray.reshape)
def _reshape_method(builder: Builder, array: Any, first: Any, /, *others: Any, order: Any = "C") -> Any:
    return _reshape(builder, array, (first, *others) if others else first, order)


def _in_order(array: Array, order: Any) -> Array:
    """The view whose rows run as `order` does."""
    if order not in ("A", "K"):
        return array.T if _is_fortran(order) else array
    axes = memory_order(array)
    if order == "K":
        return permuted(array, axes)
    return array.T if is_contiguous(array.T) else array


@handles(np.ravel)
def _ravel(builder: Builder, a: Any, order: Any = "C") -> Array:
    array = _in_order(as_array(builder, a), order)
    flat = reshaped(array, [product(array.dims)], dense=True)
    if array.ndim > 1:
        builder.remember(_flat_key(flat), array, (array.buffer, flat.buffer))
    return flat


def _flat_key(flat: Array) -> Hashable:
    return "flattened", flat.buffer, flat.part, flat.index, flat.dims


def unflattened(array: Array) -> Array:
    """What `array` was flattened from, if that is known: it has the same elements, found without division."""
    source: Array | None = array.builder.recall(_flat_key(array))
    return array if source is None else source


@handles(np.ndarray.flatten)
def _flatten(builder: Builder, array: Any, /, order: Any = "C") -> Array:
    return _ravel(builder, copied(_in_order(as_array(builder, array), order)))


@handles(np.split, given=[True])
@handles(np.array_split, given=[False])
def _split(evenly: bool, builder: Builder, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = as_array(builder, ary)
    axis = as_axis(builder, axis, array.ndim)
    if isinstance(indices_or_sections, list | tuple):
        bounds = pairwise((None, *indices_or_sections, None))
        return [array[along(axis, slice(start, stop))] for start, stop in bounds]
    count = operator.index(fixed(builder, indices_or_sections))
    if count <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, extra = (op(name, array.dims[axis], build.const(count)) for name in ("floordiv", "mod"))
    if evenly:
        require_equal(builder, extra, build.ZERO, "array split does not result in an equal division")
        extra = build.ZERO
    starts = [each * piece + build.minimum(extra, piece) for piece in range(count + 1)]
    return [window(array, axis, start, stop - start) for start, stop in pairwise(starts)]


handles(np.shape)(lambda builder, a: as_operand(builder, a).shape)
handles(np.ndim)(lambda builder, a: as_operand(builder, a).ndim)
handles(np.iscomplexobj)(lambda builder, x: as_operand(builder, x).dtype.kind == "c")
handles(np.isrealobj)(lambda builder, x: as_operand(builder, x).dtype.kind != "c")
handles(np.isscalar)(lambda builder, element: isinstance(element, Scalar) or np.isscalar(element))


@handles(np.size)
def _size(builder: Builder, a: Any, axis: Any = None) -> Any:
    operand = as_operand(builder, a)
    return length(builder, product([operand.dims[dim] for dim in as_axes(builder, axis, operand.ndim)]))


@handles(np.broadcast_shapes)
def _broadcast_shapes(builder: Builder, /, *shapes: Any) -> Any:
    return tuple(length(builder, size) for size in broadcast(builder, *(as_dims(builder, s) for s in shapes)))


@handles(np.result_type)
def _result_type(builder: Builder, /, *items: Any) -> Any:
    def sample(item: Any) -> Any:
        return item.type() if isinstance(item, Scalar) else item.dtype if isinstance(item, Array) else item

    return np.result_type(*map(sample, items))
