"""A sweep that turns back computes each level's many values again, in place of keeping them for all levels.

An adjoint of column physics would otherwise keep a thousand values for each point.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from isotach.analysis.cost import cost
from isotach.analysis.footprints import always_evaluated, fills_its_box
from isotach.analysis.regions import Region, map_regions
from isotach.analysis.stages import Stage, Sweep, readers_by_buffer, writers_by_buffer
from isotach.ir import Allocate, Assign, Axis, Buffer, Expr, If, Names, Program, Store, build, visit
from isotach.ir.affine import at_most
from isotach.transforms.temporaries import remove_dead_stores

# So few values stay in cache, and `inline` weighs them one by one.
_FEWEST_VALUES = 16
# In vector additions: what it costs to store a value beyond the cache, and to load it again.
_WORK_PER_VALUE = 16


def rematerialise(program: Program) -> Program:
    names, moved = Names("again."), list[bool]()

    def change(region: Region) -> None:
        if len({sweep.backward for stage in region.stages for sweep in stage.sweeps}) > 1:
            # From the last back, since a stage's second run makes those before it wanted there too.
            for number in reversed(range(len(region.stages))):
                stage = region.stages[number]
                if len(stage.sweeps) == 1 and len(stage.results) >= _FEWEST_VALUES:
                    moved.append(_Rerun(region, number, names).apply())

    changed = map_regions(program, change)
    return remove_dead_stores(changed) if any(moved) else program


class _Rerun:
    def __init__(self, region: Region, number: int, names: Names) -> None:
        self._region, self._number, self._names = region, number, names
        self._stage = region.stages[number]
        self._writers, self._readers = writers_by_buffer(region.stages), readers_by_buffer(region.stages)

    def apply(self) -> bool:
        stage, stages = self._stage, self._region.stages
        homes = {store.buffer: home for store in stage.results if (home := self._wanted_in(store))}
        if not homes:
            return False
        ((sweep, _),) = Counter(homes.values()).most_common(1)
        late = [store for store in stage.results if homes.get(store.buffer) is sweep]
        inside = [place for place, other in enumerate(stages) if other.sweeps[:1] == (sweep,)]
        first = next(place for place, other in enumerate(stages) if other.sweeps[:1] == stage.sweeps)
        between = range(first, inside[-1] + 1)
        fleeting = [load for load in stage.nodes if load.op == "load" and not self._lasts(load, between)]
        saving = len(late) - len(fleeting)
        if saving < _FEWEST_VALUES or saving * _WORK_PER_VALUE < cost(stage.nodes):
            return False
        if not self._can_save(fleeting):
            return False
        twins = {store.buffer: self._twin(store.buffer) for store in late}
        saved = {load: self._room(load) for load in fleeting}
        stores = (replace(store, buffer=twins[store.buffer]) for store in late)
        rooms = {(load.value, load.args): room for load, room in saved.items()}
        again = visit.redirect((*stage.body[: -len(stage.results)], *stores), rooms)
        readers = [place for place in inside if any(read.buffer in twins for read in stages[place].reads)]
        for place in readers:
            stages[place] = stages[place].with_body(visit.rename_buffers(stages[place].body, twins))
        stages.insert(readers[0], stage.with_body(again).within(stage.axes, (sweep,)))
        stages[self._number] = self._with_saves(saved)
        return True

    def _wanted_in(self, store: Store) -> Sweep | None:
        """The one sweep of the other direction that reads a result, each point its own, if no other does."""
        stage, stages = self._stage, self._region.stages
        if not self._is_stored_once(store.buffer):
            return None
        uses = [use for use in self._readers.get(store.buffer, ()) if stages[use[0]].sweeps != stage.sweeps]
        homes = {stages[place].sweeps for place, _ in uses}
        if len(homes) != 1 or len(home := homes.pop()) != 1 or home[0].backward == stage.sweeps[0].backward:
            return None
        is_own = all(
            place > self._number and read.indices == store.indices and stages[place].axes == stage.axes
            for place, read in uses
        )
        return home[0] if is_own and _is_within(home[0].axis, stage.sweeps[0].axis) else None

    def _is_stored_once(self, name: str) -> bool:
        writers = self._writers.get(name, [])
        if name not in self._region.private or len(writers) != 1:
            return False
        return fills_its_box(self._region.stages[writers[0]], 0, name)

    def _lasts(self, load: Expr, between: range) -> bool:
        """Whether the element keeps its value through the stages of those numbers."""
        is_left_alone = not any(place in between for place in self._writers.get(load.value, ()))
        return is_left_alone or self._is_stored_once(load.value)

    def _can_save(self, loads: list[Expr]) -> bool:
        """Whether they can be loaded first of all at each point, into buffers of a size known beforehand."""
        stage = self._stage
        is_eager = all(stmt.eager for stmt in stage.statements if isinstance(stmt, If))
        always = stage.statements if is_eager else stage.body
        roots = (root for stmt in always for root in visit.own_exprs(stmt))
        certain = {node for root in roots for node in always_evaluated(root)} if loads else set()
        variables = stage.local_names.difference(axis.name for axis in stage.axes)
        return not any(bound.reads_memory for bound in stage.bounds) and all(
            load in certain and load.free.isdisjoint(variables) and not visit.loads(load.args)
            for load in loads
        )

    def _twin(self, name: str) -> str:
        twin = self._region.twin(name, self._names)
        self._region.private.add(twin)
        return twin

    def _room(self, load: Expr) -> Expr:
        """Each point's element of a new temporary."""
        region, name, axes = self._region, self._names.fresh("value"), self._stage.all_axes
        region.table[name] = Buffer(name, load.dtype, len(axes), "temporary")
        shape = tuple(axis.stop - axis.start for axis in axes)
        region.allocations[name] = Allocate(name, shape, loc=self._stage.loc)
        region.private.add(name)
        return build.load(name, load.dtype, (axis.var - axis.start for axis in axes))

    def _with_saves(self, saved: dict[Expr, Expr]) -> Stage:
        loc, loads, stores = self._stage.loc, [], []
        for load, room in saved.items():
            loads.append(Assign(name := self._names.fresh("point"), load, loc=loc))
            stores.append(Store(room.value, room.args, build.var(name, load.dtype), loc=loc))
        return self._stage.with_body((*loads, *self._stage.body, *stores))


def _is_within(inner: Axis, outer: Axis) -> bool:
    return inner.name == outer.name and at_most(outer.start, inner.start) and at_most(inner.stop, outer.stop)
