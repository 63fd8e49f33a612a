"""What a State declares, and what it holds now."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from isotach import labels
from isotach.model.quantity import Local, Quantity

SCALARS = (bool, int, float, complex, str, np.bool_, np.number)


def declared_type(owner: type, field: dataclasses.Field[Any]) -> tuple[type | None, bool]:
    """A field's class, where its annotation names one, and whether it may be None."""
    hint: Any = field.type
    if isinstance(hint, str):
        home = next(cls for cls in owner.__mro__ if field.name in inspect.get_annotations(cls))
        holder = types.SimpleNamespace(__annotations__={"hint": hint})
        # Besides its module's names, a postponed annotation may use those of where the class was defined.
        nearby = {**getattr(home, "_nearby_states", {}), **vars(home)}
        nearby = {name: value for name, value in nearby.items() if isinstance(value, type)}
        module = getattr(sys.modules.get(home.__module__), "__dict__", {})
        with suppress(NameError, AttributeError, TypeError):
            hint = typing.get_type_hints(holder, module, nearby)["hint"]
    choices = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    classes = [choice for choice in choices if isinstance(choice, type) and choice is not types.NoneType]
    return (classes[0] if len(classes) == 1 else None), types.NoneType in choices


class Member(NamedTuple):
    """A place in a state: an attribute of a dataclass, or an item of a dict, list or tuple."""

    name: str  # the steps to it, joined by dots
    owner: Any
    key: Any
    value: Any

    @property
    def declared(self) -> Mapping[str, Any]:
        """The metadata of its field, if it is one."""
        return (
            self.owner.__dataclass_fields__[self.key].metadata if dataclasses.is_dataclass(self.owner) else {}
        )

    @property
    def attrs(self) -> dict[str, Any]:
        """What describes it in output. Declared names stay with the member when its buffer is swapped."""
        held = self.value.attrs if isinstance(self.value, Quantity) else {}
        names = {key: self.declared[key] for key in ("long_name", "standard_name") if key in self.declared}
        units = getattr(self.value, "units", "") or self.declared.get("units", "")
        return held | names | ({"units": units} if units else {})

    def replace(self, value: Any) -> None:
        if dataclasses.is_dataclass(self.owner):
            object.__setattr__(self.owner, self.key, value)
        else:
            self.owner[self.key] = value


def members(owner: Any, prefix: str = "") -> Iterator[Member]:
    """Every leaf below `owner`, in order of declaration."""
    for member in children(owner, prefix):
        if has_children(member.value):
            yield from members(member.value, f"{member.name}.")
        else:
            yield member


def has_children(value: Any) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_record or isinstance(value, dict | list | tuple)


def children(owner: Any, prefix: str = "") -> list[Member]:
    if dataclasses.is_dataclass(owner):
        items: Any = ((field.name, getattr(owner, field.name, None)) for field in dataclasses.fields(owner))
    else:
        items = owner.items() if isinstance(owner, dict) else enumerate(owner)
    return [Member(f"{prefix}{key}", owner, key, value) for key, value in items]


def saved_members(state: Any) -> dict[str, Member]:
    """The members that go to xarray, by name."""
    saved: dict[str, Member] = {}
    for member in members(state):
        is_array = isinstance(member.value, Quantity | np.ndarray) and not isinstance(member.value, Local)
        is_scalar = isinstance(member.value, SCALARS) and not isinstance(member.owner, tuple)
        if (is_array or is_scalar) and saved.setdefault(member.name, member) is not member:
            raise ValueError(f"two members of the state are both called '{member.name}'")
    return saved


def as_quantity(member: Member) -> Quantity:
    """A quantity as it is; a plain array or a number with made-up dimensions."""
    if isinstance(member.value, Quantity):
        return member.value
    labels.require_unmasked(member.value, f"'{member.name}'")
    data = np.asarray(member.value)
    if data.dtype.kind not in "biufc":
        raise TypeError(f"'{member.name}' cannot be saved: its dtype is {data.dtype}")
    return Quantity(data, [f"{member.name}_{n}" for n in range(data.ndim)])
