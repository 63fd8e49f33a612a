"""Accumulating stores as plain ones, in loops over the axes along which points may name one element."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.analysis.dependence import position
from isotach.analysis.stages import Access
from isotach.ir import Accumulate, Block, For, If, Parallel, Program, Stmt, Store, build, visit


def expand_accumulations(program: Program) -> Program:
    if not any(isinstance(stmt, Accumulate) for stmt in visit.statements(program.body)):
        return program
    return replace(program, body=tuple(_expanded(program.body)))


def _expanded(block: Block) -> Iterator[Stmt]:
    for stmt in block:
        if not isinstance(stmt, Parallel):
            yield visit.map_blocks(stmt, _expanded)
            continue
        *masks, last = (stmt, *visit.statements(stmt.body))
        if not isinstance(last, Accumulate):
            yield stmt
            continue
        total = build.op(last.op, visit.element(last), last.value)
        nest: Stmt = Store(last.buffer, last.indices, total, loc=last.loc)
        if isinstance(mask := masks[-1], If):
            nest = replace(mask, then=(nest,))
        target, names = Access(last.buffer, last.indices), [axis.name for axis in stmt.axes]
        free = tuple(axis for axis in stmt.axes if position(target, axis.name, names))
        nest = Parallel(free, (nest,), loc=stmt.loc)
        for axis in reversed(stmt.axes):
            nest = nest if axis in free else For(axis, (nest,), loc=stmt.loc)
        yield nest
