"""From CUDA source to machine code with NVRTC, which needs no toolkit, driver or device."""

from __future__ import annotations

import ctypes
import functools
import glob
import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from isotach.backends.gpu.device import INSTALL_CUDA, NoDeviceError
from isotach.errors import BuildError

# Division and square roots are correctly rounded, and small numbers are kept.
_OPTIONS = ("--std=c++17", "--prec-div=true", "--prec-sqrt=true", "--ftz=false", "--ptxas-options=-v")
# Variables that are set but not used are common in generated code.
_QUIET = "--diag-suppress=177,550"
_USAGE = re.compile(
    r"Function properties for (isotach_\d+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class Usage(NamedTuple):
    """What each thread of a function takes, as the assembler reports it."""

    registers: int
    stack_bytes: int
    spilled_bytes: int


class Compiled(NamedTuple):
    cubin: bytes
    usage: dict[str, Usage]


class _Library(NamedTuple):
    calls: ctypes.CDLL
    version: tuple[int, int]
    architectures: tuple[str, ...]

    def check(self, result: int) -> None:
        if result:
            raise BuildError(f"NVRTC failed: {self.calls.nvrtcGetErrorString(result).decode()}")

    def output(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self.check(getattr(self.calls, f"nvrtcGet{what}Size")(program, ctypes.byref(size)))
        data = ctypes.create_string_buffer(size.value)
        self.check(getattr(self.calls, f"nvrtcGet{what}")(program, data))
        return data.raw


def _candidates() -> Iterator[str]:
    """NVIDIA's wheels, then a toolkit, then wherever the loader looks.

    Of each the older comes first, since more drivers run its code.
    """
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels.submodule_search_locations if wheels else None) or ()
    toolkits = filter(None, map(os.environ.get, ("CUDA_PATH", "CUDA_HOME")))
    for folders in (
        [os.path.join(glob.escape(root), "*", "lib") for root in roots],
        [os.path.join(glob.escape(toolkit), "lib64") for toolkit in toolkits],
    ):
        paths = [path for folder in folders for path in glob.glob(os.path.join(folder, "libnvrtc.so.*"))]
        yield from sorted(paths, key=lambda path: (os.path.basename(path), path))
    yield from ("libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so", "/usr/local/cuda/lib64/libnvrtc.so")


def _load(path: str) -> _Library:
    # NVRTC asks for this by name alone, which finds it only if it is already loaded.
    if folder := os.path.dirname(path):
        for builtins in glob.glob(os.path.join(glob.escape(folder), "libnvrtc-builtins.so.*")):
            ctypes.CDLL(builtins)
    calls = ctypes.CDLL(path)
    calls.nvrtcGetErrorString.restype = ctypes.c_char_p
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    calls.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    calls.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    calls.nvrtcGetSupportedArchs(numbers)
    return _Library(calls, (major.value, minor.value), tuple(f"sm_{number}" for number in numbers))


@functools.cache
def _libraries() -> tuple[_Library, ...]:
    found = []
    for path in _candidates():
        # Before CUDA 11.2 it lacks some of the functions.
        with suppress(OSError, AttributeError):
            found.append(_load(path))
    if not found:
        raise NoDeviceError(f"backend 'cuda' needs NVRTC. {INSTALL_CUDA}")
    return tuple(found)


@functools.cache
def _driver() -> int | None:
    """The newest major version of CUDA whose machine code this machine's driver runs, if it has one."""
    number = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000 or None


def _is_too_new(library: _Library) -> bool:
    driver = _driver()
    return driver is not None and library.version[0] > driver


def _library(architecture: str) -> _Library:
    """The first that suits the device, and if possible the driver."""
    return min(_libraries(), key=lambda own: (architecture not in own.architectures, _is_too_new(own)))


def version(architecture: str = "") -> str:
    """That of the NVRTC which compiles for this architecture."""
    return "{}.{}".format(*_library(architecture).version)


def architectures() -> tuple[str, ...]:
    """Those that some NVRTC here can compile for, such as `sm_80`, the oldest first."""
    return tuple(sorted({name for library in _libraries() for name in library.architectures}, key=_number))


def _number(architecture: str) -> int:
    digits = re.fullmatch(r"sm_(\d{2,})", architecture)
    return int(digits[1]) if digits else 0


def require_architecture(architecture: str) -> None:
    known, number = architectures(), _number(architecture)
    if architecture in known:
        return
    remedy = "Set ISOTACH_CUDA_ARCH to one of those."
    if number > _number(known[-1]):
        remedy = "Install a newer NVRTC, as with `pip install --upgrade 'isotach[nvrtc13]'`."
    elif 0 < number < _number(known[0]):
        remedy = "Install an older NVRTC: CUDA 12's, from `pip install 'isotach[nvrtc]'`, goes back to sm_50."
    raise NoDeviceError(
        f"NVRTC {version()} cannot compile for {architecture!r}, only for {', '.join(known)}. {remedy}"
    )


def require_driver(architecture: str) -> None:
    if _is_too_new(_library(architecture)):
        raise NoDeviceError(
            f"the driver is for CUDA {_driver()}, and cannot run the code of NVRTC {version(architecture)}. "
            "Update the driver, or install CUDA 12's NVRTC with `pip install 'isotach[nvrtc]'`."
        )


def compile_source(source: str, architecture: str, fma: bool = False, name: str = "kernel") -> Compiled:
    """`name` is only for messages."""
    library, program = _library(architecture), ctypes.c_void_p()
    calls = library.calls
    options = [*_OPTIONS, _QUIET, f"--gpu-architecture={architecture}", f"--fmad={str(fma).lower()}"]
    library.check(
        calls.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    )
    try:
        texts = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        result = calls.nvrtcCompileProgram(program, len(options), texts)
        messages = library.output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if result:
            reason = messages or calls.nvrtcGetErrorString(result).decode()
            raise BuildError(f"NVRTC failed on the kernel {name!r} for {architecture}:\n{reason}")
        usage = {
            function: Usage(int(registers), int(stack), int(spilled))
            for function, stack, spilled, registers in _USAGE.findall(messages)
        }
        return Compiled(library.output(program, "CUBIN"), usage)
    finally:
        calls.nvrtcDestroyProgram(ctypes.byref(program))
