"""What the objects around a call's arrays say about them: which are Locals, and where their halos are."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from inspect import getattr_static
from typing import Any

import numpy as np

from isotach.backends.gpu.device import DeviceArray
from isotach.backends.gpu.foreign import any_view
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
            order = _transposition(_data(owner), array)
            if order and len(owner.origin) == len(owner.extent) == len(order):
                return tuple(slice(owner.origin[n], owner.origin[n] + owner.extent[n]) for n in order)
        return ...


def base_of(array: Any) -> Any:
    """What outlives the views that a stencil makes of an array at each call."""
    if isinstance(array, DeviceArray):
        return array.owner[0] if isinstance(array.owner, tuple) else array.owner
    return array.base if isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray) else array


def _transposition(data: Any, array: Any) -> list[int] | None:
    """For each dimension of the array, the one of `data` that it is; None if they are not one array."""
    if base_of(data) is not base_of(array):
        return None
    theirs, ours = any_view(data), any_view(array)
    dims, wanted = (list(zip(view.shape, view.strides, strict=True)) for view in (theirs, ours))
    is_same = theirs.address == ours.address and sorted(dims) == sorted(wanted)
    return list(map(dims.index, wanted)) if is_same else None


def _is_quantity(value: Any) -> bool:
    return all(getattr_static(value, name, None) is not None for name in ("extent", "origin", "data"))


def _data(quantity: Any) -> Any:
    """NDSL's `data` warns."""
    return quantity._data if hasattr(quantity, "_data") else quantity.data


def _may_share(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.may_share_memory(one, other)
    return base_of(one) is base_of(other)
