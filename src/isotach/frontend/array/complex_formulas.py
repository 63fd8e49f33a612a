"""What ufuncs do to one complex element, as arithmetic on its two parts.

Derivatives follow these formulas, so none has a kink or a special case where its function is smooth.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from isotach.frontend.array.dtypes import parts
from isotach.frontend.array.formulas import FORMULAS, Formula, is_negative, is_zero, like, truth
from isotach.ir import Expr, build
from isotach.ir.build import blend, complex_, op
from isotach.ir.definitions import by_size, magnitude


def _partwise(name: str) -> Formula:
    return lambda *args: complex_(*(op(name, *same) for same in zip(*map(parts, args), strict=True)))


def _either(name: str, combine: str) -> Formula:
    return lambda *args: op(combine, *(op(name, *same) for same in zip(*map(parts, args), strict=True)))


def _number(value: complex, z: Expr) -> Expr:
    return complex_(like(value.real, build.real(z)), like(value.imag, build.real(z)))


def multiply(z: Expr, w: Expr) -> Expr:
    (a, b), (c, d) = parts(z), parts(w)
    return complex_(a * c - b * d, a * d + b * c)


def divide(z: Expr, w: Expr, by_reciprocal: bool = True) -> Expr:
    """Smith's method. NumPy multiplies by the reciprocal of the denominator, and Python divides."""
    (a, b), (c, d) = parts(z), parts(w)
    wide = op("ge", op("abs", c), op("abs", d))
    large, small = blend(wide, c, d), blend(wide, d, c)
    ratio = blend(is_zero(large), like(0, c), op("div", small, large))
    denominator = large + small * ratio
    top = blend(wide, a + b * ratio, a * ratio + b), blend(wide, b - a * ratio, b * ratio - a)
    if by_reciprocal:
        return complex_(*(part * op("div", like(1, c), denominator) for part in top))
    return complex_(*(op("div", part, denominator) for part in top))


def _exp(z: Expr) -> Expr:
    a, b = parts(z)
    scale = op("exp", a)
    stays_real = op("and", is_zero(b), op("not", op("isfinite", scale)))
    return complex_(scale * op("cos", b), blend(stays_real, b, scale * op("sin", b)))


def _log(z: Expr) -> Expr:
    a, b = parts(z)
    large, small = by_size(a, b)
    one = like(1, a)
    # Near the unit circle the logarithm of the magnitude would lose its leading digits.
    near = op("and", op("gt", large, like(0.5, a)), op("lt", large, like(2, a)))
    careful = op("log1p", (large - one) * (large + one) + small * small) * like(0.5, a)
    return complex_(blend(near, careful, op("log", op("hypot", a, b))), op("atan2", b, a))


def _sqrt(z: Expr) -> Expr:
    a, b = parts(z)
    half, left = like(0.5, a), is_negative(a)
    root = op("sqrt", blend(left, -a, a) * half + op("hypot", a, b) * half)
    signed = op("copysign", root, b)
    other = blend(op("or", is_zero(root), op("isinf", b)), signed, op("div", b, root) * half)
    return complex_(blend(left, op("abs", other), root), blend(left, signed, other))


def power(z: Expr, w: Expr, quotient: Callable[[Expr, Expr], Expr] = divide) -> Expr:
    c, d = parts(w)
    if c.op == d.op == "const" and d.value == 0:
        if c.value == 0.5:
            return _sqrt(z)
        if abs(c.value) < 100 and c.value.is_integer():
            result, square = None, z
            for bit in reversed(f"{abs(int(c.value)):b}"):
                if bit == "1":
                    result = square if result is None else multiply(result, square)
                square = multiply(square, square)
            result = result or _number(1, z)
            return quotient(_number(1, z), result) if c.value < 0 else result
    of_zero = blend(op("gt", c, like(0, c)), _number(0, z), _number(complex(math.nan, math.nan), z))
    general = blend(nonzero(z), _exp(multiply(w, _log(z))), of_zero)
    one = complex_(build.real(general), build.imag(general) + like(0, c))
    return blend(nonzero(w), general, blend(_either("isfinite", "and")(one), one, _number(1, z)))


def nonzero(z: Expr) -> Expr:
    return op("or", *map(truth, parts(z)))


def _sinh(z: Expr) -> Expr:
    a, b = parts(z)
    return complex_(op("sinh", a) * op("cos", b), op("cosh", a) * op("sin", b))


def _cosh(z: Expr) -> Expr:
    a, b = parts(z)
    return complex_(op("cosh", a) * op("cos", b), op("sinh", a) * op("sin", b))


def _turned(z: Expr, left: bool = True) -> Expr:
    a, b = parts(z)
    return complex_(-b, a) if left else complex_(b, -a)


def _logical(ufunc: np.ufunc, *args: Expr) -> Expr:
    return FORMULAS[ufunc](*map(nonzero, args))


_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
COMPLEX_FORMULAS: dict[np.ufunc, Formula] = {
    **{ufunc: partial(_logical, ufunc) for ufunc in _LOGICAL},
    np.add: _partwise("add"),
    np.subtract: _partwise("sub"),
    np.negative: _partwise("neg"),
    np.rint: _partwise("rint"),
    np.positive: lambda z: z,
    np.conjugate: lambda z: complex_(build.real(z), -build.imag(z)),
    np.multiply: multiply,
    np.square: lambda z: multiply(z, z),
    np.divide: divide,
    np.reciprocal: lambda z: divide(_number(1, z), z, by_reciprocal=False),
    np.absolute: lambda z: magnitude(*parts(z)),
    np.power: power,
    np.float_power: power,
    np.exp: _exp,
    np.log: _log,
    np.sqrt: _sqrt,
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.sin: lambda z: _turned(_sinh(_turned(z)), left=False),
    np.cos: lambda z: _cosh(_turned(z)),
    np.equal: _either("eq", "and"),
    np.not_equal: _either("ne", "or"),
    np.isnan: _either("isnan", "or"),
    np.isinf: _either("isinf", "or"),
    np.isfinite: _either("isfinite", "and"),
}
