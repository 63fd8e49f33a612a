"""The IR's element-wise operations on NumPy arrays and scalars. Callers silence NumPy's warnings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from isotach.ir.ops import ELEMENTWISE
from isotach.ir.types import INTEGERS, DType, integer_limits


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if condition.ndim == 0:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def cast(value: Any, dtype: DType) -> Any:
    result = value.astype(dtype)
    if value.dtype.kind != "f" or dtype not in INTEGERS:
        return result
    low, high = integer_limits(dtype)
    number = np.dtype(dtype).type
    # Both bounds are zero or a power of two, so they are exact in either precision.
    result = where(value >= float(high + 1), number(high), result)
    result = where(value <= float(low), number(low), result)
    return where(np.isnan(value), number(0), result)


def complex_(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result[()]


def _extreme(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def extreme(a: Any, b: Any) -> Any:
        result = ufunc(a, b)
        if a.dtype.kind != "f":
            return result
        # Which of 0.0 and -0.0 NumPy picks depends on the processor.
        if result.ndim == 0:
            return b if a == b else result
        np.copyto(result, b, where=a == b)
        return result

    return extreme


def _integer_power(base: Any, exponent: Any) -> Any:
    negative = exponent < 0
    bits = exponent.astype(np.uint64)
    bits = where(negative, np.negative(bits), bits)
    one = base.dtype.type(1)
    result, square = one, base
    for position in range(int(bits.max()).bit_length()):
        result = where((bits >> position) & 1 != 0, np.multiply(result, square), result)
        square = np.multiply(square, square)
    if base.dtype.kind == "f":
        return where(negative, np.divide(one, result), result)
    return where(negative & (np.abs(base) != one), base.dtype.type(0), result)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (OverflowError, ValueError):
        return math.copysign(math.inf, x) if x > -1 else math.nan


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _one_by_one(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """For the functions that NumPy lacks."""

    def apply(x: Any) -> Any:
        values = np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size)
        return values.astype(x.dtype).reshape(x.shape)[()]

    return apply


_OWN: dict[str, Callable[..., Any]] = {
    "powi": _integer_power,
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "gamma": _one_by_one(_gamma),
    "lgamma": _one_by_one(_log_gamma),
    "erf": _one_by_one(math.erf),
    "erfc": _one_by_one(math.erfc),
    "real": np.real,
    "imag": np.imag,
    "complex": complex_,
    "select": where,
    "blend": where,
}
OPERATIONS = _OWN | {
    name: getattr(np, op.numpy or name) for name, op in ELEMENTWISE.items() if name not in _OWN
}

_LONG_ROW = 256


def fold(combine: str, first: Any, rows: Any) -> Any:
    """`first` combined with each of `rows` in turn."""
    operation = OPERATIONS[combine]
    if first.size >= _LONG_ROW or len(rows) == 1:
        for row in rows:
            first = operation(first, row)
        return first
    rows = np.concatenate([first[np.newaxis], rows])
    if isinstance(operation, np.ufunc):
        # Unlike `reduce`, `accumulate` never regroups its terms.
        return operation.accumulate(rows, dtype=rows.dtype)[-1]
    # `min` and `max` may be regrouped as long as the operands keep their order.
    while len(rows) > 1:
        paired = len(rows) & ~1
        rows = np.concatenate([operation(rows[0:paired:2], rows[1:paired:2]), rows[paired:]])
    return rows[0]
