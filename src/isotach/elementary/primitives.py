"""Shorthand for the operations of routines. A number takes the type of the operand beside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from isotach.ir import Expr, build
from isotach.ir.types import ITEMSIZE, DType

Value: TypeAlias = Expr | float


def _typed(value: Value, dtype: DType) -> Expr:
    return value if isinstance(value, Expr) else build.const(value, dtype)


def _alike(*values: Value) -> list[Expr]:
    dtype = next(value.dtype for value in values if isinstance(value, Expr))
    return [_typed(value, dtype) for value in values]


def _operation(name: str) -> Callable[..., Expr]:
    return lambda *values: build.op(name, *_alike(*values))


fma, div, sqrt, fabs, rint, copysign = map(_operation, ("fma", "div", "sqrt", "abs", "rint", "copysign"))
eq, ne, lt, gt, ge = map(_operation, ("eq", "ne", "lt", "gt", "ge"))
and_, or_, xor, shl, shr = map(_operation, ("and", "or", "xor", "shl", "shr"))


def where(condition: Expr, if_true: Value, if_false: Value) -> Expr:
    return build.blend(condition, *_alike(if_true, if_false))


def either(condition: Expr, if_true: float, if_false: float, dtype: DType) -> Expr:
    """A choice between two numbers."""
    return where(condition, build.const(if_true, dtype), if_false)


def rarely(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """A blend whose first side is skipped when no lane takes it. `build.select` would drop the branch."""
    branch = Expr("select", if_true.dtype, (condition, if_true, build.const(0, if_true.dtype)))
    return where(condition, branch, if_false)


def at_least(x: Expr, low: float) -> Expr:
    """A NaN stays."""
    return Expr("most", x.dtype, (build.const(low, x.dtype), x))


def at_most(x: Expr, high: float) -> Expr:
    """A NaN stays."""
    return Expr("least", x.dtype, (build.const(high, x.dtype), x))


def bits(x: Expr) -> Expr:
    return build.bitcast(x, f"uint{8 * ITEMSIZE[x.dtype]}")


def from_bits(pattern: Expr) -> Expr:
    return build.bitcast(pattern, f"float{8 * ITEMSIZE[pattern.dtype]}")


def fma_with_error(a: Value, b: Value, c: Expr) -> tuple[Expr, Expr]:
    """a b + c and its rounding error, where the product is small beside c or c is zero."""
    total = fma(a, b, c)
    return total, fma(a, b, c - total)


def horner(x: Expr, coefficients: Sequence[Value]) -> Expr:
    """A polynomial, constant term first."""
    total = _typed(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Expr, coefficients: Sequence[float], leading: int = 1) -> Expr:
    """Even and odd terms form two chains, which halves the latency. Leading terms join last, for accuracy."""
    rest = coefficients[leading:]
    return horner(x, [*coefficients[:leading], horner(x * x, rest[::2]), horner(x * x, rest[1::2])])
