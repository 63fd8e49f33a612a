"""One kernel for the CPU: its arguments, its scratch, and one thread's share of its work."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from isotach.ir import Expr, For, Parallel, Program, While, build, visit
from isotach.ir.loops import Function, Instruction, pointer_to
from isotach.ir.types import BOOL, FLOATS, INDEX
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import Schedule, schedule
from isotach.schedule.lowering.flattening import joined
from isotach.schedule.lowering.memory import Memory, strides_of
from isotach.schedule.lowering.rows import PREFETCHING, STREAMING, RowLowering
from isotach.schedule.scratch import Dimension, shared_memory, strides, written_once
from isotach.schedule.tiles import PHASE, THREAD, THREADS

# A kernel that moves this many bytes has pushed its first results out of cache before anything reads them.
_WORTH_STREAMING = 64e6
# One that outgrows the second cache gains too, since a model's other kernels have pushed its inputs out.
_WORTH_PREFETCHING = 1e6
# A `while` looks for Ctrl-C after so many iterations, or so many if it holds loops.
_POLL_EVERY, _POLL_NEST_EVERY = 1024, 8
_BYTES = pointer_to("uint8")


class LoweredKernel(NamedTuple):
    # Of a `Worker`: its share, and the amount of the whole work unless one thread must do it.
    work: Function
    estimate: Function | None
    phases: int
    # Where the arguments have the `Signals`, if the kernel polls them.
    signals_slot: int | None
    # The parameter of the kernel's program that each of some values stands for.
    labels: dict[Instruction, str]


def lower(program: Program, choices: Choices) -> LoweredKernel:
    """Schedule and lower an outlined kernel."""
    plan = schedule(program, choices)
    share = _KernelLowering(program, plan, choices)
    estimate = None
    if plan.work is not None and choices.threaded is not False:
        entry = _KernelLowering(program, plan, choices)
        work = entry.value(build.const(math.inf, "float64") if choices.threaded else plan.work)
        estimate = entry.finish("estimate", [entry.worker], work)
        share.labels |= entry.labels
    return LoweredKernel(share.work(), estimate, plan.phases, share.signals_slot, share.labels)


class _KernelLowering(RowLowering):
    def __init__(self, program: Program, plan: Schedule, choices: Choices) -> None:
        super().__init__(program.buffer_table(), plan, choices)
        self.worker = self.parameter("Worker", "worker")
        self.labels: dict[Instruction, str] = {}
        slot = 0
        for buffer in program.buffers:
            if buffer.kind == "argument":
                pointer = self.builtin("ADDRESS", pointer_to(buffer.dtype), self.worker, self.number(slot))
                self.memory[buffer.name], self.labels[pointer] = (
                    Memory(pointer, strides_of(buffer)),
                    buffer.name,
                )
                for dim, step in enumerate(self.memory[buffer.name].strides):
                    self._take(step, slot + 1 + dim)
                slot += 1 + buffer.rank
        for number, scalar in enumerate(program.scalars):
            self._take(scalar, slot + number)
        polls = any(isinstance(stmt, While) for stmt in visit.statements(program.body))
        self.signals_slot = slot + len(program.scalars) if polls else None

    def _take(self, var: Expr, slot: int) -> None:
        if var.op == "var":
            value = self.builtin(
                "REAL" if var.dtype in FLOATS else "WHOLE", var.dtype, self.worker, self.number(slot)
            )
            self.variables[var.value], self.labels[value] = value, var.value

    def work(self) -> Function:
        plan, choices = self._plan, self._choices
        for var in (THREAD, THREADS, PHASE):
            self.variables[var.value] = self.builtin(var.value[1:].upper(), INDEX, self.worker)
        self.statements(plan.before)
        self._take_scratch()
        for var, least in (
            (STREAMING, 0.0 if choices.streaming else _WORTH_STREAMING),
            (PREFETCHING, 0.0 if choices.prefetch else _WORTH_PREFETCHING),
        ):
            if plan.bytes:
                self.variables[var.value] = self.value(
                    build.op("ge", plan.bytes, build.const(least, "float64"))
                )
        self.statements(tuple(joined(plan.body, self.memory, self.overlaps)))
        if plan.streamable:
            self.effect("END_STREAMS", self.value(STREAMING))
        return self.finish("work", [self.worker], self.number(0))

    def _take_scratch(self) -> None:
        """Each thread has an arena. That of the first also holds what all share."""
        plan = self._plan
        if not plan.scratch:
            return
        guests = shared_memory(plan.body, plan.scratch, plan.short_lived)
        sizes, places = [build.ZERO, build.ZERO], []
        for scratch in plan.scratch:
            if scratch.buffer.name not in guests:
                is_common, (found, size) = any(d.shared for d in scratch.dimensions), strides(scratch)
                places.append((scratch, is_common, self.value(sizes[is_common]), tuple(found)))
                sizes[is_common] += size
        take = "take_scratch" if sizes[1] is build.ZERO else "take_common_scratch"
        arena = self.effect(
            take, self.worker, *map(self.value, sizes[: 1 + (sizes[1] is not build.ZERO)]), dtype=_BYTES
        )
        with self.block("if", self.builtin("IS_NULL", BOOL, arena)):
            self.emit("return", self.number(-1))
        for scratch, is_common, start, steps in places:
            (buffer, dimensions), has_slack = scratch, not (is_common or scratch.is_packed)
            home = self.builtin("COMMON_SCRATCH", _BYTES, self.worker) if is_common else arena
            pointer = self.builtin("BYTES_AFTER", pointer_to(buffer.dtype), home, start)
            self.memory[buffer.name] = Memory(pointer, steps, partial(_localise, dimensions), has_slack)
            self.labels[pointer] = buffer.name
        self.memory |= {guest: self.memory[host] for guest, host in guests.items()}
        packed = {scratch.buffer.name for scratch in plan.scratch if scratch.is_packed}
        for name in written_once(plan.body, plan.short_lived):
            self.memory[name] = self.memory[name]._replace(has_room=name not in packed)

    def poll(self, loop: While) -> Callable[[], None] | None:
        if self.signals_slot is None:
            return None
        is_nest = any(isinstance(stmt, While | For | Parallel) for stmt in visit.statements(loop.body))
        is_nest |= any(node.op == "reduce" for node in visit.nodes((loop,)))
        period = self.number(_POLL_NEST_EVERY if is_nest else _POLL_EVERY)
        left = self.variable(period, False)

        def poll() -> None:
            self.set(left, rest := self.operation("sub", self.get(left), self.number(1)))
            with self.block("if", self.operation("eq", rest, self.number(0)), detail="seldom"):
                self.set(left, period)
                with self.block("if", self.effect("is_interrupted", self.worker, dtype=BOOL)):
                    self.emit("return", self.number(-2))

        return poll


def _localise(dimensions: Sequence[Dimension], indices: Sequence[Expr]) -> list[Expr]:
    return list(map(Dimension.place, dimensions, indices))
