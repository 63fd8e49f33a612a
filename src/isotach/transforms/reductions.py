"""Turn reductions into code that vectorises across points, keeping their order of terms."""

from __future__ import annotations

from dataclasses import replace

from isotach.analysis.cost import cost
from isotach.analysis.footprints import always_evaluated
from isotach.analysis.regions import Region, map_regions
from isotach.analysis.stages import Stage, Sweep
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
from isotach.ir.build import LANES
from isotach.transforms.layouts import axis_order, choose_layouts

_MOST_UNROLLED, _MOST_NODES = 16, 1024
_JAMMED_ROWS = 8
_MOST_JAMMED_WORK = 8


def unroll_reductions(program: Program, most_compared: int = _MOST_NODES) -> Program:
    """A short reduction of constant length, such as one over neighbours, becomes plain arithmetic.

    `most_compared` limits the nodes that a minimum or a maximum may then have.
    """
    unroll = Rewriter(lambda node: _unrolled(node, most_compared) if node.op == "reduce" else node)
    if not any(node.op == "reduce" for node in visit.nodes(program.body)):
        return program
    return replace(program, body=tuple(visit.map_exprs(stmt, unroll) for stmt in program.body))


def _unrolled(node: Expr, most_compared: int) -> Expr:
    start, stop, mask, body = node.args
    combine, name, lanes = node.value
    length = difference(stop, start)
    most = most_compared if combine in ("min", "max") else _MOST_NODES
    if length is None or length > _MOST_UNROLLED or start.can_fail or len(walk((body,))) * length > most:
        return node
    sums = [identity := build.identity(combine, node.dtype)] * lanes
    for term in range(length):
        here = {name: start + term}
        old, value = sums[term % lanes], substitute(body, here)
        # Adding to zero makes a negative zero positive.
        new = value if old is identity and combine in ("min", "max") else build.op(combine, old, value)
        sums[term % lanes] = build.select(substitute(mask, here), new, old)
    return combine_lanes(combine, sums)


def combine_lanes(combine: str, sums: list[Expr]) -> Expr:
    """An empty lane changes nothing, as no lane of a sum holds a negative zero."""
    empty = build.identity(combine, sums[0].dtype)
    while half := len(sums) // 2:
        pairs = zip(sums[:half], sums[half:], strict=True)
        sums = [low if high is empty else build.op(combine, low, high) for low, high in pairs]
    return sums[0]


def interchange_reductions(program: Program) -> Program:
    """A reduction across rows becomes a sweep that updates a row of accumulators."""
    if not any(node.op == "reduce" for node in visit.nodes(program.body)):
        return program
    names, likely = Names("sum."), choose_layouts(program).buffer_table()

    def change(region: Region) -> None:
        region.stages = _side_by_side(
            [_interchanged(stage, region, names, likely) for stage in region.stages]
        )

    return map_regions(program, change)


def _side_by_side(split: list[list[Stage]]) -> list[Stage]:
    """Neighbouring reductions over the same rows go step by step together, so that they can share a sweep."""
    groups: list[list[list[Stage]]] = []
    written: set[str] = set()
    for parts in split:
        alike = (
            len(parts) > 2 and not parts[-1].sweeps and groups and _sweeps(groups[-1][0]) == _sweeps(parts)
        )
        if not (alike and written.isdisjoint(read.buffer for part in parts for read in part.reads)):
            groups.append([])
            written = set()
        groups[-1].append(parts)
        written.update(write.buffer for part in parts for write in part.writes)
    return [part for group in groups for step in zip(*group, strict=True) for part in step]


def _sweeps(parts: list[Stage]) -> list[list[Axis]]:
    return [[sweep.axis for sweep in part.sweeps] for part in parts]


def _interchanged(stage: Stage, region: Region, names: Names, likely: dict[str, Buffer]) -> list[Stage]:
    """`likely` has the layouts that buffers will probably get."""
    sums = [node for node in stage.nodes if node.op == "reduce"]
    if not (stage.store and stage.axes and sums) or stage.can_fail:
        return [stage]
    if any(sweep.axis.name in bound.free for sweep in stage.sweeps for bound in stage.bounds):
        return [stage]
    node = next((node for node in always_evaluated(stage.store.value) if node.op == "reduce"), None)
    if node is None or any(bound.reads_memory for bound in (*node.args[:2], *stage.bounds)):
        return [stage]
    start, stop, mask, body = node.args
    combine, name, lanes = node.value
    if not (start.free | stop.free).isdisjoint(stage.local_names):
        return [stage]
    # In a derivative, a reduction may have the index of a loop around it.
    if any(axis.name == name for axis in (*stage.axes, *(sweep.axis for sweep in stage.sweeps))):
        return [stage]
    total, dtype = names.fresh("total"), node.dtype
    lanes = 1 if build.is_unordered(node) else lanes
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

    def finished(result: Expr) -> Stage:
        rest = Rewriter(lambda other: result if other is node else other)
        return stage.with_body(tuple(visit.map_exprs(stmt, rest) for stmt in stage.body))

    likely[total] = Buffer(total, dtype, len(shape), "temporary")
    if axis_order([update], likely)[-1] not in [axis.name for axis in stage.axes]:
        is_direct = not any(index.reads_memory for load in visit.loads((body,)) for index in load.args)
        return [finished(build.with_lanes(node, LANES)) if is_direct and build.is_unordered(node) else stage]
    region.table[total] = likely[total]
    region.allocations[total] = Allocate(total, shape, loc=stage.loc)
    each = Axis(names.fresh("lane"), build.ZERO, build.const(lanes))
    clear = storing(accumulator(each.var), build.identity(combine, dtype), *[each] * (lanes > 1))
    finish = finished(combine_lanes(combine, [accumulator(lane) for lane in range(lanes)]))
    updates = _jammed(update, node, element) if lanes == 1 and mask is build.TRUE else [update]
    return [clear, *updates, *_interchanged(finish, region, names, likely)]


def _jammed(update: Stage, node: Expr, element: Expr) -> list[Stage]:
    """Take several rows of terms in one pass: the accumulators move less, and more rows stream in at once."""
    assert update.store is not None
    *outer, sweep = update.sweeps
    name, start, stop = sweep.axis
    if update.has_loops or cost(update.nodes) > _MOST_JAMMED_WORK:
        return [update]
    passes = build.op("floordiv", build.maximum(stop - start, 0), build.const(_JAMMED_ROWS))
    total = element
    for row in range(_JAMMED_ROWS):
        here = substitute(node.args[3], {name: start + sweep.axis.var * _JAMMED_ROWS + row})
        total = build.op(node.value.op, total, here)
    many, rest = Axis(name, build.ZERO, passes), Axis(name, start + passes * _JAMMED_ROWS, stop)
    return [
        replace(
            update, body=(replace(update.store, value=value),), sweeps=(*outer, replace(sweep, axis=axis))
        )
        for value, axis in ((total, many), (update.store.value, rest))
    ]
