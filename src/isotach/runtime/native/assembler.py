"""Instructions, tables and registers of the core's machine."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from isotach.ir import Buffer
from isotach.ir.types import COMPLEX_PART, SIGNED, UNSIGNED, DType
from isotach.runtime.native import enumeration

WORDS_PER_INSTRUCTION = 5
DATA, SHAPE = (enumeration("Descriptor")[name] for name in ("DATA", "SHAPE"))


def kind(dtype: DType) -> int:
    name = "SIGNED" if dtype in SIGNED else "UNSIGNED" if dtype in UNSIGNED else dtype.upper()
    return enumeration("Kind")["COMPLEX" if dtype in COMPLEX_PART else name]


def words(values: Iterable[int]) -> array[int]:
    return array("Q", [value & 0xFFFF_FFFF_FFFF_FFFF for value in values])


class Descriptor(NamedTuple):
    """The registers that say where a buffer lies."""

    start: int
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
    def __init__(self, buffers: Mapping[str, Buffer]) -> None:
        self.buffers = buffers
        self.register_count = 0
        self.code: list[int] = []
        self.tables: list[int] = []
        # For each FAIL_IF, what raises its error, given the value that it tested.
        self.failures: list[Callable[[int], None]] = []
        # And how many different errors it has, for the values from 1 on.
        self.failure_counts: list[int] = []
        self._variables: dict[str, int] = {}
        self._descriptors: dict[str, Descriptor] = {}
        self._spare: list[int] = []
        self._operations = enumeration("Op")

    def registers(self, count: int = 1) -> int:
        self.register_count += count
        return self.register_count - count

    def spare_register(self, position: int) -> int:
        """One of the registers that each statement may use afresh, in order."""
        if position == len(self._spare):
            self._spare.append(self.registers())
        return self._spare[position]

    def variable(self, name: str) -> int:
        if name not in self._variables:
            self._variables[name] = self.registers()
        return self._variables[name]

    def descriptor(self, name: str) -> Descriptor:
        if name not in self._descriptors:
            rank = self.buffers[name].rank
            self._descriptors[name] = Descriptor(self.registers(SHAPE + 2 * rank), rank)
        return self._descriptors[name]

    def table(self, values: Iterable[int]) -> int:
        """Where these words start among the tables."""
        start = len(self.tables)
        self.tables += values
        return start

    @property
    def here(self) -> int:
        return len(self.code) // WORDS_PER_INSTRUCTION

    def emit(self, operation: str, d: int = 0, a: int = 0, b: int = 0, c: int = 0) -> int:
        self.code += (self._operations[operation], d, a, b, c)
        return self.here - 1

    def fail_if(self, register: int, fail: Callable[[int], None], count: int = 1) -> None:
        self.emit("FAIL_IF", 0, register, len(self.failures))
        self.failures.append(fail)
        self.failure_counts.append(count)

    def land(self, jumps: Iterable[int]) -> None:
        """Let these jumps lead to the next instruction."""
        for jump in jumps:
            self.code[jump * WORDS_PER_INSTRUCTION + 1] = self.here
