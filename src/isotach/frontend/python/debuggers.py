"""Whether a debugger follows this thread. Its breakpoints and steps exist only in Python's own code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial

_monitoring = getattr(sys, "monitoring", None)
# From Python 3.12 on: what gives the name of the debugger that has registered, or None.
monitor: Callable[[], object] | None = _monitoring and partial(_monitoring.get_tool, _monitoring.DEBUGGER_ID)


def is_debugger() -> bool:
    """Coverage tools and profilers trace too, and must see the compiled code."""
    if monitor and monitor():
        return True
    tracer = sys.gettrace()
    owner = getattr(tracer, "__self__", tracer)
    modules = [getattr(owner, "__module__", None), *(cls.__module__ for cls in type(owner).__mro__)]
    # pdb, ipdb and pudb derive from bdb; debugpy and PyCharm use pydevd.
    return any(module == "bdb" or "pydevd" in str(module) for module in modules)
