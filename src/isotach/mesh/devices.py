"""GT4Py's back ends and allocators, as ours."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from isotach import backends
from isotach.backends.base import Placement
from isotach.backends.gpu.foreign import dense_strides


def backend_name(backend: Any) -> str:
    name = getattr(backend, "name", backend)
    if isinstance(name, str) and name.startswith("isotach_"):
        name = name.removeprefix("isotach_")
    if isinstance(name, str) and name.startswith(("run_", "gtfn_", "roundtrip")):
        return "numpy" if name.startswith("roundtrip") else "cuda" if "gpu" in name else "cpu"
    return "cpu" if backend is None else backends.canonical(name)


def allocate(shape: tuple[int, ...], dtype: DTypeLike, allocator: Any, device: Any) -> Any:
    """For a GPU back end, an array of the kind that `it.storage` gives, in C's order."""
    for place in (allocator, device):
        if isinstance(getattr(place, "name", place), str) and (name := backend_name(place)) in backends.GPUS:
            sizes, element = tuple(map(int, shape)), np.dtype(dtype)
            strides, size = dense_strides(sizes, range(len(sizes)), element.itemsize)
            return backends.load(name).zeros(Placement(sizes, element, strides, size, 0, 1))
    return np.empty(shape, dtype)
