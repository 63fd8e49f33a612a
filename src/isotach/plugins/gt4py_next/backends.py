"""Isotach's backends and allocators as GT4Py's, and which of them serves one of GT4Py's own."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from gt4py.next import DeviceType
from gt4py.next import custom_layout_allocators as allocators
from gt4py.next.backend import DEFAULT_TRANSFORMS, Backend
from gt4py.next.ffront import decorator, stages
from gt4py.next.otf.options import CompilationOptions
from gt4py.next.otf.recipes import OTFCompileWorkflow
from gt4py.storage.allocators import numpy_array_utils

from isotach.mesh.devices import allocate


@dataclasses.dataclass(frozen=True)
class IsotachBackend(Backend):  # type: ignore[misc]
    """Compiles from the Python source, so it has no use for GT4Py's lowered forms."""

    name: str
    executor: Any
    allocator: Any
    transforms: Any
    # Isotach's own name for it.
    target: str

    def compile(self, program: Any, compile_time_args: Any) -> Callable[..., None]:
        """A callable that takes the definition's arguments, and then an operator's `out`."""
        if isinstance(program, stages.DSLProgramDef):
            entry = decorator.Program(program, self, CompilationOptions())
        elif isinstance(program, stages.DSLFieldOperatorDef):
            entry = decorator.FieldOperator(program, self, CompilationOptions())
        else:
            return _refuse_lowered(program)
        return entry._compiled_programs.executable  # type: ignore[no-any-return]

    def synchronise(self) -> None:
        """Wait for the device. Only calls on CuPy's arrays return before their work is done."""
        if self.target == "cuda":
            import cupy

            cupy.cuda.get_current_stream().synchronize()


def _refuse_lowered(program: Any) -> Callable[..., None]:
    raise TypeError(
        "Isotach compiles programs and operators from their Python source, "
        f"not from GT4Py's {type(program).__name__}"
    )


def _backend(target: str, allocator: Any) -> IsotachBackend:
    return IsotachBackend(f"isotach_{target}", _refuse_lowered, allocator, DEFAULT_TRANSFORMS, target)


def _shared_with_opencl() -> Any:
    """NumPy arrays, in memory that the device shares."""
    empty = functools.partial(allocate, allocator="opencl", device=None)
    arrays = dataclasses.replace(numpy_array_utils, empty=empty)
    layout = allocators.horizontal_first_layout_mapper
    return allocators.BaseFieldBufferAllocator(DeviceType.CPU, arrays, layout, byte_alignment=128)


# GT4Py's layout, in which the horizontal axis is contiguous, gives loops a long axis to vectorise.
cpu = _backend("cpu", allocators.StandardCPUFieldBufferAllocator())
cuda = _backend("cuda", allocators.StandardGPUFieldBufferAllocator())
opencl = _backend("opencl", _shared_with_opencl())
BACKENDS = {backend.target: backend for backend in (cpu, cuda, opencl)}

_replacement: IsotachBackend | None = None


def serving(backend: Any) -> IsotachBackend | None:
    """The backend of ours that does the work of `backend`, if any."""
    if isinstance(backend, IsotachBackend):
        return backend
    # gtfn and DaCe share this recipe, whichever factory made them and whatever they are called.
    return _replacement if isinstance(getattr(backend, "executor", None), OTFCompileWorkflow) else None


def replace_compiled(replacement: IsotachBackend) -> None:
    """Let `replacement` run and allocate for GT4Py's compiled backends, those made already included."""
    global _replacement
    _replacement = replacement
    Backend.allocator = property(_allocator, _set_allocator)


def _allocator(backend: Any) -> Any:
    return vars(serving(backend) or backend)["allocator"]


def _set_allocator(backend: Any, allocator: Any) -> None:
    vars(backend)["allocator"] = allocator
