"""A kernel seen as a flat list of stages, which is how passes and schedules reason about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

from isotach.errors import Location
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    Parallel,
    Require,
    Stmt,
    Store,
    While,
    visit,
    walk,
)

_Fact = TypeVar("_Fact")


class _once(Generic[_Fact]):
    """`functools.cached_property` without the lock, which before Python 3.12 costs more than most facts."""

    def __init__(self, find: Callable[[Any], _Fact]) -> None:
        self._find = find

    def __get__(self, stage: Stage, owner: type) -> _Fact:
        fact = vars(stage)[self._find.__name__] = self._find(stage)
        return fact


class Access(NamedTuple):
    buffer: str
    # None stands for anywhere: the mark that a write leaves on buffers that may overlap its own.
    indices: tuple[Expr, ...] | None


@dataclass(frozen=True, eq=False)
class Sweep:
    """A sequential loop around stages. Stages share a loop when they hold the same object."""

    axis: Axis
    backward: bool
    loc: Location | None


Overlaps = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Stage:
    """Code for each point of a box, within zero or more sweeps."""

    axes: tuple[Axis, ...]
    body: Block
    sweeps: tuple[Sweep, ...]
    loc: Location | None
    overlaps: Overlaps

    @_once
    def store(self) -> Store | None:
        """The stage's statement, if all it does is one unconditional store."""
        return self.body[0] if len(self.body) == 1 and isinstance(self.body[0], Store) else None

    @_once
    def results(self) -> tuple[Store, ...]:
        """Its stores, if every point makes them all, and after all its loads."""
        if self.store:
            return (self.store,)
        stores = tuple(stmt for stmt in self.statements if isinstance(stmt, Store))
        is_last = all(a is b for a, b in zip(reversed(stores), reversed(self.body), strict=False))
        has_loads = any(expr.reads_memory for store in stores for expr in visit.own_exprs(store))
        is_plain = not (has_loads or self.has_loops or self.can_fail) and len(stores) <= len(self.body)
        return stores if is_last and is_plain else ()

    def result(self, buffer: str) -> Store | None:
        """The one of `results` that goes to that buffer."""
        return self._results_by_buffer.get(buffer)

    @_once
    def _results_by_buffer(self) -> dict[str, Store | None]:
        found: dict[str, Store | None] = {}
        for store in self.results:
            found[store.buffer] = None if store.buffer in found else store
        return found

    @_once
    def statements(self) -> tuple[Stmt, ...]:
        return self.body if self.store else tuple(visit.statements(self.body))

    @_once
    def _roots(self) -> tuple[Expr, ...]:
        if self.store:
            return (*self.store.indices, self.store.value)
        return tuple(expr for stmt in self.statements for expr in visit.own_exprs(stmt))

    @_once
    def nodes(self) -> tuple[Expr, ...]:
        return _survey(self._roots).nodes

    @_once
    def bounds(self) -> tuple[Expr, ...]:
        return tuple([bound for axis in self.all_axes for bound in (axis.start, axis.stop)])

    @_once
    def reads(self) -> tuple[Access, ...]:
        return _survey(self._roots).reads + _survey(self.bounds).reads

    @_once
    def stores(self) -> tuple[Access, ...]:
        found = (Access(stmt.buffer, stmt.indices) for stmt in self.statements if isinstance(stmt, Store))
        return tuple(dict.fromkeys(found))

    @_once
    def writes(self) -> tuple[Access, ...]:
        """The stores, and their marks on overlapping buffers."""
        others = (other for store in self.stores for other in self.overlaps.get(store.buffer, ()))
        return self.stores + tuple(Access(other, None) for other in dict.fromkeys(others))

    @_once
    def accesses(self) -> tuple[Access, ...]:
        return self.writes + self.reads

    @_once
    def all_axes(self) -> tuple[Axis, ...]:
        return (*(sweep.axis for sweep in self.sweeps), *self.axes)

    @_once
    def inner_axes(self) -> tuple[Axis, ...]:
        """The loops and reductions that each point runs."""
        loops = [stmt.axis for stmt in self.statements if isinstance(stmt, For)]
        return (*loops, *_survey(self._roots).sums)

    @_once
    def local_names(self) -> frozenset[str]:
        """The variables that differ from point to point, or within one."""
        assigned = (stmt.name for stmt in self.statements if isinstance(stmt, Assign))
        return frozenset((*(axis.name for axis in self.axes + self.inner_axes), *assigned))

    @_once
    def can_fail(self) -> bool:
        return any(isinstance(stmt, Require) for stmt in self.statements) or any(
            root.can_fail for root in (*self._roots, *self.bounds)
        )

    @_once
    def scatters(self) -> bool:
        """Whether it stores where an index from memory says."""
        return any(index.reads_memory for store in self.stores for index in store.indices or ())

    @_once
    def trusts_checks(self) -> bool:
        """Whether it scatters, or sums over runs, by indices that an earlier stage may have to check."""
        sums = (node for node in self.nodes if node.op == "reduce")
        return self.scatters or any(bound.reads_memory for node in sums for bound in node.args[:2])

    @_once
    def has_loops(self) -> bool:
        return bool(self.inner_axes) or any(isinstance(stmt, While) for stmt in self.statements)

    def axis(self, name: str) -> Axis | None:
        """The parallel axis of that name."""
        return next((axis for axis in self.axes if axis.name == name), None)

    def within(self, axes: tuple[Axis, ...], sweeps: tuple[Sweep, ...]) -> Stage:
        """The same code in other loops, keeping what is already known of the code."""
        moved = Stage(axes, self.body, sweeps, self.loc, self.overlaps)
        of_the_code = (
            "store",
            "results",
            "statements",
            "nodes",
            "stores",
            "writes",
            "inner_axes",
            "has_loops",
        )
        vars(moved).update({name: vars(self)[name] for name in of_the_code if name in vars(self)})
        return moved

    def with_body(self, body: Iterable[Stmt]) -> Stage:
        return Stage(self.axes, tuple(body), self.sweeps, self.loc, self.overlaps)


