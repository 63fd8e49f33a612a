"""The CPU schedule of one kernel. Its loops are plain IR, in which each `Parallel` is one row."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby, takewhile

from isotach.analysis.cost import components, cost, is_thin
from isotach.analysis.dependence import position, varying_names
from isotach.analysis.footprints import disjoint, fills_its_box, span
from isotach.analysis.regions import Region
from isotach.analysis.stages import Access, Overlaps, Stage, find_overlaps, is_regular, may_share, to_stages
from isotach.ir import (
    Allocate,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    If,
    Kernel,
    Program,
    Stmt,
    While,
    build,
    visit,
)
from isotach.ir.types import BOOL, ITEMSIZE, DType
from isotach.schedule.choices import Choices
from isotach.schedule.fission import RowCutter
from isotach.schedule.loops import LoopMaker
from isotach.schedule.peeling import peel_rows
from isotach.schedule.rows import Guarded, vectorises
from isotach.schedule.scratch import Dimension, Scratch, lay_out, split_allocations
from isotach.schedule.slabs import SlabMaker
from isotach.schedule.tiles import choose_tiling
from isotach.transforms.inline import inline
from isotach.transforms.layouts import axis_order, vector_axis

# Longer bodies are slow to compile. A cut stores all that is alive, so a formula is best left whole.
_ROW_WORK = 1000
# When the contiguous axis is swept, each lane follows a column of its own; this many stay in the first cache.
_STRIDED_ROW = 16
# With the columns transposed into slabs, this many hide the sweep's latency and stay in the second cache.
_SLAB_ROW = 64
# A row across a transposed array touches a cache line for each point.
_TRANSPOSED_ROW = 384
_SCALAR_SLOWDOWN = 8
_UNEVEN_WORK = 150
# Generous, so that a plain copy is threaded like its neighbours, and data stays with its thread.
_STORE_WORK = 4
# A shorter row costs as much as this many points: it begins a loop, and takes its cache lines from a thread.
_SHORTEST_ROW = 16
_UNKNOWN_COUNT = 16
_MOST_PIECES = 8
_NO_WORK = build.const(0.0, "float64")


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
    # The outputs that the kernel never reads, and an estimate of the bytes that it moves.
    streamable: tuple[str, ...] = ()
    bytes: Expr | None = None
    # The temporaries whose values outlive no iteration of any loop.
    short_lived: Collection[str] = ()


def schedule(program: Program, choices: Choices) -> Schedule:
    """Schedule an outlined kernel."""
    (kernel,) = program.body
    assert isinstance(kernel, Kernel)
    table = program.buffer_table()
    overlaps = find_overlaps(kernel.body, may_share(table))
    body, shapes = split_allocations(kernel.body)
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
    cutter = RowCutter(overlaps, _mask_type(table), choices.pieces)
    loops = cutter.cut(peel_rows(tuple(_in_sequence(body, table, overlaps, choices))))
    return Schedule((), (*scratch, *cutter.scratch), loops, overlaps)


def _mask_type(table: Mapping[str, Buffer]) -> DType:
    """A mask as wide as the numbers beside it leaves the loop with as many lanes as they need."""
    dtypes = {buffer.dtype for buffer in table.values()}
    return BOOL if dtypes == {BOOL} else "int32" if dtypes.isdisjoint(("float64", "complex128")) else "int64"


def _fused(
    stages: list[Stage],
    shapes: Mapping[str, tuple[Expr, ...]],
    table: Mapping[str, Buffer],
    overlaps: Overlaps,
    choices: Choices,
) -> Schedule:
    in_memory = axis_order(stages, table)
    vector = vector_axis(stages, in_memory)
    if in_memory[-1:] != [vector] and _is_mostly_scalar(stages):
        vector = None
    tiling = choose_tiling(stages, in_memory, vector, table, shapes)
    around = _around_components(stages, in_memory)
    outer = sorted(
        (name for name in in_memory if name != vector),
        key=lambda name: 2 if name in around else name not in tiling.spans,
    )
    if (
        in_memory[-1:] == [vector]
        and outer != in_memory[:-1]
        and (
            _has_stacked_rows(stages, in_memory)
            or _only_reduces(stages)
            or _is_one_sweep(tiling.clipped, in_memory, shapes)
        )
    ):
        outer = in_memory[:-1]
    order = [*(outer[::-1] if choices.swap_loops else outer), *filter(None, [vector])]
    slabs = None
    if vector is not None and vector in tiling.spans and vector != in_memory[-1]:
        slabs = SlabMaker(table, shapes, in_memory[-1], vector, tiling.spans[vector], varying_names(stages))
    fuses = not _are_mostly_thin(stages, order[-2:-1]) if choices.fuse is None else choices.fuse

    def nested(apart: Collection[str]) -> tuple[LoopMaker, list[Stmt]]:
        maker = LoopMaker(tiling.clipped, order, vector, shapes, choices.row_work or _ROW_WORK, slabs, apart)
        return maker, maker.nest([Guarded(stage) for stage in tiling.clipped])

    maker, loops = nested(() if fuses else order[-2:-1])
    if around and choices.fuse is None and _share_loops(loops, around):
        maker, loops = nested(around)
    mask = _mask_type(table)
    stored = {
        name: (replace(table[name], dtype=mask) if table[name].dtype == BOOL else table[name], shape)
        for name, shape in shapes.items()
        if name not in maker.rows.in_registers
    }
    common = {name: stored.pop(name) for name in list(stored) if name in tiling.shared}
    scratch = lay_out(stages, stored, tiling.spans, maker.windows, order) + (slabs.scratch if slabs else [])
    for whole in lay_out(stages, common, {}, {}, order):
        scratch.append(tiling.share(whole, maker.windows.get(whole.buffer.name, {})))
    limits = {}
    if vector is not None and vector != in_memory[-1]:
        limits[vector] = choices.row_tile or (_SLAB_ROW if slabs and slabs.scratch else _STRIDED_ROW)
    elif vector is not None and (longest := choices.row_tile or _longest_row(stages, order, table)):
        limits[vector] = longest
    if choices.column_tile and vector is not None and len(order) > 1:
        limits[order[-2]] = choices.column_tile
    cutter = RowCutter(overlaps, mask, choices.pieces)
    before, body = tiling.wrap(
        cutter.cut(peel_rows(tuple(loops))), scratch, limits, any(map(_is_uneven, stages))
    )
    return Schedule(
        before,
        (*scratch, *cutter.scratch),
        body,
        overlaps,
        _work(stages, vector) if tiling.spans else None,
        tiling.phases,
        _streamable(stages, shapes) if choices.streaming is not False else (),
        _bytes(stages, table, shapes),
        maker.short_lived.difference(common),
    )


def _is_uneven(stage: Stage) -> bool:
    """Whether much of its work depends on the data."""
    return cost(stage.nodes) >= _UNEVEN_WORK and any(
        isinstance(stmt, If | While) for stmt in stage.statements
    )


def _are_mostly_thin(stages: Sequence[Stage], names: Collection[str]) -> bool:
    """Whether a common loop along those axes would spend its time in passing over edges and corners."""
    axes = [axis for stage in stages for axis in stage.axes if axis.name in names]
    thin = sum(map(is_thin, axes))
    return thin > _MOST_PIECES * (len(stages) - thin + 1)


def _around_components(stages: Sequence[Stage], order: Sequence[str]) -> Sequence[str]:
    """If rows are a few components: the axes along which they can run as one, in loops of their own."""
    if any(stage.sweeps for stage in stages):
        return ()
    long = {axis.name for stage in stages for axis in stage.axes if not components(axis)}
    count = len(list(takewhile(lambda name: name not in long, reversed(order))))
    return order[-count - 1 : -1]


def _share_loops(loops: Sequence[Stmt], names: Collection[str]) -> bool:
    """Whether a loop along one of those axes holds more than a plain nest."""
    along = (stmt for stmt in visit.statements(loops) if isinstance(stmt, For) and stmt.axis.name in names)
    return any(len(loop.body) > 1 or isinstance(loop.body[0], If) for loop in along)


def _longest_row(stages: Sequence[Stage], order: Sequence[str], table: Mapping[str, Buffer]) -> int | None:
    """A limit for rows whose cache lines are wanted again, by the next level of a sweep or the next row."""
    for name, indices in (access for stage in stages for access in stage.accesses):
        *across, along = [indices[dim] for dim in table[name].order or () if indices] or [build.ZERO]
        is_turned = any(order[-1] in index.free and not index.reads_memory for index in across)
        if is_turned and table[name].kind == "argument" and not along.free.isdisjoint(order[:-1]):
            return _TRANSPOSED_ROW
    return None


def _is_mostly_scalar(stages: Sequence[Stage]) -> bool:
    """Whether so little would run in vectors that columns are best taken one by one, in memory's order."""
    # Variable levels have no slabs, so each load beside them would be a gather.
    scalar = [
        stage
        for stage in stages
        if any(node.op == "checked" for node in stage.nodes)
        or stage.scatters
        or not (vectorises(stage) or stage.store)
    ]
    return 2 * sum(cost(stage.nodes) for stage in scalar) > sum(cost(stage.nodes) for stage in stages)


