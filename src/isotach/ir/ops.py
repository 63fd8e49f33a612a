"""The table of element-wise operations: their types, their meaning in NumPy, and what they cost.

All operands of one operation have the same type; only the exponent of `powi` is free. Generated code calls
the C library's function of that name, unless the loop IR, `ir.definitions` or `elementary` has it.
"""

from __future__ import annotations

from typing import NamedTuple

from isotach.ir.types import BOOL, FLOATS, INTEGERS, REALS, DType

NUMBERS = INTEGERS + FLOATS
_BITS = (BOOL, *INTEGERS)


class Operation(NamedTuple):
    arity: int
    operands: tuple[DType, ...]
    # NumPy's function, if that has another name. The reference backend supplies those that NumPy lacks.
    numpy: str = ""
    # The work in vector additions, and the cycles from operands to result.
    cost: float = 1
    latency: int = 2
    gives_bool: bool = False
    # Whether its last bits depend on the routine that computes it.
    is_inexact: bool = False


def _test(arity: int, operands: tuple[DType, ...], numpy: str = "") -> Operation:
    return Operation(arity, operands, numpy, gives_bool=True)


def _function(cost: float, latency: int, arity: int = 1, numpy: str = "") -> Operation:
    return Operation(arity, FLOATS, numpy, cost, latency, is_inexact=True)


ELEMENTWISE: dict[str, Operation] = {
    "add": Operation(2, NUMBERS, latency=4),
    "sub": Operation(2, NUMBERS, "subtract", latency=4),
    "mul": Operation(2, NUMBERS, "multiply", latency=4),
    "div": Operation(2, FLOATS, "divide", cost=10, latency=14),
    "floordiv": Operation(2, NUMBERS, "floor_divide", cost=20),
    "mod": Operation(2, NUMBERS, "remainder", cost=20),
    "fmod": Operation(2, FLOATS, cost=20),
    "powi": Operation(2, NUMBERS, cost=20),
    "neg": Operation(1, NUMBERS, "negative"),
    "abs": Operation(1, NUMBERS),
    "copysign": Operation(2, FLOATS),
    "sqrt": Operation(1, FLOATS, cost=14, latency=20),
    **dict.fromkeys(("min", "max"), Operation(2, REALS, cost=2)),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), Operation(1, FLOATS, latency=4)),
    "eq": _test(2, REALS, "equal"),
    "ne": _test(2, REALS, "not_equal"),
    "lt": _test(2, REALS, "less"),
    "le": _test(2, REALS, "less_equal"),
    "gt": _test(2, REALS, "greater"),
    "ge": _test(2, REALS, "greater_equal"),
    **dict.fromkeys(("isnan", "isinf", "isfinite", "signbit"), _test(1, FLOATS)),
    "and": Operation(2, _BITS, "bitwise_and"),
    "or": Operation(2, _BITS, "bitwise_or"),
    "xor": Operation(2, _BITS, "bitwise_xor"),
    "not": Operation(1, _BITS, "invert"),
    "shl": Operation(2, INTEGERS, "left_shift"),
    "shr": Operation(2, INTEGERS, "right_shift"),
    **dict.fromkeys(("exp", "exp2"), _function(22, 55)),
    **dict.fromkeys(("log", "log2", "log10"), _function(28, 65)),
    "pow": _function(70, 100, 2, "power"),
    **dict.fromkeys(("expm1", "log1p", "cbrt", "sin", "cos", "asin", "acos", "atan"), _function(38, 70)),
    **dict.fromkeys(("tan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), _function(55, 90)),
    **dict.fromkeys(("atan2", "hypot"), _function(45, 70, 2)),
    **dict.fromkeys(("erf", "erfc", "gamma", "lgamma"), _function(100, 100)),
}
# Only the routines of generated code hold these.
IN_ROUTINES = {"fma": Operation(3, FLOATS, latency=4)}

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
INEXACT = frozenset(name for name, operation in ELEMENTWISE.items() if operation.is_inexact)
# These come from the platform's maths library. The other inexact ones are Isotach's own.
LIBM = ("gamma", "lgamma")
REDUCTIONS = ("add", "mul", "min", "max", "and", "or")
