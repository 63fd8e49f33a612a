"""What a program traces in place of the wrapper around each of Veros's kernels.

The wrapper also keeps timers and a stack of names for Veros's log, which a compiled kernel is not part of,
as under JAX.
"""

from __future__ import annotations

from typing import Any


def call_kernel(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    from veros.state import VerosState

    states = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, VerosState)]
    if not states:
        return kernel.function(*args, **kwargs)
    with states[0].variables.unlock():
        result = kernel.function(*args, **kwargs)
    return result
