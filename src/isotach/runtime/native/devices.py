"""A plan's bytecode for a GPU. The machine binds, counts and branches; the back end allocates and launches.

The slot of a buffer's owner holds its `Resident`, and its descriptor only its shape.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotach.backends.gpu import foreign
from isotach.backends.gpu.device import DeviceArray
from isotach.backends.gpu.invariants import Invariant, find_invariants
from isotach.backends.gpu.memory import Foreign, Resident
from isotach.backends.gpu.plans import Run, Uses, visible
from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Buffer,
    BufferRef,
    Expr,
    Fetch,
    HostCall,
    If,
    Kernel,
    Require,
    Return,
    Stmt,
    build,
    visit,
)
from isotach.ir.types import COMPLEX_PART
from isotach.runtime.contract import Contract
from isotach.runtime.native.expressions import Expressions
from isotach.runtime.native.host import Parts, PythonEncoder
from isotach.runtime.native.slots import number
from isotach.runtime.native.tables import array_record
from isotach.runtime.plan import Launch, Plan, launch_of

# By identity, CuPy's arrays that have been seen, as long as they live. Only their shape can be changed.
_seen: dict[int, tuple[DeviceArray, int, array[int], foreign.Sighting]] = {}


def sight(backend: str, value: Any) -> Any:
    """An array as binder.c takes it: NumPy's own, or a tuple that starts with the address of a record."""
    seen = _seen.get(id(value))
    if seen and seen[0].shape == value.shape and seen[0].backend == backend:
        return seen[1], value, seen[0], seen
    if isinstance(value, np.ndarray):
        return value
    if not foreign.is_device_array(value) or (described := foreign.describe(value)).backend != backend:
        return None
    record = array_record(described.view, described.dtype)
    if foreign.is_cupys(value):
        forget = partial(_seen.pop, id(value))
        described = replace(described, owner=None)
        _seen[id(value)] = described, record.buffer_info()[0], record, foreign.Sighting(value, forget)
    return record.buffer_info()[0], value, described, record


def suits_the_machine(contract: Contract, plan: Plan) -> bool:
    """It would download a reduction's terms one by one, and tests conditions before it can download."""
    tests = [test for binding in contract.traced.bindings for test in binding.conditions]
    reductions = [node for node in visit.nodes(plan.program.body) if node.op == "reduce"]
    return not any(node.reads_memory for node in (*tests, *reductions))


class _Run(Run):
    kernels: Sequence[Any]

    def take_in(self, *arrays: Any) -> list[Resident]:
        return [
            Foreign(self, found[1], found[2]) if type(found) is tuple else self.adopt(found)
            for found in arrays
        ]

    def read(self, part: str, buffer: Resident | None, *indices: int) -> Any:
        """Both sides of a choice are evaluated, so a read out of bounds gives zero."""
        self.check()
        if buffer is None or not all(0 <= i < n for i, n in zip(indices, buffer.shape, strict=True)):
            return 0
        return getattr(buffer[indices], part).item()

    def result(self, buffer: Resident) -> Any:
        self.check()
        return visible(buffer)


def _start(backend: Any, kernels: Sequence[Any], uses: Uses, names: list[str], *arrays: Any) -> list[Any]:
    run = _Run(backend.open())
    run.kernels, buffers = kernels, run.take_in(*arrays)
    run.start(uses, names, buffers)
    return [*buffers, run]


def _launcher(launch: Launch, count: int, invariant: Invariant | None) -> Callable[..., None]:
    unit, fail = launch.unit, launch.fail

    def queue(run: _Run, *operands: Any) -> None:
        run.kernels[unit].queue(run, operands[:count], operands[count:], fail)

    def queue_once(run: _Run, *operands: Any) -> None:
        assert invariant
        invariant.run(run, operands[:count], operands[count:], partial(queue, run, *operands))

    return queue_once if invariant else queue


def _is_one_launch(plan: Plan) -> bool:
    """As most stencils are, beside arithmetic on sizes."""
    outer = list(visit.outer_statements(plan.program.body))
    rest = [stmt for stmt in outer if not isinstance(stmt, Kernel)]
    return (
        len(outer) == len(rest) + 1
        and all(isinstance(stmt, Assign | If | Require) for stmt in rest)
        and not any(value.reads_memory for stmt in rest for value in visit.own_exprs(stmt))
    )


def _sole_launcher(backend: Any, kernel: Any, launch: Launch, count: int) -> Callable[..., None]:
    def call(*operands: Any) -> None:
        device, sights, numbers = backend.open(), operands[:count], operands[count:]
        known = tuple([found[2] for found in sights if type(found) is tuple and found[2].start])
        if len(known) < count or not kernel.queue_alone(device, known, numbers):
            run = _Run(device)
            try:
                kernel.queue(run, run.take_in(*sights), numbers, launch.fail)
            finally:
                run.finish()

    return call


