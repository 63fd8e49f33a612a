"""Whether the caller has asked NumPy to act on floating-point errors, which kernels do not detect."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core import umath

# These raise, or run the caller's code. The others at most print.
_ACTING = frozenset(("raise", "call", "log"))
_MESSAGES = [
    f"{what} encountered in " for what in ("divide by zero", "invalid value", "overflow", "underflow")
]
# NumPy makes a new object for each change of its settings. Reading it is thirty times quicker than `geterr`.
_settings = getattr(getattr(umath, "_extobj_contextvar", None), "get", object)
# The settings and the filters of warnings that were last found to ask for nothing.
_harmless: tuple[object, Sequence[Any]] = (object(), [])


def are_trapped() -> bool:
    global _harmless
    settings = _settings()
    if settings is _harmless[0] and warnings.filters == _harmless[1]:
        return False
    modes = np.geterr().values()
    if not _ACTING.isdisjoint(modes) or ("warn" in modes and _warnings_raise()):
        return True
    _harmless = settings, list(warnings.filters)
    return False


def _warnings_raise() -> bool:
    """Whether a filter may turn one of NumPy's floating-point warnings into an exception."""
    for action, message, category, module, line in warnings.filters:
        if not issubclass(RuntimeWarning, category):
            continue
        if action == "error" and (not message or _may_match(str(getattr(message, "pattern", message)))):
            return True
        if not (message or module or line):
            break
    return False


def _may_match(pattern: str) -> bool:
    """Whether a filter for this message may catch one of them, which all end with an operation's name."""
    return "encountered" in pattern or any(re.match(pattern, start, re.IGNORECASE) for start in _MESSAGES)
