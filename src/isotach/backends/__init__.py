"""The back ends by name. Each is imported when it is first chosen."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from isotach.plugins import recognition

if TYPE_CHECKING:
    from isotach.backends.base import Backend

REFERENCE = "numpy"
# The reference runs programs as they are; each of the others has a module whose BACKEND compiles kernels.
_MODULES = {"cpu": "cpu.backend", "cuda": "gpu.cuda", "opencl": "gpu.opencl"}
GPUS = ("cuda", "opencl")
NAMES = ("cpu", REFERENCE, *GPUS)


def canonical(name: str) -> str:
    """Isotach's name for a back end, given that or GT4Py's."""
    if not isinstance(name, str):
        raise TypeError(f"backend must be a name such as 'cpu', not {type(name).__name__}")
    if name in NAMES:
        return name
    if name == "reference":
        return REFERENCE
    if (ours := recognition.backend_for(name)) is not None:
        return ours
    raise ValueError(f"unknown backend {name!r}: choose one of {', '.join(NAMES)}, or one of GT4Py's names")


def load(name: str) -> Backend:
    """The compiling back end with this canonical name."""
    backend: Backend = import_module(f"{__name__}.{_MODULES[name]}").BACKEND
    return backend
