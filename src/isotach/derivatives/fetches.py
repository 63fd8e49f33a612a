"""Putting the program's own names in the place of what later bindings find, so that derivatives follow it.

| What is found | Becomes |
|---|---|
| always the same array or number | that one, after a check |
| one of several arrays | whichever it is, as `aliases` has it |
| a number that the program has stored | the number that was stored |
| anything else | a constant, which the journal keeps |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from isotach.backends.base import View
from isotach.derivatives.aliases import AfterFetches, Aliases, is_same, lost
from isotach.derivatives.journal import Journal, Recorder
from isotach.derivatives.pointers import Held, Place, PointsTo, Targets, Unknown
from isotach.derivatives.sharing import key_of, redirected, view_of
from isotach.errors import CompileError, Location
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    BufferRef,
    Expr,
    Fetch,
    For,
    HostCall,
    Kernel,
    Require,
    Stmt,
    While,
    build,
    substitution,
    visit,
)
from isotach.ir.groups import rebound_together
from isotach.ir.types import FLOATS
from isotach.runtime import layout
from isotach.runtime.binder import unseen_steps
from isotach.runtime.binding import Source, Traced
from isotach.transforms.differentiation import Context, Dependence
from isotach.transforms.differentiation.activity import leaves
from isotach.transforms.differentiation.dataflow import writes
from isotach.transforms.differentiation.emission import zero


@dataclass(frozen=True, slots=True, kw_only=True)
class Unchanged(Require):
    """A check that matters only if its subject is active."""

    subject: str


class Resolver:
    def __init__(
        self,
        traced: Traced,
        points_to: PointsTo,
        inputs: set[str],
        views: Mapping[str, View],
        context: Context,
        recorder: Recorder,
    ) -> None:
        self._traced, self._points_to, self._context, self._recorder = traced, points_to, context, recorder
        self._views, self._body = views, traced.program.body
        self._outer = outer = list(visit.outer_statements(self._body))
        self._paths = {name: source.path for binding in traced.bindings for source, name in binding.arrays}
        self._written = set(visit.buffers_written(self._body))
        self._swapped = {name for group in rebound_together(outer) for name in group}
        loops = [stmt for stmt in outer if isinstance(stmt, For | While)]
        self._renewed = {
            s.buffer for loop in loops for s in visit.statements(loop.body) if isinstance(s, Allocate)
        }
        fetched = [name for stmt in outer if isinstance(stmt, Fetch) for name in stmt.buffers]
        changed = [name for name in fetched if name in self._written or name in self._swapped]
        self._varying = {
            *inputs,
            *self._written,
            *self._swapped,
            *(b for name in changed for b in self._held(name)),
        }
        # The name that each fetched buffer is known by, and what the uncertain ones may be.
        self._names: dict[str, str] = {}
        self._choices: dict[str, list[str]] = {}
        self._foreign: dict[str, frozenset[str]] = {}
        live = AfterFetches(self._body, fetched, only_writes=False).after
        # For each fetched buffer, those that are in use when it is found.
        self._beside = {
            n: live[s.binding].union(s.buffers) for s in outer if isinstance(s, Fetch) for n in s.buffers
        }
        for name in fetched:
            self._classify(name)
        self._mirrors: dict[Place, Expr] = {}

    def _held(self, name: str) -> list[str]:
        return [target.buffer for target in self._points_to.of_name(name) if isinstance(target, Held)]

    def _classify(self, name: str) -> None:
        context, targets, held = self._context, self._points_to.of_name(name), self._held(name)
        own = context.table[name]
        held = [
            other
            for other in held
            if (context.table[other].dtype, context.table[other].rank) == (own.dtype, own.rank)
        ]
        is_constant = all(other in self._views and other not in self._varying for other in held)
        is_known = not any(isinstance(target, Unknown) for target in targets) or not is_constant
        if (
            is_known
            and len(held) == 1
            and held[0] not in self._renewed
            and self._swapped.isdisjoint((name, *held))
        ):
            self._names[name] = held[0]
            return
        if not is_constant and (spare := self._spare(name, held)):
            self._names[name], self._choices[name] = spare, held
            return
        working = self._names[name] = context.names.fresh("found")
        order = next((context.table[other].order for other in held if context.table[other].order), None)
        context.table[working] = replace(own, name=working, kind="result", epoch=0, order=order)
        if is_constant:
            self._foreign[name] = _depends(targets)
        else:
            self._choices[name] = held

    def _spare(self, name: str, held: list[str]) -> str | None:
        """The name of an earlier buffer that may be the same arrays, and is never in use beside this one."""
        alike = [other for other, theirs in self._choices.items() if set(theirs) == set(held)]
        busy = {
            self._names[other]
            for other in alike
            if other in self._beside[name]
            or name in self._beside[other]
            or not self._swapped.isdisjoint((name, other))
        }
        alike.sort(key=lambda other: self._paths[other] != self._paths[name])
        return next((self._names[other] for other in alike if self._names[other] not in busy), None)

    def resolved(self) -> tuple[Block, Block]:
        """Statements to run first, and the program."""
        context, names = self._context, self._names
        bound = {stmt.binding: stmt for stmt in self._outer if isinstance(stmt, Fetch)}
        fixed = {
            v.value: found
            for b in self._traced.bindings[1:]
            for s, v, _ in b.scalars
            if (found := self._fixed(s, v))
        }
        # Python is still handed its own object, where the program only reads a copy of that.
        copied = {name: names[name] for name in self._foreign if name not in self._written | self._swapped}
        place = substitution(fixed)
        self._renamed = names | {name: found.value for name, found in fixed.items()}
        body = tuple(self._with_mirrors(self._body))
        body = visit.rename_buffers(body, {old: new for old, new in names.items() if old not in copied})
        body = tuple(redirected(body, context, lambda stmt: visit.rename_buffers((stmt,), copied)))
        body = tuple(visit.map_exprs(stmt, place) for stmt in body)
        choices = {names[name]: held for name, held in self._choices.items()}
        self.aliases = Aliases(body, choices, self._views, context, self._recorder)
        self._to_write = AfterFetches(body, [names[name] for name in self._foreign], only_writes=True).after
        body = tuple(self.aliases.coherent(body))

        def rewritten(block: Block, in_loop: bool) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, Fetch):
                    yield bound[stmt.binding]
                    yield from self._numbers(stmt, fixed, in_loop)
                    yield from self._arrays(bound[stmt.binding], stmt, in_loop)
                    yield from self._objects(stmt)
                elif type(stmt) is HostCall and stmt.function not in context.repeatable:
                    results = [result for result in stmt.results if isinstance(result, Expr) and in_loop]
                    yield from (stmt, *self._recorder.numbers(results, stmt.loc), *self._taken_out(stmt))
                elif isinstance(stmt, Kernel):
                    yield stmt
                else:
                    inner = in_loop or isinstance(stmt, For | While)
                    yield visit.map_blocks(stmt, partial(rewritten, in_loop=inner))

        return tuple(self._first_values()), tuple(rewritten(body, False))

    def keys(self) -> dict[str, list[Any]]:
        """For each name that later bindings give a value, the attributes and keys on the way to that."""
        found: dict[str, list[Any]] = {}
        for binding in self._traced.bindings[1:]:
            # One that is always the same array is checked to be that.
            open_ = (pair for pair in binding.arrays if pair[1] in self._choices or pair[1] in self._foreign)
            named = [(self._names[name], source) for source, name in open_]
            named += ((variable.value, source) for source, variable, _ in binding.scalars)
            named += ((name, source) for source, name in binding.objects)
            for name, source in named:
                found.setdefault(name, []).extend(
                    key_of(step) for step in unseen_steps(source, {}) if step.parent
                )
        return found

    def _first_values(self) -> Iterator[Stmt]:
        loc = self._body[0].loc
        for place, mirror in self._mirrors.items():
            yield Assign(
                mirror.value,
                build.cast(self._points_to.at_entry.get(place, zero("float64")), mirror.dtype),
                loc=loc,
            )
        yield from self.aliases.first_values(loc)
        # What is found is compared with these, even on a path that has not made them.
        expected = (own for name, own in self._names.items() if name not in self._foreign)
        for name in dict.fromkeys(expected):
            if name not in self._views and name not in self.aliases.groups:
                yield Allocate(name, (build.ZERO,) * self._context.table[name].rank, loc=loc)

    def _dependence(self, path: str, sources: frozenset[str], target: str, loc: Location | None) -> Stmt:
        reason = "it is a view, or is in an object or a container that is known only at run time"
        own = sources.union(self._renamed[name] for name in sources if name in self._renamed)
        return Dependence(
            "library", 0, path, reason=reason, sources=tuple(sorted(own)), targets=(target,), loc=loc
        )

    def _objects(self, fetch: Fetch) -> Iterator[Stmt]:
        """An object of unknown type may be a number."""
        for source, name in self._traced.bindings[fetch.binding].objects:
            targets = self._points_to.of(source)
            known = self._values([target for target in targets if isinstance(target, Place)])
            if depends := _depends(targets).union(leaves(known)):
                yield self._dependence(source.path, depends, name, fetch.loc)

    def _values(self, places: list[Place]) -> list[Expr]:
        """The variables for what those of them hold that the program knows."""
        return [own for p in places if (own := self._mirrors.get(p) or self._points_to.at_entry.get(p))]

    def _taken_out(self, call: HostCall) -> Iterator[Stmt]:
        """What a list or a dict gives may be any of the numbers in it."""
        if inside := self._points_to.numbers_in(call):
            for name in writes((call,)):
                yield self._dependence(call.name, inside, name, call.loc)

    # Numbers

    def _fixed(self, source: Source, variable: Expr) -> Expr | None:
        """The variable for the same number at entry, if the program never stores another there."""
        place, *others = self._points_to.of(source) or [None]
        if others or not isinstance(place, Place) or place in self._points_to.numbers:
            return None
        found = self._points_to.at_entry.get(place)
        return found if found and found.dtype == variable.dtype and key_of(source) == place.key else None

    def _with_mirrors(self, block: Block) -> Iterator[Stmt]:
        """A variable follows each place in which the program keeps a float."""
        for stmt in block:
            yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, self._with_mirrors)
            for place, stores in self._points_to.numbers.items() if isinstance(stmt, HostCall) else ():
                for value in (value for call, value in stores if call == id(stmt)):
                    if any(other for _, other in stores) or place in self._points_to.at_entry:
                        mirror = self._mirrors.setdefault(place, self._context.variable("stored", "float64"))
                        own = zero("float64") if value is None else build.cast(value, "float64")
                        yield Assign(
                            mirror.value,
                            own + mirror if place in self._points_to.uncertain else own,
                            loc=stmt.loc,
                        )

    def _numbers(self, fetch: Fetch, fixed: Mapping[str, Expr], in_loop: bool) -> Iterator[Stmt]:
        scalars, loc = self._traced.bindings[fetch.binding].scalars, fetch.loc
        yield from self._recorder.numbers([v for _, v, _ in scalars if in_loop and v.value not in fixed], loc)
        for source, variable, _ in scalars:
            message = f"a callback has changed '{source.path}', which a derivative cannot follow"
            if variable.value in fixed:
                yield Require(_is_same(variable, fixed[variable.value]), "ValueError", message, loc=loc)
            if variable.value in fixed or variable.dtype not in FLOATS:
                continue
            targets = self._points_to.of(source)
            places = [target for target in targets if isinstance(target, Place)]
            known = self._values(places)
            depends = _depends(targets)
            if len(places) == len(known) == 1 and places[0] not in self._points_to.uncertain:
                stored = build.cast(known[0], variable.dtype)
                # One side of a number of two types is zero unless it has that type.
                if key_of(source) == places[0].key or isinstance(source.key, type):
                    yield Unchanged(
                        _is_same(variable, stored), "ValueError", message, loc=loc, subject=known[0].value
                    )
                yield Assign(
                    variable.value, build.blend(_is_same(variable, stored), stored, variable), loc=loc
                )
            else:
                depends |= set(leaves(known))
            yield self._dependence(source.path, depends, variable.value, loc)

    # Arrays

    def _arrays(self, fetch: Fetch, renamed: Fetch, in_loop: bool) -> Iterator[Stmt]:
        loc, names = fetch.loc, self._names
        same = [name for name in fetch.buffers if name not in self._choices and name not in self._foreign]
        if same:
            check = partial(_require_same, [self._paths[name] for name in same], loc)
            operands = tuple(BufferRef(own) for name in same for own in (name, names[name]))
            yield self._recorder.call(check, "same", operands, loc)
        for name in fetch.buffers:
            if name in self._foreign:
                yield from self._constant(name, fetch)
            elif name in self._choices:
                path = self._paths[name]
                yield from self.aliases.take(name, names[name], path, renamed, in_loop)
                yield self._dependence(path, _depends(self._points_to.of_name(name)), names[name], loc)

    def _constant(self, name: str, fetch: Fetch) -> Iterator[Stmt]:
        context, recorder, working, loc = self._context, self._recorder, self._names[name], fetch.loc
        path = self._paths[name]
        if working in self._to_write[fetch.binding] and name not in self._traced.fresh:
            message = (
                f"'{path}' comes from Python and is then changed in place, which a derivative cannot follow"
            )
            raise CompileError(message, loc, "change a copy of it")
        yield recorder.call(partial(_require_apart, path, loc), "apart", (BufferRef(name),), loc)
        sizes = [context.variable("size") for _ in range(context.table[name].rank)]
        yield from recorder.numbers(sizes, loc, context.shape(name))
        yield from self.aliases.coherent(
            (Allocate(working, self.aliases.shapes.get(working) or tuple(sizes), loc=loc),)
        )
        yield from recorder.arrays([working], [name], loc)
        yield self._dependence(path, self._foreign[name], working, loc)


def _depends(targets: Targets) -> frozenset[str]:
    return frozenset(name for target in targets if isinstance(target, Unknown) for name in target.depends)


def _is_same(a: Expr, b: Expr) -> Expr:
    equal = build.op("eq", a, b)
    return (
        build.op("or", equal, build.all_of(build.op("isnan", x) for x in (a, b)))
        if a.dtype in FLOATS
        else equal
    )


def _require_same(paths: list[str], loc: Location | None, _: Journal, *pairs: Any) -> None:
    for path, found, expected in zip(paths, pairs[::2], pairs[1::2], strict=True):
        if not is_same(found, expected):
            raise lost(path, loc)


def _require_apart(path: str, loc: Location | None, journal: Journal, found: Any) -> None:
    view = view_of(found)
    if any(
        (role.is_varied or role.is_written) and layout.may_share(view, view_of(array))
        for array, role in journal.watched()
    ):
        raise lost(path, loc)
