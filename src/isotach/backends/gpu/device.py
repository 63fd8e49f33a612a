"""The few things that differ between CUDA and OpenCL at run time. All work goes in order, on one queue."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from bisect import bisect_right, insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from isotach.backends.base import View

if TYPE_CHECKING:
    from isotach.cache import Entry

Bytes: TypeAlias = NDArray[np.uint8]
INSTALL_CUDA = "Install it with `pip install 'isotach[cuda]'` for CUDA 12, or 'isotach[cuda13]' for CUDA 13."
WITHOUT_DEVICE = "To compile without a GPU, set ISOTACH_CUDA_ARCH, as in ISOTACH_CUDA_ARCH=sm_80."


class NoDeviceError(RuntimeError):
    """A GPU back end was chosen, but its package, its driver or its device is missing."""


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise NoDeviceError(
            f"backend 'cuda' needs CuPy ({str(error).strip()}). {INSTALL_CUDA} {WITHOUT_DEVICE}"
        ) from None
    return cupy


@dataclass(eq=False, slots=True)
class DeviceArray:
    """A view of a foreign array, which `owner` keeps alive. Strides count bytes."""

    owner: Any
    backend: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writeable: bool = True
    # The CUDA stream on which work for it may be queued.
    stream: int | None = None
    is_cupys: bool = False
    # The device that has found it in its own memory.
    holder: Device | None = None
    # If it is CuPy's: where it starts on that device. This does not keep its memory allocated.
    start: Pointer | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def view(self) -> View:
        return View(self.address, self.shape, self.strides, self.dtype.itemsize, self.writeable)

    def transpose(self, order: Sequence[int]) -> DeviceArray:
        shape, strides = (tuple(numbers[dim] for dim in order) for numbers in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


class Pointer(NamedTuple):
    """A byte of the device's memory. Holding `memory` keeps it allocated."""

    memory: Any
    offset: int = 0

    def plus(self, count: int) -> Pointer:
        return Pointer(self.memory, self.offset + count)


class Grid(NamedTuple):
    blocks: tuple[int, int, int]
    threads: int


class Unified:
    """Memory that host and device both use in place. It lives as long as a NumPy array looks at it."""

    def __init__(self, memory: Any, address: int, size: int) -> None:
        self.memory, self.address, self.size = memory, address, size
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }


class Managed(np.ndarray[Any, Any]):
    """A NumPy array in CUDA's managed memory, which CuPy uses in place."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        base: Any = self
        while isinstance(base, np.ndarray):
            base = base.base
        if not isinstance(base, Unified):
            raise AttributeError("a copy of an array in managed memory is on the host")
        return self.__array_interface__ | {"version": 3}


class Device(ABC):
    name: str
    has_unified_memory: bool
    # Whether its memory has a `ptr` that other libraries can use, and `copy` works.
    has_addresses = False
    multiprocessors: int

    def __init__(self) -> None:
        self._unified: WeakValueDictionary[int, Unified] = WeakValueDictionary()
        self._addresses: list[int] = []
        self._lock = threading.Lock()
        self._process = os.getpid()
        # For `Failures` to use again.
        self.clean_statuses: list[Any] = []

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """At least one byte from a pool. Raises MemoryError."""

    @abstractmethod
    def allocate_unified(self, size: int) -> Unified: ...

    @abstractmethod
    def upload(self, pointer: Pointer, data: Bytes) -> None:
        """`data` is free to change when this returns."""

    @abstractmethod
    def download(self, pointer: Pointer, data: Bytes) -> None:
        """It waits for all earlier work."""

    @abstractmethod
    def load(self, entry: Entry, names: Sequence[str]) -> Mapping[str, Any]:
        """The functions of a built kernel."""

    @abstractmethod
    def launch(self, function: Any, grid: Grid, memories: Sequence[Any], words: bytes | None) -> None:
        """Queue a function. Its parameters are pointers to the memories or null, and then any words."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def adopt(self, array: DeviceArray, given: Any) -> Pointer:
        """Where another library's array starts. Work queued for it comes before what we queue next."""

    @abstractmethod
    def array_on(
        self, memory: Any, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        """An array of the kind that users of this device know, on memory from `allocate`."""

    @abstractmethod
    def array_at(self, pointer: Pointer, like: Any) -> Any:
        """Likewise on any memory, with the dtype, shape and strides of `like`; None if there can be none."""

    def submit(self) -> None:  # noqa: B027
        """Hand over any launches that have been gathered, before other libraries may queue work."""

    def holding(self, data: bytes) -> Any:
        memory = self.allocate(len(data))
        self.upload(Pointer(memory), np.frombuffer(data, np.uint8))
        return memory

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        """Queue a copy within the device."""
        raise NotImplementedError

    def keeps_order(self, array: DeviceArray) -> bool:
        """Whether the array's library will queue its next work after ours, so that a call need not wait."""
        return False

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise NoDeviceError(
                "a forked process cannot use the GPU that its parent has used. Start it with "
                "multiprocessing's 'spawn' method."
            )

    def unified_bytes(self, size: int) -> Bytes:
        block = self.allocate_unified(max(size, 1))
        with self._lock:
            self._addresses = [a for a in self._addresses if not 0 <= a - block.address < block.size]
            if len(self._addresses) > 2 * len(self._unified):
                self._addresses = sorted(self._unified)
            self._unified[block.address] = block
            insort(self._addresses, block.address)
        return np.asarray(block)

    def unified_pointer(self, address: int) -> Pointer | None:
        """Where the device finds a host address, if that is in unified memory."""
        with self._lock:
            position = bisect_right(self._addresses, address)
            block = self._unified.get(self._addresses[position - 1]) if position else None
        if block is None or address >= block.address + block.size:
            return None
        return Pointer(block.memory, address - block.address)
