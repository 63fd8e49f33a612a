"""GTScript's types and builtins: each rule takes typed values and puts in the casts."""

from __future__ import annotations

from isotach.frontend.gtscript.language import ELEMENT_TYPES
from isotach.frontend.gtscript.nodes import Level, Number, Operation, Value
from isotach.ir.types import BOOL, FLOATS, DType, wrap_integer

FLOAT_FUNCTIONS = (
    *("sqrt", "cbrt", "exp", "log", "log10", "gamma", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
ROUNDINGS = ("floor", "ceil", "trunc", "round", "round_away_from_zero")
FLOAT_TESTS = ("isfinite", "isinf", "isnan")
CASTS = ("int32", "int64", "float32", "float64", "int", "float")
BINARY_FUNCTIONS = ("min", "max", "mod")
BUILTINS = frozenset(("abs", *FLOAT_FUNCTIONS, *ROUNDINGS, *FLOAT_TESTS, *CASTS, *BINARY_FUNCTIONS))

_RANK = {dtype: rank for rank, dtype in enumerate(ELEMENT_TYPES)}


class TypeFault(Exception):
    """A message and a hint, for whoever knows the location."""


def is_widened(value: Value) -> bool:
    return isinstance(value, Operation) and value.widened


def type_of(value: Value) -> DType:
    """The type by the language's rules, which a new temporary takes."""
    return "float32" if is_widened(value) else value.dtype


def convert(value: Value, dtype: DType) -> Value:
    if not (isinstance(value, Operation) and value.widened):
        return value if value.dtype == dtype else Operation("cast", dtype, (value,))
    if dtype == "float32" and value.op == "mul" and (root := value.args[0]) is value.args[1]:  # noqa: SIM102
        # The square of a float32 is exact in float64, so rounding it is one float32 product.
        if isinstance(root, Operation) and root.op == "cast" and root.args[0].dtype == dtype:
            return Operation("mul", dtype, root.args * 2)
    return Operation("cast", dtype, (value,))


def _promoted(op: str, left: Value, right: Value) -> Operation:
    """The operation at the larger of the two types."""
    dtype = left.dtype
    if dtype == right.dtype and not (is_widened(left) or is_widened(right)):
        return Operation(op, dtype, (left, right))
    dtype = max(type_of(left), type_of(right), key=_RANK.__getitem__)
    if dtype == "float32" and (is_widened(left) or is_widened(right)):
        args = [
            each if is_widened(each) else convert(convert(each, dtype), "float64") for each in (left, right)
        ]
        return Operation(op, "float64", tuple(args), widened=True)
    return Operation(op, dtype, (convert(left, dtype), convert(right, dtype)))


def binary(op: str, left: Value, right: Value, float_type: DType) -> Value:
    """`op` is one of add, sub, mul, div, floordiv, mod and pow."""
    if left.dtype == right.dtype == BOOL:
        raise TypeFault(
            "arithmetic on two booleans is not allowed", "use 'and' or 'or', or convert with int()"
        )
    if op == "pow":
        return _power(left, right)
    if op == "div" and left.dtype not in FLOATS and right.dtype not in FLOATS:
        left = convert(left, float_type)
    return _promoted(op, left, right)


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype not in FLOATS and exponent.dtype not in FLOATS:
        if isinstance(exponent, Number) and exponent.value < 0:
            raise TypeFault(
                "an integer cannot be raised to a negative power", "convert the base with float()"
            )
        return _promoted("powi", base, exponent)
    # Neither operand is cast first, so a wide integer takes a float32 with it to float64.
    is_wide = any(each.dtype in ("int32", "int64", "float64") for each in (base, exponent))
    dtype = "float64" if is_wide else "float32"
    widened = is_wide and "float64" not in (type_of(base), type_of(exponent))
    base = convert(base, dtype)
    known = exponent.value if isinstance(exponent, Number) else None
    if known == 2:
        return Operation("mul", dtype, (base, base), widened)
    if known == 0.5:
        return Operation("sqrt", dtype, (base,), widened)
    if exponent.dtype in FLOATS:
        return Operation("pow", dtype, (base, convert(exponent, dtype)), widened)
    return Operation("powi", dtype, (base, convert(exponent, "int64")), widened)


def may_fail(value: Value) -> bool:
    """Whether this is a power of integers whose exponent could turn out to be negative."""
    if not isinstance(value, Operation) or value.op != "powi" or value.dtype in FLOATS:
        return False
    exponent = value.args[1]
    while isinstance(exponent, Operation) and exponent.op == "cast" and exponent.dtype == "int64":
        exponent = exponent.args[0]
    return not isinstance(exponent, Number | Level)


def compare(op: str, left: Value, right: Value) -> Value:
    return Operation(op, BOOL, _promoted(op, left, right).args)


def negate(value: Value) -> Value:
    if value.dtype == BOOL:
        raise TypeFault("a boolean has no sign", "use 'not', or convert it with int() or float()")
    if isinstance(value, Number):
        exact = -value.value
        return Number(exact if value.dtype in FLOATS else wrap_integer(int(exact), value.dtype), value.dtype)
    return _same_type("neg", value)


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    sides = _promoted("choose", if_true, if_false)
    return Operation("choose", sides.dtype, (condition, *sides.args), sides.widened)


def invert(condition: Value) -> Value:
    return Operation("not", BOOL, (condition,))


def builtin(name: str, args: list[Value], int_type: DType, float_type: DType) -> Value:
    if name in BINARY_FUNCTIONS:
        return binary(name, args[0], args[1], float_type) if name == "mod" else _promoted(name, *args)
    (value,) = args
    if name in CASTS or name in ELEMENT_TYPES:
        return convert(value, {"int": int_type, "float": float_type}.get(name, name))
    if name == "abs":
        return value if value.dtype == BOOL else _same_type(name, value)
    if value.dtype not in FLOATS:
        if name in ROUNDINGS:
            return value
        value = convert(value, float_type)
    if name in FLOAT_TESTS:
        return Operation(name, BOOL, (value,))
    if name == "round_away_from_zero":
        size = _same_type("floor", _same_type("add", _same_type("abs", value), Number(0.5, value.dtype)))
        return _same_type("copysign", size, value)
    return _same_type("rint" if name == "round" else name, value)


def _same_type(op: str, *args: Value) -> Value:
    return Operation(op, args[0].dtype, args, is_widened(args[0]))
