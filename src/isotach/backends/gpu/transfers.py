"""Copies between the host and another library's device array, outside any call."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotach import backends
from isotach.backends.gpu.foreign import describe, is_cupys, is_device_array
from isotach.backends.gpu.memory import Residency


def _resident(value: Any) -> Any:
    array = describe(value)
    backend: Any = backends.load(array.backend)
    return Residency(backend.open()).adopt(array)


def to_host(value: Any) -> NDArray[Any]:
    """A NumPy copy of a device array."""
    copy: NDArray[Any] = _resident(value).on_host()
    return copy


def assign(value: Any, contents: Any) -> None:
    """`value[...] = contents` with NumPy's meaning, where either may be on a device."""
    if is_cupys(value) and is_cupys(contents):
        value[...] = contents
        return
    contents = to_host(contents) if is_device_array(contents) else contents
    if isinstance(value, np.ndarray):
        value[...] = contents
        return
    if not describe(value).writeable:
        raise ValueError("assignment destination is read-only")
    resident = _resident(value)
    resident.on_host()[...] = contents
    resident.host_wrote()
