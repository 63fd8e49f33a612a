"""Updates of edges cut kernels where they stand, so they are gathered into as few places as they can be."""

from __future__ import annotations

from itertools import pairwise

from isotach.analysis.cost import is_thin
from isotach.ir import (
    Accumulate,
    Allocate,
    Assign,
    Axis,
    Block,
    For,
    If,
    Kernel,
    Parallel,
    Stmt,
    Store,
    visit,
    walk,
)
from isotach.transforms.differentiation.dataflow import memory_of, reads, writes


def edges_together(block: Block) -> Block:
    out: list[Stmt] = []
    run: list[Stmt] = []
    for given in block:
        stmt = given if isinstance(given, Kernel | Parallel) else visit.map_blocks(given, edges_together)
        if all(map(_only_computes, visit.statements((stmt,)))):
            run.append(stmt)
        else:
            out += (*_ordered(run), stmt)
            run = []
    return (*out, *_ordered(run))


def _only_computes(stmt: Stmt) -> bool:
    is_plain = isinstance(stmt, Parallel | Allocate | Assign | Store | Accumulate | For | If)
    return is_plain and not any(expr.can_fail for expr in visit.own_exprs(stmt))


def _width(stmt: Stmt, counts_terms: bool = False) -> tuple[int, int]:
    """The most axes that lie around any of its points, and how many of those are long."""
    axes = stmt.axes if isinstance(stmt, Parallel) else (stmt.axis,) if isinstance(stmt, For) else ()
    if counts_terms and isinstance(stmt, Store):
        sums = [node for node in walk((stmt.value,)) if node.op == "reduce"][:1]
        axes = tuple(Axis(node.value.var, *node.args[:2]) for node in sums)
    count, long = max(
        (_width(inner, counts_terms) for block in visit.blocks(stmt) for inner in block), default=(0, 0)
    )
    return count + len(axes), long + sum(not is_thin(axis) for axis in axes)


def _ordered(run: list[Stmt]) -> list[Stmt]:
    """Each narrow statement joins the earliest group of such that comes after all that it depends on."""
    widest = max(map(_width, run), default=(0, 0))
    # Narrow statements, then the wide ones that follow them.
    groups: list[tuple[list[Stmt], list[Stmt]]] = [([], [])]
    # For each name, the first group whose narrow statements may read it, and may write it.
    may_read: dict[str, int] = {}
    may_write: dict[str, int] = {}
    for stmt in run:
        read, written = _uses([stmt])
        if _width(stmt, counts_terms=True) >= widest or isinstance(stmt, For | If):
            groups[-1][1].append(stmt)
            place = len(groups)
        else:
            place = max([0, *(may_read.get(n, 0) for n in read), *(may_write.get(n, 0) for n in written)])
            if place == len(groups):
                groups.append(([], []))
            groups[place][0].append(stmt)
        may_read.update(dict.fromkeys(written, place))
        may_write.update({name: max(place, may_write.get(name, 0)) for name in (*read, *written)})
    # A group that the wide statements after it can pass, as the last sums of a loss are, joins the next.
    groups.append(([], []))
    for (narrow, wide), (later, _) in pairwise(groups[1:]):
        (read, written), (wide_read, wide_written) = _uses(narrow), _uses(wide)
        if written.isdisjoint(wide_read | wide_written) and read.isdisjoint(wide_written):
            later[:0], narrow[:] = narrow, []
    return [stmt for narrow, wide in groups for stmt in (*narrow, *wide)]


def _uses(block: list[Stmt]) -> tuple[set[str], set[str]]:
    """The names that are read, and those that are written."""
    inside = list(visit.statements(block))
    made = (memory_of(stmt.buffer) for stmt in inside if isinstance(stmt, Allocate))
    return set().union(*map(reads, inside)), {*writes(block), *made}
