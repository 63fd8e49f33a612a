"""Rows on the CPU: whole vectors at a time, with prefetching and streaming stores where they pay."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from isotach.analysis.cost import cost
from isotach.analysis.stages import Access, Stage
from isotach.backends.c import Printer
from isotach.backends.cpu import packing, snippets, trigonometry
from isotach.backends.cpu.flattening import flattened, joined
from isotach.backends.cpu.sums import SumWriter
from isotach.ir import Axis, Block, Buffer, Expr, For, Parallel, Stmt, Store, build, substitution, visit
from isotach.ir.affine import affine, difference
from isotach.ir.types import BOOL, ITEMSIZE
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import Schedule
from isotach.schedule.pieces import PIECES, call_on_piece
from isotach.schedule.rows import is_repeatable, vectorises
from isotach.schedule.scratch import CACHE_LINE
from isotach.schedule.tiles import is_tile_count

# Whether this call moves so much that outputs should pass the cache by, and that inputs are not in it.
STREAMING, PREFETCHING = build.var("%streaming", BOOL), build.var("%prefetching", BOOL)

# In a row of this many vectors, one extra pass is a small price for aligned stores.
_WORTH_ALIGNING = 16
# More prefetches than this in one loop crowd out its own loads.
_MOST_PREFETCHES = 12
# A row with more work than this for each streamed store hides the cost of an ordinary one.
_MOST_STREAMED_WORK = 60


class _Enclosing(NamedTuple):
    axis: Axis
    step: int


class RowWriter(SumWriter):
    def __init__(
        self, printer: Printer, table: Mapping[str, Buffer], plan: Schedule, choices: Choices
    ) -> None:
        super().__init__(printer, {}, {}, plan.overlaps)
        self._table, self._plan, self._choices = table, plan, choices
        self._loops: list[_Enclosing] = []
        self._prefetched: set[tuple[int, str, int]] = set()
        # The transposing copies around the sweep whose body is printed next.
        self._upcoming: list[Parallel] = []
        # While a vector is being printed: the arrays that stand in for its streamed stores, and its lane.
        self._held: dict[Access, str] = {}
        self._lane = ""
        # The definitions that the printed code needs, in order of first use.
        self.snippets: dict[str, None] = {}

    def vector_loop(self) -> list[str]:
        bits = self._choices.vector_bits
        return ["#pragma omp simd" + (f" simdlen({bits // 64})" if bits else "")]

    def seldom(self, condition: str) -> str:
        return f"__builtin_expect({condition}, 0)"

    def short_loop(self) -> list[str]:
        return ["#pragma GCC unroll 1"]

    def signed_arithmetic_wraps(self, node: Expr) -> bool:
        return True  # -fwrapv

    def operation(self, node: Expr, operands: list[str]) -> str:
        if node.op in ("floordiv", "mod") and is_tile_count(node.args[1]):
            return (" / " if node.op == "floordiv" else " % ").join(operands)
        return super().operation(node, operands)

    def block(self, block: Block) -> None:
        first_loop = next(
            (stmt for stmt in block if isinstance(stmt, For) and stmt.axis.name != PIECES), None
        )
        copies = [stmt for stmt in block if isinstance(stmt, Parallel) and len(stmt.axes) == 2]
        if self._upcoming:
            self._prefetch_slabs()
        for stmt in block:
            if stmt is first_loop and len(self._loops) > 1 and self._choices.prefetch is not False:
                self._upcoming = copies
            self.statement(stmt)

    def _prefetch_slabs(self) -> None:
        """Each level of a sweep fetches its share of what the next pass of the loop around it copies."""
        copies, self._upcoming = self._upcoming, []
        outer, sweep = self._loops[-2:]
        done = sweep.axis.var - sweep.axis.start if sweep.step > 0 else sweep.axis.stop - 1 - sweep.axis.var
        runs: dict[str, str] = {}
        for copy in copies:
            inwards = _sides(copy)[1].buffer in self._table
            home, (columns, levels) = _sides(copy)[inwards], copy.axes[:: 1 if inwards else -1]
            width = columns.stop - columns.start
            there = {columns.name: columns.start, levels.name: levels.start + done * width}
            address = self._address(home, there | {outer.axis.name: outer.axis.var + outer.step})
            if inwards or home.buffer not in runs:
                size = self.value(width * ITEMSIZE[self._table[home.buffer].dtype])
                runs[home.buffer] = f"prefetch_run({address}, {size});"
        self.snippets[snippets.PREFETCH_RUN] = None
        self.line(f"if ({self.value(PREFETCHING)}) {{ {' '.join(runs.values())} }}")

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, Store) and (held := self._held.get(Access(stmt.buffer, stmt.indices))):
            self.line(f"{held}[{self._lane}] = {self.value(stmt.value)};")
        elif isinstance(stmt, For) and stmt.axis.name != PIECES:
            self._loops.append(_Enclosing(stmt.axis, -1 if stmt.backward else 1))
            super().statement(joined(stmt, self.memory, self._plan.overlaps))
            self._loops.pop()
        else:
            super().statement(stmt)

    def row(self, row: Parallel) -> None:
        if len(row.axes) == 2:
            return self._transpose(row)
        if (call := call_on_piece(row)) and (call.op, call.dtype) in trigonometry.KINDS:
            return self._trigonometry(row, call)
        stage = Stage(row.axes, row.body, (), None, self._plan.overlaps)
        if flat := flattened(stage, self.memory):
            halves: list[str] = []
            for header, version in ((f"if ({self.value(flat[0])})", flat[1]), ("else", row)):
                with self.scope(header, scope=self._scope(row.body), into=halves):
                    self._row(version, stage.with_body(version.body))
            self.scopes[-1].lines += halves
            return None
        return self._row(row, stage)

    def _row(self, row: Parallel, stage: Stage) -> None:
        if not (row.axes and vectorises(stage)) or self._choices.vector_bits:
            return super().row(row)
        packed = packing.pack(stage, self)
        lanes = self._lanes(packed.stage if packed else stage)
        if not lanes:
            return super().row(row)
        self.snippets[snippets.ROWS] = None
        outer = dict(self.variables)
        (axis,) = row.axes
        start, stop = self.value(axis.start), self.value(axis.stop)
        halves: list[str] = []
        wanted, loop = ("BY_VECTORS", "SHORT") if packed else ("BY_LINES", "REST")
        if is_repeatable(stage):
            if not packed and self._streamed(stage, self._outputs(stage)):
                is_long = f"{stop} - {start} > {_WORTH_ALIGNING * lanes}"
                wanted = f"(BY_LINES || (BY_VECTORS && {self.value(STREAMING)} && {is_long}))"
            with self.scope(f"if ({wanted} && {stop} - {start} >= {lanes})", into=halves):
                self._overlapping_vectors(stage, lanes, packed)
            condition = f"else if ({start} < {stop})"
        else:
            start = self._whole_vectors(stage, lanes, packed, wanted)
            condition, loop = f"if ({start} < {stop})", "MASKED" if self._is_maskable(stage) else loop
        lane, name = self.fresh("l"), self.fresh("i")
        self.variables[axis.name] = name
        header = f"{loop}_ROW({'long' if lanes == 8 else 'int'}, {lane}, {stop} - {start}, {lanes})"
        with (
            self.scope(condition, into=halves),
            self.scope(header, scope=self._scope(row.body, axis.name, is_loop=True, certain=True)),
        ):
            self.line(f"{loop}_PASS long {name} = {start} + {lane};")
            self._point(row.body)
        self.scopes[-1].lines += halves
        self.variables = outer
        return None

    def _whole_vectors(self, stage: Stage, lanes: int, packed: packing.Packing | None, wanted: str) -> str:
        """As many vectors as fit. Returns the name of where the rest begins."""
        (axis,) = stage.axes
        first = self.fresh("n")
        self.variables[first] = first
        self.line(f"long {first} = {self.value(axis.start)};")
        fits = f"{first} <= {self.value(axis.stop - lanes)}"
        vectors = self._scope(stage.body, axis.name, first, is_loop=True, certain=True)
        with (
            self.scope(f"if ({wanted} && {fits})"),
            self.scope(f"for (; {fits}; {first} += {lanes})", scope=vectors),
        ):
            self._prefetch(stage, first, [], packed)
            self._vector(stage, first, lanes, packed)
        return first

    def _is_maskable(self, stage: Stage) -> bool:
        return all(
            self.is_contiguous(access, stage.axes[0].name)
            and ITEMSIZE[self.memory[access.buffer].dtype] in (4, 8)
            for access in stage.stores + stage.reads
            if any(not index.free.isdisjoint(stage.local_names) for index in access.indices or ())
        )

    def _prefetch(
        self, stage: Stage, first: str, streamed: list[Access], packed: packing.Packing | None
    ) -> None:
        there = {stage.axes[0].name: build.var(first)}
        if ahead := [self._address(access, there) for access in self._ahead(stage, streamed, packed)]:
            hints = " ".join(f"__builtin_prefetch({address});" for address in ahead)
            self.line(f"if ({self.value(PREFETCHING)}) {{ {hints} }}")

    def _lanes(self, stage: Stage) -> int | None:
        """How many points fill a cache line with the narrowest type, if that is few enough for the row."""
        (axis,) = stage.axes
        moving = [node for node in stage.nodes if not node.free.isdisjoint(stage.local_names)]
        sizes = [ITEMSIZE[node.dtype] for node in moving if node.dtype != BOOL]
        for name, indices in stage.stores + stage.reads:
            if name in self.memory and any(axis.name in index.free for index in indices or ()):
                sizes.append(ITEMSIZE[self.memory[name].dtype])
        narrowest = min(sizes, default=1)
        lanes = CACHE_LINE // min(narrowest, 8)
        length = difference(axis.stop, axis.start)
        return lanes if narrowest >= 4 and (length is None or length > 2 * lanes) else None

    def _address(self, access: Access, values: dict[str, Expr]) -> str:
        return f"&{self.element(access.buffer, list(map(substitution(values), access.indices or ())))}"

    def _overlapping_vectors(self, stage: Stage, lanes: int, packed: packing.Packing | None) -> None:
        """The last vector overlaps the one before, and in a long row so does the second, to align stores."""
        (axis,) = stage.axes
        start, last = self.value(axis.start), self.value(axis.stop - lanes)
        first, step, streams = self.fresh("n"), self.fresh("step"), self.fresh("streams")
        self.variables[first] = first
        at_start, at_first = {axis.name: axis.start}, {axis.name: build.var(first)}
        outputs = self._outputs(stage)
        streamed = self._streamed(stage, outputs)
        self.line(f"long {step} = {lanes};")
        if outputs:
            leader = (streamed or outputs)[0]
            address = f"(unsigned long){self._address(leader, at_start)}"
            excess = f"{address} % {CACHE_LINE} / {ITEMSIZE[self.memory[leader.buffer].dtype]}"
            self.line(f"if ({last} - {start} >= {_WORTH_ALIGNING * lanes}) {step} -= {excess};")
        if streamed:
            # A line that an overlapping vector also writes goes through the cache.
            self.snippets[snippets.STREAMS] = None
            self.line(f"long {streams}_from = {step} == {lanes} ? {start} : {start} + {step} + {lanes};")
            self.line(f"long {streams}_to = ({last} - {streams}_from) % {lanes} ? {last} - {lanes} : {last};")
            aligned = " && ".join(
                f"(unsigned long)({self._address(store, at_start)} + {step}) % {CACHE_LINE} == 0"
                for store in streamed
            )
            self.line(f"if (!({self.value(STREAMING)} && {aligned})) {streams}_to = {start} - 1;")
        # Up to three runs share one loop. Its step is constant, so that the compiler keeps addresses simple.
        end = self.fresh("end")
        unfinished = f"{first} != {last} + {lanes}"
        runs = (
            f"for (long {first} = {start}, {end} = {step} == {lanes} ? {last} : {start}; {unfinished}; "
            f"{first} = {end} < {last} ? {start} + {step} : {unfinished} ? {last} : {first}, {end} = {last})"
        )
        vectors = self._scope(stage.body, axis.name, first, is_loop=True, certain=True)
        with self.scope(runs, f"for (; {first} <= {end}; {first} += {lanes})", scope=vectors):
            self._prefetch(stage, first, streamed, packed)
            for store in streamed:
                self._held[store] = self.fresh("held")
                kind = self.printer.storage_type(self.memory[store.buffer].dtype)
                self.line(f"{kind} {self._held[store]}[{lanes}] __attribute__((aligned({CACHE_LINE})));")
            self._vector(stage, first, lanes, packed)
            if streamed:
                moves = [(self._address(store, at_first), self._held.pop(store)) for store in streamed]
                fast, plain = (
                    " ".join(f"{move}({target}, {held}, sizeof {held});" for target, held in moves)
                    for move in ("STREAM", "STORE")
                )
                self.line(f"if ({first} <= {streams}_to && {first} >= {streams}_from) {{ {fast} }}")
                self.line(f"else {{ {plain} }}")

    def _vector(self, stage: Stage, first: str, lanes: int, packed: packing.Packing | None) -> None:
        """The points from `first` on, in one pass."""
        (axis,) = stage.axes
        if packed:
            self.snippets[packing.DEFINITIONS] = None
            packing.write_packed(self, packed, build.var(first), lanes)
        body = (packed.stage if packed else stage).body
        lane = self._lane = packed.lane if packed else self.fresh("l")
        name = self.variables[axis.name] = self.fresh("i")
        self.variables[lane] = lane
        one = self._scope(body, axis.name, lane, is_loop=True, certain=True)
        with self.scope("#pragma omp simd", f"for (long {lane} = 0; {lane} < {lanes}; {lane}++)", scope=one):
            self.line(f"long {name} = {first} + {lane};")
            self._point(body)

    def _outputs(self, stage: Stage) -> list[Access]:
        return [store for store in stage.stores if self.is_contiguous(store, stage.axes[0].name)]

    def _streamed(self, stage: Stage, outputs: list[Access]) -> list[Access]:
        found = [s for s in outputs if s.buffer in self._plan.streamable and _always(s, stage.body)]
        is_light = PIECES not in stage.axes[0].start.free and cost(stage.nodes) <= _MOST_STREAMED_WORK * len(
            found
        )
        pays = self._choices.streaming or is_light
        return found if pays else []

    def _ahead(
        self, stage: Stage, streamed: list[Access], packed: packing.Packing | None
    ) -> Iterator[Access]:
        """For each argument, what the next row is the first to want. The hardware finds that out late."""
        if not self._loops or self._choices.prefetch is False or not self._plan.bytes:
            return
        loop = self._loops[-1]
        # Neighbours mostly lie close together, so two lanes of one gather stand for all.
        gathers = [
            Access(load.value, load.args)
            for load in (packed.values.values() if packed else ())
            if load.op == "load" and not any(i.reads_memory and loop.axis.name in i.free for i in load.args)
        ]
        leaders: dict[str, tuple[int, Access]] = {}
        for access in stage.accesses:
            along = [index for index in access.indices or () if loop.axis.name in index.free]
            outside = access.buffer in self._table and self._table[access.buffer].kind == "argument"
            regular = access in gathers or self.is_contiguous(access, stage.axes[0].name)
            if along and outside and regular and access not in streamed:
                lead = loop.step * affine(along[0]).constant
                if access.buffer not in leaders or lead > leaders[access.buffer][0]:
                    leaders[access.buffer] = lead, access
        move = substitution({loop.axis.name: loop.axis.var + loop.step})
        for name, (lead, access) in list(leaders.items())[:_MOST_PREFETCHES]:
            if (id(loop.axis), name, lead) not in self._prefetched:
                self._prefetched.add((id(loop.axis), name, lead))
                indices = tuple(map(move, access.indices or ()))
                yield Access(name, indices)
                if access in gathers:
                    later = substitution({stage.axes[0].name: stage.axes[0].var + 4})
                    yield Access(name, tuple(map(later, indices)))

    def _trigonometry(self, row: Parallel, call: Expr) -> None:
        (axis,), (target,) = row.axes, visit.buffers_written(row.body)
        self.snippets |= dict.fromkeys(trigonometry.definitions(call.op, call.dtype))
        arrays = (
            self.element(name, (build.ZERO,)) for name in (target, call.args[0].value, call.args[-1].value)
        )
        self.line(f"{call.op}_{call.dtype}_row(&{', &'.join(arrays)}, {self.value(axis.stop - axis.start)});")
        self.forget(buffers=(target,))

    def _transpose(self, copy: Parallel) -> None:
        sides = _sides(copy)
        size = ITEMSIZE[self.memory[sides[0].buffer].dtype]
        self.snippets[snippets.transpose(size)] = None
        corner = {axis.name: axis.start for axis in copy.axes}
        arguments = []
        for side, across in zip(sides, copy.axes[::-1], strict=True):
            step = self.memory[side.buffer].strides[(side.indices or ()).index(across.var)]
            arguments += [self._address(side, corner), self.value(step)]
        arguments += (self.value(axis.stop - axis.start) for axis in copy.axes)
        self.line(f"transpose_{size}({', '.join(arguments)});")
        self.forget(buffers=(sides[0].buffer,))


def _sides(copy: Parallel) -> tuple[Access, Access]:
    """The target and the source."""
    (store,) = copy.body
    assert isinstance(store, Store)
    return Access(store.buffer, store.indices), Access(store.value.value, store.value.args)


def _always(store: Access, body: Block) -> bool:
    """Whether every point makes that store, and no other to the buffer."""
    stores = [s for s in visit.statements(body) if isinstance(s, Store) and s.buffer == store.buffer]
    return all(stmt.indices == store.indices and any(stmt is top for top in body) for stmt in stores)
