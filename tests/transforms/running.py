"""Runs IR by the reference backend, and as generated C under any schedule and thread count."""

import ctypes
import struct

import numpy as np

from isotach.backends.cpu.build import Unit, build
from isotach.backends.interpreter import Frame, Interpreter
from isotach.codegen.cpu import generate
from isotach.transforms import outline

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.aligned_alloc.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
_libc.free.argtypes = (ctypes.c_void_p,)
_FENCE = 256


class Compiled(Interpreter):
    """Scratch is filled with junk and fenced, so that a ring or a tile that is too small shows."""

    def __init__(self, program, choices, threads):
        super().__init__(program)
        self.choices, self.threads, self.loaded = choices, threads, {}

    def run_kernel(self, kernel, frame):
        if id(kernel) not in self.loaded:
            cut = outline(kernel, self.table)
            (built,) = build([Unit("kernel", kernel.name, generate(cut.program, self.choices))])
            self.loaded[id(kernel)] = cut, ctypes.CDLL(built.path)
        cut, library = self.loaded[id(kernel)]
        if hasattr(library, "omp_set_num_threads"):
            previous = library.omp_get_max_threads()
            library.omp_set_num_threads(self.threads)
        try:
            assert self._call(library, cut, kernel, frame) == 0
        finally:
            if hasattr(library, "omp_set_num_threads"):
                library.omp_set_num_threads(previous)

    def _call(self, library, cut, kernel, frame):
        packed = b""
        for array in (frame.buffers[name] for name in cut.buffers):
            steps = (stride // array.itemsize for stride in array.strides)
            packed += struct.pack(f"{1 + array.ndim}q", array.ctypes.data, *steps)
        for value in self.evaluate(cut.scalars, kernel, frame):
            packed += struct.pack("d" if value.dtype.kind == "f" else "q", value.item())
        arenas = []

        @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_long)
        def scratch(size):
            address = _libc.aligned_alloc(64, size + 2 * _FENCE)
            ctypes.memset(address, 0x7B, size + 2 * _FENCE)
            arenas.append((address, size))
            return address + _FENCE

        library.isotach_kernel.restype = ctypes.c_long
        result = library.isotach_kernel(packed + bytes(8), scratch, None)
        for address, size in arenas:
            fences = ctypes.string_at(address, _FENCE) + ctypes.string_at(address + _FENCE + size, _FENCE)
            _libc.free(address)
            assert set(fences) == {0x7B}
        return result


def outcome(runner, generator, seed):
    arrays, variables = generator.inputs(seed)
    runner.run(Frame(dict(arrays), variables))
    return arrays


def assert_same(found, expected):
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name)
