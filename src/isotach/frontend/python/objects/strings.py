"""Text. It is put together only where it is needed, so a message costs nothing until it is shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    Keywords,
    Opaque,
    Text,
    Value,
    is_constant,
    is_container,
    is_text,
    leaves,
)
from isotach.frontend.python.memory import constants, contents, host
from isotach.frontend.python.objects import constant_folding, series


def text(t: Trace, function: Callable[..., str], args: Sequence[Value]) -> Value:
    """`function(*args)`, which gives a string."""
    args = tuple(map(t.resolve, args))
    inside = [t.resolve(leaf) for leaf in leaves(args)]
    constant_folding.require_inert(t, [leaf for leaf in inside if is_constant(leaf)])
    if is_constant(args):
        return function(*args)
    mutable = [
        leaf for leaf in inside if not (is_constant(leaf) or is_text(leaf) or isinstance(leaf, Scalar))
    ]
    if not mutable:
        return Text(function, args)
    if all(isinstance(leaf, Array) or (isinstance(leaf, Opaque) and leaf.is_text) for leaf in mutable):
        result = host.compute(t, function, args, name="format")
        result.is_text = True
        return result
    if any(isinstance(leaf, Opaque) for leaf in mutable):
        raise Unknown
    raise Unsupported("an object is turned into text")


def method(t: Trace, owner: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    if name == "format":
        return text(t, host.with_keywords(str.format, tuple(kwargs)), (owner, *args, *kwargs.values()))
    if name == "join" and len(args) == 1:
        return text(t, str.join, (owner, series.items(t, args[0])))
    plain = [tuple(contents.of(t, arg)) if is_container(arg) else arg for arg in args]
    return constant_folding.fold(t, getattr(constants.of(t, owner, eagerly=False), name), plain, kwargs)
