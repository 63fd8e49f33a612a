"""How much of each temporary one thread holds at a time, and where an element then lives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from isotach.analysis.cost import components
from isotach.analysis.dependence import Reach, position, varying_names
from isotach.analysis.footprints import span
from isotach.analysis.stages import Access, Stage
from isotach.errors import InternalError
from isotach.ir import Allocate, Assign, Axis, Block, Buffer, Expr, For, Parallel, Stmt, Store, build, visit
from isotach.ir.types import ITEMSIZE, part_size

CACHE_LINE = 64
# The variable of a loop over the strips of one row.
STRIPS = "%strip"


class Dimension(NamedTuple):
    """Index `n` lives at `n - origin`, or in a ring at `n % length`, where the length is a power of two."""

    length: Expr
    origin: Expr = build.ZERO
    ring: bool = False
    # The tile axis that the length follows, if any.
    tile: str | None = None
    # Where a dimension that threads share keeps an index, in place of the origin or the ring.
    shared: Callable[[Expr], Expr] | None = None

    def place(self, index: Expr) -> Expr:
        if self.shared:
            return self.shared(index)
        if not self.ring:
            return index - self.origin
        return build.ZERO if self.length is build.ONE else build.op("and", index, self.length - 1)


class Scratch(NamedTuple):
    buffer: Buffer
    dimensions: tuple[Dimension, ...]

    @property
    def is_packed(self) -> bool:
        """Whether its rows are a few components, and adjoin. Others are padded to whole cache lines."""
        lengths = [self.dimensions[dim].length for dim in self.buffer.order or ()]
        return len(lengths) > 1 and bool(components(Axis("", build.ZERO, lengths[-1])))


class TileSpan(NamedTuple):
    """Where the current tile starts, how long it can be, and how far past it each stage runs."""

    start: Expr
    length: Expr
    halos: Sequence[Reach]


def split_allocations(body: Block) -> tuple[Block, dict[str, tuple[Expr, ...]]]:
    """A kernel's body without its `Allocate` statements, and the largest shape that each buffer is given."""
    shapes: dict[str, tuple[Expr, ...]] = {}
    return tuple(_without_allocations(body, {}, _bound_names(body), shapes)), shapes


def _bound_names(block: Block) -> set[str]:
    inside = list(visit.statements(block))
    return {s.name for s in inside if isinstance(s, Assign)} | {
        s.axis.name for s in inside if isinstance(s, For)
    }


def _without_allocations(
    block: Block, loops: Mapping[str, Axis], varying: set[str], shapes: dict[str, tuple[Expr, ...]]
) -> Iterator[Stmt]:
    """Note in `shapes` the most that each buffer is ever allocated."""
    for stmt in block:
        if isinstance(stmt, Allocate):
            spans = [span(length, loops, varying) for length in stmt.shape]
            if None in spans:
                raise InternalError(
                    f"a kernel allocates '{stmt.buffer}' with a size that has no bound on entry"
                )
            shape = tuple(found.last for found in spans if found)
            shapes[stmt.buffer] = tuple(map(build.maximum, shape, shapes.get(stmt.buffer, shape)))
        elif isinstance(stmt, Parallel):
            yield stmt
        else:
            inner = {**loops, stmt.axis.name: stmt.axis} if isinstance(stmt, For) else loops
            yield visit.map_blocks(
                stmt, partial(_without_allocations, loops=inner, varying=varying, shapes=shapes)
            )


def lay_out(
    stages: Sequence[Stage],
    buffers: Mapping[str, tuple[Buffer, tuple[Expr, ...]]],
    tiles: Mapping[str, TileSpan],
    windows: Mapping[str, Mapping[int, int]],
    order: Sequence[str],
) -> list[Scratch]:
    """`buffers` gives each temporary's full shape; `order` lists the axes from the outermost loop in."""
    uses: dict[str, list[tuple[int, Access]]] = {name: [] for name in buffers}
    for number, stage in enumerate(stages):
        for access in stage.accesses:
            if access.buffer in uses:
                uses[access.buffer].append((number, access))
    varying = varying_names(stages)
    found = []
    for name, (buffer, shape) in buffers.items():
        dimensions = [Dimension(build.maximum(length, 0)) for length in shape]
        for axis, tile in tiles.items():
            if cut := _cut(
                uses[name], axis, tile, varying, CACHE_LINE // ITEMSIZE[buffer.dtype] * (axis == order[-1])
            ):
                dimensions[cut[0]] = cut[1]
        for dim, window in windows.get(name, {}).items():
            dimensions[dim] = Dimension(build.const(1 << (window - 1).bit_length()), ring=True)
        indices = next((access.indices for _, access in uses[name] if access.indices), ())
        depth = [max((order.index(a) for a in order if a in index.free), default=-1) for index in indices]
        own_order = (
            tuple(sorted(range(buffer.rank), key=depth.__getitem__)) if depth else tuple(range(buffer.rank))
        )
        found.append(
            Scratch(Buffer(name, buffer.dtype, buffer.rank, "temporary", own_order, True), tuple(dimensions))
        )
    return found


