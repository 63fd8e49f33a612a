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

from isotach.frontend.array import Array, Scalar, Unsupported, supports
from isotach.frontend.python import calls, datamodel, forecasts, heap, operators
from isotach.frontend.python.state import Place, Trace
from isotach.frontend.python.values import MISSING, Found, Keywords, Made, Value, retuple

# The key under which an instance that the program has made holds its array. No attribute can have it.
ARRAY = "array "
_HARMLESS = frozenset({"__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__annotations__"})
_HARMLESS |= {"__new__", "__init__", "__repr__", "__str__", "__firstlineno__", "__static_attributes__"}
_TESTS_IDENTITY = (operator.is_, operator.is_not)


def is_instance(value: Value) -> bool:
    return isinstance(value, Found | Made) and issubclass(value.cls, np.ndarray) and _is_plain(value.cls)


def _is_plain(cls: type) -> bool:
    names = {name for base in datamodel.changeable_bases(cls) for name in vars(base)}
    is_special = (name.startswith("__") or hasattr(np.ndarray, name) for name in names - _HARMLESS)
    return cls is not np.ndarray and not any(is_special)


def array_of(t: Trace, value: Found | Made) -> Array:
    datamodel.watch(t, value.cls)
    if isinstance(value, Made):
        array = t.state.slots[value][ARRAY]
    else:
        array = heap.load(t, Place(value, "apply", np.asarray))
    if not isinstance(array, Array):
        raise Unsupported(f"this {value.cls.__name__} is not an array that compiled code can use")
    return array


def is_given(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> bool:
    """Whether one of NumPy's operations is given an instance."""
    if not any(is_instance(t.resolve(arg)) for arg in (*args, *kwargs.values())):
        return False
    if function in (operator.getitem, operator.setitem):
        return isinstance(args[0], Array) or is_instance(t.resolve(args[0]))
    return (function in operators.HANDLERS or supports(function)) and function not in _TESTS_IDENTITY


def call(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    return _apply(t, function, lambda given, named: calls.compiled(t, function, given, named), args, kwargs)


def method(t: Trace, owner: Found | Made, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    def traced(given: Sequence[Value], named: Keywords) -> Value:
        return calls.compiled(t, calls.compiled(t, getattr, (given[0], name), {}), given[1:], named)

    return _apply(t, getattr(np.ndarray, name), traced, (owner, *args), kwargs)


def attribute(t: Trace, owner: Found | Made, name: str) -> Value:
    """One of those that `ndarray` works out, such as `shape` or `T`."""
    array = array_of(t, owner)
    if name == "real" and array.dtype.kind != "c":
        return owner
    value = calls.compiled(t, getattr, (array, name), {})
    return _instance(t, owner.cls, value) if isinstance(value, Array) else value


def _instance(t: Trace, cls: type, array: Array) -> Made:
    made = Made(cls, (t.site, cls))
    t.state.slots[made] = {ARRAY: array}
    return made


def _apply(
    t: Trace,
    function: Any,
    traced: Callable[[Sequence[Value], Keywords], Value],
    args: Sequence[Value],
    kwargs: Keywords,
) -> Value:
    values = [t.resolve(value) for value in (*args, *kwargs.values())]
    plain = [array_of(t, value) if is_instance(value) else value for value in values]
    result = traced(plain[: len(args)], dict(zip(kwargs, plain[len(args) :], strict=True)))
    if result is None or (function is not operator.getitem and not _holds_numpy_values(result)):
        return result
    if function is operator.getitem:
        is_sliced = isinstance(result, Array) and is_instance(values[0])
        return _instance(t, values[0].cls, result) if is_sliced else result
    small = [forecasts.small(t, value) for value in values]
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
            value = calls.compiled(t, np.array, (value,), {})
        return _instance(t, type(real), value) if same is MISSING else same

    return dressed(result, trial)


def _holds_numpy_values(result: Value) -> bool:
    if isinstance(result, Made):
        raise Unsupported("the classes of these results cannot be told")
    if isinstance(result, tuple):
        return any(map(_holds_numpy_values, result))
    return isinstance(result, Array) or (isinstance(result, Scalar) and not result.is_python)
