"""Isotach: a compiler for weather and climate models written in Python."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isotach.errors import CacheMissError, CompileError, IsotachWarning

__version__ = "0.1.0"

# Each name is imported on first use, so that a process pays only for the front end that it needs.
_HOMES = {
    "stencil": "frontend.gtscript",
    "program": "frontend.python",
    "callback": "frontend.python",
    "from_json": "runtime.lowered",
    "Lowered": "runtime.lowered",
    "Quantity": "model",
    "QuantityFactory": "model",
    "Local": "model",
    "State": "model",
    "History": "model.files.history",
    "custom_derivative": "derivatives",
    "jvp": "derivatives",
    "value_and_grad": "derivatives",
    "vjp": "derivatives",
    "cutouts": "tools.cutout",
    "load_cutout": "tools.cutout",
    "export": "tools.export",
    "find_nan": "tools.nans",
    "profile": "tools.profile",
    "tune": "tools.tune",
}
_MODULES = ("distributed", "gtscript", "lazy", "mesh", "storage")

__all__ = [
    "CacheMissError",
    "CompileError",
    "History",
    "IsotachWarning",
    "Local",
    "Lowered",
    "Quantity",
    "QuantityFactory",
    "State",
    "callback",
    "custom_derivative",
    "cutouts",
    "distributed",
    "export",
    "find_nan",
    "from_json",
    "gtscript",
    "jvp",
    "lazy",
    "load_cutout",
    "mesh",
    "profile",
    "program",
    "stencil",
    "storage",
    "tune",
    "value_and_grad",
    "vjp",
]

if TYPE_CHECKING:
    from isotach import distributed, gtscript, lazy, mesh, storage
    from isotach.derivatives import custom_derivative, jvp, value_and_grad, vjp
    from isotach.frontend.gtscript import stencil
    from isotach.frontend.python import callback, program
    from isotach.model import Local, Quantity, QuantityFactory, State
    from isotach.model.files.history import History
    from isotach.runtime.lowered import Lowered, from_json
    from isotach.tools.cutout import cutouts, load_cutout
    from isotach.tools.export import export
    from isotach.tools.nans import find_nan
    from isotach.tools.profile import profile
    from isotach.tools.tune import tune
else:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"isotach.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'isotach' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"isotach.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted(__all__)
