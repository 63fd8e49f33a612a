"""Strip-mining and fission: a row with a long chain of dependent operations becomes several loops.

They take turns on short strips of it, since a processor overlaps only as many iterations as fit its queues.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from isotach.analysis.cost import cost, costly_choices, latency
from isotach.analysis.stages import Access, Overlaps
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    Names,
    Parallel,
    Stmt,
    Store,
    build,
    visit,
    walk,
)
from isotach.ir.affine import difference
from isotach.ir.types import BOOL, COMPLEX_PART, DType
from isotach.schedule.rows import are_apart
from isotach.schedule.scratch import STRIPS, Dimension, Scratch

# The most points in a strip.
_STRIP = 256
_SHORTEST_ROW = 12
# Each loop costs compile time, so a kernel that has this many gets no more.
_MOST_LOOPS = 16
# In cycles: the shortest chain that is cut, and the shortest rest of one that is cut again; the longest link;
# and the longest chain that is redone in a later loop and not kept for it.
_WORTH_CUTTING, _WORTH_CUTTING_AGAIN = 70, 65
_LONGEST_LINK = 60
_WORTH_REDOING = 8
# A chain no longer than this many cycles for each unit of the row's work is hidden by that work.
_HIDDEN_CYCLES = 1.25
# In vector additions: the least work of a link for each value that it keeps.
_WORK_PER_VALUE = 5


class RowCutter:
    def __init__(self, overlaps: Overlaps, mask: DType, wanted: bool | None) -> None:
        """A boolean that passes from one loop to the next is kept as a `mask`."""
        self._overlaps, self._mask, self._wanted = overlaps, mask, wanted
        self._scratch: dict[str, Scratch] = {}
        self._names = Names("link.")
        self._loop_count = 0

    @property
    def scratch(self) -> list[Scratch]:
        return list(self._scratch.values())

    def cut(self, loops: Block) -> Block:
        if self._wanted is False:
            return loops
        self._loop_count = sum(isinstance(stmt, Parallel) for stmt in visit.statements(loops))

        def block(body: Block) -> Iterator[Stmt]:
            for stmt in body:
                if not isinstance(stmt, Parallel):
                    yield visit.map_blocks(stmt, block)
                else:
                    yield self._row(stmt) if self._wanted or self._loop_count < _MOST_LOOPS else stmt

        return tuple(block(loops))

    def _row(self, row: Parallel) -> Stmt:
        if not _may_gain(row) or (stores := _as_stores(row.body, self._overlaps)) is None:
            return row
        (axis,) = row.axes
        first = axis.start + build.var(STRIPS) * _STRIP
        strip = Axis(axis.name, first, build.minimum(first + _STRIP, axis.stop))
        loops, least = [], _WORTH_CUTTING
        while link := _first_link([store.value for store in stores], axis.name, least):
            kept = self._rooms(link, visit.buffers_read(stores), strip)
            loops.append(self._loop(_keeping(kept), strip))
            stores, least = _reading(stores, kept), _WORTH_CUTTING_AGAIN
        if not loops:
            return row
        self._loop_count += len(loops)
        strips = build.op("floordiv", axis.stop - axis.start + (_STRIP - 1), build.const(_STRIP))
        return For(Axis(STRIPS, build.ZERO, strips), (*loops, self._loop(stores, strip)), loc=row.loc)

    def _loop(self, stores: Sequence[Store], strip: Axis) -> Parallel:
        """All values are found before any is stored, since they speak of memory as it was."""
        if len(stores) == 1:
            return Parallel((strip,), tuple(stores))
        held = [build.var(self._names.fresh("value"), store.value.dtype) for store in stores]
        found = (Assign(var.value, store.value) for var, store in zip(held, stores, strict=True))
        stored = (Store(s.buffer, s.indices, var) for var, s in zip(held, stores, strict=True))
        return Parallel((strip,), (*found, *stored))

    def _rooms(self, values: Iterable[Expr], busy: Collection[str], strip: Axis) -> dict[Expr, Expr]:
        """For each value, an element of scratch to keep it in."""
        rooms: dict[Expr, Expr] = {}
        taken = set(busy)
        for value in values:
            dtype = self._mask if value.dtype == BOOL else value.dtype
            name = next(name for n in count() if (name := f"link_{dtype}_{n}") not in taken)
            taken.add(name)
            buffer = Buffer(name, dtype, 1, "temporary", (0,), True)
            self._scratch.setdefault(name, Scratch(buffer, (Dimension(build.const(_STRIP)),)))
            rooms[value] = build.load(name, dtype, (strip.var - strip.start,))
        return rooms


def _first_link(roots: Sequence[Expr], axis: str, least: int) -> list[Expr]:
    """What a loop ahead of the rest should compute, if any. A chain under `least` cycles stays whole."""
    nodes = walk(roots, lambda node: axis not in node.free)
    ready: dict[Expr, int] = {}
    early: dict[Expr, None] = {}
    for node in nodes:
        start = max((ready.get(arg, 0) for arg in node.args), default=0)
        ready[node] = start + latency(node)
        fits = ready[node] <= _LONGEST_LINK or start <= 2 * _WORTH_REDOING
        if fits and node.op != "complex" and all(arg in early or arg not in ready for arg in node.args):
            early[node] = None
    if max(ready.values(), default=0) < max(least, _HIDDEN_CYCLES * cost(nodes)):
        return []
    later = walk(roots, lambda node: node not in ready or node in early)
    used = dict.fromkeys((*roots, *(arg for node in later for arg in node.args)))
    outputs = [node for node in used if node in early and ready[node] > _WORTH_REDOING]
    return [] if not later or cost(early) < _WORK_PER_VALUE * len(outputs) else outputs


def _may_gain(row: Parallel) -> bool:
    if len(row.axes) != 1 or not all(isinstance(stmt, Assign | Store) for stmt in row.body):
        return False
    _, start, stop = row.axes[0]
    length = difference(stop, start)
    if (length is not None and length < _SHORTEST_ROW) or any(
        b.reads_memory or b.can_fail for b in (start, stop)
    ):
        return False
    nodes = visit.nodes(row.body)
    is_plain = all(node.op not in ("select", "reduce", "checked") for node in nodes)
    return is_plain and not costly_choices(nodes) and any(latency(node) > _WORTH_REDOING for node in nodes)


def _keeping(rooms: Mapping[Expr, Expr]) -> list[Store]:
    return [Store(room.value, room.args, build.cast(value, room.dtype)) for value, room in rooms.items()]


def _reading(stores: Sequence[Store], known: Mapping[Expr, Expr]) -> list[Store]:
    read = _Reader(known)
    return [replace(store, value=read(store.value)) for store in stores]


class _Reader:
    """Replaces values from the top down, since one that is replaced may hold others that are too."""

    def __init__(self, known: Mapping[Expr, Expr]) -> None:
        self._done = {value: build.cast(other, value.dtype) for value, other in known.items()}

    def __call__(self, root: Expr) -> Expr:
        done = self._done
        for node in walk((root,), done.__contains__):
            args = tuple(done[arg] for arg in node.args)
            done[node] = node if args == node.args else build.rebuild(node, args)
        return done[root]


def _as_stores(body: Block, overlaps: Overlaps) -> list[Store] | None:
    """The same point as stores of values that follow from memory as it was; None if that is unclear."""
    assigned = {build.var(s.name, s.value.dtype): None for s in body if isinstance(s, Assign)}
    if any(var.dtype in COMPLEX_PART for var in assigned):
        return None
    # A temporary that is read before it is written may hold anything.
    known = {var: build.const(0, var.dtype) for var in assigned}
    names = {var.value for var in assigned}
    stored: dict[str, list[Access]] = {}
    stores: list[Store] = []
    for stmt in body:
        for load in visit.loads(visit.own_exprs(stmt)):
            read = Access(load.value, load.args)
            if not all(
                read == write or are_apart(write, read, names) for write in stored.get(load.value, ())
            ):
                return None
        stmt = visit.map_own_exprs(stmt, _Reader(known))
        if isinstance(stmt, Assign):
            known[build.var(stmt.name, stmt.value.dtype)] = stmt.value
            continue
        assert isinstance(stmt, Store)
        if any(index.reads_memory for index in stmt.indices):
            return None
        stores = [s for s in stores if (s.buffer, s.indices) != (stmt.buffer, stmt.indices)] + [stmt]
        stored.setdefault(stmt.buffer, []).append(Access(stmt.buffer, stmt.indices))
        for other in overlaps.get(stmt.buffer, ()):
            stored.setdefault(other, []).append(Access(other, None))
        known[build.load(stmt.buffer, stmt.value.dtype, stmt.indices)] = stmt.value
    return stores
