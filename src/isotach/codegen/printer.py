"""Spells out functions of the loop IR, one statement for each instruction."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from isotach.codegen.dialect import Dialect
from isotach.ir.loops import Function, Instruction, instructions
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import BOOL, COMPLEX_PART, FLOATS, ITEMSIZE

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "quotient": "/",
    "remainder": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    **dict(zip(COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True)),
}
# These may overflow, which only unsigned arithmetic is sure to survive.
_WRAPPING = ("add", "sub", "mul", "neg", "shift_left")
_WIDENINGS = (("float32", "float64"), ("int32", "int64"))
_FUNCTIONS = {"abs": "fabs", "gamma": "tgamma"}


def callees(function: Function) -> list[Function]:
    """The functions that it calls, at any depth, each after its own."""
    called = dict.fromkeys(
        node.detail for node in instructions(function.body) if node.op in ("call", "invoke")
    )
    return list(dict.fromkeys(each for callee in called for each in (*callees(callee), callee)))


@cache
def routine(function: Function, dialect: Dialect, qualifier: str) -> str:
    """A function that many kernels share."""
    return Printer(dialect).function(function, qualifier)


def _identifier(label: str, names: Mapping[str, str]) -> str:
    """In lower case, and so no macro's. The number that follows it sets it apart from all else."""
    parameter, _, dim = label.partition(".")
    words = re.findall("[a-z0-9]+", names.get(parameter, parameter).lower())
    name = "_".join([*words, *[f"stride{dim}"] * bool(dim)])
    return name if name[:1].isalpha() else f"v{name}"


