"""Labels, and the edges that lead to them with the state as it is there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from isotach.frontend.python.core.escapes import Ended
from isotach.frontend.python.core.jumps import Jump, Landing, Opening
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Edge, Label, Local, State, Trace
from isotach.frontend.python.core.values import Value
from isotach.frontend.python.memory import host
from isotach.ir import Return


def open_label(t: Trace, live: Callable[[], frozenset[str]] | None = None) -> Label:
    label = Label(t.frame if t.frames else None, t.axes, len(t.cleanups), len(t.edges), live)
    t.builder.mark(Opening(label))
    return label


def clean_up(t: Trace, depth: int) -> None:
    """Trace the `finally` blocks and `__exit__` calls that lie on the way out."""
    for position in reversed(range(depth, len(t.cleanups))):
        finish = t.cleanups[position]
        with setting(t, cleanups=t.cleanups[:position]):
            finish()


def jump(t: Trace, label: Label, value: Value = None) -> Ended:
    """Go to `label`. The caller raises the result."""
    clean_up(t, label.cleanups)
    edge = Edge(label, t.state.copy(), t.axes)
    edge.state.slots[None] = value
    t.edges.append(edge)
    t.builder.mark(Jump(label, edge))
    return Ended()


def arrivals(t: Trace, label: Label) -> list[Edge]:
    """Close the label, and give the edges that lead to it, without their dead variables."""
    since = t.edges[label.first_edge :]
    edges = [edge for edge in since if edge.label is label]
    last = t.builder.body[-1] if t.builder.body else None
    falls_through = all(isinstance(last, Jump) and last.edge is edge for edge in edges)
    (t.builder.mark if falls_through else t.builder.emit)(Landing(label))
    if label.live is not None and (len(edges) > 1 or any(edge.axes != label.axes for edge in edges)):
        for edge in edges:
            drop_dead(edge.state, label, label.live())
    t.edges[label.first_edge :] = [edge for edge in since if edge.label is not label]
    return edges


def drop_dead(state: State, label: Label, live: frozenset[str]) -> None:
    slots = state.slots = state.slots.copy()
    for slot in [slot for slot in slots if type(slot) is Local and slot.frame is label.frame]:
        if slot.name.rstrip("?") not in live:
            slot.frame.dead[slot.name] = slots.pop(slot)


@contextmanager
def on(t: Trace, edge: Edge) -> Iterator[None]:
    """Trace at the point from which `edge` jumps."""
    state, t.state = t.state, edge.state
    try:
        with t.builder.block() as moves:
            yield
        edge.moves += moves
    finally:
        edge.state, t.state = t.state, state


def leave_function(t: Trace, value: Value) -> NoReturn:
    if t.frame.exit is not None:
        raise jump(t, t.frame.exit, value)
    clean_up(t, 0)
    t.builder.emit(Return(host.operand(t, value)))
    raise Ended


def leave_iteration(t: Trace, is_break: bool) -> NoReturn:
    exit, again = t.frame.loops[-1]
    raise jump(t, exit if is_break else again)
