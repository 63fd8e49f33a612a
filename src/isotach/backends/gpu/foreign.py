"""Other libraries' arrays on a GPU: CuPy's, PyOpenCL's, and any with the CUDA array interface or DLPack."""

from __future__ import annotations

import ctypes
import inspect
import sys
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isotach.backends.base import View, host_view
from isotach.backends.gpu.device import DeviceArray, Managed, import_cupy

# DLPack's numbers for CUDA's own memory and for its managed memory.
_ON_CUDA = (2, 13)
# In a DLManagedTensorVersioned. What is written to a copy would be lost.
_FLAGS_OFFSET, _READ_ONLY, _IS_COPIED = 24, 1, 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# OpenCL's buffers have no addresses. Their handles, spread this far apart, tell which arrays share memory.
_HANDLE_SHIFT = 48
# Told by their type alone, which a program can compile.
_ON_HOST = (np.ndarray, np.generic, int, float, complex, list, tuple, type)


class Sighting(weakref.ref[Any]):
    """The runtime's own reference to an array, whose end the user cannot observe."""


def is_device_array(value: Any) -> bool:
    """Whether this is an array on a GPU, and not a wrapper of one such as a Quantity."""
    if isinstance(value, _ON_HOST) or hasattr(type(value), "__isotach_array__"):
        return False
    if isinstance(value, DeviceArray) or _is_pyopencl(value):
        return True
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _ON_CUDA
    # Asking a mere holder of settings would run its `__getattr__`.
    declared = inspect.getattr_static(value, "__cuda_array_interface__", None)
    return declared is not None and hasattr(value, "__cuda_array_interface__")


def is_cupys(value: Any) -> bool:
    """Whether it is a plain CuPy array, which cannot carry labels."""
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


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
        # This has the producer order its work before CuPy's current stream. Its later work is not ordered
        # after ours, so the array must not pass for CuPy's own.
        borrowed = import_cupy().from_dlpack(value)
        owners, writeable = (value, borrowed), not _dlpack_flags(value) & (_READ_ONLY | _IS_COPIED)
        return replace(describe(borrowed), owner=owners, writeable=writeable, is_cupys=False)
    if interface.get("mask") is not None:
        raise TypeError("a masked device array cannot be a field")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    strides = interface.get("strides") or dense_strides(shape, range(len(shape)), dtype.itemsize)[0]
    address, read_only = interface["data"]
    stream, is_own = (
        interface.get("stream"),
        isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())),
    )
    return DeviceArray(value, "cuda", address, shape, tuple(strides), dtype, not read_only, stream, is_own)


def _dlpack_flags(value: Any) -> int:
    """CuPy drops these. Before version 1, DLPack has none."""
    try:
        capsule = value.__dlpack__(stream=None, max_version=(1, 0))
        tensor = _capsule_pointer(capsule, b"dltensor_versioned")
    except (TypeError, ValueError):
        return 0
    return ctypes.c_uint64.from_address(tensor + _FLAGS_OFFSET).value


def view_on(backend: str, value: Any) -> View | None:
    """The view of a NumPy array or of one on that back end's device; None for what is no array."""
    if (view := host_view(value)) is not None:
        return view
    if not is_device_array(value):
        return None
    array = describe(value)
    if array.backend != backend:
        raise TypeError(f"an array on a GPU needs backend={array.backend!r}, not {backend!r}")
    return array.view


def any_view(array: Any) -> View:
    return host_view(array) or describe(array).view


def stand_in(value: Any) -> Any:
    """For a device array, NumPy zeros with its dtype, shape and strides, to trace with. Else the value."""
    if type(value) is Managed:
        return np.asarray(value)
    return shadow_of(describe(value)) if is_device_array(value) else value


def shadow_of(array: Any) -> np.typing.NDArray[Any]:
    """Zeros on the host in the same layout. Their pages cost nothing until they are used."""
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
