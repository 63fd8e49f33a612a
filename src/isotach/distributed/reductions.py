"""Sums and extremes over all ranks, which do not depend on how the points are shared out.

Every float is a whole multiple of a tiny power of two. A sum adds those integers, and rounds once at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.distributed.comm import assembled
from isotach.frontend.python.hooks import inlined_as
from isotach.labels import on_host

if TYPE_CHECKING:
    from isotach.frontend.array import Array
    from isotach.frontend.python.hooks import Scope

_PIECE = 1 << 14  # points at a time: they stay in cache, and their halves add without rounding
_LEAST_EXPONENT = -1073  # of frexp
_EXPONENTS = 1025 - _LEAST_EXPONENT
_HIGH_BITS, _LOW_BITS = 27, 26
_UNITS_IN_ONE = 1 << (_HIGH_BITS + _LOW_BITS - _LEAST_EXPONENT)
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


def _sum_in_program(scope: Scope, comm: Any, values: Array) -> Any:
    return scope.host("message", global_sum, comm, values, returns=_result_type(values.dtype, "biufc"))


@inlined_as(_sum_in_program)
def global_sum(comm: Any, values: Any) -> Any:
    kind, values = _result_type(values.dtype, "biufc"), on_host(values)
    if kind is int:
        own = [ExactSum(_integer_sum(values), 0.0)]
    else:
        own = [exact_sum(part) for part in ((values.real, values.imag) if kind is complex else (values,))]
    common, totals = assembled(comm).allreduce((kind, own), op=_added)
    if common is None:
        raise TypeError("the ranks sum fields of different dtypes")
    return totals[0].units if kind is int else kind(*(total.rounded() for total in totals))


def _added(a: tuple[Any, list[ExactSum]], b: tuple[Any, list[ExactSum]]) -> tuple[Any, list[ExactSum]]:
    return (a[0], list(map(ExactSum.plus, a[1], b[1]))) if a[0] is b[0] else (None, [])


def _extreme_in_program(scope: Scope, comm: Any, values: Array, which: str) -> Any:
    return scope.host(
        "message", global_extreme, comm, values, which, returns=_result_type(values.dtype, "biuf")
    )


@inlined_as(_extreme_in_program)
def global_extreme(comm: Any, values: Any, which: str) -> Any:
    """The "max" or the "min"; NaN if any value is."""
    kind = _result_type(values.dtype, "biuf")
    ufunc = np.maximum if which == "max" else np.minimum
    own = ufunc.reduce(on_host(values), axis=None) if values.size else None
    extreme = assembled(comm).allreduce(own, op=partial(_either, ufunc))
    if extreme is None:
        raise ValueError(f"a field without points has no {which}")
    # Adding zero turns -0.0 into 0.0: which of the two wins would depend on the order.
    return math.nan if extreme != extreme else kind(extreme) + 0


def _either(ufunc: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else ufunc(a, b)
