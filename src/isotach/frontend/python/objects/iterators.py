"""`filter` and the iterators of `itertools`. Python's own run while tracing, and so decide the order."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Series, Value
from isotach.frontend.python.flow import branches, exceptions
from isotach.frontend.python.memory import constants
from isotach.frontend.python.objects import series
from isotach.ir import HostCall, Require, visit


def filter_(t: Trace, test: Value, iterable: Value, /) -> Series:
    def passes(item: Value) -> Any:
        with exceptions.never_stopping(t):
            return constants.of(t, branches.truth(t, item if test is None else t.call(test, (item,))))

    inner = series.unrolled(t, iterable)
    return series.stream(lambda: filter(passes, series.each(t, inner)))


def chain(t: Trace, *iterables: Value) -> Series:
    def items() -> Iterator[Value]:
        for iterable in iterables:
            yield from series.each(t, series.unrolled(t, iterable))

    return series.stream(items)


def adapted(function: Any, t: Trace, iterable: Value, *options: Value) -> Series:
    """`islice` or `pairwise`."""
    inner, given = series.unrolled(t, iterable), constants.of(t, options)
    function((), *given)  # Bad options raise at once.
    return series.stream(lambda: function(series.each(t, inner), *given))


def rearranged(function: Any, t: Trace, iterable: Value, *options: Value) -> Series:
    """`combinations` or `permutations`, which take all the items first."""
    return series.fixed(list(function(series.items(t, iterable), *constants.of(t, options))))


def _integer(t: Trace, number: Value) -> Value:
    if t.type_of(number) is not int:
        raise Unsupported("count has a compiled form only for integers")
    return number


def count(t: Trace, start: Value = 0, step: Value = 1) -> Series:
    first, stride = _integer(t, start), _integer(t, step)

    def get(at: Value) -> Value:
        return t.inline(operator.add, (first, t.inline(operator.mul, (at, stride), {})), {})

    return series.endless(get)


def repeat(t: Trace, value: Value, /, *times: Value) -> Series:
    if not times:
        return series.endless(lambda _: value)
    return Series(series.of(t, series.range_(t, *times)).size, lambda _: value, static=False)


def items_early(t: Trace, value: Value, may_stop: bool) -> tuple[Value, ...]:
    """All the items, for what takes them one by one. If that `may_stop`, they may not raise either."""
    if not isinstance(value, Series):
        return series.items(t, value)
    emitted = len(t.builder.body)
    with t.without_effects("an iterator"):
        found = series.items(t, value)
    for stmt in visit.statements(t.builder.body[emitted:]):
        can_fail = isinstance(stmt, Require | HostCall) or any(e.can_fail for e in visit.own_exprs(stmt))
        if (may_stop and can_fail) or (isinstance(stmt, HostCall) and not stmt.writes):
            raise Unsupported("an iterator has effects, or may raise")
    return found


HANDLERS: dict[Any, Any] = {
    filter: filter_,
    itertools.chain: chain,
    **{f: partial(adapted, f) for f in (itertools.islice, itertools.pairwise)},
    **{f: partial(rearranged, f) for f in (itertools.combinations, itertools.permutations)},
}
