"""How an operation that the loop IR lacks is computed from those that it has."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from isotach import elementary
from isotach.ir import Block, Expr, build, walk
from isotach.ir.build import const, op
from isotach.ir.definitions import definition, integer_power
from isotach.ir.loops import ARITHMETIC
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import BOOL, FLOATS, INDEX, DType

_INSTRUCTIONS = frozenset((*ARITHMETIC, *COMPARISONS, "bitcast", "convert", "real", "imag", "complex"))
# A longer routine becomes a function.
_MOST_INLINED_NODES = 16
_LARGEST_DIVISOR = 1 << 20
_EXACT_BITS, _SHIFT = 50, 1.5 * 2.0**52
_SHIFT_BITS = int(np.float64(_SHIFT).view(np.int64))


def is_instruction(name: str, dtype: DType) -> bool:
    """Whether the loop IR has that operation on operands of that type."""
    if dtype == BOOL:
        return name in ("and", "or", "xor", "not")
    return name in _INSTRUCTIONS and (name != "abs" or dtype in FLOATS)


class Routine(NamedTuple):
    """An operation on the variables `parameters`, as statements and then a value."""

    name: str
    parameters: tuple[Expr, ...]
    body: Block
    value: Expr
    is_short: bool


@lru_cache(maxsize=1 << 12)
def routine_for(name: str, dtype: DType, operands: tuple[Expr | DType, ...]) -> Routine | None:
    """Constants among the operands are given, as they may choose the routine; of the others, the type."""
    args = tuple(x if isinstance(x, Expr) else build.var("xyz"[n], x) for n, x in enumerate(operands))
    body: Block = ()
    if name == "powi":
        body, value = integer_power(*args)
    elif name == "div":
        value = _divide(*args)
    elif name in _SHORT_FORMS:
        value = _SHORT_FORMS[name](*args)
    elif (found := (definition(node := Expr(name, dtype, args)) or elementary.definition(node))) is None:
        return None
    else:
        value = found
    parts = (
        str(x.value).replace(".", "p").replace("-", "m").replace("+", "") if isinstance(x, Expr) else x
        for x in operands
    )
    title = "_".join((name, *parts, *[dtype] * (name == "cast")))
    is_short = not body and len(walk((value,))) <= _MOST_INLINED_NODES
    return Routine(title, tuple(arg for arg in args if arg.op == "var"), body, value, is_short)


def is_small_divisor(value: Expr) -> bool:
    """Whether `_divide` takes it. A power of two needs no help."""
    if value.op != "const" or value.dtype != "float64" or not 2 < value.value < _LARGEST_DIVISOR:
        return False
    return bool(value.value.is_integer() and int(value.value).bit_count() > 1)


def _divide(x: Expr, divisor: Expr) -> Expr:
    """The correctly rounded quotient, without the divider, which takes up to eight times as long.

    The estimate's excess is exact. A quotient lies 1/(4 divisor) of a unit or more from a tie, which is far
    more than the correction's error. Only a subnormal one can be a tie, and only if the divisor is even; then
    the correction is first rounded at a larger scale, which makes it exact. `least` keeps infinity from NaN.
    """
    factor = 1 / divisor.value
    estimate = x * const(factor, x.dtype)
    excess = op("fma", estimate, divisor, -x)
    if not divisor.value % 2:
        scale = 256.0 * _LARGEST_DIVISOR
        excess, factor = excess * const(scale / divisor.value, x.dtype), 1 / scale
    excess = Expr("least", x.dtype, (excess, const(np.finfo(np.float64).max, x.dtype)))
    return op("fma", excess, const(-factor, x.dtype), estimate)


def _short_fmod(x: Expr, y: Expr) -> Expr:
    """The exact remainder, or NaN if the quotient is too large for one step or an operand is special.

    The rounded quotient is at most one too high. Either way the difference is a multiple of the smaller
    operand's last place, and no larger than the divisor, so nothing is rounded.
    """
    top, bottom = op("abs", x), op("abs", y)
    quotient = op("trunc", op("div", top, bottom))
    rest = op("fma", -quotient, bottom, top)
    rest = build.blend(op("lt", rest, const(0, x.dtype)), rest + bottom, rest)
    is_short = op("lt", quotient, const(2.0 ** np.finfo(x.dtype).nmant, x.dtype))
    return build.blend(is_short, op("copysign", rest, x), const(np.nan, x.dtype))


def is_long_division(node: Expr) -> bool:
    """Whether vectors would divide their integers lane by lane."""
    if node.op not in ("floordiv", "mod") or node.dtype != INDEX:
        return False
    return node.args[1].op != "const" or (node.args[1].value > 0 and node.args[1].value.bit_count() > 1)


def _outgrows_floats(a: Expr, b: Expr) -> Expr:
    """Unless it does, the rounded quotient has the true one's floor, and the divisor is positive."""
    high = (Expr("shift_right", INDEX, (x, const(_EXACT_BITS))) for x in (a + (1 << _EXACT_BITS - 1), b - 1))
    return op("ne", op("or", *high), const(0))


def _divide_as_floats(wants_rest: bool, a: Expr, b: Expr) -> Expr:
    """A small integer stands in the last bits of its sum with `_SHIFT`, which spares a conversion."""
    top, bottom = (build.bitcast(x + _SHIFT_BITS, "float64") - _SHIFT for x in (a, b))
    quotient = op("floor", op("div", top, bottom))
    return build.bitcast((top - quotient * bottom if wants_rest else quotient) + _SHIFT, INDEX) - _SHIFT_BITS


_SHORT_FORMS: dict[str, Callable[..., Expr]] = {
    "short_fmod": _short_fmod,
    "short_floordiv": partial(_divide_as_floats, False),
    "short_mod": partial(_divide_as_floats, True),
    "outgrows_floats": _outgrows_floats,
    "wraps": lambda a, b: op("or", op("lt", a, const(0)), op("ge", a, b)),
}
