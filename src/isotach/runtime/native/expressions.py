"""Outer expressions as instructions.

Every node is evaluated once, whatever guards it, so the code follows nodes and not paths. That is safe
because the machine's loads never leave their buffer. What a `checked` finds travels beside the value as a
fault, which a guard drops if its side is not taken.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Mapping
from functools import partial

from isotach.errors import Location
from isotach.ir import Expr, build, walk
from isotach.ir.build import TRUE, ZERO
from isotach.ir.ops import INEXACT
from isotach.ir.types import BOOL, COMPLEX_PART, FLOATS, INDEX, ITEMSIZE, UNSIGNED, DType
from isotach.runtime.native.assembler import Assembler, kind, number
from isotach.runtime.plan import function_of, function_operands, raise_failure

_SIGN_BIT = 1 << 63
_ANY_INTEGER = {name: name.upper() for name in ("add", "sub", "mul", "and", "or", "xor", "shl", "eq", "ne")}
_ON_SIGNED = _ANY_INTEGER | {"floordiv": "DIV", "mod": "MOD", "shr": "SHR", "lt": "LT", "le": "LE"}
_ON_UNSIGNED = _ANY_INTEGER | {"floordiv": "UDIV", "mod": "UMOD", "shr": "USHR", "lt": "ULT", "le": "ULE"}
_ON_FLOATS = {
    name: f"F{name.upper()}"
    for name in ("add", "sub", "mul", "div", "floordiv", "mod", "powi", "eq", "ne", "lt", "le")
}
_MIRRORED = {"gt": "lt", "ge": "le"}


def _out_of_range(buffers: list[str], location: Location | None, fault: int) -> None:
    from isotach.transforms.outline import out_of_range

    raise_failure("IndexError", out_of_range(buffers[fault - 1]), location)


def _first(earlier: Expr, later: Expr) -> Expr:
    if earlier is ZERO or later is ZERO:
        return later if earlier is ZERO else earlier
    return build.select(build.op("ne", earlier, ZERO), earlier, later)


def _fault_of(root: Expr, buffers: list[str]) -> Expr:
    """An expression that is 0, or `n + 1` where evaluating `root` fails a check on `buffers[n]`."""
    faults: dict[Expr, Expr] = {}
    for node in walk((root,), lambda node: not node.can_fail):
        inner = [faults.get(arg, ZERO) for arg in node.args]
        if node.op in ("select", "blend"):
            inner[1:] = [build.select(node.args[0], inner[1], inner[2])]
        elif node.op == "reduce":
            term = _first(inner[2], build.select(node.args[2], inner[3], ZERO))
            greatest = build.reduce("max", node.value.var, node.args[0], node.args[1], term)
            inner[2:] = [build.op("max", greatest, ZERO)]
        elif node.op == "checked":
            buffers.append(node.value)
            position, length = node.args
            inside = build.all_of([build.op("ge", position, ZERO), build.op("lt", position, length)])
            inner.append(build.select(inside, ZERO, build.const(len(buffers))))
        faults[node] = ZERO
        for fault in reversed(inner):
            faults[node] = _first(fault, faults[node])
    return faults[root]


class Expressions:
    """Encodes the expressions of one statement. A complex value is two registers, for `real` and `imag`."""

    def __init__(
        self,
        assembler: Assembler,
        library: ctypes.CDLL,
        functions: Mapping[Expr, int],
        location: Location | None = None,
    ) -> None:
        self._assembler = assembler
        self._library = library
        self._functions = functions
        self._location = location
        self._used = 0
        self._known: dict[Expr, int] = {}

    def __call__(self, root: Expr) -> int:
        """The register that will hold the value."""
        if root.can_fail:
            buffers: list[str] = []
            self.raise_if(
                self._value(_fault_of(root, buffers)), partial(_out_of_range, buffers, self._location)
            )
        return self._value(root)

    def raise_if(self, register: int, fail: Callable[[int], None]) -> None:
        self._assembler.emit("RAISE_IF", 0, register, 0, self._assembler.pointer(fail))

    def box(self, root: Expr, slot: int) -> int:
        """Put the value into a slot as a Python number."""
        parts = (build.real(root), build.imag(root)) if root.dtype in COMPLEX_PART else (root, root)
        self._assembler.emit("BOX", slot, self(parts[0]), self(parts[1]), kind(root.dtype))
        return slot

    def emit(self, operation: str, a: int = 0, b: int = 0, c: int = 0) -> int:
        """Emit an instruction that sets a spare register, and give that."""
        register = self._assembler.spare_register(self._used)
        self._used += 1
        self._assembler.emit(operation, register, a, b, c)
        return register

    def _value(self, root: Expr) -> int:
        def skip(node: Expr) -> bool:
            if node.op == "reduce" and node not in self._known:
                self._known[node] = self._reduce(node)
            return node in self._known

        for node in walk((root,), skip):
            if node not in self._known:
                self._known[node] = self._node(node, [self._known[arg] for arg in node.args])
        return self._known[root]

    def _node(self, node: Expr, args: list[int]) -> int:
        assembler = self._assembler
        match node.op:
            case "const":
                return self._constant(node.value)
            case "var":
                return assembler.variable(node.value)
            case "size":
                return assembler.place(node.value[0]).size(node.value[1])
            case "checked" | "complex":
                return args[0]
            case "load":
                return self._load(node, 0)
            case "real" | "imag":
                return self._part(node.args[0], node.op == "imag")
            case "select" | "blend":
                return self.emit("BLEND", args[1], args[2], args[0])
            case "cast":
                return self._cast(args[0], node.args[0].dtype, node.dtype)
        if node.op in INEXACT:
            operands = function_operands(node, args) or args
            return self.emit("FUNCTION", operands[0], operands[-1], self._functions[function_of(node)])
        dtype = node.args[0].dtype
        if node.op == "powi" and dtype not in FLOATS:
            kinds = assembler.data(kind(arg.dtype) for arg in node.args)
            return self._narrow(self.emit("POWI", args[0], args[1], kinds), dtype)
        return self._narrow(self._operate(node.op, dtype, args), node.dtype)

    def _constant(self, value: float) -> int:
        return self.emit(
            "CONST", struct.unpack("q", struct.pack("d", value))[0] if type(value) is float else int(value)
        )

    def _load(self, node: Expr, byte: int) -> int:
        assembler, part = self._assembler, COMPLEX_PART.get(node.dtype, node.dtype)
        table = [kind(part), ITEMSIZE[node.dtype], len(node.args), *map(self._known.__getitem__, node.args)]
        value = self.emit("LOAD", assembler.place(node.value).start, byte, assembler.data(table))
        return self._narrow(value, part) if part in UNSIGNED else value

    def _part(self, whole: Expr, imaginary: bool) -> int:
        if whole.op == "complex":
            return self._known[whole.args[imaginary]]
        if whole.op == "load":
            return self._load(whole, ITEMSIZE[whole.dtype] // 2) if imaginary else self._known[whole]
        condition, *sides = whole.args
        chosen, other = (self._part(side, imaginary) for side in sides)
        return self.emit("BLEND", chosen, other, self._known[condition])

    def _narrow(self, register: int, dtype: DType) -> int:
        if dtype == "float32":
            return self.emit("ROUND32", register)
        if dtype == BOOL or ITEMSIZE[dtype] == 8:
            return register
        return self.emit("WRAP", register, 64 - 8 * ITEMSIZE[dtype], kind(dtype))

    def _cast(self, register: int, old: DType, new: DType) -> int:
        if new == BOOL:
            return self.emit("FNE" if old in FLOATS else "NE", register, self._constant(0))
        if old in FLOATS and new not in FLOATS:
            return self.emit("TO_INTEGER", register, 0, self._assembler.data(number(new)))
        if new in FLOATS and old not in FLOATS:
            return self.emit("FROM_INTEGER", register, kind(old), kind(new))
        return self._narrow(register, new)

    def _operate(self, name: str, dtype: DType, args: list[int]) -> int:
        if name in _MIRRORED:
            name, args = _MIRRORED[name], args[::-1]
        direct = _ON_FLOATS if dtype in FLOATS else _ON_UNSIGNED if dtype in UNSIGNED else _ON_SIGNED
        a, b = args[0], args[-1]
        if name in direct:
            return self.emit(direct[name], a, b, kind(dtype))
        if name in ("min", "max"):
            first = self._operate("lt" if name == "min" else "gt", dtype, args)
            first = self.emit("OR", first, self.emit("FNE", a, a)) if dtype in FLOATS else first
            return self.emit("BLEND", a, b, first)
        if dtype in FLOATS:
            return self._on_floats(name, args)
        if name == "not":
            return self.emit("XOR", a, self._constant(1 if dtype == BOOL else -1))
        negated = self.emit("SUB", zero := self._constant(0), a)
        return (
            negated
            if name == "neg"
            else self.emit("BLEND", negated, a, self._operate("lt", dtype, [a, zero]))
        )

    def _on_floats(self, name: str, args: list[int]) -> int:
        a = args[0]
        match name:
            case "neg":
                return self.emit("XOR", a, self._constant(_SIGN_BIT))
            case "abs":
                return self.emit("AND", a, self._constant(_SIGN_BIT - 1))
            case "signbit":
                return self.emit("LT", a, self._constant(0))
            case "isnan":
                return self.emit("FNE", a, a)
            case "isinf" | "isfinite":
                size = self._on_floats("abs", args)
                return self.emit("FEQ" if name == "isinf" else "FLT", size, self._constant(math.inf))
        function = ctypes.cast(getattr(self._library, name), ctypes.c_void_p).value or 0
        return self.emit(f"MATH{len(args)}", a, args[-1], function)

    def _reduce(self, node: Expr) -> int:
        assembler, dtype = self._assembler, node.dtype
        combine, name, lanes = node.value
        start, stop, mask, body = node.args
        first, end, identity = map(self._value, (start, stop, build.identity(combine, dtype)))
        totals = assembler.registers(lanes)
        for lane in range(lanes):
            assembler.emit("MOVE", totals + lane, identity)
        position = self.emit("MOVE", first)
        outside = self._known
        self._known = {known: register for known, register in outside.items() if name not in known.free}
        self._known[build.var(name, INDEX)] = position
        top = assembler.here
        leave = assembler.emit("JUMP_UNLESS", 0, self.emit("LT", position, end))
        skip = [] if mask is TRUE else [assembler.emit("JUMP_UNLESS", 0, self._value(mask))]
        lane = self.emit("AND", self.emit("SUB", position, first), self._constant(lanes - 1))
        joined = self._operate(combine, dtype, [self.emit("GET_AT", totals, lane), self._value(body)])
        assembler.emit("SET_AT", totals, self._narrow(joined, dtype), lane)
        assembler.land(skip)
        assembler.emit("ADD", position, position, self._constant(1))
        assembler.emit("POLL")
        assembler.emit("JUMP", top)
        assembler.land([leave])
        self._known = outside
        parts = list(range(totals, totals + lanes))
        while half := len(parts) // 2:
            pairs = zip(parts[:half], parts[half:], strict=True)
            parts = [self._narrow(self._operate(combine, dtype, list(pair)), dtype) for pair in pairs]
        return parts[0]
