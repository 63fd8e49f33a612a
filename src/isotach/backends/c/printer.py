"""Expression nodes as C, with exactly the arithmetic of docs/ir.md."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from isotach.backends.c import arithmetic, elementary
from isotach.backends.c.dialect import C, Dialect, short_name
from isotach.backends.c.library import Helper, Library, wide_unsigned
from isotach.errors import InternalError
from isotach.ir import Expr, build, walk
from isotach.ir.ops import LIBM
from isotach.ir.types import BOOL, COMPLEX_PART, FLOATS, INTEGERS, ITEMSIZE, SIGNED, DType
from isotach.schedule import steps

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_FUNCTIONS = {
    **{name: name for name in (*LIBM, "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fmod")},
    "abs": "fabs",
    "gamma": "tgamma",
}
# Vectorisers fail on the order of booleans, and on choices between them.
_LOGIC = {
    "eq": "(!({0} ^ {1}))",
    "ne": "({0} ^ {1})",
    "lt": "((!{0}) & {1})",
    "le": "((!{0}) | {1})",
    "gt": "({0} & (!{1}))",
    "ge": "({0} | (!{1}))",
    "min": "({0} & {1})",
    "max": "({0} | {1})",
    "not": "(!{0})",
    "blend": "(({0} & {1}) | ((!{0}) & {2}))",
    **{name: f"({{0}} {symbol} {{1}})" for name, symbol in _BITWISE.items()},
}


def _as_name(exponent: float) -> str:
    return repr(exponent).replace(".", "p").replace("-", "m")


class Printer:
    """Prints the expressions of one source file, and then the helpers that they need.

    Every text that it gives may be used as an operand. Nothing in it traps or is undefined.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._library = Library(dialect, {**arithmetic.helpers(dialect), **elementary.HELPERS})

    def prelude(self) -> str:
        """The types and functions that the text printed so far needs."""
        return self._library.text()

    def type(self, dtype: DType) -> str:
        """The type of a value in a register."""
        name = self.dialect.type(dtype)
        if dtype in COMPLEX_PART:
            part = self.dialect.type(COMPLEX_PART[dtype])
            self._library.declare(name, f"typedef struct {{ {part} re, im; }} {name};\n")
        return name

    def storage_type(self, dtype: DType) -> str:
        """The type of an element in memory. C converts to and from `type` by itself."""
        return self.type("uint8" if dtype == BOOL else dtype)

    def constant(self, node: Expr) -> str:
        return self.dialect.literal(node.value, node.dtype)

    def operation(self, node: Expr, operands: Sequence[str]) -> str:
        """An element-wise operation, cast, blend, real, imag or complex. Operands may be repeated in it."""
        op, dtype = node.op, node.args[-1].dtype if node.op == "blend" else node.args[0].dtype
        if op == "cast":
            return self._cast(operands[0], dtype, node.dtype)
        if dtype == BOOL:
            return _LOGIC[op].format(*operands)
        if op in _COMPARISONS:
            return f"({operands[0]} {_COMPARISONS[op]} {operands[1]})"
        if op == "blend":
            return "({} ? {} : {})".format(*operands)
        if op in ("real", "imag"):
            return f"{operands[0]}.{op[:2]}"
        if op == "powi":
            negative = f"{operands[1]} < 0" if node.args[1].dtype in SIGNED else "0"
            return self._call(op, dtype, [*operands, negative])
        text = self._on_floats(node, operands) if dtype in FLOATS else self._on_integers(node, operands)
        if text is None:
            raise InternalError(f"there is no C for {op} of {dtype}")
        return text

    def _call(self, helper: str, dtype: DType, operands: Sequence[str]) -> str:
        return f"{self._library.use(helper, dtype)}({', '.join(operands)})"

    def _cast(self, value: str, source: DType, target: DType) -> str:
        dialect = self.dialect
        if target == BOOL:
            return f"({value} != 0)"
        if source == BOOL:
            return f"({value} ? {dialect.literal(1, target)} : {dialect.literal(0, target)})"
        name = f"{short_name(target)}_from"
        if source in FLOATS and target in INTEGERS:
            name = self._library.use(
                name, source, lambda _: arithmetic.float_to_integer(source, target, dialect)
            )
        elif dialect is C and source in INTEGERS and ITEMSIZE[source] == 8 and target in FLOATS:
            name = self._library.use(name, source, lambda _: arithmetic.wide_to_float(source, target))
        else:
            return f"(({self.type(target)}){value})"
        return f"{name}({value})"

    def _on_floats(self, node: Expr, operands: Sequence[str]) -> str | None:
        op, dtype, a, b = node.op, node.args[0].dtype, operands[0], operands[-1]
        if op == "div" and self.dialect is C and arithmetic.is_small_divisor(node.args[1]):
            divisor = int(node.args[1].value)
            return f"{self._library.use(f'div_{divisor}', dtype, lambda _: arithmetic.divide(divisor))}({a})"
        if op in _ARITHMETIC:
            return f"({a} {_ARITHMETIC[op]} {b})"
        if op in _FUNCTIONS:
            return f"{self.dialect.function(_FUNCTIONS[op], dtype)}({', '.join(operands)})"
        match op:
            case "neg":
                return f"(-{a})"
            case "isnan":
                return f"({a} != {a})"
            case "isinf" | "isfinite":
                size, infinity = self.dialect.function("fabs", dtype), self.dialect.literal(math.inf, dtype)
                return f"({size}({a}) {'==' if op == 'isinf' else '<'} {infinity})"
            case "signbit":
                return (
                    f"(({self.type(f'int{8 * ITEMSIZE[dtype]}')}){self._call('bits', dtype, operands)} < 0)"
                )
            case "min" | "max":
                return self._extreme(node, a, b)
            case "complex":
                return self.dialect.structure.format(self.type(node.dtype), f"{{{a}, {b}}}")
            case "pow" if node.args[1].op == "const":
                return self._constant_power(node, a, b)
            case "pow_power" | "pow_rest" | "pow_end":
                make = partial(elementary.power_step, op, node.value)
                return (
                    f"{self._library.use(f'{op}_{_as_name(node.value)}', dtype, make)}({', '.join(operands)})"
                )
            case "exp" | "log" | "log_tail" | "log_end" | "pow" | "floordiv" | "mod":
                return self._call(op, dtype, operands)
        return None

    def _constant_power(self, node: Expr, base: str, exponent: str) -> str:
        value, dtype = node.args[1].value, node.dtype
        if value in steps.SHORT_EXPONENTS:
            name = self._library.use(f"pow_{_as_name(value)}", dtype, partial(elementary.short_power, value))
            return f"{name}({base})"
        x = build.var("x", dtype)
        if (last := steps.in_steps(build.op("pow", x, node.args[1]))).op == "pow":
            return self._call("pow", dtype, (base, exponent))

        def whole(_: DType) -> Helper:
            texts, lines = {x: "x"}, ""
            for step in walk((last,), texts.__contains__):
                texts[step] = f"step{len(texts)}"
                lines += f"  $T {texts[step]} = {self.operation(step, [texts[arg] for arg in step.args])};\n"
            return Helper(f"$inline $T $self($T x) {{\n{lines}  return {texts[last]};\n}}")

        return f"{self._library.use(f'pow_{_as_name(value)}', dtype, whole)}({base})"

    def _extreme(self, node: Expr, a: str, b: str) -> str:
        """`min` or `max`. Beside a constant that is a number, one comparison also passes on a NaN."""
        first, second = (arg.value if arg.op == "const" else math.nan for arg in node.args)
        beats = "<" if node.op == "min" else ">"
        if not math.isnan(first):
            return f"({a} {beats} {b} ? {a} : {b})"
        if not math.isnan(second):
            return f"({b} {beats}{'' if second else '='} {a} ? {b} : {a})"
        return self._call(node.op, node.dtype, (a, b))

    def _on_integers(self, node: Expr, operands: Sequence[str]) -> str | None:
        op, dtype, a, b = node.op, node.dtype, operands[0], operands[-1]
        kind, wide = self.type(dtype), self.type(wide_unsigned(dtype))
        if op in _ARITHMETIC:
            return f"(({kind})(({wide}){a} {_ARITHMETIC[op]} ({wide}){b}))"
        if op in _BITWISE:
            return f"(({kind})({a} {_BITWISE[op]} {b}))"
        match op:
            case "not":
                return f"(({kind})~{a})"
            case "neg":
                return f"(({kind})(0 - ({wide}){a}))"
            case "abs":
                return f"({a} < 0 ? ({kind})(0 - ({wide}){a}) : {a})" if dtype in SIGNED else a
            case "min" | "max":
                return f"({a} {'<' if op == 'min' else '>'} {b} ? {a} : {b})"
            case "floordiv" | "mod" if node.args[1].op == "const" and node.args[1].value > 0:
                return f"(({kind})({self._by_constant(node, a, b)}))"
            case "floordiv" | "mod" | "shl" | "shr":
                return self._call(op, dtype, operands)
        return None

    def _by_constant(self, node: Expr, a: str, b: str) -> str:
        divisor, dtype = node.args[1].value, node.dtype
        if not divisor & (divisor - 1):
            return f"{a} >> {divisor.bit_length() - 1}" if node.op == "floordiv" else f"{a} & ({b} - 1)"
        if dtype not in SIGNED:
            return f"{a} {'/' if node.op == 'floordiv' else '%'} {b}"
        # For a negative number, floor(a / b) is ~(~a / b).
        sign, wide = f"({a} >> {8 * ITEMSIZE[dtype] - 1})", self.type(wide_unsigned(dtype))
        quotient = f"(({wide})({a} ^ {sign}) / ({wide}){b} ^ ({wide}){sign})"
        return quotient if node.op == "floordiv" else f"({wide}){a} - {quotient} * ({wide}){b}"
