"""Stages that threads can run with no regard for each other: a thread for each point, or for each column."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from isotach.analysis.dependence import Position, Reach, position
from isotach.analysis.stages import Stage
from isotach.ir import Axis, Block, Buffer, Expr, For, Names, Parallel, Stmt, build, visit
from isotach.ir.affine import at_most
from isotach.schedule.gpu.registers import MOST_REGISTERS, carrying, elements, in_registers
from isotach.schedule.loops import LoopMaker, hull
from isotach.schedule.rows import Guarded
from isotach.schedule.scratch import TileSpan, lay_out
from isotach.transforms.layouts import axis_order

# Temporaries by name, each with its full shape.
Temporaries = Mapping[str, tuple[Buffer, tuple[Expr, ...]]]
# The most points across an edge.
_THIN = 4


class _Use(NamedTuple):
    """Where all accesses to a buffer lie along an axis; None if they differ."""

    at: Position | None
    writes: bool

    def union(self, other: _Use) -> _Use:
        return _Use(self.at if self.at == other.at else None, self.writes or other.writes)

    @property
    def crosses(self) -> bool:
        return self.writes and self.at is None


@dataclass
class Group:
    stages: list[Stage]
    # For each axis along which threads need nothing from each other, how each buffer is used.
    uses: dict[str, dict[str, _Use]]

    @classmethod
    def of(cls, unit: Sequence[Stage], varying: Collection[str]) -> Group:
        """A single stage, or all the stages of one sweep."""
        uses = {}
        for name in (axis.name for axis in unit[0].axes):
            ranges = [stage.axis(name) for stage in unit]
            if all(own and is_plain(own, varying) for own in ranges):
                found = _uses_along(unit, name, varying)
                # The points of one stage are independent whatever its indices.
                if not (unit[0].sweeps and any(use.crosses for use in found.values())):
                    uses[name] = found
        return cls(list(unit), uses)

    def absorb(self, other: Group, table: Mapping[str, Buffer]) -> bool:
        """Take on the stages that come next, if that leaves threads enough."""
        narrow, wide = sorted((self, other), key=lambda group: len(group.uses))
        if not narrow.uses.keys() <= wide.uses.keys():
            return False
        joint = {
            axis: {name: use.union(mine[name]) for name, use in other.uses[axis].items() if name in mine}
            for axis in narrow.uses
            for mine in [self.uses[axis]]
        }
        if any(use.crosses for uses in joint.values() for use in uses.values()):
            return False
        if len(narrow.uses) < len(wide.uses) and (len(joint) < 2 or wide.axes(table)[0] not in joint):
            return False
        self.stages += other.stages
        self.uses = {axis: self.uses[axis] for axis in joint}
        for axis, uses in self.uses.items():
            uses.update(other.uses[axis] | joint[axis])
        return True

    def without_thin_axes(self) -> Group:
        """A copy in which each thread loops over the few points of an edge or a corner."""

        def is_thin(name: str) -> bool:
            ranges = (stage.axis(name) for stage in self.stages)
            return all(own and at_most(own.stop, own.start + _THIN) for own in ranges)

        return Group(list(self.stages), {name: dict(u) for name, u in self.uses.items() if not is_thin(name)})

    def axes(self, table: Mapping[str, Buffer]) -> tuple[str, ...]:
        """The axes that threads lie along, the one with the shortest stride first."""
        return tuple(name for name in reversed(axis_order(self.stages, table)) if name in self.uses)

    @property
    def has_loops(self) -> bool:
        return any(len(stage.all_axes) > len(self.uses) for stage in self.stages)


def is_plain(axis: Axis, varying: Collection[str]) -> bool:
    """Whether the host can work out a range before the launch."""
    bounds = axis.start, axis.stop
    return not any(b.reads_memory or b.can_fail or not b.free.isdisjoint(varying) for b in bounds)


def _uses_along(stages: Sequence[Stage], axis: str, varying: Collection[str]) -> dict[str, _Use]:
    uses: dict[str, _Use] = {}
    for stage in stages:
        for number, access in enumerate(stage.accesses):
            use = _Use(position(access, axis, varying), number < len(stage.writes))
            uses[access.buffer] = use.union(uses.get(access.buffer, use))
    return uses


def boxes(stages: Sequence[Stage], axes: Sequence[str]) -> tuple[tuple[Axis, ...], ...]:
    """The distinct ranges of the stages along these axes."""
    found = (tuple(own for name in axes if (own := stage.axis(name))) for stage in stages)
    return tuple(dict.fromkeys(found))


def whole(ranges: Sequence[tuple[Axis, ...]]) -> list[Axis]:
    """A box that holds all of these."""
    return [
        hull(along[0].name, [axis.start for axis in along], [axis.stop for axis in along])
        for along in zip(*ranges, strict=True)
    ]


def thread_body(
    stages: Sequence[Stage],
    reach: Sequence[Axis],
    table: Mapping[str, Buffer],
    private: Temporaries,
    names: Names,
) -> Block:
    """What one thread does, at a point within the box `reach`. No other stage touches what is `private`."""
    axes = [axis.name for axis in reach]
    items = [
        Guarded(
            stage.within(tuple(own for own in stage.axes if own.name not in axes), stage.sweeps),
            tuple(_guards(stage, reach)),
        )
        for stage in stages
    ]
    order = [name for name in axis_order(stages, table) if name not in axes]
    maker = LoopMaker([item.stage for item in items], order, None, private, math.inf)
    body = tuple(_flattened(tuple(maker.nest(items))))
    points = {name: TileSpan(build.var(name), build.ONE, [Reach(0, 0)] * len(stages)) for name in axes}
    left = {name: found for name, found in private.items() if name not in maker.rows.in_registers}
    has_checks = {a.buffer for s in stages for a in s.accesses if any(i.can_fail for i in a.indices or ())}
    held = {
        scratch.buffer.name: (scratch.buffer.dtype, scratch.dimensions)
        for scratch in lay_out(stages, left, points, maker.windows, [*order, *axes])
        if 0 < (elements(scratch.dimensions) or 0) <= MOST_REGISTERS
        and scratch.buffer.name not in has_checks
        and not _has_gathered_store(stages, scratch.buffer.name)
    }
    return tuple(carrying(in_registers(body, held), stages[0].overlaps, names))


def _has_gathered_store(stages: Sequence[Stage], name: str) -> bool:
    stores = (store for stage in stages for store in stage.stores if store.buffer == name)
    return any(index.reads_memory for store in stores for index in store.indices or ())


def _guards(stage: Stage, reach: Sequence[Axis]) -> Iterator[Expr]:
    for axis in reach:
        own = stage.axis(axis.name)
        assert own is not None
        if not at_most(own.start, axis.start):
            yield build.op("ge", own.var, own.start)
        if not at_most(axis.stop, own.stop):
            yield build.op("lt", own.var, own.stop)


def _flattened(block: Block) -> Iterator[Stmt]:
    """Rows become plain loops, and their variables the thread's."""
    for stmt in block:
        if isinstance(stmt, Parallel):
            yield from (For(stmt.axes[0], stmt.body),) if stmt.axes else stmt.body
        else:
            yield visit.map_blocks(stmt, _flattened)
