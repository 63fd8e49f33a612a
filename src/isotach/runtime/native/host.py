"""Python's side of a plan's bytecode: bindings, host calls, and the arrays that NumPy owns."""

from __future__ import annotations

import math
import sys
from array import array
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotach.errors import InternalError
from isotach.ir import (
    Allocate,
    Block,
    Buffer,
    BufferRef,
    Expr,
    Fetch,
    For,
    HostCall,
    ObjectRef,
    Operand,
    Program,
    Rebind,
    Return,
    Stmt,
    While,
    build,
)
from isotach.ir.types import COMPLEX_PART, ITEMSIZE
from isotach.runtime.binder import Finder, Inputs
from isotach.runtime.binding import Binding
from isotach.runtime.contract import Contract
from isotach.runtime.native.assembler import kind, words
from isotach.runtime.native.expressions import Expressions
from isotach.runtime.native.slots import Slots, number
from isotach.runtime.native.statements import NO_RESULT, Encoder, order_of
from isotach.runtime.native.tables import ArrayRow, BindingTable, count_steps, shift
from isotach.runtime.plan import Plan
from isotach.runtime.specialise import Expected, Signature

_WORTH_RECYCLING = 1 << 14


class Parts(NamedTuple):
    """What the C runtime needs of a variant."""

    contract: Contract
    signature: Signature
    later: Mapping[str, Expected]
    program: Program
    plan: Plan
    # The kernels, those for any strides if asked; and whether the arrays of a Fetch need the latter.
    kernels: Callable[[bool], Sequence[Any]]
    needs_any_strides: Callable[[Inputs], bool]
    # Turns an array that need not be NumPy's into what binder.c's `array_of` takes.
    viewer: Callable[[Any], Any] | None = None


def given(parts: Parts, number: int, inputs: Inputs) -> tuple[Any, ...]:
    binding = parts.contract.traced.bindings[number]
    arrays = (inputs.arrays[item.buffer] for item in binding.arrays)
    return (
        *(map(parts.viewer, arrays) if parts.viewer else arrays),
        *(inputs.scalars[scalar.var.value] for scalar in binding.scalars),
        *(inputs.objects[item.name] for item in binding.objects),
    )


def _addresses(kernels: Sequence[Any]) -> array[int]:
    return words(kernel.address if kernel else 0 for kernel in kernels)


class _Refetch:
    """Runs a later binding in Python, after the C binder has said no."""

    def __init__(self, parts: Parts, number: int, objects: list[str]) -> None:
        self._parts, self._number, self._objects = parts, number, objects
        self._tables: dict[bool, Any] = {}

    def __call__(self, *values: Any) -> tuple[tuple[Any, ...], int]:
        contract = self._parts.contract
        positional, keywords = contract.form
        named = iter(values[positional:])
        kwargs, objects = ({name: next(named) for name in names} for names in (keywords, self._objects))
        inputs = contract.fetch(self._number, Finder(values[:positional], kwargs, objects))
        kernels = 0
        if self._parts.needs_any_strides(inputs):
            table = self._tables.setdefault(True, _addresses(self._parts.kernels(True)))
            kernels = table.buffer_info()[0]
        return given(self._parts, self._number, inputs), kernels


def _unmet(contract: Contract, condition: Expr, _: int) -> None:
    raise contract.changed_in_mid_call(ValueError, contract.unmet(condition))


def _maker(buffer: Buffer) -> Callable[..., Any]:
    """What makes an array for the buffer from its lengths."""
    order, dtype = order_of(buffer), np.dtype(buffer.dtype)
    if order == tuple(range(buffer.rank)):
        return lambda *shape: np.empty(shape, dtype)
    if order[::-1] == tuple(range(buffer.rank)):
        return lambda *shape: np.empty(shape, dtype, "F")
    back = np.argsort(order).tolist()
    return lambda *shape: np.empty([shape[dim] for dim in order], dtype).transpose(back)


