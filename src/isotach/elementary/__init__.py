"""Elementary functions as expressions in operations that IEEE 754 rounds exactly, without loops or tables.

So they vectorise, and give the same bits in every lane and on every device. Lanes that hold special values
never compute with subnormal numbers, which would cost a hundred cycles each time. No plain product feeds a
plain sum, so a compiler that contracts (`fma=True`) finds nothing to change.
"""

from __future__ import annotations

from collections.abc import Callable

from isotach.elementary import exponential, logarithm, power
from isotach.ir import Expr

_ROUTINES: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "log": logarithm.log,
    "pow": power.power,
}


def definition(node: Expr) -> Expr | None:
    """The value of an element-wise `node` in terms of its operands, or None if there is no routine for it."""
    routine = _ROUTINES.get(node.op)
    return None if routine is None else routine(*node.args)
