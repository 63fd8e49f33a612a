"""`for` and `while`. Loops over ranges and arrays stay loops; those over Python's containers are unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from isotach.frontend.array import Scalar, Unsupported, overflow
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Ended, Retrace, Signal
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import HeapSlot, Label, Local, Loop, LoopStart, Slot, Trace, flag_of
from isotach.frontend.python.core.values import MISSING, Range, Series, Value, to_index
from isotach.frontend.python.flow import branches, control, loop_carried, phi_nodes, rebinding
from isotach.frontend.python.interpreter import callbacks, collecting, expressions, generators, targets
from isotach.frontend.python.memory import constants, host
from isotach.frontend.python.objects import series
from isotach.ir import Axis, Expr, For, HostCall, Kernel, Stmt, While, build, visit

_MOST_PEELED = 2
_SHORT = 16
# How many iterations are unrolled where the count is fixed by the code, and where it is an input.
_MOST_UNROLLED, _MOST_SPECIALISED = 1024, 64
# A loop is taken for a formula if it has a few iterations of so many operations each, or so many in all.
_FEW_TERMS, _LONGEST_TERM, _LONGEST_SERIES = 4, 96, 48
LoopNode = ast.For | ast.While


class _Reconsider(Signal):
    """The loop should be unrolled, or its first iteration taken out."""


@dataclass
class _Count:
    """The values of a loop's variable, and the item that each stands for."""

    start: Expr
    stop: Expr
    backward: bool
    item: Callable[[Value], Value]

    @property
    def is_entered(self) -> Expr:
        return build.compare("lt", self.start, self.stop)

    def without_first(self) -> _Count:
        start, stop = (self.start, self.stop - 1) if self.backward else (self.start + 1, self.stop)
        return _Count(start, stop, self.backward, self.item)

    def first(self, t: Trace) -> Value:
        return self.item(t.number(self.stop - 1 if self.backward else self.start))


def for_loop(t: Trace, node: ast.For) -> None:
    _with_exit(t, node, partial(_for, t, node))


def _for(t: Trace, node: ast.For, exit: Label) -> None:
    iterable = generators.inline_or_evaluate(t, node, exit, partial(_one_iteration, t, node, exit))
    if iterable is generators.INLINED:
        return None
    try:
        with t.attempt():
            items = series.of(t, iterable)
    except Unsupported as why:
        if isinstance(iterable, Series):
            raise
        return _iterate_in_python(t, node, exit, iterable, why)
    if items.static:
        for item in series.each(t, items):
            _one_iteration(t, node, exit, item)
        return None
    if items.is_endless:
        return _endless(t, node, exit, items)
    count = _count_of(iterable, items)
    is_found = isinstance(node.target, ast.Name) and node.target.id in t.frame.code.live_after(node)
    if is_found and isinstance(iterable, Range | range) and t.builder.decide(count.is_entered):
        # So a search does not seem to need what the one in the last column has found.
        targets.assign(t, node.target, count.first(t))
    return _counted(t, node, exit, count)


def _endless(t: Trace, node: ast.For, exit: Label, items: Series) -> None:
    counter = t.builder.variable(int)
    t.builder.assign(counter, 0)

    def begin() -> None:
        position = t.builder.snapshot(counter)
        t.builder.assign(counter, t.number(position.expr + 1))
        targets.assign(t, node.target, items.get(position))

    _conditional(t, node, exit, lambda: True, begin)


def while_loop(t: Trace, node: ast.While) -> None:
    _with_exit(t, node, lambda exit: _conditional(t, node, exit, lambda: expressions.condition(t, node.test)))


def _with_exit(t: Trace, node: LoopNode, run: Callable[[Label], None]) -> None:
    code = t.frame.code
    exit = control.open_label(t, lambda: code.live_after(node))
    with suppress(Ended):
        run(exit)
        t.block(node.orelse)
        raise control.jump(t, exit)
    phi_nodes.land(t, exit)


def _body(t: Trace, node: LoopNode, exit: Label, begin: Callable[[], None]) -> Label:
    """Trace one iteration, and give the label at which it ends."""
    frame = t.frame
    again = control.open_label(t, lambda: frame.code.live_at_head(node))
    frame.loops.append((exit, again))
    try:
        with suppress(Ended):
            begin()
            t.block(node.body)
            raise control.jump(t, again)
    finally:
        frame.loops.pop()
    return again


def _one_iteration(t: Trace, node: ast.For, exit: Label, item: Value) -> None:
    phi_nodes.land(t, _body(t, node, exit, lambda: targets.assign(t, node.target, item)))


def _count_of(iterable: Value, items: Series) -> _Count:
    iterable = items.numbers or iterable
    if isinstance(iterable, Range | range):
        start, stop = to_index(iterable.start), to_index(iterable.stop)
        if type(iterable.step) is int and iterable.step == 1:
            return _Count(start, stop, False, lambda position: position)
        if type(iterable.step) is int and iterable.step == -1:
            return _Count(stop + 1, start + 1, True, lambda position: position)
    return _Count(build.ZERO, to_index(items.size()), False, items.get)


