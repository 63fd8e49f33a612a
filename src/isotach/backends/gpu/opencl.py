"""The `opencl` back end, through PyOpenCL."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from isotach import cache, log
from isotach.backends.base import Code
from isotach.backends.gpu.backend import GpuBackend
from isotach.backends.gpu.device import Bytes, Device, DeviceArray, Grid, NoDeviceError, Pointer, Unified
from isotach.backends.gpu.ranks import local_rank
from isotach.errors import BuildError

INSTALL_DRIVER = "Install your GPU's OpenCL driver, or PoCL (Debian: pocl-opencl-icd) to run on the CPU."
_ALIGNMENT = 128


def _import_pyopencl() -> Any:
    try:
        import pyopencl
        import pyopencl.array
        import pyopencl.tools
    except ImportError as error:
        raise NoDeviceError(
            f"backend 'opencl' needs PyOpenCL ({error}). Install it with `pip install 'isotach[opencl]'`."
        ) from None
    return pyopencl


def _choose(cl: Any) -> Any:
    """Of the devices that ISOTACH_OPENCL_DEVICE names, this rank's GPU, or else the first of any kind."""
    devices = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    if not devices:
        raise NoDeviceError(f"backend 'opencl' finds no device. {INSTALL_DRIVER}")
    wanted = os.environ.get("ISOTACH_OPENCL_DEVICE", "").strip()
    names = [f"{device.name.strip()} ({device.platform.name.strip()})" for device in devices]
    listed = ", ".join(f"{number}: {name}" for number, name in enumerate(names))
    named = [
        device
        for number, (device, name) in enumerate(zip(devices, names, strict=True))
        if (int(wanted) == number if wanted.isdecimal() else wanted.lower() in name.lower())
    ]
    if not named:
        raise NoDeviceError(f"ISOTACH_OPENCL_DEVICE={wanted!r} names none of the OpenCL devices ({listed})")
    usable = [device for device in named if device.double_fp_config]
    if not usable:
        raise NoDeviceError(
            f"backend 'opencl' needs a device with float64, but finds {listed}. {INSTALL_DRIVER}"
        )
    gpus = [device for device in usable if device.type & cl.device_type.GPU]
    # Another platform may list the same GPUs again.
    alike = [device for device in gpus if device.platform == gpus[0].platform] or usable[:1]
    return alike[(local_rank() or 0) % len(alike)]


