"""A stand-in for the part of CuPy that the `cuda` back end uses, which runs CUDA source on the host.

It tests our side of the interface, and proves nothing about a real driver. Queued work runs only when
something waits for its stream, so a missing wait gives a wrong result.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from isotach import backends, cache
from isotach.backends.gpu import transfers

HEADER = Path(__file__).with_suffix(".h")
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
    def __init__(self, ptr):
        self.ptr, self.work = ptr, []

    def synchronize(self):
        while self.work:
            self.work.pop(0)()


class MemoryPointer:
    def __init__(self, block):
        self.block, self.ptr = block, block.ctypes.data

    def __add__(self, offset):
        return MemoryPointer(self.block[offset:])


class Cupy:
    def __init__(self):
        self.streams = {0: Stream(0), 7: Stream(7)}
        self.current = self.streams[0]
        self._blocks = []
        self.device_count, self.device, self.has_context = 1, 0, False
        runtime = SimpleNamespace(
            getDevice=lambda: self.device,
            getDeviceCount=lambda: self.device_count,
            setDevice=self._use,
            deviceSynchronize=lambda: [stream.synchronize() for stream in self.streams.values()],
            memsetAsync=self._fill,
            getDeviceProperties=lambda number: {"name": b"Imitation", "major": 8, "minor": 0},
            memcpyDefault=4,
            memcpyAsync=self._copy,
            pointerGetAttributes=lambda address: SimpleNamespace(device=self.device),
            streamSynchronize=lambda ptr: self.streams[0 if ptr == 1 else ptr].synchronize(),
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            driver=SimpleNamespace(ctxGetCurrent=lambda: int(self.has_context)),
            alloc=self._allocate,
            malloc_managed=self._allocate,
            MemoryPool=lambda allocate: SimpleNamespace(malloc=allocate),
            get_current_stream=lambda: self.current,
        )
        self.ndarray = type("ndarray", (Array,), {"library": self})

    def _allocate(self, size):
        self._blocks.append(block := np.full(size, 0x7B, np.uint8))
        self.has_context = True
        return MemoryPointer(block)

    def _use(self, device):
        assert 0 <= device < self.device_count
        self.device, self.has_context = device, True

    def _fill(self, target, value, size, stream):
        self.streams[stream].work.append(lambda: ctypes.memset(target, value, size))

    def _copy(self, target, source, size, kind, stream):
        self.streams[stream].work.append(lambda: ctypes.memmove(target, source, size))

    def asarray(self, values):
        array = self.ndarray(values.shape, values.dtype, self._allocate(values.nbytes + 1), None)
        array.contents[...] = values
        return array

    def from_dlpack(self, producer):
        return producer.__dlpack__(stream=self.current.ptr or 1)

    def RawModule(self, path):
        """`compile` has put a shared object where the machine code would be."""
        library = ctypes.CDLL(path)
        return SimpleNamespace(get_function=lambda name: self._function(library, name))

    def _function(self, library, name):
        run, waits = library[f"run_{name}"], ctypes.c_bool.in_dll(library, f"waits_{name}")
        run.restype = ctypes.c_bool

        def launch(grid, block, arguments):
            assert all(0 < n <= most for n, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
            assert all(argument.size == 1 for argument in arguments)
            values = [np.array(argument) for argument in arguments]
            assert sum(value.nbytes for value in values) <= 4096

            def work():
                pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
                assert run(pointers, (ctypes.c_uint * 3)(*grid), block[0], waits), "a barrier is divergent"

            self.current.work.append(work)

        return launch


class Array:
    """It refuses what CuPy's array refuses."""

    flags = SimpleNamespace(c_contiguous=False, f_contiguous=False, owndata=False)

    def __init__(self, shape, dtype, memptr, strides):
        self.contents = np.ndarray(shape, dtype, memptr.block, 0, strides)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "strides", "nbytes", "itemsize"):
            return getattr(self.contents, name)
        raise AttributeError(name)

    def _view(self, contents):
        view = object.__new__(type(self))
        view.contents = contents
        return view

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        assert not any(isinstance(part, np.ndarray | list) for part in index), "only views are imitated"
        return self._view(self.contents[index if ... in index else (*index, ...)])

    def __setitem__(self, index, value):
        if isinstance(value, np.ndarray) and value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        source = value.contents if isinstance(value, Array) else value
        self.library.current.work.append(lambda: self.contents.__setitem__(index, source))

    def transpose(self, *axes):
        return self._view(self.contents.transpose(*axes))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    @property
    def __cuda_array_interface__(self):
        return self.contents.__array_interface__ | {"stream": self.library.current.ptr or 1}

    def get(self):
        return transfers.to_host(self)


def compile_for_host(source, folder):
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
