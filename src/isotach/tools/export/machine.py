"""The arrays, views and numbers that Python would hold, as registers, and calls of procedures on them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from isotach.frontend.array.host import Viewed
from isotach.frontend.array.indexing import subscript
from isotach.ir import build
from isotach.ir.types import COMPLEX_PART, FLOATS, INTEGERS, ITEMSIZE, DType
from isotach.runtime.native import enumeration
from isotach.runtime.native.assembler import DATA, SHAPE, Assembler
from isotach.runtime.native.expressions import Expressions
from isotach.tools.export.interface import Parameter, Procedure
from isotach.tools.export.values import Held, Members, NeedsPython, Window, is_number

BLOCK = enumeration("Descriptor")["BLOCK"]
# The registers of a size and of a stride.
Axis = tuple[int, int]


def width(rank: int | None) -> int:
    return 1 if rank is None else SHAPE + 2 * rank


def axes_of(array: Held) -> list[Axis]:
    rank = array.rank or 0
    return [(array.start + SHAPE + dim, array.start + SHAPE + rank + dim) for dim in range(rank)]


def sizes_of(array: Held) -> list[int]:
    return [size for size, _ in axes_of(array)]


@dataclass
class Machine:
    assembler: Assembler
    procedures: dict[Hashable, Procedure]
    # For the statement at hand.
    value: Expressions
    # The descriptors that may refer to memory that the host has been told of.
    holders: dict[int, None] = field(default_factory=dict)
    # Pairs of holders, where the first is given the memory of the second.
    flows: list[tuple[Any, Any]] = field(default_factory=list)

    def room(self, dtype: DType, rank: int | None, holder: Any) -> Held:
        held = Held(dtype, rank, self.assembler.registers(width(rank)), holder)
        if rank is not None:
            self.holders[held.start] = None
        return held

    def move(self, target: Held, source: Held) -> None:
        for offset in range(width(source.rank)):
            self.assembler.emit("MOVE", target.start + offset, source.start + offset)
        if source.rank is not None:
            self.flows.append((target.holder, source.holder))

    def held(self, leaf: Any) -> Any:
        """A constant number in a register too."""
        if not is_number(leaf):
            return leaf
        dtype = np.result_type(type(leaf)).name
        if dtype not in (*FLOATS, *INTEGERS, "bool") or (type(leaf) is int and not -(2**63) <= leaf < 2**63):
            raise NeedsPython(f"the number {leaf} has no type in C", "use a float, or an integer of 64 bits")
        return Held(dtype, None, self.value(build.const(np.asarray(leaf).item(), dtype)), type=type(leaf))

    def _register(self, number: Any) -> int:
        return int(self.held(number).start)

    def resolved(self, item: Any, is_written: bool = False) -> Any:
        """What `outcome` gives, with each view in a descriptor."""
        if not isinstance(item, Members):
            return item
        if item.type is not Viewed:
            return replace(item, items={key: self.resolved(x, is_written) for key, x in item.items.items()})
        base, function, args = self.resolved(item.items[0], is_written), item.items[1], plain(item.items[2])
        if function is subscript:
            return self.sliced(base, args)
        if function is np.transpose:
            return self.permuted(base, args[0])
        if function in (np.real, np.imag):
            return self.part(base, function is np.imag)
        if function is np.broadcast_to and not is_written:
            return self.broadcast(base, list(map(self._register, args[0])))
        if function is np.reshape and not is_written:
            # Both are lent in Fortran's order, so with their axes reversed the elements go in C's.
            new = self.new(base.dtype, list(map(self._register, args[0]))[::-1])
            self.assign(new, self.permuted(base, range(base.rank)[::-1]))
            return self.permuted(new, range(len(args[0]))[::-1])
        name = getattr(function, "func", function).__name__
        raise NeedsPython(f"it hands on a view that '{name}' has made", "hand on a .copy() of it")

    def view(self, base: Held, axes: Sequence[Axis], data: int | None = None) -> Held:
        start, window = self.assembler.registers(width(len(axes))), Window(base.holder)
        sources = [base.start + BLOCK, base.start + DATA if data is None else data]
        for offset, source in enumerate([*sources, *(axis[n] for n in (0, 1) for axis in axes)]):
            self.assembler.emit("MOVE", start + offset, source)
        self.flows.append((window, base.holder))
        return Held(base.dtype, len(axes), start, window, is_view=True)

    def permuted(self, base: Held, order: Sequence[int]) -> Held:
        return self.view(base, [axes_of(base)[dim] for dim in order])

    def part(self, base: Held, is_imaginary: bool) -> Held:
        emit, dtype = self.value.emit, COMPLEX_PART[base.dtype]
        axes = [(size, emit("I_ADD", stride, stride)) for size, stride in axes_of(base)]
        data = emit("I_ADD", base.start + DATA, self._register(ITEMSIZE[dtype] * is_imaginary))
        return replace(self.view(base, axes, data), dtype=dtype)

    def with_axis(self, base: Held, place: int) -> Held:
        axes = axes_of(base)
        return self.view(base, [*axes[:place], (self._register(1), self._register(0)), *axes[place:]])

    def sliced(self, base: Held, items: Sequence[Any]) -> Held:
        """Each item is None, a position, a whole axis, or a start, a length and a step that fit."""
        emit, remaining, data, axes = self.value.emit, iter(axes_of(base)), base.start + DATA, []
        for item in items:
            if item is None:
                axes.append((self._register(1), self._register(0)))
                continue
            size, stride = next(remaining)
            if isinstance(item, slice):
                axes.append((size, stride))
                continue
            start, *extent = map(self._register, item if isinstance(item, list) else [item])
            bytes_ = emit("I_MUL", stride, self._register(ITEMSIZE[base.dtype]))
            data = emit("I_ADD", data, emit("I_MUL", start, bytes_))
            axes += [(extent[0], emit("I_MUL", stride, extent[1]))] if extent else []
        return self.view(base, [*axes, *remaining], data)

    def broadcast(self, base: Held, sizes: Sequence[int]) -> Held:
        emit, one = self.value.emit, self._register(1)
        strides = [emit("I_MUL", stride, emit("I_NE", size, one)) for size, stride in axes_of(base)]
        strides[:0] = [self._register(0)] * (len(sizes) - len(strides))
        return self.view(base, list(zip(sizes, strides, strict=True)))

    def new(self, dtype: DType, sizes: Sequence[int]) -> Held:
        """An array in Fortran's order. It lasts until the statement runs again, or while another holds it."""
        assembler, array = self.assembler, self.room(dtype, len(sizes), Window(None))
        for target, size in zip(sizes_of(array), sizes, strict=True):
            assembler.emit("MOVE", target, size)
        assembler.emit("CONST", array.start + BLOCK, 0)
        assembler.emit(
            "TAKE", array.start, len(sizes), ITEMSIZE[dtype], assembler.table(range(len(sizes))[::-1])
        )
        assembler.emit("HOST", 0, array.start)
        return array

    def assign(self, target: Held, source: Held) -> Held:
        self.supply("convert", "arrays", [source], [target])
        return target

    def copy(self, array: Held, dtype: DType) -> Held:
        return self.assign(self.new(dtype, sizes_of(array)), array)

    def procedure(self, key: Hashable, name: str, forms: list[Parameter], **more: str) -> Procedure:
        key = key, *((form.dtype, form.rank, form.is_written) for form in forms)
        return self.procedures.setdefault(key, Procedure(name, len(self.procedures), forms, **more))

    def supply(
        self,
        name: str,
        header: str,
        read: Sequence[Any],
        written: Sequence[Held],
        takes_strides: bool = False,
    ) -> None:
        """Call a function of the library's own."""
        operands = [*map(self.held, read), *written]
        forms = [Parameter("", x.dtype, x.rank, is_written=n >= len(read)) for n, x in enumerate(operands)]
        self.call(self.procedure(name, name, forms, header=header), operands, takes_strides)

    def call(self, procedure: Procedure, operands: Sequence[Held], takes_strides: bool = False) -> None:
        table = self.assembler.table([procedure.number, int(takes_strides), *(x.start for x in operands)])
        self.assembler.emit("DISMISS")
        self.assembler.emit("HOST", 0, -1 - table)


def plain(item: Any) -> Any:
    """`Members` as nested lists."""
    return list(map(plain, item.items.values())) if isinstance(item, Members) else item
