"""From a specialised program to its kernels and plan. A warm start never imports this, or any pass."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from isotach import cache, transforms
from isotach.errors import Location
from isotach.ir import (
    Block,
    Buffer,
    BufferRef,
    Call,
    Expr,
    HostCall,
    Kernel,
    Operand,
    Program,
    Rewriter,
    Stmt,
    Store,
    build,
    serial,
    visit,
)
from isotach.ir.ops import INEXACT
from isotach.ir.verify import verify
from isotach.runtime.plan import FORMAT, Launch, Plan, from_record, function_of, to_record, with_locations
from isotach.transforms.device_scalars import device_variables, keep_on_device
from isotach.transforms.functions import adopt, outline_functions

_NOWHERE = Location("<unknown>", 0)


def as_kernel(function: Expr) -> Program:
    value = Buffer("value", "float64", 0, order=(), dense=True)
    kernel = Kernel(function.op, (Store(value.name, (), build.cast(function, value.dtype)),))
    return transforms.outline(kernel, {value.name: value}).program


class Lowering:
    """Runs the passes when asked, and takes the plans of functions from the cache if it can.

    Locations in `optimised`, `kernels` and `outlined` are labels: see `origin`.
    """

    def __init__(
        self,
        program: Program,
        observe: Callable[[str, Program], None] | None = None,
        optimised: bool = False,
        is_function: bool = False,
        on_device: bool = False,
    ) -> None:
        self._locations = [stmt.loc for stmt in visit.statements(program.body)]
        # Each statement gets a copy of its location, whose identity says where the passes have put it.
        self._labels = [Location(*(location or _NOWHERE)) for location in self._locations]
        self._ordinals = {id(label): ordinal for ordinal, label in enumerate(self._labels)}
        self._program = replace(program, body=with_locations(program.body, iter(self._labels)))
        # A function would take such numbers from the host.
        self._keeps_numbers = on_device and bool(device_variables(self._program))
        if not (optimised or is_function or self._keeps_numbers):
            self._program = outline_functions(self._program)
        verify(self._program)
        if optimised or observe:
            self.optimised = self._program if optimised else self._optimise(observe)

    @cached_property
    def optimised(self) -> Program:
        return self._optimise(None)

    def _optimise(self, observe: Callable[[str, Program], None] | None) -> Program:
        program = transforms.optimise(self._program, observe)
        # A pass that lost an allocation would otherwise corrupt memory.
        verify(program)
        return keep_on_device(program) if self._keeps_numbers else program

    @cached_property
    def _whole(self) -> _Planner:
        return _Planner(self.optimised)

    @cached_property
    def _planned(self) -> _Planner:
        has_calls = any(isinstance(stmt, Call) for stmt in visit.outer_statements(self._program.body))
        if has_calls and "optimised" not in vars(self):
            return _Planner(transforms.optimise(self._program, keeps_calls=True))
        return self._whole

    @property
    def kernels(self) -> list[Kernel]:
        """One for each launch."""
        return self._whole.kernels

    @property
    def outlined(self) -> list[transforms.Outlined]:
        return self._whole.outlined

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """One for each unit."""
        return self._planned.plan.units

    def unit(self, number: int) -> tuple[str, Program]:
        """Its name and its program."""
        name, program = self._planned.units[number]
        return name, program()

    def labels(self) -> list[dict[str, str]]:
        """For each unit, what the user calls those parameters that its first launch takes from the user."""
        found: dict[int, dict[str, str]] = {}
        for launch, cut in zip(self._whole.plan.launches, self.outlined, strict=True):
            names = dict(zip((buffer.name for buffer in cut.program.buffers), cut.buffers, strict=False))
            for own, given in zip(cut.program.scalars, cut.scalars, strict=True):
                names[own.value] = "{}_size{}".format(*given.value) if given.op == "size" else given.value
            found.setdefault(launch.unit, {own: name for own, name in names.items() if name[0] != "%"})
        return [found.get(unit, {}) for unit in range(len(self._whole.units))]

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

    def record(self, names: dict[str, str] | None = None) -> dict[str, Any]:
        plan = self._planned.plan
        return to_record(_renamed(plan, names) if names else plan, self._ordinal)


def _renamed(plan: Plan, names: dict[str, str]) -> Plan:
    """With other names for buffers and for variables that it does not assign."""
    rename = Rewriter(lambda n: build.var(names.get(n.value, n.value), n.dtype) if n.op == "var" else n)
    body = tuple(visit.map_exprs(stmt, rename) for stmt in visit.rename_buffers(plan.program.body, names))
    own = (buffer for buffer in plan.program.buffers if buffer.kind == "temporary")
    buffers = tuple(replace(buffer, name=names.get(buffer.name, buffer.name)) for buffer in own)
    return plan._replace(program=replace(plan.program, buffers=buffers, body=body))


class _Callee:
    def __init__(self, function: Program) -> None:
        self._function = function
        digest, names = serial.signature(function)
        kernels = [stmt.name for stmt in function.body if isinstance(stmt, Kernel)]
        parts = {"format": str(FORMAT), "ir": digest, "names": json.dumps(kernels)}
        key, numbered = (
            cache.Key("function", parts | {"isotach": cache.source_digest()}),
            [f"%{n}" for n in range(len(names))],
        )
        record = cache.get_json(key)
        if record is None:
            record = self._lowering.record(dict(zip(names, numbered, strict=True)))
            cache.put_json(key, record, function.name)
        self.plan = _renamed(from_record(record, function), dict(zip(numbered, names, strict=True)))

    @cached_property
    def _lowering(self) -> Lowering:
        return Lowering(self._function, is_function=True)

    def unit(self, number: int) -> Program:
        return self._lowering.unit(number)[1]


class _Planner:
    """Replaces each kernel of an optimised program by a launch, and each call by the plan of its function."""

    def __init__(self, program: Program) -> None:
        self._table = program.buffer_table()
        self.kernels: list[Kernel] = []
        self.outlined: list[transforms.Outlined] = []
        # The name of each unit, and what gives its program.
        self.units: list[tuple[str, Callable[[], Program]]] = []
        self._numbers: dict[str, int] = {}
        self._launches: list[Launch] = []
        self._calls = 0
        body = self._block(program.body)
        inside = list(visit.statements(body))
        named = {name for stmt in inside for name in visit.buffers_named(stmt)}
        buffers = tuple(b for b in self._table.values() if b.kind != "temporary" or b.name in named)
        wanted = dict.fromkeys(function_of(node) for node in visit.nodes(body) if node.op in INEXACT)
        functions = {function: self._own_unit(function.op, as_kernel(function)) for function in wanted}
        outer = replace(program, buffers=buffers, body=body)
        self.plan = Plan(outer, tuple(self._launches), tuple(self._numbers), functions)

    def _unit(self, name: str, fingerprint: str, program: Callable[[], Program]) -> int:
        unit = self._numbers.setdefault(fingerprint, len(self._numbers))
        if unit == len(self.units):
            self.units.append((name, program))
        return unit

    def _own_unit(self, name: str, program: Program) -> int:
        return self._unit(name, serial.fingerprint(program), lambda: program)

    def _block(self, block: Block) -> Block:
        planned: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Call):
                planned += self._call(stmt)
            else:
                planned.append(
                    self._launch(stmt) if isinstance(stmt, Kernel) else visit.map_blocks(stmt, self._block)
                )
        return tuple(planned)

    def _launch(self, kernel: Kernel) -> Kernel:
        outlined = transforms.outline(kernel, self._table)
        operands: tuple[Operand, ...] = (*map(BufferRef, outlined.buffers), *outlined.scalars)
        writes = tuple(name for name in visit.buffers_written(kernel.body) if name in outlined.buffers)
        call = HostCall("library", len(self._launches), kernel.name, operands, writes=writes, loc=kernel.loc)
        self.kernels.append(kernel)
        self.outlined.append(outlined)
        self._launches.append(Launch(self._own_unit(kernel.name, outlined.program), outlined.failures))
        return replace(kernel, body=(call,))

    def _call(self, call: Call) -> Block:
        callee = _Callee(call.function)
        self._calls += 1

        def renumbered(stmt: Stmt) -> Stmt:
            if not isinstance(stmt, HostCall):
                return visit.map_blocks(stmt, lambda block: map(renumbered, block))
            unit, failures = callee.plan.launches[stmt.function]
            self._launches.append(
                Launch(self._unit(stmt.name, callee.plan.units[unit], partial(callee.unit, unit)), failures)
            )
            return replace(stmt, function=len(self._launches) - 1)

        return tuple(map(renumbered, adopt(callee.plan.program, self._calls, self._table)))
