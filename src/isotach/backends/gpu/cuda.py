"""The `cuda` back end: NVRTC compiles; CuPy holds memory and launches, on its current device and stream."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotach import cache, log
from isotach.backends.base import Code, Placement
from isotach.backends.gpu import nvrtc
from isotach.backends.gpu.backend import GpuBackend
from isotach.backends.gpu.device import (
    WITHOUT_DEVICE,
    Bytes,
    Device,
    DeviceArray,
    Grid,
    Managed,
    NoDeviceError,
    Pointer,
    Unified,
    import_cupy,
)
from isotach.backends.gpu.foreign import reach
from isotach.backends.gpu.graphs import Batches
from isotach.backends.gpu.ranks import local_rank

CHECK_DRIVER = "Check that `nvidia-smi` sees a GPU, and that CuPy suits the driver's CUDA version."
# The CUDA array interface calls the default stream 1, and CuPy calls it 0.
_DEFAULT_STREAM = 1


def _address(pointer: Pointer) -> int:
    return int(pointer.memory.ptr + pointer.offset)


class _Borrowed:
    """Another library's memory. Like CuPy's own, it has a `ptr`."""

    __slots__ = ("owners", "ptr")

    def __init__(self, address: int, *owners: Any) -> None:
        self.ptr, self.owners = address, owners


class CudaDevice(Device):
    has_unified_memory = True
    has_addresses = True

    def __init__(self, cupy: Any, number: int) -> None:
        super().__init__()
        self._cupy, self._runtime, self.number = cupy, cupy.cuda.runtime, number
        properties = self._runtime.getDeviceProperties(number)
        self.name = properties["name"].decode()
        self.architecture = f"sm_{properties['major']}{properties['minor']}"
        self.multiprocessors = properties.get("multiProcessorCount", 1)
        self._managed = cupy.cuda.MemoryPool(cupy.cuda.malloc_managed)
        self._batches = Batches(cupy.cuda)

    def _stream(self) -> Any:
        """The current stream, with all our launches in it."""
        self.submit()
        return self._cupy.cuda.get_current_stream()

    def allocate(self, size: int) -> Any:
        if size >= 1 << 62:
            raise MemoryError(f"{self.name} has no room for {size} more bytes")
        self._batches.own.note_allocation(size)
        # CuPy's error for a full device is a MemoryError.
        return self._cupy.cuda.alloc(max(size, 1))

    def allocate_unified(self, size: int) -> Unified:
        memory = self._managed.malloc(size)
        return Unified(memory, memory.ptr, size)

    def upload(self, pointer: Pointer, data: Bytes) -> None:
        self._copy(_address(pointer), data.ctypes.data, data.size)
        self.synchronize()

    def download(self, pointer: Pointer, data: Bytes) -> None:
        self._copy(data.ctypes.data, _address(pointer), data.size)
        self.synchronize()

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        self._copy(_address(target), _address(source), size)

    def _copy(self, target: int, source: int, size: int) -> None:
        self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, self._stream().ptr)

    def load(self, entry: cache.Entry, names: Sequence[str]) -> Mapping[str, Any]:
        if (target := entry.key.toolchain["target"]) != self.architecture:
            raise NoDeviceError(
                f"the kernel {entry.name!r} is built for {target}, but {self.name} is {self.architecture}. "
                "Unset ISOTACH_CUDA_ARCH, or correct it."
            )
        module = self._cupy.RawModule(path=entry.path("kernel.cubin"))
        return {name: module.get_function(name) for name in names}

    def launch(self, function: Any, grid: Grid, memories: Sequence[Any], words: bytes | None) -> None:
        self._batches.own.add(function, grid, memories, words)

    def submit(self) -> None:
        self._batches.own.submit()

    def synchronize(self) -> None:
        self._stream().synchronize()

    def adopt(self, array: DeviceArray, given: Any) -> Pointer:
        if array.holder is not self and 0 not in array.shape:
            holder = self._runtime.pointerGetAttributes(array.address).device
            if holder != self.number:
                raise ValueError(f"an array is on GPU {holder}, but the current device is GPU {self.number}")
            array.holder = self
        if not array.is_cupys:
            self._follow(array)
        elif array.owner is None and not array.start:
            array.start = Pointer(_Borrowed(array.address))
        return Pointer(_Borrowed(array.address, array, given))

    def _follow(self, array: DeviceArray) -> None:
        """Have our stream come after the work that another library has queued."""
        if array.stream is not None:
            if array.stream != (self._stream().ptr or _DEFAULT_STREAM):
                self._runtime.streamSynchronize(array.stream)
        elif hasattr(array.owner, "__dlpack__"):
            # PyTorch names no stream even when it is on one of its own, but DLPack has it signal ours.
            self._cupy.from_dlpack(array.owner)
        else:
            self._runtime.deviceSynchronize()

    def keeps_order(self, array: DeviceArray) -> bool:
        return array.is_cupys

    def array_on(
        self, memory: Any, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        return self._cupy.ndarray(shape, dtype, memory, strides)

    def array_at(self, pointer: Pointer, like: Any) -> Any:
        cuda, (before, size) = self._cupy.cuda, reach(like)
        whole = cuda.UnownedMemory(_address(pointer) - before, size, pointer.memory, self.number)
        return self.array_on(cuda.MemoryPointer(whole, before), like.dtype, like.shape, like.strides)

    def zeros(self, placement: Placement) -> Any:
        self.check_process()
        # Given memory, CuPy takes even a dtype that it cannot compute with.
        self._cupy.ndarray((0,), placement.dtype)
        memory = self.allocate(placement.size)
        first = memory + placement.offset(memory.ptr)
        array = self.array_on(first, placement.dtype, placement.shape, placement.strides)
        self._runtime.memsetAsync(memory.ptr, 0, placement.size, self._stream().ptr)
        return array


class CudaBackend(GpuBackend):
    name = "cuda"

    def __init__(self) -> None:
        self._devices: dict[int, CudaDevice] = {}
        self._opening = threading.Lock()
        # CUDA's current device belongs to a thread.
        self._thread = threading.local()

    def open(self) -> CudaDevice:
        cupy = import_cupy()
        try:
            if not hasattr(self._thread, "has_device"):
                self._take_ranks_device(cupy)
                self._thread.has_device = True
            number = cupy.cuda.runtime.getDevice()
            if number not in self._devices:
                with self._opening:
                    self._devices[number] = self._devices.get(number) or CudaDevice(cupy, number)
        except RuntimeError as error:
            raise NoDeviceError(
                f"backend 'cuda' finds no usable GPU ({error}). {CHECK_DRIVER} {WITHOUT_DEVICE}"
            ) from None
        return self._devices[number]

    def _take_ranks_device(self, cupy: Any) -> None:
        """Deal a node's GPUs out to its ranks, unless this thread has already chosen or used one."""
        rank, runtime = local_rank(), cupy.cuda.runtime
        if rank is None or (count := runtime.getDeviceCount()) < 2:
            return
        if not cupy.cuda.driver.ctxGetCurrent():
            runtime.setDevice(next(iter(self._devices), rank % count))
        elif rank % count and not runtime.getDevice():
            log.warn_once(
                "shared GPU",
                f"Rank {rank} of this node stays on GPU 0 of {count}, which it used before Isotach could "
                "choose. To give it its own, call cupy.cuda.Device(n).use() before making any array.",
            )

    def toolchain(self) -> dict[str, str]:
        named = _named_architecture()
        target = named or self.open().architecture
        nvrtc.require_architecture(target)
        # What is compiled ahead may be for another machine's driver.
        if not named:
            nvrtc.require_driver(target)
        return {"compiler": f"NVRTC {nvrtc.version(target)}", "target": target}

    def compile(self, code: Code, fma: bool, toolchain: Mapping[str, str]) -> cache.Contents:
        cubin, usage = nvrtc.compile_source(code.text, toolchain["target"], fma, code.name)
        facts = {"usage": {name: used._asdict() for name, used in usage.items()}}
        return cache.Contents({"kernel.cubin": cubin, "kernel.cu": code.text.encode()}, facts)

    def memory(self, size: int) -> Bytes:
        try:
            return super().memory(size)
        except NoDeviceError:
            if not _named_architecture():
                raise
            # To compile ahead, only the layout matters.
            return np.zeros(size, np.uint8)

    def zeros(self, placement: Placement) -> Any:
        try:
            device = self.open()
        except NoDeviceError:
            return super().zeros(placement)
        kind = os.environ.get("ISOTACH_CUDA_MEMORY", "").strip() or "device"
        if kind not in ("device", "managed"):
            raise ValueError(f"ISOTACH_CUDA_MEMORY must be 'device' or 'managed', not {kind!r}")
        if kind == "device":
            try:
                return device.zeros(placement)
            except (TypeError, ValueError) as error:
                # It has fewer dtypes than NumPy.
                log.warn_once("managed", f"CuPy refuses an array ({error}), which goes in managed memory.")
        return super().zeros(placement).view(Managed)


def _named_architecture() -> str:
    return os.environ.get("ISOTACH_CUDA_ARCH", "").strip()


BACKEND = CudaBackend()
