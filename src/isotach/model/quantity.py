"""An array with named dimensions, units and a halo.

Programs trace this class like any other, so what they reach is plain Python over plain attributes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from isotach import backends, labels
from isotach.model import dimensions, fitting

if TYPE_CHECKING:
    import xarray


class Quantity:
    """Wraps `data` without copying it. `origin` and `extent` mark the interior; the rest is halo.

    To NumPy and to indexing it is all of `data`. `field`, `view` and a stencil's default domain leave out
    the halo.
    """

    # Tells binders which attribute holds the array, so that they need no protocol to reach it.
    __isotach_array__ = "data"

    def __init__(
        self,
        data: Any,
        dims: Iterable[str],
        units: str = "",
        origin: Sequence[int] | None = None,
        extent: Sequence[int] | None = None,
        backend: str | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._dims = dimensions.checked_dims(dims)
        if not isinstance(units, str):
            raise TypeError(f"units must be text, not {type(units).__name__}")
        if type(data) is not np.ndarray:
            given = labels.arranged(data, self._dims, units, "the data of a quantity")
            data, units = given.data, units or given.units
            if origin is None and extent is None:
                origin, extent = given.origin, given.extent
        if data.dtype.kind not in "biufc":
            raise TypeError(f"a quantity holds numbers, not values of dtype {data.dtype}")
        self.data = data
        shape, rank = self.data.shape, len(self._dims)
        if len(shape) != rank:
            raise ValueError(f"dims {self._dims} do not suit data of shape {shape}")
        self._origin = (0,) * rank if origin is None else dimensions.counts(origin, rank, "origin")
        room = tuple(size - start for size, start in zip(shape, self._origin, strict=True))
        self._extent = room if extent is None else dimensions.counts(extent, rank, "extent")
        if not all(0 <= length <= most for length, most in zip(self._extent, room, strict=True)):
            raise ValueError(
                f"origin {self._origin} and extent {self._extent} do not fit in the shape {shape}"
            )
        if backend is not None:
            backends.canonical(backend)
        self.units = units
        self.backend = backend
        self.attrs = dict(attrs or {})
        slices = tuple(slice(start, start + n) for start, n in zip(self._origin, self._extent, strict=True))
        self._interior = slices or Ellipsis
        self.__gt_dims__ = dimensions.stencil_axes(self._dims)
        # Stencils read this after they have put the axes in their own order.
        self.__gt_origin__ = tuple(self._origin[n] for n in labels.stencil_order(self._dims))

    @property
    def dims(self) -> tuple[str, ...]:
        return self._dims

    @property
    def origin(self) -> tuple[int, ...]:
        return self._origin

    @property
    def extent(self) -> tuple[int, ...]:
        return self._extent

    @property
    def shape(self) -> Any:
        """With the halo."""
        return self.data.shape

    @property
    def ndim(self) -> Any:
        return self.data.ndim

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def np(self) -> ModuleType:
        return np

    @property
    def field(self) -> Any:
        """The interior, as a view. Assigning to it fills the interior."""
        return self.data[self._interior]

    @field.setter
    def field(self, values: Any) -> None:
        if type(values) is not np.ndarray and not isinstance(values, (int, float, np.generic)):
            values = self._interior_of(values)
        self.data[self._interior] = values

    def _interior_of(self, values: Any) -> Any:
        """Values with fewer dimensions are broadcast along the others, by name if they have names."""
        what, names = "the value for a quantity's field", labels.dims_of(values)
        if names is None:
            labels.require_unmasked(values, what)
            return values
        axes = [labels.axis_of(name) or name for name in names]
        kept = [n for n, dim in enumerate(self._dims) if (labels.axis_of(dim) or dim) in axes]
        if len(kept) != len(names):
            kept = list(range(self.ndim))[-len(names) :]
        given = labels.arranged(values, [self._dims[n] for n in kept], self.units, what)
        data = given.data
        if given.origin is not None:
            extent = tuple([self._extent[n] for n in kept])
            data = fitting.overlap(given, (0,) * len(kept), extent, extent, what)[1]
        return data[tuple([slice(None) if n in kept else None for n in range(self.ndim)])]

    @property
    def view(self) -> Any:
        """NDSL's older name for `field`."""
        return self.data[self._interior]

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        if type(values) is not np.ndarray and isinstance(values, (np.ndarray, list)):
            labels.require_unmasked(values, "the value for a quantity")
        self.data[index] = values

    def __len__(self) -> int:
        return len(self.data)

    def swap_buffer(self, array: Any) -> Any:
        """Hold `array` from now on, without a copy, and return the array held until now."""
        old = self.data
        if type(array) is not np.ndarray:
            geometry = self._origin, self._extent, old.shape
            array = fitting.adoptable(array, self._dims, self.units, geometry, old.dtype, "the new buffer")
        if array.dtype != old.dtype:
            raise TypeError("swap_buffer needs an array of the same dtype as the quantity's data")
        if array.shape != old.shape:
            raise ValueError(
                "swap_buffer needs an array of the same shape as the quantity's data, halo included"
            )
        self.data = array
        return old

    # NumPy tries this protocol before the next, and its capsule keeps the array alive. So a view that NumPy
    # has made stays valid when the buffer is swapped.
    @property
    def __array_struct__(self) -> Any:
        return self.data.__array_struct__

    @property
    def __array_interface__(self) -> Any:
        return self.data.__array_interface__

    @property
    def __cuda_array_interface__(self) -> Any:
        return self.data.__cuda_array_interface__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.data, dtype=dtype, copy=copy)

    def copy(self) -> Self:
        """The same quantity in memory of its own."""
        data = self.data.copy(order="K")
        return type(self)(data, self._dims, self.units, self._origin, self._extent, self.backend, self.attrs)

    def transpose(self, dims: Iterable[str]) -> Self:
        """A view with its dimensions in this order."""
        names = dimensions.checked_dims(dims)
        if sorted(names) != sorted(self._dims):
            raise ValueError(f"{names} is not an ordering of the dims {self._dims}")
        order = [self._dims.index(name) for name in names]
        origin, extent = [self._origin[n] for n in order], [self._extent[n] for n in order]
        return type(self)(
            self.data.transpose(order), names, self.units, origin, extent, self.backend, self.attrs
        )

    def to_xarray(self) -> xarray.DataArray:
        """The interior, sharing memory."""
        attrs = self.attrs | {"units": self.units}
        array: xarray.DataArray = import_extra("xarray").DataArray(self.field, dims=self._dims, attrs=attrs)
        return array

    @classmethod
    def from_xarray(
        cls, array: xarray.DataArray, origin: Sequence[int] | None = None, extent: Sequence[int] | None = None
    ) -> Self:
        """Wraps the array's memory."""
        attrs = dict(array.attrs)
        return cls(array.data, map(str, array.dims), str(attrs.pop("units", "")), origin, extent, attrs=attrs)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.dtype}{list(self.shape)}, dims={self._dims}, units={self.units!r}, "
            f"origin={self._origin}, extent={self._extent})"
        )


class Local(Quantity):
    """Scratch that is private to one component. A State leaves it out of xarray and NetCDF."""


def import_extra(name: str) -> Any:
    try:
        return __import__(name)
    except ImportError as error:
        raise ImportError(f"this needs {name}: install it with `pip install 'isotach[netcdf]'`") from error
