"""The operations that C lacks, leaves undefined or traps on, in terms of primitive ones.

Each is written once, for scalars, vectors, GPUs and plans. Beside the IR's own, the primitive operations are
`least` and `most` (`a < b ? a : b` and its mirror), and C's `shift_left`, `shift_right`, `quotient`,
`remainder` and `convert`, which get only operands for which C defines them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from isotach.ir.build import bitcast, blend, cast, const, op, var
from isotach.ir.expr import Expr
from isotach.ir.nodes import Assign, Block, While
from isotach.ir.types import BOOL, FLOATS, INTEGERS, ITEMSIZE, SIGNED, DType, integer_limits


def definition(node: Expr) -> Expr | None:
    """The value of an element-wise node or a cast in simpler operations. None if there is no need."""
    dtype = node.args[0].dtype
    if node.op == "cast":
        return _cast(node.args[0], node.dtype)
    if dtype == BOOL:
        rule = _ON_BOOLEANS.get(node.op)
    else:
        rule = (_ON_FLOATS if dtype in FLOATS else _ON_INTEGERS).get(node.op)
    return rule(*node.args) if rule else None


def by_size(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The magnitude of the larger, and the other."""
    is_wide = op("ge", op("abs", a), op("abs", b))
    return op("abs", blend(is_wide, a, b)), blend(is_wide, b, a)


def magnitude(real: Expr, imag: Expr) -> Expr:
    """That of a complex number, in the form that NumPy uses on arrays, which needs no library call."""
    large, small = by_size(real, imag)
    ratio = blend(_is("eq", large, 0), small, op("div", small, large))
    infinite = op("or", op("isinf", real), op("isinf", imag))
    return blend(infinite, const(math.inf, real.dtype), op("sqrt", ratio * ratio + 1.0) * large)


def _raw(name: str, a: Expr, b: Expr) -> Expr:
    return Expr(name, a.dtype, (a, b))


def _is(name: str, a: Expr, number: float) -> Expr:
    return op(name, a, const(number, a.dtype))


def _unsigned(a: Expr) -> Expr:
    return cast(a, f"uint{8 * ITEMSIZE[a.dtype]}")


def _cast(x: Expr, dtype: DType) -> Expr:
    if dtype == BOOL:
        return _is("ne", x, 0)
    if x.dtype == BOOL:
        return blend(x, const(1, dtype), const(0, dtype))
    if not (x.dtype in FLOATS and dtype in INTEGERS):
        return Expr("convert", dtype, (x,))
    (low, high), number = integer_limits(dtype), np.dtype(x.dtype).type
    highest = float(number(high))
    if highest > high:
        highest = float(np.nextafter(number(high), number(0)))
    # Fractions become 0 like NaN, as gcc 12 turns a conversion there and back into `trunc`, which gives -0.0.
    safe = blend(_is("ge", op("abs", x), 1), x, const(0, x.dtype))
    safe = _raw("least", _raw("most", safe, const(low, x.dtype)), const(highest, x.dtype))
    whole = Expr("convert", dtype, (safe,))
    return whole if highest == high else blend(_is("gt", x, highest), const(high, dtype), whole)


def _extreme(name: str) -> Callable[[Expr, Expr], Expr]:
    """A NaN in the second place passes by itself. The order of operands matters only to it and to zeros."""

    def extreme(a: Expr, b: Expr) -> Expr:
        if a.op == "const" and not math.isnan(a.value):
            return _raw(name, a, b)
        if b.op == "const" and not math.isnan(b.value):
            return _raw(name, b, a) if b.value else blend(op("le" if name == "least" else "ge", b, a), b, a)
        return blend(op("eq", a, a), _raw(name, a, b), a)

    return extreme


def _is_past_zero(rest: Expr, b: Expr) -> Expr:
    return op("xor", _is("lt", b, 0), _is("lt", rest, 0))


def _float_floordiv(a: Expr, b: Expr) -> Expr:
    rest, plain = op("fmod", a, b), op("div", a, b)
    exact = op("div", a - rest, b) - cast(op("and", _is("ne", rest, 0), _is_past_zero(rest, b)), a.dtype)
    whole = op("floor", exact)
    whole += cast(_is("gt", exact - whole, 0.5), a.dtype)
    whole = blend(_is("ne", exact, 0), whole, op("copysign", const(0, a.dtype), plain))
    return blend(_is("ne", b, 0), whole, plain)


def _float_mod(a: Expr, b: Expr) -> Expr:
    rest = op("fmod", a, b)
    moved = blend(_is_past_zero(rest, b), rest + b, rest)
    return blend(_is("ne", rest, 0), moved, op("copysign", const(0, a.dtype), b))