def _has_stacked_rows(stages: Sequence[Stage], order: Sequence[str]) -> bool:
    """Whether there are four axes. Rows are then short, as of tracers, and stream only in memory's order."""
    return len(order) > 3 and not any(stage.sweeps for stage in stages)


def _only_reduces(stages: Sequence[Stage]) -> bool:
    """Whether sweeps only add up what they pass, as a mean over time does, and so keep no column."""
    sweeping, varying = [stage for stage in stages if stage.sweeps and stage.reads], varying_names(stages)
    return (
        bool(sweeping)
        and max(len(stage.axes) for stage in stages) == min(len(stage.axes) for stage in sweeping)
        and not any(
            position(write, sweep.axis.name, varying)
            for stage in sweeping
            for sweep in stage.sweeps
            for write in stage.writes
        )
    )


def _is_one_sweep(stages: Sequence[Stage], order: Sequence[str], private: Collection[str]) -> bool:
    """Whether all sweeps fuse into one loop. No column is then visited twice, so memory's order is best."""
    if len({sweep.backward for stage in stages for sweep in stage.sweeps}) != 1 or not all(
        map(vectorises, stages)
    ):
        return False
    return len(LoopMaker(stages, order, order[-1], private, _ROW_WORK).nest(list(map(Guarded, stages)))) == 1


