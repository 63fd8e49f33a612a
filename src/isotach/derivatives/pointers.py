"""Points-to analysis: what a later binding may find, given what the program has handed to Python.

It looks into the objects of the call being traced, and takes no account of the order of statements. Whatever
rests on it is checked when the program runs.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from isotach.backends.base import External, View
from isotach.derivatives.sharing import inherits, key_in, key_of, view_of
from isotach.frontend.array.host import StandIn, Viewed
from isotach.frontend.python.core.knowledge import ANY_NAME
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.memory import host, inputs, write_backs
from isotach.ir import BufferRef, Expr, Fetch, HostCall, ObjectRef, Operand, build, visit
from isotach.ir.groups import rebound_together
from isotach.ir.types import FLOATS
from isotach.runtime import layout
from isotach.runtime.binder import Finder, take
from isotach.runtime.binding import Source, Traced
from isotach.transforms.differentiation.activity import leaves

# The host calls that do not change the containers that they are given.
_ONLY_LOOK = frozenset(
    {"item", "get", "len", "in", "is", "format", "copy", "keys", "values", "items", "index", "count"}
)
# Those that give one of the items.
_TAKING = frozenset({"item", "get", "pop", "popitem", "setdefault", "copy"})
# The number that stands for a call's first operand while its arguments are looked at. A float32 holds it.
_FIRST_MARK = 7654321.0


@dataclass(frozen=True)
class Held(StandIn):
    """The memory that a buffer has."""

    buffer: str


@dataclass(frozen=True)
class Place:
    """Where an object keeps a number."""

    owner: int
    key: Hashable


@dataclass(frozen=True)
class Unknown:
    # The buffers, variables and objects that it may have been computed from.
    depends: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Real:
    """Any other object, by identity."""

    identity: int
    value: Any = field(compare=False)


@dataclass(frozen=True)
class _Object:
    name: str


Target: TypeAlias = Held | Place | Unknown | Real
Targets: TypeAlias = dict[Target, None]


class PointsTo:
    def __init__(self, t: Trace, traced: Traced, find: Finder) -> None:
        self._traced, self._find = traced, find
        # The attributes and keys that callbacks store to.
        stored = {
            subject[1] for subject in t.memory.stored if isinstance(subject, tuple)
        } - traced.stored_keys
        self._volatile = stored | t.memory.volatile if t.callbacks else set()
        entry, outer = traced.bindings[0], list(visit.outer_statements(traced.program.body))
        self._arrays: dict[str, View] = {name: view_of(find(source)) for source, name in entry.arrays}
        self._by_address: dict[int, list[str]] = {}
        for name, view in self._arrays.items():
            self._by_address.setdefault(view.address, []).append(name)
        self._swapped = {name: group for group in rebound_together(outer) for name in group}
        # What each object, and each buffer of a later binding, may be.
        self._named: dict[str, Targets] = {
            name: {} for binding in traced.bindings[1:] for _, name in binding.arrays
        }
        self._stored: dict[Place, Targets] = {}
        # For each place of a number, what the program may store there, and by which call.
        self.numbers: dict[Place, dict[tuple[int, Expr | None], None]] = {}
        # The variable for what each held at entry.
        self.at_entry: dict[Place, Expr] = {}
        self._of_classes: list[tuple[type, object, Expr]] = []
        for source, variable, _ in reversed(entry.scalars):
            if source.parent is not None:
                owner = find(source.parent)
                self.at_entry[_place(owner, key_of(source))] = variable
                if isinstance(owner, type):
                    self._of_classes.append((owner, key_of(source), variable))
        # The places that a store may or may not go to, and the objects that calls change in unknown ways.
        self.uncertain: set[Place] = set()
        self._disturbed: dict[int, set[str]] = {}
        self._marks: dict[float, tuple[int, Expr]] = {}
        self._built: dict[int, Any] = {}
        self._named.update({name: self._real(find(source)) for source, name in entry.objects})
        size = -1
        while size != (size := self._size()):
            for stmt in outer:
                if isinstance(stmt, Fetch):
                    self._fetch(stmt)
                elif type(stmt) is HostCall and stmt.name != "release":
                    self._call(stmt)

    def _size(self) -> int:
        tables: tuple[dict[Any, Any], ...] = (self._named, self._stored, self.numbers, self._disturbed)
        return sum(1 + len(found) for table in tables for found in table.values())

    def of_name(self, name: str) -> Targets:
        return self._named.get(name, {})

    def numbers_in(self, call: HostCall) -> frozenset[str]:
        """What the numbers may vary with, in the container that a library call reads."""
        first = call.args[0] if call.kind == "library" and call.name in _TAKING else None
        targets = self.of_name(first.object) if isinstance(first, ObjectRef) else ()
        owners = {target.identity for target in targets if isinstance(target, Real)}
        values = [variable for place, variable in self.at_entry.items() if place.owner in owners]
        for place, stores in self.numbers.items():
            values += (value for _, value in stores if value and place.owner in owners)
        return frozenset(leaves(values)).union(*(self._disturbed.get(owner, ()) for owner in owners))

    def of(self, source: Source) -> Targets:
        if source.parent is None:
            return self.of_name(source.key) if source.step == "object" else self._real(self._find(source))
        return {target: None for parent in self.of(source.parent) for target in self._step(parent, source)}

    def _step(self, parent: Target, source: Source) -> Iterable[Target]:
        if isinstance(parent, Place):
            return (parent,) if source.step == "apply" else (Unknown(),)
        if not isinstance(parent, Real):
            return (Unknown(frozenset((parent.buffer,))) if isinstance(parent, Held) else parent,)
        owner, place = parent.value, _place(parent.value, key_of(source))
        found = dict(self._stored.get(place, {}))
        try:
            value = take(source, owner)
        except Exception:
            found |= {} if found else {Unknown(): None}
        else:
            if _is_number(value) and value in self._marks:
                self.numbers.setdefault(place, {})[self._marks[value]] = None
            found |= {place: None} if _is_number(value) else self._real(value)
            for cls, key, variable in self._of_classes:
                if key == place.key and inherits(owner, key, cls):
                    self.at_entry.setdefault(place, variable)
        if parent.identity in self._disturbed or not self._volatile.isdisjoint((place.key, ANY_NAME)):
            found[Unknown(frozenset(self._disturbed.get(parent.identity, ())))] = None
        return found

    def _real(self, value: Any) -> Targets:
        if isinstance(value, _Object):
            return self.of_name(value.name)
        if isinstance(value, Held):
            names = self._swapped.get(value.buffer, [value.buffer])
            return {target: None for name in names for target in self._named.get(name, (Held(name),))}
        if isinstance(value, Viewed):
            return {Unknown(frozenset((_buffer_of(value),))): None}
        if _is_number(value):
            return {Unknown(frozenset(leaves([self._marks[value][1]]) if value in self._marks else ())): None}
        if inputs.is_array(value):
            view = view_of(value)
            names = [
                name
                for name in self._by_address.get(view.address, ())
                if layout.same_view(self._arrays[name], view)
            ]
            return self._real(Held(names[0])) if names else {Unknown(): None}
        return {value if isinstance(value, Unknown) else Real(id(value), value): None}

    def _fetch(self, stmt: Fetch) -> None:
        binding = self._traced.bindings[stmt.binding]
        for source, name in (*binding.arrays, *binding.objects):
            self._named.setdefault(name, {}).update(self.of(source))

    def _operands(self, call: HostCall) -> list[Any]:
        def stand_in(operand: Operand) -> Any:
            if isinstance(operand, BufferRef | ObjectRef):
                return Held(operand.buffer) if isinstance(operand, BufferRef) else _Object(operand.object)
            if operand.dtype not in FLOATS:
                return 0
            mark = _FIRST_MARK + len(self._marks)
            self._marks[mark] = id(call), operand
            return mark

        return list(map(stand_in, call.args))

    def _call(self, call: HostCall) -> None:
        if id(call) not in self._built:
            self._built[id(call)] = self._evaluated(call)
        built, results = self._built[id(call)], [r.object for r in call.results if isinstance(r, ObjectRef)]
        if write_backs.is_store(call):
            for owner, key, value in built:
                self._store(call, owner, key, value)
            return
        if built is None:
            given = (
                target
                for arg in call.args
                if isinstance(arg, ObjectRef)
                for target in self.of_name(arg.object)
            )
            for target in given if call.kind == "library" and call.name not in _ONLY_LOOK else ():
                if isinstance(target, Real) and isinstance(target.value, list | dict | set):
                    self._disturbed.setdefault(target.identity, set()).update(operand_names(call.args))
        for position, name in enumerate(results):
            choices = [Unknown(frozenset((name,)))] if built is None else built[position]
            for choice in choices:
                self._named.setdefault(name, {}).update(self._real(choice))

    def _evaluated(self, call: HostCall) -> Any:
        """The stores of a write-back, or what each result of another call may be; None if unknown."""
        function, operands = self._traced.functions[call.function], self._operands(call)
        vague = Unknown(operand_names(call.args))
        if write_backs.is_store(call):
            return list(write_backs.described(function, operands, vague))
        if call.kind != "library" or not call.results:
            return None
        if not isinstance(function, External):
            return [[operand] for operand in operands] if call.name == "carry" else None
        try:
            values = function.arguments(operands)
        except (AttributeError, TypeError, IndexError, ValueError):  # of an object
            return [[vague]] * len(call.results)
        if call.name == "carry":
            return [[value] for value in values]
        if function.routine is operator.getitem and type(values[0]) is tuple:
            return [values[0]]
        if not host.is_builder(function.routine):
            return None
        if function.routine is host.instance and isinstance(values[0], _Object):
            classes = [own.value for own in self.of_name(values[0].name) if isinstance(own, Real)]
            return [[host.instance(cls, *values[1:]) for cls in classes] or [vague]]
        return [[function.routine(*values)]]

    def _store(self, call: HostCall, owner: Any, key: Any, value: Any) -> None:
        owners = [target for target in self._real(owner) if isinstance(target, Real)]
        for target in owners:
            place = _place(target.value, key)
            if _is_number(value):
                constant = (
                    build.const(float(value), "float64") if isinstance(value, float | np.floating) else None
                )
                self.numbers.setdefault(place, {})[self._marks.get(value, (id(call), constant))] = None
                self.uncertain.update([place] * (len(owners) > 1))
            self._stored.setdefault(place, {}).update(
                {place: None} if _is_number(value) else self._real(value)
            )


def operand_names(operands: Iterable[Operand]) -> frozenset[str]:
    """The buffers, variables and objects that a call's operands vary with."""
    return frozenset(
        name for arg in operands for name in (leaves([arg]) if isinstance(arg, Expr) else [arg[0]])
    )


def _buffer_of(view: Any) -> str:
    return _buffer_of(view.base) if isinstance(view, Viewed) else str(view.buffer)


def _place(owner: object, key: object) -> Place:
    return Place(id(owner), key_in(owner, key))


def _is_number(value: Any) -> bool:
    return isinstance(value, bool | int | float | np.number | np.bool_)
