"""A variant, encoded for the C runtime: its bindings as tables and its plan as instructions."""

from __future__ import annotations

import ctypes
import sys
import weakref
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.errors import InternalError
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
    Rebind,
    Require,
    Return,
    Stmt,
    While,
    build,
    visit,
)
from isotach.ir.types import ITEMSIZE
from isotach.runtime import native
from isotach.runtime.binder import Finder, Inputs
from isotach.runtime.binding import Binding
from isotach.runtime.call import Call
from isotach.runtime.contract import Contract, exposed_buffers, rebound_together
from isotach.runtime.native import team
from isotach.runtime.native.assembler import DATA, Assembler, number, words
from isotach.runtime.native.expressions import Expressions
from isotach.runtime.native.lifetimes import releases
from isotach.runtime.native.tables import ArrayRow, BindingTable, count_steps, shift
from isotach.runtime.plan import launch_of, raise_failure
from isotach.runtime.specialise import Expected

if TYPE_CHECKING:
    from isotach.runtime.variant import Variant


class Timing(NamedTuple):
    """How often a Kernel or HostCall of the plan ran, and for how long in all."""

    statement: Kernel | HostCall
    calls: int
    seconds: float


class Image:
    def __init__(self, variant: Variant, library: ctypes.CDLL) -> None:
        self._variant = variant
        self._library = library
        # A `Usage` of machine.c.
        self._usage = words([0, 0])
        self.encoded = _Encoder(variant, library, timed=False).encode(self._usage)
        weakref.finalize(self, _retire, library, self._usage).atexit = False

    def run(self, call: Call) -> Any:
        """Run on the inputs that Python's binder found."""
        return native.dispatch(
            (self.encoded,), call.args, call.kwargs, _given(call.contract.entry, call.inputs)
        )

    def run_timed(self, call: Call) -> tuple[Any, list[Timing]]:
        """As `run`, with a clock on each kernel and host call. Ordinary calls have no such code."""
        encoder = _Encoder(self._variant, self._library, timed=True)
        given = _given(call.contract.entry, call.inputs)
        result = native.dispatch((encoder.encode(self._usage),), call.args, call.kwargs, given)
        return result, [
            Timing(stmt, calls, nanoseconds / 1e9) for stmt, (calls, nanoseconds) in encoder.counters
        ]


def _retire(library: ctypes.CDLL, usage: array[int]) -> None:
    library.isotach_retire(ctypes.c_long(usage[1]))


def _given(binding: Binding, inputs: Inputs) -> tuple[Any, ...]:
    return (
        *(inputs.arrays[item.buffer] for item in binding.arrays),
        *(inputs.scalars[scalar.var.value] for scalar in binding.scalars),
        *(inputs.objects[item.name] for item in binding.objects),
    )


def _addresses(kernels: Sequence[Any]) -> list[int]:
    return [kernel.address for kernel in kernels]


class _Refetch:
    """Runs a later binding in Python, after the C binder has said no."""

    def __init__(self, variant: Variant, number: int, objects: list[str]) -> None:
        self._variant, self._number, self._objects = variant, number, objects
        self._tables: dict[bool, Any] = {}

    def __call__(self, *values: Any) -> tuple[tuple[Any, ...], int]:
        contract = self._variant.contract
        positional, keywords = contract.form
        named = iter(values[positional:])
        kwargs, objects = ({name: next(named) for name in names} for names in (keywords, self._objects))
        inputs = contract.fetch(self._number, Finder(values[:positional], kwargs, objects))
        kernels = 0
        if self._variant.needs_any_strides(inputs):
            table = self._tables.setdefault(True, words(_addresses(self._variant.kernels(any_strides=True))))
            kernels = table.buffer_info()[0]
        return _given(contract.traced.bindings[self._number], inputs), kernels


def _unmet(contract: Contract, condition: Expr, _: int) -> None:
    raise contract.changed_in_mid_call(ValueError, contract.unmet(condition))


def _require_failed(stmt: Require, _: int) -> None:
    raise_failure(stmt.error, stmt.message, stmt.loc)


