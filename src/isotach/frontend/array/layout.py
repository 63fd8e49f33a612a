"""The layouts that arrays would have in NumPy: the order of new ones, and whether reshaping copies."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from isotach.backends.gpu import foreign
from isotach.frontend.array.registry import Unsupported
from isotach.ir import Expr, build
from isotach.runtime.binding import EXPORTING
from isotach.runtime.layout import AxisOrder

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder
    from isotach.frontend.array.values import Array

_UNKNOWN_ORDER = "the order of the array's elements in memory is known only when the program runs"
# The reach of an axis along which the address stays the same.
_STILL = (-1, 0)


class Layout(NamedTuple):
    # Dimensions from the shortest stride to the longest.
    order: tuple[int, ...]
    # For each of them: by how many elements its stride exceeds the span of the one before, and its sign.
    gaps: tuple[int, ...]
    signs: tuple[int, ...]
    # Dimensions of several elements whose stride is zero.
    broadcast: tuple[int, ...] = ()
    # Whether the gaps and signs are known, and not only the order.
    is_exact: bool = True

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
        if array.flags.f_contiguous:
            return cls.dense(range(array.ndim))
        steps = [abs(stride) // array.itemsize for stride in array.strides]
        order = sorted(range(array.ndim), key=lambda dim: (steps[dim], -dim))
        gaps = (steps[outer] - steps[inner] * array.shape[inner] for inner, outer in pairwise(order))
        signs = tuple(-1 if array.strides[dim] < 0 else 1 for dim in order)
        broadcast = tuple(dim for dim in order if not steps[dim] and array.shape[dim] > 1)
        return cls(tuple(order), (steps[order[0]] - 1, *gaps), signs, broadcast)

    def describes(self, array: Any) -> bool:
        array = np.asarray(foreign.stand_in(array))
        if self == Layout.dense(self.order) and array.ndim == len(self.order):
            # Dimensions of one element may have any stride.
            return bool(array.transpose(self.order).flags.f_contiguous)
        return Layout.of(array) == self

    def strides(self, dims: Sequence[Expr]) -> list[Expr]:
        """Strides in elements of an array with this layout."""
        strides = [build.ZERO] * len(dims)
        span = build.ONE
        for dim, gap, sign in zip(self.order, self.gaps, self.signs, strict=True):
            strides[dim], span = (span + gap) * sign, (span + gap) * dims[dim]
        return strides


# How NumPy orders the axes of a new array: as its iterator does, or as `empty_like` does.
Rule: TypeAlias = Literal["iterator", "like"]


class Model(NamedTuple):
    """The arrays whose order in memory NumPy would give to a new one."""

    rank: int
    # Each with the new array's dimension for each of its own, or None.
    sources: tuple[tuple[Array, Sequence[int | None]], ...]
    # Dimensions that come first in memory whatever the sources say.
    outermost: Sequence[int] = ()
    rule: Rule = "iterator"
    # What else must hold for any order but C's.
    proviso: Callable[[], bool] | None = None
    # How many more dimensions take part in the ordering, after the new array's own.
    summed: int = 0


def follow(
    result: Any, *operands: Any, axes: Any = None, outermost: Sequence[int] = (), rule: Rule = "iterator"
) -> None:
    """Note that NumPy lays out `result` like `operands`, broadcast to it unless `axes` are given.

    Without operands that is C's order. A later note replaces an earlier one.
    """
    rank = result.ndim
    sources = [(item, axes or range(rank - item.ndim, rank)) for item in operands if item.ndim > 1]
    set_model(result, Model(rank, tuple(sources), outermost, rule))


def set_model(result: Any, model: Model) -> None:
    if result.ndim > 1 and not result.builder.immutable:
        result.builder.models[result.buffer] = model


def follow_arguments(result: Array) -> None:
    """Give a new buffer the order of the arguments of its rank, if they agree, to spare a transposition."""
    builder = result.builder
    names = [
        name
        for name, buffer in builder.buffers.items()
        if buffer.kind == "argument" and buffer.rank == result.ndim > 1 and name not in builder.constants
    ]
    orders = {_guard(builder, name).order for name in names}
    if len(orders) == 1:
        builder.buffers[result.buffer] = replace(
            builder.buffers[result.buffer], order=orders.pop()[::-1], dense=True
        )


def follow_fortran(result: Any, source: Any) -> None:
    """Note that `result` has Fortran's order if `source` is contiguous in that, and else C's."""

    def is_fortran() -> bool:
        try:
            return bool(source.builder.decide(_is_dense(source)))
        except Unsupported:
            return False

    set_model(result, Model(result.ndim, ((source, range(source.ndim)),), proviso=is_fortran))


def _is_dense(array: Array) -> Expr:
    """Whether it is contiguous in Fortran's order."""
    spans = accumulate(array.dims, operator.mul, initial=build.ONE)
    return build.all_of(
        build.op("or", build.compare("eq", stride, span), build.compare("eq", size, 1))
        for stride, span, size in zip(strides_of(array), spans, array.dims, strict=False)
    )


