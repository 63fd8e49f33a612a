"""Arrays that a loop swaps or replaces, carried by permuting the names of buffers.

The loop works on second names, so nothing else that refers to the arrays is disturbed. Once the whole
program is known, the two names of an array become one wherever the first is no longer needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from isotach.frontend.array import Array
from isotach.frontend.array.dead_code import names_used
from isotach.frontend.array.indexing import Range, subscript
from isotach.frontend.array.values import ViewOp
from isotach.frontend.python.core.jumps import Alias
from isotach.frontend.python.core.state import Local, Trace
from isotach.frontend.python.core.values import Value
from isotach.frontend.python.memory import inputs
from isotach.ir import (
    Allocate,
    Block,
    Break,
    BufferRef,
    Continue,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    ObjectRef,
    Rebind,
    Return,
    Stmt,
    While,
    build,
    visit,
)
from isotach.runtime.binding import ArrayInput, Source

Live = frozenset[str]


def _are_arrays(t: Trace, values: Sequence[Value]) -> bool:
    return all(isinstance(value, Array) and value.buffer not in t.protected for value in values)


def make_whole(t: Trace, older: int) -> None:
    """Give memory of its own to each variable that is all of a new array in another shape, as `a.T` is.

    That array must be one of this iteration's, which nothing else refers to, so that no one can tell.
    """
    slots, made = t.state.slots, islice(t.builder.buffers.values(), older, None)
    private = {b.name for b in made if b.kind == "temporary"}.difference(t.protected)
    views = {
        slot: value
        for slot, value in slots.items()
        if type(slot) is Local
        and isinstance(value, Array)
        and value.buffer in private
        and _is_reshaped(value)
    }
    if views and (holders := t.state.holders()):
        slots.update({slot: view.copy("K") for slot, view in views.items() if holders[view.buffer] == 1})


def _is_reshaped(view: Array) -> bool:
    """Whether it has all the elements of its buffer, and steps through memory as a copy would."""

    def keeps_all(step: ViewOp) -> bool:
        ranges = (item for item in step.args if isinstance(item, Range))
        is_plain = step.function is subscript and all(item.step is build.ONE for item in ranges)
        return is_plain or step.function in (np.transpose, np.reshape)

    are_long = [[size for size in dims if size is not build.ONE] for dims in (view.dims, view.buffer_dims)]
    is_cut = any(step.function is subscript for step in view.steps) and are_long[0] != are_long[1]
    return bool(view.steps) and all(map(keeps_all, view.steps)) and not is_cut


def can_begin(t: Trace, arrays: Sequence[Value]) -> bool:
    if not _are_arrays(t, arrays):
        return False
    # The runtime takes it that all the arrays that a loop permutes may be written.
    if not all(inputs.is_writeable(t, array.buffer) for array in arrays if array.buffer in t.memory.arrays):
        return False
    buffers = [t.builder.buffers[array.buffer] for array in arrays]
    private = [name for name in t.aliased_temporaries if name not in t.escaped]
    # Only the arrays of one binding are known not to overlap.
    return len({b.epoch for b in buffers if b.kind != "temporary" and b.name not in private}) <= 1


def begin(t: Trace, arrays: Sequence[Array]) -> list[Array]:
    """The same arrays under second names."""
    builder, firsts = t.builder, {array.buffer: array for array in arrays}
    sources = tuple(firsts)
    targets = tuple(builder.names.fresh("level") for _ in sources)
    epoch = max((builder.buffers[source].epoch for source in sources), default=0)
    for target, source in zip(targets, sources, strict=True):
        if builder.buffers[source].kind == "temporary" or source in t.aliased_temporaries:
            t.aliased_temporaries += [source, target]
        # The array layer takes it that nothing shares memory with a temporary.
        builder.escape(firsts[source])
        builder.buffers[target] = replace(builder.buffers[source], name=target, kind="result", epoch=epoch)
        if source in builder.layouts:
            builder.layouts[target] = builder.layouts[source]
        builder.layout_sources[target] = (source,)
        if source in builder.models:
            builder.models[target] = builder.models[source]
        t.aliases[target] = sources
    if targets:
        builder.emit(Alias(targets, sources))
    return [array.on(targets[sources.index(array.buffer)]) for array in arrays]


def possible_origins(t: Trace, buffer: str, stop: set[str]) -> set[str]:
    """The buffers whose memory `buffer` may have been given by loops further in."""
    sources = () if buffer in stop else t.aliases.get(buffer, ())
    return set(sources).union(*(possible_origins(t, source, stop) for source in sources))


def may_be_one(t: Trace, buffers: Sequence[str]) -> bool:
    """Whether swaps may have left two of the names with one array."""
    return _have_common_memory(t, {name: possible_origins(t, name, set()) | {name} for name in buffers})


def _have_common_memory(t: Trace, origins: Mapping[str, set[str]]) -> bool:
    """The names that one loop permutes have the same origins, but never the same memory."""
    return any(
        origins[first] & origins[second] and t.aliases.get(first) is not t.aliases.get(second)
        for first, second in combinations(origins, 2)
    )


def can_repeat(t: Trace, heads: Sequence[Array], ends: Sequence[Value], older: int) -> bool:
    """Whether `ends` are arrays of the loop's own, each with separate memory. `older` buffers are not."""
    if not _are_arrays(t, ends):
        return False
    # Views of one buffer must be replaced by views of one other.
    moves = {(head.buffer, end.buffer) for head, end in zip(heads, ends, strict=True)}
    if any(len(set(side)) < len(moves) for side in zip(*moves, strict=True)):
        return False
    own = {head.buffer for head in heads}
    made = {b.name for b in islice(t.builder.buffers.values(), older, None) if b.kind != "argument"}
    origins = {end.buffer: possible_origins(t, end.buffer, own) for end in ends}
    if not all({name, *sources} <= made and sources.isdisjoint(origins) for name, sources in origins.items()):
        return False
    return not _have_common_memory(t, origins) and all(map(partial(_are_alike, t), heads, ends))


