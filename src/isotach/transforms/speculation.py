"""Run a nest that has checks in parallel all the same. If one fails, undo that and run the nest in order.

So `math.sqrt` or a checked index costs a loop neither vectors nor threads, and an exception still finds the
arrays as Python would have left them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from isotach.analysis.cost import cost
from isotach.analysis.footprints import Span, always_evaluated, contains, footprint
from isotach.analysis.regions import Region
from isotach.analysis.stages import Stage, is_regular, to_block, to_stages
from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    For,
    HostCall,
    If,
    Kernel,
    Names,
    Parallel,
    Require,
    Return,
    Rewriter,
    Stmt,
    Store,
    While,
    axis_name,
    build,
    substitute,
    visit,
    walk,
)
from isotach.ir.types import BOOL
from isotach.transforms.align import align
from isotach.transforms.parallelisation import is_about_integers
from isotach.transforms.structuring import without_jumps

# In vector additions for each point: less gains too little to pay for the copies.
_LEAST_WORK = 12
# Fewer points, or columns, are done sooner in order.
_FEWEST_POINTS, _FEWEST_COLUMNS = 64, 8
# Each check that ends a point nests the rest, and compilers limit the depth.
_MOST_EXITS = 64


def raises_as_checks(block: Block) -> Block:
    """A branch that only raises becomes a check. The run in order gives the exception its values."""
    calls = [stmt for stmt in block if isinstance(stmt, HostCall)]
    if calls and calls[-1].name == "raise" and isinstance(block[-1], Return):
        return (Require(build.FALSE, "Exception", "", loc=calls[-1].loc),)
    return tuple(visit.map_blocks(stmt, raises_as_checks) for stmt in block)


class _Unfit(Exception):
    pass


def speculated(
    allocations: Sequence[Allocate],
    kernel: Kernel,
    rest: Sequence[Stmt],
    in_order: Sequence[Stmt],
    table: dict[str, Buffer],
    names: Names,
) -> list[Stmt] | None:
    """Unless a check fails, `kernel` and `rest` do what `in_order` does. Only they use the `allocations`."""
    if not all(map(is_regular, kernel.body)):
        return None
    # With their final names, the axes of the marks fuse with those of the work.
    align(region := Region(kernel, {}, to_stages(kernel.body, {}), set(), table))
    stages, loc = region.stages, kernel.loc
    failing = [stage for stage in stages if stage.can_fail]
    widest = max(stages if rest else failing, key=lambda stage: len(stage.axes), default=None)
    has_loops = any(stage.sweeps or stage.has_loops for stage in stages)
    is_light = sum(cost(stage.nodes) for stage in stages) < _LEAST_WORK * (2 if rest else 1)
    if not (widest and widest.axes) or (is_light and (rest or not has_loops)):
        return None
    attempt = _Attempt(table, names, loc, {stmt.buffer for stmt in allocations})
    try:
        stages = [attempt.noting_failures(stage) if stage.can_fail else stage for stage in stages]
        saves, restores = attempt.backups(stages if failing else ())
    except _Unfit:
        return None
    totals, has_failed = attempt.outcome()
    again = build.var(names.fresh("again"), BOOL)
    points = math.prod((axis.stop - axis.start for axis in widest.axes), start=build.ONE)
    parallel = (
        *allocations,
        *attempt.allocations,
        replace(kernel, body=(*saves, *attempt.clears, *to_block(stages), *totals)),
        Assign(again.value, has_failed, loc=loc),
        If(again, (replace(kernel, body=restores),) * bool(restores), tuple(rest), loc=loc),
    )
    return [
        Assign(
            again.value,
            build.compare("lt", points, _FEWEST_COLUMNS if has_loops else _FEWEST_POINTS),
            loc=loc,
        ),
        If(build.op("not", again), parallel, loc=loc),
        If(again, tuple(in_order), loc=loc),
    ]


class _Attempt:
    def __init__(self, table: dict[str, Buffer], names: Names, loc: Location | None, own: set[str]) -> None:
        self._table, self._names, self._loc, self._own = table, names, loc, own
        self.allocations: list[Stmt] = []
        self.clears: list[Stmt] = []
        # For each box of points, where one notes that it has failed.
        self._marks: dict[tuple[Axis, ...], Expr] = {}

    def _element(self, axes: Sequence[Axis], dtype: str) -> Expr:
        """Of a new array that has one for each point."""
        name = self._names.fresh("attempt")
        self._table[name] = Buffer(name, dtype, len(axes), "temporary")
        self._own.add(name)
        self.allocations.append(Allocate(name, tuple(a.stop - a.start for a in axes), loc=self._loc))
        return build.load(name, dtype, (axis.var - axis.start for axis in axes))

    def _stage(self, axes: Sequence[Axis], element: Expr, value: Expr) -> Parallel:
        return Parallel(
            tuple(axes), (Store(element.value, element.args, value, loc=self._loc),), loc=self._loc
        )

    def noting_failures(self, stage: Stage) -> Stage:
        swept = {sweep.axis.name for sweep in stage.sweeps}
        if any(bound.can_fail or bound.reads_memory or bound.free & swept for bound in stage.bounds):
            raise _Unfit
        if stage.axes not in self._marks:
            self._marks[stage.axes] = self._element(stage.axes, BOOL)
            self.clears.append(self._stage(stage.axes, self._marks[stage.axes], build.FALSE))
        failed, mark = build.var(self._names.fresh("failed"), BOOL), self._marks[stage.axes]
        body = tuple(_noting(stage.body, failed, stage.local_names, Continue))
        if sum(isinstance(stmt, Break | Continue) for stmt in visit.statements(body)) > _MOST_EXITS:
            raise _Unfit
        note = If(failed, self._stage((), mark, build.TRUE).body, loc=stage.loc)
        start = Assign(failed.value, build.FALSE, loc=stage.loc)
        return stage.with_body((start, *without_jumps(body, self._names), note))

    def backups(self, stages: Sequence[Stage]) -> tuple[Block, Block]:
        """The stages that copy all that may be overwritten, and those that put it back."""
        boxes: dict[str, list[list[Span]]] = {}
        for stage in stages:
            for store in (store for store in stage.stores if store.buffer not in self._own):
                spans = footprint(stage, store)
                # A point that stores at one level of its choice would have all its levels copied.
                if None in spans and not stage.has_loops:
                    raise _Unfit
                box = [_within(span, build.size(store.buffer, dim)) for dim, span in enumerate(spans)]
                known = boxes.setdefault(store.buffer, [])
                if not any(contains(other, box) for other in known):
                    known[:] = [*(other for other in known if not contains(box, other)), box]
        saves, restores = [], []
        for name, box in ((name, box) for name, known in boxes.items() for box in known):
            axes = [Axis(axis_name(dim), first, last + 1) for dim, (first, last) in enumerate(box)]
            home = build.load(name, self._table[name].dtype, (axis.var for axis in axes))
            copy = self._element(axes, home.dtype)
            saves.append(self._stage(axes, copy, home))
            restores.append(self._stage(axes, home, copy))
        return tuple(saves), tuple(restores)

    def outcome(self) -> tuple[list[Stmt], Expr]:
        """The stages that gather the marks, and whether there is any."""
        stages: list[Stmt] = []
        has_failed = build.FALSE
        for axes, marks in self._marks.items():
            while axes:
                axes, (name, start, stop), term = axes[:-1], axes[-1], self._names.fresh("term")
                found = build.reduce("or", term, start, stop, substitute(marks, {name: build.var(term)}))
                stages.append(
                    self._stage(
                        axes, marks := self._element(axes, BOOL), build.with_lanes(found, build.LANES)
                    )
                )
            has_failed = build.op("or", has_failed, marks)
        return stages, has_failed


def _within(span: Span | None, size: Expr) -> Span:
    first, last = span or (build.ZERO, size - 1)
    return Span(build.maximum(first, 0), build.minimum(last, size - 1))


def _noting(block: Block, failed: Expr, varying: frozenset[str], leave: type[Stmt]) -> Iterator[Stmt]:
    """Checks set `failed` and raise nothing. A point goes on only as far as it safely can."""
    for stmt in block:
        loc, checks = stmt.loc, _index_checks(stmt)
        stop = Assign(failed.value, build.TRUE, loc=loc), leave(loc=loc)
        unchecked = Rewriter(lambda node: node.args[0] if node.op == "checked" else node)
        for index, length in (map(unchecked, check.args) for check in checks):
            is_outside = build.op("or", build.op("lt", index, build.ZERO), build.op("ge", index, length))
            yield If(is_outside, stop, loc=loc)
        stmt = visit.map_own_exprs(stmt, unchecked)
        if isinstance(stmt, Require) and stmt.condition is build.FALSE:
            yield from stop
        elif isinstance(stmt, Require) and is_about_integers(stmt.condition):
            yield If(build.op("not", stmt.condition), stop, loc=loc)
        elif isinstance(stmt, Require):
            yield Assign(failed.value, build.op("or", failed, build.op("not", stmt.condition)), loc=loc)
        elif isinstance(stmt, For | While):
            body = tuple(_noting(stmt.body, failed, varying, Break))
            # What has been computed since a failure could make it endless.
            if isinstance(stmt, While) or any(
                b.reads_memory or b.free & varying for b in visit.own_exprs(stmt)
            ):
                body = (If(failed, (Break(loc=loc),), loc=loc), *body)
            yield replace(stmt, body=body)
            if _has_exits(stmt.body):
                yield If(failed, (leave(loc=loc),), loc=loc)
        else:
            yield visit.map_blocks(stmt, lambda inner: _noting(inner, failed, varying, leave))


def _index_checks(stmt: Stmt) -> list[Expr]:
    """In the order in which they are made."""
    roots = [root for root in visit.own_exprs(stmt) if root.can_fail]
    checks = [node for node in walk(roots) if node.op == "checked"]
    certain = {node for root in roots for node in always_evaluated(root)}
    if checks and (isinstance(stmt, While) or not certain.issuperset(checks)):
        raise _Unfit
    return checks


def _has_exits(block: Block) -> bool:
    return any(
        any(root.can_fail for root in visit.own_exprs(stmt))
        or (
            isinstance(stmt, Require) and (stmt.condition is build.FALSE or is_about_integers(stmt.condition))
        )
        for stmt in visit.statements(block)
    )
