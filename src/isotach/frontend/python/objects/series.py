"""Iterables, as a size and a way to get each item."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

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
from isotach.frontend.python.memory import constants, contents, datamodel
from isotach.frontend.python.objects import attributes
from isotach.ir import HostCall, build, visit


def fixed(items: Sequence[Value]) -> Series:
    return Series(lambda: len(items), items.__getitem__, static=True)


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
        return fixed(contents.keys(t, container))
    size = contents.size(t, container)
    contents.count_of(t, size)
    return Series(
        lambda: t.call(len, (container,)),
        lambda at: t.call(operator.getitem, (container, at)),
        static=True,
    )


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
    series = of(t, value)
    return tuple([series.get(position) for position in range(contents.count_of(t, series.size()))])


@contextmanager
def harmless(t: Trace) -> Iterator[None]:
    """Around items that Python might work out at another time, or not at all."""
    emitted = len(t.builder.body)
    with t.without_effects("an iterator"):
        yield
    calls = (stmt for stmt in visit.statements(t.builder.body[emitted:]) if isinstance(stmt, HostCall))
    if not all(call.kind == "library" and call.writes for call in calls):
        raise Unsupported("an iterator has effects")


def items_early(t: Trace, value: Value) -> tuple[Value, ...]:
    """All the items, for what takes them one by one and may stop."""
    with harmless(t) if isinstance(value, Series) else nullcontext():
        return items(t, value)


def ahead(t: Trace, work: Callable[[], Sequence[Value]], variables: Iterable[str] = ()) -> Series:
    """Items that are worked out before they are wanted, which is right only while nothing changes."""
    emitted = len(t.builder.body)
    with harmless(t):
        found = work()
    reads_arrays = bool(visit.buffers_read(tuple(t.builder.body[emitted:])))
    has_changed = t.watch({*variables, *t.frame.code.captured}, reads_arrays)

    def unless_stale(value: Value) -> Value:
        if has_changed():
            raise Unsupported("a loop changes what its iterator reads")
        return value

    return Series(lambda: unless_stale(len(found)), lambda at: unless_stale(found[at]), static=True)


def _quiet(t: Trace, inner: Series) -> Series:
    """For a consumer that makes Python work out items which it then drops."""

    def get(at: Value) -> Value:
        with harmless(t):
            return inner.get(at)

    return replace(inner, get=get)


def chain(t: Trace, *iterables: Value) -> Series:
    members = [of(t, iterable) for iterable in iterables]

    def places() -> list[tuple[Series, int]]:
        return [(member, at) for member in members for at in range(contents.count_of(t, member.size()))]

    first = places()

    def size() -> int:
        if sum(contents.count_of(t, member.size()) for member in members) != len(first):
            raise Unsupported("a loop changes the length of what it chains")
        return len(first)

    return Series(size, lambda at: first[at][0].get(first[at][1]), static=True)


def islice(t: Trace, iterable: Value, *bounds: Value) -> Series:
    inner, given = _quiet(t, of(t, iterable)), constants.of(t, bounds)

    def places() -> list[int]:
        return list(itertools.islice(range(contents.count_of(t, inner.size())), *given))

    return Series(lambda: len(places()), lambda at: inner.get(places()[at]), static=True)


def pairwise(t: Trace, iterable: Value) -> Series:
    def pairs() -> list[Value]:
        return list(itertools.pairwise(items(t, iterable)))

    return fixed(pairs()) if isinstance(iterable, tuple | Range | range) else ahead(t, pairs)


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
    return Series(inner.size, lambda at: (t.number(first + to_index(at)), inner.get(at)), inner.static)


def zip_(t: Trace, *iterables: Value, strict: Value = False) -> Series:
    members = [of(t, iterable) for iterable in iterables]
    if not members:
        return fixed(())
    if constants.of(t, strict):
        first, *others = (to_index(member.size()) for member in members)
        if not all(t.builder.unify(first, other) for other in others):
            raise Unsupported("the lengths that are zipped may differ")

    if any(isinstance(iterable, Series) for iterable in iterables[:-1]):
        sizes = [to_index(member.size()) for member in members]
        # Python takes one more item of each that comes before the first to end.
        members = [
            m if all(n is own for n in sizes) else _quiet(t, m) for m, own in zip(members, sizes, strict=True)
        ]

    def size() -> Value:
        least, *sizes = (to_index(member.size()) for member in members)
        for other in sizes:
            least = t.builder.at_most(least, other)
        return t.number(least)

    static = any(member.static for member in members)
    return Series(size, lambda at: tuple(member.get(at) for member in members), static)


def reversed_(t: Trace, iterable: Value) -> Value:
    if isinstance(iterable, Series):
        raise Unsupported("an iterator is reversed")
    if isinstance(iterable, Range | range) and type(iterable.step) is int and iterable.step == 1:
        first, end = (t.number(to_index(b) - 1) for b in (iterable.stop, iterable.start))
        return Series(of(t, iterable).size, of(t, Range(first, end, -1)).get, False, Range(first, end, -1))
    inner = of(t, iterable)
    size = constants.of(t, inner.size()) if inner.static else inner.size()
    last = to_index(size) - 1
    return Series(lambda: size, lambda at: inner.get(t.number(last - to_index(at))), inner.static)


def map_(t: Trace, function: Value, *iterables: Value) -> Series:
    inner = zip_(t, *iterables)
    return Series(inner.size, lambda at: t.call(function, inner.get(at)), inner.static)


def product(t: Trace, *iterables: Value, repeat: Value = 1) -> Series:
    """`itertools.product`. Over ranges alone it stays one loop."""
    if not all(isinstance(iterable, Range | range) for iterable in iterables):
        members = [fixed(items(t, iterable)) for iterable in iterables]
    else:
        members = [of(t, iterable) for iterable in iterables]
    members *= constants.of(t, repeat)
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
