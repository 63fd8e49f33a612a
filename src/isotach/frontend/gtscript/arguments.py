"""What a call may pass for a field, a scalar, an origin and a domain."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from isotach import labels
from isotach.backends.gpu import foreign
from isotach.frontend.gtscript.annotations import is_scalar_of
from isotach.frontend.gtscript.nodes import Variable
from isotach.ir.types import BOOL, FLOATS, integer_limits

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__isotach_array__")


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
    return array.transpose(dimension_order(value, variable))


def dimension_order(value: Any, variable: Variable) -> tuple[int, ...]:
    """For each dimension of the field, the one of the array-like that it is."""
    declared = labels.label(value, "__gt_dims__")
    dims = labels.dims_of(value) if declared is None else tuple(map(labels.name_of, declared))
    return _order(dims, _dimensions_of(variable), variable.name, declared is not None)


@functools.lru_cache(1024)
def _order(
    dims: tuple[str, ...] | None, wanted: tuple[str, ...], name: str, is_strict: bool
) -> tuple[int, ...]:
    return labels.order_of_axes(dims or wanted, wanted, f"field '{name}'", is_strict=is_strict)


def holding_attribute(value: Any, variable: Variable) -> str | None:
    """The attribute in which a Quantity keeps its array, if that is the field as it stands."""
    name: str | None = getattr(type(value), "__isotach_array__", None)
    return name if name and getattr(value, "__gt_dims__", None) == _dimensions_of(variable) else None


def _dimensions_of(variable: Variable) -> tuple[str, ...]:
    return (*variable.axes, *map(str, range(len(variable.data_dims))))


def _view(value: Any, name: str) -> Any:
    # Asking the type first spares building an array interface only to see that there is one.
    is_array = any(
        hasattr(owner, protocol) for owner in (type(value), value) for protocol in _ARRAY_PROTOCOLS
    )
    if is_array or hasattr(value, "ndarray") or foreign.is_device_array(value):
        array = labels.array_of(value, f"field '{name}'")
        return array if isinstance(array, np.ndarray) else foreign.describe(array)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise TypeError(f"field '{name}' must be an array, not {type(value).__name__}") from None


def attached_origin(value: Any, variable: Variable) -> tuple[int, ...] | None:
    origin = labels.label(value, "__gt_origin__")
    if origin is None:
        origin = labels.origin_of_field(value) if labels.is_mesh_field(type(value)) else None
        return origin and tuple(origin[n] for n in dimension_order(value, variable))
    position = as_position(origin, "__gt_origin__")
    labels.require_either_order(position, dimension_order(value, variable), f"field '{variable.name}'")
    return position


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
