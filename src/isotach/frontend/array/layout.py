"""As much of an array's strides as decides whether NumPy can reshape it without a copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.backends.gpu import foreign
from isotach.frontend.array.registry import Unsupported
from isotach.ir import Expr, build

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder
    from isotach.frontend.array.values import Array

_UNKNOWN_ORDER = "the order of the array's elements in memory is known only when the program runs"


class Layout(NamedTuple):
    # Dimensions from the shortest stride to the longest.
    order: tuple[int, ...]
    # For each of them: by how many elements its stride exceeds the span of the one before, and its sign.
    gaps: tuple[int, ...]
    signs: tuple[int, ...]

    @classmethod
    def dense(cls, order: Sequence[int]) -> Layout:
        return cls(tuple(order), (0,) * len(order), (1,) * len(order))

    @classmethod
    def contiguous(cls, rank: int) -> Layout:
        return cls.dense(range(rank)[::-1])

    @classmethod
    def of(cls, array: np.ndarray[Any, Any]) -> Layout:
        if array.flags.c_contiguous:
            return cls.contiguous(array.ndim)
        steps = [abs(stride) // array.itemsize for stride in array.strides]
        order = sorted(range(array.ndim), key=lambda dim: (steps[dim], -dim))
        gaps = (steps[outer] - steps[inner] * array.shape[inner] for inner, outer in pairwise(order))
        signs = tuple(-1 if array.strides[dim] < 0 else 1 for dim in order)
        return cls(tuple(order), (steps[order[0]] - 1, *gaps), signs)

    def describes(self, array: Any) -> bool:
        return Layout.of(np.asarray(foreign.stand_in(array))) == self

    def strides(self, dims: Sequence[Expr]) -> list[Expr]:
        """Strides in elements of an array with this layout."""
        strides = [build.ZERO] * len(dims)
        span = build.ONE
        for dim, gap, sign in zip(self.order, self.gaps, self.signs, strict=True):
            strides[dim], span = (span + gap) * sign, (span + gap) * dims[dim]
        return strides


class Model(NamedTuple):
    """The arrays whose order in memory NumPy would give to a new one."""

    rank: int
    # Each with the new array's dimension for each of its own, or None.
    sources: tuple[tuple[Array, Sequence[int | None]], ...]
    # Dimensions that come first in memory whatever the sources say.
    outermost: Sequence[int] = ()


def follow(result: Any, *operands: Any, axes: Any = None, outermost: Sequence[int] = ()) -> None:
    """Note that NumPy lays out `result` like `operands`, broadcast to it unless `axes` are given."""
    builder, rank = result.builder, result.ndim
    if rank > 1 and not builder.immutable:
        sources = [(item, axes or range(rank - item.ndim, rank)) for item in operands if item.ndim > 1]
        builder.models[result.buffer] = Model(rank, tuple(sources), outermost)


def follow_exactly(result: Any, *operands: Any) -> None:
    """Like `follow`, for an element-wise result. Its order is certain if those of its operands are."""
    follow(result, *operands)
    builder = result.builder
    if result.ndim > 1 and all(item.ndim < 2 or _is_ordered(item) for item in operands):
        builder.ordered.add(result.buffer)


def _is_ordered(array: Array) -> bool:
    builder, name = array.builder, array.buffer
    if builder.buffers[name].kind == "argument":
        return name in builder.layouts
    return len(array.buffer_dims) < 2 or name in builder.ordered


def memory_order(array: Array) -> list[int]:
    """The axes from the longest stride to the shortest, as NumPy's order "K" takes them."""
    builder = array.builder

    def holds(condition: Expr) -> bool:
        outcome = builder.decide(condition)
        if outcome is None:
            raise Unsupported(_UNKNOWN_ORDER, builder.varies_in_loop(condition))
        return outcome

    if array.ndim < 2:
        return list(range(array.ndim))
    # First, as it also gives the array its order for a callback that is asked instead.
    strides = strides_of(array)
    if not _is_ordered(array):
        raise Unsupported(_UNKNOWN_ORDER)
    # Axes of one element or none may go anywhere.
    long = [axis for axis, size in enumerate(array.dims) if holds(build.compare("gt", size, 1))]
    steps = {a: strides[a] if holds(build.compare("ge", strides[a], 0)) else -strides[a] for a in long}
    long.sort(key=lambda axis: -(builder.example(steps[axis]) or 0))
    falling = pairwise([*(steps[axis] for axis in long), build.ZERO])
    if len(long) > 1 and not all(holds(build.compare("gt", outer, inner)) for outer, inner in falling):
        raise Unsupported("the order in memory of a broadcast or self-overlapping view is ambiguous")
    return [*(axis for axis in range(array.ndim) if axis not in long), *long]


def strides_of(array: Array) -> list[Expr]:
    """The strides in elements that the view would have in NumPy."""
    builder, name = array.builder, array.buffer
    if name not in builder.layouts and builder.buffers[name].kind == "argument":
        raise Unsupported("whether reshaping copies the array is known only when the program runs")
    _settle(builder, name)
    layout = builder.layouts.get(name)
    if builder.buffers[name].kind != "argument" and layout and layout != Layout.contiguous(len(layout.order)):
        # Python may be handed the reshaped view, and must get one too.
        builder.buffers[name] = replace(builder.buffers[name], order=layout.order[::-1], dense=True)
    return _strides(array)


def _strides(array: Array) -> list[Expr]:
    builder = array.builder
    layout = builder.layouts.get(array.buffer)
    if layout is not None and builder.buffers[array.buffer].kind == "argument":
        builder.layout_guards[array.buffer] = layout.describes
    strides = (layout or Layout.contiguous(len(array.buffer_dims))).strides(array.buffer_dims)
    origin = array.locate((build.ZERO,) * array.ndim)

    def stride(dim: int) -> Expr:
        moved = array.locate(tuple(build.const(axis == dim) for axis in range(array.ndim)))
        total = sum(((a - b) * step for a, b, step in zip(moved, origin, strides, strict=True)), build.ZERO)
        return total if array.part is None else total * 2

    return [stride(dim) for dim in range(array.ndim)]


def _settle(builder: Builder, buffer: str) -> None:
    """Work out a new array's layout. That ties the trace to its inputs' layouts, so it waits until asked."""
    pending = [buffer] if buffer in builder.models else []
    while pending:
        model = builder.models.get(pending[-1])
        earlier = (
            [array.buffer for array, _ in model.sources if array.buffer in builder.models] if model else []
        )
        if earlier:
            pending += earlier
            continue
        name = pending.pop()
        if model:
            del builder.models[name]
            builder.layouts[name] = Layout.dense(_order(model))


def _order(model: Model) -> tuple[int, ...]:
    """An axis moves inwards past another if every source that runs along both agrees, as in NumPy."""
    votes = []
    for array, axes in model.sources:
        facts = array.builder.facts
        steps = zip(axes, array.dims, map(facts.example, _strides(array)), strict=True)
        votes.append({axis: abs(step) for axis, size, step in steps if step and facts.example(size) != 1})
    order: list[int] = []
    for axis in reversed(range(model.rank)):
        if axis in model.outermost:
            continue
        place = len(order)
        for position in reversed(range(len(order))):
            other = order[position]
            inwards = [steps[axis] < steps[other] for steps in votes if axis in steps and other in steps]
            if not all(inwards):
                break
            place = position if inwards else place
        order.insert(place, axis)
    return (*order, *reversed(model.outermost))
