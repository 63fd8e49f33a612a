"""Cut regions into kernels that threads can share with no more than one barrier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from isotach.analysis.dependence import halos, margins
from isotach.analysis.regions import Region, find_regions, measured
from isotach.analysis.stages import Stage, to_block, units
from isotach.ir import Buffer, Program, Stmt
from isotach.transforms.layouts import axis_order, vector_axis


def partition(program: Program) -> Program:
    """Temporaries that end up within one kernel move into it, where the schedule can shrink them."""
    sized = measured(program.body)
    return find_regions(program)[1](lambda region: _Partitioner(region, sized).kernels())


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


class _Partitioner:
    def __init__(self, region: Region, sized: set[str]) -> None:
        self._region = region
        self._units = units(region.stages)
        self._candidates = region.private - sized
        self._first: dict[str, int] = {}
        self._last: dict[str, int] = {}
        for number, unit in enumerate(self._units):
            for stage in unit:
                for access in stage.accesses:
                    self._first.setdefault(access.buffer, number)
                    self._last[access.buffer] = number

    def _stages(self, start: int, stop: int) -> list[Stage]:
        return [stage for unit in self._units[start:stop] for stage in unit]

    def _private(self, start: int, stop: int) -> set[str]:
        names = {access.buffer for stage in self._stages(start, stop) for access in stage.accesses}
        return {n for n in names & self._candidates if start <= self._first[n] and self._last[n] < stop}

    def _tiles(self, start: int, stop: int, hopeful: bool = False) -> bool:
        """`hopeful` counts on earlier stages joining, and so making private what they write."""
        stages = self._stages(start, stop)
        if not any(stage.axes for stage in stages):
            return True
        private = self._private(0 if hopeful else start, stop)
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
        wide = any(len(stage.axes) > 1 for stage in stages)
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
        for start, stop in self._cuts():
            stages = self._stages(start, stop)
            private = self._private(start, stop)
            touched = dict.fromkeys(access.buffer for stage in stages for access in stage.accesses)
            born = [name for name in touched if name in self._candidates and self._first[name] >= start]
            yield from (allocations[name] for name in born if name not in private)
            inside = tuple(allocations[name] for name in born if name in private)
            yield replace(self._region.kernel, body=inside + to_block(stages), loc=stages[-1].loc)
