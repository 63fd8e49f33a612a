"""Going back through a time loop, by running its steps again from states that were saved on the way.

The states form a stack. Where they do not all fit, they are placed by Griewank and Walther's binomial rule,
with which s states serve C(s + r, r) steps at the cost of r more runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Expr,
    For,
    If,
    Rebind,
    Require,
    Stmt,
    Store,
    While,
    box,
    build,
    substitution,
    visit,
)
from isotach.ir.build import op
from isotach.ir.types import ITEMSIZE
from isotach.transforms.differentiation import trajectories
from isotach.transforms.differentiation.dataflow import (
    Slicer,
    exposed,
    memory_of,
    mentioned,
    renamed,
    taken_in,
    twins,
    variables,
    writes,
)
from isotach.transforms.differentiation.emission import filled, stage
from isotach.transforms.differentiation.markers import Context
from isotach.transforms.differentiation.trajectories import Trajectory

DEFAULT_MEMORY = 512 << 20


class Budget(NamedTuple):
    """The bytes that the states of one loop may take."""

    memory: int
    # Whether it gives way, so that the number of states can follow the logarithm of the steps.
    is_default: bool
    # Statements that give a variable the same value on all ranks, if a block sends messages.
    agree: Callable[[Block, Expr], Block]


class Checkpoints:
    def __init__(
        self,
        loop: For | While,
        replay: Block,
        back: Block,
        context: Context,
        changing: Container[str],
        budget: Budget,
    ) -> None:
        """`replay` is an iteration with its saves, and `back` its adjoint."""
        self._loop, self._loc, self._context, self._budget = loop, loop.loc, context, budget
        self._slicer = Slicer(context)
        self._first, self._count, self._top, self._at = map(context.variable, ("first", "count", "top", "at"))
        self._room = context.variable("room")
        live = mentioned(back)
        self._replay, self._back = self._slicer(replay, live), back
        written, read = writes(loop.body), exposed(loop.body, changing)
        incoming = taken_in((loop,), context)
        # The way back takes the size of an array that a step replaces without reading it.
        swapped = (name for s in visit.statements(loop.body) if isinstance(s, Rebind) for name in s.targets)
        made = {s.buffer for s in visit.statements(loop.body) if isinstance(s, Allocate)}
        incoming |= {memory_of(name) for name in swapped if name not in made}
        live = {name for name in live & incoming if name in read or name not in context.table}
        steps = self._slicer((For(Axis("", build.ZERO, build.ZERO), loop.body),), live)
        self._step = visit.blocks(steps[0])[0] if steps else ()
        numbers = variables((*loop.body, *back))
        # What an iteration takes from the one before, each as its element.
        self._state = {
            name: context.element(name) if name in context.table else numbers[name]
            for name in written
            if name in live and (name in context.table or name in numbers)
        }
        self._trajectories = self._set_apart(loop) if isinstance(loop, For) else []
        self._sized: list[Stmt] = []
        self._shapes = {
            name: self._shape(name)
            for name in written
            if (name in context.table and not live.isdisjoint((name, memory_of(name)))) or name in self._state
        }
        self._slots = {
            name: context.temporary("checkpoints", value.dtype, len(value.args) + 1)
            for name, value in self._state.items()
        }
        self._positions = context.temporary("positions", "int64", 1)

    def _set_apart(self, loop: For) -> list[Trajectory]:
        """Take the trajectories out of the state."""
        context, again = self._context, (*self._step, *self._replay, *self._back)
        found = [own for name in self._state if (own := trajectories.find(name, loop, again, context))]
        for own in found:
            del self._state[own.name]
            self._step, self._replay = (
                (*own.resets(loop, context), *renamed(block, {own.name: own.working}, context))
                for block in (self._step, self._replay)
            )
            self._back = renamed(self._back, {own.name: own.working}, context)
        return found

    def _shape(self, name: str) -> tuple[Expr, ...]:
        context = self._context
        if name in context.shapes or name not in context.table:
            return context.shapes.get(name, ())
        sizes = [(context.variable("size"), size) for size in context.shape(name)]
        self._sized += [Assign(variable.value, size, loc=self._loc) for variable, size in sizes]
        return tuple(variable for variable, _ in sizes)

    def _same_shapes(self) -> Iterator[Stmt]:
        """The way back takes each step's sizes to be the first's, even where it needs no contents."""
        message = "an array that this loop carries changes its shape, so it cannot be checkpointed"
        for name, shape in self._shapes.items():
            if name not in self._context.shapes and shape:
                is_alike = (op("eq", build.size(name, dim), size) for dim, size in enumerate(shape))
                yield Require(build.all_of(is_alike), "ValueError", message, loc=self._loc)

    def both_ways(self, copies: Mapping[str, str]) -> tuple[Block, Block]:
        """The loop and its adjoint. `copies` are those that the replay makes of what it starts with."""
        loc, context = self._loc, self._context
        loop = replace(self._loop, body=(*self._same_shapes(), *self._loop.body))
        step, count = context.variable("step"), self._count
        back = self._reversed(step, copies)
        kept = [own.working for own in self._trajectories]
        advance = twins((name for name in (writes(self._step) | self._state) if name not in kept), context)
        if self._state:
            popped = (self._assign(self._top, self._top - 1), self._assign(self._at, self._position()))
            again = While(op("lt", self._at, step), tuple(self._advance(step, advance)), loc=loc)
            back = (If(op("gt", self._at, step), popped, loc=loc), again, *back)
        backward = For(Axis(step.value, build.ZERO, count), back, backward=True, loc=loc)
        if isinstance(loop, For):
            before = (stmt for own in self._trajectories for stmt in own.copy(own.original, loop, context))
            after = (stmt for own in self._trajectories for stmt in own.copy(own.working, loop, context))
            return (*self._sized, *before, *self._counted(loop), *after), (backward,)
        # The number of steps is known only at the end, so only the first state is saved on the way there.
        first = twins(self._state, context)
        counting = replace(loop, body=(*loop.body, self._assign(count, count + 1)))
        there = (*self._sized, *self._copy(first, self._state), self._assign(count, build.ZERO), counting)
        start = (*self._allocate(), *self._push(build.ZERO, first)) if self._state else ()
        return there, (If(op("gt", count, build.ZERO), (*start, backward), loc=loc),)

    def _assign(self, variable: Expr, value: Expr) -> Stmt:
        return Assign(variable.value, value, loc=self._loc)

    def _position(self) -> Expr:
        return build.load(self._positions, "int64", (self._top,))

    def _slot(self, name: str, indices: tuple[Expr, ...]) -> Expr:
        return build.load(self._slots[name], self._state[name].dtype, (self._top, *indices))

    def _iteration(self, block: Block, step: Expr) -> Block:
        if not isinstance(loop := self._loop, For):
            return block
        place = substitution({loop.axis.name: self._first - step if loop.backward else self._first + step})
        return tuple(visit.map_exprs(stmt, place) for stmt in block)

    def _counted(self, loop: For) -> Iterator[Stmt]:
        _, start, stop = loop.axis
        yield self._assign(self._first, stop - 1 if loop.backward else start)
        yield self._assign(self._count, op("max", stop - start, build.ZERO))
        if self._state:
            step = self._first - loop.axis.var if loop.backward else loop.axis.var - self._first
            due = self._context.variable("due")
            saving = (*self._push(step, {}), *self._next(due, self._count))
            yield from (*self._allocate(), self._assign(due, build.ZERO))
            loop = replace(loop, body=(If(op("eq", step, due), saving, loc=self._loc), *loop.body))
        yield loop

    def _allocate(self) -> Iterator[Stmt]:
        room, count, (memory, is_default, agree) = self._room, self._count, self._budget
        each = sum(
            (
                math.prod(
                    (build.maximum(n, 0) for n in self._shapes[name]),
                    start=build.const(ITEMSIZE[value.dtype]),
                )
                for name, value in self._state.items()
            ),
            build.ZERO,
        )
        yield self._assign(room, op("floordiv", build.const(memory), op("max", each, build.ONE)))
        if is_default:
            doublings = [op("gt", count, build.const(1 << power)) for power in range(32)]
            yield self._assign(room, op("max", room, sum(map(build.index, doublings), build.const(2))))
        yield self._assign(room, op("min", room, count))
        yield from agree(self._loop.body, room)
        message = "memory= has no room for two states of this loop"
        yield Require(op("ge", room, op("min", count, build.const(2))), "MemoryError", message, loc=self._loc)
        for name, slots in self._slots.items():
            yield Allocate(slots, (room, *self._shapes[name]), loc=self._loc)
        yield Allocate(self._positions, (room,), loc=self._loc)
        yield from (self._assign(self._top, build.const(-1)), self._assign(self._at, build.ZERO))

    def _push(self, step: Expr, names: Mapping[str, str]) -> Iterator[Stmt]:
        """Save the state from before a step, which is under `names`."""
        loc = self._loc
        yield from (self._assign(self._top, self._top + 1), self._assign(self._at, step))
        yield stage((), self._position(), self._at, loc)
        for name, value in self._state.items():
            own = names.get(name, name)
            value = Expr(value.op, value.dtype, value.args, own)
            yield stage(box(self._shapes[name]), self._slot(name, value.args), value, loc)

    def _copy(self, names: Mapping[str, str], values: Mapping[str, Expr]) -> Iterator[Stmt]:
        """Give the twins that `names` has their first values, or else only memory."""
        for name, twin in names.items():
            if name in values and name in self._context.table:
                yield from filled(self._context, twin, self._shapes[name], values[name], self._loc)
            elif name in values:
                yield Assign(twin, values[name], loc=self._loc)
            elif name in self._shapes:
                yield Allocate(twin, self._shapes[name], loc=self._loc)

    def _saved(self) -> dict[str, Expr]:
        return {name: self._slot(name, value.args) for name, value in self._state.items()}

    def _next(self, due: Expr, end: Expr) -> Iterator[Stmt]:
        """Choose the next step to save, in order to go back through those before `end`."""
        steps, free = end - self._at, self._room - 1 - self._top
        runs, most, fewer, fewest = map(self._context.variable, ("runs", "most", "fewer", "fewest"))
        for variable, value in ((runs, 0), (most, 1), (fewer, 0), (fewest, 0)):
            yield self._assign(variable, build.const(value))
        onward = (
            (runs, runs + 1),
            (fewest, fewer),
            (fewer, most),
            (most, op("floordiv", most * (free + runs), runs)),
        )
        yield While(op("lt", most, steps), tuple(self._assign(*pair) for pair in onward), loc=self._loc)
        yield self._assign(due, self._at + op("max", op("max", fewest, steps - most + fewer), build.ONE))

    def _advance(self, step: Expr, names: dict[str, str]) -> Iterator[Stmt]:
        context = self._context
        due, other = context.variable("due"), context.variable("step")
        yield from self._next(due, step + 1)
        yield from self._copy(names, self._saved())
        body = renamed(self._iteration(self._step, other), names, context)
        yield For(Axis(other.value, self._at, due), body, loc=self._loc)
        yield from self._push(due, names)

    def _reversed(self, step: Expr, copies: Mapping[str, str]) -> Block:
        """One step, there and back. What it only reads of a state is read where that was saved."""
        context, both = self._context, (*self._replay, *self._back)
        inside = list(visit.statements(both))
        fixed = {
            name
            for stmt in inside
            if not isinstance(stmt, Allocate) and not visit.blocks(stmt)
            for name in _handed(stmt)
        }
        fixed |= {
            node.value[0]
            for node in visit.nodes(both)
            if node.op == "size" and node.value[0] not in context.shapes
        }
        written = writes(self._replay)
        sources = {name: name for name in self._state if name not in written}
        sources |= {copy: name for name, copy in copies.items() if name in self._state}
        sources = {
            copy: name for copy, name in sources.items() if copy in context.table and copy not in fixed
        }

        def direct(block: Block, sources: Mapping[str, str] = sources) -> Block:
            def moved(load: Expr) -> Expr:
                return self._slot(sources[load.value], load.args) if load.value in sources else load

            return visit.map_accesses(block, moved, lambda store: (store,))

        back = direct(self._back)
        live = mentioned(back)
        unwritten, early = {name: name for name in self._state if name in context.table}, list[Stmt]()
        for stmt in direct(self._replay):
            unwritten = {name: name for name in unwritten if name not in writes((stmt,))}
            early += direct((stmt,), unwritten)
        replay = self._slicer(tuple(early), live)
        own = writes(self._loop.body)
        used = mentioned((*replay, *back))
        names = twins((name for name in own if {name, memory_of(name)} & used), context)
        wanted = {name: twin for name, twin in names.items() if not live.isdisjoint((name, memory_of(name)))}
        return (
            *self._copy(wanted, self._saved()),
            *renamed(self._iteration((*replay, *back), step), names, context),
        )


def _handed(stmt: Stmt) -> tuple[str, ...]:
    return () if isinstance(stmt, Store) else visit.buffers_named(stmt)
