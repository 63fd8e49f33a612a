"""The `cpu` back end as the runtime sees it. The code generator is imported only when there is a miss."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from isotach.backends.base import Backend, Code
from isotach.backends.cpu.affinity import share_cores
from isotach.backends.cpu.build import Built, Unit, build, fetch, is_built, toolchain_parts
from isotach.ir import Program

_ALIGNMENT = 64
_NO_SIGNALS = 0
_Scratch = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_long)
_libraries: dict[str, ctypes.CDLL] = {}


class CpuKernel:
    """The C runtime calls `address`. Tools that step through a plan in Python call the object."""

    def __init__(self, built: Built) -> None:
        share_cores()
        library = _libraries.get(built.key) or _libraries.setdefault(built.key, ctypes.CDLL(built.path))
        self._function = library.isotach_kernel
        self._function.restype = ctypes.c_long
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def __call__(self, buffers: Sequence[Any], scalars: Sequence[Any]) -> int:
        words: list[Any] = []
        for array in buffers:
            words += [array.ctypes.data, *(stride // array.itemsize for stride in array.strides)]
        packed = b"".join(map(_pack, [*words, *scalars, _NO_SIGNALS]))
        arenas = {}

        def scratch(size: int) -> int | None:
            try:
                arena = arenas[threading.get_ident()] = np.empty(size + 2 * _ALIGNMENT, np.uint8)
            except (MemoryError, ValueError):
                return None
            return arena.ctypes.data + -arena.ctypes.data % _ALIGNMENT

        return int(self._function(packed, _Scratch(scratch), None))


def _pack(value: Any) -> bytes:
    if isinstance(value, float | np.floating):
        return struct.pack("d", value)
    return struct.pack("Q", int(value) % (1 << 64))


def _one_thread_after_fork() -> None:
    """GNU OpenMP's threads do not survive a fork, and the child would wait for them for ever."""
    for library in _libraries.values():
        if hasattr(library, "omp_set_num_threads"):
            library.omp_set_num_threads(1)


os.register_at_fork(after_in_child=_one_thread_after_fork)


def _units(codes: Iterable[Code], fma: bool) -> Iterator[Unit]:
    return (Unit(code.kind, code.name, code.text, fma and code.kind == "kernel") for code in codes)


class CpuBackend(Backend):
    name = "cpu"
    native = True

    def generate(
        self, name: str, program: Program, choices: Mapping[str, Any], labels: Mapping[str, str] = {}
    ) -> Code:
        from isotach.codegen.cpu import generate
        from isotach.schedule.choices import Choices

        return Code(name, generate(program, Choices(**choices), labels))

    def key_parts(self) -> dict[str, str]:
        return toolchain_parts()

    def build(self, codes: Iterable[Code], fma: bool) -> Sequence[Built]:
        return build(_units(codes, fma))

    def has(self, codes: Sequence[Code], fma: bool) -> bool:
        return is_built(_units(codes, fma))

    def fetch(self, keys: Sequence[str]) -> Sequence[Built | None]:
        return fetch(keys)

    def load(self, binary: Built) -> CpuKernel:
        return CpuKernel(binary)


BACKEND = CpuBackend()
