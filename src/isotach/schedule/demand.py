"""Run the stages of a costly branch only on the stretch of each row in which some point takes it.

A branch has become stages that fill temporaries, and blends that choose among those. What a temporary holds
outside the stretch is junk, which no blend chooses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from isotach.analysis.cost import cost
from isotach.analysis.dependence import position
from isotach.analysis.stages import Stage
from isotach.ir import Assign, Axis, Expr, Names, Stmt, While, build, substitute, visit, walk

# In vector additions: the least work that is worth a search along the row, and the most of its condition.
_WORTH_SEARCHING = 150
_CHEAP_CONDITION = 12
# A stretch is widened to a multiple of this many points from the start of its row.
_STEP = 8


class Need(NamedTuple):
    """A value is needed only where `condition` holds, which can be told from stage number `known` on."""

    condition: Expr
    known: int


def needs(
    stages: Sequence[Stage], alike: Sequence[object], users: Mapping[str, int]
) -> list[tuple[Need, ...]]:
    """For each stage of a row, all that holds where it is needed, outermost branch first.

    Stages run on the same points if their items in `alike` are equal. `users` counts each temporary's stages.
    """
    works = [cost(stage.nodes) for stage in stages]
    if sum(works) < _WORTH_SEARCHING:
        return [()] * len(stages)
    writers: dict[str, list[int]] = {}
    for number, stage in enumerate(stages):
        for write in stage.writes:
            writers.setdefault(write.buffer, []).append(number)
    found: list[tuple[Need, ...]] = [()] * len(stages)
    # For each temporary: the later stages that read it, with the element, and what holds at that read.
    reads: dict[str, list[tuple[int, tuple[Expr, ...] | None, tuple[Need, ...]]]] = {}
    for number, stage in reversed(list(enumerate(stages))):
        store, uses = stage.store, reads.get(stage.stores[0].buffer, []) if stage.store else []
        if (
            store
            and uses
            and _is_plain(stage)
            and len({reader for reader, _, _ in uses}) + 1 == users.get(store.buffer)
            and writers[store.buffer] == [number]
            and all(
                alike[reader] == alike[number] and indices == store.indices for reader, indices, _ in uses
            )
            and position(stage.stores[0], stage.axes[0].name, ())
        ):
            found[number] = tuple(n for n in uses[0][2] if n.known <= number and all(n in u[2] for u in uses))
        within = _within(stage, number, found[number], writers)
        for read in stage.reads:
            reads.setdefault(read.buffer, []).append((number, read.indices, within.get(read, found[number])))
    guarded: Counter[Need] = Counter()
    for work, own in zip(works, found, strict=True):
        guarded.update(dict.fromkeys(own, int(work)))
    return [tuple(need for need in own if guarded[need] >= _WORTH_SEARCHING) for own in found]


def _is_plain(stage: Stage) -> bool:
    if stage.store is None or len(stage.axes) != 1 or stage.can_fail or stage.has_loops:
        return False
    indices = (index for access in stage.accesses for index in access.indices or ())
    # An address is followed whether or not the element is needed, so it must never be junk.
    return not any(part.reads_memory for part in (*indices, *stage.bounds)) and all(
        node.op != "select" for node in stage.nodes
    )


def _within(
    stage: Stage, number: int, outer: tuple[Need, ...], writers: Mapping[str, Sequence[int]]
) -> dict[tuple[str, tuple[Expr, ...] | None], tuple[Need, ...]]:
    """What holds wherever the stage needs each element that it reads."""
    if stage.store is None or not _is_plain(stage):
        return {}
    holds = {stage.store.value: outer}
    for node in reversed(walk((stage.store.value,), lambda node: not node.reads_memory)):
        around = holds[node]
        sides = [around] * len(node.args)
        if node.op == "blend" and cost(walk(node.args[:1])) <= _CHEAP_CONDITION:
            earlier = (
                n for load in visit.loads(node.args[:1]) for n in writers.get(load.value, ()) if n < number
            )
            known = max(earlier, default=-1) + 1
            sides[1:] = ((*around, Need(c, known)) for c in (node.args[0], build.op("not", node.args[0])))
        for arg, side in zip(node.args, sides, strict=True):
            holds[arg] = tuple(need for need in holds[arg] if need in side) if arg in holds else side
    return {(node.value, node.args): own for node, own in holds.items() if node.op == "load"}


def stretch(axis: Axis, need: Need, names: Names) -> tuple[list[Stmt], Axis]:
    """Statements that search the axis from both ends for a point in need, and the part between those."""
    low, high = (build.var(names.fresh(end)) for end in ("low", "high"))

    def is_idle(point: Expr) -> Expr:
        unneeded = build.op("not", substitute(need.condition, {axis.name: point}))
        return build.select(build.op("lt", low, high), unneeded, build.FALSE)

    def rounded(length: Expr) -> Expr:
        return axis.start + build.op("and", length, build.const(-_STEP))

    end = build.minimum(rounded(high - axis.start + (_STEP - 1)), axis.stop)
    search: list[Stmt] = [
        Assign(low.value, axis.start),
        Assign(high.value, axis.stop),
        While(is_idle(low), (Assign(low.value, low + 1),)),
        While(is_idle(high - 1), (Assign(high.value, high - 1),)),
        Assign(high.value, build.blend(build.op("lt", low, high), end, axis.start)),
        Assign(low.value, rounded(build.maximum(low - axis.start, 0))),
    ]
    return search, Axis(axis.name, low, high)
