"""Isotach as a backend of `gt4py.next`. docs/gt4py-next.md is its manual.

| Module | Its job |
|---|---|
| `backends` | the backends and their allocators, and which of them serves one of GT4Py's |
| `pool` | builds and runs one program or operator, under GT4Py's hooks and metrics |
| `calls` | hands GT4Py's programs to that pool |
| `parsing` | puts off GT4Py's own parsing until something needs it |
"""

import gt4py

from isotach.plugins.versions import require

# Before anything is imported from it, as other releases keep things elsewhere.
require("gt4py", gt4py.__version__, ">=1.2.1,<1.3")

from isotach.plugins.gt4py_next import backends, calls, parsing  # noqa: E402
from isotach.plugins.gt4py_next.backends import BACKENDS, cpu, cuda, opencl  # noqa: E402

calls.install()


def take_over(backend: str) -> None:
    """From now on, all of GT4Py's compiled backends mean the one of this name."""
    backends.replace_compiled(BACKENDS[backend])
    parsing.defer()


__all__ = ["BACKENDS", "cpu", "cuda", "opencl", "take_over"]
