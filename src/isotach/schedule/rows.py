"""The innermost loops: which stages share one, and which temporaries then live in registers."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from isotach.analysis.cost import cost
from isotach.analysis.dependence import same_point
from isotach.analysis.footprints import always_evaluated
from isotach.analysis.stages import Access, Stage
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Expr,
    If,
    Names,
    Parallel,
    Require,
    Stmt,
    Store,
    build,
    visit,
)
from isotach.ir.affine import difference
from isotach.ir.types import BOOL, COMPLEX_PART, FLOATS, DType

# How many earlier loops a stage tries before it starts its own; the limit keeps scheduling linear.
_MOST_TRIES = 4
# So little work gains more from keeping its result in a register than from being vectorised.
_TRIFLE = 3
_VECTOR_TYPES = frozenset((BOOL, "int32", "uint32", "int64", "uint64", *FLOATS, *COMPLEX_PART))


class Guarded(NamedTuple):
    """A stage, and the conditions on outer loops under which it runs."""

    stage: Stage
    guards: tuple[Expr, ...] = ()


def vectorises(stage: Stage) -> bool:
    """Whether vectors have all its types, and its lanes can follow its loops."""
    moving = (node for node in stage.nodes if not node.free.isdisjoint(stage.local_names))
    stored = (stmt.value for stmt in stage.statements if isinstance(stmt, Store | Assign))
    return not (
        any(node.op == "reduce" and node.value.lanes > 1 for node in stage.nodes)
        or any(node.dtype not in _VECTOR_TYPES for node in (*moving, *stored))
    )


@dataclass
class _Row:
    guards: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    # In reverse order.
    stages: list[Stage] = field(default_factory=list)
    writes: dict[str, dict[Access, None]] = field(default_factory=dict)
    accesses: dict[str, dict[Access, None]] = field(default_factory=dict)
    local_names: set[str] = field(default_factory=set)
    work: float = 0.0

    def add(self, stage: Stage, work: float) -> None:
        self.stages.append(stage)
        self.work += work
        self.local_names |= stage.local_names
        for known, more in ((self.writes, stage.writes), (self.accesses, stage.accesses)):
            for access in more:
                known.setdefault(access.buffer, {})[access] = None

    def admits(self, stage: Stage) -> bool:
        """Whether each point can do `stage` and then the rest, with no regard for other points."""
        if any(bound.reads_memory or bound.can_fail for bound in stage.bounds):
            return False
        names = self.local_names | stage.local_names
        return all(
            (same_point(stage, mine, theirs) and _is_steady(theirs, names - stage.local_names))
            or are_apart(mine, theirs, names)
            for own, known in ((stage.writes, self.accesses), (stage.reads, self.writes))
            for mine in own
            for theirs in known.get(mine.buffer, ())
        )


def _is_steady(access: Access, names: set[str]) -> bool:
    """Whether no index mixes an axis with a variable of another stage's own loops."""
    return all(len(index.free) < 2 or index.free.isdisjoint(names) for index in access.indices or ())


def are_apart(a: Access, b: Access, local_names: Set[str]) -> bool:
    return any(
        not x.reads_memory and x.free.isdisjoint(local_names) and difference(x, y)
        for x, y in zip(a.indices or (), b.indices or (), strict=False)
    )


