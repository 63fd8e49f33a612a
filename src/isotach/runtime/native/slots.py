"""The slots in which a call holds Python's objects, and the instructions of host.c that work on them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from isotach.ir.types import BOOL, INTEGERS, DType, integer_limits
from isotach.runtime.native import enumeration
from isotach.runtime.native.assembler import WORDS_PER_INSTRUCTION, Assembler, kind, words


def number(dtype: DType) -> tuple[int, int, int]:
    """A `Number` of binder.c."""
    return kind(dtype), *(integer_limits(dtype) if dtype in INTEGERS else (0, dtype == BOOL))


class Slots:
    def __init__(self, assembler: Assembler, reserved: int) -> None:
        self.assembler = assembler
        self.code: list[int] = []
        # Instructions and tables hold bare addresses, and this holds what they point to.
        self.kept: list[Any] = []
        self._reserved = reserved
        self._slots: dict[tuple[str, str | int], int] = {}

    @property
    def count(self) -> int:
        return self._reserved + len(self._slots)

    def slot(self, purpose: str, name: str | int = 0) -> int:
        return self._slots.setdefault((purpose, name), self.count)

    def object(self, name: str) -> int:
        return self.slot("object", name)

    def owner(self, buffer: str) -> int:
        """The slot of the array that owns a buffer's memory."""
        return self.slot("owner", buffer)

    def pointer(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def data(self, values: Iterable[int]) -> int:
        """The address of a table of words."""
        table = words(values)
        self.kept.append(table)
        return table.buffer_info()[0]

    def emit(self, operation: str, d: int = 0, a: int = 0, b: int = 0, c: int = 0) -> None:
        self.assembler.emit("HOST", 0, len(self.code) // WORDS_PER_INSTRUCTION)
        self.code += (enumeration("HostOp")[operation], d, a, b, c)

    def call(self, function: Any, operands: list[int], result: int) -> None:
        self.emit("CALL", result, self.pointer(function), len(operands), self.data(operands))
