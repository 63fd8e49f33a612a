"""Copies between the host and another library's device array, outside any call."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, NDArray

from isotach import backends
from isotach.backends.gpu.foreign import describe
from isotach.backends.gpu.memory import Residency


def _resident(value: Any) -> Any:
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
