"""Reading the objects outside the program, and what may have become of them since the call began."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import product
from types import CellType
from typing import Any, NamedTuple

from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.python.core.abstract_values import (
    ABSENT,
    NO_VALUE,
    NUMERIC,
    Abstract,
    AbstractArray,
    abstract_of,
    join,
    pinned,
    unsettled,
)
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.knowledge import ANY_NAME, Memory, deleted
from isotach.frontend.python.core.state import Epoch, HeapSlot, Read, Trace
from isotach.frontend.python.core.values import MISSING, Found, Value, is_definition, is_number, parts
from isotach.frontend.python.memory import datamodel, inputs
from isotach.ir import build
from isotach.runtime.binding import Guard, Source

# The key under which the size and keys of a container are read.
_SHAPE = ("shape",)
_GEOMETRY = ("origin", "_origin", "__gt_origin__", "extent", "_extent", "_interior")
# An origin up to this is a halo's width, and is compiled in. A larger one follows the size of the grid.
WIDEST_HALO = 4


class Contains(NamedTuple):
    """The step that asks a dict for a key."""

    key: Any

    def __call__(self, container: Any) -> bool:
        return self.key in container


def contains(key: Any) -> Callable[[Any], bool]:
    return operator.methodcaller("__contains__", key)


def is_array_like(cls: type) -> bool:
    return any(datamodel.lookup(cls, name) is not MISSING for name in ("__array_interface__", "__array__"))


def peeker(place: HeapSlot) -> Callable[[Any], Any]:
    """What finds the value, or MISSING, in the real owner."""
    if place.step == "apply":
        return partial(place.key)
    return partial(datamodel.stored if place.step == "attribute" else _item, place.key)


def _item(key: Any, container: Any) -> Any:
    try:
        return container[key]
    except LookupError:
        return MISSING


def _step(parent: Source, place: HeapSlot, name: str) -> Source:
    if place.step == "apply":
        what = f"len({parent.path})" if place.key is len else parent.path
        what = f"({place.key.key!r} in {what})" if isinstance(place.key, Contains) else what
        return Source("apply", place.key, what, parent)
    source = parent.attribute(place.key) if place.step == "attribute" else parent.item(place.key)
    if place.step == "attribute" and place.key in ("data", "_data") and is_array_like(place.owner.cls):
        # A quantity's array goes by the quantity's name.
        name = parent.path
    if place.step == "attribute" and not datamodel.reads_storage(place.owner.cls, place.key):
        return Source("apply", datamodel.reader(place.owner.cls, place.key), name or source.path, parent)
    return Source(source.step, source.key, name, parent) if name else source


def _absence(parent: Source, place: HeapSlot) -> Guard:
    if place.step == "attribute":
        return Guard(parent.apply(datamodel.reader(place.owner.cls, place.key)), "is", MISSING)
    if issubclass(place.owner.cls, dict):
        return Guard(parent.apply(contains(place.key)), "is", False)
    return Guard(parent, "length", len(place.owner.sample))


def _is_geometry(place: HeapSlot) -> bool:
    """Whether this is where a quantity says which part of its array is the interior."""
    return place.key in _GEOMETRY and is_array_like(place.owner.cls)


def _lined_up(t: Trace, value: Value, role: tuple[Any, ...]) -> Value:
    """Quantities share a variable for each size, and their halos are compiled in, so that kernels fuse."""
    if type(value) in (tuple, slice):
        inner = [_lined_up(t, part, (*role, position)) for position, part in enumerate(parts(value))]
        return tuple(inner) if type(value) is tuple else slice(*inner)
    if not isinstance(value, Scalar) or value.type is not int:
        return value
    number = t.builder.example(value.expr)
    is_start = "origin" in role[0] or (len(role) == 3 and role[-1] == 0)
    shared = (
        build.const(number)
        if is_start and number <= WIDEST_HALO
        else t.shared.setdefault((role, number), value.expr)
    )
    t.builder.unify(value.expr, shared)
    return t.number(shared)


def load_at_entry(t: Trace, place: HeapSlot, name: str = "") -> Value:
    """What was there when the call began, or MISSING. `name` replaces the path, for a global or a cell."""
    if place not in t.entry.known:
        root = place.owner
        sample = peeker(place)(root.sample)
        source = t.memory.sources[t.entry, place] = _step(root.source, place, name)
        if sample is MISSING:
            t.entry.guards.append(_absence(root.source, place))
            t.entry.known[place] = MISSING
        else:
            value = inputs.wrap(t, source, sample)
            t.entry.known[place] = _lined_up(t, value, (place.key,)) if _is_geometry(place) else value
        t.memory.read.setdefault(place.key, {})[root] = None
    return t.entry.known[place]


def load(t: Trace, place: HeapSlot, name: str = "") -> Value:
    """What is there now, or MISSING."""
    if not t.is_dry and (_is_own_stop_flag(t, place, name) or _may_be_interrupted(t, place, name)):
        t.refetch()
    for slot in [place] if place in t.state.slots else stores_to(t, place):
        if t.loops:
            t.reads += read_back(t.state.epoch, slot, t.state.slots[slot], name)
        return t.state.slots[slot]
    is_at_entry = t.state.epoch is t.entry and place.owner.born == 0
    value = load_at_entry(t, place, name) if is_at_entry else _load_later(t, place, name)
    if t.is_dry or (place.step == "apply" and place.key is not len and type(place.key) is not Contains):
        return value
    source = t.memory.sources[t.state.epoch, place]
    if isinstance(value, Scalar) and t.loop_starts and place.step != "apply" and not _is_geometry(place):
        value = _renewed(t, place, source, value)
    # An earlier note may be of an attempt that was taken back.
    if isinstance(value, Scalar) and not _is_read_before(t, value, len(t.reads)):
        t.memory.first_reads[value.expr] = len(t.reads)
    t.reads.append(Read(t.state.epoch, place, source, value))
    return value


def read_back(epoch: Epoch, place: HeapSlot, value: Value, name: str = "") -> Iterator[Read]:
    """The read of what the program has stored, if the epoch has a way to the place."""
    if place.owner.epoch is epoch and place.owner.born <= epoch.born:
        yield Read(epoch, place, _step(place.owner.source, place, name), value, is_stored=True)


def _renewed(t: Trace, place: HeapSlot, source: Source, number: Scalar) -> Scalar:
    """A loop may take over another thread's number, but what was read before the loop must stay as it is."""
    epoch, start = t.state.epoch, t.loop_starts[-1].reads
    # Integers keep their one variable, on which proofs about indices rest.
    if number.dtype.kind in "bf" and _is_read_before(t, number, start) and not t.builder.linearise:
        key = (place, len(t.loop_starts))
        if key not in epoch.known:
            epoch.known[key] = inputs.bind_again(t, source, number)
        number = epoch.known[key]
    if t.may_end_loop and number.expr.op == "var":
        t.memory.awaited.add(number.expr.value)
    return number


