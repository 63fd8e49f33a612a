"""The program being traced, as the handlers of `hooks` see it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from isotach import labels
from isotach.frontend.array import Array, Builder
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.escapes import Fails, Raises, Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    NUMBER_TYPES,
    Found,
    HostObject,
    Keywords,
    Value,
    is_constant,
    is_traced,
    name_of,
)
from isotach.frontend.python.handlers import labelled
from isotach.frontend.python.memory import constants, heap, host, inputs
from isotach.frontend.python.objects import attributes, constant_folding, series


def run(t: Trace, handler: Callable[..., Any], args: Sequence[Value], kwargs: Keywords) -> Value:
    try:
        return constant_folding.traced(t, handler(Scope(t), *map(t.resolve, args), **kwargs))
    except Raises as why:  # The real function need not raise what its handler does.
        raise Fails(why.error) from None


class Scope:
    def __init__(self, t: Trace) -> None:
        self.trace = t

    @property
    def builder(self) -> Builder:
        return self.trace.builder

    def _value(self, value: Any) -> Value:
        """Handlers may hand in real objects that they have pinned."""
        if type(value) is tuple:
            return tuple(map(self._value, value))
        if is_traced(value) or is_constant(value):
            return value
        return inputs.adopt(self.trace, value, type(value).__name__)

    def get(self, value: Any, name: str) -> Any:
        return attributes.get(self.trace, self._value(value), name)

    def item(self, value: Any, key: Any) -> Any:
        return self.trace.inline(operator.getitem, self._value((value, key)), {})

    def items(self, value: Any) -> tuple[Any, ...]:
        return series.items(self.trace, self._value(value))

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = {name: self._value(value) for name, value in kwargs.items()}
        return self.trace.inline(self._value(function), self._value(args), named)

    def type_of(self, value: Any) -> type:
        return self.trace.type_of(value)

    def by_dtype(self, value: Any) -> Any:
        return unions.by_dtype(value)

    def constant(self, value: Any) -> Any:
        return constants.of(self.trace, self._value(value))

    def decide(self, value: Any, predicate: Callable[[Any], bool]) -> bool:
        if not isinstance(value, Found):
            raise Unknown
        return heap.decide(self.trace, value, predicate)

    def selves(self) -> list[Any]:
        return [frame.arguments["self"] for frame in self.trace.frames if "self" in frame.arguments]

    def array(self, value: Any) -> Array:
        return labelled.array_of(self.trace, value)

    def dims(self, value: Any) -> tuple[str, ...] | None:
        return labels.dims_of(labelled.dims_of(self.trace, value, labels.paths_to_dims(self.type_of(value))))

    def host(
        self,
        kind: Literal["library", "message"],
        function: Callable[..., Any],
        *args: Any,
        writes: Sequence[Array] = (),
        returns: type | None = None,
        takes_buffers: bool = False,
    ) -> Any:
        t, name = self.trace, name_of(function).lstrip("_")
        given = self._value(args)
        emit = partial(host.call, t, kind, args=given, name=name, writes=writes, escape=False)
        if returns is not None and returns in NUMBER_TYPES:
            number = t.builder.variable(returns)
            emit(_parts_of(function) if len(number.parts) == 2 else function, results=number.parts)
            return number
        results = () if returns is None else (host.new_object(t),)
        emit(function, results=results, takes_buffers=takes_buffers)
        return HostObject(t.tick(), name=results[0].object) if results else None


def _parts_of(function: Callable[..., complex]) -> Callable[..., tuple[float, float]]:
    def parts(*args: Any) -> tuple[float, float]:
        number = function(*args)
        return number.real, number.imag

    return parts
