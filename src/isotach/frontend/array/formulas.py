"""What each ufunc does to one element, once its operands have the type of NumPy's inner loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from isotach.ir import Expr, build
from isotach.ir.build import blend, op
from isotach.ir.types import BOOL, FLOATS, INTEGERS, UNSIGNED

Formula: TypeAlias = Callable[..., Expr]


def like(number: float, value: Expr) -> Expr:
    return build.const(number, value.dtype)


def truth(value: Expr) -> Expr:
    return build.cast(value, BOOL)


def is_negative(value: Expr) -> Expr:
    return op("lt", value, like(0, value))


def is_zero(value: Expr) -> Expr:
    return op("eq", value, like(0, value))


def _or_logic(name: str, logic: str) -> Formula:
    return lambda a, b: op(logic if a.dtype == BOOL else name, a, b)


def _on_floats(name: str, otherwise: Expr | None = None) -> Formula:
    return lambda x: op(name, x) if x.dtype in FLOATS else otherwise or x


def _scaled(factor: float) -> Formula:
    return lambda x: x * like(factor, x)


def power(base: Expr, exponent: Expr) -> Expr:
    if base.dtype in INTEGERS:
        return op("powi", base, exponent)
    if exponent.op == "const":
        if exponent.value == 0.5:
            return op("sqrt", base)
        # Up to the fourth power, multiplying is as accurate as `pow` promises to be.
        if exponent.value in (-1, 0, 1, 2, 3, 4):
            return op("powi", base, build.const(exponent.value))
    return op("pow", base, exponent)


def _sign(x: Expr) -> Expr:
    otherwise = blend(is_zero(x), like(0, x), x)
    return blend(op("gt", x, like(0, x)), like(1, x), blend(is_negative(x), like(-1, x), otherwise))


def _fmod(a: Expr, b: Expr) -> Expr:
    if a.dtype in FLOATS:
        return op("fmod", a, b)
    rest = op("mod", a, b)
    if a.dtype in UNSIGNED:
        return rest
    return blend(op("and", truth(rest), op("xor", is_negative(a), is_negative(b))), rest - b, rest)


def _ignoring_nan(name: str) -> Formula:
    def formula(a: Expr, b: Expr) -> Expr:
        if a.dtype not in FLOATS:
            return op(name, a, b)
        return blend(op("isnan", a), b, blend(op("isnan", b), a, op(name, a, b)))

    return formula


def _reciprocal(x: Expr) -> Expr:
    if x.dtype in FLOATS:
        return op("div", like(1, x), x)
    return op("powi", x, build.const(-1))


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    return blend(op("isnan", x), x, blend(is_zero(x), at_zero, blend(is_negative(x), like(0, x), like(1, x))))


def _logaddexp(a: Expr, b: Expr) -> Expr:
    """One test picks both operands, so that the derivative is right at a tie."""
    large, small = (blend(op("ge", a, b), *pair) for pair in ((a, b), (b, a)))
    gap = blend(op("and", op("eq", a, b), op("isinf", a)), like(0, a), small - large)
    return large + op("log1p", op("exp", gap))


_DIRECT = {
    np.subtract: "sub",
    np.divide: "div",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.negative: "neg",
    np.fabs: "abs",
    np.minimum: "min",
    np.maximum: "max",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.invert: "not",
    np.left_shift: "shl",
    np.right_shift: "shr",
    np.arctan2: "atan2",
}
COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}
_SAME_NAME = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign rint signbit"
)

FORMULAS: dict[np.ufunc, Formula] = {
    **{ufunc: partial(op, name) for ufunc, name in (_DIRECT | COMPARISONS).items()},
    **{getattr(np, name): partial(op, name) for name in _SAME_NAME.split()},
    **{
        getattr(np, f"arc{name}"): partial(op, f"a{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{getattr(np, name): _on_floats(name) for name in ("floor", "ceil", "trunc")},
    **{
        getattr(np, f"logical_{name}"): partial(lambda name, *args: op(name, *map(truth, args)), name)
        for name in ("and", "or", "xor", "not")
    },
    np.add: _or_logic("add", "or"),
    np.multiply: _or_logic("mul", "and"),
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: lambda x: x if x.dtype == BOOL else op("abs", x),
    np.square: lambda x: x * x,
    np.power: power,
    np.float_power: power,
    np.reciprocal: _reciprocal,
    np.sign: _sign,
    np.fmod: _fmod,
    np.fmin: _ignoring_nan("min"),
    np.fmax: _ignoring_nan("max"),
    np.heaviside: _heaviside,
    np.logaddexp: _logaddexp,
    np.isnan: _on_floats("isnan", build.FALSE),
    np.isinf: _on_floats("isinf", build.FALSE),
    np.isfinite: _on_floats("isfinite", build.TRUE),
    np.radians: _scaled(math.pi / 180),
    np.deg2rad: _scaled(math.pi / 180),
    np.degrees: _scaled(180 / math.pi),
    np.rad2deg: _scaled(180 / math.pi),
}
