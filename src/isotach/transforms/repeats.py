"""Let each point take many passes of a time loop at once, where it needs nothing from its neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from isotach.analysis.cost import cost
from isotach.analysis.dependence import halos
from isotach.analysis.stages import Stage, find_overlaps, is_regular, to_block, to_stages
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Expr,
    For,
    If,
    Kernel,
    Names,
    Program,
    Stmt,
    build,
    visit,
    walk,
)
from isotach.ir.affine import difference
from isotach.transforms.layouts import axis_order
from isotach.transforms.loop_outlining import mentions

# The plan keeps a loop over bunches of passes, so that it can still be interrupted. A bunch has at most this
# many, and this much work in vector additions: a few tenths of a second.
_MOST_PASSES = 32
_MOST_WORK = 1e9
# In a shorter row, each pass would wait for the one before.
_SHORTEST_ROW = 32


def bunch_time_steps(program: Program) -> Program:
    table, names = program.buffer_table(), Names("bunch.")

    def bunched(loop: For) -> If | None:
        *allocations, kernel = loop.body
        if not (isinstance(kernel, Kernel) and all(map(is_regular, kernel.body)) and has_steady_bounds(loop)):
            return None
        stages = to_stages(kernel.body, find_overlaps(kernel.body, table))
        fresh = [stmt.buffer for stmt in allocations if isinstance(stmt, Allocate)]
        if not all(_is_same_each_pass(stmt, loop) for stmt in allocations) or not _keep_to_their_points(
            stages, loop
        ):
            return None
        lengths = {axis.name: axis.stop - axis.start for axis in stages[-1].axes}
        size = _bunch_size(stages, lengths.values())
        if any(node.op == "size" and node.value[0] in fresh for node in walk((size,))):
            return None
        bunches, passes = in_bunches(loop.axis, size, names.fresh("number"))
        swept = replace(kernel, body=(For(passes, kernel.body, loc=loop.loc),))
        is_long = build.compare("ge", lengths[axis_order(stages, table)[-1]], _SHORTEST_ROW)
        # Each version needs temporaries of its own, or neither kernel could keep them to itself.
        own, everywhere = mentions((loop,)), mentions(program.body)
        twins = {name: names.fresh("value") for name in fresh if own[name] == everywhere[name]}
        table.update({twin: replace(table[name], name=twin) for name, twin in twins.items()})
        plain = visit.rename_buffers((loop,), twins)
        return If(is_long, (For(bunches, (*allocations, swept), loc=loop.loc),), plain, loc=loop.loc)

    def block(body: Block) -> Iterator[Stmt]:
        for stmt in body:
            found = bunched(stmt) if isinstance(stmt, For) and stmt.body else None
            yield found or (stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, block))

    body = tuple(block(program.body))
    return replace(program, buffers=tuple(table.values()), body=body)


def _bunch_size(stages: Sequence[Stage], lengths: Iterable[Expr]) -> Expr:
    passes = build.const(_MOST_WORK / (1 + sum(cost(stage.nodes) for stage in stages)))
    for length in lengths:
        passes = build.op("floordiv", passes, build.maximum(length, 1))
    return build.maximum(build.minimum(passes, _MOST_PASSES), 1)


def repeats(stages: Sequence[Stage]) -> bool:
    """Whether a sweep does all its passes on the same elements."""
    moving = {name for stage in stages for access in stage.accesses for name in _index_names(access.indices)}
    return any(sweep.axis.name not in moving for stage in stages for sweep in stage.sweeps)


def _index_names(indices: tuple[Expr, ...] | None) -> frozenset[str]:
    return frozenset().union(*(index.free for index in indices or ()))


def has_steady_bounds(loop: For) -> bool:
    """Whether it runs forward, between bounds that would be the same if they were evaluated again."""
    inside, bounds = list(visit.statements(loop.body)), walk(visit.own_exprs(loop))
    changed = {stmt.buffer for stmt in inside if isinstance(stmt, Allocate)}
    changed |= {stmt.name for stmt in inside if isinstance(stmt, Assign)}
    return not loop.backward and not any(
        node.op in ("load", "checked")
        or (node.op == "var" and node.value in changed)
        or (node.op == "size" and node.value[0] in changed)
        for node in bounds
    )


def _is_same_each_pass(stmt: Stmt, loop: For) -> bool:
    return isinstance(stmt, Allocate) and not any(
        length.reads_memory or length.can_fail or loop.axis.name in length.free for length in stmt.shape
    )


def _keep_to_their_points(stages: Sequence[Stage], loop: For) -> bool:
    if not stages or not stages[0].axes or any(s.sweeps or s.can_fail or s.has_loops for s in stages):
        return False
    if any(loop.axis.name in bound.free for stage in stages for bound in stage.bounds) or any(
        loop.axis.name in _index_names(access.indices) for stage in stages for access in stage.accesses
    ):
        return False
    lengths = (difference(axis.stop, axis.start) for axis in stages[0].axes)
    if any(length is not None and length < _SHORTEST_ROW for length in lengths):
        return False
    swept = to_stages([For(loop.axis, to_block(stages))], stages[0].overlaps)
    return all(halos(swept, name, ()) for name in dict.fromkeys(a.name for s in stages for a in s.axes))


def in_bunches(axis: Axis, size: Expr | int, name: str) -> tuple[Axis, Axis]:
    """An axis of that name over bunches of passes, and the axis cut down to one bunch."""
    _, start, stop = axis
    count = build.op("floordiv", stop - start - 1, build.index(size)) + 1
    bunches = Axis(name, build.ZERO, build.blend(build.op("lt", start, stop), count, build.ZERO))
    first = start + bunches.var * size
    return bunches, Axis(axis.name, first, first + build.minimum(stop - first, size))
