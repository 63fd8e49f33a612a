"""What a program traces in place of the wrapper around each of Veros's kernels.

The wrapper also keeps timers and a stack of names for Veros's log, which a compiled kernel is not part of,
as under JAX.
"""

from __future__ import annotations

import functools
from importlib import metadata
from typing import Any


def is_kernel(cls: type) -> bool:
    """Whether it is that wrapper, of a release in which it does no more than is done here."""
    return (cls.__module__, cls.__name__) == ("veros.routines", "VerosKernel") and _is_known_release()


@functools.cache
def _is_known_release() -> bool:
    return any(found.version.startswith("1.7.") for found in metadata.distributions(name="veros"))


def call_kernel(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    from veros.state import VerosState

    states = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, VerosState)]
    # Within another kernel there is nothing to unlock, and so no call into Python between kernels.
    if not states or not states[0].variables.__locked__:
        return kernel.function(*args, **kwargs)
    with states[0].variables.unlock():
        result = kernel.function(*args, **kwargs)
    return result