def _recycled(buffer: Buffer, make: Callable[..., Any], blocks: deque[Any], *shape: int) -> Any:
    """Fresh pages cost more than filling them. Two blocks take turns, as callers keep the last result."""
    if math.prod(shape) < _WORTH_RECYCLING:
        return make(*shape)
    order = order_of(buffer)
    wanted, unshared = tuple(shape[dim] for dim in order), object()
    with suppress(IndexError):  # Another thread has taken it.
        for _ in range(len(blocks)):
            block = blocks.popleft()
            is_free = sys.getrefcount(block) == sys.getrefcount(unshared) and block.shape == wanted
            view = block.transpose(np.argsort(order)) if is_free and block.flags.writeable else None
            blocks.append(block)
            if view is not None:
                return view
    view = (block := np.empty(wanted, buffer.dtype)).transpose(np.argsort(order))
    blocks.append(block)
    return view


def _items(count: int, returned: Any) -> tuple[Any, ...]:
    return tuple(item for _, item in zip(range(count), returned, strict=True))


class PythonEncoder(Encoder):
    # A function to call however the plan ends, and the slot of its operand.
    epilogue: tuple[Any, int] | None = None

    def __init__(self, parts: Parts, timed: bool) -> None:
        self._parts, self._contract = parts, parts.contract
        self._buffers = parts.program.buffer_table() | parts.plan.program.buffer_table()
        super().__init__(parts.plan, self._buffers, timed)
        contract = parts.contract
        self._arguments = contract.form.positional + len(contract.form.keywords)
        steps = [*map(count_steps, contract.traced.bindings)]
        steps.append(count_steps(Binding(), [preview.source for preview in contract.previews]))
        self._slots = Slots(self.assembler, self._arguments + max(steps) * (2 if parts.viewer else 1))
        # Calls and nanoseconds for each of `clocked`.
        self.timings = words([])

    def variant(self, usage: array[int]) -> tuple[bytes, list[Any]]:
        """A `Variant` of dispatch.c, and all that it points to."""
        assembler, slots, contract = self.assembler, self._slots, self._contract
        entry = self._binding().encode("AT_ENTRY", contract.entry, self._rows(0, self._parts.signature.entry))
        body_and_pool = self.encode(contract.entry.conditions)
        preview = self._preview()
        positional, keywords = contract.form
        self.timings.extend([0, 0] * len(self.clocked))
        header = [
            *(slots.data(assembler.code), slots.data(assembler.tables), assembler.register_count),
            *body_and_pool,
            *(usage.buffer_info()[0], slots.count, positional, len(keywords)),
            slots.data(slots.pointer(sys.intern(str(keyword))) for keyword in keywords),
            *(entry, preview, slots.data(slots.code), slots.data(map(slots.pointer, assembler.failures))),
            *(slots.data(_addresses(self._parts.kernels(False))), self.timings.buffer_info()[0]),
            *((slots.pointer(self.epilogue[0]), self.epilogue[1]) if self.epilogue else (0, 0)),
        ]
        return words(header).tobytes(), [usage, self.timings, slots.kept]

    def _binding(self) -> BindingTable:
        return BindingTable(self._slots, self._contract.form, self._arguments, self._parts.viewer)

    def _rows(self, binding: int, expectations: Sequence[Expected]) -> list[ArrayRow]:
        contract = self._contract
        return [
            ArrayRow(
                source, self._buffers[name], name in contract.written, expected, name in contract.exclusive
            )
            for (source, name), expected in zip(
                contract.traced.bindings[binding].arrays, expectations, strict=True
            )
        ]

    def _preview(self) -> int:
        contract = self._contract
        rows = [
            ArrayRow(source, self._buffers[names[0]], not contract.written.isdisjoint(names), expected)
            for (source, names), expected in zip(
                contract.previews, self._parts.signature.previews, strict=True
            )
        ]
        return self._binding().encode("PREVIEW", Binding(), rows) if rows else 0

    def host_statement(self, stmt: Stmt, value: Expressions) -> None:
        match stmt:
            case Allocate():
                self._allocate_array(stmt, value)
            case Rebind():
                self._swap_owners(stmt)
            case HostCall():
                self._host_call(stmt, value)
            case Fetch():
                self._fetch(stmt, value)
            case Return():
                result = NO_RESULT if stmt.value is None else self._operand(stmt.value, 0, value)
                self.assembler.emit("RETURN", 0, result)
            case _:
                raise InternalError(f"{type(stmt).__name__} cannot stand outside a kernel")

    def poll(self, loop: For | While) -> Block:
        polls = self._contract.traced.polls
        return polls[loop.loc]() if loop.loc and loop.loc in polls and not self._timed else ()

    def host_release(self, name: str) -> None:
        self._slots.emit("DROP", self._slots.owner(name))

    def _allocate_array(self, stmt: Allocate, value: Expressions) -> None:
        slots, buffer, owner = self._slots, self._buffers[stmt.buffer], self._slots.owner(stmt.buffer)
        shape = [build.op("max", size, build.ZERO) for size in stmt.shape]
        form = [ITEMSIZE[buffer.dtype], buffer.rank]
        form += (word for dim in reversed(order_of(buffer)) for word in (dim, value(shape[dim])))
        is_wanted, dtype = self.assembler.registers(), slots.pointer(np.dtype(buffer.dtype))
        slots.emit("DROP_UNFIT", is_wanted, owner, dtype, slots.data(form))
        kept = self.assembler.emit("JUMP_UNLESS", 0, is_wanted)
        make = _maker(buffer)
        if stmt.buffer in self._contract.traced.recycled:
            make = partial(_recycled, buffer, make, deque(maxlen=2))
        slots.call(make, [self._operand(size, dim, value) for dim, size in enumerate(shape)], owner)
        self.assembler.land([kept])
        slots.emit("ADOPT", self.assembler.descriptor(buffer.name).start, owner, shift(buffer))

    def _swap_owners(self, stmt: Rebind) -> None:
        slots = self._slots
        for position, name in enumerate(stmt.sources):
            slots.emit("MOVE_OBJECT", slots.slot("swap", position), slots.owner(name))
        for position, name in enumerate(stmt.targets):
            slots.emit("MOVE_OBJECT", slots.owner(name), slots.slot("swap", position))

    def _operand(self, operand: Operand, position: int, value: Expressions) -> int:
        """The slot that holds an operand."""
        if isinstance(operand, BufferRef):
            return self._slots.owner(operand.buffer)
        if isinstance(operand, ObjectRef):
            return self._slots.object(operand.object)
        slot, is_complex = self._slots.slot("operand", position), operand.dtype in COMPLEX_PART
        real, imaginary = (build.real(operand), build.imag(operand)) if is_complex else (operand, operand)
        self._slots.emit("BOX", slot, value(real), value(imaginary), kind(operand.dtype))
        return slot

    def _callee(self, stmt: HostCall) -> tuple[Callable[..., Any], list[int]]:
        """The function, and the slots of what it takes ahead of the statement's operands."""
        return self._contract.traced.functions[stmt.function], []

    def _refetcher(self, stmt: Fetch, objects: list[str]) -> tuple[Callable[..., Any], list[int]]:
        return _Refetch(self._parts, stmt.binding, objects), []

    def _host_call(self, stmt: HostCall, value: Expressions) -> None:
        slots, (function, operands) = self._slots, self._callee(stmt)
        operands += [self._operand(arg, position, value) for position, arg in enumerate(stmt.args)]
        returned = slots.slot("returned")
        self.around_call(stmt, lambda: slots.call(function, operands, returned))
        if len(stmt.results) > 1:
            slots.call(partial(_items, len(stmt.results)), [returned], returned)
        for position, result in enumerate(stmt.results):
            slot = slots.object(result.object) if isinstance(result, ObjectRef) else slots.slot("operand")
            slots.emit("ITEM" if len(stmt.results) > 1 else "COPY_OBJECT", slot, returned, position)
            if isinstance(result, Expr):
                target = self.assembler.variable(result.value)
                slots.emit("UNBOX", target, slot, 0, slots.data(number(result.dtype)))
        slots.emit("DROP", returned)

    def _fetch(self, stmt: Fetch, value: Expressions) -> None:
        slots, table = self._slots, self._binding()
        binding = self._contract.traced.bindings[stmt.binding]
        rows = self._rows(stmt.binding, [self._parts.later[item.buffer] for item in binding.arrays])
        address = table.encode("MID_CALL", binding, rows)
        refetch, operands = self._refetcher(stmt, table.objects)
        operands += [*range(self._arguments), *map(slots.object, table.objects)]
        slots.emit("FETCH", address, slots.pointer(refetch), len(operands), slots.data(operands))
        for condition in binding.conditions:
            unmet = partial(_unmet, self._contract, condition)
            self.assembler.fail_if(value(build.op("not", condition)), unmet)
