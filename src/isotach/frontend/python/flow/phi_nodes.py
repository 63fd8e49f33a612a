"""Phi nodes: where control flows together, one state that stands for all that arrive.

A value that differs between them is carried by a variable if it is a number, by a buffer's name if a loop
merely permutes arrays, and otherwise as a Python object, which is looked at afresh on arrival.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, TypeAlias

from isotach.frontend.array import Scalar, Unsupported, overflow
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.abstract_values import (
    NO_VALUE,
    NUMERIC,
    Abstract,
    AbstractEither,
    AbstractNumber,
    abstract_of,
    join,
)
from isotach.frontend.python.core.escapes import Ended
from isotach.frontend.python.core.jumps import Opening
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Edge, HeapSlot, Label, Local, State, Trace, flag_of
from isotach.frontend.python.core.values import (
    MISSING,
    UNBOUND,
    Either,
    Found,
    HostObject,
    Made,
    OneOf,
    Value,
    identical,
    leaves,
    retuple,
    variables,
)
from isotach.frontend.python.flow import alternatives, control
from isotach.frontend.python.memory import heap, host, inputs
from isotach.ir import Expr, ObjectRef, build, visit
from isotach.runtime.binding import Source

# A slot, then the keys that lead into the tuples, lists and dicts that it holds.
Path: TypeAlias = tuple[Any, ...]
Phi: TypeAlias = Scalar | Either | OneOf | ObjectRef


def land(t: Trace, label: Label) -> Value:
    """Go on from `label`, with the value that the jumps carried."""
    edges = control.arrivals(t, label)
    if not edges:
        raise Ended
    ended = {axis for edge in edges for axis in edge.axes[len(label.axes) :] if axis}
    if len(edges) == 1 and not ended:
        t.state = edges[0].state
    else:
        label.phis = _merge(t, edges, ended) + (_left_by_loops(t, label) if len(edges) == 1 else ())
    return t.state.slots.pop(None)


def _left_by_loops(t: Trace, label: Label) -> tuple[Expr, ...]:
    """With only one way out of a loop, what it has computed last serves as it is."""
    stretch = takewhile(lambda stmt: stmt != Opening(label), reversed(t.builder.body))
    used = set(variables(tuple(t.state.slots.values())))
    made = visit.assigned(tuple(stretch)).items()
    return tuple(build.var(name, dtype) for name, dtype in made if name in used and t.builder.is_steady(name))


def _merge(t: Trace, edges: list[Edge], ended: set[str]) -> tuple[Expr, ...]:
    """Gives the new variables that hold numbers."""
    alternatives.widen([edge.state for edge in edges])
    refetch = any(edge.state.epoch is not edges[0].state.epoch for edge in edges)
    while True:
        states = [edge.state for edge in edges]
        refetch = refetch or not _complete_stores(t, states)
        for state in states if refetch else ():
            state.forget_stores()
        _complete_locals(t, states)
        abstracts = {path: _abstract_along(t, edges, path) for path in differences(states, ended)}
        if not refetch and any(map(needs_refetch, abstracts, abstracts.values())):
            refetch = True
        elif not _realise_objects(t, edges, abstracts):
            break
    phis = {path: _phi_along(t, states, path, abstract) for path, abstract in abstracts.items()}
    for path, phi in phis.items():
        if (variable := integer_of(t, phi)) is not None and all(
            is_count(t, at(state, path)) for state in states
        ):
            t.builder.counters.add(variable)
    for edge in edges:
        with control.on(t, edge):
            hand_over(t, phis)
    common = {slot: value for slot, value in states[0].slots.items() if all(slot in s.slots for s in states)}
    t.state = State(common, states[0].epoch)
    if refetch:
        t.refetch()
    receive(t, phis, abstracts)
    numbers = (
        part for leaf in leaves(tuple(phis.values())) if isinstance(leaf, Scalar) for part in leaf.parts
    )
    return tuple(part for part in numbers if t.builder.shapes.epoch(part) is None)


def _phi_along(t: Trace, states: list[State], path: Path, abstract: Abstract) -> Phi:
    if abstract is not None or type(path[0]) is HeapSlot:
        return phi_for(t, abstract)
    cases = alternatives.cases_of(t, [at(state, path) for state in states])
    return alternatives.phi_for(t, cases) if cases else host.new_object(t)


def _abstract_along(t: Trace, edges: list[Edge], path: Path) -> Abstract:
    abstract: Abstract = NO_VALUE
    values = [at(edge.state, path) for edge in edges]
    for edge, value in zip(edges, values, strict=True):
        abstract = join(t, abstract, abstract_in(t, edge.state, value))
    return abstract if isinstance(abstract, NUMERIC) or not any(v is UNBOUND for v in values) else None


def abstract_in(t: Trace, state: State, value: Value) -> Abstract:
    with setting(t, state=state):
        return abstract_of(t, value)


def needs_refetch(path: Path, abstract: Abstract) -> bool:
    return not isinstance(abstract, NUMERIC) and (abstract is not None or type(path[0]) is HeapSlot)


def _realise_objects(t: Trace, edges: list[Edge], abstracts: dict[Path, Abstract]) -> bool:
    """Make real what must travel as an object. Says whether there was any."""
    changed = False
    for edge in edges:
        with control.on(t, edge):
            for path, abstract in abstracts.items():
                is_inside_real = len(path) > 1 and isinstance(t.state.slots[path[0]], Found)
                for made in () if isinstance(abstract, NUMERIC) or is_inside_real else virtual_at(t, path):
                    host.realise(t, made)
                    changed = True
    return changed


def virtual_at(t: Trace, path: Path) -> list[Made]:
    """The objects that are not yet real, but must be if what is at `path` is to travel as an object."""
    value = at(t.state, path)
    return [path[0]] if isinstance(value, list | dict) else host.virtual_parts(t, value)


def _complete_stores(t: Trace, states: list[State]) -> bool:
    """Give each state a value for the places that another has stored to, if that can be done."""
    places = [slot for state in states for slot in state.slots if type(slot) is HeapSlot]
    return all(recall(t, state, place) for place in dict.fromkeys(places) for state in states)


def recall(t: Trace, state: State, place: HeapSlot) -> bool:
    """Note in `state` what `place` holds, unless that is uncertain."""
    if place in state.slots:
        return True
    others = [slot.owner for slot in state.slots if type(slot) is HeapSlot and slot[1:] == place[1:]]
    if place.owner.born > state.epoch.born or (others and any(o.born for o in (place.owner, *others))):
        return False
    try:
        with setting(t, state=state):
            value = heap.load(t, place)
    except Unsupported:
        return False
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
        if isinstance(first, tuple | list | dict) and all(same_outline(first, value) for value in values):
            for key in first if isinstance(first, dict) else range(len(first)):
                compare((*path, key), [value[key] for value in values])
        elif not all(identical(first, value) for value in values) or not ended.isdisjoint(variables(first)):
            paths.append(path)

    for slot in states[0].slots:
        if all(slot in state.slots for state in states):
            compare((slot,), [state.slots[slot] for state in states])
    return paths


def same_outline(a: Any, b: Any) -> bool:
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


def phi_for(t: Trace, abstract: Abstract) -> Phi:
    if isinstance(abstract, AbstractEither):
        tests = tuple(t.builder.variable(bool) for _ in abstract.sides[1:])
        return Either(tests, tuple(_side_for(t, side) for side in abstract.sides))
    return t.builder.variable(abstract.type) if isinstance(abstract, AbstractNumber) else host.new_object(t)


def integer_of(t: Trace, value: Value) -> Expr | None:
    """What a number is if it is one of Python's integers."""
    sides = unions.cases(t.builder, value) if type(value) in (int, Scalar, Either) else {}
    return sides[int][1].expr if int in sides else None


