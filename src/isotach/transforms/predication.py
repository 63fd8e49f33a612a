"""A costly temporary that is only read on one side of a choice is only computed where that side is taken."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from isotach.analysis.cost import WORTH_BRANCHING, value_cost
from isotach.analysis.footprints import fills_its_box
from isotach.analysis.regions import Region, map_regions
from isotach.analysis.stages import Stage, readers_by_buffer, writers_by_buffer
from isotach.ir import Expr, Program, build, visit

# In vector additions: the least work to skip, and the most that a test may take for each unit of it.
_LEAST_WORK = 2 * WORTH_BRANCHING
_TEST_SHARE = 0.125
# How many stages back a mask may move; the limit keeps this linear.
_REACH = 32

# Conditions that all hold wherever a value is used, each with the last stage that tests it.
_Predicate = dict[Expr, int]


def predicate_temporaries(program: Program) -> Program:
    return map_regions(program, _predicate)


def _predicate(region: Region) -> None:
    conditions = [node.args[0] for stage in region.stages for node in stage.nodes if node.op == "blend"]
    if conditions:
        _hoist(region, {load.value for load in visit.loads(conditions)})
        _Predicator(region).run()


def _hoist(region: Region, tested: set[str]) -> None:
    """What is tested goes ahead of the costly temporaries that it does not need, since it may spare them."""
    stages = region.stages
    writers = writers_by_buffer(stages)

    def is_temporary(stage: Stage) -> bool:
        name = stage.store.buffer if stage.store else ""
        return name in region.private and len(writers[name]) == 1 and _is_plain(stage)

    costly = {stage for stage in stages if is_temporary(stage) and _work(stage) >= _LEAST_WORK}
    for place, mask in enumerate(stages if costly else ()):
        if not (is_temporary(mask) and mask.stores[0].buffer in tested):
            continue
        hoisted, passed = [mask], list[Stage]()
        needs = {read.buffer for read in mask.reads}
        for first in reversed(range(max(place - _REACH, 0), place)):
            stage = stages[first]
            is_needed = any(write.buffer in needs for write in stage.writes)
            if stage.sweeps != mask.sweeps or stage.can_fail or (is_needed and not is_temporary(stage)):
                break
            # In a sweep, a stage may read what a later one stored at the level before.
            if any(read.buffer == each.stores[0].buffer for read in stage.reads for each in hoisted):
                break
            (hoisted if is_needed else passed).insert(0, stage)
            if is_needed:
                needs.update(read.buffer for read in stage.reads)
            elif stage in costly:
                stages[first : place + 1] = hoisted + passed


def _work(stage: Stage) -> float:
    return value_cost(stage.store.value, [axis.name for axis in stage.axes]) if stage.store else 0.0


def _common(one: _Predicate, other: _Predicate) -> _Predicate:
    return {condition: max(stage, other[condition]) for condition, stage in one.items() if condition in other}


def _is_plain(stage: Stage) -> bool:
    """Whether it is one store, whose loads are in bounds at every point."""
    is_guarded = stage.can_fail or stage.has_loops or any(node.op == "select" for node in stage.nodes)
    return stage.store is not None and not (is_guarded or any(b.reads_memory for b in stage.bounds))


class _Predicator:
    def __init__(self, region: Region) -> None:
        self._stages, self._private = region.stages, region.private
        self._writers, self._readers = writers_by_buffer(self._stages), readers_by_buffer(self._stages)
        self._uses: dict[str, list[tuple[Stage, Expr, _Predicate]]] = {}

    def run(self) -> None:
        for number, stage in reversed(list(enumerate(self._stages))):
            wanted = self._wanted(number, stage)
            if all(wanted):
                stage = self._stages[number] = self._guarded(number, stage, wanted)
            for load, predicate in self._predicates(number, stage, reduce(_common, wanted)).items():
                self._uses.setdefault(load.value, []).append((stage, load, predicate))

    def _wanted(self, number: int, stage: Stage) -> list[_Predicate]:
        """For each use of the stage's result, where that is wanted."""
        store, names = stage.store, {axis.name for axis in stage.axes}
        if store is None or store.buffer not in self._private or self._writers[store.buffer] != [number]:
            return [{}]
        readers = self._readers.get(store.buffer)
        if not readers or readers[0][0] <= number or not fills_its_box(stage, len(stage.sweeps)):
            return [{}]
        return [
            predicate
            if predicate
            and (load.args, reader.sweeps) == (store.indices, stage.sweeps)
            and {axis.name for axis in reader.axes} == names
            else {}
            for reader, load, predicate in self._uses[store.buffer]
        ]

    @staticmethod
    def _predicates(number: int, stage: Stage, wanted: _Predicate) -> dict[Expr, _Predicate]:
        """For each load. What an index depends on is always wanted, as both sides of a blend may be run."""
        if not (stage.store and _is_plain(stage)):
            return {node: {} for node in (*stage.nodes, *visit.loads(stage.bounds)) if node.op == "load"}
        found = {stage.store.value: wanted}
        found.update((index, {}) for index in stage.store.indices)
        for node in reversed(stage.nodes):
            own = {} if node.op == "load" else found[node]
            for place, arg in enumerate(node.args):
                more = own
                if node.op == "blend" and place:
                    more = {node.args[0] if place == 1 else build.op("not", node.args[0]): number} | own
                found[arg] = _common(found.get(arg, more), more)
        return {node: predicate for node, predicate in found.items() if node.op == "load"}

    def _guarded(self, number: int, stage: Stage, wanted: list[_Predicate]) -> Stage:
        store, names = stage.store, [axis.name for axis in stage.axes]
        if not (store and _is_plain(stage)) or (work := _work(stage)) < _LEAST_WORK:
            return stage
        alternatives = dict.fromkeys(
            build.all_of(
                condition
                for condition, tester in predicate.items()
                if all(self._is_at_hand(load, number, tester) for load in visit.loads((condition,)))
            )
            for predicate in wanted
        )
        guard = reduce(partial(build.op, "or"), alternatives)
        if build.TRUE in alternatives or value_cost(guard, names) > _TEST_SHARE * work:
            return stage
        value = build.blend(guard, store.value, build.const(0, store.value.dtype))
        return stage.with_body([replace(store, value=value)])

    def _is_at_hand(self, load: Expr, number: int, tester: int) -> bool:
        """Whether it is in bounds at every point of a stage, and has there the value that `tester` sees."""
        stage, writers = self._stages[number], self._writers.get(load.value, ())
        if any(number <= writer < tester for writer in writers):
            return False
        return (
            load in stage.nodes
            or self._stages[tester].axes == stage.axes
            or any(
                (other.axes, other.sweeps, other.stores)
                == (stage.axes, stage.sweeps, ((load.value, load.args),))
                and other.store
                for other in (self._stages[writer] for writer in writers if writer < number)
            )
        )
