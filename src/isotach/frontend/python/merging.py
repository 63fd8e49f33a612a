"""Where control flows together: one state that stands for all that arrive.

A value that differs between them is carried by a variable if it is a number, by a buffer's name if a loop
merely permutes arrays, and otherwise as a Python object, which is looked at afresh on arrival.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from isotach.frontend.array import Scalar, Unsupported, scalars
from isotach.frontend.python import heap, host, inputs, unions
from isotach.frontend.python.likeness import NO_VALUE, NUMERIC, Like, LikeEither, LikeNumber, join, like_of
from isotach.frontend.python.lowering import Jump, Landing, Opening
from isotach.frontend.python.signals import Ended
from isotach.frontend.python.state import Edge, Label, Local, Place, State, Trace, flag_of
from isotach.frontend.python.values import (
    MISSING,
    UNBOUND,
    Either,
    Made,
    Opaque,
    Value,
    identical,
    retuple,
    variables,
)
from isotach.ir import Expr, ObjectRef
from isotach.runtime.binding import Source

# A slot, then the keys that lead into the tuples, lists and dicts that it holds.
Path: TypeAlias = tuple[Any, ...]
Carrier: TypeAlias = Scalar | Either | ObjectRef


def open_label(t: Trace, live: Callable[[], frozenset[str]] | None = None) -> Label:
    label = Label(t.frame if t.frames else None, t.axes, len(t.cleanups), len(t.edges), live)
    t.builder.emit(Opening(label))
    return label


def clean_up(t: Trace, depth: int) -> None:
    """Trace the `finally` blocks and `__exit__` calls that lie on the way out."""
    pending = t.cleanups
    try:
        for position in reversed(range(depth, len(pending))):
            t.cleanups = pending[:position]
            pending[position]()
    finally:
        t.cleanups = pending


def jump(t: Trace, label: Label, value: Value = None) -> Ended:
    """Go to `label`. The caller raises the result."""
    clean_up(t, label.cleanups)
    edge = Edge(label, t.state.copy(), t.axes)
    edge.state.slots[None] = value
    t.edges.append(edge)
    t.builder.emit(Jump(label, edge))
    return Ended()


def arrivals(t: Trace, label: Label) -> list[Edge]:
    """Close the label, and give the edges that lead to it, without their dead variables."""
    since = t.edges[label.first_edge :]
    edges = [edge for edge in since if edge.label is label]
    t.builder.emit(Landing(label))
    if label.live is not None and (len(edges) > 1 or any(edge.axes != label.axes for edge in edges)):
        for edge in edges:
            drop_dead(edge.state, label, label.live())
    t.edges[label.first_edge :] = [edge for edge in since if edge.label is not label]
    return edges


def drop_dead(state: State, label: Label, live: frozenset[str]) -> None:
    state.slots = {
        slot: value
        for slot, value in state.slots.items()
        if type(slot) is not Local or slot.frame is not label.frame or slot.name.rstrip("?") in live
    }


def land(t: Trace, label: Label) -> Value:
    """Go on from `label`, with the value that the jumps carried."""
    edges = arrivals(t, label)
    if not edges:
        raise Ended
    ended = {axis for edge in edges for axis in edge.axes[len(label.axes) :] if axis}
    if len(edges) == 1 and not ended:
        t.state = edges[0].state
    else:
        _merge(t, edges, ended)
    return t.state.slots.pop(None)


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


def _merge(t: Trace, edges: list[Edge], ended: set[str]) -> None:
    refetch = any(edge.state.epoch is not edges[0].state.epoch for edge in edges)
    while True:
        states = [edge.state for edge in edges]
        refetch = refetch or not _complete_stores(t, states)
        for state in states if refetch else ():
            state.forget_stores()
        _complete_locals(t, states)
        likes = {path: _like_along(t, edges, path) for path in differences(states, ended)}
        if not refetch and any(map(needs_refetch, likes, likes.values())):
            refetch = True
        elif not _realise_objects(t, edges, likes):
            break
    carriers = {path: carrier_for(t, like) for path, like in likes.items()}
    for path, carrier in carriers.items():
        if (variable := integer_of(t, carrier)) is not None and all(
            is_count(t, at(state, path)) for state in states
        ):
            t.builder.counters.add(variable)
    for edge in edges:
        with on(t, edge):
            hand_over(t, carriers)
    common = {slot: value for slot, value in states[0].slots.items() if all(slot in s.slots for s in states)}
    t.state = State(common, states[0].epoch)
    if refetch:
        t.refetch()
    receive(t, carriers, likes)


def _like_along(t: Trace, edges: list[Edge], path: Path) -> Like:
    like: Like = NO_VALUE
    values = [at(edge.state, path) for edge in edges]
    for edge, value in zip(edges, values, strict=True):
        like = join(t, like, like_in(t, edge.state, value))
    return like if isinstance(like, NUMERIC) or not any(v is UNBOUND for v in values) else None


def like_in(t: Trace, state: State, value: Value) -> Like:
    present, t.state = t.state, state
    try:
        return like_of(t, value)
    finally:
        t.state = present


def needs_refetch(path: Path, like: Like) -> bool:
    return not isinstance(like, NUMERIC) and (like is not None or type(path[0]) is Place)


def _realise_objects(t: Trace, edges: list[Edge], likes: dict[Path, Like]) -> bool:
    """Make real what must travel as an object. Says whether there was any."""
    changed = False
    for edge in edges:
        with on(t, edge):
            for path, like in likes.items():
                for made in () if isinstance(like, NUMERIC) else virtual_at(t, path):
                    host.realise(t, made)
                    changed = True
    return changed


def virtual_at(t: Trace, path: Path) -> list[Made]:
    """The objects that are not yet real, but must be if what is at `path` is to travel as an object."""
    value = at(t.state, path)
    return [path[0]] if isinstance(value, list | dict) else host.virtual_parts(t, value)


def _complete_stores(t: Trace, states: list[State]) -> bool:
    """Give each state a value for the places that another has stored to, if that can be done."""
    places = [slot for state in states for slot in state.slots if type(slot) is Place]
    return all(recall(t, state, place) for place in dict.fromkeys(places) for state in states)


def recall(t: Trace, state: State, place: Place) -> bool:
    """Note in `state` what `place` holds, unless that is uncertain."""
    if place in state.slots:
        return True
    others = [slot.owner for slot in state.slots if type(slot) is Place and slot[1:] == place[1:]]
    if place.owner.born > state.epoch.born or (others and any(o.born for o in (place.owner, *others))):
        return False
    present, t.state = t.state, state
    try:
        value = heap.load(t, place)
    except Unsupported:
        return False
    finally:
        t.state = present
    if value is not MISSING:
        state.slots[place] = value
    return value is not MISSING


def _complete_locals(t: Trace, states: Sequence[State]) -> None:
    everywhere = states[0].slots.keys()
    for state in states[1:]:
        everywhere = everywhere & state.slots.keys()  # type: ignore[assignment]
    odd = [slot for state in states for slot in state.slots if type(slot) is Local and slot not in everywhere]
    for local in dict.fromkeys(
        Local(slot.frame, slot.name.rstrip("?")) for slot in odd if slot.frame in t.frames
    ):
        for state in states:
            allow_unbound(state, local)


def allow_unbound(state: State, local: Local) -> None:
    state.slots.setdefault(flag_of(local), local in state.slots)
    state.slots.setdefault(local, UNBOUND)


def differences(states: Sequence[State], ended: set[str]) -> list[Path]:
    """Where the states disagree, or mention the variable of a loop that has ended."""
    paths: list[Path] = []

    def compare(path: Path, values: list[Value]) -> None:
        first = values[0]
        if not ended and all(value is first for value in values):
            return
        if isinstance(first, tuple | list | dict) and all(_same_outline(first, value) for value in values):
            for key in first if isinstance(first, dict) else range(len(first)):
                compare((*path, key), [value[key] for value in values])
        elif not all(identical(first, value) for value in values) or not ended.isdisjoint(variables(first)):
            paths.append(path)

    for slot in states[0].slots:
        if all(slot in state.slots for state in states):
            compare((slot,), [state.slots[slot] for state in states])
    return paths


def _same_outline(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or len(a) != len(b):
        return False
    return not isinstance(a, dict) or list(a) == list(b)


def at(state: State, path: Path) -> Value:
    value = state.slots[path[0]]
    for key in path[1:]:
        value = value[key]
    return value


def put(state: State, path: Path, value: Value) -> None:
    def within(container: Any, keys: Path) -> Any:
        if not keys:
            return value
        copy = dict(container) if isinstance(container, dict) else list(container)
        copy[keys[0]] = within(container[keys[0]], keys[1:])
        return retuple(type(container), copy) if isinstance(container, tuple) else copy

    state.slots[path[0]] = within(state.slots.get(path[0]), path[1:])


def carrier_for(t: Trace, like: Like) -> Carrier:
    if isinstance(like, LikeEither):
        tests = tuple(t.builder.variable(bool) for _ in like.sides[1:])
        return Either(tests, tuple(_side_for(t, side) for side in like.sides))
    return t.builder.variable(like.type) if isinstance(like, LikeNumber) else host.new_object(t)


def integer_of(t: Trace, value: Value) -> Expr | None:
    """What a number is if it is one of Python's integers."""
    sides = unions.cases(t.builder, value) if type(value) in (int, Scalar, Either) else {}
    return sides[int][1].expr if int in sides else None