def _order(buffer: Buffer) -> tuple[int, ...]:
    return buffer.order or tuple(range(buffer.rank))


def _empty(buffer: Buffer, old: Any, *shape: int) -> Any:
    """Memory for a buffer. `old` is None, or its previous array if nothing else refers to that."""
    order = _order(buffer)
    if type(old) is np.ndarray and old.shape == shape and old.dtype == buffer.dtype:
        flags = old.flags
        is_private = flags.owndata and flags.writeable and not weakref.getweakrefcount(old)
        if is_private and old.transpose(order).flags.c_contiguous:
            return old
    if order == tuple(range(buffer.rank)):
        return np.empty(shape, buffer.dtype)
    if order[::-1] == tuple(range(buffer.rank)):
        return np.empty(shape, buffer.dtype, "F")
    return np.empty([shape[dim] for dim in order], buffer.dtype).transpose(np.argsort(order))


def _items(count: int, returned: Any) -> tuple[Any, ...]:
    return tuple(item for _, item in zip(range(count), returned, strict=True))


class _Loop(NamedTuple):
    breaks: list[int]
    continues: list[int]


class _Encoder:
    def __init__(self, variant: Variant, library: ctypes.CDLL, timed: bool) -> None:
        self._variant, self._library, self._timed = variant, library, timed
        self._contract = contract = variant.contract
        self._plan = plan = variant.plan
        self._table = variant.program.buffer_table() | plan.program.buffer_table()
        self._arguments = contract.form.positional + len(contract.form.keywords)
        steps = [*map(count_steps, contract.traced.bindings)]
        steps.append(count_steps(Binding(), [preview.source for preview in contract.previews]))
        self._assembler = Assembler(self._table, self._arguments + max(steps))
        self._pooled = self._pooled_buffers()
        self._releases = releases(plan.program.body, plan.program.buffer_table(), self._pooled)
        self._loops: list[_Loop] = []
        self.counters: list[tuple[Kernel | HostCall, Any]] = []

    def _pooled_buffers(self) -> dict[str, None]:
        """The temporaries that Python never sees, under any name. All others are arrays of NumPy's."""
        outer = list(visit.outer_statements(self._plan.program.body))
        seen = {name for name, buffer in self._table.items() if buffer.kind != "temporary"}
        seen.update(exposed_buffers(outer))
        seen = seen.union(*(group for group in rebound_together(outer) if not seen.isdisjoint(group)))
        return dict.fromkeys(buffer.name for buffer in self._plan.program.buffers if buffer.name not in seen)

    def encode(self, usage: array[int]) -> tuple[bytes, list[Any]]:
        assembler, contract = self._assembler, self._contract
        entry = self._binding().encode(
            "AT_ENTRY", contract.entry, self._rows(0, self._variant.signature.entry)
        )
        value = self._expressions()
        for condition in contract.entry.conditions:
            assembler.emit("MISS_UNLESS", 0, value(condition))
        body = assembler.here
        if any(map(team.crowds, visit.outer_statements(self._plan.program.body))):
            assembler.emit("NOTE_BLAS")
        self._block(self._plan.program.body)
        assembler.emit("RETURN", 0, -1)
        preview = self._preview()
        pooled = [assembler.place(name).start for name in self._pooled]
        positional, keywords = contract.form
        header = [
            usage.buffer_info()[0],
            *(assembler.register_count, assembler.slot_count, positional, len(keywords)),
            assembler.data(assembler.pointer(sys.intern(str(keyword))) for keyword in keywords),
            *(entry, preview, assembler.data(assembler.code), body),
            *(assembler.data(_addresses(self._variant.kernels())), len(pooled), assembler.data(pooled)),
        ]
        return words(header).tobytes(), [usage, assembler.kept]

    def _binding(self) -> BindingTable:
        return BindingTable(self._assembler, self._contract.form, self._arguments)

    def _expressions(self, stmt: Stmt | None = None) -> Expressions:
        return Expressions(self._assembler, self._library, self._plan.functions, stmt.loc if stmt else None)

    def _rows(self, binding: int, expectations: Sequence[Expected]) -> list[ArrayRow]:
        arrays, written = self._contract.traced.bindings[binding].arrays, self._contract.written
        return [
            ArrayRow(source, self._table[name], name in written, expected)
            for (source, name), expected in zip(arrays, expectations, strict=True)
        ]

    def _preview(self) -> int:
        contract = self._contract
        rows = [
            ArrayRow(source, self._table[names[0]], not contract.written.isdisjoint(names), expected)
            for (source, names), expected in zip(
                contract.previews, self._variant.signature.previews, strict=True
            )
        ]
        return self._binding().encode("PREVIEW", Binding(), rows) if rows else 0

    def _block(self, block: Block) -> None:
        for stmt in block:
            self._statement(stmt, self._expressions(stmt))
            for name in self._releases.get(id(stmt), ()):
                self._release(name)

    def _statement(self, stmt: Stmt, value: Expressions) -> None:
        assembler = self._assembler
        match stmt:
            case Kernel():
                self._kernel(stmt, value)
            case Assign():
                assembler.emit("MOVE", assembler.variable(stmt.name), value(stmt.value))
            case Require():
                value.raise_if(value(build.op("not", stmt.condition)), partial(_require_failed, stmt))
            case Allocate():
                self._allocate(stmt, value)
            case If():
                self._branch(stmt, value)
            case While():
                top = assembler.here
                self._loop(top, value(stmt.condition), stmt.body, lambda: None)
            case For():
                self._for(stmt, value)
            case Break():
                self._loops[-1].breaks.append(assembler.emit("JUMP"))
            case Continue():
                self._loops[-1].continues.append(assembler.emit("JUMP"))
            case Rebind():
                self._rebind(stmt, value)
            case HostCall():
                self._host_call(stmt, value)
            case Fetch():
                self._fetch(stmt, value)
            case Return():
                assembler.emit("RETURN", 0, -1 if stmt.value is None else self._operand(stmt.value, 0, value))
            case _:
                raise InternalError(f"{type(stmt).__name__} cannot stand outside a kernel")

    def _tick(self) -> None:
        if self._timed:
            self._assembler.emit("TICK")

    def _tock(self, stmt: Kernel | HostCall) -> None:
        if self._timed:
            counter = words([0, 0])
            self.counters.append((stmt, counter))
            self._assembler.emit("TOCK", c=counter.buffer_info()[0])

    def _kernel(self, stmt: Kernel, value: Expressions) -> None:
        assembler = self._assembler
        position, buffers, scalars = launch_of(stmt)
        launch = self._plan.launches[position]
        arguments = [register for name in buffers for register in assembler.place(name).arguments]
        arguments += map(value, scalars)
        self._tick()
        status = value.emit("KERNEL", launch.unit, len(arguments), assembler.data(arguments))
        self._tock(stmt)
        value.raise_if(status, launch.fail)

    def _allocate(self, stmt: Allocate, value: Expressions) -> None:
        assembler, buffer = self._assembler, self._table[stmt.buffer]
        place = assembler.place(buffer.name)
        shape = [build.op("max", size, build.ZERO) for size in stmt.shape]
        if buffer.name in self._pooled:
            for dim, register in enumerate([value(size) for size in shape]):
                assembler.emit("MOVE", place.size(dim), register)
            assembler.emit(
                "TAKE", place.start, buffer.rank, ITEMSIZE[buffer.dtype], assembler.data(_order(buffer))
            )
            return
        sizes = [self._operand(size, dim, value) for dim, size in enumerate(shape)]
        assembler.emit("DROP_SHARED", place.owner)
        assembler.call(partial(_empty, buffer), [place.owner, *sizes], place.owner)
        assembler.emit("ADOPT", place.start, place.owner, shift(buffer))

    def _release(self, name: str) -> None:
        assembler = self._assembler
        place = assembler.place(name)
        if name in self._pooled:
            assembler.emit("GIVE", place.start)
        else:
            assembler.emit("CONST", place.start + DATA, 0)
            assembler.emit("DROP", place.owner)

    def _branch(self, stmt: If, value: Expressions) -> None:
        assembler = self._assembler
        otherwise = assembler.emit("JUMP_UNLESS", 0, value(stmt.condition))
        self._block(stmt.then)
        over = [assembler.emit("JUMP")] if stmt.orelse else []
        assembler.land([otherwise])
        self._block(stmt.orelse)
        assembler.land(over)

    def _loop(self, top: int, condition: int, body: Block, advance: Callable[[], object]) -> None:
        assembler = self._assembler
        loop = _Loop([assembler.emit("JUMP_UNLESS", 0, condition)], [])
        self._loops.append(loop)
        self._block(body)
        self._loops.pop()
        assembler.land(loop.continues)
        advance()
        assembler.emit("POLL")
        assembler.emit("JUMP", top)
        assembler.land(loop.breaks)

    def _for(self, stmt: For, value: Expressions) -> None:
        assembler = self._assembler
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
            more = value.emit("LT", limit, position)
            assembler.emit("SUB", position, position, one)
            self._loop(top, more, stmt.body, lambda: None)
        else:
            more = value.emit("LT", position, limit)
            self._loop(top, more, stmt.body, lambda: assembler.emit("ADD", position, position, one))

    def _rebind(self, stmt: Rebind, value: Expressions) -> None:
        assembler = self._assembler
        held = []
        for position, place in enumerate(map(assembler.place, stmt.sources)):
            owner = assembler.spare_slot("swap", position)
            assembler.emit("MOVE_OBJECT", owner, place.owner)
            held.append((owner, [value.emit("MOVE", register) for register in place.registers]))
        for place, (owner, registers) in zip(map(assembler.place, stmt.targets), held, strict=True):
            assembler.emit("MOVE_OBJECT", place.owner, owner)
            for target, source in zip(place.registers, registers, strict=True):
                assembler.emit("MOVE", target, source)

    def _operand(self, operand: Operand, position: int, value: Expressions) -> int:
        """The slot that holds an operand."""
        if isinstance(operand, BufferRef):
            return self._assembler.place(operand.buffer).owner
        if isinstance(operand, ObjectRef):
            return self._assembler.object(operand.object)
        return value.box(operand, self._assembler.spare_slot("operand", position))

    def _host_call(self, stmt: HostCall, value: Expressions) -> None:
        assembler = self._assembler
        operands = [self._operand(arg, position, value) for position, arg in enumerate(stmt.args)]
        returned = assembler.spare_slot("returned")
        assembler.emit("REST" if team.is_numpy(stmt) else "DISMISS")
        self._tick()
        assembler.call(self._contract.traced.functions[stmt.function], operands, returned)
        self._tock(stmt)
        if team.crowds(stmt):
            assembler.emit("NOTE_BLAS")
        if len(stmt.results) > 1:
            assembler.call(partial(_items, len(stmt.results)), [returned], returned)
        for position, result in enumerate(stmt.results):
            is_object = isinstance(result, ObjectRef)
            slot = self._operand(result, 0, value) if is_object else assembler.spare_slot("operand")
            assembler.emit("ITEM" if len(stmt.results) > 1 else "COPY_OBJECT", slot, returned, position)
            if isinstance(result, Expr):
                assembler.emit(
                    "UNBOX", assembler.variable(result.value), slot, 0, assembler.data(number(result.dtype))
                )
        assembler.emit("DROP", returned)

    def _fetch(self, stmt: Fetch, value: Expressions) -> None:
        assembler, table = self._assembler, self._binding()
        binding = self._contract.traced.bindings[stmt.binding]
        rows = self._rows(stmt.binding, [self._variant.later[item.buffer] for item in binding.arrays])
        address = table.encode("MID_CALL", binding, rows)
        slots = [*range(self._arguments), *map(assembler.object, table.objects)]
        refetch = _Refetch(self._variant, stmt.binding, table.objects)
        assembler.emit("FETCH", address, assembler.pointer(refetch), len(slots), assembler.data(slots))
        for condition in binding.conditions:
            value.raise_if(value(build.op("not", condition)), partial(_unmet, self._contract, condition))