def follow_exactly(result: Any, *operands: Any, rule: Rule = "iterator") -> None:
    """Like `follow`, for an element-wise result or a copy. Its order is certain if its operands' are."""
    follow(result, *operands, rule=rule)
    builder = result.builder
    if result.ndim > 1 and all(item.ndim < 2 or _is_ordered(item) for item in operands):
        builder.ordered.add(result.buffer)


def _is_ordered(array: Array) -> bool:
    builder, name = array.builder, array.buffer
    if builder.buffers[name].kind == "argument":
        return name in builder.layouts and builder.layouts[name].is_exact
    return len(array.buffer_dims) < 2 or name in builder.ordered


def memory_order(array: Array, may_guess: bool = False) -> list[int]:
    """The axes from the longest stride to the shortest, as NumPy's order "K" takes them.

    A guess is the order that Python would see, where NumPy's own is uncertain.
    """
    builder = array.builder

    def holds(condition: Expr) -> bool:
        outcome = builder.decide(condition)
        if outcome is None:
            raise Unsupported(_UNKNOWN_ORDER, condition)
        return outcome

    if array.ndim < 2:
        return list(range(array.ndim))
    # First, as it also gives the array its order for a callback that is asked instead.
    strides = strides_of(array)
    if not (may_guess or _is_ordered(array)):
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
    is_argument = builder.buffers[name].kind == "argument"
    if is_argument and not _is_ordered(array):
        raise Unsupported("whether reshaping copies the array is known only when the program runs")
    if is_argument:
        _guard(builder, name).exact = builder.layouts[name].describes
    else:
        # Python may be handed the reshaped view, and must get one too.
        lay_out(builder, name)
    strides = _layout(array).strides(array.buffer_dims)
    totals = (sum(map(operator.mul, moves, strides), build.ZERO) for moves in _moves(array))
    return [total if array.part is None else total * 2 for total in totals]


def lay_out(builder: Builder, name: str) -> None:
    """Give a new buffer NumPy's order. That ties the trace to its inputs' orders, so it waits until asked."""
    _settle(builder, name)
    pending = list(builder.layout_sources.get(name, ()))
    while pending:
        source = pending.pop()
        if source not in builder.followed:
            builder.followed.add(source)
            pending += builder.layout_sources.get(source, ())
            if builder.buffers[source].kind == "argument" and source in builder.layouts:
                _guard(builder, source)
    layout = builder.layouts.get(name)
    if builder.buffers[name].kind != "argument" and layout and layout != Layout.contiguous(len(layout.order)):
        builder.buffers[name] = replace(builder.buffers[name], order=layout.order[::-1], dense=True)


def known_layout(array: Array) -> Layout | None:
    """How an array lies in memory, if its inputs lie as they do now."""
    builder = array.builder
    _settle(builder, array.buffer)
    if builder.buffers[array.buffer].kind == "argument" and array.buffer not in builder.layouts:
        return None
    if array.is_whole:
        return _layout(array)
    if array.ndim < 2 or _STILL in _reaches(array).values():
        return None
    order = _order(Model(array.ndim, ((array, range(array.ndim)),)))
    return Layout.dense(order)._replace(is_exact=False)


def _guard(builder: Builder, name: str) -> AxisOrder:
    """An array that is found again under other names keeps its Layout, and so has one guard."""
    layout, guards = builder.layouts[name], builder.layout_guards
    if name not in guards:
        known = (guard for other, guard in guards.items() if builder.layouts.get(other) is layout)
        guards[name] = next(known, AxisOrder(layout.order, layout.broadcast))
    return guards[name]


