"""A branch that ends the call, as `raise Error(f"at {i}")` does, moves out of its loops.

They only break, and note where. So a nest that checks its values can still be one kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from isotach.ir import (
    Assign,
    Block,
    Break,
    Continue,
    Expr,
    For,
    If,
    Kernel,
    Names,
    Rebind,
    Return,
    Stmt,
    While,
    build,
    substitution,
    visit,
)
from isotach.ir.types import INDEX


class Parted(NamedTuple):
    before: Block
    loop: For
    after: Block


def without_exits(loop: For, names: Names) -> Parted | None:
    """None if it has no such branch. One that is moved may use an array that the loop allocates."""
    inside = list(visit.statements((loop,)))
    if not any(isinstance(stmt, Return) for stmt in inside) or any(isinstance(s, Rebind) for s in inside):
        return None
    taken, exits = build.var(names.fresh("exit"), INDEX), list[Block]()
    # What the axes were at the exit.
    places = {s.axis.name: build.var(names.fresh("place"), INDEX) for s in inside if isinstance(s, For)}

    def rewritten(block: Block, axes: tuple[Expr, ...]) -> Iterator[Stmt]:
        if _ends_the_call(block):
            moved = substitution({axis.value: places[axis.value] for axis in axes})
            exits.append(tuple(visit.map_exprs(stmt, moved) for stmt in block))
            loc, used = block[0].loc, visit.names_of(visit.nodes(block))
            yield from (
                Assign(places[axis.value].value, axis, loc=loc) for axis in axes if axis.value in used
            )
            yield from (Assign(taken.value, build.const(len(exits)), loc=loc), Break(loc=loc))
            return
        for stmt in block:
            count, inner = len(exits), (*axes, stmt.axis.var) if isinstance(stmt, For) else axes
            yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, partial(rewritten, axes=inner))
            if isinstance(stmt, For | While) and len(exits) > count:
                yield If(build.op("ne", taken, build.ZERO), (Break(loc=stmt.loc),), loc=stmt.loc)

    loop = replace(loop, body=tuple(rewritten(loop.body, (loop.axis.var,))))
    if not exits:
        return None
    after = (If(build.compare("eq", taken, n), block, loc=loop.loc) for n, block in enumerate(exits, 1))
    return Parted((Assign(taken.value, build.ZERO, loc=loop.loc),), loop, tuple(after))


def _ends_the_call(block: Block) -> bool:
    jumps = any(isinstance(stmt, Break | Continue) for stmt in visit.statements(block))
    return bool(block) and isinstance(block[-1], Return) and not jumps
