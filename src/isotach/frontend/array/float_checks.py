"""Checks for the places where NumPy would give a floating-point warning that the caller minds.

The processor's flags would not do: padding lanes, both sides of a blend and the elementary routines all set
them. These tests look at an operation's own operands and result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.formulas import is_zero, like
from isotach.frontend.array.host import library_call
from isotach.frontend.array.reduction_order import fold
from isotach.frontend.array.values import Array, Scalar
from isotach.ir import Axis, Expr, If, Parallel, Require, Stmt, box, build, substitution
from isotach.ir.build import op
from isotach.ir.types import FLOATS, INTEGERS, ITEMSIZE, integer_limits

# An error by its name in `np.errstate`, or "complex" for a lost imaginary part; and where it occurs.
Fault = tuple[str, Expr]
# A value that is not finite wherever any of the faults occurs, if there is one; and the faults.
Findings = tuple[Expr | None, Iterable[Fault]]

_INVALID_ONLY = "sqrt sin cos tan arcsin arccos arccosh remainder fmod"
# An infinite result of finite operands is a pole for these, and an overflow for all others.
_POLES = "log log2 log10 log1p arctanh"
_BY_ZERO = {"divide": 1, "floor_divide": 1, "reciprocal": 0, "power": 0, "float_power": 0}
_OVERFLOWING = "add subtract multiply square exp exp2 expm1 sinh cosh hypot degrees rad2deg"
_WARNING = frozenset((*f"{_INVALID_ONLY} {_POLES} {_OVERFLOWING}".split(), *_BY_ZERO))
_ON_INTEGERS = {"add": "add", "subtract": "sub", "multiply": "mul", "negative": "neg", "absolute": "abs"}
# What NumPy may call an operation in its message, apart from `scalar add` and the like.
_SYNONYMS = {"power": ("sqrt", "reciprocal", "square")}


def _any(test: str, values: Sequence[Expr]) -> Expr:
    return build.any_of(op(test, part) for part in _floats(values))


def _floats(values: Sequence[Expr]) -> list[Expr]:
    return [part for value in values for part in dtypes.parts(value) if part.dtype in FLOATS]


def _finite(values: Sequence[Expr]) -> Expr:
    return build.all_of(op("isfinite", part) for part in _floats(values))


def of_ufunc(name: str, operands: Sequence[Expr], result: Expr, is_scalar_operator: bool) -> Iterator[Fault]:
    if result.dtype in INTEGERS:
        if name in ("floor_divide", "remainder", "fmod"):
            yield "divide", is_zero(operands[1])
            if name == "floor_divide" and (least := integer_limits(result.dtype)[0]):
                pairs = zip(operands, (least, -1), strict=True)
                yield "over", build.all_of(op("eq", value, like(number, value)) for value, number in pairs)
        elif is_scalar_operator and name in _ON_INTEGERS:
            # What has wrapped is off by a multiple of the type's whole range.
            estimate = op(_ON_INTEGERS[name], *(build.cast(value, "float64") for value in operands))
            gap = op("abs", estimate - build.cast(result, "float64"))
            yield "over", op("gt", gap, like(2.0 ** (8 * ITEMSIZE[result.dtype] - 1), gap))
    elif name in _WARNING and _floats([result]):
        is_new = op("and", _any("isinf", [result]), _finite(operands))
        if name in _POLES.split():
            yield "divide", is_new
        elif name in _BY_ZERO:
            at_pole = build.all_of(map(is_zero, dtypes.parts(operands[_BY_ZERO[name]])))
            yield "divide", op("and", is_new, at_pole)
            yield "over", op("and", is_new, op("not", at_pole))
        elif name not in _INVALID_ONLY.split():
            yield "over", is_new
        # NumPy's powers and complex routines treat infinite operands in ways of their own.
        is_usual = not dtypes.is_complex(result) and "power" not in name
        were_numbers = op("not", _any("isnan", operands)) if is_usual else _finite(operands)
        yield "invalid", op("and", _any("isnan", [result]), were_numbers)


def of_cast(value: Expr, dtype: dtypes.DType) -> Iterator[Fault]:
    if dtypes.is_complex(value) and dtype.kind not in "cb":
        yield "complex", build.TRUE
    elif value.dtype == "float64" and dtype == np.float32:
        yield "over", op("and", op("isinf", dtypes.convert(value, dtype)), op("isfinite", value))
    elif value.dtype in FLOATS and dtype.kind in "iu":
        # Whether NumPy minds a number that only a wider or a signed integer holds depends on the processor.
        most = integer_limits(dtype.name if dtype in (np.int32, np.uint64) else "int64")[1]
        wide = build.cast(value, "float64")
        below = like(min(-most - 2.0, -most * (1 + 2.0**-52)), wide)
        yield "invalid", op("not", op("and", op("gt", wide, below), op("lt", wide, like(most + 1.0, wide))))


def check(builder: Builder, name: str, dims: Sequence[Expr], find: Callable[[Point], Findings]) -> None:
    """Raise or warn if one of the faults that the caller minds occurs at any point."""
    if builder.float_trap is None:
        return
    names = [name, *_SYNONYMS.get(name, ())]
    if builder.is_operator and not dims and name != "cast":
        names = [f"scalar {name}", name]
    axes, here = box(dims), builder.location
    result, found = find(tuple(axis.var for axis in axes))
    faults = [
        (builder.float_trap(kind, names), occurs) for kind, occurs in found if occurs is not build.FALSE
    ]
    # Not by way of `require`, which would choose variants by these numbers.
    tests: tuple[Stmt, ...] = tuple(
        Require(op("not", occurs), "RuntimeWarning", message, loc=here)
        for message, occurs in faults
        if isinstance(message, str)
    )
    for warn, occurs in faults:
        if callable(warn):
            _call_if(builder, _anywhere(builder, dims, partial(_moved, occurs, axes)), warn, ())
    if tests and result is not None and result.dtype in FLOATS:
        tests = (If(op("not", op("isfinite", result)), tests, loc=here),)
    if tests and axes:
        builder.kernel(Parallel(axes, tests, loc=here))
    else:
        builder.body += tests


def check_cast(builder: Builder, source: Array | Scalar, dtype: dtypes.DType) -> None:
    check(builder, "cast", source.dims, lambda point: (None, of_cast(source.at(point), dtype)))


def repeat_if_extreme(
    builder: Builder, values: Sequence[Array | Scalar], routine: Callable[..., Any], args: Sequence[Any]
) -> None:
    """Call NumPy's own routine, for its warnings, if any element is NaN, infinite or nearly so."""

    def is_extreme(value: Array | Scalar, point: Point) -> Expr:
        parts = _floats([value.at(point)])
        limit = like(float(np.finfo(value.dtype).max) / 2, parts[0])
        return op("not", build.all_of(op("lt", op("abs", part), limit) for part in parts))

    tests = [_anywhere(builder, value.dims, partial(is_extreme, value)) for value in values]
    _call_if(builder, build.any_of(tests), routine, args)


def _moved(value: Expr, axes: Sequence[Axis], point: Point) -> Expr:
    return substitution({axis.name: index for axis, index in zip(axes, point, strict=True)})(value)


def _anywhere(builder: Builder, dims: Sequence[Expr], holds: Callable[[Point], Expr]) -> Expr:
    return fold(builder, "or", dims, range(len(dims)), holds).at(())


def _call_if(builder: Builder, holds: Expr, routine: Callable[..., Any], args: Sequence[Any]) -> None:
    if holds is not build.FALSE:
        with builder.block() as cold:
            library_call(builder, routine, args, (), name="warn")
        builder.body.append(If(holds, tuple(cold), loc=builder.location))
