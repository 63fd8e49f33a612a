"""Arrays that the program itself comes to hold in two places, as after `state.old = state.new`.

A later binding finds them under both names, which no look at the objects on entry could foretell.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from isotach.frontend.array import Array
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import leaves
from isotach.frontend.python.memory import inputs
from isotach.ir.groups import connected

# The objects that its owner may be, and its key.
_Place = tuple[frozenset[Hashable], Any]


def aliased(t: Trace) -> tuple[frozenset[str], ...]:
    """Groups of buffers that may share memory for that reason. A swap alone makes no group."""
    homes: defaultdict[str, set[_Place]] = defaultdict(set)
    doubled: set[str] = set()
    for epoch in t.epochs:
        for buffer, place in _held(epoch.known):
            homes[buffer].add(place)
        for _, buffer in epoch.arrays:
            if buffer not in homes:  # It has come along one of several paths.
                homes[buffer].update(*(homes[other] for other in t.builder.layout_sources.get(buffer, ())))
        for stores in epoch.stores:
            overwritten = set(map(_place, stores))
            holders: dict[str, set[_Place]] = {}
            for buffer, place in _held(stores):
                holders.setdefault(buffer, homes[buffer] - overwritten).add(place)
                homes[buffer].add(place)
            doubled.update(buffer for buffer, places in holders.items() if len(places) > 1)
    links: Iterator[list[Hashable]] = (
        [buffer, *((root, key) for roots, key in places for root in roots)]
        for buffer, places in homes.items()
    )
    groups = (frozenset(name for name in group if isinstance(name, str)) for group in connected(links))
    return tuple(group for group in groups if not doubled.isdisjoint(group))


def _place(slot: HeapSlot) -> _Place:
    return frozenset(map(inputs.identity, slot.owner.roots)), slot.key


def _held(slots: Mapping[Any, Any]) -> Iterator[tuple[str, _Place]]:
    for slot, value in slots.items():
        if type(slot) is HeapSlot:
            yield from ((leaf.buffer, _place(slot)) for leaf in leaves(value) if isinstance(leaf, Array))
