"""Arrays that know their dimensions and ranges, and the ways to make them."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from types import GenericAlias
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

from isotach import labels
from isotach.backends.gpu import foreign
from isotach.backends.gpu.device import Managed
from isotach.frontend.mesh.dimensions import (
    Dimension,
    DimensionKind,
    NamedIndex,
    as_dimension,
    is_dimension,
    ordered,
)
from isotach.mesh import domains
from isotach.mesh.devices import allocate
from isotach.mesh.domains import Domain, NamedRange, UnitRange

_FROM_DATA: Any = object()


class Dims:
    """Lists dimensions in an annotation: `Field[Dims[Cell, K], float]`."""

    def __class_getitem__(cls, dims: Any) -> GenericAlias:
        return GenericAlias(cls, dims)


class Field(NDArrayOperatorsMixin):
    """An array whose elements lie on a domain. `Field(domain, array)` wraps it without a copy."""

    __slots__ = ("domain", "ndarray")

    def __init__(self, domain: Any, ndarray: NDArray[Any]) -> None:
        self.domain = domains.domain(domain)
        if type(ndarray) not in (np.ndarray, Managed):
            ndarray = _arranged(ndarray, self.domain.dims).data
        self.ndarray = ndarray
        if ndarray.shape != self.domain.shape:
            raise ValueError(f"an array of shape {ndarray.shape} does not fit {self.domain}")

    def __class_getitem__(cls, parameters: Any) -> GenericAlias:
        return GenericAlias(cls, parameters)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ndarray.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.ndarray.dtype

    def asnumpy(self) -> NDArray[Any]:
        """The array itself; a copy, if that is on a GPU."""
        return labels.on_host(self.ndarray)

    def as_scalar(self) -> Any:
        if self.domain.ndim:
            raise ValueError(f"a field on {self.domain} is not a scalar")
        return self.asnumpy()[()]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.asnumpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.ndarray)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.domain}, dtype={self.dtype})"

    def __getitem__(self, key: Any) -> Field:
        """A view. Slices count from the first element; a domain or `K(3)` gives positions."""
        box, indices = self._select(key)
        return Field(box, self.ndarray[(*indices, ...)])

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self[key]
        if type(value) is not np.ndarray and isinstance(value, np.ndarray):
            labels.require_unmasked(value, "the value for a field")
        labels.assign(part.ndarray, value._on(part.domain) if isinstance(value, Field) else value)

    def _select(self, key: Any) -> tuple[Domain, list[int | slice]]:
        if isinstance(key, Mapping) or hasattr(key, "ranges"):
            key = tuple(domains.domain(key))
        parts = key if type(key) is tuple else (key,)
        if parts and all(isinstance(part, NamedIndex | NamedRange) for part in parts):
            chosen = {dim: self._relative(dim, where) for dim, where in parts}
            parts = tuple(chosen.get(dim, slice(None)) for dim in self.domain.dims)
        gap = next((n for n, part in enumerate(parts) if part is ...), len(parts))
        before, after = parts[:gap], parts[gap + 1 :]
        indices = [*before, *[slice(None)] * (self.domain.ndim - len(before) - len(after)), *after]
        if len(indices) != self.domain.ndim:
            raise IndexError(f"too many indices for a field on {self.domain}")
        kept = [
            (dim, range(span.start, span.stop)[index])
            for dim, span, index in zip(self.domain.dims, self.domain.ranges, indices, strict=True)
            if isinstance(index, slice)
        ]
        return Domain(*kept), [i if isinstance(i, slice) else operator.index(i) for i in indices]

    def _relative(self, dim: Dimension, where: int | UnitRange) -> int | slice:
        own = self.domain[dim].unit_range
        span = where if isinstance(where, UnitRange) else UnitRange(where, where + 1)
        if span and not own.start <= span.start < span.stop <= own.stop:
            raise IndexError(f"{dim}=({span.start}:{span.stop}) lies outside {self.domain}")
        return (
            slice(span.start - own.start, span.stop - own.start) if span is where else span.start - own.start
        )

    def _on(self, box: Domain) -> NDArray[Any]:
        """The elements within `box`, with the axes in its order, ready to broadcast."""
        part = self[tuple(box[dim] for dim in self.domain.dims)].ndarray
        part = part.transpose([self.domain.dims.index(dim) for dim in box.dims if dim in self.domain.dims])
        return part[(*(slice(None) if dim in self.domain.dims else None for dim in box.dims), ...)]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        """Element-wise arithmetic matches fields by dimension, over the positions that they share."""
        fields = [value for value in inputs if isinstance(value, Field)]
        targets = kwargs.pop("out", ())
        labels.require_unmasked(inputs, "an operand of a field")
        if method != "__call__" or ufunc.nout != 1 or ufunc.signature or not fields:
            written = inputs[:1] if method == "at" else targets
            if any(foreign.is_device_array(getattr(value, "ndarray", value)) for value in written):
                raise TypeError(f"{ufunc.__name__}.{method} cannot write to a field on a GPU")
            return getattr(ufunc, method)(
                *map(np.asarray, inputs), out=tuple(map(np.asarray, targets)) or None, **kwargs
            )
        box = Domain()
        for field in fields:
            box &= field.domain
        if any(field.domain.dims != box.dims for field in fields):
            box = Domain(*(box[dim] for dim in ordered(box.dims)))
        arrays = [value._on(box) if isinstance(value, Field) else value for value in inputs]
        if targets:
            ufunc(*arrays, out=targets[0]._on(box) if isinstance(targets[0], Field) else targets, **kwargs)
            return targets[0]
        return Field(box, labels.array_of(ufunc(*arrays, **kwargs)))


class Connectivity(Field):
    """A neighbour table: positions along `codomain`, with `skip_value` where a neighbour is missing."""

    __slots__ = ("codomain", "skip_value")

    def __init__(
        self, domain: Any, ndarray: NDArray[Any], codomain: Dimension, skip_value: int | None
    ) -> None:
        super().__init__(domain, ndarray)
        if ndarray.dtype.kind not in "iu":
            raise TypeError(f"a neighbour table holds integers, not {ndarray.dtype}")
        if [dim.kind == DimensionKind.LOCAL for dim in self.domain.dims] != [False, True]:
            raise ValueError(f"a neighbour table has two dimensions, the second local, unlike {self.domain}")
        self.codomain = as_dimension(codomain)
        self.skip_value = skip_value


def as_field(
    domain: Any,
    data: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    origin: Mapping[Dimension, int] | None = None,
    aligned_index: Any = None,
    allocator: Any = None,
    device: Any = None,
) -> Field:
    """A copy of `data` as a field. With bare dimensions, `origin` gives the index that is position 0.

    Data that has an origin of its own keeps that, unless `origin` or ranges are given.
    """
    is_bare = isinstance(domain, list | tuple) and all(map(is_dimension, domain))
    given = _arranged(data, domain if is_bare else domains.domain(domain).dims)
    # Python's numbers are converted straight to `dtype`, which refuses those that do not fit.
    array = _own_copy(data if isinstance(data, list | tuple) else given.data, dtype, allocator, device)
    if not is_bare:
        if origin:
            raise ValueError("origin= goes with a list of dimensions, not with ranges")
        return Field(domain, array)
    if len(domain) != array.ndim:
        raise ValueError(f"an array of shape {array.shape} does not have {len(domain)} dimensions")
    if origin is None and given.origin is not None:
        origin = dict(zip(domain, given.origin, strict=True))
    zeros = dict(origin or {})
    starts = [-zeros.pop(dim, 0) for dim in domain]
    if zeros:
        raise ValueError(f"origin= names '{next(iter(zeros))}', which is not a dimension of the field")
    spans = [(start, start + size) for start, size in zip(starts, array.shape, strict=True)]
    return Field(Domain(dims=domain, ranges=spans), array)


def _arranged(data: Any, dims: Sequence[Any]) -> labels.Labelled:
    return labels.arranged(
        data, [labels.name_of(dim) for dim in dims], "", "the data of a field", by_axis=True
    )


def _own_copy(data: Any, dtype: DTypeLike | None, allocator: Any, device: Any) -> Any:
    """An array that is on a GPU already is not copied."""
    if not isinstance(data, np.ndarray) and foreign.is_device_array(data):
        if dtype is not None and np.dtype(dtype) != data.dtype:
            raise TypeError(f"an array on a GPU is not converted from {data.dtype} to {np.dtype(dtype)}")
        return data
    source = np.asarray(data, dtype)
    array = allocate(source.shape, source.dtype, allocator, device)
    labels.assign(array, source)
    return array


def as_connectivity(
    domain: Any,
    codomain: Dimension,
    data: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    skip_value: int | None = _FROM_DATA,
    **options: Any,
) -> Connectivity:
    """A copy of `data` as a neighbour table. Unless told, it has the skip value -1 if it holds a -1."""
    field = as_field(domain, data, dtype, **options)
    if skip_value is _FROM_DATA:
        skip_value = -1 if (field.asnumpy() == -1).any() else None
    return Connectivity(field.domain, field.ndarray, codomain, skip_value)


def empty(
    domain: Any,
    dtype: DTypeLike = np.float64,
    *,
    aligned_index: Any = None,
    allocator: Any = None,
    device: Any = None,
) -> Field:
    """`allocator` or `device` may name a GPU back end. `aligned_index` has no effect."""
    box = domains.domain(domain)
    return Field(box, allocate(box.shape, dtype, allocator, device))


def full(domain: Any, fill_value: Any, dtype: DTypeLike | None = None, **options: Any) -> Field:
    labels.require_unmasked(fill_value, "the fill value")
    field = empty(domain, np.asarray(fill_value).dtype if dtype is None else dtype, **options)
    labels.assign(field.ndarray, fill_value)
    return field


def zeros(domain: Any, dtype: DTypeLike = np.float64, **options: Any) -> Field:
    return full(domain, 0, dtype, **options)


def ones(domain: Any, dtype: DTypeLike = np.float64, **options: Any) -> Field:
    return full(domain, 1, dtype, **options)
