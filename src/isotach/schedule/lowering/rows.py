"""The rows of a CPU schedule, with prefetching and streaming stores where they pay."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from isotach.analysis.cost import THIN, cost, costly_choices
from isotach.analysis.stages import Access, Stage
from isotach.ir import Block, Buffer, Expr, For, Parallel, Stmt, Store, build, substitution, visit
from isotach.ir.affine import difference
from isotach.ir.loops import Instruction
from isotach.ir.types import BOOL, COMPLEX_PART, INDEX, ITEMSIZE
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import Schedule
from isotach.schedule.lowering.branches import merged_branches
from isotach.schedule.lowering.flattening import divisions, flattened, in_runs
from isotach.schedule.lowering.prefetching import Prefetcher, is_plain, spread
from isotach.schedule.lowering.reductions import ReductionLowering
from isotach.schedule.scratch import STRIPS

# Whether this call moves so much that outputs should pass the cache by, and that inputs are not in it.
STREAMING, PREFETCHING = build.var("%streaming", BOOL), build.var("%prefetching", BOOL)

# A row with more work than this for each streamed store hides the cost of an ordinary one.
_MOST_STREAMED_WORK = 60
# Up to this many rows, one function compiles about as quickly as one for each, and spares the calls.
_MOST_ROWS = 6


class RowLowering(ReductionLowering):
    def __init__(self, table: Mapping[str, Buffer], plan: Schedule, choices: Choices) -> None:
        super().__init__(plan.overlaps)
        self._table, self._plan, self._choices = table, plan, choices
        rows = sum(isinstance(stmt, Parallel) and len(stmt.axes) == 1 for stmt in visit.statements(plan.body))
        self._outlines = rows > _MOST_ROWS or plan.phases > 1
        self._loops: list[Prefetcher] = []
        # The transposing copies around the sweep whose body comes next.
        self._upcoming: list[Parallel] = []
        # The outputs of the present row that may be streamed, and whether each is.
        self._streamed: dict[Access, Instruction] = {}
        # What the present row prefetches for the others of its loop.
        self._share: list[Access] = []
        self._is_in_row = False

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
            self._loops.append(Prefetcher(stmt, self._table, self.overlaps, self._worth_prefetching))
            super().statement(stmt)
            self._loops.pop()
        else:
            super().statement(stmt)

    def row(self, row: Parallel) -> None:
        # A row within a row is one of the runs that the longer one was cut into.
        is_run, self._is_in_row = self._is_in_row, True
        stage = Stage(row.axes, row.body, (), None, self.overlaps)
        self._share = self._loops[-1].share(row) if self._loops else []
        if not row.axes:
            self.statements(row.body)
        elif is_run:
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
        self._is_in_row = is_run

    def _runs(self, row: Stage, wanted: Instruction) -> None:
        if not (remainders := divisions(row)):
            return self._row(row, wanted)
        start, loop = in_runs(row, remainders, self.names)
        pays = build.all_of(build.compare("ge", build.index(node.args[1]), THIN) for node in remainders)
        with self.block("if", self.operation("and", wanted, self.value(pays))):
            self.statement(start)
            self.repeat(loop.condition, loop.body)
        if pays is not build.TRUE:
            self._row(row, self.operation("and", wanted, self.value(build.op("not", pays))))
        return None

    def _row(self, row: Stage, wanted: Instruction) -> None:
        """Loads that are the same along the row move out of it, but never out of an empty one."""
        (axis,), outer = row.axes, dict(self.variables)
        if (body := merged_branches(row.body, self.overlaps, self.names)) != row.body:
            row = row.with_body(body)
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
            if STRIPS not in axis.start.free and all(is_plain(i, inner_names) for i in store.indices or ())
        }
        for store in self._streamable(row, list(starts)):
            suits = self.builtin("SUITS_STREAMING", BOOL, starts[store], points)
            self._streamed[store] = self.operation("and", self.value(STREAMING), suits)
        if leader := next(iter(self._streamed or starts), None):
            head = self.builtin("UNALIGNED_HEAD", INDEX, starts[leader], points)
        own, shared = (
            [self._address(access, {axis.name: build.ZERO}) for access in accesses]
            for accesses in (self._loops[-1].own(row) if self._loops else (), self._share)
        )
        with self.vectors(row, head, self._can_repeat(row)) as lanes:
            if own:
                with self.block("if", self.value(PREFETCHING)):
                    for pointer in own:
                        self.effect("PREFETCH", pointer, lanes.first)
            self.statements(row.body)
            if shared:
                for pointer in shared:
                    self.effect("PREFETCH", pointer, lanes.first)
                spread(self.scopes[-1].body, len(shared))
        self._streamed = {}

    def _can_repeat(self, row: Stage) -> bool:
        """Whether a point that runs again stores the same values, as it reads none from its first run."""
        stored: set[Access] = set()
        written = self.writes(row.body)
        for stmt in row.body:
            for read in (Access(load.value, load.args) for load in visit.nodes((stmt,)) if load.op == "load"):
                if read.buffer in written and not self._is_fresh(read, row, stored):
                    return False
            stored.update([Access(stmt.buffer, stmt.indices)] if isinstance(stmt, Store) else ())
        return True

    def _is_fresh(self, read: Access, row: Stage, stored: set[Access]) -> bool:
        """Whether the point has just stored that element, or the row never does."""
        if any(
            s.buffer != read.buffer and read.buffer in self.overlaps.get(s.buffer, ()) for s in row.stores
        ):
            return False
        localise = self.memory[read.buffer].localise or tuple
        stores = [store for store in row.stores if store.buffer == read.buffer]
        if read in stored:
            return stores == [read] and self.is_contiguous(read, row.axes[0].name)
        return all(
            any(
                a.free.isdisjoint(row.local_names) and not a.reads_memory and difference(a, b)
                for a, b in zip(localise(read.indices or ()), localise(store.indices or ()), strict=True)
            )
            for store in stores
        )

    def _address(self, access: Access, values: dict[str, Expr]) -> Instruction:
        return self.address(access.buffer, list(map(substitution(values), access.indices or ())))

    def _streamable(self, row: Stage, outputs: list[Access]) -> list[Access]:
        found = [s for s in outputs if s.buffer in self._plan.streamable and _always(s, row.body)]
        found = [s for s in found if self.memory[s.buffer].dtype not in (BOOL, *COMPLEX_PART)]
        is_light = cost(row.nodes) <= _MOST_STREAMED_WORK * len(found)
        return found if self._choices.streaming or is_light else []

    def _worth_prefetching(self, row: Stage) -> list[Access]:
        """The contiguous accesses to arguments, but for the stores that may pass the cache by."""
        if self._choices.prefetch is False or not self._plan.bytes:
            return []
        outside = {name for name, _ in row.accesses if name in self._table}
        outside = {name for name in outside if self._table[name].kind == "argument"}
        found = [a for a in row.accesses if a.buffer in outside and self.is_contiguous(a, row.axes[0].name)]
        streamed = self._streamable(row, [access for access in found if access in row.stores])
        return [access for access in found if access not in streamed]

    def gather(self, load: Expr, pointer: Instruction, offsets: Instruction) -> Instruction:
        """The next row will want the same neighbours. They lie close together, so few lanes are asked."""
        if self._loops and self._choices.prefetch is not False and any(i.reads_memory for i in load.args):
            loop = self._loops[-1]
            along = [index for index in load.args if loop.axis.name in index.free]
            if along and not any(index.reads_memory for index in along) and loop.is_new(load.value):
                ahead, _ = self.place(load.value, loop.ahead(Access(load.value, load.args)).indices or ())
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


def _sides(copy: Parallel) -> tuple[Access, Access]:
    """The target and the source."""
    (store,) = copy.body
    assert isinstance(store, Store)
    return Access(store.buffer, store.indices), Access(store.value.value, store.value.args)


def _always(store: Access, body: Block) -> bool:
    """Whether every point makes that store, and no other to the buffer."""
    stores = [s for s in visit.statements(body) if isinstance(s, Store) and s.buffer == store.buffer]
    return all(stmt.indices == store.indices and any(stmt is top for top in body) for stmt in stores)