def _cut(
    uses: Sequence[tuple[int, Access]], axis: str, tile: TileSpan, varying: frozenset[str], alignment: int
) -> tuple[int, Dimension] | None:
    """The dimension that follows a tile axis, cut down to the tile and its halo."""
    places = [(tile.halos[number], at) for number, access in uses if (at := position(access, axis, varying))]
    if not places or len(places) < len(uses):
        return None
    home = places[0][1]
    if home.track.scale != 1 or any(at.track != home.track for _, at in places):
        return None
    before = max(home.offset - at.offset - halo.low for halo, at in places)
    after = max(at.offset + halo.high - home.offset for halo, at in places)
    if alignment:
        before += -before % alignment
    indices = uses[0][1].indices
    assert indices is not None
    origin = indices[home.track.dim] - build.var(axis) + tile.start - before
    return home.track.dim, Dimension(tile.length + before + after, origin, tile=axis)


def _turns(block: Block) -> Iterator[Stmt]:
    """The rows in order. Loops that take turns on the strips of one row count as one."""
    for stmt in block:
        if isinstance(stmt, Parallel) or (isinstance(stmt, For) and stmt.axis.name == STRIPS):
            yield stmt
        else:
            for inner in visit.blocks(stmt):
                yield from _turns(inner)


def shared_memory(body: Block, scratch: Sequence[Scratch], short_lived: Collection[str]) -> dict[str, str]:
    """For each temporary that can take over the memory of an earlier one, that one's name."""
    kinds = {b.name: (b.dtype, b.order, dimensions) for b, dimensions in scratch if b.name in short_lived}
    if len(kinds) < 2:
        return {}
    touched = (
        dict.fromkeys(visit.buffers_written((row,)) + visit.buffers_read((row,))) for row in _turns(body)
    )
    uses = [[name for name in names if name in kinds] for names in touched]
    last = {name: number for number, names in enumerate(uses) for name in names}
    found: dict[str, str] = {}
    vacant: dict[Hashable, list[str]] = {}
    for number, names in enumerate(uses):
        for name in names:
            if name not in found:
                found[name] = (vacant.get(kinds[name]) or [name]).pop()
        for name in names:
            if last[name] == number:
                vacant.setdefault(kinds[name], []).append(found[name])
    return {name: host for name, host in found.items() if host != name}


def written_once(body: Block, short_lived: Collection[str]) -> list[str]:
    """The temporaries that one statement stores in, in a row that does not read them before."""
    stores = Counter(stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Store))
    found = []
    for row in (stmt for stmt in visit.statements(body) if isinstance(stmt, Parallel)):
        read: set[str] = set()
        for stmt in row.body:
            read.update(visit.buffers_read((stmt,)))
            if isinstance(stmt, Store) and stmt.buffer in short_lived and stmt.buffer not in read:
                found += [stmt.buffer] * (stores[stmt.buffer] == 1)
    return found


def strides(scratch: Scratch) -> tuple[list[Expr], Expr]:
    """The stride of each dimension in elements, and the bytes in all."""
    itemsize = ITEMSIZE[scratch.buffer.dtype]
    # A vector of complex numbers takes two lines.
    per_line = CACHE_LINE // part_size(scratch.buffer.dtype)
    found = [build.ONE] * scratch.buffer.rank
    total = build.ONE if scratch.is_packed else None
    for dim in reversed(scratch.buffer.order or ()):
        length = scratch.dimensions[dim].length
        if total is None:
            # The last vector may overhang. An odd number of lines spreads rows over the cache's sets.
            lines = build.op("floordiv", length + (2 * per_line - 2), build.const(per_line))
            total = build.op("or", lines, build.ONE) * per_line
        else:
            found[dim], total = total, total * length
    if total and scratch.is_packed:
        total = build.op("floordiv", total + (per_line - 1), build.const(per_line)) * per_line
    return found, (total or build.const(per_line)) * itemsize
