"""The adjoint of each buffer and variable, as the way back changes it.

What is added to an adjoint, or cleared from it, is only noted. Whoever reads it then sums those terms at its
own points. So a scatter becomes a gather, and most adjoints never need memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from isotach.errors import Location
from isotach.ir import (
    Accumulate,
    Allocate,
    Axis,
    Expr,
    If,
    Parallel,
    Rebind,
    Stmt,
    axis_name,
    build,
    substitute,
)
from isotach.ir.affine import difference
from isotach.ir.types import COMPLEX_PART
from isotach.transforms.differentiation.changes import (
    Box,
    Change,
    Image,
    are_apart,
    are_near,
    changed,
    contains,
    edges,
    hull,
    image,
)
from isotach.transforms.differentiation.emission import allocated, stage, zero
from isotach.transforms.differentiation.markers import Context

# A name, and which part of it if it is complex.
Key: TypeAlias = tuple[str, int]

_MOST_TERMS = 32


@dataclass(frozen=True)
class Adjoint:
    has_memory: bool = False
    # Whether the changes start from what the memory holds, or from zero.
    is_stored: bool = False
    changes: tuple[Change, ...] = ()


class Levels(NamedTuple):
    """A sweep whose values are kept for every level, so that the terms of some adjoints can outlive it."""

    axis: Axis
    names: frozenset[str]
    # The statements before it.
    ahead: list[Stmt]


class Adjoints:
    def __init__(self, context: Context, numbers: Mapping[str, Expr], swept: Mapping[str, set[int]]) -> None:
        """`numbers` are the variables, by name. `swept` has the dimensions that sweeps run along."""
        self._context, self._numbers, self._swept = context, numbers, swept
        self._buffers: dict[Key, str] = {}
        self._results: set[Key] = set()
        self.state: dict[Key, Adjoint] = {}
        # Where the statements of the way back go, and what they are about.
        self.out: list[Stmt] = []
        self.loc: Location | None = None
        self.recall: Callable[[Expr], Expr] = lambda size: size
        self.levels: Levels | None = None
        # For the adjoints that are zero between the iterations of a sweep: where to give them memory.
        self._ahead: dict[str, list[Stmt]] = {}

    def keys(self, names: Iterable[str]) -> list[Key]:
        table = self._context.table
        return [
            (n, part) for n in names for part in range(1 + (n in table and table[n].dtype in COMPLEX_PART))
        ]

    def is_zero(self, key: Key) -> bool:
        adjoint = self.state.get(key)
        return not (adjoint and (adjoint.is_stored or adjoint.changes))

    def nonzero(self) -> set[str]:
        return {key[0] for key in self.state if not self.is_zero(key)}

    def dtype(self, key: Key) -> str:
        dtype = (self._context.table.get(key[0]) or self._numbers[key[0]]).dtype
        return COMPLEX_PART.get(dtype, dtype)

    def _element(self, key: Key, indices: Sequence[Expr]) -> Expr:
        return build.load(self._buffer(key), self.dtype(key), indices)

    def _buffer(self, key: Key) -> str:
        if key not in self._buffers:
            buffer = self._context.table.get(key[0])
            self._buffers[key] = self._context.temporary(
                "adjoint", self.dtype(key), buffer.rank if buffer else 0
            )
            self._context.adjoints.add(self._buffers[key])
        return self._buffers[key]

    def keep_in(self, key: Key, result: str) -> bool:
        """Let a gradient's own array be the memory of an adjoint, unless that has another."""
        self._results.add(key)
        return self._buffers.setdefault(key, result) == result

    def _whole(self, key: Key) -> Box:
        shape = self._context.shape(key[0]) if key[0] in self._context.table else ()
        return tuple((build.ZERO, self.recall(size)) for size in shape)

    def _edges(self, key: Key, box: Box) -> list[bool]:
        return edges(box, self._swept.get(key[0], ()))

    def _is_by_levels(self, key: Key) -> bool:
        return self.levels is not None and key[0] in self.levels.names

    @contextmanager
    def collected(self) -> Iterator[list[Stmt]]:
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    def keep(self, axes: Sequence[Axis], value: Expr) -> Expr:
        """Compute a value at each point, and give the load of it."""
        if value.op == "const":
            return value
        element = self.room(axes, value.dtype)
        self.out.append(stage(axes, element, value, self.loc))
        return element

    def room(self, axes: Sequence[Axis], dtype: str) -> Expr:
        """The element of a new buffer for each point, and for each level of a sweep that keeps those."""
        if self.levels is None:
            return allocated(self._context, self.out, axes, dtype, self.loc)
        return allocated(self._context, self.levels.ahead, (*axes, self.levels.axis), dtype, self.loc)

    # Reading and changing

    def read(self, key: Key, axes: Sequence[Axis], indices: Sequence[Expr]) -> Expr | None:
        """The value at each point, until the next change; None for zero."""
        if self.is_zero(key):
            return None
        wider = [(*axes, self.levels.axis)] if self.levels and self._is_by_levels(key) else []
        boxes = [found.box for own in (axes, *wider) if (found := image(own, indices))]
        changes = [c for c in self.state[key].changes if not any(are_apart(c.box, box) for box in boxes)]
        # An edge and an interior would each carry the other's terms, and tie their rows together.
        if not wider and (
            not boxes or any(self._edges(key, c.box) != self._edges(key, boxes[0]) for c in changes)
        ):
            self.flush(key)
            return self._element(key, indices)
        return changed(
            self._element(key, indices) if self.state[key].is_stored else None, changes, boxes, indices
        )

    def add(self, key: Key, found: Image, value: Expr, is_inside: bool) -> None:
        """Add a value, which must never change, at the elements that points name."""
        is_everywhere = key[0] in self._context.shapes and contains(found.box, self._whole(key))
        term = substitute(value, found.point)
        self.change(key, Change(found.box, found.origins, term, is_inside, is_everywhere))

    def scatter(
        self, key: Key, axes: Sequence[Axis], indices: Sequence[Expr], value: Expr, mask: Expr
    ) -> None:
        self.flush(key)
        body: Stmt = Accumulate(self._buffer(key), tuple(indices), value, loc=self.loc)
        body = body if mask is build.TRUE else If(mask, (body,), loc=self.loc)
        self.out.append(Parallel(tuple(axes), (body,), loc=self.loc))

    def clear(self, key: Key, axes: Sequence[Axis], indices: Sequence[Expr], mask: Expr = build.TRUE) -> None:
        if self.is_zero(key):
            return
        if mask is build.TRUE and (found := image(axes, indices)):
            self.change(key, Change(found.box, found.origins, None))
        else:
            self.flush(key)
            self.out.append(stage(axes, self._element(key, indices), zero(self.dtype(key)), self.loc, mask))

    def change(self, key: Key, change: Change) -> None:
        adjoint = self.state.get(key, Adjoint())
        if change.term is None:
            is_sized = key[0] in self._context.shapes or key[0] not in self._context.table
            if is_sized and key[0] not in self._ahead and contains(change.box, self._whole(key)):
                return self.drop(key)
            left = tuple(other for other in adjoint.changes if not contains(change.box, other.box))
            self.state[key] = adjoint = replace(adjoint, changes=left)
            if not adjoint.is_stored and all(are_apart(other.box, change.box) for other in left):
                return None
        self.state[key] = replace(adjoint, changes=(*adjoint.changes, change))
        return (
            self.flush(key) if len(adjoint.changes) >= _MOST_TERMS and not self._is_by_levels(key) else None
        )

    def forget(self, names: Iterable[str]) -> None:
        """Before this point nothing can read what these hold."""
        for key in self.keys(names):
            self.state.pop(key, None)

    def drop(self, key: Key) -> None:
        """Clear all of it."""
        if key in self.state:
            self.state[key] = Adjoint(self.state[key].has_memory)

    def settle(self, names: Iterable[str]) -> None:
        """Leave a branch or a loop, ahead of which these are zero. The memory it gave them is its own."""
        for key in self.keys(names):
            if key[0] not in self._ahead:
                self.state.pop(key, None)
            elif key in self.state:
                (self.flush if self.state[key].is_stored else self.drop)(key)

    def swap_back(self, stmt: Rebind, active: frozenset[str]) -> None:
        pairs = [pair for pair in zip(stmt.sources, stmt.targets, strict=True) if not active.isdisjoint(pair)]
        new, old = (self.keys(pair[side] for pair in pairs) for side in (0, 1))
        moved = [self.state.pop(key, Adjoint()) for key in old]
        self.state.update(zip(new, moved, strict=True))
        if any(adjoint.has_memory for adjoint in moved):
            self.out.append(Rebind(*(tuple(map(self._buffer, keys)) for keys in (new, old)), loc=self.loc))

    # Memory

    @contextmanager
    def zero_between_iterations(self, names: Iterable[str], ahead: list[Stmt]) -> Iterator[None]:
        """Around a loop's body, for buffers of which it reads only what it has just written."""
        own = [name for name in names if name not in self._ahead]
        self._ahead.update(dict.fromkeys(own, ahead))
        yield
        self.settle(own)
        self.forget(own)
        for name in own:
            del self._ahead[name]

    def flush(self, key: Key, margins: list[Stmt] | None = None) -> None:
        """Put the whole adjoint in its memory. `margins` may take the statements that clear unused parts."""
        adjoint = self.state.get(key, Adjoint())
        changes = list(adjoint.changes)
        if not adjoint.is_stored:
            whole, first = self._whole(key), []
            out = self._ahead.get(key[0], self.out)
            while changes and out is self.out and self._edges(key, changes[0].box) == self._edges(key, whole):
                first.append(changes.pop(0))
            if key not in self._results and (not adjoint.has_memory or out is not self.out):
                out.append(Allocate(self._buffer(key), tuple(stop for _, stop in whole), loc=self.loc))
            terms = [change for change in first if change.term is not None]
            inner = hull(change.box for change in terms) if terms else whole
            if are_near(inner, whole) or any(change.is_everywhere for change in terms):
                out.append(
                    self._stage(
                        key, [c._replace(origins=(None,) * len(whole)) for c in first], whole, False, True
                    )
                )
            else:
                # Over the terms' own points, which can then share their kernel.
                (out if margins is None or changes else margins).extend(self._margins(key, inner, whole))
                out.append(self._stage(key, first, inner, False, False))
        while changes:
            run = [changes.pop(0)]
            while changes and are_near(run[0].box, changes[0].box):
                run.append(changes.pop(0))
            is_inside = all(change.is_inside and change.box == run[0].box for change in run)
            self.out.append(self._stage(key, run, hull(change.box for change in run), True, is_inside))
        self.state[key] = Adjoint(True, True)

    def _margins(self, key: Key, inner: Box, whole: Box) -> Iterator[Stmt]:
        rest = list(whole)
        for dim in reversed(range(len(whole))):
            (start, stop), size = inner[dim], whole[dim][1]
            for rest[dim] in ((build.ZERO, build.minimum(start, size)), (build.maximum(stop, 0), size)):
                if difference(*rest[dim]) != 0:
                    yield self._stage(key, [], tuple(rest), False, True)
            rest[dim] = build.maximum(start, 0), build.minimum(stop, size)

    def _stage(self, key: Key, changes: list[Change], box: Box, is_stored: bool, is_inside: bool) -> Stmt:
        axes, indices = [], []
        for dim, (start, stop) in enumerate(box):
            is_given = all(change.is_inside and change.box[dim] == box[dim] for change in changes)
            if not (is_inside or (is_given and difference(stop, start) == 1)):
                start, stop = build.maximum(start, 0), build.minimum(stop, self._whole(key)[dim][1])
            if difference(stop, start) == 1:
                indices.append(start)
                continue
            origin = next((own for change in changes if (own := change.origins[dim])), build.ZERO)
            axes.append(Axis(axis_name(dim), start - origin, stop - origin))
            indices.append(axes[-1].var + origin)
        element = self._element(key, indices)
        value = changed(element if is_stored else None, changes, [box], indices)
        return stage(axes, element, value or zero(element.dtype), self.loc)
