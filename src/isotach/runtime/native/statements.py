"""A plan as bytecode for the core. What involves the host is left to a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from isotach.analysis.liveness import Liveness
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    For,
    HostCall,
    If,
    Kernel,
    Rebind,
    Require,
    Stmt,
    While,
    build,
    visit,
)
from isotach.ir.groups import rebound_together
from isotach.ir.types import ITEMSIZE
from isotach.runtime.contract import exposed_buffers
from isotach.runtime.native import team
from isotach.runtime.native.assembler import DATA, Assembler
from isotach.runtime.native.expressions import Expressions
from isotach.runtime.plan import Plan, launch_of, raise_failure

# What RETURN gives the host at the end of a plan.
NO_RESULT = -1


def order_of(buffer: Buffer) -> tuple[int, ...]:
    return buffer.order or tuple(range(buffer.rank))


def _require_failed(stmt: Require, _: int) -> None:
    raise_failure(stmt.error, stmt.message, stmt.loc)


def _pooled_buffers(plan: Plan, buffers: Mapping[str, Buffer]) -> dict[str, None]:
    """The temporaries that the host never sees, under any name. It owns the memory of all others."""
    outer = list(visit.outer_statements(plan.program.body))
    seen = {name for name, buffer in buffers.items() if buffer.kind != "temporary"}
    seen.update(exposed_buffers(outer))
    seen = seen.union(*(group for group in rebound_together(outer) if not seen.isdisjoint(group)))
    return dict.fromkeys(buffer.name for buffer in plan.program.buffers if buffer.name not in seen)


class _Loop(NamedTuple):
    breaks: list[int]
    continues: list[int]


class Encoder(ABC):
    # Whether the host has a pool of its own, from which it allocates even the temporaries that it never sees.
    owns_all_memory = False

    def __init__(self, plan: Plan, buffers: Mapping[str, Buffer], timed: bool = False) -> None:
        self.assembler = Assembler(buffers)
        # The statement that each clock of timed bytecode measures.
        self.clocked: list[Kernel | HostCall] = []
        self._plan, self._timed = plan, timed
        self._pooled = {} if self.owns_all_memory else _pooled_buffers(plan, buffers)
        made = [buffer.name for buffer in plan.program.buffers if buffer.kind != "argument"]
        # The host's arrays stay to the end of a loop, so that its next iteration can use them again.
        reused = {name for name in made if not (name in self._pooled or self.owns_all_memory)}
        self._liveness = Liveness(plan.program.body, made, reused=reused, sizes_count=False)
        self._loops: list[_Loop] = []

    def encode(self, conditions: Sequence[Expr]) -> tuple[int, int, int]:
        """Fill the assembler. Gives the last three fields of machine.c's `Bytecode`."""
        assembler, value = self.assembler, self._expressions()
        for condition in conditions:
            assembler.emit("MISS_UNLESS", 0, value(condition))
        body = assembler.here
        self.prologue()
        if any(map(team.oversubscribes, visit.outer_statements(self._plan.program.body))):
            assembler.emit("NOTE_BLAS")
        self._block(self._plan.program.body)
        assembler.emit("RETURN", 0, NO_RESULT)
        pooled = [assembler.descriptor(name).start for name in self._pooled]
        return body, assembler.table(pooled), len(pooled)

    def prologue(self) -> None:  # noqa: B027
        """Encode what comes first once the conditions hold."""

    @abstractmethod
    def host_statement(self, stmt: Stmt, value: Expressions) -> None:
        """Encode a HostCall, Fetch or Return, the Allocate of a host's buffer, or its part in a Rebind."""

    @abstractmethod
    def host_release(self, name: str) -> None:
        """Encode that a buffer of the host's is needed no longer."""

    def poll(self, loop: For | While) -> Block:
        """What the loop runs between two iterations, once the host has been asked for signals."""
        return ()

    def around_call(self, stmt: HostCall, encode_call: Callable[[], object]) -> None:
        """Put what the team and the clock need around the instructions of a host call."""
        self.assembler.emit("REST" if team.is_numpy(stmt) else "DISMISS")
        self._tick()
        encode_call()
        self._tock(stmt)
        if team.oversubscribes(stmt):
            self.assembler.emit("NOTE_BLAS")

    def _expressions(self, stmt: Stmt | None = None) -> Expressions:
        return Expressions(self.assembler, self._plan.functions, stmt.loc if stmt else None)

    def _block(self, block: Block) -> None:
        for stmt, dead in self._liveness.statements(block):
            self._statement(stmt, self._expressions(stmt))
            for name in dead:
                self._release(name)

    def _statement(self, stmt: Stmt, value: Expressions) -> None:
        assembler = self.assembler
        match stmt:
            case Kernel():
                self._kernel(stmt, value)
            case Assign():
                assembler.emit("MOVE", assembler.variable(stmt.name), value(stmt.value))
            case Require():
                assembler.fail_if(value(build.op("not", stmt.condition)), partial(_require_failed, stmt))
            case Allocate() if stmt.buffer in self._pooled:
                self._allocate(stmt, value)
            case If():
                self._branch(stmt, value)
            case While():
                top = assembler.here
                self._loop(top, value(stmt.condition), stmt, lambda: None)
            case For():
                self._for(stmt, value)
            case Break():
                self._loops[-1].breaks.append(assembler.emit("JUMP"))
            case Continue():
                self._loops[-1].continues.append(assembler.emit("JUMP"))
            case Rebind():
                self._rebind(stmt, value)
            case _:
                self.host_statement(stmt, value)

    def _tick(self) -> None:
        if self._timed:
            self.assembler.emit("TICK")

    def _tock(self, stmt: Kernel | HostCall) -> None:
        if self._timed:
            self.assembler.emit("TOCK", 0, len(self.clocked))
            self.clocked.append(stmt)

    def _kernel(self, stmt: Kernel, value: Expressions) -> None:
        assembler = self.assembler
        position, buffers, scalars = launch_of(stmt)
        launch = self._plan.launches[position]
        arguments = [register for name in buffers for register in assembler.descriptor(name).arguments]
        arguments += map(value, scalars)
        self._tick()
        status = value.emit("KERNEL", launch.unit, len(arguments), assembler.table(arguments))
        self._tock(stmt)
        assembler.fail_if(status, launch.fail, len(launch.failures))

    def _allocate(self, stmt: Allocate, value: Expressions) -> None:
        assembler = self.assembler
        buffer, descriptor = assembler.buffers[stmt.buffer], assembler.descriptor(stmt.buffer)
        for dim, register in enumerate([value(build.op("max", size, build.ZERO)) for size in stmt.shape]):
            assembler.emit("MOVE", descriptor.size(dim), register)
        order = assembler.table(order_of(buffer))
        assembler.emit("TAKE", descriptor.start, buffer.rank, ITEMSIZE[buffer.dtype], order)

    def _release(self, name: str) -> None:
        start = self.assembler.descriptor(name).start
        if name in self._pooled:
            self.assembler.emit("GIVE", start)
        else:
            self.assembler.emit("CONST", start + DATA, 0)
            self.host_release(name)

    def _branch(self, stmt: If, value: Expressions) -> None:
        assembler = self.assembler
        otherwise = assembler.emit("JUMP_UNLESS", 0, value(stmt.condition))
        self._block(stmt.then)
        over = [assembler.emit("JUMP")] if stmt.orelse else []
        assembler.land([otherwise])
        self._block(stmt.orelse)
        assembler.land(over)

    def _loop(self, top: int, condition: int, stmt: For | While, advance: Callable[[], object]) -> None:
        assembler = self.assembler
        loop = _Loop([assembler.emit("JUMP_UNLESS", 0, condition)], [])
        self._loops.append(loop)
        self._block(stmt.body)
        self._loops.pop()
        assembler.land(loop.continues)
        advance()
        assembler.emit("POLL", top, assembler.registers())
        for inner in self.poll(stmt):
            self._statement(inner, self._expressions(inner))
        assembler.emit("JUMP", top)
        assembler.land(loop.breaks)

    def _for(self, stmt: For, value: Expressions) -> None:
        assembler = self.assembler
        position, limit, one = (
            assembler.variable(stmt.axis.name),
            assembler.registers(),
            assembler.registers(),
        )
        start, stop = value(stmt.axis.start), value(stmt.axis.stop)
        assembler.emit("CONST", one, 1)
        assembler.emit("MOVE", limit, start if stmt.backward else stop)
        assembler.emit("MOVE", position, stop if stmt.backward else start)
        top = assembler.here
        if stmt.backward:
            more = value.emit("I_LT", limit, position)
            assembler.emit("I_SUB", position, position, one)
            self._loop(top, more, stmt, lambda: None)
        else:
            more = value.emit("I_LT", position, limit)
            self._loop(top, more, stmt, lambda: assembler.emit("I_ADD", position, position, one))

    def _rebind(self, stmt: Rebind, value: Expressions) -> None:
        sources, targets = (
            [register for name in names for register in self.assembler.descriptor(name).registers]
            for names in (stmt.sources, stmt.targets)
        )
        for target, held in zip(targets, [value.emit("MOVE", source) for source in sources], strict=True):
            self.assembler.emit("MOVE", target, held)
        if any(name not in self._pooled for name in stmt.targets):
            self.host_statement(stmt, value)