class _Survey(NamedTuple):
    nodes: tuple[Expr, ...]
    reads: tuple[Access, ...]
    sums: tuple[Axis, ...]


@lru_cache(maxsize=1 << 14)
def _survey(roots: tuple[Expr, ...]) -> _Survey:
    """Most stages pass through most passes unchanged, so this is shared between them."""
    nodes = tuple(walk(roots))
    reads = tuple([Access(node.value, node.args) for node in nodes if node.op == "load"])
    sums = tuple([Axis(node.value.var, *node.args[:2]) for node in nodes if node.op == "reduce"])
    return _Survey(nodes, reads, sums)


def may_share(table: Mapping[str, Buffer]) -> Mapping[str, Buffer]:
    """All of a table that `find_overlaps` needs: nothing at all for most programs."""
    return dict(table) if any(buffer.epoch or buffer.overlap for buffer in table.values()) else {}


def find_overlaps(block: Block, table: Mapping[str, Buffer]) -> Overlaps:
    """For each buffer that a block writes, the others in it that may share its memory."""
    if not table:
        return {}
    written = visit.buffers_written(block)
    visible = [table[name] for name in dict.fromkeys(written + visit.buffers_read(block))]
    visible = [buffer for buffer in visible if buffer.kind != "temporary"]
    if not any(buffer.epoch or buffer.overlap for buffer in visible):
        return {}
    return {
        name: tuple(other.name for other in visible if table[name].may_overlap(other)) for name in written
    }


def is_regular(stmt: Stmt) -> bool:
    """Whether a statement of a kernel consists of stages and sweeps alone."""
    return isinstance(stmt, Parallel) or (isinstance(stmt, For) and all(map(is_regular, stmt.body)))


def to_stages(block: Iterable[Stmt], overlaps: Overlaps, sweeps: tuple[Sweep, ...] = ()) -> list[Stage]:
    stages: list[Stage] = []
    for stmt in block:
        if isinstance(stmt, For):
            stages += to_stages(stmt.body, overlaps, (*sweeps, Sweep(stmt.axis, stmt.backward, stmt.loc)))
        else:
            assert isinstance(stmt, Parallel)
            stages.append(Stage(stmt.axes, stmt.body, sweeps, stmt.loc, overlaps))
    return stages


def units(stages: Sequence[Stage], depth: int = 0) -> list[list[Stage]]:
    """Split into what cannot be parted: single stages, and all the stages of one sweep."""
    grouped = groupby(stages, lambda stage: stage.sweeps[depth] if len(stage.sweeps) > depth else stage)
    return [list(members) for _, members in grouped]


def to_block(stages: Sequence[Stage], depth: int = 0) -> Block:
    block: list[Stmt] = []
    for unit in units(stages, depth):
        first = unit[0]
        if len(first.sweeps) > depth:
            sweep = first.sweeps[depth]
            block.append(For(sweep.axis, to_block(unit, depth + 1), sweep.backward, loc=sweep.loc))
        else:
            block.append(Parallel(first.axes, first.body, loc=first.loc))
    return tuple(block)


def writers_by_buffer(stages: Sequence[Stage]) -> dict[str, list[int]]:
    """The number of a stage for each write, in order."""
    found: dict[str, list[int]] = {}
    for number, stage in enumerate(stages):
        for write in stage.writes:
            found.setdefault(write.buffer, []).append(number)
    return found


def readers_by_buffer(stages: Sequence[Stage]) -> dict[str, list[tuple[int, Access]]]:
    """Each read with the number of its stage, in order."""
    found: dict[str, list[tuple[int, Access]]] = {}
    for number, stage in enumerate(stages):
        for read in stage.reads:
            found.setdefault(read.buffer, []).append((number, read))
    return found


def shared_sweeps(a: Stage, b: Stage) -> int:
    """How many sweeps hold both stages."""
    return sum(mine is theirs for mine, theirs in zip(a.sweeps, b.sweeps, strict=False))