def _is_read_before(t: Trace, number: Scalar, count: int) -> bool:
    first = t.memory.first_reads.get(number.expr, count)
    return first < count and t.reads[first].value is number


def _is_own_stop_flag(t: Trace, place: HeapSlot, name: str) -> bool:
    """Whether this is as in `self.running = True; while self.running`. It is read afresh from then on."""
    value = t.state.slots.get(place) if t.may_end_loop else None
    is_flag = type(value) is bool or (isinstance(value, Scalar) and value.type is bool)
    if not is_flag or value is not t.loop_starts[-1].stored.get(place):
        return False
    t.memory.installed |= {name if place.owner.cls is CellType else place.key}
    return True


def _load_later(t: Trace, place: HeapSlot, name: str) -> Value:
    parent = inputs.source_now(t, place.owner)
    known = t.state.epoch.known
    if place not in known:
        abstract = expected(t, place, name)
        abstract = pinned(abstract) if _is_geometry(place) else abstract
        source = t.memory.sources[t.state.epoch, place] = _step(parent, place, name)
        known[place] = MISSING if abstract == ABSENT else inputs.fetch(t, source, abstract)
        # A module may gain a name when it is first asked for it.
        is_plain_dict = place.owner.cls is dict and not is_namespace(place.owner)
        if abstract == ABSENT and (place.step == "attribute" or is_plain_dict):
            t.state.epoch.guards.append(_absence(parent, place))
        if place.step == "apply" and isinstance(known[place], Scalar):
            t.memory.soft.add(known[place].expr.value)
    return known[place]


