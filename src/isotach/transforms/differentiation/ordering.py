"""Updates of edges cut kernels where they stand, so they are gathered into as few places as they can be."""

from __future__ import annotations

from isotach.analysis.cost import is_thin
from isotach.ir import Accumulate, Allocate, Assign, Block, For, If, Kernel, Parallel, Stmt, Store, visit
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


def _width(stmt: Stmt) -> tuple[int, int]:
    """The most axes that lie around any of its points, and how many of those are long."""
    axes = stmt.axes if isinstance(stmt, Parallel) else (stmt.axis,) if isinstance(stmt, For) else ()
    count, long = max((_width(inner) for block in visit.blocks(stmt) for inner in block), default=(0, 0))
    return count + len(axes), long + sum(not is_thin(axis) for axis in axes)


def _ordered(run: list[Stmt]) -> list[Stmt]:
    """Each narrow statement joins the earliest group of such that comes after all that it depends on."""
    widths = list(map(_width, run))
    widest = max(widths, default=None)
    # Narrow statements, then the wide ones that follow them.
    groups: list[tuple[list[Stmt], list[Stmt]]] = [([], [])]
    # For each name, the first group whose narrow statements may read it, and may write it.
    may_read: dict[str, int] = {}
    may_write: dict[str, int] = {}
    for stmt, width in zip(run, widths, strict=True):
        inside = list(visit.statements((stmt,)))
        read = set().union(*map(reads, inside))
        written = {*writes((stmt,)), *(memory_of(s.buffer) for s in inside if isinstance(s, Allocate))}
        if width == widest or isinstance(stmt, For | If):
            groups[-1][1].append(stmt)
            place = len(groups)
        else:
            place = max([0, *(may_read.get(n, 0) for n in read), *(may_write.get(n, 0) for n in written)])
            if place == len(groups):
                groups.append(([], []))
            groups[place][0].append(stmt)
        may_read.update(dict.fromkeys(written, place))
        may_write.update({name: max(place, may_write.get(name, 0)) for name in (*read, *written)})
    return [stmt for narrow, wide in groups for stmt in (*narrow, *wide)]
