"""One launch of a GPU schedule: its parameters, each thread's place, and how a block shares out points."""

from __future__ import annotations

import math
from collections.abc import Sequence

from isotach.ir import Buffer, Expr, Parallel, Stmt, Store, build, visit
from isotach.ir.loops import Function, Instruction, pointer_to
from isotach.ir.types import BOOL, FLOATS, INDEX
from isotach.schedule.gpu.functions import Barrier, Launch, Prefetch, Schedule
from isotach.schedule.lowering.memory import Memory, strides_of
from isotach.schedule.lowering.statements import StatementLowering


class LaunchLowering(StatementLowering):
    """Its function takes a pointer for each buffer, one for the statuses, and 64-bit words.

    The words are the ticket of `backends.gpu.failures`, or 0 if no launch can have failed; the scalars; each
    buffer's offset in bytes and strides in elements; each axis's start and count of points or tiles; and the
    binary logarithm of how many threads lie along the first axis.
    """

    # A warp skips only what none of its 32 threads needs, and branches cost registers.
    worth_skipping = 150.0

    def __init__(self, plan: Schedule, launch: Launch) -> None:
        super().__init__(plan.overlaps)
        self._launch, self._claims = launch, plan.claims
        self.words = 0
        self.labels: dict[Instruction, str] = {}
        self.can_fail = visit.can_fail(launch.body)
        self._status = self.parameter(pointer_to("int32"), "status")
        # The region that a thread leaves if it fails, as others will wait for it.
        self._way_out: Instruction | None = None

    def lower(self, name: str, scalars: Sequence[Expr], buffers: Sequence[Buffer]) -> Function:
        for slot, (dtype, length) in self._launch.shared.items():
            array = self.emit("array", self.number(length), dtype=pointer_to(dtype, "shared"))
            self.memory[slot] = Memory(array, (build.ONE,))
        self._ticket = self._word()
        with self.block("if", self.effect("FOLLOWS_FAILURE", self._status, self._ticket, dtype=BOOL)):
            self.emit("return")
        for scalar in scalars:
            self._take(scalar)
        parameters = [self.parameter(pointer_to("uint8"), f"{buffer.name}_memory") for buffer in buffers]
        for buffer, memory in zip(buffers, parameters, strict=True):
            pointer = self.builtin("BYTES_AFTER", pointer_to(buffer.dtype), memory, self._word())
            self.memory[buffer.name], self.labels[pointer] = Memory(pointer, strides_of(buffer)), buffer.name
            for step in self.memory[buffer.name].strides:
                self._take(step)
        self._find_place()
        self.statements(self._launch.body)
        return self.finish(name, [*parameters, self._status])

    def _word(self) -> Instruction:
        self.words += 1
        return self.builtin("WORD", INDEX, self.number(self.words - 1))

    def _take(self, var: Expr) -> None:
        word = self._word()
        if var.op == "var":
            if var.dtype in FLOATS:
                word = self.operation("bitcast", word, dtype="float64")
            value = word if word.dtype == var.dtype else self.operation("convert", word, dtype=var.dtype)
            self.variables[var.value], self.labels[value] = value, var.value

    def _divide(self, a: Instruction, b: Instruction) -> tuple[Instruction, Instruction]:
        """The quotient and the remainder of numbers that are not negative. It is quicker unsigned."""
        unsigned = [self.operation("convert", x, dtype=f"u{x.dtype}") for x in (a, b)]
        quotient = self.operation("convert", self.operation("quotient", *unsigned), dtype=a.dtype)
        return quotient, self.operation("sub", a, self.operation("mul", quotient, b))

    def _find_place(self) -> None:
        """Blocks follow the first axis in x, and all the others in y. Those beyond the grid leave at once."""
        launch, op = self._launch, self.operation
        ranges, shift = [(self._word(), self._word()) for _ in launch.axes], self._word()
        if not ranges:
            return
        first, rest = self.builtin("BLOCK_X", INDEX), self.builtin("BLOCK_Y", INDEX)
        if launch.tile is None:
            threads = self.builtin("THREADS", INDEX) if launch.is_flexible else self.number(launch.threads)
            thread, rows = self.builtin("THREAD", INDEX), op("shift_right", threads, shift)
            row = op("shift_right", thread, shift)
            first = op("add", op("shift_left", op("sub", first, row), shift), thread)
            rest = op("add", op("mul", rest, rows), row)
        places = [first]
        for _, count in ranges[1:-1]:
            rest, place = self._divide(rest, count)
            places.append(place)
        places += [rest] * (len(ranges) > 1)
        with self.block("if", op("or", op("ge", first, ranges[0][1]), op("ge", places[-1], ranges[-1][1]))):
            self.emit("return")
        for number, (axis, (start, _), place) in enumerate(zip(launch.axes, ranges, places, strict=True)):
            step = op("mul", place, self.number(launch.tile[number])) if launch.tile else place
            self.variables[axis] = op("add", start, step)

    def fail(self, number: int) -> None:
        self.effect("REPORT", self._status, self._ticket, self.number(number + 1, "int32"))
        if self._way_out:
            self.emit("leave", self._way_out)
        else:
            self.emit("return")

    def _barrier(self) -> None:
        self.effect("BARRIER")
        self.forget(self.memory)

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, Barrier):
            self._barrier()
        elif isinstance(stmt, Prefetch):
            self.effect("PREFETCH", self.address(stmt.load.value, stmt.load.args))
        elif isinstance(stmt, Store) and stmt.buffer in self._claims and stmt.value.op == "max":
            self.effect("CLAIM", self.address(stmt.buffer, stmt.indices), self.value(stmt.value.args[1]))
        else:
            super().statement(stmt)

    def row(self, row: Parallel) -> None:
        """The block's threads share out the points. Outside tiles, barriers part them from all else."""
        if self._launch.tile is None:
            return super().row(row)
        bounds = [
            (self.value(axis.start), self.value(build.maximum(axis.stop - axis.start, 0)))
            for axis in row.axes
        ]
        if self._launch.tile:
            return self._spread(row, bounds)
        self._barrier()
        with self.block("region") as self._way_out:
            self._spread(row, bounds)
        self._way_out = None
        self._barrier()
        if visit.can_fail(row.body):
            with self.block("if", self.effect("HAS_FAILED", self._status, self._ticket, dtype=BOOL)):
                self.emit("return")
        return None

    def _spread(self, row: Parallel, bounds: Sequence[tuple[Instruction, Instruction]]) -> None:
        counts = [count for _, count in bounds]
        is_small = all(n.op == "const" for n in counts) and 0 < math.prod(n.detail for n in counts) < 1 << 30
        total = self.number(1)
        for count in counts:
            total = self.operation("mul", total, count)
        ends = self.builtin("THREAD", INDEX), total, self.number(self._launch.threads)
        with self.loop("for", *ends, writes=self.writes(row.body)) as point:
            rest = self.operation("convert", point, dtype="int32") if is_small else point
            for number, (axis, (start, count)) in enumerate(zip(row.axes, bounds, strict=True), 1):
                offset = rest
                if number < len(bounds):
                    rest, offset = self._divide(
                        rest, self.number(count.detail, "int32") if is_small else count
                    )
                self.variables[axis.name] = self.operation(
                    "add", start, self.operation("convert", offset, dtype=INDEX)
                )
            self.changing = frozenset(axis.name for axis in row.axes)
            self.statements(row.body)
