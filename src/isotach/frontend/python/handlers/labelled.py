"""`isotach.labels` for traced values. What it reads is read again in every call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from isotach import labels
from isotach.frontend.array import Array, Unsupported
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import MISSING, Found, Value
from isotach.frontend.python.hooks import Scope, inlined_as
from isotach.frontend.python.memory import constants, contents, heap
from isotach.frontend.python.objects import attributes, numeric


def _is_closed(value: Value) -> bool:
    """Whether only a library's code, which is not traced, can tell or change what the object holds."""
    if not isinstance(value, Found) or value.cls is np.ndarray or contents.is_array_subclass(value):
        return False
    return issubclass(value.cls, np.ndarray) or value.cls.__module__.startswith("xarray.")


def array_of(t: Trace, value: Value) -> Array:
    value = t.resolve(value)
    if isinstance(value, Array):
        return value
    if name := labels.holding_attribute(t.type_of(value)):
        return array_of(t, attributes.get(t, value, name))
    if not (_is_closed(value) and issubclass(value.cls, np.ndarray)):
        return numeric.array_of(t, value)
    array = heap.load(t, HeapSlot(value, "apply", labels.array_of))
    if not isinstance(array, Array):
        raise Unsupported(f"this {value.cls.__name__} is not an array that compiled code can use")
    return array


def attribute(t: Trace, value: Value, name: str) -> Value:
    """`getattr(value, name, None)`. A plain array has no labels."""
    if value is None or isinstance(value := t.resolve(value), Array):
        return None
    if _is_closed(value):
        return heap.load(t, HeapSlot(value, "apply", _Label(name)))
    found = attributes.find(t, value, name)
    return None if found is MISSING else found


class _Label(NamedTuple):
    name: str

    def __call__(self, value: Any) -> Any:
        return labels.label(value, self.name)


def dims_of(t: Trace, value: Value, paths: Sequence[Any] = labels.DIMS_AT) -> SimpleNamespace:
    """A stand-in that has the same names of dimensions."""
    for path in paths:
        found = functools.reduce(functools.partial(attribute, t), path, value)
        if isinstance(found, tuple) or (path is labels.DIMS_AT[0] and found is not None):
            return SimpleNamespace(**{path[-1]: constants.of(t, found)})
    return SimpleNamespace()


def _folded(function: Callable[..., Any], scope: Scope, /, *args: Value, **kwargs: Value) -> Any:
    return function(*map(scope.constant, args), **{name: scope.constant(arg) for name, arg in kwargs.items()})


# Programs trace the rest of `labels`, where quantities and decompositions use it.
inlined_as(lambda scope, value, what="": scope.array(value))(labels.array_of)
inlined_as(lambda scope, value: scope.dims(value))(labels.dims_of)
inlined_as(lambda scope, value, name: attribute(scope.trace, value, scope.constant(name)))(labels.label)
for _pure in (
    labels.axis_of,
    labels.axis_order,
    labels.is_mesh_field,
    labels.is_quantity,
    labels.name_of,
    labels.order_of_axes,
    labels.require_units,
    labels.stencil_order,
):
    inlined_as(functools.partial(_folded, _pure))(_pure)
