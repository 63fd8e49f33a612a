"""Lists, dicts and tuples: the program's own, whose contents are known, and those found outside it."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.array import call as call_array
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.abstract_values import (
    NO_VALUE,
    Abstract,
    AbstractArray,
    AbstractNumber,
    AbstractObject,
    abstract_of,
    join,
)
from isotach.frontend.python.core.escapes import Fails, Raises, Retrace
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import (
    MISSING,
    Found,
    Keywords,
    Made,
    OneOf,
    Series,
    Value,
    is_constant,
    is_number,
    is_text,
    retuple,
)
from isotach.frontend.python.flow import branches, exceptions
from isotach.frontend.python.memory import constants, contents, datamodel, heap, host, inputs, write_backs
from isotach.frontend.python.objects import attributes, series
from isotach.ir import Expr, build, walk
from isotach.runtime.binding import Source

_CHANGES = frozenset(
    {"append", "extend", "insert", "pop", "clear", "reverse", "setdefault", "popitem"}
    | {"__setitem__", "__delitem__"}
)
_OPERATORS = {
    "__getitem__": operator.getitem,
    "__contains__": operator.contains,
    "__iter__": iter,
    "__len__": len,
}
_MOST_SELECTED = 64


def key_of(t: Trace, value: Value, eagerly: bool = True) -> Any:
    key = constants.of(t, value, eagerly)
    if not is_constant(key):
        raise Unsupported("a key is not a plain value")
    return key


def get_item(t: Trace, container: Value, key: Value) -> Value:
    """`container[key]`, for a tuple too."""
    if isinstance(container, Found) and heap.is_resized(t, container):
        return host.compute(t, operator.getitem, (container, key), name="item")
    is_sequence = isinstance(container, tuple) or container.cls is list
    if is_sequence and isinstance(key, Scalar):
        if isinstance(container, Found) and _is_long(t, container, key):
            return _pick_in_place(t, container, key)
        return _pick(t, container if isinstance(container, tuple) else contents.of(t, container), key)
    if not is_sequence and (table := _table(t, container, key)):
        _require_key(t, container, key, build.any_of(table[0]))
        return _chosen(t, *table)
    key = constants.of(t, key) if is_sequence else key_of(t, key)
    if is_sequence and isinstance(key, slice) and not isinstance(container, tuple):
        return contents.make(t, contents.of(t, container)[key])
    if isinstance(container, tuple | Made):
        try:
            return (container if isinstance(container, tuple) else contents.of(t, container))[key]
        except LookupError as error:
            raise Raises(error) from None
    if is_sequence and operator.index(key) < 0 and heap.has_stores(t, container):
        key = range(constants.of(t, contents.size(t, container)))[key]
    value = contents.item(t, container, operator.index(key) if is_sequence else key)
    if value is MISSING:
        raise Raises(IndexError("list index out of range") if is_sequence else KeyError(key))
    return value


def _table(t: Trace, container: contents.Container, key: Value) -> tuple[list[Expr], list[Value]] | None:
    """For a dict of numbers, and an integer or a word that only the run tells: each test, and each value."""
    is_integer = isinstance(key, Scalar) and key.dtype.kind in "iu" and t.builder.example(key.expr) is None
    if not (is_integer or (isinstance(key, OneOf) and key.number is None)):
        return None
    keys = contents.keys(t, container)
    if len(keys) > _MOST_SELECTED or not all(type(own) is (int if is_integer else str) for own in keys):
        return None
    values = list(contents.of(t, container).values())
    return ([_is_key(t, key, own) for own in keys], values) if _are_rows_of_numbers(values) else None


def _require_key(t: Trace, container: contents.Container, key: Value, is_there: Expr) -> None:
    """Each word that is lacking has an error of its own, which needs no Python and keeps a loop parallel."""
    lacking = [(key, build.op("not", is_there))]
    if isinstance(key, OneOf):
        keys = contents.keys(t, container)
        lacking = [(word, _is_key(t, key, word)) for word in key.constants if word not in keys]
    for value, holds in lacking:
        fail = partial(exceptions.raise_new, t, KeyError, (value,))
        branches.branch(t, "key", Scalar(t.builder, holds, bool), fail, lambda: None)


def _is_key(t: Trace, key: Value, own: int | str) -> Expr:
    return as_scalar(t.builder, t.inline(operator.eq, (key, own), {})).expr


def _are_rows_of_numbers(items: Sequence[Value]) -> bool:
    """Whether they are a few numbers, or tuples of them that are alike."""
    if not 0 < len(items) <= _MOST_SELECTED:
        return False
    if all(map(is_number, items)):
        return True
    is_alike = isinstance(items[0], tuple) and all(
        type(i) is type(items[0]) and len(i) == len(items[0]) for i in items
    )
    return is_alike and all(map(_are_rows_of_numbers, zip(*items, strict=True)))


def _chosen(t: Trace, tests: Sequence[Expr], items: Sequence[Value]) -> Value:
    """The item whose test holds, or else the last."""
    if isinstance(chosen := items[-1], tuple):
        return retuple(type(chosen), [_chosen(t, tests, members) for members in zip(*items, strict=True)])
    for test, item in zip(tests, items[:-1], strict=False):
        chosen = unions.choose(t.builder, test, item, chosen)
    return chosen


def _pick(t: Trace, items: Sequence[Value], position: Scalar) -> Value:
    """The item at a position that is no constant."""
    types = {t.type_of(item) if is_number(item) else None for item in items}
    are_numbers = len(types) == 1 and None not in types
    if are_numbers and len(items) <= _MOST_SELECTED:
        return call_array(t.builder, operator.getitem, (list(items), position))
    if (
        t.builder.example(position.expr) is None
        and position.dtype.kind in "iu"
        and _are_rows_of_numbers(items)
    ):
        tests = [
            build.any_of(_is_key(t, position, own) for own in (n, n - len(items))) for n in range(len(items))
        ]
        t.builder.require(build.any_of(tests), IndexError, "index out of range")
        return _chosen(t, tests, items)
    abstract: Abstract = NO_VALUE
    for item in items:
        abstract = join(t, abstract, abstract_of(t, item))
    if t.builder.example(position.expr) is not None and not are_numbers:
        return items[constants.of(t, position)]
    if not are_numbers:
        is_data = abstract is not None and all(
            isinstance(item, Array | Found) and not is_text(item) for item in items
        )
        t.unroll_around(position, eagerly=not (is_data and _may_cycle(t, position)))
    if not items:
        raise Fails(IndexError("index out of range"))
    table = tuple(items) if abstract is None else _made_once(t, items)
    return _look_up(t, table, position, abstract, types.pop() if are_numbers else None)


def _may_cycle(t: Trace, position: Scalar) -> bool:
    is_carried = any(not loop.carried.isdisjoint(position.expr.free) for loop in t.loops)
    return is_carried or any(node.op in ("mod", "and") for node in walk([position.expr]))


def _is_long(t: Trace, container: Found, position: Scalar) -> bool:
    """Whether a loop goes through a list of many items. A derivative must see which of them it may read."""
    if not t.loops or t.builder.linearise or t.builder.example(position.expr) is not None:
        return False
    return contents.count_of(t, contents.size(t, container)) > _MOST_SELECTED


def _pick_in_place(t: Trace, container: Found, position: Scalar) -> Value:
    """No other item is read, as each iteration might have to find them all again."""
    abstract: Abstract = NO_VALUE
    for n in range(contents.count_of(t, contents.size(t, container))):
        abstract = join(t, abstract, heap.expected(t, HeapSlot(container, "item", n)))
    if not isinstance(abstract, AbstractNumber):
        is_data = isinstance(abstract, AbstractArray | AbstractObject)
        t.unroll_around(position, eagerly=not (is_data and _may_cycle(t, position)))
    # After a callback, a guard checks the item's type.
    cls = abstract.type if isinstance(abstract, AbstractNumber) and t.state.epoch is t.entry else None
    return _look_up(t, container, position, abstract, cls)


def _made_once(t: Trace, items: Sequence[Value]) -> Value:
    """The items as a tuple. Python is given a long one before the outermost loop that leaves it alone."""
    if len(items) > _MOST_SELECTED and not (t.is_dry or t.builder.linearise):
        for loop in t.loops:
            if id(items) in loop.tables:
                return loop.tables[id(items)][1]
            if any(items is value for value in (*loop.before, *t.entry.known.values())):
                loop.tables[id(items)] = items, None
                raise Retrace(loop)
    return tuple(items)


def _look_up(t: Trace, items: Value, position: Scalar, abstract: Abstract, cls: type | None) -> Value:
    if cls in (bool, int, float, np.float64):
        return host.compute_number(t, cls, operator.getitem, (items, position), "item")
    picked = host.compute(t, operator.getitem, (items, position), name="item")
    if abstract is None:
        return picked
    t.refetch()
    return inputs.fetch(t, Source("object", picked.name, "item"), abstract)


def set_item(t: Trace, container: contents.Container, key: Value, value: Value) -> Any:
    try:
        key = key_of(t, key, eagerly=False) if not isinstance(key, slice) else constants.of(t, key)
    except Unsupported:
        return change_in_python(t, container, "__setitem__", (key, value), {})
    if isinstance(container, Made):
        return method(t, container, "__setitem__", (key, value), {})
    if container.owner is not None:
        return attributes.store_in_namespace(t, container.owner, key, value)
    if isinstance(key, slice) or heap.is_resized(t, container):
        return change_in_python(t, container, "__setitem__", (key, value), {})
    if container.cls is list:
        key = range(constants.of(t, contents.size(t, container)))[key]
    elif not all(key in root.sample for root in container.entry_roots):
        for root in container.entry_roots:
            heap.load_at_entry(t, HeapSlot(root, "item", key))
        return change_in_python(t, container, "__setitem__", (key, value), {})
    else:
        for root in container.entry_roots:
            present = root.source.apply(heap.contains(key))
            inputs.guard_once(t.entry, (root, "has", key), present, "is", True)
    write_backs.store(t, HeapSlot(container, "item", key), value, operator.setitem)


def contains(t: Trace, container: contents.Container, key: Value) -> Value:
    """`key in container`, for a dict."""
    if isinstance(container, Found) and heap.is_resized(t, container):
        return host.compute_number(t, bool, operator.contains, (container, key), "in")
    if table := _table(t, container, key):
        return Scalar(t.builder, build.any_of(table[0]), bool)
    if isinstance(container, Made):
        return key_of(t, key) in contents.of(t, container)
    return heap.load(t, HeapSlot(container, "apply", heap.Contains(key_of(t, key))))


def change_in_python(
    t: Trace, container: contents.Container, name: str, args: Sequence[Value], kwargs: Keywords
) -> Any:
    """Change the real container, whose contents are unknown from then on."""
    if isinstance(container, Found):
        if container.owner is not None or heap.is_namespace(container):
            raise Unsupported("an object's __dict__ is changed")
        heap.note_resized(t, container)
    result = host.compute(t, getattr(container.cls, name), (container, *args), kwargs, name=name)
    return result if name in ("pop", "popitem", "setdefault") else None


def method(
    t: Trace, container: contents.Container, name: str, args: Sequence[Value], kwargs: Keywords
) -> Any:
    is_list = container.cls is list
    if name in _OPERATORS and not kwargs:
        return t.inline(_OPERATORS[name], (container, *args), {})
    if name == "update":
        for key, value in _pairs(t, *args, **kwargs):
            set_item(t, container, key, value)
        return None
    if name == "extend" and len(args) == 1 and isinstance(args[0], Series) and not kwargs:
        # The iterator may read the list as it grows.
        for item in series.each(t, series.unrolled(t, args[0])):
            method(t, container, "append", (item,), {})
        return None
    if name == "extend" or (name == "__setitem__" and isinstance(args[0], slice)):
        args = (*args[:-1], series.items(t, args[-1]))
    if name == "reverse" and isinstance(container, Found) and not heap.is_resized(t, container):
        for position, item in enumerate(contents.of(t, container)[::-1]):
            set_item(t, container, position, item)
        return None
    if name in _CHANGES and isinstance(container, Found):
        return change_in_python(t, container, name, args, kwargs)
    if name in _CHANGES and isinstance(container, Made):
        if args and name not in ("append", "extend"):
            args = (constants.of(t, args[0]) if is_list else key_of(t, args[0]), *args[1:])
        changed = contents.of(t, container).copy()
        result = getattr(changed, name)(*args, **kwargs)
        t.state.slots[container] = changed
        return result
    if name == "copy" and not args and container.cls is not OrderedDict:
        return contents.make(t, contents.of(t, container).copy())
    if is_list and name in ("index", "count"):
        return getattr(constants.of(t, container), name)(*(key_of(t, arg) for arg in args))
    if not is_list and name == "get" and not kwargs:
        return _get(t, container, *args)
    if not is_list and name in ("keys", "values", "items") and not args:
        return _view(t, container, name)
    raise Unsupported(f"{container.cls.__name__}.{name} has no compiled form")


def _get(t: Trace, container: contents.Container, key: Value, default: Value = None) -> Value:
    if isinstance(container, Found) and heap.is_resized(t, container):
        return host.compute(t, dict.get, (container, key, default), name="get")
    if (table := _table(t, container, key)) and _are_rows_of_numbers(choices := [*table[1], default]):
        return _chosen(t, table[0], choices)
    if isinstance(container, Made):
        return contents.of(t, container).get(key_of(t, key), default)
    value = contents.item(t, container, key_of(t, key))
    return default if value is MISSING else value


def _view(t: Trace, container: contents.Container, name: str) -> Series:
    def item(key: Any) -> Value:
        if name == "keys":
            return key
        value = t.call(operator.getitem, (container, key))
        return value if name == "values" else (key, value)

    return replace(series.of_dict(t, container, item), is_view=True)


def pairs(t: Trace, /, *source: Value, **more: Value) -> dict[Any, Value]:
    """The contents of `dict(source, **more)`."""
    return dict(_pairs(t, *source, **more))


def _pairs(t: Trace, source: Value = (), /, **more: Value) -> Iterator[tuple[Any, Value]]:
    if not isinstance(source, Series) and t.type_of(source) in (dict, OrderedDict):
        yield from contents.of(t, source).items()
    elif (
        isinstance(source, Found | Made) and (lister := datamodel.entry(t, source.cls, "keys")) is not MISSING
    ):
        names = source if lister is Mapping.keys else t.inline(attributes.get(t, source, "keys"), (), {})
        for name in [key_of(t, name) for name in series.items(t, names)]:
            yield name, t.call(operator.getitem, (source, name))
    else:
        for pair in series.each(t, series.unrolled(t, source)):
            key, value = series.items(t, pair)
            yield key_of(t, key), value
    yield from more.items()
