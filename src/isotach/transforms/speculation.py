"""Try a nest in parallel, and keep its form in order for when that does not pay, or a check fails.

After a failure the stores are undone. So `math.sqrt` or a checked index costs a loop neither vectors nor
threads, and an exception still finds the arrays as Python would have left them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from isotach.analysis.cost import cost
from isotach.analysis.dependence import position
from isotach.analysis.footprints import Span, always_evaluated, contains, footprint
from isotach.analysis.ranges import may_bound_an_index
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
from isotach.ir.affine import at_most
from isotach.ir.types import BOOL, FLOATS
from isotach.transforms.align import align
from isotach.transforms.structuring import jumps, without_jumps

# In vector additions for each point: less gains too little to pay for the copies.
_LEAST_WORK = 12
# It must be so many times more if a point may store far less than is copied for it.
_PARTIAL = 4
# A new array may have this many times the elements of those in the nest, and so many more.
_MOST_GROWTH, _SMALL = 4, 1 << 16
# Fewer points, or columns, are done sooner in order.
_FEWEST_POINTS, _FEWEST_COLUMNS = 64, 8
# Each check that ends a point nests the rest, and compilers limit the depth.
_MOST_EXITS = 64
# A point that Python would never have reached may loop for ever, so one fails after so many iterations.
_MOST_ITERATIONS = 4096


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
    region = Region(kernel, {}, to_stages(kernel.body, {}), set(), table)
    # With its final names, a stage fuses with its marks. Several stages find each other's by their axes.
    if len(region.stages) == 1:
        align(region)
    stages, loc = region.stages, kernel.loc
    failing = any(stage.can_fail for stage in stages)
    widest = max(stages, key=lambda stage: len(stage.axes))
    copies = failing * (_PARTIAL if any(map(_stores_some_levels, stages)) else 1)
    if not widest.axes or _work(stages) < _LEAST_WORK * (copies + bool(rest)):
        return None
    attempt = _Attempt(table, names, loc, {stmt.buffer for stmt in allocations})
    try:
        stages = attempt.noting_failures(stages) if failing else stages
        saves, restores = attempt.backups(stages if failing else ())
    except _Unfit:
        return None
    gathering, has_failed = attempt.outcome()
    again = build.var(names.fresh("again"), BOOL)
    fewest = _FEWEST_COLUMNS if any(stage.sweeps or stage.has_loops for stage in stages) else _FEWEST_POINTS
    given = [table[name] for name in visit.buffers_accessed(kernel.body) if name not in attempt.own]
    sizes = (_product(build.size(buffer.name, dim) for dim in range(buffer.rank)) for buffer in given)
    most = sum(sizes, build.const(_SMALL, "float64")) * _MOST_GROWTH
    pays = build.all_of(
        (
            build.op(
                "ge", _product(axis.stop - axis.start for axis in widest.axes), build.const(fewest, "float64")
            ),
            *dict.fromkeys(build.op("le", _product(allocate.shape), most) for allocate in allocations),
        )
    )
    parallel = (
        *allocations,
        *attempt.allocations,
        replace(kernel, body=(*saves, *attempt.clears, *to_block(stages), *gathering)),
        Assign(again.value, has_failed, loc=loc),
        If(again, (replace(kernel, body=restores),) * bool(restores), tuple(rest), loc=loc),
    )
    return [
        Assign(again.value, build.op("not", pays), loc=loc),
        If(build.op("not", again), parallel, loc=loc),
        If(again, tuple(in_order), loc=loc),
    ]


def _work(stages: Sequence[Stage]) -> float:
    """The arithmetic of the innermost loops. Vectors do little for loads through indices."""
    depths = [len(stage.all_axes) + stage.has_loops for stage in stages]
    nodes = (
        n for stage, depth in zip(stages, depths, strict=True) if depth == max(depths) for n in stage.nodes
    )
    return cost(node for node in nodes if node.dtype in FLOATS and node.op != "load")


def _stores_some_levels(stage: Stage) -> bool:
    cut_short = {s.axis.name for s in stage.statements if isinstance(s, For) and jumps(s.body, Break)}
    return any(
        None in footprint(stage, store) or any(index.free & cut_short for index in store.indices or ())
        for store in stage.stores
    )


def _has_unchecked_indices(stage: Stage) -> bool:
    """Whether it relies on what other points have checked or stored, which may have ended before that."""
    indices = (index for access in stage.accesses for index in access.indices or ())
    unchecked = walk(indices, lambda node: node.op == "checked")
    return stage.trusts_checks or any(node.op == "load" for node in unchecked)


def _product(lengths: Iterable[Expr]) -> Expr:
    return math.prod((build.cast(length, "float64") for length in lengths), start=build.const(1, "float64"))


class _Attempt:
    def __init__(self, table: dict[str, Buffer], names: Names, loc: Location | None, own: set[str]) -> None:
        self._table, self._names, self._loc, self.own = table, names, loc, own
        self.allocations: list[Stmt] = []
        self.clears: list[Stmt] = []
        # For each box of points, where one notes that it has failed.
        self._marks: dict[tuple[Axis, ...], Expr] = {}

    def _element(self, axes: Sequence[Axis], dtype: str) -> Expr:
        """Of a new array that has one for each point."""
        name = self._names.fresh("attempt")
        self._table[name] = Buffer(name, dtype, len(axes), "temporary")
        self.own.add(name)
        self.allocations.append(Allocate(name, tuple(a.stop - a.start for a in axes), loc=self._loc))
        return build.load(name, dtype, (axis.var - axis.start for axis in axes))

    def _stage(self, axes: Sequence[Axis], element: Expr, value: Expr) -> Parallel:
        return Parallel(
            tuple(axes), (Store(element.value, element.args, value, loc=self._loc),), loc=self._loc
        )

    def noting_failures(self, stages: list[Stage]) -> list[Stage]:
        failed, count = build.var(self._names.fresh("failed"), BOOL), build.var(self._names.fresh("count"))
        bodies = [tuple(_Checks(failed, count, s.local_names).noted(s.body, Continue)) for s in stages]
        marks = [None if body == s.body else self._mark(s) for s, body in zip(stages, bodies, strict=True)]
        # A point that has ended early has not stored what its later stages rely on.
        ends = {
            s.axes: mark for s, body, mark in zip(stages, bodies, marks, strict=True) if mark and jumps(body)
        }
        ends = ends if len(stages) > 1 or stages[0].sweeps else {}
        if ends and any(map(_has_unchecked_indices, stages)):
            raise _Unfit
        found = []
        for stage, body, mark in zip(stages, bodies, marks, strict=True):
            if sum(isinstance(stmt, Break | Continue) for stmt in visit.statements(body)) > _MOST_EXITS:
                raise _Unfit
            loc = stage.loc
            skips = (
                If(end, (Continue(),), loc=loc) for axes, end in ends.items() if set(axes) <= set(stage.axes)
            )
            body = without_jumps((*skips, *body), self._names)
            if mark:
                start = Assign(failed.value, build.FALSE, loc=loc), Assign(count.value, build.ZERO, loc=loc)
                body = (*start, *body, If(failed, self._stage((), mark, build.TRUE).body, loc=loc))
            found.append(stage.with_body(body))
        return found

    def _mark(self, stage: Stage) -> Expr:
        swept = {sweep.axis.name for sweep in stage.sweeps}
        if any(bound.can_fail or bound.reads_memory or bound.free & swept for bound in stage.bounds):
            raise _Unfit
        if stage.axes not in self._marks:
            self._marks[stage.axes] = self._element(stage.axes, BOOL)
            self.clears.append(self._stage(stage.axes, self._marks[stage.axes], build.FALSE))
        return self._marks[stage.axes]

    def backups(self, stages: Sequence[Stage]) -> tuple[Block, Block]:
        """The stages that copy all that may be overwritten, and those that put it back."""
        boxes: dict[str, list[list[Span]]] = {}
        for stage in stages:
            for store in (store for store in stage.stores if store.buffer not in self.own):
                box = [_within(s, build.size(store.buffer, d)) for d, s in enumerate(footprint(stage, store))]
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


class _Checks(NamedTuple):
    """Those of one point. They set `failed` and raise nothing."""

    failed: Expr
    iterations: Expr
    varying: frozenset[str]

    def noted(self, block: Block, leave: type[Stmt]) -> Iterator[Stmt]:
        """The point goes on only as far as it safely can."""
        for stmt in block:
            loc, checks = stmt.loc, _index_checks(stmt)
            unchecked = Rewriter(lambda node: node.args[0] if node.op == "checked" else node)
            for index, length in (map(unchecked, check.args) for check in checks):
                is_outside = build.op("or", build.op("lt", index, build.ZERO), build.op("ge", index, length))
                yield If(is_outside, self._stop(leave, loc), loc=loc)
            stmt = visit.map_own_exprs(stmt, unchecked)
            if isinstance(stmt, Require) and stmt.condition is build.FALSE:
                yield from self._stop(leave, loc)
            elif isinstance(stmt, Require) and may_bound_an_index(stmt.condition):
                yield If(build.op("not", stmt.condition), self._stop(leave, loc), loc=loc)
            elif isinstance(stmt, Require):
                fails = build.op("or", self.failed, build.op("not", stmt.condition))
                yield Assign(self.failed.value, fails, loc=loc)
            elif isinstance(stmt, For | While):
                yield from self._loop(stmt, leave)
            else:
                yield visit.map_blocks(stmt, lambda inner: self.noted(inner, leave))

    def _stop(self, leave: type[Stmt], loc: Location | None) -> Block:
        return Assign(self.failed.value, build.TRUE, loc=loc), leave(loc=loc)

    def _may_go_on(self, loop: For) -> bool:
        """Whether the data say when it ends, and neither an array's size nor a small number limits that."""
        if any(bound.reads_memory or bound.free & self.varying for bound in visit.own_exprs(loop)):
            return True
        accesses = Stage((), loop.body, (), None, {}).accesses
        walks = any(position(access, loop.axis.name, self.varying) for access in accesses)
        return jumps(loop.body, Break) and not (
            walks or at_most(loop.axis.stop, loop.axis.start + _MOST_ITERATIONS)
        )

    def _loop(self, loop: For | While, leave: type[Stmt]) -> Iterator[Stmt]:
        body, loc = tuple(self.noted(loop.body, Break)), loop.loc
        if isinstance(loop, While) or self._may_go_on(loop):
            is_long = build.compare("gt", self.iterations, _MOST_ITERATIONS)
            body = (
                Assign(self.iterations.value, self.iterations + 1, loc=loc),
                If(is_long, self._stop(Break, loc), loc=loc),
                *body,
            )
        yield replace(loop, body=body)
        if Assign(self.failed.value, build.TRUE) in visit.statements(body):
            yield If(self.failed, (leave(loc=loc),), loc=loc)


def _index_checks(stmt: Stmt) -> list[Expr]:
    """In the order in which they are made."""
    roots = [root for root in visit.own_exprs(stmt) if root.can_fail]
    checks = [node for node in walk(roots) if node.op == "checked"]
    certain = {node for root in roots for node in always_evaluated(root)}
    if checks and (isinstance(stmt, While) or not certain.issuperset(checks)):
        raise _Unfit
    return checks
