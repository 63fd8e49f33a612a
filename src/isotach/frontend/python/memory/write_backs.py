"""Stores to variables and to Python's objects.

A store is written through before anything that could fail or look, so Python always sees the truth. It is
also remembered, so that reading it back costs nothing. Neighbouring ones become one call, so that Ctrl-C
cannot split a swap.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise, starmap
from typing import Any, NamedTuple

from isotach.backends.base import KeepsArrays, Rebuild
from isotach.frontend.array import Array, Scalar
from isotach.frontend.python.core.abstract_values import expect
from isotach.frontend.python.core.state import HeapSlot, Trace, flag_of
from isotach.frontend.python.core.values import Value
from isotach.frontend.python.memory import datamodel, heap, host, inputs, lifetimes, names
from isotach.ir import Block, HostCall, Kernel, Stmt, visit

_NAME = "write back"


class _Store(NamedTuple):
    write: Callable[[Any, Any, Any], None]
    key: Any
    # How many of the call's operands are its own, and what makes its owner and its value of them.
    width: int
    owner: Rebuild
    value: Rebuild
    # For a value that is one of them in another type: its position, and that type.
    number: tuple[int, type] | None
    is_array: bool


class _Stores:
    """A model of many objects spends its time here, so a number is stored without running byte code."""

    def __init__(self, stores: Sequence[_Store]) -> None:
        self.stores = stores
        starts = list(accumulate((store.width for store in stores), initial=0))
        self.spans = list(starmap(slice, pairwise(starts)))
        sources: list[Any] = []
        self._makers: list[Callable[[Any], Any]] = []
        for store, span in zip(stores, self.spans, strict=True):
            position, make = store.number or (None, store.value)
            sources += (span, span if position is None else span.start + position)
            self._makers += (store.owner, make)
        self._sources = operator.itemgetter(*sources)
        self._writes, self._keys = [store.write for store in stores], [store.key for store in stores]

    def __call__(self, *operands: Any) -> None:
        made = list(map(operator.call, self._makers, self._sources(operands)))
        # No byte code runs between these calls, and so no signal handler.
        deque(map(operator.call, self._writes, made[::2], self._keys, made[1::2]), 0)


def _emit(t: Trace, write: Callable[[Any, Any, Any], None], place: HeapSlot, value: Value) -> None:
    packer = host.Packer(t)
    owner, rebuild = packer.pack(place.owner), packer.pack(value)
    is_number = isinstance(value, Scalar) and len(value.parts) == 1 and value.expr in packer.operands
    number = (packer.operands[value.expr], value.type) if is_number else None
    store = _Store(write, place.key, len(packer.operands), owner, rebuild, number, isinstance(value, Array))
    function = t.builder.function(_Stores([store]))
    t.memory.destinations[function] = place
    t.builder.emit(HostCall("library", function, _NAME, tuple(packer.operands)))


def is_store(stmt: Stmt) -> bool:
    return isinstance(stmt, HostCall) and stmt.kind == "library" and stmt.name == _NAME


def split(function: Any, operands: Sequence[Any]) -> Iterator[tuple[_Store, Sequence[Any]]]:
    """Each store of a call, with its own operands."""
    joined: Any = function.function if isinstance(function, KeepsArrays) else function
    return zip(joined.stores, map(operands.__getitem__, joined.spans), strict=True)


def described(function: Any, operands: Sequence[Any], view: Any) -> Iterator[tuple[Any, Any, Any]]:
    """The owner, key and value of each store of a call. `view` is the value where an operand is no array."""
    for store, own in split(function, operands):
        try:
            value = store.value(own)
        except (AttributeError, TypeError, IndexError, ValueError):
            value = view
        yield store.owner(own), store.key, value


def keys(t: Trace, block: Block) -> frozenset[Any]:
    """The attributes and keys that the block stores to, before it is `joined`."""
    calls = (stmt for stmt in visit.outer_statements(block) if isinstance(stmt, HostCall))
    return frozenset(t.memory.destinations[call.function].key for call in calls if is_store(call))


def joined(block: Block, functions: list[Callable[..., Any]]) -> Block:
    """The block with each run of stores made one call, whose function is added to `functions`."""

    def one_call(run: Sequence[Any]) -> Stmt:
        each: list[Any] = [functions[stmt.function] for stmt in run]
        stores = _Stores([store for own in each for store in own.stores])
        # A store does not look at the contents of an array.
        functions.append(KeepsArrays(stores) if all(store.is_array for store in stores.stores) else stores)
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
