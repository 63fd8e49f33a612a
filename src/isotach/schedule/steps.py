"""`log` and `pow` as the steps that they are computed in, so that a schedule can cut between them.

These nodes exist only between a schedule and the C printer. Those of `pow` carry the exponent as their value.
"""

from __future__ import annotations

from isotach.ir import Expr, build

# Up to this size of exponent, the error of a plain logarithm keeps `pow` within its bound.
SMALL_EXPONENT = 4
# These take a few products and roots, and no logarithm.
SHORT_EXPONENTS = (0.0, 1.0, 2.0, 3.0, 4.0, -1.0, -0.5, 0.5, 1.5, -1.5)


def in_steps(node: Expr) -> Expr:
    """The same value in steps, or else the node itself."""
    if node.op not in ("log", "pow"):
        return node
    x, dtype = node.args[0], node.dtype
    if node.op == "log":
        return Expr("log_end", dtype, (x, Expr("log_tail", dtype, (x,))))
    exponent = node.args[1].value
    if node.args[1].op != "const" or exponent in SHORT_EXPONENTS or not abs(exponent) <= SMALL_EXPONENT:
        return node
    base = build.op("abs", x) if exponent.is_integer() else x
    series = Expr("log_tail", dtype, (base,))
    power = Expr("pow_power", dtype, (base, series), exponent)
    rest = Expr("pow_rest", dtype, (base, series, power), exponent)
    return Expr("pow_end", dtype, (x, rest, power), exponent)
