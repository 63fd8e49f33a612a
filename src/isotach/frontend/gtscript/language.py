"""The objects that definitions are written with: axes, anchors and field types.

GT4Py's own objects are recognised by their shape and turned into these, so GT4Py is never imported.
"""

from __future__ import annotations

import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

ELEMENT_TYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")


@dataclass(frozen=True)
class AxisIndex:
    """A point on an axis: `index + offset`, counted from the end of the domain if `index` is negative."""

    axis: str
    index: int
    offset: int = 0

    def __add__(self, offset: int) -> AxisIndex:
        return AxisIndex(self.axis, self.index, self.offset + operator.index(offset))

    __radd__ = __add__

    def __sub__(self, offset: int) -> AxisIndex:
        return self + -operator.index(offset)

    def __str__(self) -> str:
        return f"{self.axis}[{self.index}] + {self.offset}"


@dataclass(frozen=True)
class AxisInterval:
    axis: str
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start

    def __str__(self) -> str:
        return f"{self.axis}[{self.start}:{self.end}]"


@dataclass(frozen=True)
class ShiftedAxis:
    """An offset along one axis, such as `I + 1`."""

    name: str
    shift: int

    def __add__(self, shift: int) -> ShiftedAxis:
        return ShiftedAxis(self.name, self.shift + operator.index(shift))

    def __sub__(self, shift: int) -> ShiftedAxis:
        return self + -operator.index(shift)

    def __str__(self) -> str:
        return f"{self.name}{self.shift:+}"


@dataclass(frozen=True)
class Axis:
    name: str

    # Without this, indexing would make an axis an endless sequence.
    __iter__ = None

    @property
    def __gt_axis_name__(self) -> str:
        return self.name

    @overload
    def __getitem__(self, position: int) -> AxisIndex: ...
    @overload
    def __getitem__(self, position: slice) -> AxisInterval: ...
    def __getitem__(self, position: int | slice) -> AxisIndex | AxisInterval:
        if isinstance(position, slice):
            return AxisInterval(self.name, position.start, position.stop)
        return AxisIndex(self.name, operator.index(position))

    def __add__(self, shift: int) -> ShiftedAxis:
        return ShiftedAxis(self.name, 0) + shift

    def __sub__(self, shift: int) -> ShiftedAxis:
        return ShiftedAxis(self.name, 0) - shift

    def __str__(self) -> str:
        return self.name


AXES = {name: Axis(name) for name in "IJK"}
AXIS_GROUPS = {names: tuple(AXES[name] for name in names) for names in ("IJ", "IK", "JK", "IJK")}


@dataclass(frozen=True)
class FieldType:
    """What `Field[...]` gives. A `dtype` that is a string is looked up in a stencil's `dtypes`."""

    dtype: np.dtype[Any] | str
    axes: tuple[Axis, ...]
    data_dims: tuple[int, ...] = ()

    def __str__(self) -> str:
        element = f"({self.dtype}, {self.data_dims})" if self.data_dims else self.dtype
        return f"Field[{''.join(map(str, self.axes))}, {element}]" if self.axes else f"GlobalTable[{element}]"

    def __or__(self, other: None) -> FieldType:
        """`Field[...] | None` is the same type: any field that is not used may be None."""
        return self if other is None else NotImplemented

    __ror__ = __or__


def field_type(axes: Collection[Any], element: Any) -> FieldType:
    """The type of a field whose element is a dtype, a placeholder name, or `(either, data dimensions)`."""
    names = "".join(axis.__gt_axis_name__ for axis in axes)
    if names not in ("", *AXES, *AXIS_GROUPS):
        raise ValueError(f"a field's axes must be some of I, J, K in that order, not {', '.join(names)}")
    data_dims: tuple[int, ...] = ()
    if isinstance(element, tuple | list):
        if len(element) != 2:
            raise ValueError(f"expected a dtype or (dtype, data dimensions), not {element!r}")
        element, sizes = element
        data_dims = tuple(map(operator.index, sizes if isinstance(sizes, Collection) else [sizes]))
    if not isinstance(element, str):
        element = np.dtype(element)
        element, data_dims = element.base, data_dims + element.shape
        if element.name not in ELEMENT_TYPES or not element.isnative:
            raise ValueError(f"a field's dtype must be one of {', '.join(ELEMENT_TYPES)}, not {element}")
    if any(size < 1 for size in data_dims):
        raise ValueError(f"data dimensions must be positive, not {data_dims}")
    return FieldType(element, tuple(AXES[name] for name in names), data_dims)


def _is_axis(value: object) -> bool:
    return hasattr(value, "__gt_axis_name__")


class Field:
    """`Field[dtype]`, `Field[axes, dtype]` or `Field[axes, (dtype, data_dimensions)]`."""

    def __class_getitem__(cls, spec: Any) -> FieldType:
        if isinstance(spec, tuple) and len(spec) == 2:
            axes, element = spec
            if _is_axis(axes):
                return field_type([axes], element)
            if isinstance(axes, tuple | list) and all(map(_is_axis, axes)):
                return field_type(axes, element)
        return field_type(AXIS_GROUPS["IJK"], spec)


class GlobalTable:
    """`GlobalTable[(dtype, sizes)]`: a read-only array that is the same at every point."""

    def __class_getitem__(cls, spec: Any) -> FieldType:
        return field_type((), spec)


def adopt(value: Any) -> Any:
    """Our equivalent of one of GT4Py's objects; any other value as it is."""
    kind = type(value).__name__
    if kind == "Axis" and _is_axis(value):
        return AXES.get(value.name, value)
    if kind == "AxisIndex":
        return AxisIndex(value.axis, int(value.index), int(value.offset))
    if kind == "ShiftedAxis":
        return ShiftedAxis(value.name, int(value.shift))
    if kind == "_FieldDescriptor":
        return field_type(value.axes, (value.dtype, value.data_dims))
    return value
