"""Runs a program's outer statements in Python.

As it stands, `Interpreter` is the NumPy reference backend. Subclasses change how kernels run, where buffers
live and how the host is called.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from isotach.analysis.liveness import Liveness
from isotach.backends import reference
from isotach.backends.reference.evaluate import Inexact
from isotach.errors import InternalError, Location
from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Break,
    Buffer,
    BufferRef,
    Continue,
    Expr,
    Fetch,
    For,
    HostCall,
    If,
    Kernel,
    ObjectRef,
    Operand,
    Program,
    Rebind,
    Require,
    Return,
    Stmt,
    While,
)


@dataclass
class Frame:
    """What one call holds, by name. Variables may come as any numbers; the run makes them NumPy scalars."""

    buffers: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    # What `HostCall.function` counts.
    functions: Sequence[Callable[..., Any]] = ()
    # Puts what a `Fetch` names into the frame.
    fetch: Callable[[Fetch, Frame], None] | None = None
    # What the loop at each location runs every 50 ms, and the tick at which it last did.
    polls: Mapping[Any, Callable[[], Block]] = field(default_factory=dict)
    polled: dict[Location | None, int] = field(default_factory=dict)
    started: int = field(default_factory=lambda: _tick())


def _tick() -> int:
    return time.monotonic_ns() // 50_000_000


class Interpreter:
    """Runs one program, any number of times and from any number of threads."""

    def __init__(self, program: Program, inexact: Inexact | None = None) -> None:
        self._inexact = inexact
        self.program = program
        self.table = program.buffer_table()
        # By the id of a kernel's body.
        self._kernels: dict[int, Liveness] = {}

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness.of_temporaries(self.program.body, self.table)

    def run(self, frame: Frame) -> Any:
        """Run the program, and give what it returns: a Python number, an array, an object or None."""
        _convert(self.program.scalars, frame)
        jump = self._block(self.program.body, frame)
        if isinstance(jump, Return) and jump.value is not None:
            return self.operands((jump.value,), jump, frame)[0]
        return None

    def run_kernel(self, kernel: Kernel, frame: Frame) -> None:
        if id(kernel.body) not in self._kernels:
            self._kernels[id(kernel.body)] = Liveness.of_temporaries(kernel.body, self.table)
        reference.run_kernel(
            kernel, self.table, frame.buffers, frame.variables, self._kernels[id(kernel.body)]
        )

    def allocate(self, buffer: Buffer, shape: tuple[int, ...]) -> Any:
        """Memory for a buffer, as any object with a `shape`."""
        return reference.allocate(buffer, shape)

    def read(self, array: Any, subscript: tuple[Any, ...]) -> Any:
        """`array[subscript]` as NumPy gives it. Outside reductions the subscript holds only integers."""
        return array[subscript]

    def call(self, stmt: HostCall, frame: Frame) -> Any:
        """Call a host function, and give what it returns."""
        return frame.functions[stmt.function](*self.operands(stmt.args, stmt, frame))

    def fetch(self, stmt: Fetch, frame: Frame) -> None:
        if frame.fetch is None:
            raise InternalError("the program fetches its inputs again, but the frame has no way to")
        frame.fetch(stmt, frame)

    def evaluate(self, roots: tuple[Expr, ...], stmt: Stmt, frame: Frame) -> list[Any]:
        """The values of expressions that belong to `stmt`, as NumPy scalars."""
        return reference.evaluate(roots, frame.buffers, frame.variables, stmt.loc, self.read, self._inexact)

    def operands(self, operands: Iterable[Operand], stmt: Stmt, frame: Frame) -> list[Any]:
        """Operands as Python sees them."""

        def value(operand: Operand) -> Any:
            if isinstance(operand, BufferRef):
                return frame.buffers[operand.buffer]
            if isinstance(operand, ObjectRef):
                return frame.objects[operand.object]
            return self.evaluate((operand,), stmt, frame)[0].item()

        return list(map(value, operands))

    def execute(self, stmt: Stmt, frame: Frame) -> Stmt | None:
        """Run an outer statement. Gives the `Break`, `Continue` or `Return` that leaves it, if one does."""
        match stmt:
            case Kernel():
                self.run_kernel(stmt, frame)
            case Assign():
                frame.variables[stmt.name] = self.evaluate((stmt.value,), stmt, frame)[0]
            case Require():
                if not self._holds(stmt, frame):
                    raise reference.failure(stmt.error, stmt.message, stmt.loc)
            case Allocate():
                shape = tuple(max(int(size), 0) for size in self.evaluate(stmt.shape, stmt, frame))
                frame.buffers[stmt.buffer] = self.allocate(self.table[stmt.buffer], shape)
            case If():
                return self._block(stmt.then if self._holds(stmt, frame) else stmt.orelse, frame)
            case While() | For():
                return self._loop(stmt, frame)
            case Break() | Continue() | Return():
                return stmt
            case Rebind():
                _rebind(stmt, frame)
            case HostCall():
                _bind_results(stmt, self.call(stmt, frame), frame)
            case Fetch():
                self.fetch(stmt, frame)
                _convert(stmt.scalars, frame)
            case _:
                raise InternalError(f"{type(stmt).__name__} cannot stand outside a kernel")
        return None

    def _block(self, block: Block, frame: Frame) -> Stmt | None:
        for stmt, dead in self.liveness.statements(block):
            jump = self.execute(stmt, frame)
            if jump is not None:
                return jump
            for name in dead:
                frame.buffers.pop(name, None)
        return None

    def _holds(self, stmt: If | While | Require, frame: Frame) -> bool:
        return bool(self.evaluate((stmt.condition,), stmt, frame)[0])

    def _loop(self, stmt: While | For, frame: Frame) -> Stmt | None:
        for _ in self._iterations(stmt, frame):
            jump = self._block(stmt.body, frame)
            if isinstance(jump, Return):
                return jump
            if isinstance(jump, Break):
                break
            if stmt.loc in frame.polls and frame.polled.get(stmt.loc, frame.started) != (tick := _tick()):
                frame.polled[stmt.loc] = tick
                for inner in frame.polls[stmt.loc]():
                    self.execute(inner, frame)
        return None

    def _iterations(self, stmt: While | For, frame: Frame) -> Iterable[None]:
        if isinstance(stmt, While):
            while self._holds(stmt, frame):
                yield
            return
        positions = range(*self.evaluate((stmt.axis.start, stmt.axis.stop), stmt, frame))
        for position in reversed(positions) if stmt.backward else positions:
            frame.variables[stmt.axis.name] = np.int64(position)
            yield


def _number(value: Any, variable: Expr) -> Any:
    with np.errstate(all="ignore"):
        return np.dtype(variable.dtype).type(value)


def _convert(variables: Iterable[Expr], frame: Frame) -> None:
    for variable in variables:
        frame.variables[variable.value] = _number(frame.variables[variable.value], variable)


def _rebind(stmt: Rebind, frame: Frame) -> None:
    # A name may have no memory yet, as when a loop's first iteration swaps a buffer with its successor.
    arrays = [frame.buffers.pop(name, None) for name in stmt.sources]
    frame.buffers.update(
        {n: array for n, array in zip(stmt.targets, arrays, strict=True) if array is not None}
    )


def _bind_results(stmt: HostCall, returned: Any, frame: Frame) -> None:
    if not stmt.results:
        return
    values = (returned,) if len(stmt.results) == 1 else returned
    for result, value in zip(stmt.results, values, strict=True):
        if isinstance(result, ObjectRef):
            frame.objects[result.object] = value
        else:
            frame.variables[result.value] = _number(value, result)
