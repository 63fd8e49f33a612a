"""The names by which other packages' objects are recognised, whether or not a plug-in is in use.

It imports none of them and nothing of Isotach's, so the layers below may use it.
"""

from __future__ import annotations

from types import FunctionType

# A program calls their functions, and does not look inside.
LIBRARIES = frozenset({"dace", "gt4py"})
GTSCRIPT = "gt4py.cartesian.gtscript"
# NDSL's decorator for a callback, which leaves no trace on the function itself.
CALLBACK_MARK = "dace_inhibitor"
# These members of GT4Py's fields and tables only hand back an attribute.
_FIELD_GETTERS = ("ndarray", "domain", "shape", "codomain", "skip_value")
# For each backend of `gt4py.cartesian`: its axes from the slowest in memory to the fastest, and the number
# of elements to which it pads a row.
LAYOUTS = {
    **dict.fromkeys(("numpy", "debug", "gt:cpu_kfirst", "dace:cpu_kfirst", "dace:gpu_IJK"), ("IJK", 1)),
    **dict.fromkeys(("gt:cpu_ifirst", "dace:cpu_KJI", "dace:gpu"), ("KJI", 1)),
    "gt:gpu": ("KJI", 32),
    "dace:cpu": ("KIJ", 1),
}


def backend_for(name: str) -> str | None:
    """Isotach's backend in place of one of `gt4py.cartesian`."""
    if name.startswith(("gt:cpu_", "dace:cpu")):
        return "cpu"
    if name == "gt:gpu" or name.startswith("dace:gpu"):
        return "cuda"
    return "numpy" if name == "debug" else None


def precision_variable(kind: str) -> str:
    """The environment variable that sets the bits of "int" or "float" literals."""
    return f"GT4PY_LITERAL_{kind.upper()}_PRECISION"


def is_field_getter(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    return module.startswith("gt4py.next.") and function.__name__ in _FIELD_GETTERS


def behind_getter(cls: type, name: str) -> str:
    """The attribute that a member of GT4Py's fields hands back, which is quicker to read; else the name."""
    getter = getattr(getattr(cls, name, None), "fget", None)
    reads = getter.__code__.co_names if isinstance(getter, FunctionType) and is_field_getter(getter) else ()
    return reads[0] if reads == (f"_{name}",) else name


def is_quantity(cls: type) -> bool:
    return any(base.__name__ == "Quantity" and base.__module__.startswith("ndsl.") for base in cls.__mro__)


def is_dimension(cls: type) -> bool:
    return cls.__name__ == "Dimension" and cls.__module__.startswith("gt4py.")


def is_mesh_operator(cls: type) -> bool:
    return cls.__module__.startswith("gt4py.next.") and hasattr(cls, "definition")
