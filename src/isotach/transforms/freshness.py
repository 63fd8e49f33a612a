"""A result shares memory with nothing, if all its loads and stores come before Python can hand it back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.ir import Allocate, Block, Call, Fetch, Program, Rebind, Store, visit
from isotach.ir.nodes import FRESH


def mark_fresh_results(program: Program) -> Program:
    if not any(buffer.epoch for buffer in program.buffers):
        return program
    stale = set(_used_stale(program.body, set()))
    buffers = (
        replace(buffer, epoch=FRESH) if buffer.kind == "result" and buffer.name not in stale else buffer
        for buffer in program.buffers
    )
    return replace(program, buffers=tuple(buffers))


def _used_stale(block: Block, fresh: set[str]) -> Iterator[str]:
    """The buffers that are swapped, or accessed without being `fresh`: allocated since the last `Fetch`."""
    for stmt in block:
        if any(isinstance(inner, Fetch) for inner in visit.outer_statements((stmt,))):
            fresh.clear()
        used = [load.value for load in visit.loads(visit.own_exprs(stmt))]
        if isinstance(stmt, Store | Call):
            used += visit.buffers_named(stmt)
        yield from (name for name in used if name not in fresh)
        if isinstance(stmt, Rebind):
            yield from stmt.targets
        elif isinstance(stmt, Allocate):
            fresh.add(stmt.buffer)
        for inner in visit.blocks(stmt):
            yield from _used_stale(inner, set(fresh))
