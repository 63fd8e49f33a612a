"""Elementary functions as expressions in operations that IEEE 754 rounds exactly, without loops or tables.

So they vectorise, and give the same bits in every lane and on every device. Lanes that hold special values
never compute with subnormal numbers, which would cost a hundred cycles each time. No plain product feeds a
plain sum, so a compiler that contracts (`fma=True`) finds nothing to change.
"""

from __future__ import annotations

from collections.abc import Callable

from isotach.elementary import (
    error_function,
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    roots,
    trigonometric,
)
from isotach.ir import Expr

_ROUTINES: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "pow": power.power,
}


def definition(node: Expr) -> Expr | None:
    """The value of an element-wise `node` in terms of its operands, or None if there is no routine for it."""
    routine = _ROUTINES.get(node.op)
    return None if routine is None else routine(*node.args)
