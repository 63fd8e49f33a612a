"""Conditions. One on configuration is settled now and guarded; any other is left to run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeAlias

from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.escapes import Ended, Fails, Retrace, Unknown, checked_after
from isotach.frontend.python.core.jumps import Jump
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Label, Trace
from isotach.frontend.python.core.values import Either, Opaque, Value, is_number
from isotach.frontend.python.flow import alternatives, control, phi_nodes
from isotach.ir import Expr, If, Stmt, build, walk
from isotach.ir.types import FLOATS

Side: TypeAlias = Callable[[], Value]
Live: TypeAlias = Callable[[], frozenset[str]] | None


class _NeedsPython(Unsupported):
    """Joining the sides would make each iteration of the loops around them find everything afresh."""


def truth(t: Trace, value: Value) -> Value:
    """`bool(value)`, as a bool or a Scalar."""
    if type(value) is bool or (isinstance(value, Scalar) and value.type is bool):
        return value
    return t.call(bool, (value,))


def negation(t: Trace, value: Value) -> Value:
    holds = truth(t, value)
    return not holds if type(holds) is bool else Scalar(t.builder, build.op("not", holds.expr), bool)


def branch(t: Trace, node: Hashable, holds: Value, then: Side, orelse: Side, live: Live = None) -> Value:
    """Trace `then() if holds else orelse()`. `node` tells this branch from the others of its function."""
    if isinstance(holds, Scalar):
        is_known = t.builder.example(holds.expr) is not None
        if is_known and t.is_dry:
            return _both_sides(t, holds.expr, then, orelse, live)
        plan = t.plan((node, "branch"))
        if is_known and not plan.specialise and _is_soft(t, holds.expr):
            try:
                with t.attempt():
                    return _both_sides_cleanly(t, holds.expr, then, orelse, live)
            except Unsupported as why:
                plan.specialise = not isinstance(why, _NeedsPython)
        outcome = t.builder.decide(holds.expr)
        if outcome is None:
            return _both_sides(t, holds.expr, then, orelse, live)
        holds = outcome
    return then() if holds else orelse()


def _is_soft(t: Trace, holds: Expr) -> bool:
    """Whether a condition is on numbers that are likely to change."""
    is_soft = any(n.op == "var" and (n.dtype in FLOATS or n.value in t.memory.soft) for n in walk([holds]))
    return is_soft or _is_awaited(t, holds)


def _is_awaited(t: Trace, holds: Expr) -> bool:
    return bool(t.loops) and not t.memory.awaited.isdisjoint(holds.free)


def _both_sides_cleanly(t: Trace, holds: Expr, then: Side, orelse: Side, live: Live) -> Value:
    """Keep both sides, unless that costs more than another variant would."""
    clock, callbacks = t.clock, len(t.callbacks)

    def check() -> None:
        fails = any(isinstance(callback.why, Fails) for callback in t.callbacks[callbacks:])
        if t.is_strict and _is_awaited(t, holds):
            fails |= any(c.why and not isinstance(c.why, Unknown) for c in t.callbacks[callbacks:])
        # In mid-call there is no other variant to go to.
        if fails or (t.clock != clock and t.is_fixed(holds)):
            raise Unsupported("the sides of the branch differ too much")

    with checked_after(check):
        return _both_sides(
            t, holds, then, orelse, live, _land_cleanly if t.is_fixed(holds) else phi_nodes.land
        )


def _land_cleanly(t: Trace, label: Label) -> Value:
    plain = [loop.plan for loop in t.loops if not loop.plan.refetch]
    try:
        return phi_nodes.land(t, label)
    except Retrace:
        for plan in plain:
            plan.refetch = False
        raise _NeedsPython("the sides of the branch differ too much") from None


def _both_sides(
    t: Trace,
    holds: Expr,
    then: Side,
    orelse: Side,
    live: Live,
    land: Callable[[Trace, Label], Value] = phi_nodes.land,
) -> Value:
    builder, location, state = t.builder, t.builder.location, t.state
    label = control.open_label(t, live)
    bodies: list[list[Stmt]] = []
    with setting(t, branch_depth=t.branch_depth + 1):
        for side, assumed in ((then, holds), (orelse, build.op("not", holds))):
            t.state = state.copy()
            alternatives.narrow(t, assumed)
            with builder.block(assume=assumed) as body, suppress(Ended):
                raise control.jump(t, label, side())
            bodies.append(body)
    builder.location = location
    edges = [body[0].edge for body in bodies if len(body) == 1 and isinstance(body[0], Jump) and body[0].edge]
    if len(edges) == 2 and all(edge.label is label for edge in edges):
        chosen = _select(t, holds, *(edge.state.slots[None] for edge in edges))
        if chosen is not None and phi_nodes.differences([edge.state for edge in edges], set()) == [(None,)]:
            control.arrivals(t, label)
            del builder.body[-2:]  # Without the label, a branch around this one can be a choice too.
            t.state = state
            return chosen
    values = [edge.state.slots[None] for edge in t.edges[label.first_edge :] if edge.label is label]
    builder.emit(If(holds, tuple(bodies[0]), tuple(bodies[1])))
    result = land(t, label)
    if isinstance(result, Opaque) and not any(isinstance(value, Opaque) for value in values):
        # As in `stop or None`: each iteration of a short loop has a value of one type.
        t.unroll_around(Scalar(builder, holds, bool), eagerly=False)
    return result


def _select(t: Trace, holds: Expr, first: Value, second: Value) -> Value:
    if not all(is_number(value) or isinstance(value, Either) for value in (first, second)):
        return None
    return unions.choose(t.builder, holds, first, second)
