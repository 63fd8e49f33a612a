"""The loop IR: what a schedule lowers a kernel to, and what the printer spells out. See docs/ir.md.

It is in static single assignment form, with structured control flow. An instruction stands for its result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from isotach.errors import InternalError
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import BOOL, INDEX, DType

# Their operands have the result's type. `least` is `a < b ? a : b`, shift counts lie within the width, and
# `quotient` and `remainder` are C's, with a divisor that cannot trap.
ARITHMETIC = {
    **dict.fromkeys(("neg", "not", "abs", "sqrt", "floor", "ceil", "trunc", "rint"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "and", "or", "xor", "copysign", "least", "most"), 2),
    **dict.fromkeys(("shift_left", "shift_right", "quotient", "remainder"), 2),
    # `nan_with` is its first operand, or NaN where one of the others is.
    **dict.fromkeys(("fma", "nan_with"), 3),
}
# For each instruction that stays even if nothing uses it: the number of its blocks.
EFFECTS = {
    **dict.fromkeys(("store", "effect", "invoke", "break", "continue", "return", "leave"), 0),
    **dict.fromkeys(("for", "vectors", "forever", "region"), 1),
    "if": 2,
}


class Instruction:
    """`dtype` is empty if there is no result. A `varying` result has a value for each lane of a vector."""

    __slots__ = ("args", "blocks", "detail", "dtype", "op", "scope", "varying")

    def __init__(
        self, op: str, dtype: DType, args: tuple[Instruction, ...], detail: Any, varying: bool, scope: Any
    ) -> None:
        self.op, self.dtype, self.args, self.detail, self.varying = op, dtype, args, detail, varying
        self.blocks: Sequence[list[Instruction]] = ()
        # The builder's note of where the result can be used.
        self.scope = scope


class Function(NamedTuple):
    name: str
    parameters: tuple[Instruction, ...]
    body: list[Instruction]
    # The type of what it returns.
    dtype: DType = ""
    varying: bool = False

    def __hash__(self) -> int:
        return id(self.body)


def pointer_to(dtype: DType, space: str = "global") -> DType:
    return f"{dtype}*{space}"


def pointee(pointer: DType) -> DType:
    return pointer.partition("*")[0]


def instructions(block: Sequence[Instruction]) -> Iterator[Instruction]:
    """Every instruction at any depth, in order, parents first."""
    for instruction in block:
        yield instruction
        for inner in instruction.blocks:
            yield from instructions(inner)


def verify(function: Function) -> None:
    """Raise an InternalError unless each operand is in scope and has the type that its user needs."""
    visible = set(function.parameters)

    def check(block: list[Instruction]) -> None:
        for node in block:
            for arg in node.args:
                if arg not in visible and arg.op != "const":
                    raise InternalError(f"ill-formed loop IR: {node.op} uses a {arg.op} that is out of scope")
            if len(node.blocks) != EFFECTS.get(node.op, 0) or not _is_well_typed(node):
                operands = ", ".join(map(_type_name, node.args))
                raise InternalError(f"ill-formed loop IR: {_type_name(node)} {node.op}({operands})")
            visible.add(node)
            for inner in node.blocks:
                check(inner)
                visible.difference_update(inner)
            if node.blocks:
                visible.remove(node)

    check(function.body)


def _is_well_typed(node: Instruction) -> bool:
    op, result, types = node.op, (node.dtype, node.varying), [(arg.dtype, arg.varying) for arg in node.args]
    index, mask = (INDEX, False), (BOOL, True)
    if op in ARITHMETIC:
        return types == [result] * ARITHMETIC[op]
    if op in COMPARISONS:
        return result == (BOOL, types[0][1]) and types == types[:1] * 2
    match op:
        case "blend":
            return types == [(BOOL, node.varying), result, result]
        case "load":
            lanes = [mask, (BOOL, False)] * node.varying
            return pointee(types[0][0]) == node.dtype and types[1:] == [index, *lanes]
        case "store":
            lanes = [mask, (BOOL, False)] * types[2][1]
            return pointee(types[0][0]) == types[2][0] and [types[1], *types[3:5]] == [index, *lanes]
        case "gather":
            elements, offsets = (pointee(dtype) for dtype, _ in types)
            return node.varying and elements == node.dtype and offsets in ("int32", INDEX)
        case "offset":
            return types == [result, index]
        case "broadcast":
            return node.varying and types == [(node.dtype, False)]
        case "variable" | "get":
            return types == [result]
        case "set":
            return node.args[0].op == "variable" and types[0] == types[1]
        case "if":
            return types == [(BOOL, False)]
        case "for" | "vectors":
            return types == [index] * 3 + [(BOOL, False)] * (op == "vectors")
        case "convert" | "bitcast" | "real" | "imag" | "complex":
            return all(varying == node.varying for _, varying in types)
        case "call" | "invoke":
            return types == [(parameter.dtype, parameter.varying) for parameter in node.detail.parameters]
        case "library":
            return not node.varying and all(operand == result for operand in types)
    return op in EFFECTS or op in ("builtin", "array", "argument")


def _type_name(node: Instruction) -> str:
    return f"<{node.dtype}>" if node.varying else node.dtype


def format_function(function: Function) -> str:
    names: dict[Instruction, str] = {}

    def name(node: Instruction) -> str:
        return str(node.detail) if node.op == "const" else names.setdefault(node, f"%{len(names)}")

    def lines(block: list[Instruction], indent: str) -> Iterator[str]:
        for node in block:
            detail = node.detail.name if isinstance(node.detail, Function) else node.detail
            result = f"{name(node)}: {_type_name(node)} = " if node.dtype else ""
            operands = ", ".join(map(name, node.args))
            yield f"{indent}{result}{node.op}{f' {detail}' if detail else ''}({operands})"
            for number, inner in enumerate(node.blocks):
                yield from [f"{indent}else"] * bool(number and inner)
                yield from lines(inner, f"{indent}  ")

    parameters = ", ".join(f"{name(p)}: {_type_name(p)}" for p in function.parameters)
    return "\n".join((f"function {function.name}({parameters}):", *lines(function.body, "  ")))
