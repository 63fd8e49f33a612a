"""Stores to variables and to Python's objects.

A store is written through before anything that could fail or look, so Python always sees the truth. It is
also remembered, so that reading it back costs nothing. Neighbouring ones become one call, so that Ctrl-C
cannot split a swap.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, starmap
from typing import Any

from isotach.backends.base import KeepsArrays, Rebuild
from isotach.frontend.array import Array
from isotach.frontend.python.core.abstract_values import expect
from isotach.frontend.python.core.state import HeapSlot, Trace, flag_of
from isotach.frontend.python.core.values import Value
from isotach.frontend.python.memory import datamodel, heap, host, inputs, lifetimes, names
from isotach.ir import Block, HostCall, Kernel, Stmt, visit

_NAME = "write back"


@dataclass(frozen=True)
class _Stores:
    # For each store, how many of the call's operands are its own, and what makes `(write, *args)` of them.
    parts: tuple[tuple[int, Rebuild], ...]
    # Whether the values are all arrays, whose contents a store does not look at.
    only_arrays: bool
    # For each store, what makes its owner and key.
    places: tuple[Rebuild, ...]

    def __call__(self, *operands: Any) -> None:
        calls, start = [], 0
        for count, prepare in self.parts:
            calls.append(prepare(operands[start : start + count]))
            start += count
        # No byte code runs between these calls, and so no signal handler.
        deque(starmap(operator.call, calls), 0)


def _emit(t: Trace, write: Callable[[Any, Any, Any], None], place: HeapSlot, value: Value) -> None:
    packer, owner, key = host.Packer(t), place.owner, place.key
    prepare = packer.applied(lambda *args: (write, *args), (owner, key, value))
    stores = _Stores(
        ((len(packer.operands), prepare),), isinstance(value, Array), (packer.pack((owner, key)),)
    )
    number = t.builder.function(stores)
    t.memory.destinations[number] = place
    t.builder.emit(HostCall("library", number, _NAME, tuple(packer.operands)))


def is_store(stmt: Stmt) -> bool:
    return isinstance(stmt, HostCall) and stmt.kind == "library" and stmt.name == _NAME


def described(function: Any, operands: Sequence[Any], view: Any) -> Iterator[tuple[Any, Any, Any]]:
    """The owner, key and value of each store of a call. `view` is the value where an operand is no array."""
    stores, start = getattr(function, "function", function), 0
    for (count, prepare), place in zip(stores.parts, stores.places, strict=True):
        own, start = operands[start : start + count], start + count
        try:
            yield prepare(own)[1:]
        except (AttributeError, TypeError, IndexError, ValueError):
            yield *place(own), view


def keys(t: Trace, block: Block) -> frozenset[Any]:
    """The attributes and keys that the block stores to, before it is `joined`."""
    calls = (stmt for stmt in visit.outer_statements(block) if isinstance(stmt, HostCall))
    return frozenset(t.memory.destinations[call.function].key for call in calls if is_store(call))


def joined(block: Block, functions: list[Callable[..., Any]]) -> Block:
    """The block with each run of stores made one call, whose function is added to `functions`."""

    def one_call(run: Sequence[Any]) -> Stmt:
        each: list[Any] = [functions[stmt.function] for stmt in run]
        parts, places = tuple(part for s in each for part in s.parts), tuple(s.places[0] for s in each)
        stores = _Stores(parts, all(s.only_arrays for s in each), places)
        functions.append(KeepsArrays(stores) if stores.only_arrays else stores)
        operands = tuple(operand for stmt in run for operand in stmt.args)
        return HostCall("library", len(functions) - 1, _NAME, operands, loc=run[0].loc)

    def rewrite(body: Block) -> Iterator[Stmt]:
        for are_stores, run in groupby(body, is_store):
            if are_stores:
                yield one_call(list(run))
            else:
                yield from (s if isinstance(s, Kernel) else visit.map_blocks(s, rewrite) for s in run)

    return tuple(rewrite(block))


def store(t: Trace, place: HeapSlot, value: Value, write: Callable[[Any, Any, Any], None]) -> None:
    """Have `write(owner, key, value)` put the value there."""
    lifetimes.note_store(t, place, t.resolve(value))
    twins = list(heap.stores_to(t, place))
    _emit(t, write, place, value)
    value = t.resolve(value)
    for target in (place, *twins):
        t.state.slots[target] = value
    written = t.memory.written.setdefault(place.key, {})
    written.update(dict.fromkeys(place.owner.entry_roots))
    if place.step == "attribute" or isinstance(place.key, str):
        _note_presence(t, place)
    for root in place.owner.roots:
        expect(t, (inputs.identity(root), place.key), value)


def _note_presence(t: Trace, place: HeapSlot) -> None:
    """A store that adds a key changes what `vars` or `globals` lists."""
    if isinstance(datamodel.lookup(place.owner.cls, place.key), datamodel.SLOTS):
        return
    for root in place.owner.entry_roots:
        t.memory.keys_stored[root, place.key] = None
        if place.key not in inputs.storage(root):
            heap.note_resized(t, place.owner)


def assign(t: Trace, name: str, value: Value, is_bound: Value = True) -> None:
    frame = t.frame
    if (local := names.local_of(frame, name)) is not None:
        t.state.slots[local] = value
        t.state.slots.pop(flag_of(local), None)
        if is_bound is not True:
            t.state.slots[flag_of(local)] = is_bound
        local.frame.dead.pop(name, None)
    elif (cell := names.cell_of(t, frame, name)) is not None:
        store(t, HeapSlot(cell, "attribute", "cell_contents"), value, setattr)
    else:
        store(t, HeapSlot(frame.globals, "item", name), value, operator.setitem)
