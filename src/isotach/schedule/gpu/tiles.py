"""Stages that read each other's neighbours: a block for each tile, with the temporaries in shared memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from isotach.analysis.dependence import Reach, halos
from isotach.analysis.stages import Stage
from isotach.ir import Axis, Block, Buffer, Expr, Names, Parallel, Stmt, Store, build, substitution, visit
from isotach.ir.types import ITEMSIZE
from isotach.schedule.gpu.columns import Group, Temporaries, boxes, thread_body, whole
from isotach.schedule.gpu.functions import MOST_THREADS, Barrier, Choices, Launch
from isotach.schedule.gpu.registers import elements, flat_index
from isotach.schedule.scratch import Scratch, TileSpan, lay_out

# What OpenCL promises of every GPU. It also leaves room for several blocks on a multiprocessor.
_SHARED_BYTES = 32 << 10
# Beyond this much work on halos, separate launches are cheaper.
_MOST_REDUNDANCY = 2.5
_WARP = 32


class _Part(NamedTuple):
    """Stages that one thread runs in a row, at each point of the tile and its halo."""

    stages: list[Stage]
    halo: tuple[Reach, ...]
    # How many barriers come before it.
    level: int


def tiled(
    groups: Sequence[Group], table: Mapping[str, Buffer], private: Temporaries, choices: Choices
) -> Launch | None:
    """One launch for all the groups, if there is one that pays."""
    stages = [stage for group in groups for stage in group.stages]
    axes = Group(stages, groups[0].uses).axes(table)
    found = [halo for name in axes if (halo := halos(stages, name, private))]
    visible = [stage for stage in stages if any(write.buffer not in private for write in stage.writes)]
    if not visible or len(found) < len(axes):
        return None
    parts = _parts(groups, iter(zip(*found, strict=True)))
    threads = choices.threads or MOST_THREADS
    points = threads * (choices.tile_points or 1)
    tile = _shape(parts, points, choices.width)
    if _redundancy(parts, tile) > _MOST_REDUNDANCY:
        return None
    spans = {
        name: TileSpan(build.var(_corner(name)), build.const(length), halo)
        for name, length, halo in zip(axes, tile, found, strict=True)
    }
    ranges = boxes(visible, axes)
    users = Counter(name for part in parts for name in _touched(part.stages))
    bodies = [
        _spread(part, whole(ranges), tile, table, {n: t for n, t in private.items() if users[n] == 1})
        for part in parts
    ]
    in_memory = {name for body in bodies for name in visit.buffers_accessed((body,))}
    # No axis is named last, so none is padded to whole cache lines.
    order = [*reversed(axes), ""]
    held = lay_out(stages, {n: t for n, t in private.items() if n in in_memory}, spans, {}, order)
    if not held or any(elements(scratch.dimensions) is None for scratch in held):
        return None
    slots, shared = _slots(held, parts)
    if sum(ITEMSIZE[dtype] * length for dtype, length in shared.values()) > _SHARED_BYTES:
        return None
    body: list[Stmt] = []
    for level in range(max(part.level for part in parts) + 1):
        body += [Barrier()] * bool(level)
        body += [loop for part, loop in zip(parts, bodies, strict=True) if part.level == level]
    located = _in_shared_memory(tuple(body), held, slots, axes)
    return Launch(located, threads, tuple(map(_corner, axes)), ranges, tile, shared)


def can_tile(group: Group) -> bool:
    """A thread that failed could not reach the barriers."""
    return bool(group.uses) and not group.has_loops and not any(stage.can_fail for stage in group.stages)


def _corner(axis: str) -> str:
    return f"%corner.{axis}"


def _offset(axis: str) -> str:
    return f"%offset.{axis}"


def _touched(stages: Sequence[Stage]) -> list[str]:
    return list(dict.fromkeys(access.buffer for stage in stages for access in stage.accesses))


def _parts(groups: Sequence[Group], each_halo: Iterator[tuple[Reach, ...]]) -> list[_Part]:
    """Each part runs as early as it may, so that independent chains share their barriers."""
    parts = []
    touched_at: dict[str, int] = {}
    written_at: dict[str, int] = {}
    for group in groups:
        for halo, run in groupby([(stage, next(each_halo)) for stage in group.stages], lambda pair: pair[1]):
            stages = [stage for stage, _ in run]
            touched, written = _touched(stages), [write.buffer for s in stages for write in s.writes]
            earlier = [touched_at.get(name, -1) for name in written] + [
                written_at.get(n, -1) for n in touched
            ]
            level = max(earlier, default=-1) + 1
            touched_at |= {name: max(level, touched_at.get(name, 0)) for name in touched}
            written_at |= dict.fromkeys(written, level)
            parts.append(_Part(stages, halo, level))
    return parts


def _redundancy(parts: Sequence[_Part], tile: Sequence[int]) -> float:
    """The points that a block computes, over those that it owns."""
    grown = (math.prod(n + h.high - h.low for n, h in zip(tile, part.halo, strict=True)) for part in parts)
    return sum(grown) / (len(parts) * math.prod(tile))


def _shape(parts: Sequence[_Part], points: int, width: int | None) -> tuple[int, ...]:
    """A warp along the contiguous axis, and then whatever shape leaves the least to do twice."""
    has_halo = [any(h.low or h.high for h in along) for along in zip(*(p.halo for p in parts), strict=True)]
    tile = [min(width or (_WARP if has_halo[0] else _WARP // 2), points)] + [1] * (len(has_halo) - 1)
    while math.prod(tile) < points:
        # Rows may be short, so the contiguous axis grows only if there is no other.
        larger = [[n * (1 + (dim == grown)) for dim, n in enumerate(tile)] for grown in range(len(tile))]
        tile = min(larger[1:] or larger, key=lambda shape: _redundancy(parts, shape))
    return tuple(tile)


def _spread(
    part: _Part, grid: Sequence[Axis], tile: Sequence[int], table: Mapping[str, Buffer], private: Temporaries
) -> Parallel:
    """A part at the points of its tile and halo, which are counted from the tile's corner."""
    reach, local = [], []
    for axis, length, halo in zip(grid, tile, part.halo, strict=True):
        reach.append(Axis(axis.name, axis.start + halo.low, axis.stop + (length - 1 + halo.high)))
        local.append(Axis(_offset(axis.name), build.const(halo.low), build.const(length + halo.high)))
    own = {name: private[name] for name in _touched(part.stages) if name in private}
    return Parallel(tuple(local), thread_body(part.stages, reach, table, own, Names("thread.")))


