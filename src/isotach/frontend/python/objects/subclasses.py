"""Instances of plain subclasses of `ndarray`: those that add no hook for NumPy and no special method.

Such an instance stays an object, with attributes and methods of its own. NumPy's operations are traced on
its array, and a result gets the class that NumPy gives it when it is tried on small stand-ins.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import HELD_ARRAY, MISSING, Found, Keywords, Made, Value, retuple
from isotach.frontend.python.memory import contents
from isotach.frontend.python.objects import stand_ins


def call(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    if function in (min, max):
        raise Unsupported("which of its arguments this gives cannot be told from stand-ins")
    return _apply(t, function, lambda given, named: t.inline(function, given, named), args, kwargs)


def method(t: Trace, owner: Found | Made, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    def traced(given: Sequence[Value], named: Keywords) -> Value:
        return t.inline(t.inline(getattr, (given[0], name), {}), given[1:], named)

    return _apply(t, getattr(np.ndarray, name), traced, (owner, *args), kwargs)


def attribute(t: Trace, owner: Found | Made, name: str) -> Value:
    """One of those that `ndarray` works out, such as `shape` or `T`."""
    array = contents.array_of(t, owner)
    if name == "real" and array.dtype.kind != "c":
        return owner
    value = t.inline(getattr, (array, name), {})
    return _instance(t, owner.cls, value) if isinstance(value, Array) else value


def _instance(t: Trace, cls: type, array: Array) -> Made:
    made = Made(cls, (t.site, cls))
    t.state.slots[made] = {HELD_ARRAY: array}
    return made


def _apply(
    t: Trace,
    function: Any,
    traced: Callable[[Sequence[Value], Keywords], Value],
    args: Sequence[Value],
    kwargs: Keywords,
) -> Value:
    values = [t.resolve(value) for value in (*args, *kwargs.values())]
    plain = [contents.array_of(t, value) if contents.is_array_subclass(value) else value for value in values]
    result = traced(plain[: len(args)], dict(zip(kwargs, plain[len(args) :], strict=True)))
    if result is None or (function is not operator.getitem and not _holds_numpy_values(result)):
        return result
    if function is operator.getitem:
        is_sliced = isinstance(result, Array) and contents.is_array_subclass(values[0])
        return _instance(t, values[0].cls, result) if is_sliced else result
    small = [stand_ins.small(t, value) for value in values]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            trial = function(*small[: len(args)], **dict(zip(kwargs, small[len(args) :], strict=True)))
        except Exception:
            raise Unsupported("the class of this result cannot be told") from None

    def dressed(value: Value, real: Any) -> Value:
        if isinstance(value, tuple):
            return retuple(type(value), [dressed(*pair) for pair in zip(value, real, strict=True)])
        same = next((given for given, each in zip(values, small, strict=True) if each is real), MISSING)
        if not isinstance(real, np.ndarray) or type(real) is np.ndarray:
            return value
        if isinstance(value, Scalar):  # a subclass's reduction stays an array
            value = t.inline(np.array, (value,), {})
        return _instance(t, type(real), value) if same is MISSING else same

    return dressed(result, trial)


def _holds_numpy_values(result: Value) -> bool:
    if isinstance(result, Made):
        raise Unsupported("the classes of these results cannot be told")
    if isinstance(result, tuple):
        return any(map(_holds_numpy_values, result))
    return isinstance(result, Array) or (isinstance(result, Scalar) and not result.is_python)
