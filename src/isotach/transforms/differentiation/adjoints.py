"""The adjoint of each buffer and variable, as the way back changes it.

What is added to an adjoint, or cleared from it, is only noted. Whoever reads it then sums those terms at its
own points. So a scatter becomes a gather, and most adjoints never need memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from isotach.analysis.dependence import MOST_REACH
from isotach.errors import Location
from isotach.ir import Accumulate, Axis, Expr, If, Parallel, Rebind, Stmt, axis_name, build, substitute
from isotach.ir.affine import affine, at_most, difference
from isotach.ir.types import COMPLEX_PART
from isotach.transforms.differentiation.emission import filled, stage, total, zero
from isotach.transforms.differentiation.markers import Context

# A name, and which part of it if it is complex.
Key: TypeAlias = tuple[str, int]
# The start and the stop in each dimension.
Box: TypeAlias = tuple[tuple[Expr, Expr], ...]

_MOST_TERMS = 24
# No longer than this, a dimension of a box is an edge or a component.
_EDGE = 8


def _at(dim: int) -> Expr:
    return build.var(f"%at.{dim}")


class Image(NamedTuple):
    """The box of elements that a box of points names, and the point that names the element `_at`."""

    box: Box
    point: dict[str, Expr]


def image(axes: Sequence[Axis], indices: Sequence[Expr]) -> Image | None:
    """None unless each index is fixed, or follows an axis of its own, forwards or backwards."""
    box, point = [], {}
    for dim, index in enumerate(indices):
        moving = [axis for axis in axes if axis.name in index.free]
        if index.reads_memory or index.can_fail or len(moving) > 1:
            return None
        if not moving:
            box.append((index, index + 1))
            continue
        name, start, stop = moving[0]
        sign = affine(index).terms.get(build.var(name), 0)
        offset = index - build.var(name) * sign
        if abs(sign) != 1 or name in offset.free or name in point:
            return None
        box.append((offset + start, offset + stop) if sign > 0 else (offset - stop + 1, offset - start + 1))
        point[name] = (_at(dim) - offset) * sign
    return Image(tuple(box), point)


class _Change(NamedTuple):
    box: Box
    # What is added to the element `_at`; None if the box is cleared.
    term: Expr | None
    # Whether the box is sure to lie inside the buffer, unless it is empty.
    is_inside: bool = True


@dataclass(frozen=True)
class _Adjoint:
    has_memory: bool = False
    # Whether the changes start from what the memory holds, or from zero.
    is_stored: bool = False
    changes: tuple[_Change, ...] = ()


class Adjoints:
    def __init__(self, context: Context, numbers: dict[str, Expr]) -> None:
        """`numbers` are the variables, by name."""
        self._context, self._numbers = context, numbers
        self._buffers: dict[Key, str] = {}
        self.state: dict[Key, _Adjoint] = {}
        # Where the statements of the way back go, and what they are about.
        self.out: list[Stmt] = []
        self.loc: Location | None = None
        self.recall: Callable[[Expr], Expr] = lambda size: size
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

    def _dtype(self, key: Key) -> str:
        dtype = (self._context.table.get(key[0]) or self._numbers[key[0]]).dtype
        return COMPLEX_PART.get(dtype, dtype)

    def _element(self, key: Key, indices: Sequence[Expr]) -> Expr:
        return build.load(self._buffer(key), self._dtype(key), indices)

    def _buffer(self, key: Key) -> str:
        if key not in self._buffers:
            buffer = self._context.table.get(key[0])
            self._buffers[key] = self._context.temporary(
                "adjoint", self._dtype(key), buffer.rank if buffer else 0
            )
        return self._buffers[key]

    def _whole(self, key: Key) -> Box:
        shape = self._context.shape(key[0]) if key[0] in self._context.table else ()
        return tuple((build.ZERO, self.recall(size)) for size in shape)

    @contextmanager
    def collected(self) -> Iterator[list[Stmt]]:
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    # Reading and changing

    def read(self, key: Key, axes: Sequence[Axis], indices: Sequence[Expr]) -> Expr | None:
        """The value at each point, until the next change; None for zero."""
        if self.is_zero(key):
            return None
        found = image(axes, indices)
        changes = [c for c in self.state[key].changes if not (found and _are_apart(c.box, found.box))]
        # An edge and an interior would each carry the other's terms, and tie their rows together.
        if found is None or any(_edges(change.box) != _edges(found.box) for change in changes):
            self.flush(key)
            return self._element(key, indices)
        stored = self._element(key, indices) if self.state[key].is_stored else None
        return _changed(stored, changes, found.box, indices)

    def add(self, key: Key, found: Image, value: Expr, is_inside: bool) -> None:
        """Add a value, which must never change, at the elements that points name."""
        self._change(key, _Change(found.box, substitute(value, found.point), is_inside))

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
        if mask is not build.TRUE or (found := image(axes, indices)) is None:
            self.flush(key)
            self.out.append(stage(axes, self._element(key, indices), zero(self._dtype(key)), self.loc, mask))
            return
        adjoint = self.state[key]
        is_all = key[0] not in self._ahead and _contains(found.box, self._whole(key))
        left = () if is_all else tuple(c for c in adjoint.changes if not _contains(found.box, c.box))
        self.state[key] = adjoint = replace(adjoint, is_stored=adjoint.is_stored and not is_all, changes=left)
        if adjoint.is_stored or not all(_are_apart(change.box, found.box) for change in left):
            self._change(key, _Change(found.box, None))

    def _change(self, key: Key, change: _Change) -> None:
        adjoint = self.state.get(key, _Adjoint())
        self.state[key] = replace(adjoint, changes=(*adjoint.changes, change))
        if len(adjoint.changes) >= _MOST_TERMS:
            self.flush(key)

    def forget(self, names: Iterable[str]) -> None:
        """Before this point nothing can read what these hold."""
        for key in self.keys(names):
            self.state.pop(key, None)

    def drop(self, key: Key) -> None:
        """Clear all of it."""
        if key in self.state:
            self.state[key] = _Adjoint(self.state[key].has_memory)

    def settle(self, names: Iterable[str]) -> None:
        """Leave a branch or a loop, ahead of which these are zero. The memory it gave them is its own."""
        for key in self.keys(names):
            if key[0] in self._ahead and key in self.state:
                if self.state[key].is_stored:
                    self.flush(key)
                else:
                    self.drop(key)
            elif key in self.state:
                del self.state[key]

    def swap_back(self, stmt: Rebind, active: frozenset[str]) -> None:
        pairs = [pair for pair in zip(stmt.sources, stmt.targets, strict=True) if not active.isdisjoint(pair)]
        new, old = (self.keys(pair[side] for pair in pairs) for side in (0, 1))
        moved = [self.state.pop(key, _Adjoint()) for key in old]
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
        for key in self.keys(own):
            if key in self.state and self.state[key].is_stored:
                self.flush(key)
        self.forget(own)
        for name in own:
            del self._ahead[name]

    def flush(self, key: Key) -> None:
        """Put the whole adjoint in its memory."""
        context, adjoint = self._context, self.state.get(key, _Adjoint())
        changes, dtype = list(adjoint.changes), self._dtype(key)
        if not adjoint.is_stored:
            whole, first = self._whole(key), []
            while changes and key[0] not in self._ahead and _edges(changes[0].box) == _edges(whole):
                first.append(changes.pop(0))
            value = _changed(None, first, whole, context.element(self._buffer(key)).args) or zero(dtype)
            statements = filled(context, self._buffer(key), [stop for _, stop in whole], value, self.loc)
            self._ahead.get(key[0], self.out).extend(
                statements[adjoint.has_memory and key[0] not in self._ahead :]
            )
        while changes:
            run, hull = [changes.pop(0)], None
            while changes and (wider := _hull(hull or run[0].box, changes[0].box)):
                run, hull = [*run, changes.pop(0)], wider
            self._apply(key, run, hull or run[0].box)
        self.state[key] = _Adjoint(True, True)

    def _apply(self, key: Key, changes: list[_Change], hull: Box) -> None:
        axes, indices, box = [], [], list(hull)
        for dim, (start, stop) in enumerate(hull):
            if not all(change.is_inside and change.box[dim] == hull[dim] for change in changes):
                start, stop = build.maximum(start, 0), build.minimum(stop, self._whole(key)[dim][1])
            if difference(stop, start) == 1:
                indices.append(start)
            else:
                axes.append(Axis(axis_name(dim), start, stop))
                indices.append(axes[-1].var)
        element = self._element(key, indices)
        value = _changed(element, changes, tuple(box), indices) or zero(element.dtype)
        self.out.append(stage(axes, element, value, self.loc))


def _changed(
    value: Expr | None, changes: Iterable[_Change], box: Box, indices: Sequence[Expr]
) -> Expr | None:
    """What the changes make of a value at an element that is known to lie in `box`."""
    place = {_at(dim).value: index for dim, index in enumerate(indices)}
    for change in changes:
        tests = []
        for index, (start, stop), (low, high) in zip(indices, change.box, box, strict=True):
            tests += [] if at_most(start, low) else [build.compare("ge", index, start)]
            tests += [] if at_most(high, stop) else [build.compare("lt", index, stop)]
        is_hit = build.all_of(tests)
        if change.term is not None and is_hit is not build.FALSE:
            term = substitute(change.term, place)
            is_negative = term.op == "neg" and value is not None
            term = build.select(is_hit, term.args[0] if is_negative else term, zero(term.dtype))
            value = total((value, -term if is_negative else term))
        elif change.term is None and value is not None:
            value = None if is_hit is build.TRUE else build.select(is_hit, zero(value.dtype), value)
    return value


def _edges(box: Box) -> list[bool]:
    return [(length := difference(stop, start)) is not None and length <= _EDGE for start, stop in box]


def _are_apart(a: Box, b: Box) -> bool:
    return any(at_most(x[1], y[0]) or at_most(y[1], x[0]) for x, y in zip(a, b, strict=True))


def _contains(outer: Box, inner: Box) -> bool:
    return all(at_most(x[0], y[0]) and at_most(y[1], x[1]) for x, y in zip(outer, inner, strict=True))


def _hull(a: Box, b: Box) -> Box | None:
    """The box around two, if it is hardly larger than either."""
    hull = []
    for mine, theirs, is_edge in zip(a, b, _edges(a), strict=True):
        gaps = [difference(x, y) for x, y in zip(mine, theirs, strict=True)]
        if any(gap is None or abs(gap) > MOST_REACH * (not is_edge) for gap in gaps):
            return None
        hull.append((build.minimum(mine[0], theirs[0]), build.maximum(mine[1], theirs[1])))
    return tuple(hull)
