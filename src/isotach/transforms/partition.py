"""Cut regions into kernels that threads can share with no more than one barrier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from isotach.analysis.cost import THIN
from isotach.analysis.dependence import halos, margins, position, varying_names
from isotach.analysis.regions import Region, find_regions, measured
from isotach.analysis.stages import Stage, to_block, units
from isotach.ir import Buffer, Program, Stmt, build, walk
from isotach.ir.affine import difference
from isotach.ir.groups import connected
from isotach.transforms.layouts import axis_order, neighbour_rows, vector_axis


def partition(program: Program) -> Program:
    """Temporaries that end up within one kernel move into it, where the schedule can shrink them."""
    sized = measured(program.body)

    def kernels(region: Region) -> Iterator[Stmt]:
        cutter = _Partitioner(region, sized)
        if len(cutter.cuts) > 1 and (stages := _with_broadcasts_first(region)) != region.stages:
            other = _Partitioner(replace(region, stages=stages), sized)
            cutter = min(cutter, other, key=_Partitioner.stored)
        return cutter.kernels()

    return find_regions(program)[1](kernels)


def _with_broadcasts_first(region: Region) -> list[Stage]:
    """A value that is the same all along the outermost axis would cut the kernel where it stands."""
    outermost = axis_order(region.stages, region.table)[:1]
    writers = Counter(write.buffer for stage in region.stages for write in stage.writes)
    first: list[Stage] = []
    rest: list[Stage] = []
    written: set[str] = set()
    for stage in region.stages:
        is_along = any(a.name in outermost and difference(a.stop, a.start) != 1 for a in stage.axes)
        is_own = all(write.buffer in region.private and writers[write.buffer] == 1 for write in stage.writes)
        is_free = not (stage.sweeps or stage.can_fail) and written.isdisjoint(r.buffer for r in stage.reads)
        if is_own and is_free and not is_along:
            first.append(stage)
        else:
            rest.append(stage)
            written.update(write.buffer for write in stage.writes)
    return first + rest


def sharing_axes(stages: Sequence[Stage], table: Mapping[str, Buffer]) -> list[str]:
    """The axes along which threads may usefully share the stages, outermost first."""
    order = axis_order(stages, table)
    common = [name for name in order if all(stage.axis(name) for stage in stages)]
    vector = vector_axis(stages, order)
    # Tiles of the contiguous axis alone would cut every row short and shrink no temporary.
    others = [name for name in common if name != vector]
    if any(len(stage.axes) > 1 for stage in stages) and (others or not any(stage.sweeps for stage in stages)):
        return others
    return common


def _index_spaces(stages: Sequence[Stage]) -> dict[Stage, dict[str, int]]:
    """A number for each axis of each stage. Axes get the same if a buffer's dimension or a size ties them."""
    varying = varying_names(stages)
    links: list[list[object]] = []
    for stage in stages:
        for axis in stage.all_axes:
            sizes = [node for node in walk((axis.stop - axis.start,)) if node.op in ("var", "size")]
            dims = (position(access, axis.name, varying) for access in stage.accesses)
            along = [(a.buffer, at.track.dim) for a, at in zip(stage.accesses, dims, strict=True) if at]
            length = difference(axis.stop, axis.start)
            if length is None or length > THIN:
                ties = [node.value for node in sizes] if length is None else [length]
                links.append([*along, *ties, (stage, axis.name)])
    numbers = {member: number for number, group in enumerate(connected(links)) for member in group}
    return {
        stage: {
            axis.name: numbers[stage, axis.name] for axis in stage.all_axes if (stage, axis.name) in numbers
        }
        for stage in stages
    }


