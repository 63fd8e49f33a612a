"""Statements that choose by one condition share a branch, so that their common work is done once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from isotach.analysis.cost import WORTH_BRANCHING, cost
from isotach.analysis.stages import Overlaps
from isotach.ir import Assign, Block, Expr, If, Names, Stmt, Store, build, visit, walk

# The limit keeps this linear.
_LONGEST_RUN = 64


def merged_branches(body: Block, overlaps: Overlaps, names: Names) -> Block:
    """The body of a row, with an `If` for each run of blends that would repeat costly work."""
    return _block(body, overlaps, names, set())


def _block(body: Block, overlaps: Overlaps, names: Names, opened: set[Expr]) -> Block:
    """`opened` has the blends that an `If` already stands for."""
    out: list[Stmt] = []
    run: list[Assign | Store] = []
    for stmt in body:
        if run and not _joins(stmt, run, overlaps):
            out += _merged(run, overlaps, names, opened)
            run = []
        if isinstance(stmt, Assign | Store) and stmt.value.op == "blend":
            run.append(stmt)
        else:
            out.append(stmt)
    return (*out, *_merged(run, overlaps, names, opened))


def _joins(stmt: Stmt, run: Sequence[Assign | Store], overlaps: Overlaps) -> bool:
    """Whether it has the run's condition, and a value that the run does not change."""
    if not isinstance(stmt, Assign | Store) or stmt.value.op != "blend" or len(run) == _LONGEST_RUN:
        return False
    if stmt.value.args[0] is not run[0].value.args[0]:
        return False
    if not stmt.value.free.isdisjoint(visit.assigned(tuple(run))):
        return False
    stored = {name for buffer in visit.buffers_written(run) for name in (buffer, *overlaps.get(buffer, ()))}
    return not any(load.value in stored for load in visit.loads((stmt.value,)))


def _merged(
    run: Sequence[Assign | Store], overlaps: Overlaps, names: Names, opened: set[Expr]
) -> Iterator[Stmt]:
    values = [stmt.value for stmt in run]
    # Blends that both sides lead to are opened once, or each level of them would double the code.
    is_new = len(run) > 1 and not opened.issuperset(values)
    if not is_new or any(value.can_fail for value in values) or _repeated_work(run) < WORTH_BRANCHING:
        yield from run
        return
    opened.update(values)
    results = [build.var(names.fresh("chosen"), stmt.value.dtype) for stmt in run]
    then, orelse = (
        tuple(Assign(var.value, stmt.value.args[side]) for var, stmt in zip(results, run, strict=True))
        for side in (1, 2)
    )
    first, second = (_block(side, overlaps, names, opened) for side in (then, orelse))
    yield If(run[0].value.args[0], first, second, eager=True)
    yield from (replace(stmt, value=var) for var, stmt in zip(results, run, strict=True))


def _repeated_work(run: Sequence[Assign | Store]) -> float:
    sides = [[stmt.value.args[side] for stmt in run] for side in (1, 2)]
    return sum(sum(cost(walk((value,))) for value in side) - cost(walk(side)) for side in sides)
