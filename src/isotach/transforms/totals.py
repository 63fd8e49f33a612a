"""Take running totals, counts and extremes out of a nest, whose other work may then run in parallel.

The nest stores their terms. A second one goes through those in Python's order, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    For,
    If,
    Names,
    Parallel,
    Stmt,
    Store,
    build,
    visit,
    walk,
)
from isotach.transforms.structuring import jumps


class Totals(NamedTuple):
    terms: list[Allocate]
    work: For
    totals: For


class _Entangled(Exception):
    """The work depends on a total."""


def without_totals(
    loop: For, carried: Collection[str], table: dict[str, Buffer], names: Names
) -> Totals | None:
    splitter = _Splitter(loop, carried, table, names)
    try:
        (work,), (totals,) = splitter.split((loop,), ())
    except _Entangled:
        return None
    assert isinstance(work, For) and isinstance(totals, For)
    return Totals(splitter.terms, work, totals)


def _dependents(block: Block, found: set[str], is_guarded: bool = False) -> None:
    """Add the variables that depend on those that have been found."""
    for stmt in block:
        depends = is_guarded or any(expr.free & found for expr in visit.own_exprs(stmt))
        if isinstance(stmt, Assign) and depends:
            found.add(stmt.name)
        for inner in visit.blocks(stmt):
            _dependents(inner, found, depends)


class _Splitter:
    def __init__(self, loop: For, carried: Collection[str], table: dict[str, Buffer], names: Names) -> None:
        self._table, self._names, self._assigned = table, names, set(visit.assigned((loop,)))
        self._loc, self._totals, count = loop.loc, set(carried), 0
        while count < len(self._totals):
            count = len(self._totals)
            _dependents((loop,), self._totals)
        self.terms: list[Allocate] = []

    def split(self, block: Block, axes: tuple[Axis, ...]) -> tuple[Block, Block]:
        work: list[Stmt] = []
        totals: list[Stmt] = []
        for stmt in block:
            inside = list(visit.statements((stmt,)))
            is_used = any(expr.free & self._totals for own in inside for expr in visit.own_exprs(own))
            is_involved = is_used or not self._totals.isdisjoint(visit.assigned((stmt,)))
            if isinstance(stmt, Break | Continue):
                work.append(stmt)
                totals.append(stmt)
            elif not (is_involved or jumps((stmt,))):
                work.append(stmt)
            elif isinstance(stmt, Assign) or (isinstance(stmt, If) and stmt.condition.free & self._totals):
                if not all(isinstance(own, Assign | If) for own in inside):
                    raise _Entangled
                totals.append(visit.map_exprs(stmt, lambda expr: self._from_terms(expr, axes, work)))
            elif isinstance(stmt, If):
                condition = self._from_terms(stmt.condition, axes, work)
                for out, then, orelse in zip(
                    (work, totals), self.split(stmt.then, axes), self.split(stmt.orelse, axes), strict=True
                ):
                    out.append(
                        replace(
                            stmt,
                            condition=condition if out is totals else stmt.condition,
                            then=then,
                            orelse=orelse,
                        )
                    )
            elif isinstance(stmt, For) and all(
                self._is_plain(b) and b.free.isdisjoint(a.name for a in axes) for b in visit.own_exprs(stmt)
            ):
                for out, body in zip((work, totals), self.split(stmt.body, (*axes, stmt.axis)), strict=True):
                    out.append(replace(stmt, body=body))
            else:
                raise _Entangled
        return tuple(work), tuple(totals)

    def _is_plain(self, value: Expr) -> bool:
        """Whether the second nest can work it out by itself."""
        return not (value.reads_memory or value.can_fail) and value.free.isdisjoint(self._assigned)

    def _from_terms(self, root: Expr, axes: tuple[Axis, ...], work: list[Stmt]) -> Expr:
        """The same value, from the totals and from terms that `work` now stores."""
        if root.reads_memory or root.can_fail:
            raise _Entangled  # A guard might be all that makes it safe.
        known: dict[Expr, Expr] = {}

        def part(node: Expr) -> Expr:
            if node not in known:
                known[node] = node if self._is_plain(node) else self._term(node, axes, work)
            return known[node]

        for node in walk((root,), lambda node: node.free.isdisjoint(self._totals)):
            known[node] = build.rebuild(node, tuple(map(part, node.args))) if node.args else node
        return part(root)

    def _term(self, value: Expr, axes: tuple[Axis, ...], work: list[Stmt]) -> Expr:
        name, loc = self._names.fresh("terms"), self._loc
        self._table[name] = Buffer(name, value.dtype, len(axes), "temporary")
        self.terms.append(Allocate(name, tuple(axis.stop - axis.start for axis in axes), loc=loc))
        element = build.load(name, value.dtype, (axis.var - axis.start for axis in axes))
        work.append(Parallel((), (Store(name, element.args, value, loc=loc),), loc=loc))
        return element
