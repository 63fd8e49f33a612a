"""Quantities for one grid, laid out for speed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from isotach import backends, labels, storage
from isotach.model import dimensions, fitting
from isotach.model.quantity import Local, Quantity


class QuantityFactory:
    """Allocates quantities on a grid of `(nx, ny, nz)` cells, with a halo along I and J.

    An interface dimension has one point more. `data_dimensions` gives the sizes of any others.
    """

    def __init__(
        self,
        shape: Sequence[int],
        halo: int = 3,
        backend: str = "cpu",
        *,
        dtype: DTypeLike = np.float64,
        data_dimensions: Mapping[str, int] | None = None,
    ) -> None:
        backends.canonical(backend)
        self.shape = dimensions.counts(shape, 3, "the shape (nx, ny, nz)")
        (self.halo,) = dimensions.counts([halo], 1, "halo")
        self.backend = backend
        self.dtype = np.dtype(dtype)
        self.data_dimensions: dict[str, int] = {}
        self.add_data_dimensions(data_dimensions or {})

    def add_data_dimensions(self, sizes: Mapping[str, int]) -> None:
        checked = dimensions.counts(sizes.values(), len(sizes), "the sizes of data dimensions")
        for name, size in zip(sizes, checked, strict=True):
            if labels.axis_of(name) or self.data_dimensions.get(name, size) != size:
                raise ValueError(f"the dimension {name!r} already has a size")
        self.data_dimensions.update(zip(sizes, checked, strict=True))

    def geometry(self, dims: Iterable[str]) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """The origin, extent and whole shape of a quantity with these dimensions."""
        names = dimensions.checked_dims(dims)
        origin = tuple(self.halo if labels.axis_of(name) in ("I", "J") else 0 for name in names)
        extent = tuple(map(self._length, names))
        return origin, extent, tuple(n + 2 * halo for n, halo in zip(extent, origin, strict=True))

    def _length(self, dim: str) -> int:
        if axis := labels.axis_of(dim):
            return self.shape["IJK".index(axis)] + labels.is_interface(dim)
        if dim not in self.data_dimensions:
            known = ", ".join(
                ["i", "j", "k", "i_interface", "j_interface", "k_interface", *self.data_dimensions]
            )
            raise ValueError(f"unknown dimension {dim!r}: use one of {known}, or add it to data_dimensions")
        return self.data_dimensions[dim]

    def zeros(self, dims: Iterable[str], units: str = "", dtype: DTypeLike | None = None) -> Quantity:
        names = dimensions.checked_dims(dims)
        origin, extent, shape = self.geometry(names)
        data = storage.zeros(
            shape,
            self.dtype if dtype is None else dtype,
            backend=self.backend,
            aligned_index=origin,
            dimensions=dimensions.stencil_axes(names),
        )
        return Quantity(data, names, units, origin, extent, self.backend)

    def empty(self, dims: Iterable[str], units: str = "", dtype: DTypeLike | None = None) -> Quantity:
        return self.zeros(dims, units, dtype)

    def ones(self, dims: Iterable[str], units: str = "", dtype: DTypeLike | None = None) -> Quantity:
        return self.full(dims, units, 1, dtype)

    def full(
        self, dims: Iterable[str], units: Any = "", value: Any = None, dtype: DTypeLike | None = None
    ) -> Quantity:
        """Filled with `value`, halo included. It follows the units, as in NDSL, or takes their place."""
        if not isinstance(units, str):
            units, value = "" if value is None else value, units
        if value is None:
            raise TypeError("full needs the value to fill with")
        labels.require_unmasked(value, "the value")
        quantity = self.empty(dims, units, dtype)
        labels.assign(quantity.data, value)
        return quantity

    def from_array(
        self, data: ArrayLike, dims: Iterable[str], units: str = "", dtype: DTypeLike | None = None
    ) -> Quantity:
        """A copy of `data`, with its dtype, and its units if none are given. A halo that it lacks is zero."""
        names = dimensions.checked_dims(dims)
        given = labels.arranged(data, names, units, "the array")
        quantity = self.zeros(names, units or given.units, given.data.dtype if dtype is None else dtype)
        part, values = fitting.overlap(given, quantity.origin, quantity.extent, quantity.shape, "the array")
        labels.assign(quantity.data[part], values)
        return quantity

    from_compute_array = from_array

    def local(self, dims: Iterable[str], units: str = "", dtype: DTypeLike | None = None) -> Local:
        """Scratch, filled with junk (NaN, or the largest integer) so that a read before a write shows."""
        made = self.empty(dims, units, dtype)
        labels.assign(made.data, np.iinfo(made.dtype).max if made.dtype.kind in "iu" else np.nan)
        return Local(made.data, made.dims, units, made.origin, made.extent, self.backend)

    def __repr__(self) -> str:
        return f"QuantityFactory({self.shape}, halo={self.halo}, backend={self.backend!r})"
