"""Sums and extremes over all ranks, which do not depend on how the points are shared out.

Every float is a whole multiple of a tiny power of two. A sum adds those integers, and rounds once at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.backends.gpu.memory import Resident
from isotach.distributed.comm import assembled
from isotach.distributed.devices import on_device
from isotach.frontend.python.hooks import inlined_as
from isotach.ir.types import ITEMSIZE
from isotach.labels import on_host
from isotach.runtime.binding import EXPORTING

if TYPE_CHECKING:
    from isotach.frontend.array import Array
    from isotach.frontend.python.hooks import Scope

_PIECE = 1 << 14  # points at a time: they stay in cache, and their halves add without rounding
_LEAST_EXPONENT = -1073  # of frexp
_EXPONENTS = 1025 - _LEAST_EXPONENT
_HIGH_BITS, _LOW_BITS = 27, 26
_UNITS_IN_ONE = 1 << (_HIGH_BITS + _LOW_BITS - _LEAST_EXPONENT)
_SIGNIFICAND, _DIGIT_BITS = _HIGH_BITS + _LOW_BITS, 32
_BASE = 2.0**_DIGIT_BITS
# Fewer points than the first cost less to download. The digits of the second could overflow an int64.
_FEW, _TOO_MANY = 1 << 10, 1 << (63 - _DIGIT_BITS)
_RESULT_TYPES = {"b": int, "i": int, "u": int, "f": float, "c": complex}


class ExactSum(NamedTuple):
    units: int
    special: float  # the sum of the infinities and NaNs

    def plus(self, other: ExactSum) -> ExactSum:
        return ExactSum(self.units + other.units, self.special + other.special)

    def rounded(self) -> float:
        if self.special:
            return math.nan if math.isnan(self.special) else self.special
        try:
            return self.units / _UNITS_IN_ONE
        except OverflowError:
            return math.inf if self.units > 0 else -math.inf


def _pieces(values: Any, dtype: Any) -> Iterator[Any]:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    return iter(np.nditer(values, flags, op_dtypes=[dtype], casting="safe", buffersize=_PIECE))


def exact_sum(values: Any) -> ExactSum:
    # By exponent, the sums of the high and the low halves of the significands.
    highs, lows = np.zeros((2, _EXPONENTS), np.int64)
    special = 0.0
    for piece in _pieces(values, np.float64):
        if not (finite := np.isfinite(piece)).all():
            special += sum(np.unique(piece[~finite]).tolist())
            piece = piece[finite]
        fractions, exponents = np.frexp(piece)
        bins = np.subtract(exponents, _LEAST_EXPONENT, dtype=np.intp)
        fractions *= 1 << _HIGH_BITS
        high = np.trunc(fractions)
        highs += np.bincount(bins, high, _EXPONENTS).astype(np.int64)
        lows += (np.bincount(bins, fractions - high, _EXPONENTS) * (1 << _LOW_BITS)).astype(np.int64)
    used = np.flatnonzero(highs | lows).tolist()
    return ExactSum(sum(((int(highs[n]) << _LOW_BITS) + int(lows[n])) << n for n in used), special)


def _integer_sum(values: Any) -> int:
    pieces = _pieces(values, np.uint64 if values.dtype.kind == "u" else np.int64)
    return sum((int((piece >> 32).sum()) << 32) + int((piece & 0xFFFFFFFF).sum()) for piece in pieces)


def _result_type(dtype: np.dtype[Any], kinds: str) -> type:
    if dtype.kind not in kinds or not np.can_cast(dtype, np.complex128):
        raise TypeError(f"cannot reduce values of dtype {dtype} over the ranks")
    return _RESULT_TYPES[dtype.kind]


def _magnitudes(values: Any) -> Any:
    sizes = np.abs(values.astype(np.float64))
    return float(np.where(sizes > 0, sizes, np.inf).min()), float(sizes.max())


def _digit_sum(values: Any, unit: float, limit: float) -> Any:
    """The sum of one digit of each value, which counts `unit`s. From `limit` up, that digit is zero."""
    wide = values.astype(np.float64)
    whole = np.trunc(np.where(np.abs(wide) < limit, wide, 0.0) / unit)
    return int((whole - np.trunc(whole / _BASE) * _BASE).astype(np.int64).sum())


def _halves_sum(values: Any, dtype: Any) -> Any:
    wide = values.astype(dtype)
    return int((wide >> 32).astype(np.int64).sum()), int((wide & 0xFFFFFFFF).astype(np.int64).sum())


def _sum_on_device(values: Any) -> ExactSum | None:
    """Integers add alike in any order, so floats are added digit by digit. None if any is not finite."""
    if values.dtype.kind != "f":
        high, low = on_device(_halves_sum, values, np.uint64 if values.dtype.kind == "u" else np.int64)
        return ExactSum((high << 32) + low, 0.0)
    least, greatest = on_device(_magnitudes, values)
    if not math.isfinite(greatest):
        return None
    units, lowest = 0, max(math.frexp(least)[1] - _SIGNIFICAND, _LEAST_EXPONENT - 1)
    for exponent in range(lowest, math.frexp(greatest)[1], _DIGIT_BITS) if greatest else ():
        unit = math.ldexp(1.0, exponent)
        digits = on_device(_digit_sum, values, unit, unit * _BASE * 2.0**_SIGNIFICAND)
        units += digits << (exponent + _SIGNIFICAND - _LEAST_EXPONENT)
    return ExactSum(units, 0.0)


def _worth_keeping_on_device(values: Any) -> Any:
    """The device's array behind an array or a GPU back end's buffer, if reducing it there pays."""
    if isinstance(values, np.ndarray) or not _FEW <= math.prod(values.shape) < _TOO_MANY:
        return None
    if values.dtype.name not in ITEMSIZE:
        return None
    return values.on_device() if isinstance(values, Resident) else values


def _own_sum(values: Any, kind: type) -> list[ExactSum]:
    array = None if kind is complex else _worth_keeping_on_device(values)
    if array is not None and (total := _sum_on_device(array)) is not None:
        return [total]
    values = values.on_host() if isinstance(values, Resident) else on_host(values)
    if kind is int:
        return [ExactSum(_integer_sum(values), 0.0)]
    return [exact_sum(part) for part in ((values.real, values.imag) if kind is complex else (values,))]


def _sum_in_program(scope: Scope, comm: Any, values: Array) -> Any:
    kind = _result_type(values.dtype, "biufc")
    if kind is complex and EXPORTING.get():
        parts = [_sum_in_program(scope, comm, scope.get(values, part)) for part in ("real", "imag")]
        return scope.call(complex, *parts)
    own = scope.host("library", _own_sum, values, kind, returns=object, takes_buffers=True)
    total = scope.host("message", _sum_of_ranks, comm, own, kind, returns=kind)
    return _linked(scope, total, global_sum, comm, values)


def _linked(scope: Scope, number: Any, routine: Callable[..., Any], *args: Any) -> Any:
    """The number, of which a derivative is told that it is `routine(*args)`."""
    if not scope.builder.linearise or number.dtype.kind not in "fc":
        return number
    result = scope.builder.compute((), number.dtype, number.at)
    scope.builder.linearise(routine, args, {}, (result,))
    return scope.call(number.type, scope.item(result, ()))


@inlined_as(_sum_in_program)
def global_sum(comm: Any, values: Any) -> Any:
    kind = _result_type(values.dtype, "biufc")
    return _sum_of_ranks(comm, _own_sum(values, kind), kind)


def _sum_of_ranks(comm: Any, own: list[ExactSum], kind: type) -> Any:
    common, totals = assembled(comm).allreduce((kind, own), op=_added)
    if common is None:
        raise TypeError("the ranks sum fields of different dtypes")
    return totals[0].units if kind is int else kind(*(total.rounded() for total in totals))


def _added(a: tuple[Any, list[ExactSum]], b: tuple[Any, list[ExactSum]]) -> tuple[Any, list[ExactSum]]:
    return (a[0], list(map(ExactSum.plus, a[1], b[1]))) if a[0] is b[0] else (None, [])


def _own_extreme(values: Any, which: str, initial: Any) -> Any:
    return np.max(values, initial=initial) if which == "max" else np.min(values, initial=initial)


def _identity(dtype: np.dtype[Any], which: str) -> Any:
    ends: Any = (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else ends
    return dtype.type(low if which == "max" else high)


def _extreme_in_program(scope: Scope, comm: Any, values: Array, which: str) -> Any:
    kind = _result_type(values.dtype, "biuf")
    own = scope.call(_own_extreme, values, which, _identity(values.dtype, which))
    found = scope.host(
        "message", _extreme_of_ranks, comm, own, scope.get(values, "size"), which, returns=kind
    )
    return _linked(scope, found, global_extreme, comm, values, which)


@inlined_as(_extreme_in_program)
def global_extreme(comm: Any, values: Any, which: str) -> Any:
    """The "max" or the "min"; NaN if any value is."""
    _result_type(values.dtype, "biuf")
    initial = _identity(values.dtype, which)
    if _worth_keeping_on_device(values) is None:
        own = _own_extreme(on_host(values), which, initial)
    else:
        own = on_device(_own_extreme, values, which, initial)
    return _extreme_of_ranks(comm, own, math.prod(values.shape), which)


def _extreme_of_ranks(comm: Any, own: Any, points: int, which: str) -> Any:
    kind, ufunc = _RESULT_TYPES[own.dtype.kind], np.maximum if which == "max" else np.minimum
    extreme = assembled(comm).allreduce(own if points else None, op=partial(_either, ufunc))
    if extreme is None:
        raise ValueError(f"a field without points has no {which}")
    # Adding zero turns -0.0 into 0.0: which of the two wins would depend on the order.
    return math.nan if extreme != extreme else kind(extreme) + 0


def _either(ufunc: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else ufunc(a, b)