def _layout(array: Array) -> Layout:
    return array.builder.layouts.get(array.buffer) or Layout.contiguous(len(array.buffer_dims))


def _moves(array: Array) -> list[list[Expr]]:
    """For each axis of a view, how far one step along it moves each of the buffer's indices."""
    origin = array.locate((build.ZERO,) * array.ndim)
    steps = (tuple(build.const(axis == dim) for axis in range(array.ndim)) for dim in range(array.ndim))
    return [list(map(operator.sub, array.locate(step), origin)) for step in steps]


def _settle(builder: Builder, buffer: str) -> None:
    """Work out the layouts of a new array and of those that it follows."""
    pending = [buffer] if buffer in builder.models else []
    while pending:
        model = builder.models.get(pending[-1])
        sources = [array.buffer for array, _ in model.sources] if model else []
        if earlier := [source for source in sources if source in builder.models]:
            pending += earlier
            continue
        name = pending.pop()
        if model:
            del builder.models[name]
            layout, usual = Layout.dense(_order(model)), Layout.contiguous(model.rank)
            builder.layouts[name] = (
                layout if layout == usual or not model.proviso or model.proviso() else usual
            )
            builder.layout_sources[name] = tuple(dict.fromkeys(sources))


def _reaches(array: Array) -> dict[int, tuple[int, int]]:
    """For each axis that may be long, a key that sorts as its stride does whatever the sizes are."""
    known, layout = array.builder.shapes, _layout(array)
    reaches = {}
    for axis, moves in enumerate(_moves(array)):
        lengths = [1 if (move := known.example(moves[dim])) is None else abs(move) for dim in layout.order]
        moved = [
            (n, lengths[n])
            for n, dim in enumerate(layout.order)
            if lengths[n] and dim not in layout.broadcast
        ]
        if known.canonical(array.dims[axis]) is not build.ONE:
            reaches[axis] = max(moved, default=_STILL)
    return reaches


def _votes(model: Model, heeds_lengths: bool) -> list[dict[int, tuple[int, int]]]:
    """For each source, its reach along those axes of the new array on which it has a say."""
    votes = []
    for array, axes in model.sources:
        known, vote = array.builder.shapes, {}
        for axis, reach in _reaches(array).items():
            is_one = build.compare("eq", array.dims[axis], 1)
            # A library copies its results into the caller's arrays, so it need not refuse other lengths.
            holds = known.example if EXPORTING.get() else known.decide
            if heeds_lengths and known.epoch(is_one) == 0 and holds(is_one):
                continue
            # The iterator passes over a broadcast axis, which a copy puts innermost.
            if (place := axes[axis]) is not None and (reach != _STILL or model.rule != "iterator"):
                vote[place] = reach
        votes.append(vote)
    return votes


def _order(model: Model) -> tuple[int, ...]:
    """An axis moves past another if every source that runs along both agrees, as in NumPy."""
    votes = _votes(model, heeds_lengths=False)
    wishes = [sorted(vote, key=vote.__getitem__, reverse=True) for vote in votes]
    is_plain = all(wish == wishes[0] for wish in wishes) and (len(wishes) == 1 or model.rule == "iterator")
    # A source may be silent on an axis that it does run along.
    is_plain &= not any(None in axes and len(axes) == model.rank for _, axes in model.sources)
    if not is_plain and any(wish != sorted(wish) for wish in wishes):
        # Only here does it matter that an axis of one element has no say.
        votes = _votes(model, heeds_lengths=True)
    # The iterator sorts from the innermost axis, and a copy from the outermost.
    way, passes = (-1, operator.lt) if model.rule == "iterator" else (1, operator.gt)
    order: list[int] = []
    for axis in range(model.rank + model.summed)[::way]:
        if axis in model.outermost:
            continue
        place = len(order)
        for position in reversed(range(len(order))):
            other = order[position]
            moves = [passes(steps[axis], steps[other]) for steps in votes if axis in steps and other in steps]
            if not all(moves):
                break
            place = position if moves else place
        order.insert(place, axis)
    return (*(axis for axis in order[::-way] if axis < model.rank), *reversed(model.outermost))
