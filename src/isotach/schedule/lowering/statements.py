"""Statements and reductions as instructions, for any device. In vectors, control flow becomes masks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from isotach.analysis.cost import cost
from isotach.analysis.stages import Overlaps
from isotach.errors import InternalError
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Break,
    Continue,
    Expr,
    For,
    If,
    Parallel,
    Require,
    Stmt,
    Store,
    While,
    build,
    substitute,
    visit,
)
from isotach.ir.loops import Function, Instruction
from isotach.ir.types import BOOL, INDEX
from isotach.schedule.lowering.cleanup import finish
from isotach.schedule.lowering.expressions import ExpressionLowering, Values
from isotach.schedule.lowering.memory import Lanes
from isotach.schedule.lowering.routines import Routine
from isotach.transforms.structuring import jumps, without_jumps


class StatementLowering(ExpressionLowering):
    # In additions: a side that costs less is computed rather than tested for.
    worth_skipping = 8.0

    def __init__(self, overlaps: Overlaps) -> None:
        super().__init__(overlaps)
        # Where the innermost loop keeps the variables that it assigns.
        self._carried: Values = {}

    def fail(self, number: int) -> None:
        self.emit("return", self.number(number + 1))

    def function(self, routine: Routine, varying: bool) -> Function:
        return _function(routine, varying)

    def statements(self, block: Block) -> None:
        for stmt in block:
            self.known = {}
            self.statement(stmt)
        self.known = {}

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Assign():
                self.variables[stmt.name] = self.value(stmt.value)
            case Store():
                self.store(stmt.buffer, stmt.indices, self.value(stmt.value))
            case Require():
                self.require(self.value(stmt.condition), int(stmt.message))
            case If():
                self._if(stmt)
            case While() | For() if self.lanes and jumps(stmt.body):
                self._loop_with_jumps(stmt)
            case While():
                self.repeat(stmt.condition, stmt.body, self.poll(stmt))
            case For():
                self._for(stmt)
            case Parallel():
                outer = dict(self.variables)
                self.row(stmt)
                self.variables = outer
            case Break() | Continue():
                self._hand_on()
                self.emit("break" if isinstance(stmt, Break) else "continue")
            case _:
                raise InternalError(f"a schedule holds a {type(stmt).__name__}")

    def row(self, row: Parallel) -> None:
        """A loop over one axis, or a single point."""
        self.statements((For(row.axes[0], row.body),) if row.axes else row.body)

    def poll(self, loop: While) -> Callable[[], None] | None:
        """What looks for Ctrl-C in an iteration."""
        return None

    def writes(self, block: Block) -> set[str]:
        stored = {stmt.buffer for stmt in visit.statements(block) if isinstance(stmt, Store)}
        return stored.union(*(self.overlaps.get(name, ()) for name in stored))

    def _if(self, stmt: If) -> None:
        before = self.variables

        def side(block: Block) -> Callable[[], Values]:
            def lower() -> Values:
                self.variables = dict(before)
                self.statements(block)
                return {
                    name: self.variables[name] for name in visit.assigned(block) if name in self.variables
                }

            return lower

        condition = self.value(stmt.condition)
        is_eager = stmt.eager and all(
            isinstance(inner, Assign | If) and not any(expr.can_fail for expr in visit.own_exprs(inner))
            for inner in visit.statements((stmt,))
        )
        then, other = (
            not is_eager or cost(visit.nodes(b)) >= self.worth_skipping for b in (stmt.then, stmt.orelse)
        )
        orelse = side(stmt.orelse) if stmt.orelse else None
        is_nest = condition.varying and (self.taken is not None or _is_plain_nest(stmt))
        self.variables = before | self.branch(
            condition, side(stmt.then), orelse, before, is_eager, (then, other), is_nest
        )

    @contextmanager
    def loop(
        self,
        op: str,
        *args: Instruction,
        body: Block = (),
        counter: str = "",
        hint: str | None = None,
        is_certain: bool = False,
        writes: Collection[str] = (),
    ) -> Iterator[Instruction]:
        """A loop that will hold `body`, whose variables it carries from one iteration to the next."""
        names, writes = visit.assigned(body), writes or self.writes(body)
        outer = (self._carried, self.changing, self.known)
        firsts = {name: self.variables.get(name) or self.zero(dtype) for name, dtype in names.items()}
        carried = {name: self.variable(first, bool(self.lanes)) for name, first in firsts.items()}
        shadowed = self.variables.get(counter)
        self.forget(writes)
        self._carried, self.changing = carried, frozenset((counter, *names))
        if body:
            self.known = {}
        with self.block(op, *args, detail=hint, is_certain=is_certain, writes=writes) as node:
            self.variables |= {name: self.get(place) for name, place in carried.items()}
            self.variables[counter] = node
            yield node
            self._hand_on()
        self.forget(writes)
        self._carried, self.changing, self.known = outer
        self.variables |= carried
        self.variables[counter] = shadowed or self.number(0)

    def _hand_on(self) -> None:
        for name, place in self._carried.items():
            self.set(place, self.variables[name])

    def _loop_with_jumps(self, loop: For | While) -> None:
        """A lane that has met a `break` idles until all have."""
        if not jumps(loop.body, Break):
            return self.statement(replace(loop, body=without_jumps(loop.body, self.names)))
        ended = build.var(self.names.fresh("ended"), BOOL)
        self.variables[ended.value] = self.constant(build.FALSE)
        body, goes_on = without_jumps(loop.body, self.names, ended), build.op("not", ended)
        if isinstance(loop, For):
            return self._for(replace(loop, body=body), goes_on)
        return self.repeat(build.select(goes_on, loop.condition, build.FALSE), body, self.poll(loop))

    def _for(self, stmt: For, goes_on: Expr = build.TRUE) -> None:
        name, start, stop = stmt.axis.name, self.value(stmt.axis.start), self.value(stmt.axis.stop)
        if start.varying or stop.varying:
            return self._ragged(stmt, start, stop, goes_on)
        step = self.number(-1 if stmt.backward else 1)
        if stmt.backward:
            start, stop = self.operation("add", stop, step), self.operation("add", start, step)
        if goes_on is not build.TRUE:
            return self.repeat(goes_on, stmt.body, ends=(start, stop, step), counter=name)
        with self.loop("for", start, stop, step, body=stmt.body, counter=name):
            self.statements(stmt.body)
        return None

    def _ragged(self, stmt: For, start: Instruction, stop: Instruction, goes_on: Expr) -> None:
        """A loop whose bounds differ between lanes."""
        counter, end = stmt.axis.var, build.var(self.names.fresh("end"))
        if stmt.backward:
            start, stop = self.operation("add", stop, self.number(-1)), start
        self.variables |= {counter.value: start, end.value: stop}
        step = Assign(counter.value, counter + (-1 if stmt.backward else 1))
        assert self.lanes is not None
        with self.in_lanes(self.lanes._replace(names=self.lanes.names | {counter.value, end.value})):
            is_within = build.op("ge" if stmt.backward else "lt", counter, end)
            self.repeat(build.op("and", goes_on, is_within), (*stmt.body, step))

    def repeat(
        self,
        condition: Expr,
        body: Block,
        poll: Callable[[], None] | None = None,
        ends: Sequence[Instruction] = (),
        counter: str = "",
    ) -> None:
        """A `while`, or a `for` between `ends` with a condition too.

        In vectors it runs until no lane is left, and a lane that has left keeps its values.
        """
        lanes = self.lanes
        left = self.variable(lanes.running, True) if lanes else None
        with self.loop("for" if ends else "forever", *ends, body=body, counter=counter):
            self.known, before = {}, dict(self.variables)
            if lanes and left:
                self.lanes = lanes._replace(running=(running := self.get(left)), safe=running)
            with self.where(self.value(condition)) as running:
                with self.block("if", self.operation("not", self.any_lane(running))):
                    self.emit("break")
                if poll:
                    poll()
                self.statements(body)
            self.lanes = lanes
            if left:
                self.set(left, running)
                for name in self._carried:
                    self.variables[name] = self.blend(running, self.variables[name], before[name])

    def reduce(self, node: Expr) -> Instruction:
        if self.lanes and node.free.isdisjoint(self.lanes.names):
            with self.in_lanes(None):
                return self.reduce(node)
        combine, _, count = node.value
        # A variable of its own, as the same reduction may be lowered twice or within itself.
        counter = build.var(self.names.fresh("term"))
        mask, term = (substitute(part, {node.value.var: counter}) for part in node.args[2:])
        axis, empty = Axis(counter.value, *node.args[:2]), build.identity(combine, node.dtype)
        if count == 1:
            total, known = build.var(self.names.fresh("total"), node.dtype), self.known
            self.variables[total.value] = self.constant(empty)
            add = Assign(total.value, build.op(combine, total, term))
            loop = For(axis, (add if mask is build.TRUE else If(mask, (add,)),))
            self.statement(loop)
            self.known = known
            return self.variables[total.value]
        start, stop = self.value(axis.start), self.value(axis.stop)
        result = self.variable(self.constant(empty), False)
        with self.block("if", self.operation("lt", start, stop)):
            self.set(result, self.in_accumulators(node, axis, mask, term))
        return result

    @contextmanager
    def _across(self, width: int) -> Iterator[Instruction]:
        hint = "simd" if width >= 4 else "unroll"
        with self.block("for", self.number(0), self.number(width), self.number(1), detail=hint) as lane:
            yield lane

    def combine(self, node: Expr, a: Instruction, b: Instruction) -> Instruction:
        operands = build.var("a", node.dtype), build.var("b", node.dtype)
        return self.apply(Expr(node.value.op, node.dtype, operands), [a, b])

    def in_accumulators(self, node: Expr, axis: Axis, mask: Expr, term: Expr) -> Instruction:
        """Deal out the terms of a reduction, which has at least one, and join the totals in pairs."""
        start, stop, count = self.value(axis.start), self.value(axis.stop), node.value.lanes
        totals = self.array(node.dtype, self.number(count))
        with self._across(count) as lane:
            self.emit("store", totals, lane, self.constant(build.identity(node.value.op, node.dtype)))
        with self.loop("for", start, stop, self.number(1), counter=axis.name, is_certain=True) as counter:
            place = self.operation("and", self.operation("sub", counter, start), self.number(count - 1))

            def join() -> Values:
                value = self.value(term)
                self.emit("store", totals, place, self.combine(node, self.element(totals, place), value))
                return {}

            if mask is build.TRUE:
                join()
            else:
                self.branch(self.value(mask), join, None, {}, is_eager=False)
        for width in halves(count):
            with self._across(width) as lane:
                pair = [
                    self.element(totals, n) for n in (lane, self.operation("add", lane, self.number(width)))
                ]
                self.emit("store", totals, lane, self.combine(node, *pair))
        return self.element(totals, self.number(0))

    def finish(
        self, name: str, parameters: Sequence[Instruction], result: Instruction | None = None
    ) -> Function:
        if result:
            self.emit("return", result)
        dtype, varying = (result.dtype, result.varying) if result else ("", False)
        return finish(Function(name, tuple(parameters), self.scopes[0].body, dtype, varying))


def halves(count: int) -> list[int]:
    return [count >> step for step in range(1, count.bit_length())]


def _is_plain_nest(branch: If) -> bool:
    """Whether it holds branches, and what its variables hold in idle lanes cannot lead a load astray."""
    inside = list(visit.statements((*branch.then, *branch.orelse)))
    if not any(isinstance(s, If) for s in inside) or not all(
        isinstance(s, Assign | If | Store) for s in inside
    ):
        return False
    names = visit.assigned((branch,))
    return not any(
        node.op in ("select", "reduce") or (node.op == "load" and not node.free.isdisjoint(names))
        for node in visit.nodes((branch,))
    )


@cache
def _function(routine: Routine, varying: bool) -> Function:
    lowering = StatementLowering({})
    parameters = {p.value: lowering.parameter(p.dtype, p.value, varying) for p in routine.parameters}
    lowering.variables |= parameters
    if varying:
        zero, true = lowering.number(0, INDEX), lowering.constant(build.TRUE)
        every = lowering.broadcast(true)
        lowering.lanes = Lanes("", zero, zero, frozenset(), (), every, true, every, every)
    lowering.statements(routine.body)
    value = lowering.value(routine.value)
    name = f"{'vector' if varying else 'scalar'}_{routine.name}"
    return lowering.finish(name, list(parameters.values()), lowering.broadcast(value) if varying else value)
