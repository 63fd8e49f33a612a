"""CuPy's functions that compile as NumPy's of the same name. CuPy is never imported for this."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

# Left out are those that mean something else in CuPy: `asarray` and its kin copy a host array, `take` and
# `put` wrap their indices, and sorts are stable.
_FUNCTIONS = (
    *("empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like"),
    *("where", "clip", "copy", "roll", "flip", "diff", "concatenate", "stack", "hstack", "vstack"),
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "broadcast_to"),
    *("sum", "prod", "mean", "std", "var", "max", "min", "all", "any", "cumsum", "cumprod"),
    *("dot", "outer", "tensordot"),
)
_NAMES = (*_FUNCTIONS, *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)))


def numpy_twin(function: Any) -> Any:
    """NumPy's function for one of CuPy's, or None."""
    # A function that the user has put in CuPy's place is the user's.
    home = (function if type(function) in (FunctionType, BuiltinFunctionType) else type(function)).__module__
    if str(home).partition(".")[0] != "cupy":
        return None
    members = getattr(sys.modules.get("cupy"), "__dict__", {})
    return next((getattr(np, name) for name in _NAMES if members.get(name) is function), None)