def _may_be_interrupted(t: Trace, place: HeapSlot, name: str) -> bool:
    """Whether this is a flag, number or word that a signal handler may set. Only its name tells."""
    label = name if place.owner.cls is CellType else place.key
    if place.step == "apply" or label not in t.memory.interrupted | t.memory.installed:
        return False
    found = [load_at_entry(t, place._replace(owner=root), name) for root in place.owner.entry_roots]
    # A word that is unknown costs callbacks, so it is looked at again only where a loop may wait for it.
    return any(value is None or is_number(value) or (t.loops and _is_setting(value)) for value in found)


def _is_setting(value: Value) -> bool:
    return isinstance(value, enum.Enum) or (isinstance(value, Found) and value.cls is str)


def expected(t: Trace, place: HeapSlot, name: str = "") -> Abstract:
    """What a later binding should find: what was there at entry, or anything stored since."""
    memory, abstract = t.memory, NO_VALUE
    label = name or place.key
    owners = [("exposed", inputs.identity(root)) for root in place.owner.roots]
    memory.consult(*owners)
    memory.read_later.update(dict.fromkeys(place.owner.entry_roots))
    is_named = isinstance(label, str) and memory.is_volatile(label)
    is_assigned = is_named or (memory.is_volatile(ANY_NAME) and _is_data(t, place, name))
    is_assigned = is_assigned or not memory.exposed.isdisjoint(owners)
    volatile = is_assigned or _may_be_interrupted(t, place, name)
    if place.step == "attribute" and volatile and _may_vanish(t, place):
        raise Unsupported(f"'{place.owner.source.path}' may or may not have {place.key!r} by then")
    result: Abstract = abstract
    for root in place.owner.roots:
        subject = (inputs.identity(root), place.key)
        memory.consult(subject)
        if isinstance(root, Found):
            first = load_at_entry(t, place._replace(owner=root), name)
        else:
            first = None if subject in memory.initial else MISSING
        if first is MISSING:
            if volatile or subject in memory.stored or len(place.owner.roots) > 1:
                raise Unsupported(f"'{place.owner.source.path}' may or may not have {place.key!r} by then")
            return ABSENT
        if isinstance(root, Found):
            result = join(t, result, abstract_of(t, first))
        if subject in memory.stored:
            result = join(t, result, memory.stored[subject])
    if (is_assigned and isinstance(result, NUMERIC)) or (is_named and isinstance(result, AbstractArray)):
        return None
    return unsettled(result) if volatile else result


def _may_vanish(t: Trace, place: HeapSlot) -> bool:
    """Whether a callback may delete the attribute, or Python would then have somewhere else to look."""
    return t.memory.is_volatile(deleted(place.key)) or not datamodel.reads_storage(place.owner.cls, place.key)


def _is_data(t: Trace, place: HeapSlot, name: str) -> bool:
    """Whether what was there at entry is no module, class or function."""
    found = [load_at_entry(t, place._replace(owner=root), name) for root in place.owner.entry_roots]
    return not any(map(is_definition, found))


def stores_to(t: Trace, place: HeapSlot) -> Iterator[HeapSlot]:
    """The remembered stores that went to the same place by another path."""
    if place.key not in t.memory.written:
        return
    for other in list(t.state.slots):
        if type(other) is not HeapSlot or other == place or other.key != place.key:
            continue
        if all(owner.epoch is t.entry and not owner.born for owner in (other.owner, place.owner)):
            t.memory.read.setdefault(place.key, {})[place.owner] = None
            if inputs.identity(other.owner) == inputs.identity(place.owner) and _are_alike(other, place):
                # What is remembered may be the default of the other owner's class.
                if _default(other) is not MISSING and _default(other) is not _default(place):
                    t.refetch()
                    return
                yield other
        elif other.owner.cls is place.owner.cls or _storages(other) & _storages(place):
            t.refetch()
            return


def _default(place: HeapSlot) -> Any:
    return datamodel.lookup(place.owner.cls, place.key) if place.step == "attribute" else MISSING


def _storages(place: HeapSlot) -> set[Hashable]:
    return set(map(inputs.identity, place.owner.roots))


def _are_alike(a: HeapSlot, b: HeapSlot) -> bool:
    """Whether they are the same place if their owners have the same storage. A slot is not in the dict."""
    if a.owner.sample is b.owner.sample:
        return a.step == b.step
    return not any(
        isinstance(datamodel.lookup(place.owner.cls, place.key), datamodel.SLOTS) for place in (a, b)
    )


