"""Cut one kernel into as few launches as its dependences allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from isotach.analysis.dependence import varying_names
from isotach.analysis.stages import Overlaps, Stage, find_overlaps, is_regular, to_block, to_stages, units
from isotach.ir import Assign, Block, Buffer, Expr, Kernel, Names, Parallel, Program, Stmt, Store, visit
from isotach.schedule.gpu.columns import Group, Temporaries, boxes, is_plain, thread_body, whole
from isotach.schedule.gpu.extremes import Search, is_search
from isotach.schedule.gpu.functions import MOST_THREADS, Choices, Launch, Repeat, Schedule, Step, functions
from isotach.schedule.gpu.prefetching import prefetching
from isotach.schedule.gpu.rewrites import crossing, recomputed, with_lanes_as_threads
from isotach.schedule.gpu.scatters import Scatters
from isotach.schedule.gpu.tiles import can_tile, tiled
from isotach.schedule.scratch import split_allocations
from isotach.transforms.layouts import axis_order

# The work per point, in additions, that is cheaper than a trip through shared or main memory.
_CHEAPER_THAN_SHARED = 32
_CHEAPER_THAN_MAIN = 96
# There are fewer columns than points, and smaller blocks spread them more evenly.
_COLUMN_THREADS, _POINT_THREADS = 64, 128
# The most groups to try as one tile; the limit keeps scheduling linear.
_MOST_GROUPS = 12


def schedule(program: Program, choices: Choices) -> Schedule:
    """Schedule an outlined kernel. Large tiles redo less of their halos, if shared memory holds them."""
    smallest = _schedule(program, choices)
    if choices.tile_points or not any(launch.tile for launch in functions(smallest.steps)):
        return smallest
    larger = (_schedule(program, replace(choices, tile_points=points)) for points in (4, 2))
    return next((found for found in larger if _passes(found) <= _passes(smallest)), smallest)


def _passes(found: Schedule) -> int:
    """A measure of the trips through main memory."""
    return len(found.scratch) + len(functions(found.steps))


def _schedule(program: Program, choices: Choices) -> Schedule:
    (kernel,) = program.body
    assert isinstance(kernel, Kernel)
    table = program.buffer_table()
    overlaps = find_overlaps(kernel.body, table)
    body, shapes = split_allocations(kernel.body)
    scheduler = _Scheduler(table, shapes, overlaps, choices)
    steps = tuple(scheduler.kernel(body))
    return Schedule(steps, tuple(scheduler.scratch(steps)), overlaps, tuple(scheduler.scatters.claims))


class _Scheduler:
    def __init__(
        self,
        table: dict[str, Buffer],
        shapes: dict[str, tuple[Expr, ...]],
        overlaps: Overlaps,
        choices: Choices,
    ) -> None:
        self._table, self._shapes, self._overlaps, self._choices = table, shapes, overlaps, choices
        self.scatters = Scatters(shapes, table)

    def kernel(self, body: Block) -> Iterator[Step]:
        if all(map(is_regular, body)):
            yield from self._whole_kernel(to_stages(body, self._overlaps))
        elif not any(self._overlaps.values()) and is_search(body):
            yield from Search(self._table, self._shapes).launches(body)
        elif _has_variables(body):
            yield self._team(body)
        else:
            for regular, run in groupby(body, is_regular):
                if regular:
                    yield from self._steps(to_stages(run, self._overlaps), ())
                else:
                    yield self._team(tuple(run))

    def _whole_kernel(self, stages: list[Stage]) -> list[Step]:
        """Temporaries that threads share are recomputed if that is cheap, else tiled, else stored."""
        names, budget = Names("gpu."), self._choices.recompute
        stages = self.scatters.spread(stages)
        stages = [p for s in stages for p in with_lanes_as_threads(s, self._shapes, self._table, names)]
        if budget is not None:
            return self._steps(recomputed(stages, self._shapes, self._table, budget), self._shapes)
        cheap = recomputed(stages, self._shapes, self._table, _CHEAPER_THAN_SHARED)
        if not crossing(cheap, self._shapes):
            return self._steps(cheap, self._shapes)
        steps = self._steps(stages, self._shapes)
        if len(steps) == 1:
            return steps
        others = self._steps(recomputed(cheap, self._shapes, self._table, _CHEAPER_THAN_MAIN), self._shapes)
        return min(steps, others, key=lambda found: len(list(self.scratch(tuple(found)))) + len(found))

    def _steps(self, stages: Sequence[Stage], candidates: Collection[str]) -> list[Step]:
        """No stage but these touches the `candidates`."""
        users = _users(stages)

        def private(groups: Sequence[Group]) -> Temporaries:
            present = _users([stage for group in groups for stage in group.stages])
            names = (name for name in present if name in candidates and present[name] == users[name])
            return {name: (self._table[name], self._shapes[name]) for name in names}

        pending, steps = self._groups(stages), []
        while pending:
            first, taken = pending[0], 1
            step = None if isinstance(first, Group) else first
            joint, chain = self._thin_run(pending)
            if joint and len(chain) > 1:
                step, taken = self._one_after_another(joint, [(g, private([g])) for g in chain]), len(chain)
            for run in () if step else self._runs_to_tile(pending):
                if step := tiled(run, self._table, private(run), self._choices):
                    taken = len(run)
                    break
            if step is None:
                assert isinstance(first, Group)
                step = self._columns(first, private([first]))
            steps.append(step)
            del pending[:taken]
        return steps

    def _groups(self, stages: Sequence[Stage]) -> list[Group | Step]:
        varying = varying_names(stages)
        found: list[Group | Step] = []
        for unit in units(stages):
            group = Group.of(unit, varying)
            if step := self._if_dependent(group, varying):
                found.append(step)
            elif not (found and isinstance(found[-1], Group) and found[-1].absorb(group, self._table)):
                found.append(group)
        return found

    def _if_dependent(self, group: Group, varying: Collection[str]) -> Step | None:
        """How to run a unit whose threads must wait for each other; None if they need not."""
        stages = group.stages
        if any(bound.can_fail or bound.reads_memory for stage in stages for bound in stage.bounds):
            return self._team(to_block(stages))
        widest = max(len(stage.axes) for stage in stages)
        if len(group.uses) >= min(widest, 2):
            return None
        if widest == 1 or not stages[0].sweeps or not is_plain(stages[0].sweeps[0].axis, varying):
            return self._team(to_block(stages))
        sweep = stages[0].sweeps[0]
        inside = [stage.within(stage.axes, stage.sweeps[1:]) for stage in stages]
        return Repeat(sweep.axis, sweep.backward, tuple(self._steps(inside, ())))

    def _thin_run(self, pending: Sequence[Group | Step]) -> tuple[Group | None, list[Group]]:
        """The edges or corners at the head of the list that depend on each other only across their width."""
        joint, run = None, list[Group]()
        for group in pending:
            if not isinstance(group, Group):
                break
            narrow = group.without_thin_axes()
            if len(narrow.uses) == len(group.uses):
                break
            if joint and not (narrow.uses.keys() == joint.uses.keys() and joint.absorb(narrow, self._table)):
                break
            joint = joint or narrow
            run.append(group)
        return joint, run

    def _one_after_another(self, joint: Group, parts: Sequence[tuple[Group, Temporaries]]) -> Launch:
        """Their loops stay apart, as common ones would pass over all that lies between them."""
        axes, names = joint.axes(self._table), Names("thread.")
        ranges = boxes(joint.stages, axes)
        bodies = (thread_body(g.stages, whole(ranges), self._table, private, names) for g, private in parts)
        body, threads = tuple(stmt for body in bodies for stmt in body), self._choices.threads
        if not axes:
            return Launch(body, 1, axes, ranges)
        return Launch(body, threads or _COLUMN_THREADS, axes, ranges, is_flexible=not threads)

    def _runs_to_tile(self, pending: Sequence[Group | Step]) -> Iterator[list[Group]]:
        """The runs of two or more groups at the head of the list, the longest first."""
        run: list[Group] = []
        for group in pending[: 0 if self._choices.tiles is False else _MOST_GROUPS]:
            if not (isinstance(group, Group) and can_tile(group)):
                break
            if run and group.uses.keys() != run[0].uses.keys():
                break
            run.append(group)
        return (run[:length] for length in range(len(run), 1, -1))

    def _columns(self, group: Group, private: Temporaries) -> Launch:
        axes = group.axes(self._table)
        ranges = boxes(group.stages, axes)
        threads = self._choices.threads or (_COLUMN_THREADS if group.has_loops else _POINT_THREADS)
        body = thread_body(group.stages, whole(ranges), self._table, private, Names("thread."))
        if not (axes and group.has_loops) or self._choices.threads:
            return Launch(body, threads if axes else 1, axes, ranges)
        body = tuple(prefetching(body, visit.buffers_written(body)))
        return Launch(body, threads, axes, ranges, is_flexible=True)

    def _team(self, body: Block) -> Launch:
        """One block runs the code as written. Each of its threads follows the scalar control flow."""

        def ordered(block: Block) -> Iterator[Stmt]:
            for stmt in block:
                if isinstance(stmt, Parallel):
                    order = axis_order(to_stages((stmt,), self._overlaps), self._table)
                    yield replace(stmt, axes=tuple(sorted(stmt.axes, key=lambda a: -order.index(a.name))))
                else:
                    yield visit.map_blocks(stmt, ordered)

        if not any(isinstance(stmt, Parallel) and stmt.axes for stmt in visit.statements(body)):
            return Launch(body)
        return Launch(tuple(ordered(body)), self._choices.threads or MOST_THREADS, tile=())

    def scratch(self, steps: tuple[Step, ...]) -> Iterator[tuple[Buffer, tuple[Expr, ...]]]:
        """The temporaries that are left in memory, each laid out to suit the threads that first write it."""
        orders: dict[str, tuple[int, ...] | None] = {}
        for function in functions(steps):
            for stmt in visit.statements(function.body):
                if isinstance(stmt, Store) and stmt.buffer in self._shapes and stmt.buffer not in orders:
                    orders[stmt.buffer] = self._order(stmt, function.axes)
            for name in visit.buffers_read(function.body):
                if name in self._shapes:
                    orders.setdefault(name, self._table[name].order)
        for name, order in orders.items():
            buffer = self._table[name]
            yield replace(buffer, order=order or tuple(range(buffer.rank)), dense=True), self._shapes[name]

    def _order(self, store: Store, axes: Sequence[str]) -> tuple[int, ...]:
        dims = self._table[store.buffer].order or range(len(store.indices))
        return tuple(sorted(dims, key=lambda dim: bool(axes) and axes[0] in store.indices[dim].free))


def _users(stages: Sequence[Stage]) -> Counter[str]:
    return Counter(name for stage in stages for name in dict.fromkeys(a.buffer for a in stage.accesses))


def _has_variables(block: Block) -> bool:
    """Whether the kernel has variables beside those of its points, which would not outlive a launch."""
    return any(
        isinstance(stmt, Assign)
        or (not isinstance(stmt, Parallel) and any(map(_has_variables, visit.blocks(stmt))))
        for stmt in block
    )