def _are_alike(t: Trace, head: Array, end: Array) -> bool:
    """Whether they are the same view of buffers of one type and shape."""
    kinds = ((a.dtype, a.is_whole, a.writable, a.ndim, len(a.buffer_dims)) for a in (head, end))
    if len(set(kinds)) > 1 or not t.same_sizes(head.buffer_dims, end.buffer_dims):
        return False
    is_plain = all(step.function in (subscript, np.real, np.imag) for step in (*head.steps, *end.steps))
    return head.is_whole or (is_plain and head.on(end.buffer).same_view(end))


def repeat(t: Trace, heads: Sequence[Array], ends: Sequence[Array]) -> None:
    moved = {
        head.buffer: end.buffer for head, end in zip(heads, ends, strict=True) if head.buffer != end.buffer
    }
    if moved:
        t.builder.emit(Rebind(tuple(moved), tuple(moved.values())))


def _permutations(block: Block) -> Iterator[Stmt]:
    """Complete each Rebind: a name that gives its memory away gets some that is no longer needed."""
    for stmt in block:
        if not isinstance(stmt, Rebind):
            yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, _permutations)
        elif moved := {new: old for new, old in zip(stmt.targets, stmt.sources, strict=True) if new != old}:
            made = [name for name in moved.values() if name not in moved]
            spare = [name for name in moved if name not in moved.values()]
            yield replace(stmt, targets=(*moved, *made), sources=(*moved.values(), *spare))


