"""The adjoint of a stage that holds a run of statements, each point with its values in variables.

It keeps the run's branches, so vectors skip a side that no lane takes on the way back too. Each side runs
again just before its adjoint, and so nothing is saved in memory but what the stage loads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from isotach.ir import Assign, Block, Expr, If, Stmt, Store, build, substitute, visit
from isotach.transforms.differentiation.adjoints import Key
from isotach.transforms.differentiation.dataflow import Slicer, renamed, twins
from isotach.transforms.differentiation.emission import total, zero
from isotach.transforms.differentiation.markers import Context

# An adjoint, and the indices of one of its elements.
Place: TypeAlias = tuple[Key, tuple[Expr, ...]]
# From a value and its adjoint, the terms for what it reads.
Terms: TypeAlias = Callable[[Expr, Expr], Iterable[tuple[Place, Expr]]]


class PointAdjoint:
    def __init__(self, body: Block, terms: Terms, context: Context) -> None:
        self._body, self._terms, self._context = body, terms, context
        self._types = visit.assigned(body)
        # The variable that holds each adjoint, and those of them that may not be zero.
        self._variables: dict[Place, Expr] = {}
        self._nonzero: dict[Place, Expr] = {}

    def way_back(self, seeds: Sequence[Expr | None]) -> tuple[Block, dict[Place, Expr]]:
        """From the adjoints of its stores: statements, and after those the term for each place it reads."""
        stores = [stmt for stmt in self._body if isinstance(stmt, Store)]
        first: list[Stmt] = []
        for store, seed in zip(stores, seeds, strict=True):
            first += self._added(self._terms(store.value, seed) if seed else (), store)
        block = (*first, *self._both_ways(self._body[: -len(stores)], {}))
        sums = {place: value for place, value in self._nonzero.items() if place[0][0] not in self._types}
        return Slicer(self._context)(block, {value.value for value in sums.values()}), sums

    def _both_ways(self, block: Block, given: Mapping[str, Expr]) -> Block:
        """A block, from the `given` values of its variables, and then its adjoint."""
        last = {name: number for number, stmt in enumerate(block) for name in visit.assigned((stmt,))}
        there: list[Stmt] = []
        names = twins(last, self._context)
        own = {name: build.var(twin, self._types[name]) for name, twin in names.items()}
        there += (Assign(names[name], value) for name, value in given.items() if name in own)
        # For each statement, the variables that still hold on the way back what it has read.
        inputs: list[dict[str, Expr]] = []
        held = dict(given)
        moved = {name: value.value for name, value in given.items()} | names
        for number, stmt in enumerate(block):
            read = sorted(self._types.keys() & visit.read_before_assigned((stmt,), set()))
            for name in read:
                if name not in held and last[name] < number:
                    held[name] = own[name]
                elif name not in held:
                    held[name] = self._context.variable("point", self._types[name])
                    there.append(Assign(held[name].value, own[name], loc=stmt.loc))
            inputs.append({name: held[name] for name in read})
            there += renamed((stmt,), moved, self._context)
            for name in visit.assigned((stmt,)):
                held.pop(name, None)
        pairs = reversed(list(zip(block, inputs, strict=True)))
        return (*there, *(part for stmt, values in pairs for part in self._adjoint(stmt, values)))

    def _adjoint(self, stmt: Stmt, values: dict[str, Expr]) -> Iterable[Stmt]:
        if isinstance(stmt, If):
            return self._branch(stmt, values)
        assert isinstance(stmt, Assign)
        place: Place = (stmt.name, 0), ()
        if (seed := self._nonzero.pop(place, None)) is None:
            return ()
        # The others need the seed that its own term replaces.
        terms = sorted(self._terms(stmt.value, seed), key=lambda term: term[0] == place)
        return list(self._added(((where, substitute(term, values)) for where, term in terms), stmt))

    def _added(self, terms: Iterable[tuple[Place, Expr]], source: Stmt) -> Iterator[Stmt]:
        for place, term in terms:
            if place not in self._variables:
                self._variables[place] = self._context.variable("adjoint", term.dtype)
            variable, value = self._variables[place], total((self._nonzero.get(place), term))
            self._nonzero[place] = variable
            if value and value is not variable:
                yield Assign(variable.value, value, loc=source.loc)

    def _branch(self, branch: If, values: dict[str, Expr]) -> Iterator[Stmt]:
        before, sides, ends = self._nonzero, [], []
        for block in (branch.then, branch.orelse):
            self._nonzero = dict(before)
            sides.append(self._both_ways(block, values))
            ends.append(self._nonzero)
        after = self._nonzero = ends[0] | ends[1]

        def cleared(places: Iterable[Place]) -> Iterator[Stmt]:
            return (Assign(after[p].value, zero(after[p].dtype), loc=branch.loc) for p in places)

        for number, (side, end) in enumerate(zip(sides, ends, strict=True)):
            used = visit.assigned(side)
            stale = (p for p in after if p not in end and (p in before or after[p].value in used))
            sides[number] = (*side, *cleared(stale))
        yield from cleared(place for place in after if place not in before)
        yield If(substitute(branch.condition, values), sides[0], sides[1], eager=True, loc=branch.loc)
