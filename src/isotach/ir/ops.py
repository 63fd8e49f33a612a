"""The table of element-wise operations: how many operands each takes, of which types, giving what.

All operands of one operation have the same type; only the exponent of `powi` is free.
"""

from __future__ import annotations

from typing import NamedTuple

from isotach.ir.types import BOOL, FLOATS, INTEGERS, REALS, DType

NUMBERS = INTEGERS + FLOATS


class Signature(NamedTuple):
    arity: int
    operands: tuple[DType, ...]
    gives_bool: bool = False


def _each(names: str, signature: Signature) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# Isotach's own inline routines: the same bits on every backend but the reference, which uses NumPy's.
OWN_MATH = ("exp", "log", "pow")
_LIBM_UNARY = (
    "cbrt exp2 expm1 log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "gamma lgamma erf erfc"
)
# These come from the platform's maths library, so their last bits may differ between platforms.
LIBM = (*_LIBM_UNARY.split(), "atan2", "hypot")
# Those whose last bits depend on the routine that computes them.
INEXACT = frozenset((*OWN_MATH, *LIBM))

ELEMENTWISE: dict[str, Signature] = {
    **_each("add sub mul floordiv mod powi", Signature(2, NUMBERS)),
    **_each("neg abs", Signature(1, NUMBERS)),
    **_each("min max", Signature(2, REALS)),
    **_each("div pow atan2 hypot copysign fmod", Signature(2, FLOATS)),
    **_each("sqrt exp log floor ceil trunc rint " + _LIBM_UNARY, Signature(1, FLOATS)),
    **_each("isnan isinf isfinite signbit", Signature(1, FLOATS, gives_bool=True)),
    **_each(" ".join(COMPARISONS), Signature(2, REALS, gives_bool=True)),
    **_each("and or xor", Signature(2, (BOOL, *INTEGERS))),
    **_each("not", Signature(1, (BOOL, *INTEGERS))),
    **_each("shl shr", Signature(2, INTEGERS)),
    "fma": Signature(3, FLOATS),
}

# Operations with a shape of their own; `isotach.ir.build` has a function for each.
STRUCTURAL = (
    *("const", "var", "size", "load", "checked"),
    *("cast", "select", "blend", "reduce", "real", "imag", "complex"),
)

REDUCTIONS = ("add", "mul", "min", "max", "and", "or")
