"""`a[key]` and `a[key] = value`: slices, elements, gathers, scatters and masks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotach.frontend.array import dtypes, float_checks, masks, scalars
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import (
    as_array,
    as_axis,
    as_index,
    as_operand,
    as_target,
    broadcast,
    check_fits,
    element,
    fit_into,
    stretched,
)
from isotach.frontend.array.registry import Unsupported, handles, handles_ufunc_method
from isotach.frontend.array.ufuncs import as_where, formula_of, loop_types, store_where
from isotach.frontend.array.values import Array, Scalar, ViewOp, as_scalar, call, view_point
from isotach.ir import Accumulate, Axis, Expr, For, Parallel, Stmt, box, build, visit
from isotach.ir.build import op
from isotach.ir.ops import REDUCTIONS

_MOST_ITEMS = 64


class Range(NamedTuple):
    """A slice that has been fitted to its axis."""

    start: Any
    length: Any
    step: Any


def subscript(array: np.ndarray[Any, Any], *items: Any) -> Any:
    key = []
    for item in items:
        if type(item) is Range:
            start, length, step = item
            stop = start + length * step
            item = slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)
        key.append(item)
    return array[(*key, ...)]


def fit_slice(builder: Builder, item: slice, size: Expr) -> Range:
    step = build.ONE if item.step is None else as_index(builder, item.step)
    builder.require(build.compare("ne", step, 0), ValueError, "slice step cannot be zero")
    forward = builder.decide(build.compare("gt", step, 0))
    if forward is None:
        raise Unsupported("the sign of a slice's step is known only when the program runs")
    least, most = (build.ZERO, size) if forward else (build.const(-1), size - 1)

    def bound(value: Any, default: Expr) -> Expr:
        if value is None:
            return default
        position = as_index(builder, value)
        from_end = builder.decide(build.compare("lt", position, 0))
        if from_end is None:
            below = build.maximum(position + size, least)
            return build.blend(build.compare("lt", position, 0), below, builder.at_most(position, most))
        return builder.at_least(position + size, least) if from_end else builder.at_most(position, most)

    start, stop = bound(item.start, least if forward else most), bound(item.stop, most if forward else least)
    span, stride = (stop - start, step) if forward else (start - stop, -step)
    return Range(start, op("floordiv", builder.at_least(span, build.ZERO) + stride - 1, stride), step)


def fit_position(builder: Builder, position: Expr, size: Expr, what: str) -> Expr:
    from_end = builder.decide(build.compare("lt", position, 0))
    if from_end is not False:
        builder.require(
            build.compare("ge", position, -size), IndexError, f"index is out of bounds for {what}"
        )
    if from_end is not True:
        builder.require(build.compare("lt", position, size), IndexError, f"index is out of bounds for {what}")
    return _wrapped(position, size) if from_end is None else position + size if from_end else position


def _wrapped(position: Expr, size: Expr) -> Expr:
    return build.blend(op("lt", position, build.ZERO), position + size, position)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies the item to one axis."""
    return (*[slice(None)] * axis, item)


def sliced(array: Array, items: Sequence[Range | Expr | None]) -> Array:
    """The view for one fitted item on each axis, with None for a new axis."""
    dims = [build.ONE if item is None else item.length for item in items if not isinstance(item, Expr)]
    variables = iter(view_point(len(dims)))
    point: list[Expr] = []
    # A host call makes the view each time, and need not be told the length of a whole axis.
    key: list[Any] = []
    for item in items:
        is_whole = isinstance(item, Range) and item == (build.ZERO, array.dims[len(point)], build.ONE)
        key.append(slice(None) if is_whole else item)
        if isinstance(item, Expr):
            point.append(item)
        elif item is None:
            next(variables)
        else:
            point.append(item.start + next(variables) * item.step)
    return array.view(dims, point, ViewOp(subscript, tuple(key)))


def window(array: Array, axis: int, start: Expr, length: Expr) -> Array:
    """The part of `array` from `start` along one axis. It must be in bounds."""
    items = [Range(build.ZERO, size, build.ONE) for size in array.dims]
    items[axis] = Range(start, length, build.ONE)
    return sliced(array, items)