class Liveness:
    """Finds the aliases after which a first name is still needed."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = frozenset(names)
        self._uses: dict[int, Live] = {}
        self.needed: set[tuple[str, ...]] = set()

    def block(self, block: Block, live: Live, after: Live, head: Live) -> Live:
        for stmt in reversed(block):
            live = self._statement(stmt, live, after, head)
        return live

    def _used_by(self, stmt: Stmt) -> Live:
        if id(stmt) not in self._uses:
            # Swapped arrays have equal sizes, so either name gives those.
            self._uses[id(stmt)] = self._names.intersection(names_used(stmt, set(), counts_sizes=False))
        return self._uses[id(stmt)]

    def _statement(self, stmt: Stmt, live: Live, after: Live, head: Live) -> Live:
        match stmt:
            case Alias() | Rebind():
                if isinstance(stmt, Alias) and not live.isdisjoint(stmt.sources):
                    self.needed.add(stmt.targets)
                pairs = zip(stmt.targets, stmt.sources, strict=True)
                handed = {source for target, source in pairs if target in live or isinstance(stmt, Alias)}
                return live.difference(stmt.targets) | self._names & handed
            case Allocate():
                return live - {stmt.buffer}
            case Fetch():
                return live.difference(stmt.buffers)
            case Break() | Continue():
                return after if isinstance(stmt, Break) else head
            case Return():
                return self._used_by(stmt)
            case If():
                live = self.block(stmt.then, live, after, head) | self.block(stmt.orelse, live, after, head)
            case For() | While():
                top = live | self._used_by(stmt)
                while not (wider := self.block(stmt.body, top, live, top)) <= top:
                    top |= wider
                return top
        return live | self._used_by(stmt)


def resolve_aliases(t: Trace, body: Block) -> tuple[Block, frozenset[str]]:
    """`body` without Alias statements, and the buffers that it now fetches and that share no memory."""
    aliases = [stmt for stmt in visit.statements(body) if isinstance(stmt, Alias)]
    names: dict[str, str] = {}
    alone: list[str] = []
    if aliases:
        liveness = Liveness(name for alias in aliases for name in (*alias.sources, *alias.targets))
        liveness.block(body, frozenset(), frozenset(), frozenset())

        def rewrite(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if not isinstance(stmt, Alias):
                    yield visit.map_blocks(stmt, rewrite)
                elif stmt.targets in liveness.needed:
                    yield from _fetch_again(t, stmt, alone)
                else:
                    names.update(
                        (new, names.get(old, old))
                        for new, old in zip(stmt.targets, stmt.sources, strict=True)
                    )

        body = tuple(_permutations(visit.rename_buffers(tuple(rewrite(body)), names)))
    _settle_kinds(t, body, names)
    return body, frozenset(alone)


def _fetch_again(t: Trace, alias: Alias, alone: list[str]) -> Iterator[Stmt]:
    """Bind the second names by way of Python. Being of an epoch of their own, they may overlap all others."""
    builder, epoch = t.builder, t.new_epoch()
    objects = tuple(ObjectRef(builder.names.fresh("object")) for _ in alias.targets)
    for target, held in zip(alias.targets, objects, strict=True):
        builder.buffers[target] = replace(builder.buffers[target], kind="argument", epoch=epoch.number)
        epoch.arrays.append(ArrayInput(Source("object", held.object, target), target))
    if sum(source not in t.aliased_temporaries for source in alias.sources) <= 1:
        alone += alias.targets
    t.escaped.update(alias.sources)
    number = builder.function(lambda *arrays: arrays if len(arrays) > 1 else arrays[0])
    yield HostCall("library", number, "carry", tuple(map(BufferRef, alias.sources)), objects, loc=alias.loc)
    yield Fetch(epoch.number, alias.targets, loc=alias.loc)


def _settle_kinds(t: Trace, body: Block, names: dict[str, str]) -> None:
    """Buffers that exchange their memory are temporaries only if Python sees none of them."""
    buffers = t.builder.buffers
    for name in t.aliased_temporaries:
        if buffers[name].kind == "result":
            buffers[name] = replace(buffers[name], kind="temporary")
    pending = [names.get(name, name) for name in buffers if name in t.escaped]
    pending += [name for name, buffer in buffers.items() if buffer.kind != "temporary" and name not in names]
    rebinds = [stmt for stmt in visit.statements(body) if isinstance(stmt, Rebind)] if t.aliases else []
    pairs = [pair for stmt in rebinds for pair in zip(stmt.targets, stmt.sources, strict=True)]
    seen = set()
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            if buffers[name].kind == "temporary":
                buffers[name] = replace(buffers[name], kind="result")
            pending += [other for pair in pairs if name in pair for other in pair]
    for new, old in names.items():
        if new in t.builder.layout_guards:
            t.builder.layout_guards[old] = t.builder.layout_guards[new]
