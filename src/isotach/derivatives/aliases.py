"""Arrays that may be any of several when the program runs, as after a swap of attributes or a branch.

Each has a name of its own, since adjoints and checkpoints go by names. The name takes the memory over from
the one that has it, unless that still needs it. Then it gets a copy, and every update goes to both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from isotach.backends.base import KeepsArrays, View
from isotach.derivatives.journal import JOURNAL, Journal, Recorder
from isotach.derivatives.sharing import view_of
from isotach.errors import CompileError, Location
from isotach.frontend.python.flow.rebinding import Live, Liveness
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    BufferRef,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    Rebind,
    Require,
    Rewriter,
    Stmt,
    build,
    visit,
    walk,
)
from isotach.ir.groups import connected, rebound_together
from isotach.runtime import layout
from isotach.transforms.differentiation import Context
from isotach.transforms.differentiation.dataflow import writes
from isotach.transforms.differentiation.emission import filled, zero


class AfterFetches(Liveness):
    """What is live after each `Fetch`; with `only_writes`, what is yet to be written in place."""

    def __init__(self, body: Block, watched: list[str], only_writes: bool) -> None:
        super().__init__(watched)
        self._only_writes = only_writes
        self.after: dict[int, Live] = {}
        self.block(body, frozenset(), frozenset(), frozenset())

    def _used_by(self, stmt: Stmt) -> Live:
        if not self._only_writes:
            return super()._used_by(stmt)
        return self._names.intersection(visit.buffers_written((stmt,) * isinstance(stmt, Kernel | HostCall)))

    def _statement(self, stmt: Stmt, live: Live, after: Live, head: Live) -> Live:
        if isinstance(stmt, Fetch):
            self.after[stmt.binding] = self.after.get(stmt.binding, frozenset()) | live
        return super()._statement(stmt, live, after, head)


class Aliases:
    def __init__(
        self,
        body: Block,
        choices: Mapping[str, list[str]],
        views: Mapping[str, View],
        context: Context,
        recorder: Recorder,
    ) -> None:
        """`choices` has the names that `body` fetches, each with those whose memory it may be."""
        fetched = (
            n for stmt in visit.outer_statements(body) if isinstance(stmt, Fetch) for n in stmt.buffers
        )
        # These are expected to be found where they were.
        self._staying = set(fetched) - choices.keys()
        self._views, self._context, self._recorder = views, context, recorder
        links = [
            *([name, *others] for name, others in choices.items()),
            *rebound_together(visit.outer_statements(body)),
        ]
        groups = [group for group in connected(links) if not choices.keys().isdisjoint(group)]
        self.groups = {name: group for group in groups for name in group}
        self.shapes = _shapes(body, self.groups, views, context)
        self._live = AfterFetches(body, list(self.groups), only_writes=False).after
        to_write = frozenset().union(*AfterFetches(body, list(self.groups), only_writes=True).after.values())
        written = set(visit.buffers_written(body))
        self._overlapping = {name: self._overlaps(name) for name in self.groups if name in views}
        to_write |= {name for name, others in self._overlapping.items() if not written.isdisjoint(others)}
        # For the groups that are updated in place: names with the same number here are one array.
        self._identities = {
            name: context.variable("identity") for g in groups if not to_write.isdisjoint(g) for name in g
        }
        self._count = context.variable("identities")

    def _overlaps(self, name: str) -> list[str]:
        views = self._views
        return [
            other for other, view in views.items() if other != name and layout.may_share(view, views[name])
        ]

    def first_values(self, loc: Location | None) -> Iterator[Stmt]:
        """Any name may be asked whether it has the memory that was found, so all start with some."""
        table = self._context.table
        for number, identity in enumerate((*self._identities.values(), self._count)):
            yield Assign(identity.value, build.const(number), loc=loc)
        for name in self.groups:
            if name not in self._views:
                table[name] = replace(table[name], kind="result")
                shape = self.shapes.get(name) or (build.ZERO,) * table[name].rank
                allocate, clear = filled(self._context, name, shape, zero(table[name].dtype), loc)
                yield from (allocate, Kernel("clear", (clear,), loc=loc))

    def take(self, found: str, name: str, path: str, fetch: Fetch, in_loop: bool) -> Iterator[Stmt]:
        """Give a name of this `Fetch` the contents of the buffer `found`."""
        context, recorder, group, loc = self._context, self._recorder, self.groups[name], fetch.loc
        which = context.variable("which")
        operands = tuple(map(BufferRef, (found, *group)))
        yield replace(recorder.call(partial(_position, path, loc), "which", operands, loc), results=(which,))
        yield from recorder.numbers([which] * in_loop, loc)
        needed = self._live[fetch.binding].difference(fetch.buffers[fetch.buffers.index(name) :])
        for position, other in enumerate(group):
            is_fixed = other in self._views and not (
                name in self._identities and self._views[other].writeable and not self._overlapping[other]
            )
            if other == name:
                continue
            if other in needed or other in self._staying or is_fixed or name not in self.shapes:
                action = (
                    *self._copy(name, other, loc),
                    recorder.call(Journal.note_copy, "copy", (BufferRef(name), BufferRef(found)), loc),
                )
            else:
                action = tuple(self._swap(Rebind((name, other), (other, name), loc=loc)))
            yield If(build.op("eq", which, build.const(position)), action, loc=loc)

    def _copy(self, name: str, source: str, loc: Location | None) -> Iterator[Stmt]:
        context = self._context
        allocate, copy = filled(
            context, name, self.shapes.get(name) or context.shape(source), context.element(source), loc
        )
        yield from (allocate, Kernel("copy", (copy,), loc=loc))
        if name in self._identities:
            yield Assign(self._identities[name].value, self._identities[source], loc=loc)

    def _swap(self, stmt: Rebind) -> Iterator[Stmt]:
        pairs = [pair for pair in zip(stmt.targets, stmt.sources, strict=True) if pair[0] in self._identities]
        moves = [(target, source, self._context.variable("identity")) for target, source in pairs]
        yield stmt
        yield from (Assign(spare.value, self._identities[source], loc=stmt.loc) for _, source, spare in moves)
        yield from (Assign(self._identities[name].value, spare, loc=stmt.loc) for name, _, spare in moves)

    def coherent(self, block: Block) -> Iterator[Stmt]:
        """The block with each update passed on to the other names of its array."""
        identities, new = self._identities, set()
        for stmt in block:
            if isinstance(stmt, Rebind):
                yield from self._swap(stmt)
            elif isinstance(stmt, Allocate) and stmt.buffer in identities:
                yield from (stmt, Assign(self._count.value, self._count + 1, loc=stmt.loc))
                yield Assign(identities[stmt.buffer].value, self._count, loc=stmt.loc)
                new.add(stmt.buffer)
            elif isinstance(stmt, Kernel | HostCall):
                written = visit.buffers_written((stmt,))
                changed = [
                    n
                    for n in identities
                    if n not in new and not {n, *self._overlapping.get(n, ())}.isdisjoint(written)
                ]
                yield from (check for name in changed for check in self._apart(name, stmt))
                yield stmt
                yield from (update for name in changed for update in self._passed_on(name, stmt.loc))
            else:
                yield visit.map_blocks(stmt, self.coherent)
            if isinstance(stmt, Fetch | Rebind) or (visit.blocks(stmt) and not isinstance(stmt, Kernel)):
                new.clear()

    def _is_same(self, first: str, second: str) -> Expr:
        return build.op("eq", self._identities[first], self._identities[second])

    def _apart(self, name: str, stmt: Stmt) -> Iterator[Stmt]:
        """Between the statements of one kernel there is no place to pass an update on."""
        inside = list(visit.statements((stmt,)))
        is_single = sum(not visit.blocks(s) for s in inside) == 1 and not any(
            isinstance(s, For) for s in inside
        )
        used = {*visit.buffers_read((stmt,)), *visit.buffers_written((stmt,))}
        for other in () if is_single else self.groups[name]:
            if other != name and other in used:
                message = "a derivative cannot follow two of these arrays, which have become one in mid-call"
                yield Require(
                    build.op("not", self._is_same(name, other)), "ValueError", message, loc=stmt.loc
                )

    def _passed_on(self, name: str, loc: Location | None) -> Iterator[Stmt]:
        context = self._context
        for other in self.groups[name]:
            if other == name:
                continue
            copy: Stmt = Kernel(
                "copy",
                (filled(context, other, context.shape(other), context.element(name), loc)[1],),
                loc=loc,
            )
            if other in self._views and not self._views[other].writeable:
                copy = Require(build.FALSE, "ValueError", "assignment destination is read-only", loc=loc)
            yield If(self._is_same(name, other), (copy,), loc=loc)
        if name not in self._views:
            yield self._recorder.call(Journal.write_through, "update", (BufferRef(name),), loc, looks=True)

    def with_originals(self, block: Block) -> Iterator[Stmt]:
        """Python is handed its own arrays, never the copies."""
        context = self._context
        for stmt in block:
            is_own = (
                not isinstance(stmt, HostCall) or stmt.function in context.repeatable | self._recorder.own
            )
            if (
                type(stmt) is HostCall
                and not is_own
                and not self.groups.keys().isdisjoint(visit.buffers_named(stmt))
            ):
                function = context.functions[stmt.function]
                wrapped: Any = partial(_on_originals, function)
                number = context.function(
                    KeepsArrays(wrapped) if isinstance(function, KeepsArrays) else wrapped
                )
                yield replace(stmt, function=number, args=(JOURNAL, *stmt.args))
            else:
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, self.with_originals)


def _on_originals(function: Callable[..., Any], journal: Journal, *operands: Any) -> Any:
    return function(*map(journal.original, operands))


def lost(path: str, loc: Location | None) -> CompileError:
    hint = "carry whole arrays, not views, through branches and loops, and let no callback replace them"
    return CompileError(f"'{path}' is not an array that the derivative can follow here", loc, hint)


def is_same(first: Any, second: Any) -> bool:
    return first is second or (
        layout.same_view(view_of(first), view_of(second)) if first.size else first.shape == second.shape
    )


def _position(path: str, loc: Location | None, journal: Journal, found: Any, *candidates: Any) -> int:
    """A copy serves only if no name has the array itself."""
    for arrays in (candidates, map(journal.original, candidates)):
        for position, other in enumerate(arrays):
            if is_same(found, other):
                return position
    raise lost(path, loc)


def _shapes(
    body: Block, groups: Mapping[str, list[str]], views: Mapping[str, View], context: Context
) -> dict[str, tuple[Expr, ...]]:
    """For the groups whose members all have one shape that is known at entry, that."""
    outer = list(visit.outer_statements(body))
    counts = Counter(name for stmt in outer if not visit.blocks(stmt) for name in writes((stmt,)))
    values: dict[Expr, Expr] = {}
    at_entry = Rewriter(lambda node: values.get(node, node))
    found: dict[str, set[tuple[Expr, ...]]] = {name: {context.shape(name)} for name in views}
    for stmt in outer:
        if isinstance(stmt, Assign) and counts[stmt.name] == 1:
            values[build.var(stmt.name, stmt.value.dtype)] = at_entry(stmt.value)
        elif isinstance(stmt, Allocate):
            found.setdefault(stmt.buffer, set()).add(tuple(map(at_entry, stmt.shape)))
    changing = {*counts, *(stmt.axis.name for stmt in outer if isinstance(stmt, For))}
    shapes = {}
    for name, group in groups.items():
        own = {shape for member in group for shape in found.get(member, ())}
        nodes = walk(size for shape in own for size in shape)
        is_known = all(n.op not in ("load", "checked") and n.free.isdisjoint(changing) for n in nodes)
        if len(own) == 1 and is_known and all(n.value[0] in views for n in nodes if n.op == "size"):
            shapes[name] = own.pop()
    return shapes
