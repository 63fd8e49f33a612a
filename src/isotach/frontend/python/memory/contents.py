"""What lists, dicts and instances of plain subclasses of `ndarray` hold."""

from __future__ import annotations

import operator
from collections import OrderedDict
from types import FunctionType
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import HELD_ARRAY, MISSING, Found, Made, Opaque, Value
from isotach.frontend.python.memory import datamodel, heap, host, inputs

Container = Found | Made
_MOST_ITEMS = 2048
_HARMLESS = frozenset({"__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__annotations__"})
_HARMLESS |= {"__new__", "__init__", "__repr__", "__str__", "__firstlineno__", "__static_attributes__"}
_HARMLESS |= {"__array_finalize__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_INDEXING = ("__getitem__", "__setitem__")


def make(t: Trace, contents: list[Value] | dict[Any, Value]) -> Made:
    made = Made(type(contents), (t.site, type(contents)))
    t.state.slots[made] = contents
    return made


def _require_steady(t: Trace, container: Found) -> None:
    if heap.is_resized(t, container):
        raise Unknown


def size(t: Trace, container: Container) -> Value:
    if isinstance(container, Made):
        return len(t.state.slots[container])
    if heap.is_resized(t, container):
        return host.compute_number(t, int, len, (container,), "len")
    return heap.load(t, HeapSlot(container, "apply", len))


def keys(t: Trace, container: Container) -> tuple[Any, ...]:
    if isinstance(container, Made):
        return tuple(t.state.slots[container])
    _require_steady(t, container)
    # A loop over the dict asks again for each item.
    if (container, "keys") not in t.state.epoch.known:
        settled = inputs.settle(t, container, "keys")
        t.state.epoch.known[container, "keys"] = settled
    found: tuple[Any, ...] = t.state.epoch.known[container, "keys"]
    return found


def of(t: Trace, container: Value) -> Any:
    """A list or dict of the traced values that it holds now. It must not be changed."""
    container = t.resolve(container)
    if isinstance(container, Opaque):
        raise Unknown
    if isinstance(container, Made):
        return t.state.slots[container]
    if container.cls is list:
        _require_steady(t, container)
        return [t.call(operator.getitem, (container, n)) for n in range(count_of(t, size(t, container)))]
    return {key: item(t, container, key) for key in keys(t, container)}


def mapping(t: Trace, value: Value) -> dict[Any, Value]:
    if t.type_of(value) not in (dict, OrderedDict):
        raise Unsupported("a mapping that is no dict is unpacked")
    found: dict[Any, Value] = of(t, value)
    return found


def item(t: Trace, container: Found, key: Any) -> Value:
    owner = container.owner
    if owner is None:
        return heap.load(t, HeapSlot(container, "item", key))
    in_class = datamodel.entry(t, owner.cls, key) if type(key) is str else None
    if in_class is not MISSING and (
        type(key) is not str or datamodel.takes_stores(in_class) or key not in keys(t, container)
    ):
        raise Unsupported("this key of an object's __dict__ has no compiled form")
    return heap.load(t, HeapSlot(owner, "attribute", key))


def count_of(t: Trace, size: Value) -> int:
    """A number of items that are to be taken one by one."""
    if ((t.builder.example(size.expr) or 0) if isinstance(size, Scalar) else size) > _MOST_ITEMS:
        raise Unsupported("there are too many items to take one by one")
    return int(inputs.pin(t, size, True, "the number of items") if isinstance(size, Scalar) else size)


def is_array_subclass(value: Value) -> bool:
    return isinstance(value, Found | Made) and is_plain_subclass(value.cls)


def overrides(cls: type) -> list[str]:
    """The names of `ndarray`, and the special ones, to which a subclass gives a meaning of its own."""
    names = dict.fromkeys(name for base in datamodel.changeable_bases(cls) for name in vars(base))
    return [n for n in names if n not in _HARMLESS and (n.startswith("__") or hasattr(np.ndarray, n))]


def finaliser(cls: type) -> FunctionType | None:
    """The class's own `__array_finalize__`."""
    found = datamodel.lookup(cls, "__array_finalize__")
    return found if isinstance(found, FunctionType) else None


def is_plain_subclass(cls: type) -> bool:
    """Whether NumPy's arithmetic treats its instances as it does arrays."""
    if cls is np.ndarray or not issubclass(cls, np.ndarray):
        return False
    if datamodel.holder(cls, "__array_finalize__") is not np.ndarray and (
        not finaliser(cls) or hasattr(cls, "__slots__")
    ):
        return False
    return all(
        isinstance(datamodel.lookup(cls, name), FunctionType) and (name in _INDEXING or name[:2] != "__")
        for name in overrides(cls)
    )


def array_of(t: Trace, value: Found | Made) -> Array:
    datamodel.watch(t, value.cls)
    if isinstance(value, Made):
        array = t.state.slots[value].get(HELD_ARRAY)
    else:
        array = heap.load(t, HeapSlot(value, "apply", np.asarray))
    if not isinstance(array, Array):
        raise Unsupported(f"this {value.cls.__name__} is not an array that compiled code can use")
    return array
