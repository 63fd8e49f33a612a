"""Cut a costly row into several loops, which take turns on short pieces of it.

- The costly side of a blend is skipped if no point of the piece takes it.
- A call into the maths library gets a loop of its own, which lets the loops around it vectorise.
- A long chain of dependent operations is cut into links, since a processor overlaps only as many passes of a
  loop as fit its queues.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from isotach.analysis.stages import Access, Overlaps
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    If,
    Names,
    Parallel,
    Rewriter,
    Stmt,
    Store,
    build,
    substitute,
    visit,
    walk,
)
from isotach.ir.affine import difference
from isotach.ir.ops import LIBM
from isotach.ir.types import BOOL, COMPLEX_PART, DType
from isotach.schedule.chains import SLOW, Chains, Side
from isotach.schedule.rows import are_apart
from isotach.schedule.scratch import Dimension, Scratch
from isotach.schedule.steps import in_steps

# The most points in a piece, and the variable that counts pieces.
PIECE = 256
PIECES = "%piece"
_ROOM = "link_"
_SHORTEST_ROW = 12
# Each loop costs compile time. Once a kernel has this many, only calls are cut out, and then nothing.
_MANY_LOOPS = 16
_MOST_LOOPS = 32
# In cycles: the shortest chain that is cut, and the shortest rest of one that is cut again.
_WORTH_CUTTING = 70
_WORTH_CUTTING_AGAIN = 65
# In vector additions.
_WORTH_REPEATING = 24


class RowCutter:
    def __init__(self, overlaps: Overlaps, mask: DType, wanted: bool | None) -> None:
        """A boolean that passes from one loop to the next is kept as a `mask`."""
        self._overlaps, self._mask, self._wanted = overlaps, mask, wanted
        self._scratch: dict[str, Scratch] = {}
        self._names = Names("link.")
        # Within a side that is known to be needed, no further side is looked for.
        self._is_settled = False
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
                made = 0 if self._wanted else self._loop_count
                slow = SLOW if made < _MANY_LOOPS else LIBM if made < _MOST_LOOPS else ()
                yield self._row(stmt, slow) if isinstance(stmt, Parallel) else visit.map_blocks(stmt, block)

        return tuple(block(loops))

    def _row(self, row: Parallel, slow: Collection[str]) -> Stmt:
        if not _may_gain(row, slow) or (stores := _as_stores(row.body, self._overlaps)) is None:
            return row
        (axis,) = row.axes
        stepped = Rewriter(in_steps)
        stores = [replace(store, value=stepped(store.value)) for store in stores]
        first = axis.start + build.var(PIECES) * PIECE
        piece = Axis(axis.name, first, build.minimum(first + PIECE, axis.stop))
        loops = tuple(self._loops(stores, piece, frozenset(), _WORTH_CUTTING))
        if len(loops) == 1 and isinstance(loops[0], Parallel):
            return row
        pieces = build.op("floordiv", axis.stop - axis.start + (PIECE - 1), build.const(PIECE))
        cut = For(Axis(PIECES, build.ZERO, pieces), loops, loc=row.loc)
        self._loop_count += sum(isinstance(stmt, Parallel) for stmt in visit.statements(loops)) - 1
        if not any(node.op in LIBM for node in visit.nodes(row.body)):
            return cut
        # A row of a few points, such as a vector's components, is quicker with plain calls.
        is_long = build.compare("ge", axis.stop - axis.start, _SHORTEST_ROW)
        return If(is_long, (cut,), (For(axis, (Parallel((), row.body, loc=row.loc),), loc=row.loc),))

    def _loops(self, stores: list[Store], piece: Axis, taken: frozenset[str], least: int) -> Iterator[Stmt]:
        """Loops that make the stores, with no use of the `taken` room. Shorter chains than `least` stay."""
        while True:
            chains = Chains([store.value for store in stores], piece.name)
            busy = taken.union(visit.buffers_read(stores), visit.buffers_written(stores))
            side = None if self._is_settled else chains.costly_side()
            if side and not side.inputs:
                # A short rest of the row is printed on both sides, which saves a loop and keeping the blends.
                kept = {} if side.rest <= _WORTH_REPEATING else self._rooms(side.blends, busy, piece)
                yield self._branch(side, _keeping(kept) or stores, piece, busy)
                if not kept:
                    return
            elif side:
                kept = self._rooms(side.inputs, busy, piece)
                yield from self._loops(_keeping(kept), piece, busy, least)
            elif calls := [call for call in chains.calls if all(map(_is_room, call.args))]:
                kept = self._rooms(calls, busy, piece)
                yield from (Parallel((piece,), (store,)) for store in _keeping(kept))
            elif kept := self._rooms(chains.first_link(least), busy, piece):
                yield self._loop(_keeping(kept), piece)
                least = min(least, _WORTH_CUTTING_AGAIN)
            else:
                yield self._loop(stores, piece)
                return
            stores = _reading(stores, kept)

    def _branch(self, side: Side, stores: list[Store], piece: Axis, taken: frozenset[str]) -> If:
        wanted = side.condition if side.holds else build.op("not", side.condition)
        term = build.cast(substitute(wanted, {piece.name: build.var("%point")}), self._mask)
        somewhere = build.cast(build.reduce("or", "%point", piece.start, piece.stop, term, lanes=8), BOOL)
        # Where the side is the rule, the first point settles it.
        needed = build.select(substitute(wanted, {piece.name: piece.start}), build.TRUE, somewhere)
        without = _reading(stores, {side.condition: build.const(not side.holds, BOOL)})
        self._is_settled = True
        then = tuple(self._loops(stores, piece, taken, _WORTH_CUTTING))
        self._is_settled = False
        return If(needed, then, tuple(self._loops(without, piece, taken, _WORTH_CUTTING)))

    def _loop(self, stores: Sequence[Store], piece: Axis) -> Parallel:
        """All values are found before any is stored, since they speak of memory as it was."""
        if len(stores) == 1:
            return Parallel((piece,), tuple(stores))
        held = [build.var(self._names.fresh("value"), store.value.dtype) for store in stores]
        found = (Assign(var.value, store.value) for var, store in zip(held, stores, strict=True))
        stored = (Store(s.buffer, s.indices, var) for var, s in zip(held, stores, strict=True))
        return Parallel((piece,), (*found, *stored))

    def _rooms(self, values: Iterable[Expr], busy: Collection[str], piece: Axis) -> dict[Expr, Expr]:
        """For each value, an element of scratch to keep it in."""
        rooms: dict[Expr, Expr] = {}
        taken = set(busy)
        for value in values:
            dtype = self._mask if value.dtype == BOOL else value.dtype
            name = next(name for n in count() if (name := f"{_ROOM}{dtype}_{n}") not in taken)
            taken.add(name)
            buffer = Buffer(name, dtype, 1, "temporary", (0,), True)
            self._scratch.setdefault(name, Scratch(buffer, (Dimension(build.const(PIECE)),)))
            rooms[value] = build.load(name, dtype, (piece.var - piece.start,))
        return rooms


def _may_gain(row: Parallel, slow: Collection[str]) -> bool:
    if len(row.axes) != 1 or not all(isinstance(stmt, Assign | Store) for stmt in row.body):
        return False
    _, start, stop = row.axes[0]
    length = difference(stop, start)
    if (length is not None and length < _SHORTEST_ROW) or any(
        b.reads_memory or b.can_fail for b in (start, stop)
    ):
        return False
    operations = {node.op for node in visit.nodes(row.body)}
    return operations.isdisjoint(("select", "reduce", "checked")) and not operations.isdisjoint(slow)


def _keeping(rooms: Mapping[Expr, Expr]) -> list[Store]:
    return [Store(room.value, room.args, build.cast(value, room.dtype)) for value, room in rooms.items()]


def _reading(stores: Sequence[Store], known: Mapping[Expr, Expr]) -> list[Store]:
    read = _Reader(known)
    return [replace(store, value=read(store.value)) for store in stores]


def call_on_piece(row: Parallel) -> Expr | None:
    """The call, if all that a row does is take one piece of scratch through the maths library to another."""
    store = row.body[0] if len(row.body) == 1 else None
    if isinstance(store, Store) and store.buffer.startswith(_ROOM) and store.value.op in LIBM:
        return store.value if all(map(_is_room, store.value.args)) else None
    return None


def _is_room(node: Expr) -> bool:
    return node.op == "load" and node.value.startswith(_ROOM)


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