def _slots(
    held: Sequence[Scratch], parts: Sequence[_Part]
) -> tuple[dict[str, str], dict[str, tuple[str, int]]]:
    """An array for each temporary. One that is dead leaves its array to those that come after a barrier."""
    levels: dict[str, list[int]] = {}
    for part in parts:
        for name in _touched(part.stages):
            levels.setdefault(name, []).append(part.level)
    slots: dict[str, str] = {}
    shared: dict[str, tuple[str, int]] = {}
    busy_until: dict[str, int] = {}
    for scratch in sorted(held, key=lambda scratch: min(levels[scratch.buffer.name])):
        name, dtype = scratch.buffer.name, scratch.buffer.dtype
        free = (slot for slot in shared if shared[slot][0] == dtype and busy_until[slot] < min(levels[name]))
        slot = slots[name] = next(free, f"shared{len(shared)}")
        shared[slot] = dtype, max(elements(scratch.dimensions) or 1, shared.get(slot, (dtype, 1))[1])
        busy_until[slot] = max(levels[name])
    return slots, shared


def _in_shared_memory(
    body: Block, held: Sequence[Scratch], slots: Mapping[str, str], axes: Sequence[str]
) -> Block:
    layouts = {scratch.buffer.name: scratch for scratch in held}

    def place(name: str, indices: Sequence[Expr]) -> tuple[Expr]:
        return (flat_index(layouts[name].dimensions, indices, layouts[name].buffer.order or ()),)

    def load(node: Expr) -> Expr:
        name = node.value
        return build.load(slots[name], node.dtype, place(name, node.args)) if name in slots else node

    def store(stmt: Store) -> Block:
        name = stmt.buffer
        return (Store(slots[name], place(name, stmt.indices), stmt.value) if name in slots else stmt,)

    moved = substitution({name: build.var(_corner(name)) + build.var(_offset(name)) for name in axes})
    return tuple(visit.map_exprs(stmt, moved) for stmt in visit.map_accesses(body, load, store))
