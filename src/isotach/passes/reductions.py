"""Turn reductions into code that vectorises across points, keeping their order of terms."""

from __future__ import annotations

from dataclasses import replace

from isotach.ir import (
    Allocate,
    Axis,
    Buffer,
    Expr,
    Names,
    Program,
    Rewriter,
    Store,
    build,
    substitute,
    visit,
    walk,
)
from isotach.ir.affine import difference
from isotach.passes.layouts import axis_order
from isotach.passes.regions import Region, map_regions
from isotach.passes.stages import Stage, Sweep

_MOST_UNROLLED = 16


def unroll_reductions(program: Program) -> Program:
    """A short reduction of constant length, such as one over neighbours, becomes plain arithmetic."""
    unroll = Rewriter(lambda node: _unrolled(node) if node.op == "reduce" else node)
    if not any(node.op == "reduce" for node in visit.nodes(program.body)):
        return program
    return replace(program, body=tuple(visit.map_exprs(stmt, unroll) for stmt in program.body))


def _unrolled(node: Expr) -> Expr:
    start, stop, mask, body = node.args
    combine, name, lanes = node.value
    length = difference(stop, start)
    if length is None or length > _MOST_UNROLLED or start.can_fail or len(walk((body,))) * length > 1024:
        return node
    sums = [build.identity(combine, node.dtype)] * lanes
    for term in range(length):
        here = {name: start + term}
        old = sums[term % lanes]
        sums[term % lanes] = build.select(
            substitute(mask, here), build.op(combine, old, substitute(body, here)), old
        )
    return _tree(combine, sums)


def _tree(combine: str, sums: list[Expr]) -> Expr:
    while len(sums) > 1:
        half = len(sums) // 2
        sums = [build.op(combine, low, high) for low, high in zip(sums[:half], sums[half:], strict=True)]
    return sums[0]


def interchange_reductions(program: Program) -> Program:
    """A reduction across rows becomes a sweep that updates a row of accumulators."""
    names = Names("sum.")

    def change(region: Region) -> None:
        region.stages = [part for stage in region.stages for part in _interchanged(stage, region, names)]

    return map_regions(program, change)


def _interchanged(stage: Stage, region: Region, names: Names) -> list[Stage]:
    sums = [node for node in stage.nodes if node.op == "reduce"]
    if not (stage.store and stage.axes and sums) or stage.can_fail:
        return [stage]
    if any(sweep.axis.name in bound.free for sweep in stage.sweeps for bound in stage.bounds):
        return [stage]
    # Those that the store reaches through no other reduction and no guard.
    plain = walk((stage.store.value,), lambda node: node.op in ("reduce", "select"))
    outermost = [arg for node in plain for arg in node.args] + [stage.store.value]
    node = next((node for node in outermost if node.op == "reduce"), None)
    if node is None or any(bound.reads_memory for bound in (*node.args[:2], *stage.bounds)):
        return [stage]
    start, stop, mask, body = node.args
    combine, name, lanes = node.value
    if not (start.free | stop.free).isdisjoint(stage.local_names):
        return [stage]
    total, dtype = names.fresh("total"), node.dtype
    shape = (*[build.const(lanes)] * (lanes > 1), *(axis.stop - axis.start for axis in stage.axes))

    def accumulator(lane: Expr | int) -> Expr:
        return build.load(
            total, dtype, (*[lane] * (lanes > 1), *(axis.var - axis.start for axis in stage.axes))
        )

    def storing(element: Expr, value: Expr, *loop: Axis) -> Stage:
        sweeps = (*stage.sweeps, *(Sweep(axis, False, stage.loc) for axis in loop))
        return replace(stage, body=(Store(total, element.args, value, loc=stage.loc),), sweeps=sweeps)

    element = accumulator(build.op("and", build.var(name) - start, build.const(lanes - 1)))
    update = storing(
        element, build.select(mask, build.op(combine, element, body), element), Axis(name, start, stop)
    )
    region.table[total] = Buffer(total, dtype, len(shape), "temporary")
    if axis_order([update], region.table)[-1] not in [axis.name for axis in stage.axes]:
        del region.table[total]
        return [stage]
    region.allocations[total] = Allocate(total, shape, loc=stage.loc)
    each = Axis(name, build.ZERO, build.const(lanes))
    clear = storing(accumulator(each.var), build.identity(combine, dtype), *[each] * (lanes > 1))
    result = _tree(combine, [accumulator(lane) for lane in range(lanes)])
    rest = Rewriter(lambda other: result if other is node else other)
    finish = stage.with_body((visit.map_exprs(stage.store, rest),))
    return [clear, update, *_interchanged(finish, region, names)]
