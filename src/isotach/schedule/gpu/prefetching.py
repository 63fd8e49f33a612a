"""A sweep asks for its inputs some levels ahead, since few threads cannot hide the memory's latency."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from isotach.analysis.footprints import always_evaluated
from isotach.ir import Assign, Block, Expr, For, If, Stmt, Store, build, substitute, visit
from isotach.ir.affine import at_most
from isotach.schedule.gpu.functions import Prefetch

_LEVELS_AHEAD = 6
# A loop with more inputs has enough loads under way.
_MOST_STREAMS = 8


def prefetching(block: Block, written: Collection[str]) -> Iterator[Stmt]:
    for stmt in block:
        inside = visit.statements(stmt.body) if isinstance(stmt, For) else ()
        if isinstance(stmt, For) and all(isinstance(inner, Assign | Store | If) for inner in inside):
            yield For(stmt.axis, (*_requests(stmt, written), *stmt.body), stmt.backward, loc=stmt.loc)
        else:
            yield visit.map_blocks(stmt, lambda inner: prefetching(inner, written))


def _requests(loop: For, written: Collection[str]) -> Iterator[Stmt]:
    """Each is for an element that a later iteration is sure to load."""
    axis, varying = loop.axis, visit.assigned(loop.body).keys()
    streams: dict[Expr, dict[str, Expr]] = {}

    def is_known(*values: Expr) -> bool:
        return not any(v.reads_memory or v.can_fail or not v.free.isdisjoint(varying) for v in values)

    def gather(block: Block, guard: Expr) -> None:
        for stmt in block:
            if isinstance(stmt, If) and is_known(stmt.condition):
                gather(stmt.then, build.op("and", guard, stmt.condition))
            for node in always_evaluated(stmt.value) if isinstance(stmt, Assign | Store) else ():
                is_input = node.op == "load" and node.value not in written
                if is_input and axis.name in node.free and is_known(*node.args):
                    streams.setdefault(guard, {}).setdefault(node.value, node)

    if not is_known(axis.start, axis.stop) or at_most(axis.stop, axis.start + _LEVELS_AHEAD):
        return
    gather(
        loop.body,
        build.op("ge", axis.var, axis.start) if loop.backward else build.op("lt", axis.var, axis.stop),
    )
    if len({name for loads in streams.values() for name in loads}) > _MOST_STREAMS:
        return
    ahead = {axis.name: axis.var + (-_LEVELS_AHEAD if loop.backward else _LEVELS_AHEAD)}
    for guard, loads in streams.items():
        yield If(
            substitute(guard, ahead), tuple(Prefetch(substitute(load, ahead)) for load in loads.values())
        )
