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

from isotach.backends.gpu.device import NoDeviceError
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


def _candidates() -> Iterator[str]:
    """NVIDIA's wheels, then a toolkit, then wherever the loader looks."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels.submodule_search_locations if wheels else None) or ()
    folders = [os.path.join(glob.escape(root), "*", "lib") for root in roots]
    toolkits = filter(None, map(os.environ.get, ("CUDA_PATH", "CUDA_HOME")))
    folders += [os.path.join(glob.escape(toolkit), "lib64") for toolkit in toolkits]
    for folder in folders:
        yield from sorted(glob.glob(os.path.join(folder, "libnvrtc.so.*")))
    yield from ("libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so", "/usr/local/cuda/lib64/libnvrtc.so")


@functools.cache
def _library() -> ctypes.CDLL:
    for path in _candidates():
        with suppress(OSError):
            # NVRTC asks for this by name alone, which finds it only if it is already loaded.
            if folder := os.path.dirname(path):
                for builtins in glob.glob(os.path.join(glob.escape(folder), "libnvrtc-builtins.so.*")):
                    ctypes.CDLL(builtins)
            library = ctypes.CDLL(path)
            library.nvrtcGetErrorString.restype = ctypes.c_char_p
            return library
    raise NoDeviceError("backend 'cuda' needs NVRTC. Install it with `pip install 'isotach[cuda]'`.")


def _check(result: int) -> None:
    if result:
        raise BuildError(f"NVRTC failed: {_library().nvrtcGetErrorString(result).decode()}")


@functools.cache
def version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _check(_library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)))
    return f"{major.value}.{minor.value}"


@functools.cache
def architectures() -> tuple[str, ...]:
    """Those that it can compile for, such as `sm_80`."""
    count = ctypes.c_int()
    _check(_library().nvrtcGetNumSupportedArchs(ctypes.byref(count)))
    numbers = (ctypes.c_int * count.value)()
    _check(_library().nvrtcGetSupportedArchs(numbers))
    return tuple(f"sm_{number}" for number in numbers)


def _output(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    _check(getattr(_library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size)))
    data = ctypes.create_string_buffer(size.value)
    _check(getattr(_library(), f"nvrtcGet{what}")(program, data))
    return data.raw


def compile_source(source: str, architecture: str, fma: bool = False, name: str = "kernel") -> Compiled:
    """`name` is only for messages."""
    library, program = _library(), ctypes.c_void_p()
    options = [*_OPTIONS, _QUIET, f"--gpu-architecture={architecture}", f"--fmad={str(fma).lower()}"]
    _check(library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None))
    try:
        texts = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        result = library.nvrtcCompileProgram(program, len(options), texts)
        messages = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if result:
            reason = messages or library.nvrtcGetErrorString(result).decode()
            raise BuildError(f"NVRTC failed on the kernel {name!r} for {architecture}:\n{reason}")
        usage = {
            function: Usage(int(registers), int(stack), int(spilled))
            for function, stack, spilled, registers in _USAGE.findall(messages)
        }
        return Compiled(_output(program, "CUBIN"), usage)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
