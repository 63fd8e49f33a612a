"""Outer expressions as instructions.

Every node is evaluated once, whatever guards it, so the code follows nodes and not paths. That is safe
because the machine's loads never leave their buffer. What a `checked` finds travels beside the value as a
fault, which a guard drops if its side is not taken.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from functools import cache, lru_cache, partial

from isotach.errors import InternalError, Location
from isotach.ir import Assign, Block, Expr, While, build, definitions, walk
from isotach.ir.build import TRUE, ZERO
from isotach.ir.ops import INEXACT
from isotach.ir.types import BOOL, COMPLEX_PART, FLOATS, INDEX, ITEMSIZE, UNSIGNED, DType
from isotach.runtime.native import enumeration
from isotach.runtime.native.assembler import Assembler, kind
from isotach.runtime.plan import function_of, function_operands, raise_failure

_MIRRORED = {"gt": "lt", "ge": "le"}


_definition = lru_cache(maxsize=1 << 10)(definitions.definition)


@cache
def _instruction(name: str, dtype: DType) -> str | None:
    """See `Op` in machine.c. Unsigned numbers and booleans share most instructions with other integers."""
    prefixes = "F" if dtype in FLOATS else "UI" if dtype in UNSIGNED else "BI" if dtype == BOOL else "I"
    candidates = (f"{prefix}_{name.upper()}" for prefix in prefixes)
    return next((candidate for candidate in candidates if candidate in enumeration("Op")), None)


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
        functions: Mapping[Expr, int],
        location: Location | None = None,
    ) -> None:
        self._assembler = assembler
        self._functions = functions
        self._location = location
        self._used = 0
        self._known: dict[Expr, int] = {}

    def __call__(self, root: Expr) -> int:
        """The register that will hold the value."""
        if root.can_fail:
            buffers: list[str] = []
            fault = self._value(_fault_of(root, buffers))
            self._assembler.fail_if(fault, partial(_out_of_range, buffers, self._location), len(buffers))
        return self._value(root)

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
                return assembler.descriptor(node.value[0]).size(node.value[1])
            case "checked" | "complex":
                return args[0]
            case "load":
                return self._load(node, 0)
            case "real" | "imag":
                return self._part(node.args[0], node.op == "imag")
            case "select" | "blend":
                return self.emit("BLEND", args[1], args[2], args[0])
            case "convert":
                return self._convert(args[0], node.args[0].dtype, node.dtype)
            case "gt" | "ge":
                return self._node(Expr(_MIRRORED[node.op], BOOL, node.args[::-1]), args[::-1])
        if node.op in INEXACT:
            operands = function_operands(node, args) or args
            return self.emit("FUNCTION", operands[0], operands[-1], self._functions[function_of(node)])
        if instruction := _instruction(node.op, node.args[0].dtype):
            return self._narrow(self.emit(instruction, *args), node.dtype)
        return self._by_definition(function_of(node), args)

    def _by_definition(self, function: Expr, args: list[int]) -> int:
        """An operation that the machine lacks, from the one meaning that kernels have for it."""
        registers = dict(zip(function.args, args, strict=True))
        if function.op == "powi":
            body, result = definitions.integer_power(*function.args)
            self._statements(body, registers)
            return self._given(registers, result)
        if (definition := _definition(function)) is None:
            raise InternalError(f"a plan cannot compute {function.op} of {function.args[0].dtype}")
        return self._given(registers, definition)

    def _given(self, registers: Mapping[Expr, int], root: Expr) -> int:
        outside, self._known = self._known, dict(registers)
        value = self._value(root)
        self._known = outside
        return value

    def _statements(self, block: Block, registers: dict[Expr, int]) -> None:
        assembler = self._assembler
        for stmt in block:
            match stmt:
                case Assign():
                    variable = build.var(stmt.name, stmt.value.dtype)
                    target = registers.setdefault(variable, assembler.registers())
                    assembler.emit("MOVE", target, self._given(registers, stmt.value))
                case While():
                    top = assembler.here
                    leave = assembler.emit("JUMP_UNLESS", 0, self._given(registers, stmt.condition))
                    self._statements(stmt.body, registers)
                    assembler.emit("JUMP", top)
                    assembler.land([leave])

    def _constant(self, value: float) -> int:
        return self.emit(
            "CONST", struct.unpack("q", struct.pack("d", value))[0] if type(value) is float else int(value)
        )

    def _load(self, node: Expr, byte: int) -> int:
        assembler, part = self._assembler, COMPLEX_PART.get(node.dtype, node.dtype)
        table = [kind(part), ITEMSIZE[node.dtype], len(node.args), *map(self._known.__getitem__, node.args)]
        value = self.emit("LOAD", assembler.descriptor(node.value).start, byte, assembler.table(table))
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

    def _convert(self, register: int, old: DType, new: DType) -> int:
        if (old in FLOATS) == (new in FLOATS):
            return self._narrow(register, new)
        return self.emit("TO_INTEGER" if old in FLOATS else "FROM_INTEGER", register, kind(old), kind(new))

    def _reduce(self, node: Expr) -> int:
        assembler, dtype = self._assembler, node.dtype
        combine, name, lanes = node.value
        step = build.op(combine, build.var("total", dtype), build.var("term", dtype))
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
        leave = assembler.emit("JUMP_UNLESS", 0, self.emit("I_LT", position, end))
        skip = [] if mask is TRUE else [assembler.emit("JUMP_UNLESS", 0, self._value(mask))]
        lane = self.emit("I_AND", self.emit("I_SUB", position, first), self._constant(lanes - 1))
        joined = self._node(step, [self.emit("GET_AT", totals, lane), self._value(body)])
        assembler.emit("SET_AT", totals, joined, lane)
        assembler.land(skip)
        assembler.emit("I_ADD", position, position, self._constant(1))
        assembler.emit("POLL", top, assembler.registers())
        assembler.emit("JUMP", top)
        assembler.land([leave])
        self._known = outside
        parts = list(range(totals, totals + lanes))
        while half := len(parts) // 2:
            pairs = zip(parts[:half], parts[half:], strict=True)
            parts = [self._node(step, list(pair)) for pair in pairs]
        return parts[0]
