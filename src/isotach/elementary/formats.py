"""The two floating-point formats, and mathematical constants rounded to them."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from isotach.ir.types import ITEMSIZE, DType

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")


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
