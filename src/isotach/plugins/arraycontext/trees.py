"""Taking nested containers apart into their arrays and numbers, and putting them together again."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from enum import Enum
from typing import Any

import numpy as np
from arraycontext import ArrayContext, NotAnArrayContainerError, deserialize_container, serialize_container

from isotach import lazy

_NUMBERS = (int, float, complex, np.number, np.bool_)
_LEAVES = (lazy.LazyArray, *_NUMBERS)
_LABELS = (str, bytes, Enum, type, np.dtype, type(None))


def flatten(value: Any, leaves: list[Any]) -> object:
    """Add the arrays and numbers in `value` to `leaves`, and give all else that a trace of it could read."""
    if _is_leaf(value):
        leaves.append(value)
        return None
    if isinstance(value, _LABELS):
        return type(value), value
    members = _members(value)
    inside = tuple([(key, flatten(member, leaves)) for key, member in members])
    return type(value), inside, _attributes(value, members)


def unflatten(template: Any, leaves: Iterator[Any]) -> Any:
    """`template` with the next of `leaves` for each array and number."""
    if _is_leaf(template):
        return next(leaves)
    if isinstance(template, _LABELS):
        return template
    members = [(key, unflatten(member, leaves)) for key, member in _members(template)]
    if type(template) is dict:
        return dict(members)
    if isinstance(template, tuple | list):
        return getattr(type(template), "_make", type(template))(member for _, member in members)
    return deserialize_container(template, members)


def _is_leaf(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, _LEAVES) and not isinstance(value, Enum)


def _members(value: Any) -> list[tuple[Any, Any]]:
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    try:
        return list(serialize_container(value))
    except NotAnArrayContainerError:
        raise TypeError(
            "a compiled function takes and returns arrays, numbers, strings and containers of them, "
            f"not a {type(value).__name__}"
        ) from None


def _attributes(container: Any, members: list[tuple[Any, Any]]) -> object:
    """What a container holds beside its members, such as a name or a coefficient."""
    if isinstance(container, np.ndarray):
        return container.shape
    fields = getattr(container, "__dataclass_fields__", {})
    if fields and all(key in fields for key, _ in members):
        keys = dict(members)
        return tuple([_state(getattr(container, name, None), set()) for name in fields if name not in keys])
    held = {id(member) for _, member in members if not isinstance(member, _NUMBERS)}
    return tuple([(name, _state(v, held)) for name, v in getattr(container, "__dict__", {}).items()])


def _state(value: Any, members: set[int]) -> object:
    """A key that is equal only for attributes that are equal now."""
    if id(value) in members:
        return None
    if isinstance(value, _NUMBERS):
        return type(value), repr(value) if type(value) in (float, complex) else np.asarray(value).tobytes()
    if isinstance(value, tuple | list):
        return tuple([_state(item, members) for item in value])
    if isinstance(value, dict):
        return tuple((key, _state(item, members)) for key, item in value.items())
    if isinstance(value, np.ndarray):
        return (
            value.shape,
            value.dtype,
            _state(value.tolist(), members) if value.dtype.kind == "O" else value.tobytes(),
        )
    if isinstance(value, ArrayContext | lazy.LazyArray):
        return _Identity(value)
    if isinstance(value, _LABELS) or (callable(value) and not dataclasses.is_dataclass(value)):
        return type(value), value if isinstance(value, Hashable) else _Identity(value)
    if isinstance(value, set | frozenset):
        return frozenset(_state(item, members) for item in value)
    inner = members | {id(value)}
    if dataclasses.is_dataclass(value):
        held = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return type(value), _state(held, inner)
    # Private names are left out, as they hold what a method has cached.
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
    return type(value), value if isinstance(value, Hashable) else _Identity(value), _state(public, inner)


class _Identity:
    """It keeps the object alive, so that its `id` is not used again."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value
