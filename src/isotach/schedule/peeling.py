"""Peel the ends off rows whose indices wrap around, so that the rest loads whole vectors."""

from __future__ import annotations

from collections.abc import Iterator

from isotach.ir import (
    Assign,
    Axis,
    Block,
    Expr,
    For,
    Parallel,
    Rewriter,
    Stmt,
    build,
    substitution,
    visit,
    walk,
)
from isotach.ir.affine import affine
from isotach.ir.types import INDEX


def peel_rows(block: Block) -> Block:
    """An index `blend(a < b, rare, usual)`, as `np.roll` makes it, is `usual` in the middle of its row."""
    return tuple(part for stmt in block for part in _peeled(stmt))


def _peeled(stmt: Stmt) -> Iterator[Stmt]:
    if not isinstance(stmt, Parallel):
        yield visit.map_blocks(stmt, peel_rows)
        return
    indices = [index for node in visit.nodes(stmt.body) if node.op == "load" for index in node.args]
    if len(stmt.axes) != 1 or not any(node.op == "blend" for node in walk(indices)):
        yield stmt
        return
    (axis,) = stmt.axes
    inside = list(visit.statements(stmt.body))
    local = {s.name for s in inside if isinstance(s, Assign)} | {
        s.axis.name for s in inside if isinstance(s, For)
    }
    local |= {node.value.var for node in visit.nodes(stmt.body) if node.op == "reduce"}
    low, high = axis.start, axis.stop

    def usual(node: Expr) -> Expr:
        nonlocal low, high
        if (
            node.op != "blend"
            or node.dtype != INDEX
            or node.args[0].op != "lt"
            or axis.name not in node.args[2].free
        ):
            return node
        left, right = node.args[0].args
        if left.dtype != INDEX or node.reads_memory or axis.name in (node.args[1] - node.args[2]).free:
            return node
        margin = left - right
        factor = affine(margin).terms.get(axis.var, 0)
        rest = margin - axis.var * factor
        if abs(factor) != 1 or not rest.free.isdisjoint({axis.name, *local}):
            return node
        low, high = (build.maximum(low, -rest), high) if factor > 0 else (low, build.minimum(high, rest + 1))
        return node.args[2]

    settle = Rewriter(usual, keep=lambda node: axis.name not in node.free)
    middle = tuple(visit.map_exprs(inner, settle) for inner in stmt.body)
    if (low, high) == (axis.start, axis.stop) or any(b.reads_memory or b.can_fail for b in (low, high)):
        yield stmt
        return
    low = build.minimum(low, axis.stop)
    skipped = build.maximum(high, low) - low
    # One loop serves both ends, which halves the code.
    ends = Axis(f"{axis.name}.end", axis.start, axis.stop - skipped)
    place = substitution(
        {axis.name: build.blend(build.op("ge", ends.var, low), ends.var + skipped, ends.var)}
    )
    yield Parallel((Axis(axis.name, low, high),), middle, loc=stmt.loc)
    yield For(ends, tuple(visit.map_exprs(inner, place) for inner in stmt.body), loc=stmt.loc)
