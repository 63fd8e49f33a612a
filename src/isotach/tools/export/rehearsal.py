"""The checks of a plan that can be made ahead of it, so that a bad table is found before any write.

This is a slice of the plan: the first iteration of each loop, and only what follows from sizes, from numbers
and from the tables that the call leaves alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Break,
    Continue,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    Rebind,
    Require,
    Return,
    Stmt,
    While,
    build,
    visit,
    walk,
)
from isotach.runtime.plan import launch_of

# What the slice has as the plan would: a variable ("var"), or a buffer's sizes ("size") or contents ("load").
Fact: TypeAlias = tuple[str, str]
_JUMPS = (Break, Continue, Return)


class Found(NamedTuple):
    """What a Fetch finds just as it was at entry, and what it requires."""

    facts: set[Fact]
    conditions: list[Require]


def _needs(exprs: Iterable[Expr]) -> set[Fact]:
    roots = list(exprs)
    nodes = (node for node in walk(roots) if node.op in ("size", "load"))
    of_buffers = {(node.op, node.value if node.op == "load" else node.value[0]) for node in nodes}
    return of_buffers | {("var", name) for root in roots for name in root.free}


def _changed(outer: Stmt) -> Iterator[Fact]:
    yield from (("load", name) for name in visit.buffers_written((outer,)))
    for stmt in visit.outer_statements((outer,)):
        if isinstance(stmt, Allocate | Rebind | Fetch):
            yield from ((op, name) for name in visit.buffers_named(stmt) for op in ("size", "load"))
        if isinstance(stmt, Assign | For):
            yield "var", stmt.name if isinstance(stmt, Assign) else stmt.axis.name
        if isinstance(stmt, Fetch | HostCall):
            results = stmt.scalars if isinstance(stmt, Fetch) else stmt.results
            yield from (("var", result.value) for result in results if isinstance(result, Expr))


def _may_leave(block: Block, jumps: tuple[type, ...] = _JUMPS) -> bool:
    """Whether it may succeed and yet skip what follows."""
    for stmt in block:
        if isinstance(stmt, HostCall) and stmt.name == "raise":
            break
        inner = (Return,) if isinstance(stmt, For | While) else jumps
        if isinstance(stmt, jumps) or any(_may_leave(part, inner) for part in visit.blocks(stmt)):
            return True
    return False


def _with_rest(branch: If, rest: Block) -> If:
    """If one side always jumps away, the other leads to the rest of the block."""
    if any(isinstance(stmt, _JUMPS) for stmt in branch.then):
        return replace(branch, orelse=(*branch.orelse, *rest))
    if any(isinstance(stmt, _JUMPS) for stmt in branch.orelse):
        return replace(branch, then=(*branch.then, *rest))
    return branch


@dataclass
class Rehearsal:
    # The temporaries that only kernels see.
    scratch: set[str]
    fetched: Callable[[Fetch], Found]

    def block(self, block: Block, known: set[Fact]) -> Block:
        """The slice of a block. `known` holds at its start, and becomes what holds at its end."""
        kept: list[Stmt] = []
        for position, stmt in enumerate(block):
            if isinstance(stmt, If) and _may_leave((stmt,)):
                stmt = _with_rest(stmt, block[position + 1 :])
            before = set(known)
            known.difference_update(_changed(stmt))
            # An index may rest on a test that the slice lacks. The search of a table keeps to its rows.
            exprs = visit.own_exprs(stmt)
            if _needs(exprs) <= before and not any(load.args for load in visit.loads(exprs)):
                kept += self._statement(stmt, before, known)
            if _may_leave((stmt,)):
                break
        return tuple(kept)

    def _statement(self, stmt: Stmt, before: set[Fact], after: set[Fact]) -> Iterator[Stmt]:
        match stmt:
            case Assign():
                after.add(("var", stmt.name))
                yield stmt
            case Require():
                yield stmt
            case Allocate(shape=()) if stmt.buffer in self.scratch:
                after.add(("size", stmt.buffer))
                yield stmt
            case Kernel(name="check_tables"):
                _, buffers, scalars = launch_of(stmt)
                written = visit.buffers_written((stmt,))
                needs = {("size" if name in written else "load", name) for name in buffers}
                if self.scratch.issuperset(written) and needs | _needs(scalars) <= before:
                    after.update(("load", name) for name in written)
                    yield stmt
            case Fetch():
                facts, conditions = self.fetched(stmt)
                after |= facts
                yield stmt
                yield from (each for each in conditions if _needs((each.condition,)) <= after)
            case If():
                first, second = before, set(before)
                parts = self.block(stmt.then, first), self.block(stmt.orelse, second)
                after |= first & second
                yield from [If(stmt.condition, *parts)] * any(parts)
            case While():
                yield If(stmt.condition, self.block(stmt.body, before))
            case For(axis=axis):
                start = Assign(axis.name, axis.stop - 1 if stmt.backward else axis.start)
                yield If(build.compare("lt", axis.start, axis.stop), self.block((start, *stmt.body), before))
