"""Numbers whose type depends on the data, as that of `min(10.0, u.max())` does: making and converting them.

A Python number takes the width of what it meets, and raises where a NumPy number gives infinity, so neither
type can stand for the other. Code that does not ask for the type uses only the widest side.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotach.frontend.array import Builder, Scalar, dtypes
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core.values import UNBOUND, Either, Value
from isotach.ir import Expr, build


def ordered(types: Iterable[type]) -> list[type]:
    """The distinct types from the narrowest to the widest, with NumPy's after Python's."""

    def rank(cls: type) -> tuple[Any, ...]:
        dtype = np.dtype(cls)
        return "buifc".index(dtype.kind), dtype.itemsize, issubclass(cls, np.generic), cls.__name__

    return sorted(dict.fromkeys(types), key=rank)


def cases(builder: Builder, number: Value) -> dict[type, tuple[Expr, Scalar]]:
    """For each type that the number may have: when it has, and its value then."""
    if not isinstance(number, Either):
        scalar = as_scalar(builder, number)
        return {scalar.type: (build.TRUE, scalar)}
    tests = [test.expr for test in number.tests]
    pairs = zip([*tests, build.op("not", build.any_of(tests))], number.sides, strict=True)
    return {side.type: (test, side) for test, side in pairs}


def converted(builder: Builder, number: Value, cls: type) -> Scalar:
    """The number as a `cls`, whichever type it has."""
    *others, (_, widest) = cases(builder, number).values()
    dtype = np.dtype(cls)
    value = dtypes.convert(widest.expr, dtype)
    for test, side in others:
        if widest.dtype not in (dtype, side.dtype):
            value = build.blend(test, dtypes.convert(side.expr, dtype), value)
    return Scalar(builder, value, cls)


def by_dtype(number: Value) -> Value:
    """One number in place of a `float` or `float64`, or another such pair, for code that takes both alike."""
    is_uniform = isinstance(number, Either) and all(
        side.dtype == number.widest.dtype for side in number.sides
    )
    return number.widest if is_uniform else number


@dataclass(frozen=True)
class Varying:
    """What an exported library hands on for an Either, as its caller has one type for each number."""

    number: Any


def in_common_type(builder: Builder, number: Either) -> Scalar:
    return converted(builder, number, np.result_type(*(side.dtype for side in number.sides)).type)


def _pick(holds: Expr, a: Expr, b: Expr) -> Expr:
    if a is build.TRUE or a is build.FALSE:
        return build.op("or", holds, b) if a.value else build.op("and", build.op("not", holds), b)
    return build.op("and", holds, a) if b is build.FALSE else build.blend(holds, a, b)


def choose(builder: Builder, holds: Expr, first: Value, second: Value) -> Scalar | Either:
    """`first if holds else second`."""
    ours, theirs = cases(builder, first), cases(builder, second)
    *others, cls = ordered([*ours, *theirs])
    widest = Scalar(builder, _pick(holds, *(converted(builder, n, cls).expr for n in (first, second))), cls)
    tests, sides = [], []
    for other in others:
        some = ours.get(other) or theirs[other]
        (when, a), (unless, b) = (each.get(other, (build.FALSE, some[1])) for each in (ours, theirs))
        tests.append(Scalar(builder, _pick(holds, when, unless), bool))
        sides.append(Scalar(builder, _pick(holds, a.expr, b.expr), other))
    return Either(tuple(tests), (*sides, widest)) if others else widest


def assignments(builder: Builder, phi: Either, number: Value) -> list[tuple[Scalar, Value]]:
    """What each of the phi's variables must be given, for it to stand for `number`."""
    number = phi.widest.type(0) if number is UNBOUND else number
    own = cases(builder, number)
    moves: list[tuple[Scalar, Value]] = [(phi.widest, converted(builder, number, phi.widest.type))]
    for test, side in zip(phi.tests, phi.sides, strict=False):
        holds, value = own.get(side.type, (build.FALSE, False))
        moves.append((test, Scalar(builder, holds, bool)))
        # A side that is the same on every path has no variable.
        moves += [(side, value)] if builder.shapes.epoch(side.expr) is None else []
    return moves


def real(*parts: Any) -> Any:
    """The number that an Either's tests and sides stand for when the program runs."""
    tests: Sequence[bool] = (*parts[: len(parts) // 2], True)
    return parts[len(parts) // 2 + tests.index(True)]
