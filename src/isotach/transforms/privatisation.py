"""Give each column of a nest a copy of the work arrays that all its columns use in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from isotach.analysis.footprints import (
    Span,
    cover_together,
    covers,
    fills_its_box,
    footprint,
    unwritten_in_sweep,
)
from isotach.analysis.stages import Access, Stage, Sweep, shared_sweeps
from isotach.ir import Allocate, Axis, Block, Buffer, Expr, For, Names, Stmt, Store, build, visit
from isotach.transforms.parallelisation import as_points
from isotach.transforms.structuring import jumps


class Privatised(NamedTuple):
    allocations: list[Allocate]
    # Its loops have become the axes, whether or not their iterations are independent.
    axes: tuple[Axis, ...]
    loop: For


def privatised(
    loop: For,
    hoisted: Sequence[Allocate],
    anew: set[str],
    unread: set[str],
    changing: set[str],
    table: dict[str, Buffer],
    names: Names,
) -> Privatised | None:
    """Each point has made some of the `hoisted` arrays `anew`, and nothing else reads those in `unread`.

    `changing` has the variables and buffers that do not stay the same throughout the program.
    """
    loops = [loop]
    while len(loops[-1].body) == 1 and isinstance(inner := loops[-1].body[0], For):
        loops.append(inner)
    axes, body = tuple(each.axis for each in loops), tuple(as_points(loops[-1].body))
    point, lengths = tuple(a.var - a.start for a in axes), tuple(a.stop - a.start for a in axes)
    shapes = {allocate.buffer: allocate.shape for allocate in hoisted}
    copies: dict[str, str] = {}
    allocations, copy_in = [], list[Stmt]()
    for name in visit.buffers_written(body):
        buffer, copy = table[name], names.fresh("private")
        if name in shapes and name not in anew and _Uses(body, buffer).is_exposed():
            continue
        if name not in shapes:
            first = _copied_in(body, buffer, copy, point, changing, names) if name in unread else None
            if first is None:
                continue
            copy_in += first
        shape = shapes.get(name) or tuple(build.size(name, dim) for dim in range(buffer.rank))
        table[copy], copies[name] = Buffer(copy, buffer.dtype, buffer.rank + len(axes), "temporary"), copy
        allocations.append(Allocate(copy, (*lengths, *shape), loc=loop.loc))
    if not copies:
        return None
    body = visit.map_accesses(
        body,
        lambda load: (
            build.load(copies[load.value], load.dtype, point + load.args) if load.value in copies else load
        ),
        lambda s: (
            replace(s, buffer=copies[s.buffer], indices=point + s.indices) if s.buffer in copies else s,
        ),
    )
    body = (*copy_in, *body)
    for each in reversed(loops):
        body = (loop := replace(each, body=body),)
    return Privatised([*(a for a in hoisted if a.buffer not in copies), *allocations], axes, loop)


def _copied_in(
    body: Block, buffer: Buffer, copy: str, point: tuple[Expr, ...], changing: set[str], names: Names
) -> Block | None:
    """What an iteration must take from the shared array. None if it may read what another has stored."""
    uses = _Uses(body, buffer)
    if not uses.is_exposed():
        return ()
    # The ends of a column of fluxes are often set once, before all columns.
    spans = [footprint(stage, stage.stores[0])[0] for stage in uses.stores] if buffer.rank == 1 else [None]
    if not uses.is_plain or None in spans:
        return None
    first = reduce(build.minimum, (span.first for span in spans if span))
    last = reduce(build.maximum, (span.last for span in spans if span))
    size, name = build.size(buffer.name, 0), names.fresh("n")
    if changing & visit.names_of((first, last)) or uses.is_exposed(Span(first, last)):
        return None
    index = build.var(name)
    store = Store(copy, (*point, index), build.load(buffer.name, buffer.dtype, (index,)), loc=body[0].loc)
    ends = ((build.ZERO, build.minimum(first, size)), (build.maximum(last + 1, 0), size))
    return tuple(For(Axis(name, *end), (store,), loc=store.loc) for end in ends)


class _Uses:
    """A buffer's accesses in one iteration, each as a stage of one point within its loops."""

    def __init__(self, body: Block, buffer: Buffer) -> None:
        self._buffer, self._assigned = buffer, set(visit.assigned(body))
        self.stores: list[Stage] = []
        # Whether no index or bound depends on what the iteration computes.
        self.is_plain = True
        # Each load, with the stores that are certain to come before it, and those of each pass of its loop.
        self._loads: list[tuple[Stage, Access, list[Stage], list[Stage]]] = []
        self._visit(body, (), [], [])

    def _is_known(self, values: Sequence[Expr]) -> bool:
        return not any(
            value.reads_memory or value.can_fail or value.free & self._assigned for value in values
        )

    def _visit(
        self, block: Block, sweeps: tuple[Sweep, ...], before: list[Stage], each_pass: list[Stage]
    ) -> list[Stage]:
        """Gives the stores that the block is certain to make."""
        made: list[Stage] = []
        for stmt in block:
            for load in visit.loads(visit.own_exprs(stmt)):
                if load.value == self._buffer.name:
                    stage = Stage((), (Store("", (), load),), sweeps, None, {})
                    self._loads.append((stage, Access(load.value, load.args), before + made, each_pass))
            if isinstance(stmt, Store) and stmt.buffer == self._buffer.name:
                stage = Stage((), (replace(stmt, value=build.ZERO),), sweeps, None, {})
                self.stores.append(stage)
                made += [stage] * self._is_known((*stmt.indices, *stage.bounds))
                self.is_plain &= self._is_known((*stmt.indices, *stage.bounds))
            elif isinstance(stmt, For):
                own: list[Stage] = []
                inside = self._visit(
                    stmt.body, (*sweeps, Sweep(stmt.axis, stmt.backward, None)), before + made, own
                )
                own += () if jumps(stmt.body) else inside
                made += own
            else:
                for inner in visit.blocks(stmt):
                    self._visit(inner, sweeps, before + made, each_pass)
        return made

    def is_exposed(self, stored: Span | None = None) -> bool:
        """Whether a load may find an element, among the `stored`, that the iteration has not stored."""
        name = self._buffer.name
        for stage, read, before, each_pass in self._loads:
            if not self._is_known((*(read.indices or ()), *stage.bounds)):
                return True
            if any(covers(store, stage, read) for store in before):
                continue
            whole = (s for s in before if fills_its_box(s, 0, name) and not shared_sweeps(s, stage))
            boxes = [footprint(store, store.stores[0]) for store in whole]
            # No index is negative.
            box = [
                s and s._replace(first=build.maximum(s.first, 0))
                for s in unwritten_in_sweep(stage, read, each_pass)
            ]
            if stored and (own := box[0]):
                boxes += [Span(own.first, stored.first - 1)], [Span(stored.last + 1, own.last)]
            if not cover_together(boxes, box):
                return True
        return False
