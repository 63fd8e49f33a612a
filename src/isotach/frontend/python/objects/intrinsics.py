"""Python's built-in functions, and those of its library that programs lean on."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import sys
import time
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core import local_classes
from isotach.frontend.python.core.escapes import Fails, Raises
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    MISSING,
    Either,
    Found,
    Made,
    Member,
    Partial,
    Series,
    Super,
    Value,
    is_constant,
    is_number,
    is_text,
)
from isotach.frontend.python.flow import branches
from isotach.frontend.python.memory import constants, contents, datamodel, host, names
from isotach.frontend.python.objects import (
    attributes,
    constant_folding,
    containers,
    frames,
    instance_checks,
    instances,
    iterators,
    loggers,
    mapping,
    mixtures,
    numeric,
    operators,
    searches,
    series,
    strings,
)
from isotach.runtime.binding import EXPORTING

_NOTHING: Any = object()


def _getattr(t: Trace, owner: Value, name: Value, default: Value = _NOTHING, /) -> Value:
    if default is _NOTHING:
        return attributes.get(t, owner, constants.of(t, name))
    value = _find_without_raising(t, owner, name)
    return default if value is MISSING else value


def _find_without_raising(t: Trace, owner: Value, name: Value) -> Value:
    key = constants.of(t, name)
    return attributes.without_raising(t, lambda: attributes.find(t, owner, key))


def _setattr(t: Trace, owner: Value, name: Value, value: Value, /) -> None:
    attributes.store(t, owner, constants.of(t, name), value)


def _instance(t: Trace, owner: Value) -> Value:
    if not attributes.is_object(owner) or (isinstance(owner, Found | Made) and owner.cls is type):
        raise Unsupported(f"this has no compiled form for a {t.type_of(owner).__name__}")
    return owner


def _vars(t: Trace, owner: Value, /) -> Value:
    found = attributes.find(t, _instance(t, owner), "__dict__")
    if found is MISSING:
        raise Unsupported("vars() of an object without a __dict__ raises")
    return found


def _get_plainly(t: Trace, owner: Value, name: Value, /) -> Value:
    value = attributes.find_plainly(t, _instance(t, owner), key := constants.of(t, name))
    if value is MISSING:
        raise Raises(AttributeError(f"'{t.type_of(owner).__name__}' object has no attribute {key!r}"))
    return value


def _super(t: Trace, *args: Value) -> Super:
    if args:
        return Super(constants.of(t, args[0]), *args[1:])
    return Super(constants.of(t, names.load(t, "__class__")), names.load(t, t.frame.code.parameters[0]))


def _partial(t: Trace, function: Value, /, *args: Value, **keywords: Value) -> Partial:
    return Partial(function, args, keywords)


def _sorted(t: Trace, iterable: Value, /, *, key: Value = None, reverse: Value = False) -> Value:
    items = series.items(t, iterable)

    def rank(item: Value) -> Any:
        value = item if key is None else t.inline(key, (item,), {})
        is_pair = key is None and isinstance(iterable, Series) and iterable.is_view and type(value) is tuple
        value = value[0] if is_pair and type(value[0]) is str else value
        if isinstance(value, Scalar) and value.dtype.kind == "f":
            raise Unsupported("sorted has no compiled form for numbers that may change")
        return containers.key_of(t, value, eagerly=False)

    ranks = [rank(item) for item in items]
    order = sorted(range(len(items)), key=ranks.__getitem__, reverse=constants.of(t, reverse))
    return contents.make(t, [items[position] for position in order])


def _over_items(function: Any, t: Trace, *args: Value, **kwargs: Value) -> Value:
    """`min`, `sum` and their like, which take an array or any other iterable."""
    if args and not isinstance(args[0], Array) and (len(args) == 1 or function not in (min, max)):
        args = (iterators.items_early(t, args[0], function in (any, all)), *args[1:])
    if is_constant(args) and is_constant(tuple(kwargs.values())) and "key" not in kwargs:
        constant_folding.require_inert(t, args)
        return function(*args, **kwargs)
    if function in (any, all) and len(args) == 1 and isinstance(args[0], tuple):
        args = (tuple(branches.truth(t, item) for item in args[0]),)
    items = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
    if function is sum and isinstance(args[0], tuple) and Either in map(type, args[0]) and not kwargs:
        return _reduce(t, operator.add, args[0], *args[1:] or (0,))
    is_choice = function in (min, max) and len(items) > 1 and not kwargs
    if is_choice and all(is_number(item) or isinstance(item, Either) for item in items):
        with suppress(Unsupported), t.attempt():
            return numeric.call(t, function, args, kwargs)
        return mixtures.extreme(t, function, items)
    return numeric.call(t, function, args, kwargs)


def _reduce(t: Trace, function: Value, iterable: Value, *start: Value) -> Value:
    items = series.each(t, series.unrolled(t, iterable))
    return functools.reduce(lambda a, b: t.call(function, (a, b)), items, *start)


def _ndindex(t: Trace, *shape: Value) -> Series:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return series.product(t, *(series.range_(t, size) for size in sizes))


def _next(t: Trace, iterator: Value, *default: Value) -> Value:
    if not isinstance(iterator, Series) or iterator.is_view:
        raise Unsupported("next has no compiled form")
    for item in series.each(t, iterator):
        return item
    if not default:
        raise Fails(StopIteration())
    return default[0]


def _copy(t: Trace, value: Value, /) -> Value:
    if isinstance(value, Array):
        return numeric.call(t, np.copy, (value,), {})
    if isinstance(value, Scalar) or is_constant(value):
        return value
    raise Unsupported(f"copying a {t.type_of(value).__name__} has no compiled form")


def _as_text(function: Callable[..., str], t: Trace, *args: Value) -> Value:
    return (
        args[0]
        if function is str and len(args) == 1 and is_text(args[0])
        else strings.text(t, function, args)
    )


def _as_number(cls: type, t: Trace, *args: Value) -> Value:
    if len(args) == 1:
        return operators.unary(cls, cls.__name__, t, args[0])
    return constant_folding.fold(t, cls, args, {})


def _is_scalar(t: Trace, value: Value, /) -> bool:
    return issubclass(t.type_of(value), np.generic | int | float | complex | str | bytes)


def _is_iterable(t: Trace, value: Value, /) -> bool:
    if isinstance(value, Array | Scalar):
        return bool(value.ndim)
    if value is None or is_number(value) or t.type_of(value) in (tuple, list, dict, str):
        return value is not None and not is_number(value)
    raise Unsupported("iterable has no compiled form for this object")


def _as_array(function: Any, t: Trace, value: Value, /, *args: Value, **kwargs: Value) -> Value:
    if isinstance(value, Found | Made) and hasattr(value.cls, "__array__"):
        value = numeric.array_of(t, value)
    return numeric.call(t, function, (value, *args), kwargs)


def _callable(t: Trace, value: Value, /) -> bool:
    return isinstance(value, Member) or datamodel.entry(t, t.type_of(value), "__call__") is not MISSING


def _read_clock(function: Callable[[], float], t: Trace, /) -> Value:
    """It runs none of the user's code, so all that is known of Python's objects stays true."""
    if EXPORTING.get():
        raise Unsupported("an exported program leaves clocks to its host")
    return host.compute_number(t, CLOCKS[function], function, (), function.__name__)


CLOCKS: dict[Any, type] = {
    **dict.fromkeys((time.time, time.perf_counter, time.monotonic, time.process_time), float),
    **dict.fromkeys((time.time_ns, time.perf_counter_ns, time.monotonic_ns), int),
}

# These take iterators that have not been stored.
_CONSUMERS: dict[Any, Callable[..., Value]] = {
    enumerate: series.enumerate_,
    zip: series.zip_,
    reversed: series.reversed_,
    map: series.map_,
    iter: series.iterator,
    next: _next,
    len: operators.length,
    list: lambda t, items=(): contents.make(t, list(series.items(t, items))),
    tuple: lambda t, items=(): series.items(t, items),
    dict: lambda t, /, *args, **kwargs: contents.make(t, containers.pairs(t, *args, **kwargs)),
    sorted: _sorted,
    functools.reduce: _reduce,
    itertools.product: series.product,
    **{f: partial(_over_items, f) for f in (min, max, sum, any, all, math.prod)},
    **iterators.HANDLERS,
}


HANDLERS: dict[Any, Callable[..., Value]] = {
    **operators.HANDLERS,
    **loggers.HANDLERS,
    **mapping.HANDLERS,
    **searches.HANDLERS,
    **_CONSUMERS,
    getattr: _getattr,
    hasattr: lambda t, owner, name: _find_without_raising(t, owner, name) is not MISSING,
    setattr: _setattr,
    vars: _vars,
    globals: lambda t: t.frame.globals,
    vars(type)["__getattribute__"]: _get_plainly,
    vars(type)["__call__"]: instances.create,
    collections.namedtuple: instances.named_tuple_class,
    object.__getattribute__: _get_plainly,
    object.__setattr__: lambda t, o, name, v: attributes.store_plainly(
        t, _instance(t, o), constants.of(t, name), v
    ),
    object.__init__: lambda t, instance: None,
    isinstance: instance_checks.is_instance,
    issubclass: instance_checks.is_subclass,
    type: lambda t, value: local_classes.value_of(attributes.class_of(t, value)),
    inspect.currentframe: lambda t: frames.current(t),
    sys._getframe: frames.current,
    callable: _callable,
    super: _super,
    range: series.range_,
    itertools.count: iterators.count,
    itertools.repeat: iterators.repeat,
    slice: lambda t, *bounds: slice(*bounds),
    functools.partial: _partial,
    typing.cast: lambda t, cls, value: value,
    copy.copy: _copy,
    copy.deepcopy: _copy,
    dataclasses.fields: instances.fields,
    dataclasses.replace: instances.replace,
    dataclasses.is_dataclass: lambda t, v: dataclasses.is_dataclass(
        v if isinstance(v, type) else t.type_of(v)
    ),
    np.ndindex: _ndindex,
    np.isscalar: _is_scalar,
    np.iterable: _is_iterable,
    **{f: partial(_as_array, f) for f in (np.asarray, np.array)},
    **{f: partial(_as_text, f) for f in (str, repr, ascii, format)},
    **{f: partial(_read_clock, f) for f in CLOCKS},
    **{cls: partial(_as_number, cls) for cls in (int, float)},
}


def consumes_iterables(function: Value) -> bool:
    if isinstance(function, Member):
        return function.name in ("join", "extend", "update")
    return is_constant(function) and not isinstance(function, tuple | slice) and function in _CONSUMERS
