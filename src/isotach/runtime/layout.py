"""How arrays lie in memory, and whether they share any. core/arrays.c makes the same tests."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import View
from isotach.backends.gpu import foreign
from isotach.ir.types import DType, part_size

# A call with an array of this size is worth a variant in which dimensions of length 1 are outermost.
LARGE = 1 << 12


class Layout(NamedTuple):
    """The `order` and `dense` of a buffer."""

    order: tuple[int, ...]
    dense: bool


@dataclass(eq=False)
class AxisOrder:
    """A guard's predicate: an array's dimensions lie in this order in memory, from the innermost.

    Those of one element may lie anywhere. Without `exact`, the C binder tests it by itself.
    """

    order: tuple[int, ...]
    # The dimensions whose stride is zero.
    broadcast: tuple[int, ...]
    # A stricter test to make instead.
    exact: Callable[[Any], bool] | None = None

    def __call__(self, value: Any) -> bool:
        if self.exact:
            return self.exact(value)
        array = foreign.describe(value) if foreign.is_device_array(value) else np.asarray(value)
        if len(array.shape) != len(self.order):
            return False
        steps = {dim: abs(array.strides[dim]) for dim in self.order if array.shape[dim] > 1}
        agree = all((dim in self.broadcast) == (not step) for dim, step in steps.items())
        return 0 in array.shape or (agree and _falling([*steps.values()][::-1]))


def c_layout(rank: int) -> Layout:
    return Layout(tuple(range(rank)), True)


def elements(view: View) -> int:
    return prod(view.shape)


def layout_of(view: View, is_large: bool = False) -> Layout:
    """The layout to compile for. Where the strides leave a choice, it is C's order or else Fortran's."""
    if 0 in view.shape:
        return c_layout(len(view.shape))
    order = _order_of(view)
    if is_large:
        order = _ones_first(view, order)
    return Layout(order, is_dense(view, order))


def _ones_first(view: View, order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(order, key=lambda dim: view.shape[dim] > 1))


def _order_of(view: View) -> tuple[int, ...]:
    dims = tuple(range(len(view.shape)))
    steps = [abs(stride) for stride in view.strides if stride]
    if _falling(steps):
        return dims
    if _falling(steps[::-1]):
        return dims[::-1]
    # A broadcast dimension goes outermost, and one of length 1 inside another of the same stride.
    return tuple(
        sorted(dims, key=lambda dim: (view.strides[dim] != 0, -abs(view.strides[dim]), view.shape[dim] == 1))
    )


def _falling(steps: list[int]) -> bool:
    return all(outer >= inner for outer, inner in pairwise(steps))


def _moving(view: View, order: tuple[int, ...]) -> list[int]:
    return [abs(view.strides[dim]) for dim in order if view.shape[dim] > 1 and view.strides[dim]]


def is_dense(view: View, order: tuple[int, ...]) -> bool:
    """Whether code that takes the last dimension of `order` to be contiguous is right for this array."""
    if not order or 0 in view.shape:
        return True
    return view.shape[order[-1]] == 1 or view.strides[order[-1]] == view.itemsize


def suits(layout: Layout, view: View, is_large: bool) -> bool:
    """Whether code for `layout` is right for this array, and no other layout is plainly better."""
    if not layout.order or 0 in view.shape:
        return True
    if is_large and layout.order != _ones_first(view, layout.order):
        return False
    either = view.shape[layout.order[-1]] == 1
    return _falling(_moving(view, layout.order)) and (either or layout.dense == is_dense(view, layout.order))


def alignment(dtype: DType) -> int:
    return part_size(dtype)


def is_aligned(view: View, alignment: int) -> bool:
    """Whether every element has an aligned address, a whole number of elements from the first."""
    if 0 in view.shape:
        return True
    return view.address % alignment == 0 and all(stride % view.itemsize == 0 for stride, _ in _steps(view))


def _steps(view: View) -> list[tuple[int, int]]:
    """The absolute stride and the length of each dimension that has more than one element."""
    return [(abs(stride), size) for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]


def why_unwritable(view: View) -> str:
    """What rules an array out as an output, or ""."""
    if not view.writeable:
        return "is read-only"
    if 0 in view.shape:
        return ""
    reach = view.itemsize
    for stride, size in sorted(_steps(view)):
        if stride < reach:
            return "has strides that let its elements overlap" if stride else "has a zero stride"
        reach += stride * (size - 1)
    return ""


def span(view: View) -> tuple[int, int]:
    """The address of an array's lowest byte, and that just past its highest."""
    if 0 in view.shape:
        return 0, 0
    reaches = [stride * (size - 1) for stride, size in zip(view.strides, view.shape, strict=True)]
    low = view.address + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + view.itemsize


def same_view(first: View, second: View) -> bool:
    if (first.address, first.shape, first.itemsize) != (second.address, second.shape, second.itemsize):
        return False
    return all(
        a == b or size < 2 for a, b, size in zip(first.strides, second.strides, first.shape, strict=True)
    )


def may_share(first: View, second: View) -> bool:
    """False only if no byte belongs to both arrays."""
    (first_low, first_high), (second_low, second_high) = span(first), span(second)
    if first_high <= second_low or second_high <= first_low:
        return False
    strides = [stride for stride, _ in _steps(first) + _steps(second) if stride]
    # Interleaved views repeat with some period, and keep to separate parts of it.
    for cut in strides:
        period = gcd(*(stride for stride in strides if stride >= cut))
        offset = (second_low - first_low) % period
        if _reach_below(first, cut) <= offset <= period - _reach_below(second, cut):
            return False
    return True


def _reach_below(view: View, cut: int) -> int:
    return view.itemsize + sum(stride * (size - 1) for stride, size in _steps(view) if stride < cut)


def conflicts(views: Sequence[View | None], written: Sequence[bool]) -> list[tuple[int, int]]:
    """The positions of the pairs that may share memory while at least one is written."""
    spans = sorted((span(view), position, view) for position, view in enumerate(views) if view)
    pairs = []
    for start, ((_, high), position, view) in enumerate(spans):
        for (low, _), other, other_view in islice(spans, start + 1, None):
            if low >= high:
                break
            if (written[position] or written[other]) and may_share(view, other_view):
                pairs.append((min(position, other), max(position, other)))
    return sorted(pairs)


def sharing(views: Mapping[str, View], written: Container[str]) -> tuple[Any, ...]:
    """The pairs in conflict, each with how the two lie in memory, or with None if they are one view."""
    names, found = list(views), []
    for pair in sorted(conflicts(list(views.values()), [name in written for name in names])):
        first, second = (views[names[position]] for position in pair)
        lie = (second.address - first.address, first[1:4], second[1:4])
        found.append((names[pair[0]], names[pair[1]], None if same_view(first, second) else lie))
    return tuple(found)
