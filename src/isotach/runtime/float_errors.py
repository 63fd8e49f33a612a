"""Whether the caller has asked NumPy to act on floating-point errors, which kernels do not detect.

Warnings filters do not count. Kernels give no warnings, and a test suite that makes every warning an error
must still test the compiled code.
"""

from __future__ import annotations

import numpy as np
from numpy._core import umath

# These raise, or run the caller's code. The others at most print.
_ACTING = frozenset(("raise", "call", "log"))
# NumPy makes a new object for each change of its settings. Reading it is thirty times quicker than `geterr`.
_settings = getattr(getattr(umath, "_extobj_contextvar", None), "get", object)
# The settings that were last found to ask for nothing.
_harmless = object()


def are_trapped() -> bool:
    global _harmless
    settings = _settings()
    if settings is _harmless:
        return False
    if not _ACTING.isdisjoint(np.geterr().values()):
        return True
    _harmless = settings
    return False