def is_count(t: Trace, value: Value) -> bool:
    integer = integer_of(t, value)
    return integer is None or scalars.is_count(t.builder, integer)


def _side_for(t: Trace, like: LikeNumber) -> Scalar:
    if like.twin and len(like.twin) == 1:
        return Scalar(t.builder, like.twin[0], like.type)
    return t.builder.variable(like.type)


def hand_over(t: Trace, carriers: dict[Path, Carrier]) -> None:
    """Give each carrier the value that its path has now, all at once."""
    objects = {path: name for path, name in carriers.items() if isinstance(name, ObjectRef)}
    if objects:
        values = [at(t.state, path) for path in objects]
        function = host.same if len(values) == 1 else _all_same
        host.call(t, "library", function, values, name="carry", results=tuple(objects.values()))
    moves = [(to, at(t.state, path)) for path, to in carriers.items() if isinstance(to, Scalar)]
    for path, to in carriers.items():
        moves += unions.assignments(t.builder, to, at(t.state, path)) if isinstance(to, Either) else []
    moves = [(to, False if value is UNBOUND else value) for to, value in moves if not identical(to, value)]
    assigned: set[str] = set()
    ready = []
    for variable, value in moves:
        is_stale = not assigned.isdisjoint(variables(value))
        ready.append(t.builder.snapshot(value) if is_stale else value)
        assigned.update(variables(variable))
    for (variable, _), value in zip(moves, ready, strict=True):
        t.builder.assign(variable, value)


def _all_same(*values: Any) -> tuple[Any, ...]:
    return tuple(map(host.same, values))


def receive(t: Trace, carriers: dict[Path, Carrier], likes: dict[Path, Like]) -> None:
    """Let the state read each path from its carrier."""
    for path, carrier in carriers.items():
        value: Value = carrier
        if isinstance(carrier, ObjectRef) and likes[path] is None:
            value = Opaque(carrier.object, t.tick())
        elif isinstance(carrier, ObjectRef):
            value = inputs.fetch(t, Source("object", carrier.object, describe(path)), likes[path])
        put(t.state, path, value)


def describe(path: Path) -> str:
    slot = path[0]
    stem = slot.name if type(slot) is Local else slot.cls.__name__ if type(slot) is Made else "result"
    return stem + "".join(f"[{key!r}]" for key in path[1:])
