"""Iterables, as a size and a way to get each item."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NoReturn

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Fails, Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    CONTAINERS,
    Either,
    Found,
    Made,
    Opaque,
    Range,
    Series,
    Text,
    Value,
    to_index,
)
from isotach.frontend.python.flow import exceptions
from isotach.frontend.python.memory import constants, contents, datamodel
from isotach.frontend.python.objects import attributes
from isotach.ir import build

_ENDLESS_SIZE = 1 << 47


def fixed(items: Sequence[Value]) -> Series:
    return Series(lambda: len(items), items.__getitem__, static=True)


def endless(get: Callable[[Value], Value]) -> Series:
    return Series(lambda: _ENDLESS_SIZE, get, static=False, is_endless=True)


def of(t: Trace, value: Value) -> Series:
    value = t.resolve(value)
    match value:
        case Series():
            return value
        case tuple() | str() | bytes():
            return fixed(value)
        case Range() | range():
            return _of_range(t, value)
        case Array() if value.ndim:
            size = value.shape[0]
            return Series(lambda: size, lambda at: t.call(operator.getitem, (value, at)), static=False)
        case Found() | Made() if value.cls in CONTAINERS:
            return _of_container(t, value)
        case Text() | Found() if t.type_of(value) is str:
            return fixed(constants.of(t, value))
        case Opaque():
            raise Unknown
        case Found() | Made() if syntax.is_users(datamodel.entry(t, value.cls, "__iter__")):
            inner = t.inline(attributes.special(t, value, "__iter__"), (), {})
            if isinstance(inner, Series) and not inner.is_view:
                return inner
    raise Unsupported(f"a {t.type_of(value).__name__} is iterated over in Python")


def iterator(t: Trace, value: Value) -> Series:
    """`iter(value)`."""
    items = replace(of(t, value), is_view=False)
    is_range = isinstance(value, Range | range)
    return replace(items, numbers=Range(value.start, value.stop, value.step)) if is_range else items


def _of_container(t: Trace, container: Found | Made) -> Series:
    if container.cls is not list:
        return of_dict(t, container, lambda key: key)
    size = contents.size(t, container)
    contents.count_of(t, size)
    return Series(
        lambda: t.call(len, (container,)),
        lambda at: t.call(operator.getitem, (container, at)),
        static=True,
    )


def of_dict(t: Trace, container: Found | Made, item: Callable[[Any], Value]) -> Series:
    """An item for each key."""
    keys = contents.keys(t, container)

    def size() -> int:
        if contents.keys(t, container) != keys:
            raise Unsupported("a dict gains or loses a key while it is iterated over")
        return len(keys)

    return Series(size, lambda at: item(keys[at]), static=True)


def _of_range(t: Trace, numbers: Range | range) -> Series:
    start, stop, step = map(to_index, (numbers.start, numbers.stop, numbers.step))

    def size() -> Value:
        # Rounding the negated distance down rounds the distance up, whatever the sign of the step.
        iterations = stop - start if step is build.ONE else -build.op("floordiv", start - stop, step)
        return t.number(build.maximum(iterations, 0))

    return Series(size, lambda at: t.number(start + to_index(at) * step), static=False)


def items(t: Trace, value: Value) -> tuple[Value, ...]:
    """`tuple(value)`."""
    if type(value) is tuple:
        return value
    if isinstance(value, Series):
        return tuple(each(t, unrolled(t, value)))
    series = of(t, value)
    return tuple([series.get(position) for position in range(contents.count_of(t, series.size()))])


def unrolled(t: Trace, iterable: Value) -> Series:
    """One that is to be taken item by item, whose length is therefore compiled in."""
    found = of(t, iterable)
    if found.static:
        return found
    size = contents.count_of(t, found.size())
    return replace(found, size=lambda: size)


def each(t: Trace, series: Series) -> Iterator[Value]:
    """Each item is traced only when it is asked for, and so sees what has changed until then."""
    positions = itertools.count()
    if series.stream:
        for item, position in zip(series.stream(), positions, strict=False):
            contents.count_of(t, position)
            yield item
        return
    for position in positions:
        pair = series.size(), contents.count_of(t, position)
        # Most sizes are plain numbers, and tracing a call for each item would slow every unrolled loop.
        if not (pair[0] > position if type(pair[0]) is int else constants.of(t, t.call(operator.gt, pair))):
            return
        yield series.get(position)


def stream(function: Callable[[], Iterator[Value]]) -> Series:
    def refuse(*_: Value) -> NoReturn:
        raise Unsupported("an iterator has no length")

    return Series(refuse, refuse, static=True, stream=function)


def range_(t: Trace, *bounds: Value) -> Value:
    if not 1 <= len(bounds) <= 3:
        raise Fails(TypeError("range expected 1 to 3 arguments"))
    given = [as_int(t, bound) for bound in ((0, *bounds) if len(bounds) == 1 else bounds)]
    start, stop, step = (*given, 1)[:3]
    if not any(isinstance(bound, Scalar) for bound in (start, stop, step)):
        return range(start, stop, step)
    if isinstance(step, Scalar) and t.builder.example(step.expr) in (1, -1):
        step = constants.of(t, step)
    nonzero = build.compare("ne", to_index(step), 0)
    t.builder.require(nonzero, ValueError, "range() arg 3 must not be zero")
    return Range(start, stop, step)


def as_int(t: Trace, value: Value) -> Any:
    if isinstance(value, Opaque):
        return t.call(operator.index, (value,))
    if isinstance(value, Either):
        value = t.one_type(value)
    if not isinstance(value, Scalar):
        return operator.index(value)
    if value.dtype.kind not in "iu" and value.type is not bool:
        raise Fails(TypeError(f"'{value.type.__name__}' object cannot be interpreted as an integer"))
    return Scalar(t.builder, build.index(value.expr), int)


def enumerate_(t: Trace, iterable: Value, start: Value = 0) -> Series:
    inner, first = of(t, iterable), to_index(as_int(t, start))
    if inner.stream:
        return stream(lambda: ((t.number(first + at), item) for at, item in enumerate(each(t, inner))))

    def get(at: Value) -> Value:
        return t.number(first + to_index(at)), inner.get(at)

    return Series(inner.size, get, inner.static, runs_code=inner.runs_code, is_endless=inner.is_endless)


def zip_(t: Trace, *iterables: Value, strict: Value = False) -> Series:
    members = [of(t, iterable) for iterable in iterables]
    if not members:
        return fixed(())
    static, is_strict = any(member.static for member in members), constants.of(t, strict)
    runs_code = any(member.runs_code for member in members)
    if any(member.stream for member in members) or (static and (is_strict or runs_code)):
        return stream(partial(_zipped, t, members, is_strict))

    finite = [member for member in members if not member.is_endless]

    def size() -> Value:
        return t.number(reduce(t.builder.at_most, [to_index(own.size()) for own in finite or members]))

    def get(at: Value) -> Value:
        return tuple(member.get(at) for member in members)

    # Where one ends, those before it have given another item.
    whole = members if is_strict else [member for member in members[:-1] if member.runs_code]
    if not all(t.builder.unify(to_index(size()), to_index(member.size())) for member in whole):
        if type(size()) is int:
            return stream(partial(_zipped, t, members, is_strict))
        raise Unsupported("the lengths that are zipped may differ")
    return Series(size, get, static, runs_code=runs_code, is_endless=not finite)


def _zipped(t: Trace, members: Sequence[Series], strict: bool) -> Iterator[Value]:
    try:
        yield from zip(*(each(t, member) for member in members), strict=strict)
    except ValueError as error:
        if not str(error).startswith("zip()"):
            raise
        raise Unsupported("the lengths that are zipped differ") from None


def reversed_(t: Trace, iterable: Value) -> Value:
    if isinstance(iterable, Series):
        raise Unsupported("an iterator is reversed")
    if isinstance(iterable, Range | range) and type(iterable.step) is int and iterable.step == 1:
        first, end = (t.number(to_index(b) - 1) for b in (iterable.stop, iterable.start))
        return Series(of(t, iterable).size, of(t, Range(first, end, -1)).get, False, Range(first, end, -1))
    inner = of(t, iterable)
    size = constants.of(t, inner.size()) if inner.static else inner.size()
    last = to_index(size) - 1

    def same_size() -> Value:
        if inner.static and constants.of(t, inner.size()) != size:
            raise Unsupported("a list changes its length while it is iterated over backwards")
        return size

    return Series(same_size, lambda at: inner.get(t.number(last - to_index(at))), inner.static)


def map_(t: Trace, function: Value, first: Value, /, *others: Value) -> Series:
    def apply(args: Value) -> Value:
        with exceptions.never_stopping(t):
            return t.call(function, args)

    inner = zip_(t, first, *others)
    if inner.static:
        return stream(lambda: map(apply, each(t, inner)))
    return replace(inner, get=lambda at: apply(inner.get(at)), runs_code=True)


def product(t: Trace, *iterables: Value, repeat: Value = 1) -> Series:
    """`itertools.product`. Over ranges alone it stays one loop."""
    if not all(isinstance(iterable, Range | range) for iterable in iterables):
        members = [fixed(items(t, iterable)) for iterable in iterables]
    else:
        members = [of(t, iterable) for iterable in iterables]
    if (times := constants.of(t, repeat)) < 0:
        raise Fails(ValueError("repeat argument cannot be negative"))
    members *= times
    sizes = [to_index(member.size()) for member in members]
    total = build.ONE
    for size in sizes:
        total *= size

    def get(at: Value) -> Value:
        rest, found = to_index(at), []
        for member, size in zip(reversed(members), reversed(sizes), strict=True):
            found.append(member.get(t.number(build.op("mod", rest, size))))
            rest = build.op("floordiv", rest, size)
        return tuple(reversed(found))

    return Series(lambda: t.number(total), get, any(member.static for member in members))
