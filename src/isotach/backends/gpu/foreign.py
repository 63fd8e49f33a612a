"""Other libraries' arrays on a GPU: CuPy's, PyOpenCL's, and any with the CUDA array interface or DLPack."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isotach import backends
from isotach.backends.base import View

# DLPack's numbers for CUDA's own memory and for its managed memory.
_ON_CUDA = (2, 13)
# OpenCL's buffers have no addresses. Their handles, spread this far apart, tell which arrays share memory.
_HANDLE_SHIFT = 48


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of a foreign array, which it keeps alive. Strides count bytes."""

    owner: Any
    backend: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writeable: bool = True
    # The CUDA stream on which work for it may be queued.
    stream: int | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def view(self) -> View:
        return View(self.address, self.shape, self.strides, self.dtype.itemsize, self.writeable)

    def transpose(self, order: Sequence[int]) -> DeviceArray:
        shape, strides = (tuple(numbers[dim] for dim in order) for numbers in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def is_device_array(value: Any) -> bool:
    """Whether this is an array on a GPU, and not a wrapper of one such as a Quantity."""
    if isinstance(value, np.ndarray | np.generic | type) or hasattr(type(value), "__isotach_array__"):
        return False
    if isinstance(value, DeviceArray) or _is_pyopencl(value):
        return True
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _ON_CUDA
    # Asking a mere holder of settings would run its `__getattr__`.
    declared = inspect.getattr_static(value, "__cuda_array_interface__", None)
    return declared is not None and hasattr(value, "__cuda_array_interface__")


def describe(value: Any) -> DeviceArray:
    """The view of something that `is_device_array`."""
    if isinstance(value, DeviceArray):
        return value
    if _is_pyopencl(value):
        memory = value.base_data
        start = getattr(memory, "svm_ptr", None) or (getattr(memory, "int_ptr", 0) << _HANDLE_SHIFT)
        return DeviceArray(value, "opencl", start + value.offset, value.shape, value.strides, value.dtype)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        from isotach.backends.gpu.cuda import import_cupy

        # This has the producer order its work before CuPy's current stream. Its later work is not ordered
        # after ours, so the array must not pass for CuPy's own.
        borrowed = import_cupy().from_dlpack(value)
        return replace(describe(borrowed), owner=(value, borrowed))
    if interface.get("mask") is not None:
        raise TypeError("a masked device array cannot be a field")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    strides = interface.get("strides") or dense_strides(shape, range(len(shape)), dtype.itemsize)[0]
    address, read_only = interface["data"]
    return DeviceArray(
        value, "cuda", address, shape, tuple(strides), dtype, not read_only, interface.get("stream")
    )


def stand_in(value: Any) -> Any:
    """For a device array, NumPy zeros with its dtype, shape and strides, to trace with. Else the value."""
    if not is_device_array(value):
        return value
    array = describe(value)
    before, size = reach(array)
    return np.ndarray(array.shape, array.dtype, np.zeros(size, np.uint8), before, array.strides)


def reach(array: Any) -> tuple[int, int]:
    """How many bytes of an array come before its first element, and how many it spans."""
    reaches = [stride * max(n - 1, 0) for stride, n in zip(array.strides, array.shape, strict=True)]
    return -sum(step for step in reaches if step < 0), sum(map(abs, reaches)) + array.dtype.itemsize


def _is_pyopencl(value: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def dense_strides(shape: Sequence[int], order: Sequence[int], itemsize: int) -> tuple[tuple[int, ...], int]:
    """The strides of an array without gaps whose dimensions lie in `order`, and its bytes."""
    strides, step = [0] * len(shape), itemsize
    for dim in reversed(order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides), step


def _resident(value: Any) -> Any:
    from isotach.backends.gpu.memory import Residency

    array = describe(value)
    backend: Any = backends.load(array.backend)
    return Residency(backend.open()).adopt(array)


def to_host(value: Any) -> NDArray[Any]:
    """A NumPy copy of a device array."""
    copy: NDArray[Any] = _resident(value).on_host()
    return copy


def assign(value: Any, contents: ArrayLike) -> None:
    """`value[...] = contents`, for a device array and contents on the host."""
    resident = _resident(value)
    resident.on_host()[...] = contents
    resident.host_wrote()
