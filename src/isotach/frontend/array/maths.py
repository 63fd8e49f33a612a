"""The `math` module, with its exceptions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from isotach.frontend.array import scalars
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.formulas import is_zero, like
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.values import Scalar, as_scalar, call
from isotach.ir import Expr, build, walk
from isotach.ir.build import op


def _below(limit: float, comparison: str = "lt") -> Callable[..., Expr]:
    return lambda x: op(comparison, x, like(limit, x))


def _beyond(limit: float, comparison: str = "gt") -> Callable[..., Expr]:
    return lambda x: op(comparison, op("abs", x), like(limit, x))


def _at_pole(x: Expr) -> Expr:
    return op("and", op("le", x, like(0, x)), op("eq", op("floor", x), x))


def _is_never_negative(x: Expr) -> bool:
    """Whether it is made of sums and products of magnitudes, as the square of a wind's speed is."""
    joins = walk((x,), lambda node: node.op not in ("add", "mul") or _is_magnitude(node))
    return all(
        part in joins or _is_magnitude(part) for part in (x, *(a for node in joins for a in node.args))
    )


def _is_magnitude(x: Expr) -> bool:
    is_square = x.op == "mul" and x.args[0] is x.args[1]
    return is_square or x.op in ("abs", "exp", "hypot") or (x.op == "const" and x.value >= 0)


# Where each function raises ValueError.
_OUTSIDE: dict[str, Callable[..., Expr]] = {
    "sqrt": lambda x: build.FALSE if _is_never_negative(x) else op("lt", x, like(0, x)),
    "log1p": _below(-1, "le"),
    "acosh": _below(1),
    "atanh": _beyond(1, "ge"),
    **dict.fromkeys(("log", "log2", "log10"), _below(0, "le")),
    **dict.fromkeys(("asin", "acos"), _beyond(1)),
    **dict.fromkeys(("sin", "cos", "tan"), partial(op, "isinf")),
    **dict.fromkeys(("gamma", "lgamma"), _at_pole),
}
_OUTSIDE["fmod"] = lambda x, y: op("or", op("isinf", x), is_zero(y))
# Where each function raises OverflowError, unless its argument is infinite.
_TOO_LARGE: dict[str, Callable[..., Expr]] = {
    "exp2": _below(1024, "ge"),
    "gamma": _below(171.6243769563027, "gt"),
    **dict.fromkeys(("exp", "expm1"), _below(709.782712893384, "gt")),
    **dict.fromkeys(("sinh", "cosh"), _beyond(710.4758600739439)),
}
_TOTAL = (
    "cbrt",
    "atan",
    "tanh",
    "asinh",
    "erf",
    "erfc",
    "isnan",
    "isinf",
    "isfinite",
    "atan2",
    "hypot",
    "copysign",
)
_BINARY = ("fmod", "atan2", "hypot", "copysign")


def _float(builder: Builder, value: Any) -> Expr:
    return as_scalar(builder, call(builder, float, (value,))).expr


@handles(math.fabs, given=["abs"])
def _function(name: str, builder: Builder, /, *args: Any) -> Scalar:
    if len(args) != (2 if name in _BINARY else 1):
        raise Unsupported(f"math.{name} has no compiled form with {len(args)} arguments")
    values = [_float(builder, arg) for arg in args]
    if name in _OUTSIDE:
        builder.require(op("not", _OUTSIDE[name](*values)), ValueError, "math domain error")
    if name in _TOO_LARGE:
        too_large = op("and", _TOO_LARGE[name](*values), op("isfinite", values[0]))
        builder.require(op("not", too_large), OverflowError, "math range error")
    return Scalar(builder, op(name, *values), bool if name.startswith("is") else float)


for _name in (*_OUTSIDE, *_TOO_LARGE, *_TOTAL):
    handles(getattr(math, _name))(partial(_function, _name))


@handles(math.log)
def _log(builder: Builder, x: Any, base: Any = None, /) -> Scalar:
    natural = _function("log", builder, x)
    return (
        natural
        if base is None
        else scalars.arithmetic(builder, "truediv", natural, _function("log", builder, base))
    )


@handles(math.pow)
def _pow(builder: Builder, x: Any, y: Any, /) -> Scalar:
    return Scalar(builder, scalars.power(builder, _float(builder, x), _float(builder, y), ValueError), float)


@handles(math.radians, given=[math.pi / 180])
@handles(math.degrees, given=[180 / math.pi])
def _scaled(factor: float, builder: Builder, x: Any, /) -> Scalar:
    value = _float(builder, x)
    return Scalar(builder, value * like(factor, value), float)


@handles(math.prod)
def _prod(builder: Builder, items: Any, /, *, start: Any = 1) -> Any:
    if not isinstance(items, list | tuple):
        raise Unsupported("math.prod compiles for lists and tuples")
    for item in items:
        start = call(builder, operator.mul, (start, item))
    return start
