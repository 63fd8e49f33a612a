"""Unroll a short contiguous axis, such as a vector's components, so that rows run along a long one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product, takewhile
from math import prod

from isotach.analysis.cost import components, cost, is_thin
from isotach.analysis.regions import Region, map_regions
from isotach.analysis.stages import Stage
from isotach.ir import Axis, Buffer, Parallel, Program, substitution, visit
from isotach.transforms.layouts import axis_order, choose_layouts

# Limits on the code that one stage becomes.
_MOST_COPIES, _MOST_WORK = 16, 1000


def unroll_components(program: Program) -> Program:
    boxes = (stmt.axes for stmt in visit.statements(program.body) if isinstance(stmt, Parallel))
    if not any(any(map(components, axes)) and not all(map(is_thin, axes)) for axes in boxes):
        return program
    likely = choose_layouts(program).buffer_table()

    def change(region: Region) -> None:
        short = {stage: _short_axes(stage, likely) for stage in region.stages}
        if not _are_flat(short):
            region.stages = [copy for stage, axes in short.items() for copy in _copies(stage, axes)]

    return map_regions(program, change)


def _short_axes(stage: Stage, table: Mapping[str, Buffer]) -> list[Axis]:
    """The innermost axes that are short, if there is a long one to run along instead."""
    order = axis_order([stage], table) if any(map(components, stage.axes)) else []
    short = [*takewhile(lambda axis: axis and components(axis), map(stage.axis, reversed(order)))]
    has_long = not all(is_thin(axis) for axis in stage.axes if axis not in short)
    return [axis for axis in stage.axes if axis in short and has_long]


def _are_flat(short: Mapping[Stage, Sequence[Axis]]) -> bool:
    """Whether most work treats all components alike and broadcasts none, so that rows can run as one."""
    balance = 0.0
    for stage, axes in short.items():
        balance += (cost(stage.nodes) + 1) * (prod(map(components, axes)) if axes else -1)
        for _, indices in stage.accesses if axes else ():
            moving = [index for index in indices or () if not index.free.isdisjoint(stage.local_names)]
            if len(moving) not in (0, len(stage.axes)) or any(index.reads_memory for index in moving):
                return False
    return balance >= 0


def _copies(stage: Stage, short: Sequence[Axis]) -> Iterator[Stage]:
    count = prod(map(components, short))
    if not short or count > _MOST_COPIES or count * cost(stage.nodes) > _MOST_WORK:
        yield stage
        return
    rest = tuple(axis for axis in stage.axes if axis not in short)
    for steps in product(*(range(components(axis)) for axis in short)):
        fixed = substitution({axis.name: axis.start + step for axis, step in zip(short, steps, strict=True)})
        yield replace(stage, axes=rest, body=tuple(visit.map_exprs(stmt, fixed) for stmt in stage.body))
