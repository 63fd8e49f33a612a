"""`break` and `continue` as branches and flags, which the lanes of a vector can follow each on its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.ir import Assign, Block, Break, Continue, Expr, If, Names, Stmt, build
from isotach.ir.types import BOOL


def jumps(block: Block, kind: type[Stmt] | tuple[type[Stmt], ...] = (Break, Continue)) -> bool:
    """Whether it may leave the iteration of the loop around it."""
    return any(
        isinstance(stmt, kind) or (isinstance(stmt, If) and jumps(stmt.then + stmt.orelse, kind))
        for stmt in block
    )


def without_jumps(body: Block, names: Names, ended: Expr | None = None) -> Block:
    """The same iteration. In place of a `break`, it sets `ended`."""
    if not jumps(body):
        return body
    has_left = build.var(names.fresh("left"), BOOL)

    def structured(block: Block, is_last: bool) -> Iterator[Stmt]:
        """What follows a jump is nested, so that it can still use the values from before it."""
        for place, stmt in enumerate(block):
            if isinstance(stmt, Break | Continue):
                flags = [has_left] * (not is_last) + [ended] * isinstance(stmt, Break)
                yield from (Assign(flag.value, build.TRUE, loc=stmt.loc) for flag in flags if flag)
                return
            if not (isinstance(stmt, If) and jumps((stmt,))):
                yield stmt
                continue
            sides, rest = [stmt.then, stmt.orelse], block[place + 1 :]
            open_sides = [n for n, side in enumerate(sides) if not _always_jumps(side)]
            if len(open_sides) < 2:
                sides, rest = [side + rest * (n in open_sides) for n, side in enumerate(sides)], ()
            then, orelse = (tuple(structured(side, is_last and not rest)) for side in sides)
            if rest and is_last:
                yield Assign(has_left.value, build.FALSE, loc=stmt.loc)
            if then:
                yield replace(stmt, then=then, orelse=orelse, eager=False)
            else:
                yield If(build.op("not", stmt.condition), orelse, loc=stmt.loc)
            if rest:
                yield If(build.op("not", has_left), tuple(structured(rest, is_last)), loc=stmt.loc)
            return

    return tuple(structured(body, True))


def _always_jumps(block: Block) -> bool:
    return any(
        isinstance(stmt, Break | Continue)
        or (isinstance(stmt, If) and _always_jumps(stmt.then) and _always_jumps(stmt.orelse))
        for stmt in block
    )
