"""Where the rows of arrays adjoin in memory, short ones run as one, and reshaped ones need no division."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from isotach.analysis.dependence import position
from isotach.analysis.stages import Access, Overlaps, Stage
from isotach.ir import Expr, For, Parallel, Store, build, visit, walk
from isotach.ir.types import INDEX, UNSIGNED
from isotach.schedule.lowering.memory import Memory

_SHORT_ROW = 32


def joined(loop: For, memory: Mapping[str, Memory], overlaps: Overlaps) -> For:
    """A loop over short rows becomes one row as long as them all, if its arrays allow that."""
    row = loop.body[0] if len(loop.body) == 1 and not loop.backward else None
    if not isinstance(row, Parallel) or len(row.axes) != 1:
        return loop
    (along,), down, stage = row.axes, loop.axis, Stage(row.axes, row.body, (), None, overlaps)
    names, length = (down.name, along.name), along.stop - along.start
    bounds = (*stage.bounds, down.start, down.stop)
    if (
        stage.has_loops
        or stage.can_fail
        or any(bound.reads_memory or down.name in bound.free for bound in bounds)
    ):
        return loop
    values = (s.value if isinstance(s, Store) else e for s in stage.statements for e in visit.own_exprs(s))
    if any(node.op == "var" and node.value in names for node in walk(values, lambda node: node.op == "load")):
        return loop
    conditions = [build.op("gt", length, build.ZERO), build.op("lt", length, build.const(_SHORT_ROW))]
    for access in dict.fromkeys(stage.accesses):
        if any(write.buffer == access.buffer and write != access for write in stage.writes):
            return loop
        indices = access.indices or ()
        moving = [
            dim
            for dim, index in enumerate(indices)
            if not index.free.isdisjoint((*names, *stage.local_names))
        ]
        if not moving and access not in stage.writes:
            continue
        outer, inner = (position(access, name, stage.local_names.union(names)) for name in names)
        place = memory[access.buffer]
        if (
            not (outer and inner and len(moving) == 2 and outer.track.scale == inner.track.scale == 1)
            or place.localise
        ):
            return loop
        conditions.append(
            build.op("eq", place.strides[outer.track.dim], place.strides[inner.track.dim] * length)
        )
    adjoin = build.all_of(dict.fromkeys(conditions))
    once = down._replace(stop=build.blend(adjoin, build.minimum(down.start + 1, down.stop), down.stop))
    whole = along._replace(
        stop=build.blend(adjoin, along.start + length * (down.stop - down.start), along.stop)
    )
    return replace(loop, axis=once, body=(replace(row, axes=(whole,)),))


def flattened(row: Stage, memory: Mapping[str, Memory]) -> tuple[Expr, Parallel] | None:
    """A condition on strides and, if that holds, the same row with indices that run past their dimensions."""
    if not any(node.op == "mod" and node.dtype in UNSIGNED for node in row.nodes):
        return None
    written = {write.buffer for write in row.writes}
    conditions: dict[Expr, None] = {}
    moved: dict[Access, Expr] = {}
    for access in dict.fromkeys(row.stores + row.reads):
        place = memory[access.buffer]
        # What is known about two accesses to one buffer rests on their indices being in bounds.
        others = (other for other in row.accesses if other.buffer == access.buffer and other != access)
        if place.localise or (access.buffer in written and any(others)):
            continue
        indices = list(access.indices or ())
        for dim in range(1, len(indices)):
            if split := _undivided(indices[dim - 1], indices[dim], row.local_names):
                indices[dim - 1], (indices[dim], length) = build.ZERO, split
                conditions[build.op("eq", place.strides[dim - 1], place.strides[dim] * length)] = None
                moved[access] = build.load(access.buffer, place.dtype, indices)
    if not moved or (adjoin := build.all_of(conditions)) is build.FALSE:
        return None
    return adjoin, Parallel(row.axes, visit.redirect(row.body, moved))


def _undivided(outer: Expr, inner: Expr, varying: Set[str]) -> tuple[Expr, Expr] | None:
    """The dividend and the divisor, if the indices are a quotient and its remainder."""
    if outer.op != "cast" or inner.op != "cast" or inner.reads_memory or inner.can_fail:
        return None
    (quotient,), (remainder,) = outer.args, inner.args
    if (quotient.op, remainder.op) != ("floordiv", "mod") or quotient.args != remainder.args:
        return None
    if quotient.dtype not in UNSIGNED or not quotient.args[1].free.isdisjoint(varying):
        return None
    dividend, divisor = quotient.args
    # An index that is in bounds loses nothing on its way through 64 unsigned bits.
    is_plain = dividend.op == "cast" and dividend.dtype == "uint64" and dividend.args[0].dtype == INDEX
    return dividend.args[0] if is_plain else build.index(dividend), build.index(divisor)