class RowMaker:
    def __init__(self, users: Counter[str], short_lived: set[str], most_work: float) -> None:
        self._users, self._short_lived, self._most_work = users, short_lived, most_work
        self._names = Names("register.")
        self.in_registers: set[str] = set()

    def make(self, items: Sequence[Guarded]) -> list[Stmt]:
        out: list[Stmt] = []
        for guards, rows in groupby(self._merge(items), lambda row: row.guards):
            loops = tuple(Parallel(row.axes, self._body(row), loc=row.stages[0].loc) for row in rows)
            out += [If(build.all_of(guards), loops)] if guards else loops
        return out

    def _merge(self, items: Sequence[Guarded]) -> list[_Row]:
        """From the last stage back, so that a value is made in the loop that first needs it."""
        rows: list[_Row] = []
        alike: dict[tuple[object, ...], list[int]] = {}
        touched_by: dict[str, int] = {}
        written_by: dict[str, int] = {}
        for stage, guards in reversed(items):
            bound = max(
                *(touched_by.get(write.buffer, -1) for write in stage.writes),
                *(written_by.get(read.buffer, -1) for read in stage.reads),
                len(rows) - 1 if stage.can_fail else -1,
                -1,
            )
            kin = alike.setdefault((guards, stage.axes, vectorises(stage) or not stage.axes), [])
            work = cost(stage.nodes)
            tries = kin[bisect_left(kin, bound) :][:_MOST_TRIES] if bound >= 0 else kin[-1:]
            fitting = [n for n in tries if rows[n].work + work <= self._most_work or not stage.axes]
            if work <= _TRIFLE and bound in alike.get((guards, stage.axes, False), [])[-_MOST_TRIES:]:
                fitting.insert(0, bound)
            number = next((n for n in fitting if rows[n].admits(stage)), len(rows))
            if number == len(rows):
                rows.append(_Row(guards, stage.axes))
                kin.append(number)
            rows[number].add(stage, work)
            for latest, accesses in ((touched_by, stage.accesses), (written_by, stage.writes)):
                for access in accesses:
                    latest[access.buffer] = max(latest.get(access.buffer, -1), number)
        return rows[::-1]

    def _body(self, row: _Row) -> Block:
        stages = row.stages[::-1]
        present = Counter(name for stage in stages for name in {access.buffer for access in stage.accesses})
        own_axes = {axis.name for axis in row.axes}
        names = [
            name
            for name in row.writes
            if present[name] == self._users.get(name)
            and _is_one_point(row.accesses[name], row.local_names - own_axes)
            and (name in self._short_lived or _is_stored_first(name, stages))
        ]
        self.in_registers.update(names)
        body = tuple(stmt for stage in stages for stmt in stage.body)
        dtypes = {
            s.buffer: s.value.dtype for stage in stages for s in stage.statements if isinstance(s, Store)
        }
        accesses = (access for name in names for access in row.accesses[name])
        registers = {
            access: build.var(self._names.fresh("value"), dtypes[access.buffer]) for access in accesses
        }
        body = visit.redirect(body, registers) if registers else body
        return self._promoted(body, row, dtypes)

    def _promoted(self, body: Block, row: _Row, dtypes: Mapping[str, DType]) -> Block:
        """An element that is stored in a branch or a loop stays in a variable until the point is done."""
        nested = visit.buffers_written(stmt for stmt in body if not isinstance(stmt, Store))
        if not nested or any(isinstance(stmt, Require) for stmt in visit.statements(body)):
            return body
        inner_names = row.local_names.difference(axis.name for axis in row.axes)
        places = {
            access: build.var(self._names.fresh("value"), dtypes[name])
            for name in nested
            for access in row.accesses[name]
            if len(row.accesses[name]) == 1
            and _is_one_point((access,), inner_names)
            and same_point(row.stages[0], access, access)
            and not row.stages[0].overlaps.get(name)
        }
        certain: set[str] = set()
        exposed = visit.read_before_assigned(visit.redirect(body, places), certain)
        roots = (root for stmt in body for root in visit.own_exprs(stmt))
        in_bounds = {node for root in roots for node in always_evaluated(root)}
        loads, stores = [], []
        for access, var in list(places.items()):
            element = build.load(access.buffer, var.dtype, access.indices or ())
            if var.value not in certain and element not in in_bounds:
                del places[access]
                continue
            if var.value in exposed or var.value not in certain:
                loads.append(Assign(var.value, element))
            stores.append(Store(access.buffer, element.args, var))
        return (*loads, *visit.redirect(body, places), *stores)


def _is_one_point(accesses: Iterable[Access], inner_names: set[str]) -> bool:
    """Whether the accesses name a fixed few elements of each point, told apart by constant indices."""
    shapes = set()
    for access in accesses:
        if access.indices is None or any(
            i.reads_memory or i.can_fail or i.free & inner_names for i in access.indices
        ):
            return False
        shapes.add(tuple(None if index.op == "const" else index for index in access.indices))
    return len(shapes) == 1


def _is_stored_first(name: str, stages: Sequence[Stage]) -> bool:
    stored: set[Access] = set()
    for stage in stages:
        if any(read.buffer == name and read not in stored for read in stage.reads):
            return False
        stored.update(stage.stores if stage.results else ())
    return True
