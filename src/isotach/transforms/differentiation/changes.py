"""What is added to a box of an adjoint or cleared from it, and the value that such changes leave."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from isotach.analysis.dependence import MOST_REACH
from isotach.ir import Axis, Expr, build, substitute
from isotach.ir.affine import affine, at_most, difference
from isotach.transforms.differentiation.emission import total, zero

# The start and the stop in each dimension.
Box: TypeAlias = tuple[tuple[Expr, Expr], ...]

# No longer than this, a dimension of a box is an edge or a component.
_EDGE = 8


def at(dim: int) -> Expr:
    """The index of the element that a term is for."""
    return build.var(f"%at.{dim}")


class Image(NamedTuple):
    """The box of elements that a box of points names, and the point that names the element `at`."""

    box: Box
    point: dict[str, Expr]
    # In each dimension that follows an axis, what lies between the two but for a constant.
    origins: tuple[Expr | None, ...]


def image(axes: Sequence[Axis], indices: Sequence[Expr]) -> Image | None:
    """None unless each index is fixed, or follows an axis of its own, forwards or backwards."""
    box, point, origins = [], {}, list[Expr | None]()
    for dim, index in enumerate(indices):
        moving = [axis for axis in axes if axis.name in index.free]
        if index.reads_memory or index.can_fail or len(moving) > 1:
            return None
        if not moving:
            box.append((index, index + 1))
            origins.append(None)
            continue
        name, start, stop = moving[0]
        sign = affine(index).terms.get(build.var(name), 0)
        offset = index - build.var(name) * sign
        if abs(sign) != 1 or name in offset.free or name in point:
            return None
        box.append((offset + start, offset + stop) if sign > 0 else (offset - stop + 1, offset - start + 1))
        origins.append(offset - affine(offset).constant if sign > 0 else None)
        point[name] = (at(dim) - offset) * sign
    return Image(tuple(box), point, tuple(origins))


class Change(NamedTuple):
    box: Box
    origins: tuple[Expr | None, ...]
    # What is added to the element `at`; None if the box is cleared.
    term: Expr | None
    # Whether the box is sure to lie inside the buffer unless it is empty, and whether it takes in all of it.
    is_inside: bool = True
    is_everywhere: bool = False


def changed(
    value: Expr | None, changes: Iterable[Change], boxes: Sequence[Box], indices: Sequence[Expr]
) -> Expr | None:
    """What the changes make of a value, at an element that lies in each of `boxes`. None is zero."""
    place = {at(dim).value: index for dim, index in enumerate(indices)}
    for change in changes:
        tests = []
        for dim, (start, stop) in enumerate(() if change.is_everywhere else change.box):
            for side, limits in enumerate(
                ([(start, b[dim][0]) for b in boxes], [(b[dim][1], stop) for b in boxes])
            ):
                if not any(at_most(*pair) for pair in limits):
                    tests.append(build.compare(("ge", "lt")[side], indices[dim], (start, stop)[side]))
        is_hit = build.all_of(tests)
        if change.term is not None and is_hit is not build.FALSE:
            term = substitute(change.term, place)
            is_negative = term.op == "neg" and value is not None
            term = build.select(is_hit, term.args[0] if is_negative else term, zero(term.dtype))
            value = total((value, -term if is_negative else term))
        elif change.term is None and value is not None:
            value = None if is_hit is build.TRUE else build.select(is_hit, zero(value.dtype), value)
    return value


def edges(box: Box, but: Container[int] = ()) -> list[bool]:
    lengths = (None if dim in but else difference(stop, start) for dim, (start, stop) in enumerate(box))
    return [length is not None and length <= _EDGE for length in lengths]


def are_apart(a: Box, b: Box) -> bool:
    return any(at_most(x[1], y[0]) or at_most(y[1], x[0]) for x, y in zip(a, b, strict=True))


def contains(outer: Box, inner: Box) -> bool:
    return all(at_most(x[0], y[0]) and at_most(y[1], x[1]) for x, y in zip(outer, inner, strict=True))


def are_near(a: Box, b: Box) -> bool:
    """Whether the box around both is hardly larger than either."""
    for mine, theirs, is_edge in zip(a, b, edges(a), strict=True):
        gaps = (difference(x, y) for x, y in zip(mine, theirs, strict=True))
        if any(gap is None or abs(gap) > MOST_REACH * (not is_edge) for gap in gaps):
            return False
    return True


def hull(boxes: Iterable[Box]) -> Box:
    return tuple(
        (reduce(build.minimum, dict.fromkeys(starts)), reduce(build.maximum, dict.fromkeys(stops)))
        for starts, stops in (zip(*spans, strict=True) for spans in zip(*boxes, strict=True))
    )
