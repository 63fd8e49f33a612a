"""Changes to a kernel's stages that suit a GPU: more arithmetic for less memory, and more threads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from isotach.analysis.dependence import position, varying_names
from isotach.analysis.footprints import always_evaluated
from isotach.analysis.regions import Region
from isotach.analysis.stages import Stage
from isotach.ir import (
    Allocate,
    Axis,
    Buffer,
    Expr,
    Kernel,
    Names,
    Rewriter,
    Store,
    build,
    substitute,
    visit,
)
from isotach.ir.affine import difference
from isotach.schedule.gpu.columns import is_plain
from isotach.transforms.inline import inline
from isotach.transforms.reductions import combine_lanes

# Recomputing a temporary may put those that it reads at offsets too.
_MOST_ROUNDS = 4
# One thread does a reduction of this many terms or fewer on its own.
_SHORT = 64


def crossing(stages: Sequence[Stage], names: Collection[str]) -> set[str]:
    """Those of the temporaries that are read at another point than the one that wrote them."""
    varying = varying_names(stages)
    swept = {sweep.axis.name for stage in stages for sweep in stage.sweeps}
    axes = [
        name for name in dict.fromkeys(a.name for stage in stages for a in stage.axes) if name not in swept
    ]
    homes: dict[str, object] = {}
    found = set()
    for access in (access for stage in stages for access in stage.accesses if access.buffer in names):
        at = [position(access, axis, varying) for axis in axes]
        if homes.setdefault(access.buffer, at) != at:
            found.add(access.buffer)
    return found


def recomputed(
    stages: list[Stage], shapes: dict[str, tuple[Expr, ...]], table: dict[str, Buffer], budget: float
) -> list[Stage]:
    """Have each thread compute what it would need from others, where that costs no more than `budget`."""
    allocations = {name: Allocate(name, shape) for name, shape in shapes.items()}
    for _ in range(_MOST_ROUNDS):
        region = Region(Kernel("", ()), allocations, stages, crossing(stages, allocations), table)
        if region.private:
            inline(region, budget)
        if len(region.stages) == len(stages):
            break
        stages = region.stages
    return stages


def with_lanes_as_threads(
    stage: Stage, shapes: dict[str, tuple[Expr, ...]], table: dict[str, Buffer], names: Names
) -> list[Stage]:
    """Give each accumulator of a reduction a thread, so that their loads coalesce. The order is the IR's."""
    if stage.store is None or stage.sweeps or not all(is_plain(axis, ()) for axis in stage.axes):
        return [stage]
    outermost = always_evaluated(stage.store.value)
    node = next((node for node in outermost if node.op == "reduce" and _is_long(node)), None)
    if node is None:
        return [stage]
    start, stop, mask, body = node.args
    combine, name, lanes = node.value
    lane = Axis(names.fresh("lane"), build.ZERO, build.const(lanes))
    term = {name: start + build.var(name) * lanes + lane.var}
    count = build.op("floordiv", stop - start - lane.var + (lanes - 1), build.const(lanes))
    partial = build.reduce(combine, name, build.ZERO, count, substitute(body, term), substitute(mask, term))
    buffer = f"lanes{len(table)}"
    table[buffer] = Buffer(buffer, node.dtype, len(stage.axes) + 1, "temporary")
    shapes[buffer] = tuple(axis.stop - axis.start for axis in (*stage.axes, lane))
    point = tuple(axis.var - axis.start for axis in stage.axes)
    first = replace(stage, axes=(*stage.axes, lane), body=(Store(buffer, (*point, lane.var), partial),))
    total = combine_lanes(combine, [build.load(buffer, node.dtype, (*point, n)) for n in range(lanes)])
    rest = visit.map_exprs(stage.store, Rewriter(lambda other: total if other is node else other))
    return [first, *with_lanes_as_threads(stage.with_body((rest,)), shapes, table, names)]


def _is_long(node: Expr) -> bool:
    start, stop = node.args[:2]
    length = difference(stop, start)
    is_long = length is None or length > _SHORT
    return is_long and node.value.lanes > 1 and not (start.can_fail or stop.can_fail)
