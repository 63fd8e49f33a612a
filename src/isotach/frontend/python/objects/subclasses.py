"""Instances of plain subclasses of `ndarray`: those that leave NumPy's arithmetic as it is.

Such an instance stays an object, with attributes and methods of its own. NumPy's operations are traced on
its array. A trial on small stand-ins tells the class of a result, and what `__array_finalize__` is given.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    HELD_ARRAY,
    Found,
    Keywords,
    Made,
    Member,
    Value,
    leaves,
    retuple,
)
from isotach.frontend.python.flow import exceptions
from isotach.frontend.python.memory import contents, datamodel
from isotach.frontend.python.objects import stand_ins


def call(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    if function is sum and any(contents.finaliser(t.type_of(arg)) for arg in args):
        raise Unsupported("how often it calls __array_finalize__ cannot be told from stand-ins")
    if function in (min, max):
        raise Unsupported("which of its arguments this gives cannot be told from stand-ins")
    return _apply(t, function, lambda given, named: t.inline(function, given, named), args, kwargs)


def is_given(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> bool:
    """Whether the call has an instance among its arguments, whose class leaves the call to NumPy."""
    if not any(contents.is_array_subclass(t.resolve(arg)) for arg in (*args, *kwargs.values())):
        return False
    if function not in (operator.getitem, operator.setitem) or isinstance(owner := t.resolve(args[0]), Array):
        return True
    # NumPy assigns to a slice by way of the class's `__getitem__`.
    hooks = {"__getitem__", f"__{function.__name__}__"}
    return contents.is_array_subclass(owner) and hooks.isdisjoint(contents.overrides(owner.cls))


def is_cast(t: Trace, owner: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> bool:
    """Whether it is `array.view(cls)`, from and to arrays and plain subclasses."""
    cls = args[0] if name == "view" and len(args) == 1 and not kwargs else None
    is_known = isinstance(cls, type) and (cls is np.ndarray or contents.is_plain_subclass(cls))
    return is_known and (isinstance(owner, Array) or contents.is_array_subclass(owner))


def cast(t: Trace, owner: Value, cls: type) -> Value:
    array = owner if isinstance(owner, Array) else contents.array_of(t, owner)
    view = t.inline(operator.getitem, (array, ...), {})
    return view if cls is np.ndarray else _instance(t, cls, view, owner)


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
    return _instance(t, owner.cls, value, owner) if isinstance(value, Array) else value


def _instance(t: Trace, cls: type, array: Array, parent: Value) -> Made:
    if contents.finaliser(cls) and ("finalises", id(cls)) not in t.entry.known:
        # The real instance will be made from a plain array, so the hook must be harmless for one.
        del t.state.slots[_finalised(t, cls, _blank(t, np.ndarray))]
        t.entry.known["finalises", id(cls)] = cls
    made = _finalised(t, cls, parent)
    t.state.slots[made] = t.state.slots[made] | {HELD_ARRAY: array}
    return made


def _blank(t: Trace, cls: type) -> Made:
    """An instance whose array cannot be looked at, as while NumPy is still making it."""
    made = Made(cls, (t.site, cls))
    t.state.slots[made] = {}
    return made


def _finalised(t: Trace, cls: type, parent: Value) -> Made:
    """A blank instance after `__array_finalize__`, which may only give it attributes."""
    datamodel.entry(t, cls, "__array_finalize__")
    made = _blank(t, cls)
    if not contents.finaliser(cls):
        return made
    start = len(t.builder.body)
    others = {slot: held for slot, held in t.state.slots.items() if type(slot) is Made and slot is not made}
    t.inline(t.inline(getattr, (made, "__array_finalize__"), {}), (parent,), {})
    kept = (leaf for leaf in leaves(tuple(t.state.slots[made].values())) if isinstance(leaf, Made))
    if (
        exceptions.has_effects(t.builder.body[start:])
        or any(t.state.slots.get(other) is not held for other, held in others.items())
        or any(leaf is parent or leaf not in others for leaf in kept)
    ):
        raise Unsupported(f"{cls.__name__}.__array_finalize__ does more than pass attributes on")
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
    if function is operator.getitem or function is operator.setitem:
        is_sliced = isinstance(result, Array) and contents.is_array_subclass(values[0])
        return _instance(t, values[0].cls, result, values[0]) if is_sliced else result
    has_methods = any(contents.is_array_subclass(value) and contents.overrides(value.cls) for value in values)
    if not _holds_numpy_values(result) and not has_methods:
        return result
    small = [stand_ins.small(t, value) for value in values]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            trial = function(*small[: len(args)], **dict(zip(kwargs, small[len(args) :], strict=True)))
        except stand_ins.Overridden:
            raise Unsupported("it would call a method that the array's class replaces") from None
        except Exception:
            raise Unsupported("the class of this result cannot be told") from None
    given = {id(each): value for each, value in zip(small, values, strict=True)}
    for each, value in zip(small, values, strict=True):
        for name in each.asked if isinstance(each, stand_ins.Twin) else ():
            if not (isinstance(found := t.inline(getattr, (value, name), {}), Member) and found.name == name):
                raise Unsupported(f"it would call the array's own attribute '{name}'")
            if t.resolve(found.owner) is not value:
                raise Unsupported(f"it would call another array's '{name}'")

    def parent_of(real: stand_ins.Twin) -> Value:
        parent = real.parent
        if parent is None or not contents.finaliser(real.stands_for):
            return None
        if id(parent) in given:
            return given[id(parent)]
        is_twin = isinstance(parent, stand_ins.Twin)
        return _finalised(t, parent.stands_for, parent_of(parent)) if is_twin else _blank(t, np.ndarray)

    def dressed(value: Value, real: Any) -> Value:
        if isinstance(value, tuple):
            return retuple(type(value), [dressed(*pair) for pair in zip(value, real, strict=True)])
        if not isinstance(real, stand_ins.Twin):
            return value
        # Whether NumPy gives an argument back may depend on its layout, which the stand-in lacks.
        pairs = zip(small, plain, strict=True)
        if any(
            (each is real) != (array is value) for each, array in pairs if isinstance(each, stand_ins.Twin)
        ):
            raise Unsupported("whether this makes a copy cannot be told from stand-ins")
        if id(real) in given:
            return given[id(real)]
        if isinstance(value, Scalar):  # a subclass's reduction stays an array
            value = t.inline(np.array, (value,), {})
        return _instance(t, real.stands_for, value, parent_of(real))

    return dressed(result, trial)


def _holds_numpy_values(result: Value) -> bool:
    if isinstance(result, Made):
        raise Unsupported("the classes of these results cannot be told")
    if isinstance(result, tuple):
        return any(map(_holds_numpy_values, result))
    return isinstance(result, Array) or (isinstance(result, Scalar) and not result.is_python)
