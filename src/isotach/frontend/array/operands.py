"""Reading the arguments of NumPy functions: arrays, sizes, axes; and broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from isotach.frontend.array import dtypes
from isotach.frontend.array.dtypes import DType
from isotach.frontend.array.registry import Unsupported
from isotach.frontend.array.values import Array, Scalar, Symbolic, as_scalar, call
from isotach.ir import Expr, build
from isotach.ir.types import integer_limits

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder, Point


def as_operand(builder: Builder, value: Any) -> Array | Scalar:
    if isinstance(value, Array | Scalar):
        return value
    if isinstance(value, np.ndarray):
        return builder.constant(value)
    if isinstance(value, list | tuple | range):
        array: Array = call(builder, np.array, (value,))
        return array
    return as_scalar(builder, value)


def as_array(builder: Builder, value: Any) -> Array:
    operand = as_operand(builder, value)
    return operand if isinstance(operand, Array) else builder.compute((), operand.dtype, operand.at)


def as_target(builder: Builder, value: Any) -> Array:
    """The array that an `out=` argument names."""
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    if not isinstance(value, Array | np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    return as_array(builder, value)


def as_index(builder: Builder, value: Any) -> Expr:
    """An integer argument, with the value that it has now."""
    if type(value) is int:
        # Far enough out for any array, and near enough for sums not to wrap.
        return build.const(max(-(1 << 62), min(value, 1 << 62)))
    scalar = as_scalar(builder, value)
    if scalar.dtype.kind not in "iu" and scalar.type is not bool:
        raise TypeError(f"'{scalar.type.__name__}' object cannot be interpreted as an integer")
    value = scalar.expr
    if value.dtype == "uint64":  # Its upper half would turn negative, and so count from the end.
        value = build.op("min", value, build.const(1 << 62, "uint64"))
    return builder.steady(build.index(value))


def as_dims(builder: Builder, shape: Any) -> tuple[Expr, ...]:
    dims = tuple(as_index(builder, size) for size in as_items(shape))
    for size in dims:
        builder.require(build.compare("ge", size, 0), ValueError, "negative dimensions are not allowed")
    return dims


def as_items(value: Any) -> tuple[Any, ...]:
    """One value or several, as several."""
    return tuple(value) if isinstance(value, tuple | list | range) else (value,)


def fixed(builder: Builder, value: Any) -> Any:
    """A flag or a count that shapes the code. A bound number is tied to the value that it has now."""
    if isinstance(value, tuple | list):
        return tuple(fixed(builder, item) for item in value)
    if not isinstance(value, Symbolic):
        return value
    example = builder.shapes.example(value.expr) if isinstance(value, Scalar) else None
    if example is None or not builder.decide(
        build.op("eq", value.at(()), dtypes.constant(example, value.dtype))
    ):
        follows = value.expr if isinstance(value, Scalar) else None
        raise Unsupported("an argument that shapes the code is known only when the program runs", follows)
    return example


def as_axis(builder: Builder, axis: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(fixed(builder, axis)), rank)


def as_axes(builder: Builder, axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(fixed(builder, axis), rank)


def as_dtype(dtype: Any, default: Any) -> DType:
    return dtypes.supported(np.dtype(default if dtype is None else dtype))


def promoted(*operands: Array | Scalar) -> DType:
    """NumPy 2's common type, in which Python's numbers are weak."""
    kinds = (item.type() if isinstance(item, Scalar) and item.is_python else item.dtype for item in operands)
    return dtypes.supported(np.result_type(*kinds))


def check_fits(builder: Builder, operand: Array | Scalar, dtype: DType) -> None:
    """A Python integer must fit the integer type that it is given."""
    if isinstance(operand, Scalar) and operand.type is int and dtype.kind in "iu" and dtype != np.int64:
        least, most = integer_limits(dtype.name)
        fits = build.compare("ge", operand.expr, least)
        if most < 1 << 63:
            fits = build.op("and", fits, build.compare("le", operand.expr, most))
        builder.require(fits, OverflowError, f"Python integer out of bounds for {dtype}")


def describe(builder: Builder, dims: Sequence[Expr]) -> str:
    sizes = ["?" if (size := builder.shapes.example(dim)) is None else str(size) for dim in dims]
    return f"({','.join(sizes)}{',' * (len(sizes) == 1)})"


def require_equal(builder: Builder, a: Expr, b: Expr, message: str, *shapes: Sequence[Expr]) -> None:
    """The error lists `shapes` only if it is raised now, as sizes must not enter the IR."""
    equal = builder.unify(a, b)
    if equal is None:
        builder.require(build.compare("eq", a, b), ValueError, message)
    elif not equal:
        listed = " and ".join(describe(builder, shape) for shape in shapes)
        raise ValueError(f"{message}: {listed}" if shapes else message)


def broadcast(builder: Builder, *shapes: Sequence[Expr]) -> tuple[Expr, ...]:
    """The shape that all of `shapes` broadcast to."""
    longest = max(shapes, key=len, default=())
    result = list(longest)
    for shape in shapes:
        for place, size in enumerate(shape, len(result) - len(shape)):
            common = _common_size(builder, result[place], size)
            if common is None:
                listed = " ".join(describe(builder, shape) for shape in shapes)
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
            result[place] = common
    return tuple(result)


def _common_size(builder: Builder, a: Expr, b: Expr) -> Expr | None:
    canonical = builder.shapes.canonical
    if a is b or canonical(b) is build.ONE:
        return a
    if canonical(a) is build.ONE:
        return b
    equal = builder.unify(a, b)
    if equal or _is_one(builder, b):
        return a
    if _is_one(builder, a):
        return b
    a_is_one, b_is_one = build.compare("eq", a, 1), build.compare("eq", b, 1)
    fit = build.op("or", build.compare("eq", a, b), build.op("or", a_is_one, b_is_one))
    if builder.decide(fit) is False:
        return None
    builder.require(fit, ValueError, "operands could not be broadcast together")
    return (
        b
        if builder.decide(b_is_one) is False
        else a
        if builder.decide(a_is_one) is False
        else build.blend(a_is_one, b, a)
    )


def _is_one(builder: Builder, size: Expr) -> bool:
    return builder.shapes.example(size) == 1 and bool(builder.unify(size, build.ONE))


def fit_into(builder: Builder, shape: Sequence[Expr], target: Sequence[Expr]) -> None:
    """Check that `shape` broadcasts to exactly `target`. It may have more dimensions, of length one."""
    padded = (*[build.ONE] * (len(shape) - len(target)), *target)
    for size, wanted in zip(reversed(shape), reversed(padded), strict=False):
        if (
            builder.shapes.canonical(size) is build.ONE
            or builder.unify(size, wanted)
            or _is_one(builder, size)
        ):
            continue
        fit = build.op("or", build.compare("eq", size, wanted), build.compare("eq", size, 1))
        if builder.decide(fit) is False:
            have, want = describe(builder, shape), describe(builder, target)
            raise ValueError(f"could not broadcast input array from shape {have} into shape {want}")
        builder.require(fit, ValueError, "could not broadcast input array into the shape of the output")


def stretched(operand: Array | Scalar, dims: Sequence[Expr], point: Point) -> Point:
    """Where `operand` is read for `point` of the shape `dims`, which it has been found to broadcast to."""
    known = operand.builder.shapes
    indices = [build.ZERO] * operand.ndim
    for back in range(1, min(operand.ndim, len(dims)) + 1):
        size, wanted = known.canonical(operand.dims[-back]), known.canonical(dims[-back])
        if size is build.ONE:
            continue
        if size is wanted or known.prove(build.compare("eq", size, wanted)):
            indices[-back] = point[-back]
        else:
            indices[-back] = build.blend(build.compare("eq", size, 1), build.ZERO, point[-back])
    return tuple(indices)


def element(operand: Array | Scalar, dims: Sequence[Expr], point: Point, dtype: DType | None = None) -> Expr:
    value = operand.at(stretched(operand, dims, point))
    return value if dtype is None else dtypes.convert(value, dtype)


def require_shape(builder: Builder, dims: Sequence[Expr], wanted: Sequence[Expr], message: str) -> None:
    if len(dims) != len(wanted):
        raise ValueError(message)
    for a, b in zip(dims, wanted, strict=True):
        require_equal(builder, a, b, message, dims, wanted)
