"""Arrays laid out for speed. Any array is a valid field; these are merely the fastest.

I is contiguous, then come J and K, and data dimensions are outermost. Every row but a short one starts a
cache line at `aligned_index`. For CUDA they are CuPy arrays in the device's memory, and for all other back
ends NumPy arrays.

Under one of GT4Py's backend names the strides are GT4Py's instead, since a model that takes a view with
`reshape` relies on them.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from isotach import backends, labels
from isotach.backends.base import Placement
from isotach.plugins import recognition

__all__ = ["empty", "from_array", "full", "ones", "opencl_queue", "zeros"]

_LINE = 64
# A warp's loads are served in segments of this size.
_GPU_LINE = 128
_PAGE = 4096
# Rows of fewer elements adjoin, since most of their memory would be padding.
_SHORTEST_PADDED = 8
# Addresses a multiple of this apart compete for a few sets of the cache.
_CONFLICT = 1024
# Successive arrays start seven lines further into a page, so that a load from one seldom waits for a store to
# another at the same offset in its page. This changes speed only.
_page_offsets = itertools.cycle([7 * _LINE * n % _PAGE for n in range(_PAGE // _LINE)])


def zeros(
    shape: Sequence[int],
    dtype: DTypeLike = np.float64,
    *,
    backend: str = "cpu",
    aligned_index: Sequence[int] | None = None,
    dimensions: Iterable[Any] | None = None,
) -> NDArray[Any]:
    """An array of zeros. Each page goes to the socket of the thread that first writes it.

    `aligned_index` is the point to align, normally the origin. `dimensions` names each dimension "I", "J",
    "K" or, for data dimensions, "0", "1" and so on, in that order by default. A dtype `(t, (3,))` appends
    data dimensions.
    """
    target = backends.canonical(backend)
    sizes = _integers(shape, "shape")
    aligned = (0,) * len(sizes) if aligned_index is None else _integers(aligned_index, "aligned_index")
    if len(aligned) != len(sizes):
        raise ValueError(
            f"aligned_index {aligned} must have an entry for each dimension of the shape {sizes}"
        )
    names = _dimension_names(dimensions, len(sizes))
    element = np.dtype(dtype)
    if element.hasobject or not element.base.itemsize:
        raise TypeError(f"a field cannot have the dtype {element}")
    sizes, aligned = sizes + element.shape, aligned + (0,) * element.ndim
    if backend in recognition.LAYOUTS:
        axes, row_multiple = recognition.LAYOUTS[backend]
        order = _order_of_gt4py(names, len(sizes), axes)
    else:
        keys = [(1, -int(name)) if name.isdecimal() else (0, ord(name)) for name in names]
        order = [*sorted(range(len(names)), key=keys.__getitem__), *reversed(range(len(names), len(sizes)))]
        row_multiple = None
    first = aligned[order[0]] if sizes else 0
    array: NDArray[Any] = _allocate(sizes, element.base, order, first, target, row_multiple)
    return array


def full(
    shape: Sequence[int],
    fill_value: ArrayLike,
    dtype: DTypeLike = np.float64,
    *,
    backend: str = "cpu",
    aligned_index: Sequence[int] | None = None,
    dimensions: Iterable[Any] | None = None,
) -> NDArray[Any]:
    """Like `zeros`, filled with `fill_value`."""
    labels.require_unmasked(fill_value, "the fill value")
    array = empty(shape, dtype, backend=backend, aligned_index=aligned_index, dimensions=dimensions)
    labels.assign(array, fill_value)
    return array


def empty(
    shape: Sequence[int],
    dtype: DTypeLike = np.float64,
    *,
    backend: str = "cpu",
    aligned_index: Sequence[int] | None = None,
    dimensions: Iterable[Any] | None = None,
) -> NDArray[Any]:
    """Like `zeros`, with contents that are not promised."""
    return zeros(shape, dtype, backend=backend, aligned_index=aligned_index, dimensions=dimensions)


def ones(
    shape: Sequence[int],
    dtype: DTypeLike = np.float64,
    *,
    backend: str = "cpu",
    aligned_index: Sequence[int] | None = None,
    dimensions: Iterable[Any] | None = None,
) -> NDArray[Any]:
    """Like `zeros`, filled with ones."""
    return full(shape, 1, dtype, backend=backend, aligned_index=aligned_index, dimensions=dimensions)


def from_array(
    data: ArrayLike,
    dtype: DTypeLike | None = np.float64,
    *,
    backend: str = "cpu",
    aligned_index: Sequence[int] | None = None,
    dimensions: Iterable[Any] | None = None,
) -> NDArray[Any]:
    """Like `zeros`, holding a copy of `data`. With `dtype=None` it keeps the dtype of `data`.

    Named dimensions are put in the order of `dimensions`, or else in that of a stencil's field.
    """
    if (names := labels.dims_of(data)) is not None:
        rank = len(names) - (0 if dtype is None else np.dtype(dtype).ndim)
        axes = sorted(filter(None, map(labels.axis_of, names)))
        if dimensions is None and axes and (len(axes) == rank or labels.is_quantity(type(data))):
            dimensions = [*axes, *range(rank - len(axes))]
        dimensions = _dimension_names(dimensions, rank)
        wanted = [*dimensions, *map(str, range(rank, len(names)))]
        data = labels.arranged(data, wanted, "", "the data", by_axis=True).data
    source = labels.on_host(labels.array_of(data, "the data"))
    element = source.dtype if dtype is None else np.dtype(dtype)
    spatial = source.ndim - element.ndim
    if spatial < 0 or source.shape[spatial:] != element.shape:
        raise ValueError(f"the shape {source.shape} does not end in the data dimensions {element.shape}")
    shape = source.shape[:spatial]
    return full(shape, source, element, backend=backend, aligned_index=aligned_index, dimensions=dimensions)


def opencl_queue() -> Any:
    """The `pyopencl.CommandQueue` of backend "opencl". PyOpenCL arrays made with it are used in place."""
    from isotach.backends.gpu.opencl import BACKEND

    return BACKEND.open().queue


def _integers(values: Any, what: str) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, [values] if isinstance(values, int) else values))
    except TypeError:
        raise TypeError(f"{what} must be a sequence of integers, not {values!r}") from None
    if any(number < 0 for number in numbers):
        raise ValueError(f"{what} cannot have a negative entry: {numbers}")
    return numbers


def _dimension_names(dimensions: Iterable[Any] | None, rank: int) -> list[str]:
    if dimensions is None:
        dimensions = [*"IJK", *range(rank - 3)][:rank]
    names = [str(getattr(name, "__gt_axis_name__", name)) for name in dimensions]
    if len(names) != rank:
        raise ValueError(f"dimensions {tuple(names)} must name each of the {rank} dimensions of the shape")
    if len(set(names)) != rank or not all(name in ("I", "J", "K") or name.isdecimal() for name in names):
        raise ValueError(
            f"dimensions must be distinct, and each 'I', 'J', 'K' or a number, not {tuple(names)}"
        )
    return names


def _order_of_gt4py(names: list[str], rank: int, axes: str) -> list[int]:
    """Fastest first. GT4Py takes the axes to lead, in the order I, J, K, however `names` lists them."""
    present = sorted(name for name in names if name in axes)
    spatial = [present.index(axis) for axis in reversed(axes) if axis in present]
    return [*spatial, *reversed(range(len(present), rank))]


def _allocate(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    order: list[int],
    aligned: int,
    backend: str,
    row_multiple: int | None,
) -> Any:
    """`order` lists the fastest dimension first. Without `row_multiple`, padding is chosen for speed."""
    on_gpu = backend in backends.GPUS
    line = _GPU_LINE if on_gpu else _LINE
    strides = [0] * len(shape)
    step = dtype.itemsize
    for dim in order:
        strides[dim] = step
        step *= max(shape[dim], 1)
        if row_multiple is not None:
            step += -step % (row_multiple * dtype.itemsize)
        elif dim != order[-1] and step >= _SHORTEST_PADDED * dtype.itemsize:
            step += -step % line
            step += 0 if step % _CONFLICT else line
    phase = (0 if on_gpu else next(_page_offsets)) - aligned * dtype.itemsize
    placement = Placement(shape, dtype, tuple(strides), step + _PAGE, phase, _PAGE)
    # Zeroed, so that the padding holds nothing that a vector load could be slow on.
    if on_gpu:
        return backends.load(backend).zeros(placement)
    return placement.on_host(np.zeros(placement.size, np.uint8))