def _streamable(stages: Sequence[Stage], private: Collection[str]) -> tuple[str, ...]:
    """The arguments that are only written, each element once."""
    read = {access.buffer for stage in stages for access in stage.reads}
    writers: dict[str, list[tuple[Stage, Access]]] = {}
    for stage in stages:
        for write in stage.writes:
            if write.buffer not in read and write.buffer not in private:
                writers.setdefault(write.buffer, []).append((stage, write))
    return tuple(
        name
        for name, found in writers.items()
        if len(found) <= _MOST_PIECES
        and all(fills_its_box(stage, 0, name) for stage, _ in found)
        and all(disjoint(*one, *other) for one, other in combinations(found, 2))
    )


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


def _work(stages: Sequence[Stage], vector: str | None) -> Expr:
    def per_point(stage: Stage) -> float:
        is_quick = vectorises(stage) or (stage.store and stage.inner_axes)
        return (cost(stage.nodes) + _STORE_WORK) * (1 if is_quick else _SCALAR_SLOWDOWN)

    return _total(((s, s.all_axes + s.inner_axes[:1], per_point(s)) for s in stages), vector)


def _bytes(stages: Sequence[Stage], table: Mapping[str, Buffer], private: Collection[str]) -> Expr:
    parts = {}
    for stage in stages:
        for name, indices in stage.accesses:
            if name not in private and indices is not None:
                axes = tuple(axis for axis in stage.all_axes if any(axis.name in i.free for i in indices))
                # Stages over nearly the same box meet the same elements; other levels are other elements.
                parts[name, tuple(sweep.axis for sweep in stage.sweeps)] = (
                    stage,
                    axes,
                    ITEMSIZE[table[name].dtype],
                )
    return _total(parts.values())


def _total(parts: Iterable[tuple[Stage, tuple[Axis, ...], float]], row: str | None = None) -> Expr:
    """The sum of amounts per point over their boxes, from the largest few. `row` names the vector axis."""
    boxes: dict[tuple[Axis, ...], tuple[Stage, float]] = {}
    for stage, axes, amount in parts:
        boxes[axes] = stage, amount + boxes.get(axes, (stage, 0.0))[1]
    total = _NO_WORK
    largest = sorted(boxes.items(), key=lambda item: -item[1][1])[:_MOST_PIECES]
    # Those stand for the rest, which are mostly edges and corners like them.
    share = sum(amount for _, (_, amount) in largest) / (sum(amount for _, amount in boxes.values()) or 1)
    for axes, (stage, amount) in largest:
        running = {axis.name: axis for axis in stage.all_axes + stage.inner_axes}
        term = build.const(amount / share, "float64")
        for axis in axes:
            found = span(axis.stop - axis.start, running, stage.local_names.union(running))
            length = found.last if found and not found.last.can_fail else build.const(_UNKNOWN_COUNT)
            least = _SHORTEST_ROW if axis.name == row and len(axes) > 1 else 0
            term = term * build.cast(build.maximum(length, least), "float64")
        total = total + term
    return total
