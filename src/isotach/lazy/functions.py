"""`lazy.function`: a function that is traced and compiled once, however often a graph calls it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from isotach.frontend.array.registry import name_of
from isotach.lazy.constants import Constant, constant
from isotach.lazy.graph import Call, Item, LazyArray, Message, Placeholder, Size
from isotach.lazy.order import postorder, size_names
from isotach.lazy.program import subprogram
from isotach.lazy.sources import placeholder_like, size
from isotach.lazy.trial import Form, leaves

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Any other object might hide an array of the trace, or be changed by one caller for the next.
_RESULTS = (LazyArray, Size, np.generic, int, float, complex, str, type(None))


def function(body: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`body` must be pure. It is traced once for each signature, and each call becomes one node."""
    traces: dict[object, _Trace] = {}
    is_closed = True

    @wraps(body)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        nonlocal is_closed
        given = list(leaves((args, kwargs)))
        if not is_closed or not any(map(_is_unknown, given)) or any(map(_is_measured, given)):
            return body(*args, **kwargs)
        values: list[Any] = []
        key = _signature((args, kwargs), values)
        if key not in traces:
            trace = _Trace(body, args, kwargs)
            if not trace.is_closed:
                is_closed = False
                return body(*args, **kwargs)
            traces[key] = trace
        return traces[key].call(values)

    return call


def _is_unknown(leaf: Any) -> bool:
    return isinstance(leaf, LazyArray) and not isinstance(leaf, Constant)


def _is_measured(leaf: Any) -> bool:
    """Whether a length differs from its formula at small sizes, so that only its own graph can tell it."""
    if isinstance(leaf, Size):
        return leaf.measure is not None
    return _is_unknown(leaf) and bool(leaf.form.inexact)


def _is_parameter(leaf: Any) -> bool:
    return isinstance(leaf, LazyArray | np.ndarray | np.inexact | float | complex)


def _signature(value: Any, values: list[Any]) -> object:
    """All that a trace may depend on. What it takes at run time is added to `values`."""
    if isinstance(value, tuple | list):
        return type(value), *(_signature(item, values) for item in value)
    if isinstance(value, dict):
        return type(value), *((key, _signature(item, values)) for key, item in value.items())
    if _is_parameter(value):
        values.append(constant(value) if isinstance(value, np.ndarray) else value)
        return values[-1].form if isinstance(values[-1], LazyArray) else type(value)
    if isinstance(value, Size):
        return Size, value.expr
    if isinstance(value, slice):
        return slice, repr(value)
    return type(value), value


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """Unlike `map_leaves`, it keeps the types of tuples and the order of dictionaries."""
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))(_rebuilt(item, change) for item in value)
    if isinstance(value, dict):
        return {key: _rebuilt(item, change) for key, item in value.items()}
    return change(value)


class _Trace:
    def __init__(self, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parameters: list[LazyArray] = []

        def stand_in(leaf: Any) -> Any:
            if not _is_parameter(leaf):
                return leaf
            parameters.append(placeholder_like(f"argument.{len(parameters)}", leaf))
            return parameters[-1]

        args, kwargs = _rebuilt((args, kwargs), stand_in)
        self._result = body(*args, **kwargs)
        outputs = list({id(leaf): leaf for leaf in leaves(self._result) if _is_unknown(leaf)}.values())
        self._positions = {id(output): position for position, output in enumerate(outputs)}
        nodes, own = postorder([*parameters, *outputs], lambda node: node.inputs), set(map(id, parameters))
        # Messages and the caller's placeholders belong to the caller's graph.
        self.is_closed = not any(
            isinstance(node.function, Message)
            or (isinstance(node.function, Placeholder) and id(node) not in own)
            for node in nodes
        ) and all(isinstance(leaf, _RESULTS) and not _is_measured(leaf) for leaf in leaves(self._result))
        self._sizes = size_names(nodes)
        named = {f"result.{position}": output for position, output in enumerate(outputs)}
        self._call = Call(
            name_of(body),
            (*(node.function.name for node in parameters), *self._sizes, *named),
            tuple(outputs),
            cache(partial(subprogram, name_of(body), parameters, named)),
        )

    def call(self, values: list[Any]) -> Any:
        node = LazyArray(self._call, Form((), np.dtype(object)), (*values, *map(size, self._sizes)))
        items = [LazyArray(Item(n), result.form, (node,)) for n, result in enumerate(self._call.results)]
        return _rebuilt(
            self._result, lambda leaf: items[self._positions[id(leaf)]] if _is_unknown(leaf) else leaf
        )
