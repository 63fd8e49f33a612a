"""GT4Py's back ends and allocators, as ours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from isotach import backends


def backend_name(backend: Any) -> str:
    name = getattr(backend, "name", backend)
    if isinstance(name, str) and name.startswith("isotach_"):
        name = name.removeprefix("isotach_")
    if isinstance(name, str) and name.startswith(("run_", "gtfn_", "roundtrip")):
        return "numpy" if name.startswith("roundtrip") else "cuda" if "gpu" in name else "cpu"
    return "cpu" if backend is None else backends.canonical(name)


def allocate(shape: tuple[int, ...], dtype: DTypeLike, allocator: Any, device: Any) -> NDArray[Any]:
    """For a GPU back end, in memory that the device shares, so that it stays there between calls."""
    for place in (allocator, device):
        if isinstance(getattr(place, "name", place), str) and (name := backend_name(place)) in backends.GPUS:
            size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
            return np.ndarray(shape, dtype, backends.load(name).memory(max(size, 1)))
    return np.empty(shape, dtype)
