"""Peel the ends off rows whose indices wrap around or are tested, so that the rest loads whole vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from isotach.analysis.cost import THIN, wrapping_axes
from isotach.analysis.ranges import conjuncts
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
)
from isotach.ir.affine import affine, at_most
from isotach.ir.types import INDEX


def peel_rows(block: Block) -> Block:
    return tuple(part for stmt in block for part in _peeled(stmt))


def _bound(test: Expr, axis: Axis, local: set[str]) -> tuple[bool, Expr] | None:
    """For a test of the position: whether it holds from some point on, or else before it; and that point."""
    if test.op not in ("lt", "ge") or test.args[0].dtype != INDEX or test.reads_memory or test.can_fail:
        return None
    margin = test.args[0] - test.args[1]
    factor = affine(margin).terms.get(axis.var, 0)
    rest = margin - axis.var * factor
    if abs(factor) != 1 or not rest.free.isdisjoint({axis.name, *local}):
        return None
    return (factor > 0) == (test.op == "ge"), -rest if factor > 0 else rest + 1


def _peeled(stmt: Stmt) -> Iterator[Stmt]:
    if not isinstance(stmt, Parallel):
        yield visit.map_blocks(stmt, peel_rows)
        return
    nodes = visit.nodes(stmt.body) if len(stmt.axes) == 1 else []
    wraps = bool(wrapping_axes(nodes))
    guards = [node.args[0] for node in nodes if node.op == "select" and not node.args[0].reads_memory]
    if not (wraps or guards):
        yield stmt
        return
    (axis,) = stmt.axes
    inside = list(visit.statements(stmt.body))
    local = {s.name for s in inside if isinstance(s, Assign)} | {
        s.axis.name for s in inside if isinstance(s, For)
    }
    local |= {node.value.var for node in nodes if node.op == "reduce"}
    low, high = axis.start, axis.stop
    # The tests that change only within a few points of either end, as in the gathers of an adjoint, and their
    # outcomes in the middle.
    tests: dict[Expr, bool] = {}
    for test in (test for guard in guards for test in conjuncts(guard)):
        if found := _bound(test, axis, local):
            is_lower, point = found
            if at_most(point - THIN, axis.start):
                tests[test], low = is_lower, build.maximum(low, point)
            elif at_most(axis.stop, point + THIN):
                tests[test], high = not is_lower, build.minimum(high, point)
    inner_part = low, high

    def usual(node: Expr) -> Expr:
        """An index `blend(a < b, rare, usual)`, as `np.roll` makes it, is `usual` in the middle."""
        nonlocal low, high
        if node in tests:
            return build.TRUE if tests[node] else build.FALSE
        if not (wraps and node.op == "blend" and node.dtype == INDEX and node.args[0].op == "lt"):
            return node
        test, rare, often = node.args
        is_shifted = (
            axis.name in often.free
            and (rare.op == "mod" or axis.name not in (rare - often).free)
            and not node.reads_memory
        )
        if not (is_shifted and (found := _bound(test, axis, local))):
            return node
        low, high = (low, build.minimum(high, found[1])) if found[0] else (build.maximum(low, found[1]), high)
        return often

    def at_ends(node: Expr) -> Expr:
        fails = node.op == "select" and (low, high) == inner_part and all(tests.values())
        fails = fails and tests.keys() <= set(conjuncts(node.args[0]))
        return node.args[2] if fails else node

    def rewritten(rule: Callable[[Expr], Expr]) -> Block:
        rewrite = Rewriter(rule, keep=lambda node: axis.name not in node.free)
        return tuple(visit.map_exprs(inner, rewrite) for inner in stmt.body)

    middle = rewritten(usual)
    if (low, high) == (axis.start, axis.stop) or any(b.reads_memory or b.can_fail for b in (low, high)):
        yield stmt
        return
    outer = rewritten(at_ends)
    low = build.minimum(low, axis.stop)
    skipped = build.maximum(high, low) - low
    # One loop serves both ends, which halves the code.
    ends = Axis(f"{axis.name}.end", axis.start, axis.stop - skipped)
    place = substitution(
        {axis.name: build.blend(build.op("ge", ends.var, low), ends.var + skipped, ends.var)}
    )
    yield Parallel((Axis(axis.name, low, high),), middle, loc=stmt.loc)
    yield For(ends, tuple(visit.map_exprs(inner, place) for inner in outer), loc=stmt.loc)