def _floordiv(a: Expr, b: Expr) -> Expr:
    dtype = a.dtype
    if b.op == "const" and b.value > 0:
        if b.value.bit_count() == 1:
            return _raw("shift_right", a, const(b.value.bit_length() - 1, dtype))
        if dtype not in SIGNED:
            return _raw("quotient", a, b)
        # For a negative number, floor(a / b) is ~(~a / b).
        sign = _raw("shift_right", a, const(8 * ITEMSIZE[dtype] - 1, dtype))
        return op("xor", cast(_raw("quotient", _unsigned(op("xor", a, sign)), _unsigned(b)), dtype), sign)
    is_trivial = op("or", _is("eq", b, 0), _is("eq", b, -1)) if dtype in SIGNED else _is("eq", b, 0)
    safe = blend(is_trivial, const(1, dtype), b)
    if ITEMSIZE[dtype] < 8:
        # No processor divides vectors of integers, but doubles divide those of 32 bits exactly.
        quotient = Expr(
            "convert", dtype, (op("floor", op("div", cast(a, "float64"), cast(safe, "float64"))),)
        )
    else:
        quotient = _raw("quotient", a, safe)
        if dtype in SIGNED:
            is_inexact = _is("ne", _raw("remainder", a, safe), 0)
            quotient = _raw(
                "sub", quotient, cast(op("and", is_inexact, _is("lt", op("xor", a, safe), 0)), dtype)
            )
    return blend(is_trivial, a * b, quotient)


def _mod(a: Expr, b: Expr) -> Expr:
    if b.op == "const" and b.value > 0 and b.value.bit_count() == 1:
        return op("and", a, b - 1)
    return blend(_is("eq", b, 0), b, a - _floordiv(a, b) * b)


def _shift(name: str) -> Callable[[Expr, Expr], Expr]:
    def shift(a: Expr, count: Expr) -> Expr:
        top = const(8 * ITEMSIZE[a.dtype] - 1, a.dtype)
        keeps_sign = name == "shift_right" and a.dtype in SIGNED
        beyond = _raw(name, a, top) if keeps_sign else const(0, a.dtype)
        return blend(op("le", _unsigned(count), _unsigned(top)), _raw(name, a, op("and", count, top)), beyond)

    return shift


_ON_BOOLEANS: dict[str, Callable[..., Expr]] = {
    "eq": lambda a, b: op("not", op("xor", a, b)),
    "ne": lambda a, b: op("xor", a, b),
    "lt": lambda a, b: op("and", op("not", a), b),
    "le": lambda a, b: op("or", op("not", a), b),
    "gt": lambda a, b: op("and", a, op("not", b)),
    "ge": lambda a, b: op("or", a, op("not", b)),
    "min": lambda a, b: op("and", a, b),
    "max": lambda a, b: op("or", a, b),
}
_ON_FLOATS: dict[str, Callable[..., Expr]] = {
    "min": _extreme("least"),
    "max": _extreme("most"),
    "floordiv": _float_floordiv,
    "mod": _float_mod,
    "isnan": lambda x: op("ne", x, x),
    "isinf": lambda x: _is("eq", op("abs", x), math.inf),
    "isfinite": lambda x: _is("lt", op("abs", x), math.inf),
    "signbit": lambda x: _is("lt", bitcast(x, f"int{8 * ITEMSIZE[x.dtype]}"), 0),
}
_ON_INTEGERS: dict[str, Callable[..., Expr]] = {
    "min": lambda a, b: _raw("least", a, b),
    "max": lambda a, b: _raw("most", a, b),
    "abs": lambda a: blend(_is("lt", a, 0), Expr("neg", a.dtype, (a,)), a) if a.dtype in SIGNED else a,
    "floordiv": _floordiv,
    "mod": _mod,
    "shl": _shift("shift_left"),
    "shr": _shift("shift_right"),
}


def integer_power(base: Expr, exponent: Expr) -> tuple[Block, Expr]:
    """`powi` as a loop, and its value afterwards."""
    dtype, one = base.dtype, const(1, base.dtype)
    is_negative, bits = _is("lt", exponent, 0), _unsigned(exponent)
    result, square, rest = var("%result", dtype), var("%square", dtype), var("%rest", bits.dtype)
    iteration = (
        Assign(
            result.value, blend(cast(op("and", rest, const(1, rest.dtype)), BOOL), result * square, result)
        ),
        Assign(square.value, square * square),
        Assign(rest.value, _raw("shift_right", rest, const(1, rest.dtype))),
    )
    body = (
        Assign(result.value, one),
        Assign(square.value, base),
        Assign(rest.value, blend(is_negative, -bits, bits)),
        While(cast(rest, BOOL), iteration),
    )
    if dtype in FLOATS:
        return body, blend(is_negative, op("div", one, result), result)
    return body, blend(op("and", is_negative, op("ne", op("abs", base), one)), const(0, dtype), result)
