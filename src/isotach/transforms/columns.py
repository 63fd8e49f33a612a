"""Copy a column that a stage reads over and over into a row, where vectors can load it whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.analysis.footprints import always_evaluated
from isotach.analysis.regions import Region, map_regions
from isotach.analysis.stages import Stage
from isotach.ir import (
    Allocate,
    Axis,
    Buffer,
    Expr,
    Names,
    Program,
    Rewriter,
    Store,
    axis_name,
    build,
    substitute,
)
from isotach.ir.affine import difference
from isotach.transforms.layouts import axis_order

# With fewer passes over it than this, a copy costs more than it saves.
_FEWEST_USES = 8
_ALONG = axis_name(0)


def copy_reused_columns(program: Program) -> Program:
    names = Names("column.")
    return map_regions(program, lambda region: _Copier(region, names).run())


class _Copier:
    def __init__(self, region: Region, names: Names) -> None:
        self._region, self._names = region, names
        # The copies to make ahead of each stage, and the stage after the last write to each buffer.
        self._ahead: dict[int, list[Stage]] = {}
        self._settled: dict[str, int] = {}
        self._copies: dict[tuple[Expr, Axis, int], str] = {}

    def run(self) -> None:
        stages = self._region.stages
        for number, stage in enumerate(stages):
            if stage.store and stage.axes and not (stage.sweeps or stage.can_fail):
                stages[number] = self._redirected(stage)
            self._settled |= {write.buffer: number + 1 for write in stage.writes}
        self._region.stages = [
            part for number, stage in enumerate(stages) for part in (*self._ahead.get(number, ()), stage)
        ]

    def _redirected(self, stage: Stage) -> Stage:
        assert stage.store is not None
        rows = {load: self._copy(stage, load, axis) for load, axis in self._columns(stage)}
        if not rows:
            return stage
        value = Rewriter(lambda node: rows.get(node, node))(stage.store.value)
        return stage.with_body((replace(stage.store, value=value),))

    def _columns(self, stage: Stage) -> Iterator[tuple[Expr, Axis]]:
        """The loads that stride along an innermost loop and follow no other, each with that loop."""
        assert stage.store is not None
        plain = always_evaluated(stage.store.value)
        loops = [(axis, stage.axes, plain) for axis in stage.axes if not stage.has_loops]
        for node in plain:
            if node.op == "reduce" and node.value.lanes > 1 and node.args[2] is build.TRUE:
                axis = Axis(node.value.var, *node.args[:2])
                if sum(other.name == axis.name for other in stage.inner_axes) == 1:
                    loops.append((axis, (*stage.axes, axis), always_evaluated(node.args[3])))
        written = {write.buffer for write in stage.writes}
        for axis, box, nodes in loops:
            loads = [
                node
                for node in nodes
                if node.op == "load"
                and node.free & stage.local_names == {axis.name}
                and node.value not in written
                and self._strides(node, axis.name)
            ]
            if (
                loads
                and _is_worth_copying(axis, box, stage)
                and (axis not in stage.axes or axis_order([stage], self._region.table)[-1] == axis.name)
            ):
                live = build.all_of(build.compare("lt", other.start, other.stop) for other in box)
                yield from (
                    (load, axis._replace(stop=build.blend(live, axis.stop, axis.start))) for load in loads
                )

    def _strides(self, load: Expr, axis: str) -> bool:
        order = self._region.table[load.value].order or ()
        return not any(index.reads_memory for index in load.args) and any(
            axis in load.args[dim].free for dim in order[:-1]
        )

    def _copy(self, stage: Stage, load: Expr, axis: Axis) -> Expr:
        region, place = self._region, self._settled.get(load.value, 0)
        while place and region.stages[place - 1].sweeps[:1] == region.stages[place].sweeps[:1] != ():
            place += 1
        along = axis._replace(name=_ALONG)
        source = substitute(load, {axis.name: along.var})
        if (source, along, place) not in self._copies:
            name = self._copies[source, along, place] = self._names.fresh("value")
            region.table[name] = Buffer(name, load.dtype, 1, "temporary", (0,), True)
            region.allocations[name] = Allocate(name, (axis.stop - axis.start,), loc=stage.loc)
            store = Store(name, (along.var - axis.start,), source, loc=stage.loc)
            self._ahead.setdefault(place, []).append(Stage((along,), (store,), (), stage.loc, stage.overlaps))
        return build.load(self._copies[source, along, place], load.dtype, (axis.var - axis.start,))


def _is_worth_copying(axis: Axis, box: tuple[Axis, ...], stage: Stage) -> bool:
    bounds = [bound for own in box for bound in (own.start, own.stop)]
    if any(bound.reads_memory or not bound.free.isdisjoint(stage.local_names) for bound in bounds):
        return False
    long = [
        own for own in box if (length := difference(own.stop, own.start)) is None or length >= _FEWEST_USES
    ]
    return axis in long and len(long) > 1
