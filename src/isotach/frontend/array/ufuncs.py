"""Element-wise functions: NumPy's ufuncs, `where`, `clip` and their kin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from isotach.frontend.array import dtypes, float_checks, masks
from isotach.frontend.array.builder import Builder, Point
from isotach.frontend.array.complex_formulas import COMPLEX_FORMULAS
from isotach.frontend.array.dtypes import DType
from isotach.frontend.array.formulas import COMPARISONS, FORMULAS, Formula, is_negative, like
from isotach.frontend.array.layout import follow, follow_exactly, follow_fortran
from isotach.frontend.array.operands import (
    as_array,
    as_operand,
    as_target,
    broadcast,
    check_fits,
    describe,
    element,
    fit_into,
    fixed,
    promoted,
)
from isotach.frontend.array.registry import Unsupported, handles, handles_optional, handles_ufunc_method
from isotach.frontend.array.values import Array, Scalar, call
from isotach.ir import Expr, build
from isotach.ir.build import op

_BOOL = np.dtype(bool)


def elementwise(
    builder: Builder,
    formula: Formula,
    operands: Sequence[Array | Scalar],
    dtype: DType,
    out: Array | None = None,
    where: Array | Scalar | None = None,
) -> Array | Scalar:
    """Apply `formula` to the elements of operands that are broadcast together."""

    def over(values: Sequence[Array | Scalar], dims: Sequence[Expr]) -> Callable[[Point], Expr]:
        return lambda point: dtypes.convert(formula(*(element(item, dims, point) for item in values)), dtype)

    unpacked = masks.unpacked(builder, operands) if where is None else None
    if unpacked and (out is None or any(out is operand and out.dims for operand in operands)):
        mask, values = unpacked
        everywhere = builder.compute(
            mask.array.dims, (dtype if out is None else out.dtype), over(values, mask.array.dims)
        )
    else:
        unpacked = None
    dims = broadcast(builder, *(item.dims for item in (*operands, where) if item is not None))
    if out is None:
        result = builder.value(dims, dtype, over(operands, dims))
        follow_exactly(result, *operands)
    else:
        if len(dims) > out.ndim:
            raise ValueError(f"non-broadcastable output operand with shape {describe(builder, out.dims)}")
        fit_into(builder, dims, out.dims)
        store_where(builder, out, over(operands, out.dims), where)
        result = out
    if unpacked and isinstance(result, Array):
        masks.note_selection(builder, result, masks.Selection(mask, everywhere))
    return result


def store_where(
    builder: Builder, target: Array, value: Callable[[Point], Expr], where: Array | Scalar | None
) -> None:
    def masked(point: Point) -> Expr:
        new = dtypes.convert(value(point), target.dtype)
        return (
            new if where is None else build.blend(element(where, target.dims, point), new, target.at(point))
        )

    builder.store(target, masked)


def as_where(builder: Builder, where: Any) -> Array | Scalar | None:
    if where is True:
        return None
    mask = as_operand(builder, where)
    if mask.dtype != _BOOL:
        raise Unsupported("`where=` is not boolean")
    return mask


def formula_of(ufunc: np.ufunc, dtype: DType) -> Formula:
    formula = (COMPLEX_FORMULAS if dtype.kind == "c" else FORMULAS).get(ufunc)
    if formula is None:
        raise Unsupported(f"{ufunc.__name__} of {dtype} has no compiled form")
    return formula


@cache
def loop_types(ufunc: np.ufunc, given: tuple[Any, ...], dtype: Any, casting: Any) -> tuple[DType, ...]:
    """The types of NumPy's inner loop, inputs first. Its errors are NumPy's own."""
    options: dict[str, Any] = {} if dtype is None else {"signature": (*[None] * ufunc.nin, dtype)}
    kinds = tuple(kind if isinstance(kind, type | None) else np.dtype(kind) for kind in given)
    return tuple(map(dtypes.supported, ufunc.resolve_dtypes(kinds, casting=casting, **options)))


def kind_of(operand: Array | Scalar) -> Any:
    # Names, because a dtype compares equal to the Python type that stands for a weak number.
    is_weak = isinstance(operand, Scalar) and operand.type in (int, float, complex)
    return operand.type if is_weak else dtypes.NAMES[operand.dtype]


def apply_ufunc(
    ufunc: np.ufunc,
    builder: Builder,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array | Scalar:
    if len(args) == ufunc.nin + 1 and out is None:
        args, out = args[:-1], args[-1]
    if len(args) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs but {len(args)} were given")
    operands = [as_operand(builder, arg) for arg in args]
    target = None if out is None else as_target(builder, out)
    mask = as_where(builder, where)
    if mask is not None and target is None:
        raise Unsupported("`where=` without `out=` leaves elements undefined")
    kinds = [kind_of(operand) for operand in operands]
    if all(isinstance(kind, type) for kind in kinds) and dtype is None:
        kinds = [dtypes.NAMES[operand.dtype] for operand in operands]
    given = (*kinds, None if target is None else dtypes.NAMES[target.dtype])
    *inputs, output = loop_types(ufunc, given, None if dtype is None else np.dtype(dtype), casting)
    on_integers = ufunc in COMPARISONS and all(operand.dtype.kind in "iu" for operand in operands)
    if on_integers and (inputs[0] != inputs[1] or not _constants_fit(operands, inputs[0])):
        return elementwise(builder, partial(_compare_integers, ufunc), operands, output, target, mask)
    formula = formula_of(ufunc, inputs[0])
    for operand, loop_type in zip(operands, inputs, strict=True):
        check_fits(builder, operand, loop_type)
        if isinstance(operand, Scalar) and operand.type is float:
            float_checks.check_cast(builder, operand, loop_type)
    if ufunc is np.power and output.kind == "i":
        _refuse_negative_exponent(builder, operands[1])

    def converted(*values: Expr) -> Expr:
        return formula(*map(dtypes.convert, values, inputs))

    def faults(point: Point) -> float_checks.Findings:
        given = [element(operand, dims, point) for operand in operands]
        values = list(map(dtypes.convert, given, inputs))
        result = formula(*values)
        found = [*float_checks.of_ufunc(ufunc.__name__, values, result, builder.is_operator and not dims)]
        if target is not None and target.dtype.kind == "f":
            found += float_checks.of_cast(result, target.dtype)
            result = dtypes.convert(result, target.dtype)
        is_done = build.TRUE if mask is None else element(mask, dims, point)
        return result, ((kind, op("and", is_done, occurs)) for kind, occurs in found)

    if builder.float_trap is not None:
        dims = broadcast(builder, *(item.dims for item in (*operands, mask) if item is not None))
        float_checks.check(builder, ufunc.__name__, dims, faults)
    return elementwise(builder, converted, operands, output, target, mask)


def _constants_fit(operands: Sequence[Array | Scalar], dtype: DType) -> bool:
    numbers = [item.constant for item in operands if isinstance(item, Scalar) and item.type is int]
    return all(n is not None and np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in numbers)


def _compare_integers(ufunc: np.ufunc, a: Expr, b: Expr) -> Expr:
    """Compare by value, though no one type may hold both."""
    name = COMPARISONS[ufunc]
    if "uint64" not in (a.dtype, b.dtype):
        return op(name, build.index(a), build.index(b))
    signs = [op("not", is_negative(value)) for value in (a, b)]
    as_unsigned = op(name, build.cast(a, "uint64"), build.cast(b, "uint64"))
    return build.blend(op("and", *signs), as_unsigned, op(name, *signs))


def _refuse_negative_exponent(builder: Builder, exponent: Array | Scalar) -> None:
    if exponent.dtype.kind == "i":
        builder.require_each(
            exponent.dims,
            lambda point: op("ge", value := exponent.at(point), like(0, value)),
            ValueError,
            "Integers to negative integer powers are not allowed.",
        )


for _ufunc in FORMULAS:
    handles(_ufunc)(partial(apply_ufunc, _ufunc))


@handles(np.divmod)
def _divmod(builder: Builder, a: Any, b: Any, /) -> Any:
    return apply_ufunc(np.floor_divide, builder, a, b), apply_ufunc(np.remainder, builder, a, b)


@handles_ufunc_method("outer")
def _outer(
    ufunc: np.ufunc, builder: Builder, a: Any, b: Any, /, *, out: Any = None, dtype: Any = None
) -> Any:
    left, right = as_array(builder, a), as_array(builder, b)
    return call(builder, ufunc, (left[(..., *[None] * right.ndim)], right), {"out": out, "dtype": dtype})


@handles(np.where)
def _where(builder: Builder, condition: Any, /, *sides: Any) -> Any:
    if not sides:
        return call(builder, np.nonzero, (condition,))
    if len(sides) != 2:
        raise ValueError("either both or neither of x and y should be given")
    operands = [as_operand(builder, value) for value in (condition, *sides)]
    dtype = promoted(*operands[1:])

    def pick(test: Expr, a: Expr, b: Expr) -> Expr:
        return build.blend(dtypes.convert(test, _BOOL), dtypes.convert(a, dtype), dtypes.convert(b, dtype))

    return as_array(builder, elementwise(builder, pick, operands, dtype))


@handles(np.choose)
def _choose(builder: Builder, a: Any, choices: Any) -> Any:
    if not isinstance(choices, list | tuple) or not choices:
        raise Unsupported("choose needs a list of choices")
    numbers = as_array(builder, a).astype(np.intp, casting="safe", copy=False)
    is_valid = (numbers >= 0) & (numbers < len(choices))
    builder.require_each(is_valid.dims, is_valid.at, ValueError, "invalid entry in choice array")
    chosen = _select(builder, [numbers == n for n in range(len(choices))], choices, choices[-1])
    return chosen if chosen.dims else chosen[()]


@handles(np.select)
def _select(builder: Builder, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not isinstance(condlist, list | tuple) or not isinstance(choicelist, list | tuple):
        raise Unsupported("select needs lists of conditions and choices")
    if len(condlist) != len(choicelist) or not condlist:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    tests = [as_operand(builder, value) for value in condlist]
    choices = [as_operand(builder, value) for value in (*choicelist, default)]
    if any(test.dtype != _BOOL for test in tests):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = promoted(*choices)

    def pick(*values: Expr) -> Expr:
        *options, result = (dtypes.convert(value, dtype) for value in values[len(tests) :])
        for test, option in reversed(list(zip(values, options, strict=False))):
            result = build.blend(test, option, result)
        return result

    chosen = as_array(builder, elementwise(builder, pick, [*tests, *choices], dtype))
    follow(chosen)
    return chosen


@handles(np.clip)
def _clip(
    builder: Builder,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    value = as_operand(builder, a)
    if isinstance(value, Scalar):
        value = Scalar(builder, value.expr, value.dtype.type)
    limits = {"max": min if a_min is None else a_min, "min": max if a_max is None else a_max}
    bounds = {name: as_operand(builder, bound) for name, bound in limits.items() if bound is not None}
    dtype = promoted(value, *bounds.values())
    if dtype.kind == "c":
        raise Unsupported("clip of complex numbers has no compiled form")
    if dtype.kind in "iu" and dtype != np.int64:
        bounds = {name: _saturated(bound, name, dtype) for name, bound in bounds.items()}
    for bound in bounds.values():
        check_fits(builder, bound, dtype)
    target = None if out is None else as_target(builder, out)
    if target is not None and not np.can_cast(dtype, target.dtype, "same_kind"):
        raise Unsupported(f"clip cannot cast {dtype} to {target.dtype}")

    def clipped(*values: Expr) -> Expr:
        result, *others = (dtypes.convert(item, dtype) for item in values)
        for name, other in zip(bounds, others, strict=True):
            result = op(name, result, other)
        return result

    return elementwise(builder, clipped, [value, *bounds.values()], dtype, target)


def _saturated(bound: Array | Scalar, name: str, dtype: DType) -> Array | Scalar:
    """A Python integer beyond the type's range is no limit at all."""
    if not isinstance(bound, Scalar) or bound.type is not int:
        return bound
    limit = np.iinfo(dtype).min if name == "max" else min(np.iinfo(dtype).max, (1 << 63) - 1)
    return Scalar(bound.builder, op(name, bound.expr, build.const(limit)), int)


