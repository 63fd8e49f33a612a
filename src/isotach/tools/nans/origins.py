"""The origin of a value: which statement, at which point, made the NaN or infinity that it is.

Origins are integers that rise with time, so the least is the first. Each floating-point buffer and variable
has a shadow that holds them, and each expression has one that computes them, in the IR itself.
"""

from __future__ import annotations

from functools import reduce

from isotach.ir import Expr, build, walk
from isotach.ir.types import COMPLEX_PART, FLOATS

# For a finite value, and for a bad one that the caller gave or that the source spells out.
NONE = 2**63 - 1
# For the NaN of a Local. It gets an origin where it is read.
UNWRITTEN = -1
# The origin of what the present statement makes at the present point.
HERE = build.var("%here")
_NONE = build.const(NONE)


def shadow(name: str) -> str:
    return f"{name}?"


def is_tracked(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPLEX_PART


def _finite(node: Expr) -> Expr:
    parts = (build.real(node), build.imag(node)) if node.dtype in COMPLEX_PART else (node,)
    return build.all_of(build.op("isfinite", part) for part in parts)


class Origins:
    """Gives the expression for the origin of an expression, and remembers each."""

    def __init__(self) -> None:
        self._known: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        for node in walk((root,), lambda node: node in self._known or not is_tracked(node.dtype)):
            self._known[node] = self._of(node)
        return self._known.get(root, _NONE)

    def _of(self, node: Expr) -> Expr:
        known = self._known
        if node.op == "const":
            return _NONE
        if node.op == "var":
            return build.var(shadow(node.value))
        if node.op in ("select", "blend"):
            return build.select(node.args[0], known[node.args[1]], known[node.args[2]])
        if node.op == "load":
            stored = build.load(shadow(node.value), "int64", node.args)
            origin = build.blend(build.compare("eq", stored, UNWRITTEN), HERE, stored)
        elif node.op == "reduce":
            start, stop, mask, body = node.args
            origin = build.reduce("min", node.value.var, start, stop, known[body], mask)
            # The least of no terms is infinite by design.
            if node.value.op not in ("min", "max"):
                all_finite = build.reduce("and", node.value.var, start, stop, _finite(body), mask)
                origin = build.blend(all_finite, HERE, origin)
        else:
            operands = [arg for arg in node.args if is_tracked(arg.dtype)]
            inherited = reduce(build.minimum, [known[arg] for arg in operands] or [_NONE])
            origin = build.blend(build.all_of(map(_finite, operands)), HERE, inherited)
        return build.blend(_finite(node), _NONE, origin)
