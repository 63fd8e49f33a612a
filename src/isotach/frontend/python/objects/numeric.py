"""The way into the array layer."""

from __future__ import annotations

import builtins
import enum
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Symbolic, Unsupported
from isotach.frontend.array import call as call_array
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import (
    ARRAY_INTERFACES,
    NUMBER_TYPES,
    Either,
    Found,
    Keywords,
    Made,
    Member,
    Opaque,
    Range,
    Series,
    Text,
    Value,
    is_constant,
    is_definition,
    parts,
)
from isotach.frontend.python.memory import constants, contents, heap, inputs
from isotach.frontend.python.objects import attributes, constant_folding, float_traps, series, strings

_PURE_BUILTINS = (abs, bin, chr, divmod, frozenset, hex, oct, ord, pow, round)
# Their results depend on the types of arrays at most.
_ABOUT_TYPES = (np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast)
_PURE = frozenset({*_PURE_BUILTINS, *_ABOUT_TYPES, *NUMBER_TYPES})
# With any of these, NumPy lets an object have its own say.
_OVERRIDES = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__")


def is_pure(function: Any) -> bool:
    """Whether it gives equal results for equal plain values, and does nothing else."""
    module = getattr(function, "__module__", None)
    return function in _PURE or isinstance(function, np.ufunc) or module in ("math", "cmath", "_operator")


def call(t: Trace, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    is_plain = is_pure(function) and not any(
        type(arg) in (tuple, range) for arg in args if isinstance(function, np.ufunc)
    )
    if is_plain and all(map(is_constant, args)) and all(map(is_constant, kwargs.values())):
        return constant_folding.fold(t, function, args, kwargs)
    if function in _ABOUT_TYPES:
        return constant_folding.fold(
            t, function, [arg.dtype if isinstance(arg, Symbolic) else arg for arg in args], kwargs
        )
    given = [operand(t, arg) for arg in args]
    if is_pure(function) and any(
        isinstance(a, Array) or (isinstance(a, Scalar) and not a.is_python) for a in given
    ):
        # To NumPy, only Python's own integers take the type of what they meet.
        given = [np.int64(arg) if isinstance(arg, enum.IntEnum) else arg for arg in given]
    named = {name: operand(t, arg) for name, arg in kwargs.items()}
    return _checked(t, function, partial(call_array, t.builder, function, given, named), given, named)


def _checked(t: Trace, function: Any, run: Callable[[], Any], given: Sequence[Any], named: Keywords) -> Value:
    is_plain = t.traps is None or t.is_dry
    return constant_folding.traced(
        t, run() if is_plain else float_traps.checked(t, function, run, given, named)
    )


def operand(t: Trace, value: Value) -> Any:
    """A traced value as the array layer takes it."""
    if isinstance(value, Symbolic) or is_constant(value):
        return value
    value = t.resolve(value)
    match value:
        case Scalar():
            return value
        case Either():
            return t.one_type(value)
        case tuple():
            return tuple([operand(t, item) for item in value])
        case slice():
            return slice(*[operand(t, part) for part in parts(value)])
        case Range() | Text() | Found(cls=builtins.str):
            return constants.of(t, value)
        case Series() | Found(cls=builtins.list) | Made(cls=builtins.list):
            return [operand(t, item) for item in series.items(t, value)]
        case Opaque():
            raise Unknown
    cls = t.type_of(value)
    if heap.is_array_like(cls) and not any(hasattr(cls, name) for name in _OVERRIDES):
        return array_of(t, value)
    what = (
        f"an array of {inputs.settle(t, value, 'equal', 'dtype')}"
        if cls is np.ndarray
        else f"a {cls.__name__}"
    )
    raise Unsupported(f"{what} is not something that compiled code can compute with")


def array_of(t: Trace, value: Value) -> Array:
    """`np.asarray(value)`, for an object that has memory to share."""
    value = t.resolve(value)
    if isinstance(value, Array):
        return value
    if contents.is_array_subclass(value):
        return contents.array_of(t, value)
    cls = t.type_of(value)
    found = None
    if isinstance(value, Found | Made) and cls is not np.ndarray and heap.is_array_like(cls):
        found = _array_inside(t, value)
        if found is None and isinstance(value, Found):
            found = _array_seen_by_numpy(t, value)
    if not isinstance(found, Array):
        raise Unsupported(f"this {cls.__name__} is not an array that compiled code can use")
    return found


def _array_inside(t: Trace, value: Found | Made) -> Value:
    """Following the object's own code to its array lets the program see that array being swapped."""
    if (name := getattr(value.cls, "__isotach_array__", None)) is not None:
        return attributes.get(t, value, name)
    callbacks = len(t.callbacks)
    try:
        with t.attempt():
            if not hasattr(value.cls, "__array_interface__"):
                found = t.inline(attributes.special(t, value, "__array__"), (), {})
            else:
                found = attributes.get(t, value, "__array_interface__")
                found = found.owner if isinstance(found, Member) and found.name in ARRAY_INTERFACES else None
            if len(t.callbacks) > callbacks or not isinstance(found, Array):
                raise Unsupported("no array was found")
            return found
    except Unsupported:
        return None


def _array_seen_by_numpy(t: Trace, value: Found) -> Value:
    for root in value.entry_roots:
        first, second = np.asarray(root.sample), np.asarray(root.sample)
        if first.size and first.ctypes.data != second.ctypes.data:
            return None
    if any(
        type(slot) is HeapSlot and slot.step == "attribute" and isinstance(held, Array | Found)
        for slot, held in t.state.slots.items()
    ):
        t.refetch()
    return heap.load(t, HeapSlot(value, "apply", np.asarray))


def method(t: Trace, owner: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    if isinstance(owner, Symbolic):
        if name == "__array__":
            return call(t, np.asarray, (owner, *args), kwargs)
        if name == "__array_namespace__" and not args and all(value is None for value in kwargs.values()):
            return np
        function = (
            getattr(operator, name, None) if name.startswith("__") else getattr(type(owner), name, None)
        )
        if name.startswith("__") and function is not None:
            return t.inline(function, (owner, *args), kwargs)
        bound = owner.__getattr__(name)
        given, named = [operand(t, arg) for arg in args], {k: operand(t, v) for k, v in kwargs.items()}
        real = getattr(owner.type if isinstance(owner, Scalar) else np.ndarray, name, None)
        return _checked(t, real, partial(bound, *given, **named), [owner, *given], named)
    if isinstance(owner, tuple) and name in ("_replace", "_asdict") and not args:
        named = dict(zip(owner._fields, owner, strict=True))  # type: ignore[attr-defined]
        if name == "_asdict":
            return contents.make(t, named)
        return t.inline(type(owner), (), named | kwargs)
    cls = t.type_of(owner)
    if cls is str:
        return strings.method(t, owner, name, args, kwargs)
    if isinstance(owner, tuple | slice) or (is_constant(owner) and not is_definition(owner)):
        return constant_folding.fold(t, getattr(constants.of(t, owner), name), args, kwargs)
    raise Unsupported(f"{cls.__name__}.{name} has no compiled form")
