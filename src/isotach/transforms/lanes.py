"""Put the code of a nest's points into the forms that vectors run best."""

from __future__ import annotations

from dataclasses import replace

from isotach.analysis.cost import THIN
from isotach.analysis.footprints import span
from isotach.analysis.ranges import may_bound_an_index
from isotach.analysis.stages import Stage, is_regular
from isotach.ir import (
    Expr,
    If,
    Parallel,
    Rewriter,
    Stmt,
    build,
    visit,
    walk,
)
from isotach.ir.affine import at_most
from isotach.ir.types import BOOL, INDEX


def for_vectors(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Parallel):
        return _with_eager_branches(_with_wrapping(stmt))
    return visit.map_blocks(stmt, lambda body: map(for_vectors, body)) if is_regular(stmt) else stmt


def _with_wrapping(stmt: Parallel) -> Stmt:
    """Say where an index such as `(i + 1) % n` wraps around, so that the rest of a row needs no division."""
    stage, axes = Stage(stmt.axes, stmt.body, (), None, {}), {axis.name: axis for axis in stmt.axes}

    def rule(node: Expr) -> Expr:
        if node.op != "mod" or node.dtype != INDEX or node.reads_memory or node.can_fail:
            return node
        index, length = node.args
        found = span(index, axes, stage.local_names)
        if not found or index.free.isdisjoint(axes) or length.free & stage.local_names:
            return node
        if at_most(build.ZERO, found.first) and at_most(found.last, length + THIN):
            return build.blend(build.op("lt", length - 1, index), node, index)
        if at_most(found.last + 1, length) and at_most(build.const(-THIN), found.first):
            return build.blend(build.op("lt", index, build.ZERO), node, index)
        return node

    return visit.map_exprs(stmt, Rewriter(rule))


def _with_eager_branches(stmt: Stmt) -> Stmt:
    """Vectors can then take both of two cheap sides, without masks or tests."""
    stmt = visit.map_blocks(stmt, lambda body: map(_with_eager_branches, body))
    if not isinstance(stmt, If) or may_bound_an_index(stmt.condition) or visit.can_fail((stmt,)):
        return stmt
    has_flags = any(node.op in ("var", "load") and node.dtype == BOOL for node in walk((stmt.condition,)))
    indices = (index for load in visit.loads(visit.nodes((stmt,))) for index in load.args)
    names = visit.assigned((stmt,))
    is_direct = not any(index.reads_memory or not index.free.isdisjoint(names) for index in indices)
    return replace(stmt, eager=True) if is_direct and not has_flags else stmt
