"""What a host call makes of its operands, for those that only put Python's objects together.

Such a function is run on stand-ins, once and then again for each number, to see where each operand ends up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotach.ir.types import DType

_CONTAINERS = (tuple, list, dict)


class NeedsPython(Exception):
    """The message says what the statement does that a library cannot."""


@dataclass(frozen=True)
class Held:
    """An array or a number in the machine's registers."""

    dtype: DType
    # None for a number.
    rank: int | None
    start: int
    # The buffer, object or parameter whose memory an array has.
    holder: Any = None
    # Of a number, in Python.
    type: type = float


@dataclass(frozen=True)
class Members:
    """A tuple, list or dict."""

    items: dict[Any, Any]


class Opaque:
    """An object that is never made, as it only goes into an exception."""


def is_number(value: Any) -> bool:
    return type(value) in (bool, int, float) or isinstance(value, np.bool_ | np.integer | np.floating)


def leaves(value: Any, keys: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Any]:
    """All that is not `Members`, by the keys that lead to it."""
    if not isinstance(value, Members):
        return {keys: value}
    return {
        way: leaf for key, item in value.items.items() for way, leaf in leaves(item, (*keys, key)).items()
    }


def mapped(value: Any, change: Callable[[tuple[Any, ...], Any], Any], keys: tuple[Any, ...] = ()) -> Any:
    if not isinstance(value, Members):
        return change(keys, value)
    return Members({key: mapped(item, change, (*keys, key)) for key, item in value.items.items()})


def outcome(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The function's result as `Members`, with each `Held` operand where its value would be."""
    numbers = [n for n, x in enumerate(operands) if isinstance(x, Held) and x.rank is None]

    def opened(value: Any) -> Any:
        if any(value is operand for operand in operands):
            return value
        if isinstance(value, tuple) or type(value) in _CONTAINERS:
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            return Members({key: opened(item) for key, item in pairs})
        return value

    def run(changed: int | None) -> Any:
        values = [x.type(n == changed) if n in numbers else x for n, x in enumerate(operands)]
        try:
            return opened(function(*values))
        except Exception as error:
            # A stand-in for an array cannot be sliced or transposed.
            raise NeedsPython("it hands on a view of an array, or an object that Python must make") from error

    result = run(None)
    before = leaves(result)
    found: dict[tuple[Any, ...], Held] = {}
    for position in numbers:
        after, held = leaves(run(position)), operands[position]
        if after.keys() != before.keys():
            raise NeedsPython("what it builds depends on a number")
        for keys, old in before.items():
            new = after[keys]
            if new is old or (type(new) is type(old) and is_number(new) and repr(new) == repr(old)):
                continue
            if type(new) is not type(old) or not is_number(new) or (old, new) != (0, 1) or keys in found:
                raise NeedsPython("it makes a value that is not a real number of one type")
            found[keys] = Held(held.dtype, None, held.start, type=type(new))
    return mapped(result, lambda keys, leaf: found.get(keys, leaf))
