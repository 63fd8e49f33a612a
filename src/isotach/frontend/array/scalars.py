"""Python's own numbers: arithmetic with its exceptions, the built-in functions, and `math`."""

from __future__ import annotations

import math
import operator
from decimal import Context, Decimal, localcontext
from functools import cache, partial
from typing import Any

import numpy as np

from isotach.frontend.array import complex_formulas, dtypes, float_checks, formulas, overflow
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.formulas import is_negative, is_zero, like
from isotach.frontend.array.operands import as_array, as_index, as_operand, check_fits
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.values import Array, Scalar, as_scalar, call, length, product
from isotach.ir import Expr, build
from isotach.ir.build import op
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import BOOL, DTYPES, FLOATS, INDEX

_FLOAT = "float64"
_KINDS: dict[str, type] = {BOOL: bool, INDEX: int, _FLOAT: float, "complex128": complex}
_BITWISE = {"and": "and", "or": "or", "xor": "xor", "invert": "not", "lshift": "shl", "rshift": "shr"}
_COMPLEX: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "pos": np.positive,
    "eq": np.equal,
    "ne": np.not_equal,
}
_OUT_OF_RANGE = "the result of a power is out of range"


def _number(builder: Builder, value: Expr) -> Scalar:
    return Scalar(builder, value, _KINDS[value.dtype])


def arithmetic(builder: Builder, name: str, *operands: Scalar) -> Scalar:
    """The operator `name` on Python numbers."""
    kind = max((operand.type for operand in operands), key=dtypes.PYTHON_NUMBERS.index)
    if kind is bool and name not in ("and", "or", "xor"):
        kind = int
    # Python says whether the operator is defined for these types.
    getattr(operator, f"__{name}__")(*(1 if item.type is bool else item.type(1) for item in operands))
    values = [dtypes.convert(operand.expr, np.dtype(kind)) for operand in operands]
    if kind is complex:
        return _number(builder, _complex(builder, name, values))
    if name in ("truediv", "floordiv", "mod"):
        builder.require(op("ne", values[1], like(0, values[1])), ZeroDivisionError, "division by zero")
    if name == "truediv":
        return _number(builder, op("div", *(build.cast(value, _FLOAT) for value in values)))
    if name == "pow":
        base, exponent = values
        return _number(builder, (_integer_power if kind is int else power)(builder, base, exponent))
    if name in ("lshift", "rshift"):
        builder.require(op("ge", values[1], build.ZERO), ValueError, "negative shift count")
    result = values[0] if name == "pos" else op(_BITWISE.get(name, name), *values)
    if name in COMPARISONS and kind is int:
        result = build.compare(name, *values)
    elif name in COMPARISONS and {operand.type for operand in operands} == {int, float}:
        result = _exact_comparison(builder, result, name, *(operand.expr for operand in operands))
    elif kind is int and result.op != "const":
        overflow.refuse(builder, name, values, result)
    elif kind is int and name not in COMPARISONS and all(value.op == "const" for value in values):
        return as_scalar(builder, getattr(operator, f"__{name}__")(*(value.value for value in values)))
    return _number(builder, result)


def _exact_comparison(builder: Builder, rounded: Expr, name: str, a: Expr, b: Expr) -> Expr:
    """Python does not round an integer to compare it with a float. That matters only in a tie."""
    whole, real = (a, b) if a.dtype == INDEX else (b, a)
    if (real.op == "const" and not 2**53 <= abs(real.value) <= 2**63) or overflow.is_float(builder, whole):
        return rounded
    is_tie = op("and", op("eq", build.cast(whole, _FLOAT), real), op("not", overflow.fits(real, 53)))
    # By halves, as 2**63 is such a float.
    half = build.cast(op("mul", real, like(0.5, real)), INDEX)
    sides = (op("sub", whole, half), half)
    exact = op(name, *(sides if whole is a else sides[::-1]))
    return op("or", op("and", is_tie, exact), op("and", op("not", is_tie), rounded))


def _integer_power(builder: Builder, base: Expr, exponent: Expr) -> Expr:
    whole = builder.decide(op("ge", exponent, build.ZERO))
    as_float = build.cast(base, _FLOAT)
    if whole is None:
        raise Unsupported("the type of int ** int depends on a sign that is known only at run time")
    if not whole:
        return power(builder, as_float, build.cast(exponent, _FLOAT))
    is_square = (
        exponent.op == "const" and exponent.value <= 2 and overflow.is_safe_product(builder, base, base)
    )
    if not is_square and not (base.op == "const" and abs(base.value) <= 1):
        builder.require(overflow.fits(op("powi", as_float, exponent)), OverflowError, overflow.TOO_LARGE)
        builder.unbounded.add(op("powi", base, exponent))
    return op("powi", base, exponent)


