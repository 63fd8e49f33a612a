"""Lists, dicts and tuples: the program's own, whose contents are known, and those found outside it."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.array import call as call_array
from isotach.frontend.python import (
    attributes,
    calls,
    constants,
    datamodel,
    heap,
    host,
    inputs,
    series,
    strings,
)
from isotach.frontend.python.likeness import NO_VALUE, Like, join, like_of
from isotach.frontend.python.signals import Fails, Raises, Unknown
from isotach.frontend.python.state import Place, Trace
from isotach.frontend.python.values import (
    MISSING,
    Found,
    Keywords,
    Made,
    Opaque,
    Series,
    Value,
    is_constant,
    is_number,
)
from isotach.ir import walk
from isotach.runtime.binding import Source

KINDS = (list, dict, OrderedDict)
Container = Found | Made
_CHANGES = frozenset(
    {"append", "extend", "insert", "pop", "clear", "reverse", "update", "setdefault", "popitem"}
    | {"__setitem__", "__delitem__"}
)
_OPERATORS = {
    "__getitem__": operator.getitem,
    "__contains__": operator.contains,
    "__iter__": iter,
    "__len__": len,
}
_MOST_SELECTED = 64


def is_container(value: Value) -> bool:
    return isinstance(value, Found | Made) and value.cls in KINDS


def make(t: Trace, contents: list[Value] | dict[Any, Value]) -> Made:
    made = Made(type(contents), (t.site, type(contents)))
    t.state.slots[made] = contents
    return made


def key_of(t: Trace, value: Value, eagerly: bool = True) -> Any:
    key = constants.of(t, value, eagerly)
    if not is_constant(key):
        raise Unsupported("a key is not a plain value")
    return key


def _require_steady(t: Trace, container: Found) -> None:
    if heap.is_resized(t, container):
        raise Unknown


def size(t: Trace, container: Container) -> Value:
    if isinstance(container, Made):
        return len(t.state.slots[container])
    if heap.is_resized(t, container):
        return host.compute_number(t, int, len, (container,), "len")
    return heap.load(t, Place(container, "apply", len))


def keys(t: Trace, container: Container) -> tuple[Any, ...]:
    if isinstance(container, Made):
        return tuple(t.state.slots[container])
    _require_steady(t, container)
    found: tuple[Any, ...] = inputs.settle(t, container, "keys")
    return found


def contents(t: Trace, container: Value) -> Any:
    """A list or dict of the traced values that it holds now. It must not be changed."""
    container = t.resolve(container)
    if isinstance(container, Opaque):
        raise Unknown
    if isinstance(container, Made):
        return t.state.slots[container]
    if container.cls is list:
        _require_steady(t, container)
        return list(series.items(t, container))
    return {key: _load(t, container, key) for key in keys(t, container)}


def mapping(t: Trace, value: Value) -> dict[Any, Value]:
    if calls.type_of(t, value) not in (dict, OrderedDict):
        raise Unsupported("a mapping that is no dict is unpacked")
    found: dict[Any, Value] = contents(t, value)
    return found


def _load(t: Trace, container: Found, key: Any) -> Value:
    if container.owner is not None:
        return attributes.load_from_namespace(t, container.owner, key)
    return heap.load(t, Place(container, "item", key))


def get_item(t: Trace, container: Value, key: Value) -> Value:
    """`container[key]`, for a tuple too."""
    if isinstance(container, Found) and heap.is_resized(t, container):
        return host.compute(t, operator.getitem, (container, key), name="item")
    is_sequence = isinstance(container, tuple) or container.cls is list
    if is_sequence and isinstance(key, Scalar):
        return _pick(t, container if isinstance(container, tuple) else contents(t, container), key)
    key = constants.of(t, key) if is_sequence else key_of(t, key)
    if is_sequence and isinstance(key, slice) and not isinstance(container, tuple):
        return make(t, contents(t, container)[key])
    if isinstance(container, tuple | Made):
        try:
            return (container if isinstance(container, tuple) else contents(t, container))[key]
        except LookupError as error:
            raise Raises(error) from None
    if is_sequence and operator.index(key) < 0 and heap.has_stores(t, container):
        key = range(constants.of(t, size(t, container)))[key]
    value = _load(t, container, operator.index(key) if is_sequence else key)
    if value is MISSING:
        raise Raises(IndexError("list index out of range") if is_sequence else KeyError(key))
    return value


def _pick(t: Trace, items: Sequence[Value], position: Scalar) -> Value:
    """The item at a position that is no constant."""
    types = {calls.type_of(t, item) if is_number(item) else None for item in items}
    are_numbers = len(types) == 1 and None not in types
    if are_numbers and len(items) <= _MOST_SELECTED:
        return call_array(t.builder, operator.getitem, (list(items), position))
    like: Like = NO_VALUE
    for item in items:
        like = join(t, like, like_of(t, item))
    cycles = any(node.op in ("mod", "and") for node in walk([position.expr]))
    cycles |= any(not loop.carried.isdisjoint(position.expr.free) for loop in t.loops)
    if t.builder.example(position.expr) is not None and not are_numbers:
        return items[constants.of(t, position)]
    if not are_numbers:
        is_data = like is not None and all(
            isinstance(item, Array | Found) and not strings.is_text(item) for item in items
        )
        constants.unroll_around(t, position, eagerly=not (cycles and is_data))
    if not items:
        raise Fails(IndexError("index out of range"))
    if are_numbers and (cls := types.pop()) in (bool, int, float):
        return host.compute_number(t, cls, operator.getitem, (tuple(items), position), "item")
    picked = host.compute(t, operator.getitem, (tuple(items), position), name="item")
    if like is None:
        return picked
    t.refetch()
    return inputs.fetch(t, Source("object", picked.name, "item"), like)


def set_item(t: Trace, container: Container, key: Value, value: Value) -> Any:
    try:
        key = key_of(t, key, eagerly=False) if not isinstance(key, slice) else constants.of(t, key)
    except Unsupported:
        return _change_in_python(t, container, "__setitem__", (key, value), {})
    if isinstance(container, Made):
        return method(t, container, "__setitem__", (key, value), {})
    if container.owner is not None:
        return attributes.store_in_namespace(t, container.owner, key, value)
    if isinstance(key, slice) or heap.is_resized(t, container):
        return _change_in_python(t, container, "__setitem__", (key, value), {})
    if container.cls is list:
        key = range(constants.of(t, size(t, container)))[key]
    elif not all(key in root.sample for root in inputs.entry_roots(container)):
        for root in inputs.entry_roots(container):
            heap.load_at_entry(t, Place(root, "item", key))
        return _change_in_python(t, container, "__setitem__", (key, value), {})
    else:
        for root in inputs.entry_roots(container):
            present = root.source.apply(heap.contains(key))
            inputs.guard_once(t.entry, (root, "has", key), present, "is", True)
    heap.store(t, Place(container, "item", key), value, operator.setitem)


def contains(t: Trace, container: Container, key: Value) -> Value:
    """`key in container`, for a dict."""
    if isinstance(container, Found) and heap.is_resized(t, container):
        return host.compute_number(t, bool, operator.contains, (container, key), "in")
    if isinstance(container, Made):
        return key_of(t, key) in contents(t, container)
    return heap.load(t, Place(container, "apply", heap.Contains(key_of(t, key))))


def _change_in_python(
    t: Trace, container: Container, name: str, args: Sequence[Value], kwargs: Keywords
) -> Any:
    """Change the real container, whose contents are unknown from then on."""
    if isinstance(container, Found):
        if container.owner is not None or heap.is_namespace(container):
            raise Unsupported("an object's __dict__ is changed")
        heap.note_resized(t, container)
    result = host.compute(t, getattr(container.cls, name), (container, *args), kwargs, name=name)
    return result if name in ("pop", "popitem", "setdefault") else None


def method(t: Trace, container: Container, name: str, args: Sequence[Value], kwargs: Keywords) -> Any:
    is_list = container.cls is list
    if name in _OPERATORS and not kwargs:
        return calls.compiled(t, _OPERATORS[name], (container, *args), {})
    if name == "extend" or (name == "__setitem__" and isinstance(args[0], slice)):
        args = (*args[:-1], series.items(t, args[-1]))
    elif name == "update":
        args, kwargs = (tuple(pairs(t, *args, **kwargs).items()),), {}
    if name == "reverse" and isinstance(container, Found) and not heap.is_resized(t, container):
        for position, item in enumerate(contents(t, container)[::-1]):
            set_item(t, container, position, item)
        return None
    if name in _CHANGES and isinstance(container, Found):
        return _change_in_python(t, container, name, args, kwargs)
    if name in _CHANGES and isinstance(container, Made):
        if args and name not in ("append", "extend", "update"):
            args = (constants.of(t, args[0]) if is_list else key_of(t, args[0]), *args[1:])
        changed = contents(t, container).copy()
        result = getattr(changed, name)(*args, **kwargs)
        t.state.slots[container] = changed
        return result
    if name == "copy" and not args and container.cls is not OrderedDict:
        return make(t, contents(t, container).copy())
    if is_list and name in ("index", "count"):
        return getattr(constants.of(t, container), name)(*(key_of(t, arg) for arg in args))
    if not is_list and name == "get" and not kwargs:
        return _get(t, container, *args)
    if not is_list and name in ("keys", "values", "items") and not args:
        return _view(t, container, name)
    raise Unsupported(f"{container.cls.__name__}.{name} has no compiled form")


def _get(t: Trace, container: Container, key: Value, default: Value = None) -> Value:
    if isinstance(container, Made):
        return contents(t, container).get(key_of(t, key), default)
    if heap.is_resized(t, container):
        return host.compute(t, dict.get, (container, key, default), name="get")
    value = _load(t, container, key_of(t, key))
    return default if value is MISSING else value


def _view(t: Trace, container: Container, name: str) -> Series:
    names = keys(t, container)

    def get(position: int) -> Value:
        if name == "keys":
            return names[position]
        value = calls.call(t, operator.getitem, (container, names[position]))
        return value if name == "values" else (names[position], value)

    return Series(lambda: len(names), get, static=True, is_view=True)


def pairs(t: Trace, source: Value = (), /, **more: Value) -> dict[Any, Value]:
    """The contents of `dict(source, **more)`."""
    if not isinstance(source, Series) and calls.type_of(t, source) in (dict, OrderedDict):
        return {**contents(t, source), **more}
    if isinstance(source, Found | Made) and (lister := datamodel.entry(t, source.cls, "keys")) is not MISSING:
        names = (
            source if lister is Mapping.keys else calls.compiled(t, attributes.get(t, source, "keys"), (), {})
        )
        found_names = [key_of(t, name) for name in series.items(t, names)]
        return {**{name: calls.call(t, operator.getitem, (source, name)) for name in found_names}, **more}
    found = (series.items(t, pair) for pair in series.items(t, source))
    return {**{key_of(t, key): value for key, value in found}, **more}
