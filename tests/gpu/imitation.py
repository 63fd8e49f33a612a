"""A stand-in for the part of CuPy that the `cuda` back end uses, which runs CUDA source on the host.

It tests our side of the interface, and proves nothing about a real driver. Queued work runs only when
something waits for its stream, so a missing wait gives a wrong result. Memory that is freed is spoilt, as
another thread might do, and a capture refuses all that CUDA forbids in any of its modes.
"""

import ctypes
import math
import re
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from isotach import backends, cache

HEADER = Path(__file__).with_suffix(".h")
TRANSFORMS = [name + suffix for name in ("fft", "ifft", "rfft", "irfft") for suffix in ("", "2", "n")]
COMPILE = [
    "c++",
    "-O1",
    "-w",
    "-ffp-contract=off",
    "-shared",
    "-fPIC",
    "-include",
    str(HEADER),
    "-x",
    "c++",
    "-",
]


class Stream:
    def __init__(self, library, ptr=None, non_blocking=False):
        self.library, self.non_blocking = library, non_blocking
        self.ptr = max(library.streams) + 1 if ptr is None else ptr
        self.work, self.captured = [], None
        library.streams[self.ptr] = self

    def __enter__(self):
        self.outer, self.library.current = self.library.current, self
        return self

    def __exit__(self, *exception):
        self.library.current = self.outer

    def queue(self, work):
        if not self.ptr:
            others = self.library.streams.values()
            assert all(other.non_blocking or not other.is_capturing() for other in others), "implicit capture"
        (self.captured if self.is_capturing() else self.work).append(work)

    def synchronize(self):
        assert not self.is_capturing(), "a wait during a capture"
        self.library.counts["waits"] += 1
        while self.work:
            self.work.pop(0)()

    def begin_capture(self, mode=None):
        assert self.ptr > 1 and not self.is_capturing()
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.library, self.captured), None
        self.library.counts["captures"] += 1
        return graph

    def is_capturing(self):
        return self.captured is not None


class Graph:
    def __init__(self, library, work):
        self.library, self.work, self.thread = library, work, threading.get_ident()

    def launch(self, stream=None):
        stream = stream or self.library.current
        assert not stream.is_capturing() and threading.get_ident() == self.thread
        self.library.counts["graphs"] += 1
        stream.work += self.work


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.bytes, self.owner = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(ptr)), owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.offset, self.ptr = mem, offset, mem.bytes.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.offset + offset)


