"""Rough costs, in units of one vector addition."""

from __future__ import annotations

from collections.abc import Iterable

from isotach.ir import Expr, walk
from isotach.ir.ops import LIBM
from isotach.ir.types import INDEX

_WEIGHTS = {
    **dict.fromkeys(("const", "var", "size", "real", "imag", "complex"), 0.0),
    **dict.fromkeys(LIBM, 100.0),
    **dict.fromkeys(("floordiv", "mod", "fmod", "powi"), 20.0),
    "min": 2.0,
    "max": 2.0,
    "div": 10.0,
    "sqrt": 14.0,
    "exp": 22.0,
    "log": 28.0,
    "pow": 70.0,
    "log_tail": 22.0,
    "log_end": 10.0,
    "pow_power": 10.0,
    "pow_rest": 14.0,
    "pow_end": 24.0,
    "load": 0.5,
}
_GATHER = 2.0


def cost(nodes: Iterable[Expr]) -> float:
    """The work of evaluating each of these nodes once. Plain index arithmetic is free."""
    total = 0.0
    for node in nodes:
        if node.op == "load" and any(index.reads_memory for index in node.args):
            total += _GATHER
        elif node.dtype != INDEX or node.op not in ("add", "sub", "mul") or node.reads_memory:
            total += _WEIGHTS.get(node.op, 1.0)
    return total


def value_cost(value: Expr, axes: Iterable[str]) -> float:
    """The work of one more evaluation of `value`: what does not vary along `axes` is done once anyway."""
    names = frozenset(axes)
    return cost(walk((value,), lambda node: node.free.isdisjoint(names)))