def power(builder: Builder, base: Expr, exponent: Expr, error: type[Exception] = ZeroDivisionError) -> Expr:
    defined = op("not", op("and", is_zero(base), is_negative(exponent)))
    builder.require(defined, error, "zero cannot be raised to a negative power")
    whole = op("eq", op("floor", exponent), exponent)
    if exponent.op == "const":
        whole = build.const(exponent.value.is_integer(), BOOL)
    elif exponent.op == "cast" and exponent.args[0].dtype not in FLOATS:
        whole = build.TRUE
    is_real = op("or", whole, op("not", is_negative(base)))
    if error is not ValueError and builder.decide(is_real) is False:
        raise Unsupported("a negative number to a fractional power is complex")
    builder.require(is_real, ValueError, "a negative number is raised to a fractional power")
    result = formulas.power(base, exponent)
    builder.require(op("not", _overflows(base, exponent, result)), OverflowError, _OUT_OF_RANGE)
    return result


def _overflows(base: Expr, exponent: Expr, result: Expr) -> Expr:
    """For a constant exponent the base alone tells, so that the test can be made at entry."""
    if exponent.op != "const":
        return build.all_of([op("isinf", result), op("isfinite", base), op("isfinite", exponent)])
    is_whole = base.op == "cast" and base.args[0].dtype == INDEX
    if not math.isfinite(exponent.value) or -0.9 <= exponent.value <= 1 or (is_whole and exponent.value < 16):
        return build.FALSE
    size, limit = op("abs", base), like(_last_safe_base(exponent.value), base)
    if exponent.value < 0:
        return op("lt", size, limit)
    return op("and", op("gt", size, limit), op("lt", size, like(math.inf, base)))


@cache
def _last_safe_base(exponent: float) -> float:
    """The base furthest from one whose power is finite. It is found by bisecting the bits."""
    safe, beyond = np.array([1.0, math.inf if exponent > 0 else 0.0]).view(np.int64).tolist()
    with localcontext(Context(prec=40, traps=[])):
        while abs(beyond - safe) > 1:
            middle = (safe + beyond) // 2
            # Decimals give the same limit on every platform.
            base = Decimal(float(np.int64(middle).view(np.float64)))
            safe, beyond = (safe, middle) if math.isinf((+base) ** Decimal(exponent)) else (middle, beyond)
    return float(np.int64(safe).view(np.float64))


def _complex(builder: Builder, name: str, values: list[Expr]) -> Expr:
    divide = partial(complex_formulas.divide, by_reciprocal=False)
    if name == "abs":
        return op("hypot", *dtypes.parts(values[0]))
    if name == "truediv":
        builder.require(complex_formulas.nonzero(values[1]), ZeroDivisionError, "complex division by zero")
        return divide(*values)
    if name != "pow":
        return complex_formulas.COMPLEX_FORMULAS[_COMPLEX[name]](*values)
    real, imag = dtypes.parts(values[1])
    defined = op(
        "or", op("and", is_zero(imag), op("not", is_negative(real))), complex_formulas.nonzero(values[0])
    )
    builder.require(defined, ZeroDivisionError, "zero to a negative or complex power")
    result = complex_formulas.power(values[0], values[1], divide)
    is_infinite = op("or", *(op("isinf", part) for part in dtypes.parts(result)))
    builder.require(op("not", is_infinite), OverflowError, _OUT_OF_RANGE)
    return result


def _only_element(builder: Builder, value: Any) -> Scalar:
    operand = as_operand(builder, value)
    if isinstance(operand, Scalar):
        return operand
    if not builder.decide(build.compare("eq", product(operand.dims), 1)):
        raise Unsupported("an array that may not have exactly one element is used as a number")
    return Scalar(builder, builder.let(operand.at((build.ZERO,) * operand.ndim)), operand.dtype.type)


def _real(builder: Builder, value: Any) -> Expr:
    number = as_scalar(builder, value)
    if number.dtype.kind == "c":
        raise Unsupported("a complex number is used as a real one")
    return number.expr


@handles(bool, operator.truth)
def truth(builder: Builder, value: Any, /) -> Scalar:
    if isinstance(value, list | tuple):
        return as_scalar(builder, bool(value))
    number = _only_element(builder, value).expr
    return _number(
        builder,
        op("ne", number, build.ZERO) if number.dtype == INDEX else dtypes.convert(number, np.dtype(bool)),
    )


@handles(operator.not_)
def _not(builder: Builder, value: Any, /) -> Scalar:
    return _number(builder, op("not", truth(builder, value).expr))


def to_integer(builder: Builder, number: Expr, rounding: str = "trunc") -> Scalar:
    if number.dtype in FLOATS:
        builder.require(op("eq", number, number), ValueError, "cannot convert float NaN to integer")
        builder.require(
            overflow.fits(number), OverflowError, "cannot convert this float to an integer of 64 bits"
        )
        number = number if rounding == "trunc" else op(rounding, number)
    elif number.dtype == "uint64":
        builder.require(op("lt", number, like(1 << 63, number)), OverflowError, overflow.TOO_LARGE)
    if number.dtype in (INDEX, "uint64"):
        builder.unbounded.add(build.index(number))
    return _number(builder, build.index(number))