class Cupy:
    def __init__(self):
        # What has been asked of the driver.
        self.counts, self.streams, self.grids = Counter(), {}, []
        self.current, _ = Stream(self, 0), Stream(self, 7)
        self._blocks, self._free = [], defaultdict(list)
        self.device_count, self.device, self.has_context = 1, 0, False
        runtime = SimpleNamespace(
            getDevice=lambda: self.device,
            getDeviceCount=lambda: self.device_count,
            setDevice=self._use,
            deviceSynchronize=lambda: [stream.synchronize() for stream in self.streams.values()],
            memsetAsync=self._fill,
            getDeviceProperties=lambda number: {
                "name": b"Imitation",
                "major": 8,
                "minor": 0,
                "multiProcessorCount": 132,
            },
            memcpyDefault=4,
            memcpyAsync=self._copy,
            pointerGetAttributes=lambda address: SimpleNamespace(device=self.device),
            streamSynchronize=lambda ptr: self.streams[0 if ptr == 1 else ptr].synchronize(),
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            driver=SimpleNamespace(ctxGetCurrent=lambda: int(self.has_context)),
            alloc=self._from_pool,
            Stream=lambda non_blocking=False: Stream(self, non_blocking=non_blocking),
            MemoryPointer=MemoryPointer,
            UnownedMemory=UnownedMemory,
            malloc_managed=self._allocate,
            MemoryPool=lambda allocate: SimpleNamespace(malloc=allocate),
            get_current_stream=lambda: self.current,
        )
        self.ndarray = type("ndarray", (Array,), {"library": self, "__slots__": ()})
        self.matmul, self.tensordot = self._routine(np.matmul), self._routine(np.tensordot)
        self.fft = SimpleNamespace(**{name: self._routine(getattr(np.fft, name)) for name in TRANSFORMS})

    def _routine(self, routine):
        def run(*args):
            assert not any(isinstance(arg, np.ndarray) for arg in args), "a NumPy array is refused"
            args = [arg.contents if isinstance(arg, Array) else arg for arg in args]
            sample = routine(*(np.zeros_like(arg) if isinstance(arg, np.ndarray) else arg for arg in args))
            result = self.asarray(np.full_like(sample, np.nan))

            def work():
                if routine is np.fft.irfft:
                    terms, length = np.moveaxis(args[0].imag, args[2], 0), args[1]
                    assert not terms[0].any() and (length % 2 or not terms[length // 2 :][:1].any())
                target[...] = routine(*args)

            target = result.contents
            self.counts[routine.__name__] += 1
            self.current.queue(work)
            return result

        return run

    def _forbid_in_capture(self):
        assert not any(stream.is_capturing() for stream in self.streams.values()), "not during a capture"

    def _allocate(self, size):
        self._forbid_in_capture()
        self._blocks.append(block := np.full(size, 0x7B, np.uint8))
        self.has_context = True
        return MemoryPointer(UnownedMemory(block.ctypes.data, size, block), 0)

    def _from_pool(self, size, is_new=False):
        self._forbid_in_capture()
        stream, free = self.current, self._free[self.current.ptr, size]
        free.sort(reverse=True)
        address = free.pop() if free and not is_new else self._allocate(size).ptr
        memory = UnownedMemory(address, size, None)

        def release():
            stream.work.append(lambda: ctypes.memset(address, 0x7B, size))
            free.append(address)

        weakref.finalize(memory, release).atexit = False
        return MemoryPointer(memory, 0)

    def _use(self, device):
        assert 0 <= device < self.device_count
        self.device, self.has_context = device, True

    def _fill(self, target, value, size, stream):
        self.streams[stream].queue(lambda: ctypes.memset(target, value, size))

    def _copy(self, target, source, size, kind, stream):
        self._forbid_in_capture()
        self.streams[stream].queue(lambda: ctypes.memmove(target, source, size))

    def asarray(self, values):
        array = self.ndarray(values.shape, values.dtype, self._from_pool(values.nbytes + 1, True), None)
        array.contents[...] = values
        return array

    def from_dlpack(self, producer):
        return producer.__dlpack__(stream=self.current.ptr or 1)

    def RawModule(self, path):
        """`compile` has put a shared object where the machine code would be."""
        self._forbid_in_capture()
        library = ctypes.CDLL(path)
        return SimpleNamespace(get_function=lambda name: self._function(library, name))

    def _function(self, library, name):
        run, waits = library[f"run_{name}"], ctypes.c_bool.in_dll(library, f"waits_{name}")
        run.restype = ctypes.c_bool

        def launch(grid, block, arguments):
            self.grids.append((math.prod(grid), block[0]))
            assert all(0 < n <= most for n, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
            assert all(type(argument) is int or argument.size == 1 for argument in arguments)
            values = [np.array(argument) for argument in arguments]
            assert sum(value.nbytes for value in values) <= 4096

            def work():
                pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
                assert run(pointers, (ctypes.c_uint * 3)(*grid), block[0], waits), "a barrier is divergent"

            self.counts["kernels"] += not self.current.is_capturing()
            self.current.queue(work)

        return launch


class Array:
    """It refuses what CuPy's array refuses."""

    __slots__ = ("__weakref__", "contents", "data")
    flags = SimpleNamespace(c_contiguous=False, f_contiguous=False, owndata=False)
    shape, dtype, ndim, size, strides, nbytes, itemsize = (
        property(attrgetter(f"contents.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides", "nbytes", "itemsize")
    )

    def __init__(self, shape, dtype, memptr=None, strides=None):
        if memptr is None:
            if np.dtype(dtype).char not in "?bhilqBHILQefdFD":
                raise ValueError(f"Unsupported dtype {dtype}")
            memptr = self.library._allocate(math.prod(shape) * np.dtype(dtype).itemsize + 1)
        self.data, self.contents = memptr, np.ndarray(shape, dtype, memptr.mem.bytes, memptr.offset, strides)

    def _view(self, contents):
        view = object.__new__(type(self))
        view.data, view.contents = self.data, contents
        return view

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        assert not any(isinstance(part, np.ndarray | list) for part in index), "only views are imitated"
        return self._view(self.contents[index if ... in index else (*index, ...)])

    def __setitem__(self, index, value):
        if isinstance(value, np.ndarray) and value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        source = value.contents if isinstance(value, Array) else value
        self.library.current.queue(partial(self.contents.__setitem__, index, source))

    def transpose(self, *axes):
        return self._view(self.contents.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self.contents.swapaxes(axis1, axis2))

    @property
    def imag(self):
        return self._view(self.contents.imag)

    def astype(self, dtype):
        copy = self.library.asarray(np.zeros(self.shape, dtype))
        copy[...] = self
        return copy

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    @property
    def __cuda_array_interface__(self):
        return self.contents.__array_interface__ | {"stream": self.library.current.ptr or 1}

    def get(self):
        self.library.current.synchronize()
        return self.contents.copy()


def compile_for_host(source, folder):
    source = re.sub(r"asm volatile.*", "(void)*(volatile char *)(element)", source)
    for name, body in re.findall(r"(isotach_\d+)\((.*?)#undef", source, re.DOTALL):
        source += f'EXPORT({name})\nextern "C" {{ bool waits_{name} = {int("BARRIER" in body)}; }}\n'
    subprocess.run([*COMPILE, "-o", folder / "imitation.so"], input=source, text=True, check=True)
    return (folder / "imitation.so").read_bytes()


def install(monkeypatch):
    """Have backend "cuda" run on the imitation, which is returned."""

    def compile_code(code, fma, toolchain):
        with tempfile.TemporaryDirectory() as folder:
            return cache.Contents({"kernel.cubin": compile_for_host(code.text, Path(folder))})

    library, backend = Cupy(), backends.load("cuda")
    monkeypatch.setitem(sys.modules, "cupy", library)
    monkeypatch.setattr(backend, "_devices", {})
    monkeypatch.setattr(backend, "_thread", threading.local())
    monkeypatch.setattr(backend, "toolchain", lambda: {"compiler": "imitation", "target": "sm_80"})
    monkeypatch.setattr(backend, "compile", compile_code)
    return library