def _read_item(builder: Builder, item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple) and not item:
        return builder.allocate((build.ZERO,), np.intp)
    operand = as_operand(builder, item)
    if operand.dtype.kind == "b" and not operand.dims:
        raise Unsupported("a single boolean is used as an index")
    if operand.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, ellipsis, newaxis and integer or boolean arrays are valid indices"
        )
    return operand


def _read_key(builder: Builder, array: Array, key: Any) -> list[Any]:
    """The items of a key, with slices for all axes that it leaves out. An ellipsis stays, as a separator."""
    items = [_read_item(builder, item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    gaps = [place for place, item in enumerate(items) if item is ...]
    if len(gaps) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, but {used} were indexed"
        )
    place = gaps[0] if gaps else len(items)
    items[place:place] = [slice(None)] * (array.ndim - used)
    return items


def _all_or_nothing(builder: Builder, array: Array, key: Any) -> Array | None:
    """If the key is a single boolean, what it selects: the array on a new axis of length 1 or 0."""
    if not (isinstance(key, bool | np.bool_ | Scalar | Array) and array.ndim):
        return None
    flag = as_operand(builder, key)
    if flag.dtype.kind != "b" or flag.dims:
        return None
    count = builder.steady(build.index(as_scalar(builder, flag).expr))
    return window(array[None], 0, build.ZERO, count)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype.kind == "b"


def _check_mask(builder: Builder, mask: Array, dims: Sequence[Expr]) -> None:
    message = "boolean index did not match indexed array"
    for size, wanted in zip(mask.dims, dims, strict=False):
        equal = builder.unify(size, wanted)
        if not equal:
            builder.require(
                build.compare("eq", size, wanted) if equal is None else build.FALSE, IndexError, message
            )


def _whole_mask(builder: Builder, array: Array, items: list[Any]) -> Array | None:
    """The mask, if the key is one mask of the array's own shape."""
    if len(items) != 1 or not _is_mask(items[0]):
        return None
    mask: Array = items[0]
    _check_mask(builder, mask, array.dims)
    return mask


def _with_mask(builder: Builder, array: Array, items: list[Any]) -> list[Any]:
    """A key that begins with `np.where(mask)` means the same with the mask, which may need no indices."""
    found = builder.recall(("nonzero", items[0].buffer)) if items and isinstance(items[0], Array) else None
    if found is None:
        return items
    mask, columns = found
    leading = items[: len(columns)]
    is_same = len(leading) == len(columns) and all(
        isinstance(item, Array) and item.same_view(column)
        for item, column in zip(leading, columns, strict=True)
    )
    return (
        [mask, *items[len(columns) :]]
        if is_same and all(map(builder.unify, mask.dims, array.dims))
        else items
    )


def _basic(builder: Builder, array: Array, items: list[Any]) -> Array:
    fitted: list[Range | Expr | None] = []
    axis = 0
    for item in items:
        if item is None:
            fitted.append(None)
        elif item is not ...:
            size = array.dims[axis]
            if isinstance(item, slice):
                fitted.append(fit_slice(builder, item, size))
            else:
                fitted.append(fit_position(builder, as_index(builder, item), size, _axis_of(array, axis)))
            axis += 1
    return sliced(array, fitted)


def _axis_of(array: Array, axis: int) -> str:
    return f"axis {axis}" if array.buffer.startswith("%") else f"axis {axis} of '{array.buffer}'"


class _Gather:
    """A key with index arrays: the shape that it selects, and where each of its points lies."""

    def __init__(self, builder: Builder, array: Array, items: list[Any]) -> None:
        self._builder = builder
        # By axis of `source`: the indices, and whether they are known to be in bounds.
        self._indices: dict[int, tuple[Array | Scalar, bool]] = {}
        slices: list[Any] = []
        places = [place for place, item in enumerate(items) if isinstance(item, Array | Scalar)]
        axis = 0
        for item in items:
            if item is None or isinstance(item, slice):
                slices.append(item)
                axis += item is not None
            elif item is not ...:
                for indices in self._expand(array, axis, item):
                    self._indices[len(slices)] = indices
                    slices.append(slice(None))
                    axis += 1
        self.source = _basic(builder, array, slices)
        try:
            self._shape = broadcast(builder, *(indices.dims for indices, _ in self._indices.values()))
        except ValueError as error:
            raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from error
        self._first = min(self._indices) if places[-1] - places[0] < len(places) else 0
        kept = [size for axis, size in enumerate(self.source.dims) if axis not in self._indices]
        self.dims = (*kept[: self._first], *self._shape, *kept[self._first :])

    def _expand(self, array: Array, axis: int, item: Array | Scalar) -> list[tuple[Array | Scalar, bool]]:
        builder = self._builder
        if isinstance(item, Scalar):
            position = fit_position(builder, as_index(builder, item), array.dims[axis], _axis_of(array, axis))
            return [(Scalar(builder, position, int), True)]
        if not _is_mask(item):
            least, most = builder.extremes.get(item.buffer, (-1, 0))
            return [(item, least >= 0 and builder.shapes.prove(build.compare("lt", most, array.dims[axis])))]
        _check_mask(builder, item, array.dims[axis:])
        return [(positions, True) for positions in masks.mask_of(builder, item).positions]

    def read(self) -> Array | Scalar:
        source, bound = self.source, self._bounding()
        result = self._builder.value(self.dims, source.dtype, lambda at: source.at(self.locate(at, bound)))
        gathered = range(self._first, self._first + len(self._shape))
        others = (dim for dim in range(len(self.dims)) if dim not in gathered)
        axes = [None if axis in self._indices else next(others) for axis in range(source.ndim)]
        if len(gathered) == len(self.dims):
            follow(result, *(indices for indices, _ in self._indices.values()))
        else:
            follow(result, source, axes=axes, outermost=gathered)
        return result

    def _bounding(self) -> Callable[[Expr, Expr], Expr]:
        """Indices of whole rows are checked apart, as a load that can fail fuses with no visible store.

        The load may still run beside its check, and so must stay in bounds without it.
        """
        builder, source = self._builder, self.source
        unsafe = {axis: indices for axis, (indices, is_safe) in self._indices.items() if not is_safe}
        values = [element(indices, self._shape, view_point(len(self._shape))) for indices in unsafe.values()]
        if (
            len(self._shape) < len(self.dims)
            and not builder.varies_in_loop(*values, source.at(view_point(source.ndim)))
            and all(builder.decide(build.compare("gt", source.dims[axis], 0)) for axis in unsafe)
        ):
            self.check_all()
            return lambda position, size: build.minimum(build.maximum(position, 0), size - 1)
        return lambda position, size: build.checked(position, size, source.buffer)

    def check_all(self) -> None:
        """Check every index before anything is written."""
        for axis, (indices, is_safe) in self._indices.items():
            if not is_safe:
                message = f"index is out of bounds for {_axis_of(self.source, axis)}"
                holds = partial(self._in_bounds, indices, self.source.dims[axis])
                self._builder.require_each(self._shape, holds, IndexError, message)

    def _in_bounds(self, indices: Array | Scalar, size: Expr, point: Point) -> Expr:
        position = build.index(element(indices, self._shape, point))
        return op("and", op("ge", position, -size), op("lt", position, size))

    def locate(self, point: Point, bound: Callable[[Expr, Expr], Expr] | None = None) -> Point:
        first, last = self._first, self._first + len(self._shape)
        others = iter((*point[:first], *point[last:]))
        located = []
        for axis, size in enumerate(self.source.dims):
            if axis not in self._indices:
                located.append(next(others))
                continue
            indices, is_safe = self._indices[axis]
            position = build.index(element(indices, self._shape, point[first:last]))
            # NumPy casts an index array to signed integers, so the upper half of uint64 counts from the end.
            if not is_safe and (indices.dtype.kind == "i" or indices.dtype == np.uint64):
                position = _wrapped(position, size)
            located.append(bound(position, size) if bound and not is_safe else position)
        return tuple(located)


@handles(operator.getitem)
def getitem(builder: Builder, container: Any, key: Any, /) -> Array | Scalar:
    if isinstance(container, list | tuple):
        return _item_of_sequence(builder, container, key)
    if isinstance(container, Scalar) and container.is_python:
        raise TypeError(f"'{container.type.__name__}' object is not subscriptable")
    if not isinstance(container, Array | Scalar | np.ndarray):
        raise Unsupported(
            f"a {type(container).__name__} is indexed by a value that is known only at run time"
        )
    array = as_array(builder, container)
    if (chosen := _all_or_nothing(builder, array, key)) is not None:
        copy: Array = chosen.copy("K")
        return copy
    items = _read_key(builder, array, key)
    items = _with_mask(builder, array, items)
    mask = _whole_mask(builder, array, items)
    if mask is not None:
        return masks.select(builder, masks.mask_of(builder, mask), array)
    if _is_advanced(items):
        return _Gather(builder, array, items).read()
    view = _basic(builder, array, items)
    if not (view.dims or any(item is ... for item in items)):
        return as_scalar(builder, view)
    return view.copy("K") if any(isinstance(item, Array) for item in items) else view


def _is_advanced(items: Sequence[Any]) -> bool:
    """An array with no dimensions, such as a time level, indexes as an integer does, but gives a copy."""
    return any(isinstance(item, Array) and item.dims for item in items)


def _item_of_sequence(builder: Builder, items: Sequence[Any], key: Any) -> Scalar:
    if (
        isinstance(key, slice)
        or not 0 < len(items) <= _MOST_ITEMS
        or any(isinstance(item, Array | np.ndarray) for item in items)
    ):
        raise Unsupported("a sequence is indexed by a value that is known only at run time")
    numbers = [as_scalar(builder, item) for item in items]
    if any(number.type is not numbers[0].type for number in numbers):
        raise Unsupported("numbers of several types are indexed by a value that is known only at run time")
    position = fit_position(builder, as_index(builder, key), build.const(len(items)), "the sequence")
    chosen = numbers[-1].expr
    for place in reversed(range(len(items) - 1)):
        chosen = build.blend(build.compare("eq", position, place), numbers[place].expr, chosen)
    return Scalar(builder, chosen, numbers[0].type)


def assignable(builder: Builder, value: Any, dtype: dtypes.DType) -> Array | Scalar:
    """`value` as the right-hand side of an assignment to elements of `dtype`."""
    if isinstance(value, list | tuple):
        value = call(builder, np.array, (value, dtype))
    operand = as_operand(builder, value)
    if isinstance(operand, Scalar):
        if operand.type is complex and dtype.kind not in "cb":
            raise TypeError(f"cannot convert complex to {dtype}")
        if operand.type is float and dtype.kind in "iu":
            operand = scalars.to_integer(builder, operand.expr)
        check_fits(builder, operand, dtype)
    float_checks.check_cast(builder, operand, dtype)
    return operand


def as_element(builder: Builder, value: Any, dtype: dtypes.DType) -> Any:
    """Without index arrays or masks, NumPy stores its own scalars in signed integers by way of `int`."""
    if not isinstance(value, Scalar | np.generic) or dtype.kind != "i":
        return value
    number = as_scalar(builder, value)
    if number.is_python or np.can_cast(number.dtype, dtype):
        return number
    return scalars.to_integer(builder, number.parts[0])


def assign(builder: Builder, target: Array, value: Any, where: Array | Scalar | None = None) -> None:
    """`target[...] = value`."""
    _store(builder, target, assignable(builder, value, target.dtype), where)


def _store(
    builder: Builder, target: Array, source: Array | Scalar, where: Array | Scalar | None = None
) -> None:
    if isinstance(source, Array) and target.writable and source.same_view(target):
        return
    fit_into(builder, source.dims, target.dims)
    store_where(builder, target, lambda point: element(source, target.dims, point), where)


@handles(operator.setitem)
def setitem(builder: Builder, container: Any, key: Any, value: Any, /) -> None:
    if not isinstance(container, Array | np.ndarray):
        raise Unsupported(f"an item of a {type(container).__name__} is assigned")
    array = as_array(builder, container)
    if (chosen := _all_or_nothing(builder, array, key)) is not None:
        return assign(builder, chosen, value)
    items = _read_key(builder, array, key)
    if not _is_advanced(items):
        target = _basic(builder, array, items)
        source = assignable(builder, as_element(builder, value, array.dtype), array.dtype)
        if source.dims and not target.dims and not any(item is ... for item in items):
            raise Unsupported("an array is assigned to one element")
        return _store(builder, target, source)
    source = assignable(builder, value, array.dtype)
    items = _with_mask(builder, array, items) if source.ndim < 2 else items
    mask = _whole_mask(builder, array, items)
    if mask is not None and source.ndim > 1:
        raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input")
    selection = masks.selection_of(builder, source)
    if mask is not None and selection and selection.mask is masks.mask_of(builder, mask):
        return _store(builder, array, selection.values, where=mask)
    if not source.dims and _is_mask(items[0]) and all(map(_takes_all, items[1:])):
        _check_mask(builder, items[0], array.dims)
        return _store(builder, array, source, where=items[0][(..., *[None] * (array.ndim - items[0].ndim))])
    gather = _Gather(builder, array, items)
    fit_into(builder, source.dims, gather.dims)
    gather.check_all()
    axes = box(gather.dims)
    point = tuple(axis.var for axis in axes)
    builder.write(gather.source, axes, gather.locate(point), element(source, gather.dims, point))


def _takes_all(item: Any) -> bool:
    return item is ... or (isinstance(item, slice) and item.start is item.stop is item.step is None)


@handles_ufunc_method("at")
def _at(ufunc: np.ufunc, builder: Builder, a: Any, indices: Any, b: Any, /) -> None:
    array = as_target(builder, a)
    # Copies, as the operands must not change while `a` does.
    items = [
        item.copy() if isinstance(item, Array) and not _is_mask(item) else item
        for item in _read_key(builder, array, indices)
    ]
    if ufunc.nin != 2 or ufunc is np.power or not any(isinstance(item, Array) for item in items):
        raise Unsupported(f"{ufunc.__name__}.at has no compiled form with these arguments")
    values = as_array(builder, b).copy()
    names = (array.dtype.name, values.dtype.name, None)
    left, right, _ = loop_types(ufunc, names, None, "unsafe")
    gather = _Gather(builder, array, items)
    fit_into(builder, values.dims, gather.dims)
    gather.check_all()
    axes = [Axis(builder.names.fresh("n"), build.ZERO, size) for size in gather.dims]
    point = tuple(axis.var for axis in axes)
    place = gather.locate(point)
    old, term = dtypes.convert(gather.source.at(place), left), element(values, gather.dims, point, right)
    store = gather.source.set(place, formula_of(ufunc, left)(old, term))
    update: Stmt = store
    if store.value.op in REDUCTIONS and store.value.args == (visit.element(store), term):
        added = Accumulate(store.buffer, store.indices, term, store.value.op, loc=store.loc)
        update = Parallel(tuple(axes), (added,), loc=builder.location)
    else:
        for axis in reversed(axes):
            update = For(axis, (update,), loc=builder.location)
    builder.kernel(update, writes=(array.buffer,))


@handles(np.take)
def _take(builder: Builder, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    array, positions = as_array(builder, a), _read_item(builder, indices)
    if not isinstance(positions, Array | Scalar) or _is_mask(positions):
        raise Unsupported("take needs integer indices")
    array, axis = (array.ravel(), 0) if axis is None else (array, as_axis(builder, axis, array.ndim))
    if mode != "raise":
        size = Scalar(builder, array.dims[axis], np.intp)
        if mode not in ("wrap", "clip") or not builder.decide(build.compare("gt", size.expr, 0)):
            raise Unsupported("take wraps or clips along an axis that is known not to be empty")
        positions = as_array(builder, positions).astype(np.intp)
        positions = positions % size if mode == "wrap" else call(builder, np.clip, (positions, 0, size - 1))
    taken = getitem(builder, array, along(axis, positions))
    return taken.copy() if taken.dims else taken


@handles(np.take_along_axis)
def _take_along_axis(builder: Builder, arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, positions = as_array(builder, arr), as_array(builder, indices)
    array, axis = (array.ravel(), 0) if axis is None else (array, as_axis(builder, axis, array.ndim))
    if positions.ndim != array.ndim or positions.dtype.kind not in "iu":
        raise Unsupported("take_along_axis needs integer indices with the array's dimensions")
    dims = broadcast(builder, positions.dims, (*array.dims[:axis], build.ONE, *array.dims[axis + 1 :]))
    size = array.dims[axis]

    def taken(point: Point) -> Expr:
        place = list(stretched(array, (*dims[:axis], size, *dims[axis + 1 :]), point))
        place[axis] = build.checked(
            _wrapped(build.index(element(positions, dims, point)), size), size, array.buffer
        )
        return array.at(tuple(place))

    result = builder.compute(dims, array.dtype, taken)
    follow(result, positions)
    return result


@handles(np.put_along_axis)
def _put_along_axis(builder: Builder, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    positions = as_array(builder, indices)
    if (
        not isinstance(arr, Array)
        or axis is None
        or positions.ndim != arr.ndim
        or positions.dtype.kind not in "iu"
    ):
        raise Unsupported("put_along_axis needs an axis, and integer indices with the array's dimensions")
    key = list(call(builder, np.ix_, [call(builder, np.arange, (size,)) for size in arr.shape]))
    key[as_axis(builder, axis, arr.ndim)] = positions
    arr[tuple(key)] = values


@handles(np.nonzero)
def _nonzero(builder: Builder, a: Any) -> Any:
    array = as_array(builder, a)
    if not array.dims:
        raise ValueError("Calling nonzero on 0d arrays is not allowed")
    mask = array.astype(bool, copy=False)
    columns = interleaved(builder, masks.nonzero(builder, mask))
    builder.remember(("nonzero", columns[0].buffer), (mask, columns), (mask.buffer, columns[0].buffer))
    return columns


def interleaved(builder: Builder, positions: Sequence[Array]) -> tuple[Array, ...]:
    """Index arrays as NumPy makes them: the columns of one table."""
    first, *others = positions
    if not others:
        return (first,)
    table = builder.allocate((*first.dims, build.const(len(positions))), first.dtype)
    follow(table, first, axes=range(first.ndim))
    columns = tuple(table[..., place] for place in range(len(positions)))
    for column, source in zip(columns, positions, strict=True):
        builder.store(column, source.at)
    return columns


@handles(np.flatnonzero)
def _flatnonzero(builder: Builder, a: Any) -> Any:
    return _nonzero(builder, as_array(builder, a).ravel())[0]


@handles(np.copyto)
def _copyto(builder: Builder, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source, mask = as_target(builder, dst), as_operand(builder, src), as_where(builder, where)
    sample = source.type() if isinstance(source, Scalar) and source.is_python else np.zeros(1, source.dtype)
    np.copyto(np.empty(1, target.dtype), sample, casting)
    if mask is not None:
        fit_into(builder, mask.dims, target.dims)
    assign(builder, target, source, mask)


@handles(np.ndarray.fill)
def _fill(builder: Builder, array: Any, value: Any, /) -> None:
    target = as_target(builder, array)
    assign(builder, target, as_scalar(builder, as_element(builder, value, target.dtype)))


@handles(np.putmask)
def _putmask(builder: Builder, a: Any, /, mask: Any, values: Any) -> None:
    target, where, source = as_target(builder, a), as_array(builder, mask), as_operand(builder, values)
    for other in (where, source) if source.dims else (where,):
        if other.ndim != target.ndim or not all(map(builder.unify, other.dims, target.dims)):
            raise Unsupported("putmask compiles for a mask and values of the array's own shape")
    if isinstance(source, Array) and not np.can_cast(source.dtype, target.dtype):
        raise TypeError(f"Cannot cast array data from {source.dtype} to {target.dtype}")
    assign(builder, target, source, where.astype(bool, copy=False))


@handles(np.put)
def _put(builder: Builder, a: Any, ind: Any, v: Any) -> None:
    target, positions, values = as_target(builder, a), as_array(builder, ind), as_operand(builder, v)
    alike = values.ndim == positions.ndim and all(map(builder.unify, values.dims, positions.dims))
    if positions.dtype.kind not in "iu" or (values.dims and not alike):
        raise Unsupported("put compiles for one value, or one for each index")
    flat = target.reshape(-1)
    # As an index array, since `put` casts its values, where storing one element would check them.
    setitem(builder, flat, positions if positions.dims else positions[None], values)
    if flat.buffer != target.buffer:
        assign(builder, target, flat.reshape(target.shape))
