"""Instructions, tables and the places of values in a frame of the C runtime."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from isotach.ir import Buffer
from isotach.ir.types import BOOL, COMPLEX_PART, INTEGERS, SIGNED, UNSIGNED, DType, integer_limits
from isotach.runtime.native import enumeration

_WORDS_PER_INSTRUCTION = 5
# The first registers of a buffer, as in binder.c.
DATA, SHAPE = 1, 2


def kind(dtype: DType) -> int:
    name = "SIGNED" if dtype in SIGNED else "UNSIGNED" if dtype in UNSIGNED else dtype.upper()
    return enumeration("Kind")["COMPLEX" if dtype in COMPLEX_PART else name]


def number(dtype: DType) -> tuple[int, int, int]:
    """A `Number` of binder.c."""
    return kind(dtype), *(integer_limits(dtype) if dtype in INTEGERS else (0, dtype == BOOL))


def words(values: Iterable[int]) -> array[int]:
    return array("Q", [value & 0xFFFF_FFFF_FFFF_FFFF for value in values])


class Place(NamedTuple):
    """A buffer's first register, and the slot of the array that owns its memory."""

    start: int
    owner: int
    rank: int

    def size(self, dim: int) -> int:
        return self.start + SHAPE + dim

    @property
    def registers(self) -> range:
        return range(self.start, self.start + SHAPE + 2 * self.rank)

    @property
    def arguments(self) -> list[int]:
        """What a kernel takes: the address and the strides."""
        return [self.start + DATA, *self.registers[SHAPE + self.rank :]]


class Assembler:
    """A frame has registers for numbers, and slots for Python objects, the call's arguments first."""

    def __init__(self, table: Mapping[str, Buffer], arguments: int) -> None:
        self.table = table
        self.register_count = 0
        self.slot_count = arguments
        # Tables hold bare addresses, and this holds what they point to.
        self.kept: list[Any] = []
        self.code: list[int] = []
        self.variables: dict[str, int] = {}
        self._objects: dict[str, int] = {}
        self._places: dict[str, Place] = {}
        self._spare: dict[tuple[str, int], int] = {}
        self._operations = enumeration("Op")

    def registers(self, count: int = 1) -> int:
        self.register_count += count
        return self.register_count - count

    def slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def spare_register(self, position: int) -> int:
        """One of the registers that each statement may use afresh."""
        if ("", position) not in self._spare:
            self._spare["", position] = self.registers()
        return self._spare["", position]

    def spare_slot(self, purpose: str, position: int = 0) -> int:
        if (purpose, position) not in self._spare:
            self._spare[purpose, position] = self.slot()
        return self._spare[purpose, position]

    def variable(self, name: str) -> int:
        if name not in self.variables:
            self.variables[name] = self.registers()
        return self.variables[name]

    def object(self, name: str) -> int:
        if name not in self._objects:
            self._objects[name] = self.slot()
        return self._objects[name]

    def place(self, name: str) -> Place:
        if name not in self._places:
            rank = self.table[name].rank
            self._places[name] = Place(self.registers(SHAPE + 2 * rank), self.slot(), rank)
        return self._places[name]

    def pointer(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def data(self, values: Iterable[int]) -> int:
        """The address of a table of words."""
        table = words(values)
        self.kept.append(table)
        return table.buffer_info()[0]

    def call(self, function: Any, operands: list[int], result: int) -> None:
        self.emit("CALL", result, self.pointer(function), len(operands), self.data(operands))

    @property
    def here(self) -> int:
        return len(self.code) // _WORDS_PER_INSTRUCTION

    def emit(self, operation: str, d: int = 0, a: int = 0, b: int = 0, c: int = 0) -> int:
        self.code += (self._operations[operation], d, a, b, c)
        return self.here - 1

    def land(self, jumps: Iterable[int]) -> None:
        """Let these jumps lead to the next instruction."""
        for jump in jumps:
            self.code[jump * _WORDS_PER_INSTRUCTION + 1] = self.here