@handles(int, math.trunc, given=["trunc"])
@handles(math.floor, given=["floor"])
@handles(math.ceil, given=["ceil"])
@handles(round, given=["rint"])
def _rounded(rounding: str, builder: Builder, value: Any, /) -> Scalar:
    return to_integer(builder, _real(builder, value), rounding)


@handles(operator.index)
def _index(builder: Builder, value: Any, /) -> Scalar:
    return _number(builder, as_index(builder, value))


@handles(float)
def _float(builder: Builder, value: Any, /) -> Scalar:
    return _number(builder, build.cast(_real(builder, value), _FLOAT))


@handles(complex)
def _make_complex(builder: Builder, real: Any = 0.0, imag: Any = None) -> Scalar:
    if imag is None:
        return _number(builder, dtypes.convert(as_scalar(builder, real).expr, np.dtype(complex)))
    return _number(builder, build.complex_(_float(builder, real).expr, _float(builder, imag).expr))


@handles(np.ndarray.item)
def _item(builder: Builder, array: Any, /) -> Scalar:
    number = _only_element(builder, array)
    if number.dtype.kind in "iu":
        return to_integer(builder, number.expr)
    return _number(builder, dtypes.convert(number.expr, np.dtype(type(number.dtype.type().item()))))


def _construct(kind: type, builder: Builder, value: Any = 0, /) -> Any:
    operand, dtype = as_operand(builder, value), np.dtype(kind)
    if operand.dims:
        return call(builder, np.asarray, (operand, dtype))
    number = as_scalar(builder, operand)
    if number.type is complex and dtype.kind not in "cb":
        raise TypeError(f"cannot convert complex to {dtype}")
    if number.type is float and dtype.kind in "iu":
        number = to_integer(builder, number.expr)
    check_fits(builder, number, dtype)
    float_checks.check_cast(builder, number, dtype)
    return Scalar(builder, dtypes.convert(number.expr, dtype), kind)


for _name in DTYPES:
    handles(np.dtype(_name).type)(partial(_construct, np.dtype(_name).type))


@handles(len)
def _len(builder: Builder, value: Any, /) -> Any:
    if isinstance(value, list | tuple):
        return len(value)
    operand = as_operand(builder, value)
    if not operand.dims:
        raise TypeError("len() of unsized object")
    return length(builder, operand.dims[0])


@handles(min, given=[operator.lt])
@handles(max, given=[operator.gt])
def _extreme(better: Any, builder: Builder, /, *args: Any) -> Any:
    """Python's `min` and `max`, which keep the first of equals and so pass over a NaN that comes later."""
    if len(args) == 1 and isinstance(args[0], Array | np.ndarray):
        return _extreme_element(builder, better, as_array(builder, args[0]))
    items = args[0] if len(args) == 1 else args
    if not isinstance(items, list | tuple) or not items:
        raise Unsupported("min and max compile for numbers and vectors")
    best, *others = (as_scalar(builder, item) for item in items)
    for other in others:
        best = _better_of(builder, better, best, other)
    return best


def _better_of(builder: Builder, better: Any, best: Scalar, other: Scalar) -> Scalar:
    wins = as_scalar(builder, call(builder, better, (other, best))).expr
    if best.type is other.type is int:
        return _number(
            builder, (build.minimum if better is operator.lt else build.maximum)(best.expr, other.expr)
        )
    if best.type is not other.type and (outcome := builder.decide(wins)) is not None:
        return other if outcome else best
    if best.type is not other.type:
        names = f"{best.type.__name__} or {other.type.__name__}"
        raise Unsupported(f"whether the result is {names} depends on the data; give both operands one type")
    return Scalar(builder, build.blend(wins, other.expr, best.expr), best.type)


def _extreme_element(builder: Builder, better: Any, vector: Array) -> Any:
    if vector.ndim != 1:
        raise Unsupported("min and max compile for numbers and vectors")
    ufunc = np.minimum if better is operator.lt else np.maximum
    if vector.dtype.kind == "f":
        builder.require(build.compare("gt", vector.dims[0], 0), ValueError, "the sequence is empty")
        vector = np.where(np.isnan(vector), vector[0], vector)  # type: ignore[assignment]
    return call(builder, ufunc.reduce, (vector,))


@handles(sum)
def _sum(builder: Builder, items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Array | np.ndarray) and items.ndim:
        dtype = (0 + np.zeros(1, items.dtype)).dtype
        items = [call(builder, np.sum, (items, 0, dtype))]
    if not isinstance(items, list | tuple):
        raise Unsupported("sum compiles for lists, tuples and arrays")
    for item in items:
        start = call(builder, operator.add, (start, item))
    return start


@handles(all, given=[build.all_of, np.all])
@handles(any, given=[build.any_of, np.any])
def _all_or_any(combine: Any, function: Any, builder: Builder, items: Any, /) -> Any:
    if isinstance(items, Array) and items.ndim == 1:
        return truth(builder, call(builder, function, (items,)))
    if not isinstance(items, list | tuple):
        raise Unsupported("all and any compile for lists, tuples and vectors")
    return _number(builder, combine(truth(builder, item).expr for item in items))
