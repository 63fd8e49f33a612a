"""Letting go of objects when Python would, for the sake of `__del__`, finalizers and weak references.

What a callback has made is released after the statement that drops it. What the call found at entry cannot
be, as the runtime may hold it to the end; a program whose result could depend on that runs in Python.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from types import FunctionType
from typing import Any

from isotach.backends.gpu.foreign import Sighting
from isotach.frontend.array import Array
from isotach.frontend.python import syntax
from isotach.frontend.python.core.state import Epoch, HeapSlot, Local, Trace
from isotach.frontend.python.core.values import (
    MISSING,
    Found,
    HostObject,
    Made,
    Value,
    is_definition,
    is_number,
    leaves,
)
from isotach.frontend.python.memory import bytecode, datamodel, heap
from isotach.ir import Block, Fetch, For, HostCall, Kernel, ObjectRef, Return, Stmt, While, visit
from isotach.runtime.binding import Guard

OBSTACLE = "it drops an object that has a finalizer or a weak reference"
_MOST_ITEMS = 64


@dataclass(frozen=True, slots=True)
class Drop(Stmt):
    """No variable holds these objects any longer. It exists only while tracing."""

    names: tuple[str, ...]


@contextmanager
def scope(t: Trace) -> Iterator[list[Value]]:
    """Around a statement, a test or a call, at whose end Python lets go of what no variable holds.

    A call adds its result to the list.
    """
    born, before = len(t.mortal), _held(t) if len(t.mortal) > t.never_held and not t.is_dry else {}
    results: list[Value] = []
    yield results
    if not t.is_dry and (before or len(t.mortal) > born):
        held = _held(t, *results)
        if not held and t.never_held == born:
            t.never_held = len(t.mortal)
        if names := tuple(name for name in dict.fromkeys((*before, *t.mortal[born:])) if name not in held):
            t.builder.body.append(Drop(names))


def _held(t: Trace, *results: Value) -> dict[str, None]:
    slots = t.state.slots
    pending = [*results, *(value for slot, value in slots.items() if type(slot) in (Local, HeapSlot))]
    pending += [value for frame in t.frames for value in frame.dead.values()]
    names: dict[str, None] = {}
    seen, mortal = set(), set(t.mortal[t.never_held :])
    while pending:
        for leaf in leaves(pending.pop()):
            if type(leaf) in (HostObject, Found) and leaf.name in mortal:
                names[leaf.name] = None
            elif type(leaf) is Made and leaf not in seen:
                seen.add(leaf)
                inside = slots.get(leaf)
                pending += (
                    inside.values() if type(inside) is dict else inside if type(inside) is list else [inside]
                )
    return names


def released(t: Trace, block: Block) -> Block:
    """The block with each Drop made a host call that clears those of its objects that nothing uses later."""
    if not t.mortal:
        return block
    epochs, clock = {epoch.number: epoch for epoch in t.epochs}, count()
    born: dict[str, int] = {}
    needed: dict[str, int] = {}
    times: dict[int, int] = {}
    # Those cleared in the block that makes them, so that the paths around that block need no host call.
    ended: set[str] = set()

    def measure(body: Block) -> None:
        for stmt in body:
            times[id(stmt)] = now = next(clock)
            needed.update(dict.fromkeys(_used(stmt, epochs), now))
            for result in stmt.results if isinstance(stmt, HostCall) else ():
                if isinstance(result, ObjectRef):
                    born.setdefault(result.object, now)
            born.update(dict.fromkeys(stmt.objects if isinstance(stmt, Fetch) else (), now))
            for inner in () if isinstance(stmt, Kernel) else visit.blocks(stmt):
                measure(inner)
            if isinstance(stmt, For | While):
                end = next(clock)
                needed.update({name: end for name, time in needed.items() if born.get(name, -1) < now < time})

    def rewrite(body: Block) -> Iterator[Stmt]:
        gone: set[str] = set()
        start = times[id(body[0])] if body else 0
        for stmt in body:
            if not isinstance(stmt, Drop):
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, rewrite)
                continue
            now = times[id(stmt)]
            left = (n for n in stmt.names if n not in gone and n not in ended)
            if names := [n for n in left if max(born.get(n, now), needed.get(n, 0)) < now]:
                gone.update(names)
                ended.update(n for n in names if born[n] >= start)
                clear = t.builder.function(_Nones(len(names)))
                yield HostCall("library", clear, "release", (), tuple(map(ObjectRef, names)), loc=stmt.loc)

    measure(block)
    return tuple(rewrite(block))


@dataclass(frozen=True)
class _Nones:
    count: int

    def __call__(self) -> Any:
        return None if self.count == 1 else [None] * self.count


def _used(stmt: Stmt, epochs: Mapping[int, Epoch]) -> Iterator[str]:
    operands = stmt.args if isinstance(stmt, HostCall) else [stmt.value] if isinstance(stmt, Return) else []
    yield from (operand.object for operand in operands if isinstance(operand, ObjectRef))
    if isinstance(stmt, Fetch):
        epoch = epochs[stmt.binding]
        items: list[Any] = [*epoch.guards, *epoch.arrays, *epoch.scalars, *epoch.objects]
        for source in (item.source for item in items):
            while source.parent is not None:
                source = source.parent
            if source.step == "object":
                yield source.key


def finalizer_stores(cls: type) -> bool:
    """Whether the class has a `__del__` of the user's that may change what compiled code reads."""
    finalizer = datamodel.lookup(cls, "__del__")
    if not isinstance(finalizer, FunctionType) or syntax.is_library(finalizer):
        return False
    return any(
        bytecode.in_code(code) or bytecode.may_resize(code) for code in bytecode.reached(finalizer, ())
    )


def is_watched(value: Any, depth: int = 2) -> bool:
    """Whether anything happens when the object goes, or when what it directly holds does."""
    if value is None or value is MISSING or is_number(value) or is_definition(value):
        return False
    is_referred_to = any(type(reference) is not Sighting for reference in weakref.getweakrefs(value))
    if is_referred_to or datamodel.lookup(type(value), "__del__") is not MISSING:
        return True
    getter = datamodel.dict_getter(type(value))
    inside = getter(value) if getter else value
    if not depth or type(inside) not in (list, tuple, dict) or len(inside) > _MOST_ITEMS:
        return False
    return any(is_watched(item, depth - 1) for item in (inside.values() if type(inside) is dict else inside))


def note_store(t: Trace, place: HeapSlot, value: Value) -> None:
    if t.is_dry or is_number(value):
        return
    if isinstance(value, Found):
        t.memory.moved.update(id(root.sample) for root in value.entry_roots)
    # An array that takes another's place is as a rule swapped with it.
    if not isinstance(value, Array) or t.builder.buffers[value.buffer].kind != "argument":
        t.memory.replaced.update(
            dict.fromkeys(place._replace(owner=root) for root in place.owner.entry_roots)
        )


def guards(t: Trace) -> Iterator[Guard]:
    """Whether each object that the program may drop is watched, where the rest of the call could tell."""
    for place in t.memory.replaced:
        peek = heap.peeker(place)
        old = peek(place.owner.sample)
        if id(old) not in t.memory.moved and (t.callbacks or finalizer_stores(type(old))):
            yield Guard(place.owner.source.apply(peek).apply(is_watched), "is", is_watched(old))
