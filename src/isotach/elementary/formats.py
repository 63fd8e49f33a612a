"""The two floating-point formats, and mathematical constants rounded to them."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from isotach.ir.types import ITEMSIZE, DType

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603333")


def _arccotangent(n: int, unit: int) -> int:
    """`unit * atan(1 / n)` by Taylor's series."""
    total, term, k = 0, unit // n, 0
    while term:
        total += (-1) ** k * (term // (2 * k + 1))
        term, k = term // n**2, k + 1
    return total


# By Machin's formula, with enough bits to reduce the largest float.
PI = Fraction(16 * _arccotangent(5, 1 << 1400) - 4 * _arccotangent(239, 1 << 1400), 1 << 1400)


class Format(NamedTuple):
    dtype: DType
    fraction_bits: int
    bias: int

    @property
    def digits(self) -> int:
        return self.fraction_bits + 1

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds to a whole number, and leaves it in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    def round(self, value: Fraction | float) -> float:
        return float(np.dtype(self.dtype).type(float(value)))

    def bits(self, value: float) -> int:
        return int(np.dtype(self.dtype).type(value).view(f"uint{8 * ITEMSIZE[self.dtype]}"))

    def split(self, value: Fraction, spare_bits: int | None = None) -> tuple[float, float]:
        """`value` as a sum of two floats. The first times an integer of `spare_bits` bits can be exact."""
        if spare_bits is None:
            high = self.round(value)
        else:
            unit = 1 << self.digits - spare_bits
            high = round(value * unit) / unit
        return high, self.round(value - Fraction(high))


FORMATS = {"float64": Format("float64", 52, 1023), "float32": Format("float32", 23, 127)}