def _counted(t: Trace, node: ast.For, exit: Label, count: _Count) -> None:
    plan, outside = t.plan(node), set(t.state.slots)
    iterations = count.stop - count.start
    if iterations.op == "const" and iterations.value <= 1:
        return _one_iteration(t, node, exit, count.first(t)) if iterations.value == 1 else None
    for peeled in range(_MOST_PEELED + 1):
        may_peel = peeled < _MOST_PEELED and not t.is_dry and bool(t.builder.example(count.is_entered))
        while True:
            if plan.unroll and not plan.rolled:
                if _unroll(t, node, exit, count):
                    return
                plan.rolled = True
            try:
                return _run_time_loop(t, node, exit, may_peel, outside, count)
            except _Reconsider:
                if plan.rolled or not plan.unroll:
                    break
        t.builder.decide(count.is_entered)
        older = len(t.builder.buffers)
        _one_iteration(t, node, exit, count.first(t))
        control.drop_dead(t.state, exit, t.frame.code.live_at_head(node))
        rebinding.make_whole(t, older)
        count = count.without_first()


def _unroll(t: Trace, node: ast.For, exit: Label, count: _Count) -> bool:
    iterations = count.stop - count.start
    example = t.builder.example(iterations)
    if example is not None and example > (_MOST_UNROLLED if iterations.op == "const" else _MOST_SPECIALISED):
        return False
    try:
        start, stop = (constants.of(t, t.number(bound)) for bound in (count.start, count.stop))
    except Unsupported:
        return False
    for position in range(start, stop)[:: -1 if count.backward else 1]:
        _one_iteration(t, node, exit, count.item(position))
    return True


def _conditional(
    t: Trace, node: LoopNode, exit: Label, test: Callable[[], Value], begin: Callable[[], None] | None = None
) -> None:
    """A loop that goes on while `test` holds."""
    code, plan, outside = t.frame.code, t.plan(node), set(t.state.slots)
    done = control.open_label(t, lambda: code.live_at_head(node))

    def leave() -> None:
        raise control.jump(t, done)

    def check() -> None:
        with setting(t, may_end_loop=not t.is_dry):
            holds = test()
        branches.branch(t, (node, "test"), holds, lambda: None, leave)
        if begin is not None:
            begin()

    def settled_iterations(most: int, must_end: bool) -> bool:
        """Trace iterations one by one for as long as the test can be settled now."""
        try:
            with t.attempt():
                for _ in range(most):
                    if not constants.of(t, test()):
                        leave()
                    phi_nodes.land(t, _body(t, node, exit, begin or (lambda: None)))
                if must_end:
                    raise Unsupported("the loop is too long to unroll")
        except Unsupported:
            return False
        return True

    peels = 0 if t.is_dry or begin else _MOST_PEELED
    with suppress(Ended):
        while True:
            if plan.unroll and not plan.rolled and begin is None:
                settled_iterations(_MOST_SPECIALISED, must_end=True)
            plan.rolled |= plan.unroll
            with suppress(_Reconsider):
                _run_time_loop(t, node, exit, peels > 0, outside, check)
            if plan.rolled or not plan.unroll:
                peels = peels - 1 if peels and settled_iterations(1, must_end=False) else 0
    phi_nodes.land(t, done)


def _next(iterator: Any) -> tuple[bool, Any]:
    item = next(iterator, MISSING)
    return (False, None) if item is MISSING else (True, item)


def _iterate_in_python(t: Trace, node: ast.For, exit: Label, iterable: Value, why: Unsupported) -> None:
    iterator = callbacks.call(t, iter, (iterable,), {}, why)
    latest: list[Value] = []

    def test() -> Value:
        more, *latest[:] = callbacks.call_for_items(t, _next, (iterator,), why, "next", (bool, object))
        return more

    _conditional(t, node, exit, test, lambda: targets.assign(t, node.target, latest[0]))


def _run_time_loop(
    t: Trace,
    node: LoopNode,
    exit: Label,
    may_peel: bool,
    outside: set[Slot],
    course: _Count | Callable[[], None],
) -> None:
    frame, plan = t.frame, t.plan(node)
    live = frame.code.live_at_head(node)
    iterations = course.stop - course.start if isinstance(course, _Count) else None
    loop = Loop(
        plan,
        born=t.clock,
        short=iterations is not None and iterations.op == "const" and iterations.value <= _SHORT,
        before=list(t.state.slots.values()),
    )
    changed = [Local(frame, name) for name in syntax.assigned([node]) if name in live]
    carried = loop_carried.LoopCarried(t, loop, changed, may_peel, outside)
    while True:
        try:
            with t.attempt():
                control.drop_dead(t.state, exit, live)
                return _trace_loop(t, node, exit, course, loop, carried)
        except Retrace as signal:
            if signal.loop is not loop:
                raise
        plan.unroll |= carried.grows and (loop.short or iterations is None)
        if carried.wants_peeling or (plan.unroll and not plan.rolled):
            raise _Reconsider


