"""What a host call makes of its operands, for those that only put Python's objects together.

Such a function is run on stand-ins, once and then again for each number, to see where each operand ends up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotach.frontend.array.host import StandIn
from isotach.frontend.python.core.unions import Varying
from isotach.ir.types import DType

_CONTAINERS = (tuple, list, dict)
# Hints that serve many refusals.
OUTSIDE = "a library runs without Python, so do this before or after the exported call"
BY_HOST = "do this outside the exported call, or in a function marked @isotach.callback for the host to give"
PLAIN = "use only arrays and real numbers here, alone or in tuples, lists and dicts"


class NeedsPython(Exception):
    """What a statement does that a library cannot, and what the user can do about it."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.hint = hint


@dataclass(frozen=True, eq=False)
class Window:
    """The holder of a view, which has another shape than the array whose memory it shows."""

    base: Any


@dataclass(frozen=True)
class Held(StandIn):
    """An array or a number in the machine's registers."""

    dtype: DType
    # None for a number.
    rank: int | None
    start: int
    # The buffer, object or parameter whose memory an array has.
    holder: Any = None
    # Of a number, in Python.
    type: type = float
    is_view: bool = False
    # Whether the number's type in Python depends on the data.
    is_varying: bool = False


@dataclass(frozen=True)
class Members:
    """A tuple, list or dict."""

    items: dict[Any, Any]
    type: type = tuple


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
    return Members({key: mapped(item, change, (*keys, key)) for key, item in value.items.items()}, value.type)


def outcome(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The function's result as `Members`, with each `Held` operand where its value would be."""
    numbers = [n for n, x in enumerate(operands) if isinstance(x, Held) and x.rank is None]

    def opened(value: Any) -> Any:
        if any(value is operand for operand in operands):
            return value
        if isinstance(value, tuple) or type(value) in _CONTAINERS:
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            return Members({key: opened(item) for key, item in pairs}, type(value))
        return value

    def run(changed: int | None) -> Any:
        values = [x.type(n == changed) if n in numbers else x for n, x in enumerate(operands)]
        try:
            return opened(function(*values))
        except Exception as error:
            raise NeedsPython("it hands on an object that Python must make", PLAIN) from error

    result = run(None)
    before = leaves(result)
    found: dict[tuple[Any, ...], Held] = {}
    for position in numbers:
        after, held = leaves(run(position)), operands[position]
        if after.keys() != before.keys():
            raise NeedsPython("what it builds depends on a number", PLAIN)
        for keys, leaf in before.items():
            old, new = _bare(leaf), _bare(after[keys])
            if new is old or (type(new) is type(old) and is_number(new) and repr(new) == repr(old)):
                continue
            if type(new) is not type(old) or not is_number(new) or (old, new) != (0, 1) or keys in found:
                raise NeedsPython("it hands on a complex number or a text", PLAIN)
            found[keys] = Held(
                held.dtype, None, held.start, type=type(new), is_varying=isinstance(leaf, Varying)
            )
    return mapped(result, lambda keys, leaf: found.get(keys, _bare(leaf)))


def _bare(leaf: Any) -> Any:
    return leaf.number if isinstance(leaf, Varying) else leaf