def decide(t: Trace, found: Found, predicate: Callable[[Any], bool]) -> bool:
    """`predicate(found)`, which is taken for configuration: it is asked at entry, and guarded."""
    roots = found.entry_roots
    answers = [predicate(root.sample) for root in roots]
    if len(roots) < len(found.roots) or len(set(answers)) != 1:
        raise Unknown
    for root in roots:
        inputs.guard_once(t.entry, (root, predicate), root.source.apply(predicate), "is", answers[0])
    if t.state.epoch is not t.entry:
        source = inputs.source_now(t, found).apply(predicate)
        inputs.guard_once(t.state.epoch, (found, predicate), source, "is", answers[0])
    return answers[0]


def note_exposed(t: Trace, found: Found) -> None:
    """Code that cannot be studied is handed this object, and may change whatever it holds."""
    if issubclass(found.cls, list | dict | set):
        note_resized(t, found)
    t.memory.exposed_roots.update(dict.fromkeys(found.entry_roots))
    for subject in [("exposed", inputs.identity(root)) for root in found.roots]:
        if subject not in t.memory.exposed:
            t.memory.exposed.add(subject)
            t.memory.revise(subject)


def is_namespace(container: Found) -> bool:
    """Whether the dict holds the variables of a module."""
    return any("__builtins__" in root.sample for root in container.entry_roots if root.cls is dict)


def has_stores(t: Trace, container: Found) -> bool:
    return any(type(slot) is HeapSlot and slot.owner.cls is container.cls for slot in t.state.slots)


def is_resized(t: Trace, container: Found) -> bool:
    """Whether the program or a callback changes the size of this list or dict."""
    subjects = [inputs.identity(root) for root in container.roots]
    t.memory.consult(*subjects)
    t.memory.read.setdefault(_SHAPE, {}).update(dict.fromkeys(container.entry_roots))
    if t.state.epoch is not t.entry and (
        t.memory.has_volatile_names() if container.owner else t.memory.is_volatile(ANY_NAME)
    ):
        return True
    return any(subject in t.memory.resized for subject in subjects) or _is_resized_by_signals(t, container)


def _is_resized_by_signals(t: Trace, container: Found) -> bool:
    if not t.memory.resized_by_signals:
        return False
    roots, is_one = container.entry_roots, partial(_is_among, t.memory.resized_by_signals)
    for root in roots:
        inputs.guard_once(t.entry, (root, "signals"), root.source.apply(is_one), "is", is_one(root.sample))
    return any(is_one(root.sample) for root in roots)


def _is_among(identities: frozenset[int], value: Any) -> bool:
    return id(value) in identities


def note_resized(t: Trace, container: Found) -> None:
    t.memory.written.setdefault(_SHAPE, {}).update(dict.fromkeys(container.entry_roots))
    for subject in map(inputs.identity, container.roots):
        if subject not in t.memory.resized:
            t.memory.resized.add(subject)
            t.memory.revise(subject)


def _rivals(memory: Memory) -> Iterator[tuple[Found, Found]]:
    """Pairs in which a change to the first would show in the second, if they were one object."""
    for key, writers in memory.written.items():
        yield from product(writers, (*writers, *memory.read.get(key, ())))
    trusted = [root for root in memory.read_later if root not in memory.exposed_roots]
    yield from product(memory.exposed_roots, trusted)


def alias_guards(t: Trace) -> Iterator[Guard]:
    """Keep it true which paths lead to storage that the call may change, and which keys it adds there."""
    settled: set[tuple[Found, Found]] = set()
    storage_of = functools.cache(inputs.storage_source)
    for writer, other in _rivals(t.memory):
        if other is writer or (other, writer) in settled or (writer, other) in settled:
            continue
        first, second = storage_of(writer), storage_of(other)
        is_fixed = first.step == second.step == "constant"
        if not is_fixed and type(inputs.storage(other)) is type(inputs.storage(writer)):
            settled.add((writer, other))
            is_same = inputs.identity(other) == inputs.identity(writer)
            yield Guard(second, "same" if is_same else "distinct", first)
    if _SHAPE in t.memory.read:
        for root, key in t.memory.keys_stored:
            yield Guard(storage_of(root).apply(contains(key)), "is", key in inputs.storage(root))


def load_fixed(t: Trace, place: HeapSlot) -> Value:
    """What is there, for a place that no call is expected to change: a function's cells and defaults."""
    return (
        load_at_entry(t, place) if place.owner.epoch is t.entry and not place.owner.born else load(t, place)
    )
