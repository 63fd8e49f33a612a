"""Sweeps whose adjoints are gathers too: each level reads what the level before has left for it."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from isotach.analysis.stages import Stage, Sweep
from isotach.ir import Axis, Expr, For, Parallel, Stmt, substitute, visit
from isotach.ir.affine import affine, difference
from isotach.transforms.differentiation.adjoints import Adjoint, Adjoints, Key, Levels
from isotach.transforms.differentiation.changes import Change, at, changed, image
from isotach.transforms.differentiation.dataflow import is_steady
from isotach.transforms.differentiation.emission import stage, zero


class Course(NamedTuple):
    """How a sweep goes through a buffer."""

    dim: int
    # The index at which it stores, if it does.
    stored: Expr | None
    # The points and the indices of the loads of what earlier levels have stored.
    carried: list[tuple[tuple[Axis, ...], tuple[Expr, ...]]]


def courses(loop: For, changing: Container[str]) -> dict[str, Course] | None:
    """For the buffers in which each point and level has an element of its own. None for an irregular loop."""
    nests = [stmt for stmt in loop.body if isinstance(stmt, Parallel)]
    stages = [
        Stage(nest.axes, nest.body, (Sweep(loop.axis, loop.backward, None),), None, {}) for nest in nests
    ]
    level = loop.axis.name
    if len(nests) < len(loop.body) or not all(is_steady(one, changing) for one in stages):
        return None
    if any(level in bound.free for nest in nests for bound in visit.own_exprs(nest)):
        return None
    dims: dict[str, set[int | None]] = {}
    stores: dict[str, set[Expr]] = {}
    for one in stages:
        for access in one.accesses:
            indices = access.indices or ()
            dim = next(
                (n for n, index in enumerate(indices) if affine(index).terms.get(loop.axis.var) == 1), None
            )
            found, inner = image(one.all_axes, indices), [axis.name for axis in one.inner_axes]
            is_plain = (
                found
                and len(found.point) == len(one.all_axes)
                and all(i.free.isdisjoint(inner) for i in indices)
            )
            dims.setdefault(access.buffer, set()).add(dim if is_plain and not inner else None)
            if access in one.stores:
                dims[access.buffer].add(dim if one.result(access.buffer) else None)
                stores.setdefault(access.buffer, set()).update(
                    indices[dim : dim + 1] if dim is not None else ()
                )
    plain = {}
    for name, (dim, *others) in dims.items():
        if dim is not None and not others and len(stores.get(name, ())) <= 1:
            plain[name] = Course(dim, next(iter(stores.get(name, ())), None), [])
    for one in stages:
        for name, read in one.reads:
            if name in plain and read and (stored := plain[name].stored):
                lag = difference(stored, read[plain[name].dim])
                if lag is None:
                    del plain[name]
                elif lag and (lag > 0) != loop.backward and (one.axes, read) not in plain[name].carried:
                    plain[name].carried.append((one.axes, read))
    return plain


@contextmanager
def by_levels(
    adjoints: Adjoints, loop: For, plain: dict[str, Course], ahead: list[Stmt], after: list[Stmt]
) -> Iterator[None]:
    """Around the adjoint of the loop's body. It may add statements `ahead` of the loop and `after` it."""
    adjoints.levels = Levels(loop.axis, frozenset(plain), ahead)
    rooms: list[tuple[Key, tuple[Axis, ...], tuple[Expr, ...], Expr]] = []
    for key in adjoints.keys(plain):
        for axes, indices in plain[key[0]].carried:
            rooms.append((key, axes, indices, adjoints.room(axes, adjoints.dtype(key))))
            found = image((*axes, loop.axis), indices)
            assert found is not None
            adjoints.add(key, found, rooms[-1][-1], is_inside=False)
    before = {key: adjoints.state.get(key, Adjoint()) for key in adjoints.keys(plain)}
    yield
    # Each level makes these changes.
    made = {
        key: [c for c in adjoints.state.get(key, start).changes if not any(c is old for old in start.changes)]
        for key, start in before.items()
    }
    for key, axes, indices, element in rooms:
        found = image(axes, indices)
        assert found is not None
        own = [change for change in made[key] if change.box == found.box]
        made[key] = [change for change in made[key] if change.box != found.box]
        value = changed(None, own, [found.box], indices)
        adjoints.out.append(stage(axes, element, value or zero(element.dtype), loop.loc))
    adjoints.levels, adjoints.out = None, after
    for key, changes in made.items():
        dim, stored, _ = plain[key[0]]
        adjoints.state[key] = before[key]
        # A level is done with before the levels that only read it come round.
        for change in sorted(
            changes, key=lambda change: stored is not None and difference(change.box[dim][0], stored) != 0
        ):
            adjoints.change(key, _for_all_levels(change, dim, loop.axis))


def _for_all_levels(change: Change, dim: int, axis: Axis) -> Change:
    offset = change.box[dim][0] - axis.var
    box, origins = list(change.box), list(change.origins)
    box[dim], origins[dim] = (axis.start + offset, axis.stop + offset), offset - affine(offset).constant
    term = change.term and substitute(change.term, {axis.name: at(dim) - offset})
    return change._replace(box=tuple(box), origins=tuple(origins), term=term)
