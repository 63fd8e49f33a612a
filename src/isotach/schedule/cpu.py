"""The CPU schedule of one kernel. Its loops are plain IR, in which each `Parallel` is one row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from isotach.errors import InternalError
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    Kernel,
    Parallel,
    Program,
    Stmt,
    build,
    visit,
)
from isotach.passes.cost import cost
from isotach.passes.footprints import span
from isotach.passes.inline import inline
from isotach.passes.layouts import axis_order, vector_axis
from isotach.passes.regions import Region
from isotach.passes.stages import Overlaps, Stage, find_overlaps, is_regular, to_stages
from isotach.schedule.choices import Choices
from isotach.schedule.loops import LoopMaker
from isotach.schedule.rows import Guarded, vectorises
from isotach.schedule.scratch import Dimension, Scratch, lay_out
from isotach.schedule.tiles import choose_tiling

# Longer bodies run out of registers, and keep too few passes in flight to hide division and `exp`.
_ROW_WORK = 110
# When the contiguous axis is swept, each lane follows a column of its own; this many stay in the first cache.
_STRIDED_ROW = 16
_MOST_PLANE_ROWS = 64
_SCALAR_SLOWDOWN = 8
_UNKNOWN_PASSES = 16


@dataclass(frozen=True)
class Schedule:
    # Run by each thread: `before`, then, with `scratch` in place, `body`.
    before: Block
    scratch: tuple[Scratch, ...]
    body: Block
    overlaps: Overlaps
    # An estimate of the whole kernel's work; None if only one thread can do it.
    work: Expr | None = None
    # How many times each thread runs it all, with a barrier between.
    phases: int = 1


def schedule(program: Program, choices: Choices) -> Schedule:
    """Schedule an outlined kernel."""
    (kernel,) = program.body
    assert isinstance(kernel, Kernel)
    table = program.buffer_table()
    overlaps = find_overlaps(kernel.body, table)
    shapes: dict[str, tuple[Expr, ...]] = {}
    body = tuple(_without_allocations(kernel.body, {}, _bound_names(kernel.body), shapes))
    if all(map(is_regular, body)):
        stages = to_stages(body, overlaps)
        if choices.recompute is not None:
            region = Region(
                kernel, {n: Allocate(n, shape) for n, shape in shapes.items()}, stages, set(shapes), table
            )
            inline(region, choices.recompute)
            stages, shapes = region.stages, {name: shapes[name] for name in region.allocations}
        return _fused(stages, shapes, table, overlaps, choices)
    scratch = tuple(
        Scratch(table[name], tuple(Dimension(build.maximum(length, 0)) for length in shape))
        for name, shape in shapes.items()
    )
    return Schedule((), scratch, tuple(_in_sequence(body, table, overlaps, choices)), overlaps)


def _fused(
    stages: list[Stage],
    shapes: Mapping[str, tuple[Expr, ...]],
    table: Mapping[str, Buffer],
    overlaps: Overlaps,
    choices: Choices,
) -> Schedule:
    in_memory = axis_order(stages, table)
    vector = vector_axis(stages, in_memory)
    tiling = choose_tiling(stages, in_memory, vector, table, shapes)
    outer = sorted((name for name in in_memory if name != vector), key=lambda name: name not in tiling.spans)
    order = [*(outer[::-1] if choices.swap_loops else outer), *filter(None, [vector])]
    maker = LoopMaker(tiling.clipped, order, vector, shapes, choices.row_work or _ROW_WORK)
    loops = maker.nest([Guarded(stage) for stage in tiling.clipped])
    stored = {
        name: (table[name], shape) for name, shape in shapes.items() if name not in maker.rows.in_registers
    }
    scratch = lay_out(stages, stored, tiling.spans, maker.windows, order)
    before, body = tiling.wrap(tuple(loops), scratch, _tile_limits(stages, in_memory, order, vector, choices))
    return Schedule(
        before, tuple(scratch), body, overlaps, _work(stages) if tiling.spans else None, tiling.phases
    )


def _tile_limits(
    stages: Sequence[Stage],
    in_memory: Sequence[str],
    order: Sequence[str],
    vector: str | None,
    choices: Choices,
) -> dict[str, int]:
    limits: dict[str, int] = {}
    if vector is None:
        return limits
    if choices.row_tile or vector != in_memory[-1]:
        limits[vector] = choices.row_tile or _STRIDED_ROW
    if choices.column_tile and len(order) > 1:
        limits[order[-2]] = choices.column_tile
    return limits


def _in_sequence(
    block: Block, table: Mapping[str, Buffer], overlaps: Overlaps, choices: Choices
) -> Iterator[Stmt]:
    """Code with scalar control flow runs as written, with each run of stages in it fused on its own."""
    for regular, run in groupby(block, is_regular):
        if regular:
            stages = to_stages(run, overlaps)
            order = axis_order(stages, table)
            maker = LoopMaker(stages, order, vector_axis(stages, order), (), choices.row_work or _ROW_WORK)
            yield from maker.nest([Guarded(stage) for stage in stages])
        else:
            for stmt in run:
                yield visit.map_blocks(stmt, lambda inner: _in_sequence(inner, table, overlaps, choices))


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


def _work(stages: Sequence[Stage]) -> Expr:
    each: dict[tuple[Expr, ...], float] = {}
    for stage in stages:
        axes = stage.all_axes + stage.inner_axes[:1]
        varying = stage.local_names.union(axis.name for axis in axes)
        spans = [span(axis.stop - axis.start, {a.name: a for a in axes}, varying) for axis in axes]
        lengths = tuple(
            found.last if found and not found.last.can_fail else build.const(_UNKNOWN_PASSES)
            for found in spans
        )
        work = (cost(stage.nodes) + 1) * (
            1 if vectorises(stage) or (stage.store and stage.inner_axes) else _SCALAR_SLOWDOWN
        )
        each[lengths] = each.get(lengths, 0.0) + work
    total = build.const(0.0, "float64")
    for lengths, work in sorted(each.items(), key=lambda item: -item[1])[:8]:
        term = build.const(work, "float64")
        for length in lengths:
            term = term * build.cast(build.maximum(length, 0), "float64")
        total = total + term
    return total