class _DeviceExpressions(Expressions):
    def __init__(self, encoder: DeviceEncoder, functions: Mapping[Expr, int], at: Location | None) -> None:
        super().__init__(encoder.assembler, functions, at)
        self._encoder = encoder

    def _load(self, node: Expr, byte: int) -> int:
        target, indices = self.emit("CONST"), [self._known[index] for index in node.args]
        self._encoder.load(target, node, "imag" if byte else "real", indices)
        return target


class DeviceEncoder(PythonEncoder):
    owns_all_memory = True

    def __init__(self, parts: Parts, backend: Any, kernels: Callable[[bool], Sequence[Any]]) -> None:
        """The kernels of `parts` are only those that the host runs, for the plan's functions."""
        super().__init__(parts, timed=False)
        self._backend, self._kernels = backend, kernels
        self._invariants = find_invariants(parts.plan.program)
        self._run = self._slots.slot("run")
        self._is_one_launch = _is_one_launch(parts.plan)
        self.epilogue = _Run.finish, self._run

    def _expressions(self, stmt: Stmt | None = None) -> Expressions:
        return _DeviceExpressions(self, self._plan.functions, stmt.loc if stmt else None)

    def prologue(self) -> None:
        if self._is_one_launch:
            return
        names = [item.buffer for item in self._contract.entry.arrays]
        start = partial(_start, self._backend, self._kernels(False), Uses(self._plan.program), names)
        owners = list(map(self._slots.owner, names))
        self._call_into(start, owners, [*owners, self._run])

    def _call_into(self, function: Any, operands: list[int], targets: list[int]) -> None:
        slots, returned = self._slots, self._slots.slot("returned")
        slots.call(function, operands, returned)
        for position, target in enumerate(targets):
            slots.emit("ITEM", target, returned, position)
        slots.emit("DROP", returned)

    def _kernel(self, stmt: Kernel, value: Expressions) -> None:
        position, buffers, scalars = launch_of(stmt)
        operands = [*map(self._slots.owner, buffers)]
        operands += [self._operand(scalar, n, value) for n, scalar in enumerate(scalars)]
        launch, count = self._plan.launches[position], len(buffers)
        if self._is_one_launch:
            queue = _sole_launcher(self._backend, self._kernels(False)[launch.unit], launch, count)
        else:
            queue = _launcher(launch, count, self._invariants.get(id(stmt.body)))
            operands.insert(0, self._run)
        self._slots.call(queue, operands, self._slots.slot("returned"))

    def load(self, target: int, node: Expr, part: str, indices: Sequence[int]) -> None:
        slots, element = self._slots, self._slots.slot("element")
        boxed = [slots.slot("index", dim) for dim in range(len(indices))]
        for slot, index in zip(boxed, indices, strict=True):
            slots.emit("BOX", slot, index, index, number("int64")[0])
        slots.call(
            lambda run, *at: run.read(part, *at), [self._run, slots.owner(node.value), *boxed], element
        )
        slots.emit("UNBOX", target, element, 0, slots.data(number(COMPLEX_PART.get(node.dtype, node.dtype))))

    def host_statement(self, stmt: Stmt, value: Expressions) -> None:
        if isinstance(stmt, Return) and isinstance(stmt.value, BufferRef):
            returned = self._slots.slot("returned")
            self._slots.call(_Run.result, [self._run, self._slots.owner(stmt.value.buffer)], returned)
            self.assembler.emit("RETURN", 0, returned)
        else:
            super().host_statement(stmt, value)

    def _allocate_array(self, stmt: Allocate, value: Expressions) -> None:
        shape = [build.op("max", size, build.ZERO) for size in stmt.shape]
        sizes = [self._operand(size, dim, value) for dim, size in enumerate(shape)]
        for dim, register in enumerate([value.emit("MOVE", value(size)) for size in shape]):
            self.assembler.emit("MOVE", self.assembler.descriptor(stmt.buffer).size(dim), register)
        buffer: Buffer = self._buffers[stmt.buffer]
        owner = self._slots.owner(stmt.buffer)
        self._slots.emit("DROP", owner)
        self._slots.call(lambda run, *shape: run.make(buffer, shape), [self._run, *sizes], owner)

    def _callee(self, stmt: HostCall) -> tuple[Callable[..., Any], list[int]]:
        function, _ = super()._callee(stmt)
        return lambda run, *values: run.call(stmt, function, values), [self._run]

    def _refetcher(self, stmt: Fetch, objects: list[str]) -> tuple[Callable[..., Any], list[int]]:
        refetch, _ = super()._refetcher(stmt, objects)
        kernels = self._kernels

        def on_device(run: _Run, *values: Any) -> tuple[tuple[Any, ...], int]:
            inputs, needs_any_strides = refetch(*values)
            if needs_any_strides:
                run.kernels = kernels(True)
            return inputs, 0

        return on_device, [self._run]

    def _fetch(self, stmt: Fetch, value: Expressions) -> None:
        super()._fetch(stmt, value)
        arrays = self._contract.traced.bindings[stmt.binding].arrays
        if owners := [self._slots.owner(item.buffer) for item in arrays]:
            self._call_into(_Run.take_in, [self._run, *owners], owners)