class OpenclDevice(Device):
    def __init__(self) -> None:
        super().__init__()
        self._cl = cl = _import_pyopencl()
        self._device = device = _choose(cl)
        self.name, self.multiprocessors = device.name.strip(), device.max_compute_units
        self.queue = cl.CommandQueue(cl.Context([device]))
        self._pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))
        # A kernel object holds its arguments between setting them and the launch.
        self._launching = threading.Lock()
        self.toolchain = {
            "compiler": f"{device.platform.version.strip()}, driver {device.driver_version.strip()}",
            "target": self.name,
        }
        # Where the device has memory of its own, such arrays would be read over the bus by every kernel.
        self.has_unified_memory = False
        with suppress(cl.Error, AttributeError), warnings.catch_warnings(action="ignore"):
            is_fine = device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER
            self.has_unified_memory = bool(is_fine and device.host_unified_memory)
        self._rounds_float32 = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        if not (self._rounds_float32 and device.single_fp_config & cl.device_fp_config.DENORM):
            log.warn_once(
                "opencl float32", f"On {self.name}, float32 results may differ from the CPU's bits."
            )
        log.info(f"backend 'opencl' runs on {self.name}")

    def compile(self, code: Code, fma: bool) -> bytes:
        self.check_process()
        cl, options = self._cl, ["-w", *["-DCONTRACT"] * fma]
        options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(self._rounds_float32)
        try:
            with self._quietly():
                program = cl.Program(self.queue.context, code.text).build(options, cache_dir=False)
        except cl.Error as error:
            raise BuildError(f"The OpenCL compiler failed on the kernel {code.name!r}:\n{error}") from None
        return bytes(program.get_info(cl.program_info.BINARIES)[0])

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Some drivers log even a build that has gone well, and PyOpenCL makes that a warning."""
        with self._launching, warnings.catch_warnings(action="ignore", category=self._cl.CompilerWarning):
            yield

    def load(self, entry: cache.Entry, names: Sequence[str]) -> Mapping[str, Any]:
        self.check_process()
        cl = self._cl
        with self._quietly():
            program = cl.Program(self.queue.context, [self._device], [entry.files["kernel.bin"]]).build()
        return {name: cl.Kernel(program, name) for name in names}

    @contextmanager
    def _allocating(self, size: int) -> Iterator[None]:
        lack = MemoryError(f"{self.name} has no room for {size} more bytes")
        if size > self._device.max_mem_alloc_size:
            raise lack
        try:
            yield
        except self._cl.Error as error:
            raise lack from error

    def allocate(self, size: int) -> Any:
        with self._allocating(size):
            return self._pool.allocate(max(size, 1))

    def release(self) -> None:
        if os.getpid() == self._process:
            self._pool.free_held()

    def allocate_unified(self, size: int) -> Unified:
        cl = self._cl
        flags = cl.svm_mem_flags.READ_WRITE | cl.svm_mem_flags.SVM_FINE_GRAIN_BUFFER
        with self._allocating(size):
            # With a queue, it is freed only after the work that is queued.
            memory = cl.SVMAllocation(self.queue.context, size, _ALIGNMENT, flags, self.queue)
        return Unified(memory, memory.svm_ptr, size)

    def upload(self, pointer: Pointer, data: Bytes) -> None:
        self._cl.enqueue_copy(self.queue, pointer.memory, data, dst_offset=pointer.offset)

    def download(self, pointer: Pointer, data: Bytes) -> None:
        self._cl.enqueue_copy(self.queue, data, pointer.memory, src_offset=pointer.offset)

    def launch(self, function: Any, grid: Grid, memories: Sequence[Any], words: bytes | None) -> None:
        blocks, threads = grid
        with self._launching:
            for position, memory in enumerate(memories):
                function.set_arg(position, memory)
            if words is not None:
                function.set_arg(len(memories), words)
            size = (blocks[0] * threads, *blocks[1:])
            self._cl.enqueue_nd_range_kernel(self.queue, function, size, (threads, 1, 1))

    def synchronize(self) -> None:
        self.queue.finish()

    def adopt(self, array: DeviceArray, given: Any) -> Pointer:
        given = array.owner
        if given.context != self.queue.context or hasattr(given.base_data, "svm_ptr"):
            raise ValueError(
                "a PyOpenCL array must be in a buffer of Isotach's context: make it with the queue "
                "it.storage.opencl_queue()"
            )
        given.finish()
        if given.queue is not None and given.queue != self.queue:
            given.queue.finish()
        return Pointer(given.base_data, given.offset)

    def keeps_order(self, array: DeviceArray) -> bool:
        return bool(array.owner.queue == self.queue)

    def array_on(
        self, memory: Any, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        return self._cl.array.Array(self.queue, shape, dtype, strides=strides, data=memory)

    def array_at(self, pointer: Pointer, like: Any) -> Any:
        if hasattr(pointer.memory, "svm_ptr"):
            return None
        place = {"strides": like.strides, "data": pointer.memory, "offset": pointer.offset}
        return self._cl.array.Array(self.queue, like.shape, like.dtype, **place)


class OpenclBackend(GpuBackend):
    name = "opencl"

    def __init__(self) -> None:
        self._device: OpenclDevice | None = None
        self._opening = threading.Lock()

    def open(self) -> OpenclDevice:
        with self._opening:
            self._device = self._device or OpenclDevice()
            return self._device

    def release(self) -> None:
        if self._device:
            self._device.release()

    def toolchain(self) -> dict[str, str]:
        return self.open().toolchain

    def compile(self, code: Code, fma: bool, toolchain: Mapping[str, str]) -> cache.Contents:
        return cache.Contents({"kernel.bin": self.open().compile(code, fma), "kernel.cl": code.text.encode()})


BACKEND = OpenclBackend()
