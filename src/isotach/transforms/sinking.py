"""A temporary that is filled with a constant long before its first use is made just before that.

It can then join the kernel that uses it, where it may shrink to a few rows or vanish.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from isotach.ir import (
    Allocate,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    Kernel,
    Parallel,
    Program,
    Stmt,
    Store,
    visit,
)


def sink_fills(program: Program) -> Program:
    return replace(program, body=tuple(_sunk(program.body, program.buffer_table())))


def _sunk(block: Block, table: Mapping[str, Buffer]) -> Iterator[Stmt]:
    # By buffer: its allocation and its fill, and the variables and sizes that those depend on.
    waiting: dict[str, tuple[Block, set[str]]] = {}
    place = 0
    while place < len(block):
        stmt, pair = block[place], block[place : place + 2]
        is_fill = _is_fill(pair, table)
        taken = pair if is_fill else (stmt,)
        if waiting:
            used, changed = _needed(taken), visit.rebound(taken)
            for name, (statements, needs) in list(waiting.items()):
                if used is None or name in used or not needs.isdisjoint(changed):
                    yield from statements
                    del waiting[name]
        if is_fill and isinstance(stmt, Allocate):
            waiting[stmt.buffer] = pair, visit.names_of(visit.nodes(pair))
        else:
            yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, lambda b: _sunk(b, table))
        place += len(taken)
    yield from (stmt for statements, _ in waiting.values() for stmt in statements)


def _is_fill(pair: Block, table: Mapping[str, Buffer]) -> bool:
    match pair:
        case (
            Allocate(buffer=name),
            Kernel(body=(Parallel(body=(Store(buffer=target, value=Expr(op="const")),)),)),
        ) if name == target and table[name].kind == "temporary":
            return not any(node.reads_memory or node.can_fail for node in visit.nodes(pair))
    return False


def _needed(block: Block) -> set[str] | None:
    """The buffers that it names, or None if it may jump."""
    inside = list(visit.statements(block))
    if any(isinstance(stmt, Break | Continue) for stmt in inside):
        return None
    named = {name for stmt in inside for name in visit.buffers_named(stmt)}
    return named.union(visit.buffers_of(visit.nodes(block)))
