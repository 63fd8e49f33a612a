"""Unroll short loops over the components of arrays, so that their kernels can fuse with those around them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.ir import (
    Allocate,
    Block,
    Break,
    Continue,
    For,
    Kernel,
    Names,
    Parallel,
    Program,
    Stmt,
    substitution,
    visit,
)
from isotach.ir.affine import difference
from isotach.transforms.loop_outlining import may_outline
from isotach.transforms.parallelisation import mentions

_MOST_ITERATIONS = 4
_MOST_STATEMENTS = 2000


def _count(loop: For) -> int:
    """How many iterations it has, if it is worth unrolling; else 0."""
    start, stop = loop.axis.start, loop.axis.stop
    count = (difference(stop, start) or 0) if start.op == "const" else 0
    if not 0 < count <= _MOST_ITERATIONS:
        return 0
    inside = list(visit.statements(loop.body))
    is_wide = any(isinstance(stmt, Parallel) and len(stmt.axes) > 1 for stmt in inside)
    is_plain = not any(isinstance(stmt, Break | Continue) for stmt in inside)
    return count * (is_wide and is_plain and count * len(inside) <= _MOST_STATEMENTS and may_outline(loop))


def unroll_loops(program: Program) -> Program:
    if not any(isinstance(stmt, For) and _count(stmt) for stmt in visit.outer_statements(program.body)):
        return program
    table, names, everywhere = program.buffer_table(), Names("unrolled."), mentions(program.body)

    def copies(loop: For, count: int) -> Iterator[Stmt]:
        own = mentions(loop.body)
        fresh = [stmt.buffer for stmt in loop.body if isinstance(stmt, Allocate)]
        # What an iteration reads before it allocates is the last one's.
        first = {name: stmt for stmt in reversed(loop.body) for name in mentions((stmt,))}
        fresh = [
            name
            for name in fresh
            if table[name].kind == "temporary"
            and own[name] == everywhere[name]
            and isinstance(stmt := first[name], Allocate)
            and stmt.buffer == name
        ]
        for step in range(count)[:: -1 if loop.backward else 1]:
            twins = {name: names.fresh("value") for name in fresh}
            table.update({twin: replace(table[name], name=twin) for name, twin in twins.items()})
            everywhere.update({twin: own[name] for name, twin in twins.items()})
            fixed = substitution({loop.axis.name: loop.axis.start + step})
            yield from unrolled(
                visit.rename_buffers(tuple(visit.map_exprs(s, fixed) for s in loop.body), twins)
            )

    def unrolled(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, For) and (count := _count(stmt)):
                yield from copies(stmt, count)
            else:
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, unrolled)

    body = tuple(unrolled(program.body))
    return replace(program, buffers=tuple(table.values()), body=body)
