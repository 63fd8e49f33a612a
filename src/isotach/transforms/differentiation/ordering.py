"""Updates of edges cut kernels where they stand, so they are gathered into as few places as they can be."""

from __future__ import annotations

from isotach.analysis.cost import THIN
from isotach.ir import Allocate, Assign, Block, Kernel, Parallel, Stmt, visit
from isotach.ir.affine import difference
from isotach.transforms.differentiation.dataflow import memory_of, reads, writes


def edges_together(block: Block) -> Block:
    out: list[Stmt] = []
    run: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Parallel | Allocate | Assign) and not _can_fail(stmt):
            run.append(stmt)
        else:
            out += (
                *_ordered(run),
                stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, edges_together),
            )
            run = []
    return (*out, *_ordered(run))


def _can_fail(stmt: Stmt) -> bool:
    return any(expr.can_fail for inner in visit.statements((stmt,)) for expr in visit.own_exprs(inner))


def _rank(stmt: Stmt) -> int:
    lengths = [difference(axis.stop, axis.start) for axis in stmt.axes] if isinstance(stmt, Parallel) else []
    return sum(length is None or length > THIN for length in lengths)


def _ordered(run: list[Stmt]) -> list[Stmt]:
    """Each narrow statement joins the earliest group of such that comes after all that it depends on."""
    ranks = list(map(_rank, run))
    widest = max(ranks, default=0)
    # Narrow statements, then the wide ones that follow them.
    groups: list[tuple[list[Stmt], list[Stmt]]] = [([], [])]
    # For each name, the first group whose narrow statements may read it, and may write it.
    may_read: dict[str, int] = {}
    may_write: dict[str, int] = {}
    for stmt, rank in zip(run, ranks, strict=True):
        read = reads(stmt)
        written = {*writes((stmt,)), *([memory_of(stmt.buffer)] if isinstance(stmt, Allocate) else ())}
        if rank == widest:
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