class _Partitioner:
    def __init__(self, region: Region, sized: set[str]) -> None:
        self._region = region
        self._units = units(region.stages)
        self._spaces = _index_spaces(region.stages)
        self._candidates = region.private - sized
        self._first: dict[str, int] = {}
        self._last: dict[str, int] = {}
        for number, unit in enumerate(self._units):
            for stage in unit:
                for access in stage.accesses:
                    self._first.setdefault(access.buffer, number)
                    self._last[access.buffer] = number
        self.cuts = self._cuts()

    def stored(self) -> float:
        """A measure of the memory of the temporaries that pass from one kernel to another."""
        kept = self._candidates.intersection(self._first).difference(
            *(self._private(*cut) for cut in self.cuts)
        )
        shapes = (self._region.allocations[name].shape for name in kept)
        return sum(THIN ** sum(length is not build.ONE for length in shape) for shape in shapes)

    def _stages(self, start: int, stop: int) -> list[Stage]:
        return [stage for unit in self._units[start:stop] for stage in unit]

    def _private(self, start: int, stop: int) -> set[str]:
        names = {access.buffer for stage in self._stages(start, stop) for access in stage.accesses}
        return {n for n in names & self._candidates if start <= self._first[n] and self._last[n] < stop}

    def _are_alike(self, stages: Sequence[Stage]) -> bool:
        """Whether axes of one name run over the same data, and sweeps leave an inner axis for vectors."""
        pairs = {pair for stage in stages for pair in self._spaces[stage].items()}
        swept = {sweep.axis.name for stage in stages for sweep in stage.sweeps}
        order = axis_order(stages, self._region.table) if swept else []
        is_blocked = len(swept) > 1 and swept.issuperset(order[-2:])
        if order and order[-1] in swept:
            is_blocked |= any(order[-1] in neighbour_rows(stage, self._region.table) for stage in stages)
            # A scatter along that axis runs point by point, and so would all that shared its kernel.
            is_blocked |= len({bool(stage.sweeps) and stage.scatters for stage in stages}) > 1
        # A sum down the columns of a matrix would go point by point beside a stage along its rows.
        if vector := vector_axis(stages, order):
            widest = max(len(stage.all_axes) for stage in stages)
            sums = (s for s in stages if s.sweeps and s.axes and len(s.all_axes) == widest)
            is_blocked |= not all(stage.axis(vector) for stage in sums)
        # All threads must have finished a check before one trusts it.
        is_blocked |= not all(stage.writes for stage in stages) and any(s.trusts_checks for s in stages)
        return len(pairs) == len(dict(pairs)) and not is_blocked

    def _lacks_slabs(self, stages: Sequence[Stage], private: set[str]) -> bool:
        """Whether a sweep along the contiguous axis would leave all the other stages to gather."""
        if not any(stage.sweeps for stage in stages):
            return False
        order = axis_order(stages, self._region.table)
        vector = vector_axis(stages, order)
        return vector is not None and vector != order[-1] and not halos(stages, vector, private)

    def _tiles(self, start: int, stop: int, hopeful: bool = False) -> bool:
        """`hopeful` counts on earlier stages joining, and so making private what they write."""
        stages = self._stages(start, stop)
        if not any(stage.axes for stage in stages):
            return True
        if stop - start > 1 and not self._are_alike(stages):
            return False
        private = self._private(0 if hopeful else start, stop)
        if stop - start > 1 and self._lacks_slabs(stages, private):
            return False
        return any(halos(stages, axis, private) for axis in sharing_axes(stages, self._region.table))

    def _longest_tiled(self, stop: int) -> int:
        """Where the longest run that ends at `stop` and can be tiled starts."""
        if self._tiles(0, stop):
            return 0
        good, step = stop - 1, 1
        while good - step > 0 and self._tiles(good - step, stop, hopeful=True):
            good, step = good - step, step * 2
        bad = max(good - step, 0)
        while good - bad > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self._tiles(middle, stop, hopeful=True) else (good, middle)
        while good < stop - 1 and not self._tiles(good, stop):
            good += 1
        return good

    def _skews(self, start: int, stop: int) -> bool:
        stages = self._stages(start, stop)
        axes = sharing_axes(stages, self._region.table)
        wide = any(len(stage.axes) > 1 for stage in stages) and self._are_alike(stages)
        return wide and bool(axes) and margins(stages, axes[0], self._private(start, stop)) is not None

    def _cuts(self) -> list[tuple[int, int]]:
        groups: list[tuple[int, int]] = []
        stop = len(self._units)
        while stop:
            start = self._longest_tiled(stop)
            if groups and self._skews(start, groups[-1][1]):
                groups[-1] = (start, groups[-1][1])
            else:
                groups.append((start, stop))
            stop = start
        groups.reverse()
        for place in range(1, len(groups)):
            (start, cut), (_, stop) = groups[place - 1 : place + 1]
            later = cut + 1
            saves = later < stop and self._crossing(later) < self._crossing(cut)
            if saves and self._tiles(start, later) and self._tiles(later, stop):
                groups[place - 1 : place + 1] = (start, later), (later, stop)
        return groups

    def _crossing(self, cut: int) -> int:
        """How many temporaries a cut there would keep in full."""
        return sum(
            self._first[name] < cut <= self._last[name] for name in self._candidates & self._first.keys()
        )

    def kernels(self) -> Iterator[Stmt]:
        allocations = self._region.allocations
        yield from (allocate for name, allocate in allocations.items() if name not in self._candidates)
        for start, stop in self.cuts:
            stages = self._stages(start, stop)
            private = self._private(start, stop)
            touched = dict.fromkeys(access.buffer for stage in stages for access in stage.accesses)
            born = [name for name in touched if name in self._candidates and self._first[name] >= start]
            yield from (allocations[name] for name in born if name not in private)
            inside = tuple(allocations[name] for name in born if name in private)
            yield replace(self._region.kernel, body=inside + to_block(stages), loc=stages[-1].loc)