def _trace_loop(
    t: Trace,
    node: LoopNode,
    exit: Label,
    course: _Count | Callable[[], None],
    loop: Loop,
    carried: loop_carried.LoopCarried,
) -> None:
    builder, location, earlier = t.builder, t.builder.location, len(t.callbacks)
    is_portable = not (t.is_dry or _may_leave_unbound(t, node))
    axis = builder.axis(course.start, course.stop) if isinstance(course, _Count) else None
    loop.axis = axis.name if axis else ""

    def begin() -> None:
        if not isinstance(course, _Count):
            return course()
        assert axis is not None and isinstance(node, ast.For)
        targets.assign(t, node.target, course.item(Scalar(builder, axis.var, int)))

    # The runtime knows a loop by its location, so no two may share one.
    own, taken = location, {start.location for start in t.loop_starts}
    while own and own in taken:
        own = own._replace(end_column=own.end_column + 1)
    for key, (items, _) in loop.tables.items():
        loop.tables[key] = items, host.compute(t, host.same, (tuple(items),), name="tuple")
    carried.enter()
    lists: list[collecting.Collection] = []
    # A short loop is unrolled, so that its list can be used in any way.
    if axis and isinstance(course, _Count) and isinstance(node, ast.For) and not loop.short:
        lists = collecting.of(t, node, axis, course.backward, carried.peel)
    loop.lists = {collection.made: collection for collection in lists}
    t.loops.append(loop)
    older, first_edge = len(builder.buffers), len(t.edges)
    try:
        with t.memory.stretch() as stretch:
            with builder.block(axis=axis) as body:
                carried.arrive()
                stored = {slot: value for slot, value in t.state.slots.items() if type(slot) is HeapSlot}
                start = LoopStart(own, loop.plan, t.state.epoch, len(t.reads), stored, loop.carried)
                t.loop_starts.append(start)
                again = _body(t, node, exit, begin)
                edges = control.arrivals(t, again)
            for edge in edges:
                control.drop_dead(edge.state, again, t.frame.code.live_at_head(node))
                del edge.state.slots[None]
                with control.on(t, edge):
                    rebinding.make_whole(t, older)
            for edge in (*edges, *(edge for edge in t.edges[first_edge:] if edge.label is exit)):
                carried.pass_on(edge)
            has_learnt = carried.learn(edges)
        if has_learnt or stretch.is_stale:
            raise Retrace(loop)
        for edge in edges:
            carried.repeat(edge)
    finally:
        t.loops.pop()
    builder.location = location
    if is_portable and any(isinstance(stmt, HostCall) and stmt.kind == "callback" for stmt in body):
        callbacks.prefer_python(t, body, earlier, is_loop=True)
    elif is_portable and not loop.short:
        callbacks.prefer_python_for_lists(t, body)
    if axis is None or not isinstance(course, _Count):
        builder.emit(While(build.TRUE, tuple(body), loc=own))
        raise Ended
    replaces_arrays = carried.replaces_arrays or loop.plan.refetch
    if replaces_arrays and not (loop.plan.rolled or t.is_dry) and _is_one_formula(axis, body):
        loop.plan.unroll = True
        raise _Reconsider
    overflow.limit_loop(builder, axis)
    builder.body += (stmt for collection in lists for stmt in collection.allocation)
    builder.emit(For(axis, tuple(body), course.backward, loc=own))
    carried.leave(edges, build.compare("lt", axis.start, axis.stop))
    for collection in lists:
        collection.finish(t)


def _may_leave_unbound(t: Trace, node: LoopNode) -> bool:
    """Only a compiled loop keeps track of whether it has bound a variable that is read afterwards."""
    live, slots = t.frame.code.live_after(node), t.state.slots
    needed = (Local(t.frame, name) for name in syntax.assigned([node]) if name in live)
    return any(local not in slots or flag_of(local) in slots for local in needed)


def _is_one_formula(axis: Axis, body: Sequence[Stmt]) -> bool:
    """Whether it is a few terms or stages. Unrolled, they fuse, and what they pass on is not stored."""
    if (
        axis.start.op != "const"
        or axis.stop.op != "const"
        or (terms := (axis.stop - axis.start).value) > _SHORT
    ):
        return False
    inside = list(visit.outer_statements(tuple(body)))
    if any(isinstance(s, For | While) or (isinstance(s, HostCall) and s.kind != "library") for s in inside):
        return False
    length = sum(isinstance(stmt, Kernel) for stmt in inside)
    return bool(length <= _LONGEST_TERM if terms <= _FEW_TERMS else terms * length <= _LONGEST_SERIES)
