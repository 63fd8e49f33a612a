"""From a specialised program to its kernels and plan. A warm start never imports this, or any pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from isotach import transforms
from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Buffer,
    BufferRef,
    Expr,
    HostCall,
    Kernel,
    Operand,
    Program,
    Stmt,
    Store,
    build,
    serial,
    visit,
)
from isotach.ir.ops import INEXACT
from isotach.ir.verify import verify
from isotach.runtime.plan import Launch, Plan, function_of, to_record, with_locations

_NOWHERE = Location("<unknown>", 0)


def _as_kernel(function: Expr) -> Program:
    value = Buffer("value", "float64", 0, order=(), dense=True)
    kernel = Kernel(function.op, (Store(value.name, (), build.cast(function, value.dtype)),))
    return transforms.outline(kernel, {value.name: value}).program


class Lowering:
    """Runs the passes. Locations in `optimised`, `kernels` and `outlined` are labels: see `origin`."""

    def __init__(
        self, program: Program, observe: Callable[[str, Program], None] | None = None, optimised: bool = False
    ) -> None:
        verify(program)
        self._locations = [stmt.loc for stmt in visit.statements(program.body)]
        # Each statement gets a copy of its location, whose identity says where the passes have put it.
        self._labels = [Location(*(location or _NOWHERE)) for location in self._locations]
        self._ordinals = {id(label): ordinal for ordinal, label in enumerate(self._labels)}
        labelled = replace(program, body=with_locations(program.body, iter(self._labels)))
        self.optimised = labelled if optimised else transforms.optimise(labelled, observe)
        self._table = self.optimised.buffer_table()
        # One item for each launch.
        self.kernels: list[Kernel] = []
        self.outlined: list[transforms.Outlined] = []
        self._launches: list[Launch] = []
        self._units: dict[str, int] = {}
        # The name and the program of each unit.
        self.units: list[tuple[str, Program]] = []
        body = tuple(map(self._cut, self.optimised.body))
        private = {stmt.buffer for stmt in visit.statements(self.kernels) if isinstance(stmt, Allocate)}
        private -= {name for outlined in self.outlined for name in outlined.buffers}
        private -= {stmt.buffer for stmt in visit.statements(body) if isinstance(stmt, Allocate)}
        buffers = tuple(buffer for buffer in self.optimised.buffers if buffer.name not in private)
        wanted = dict.fromkeys(function_of(node) for node in visit.nodes(body) if node.op in INEXACT)
        functions = {function: self._unit(function.op, _as_kernel(function)) for function in wanted}
        self.fingerprints = tuple(self._units)
        outer = replace(self.optimised, buffers=buffers, body=body)
        self._plan = Plan(outer, tuple(self._launches), self.fingerprints, functions)

    def _unit(self, name: str, program: Program) -> int:
        unit = self._units.setdefault(serial.fingerprint(program), len(self._units))
        if unit == len(self.units):
            self.units.append((name, program))
        return unit

    def _cut(self, stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Kernel):
            return visit.map_blocks(stmt, lambda body: map(self._cut, body))
        outlined = transforms.outline(stmt, self._table)
        unit = self._unit(stmt.name, outlined.program)
        operands: tuple[Operand, ...] = (*map(BufferRef, outlined.buffers), *outlined.scalars)
        writes = tuple(name for name in visit.buffers_written(stmt.body) if name in outlined.buffers)
        call = HostCall("library", len(self._launches), stmt.name, operands, writes=writes, loc=stmt.loc)
        self.kernels.append(stmt)
        self.outlined.append(outlined)
        self._launches.append(Launch(unit, outlined.failures))
        return replace(stmt, body=(call,))

    def _ordinal(self, label: Location | None) -> int:
        if label is None:
            return -1
        if id(label) in self._ordinals:
            return self._ordinals[id(label)]
        return self._labels.index(label) if label in self._labels else -1

    def origin(self, label: Location | None) -> Location | None:
        """The place in the user's source that a location from the passes stands for."""
        ordinal = self._ordinal(label)
        return self._locations[ordinal] if ordinal >= 0 else None

    def record(self) -> dict[str, Any]:
        return to_record(self._plan, self._ordinal)
