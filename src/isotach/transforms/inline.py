"""Recompute a temporary where it is read, when that is cheaper than storing it."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter

from isotach.analysis.cost import cost, value_cost, wrapping_axes
from isotach.analysis.dependence import hazards
from isotach.analysis.footprints import contains, covers, fills_its_box, footprint, whole
from isotach.analysis.regions import Region, map_regions, measured
from isotach.analysis.stages import Access, Stage, readers_by_buffer, to_stages, writers_by_buffer
from isotach.ir import Allocate, Expr, Names, Program, Rewriter, build, substitute, visit
from isotach.ir.affine import affine, difference
from isotach.transforms.distribution import copies_little, separate
from isotach.transforms.layouts import neighbour_rows

# Extra work per point that is worth doing to save storing a value.
RECOMPUTE_BUDGET = 8.0
# Larger values stay stages of their own: that keeps this pass linear and lets the schedule split long bodies.
_LARGEST = 48.0


def inline_temporaries(program: Program, budget: float = RECOMPUTE_BUDGET, most: float = math.inf) -> Program:
    """`most` limits the work of all the copies of one value."""
    names, sized = Names("inline."), measured(program.body)

    def change(region: Region) -> None:
        kept = {name: stmt for name, stmt in region.allocations.items() if name in sized}
        inline(region, budget, names, most)
        # An array whose size is asked for must be there, even with no contents.
        region.allocations = kept | region.allocations

    return map_regions(program, change)


def inline(region: Region, budget: float, names: Names | None = None, most: float = math.inf) -> None:
    """With `names` for new buffers, a row or a column may be copied to save a whole temporary."""
    _Inliner(region, budget, names, most).run()


class _Inliner:
    def __init__(self, region: Region, budget: float, names: Names | None, most: float) -> None:
        self._region, self._budget, self._names, self._most = region, budget, names, most
        # The stages that inlining makes read what they write.
        self._hazardous: set[int] = set()
        self._stages = region.stages
        self._writers, self._readers = writers_by_buffer(self._stages), readers_by_buffer(self._stages)
        self._sweep_ends = {
            stage.sweeps[0]: number for number, stage in enumerate(self._stages) if stage.sweeps
        }
        self._inlined: dict[str, Stage] = {}

    def run(self) -> None:
        kept = []
        for number, stage in enumerate(self._stages):
            stage = _expanded(stage, self._inlined)
            if number in self._hazardous:
                kept += self._separated(stage)
            elif stage.store and self._is_worthwhile(number, stage) and self._is_safe(number, stage):
                self._inlined[stage.store.buffer] = stage
                del self._region.allocations[stage.store.buffer]
            else:
                kept.append(stage)
        self._region.stages = kept

    def _separated(self, stage: Stage) -> list[Stage]:
        assert self._names is not None
        block = separate(stage, self._region.table, self._names)
        self._region.allocations |= {stmt.buffer: stmt for stmt in block if isinstance(stmt, Allocate)}
        return to_stages((stmt for stmt in block if not isinstance(stmt, Allocate)), stage.overlaps)

    def _is_worthwhile(self, number: int, stage: Stage) -> bool:
        assert stage.store is not None
        name = stage.store.buffer
        if name not in self._region.private or self._writers[name] != [number] or stage.has_loops:
            return False
        uses = [(self._stages[reader], read) for reader, read in self._readers.get(name, ())]
        if not uses:
            return False
        swept = {sweep.axis.name for reader, _ in uses for sweep in reader.sweeps}
        if swept and swept & neighbour_rows(stage, self._region.table):
            return False
        work = value_cost(stage.store.value, (axis.name for axis in stage.all_axes))
        in_loops = [_inner_variables(reader, read) for reader, read in uses]
        if stage.can_fail:
            # The error would name the reader's line, so move it only to save an array of unknown size.
            return len(uses) == 1 and in_loops[0] and uses[0][0].store is not None
        along_rows = (_inner_variables(r, Access(name, (read.indices or ())[-1:])) for r, read in uses)
        if stage.axes and any(along_rows) and stage.axes[-1].name in wrapping_axes(stage.nodes):
            return False
        if not stage.axes and work == 0:
            work = cost(stage.nodes)
        if any(_is_repeated(reader, read) for reader, read in uses):
            return work <= 1
        if (work > _LARGEST and not all(in_loops)) or work * len(uses) > self._most:
            return False
        return work * (_most_reads([read for _, read in uses]) - 1) <= self._budget

    def _is_safe(self, number: int, stage: Stage) -> bool:
        assert stage.store is not None
        name = stage.store.buffer
        if not fills_its_box(stage, len(stage.sweeps)) or any(read.buffer == name for read in stage.reads):
            return False
        shape = self._region.allocations[name].shape
        everywhere = not stage.sweeps and contains(footprint(stage, stage.stores[0]), whole(shape))
        changes = [self._next_write(read.buffer, number) for read in stage.reads]
        first_change = min(changes, default=len(self._stages))
        hazardous = []
        for later, read in self._readers[name]:
            reader = self._stages[later]
            if later <= number or reader.sweeps[: len(stage.sweeps)] != stage.sweeps:
                return False
            if any(bound.reads_memory for bound in reader.bounds) or not (
                everywhere or covers(stage, reader, read)
            ):
                return False
            repeats = len(reader.sweeps) > len(stage.sweeps) or reader.store is None
            last = self._sweep_ends[reader.sweeps[0]] if len(reader.sweeps) > len(stage.sweeps) else later
            if first_change < last or (first_change == last and repeats):
                return False
            if first_change == last and (found := hazards(joined := _expanded(reader, {name: stage}))):
                fixed = not (reader.sweeps or any(bound.can_fail for bound in reader.bounds))
                if not (self._names and fixed and copies_little(joined, found)):
                    return False
                hazardous.append(later)
        self._hazardous.update(hazardous)
        return True

    def _next_write(self, buffer: str, after: int) -> int:
        writers = self._writers.get(buffer, [])
        place = bisect_right(writers, after)
        return writers[place] if place < len(writers) else len(self._stages)


def _most_reads(reads: list[Access]) -> int:
    """How often one element may be read. Reads at other constant indices, as in a short sum, never meet."""
    for indices in zip(*(read.indices or () for read in reads), strict=False):
        if all(index.op == "const" for index in indices):
            return max(Counter(indices).values())
    return len(reads)


def _inner_variables(reader: Stage, read: Access) -> bool:
    return any(axis.name in index.free for axis in reader.inner_axes for index in read.indices or ())


def _is_repeated(reader: Stage, read: Access) -> bool:
    """Whether a stage reads each element many times over, as a broadcast does."""
    used = frozenset().union(*(index.free for index in read.indices or ()))
    others = (axis for axis in reader.axes if axis.name not in used)
    if any(difference(a.stop, a.start) != 1 for a in others) or (reader.has_loops and reader.store is None):
        return True
    return _inner_variables(reader, read) and any(index.reads_memory for index in read.indices or ())


def _expanded(stage: Stage, inlined: dict[str, Stage]) -> Stage:
    if not any(read.buffer in inlined for read in stage.reads):
        return stage

    def rule(node: Expr) -> Expr:
        return (
            _value_at(inlined[node.value], node.args) if node.op == "load" and node.value in inlined else node
        )

    rewrite = Rewriter(rule, keep=lambda node: not node.reads_memory)
    return stage.with_body(visit.map_exprs(stmt, rewrite) for stmt in stage.body)


def _value_at(producer: Stage, indices: tuple[Expr, ...]) -> Expr:
    assert producer.store is not None
    point = {}
    for stored, wanted in zip(producer.store.indices, indices, strict=True):
        if stored is not wanted:
            for axis in producer.axes:
                if axis.var in affine(stored).terms:
                    point[axis.name] = build.index(wanted - (stored - axis.var))
    return substitute(producer.store.value, point) if point else producer.store.value
