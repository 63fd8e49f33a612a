"""The types of undeclared temporaries: each is wide enough for all that the text assigns to it.

A later assignment can widen a temporary that has been read already, so the definition is read again
until no type changes. Types only grow, so that ends.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isotach.errors import Location
from isotach.frontend.gtscript import arithmetic
from isotach.frontend.gtscript.language import ELEMENT_TYPES
from isotach.frontend.gtscript.nodes import Number, Operation, Value, Variable
from isotach.ir.types import FLOATS, DType, integer_limits


@dataclass
class _Width:
    dtype: DType
    # Whether it has been given an integer that float32 might round.
    needs_double: bool = False
    widened_at: Location | None = None


class Widths:
    """Temporaries are made in the same order at each reading, which is how they are known again."""

    def __init__(self) -> None:
        self.has_grown = False
        self._in_order: list[_Width] = []
        self._widths: dict[Variable, _Width] = {}

    def restart(self) -> None:
        self.has_grown, self._widths = False, {}

    def add(self, variable: Variable) -> Variable:
        """Take on a temporary that has the type of its first value."""
        if len(self._widths) == len(self._in_order):
            self._in_order.append(_Width(variable.dtype))
        width = self._widths[variable] = self._in_order[len(self._widths)]
        variable.dtype = width.dtype
        return variable

    def make_room(self, variable: Variable, value: Value, loc: Location) -> None:
        """Widen a temporary for a value, unless it was declared."""
        if (width := self._widths.get(variable)) is None:
            return
        if width.dtype not in FLOATS and not _holds("float32", value):
            width.needs_double = True
        if _holds(width.dtype, value):
            return
        dtype = max(width.dtype, arithmetic.type_of(value), key=ELEMENT_TYPES.index)
        if dtype == "float32" and (width.needs_double or not _holds(dtype, value)):
            dtype = "float64"
        variable.dtype = width.dtype = dtype
        width.widened_at, self.has_grown = loc, True

    def widened_at(self, variable: Variable) -> Location | None:
        return self._widths[variable].widened_at if variable in self._widths else None


def _holds(dtype: DType, value: Value) -> bool:
    """A constant counts by its value, so that `t = 0` leaves a float32 temporary as it is."""
    own = arithmetic.type_of(value)
    if own == dtype or np.can_cast(own, dtype):
        return True
    if isinstance(value, Operation) and value.op == "choose":
        return all(_holds(dtype, side) for side in value.args[1:])
    if not isinstance(value, Number):
        return False
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return float(np.float32(value.value)) == value.value
    low, high = integer_limits(dtype) if dtype.startswith("int") else (0, 1)
    return own not in FLOATS and low <= value.value <= high
