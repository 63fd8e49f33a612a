"""Numbers whose type depends on the data, as that of `min(10.0, u.max())` does.

A Python number takes the width of what it meets and a NumPy number does not, so neither type can stand for
the other. An operation on such a number is traced once for each type.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, dtypes
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python import branches, calls, operators
from isotach.frontend.python.state import Trace
from isotach.frontend.python.values import Either, Keywords, Value
from isotach.ir import build


def is_consumed(function: Any, args: Sequence[Value]) -> bool:
    """Whether a built-in function is given such a number, and does more than put it somewhere."""
    stores = function is setattr or (function is operator.setitem and not isinstance(args[0], Array))
    return any(type(arg) is Either for arg in args) and not stores


def call(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    position, number = next((n, arg) for n, arg in enumerate(args) if type(arg) is Either)

    def given(value: Value) -> Callable[[], Value]:
        replaced = [value if arg is number else arg for arg in args]
        return lambda: calls.compiled(t, function, replaced, kwargs)

    if (common := _as_one_type(t, function, number, args)) is not None:
        return given(common)()
    sides = given(number.first), given(number.second)
    return branches.branch(t, (t.site, position, "type"), number.is_first, *sides)


def _as_one_type(t: Trace, function: Any, number: Either, args: Sequence[Value]) -> Scalar | None:
    """Where NumPy converts both to the same type of float, one array operation serves."""
    others = [arg for arg in args if arg is not number]
    is_elementwise = function in operators.ARITHMETIC or isinstance(function, np.ufunc)
    if not is_elementwise or len(others) != 1 or not isinstance(others[0], Array):
        return None
    first, second = (np.result_type(others[0].dtype, each.type(0)) for each in (number.first, number.second))
    if first != second or first.kind != "f":
        return None
    sides = (dtypes.convert(each.expr, first) for each in (number.first, number.second))
    return Scalar(t.builder, build.select(number.is_first.expr, *sides), first.type)


def extreme(t: Trace, function: Any, numbers: Sequence[Value]) -> Value:
    """`min` or `max`, which give one of their arguments as it is."""
    best = numbers[0]
    for position, other in enumerate(numbers[1:]):
        wins = branches.truth(
            t, calls.call(t, operator.lt if function is min else operator.gt, (other, best))
        )
        sides = (lambda other=other: other), (lambda best=best: best)
        best = branches.branch(t, (t.site, position, "extreme"), wins, *sides)
    return best


def parts_for(t: Trace, carrier: Either, value: Value) -> list[tuple[Scalar, Value]]:
    """What each of the carrier's variables must be given, for it to stand for `value`."""
    if not isinstance(value, Either):
        is_first = as_scalar(t.builder, value).type is carrier.first.type
        sides = (value, False) if is_first else (False, value)
        return [(carrier.is_first, is_first), (carrier.first, sides[0]), (carrier.second, sides[1])]
    assert value.first.type is carrier.first.type
    return [(carrier.is_first, value.is_first), (carrier.first, value.first), (carrier.second, value.second)]