def is_count(t: Trace, value: Value) -> bool:
    integer = integer_of(t, value)
    return integer is None or overflow.is_count(t.builder, integer)


def _side_for(t: Trace, abstract: AbstractNumber) -> Scalar:
    if abstract.twin and len(abstract.twin) == 1:
        return Scalar(t.builder, abstract.twin[0], abstract.type)
    return t.builder.variable(abstract.type)


def hand_over(t: Trace, phis: dict[Path, Phi]) -> None:
    """Give each phi node the value that its path has now, all at once."""
    objects = {path: name for path, name in phis.items() if isinstance(name, ObjectRef)}
    if objects:
        values = [at(t.state, path) for path in objects]
        function = host.same if len(values) == 1 else _all_same
        host.call(t, "library", function, values, name="carry", results=tuple(objects.values()))
    moves = [(to, at(t.state, path)) for path, to in phis.items() if isinstance(to, Scalar)]
    for path, to in phis.items():
        moves += unions.assignments(t.builder, to, at(t.state, path)) if isinstance(to, Either) else []
        moves += alternatives.assignments(t, to, at(t.state, path)) if isinstance(to, OneOf) else []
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


def receive(t: Trace, phis: dict[Path, Phi], abstracts: dict[Path, Abstract]) -> None:
    """Let the state read each path from its phi node."""
    for path, phi in phis.items():
        value: Value = phi
        if isinstance(phi, ObjectRef) and abstracts[path] is None:
            value = HostObject(t.tick(), name=phi.object)
        elif isinstance(phi, ObjectRef):
            value = inputs.fetch(t, Source("object", phi.object, describe(path)), abstracts[path])
        put(t.state, path, value)


def describe(path: Path) -> str:
    slot = path[0]
    stem = slot.name if type(slot) is Local else slot.cls.__name__ if type(slot) is Made else "result"
    return stem + "".join(f"[{key!r}]" for key in path[1:])
