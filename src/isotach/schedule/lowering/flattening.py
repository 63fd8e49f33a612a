"""Where the rows of arrays adjoin in memory, short ones run as one, and reshaped ones need no division.

Where they do not, a reshaped row divides once for each row of its source.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import zip_longest

from isotach.analysis.cost import THIN
from isotach.analysis.dependence import position
from isotach.analysis.stages import Access, Overlaps, Stage
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Expr,
    For,
    Names,
    Parallel,
    Rewriter,
    Stmt,
    Store,
    While,
    build,
    substitution,
    visit,
    walk,
)
from isotach.ir.types import INDEX, UNSIGNED, integer_limits
from isotach.schedule.lowering.memory import Memory

_SHORT_ROW = 1024


def joined(block: Block, memory: Mapping[str, Memory], overlaps: Overlaps) -> Iterator[Stmt]:
    """Loops over short rows become one row as long as them all, as far as their arrays allow that."""
    for stmt in block:
        loops, inner = [], stmt
        while isinstance(inner, For) and len(inner.body) == 1 and not inner.backward:
            loops.append(inner)
            inner = inner.body[0]
        if not isinstance(inner, Parallel):
            yield visit.map_blocks(stmt, lambda body: joined(body, memory, overlaps))
        elif loops and len(inner.axes) == 1:
            yield _joined(loops, inner, memory, overlaps)
        else:
            yield stmt


def _joined(loops: Sequence[For], row: Parallel, memory: Mapping[str, Memory], overlaps: Overlaps) -> Stmt:
    (along,), stage = row.axes, Stage(row.axes, row.body, (), None, overlaps)
    axes, length, adjoin = [along], along.stop - along.start, build.TRUE
    # From the inside out, each loop that may then run only once.
    once: list[Axis] = []
    for down in (loop.axis for loop in reversed(loops)):
        axes.append(down)
        if (conditions := _adjoining(stage, axes, memory)) is None:
            break
        conditions += build.op("gt", length, build.ZERO), build.op("lt", length, build.const(_SHORT_ROW))
        adjoin = build.all_of(dict.fromkeys((adjoin, *conditions)))
        once.append(
            down._replace(stop=build.blend(adjoin, build.minimum(down.start + 1, down.stop), down.stop))
        )
        length = build.blend(adjoin, length * (down.stop - down.start), length)
    nest: Stmt = replace(row, axes=(along._replace(stop=along.start + length),)) if once else row
    for loop, axis in zip_longest(reversed(loops), once):
        nest = replace(loop, axis=axis or loop.axis, body=(nest,))
    return nest


def _adjoining(row: Stage, axes: Sequence[Axis], memory: Mapping[str, Memory]) -> list[Expr] | None:
    """When a step along the last of the axes leads just past all of the one before it, if it ever can."""
    names = [axis.name for axis in axes]
    bounds = [bound for axis in axes for bound in (axis.start, axis.stop)]
    if row.has_loops or row.can_fail or any(b.reads_memory or not b.free.isdisjoint(names) for b in bounds):
        return None
    values = (s.value if isinstance(s, Store) else e for s in row.statements for e in visit.own_exprs(s))
    if any(node.op == "var" and node.value in names for node in walk(values, lambda node: node.op == "load")):
        return None
    conditions, varying = [], row.local_names.union(names)
    for access in dict.fromkeys(row.accesses):
        if any(write.buffer == access.buffer and write != access for write in row.writes):
            return None
        moving = sum(not index.free.isdisjoint(varying) for index in access.indices or ())
        if not moving and access not in row.writes:
            continue
        if (localise := memory[access.buffer].localise) and access.indices:
            access = access._replace(indices=tuple(localise(access.indices)))
        places, strides = [position(access, name, varying) for name in names], memory[access.buffer].strides
        dims = [at.track.dim for at in places if at and at.track.scale == 1]
        if not moving == len(dims) == len(names):
            return None
        conditions.append(
            build.op("eq", strides[dims[-1]], strides[dims[-2]] * (axes[-2].stop - axes[-2].start))
        )
    return conditions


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
    if outer.op != "cast" or inner.op != "cast":
        return None
    (quotient,), (remainder,) = outer.args, inner.args
    if (quotient.op, remainder.op) != ("floordiv", "mod") or quotient.args != remainder.args:
        return None
    dividend, divisor = quotient.args
    if quotient.dtype not in UNSIGNED or divisor.reads_memory or divisor.can_fail or divisor.free & varying:
        return None
    # An index that is in bounds loses nothing on its way through 64 unsigned bits.
    is_plain = dividend.op == "cast" and dividend.dtype == "uint64" and dividend.args[0].dtype == INDEX
    return dividend.args[0] if is_plain else build.index(dividend), build.index(divisor)


def divisions(row: Stage) -> list[Expr]:
    """The remainders of the row's own position, by lengths that are worth a run of the row each."""
    (axis,) = row.axes
    found = []
    for node in row.nodes if not any(bound.reads_memory for bound in row.bounds) else ():
        if node.op == "mod" and node.dtype in UNSIGNED and not (node.reads_memory or node.can_fail):
            dividend, divisor = node.args
            if dividend.op != "cast" or dividend.args[0].dtype != INDEX or axis.name not in dividend.free:
                continue
            is_fixed = row.local_names.isdisjoint((dividend.args[0] - axis.var).free | divisor.free)
            if is_fixed and (divisor.op != "const" or divisor.value >= THIN):
                found.append(node)
    return found


def in_runs(row: Stage, remainders: Sequence[Expr], names: Names) -> tuple[Assign, While]:
    """The row as runs of points that share their quotients, so that only the first of each divides."""
    (axis,), (first, stop) = row.axes, (build.var(names.fresh("run")) for _ in range(2))
    at_first, known = substitution({axis.name: first}), dict[Expr, Expr]()
    head: list[Stmt] = []

    def held(value: Expr) -> Expr:
        head.append(Assign(name := names.fresh("run"), value))
        return build.var(name, value.dtype)

    more = build.cast(axis.stop - first - 1, "uint64")
    for node in remainders:
        dividend, divisor = map(at_first, node.args)
        known[build.op("floordiv", *node.args)] = held(build.op("floordiv", dividend, divisor))
        rest = held(build.op("mod", dividend, divisor))
        known[build.index(node)] = build.index(rest) + axis.var - first
        one, top = build.const(1, node.dtype), build.const(integer_limits(node.dtype)[1], node.dtype)
        # A run also ends where the dividend wraps around.
        for room in (build.op("max", divisor, one) - one - rest, top - dividend):
            more = build.op("min", more, build.cast(room, "uint64"))
    rewrite = Rewriter(lambda node: known.get(node, node), keep=lambda node: axis.name not in node.free)
    run = Parallel((Axis(axis.name, first, stop),), tuple(visit.map_exprs(s, rewrite) for s in row.body))
    body = (*head, Assign(stop.value, first + build.index(more) + 1), run, Assign(first.value, stop))
    return Assign(first.value, axis.start), While(build.op("lt", first, axis.stop), body)
