"""What a call may pass for a field, a scalar, an origin and a domain."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotach.backends.gpu import foreign
from isotach.frontend.gtscript.annotations import is_scalar_of
from isotach.frontend.gtscript.nodes import Variable
from isotach.ir.types import BOOL, FLOATS, integer_limits
from isotach.plugins import recognition

_ARRAY_PROTOCOLS = ("__array_interface__", "__array_struct__", "__array__")


def as_array(value: Any, variable: Variable, is_written: bool) -> Any:
    """A view of an array-like, with its dimensions in the order of the field's axes."""
    name = variable.name
    if value is None:
        raise ValueError(f"field '{name}' is None, but the stencil uses it")
    array = _view(value, name)
    is_shared = isinstance(value, np.ndarray) or not isinstance(array, np.ndarray) or not array.size
    if is_written and not is_shared and _view(value, name).ctypes.data != array.ctypes.data:
        raise TypeError(
            f"field '{name}' is written, but this {type(value).__name__} gives only copies of its data"
        )
    wanted = _dimensions_of(variable)
    if array.ndim != len(wanted):
        message = f"field '{name}' must have {len(wanted)} dimensions ({', '.join(wanted)}), not {array.ndim}"
        raise ValueError(message)
    order = dimension_order(value, variable)
    return array if order == sorted(order) else array.transpose(order)


def dimension_order(value: Any, variable: Variable) -> list[int]:
    """For each dimension of the field, the one of the array-like that it is."""
    wanted = _dimensions_of(variable)
    dims = _dimension_names(value, wanted) or wanted
    if sorted(dims) != sorted(wanted):
        raise ValueError(
            f"field '{variable.name}' has the dimensions {dims}, but the stencil expects {wanted}"
        )
    return [dims.index(dim) for dim in wanted]


def is_quantity(cls: type) -> bool:
    """Whether its `origin` and `extent` mark an interior, in the order of the array's dimensions."""
    return (hasattr(cls, "__isotach_array__") and hasattr(cls, "extent")) or recognition.is_quantity(cls)


def holding_attribute(value: Any, variable: Variable) -> str | None:
    """The attribute in which a Quantity keeps its array, if that is the field as it stands."""
    name: str | None = getattr(type(value), "__isotach_array__", None)
    return name if name and getattr(value, "__gt_dims__", None) == _dimensions_of(variable) else None


def _dimensions_of(variable: Variable) -> tuple[str, ...]:
    return (*variable.axes, *map(str, range(len(variable.data_dims))))


def _view(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    value = getattr(value, getattr(type(value), "__isotach_array__", "ndarray"), value)
    if foreign.is_device_array(value):
        return foreign.describe(value)
    # Asking the type first spares building an array interface only to see that there is one.
    if any(hasattr(owner, protocol) for owner in (type(value), value) for protocol in _ARRAY_PROTOCOLS):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise TypeError(f"field '{name}' must be an array, not {type(value).__name__}") from None


def _dimension_names(value: Any, wanted: tuple[str, ...]) -> tuple[str, ...] | None:
    if (dims := getattr(value, "__gt_dims__", None)) is not None:
        return tuple(str(getattr(dim, "__gt_axis_name__", dim)) for dim in dims)
    labels = getattr(value, "dims", None)
    is_labelled = isinstance(labels, tuple) and sorted(map(str, labels)) == sorted(wanted)
    return tuple(map(str, labels or ())) if is_labelled else None


def attached_origin(value: Any, variable: Variable) -> tuple[int, ...] | None:
    origin = getattr(value, "__gt_origin__", None)
    if origin is None:
        return None
    position = as_position(origin, "__gt_origin__")
    if any(position[a] != position[b] for a, b in exchanged(dimension_order(value, variable), len(position))):
        raise ValueError(
            f"field '{variable.name}' is transposed, so its __gt_origin__ {position} could be in the order "
            "of its own dimensions or in the order I, J, K; pass origin=, or use an isotach.Quantity"
        )
    return position


def exchanged(order: Sequence[int], length: int) -> list[tuple[int, int]]:
    """The entries of an attached origin that must be equal for it to mean the same in either order."""
    return [(a, b) for a, b in enumerate(order) if a != b and max(a, b) < length]


def as_position(value: Any, what: str) -> tuple[int, ...]:
    try:
        if isinstance(value, str | bytes | Mapping | set):
            raise TypeError
        position = tuple(map(operator.index, value))
    except TypeError:
        raise ValueError(f"{what} must be a sequence of integers, not {value!r}") from None
    if any(abs(entry) >= 2**63 for entry in position):
        raise ValueError(f"{what} is out of range: {position}")
    return position


def as_domain(value: Any) -> tuple[int, ...]:
    domain = as_position(value, "domain")
    if len(domain) != 3:
        raise ValueError(f"domain must have an entry for each of I, J and K, not {domain}")
    return domain


def as_origin(value: Any) -> dict[str, tuple[int, ...] | None] | tuple[int, ...] | None:
    """A single integer is the origin along every axis."""
    if isinstance(value, Mapping):
        return {
            str(name): None if entry is None else as_position(entry, f"the origin of '{name}'")
            for name, entry in value.items()
        }
    if isinstance(value, int | np.integer):
        value = (value,) * 3
    return None if value is None else as_position(value, "origin")


def as_scalar(value: Any, variable: Variable, is_strict: bool) -> bool | int | float:
    """Without `is_strict`, any real number will do that the parameter's type can hold."""
    name, dtype = variable.name, variable.dtype
    if not is_strict and isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if is_strict:
        is_suitable = is_scalar_of(value, dtype)
    elif isinstance(value, float | np.floating):
        is_suitable = dtype in FLOATS or float(value).is_integer()
    else:
        is_suitable = isinstance(value, int | np.integer | np.bool_)
    if not is_suitable:
        raise TypeError(f"scalar '{name}' must be of type {dtype}, not {type(value).__name__}")
    if dtype == BOOL:
        return bool(value)
    if dtype in FLOATS and not isinstance(value, int):
        return float(value)
    low, high = (-1e308, 1e308) if dtype in FLOATS else integer_limits(dtype)
    if not low <= int(value) <= high:
        raise ValueError(f"scalar '{name}' does not fit in {dtype}")
    return float(value) if dtype in FLOATS else int(value)