class Printer:
    def __init__(
        self, dialect: Dialect, labels: Mapping[Instruction, str] = {}, names: Mapping[str, str] = {}
    ) -> None:
        """`labels` names values after a kernel's parameters or their strides; `names` has the user's."""
        self._dialect = dialect
        self._labels = {value: _identifier(label, names) for value, label in labels.items()}
        self._names: dict[Instruction, str] = {}
        self._count = 0

    def _type(self, node: Instruction | Function) -> str:
        return self._dialect.vector(node.dtype) if node.varying else self._dialect.type(node.dtype)

    def _macro(self, name: str, vector: Instruction, args: Sequence[str]) -> str:
        """Its first argument is the type of the vector, or of each part of a complex one."""
        part = COMPLEX_PART.get(vector.dtype)
        kind = self._dialect.vector(part or vector.dtype)
        return f"{name}{'_COMPLEX' * bool(part)}({kind}, {', '.join(args)})"

    def name(self, node: Instruction) -> str:
        name = self._names.get(node)
        if name is None:
            if node.op == "const":
                name = (
                    node.detail
                    if isinstance(node.detail, str)
                    else self._dialect.literal(node.detail, node.dtype)
                )
            elif node.op == "parameter":
                name = node.detail
            else:
                self._count += 1
                if node.op == "offset" and node.args[0] in self._labels:
                    self._labels[node] = self._labels[node.args[0]]
                label = self._labels.get(node)
                name = f"{label}_{self._count}" if label else f"{'i' if node.blocks else 't'}{self._count}"
            self._names[node] = name
        return name

    def declaration(self, node: Instruction) -> str:
        kind = self._type(node)
        return f"{kind}{self.name(node)}" if kind[-1] == "*" else f"{kind} {self.name(node)}"

    def function(self, function: Function, qualifier: str) -> str:
        parameters = ", ".join(map(self.declaration, function.parameters)) or "void"
        result = self._type(function) if function.dtype else "void"
        return f"{qualifier} {result} {function.name}({parameters}) {{\n{self.body(function)}}}\n"

    def body(self, function: Function) -> str:
        return "".join(self._block(function.body, "  "))

    def _block(self, block: Sequence[Instruction], indent: str) -> Iterator[str]:
        for node in block:
            args = [self.name(arg) for arg in node.args]
            if not node.blocks:
                yield f"{indent}{self._statement(node, args)};\n"
                continue
            yield f"{indent}{self._header(node, args)}{{\n"
            yield from self._block(node.blocks[0], f"{indent}  ")
            if node.op == "if" and node.blocks[1]:
                yield f"{indent}}} else {{\n"
                yield from self._block(node.blocks[1], f"{indent}  ")
            is_left = node.op == "region" and node in self._names
            end = f" after_{self.name(node)}:;" if is_left else ")" * (node.op == "vectors")
            yield f"{indent}}}{end}\n"

    def _header(self, node: Instruction, args: list[str]) -> str:
        match node.op:
            case "if":
                return f"if ({f'SELDOM({args[0]})' if node.detail else args[0]}) "
            case "for":
                start, stop, step = args
                name, test = self.name(node), ">" if step.startswith("(-") else "<"
                hint = f"{node.detail.upper()} " if node.detail else ""
                return (
                    f"{hint}for ({self.declaration(node)} = {start}; {name} {test} {stop}; {name} += {step}) "
                )
            case "vectors":
                return f"EACH_VECTOR{'_TWICE' if node.detail else ''}({self.name(node)}, {', '.join(args)}, "
        return "for (;;) " if node.op == "forever" else ""

    def _statement(self, node: Instruction, args: list[str]) -> str:
        match node.op:
            case "store" if node.args[2].varying:
                macro = "STREAM" if len(args) > 5 else "STORE"
                return self._macro(macro, node.args[2], (f"{args[0]} + {args[1]}", *args[2:]))
            case "store":
                return "{}[{}] = {}".format(*args)
            case "set":
                return "{} = {}".format(*args)
            case "array":
                return self._dialect.array(node.dtype, self.name(node), args[0])
            case "break" | "continue" | "return":
                return " ".join((node.op, *args))
            case "leave":
                return f"goto after_{args[0]}"
            case "invoke":
                call = f"{node.detail.name}({', '.join(args)})"
                return f"RETURN_UNLESS_ZERO({call})" if node.detail.dtype else call
        text = self._value(node, args)
        return f"{self.declaration(node)} = {text}" if node.dtype else text

    def _value(self, node: Instruction, args: list[str]) -> str:
        op = node.op
        if op in ("variable", "get"):
            return args[0]
        if op == "offset":
            return " + ".join(args)
        if op in ("real", "imag"):
            return f"{args[0]}.{op[:2]}"
        if op == "complex":
            return f"{{{', '.join(args)}}}"
        if op in ("builtin", "effect", "call"):
            cast = f"({self._type(node)})" if "*" in node.dtype else ""
            if op == "effect" and (vector := next((arg for arg in node.args if arg.varying), None)):
                return cast + self._macro(node.detail, vector, args)
            return f"{cast}{node.detail.name if op == 'call' else node.detail}({', '.join(args)})"
        return self._vector(node, args) if node.varying else self._scalar(node, args)

    def _vector(self, node: Instruction, args: list[str]) -> str:
        op, kind = node.op, self._type(node)
        if op in COMPARISONS:
            return f"COMPARE({self._type(node.args[0])}, {op.upper()}, {args[0]}, {args[1]})"
        if op in _SYMBOLS:
            return f"{args[0]} {_SYMBOLS[op]} {args[1]}"
        match op:
            case "neg" | "not":
                return f"{'-' if op == 'neg' else '~'}{args[0]}"
            case "bitcast":
                return f"({kind}){args[0]}"
            case "convert" if (node.args[0].dtype, node.dtype) in _WIDENINGS:
                return f"WIDEN({kind}, {args[0]})"
            case "load":
                return self._macro("LOAD", node, (f"{args[0]} + {args[1]}", *args[2:]))
        return self._macro(op.upper(), node, args)

    def _scalar(self, node: Instruction, args: list[str]) -> str:
        op, dtype, dialect = node.op, node.dtype, self._dialect
        if op in _WRAPPING and dtype not in FLOATS and not (dialect.wraps and ITEMSIZE[dtype] >= 4):
            args = [f"({dialect.type('uint64' if ITEMSIZE[dtype] == 8 else 'uint32')}){arg}" for arg in args]
        if op in _SYMBOLS:
            return f"{args[0]} {_SYMBOLS[op]} {args[1]}"
        match op:
            case "load":
                return "{}[{}]".format(*args)
            case "neg" | "not":
                return f"{'-' if op == 'neg' else '!' if dtype == BOOL else '~'}{args[0]}"
            case "blend":
                return "{} ? {} : {}".format(*args)
            case "least" | "most":
                return "{0} {2} {1} ? {0} : {1}".format(*args, "<" if op == "least" else ">")
            case "nan_with":
                return "SELDOM(({1} != {1}) | ({2} != {2})) ? {1} + {2} : {0}".format(*args)
            case "convert":
                return f"({self._type(node)}){args[0]}"
            case "bitcast":
                return f"BITCAST({self._type(node)}, {self._type(node.args[0])}, {args[0]})"
        name = node.detail if op == "library" else op
        return f"{dialect.function(_FUNCTIONS.get(name, name), dtype)}({', '.join(args)})"
