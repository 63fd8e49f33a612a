"""Making, reading and writing buffers at many points at once.

A value over a box of points is a NumPy scalar, an array that broadcasts to the box's shape, or a `Ramp`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from isotach.backends.reference.arithmetic import OPERATIONS
from isotach.ir import Buffer

Reader: TypeAlias = Callable[[Any, tuple[Any, ...]], Any]

_JUNK = {"b": True, "f": np.nan, "c": complex(np.nan, np.nan)}
# Ramps are computed in Python's integers, which do not wrap; beyond this they become arrays.
_LONGEST_RAMP = 1 << 62


@dataclass(slots=True)
class Ramp:
    """The indices `start + step * n` along one dimension of the box. As a subscript it is a slice."""

    start: int
    step: int
    count: int
    # How many dimensions of the box follow this one.
    depth: int

    @property
    def last(self) -> int:
        return self.start + self.step * (self.count - 1)

    def within(self, length: int) -> bool:
        return 0 <= self.start < length and 0 <= self.last < length

    def as_slice(self) -> slice:
        stop = self.last + (1 if self.step > 0 else -1)
        return slice(self.start, stop if stop >= 0 else None, self.step)

    def scaled(self, factor: int, shift: int) -> Ramp | None:
        ramp = Ramp(self.start * factor + shift, self.step * factor, self.count, self.depth)
        return ramp if factor and max(abs(ramp.start), abs(ramp.last)) < _LONGEST_RAMP else None


def along(start: int, count: int, depth: int) -> Any:
    """The value of an axis's variable."""
    return Ramp(start, 1, count, depth) if count > 1 else np.int64(start)


def dense(value: Any) -> Any:
    if type(value) is not Ramp:
        return value
    return (np.arange(value.count) * value.step + value.start).reshape(-1, *(1,) * value.depth)


def detached(value: Any) -> Any:
    """`value`, safe from later writes to the buffer that it may be a view of."""
    return value.copy("K") if isinstance(value, np.ndarray) and value.base is not None else value


def outside(index: Any, length: Any) -> Any | None:
    """The points at which `index` is not in `[0, length)`, or None if there are none."""
    if not isinstance(length, np.ndarray):
        if type(index) is Ramp:
            if index.within(int(length)):
                return None
        elif index.ndim == 0:
            return None if 0 <= index < length else np.True_
    index = dense(index)
    points = (index < 0) | (index >= length)
    return points if points.any() else None


def _slices(indices: Sequence[Any]) -> tuple[tuple[Any, ...], list[int]] | None:
    """A basic subscript for `indices` and the depth of each dimension that it leaves, if there is one."""
    subscript: list[Any] = []
    depths: list[int] = []
    for index in indices:
        if type(index) is Ramp and index.depth not in depths:
            subscript.append(index.as_slice())
            depths.append(index.depth)
        elif type(index) is not Ramp and index.ndim == 0:
            subscript.append(int(index))
        else:
            return None
    return tuple(subscript), depths


def _aligned(view: Any, depths: list[int], rank: int) -> Any:
    """`view`, with each dimension moved to its place in a box of `rank` dimensions."""
    if depths == list(range(rank - 1, -1, -1)):
        return view
    view = view.transpose(sorted(range(len(depths)), key=lambda dim: -depths[dim]))
    return view[tuple(slice(None) if depth in depths else None for depth in reversed(range(rank)))]


def read(array: Any, indices: Sequence[Any], reader: Reader) -> Any:
    """The elements at `indices`, all of which are in bounds. The result may be a view."""
    basic = _slices(indices)
    if basic is None:
        return _gather(array, indices, reader)
    subscript, depths = basic
    view = reader(array, subscript)
    return _aligned(view, depths, max(depths) + 1) if depths else view


def _gather(array: Any, indices: Sequence[Any], reader: Reader) -> Any:
    rows, last = [dense(index) for index in indices[:-1]], indices[-1]
    if type(last) is Ramp and last.depth == 0 and all(row.shape[-1:] in ((), (1,)) for row in rows):
        # Whole rows, as a neighbour table picks them, are copied much faster than elements.
        return reader(array, (*(row[..., 0] if row.ndim else row for row in rows), last.as_slice()))
    return reader(array, (*rows, dense(last)))


def write(array: Any, indices: Sequence[Any], value: Any, mask: Any, shape: tuple[int, ...]) -> None:
    """Store at the points of a box where `mask` holds. The last point to name an element wins."""
    value = dense(value)
    if value.ndim and np.may_share_memory(value, array):
        value = value.copy("K")
    basic = _slices(indices)
    if basic is None or len(basic[1]) != sum(count > 1 for count in shape):
        chosen = np.broadcast_to(mask, shape)
        subscript = tuple(np.broadcast_to(dense(index), shape)[chosen] for index in indices)
        values = np.broadcast_to(value, shape)[chosen]
        array[subscript] = values if subscript else values[-1]
    elif not shape:
        array[basic[0]] = value
    else:
        np.copyto(_aligned(array[(*basic[0], ...)], basic[1], len(shape)), value, "equiv", where=mask)


def accumulate(op: str, array: Any, indices: Sequence[Any], value: Any, mask: Any, shape: Any) -> None:
    """Combine values with the elements, point after point."""
    chosen = np.broadcast_to(mask, shape)
    *subscript, values = (np.broadcast_to(dense(part), shape)[chosen] for part in (*indices, value))
    subscript, array = [np.zeros(len(values), np.intp), *subscript], array[None]
    if isinstance(combine := OPERATIONS[op], np.ufunc):
        combine.at(array, tuple(subscript), values)
    else:
        for place, term in zip(zip(*subscript, strict=True), values, strict=True):
            array[place] = combine(array[place], term)


def allocate(buffer: Buffer, shape: Sequence[int]) -> Any:
    """Fresh memory in the buffer's order, full of junk so that a read of an unwritten point shows."""
    order = buffer.order or tuple(range(buffer.rank))
    array = np.empty([max(shape[dim], 0) for dim in order], buffer.dtype)
    array.fill(_JUNK.get(array.dtype.kind, 0x5A if array.itemsize == 1 else 0x5A5A))
    return array if list(order) == sorted(order) else array.transpose(np.argsort(order))
