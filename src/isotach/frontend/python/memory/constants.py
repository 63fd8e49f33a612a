"""Pinning a traced value to the real value that it has in this call."""

from __future__ import annotations

from typing import Any

from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.python.core.escapes import Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    CONTAINERS,
    Either,
    Found,
    Made,
    Opaque,
    Range,
    Text,
    Value,
    is_constant,
    parts,
    retuple,
)
from isotach.frontend.python.memory import contents, inputs


def of(t: Trace, value: Value, eagerly: bool = True) -> Any:
    """The real value, which guards then require of every call. Objects are pinned by identity.

    A value that follows a loop's variable has that loop unrolled: any loop if `eagerly`, else a short one.
    """
    value = t.resolve(value)
    if is_constant(value):
        return value
    if isinstance(value, Either):
        value = t.one_type(value)
    if isinstance(value, Scalar):
        return inputs.pin(t, value, eagerly)
    if isinstance(value, tuple | slice | Range | Text):
        inner = [of(t, part, eagerly) for part in parts(value)]
        if isinstance(value, tuple):
            return retuple(type(value), inner)
        return (value.function if isinstance(value, Text) else slice if type(value) is slice else range)(
            *inner
        )
    if isinstance(value, Found | Made) and value.cls in CONTAINERS:
        held = contents.of(t, value)
        if isinstance(held, dict):
            return {key: of(t, item, eagerly) for key, item in held.items()}
        return [of(t, item, eagerly) for item in held]
    if isinstance(value, Found):
        return inputs.settle(t, value, "equal" if value.cls is str else "is")
    if isinstance(value, Opaque):
        raise Unknown
    raise Unsupported("a value is needed that is known only when the program runs")
