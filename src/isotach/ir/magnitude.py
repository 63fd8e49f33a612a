"""The magnitude of a complex number, as front ends spell it and as passes know it again."""

from __future__ import annotations

import math

from isotach.ir.build import blend, const, op
from isotach.ir.expr import Expr


def magnitude(real: Expr, imag: Expr) -> Expr:
    """The form that NumPy uses on arrays, which needs no library call."""
    a, b = op("abs", real), op("abs", imag)
    zero, one, infinity = (const(value, a.dtype) for value in (0, 1, math.inf))
    large, small = op("max", a, b), op("min", a, b)
    ratio = blend(op("eq", large, zero), large, op("div", small, large))
    infinite = op("or", op("isinf", a), op("isinf", b))
    return blend(infinite, infinity, op("sqrt", ratio * ratio + one) * large)
