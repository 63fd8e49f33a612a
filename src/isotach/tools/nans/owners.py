"""What the objects around a call's arrays say about them: which are Locals, and where their halos are."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from inspect import getattr_static
from typing import Any

import numpy as np

from isotach.model.quantity import Local
from isotach.runtime import checks
from isotach.runtime.binder import Finder, Mismatch, unseen_steps
from isotach.runtime.binding import Binding, Source


class Owners:
    """The quantities on the ways to a call's arrays, and those that a plug-in has announced.

    A quantity is whatever has `data`, an `origin` and an `extent`.
    """

    def __init__(self, bindings: Sequence[Binding], find: Finder) -> None:
        steps: dict[Source, None] = {}
        for binding in bindings:
            for source, _ in binding.arrays:
                steps.update(dict.fromkeys(unseen_steps(source, steps)))
        found: dict[int, Any] = {}
        for step in steps:
            with suppress(Mismatch):
                found[id(find(step))] = find(step)
        self._quantities = [owner for owner in found.values() if _is_quantity(owner)]

    def is_local(self, array: Any) -> bool:
        return any(isinstance(owner, Local) and _may_share(array, owner.data) for owner in self._quantities)

    def interior(self, array: Any) -> Any:
        """The subscript of the array's compute domain, which is all of it unless it is a quantity's."""
        for owner in [*self._quantities, *checks.quantities.values()]:
            if _data(owner) is array and len(owner.origin) == len(owner.extent) == len(array.shape):
                return tuple(
                    slice(at, at + size) for at, size in zip(owner.origin, owner.extent, strict=True)
                )
        return ...


def _is_quantity(value: Any) -> bool:
    return all(getattr_static(value, name, None) is not None for name in ("extent", "origin", "data"))


def _data(quantity: Any) -> Any:
    """NDSL's `data` warns."""
    return quantity._data if hasattr(quantity, "_data") else quantity.data


def _may_share(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.may_share_memory(one, other)
    return one is other
