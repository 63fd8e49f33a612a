"""Where a halo update's messages are put together: on the host, or on a GPU whose memory MPI can reach."""

from __future__ import annotations

import ctypes
import math
import os
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.distributed.comm import mpi

if TYPE_CHECKING:
    from isotach.backends.gpu.device import Device, Pointer
    from isotach.backends.gpu.memory import Resident

# Ours, then those that switch on GPU support in Cray's MPICH and in MVAPICH.
_SWITCHES = ("ISOTACH_GPU_AWARE_MPI", "MPICH_GPU_SUPPORT_ENABLED", "MV2_USE_CUDA")


@cache
def mpi_reaches_gpus() -> bool:
    for name in _SWITCHES:
        if setting := os.environ.get(name, "").strip():
            return setting == "1"
    # Open MPI and MPICH can be asked. A lookup in mpi4py's module also searches the library that it links.
    with suppress(OSError, AttributeError):
        return bool(ctypes.CDLL(mpi().__file__).MPIX_Query_cuda_support() == 1)
    return False


class OnHost(NamedTuple):
    """Values that are on a GPU come and go through the host."""

    def allocate(self, size: int) -> Any:
        return np.empty(size, np.uint8)

    def for_mpi(self, message: Any, size: int) -> Any:
        return message

    def piece(self, message: Any, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.ndarray(shape, dtype, message, offset)

    def put(self, piece: Any, values: Any, rows: slice) -> None:
        piece[...] = np.asarray(values)[rows]

    def take(self, piece: Any, values: Any, rows: slice) -> None:
        if isinstance(values, np.ndarray):
            values[rows] = piece
        else:
            values.on_host()[rows] = piece
            values.host_wrote()

    def wait(self) -> None:
        """Copies on the host are done at once."""


class OnDevice(NamedTuple):
    device: Device

    def allocate(self, size: int) -> Any:
        return self.device.allocate(size)

    def for_mpi(self, message: Any, size: int) -> Any:
        return mpi().buffer.fromaddress(message.ptr, size)

    def piece(self, message: Any, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        from isotach.backends.gpu.device import Pointer

        return Pointer(message, offset), math.prod(shape) * dtype.itemsize

    def put(self, piece: tuple[Pointer, int], values: Resident, rows: slice) -> None:
        self.device.copy(piece[0], values.pointer().plus(rows.start * values.strides[0]), piece[1])

    def take(self, piece: tuple[Pointer, int], values: Any, rows: slice) -> None:
        if isinstance(values, np.ndarray):  # the wait runs in Python
            self.device.download(piece[0], values[rows].reshape(-1).view(np.uint8))
        else:
            self.device.copy(values.pointer(is_written=True).plus(rows.start * values.strides[0]), *piece)

    def wait(self) -> None:
        """MPI knows nothing of the device's queue."""
        self.device.synchronize()


def staging_for(values: Any) -> OnHost | OnDevice:
    """The place for messages made of these packed values: an array, or a GPU back end's buffer."""
    if isinstance(values, np.ndarray):
        return OnHost()
    device = values.residency.device
    return OnDevice(device) if device.has_addresses and mpi_reaches_gpus() else OnHost()
