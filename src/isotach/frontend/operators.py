"""Python's operators by their nodes in the syntax tree, for every front end that reads one."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class Operator(NamedTuple):
    # Its operation in the IR.
    name: str
    spelling: str
    function: Callable[..., Any]


ARITHMETIC: dict[type, Operator] = {
    ast.Add: Operator("add", "+", operator.add),
    ast.Sub: Operator("sub", "-", operator.sub),
    ast.Mult: Operator("mul", "*", operator.mul),
    ast.Div: Operator("div", "/", operator.truediv),
    ast.FloorDiv: Operator("floordiv", "//", operator.floordiv),
    ast.Mod: Operator("mod", "%", operator.mod),
    ast.Pow: Operator("pow", "**", operator.pow),
}
LOGICAL: dict[type, Operator] = {
    ast.BitAnd: Operator("and", "&", operator.and_),
    ast.BitOr: Operator("or", "|", operator.or_),
    ast.BitXor: Operator("xor", "^", operator.xor),
}
COMPARISONS: dict[type, Operator] = {
    ast.Eq: Operator("eq", "==", operator.eq),
    ast.NotEq: Operator("ne", "!=", operator.ne),
    ast.Lt: Operator("lt", "<", operator.lt),
    ast.LtE: Operator("le", "<=", operator.le),
    ast.Gt: Operator("gt", ">", operator.gt),
    ast.GtE: Operator("ge", ">=", operator.ge),
}
# The comparison that says the same of the operands in the other order.
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
FUNCTIONS: dict[type, Callable[..., Any]] = {
    **{node: each.function for node, each in (ARITHMETIC | LOGICAL | COMPARISONS).items()},
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