@handles(np.round, np.around)
def _round(builder: Builder, a: Any, decimals: Any = 0) -> Any:
    value, decimals = as_operand(builder, a), fixed(builder, decimals)
    if value.dtype.kind in "iu" and decimals >= 0:
        return elementwise(builder, lambda x: x, [value], value.dtype)
    if value.dtype.kind != "f" or abs(decimals) > 22:
        raise Unsupported(f"rounding {value.dtype} to {decimals} decimals has no compiled form")
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    scale = dtypes.constant(10.0 ** abs(decimals), value.dtype)
    rounded = elementwise(
        builder, lambda x: op(back, op("rint", op(there, x, scale)), scale), [value], value.dtype
    )
    if decimals:
        follow_fortran(rounded, value)
    return rounded


@handles(np.nan_to_num)
def _nan_to_num(
    builder: Builder, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    value = as_operand(builder, x)
    if value.dtype.kind != "f":
        raise Unsupported(f"nan_to_num of {value.dtype} has no compiled form")
    limits = np.finfo(value.dtype)
    given = (nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf)

    def replaced(*values: Expr) -> Expr:
        x, for_nan, above, below = (dtypes.convert(item, value.dtype) for item in values)
        return build.blend(
            op("isnan", x), for_nan, build.blend(op("isinf", x), build.blend(is_negative(x), below, above), x)
        )

    out = None if fixed(builder, copy) or isinstance(value, Scalar) else value
    return elementwise(builder, replaced, [value, *(as_operand(builder, n) for n in given)], value.dtype, out)


@handles(np.isclose)
def _isclose(
    builder: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    x, y = as_operand(builder, a), as_operand(builder, b)
    if y.dtype.kind not in "fc":
        y = as_operand(builder, call(builder, np.multiply, (y, 1.0)))
    run = partial(call, builder)
    limit = run(np.add, (atol, run(np.multiply, (rtol, run(np.abs, (y,))))))
    near = run(np.less_equal, (run(np.abs, (run(np.subtract, (x, y)),)), limit))
    close = run(np.logical_or, (run(np.logical_and, (near, run(np.isfinite, (y,)))), run(np.equal, (x, y))))
    if fixed(builder, equal_nan):
        return run(np.logical_or, (close, run(np.logical_and, (run(np.isnan, (x,)), run(np.isnan, (y,))))))
    return close


@handles(np.angle)
def _angle(builder: Builder, z: Any, deg: Any = False) -> Any:
    value = as_operand(builder, z)
    parts = (value.imag, value.real) if value.dtype.kind == "c" else (0, value)
    angle = apply_ufunc(np.arctan2, builder, *parts)
    return apply_ufunc(np.multiply, builder, angle, 180 / math.pi) if fixed(builder, deg) else angle


_MOST_COEFFICIENTS = 64


def _coefficients(builder: Builder, value: Any) -> list[Any]:
    array = as_array(builder, value)
    count = fixed(builder, call(builder, len, (array,)))
    if count > _MOST_COEFFICIENTS:
        raise Unsupported(f"polyval compiles for a fixed number of up to {_MOST_COEFFICIENTS} coefficients")
    return [array[position] for position in range(count)]


@handles(np.polyval)
def _polyval(builder: Builder, p: Any, x: Any) -> Any:
    points = as_array(builder, x)
    total = call(builder, np.zeros_like, (points,))
    for coefficient in _coefficients(builder, p):
        total = total * points + coefficient
    return total


def _power_series(_: Any, builder: Builder, x: Any, c: Any) -> Any:
    points, array = as_operand(builder, x), as_array(builder, c)
    if array.ndim != 1:
        raise Unsupported("polyval compiles for a vector of coefficients")
    *lower, highest = _coefficients(builder, array if array.dtype.kind in "fc" else array.astype(float))
    total = highest + points * 0
    for coefficient in reversed(lower):
        total = coefficient + total * points
    return total


handles_optional("numpy.polynomial.polynomial", "polyval", _power_series)


@handles(np.sinc)
def _sinc(builder: Builder, x: Any) -> Any:
    angle = as_array(builder, math.pi * as_array(builder, x))
    safe = _where(builder, angle == 0, 1e-20, angle)
    quotient = apply_ufunc(np.sin, builder, safe) / safe
    # At zero the series has the same value, and the right second derivative.
    return _where(builder, angle == 0, 1 - angle * angle / 6, quotient)[()] if builder.linearise else quotient
