"""The rows of a CPU schedule, with prefetching and streaming stores where they pay."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from isotach.analysis.cost import cost, costly_choices
from isotach.analysis.stages import Access, Stage
from isotach.ir import Axis, Block, Buffer, Expr, For, Parallel, Stmt, Store, build, substitution, visit
from isotach.ir.affine import affine
from isotach.ir.loops import Instruction
from isotach.ir.types import BOOL, INDEX, ITEMSIZE
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import Schedule
from isotach.schedule.lowering.flattening import divisions, flattened, in_runs
from isotach.schedule.lowering.vectors import VectorLowering
from isotach.schedule.scratch import STRIPS

# Whether this call moves so much that outputs should pass the cache by, and that inputs are not in it.
STREAMING, PREFETCHING = build.var("%streaming", BOOL), build.var("%prefetching", BOOL)

# More prefetches in one loop crowd out its own loads, unless it has this much work for each.
_MOST_PREFETCHES, _WORK_PER_PREFETCH = 12, 8
# A row with more work than this for each streamed store hides the cost of an ordinary one.
_MOST_STREAMED_WORK = 60
# Up to this many rows, one function compiles about as quickly as one for each, and spares the calls.
_MOST_ROWS = 6


class _Enclosing(NamedTuple):
    axis: Axis
    step: int


class RowLowering(VectorLowering):
    def __init__(self, table: Mapping[str, Buffer], plan: Schedule, choices: Choices) -> None:
        super().__init__(plan.overlaps)
        self._table, self._plan, self._choices = table, plan, choices
        rows = sum(isinstance(stmt, Parallel) and len(stmt.axes) == 1 for stmt in visit.statements(plan.body))
        self._outlines = rows > _MOST_ROWS or plan.phases > 1
        self._loops: list[_Enclosing] = []
        self._prefetched: set[tuple[int, str, int]] = set()
        # The transposing copies around the sweep whose body comes next.
        self._upcoming: list[Parallel] = []
        # The outputs of the present row that may be streamed, and whether each is.
        self._streamed: dict[Access, Instruction] = {}
        self._is_in_row = False
        # Whether the present row is one of the runs that a longer one was cut into.
        self._is_divided = False

    def statements(self, block: Block) -> None:
        if self._is_in_row:
            return super().statements(block)
        first_loop = next((s for s in block if isinstance(s, For) and s.axis.name != STRIPS), None)
        if self._upcoming:
            self._prefetch_slabs()
        for stmt in block:
            if stmt is first_loop and len(self._loops) > 1 and self._choices.prefetch is not False:
                self._upcoming = [
                    copy for copy in block if isinstance(copy, Parallel) and len(copy.axes) == 2
                ]
            super().statements((stmt,))
        return None

    def _prefetch_slabs(self) -> None:
        """Each level of a sweep fetches its share of what the next iteration of the loop around it copies."""
        copies, self._upcoming = self._upcoming, []
        outer, sweep = self._loops[-2:]
        done = sweep.axis.var - sweep.axis.start if sweep.step > 0 else sweep.axis.stop - 1 - sweep.axis.var
        runs: dict[str, tuple[Instruction, Instruction]] = {}
        with self.block("if", self.value(PREFETCHING)):
            for copy in copies:
                inwards = _sides(copy)[1].buffer in self._table
                home, (columns, levels) = _sides(copy)[inwards], copy.axes[:: 1 if inwards else -1]
                width = columns.stop - columns.start
                there = {columns.name: columns.start, levels.name: levels.start + done * width}
                if inwards or home.buffer not in runs:
                    address = self._address(home, there | {outer.axis.name: outer.axis.var + outer.step})
                    runs[home.buffer] = address, self.value(width * ITEMSIZE[self._table[home.buffer].dtype])
            for run in runs.values():
                self.effect("prefetch_run", *run)

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, Store) and (streams := self._streamed.get(Access(stmt.buffer, stmt.indices))):
            self.store(stmt.buffer, stmt.indices, self.value(stmt.value), streams)
        elif isinstance(stmt, For) and stmt.axis.name != STRIPS and not self._is_in_row:
            self._loops.append(_Enclosing(stmt.axis, -1 if stmt.backward else 1))
            super().statement(stmt)
            self._loops.pop()
        else:
            super().statement(stmt)

    def row(self, row: Parallel) -> None:
        stage, self._is_in_row = Stage(row.axes, row.body, (), None, self.overlaps), True
        if not row.axes:
            self.statements(row.body)
        elif self._is_divided:
            self._row(stage, self.constant(build.TRUE))
        elif len(row.axes) == 2:
            self._transpose(row)
        elif (flat := flattened(stage, self.memory)) and not divisions(
            whole := stage.with_body(flat[1].body)
        ):
            adjoin = self.value(flat[0])
            self._row(whole, adjoin)
            self._runs(stage, self.operation("not", adjoin))
        else:
            self._runs(stage, self.constant(build.TRUE))
        self._is_in_row = False

    def _runs(self, row: Stage, wanted: Instruction) -> None:
        if not (remainders := divisions(row)):
            return self._row(row, wanted)
        start, loop = in_runs(row, remainders, self.names)
        with self.block("if", wanted):
            self.statement(start)
            self._is_divided = True
            self.repeat(loop.condition, loop.body)
            self._is_divided = False
        return None

    def _row(self, row: Stage, wanted: Instruction) -> None:
        """Loads that are the same along the row move out of it, but never out of an empty one."""
        (axis,), outer = row.axes, dict(self.variables)
        # What is the same all along the row is done once ahead of it, which a branch would prevent.
        self.costly = costly_choices([n for n in row.nodes if not n.free.isdisjoint(row.local_names)])
        has_points = self.operation("lt", self.value(axis.start), self.value(axis.stop))
        with (
            self.block(
                "if", has_points if wanted.op == "const" else self.operation("and", wanted, has_points)
            ),
            self.block("region", detail="outlined") if self._outlines else nullcontext(),
        ):
            if self.gains_from_vectors(row):
                self._vector_row(row)
            else:
                self.scalar_row(row)
        self.variables = outer

    def _vector_row(self, row: Stage) -> None:
        (axis,), head = row.axes, self.number(0)
        outputs = [store for store in row.stores if self.is_contiguous(store, axis.name)]
        inner_names, points = row.local_names - {axis.name}, self.value(axis.stop - axis.start)
        starts = {
            store: self._address(store, {axis.name: axis.start})
            for store in outputs
            if STRIPS not in axis.start.free and all(_is_plain(i, inner_names) for i in store.indices or ())
        }
        for store in self._streamable(row, list(starts)):
            suits = self.builtin("SUITS_STREAMING", BOOL, starts[store], points)
            self._streamed[store] = self.operation("and", self.value(STREAMING), suits)
        if leader := next(iter(self._streamed or starts), None):
            head = self.builtin("UNALIGNED_HEAD", INDEX, starts[leader], points)
        ahead = [self._address(access, {axis.name: build.ZERO}) for access in self._ahead(row)]
        with self.vectors(row, head) as lanes:
            if ahead:
                with self.block("if", self.value(PREFETCHING)):
                    for pointer in ahead:
                        self.effect("PREFETCH", pointer, lanes.first)
            self.statements(row.body)
        self._streamed = {}

    def _address(self, access: Access, values: dict[str, Expr]) -> Instruction:
        return self.address(access.buffer, list(map(substitution(values), access.indices or ())))

    def _streamable(self, row: Stage, outputs: list[Access]) -> list[Access]:
        found = [s for s in outputs if s.buffer in self._plan.streamable and _always(s, row.body)]
        found = [s for s in found if self.memory[s.buffer].dtype != BOOL]
        is_light = cost(row.nodes) <= _MOST_STREAMED_WORK * len(found)
        return found if self._choices.streaming or is_light else []

    def _ahead(self, row: Stage) -> Iterator[Access]:
        """For each argument, what the next row is the first to want. The hardware finds that out late."""
        if not self._loops or self._choices.prefetch is False or not self._plan.bytes:
            return
        loop, axis = self._loops[-1], row.axes[0].name
        inner_names = row.local_names - {axis}
        leaders: dict[str, tuple[int, Access]] = {}
        for access in map(partial(_at_own_level, loop.axis, inner_names), row.accesses):
            along = [index for index in access.indices or () if loop.axis.name in index.free]
            outside = access.buffer in self._table and self._table[access.buffer].kind == "argument"
            if not (along and outside and self.is_contiguous(access, axis)) or access in self._streamed:
                continue
            lead = loop.step * affine(along[0]).constant
            is_first = access.buffer not in leaders or lead > leaders[access.buffer][0]
            if is_first and all(_is_plain(index, inner_names) for index in access.indices or ()):
                leaders[access.buffer] = lead, access
        move = substitution({loop.axis.name: loop.axis.var + loop.step})
        most = max(_MOST_PREFETCHES, int(cost(row.nodes) / _WORK_PER_PREFETCH))
        for name, (lead, access) in list(leaders.items())[:most]:
            if (id(loop.axis), name, lead) not in self._prefetched:
                self._prefetched.add((id(loop.axis), name, lead))
                yield Access(name, tuple(map(move, access.indices or ())))

    def gather(self, load: Expr, pointer: Instruction, offsets: Instruction) -> Instruction:
        """The next row will want the same neighbours. They lie close together, so few lanes are asked."""
        if self._loops and self._choices.prefetch is not False and any(i.reads_memory for i in load.args):
            (axis, step), key = self._loops[-1], (id(self._loops[-1].axis), load.value, 0)
            along = [index for index in load.args if axis.name in index.free]
            if along and not any(index.reads_memory for index in along) and key not in self._prefetched:
                self._prefetched.add(key)
                ahead, _ = self.place(
                    load.value, list(map(substitution({axis.name: axis.var + step}), load.args))
                )
                self.effect("PREFETCH_GATHER", ahead, offsets)
        return super().gather(load, pointer, offsets)

    def _transpose(self, copy: Parallel) -> None:
        sides, corner = _sides(copy), {axis.name: axis.start for axis in copy.axes}
        arguments: list[Instruction] = []
        for side, across in zip(sides, copy.axes[::-1], strict=True):
            step = self.memory[side.buffer].strides[(side.indices or ()).index(across.var)]
            arguments += [self._address(side, corner), self.value(step)]
        arguments += (self.value(axis.stop - axis.start) for axis in copy.axes)
        self.effect(f"transpose{ITEMSIZE[self.memory[sides[0].buffer].dtype]}", *arguments)
        self.forget((sides[0].buffer,))


def _is_plain(index: Expr, inner_names: frozenset[str]) -> bool:
    """Whether it can be worked out ahead of its row."""
    return not (index.reads_memory or index.can_fail) and index.free.isdisjoint(inner_names)


def _at_own_level(loop: Axis, inner_names: frozenset[str], access: Access) -> Access:
    """A variable offset mostly stays near the loop's own level, so that is what to ask for."""

    def guessed(index: Expr) -> Expr:
        form = affine(index.args[0] if index.op == "checked" else index)
        plain = {term: factor for term, factor in form.terms.items() if _is_plain(term, inner_names)}
        if index.op != "checked" or loop.var not in plain:
            return index
        return sum((term * factor for term, factor in plain.items()), build.const(form.constant + 1))

    return access._replace(indices=access.indices and tuple(map(guessed, access.indices)))


def _sides(copy: Parallel) -> tuple[Access, Access]:
    """The target and the source."""
    (store,) = copy.body
    assert isinstance(store, Store)
    return Access(store.buffer, store.indices), Access(store.value.value, store.value.args)


def _always(store: Access, body: Block) -> bool:
    """Whether every point makes that store, and no other to the buffer."""
    stores = [s for s in visit.statements(body) if isinstance(s, Store) and s.buffer == store.buffer]
    return all(stmt.indices == store.indices and any(stmt is top for top in body) for stmt in stores)
