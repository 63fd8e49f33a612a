"""Work on an array that is on a GPU, from Python: it runs there, as a small program."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from isotach.backends.gpu.foreign import describe


def on_device(function: Callable[..., Any], array: Any, *args: Any) -> Any:
    """`function(array, *args)`, on the back end that the array belongs to."""
    return _compiled(function, describe(array).backend)(array, *args)


@cache
def _compiled(function: Callable[..., Any], backend: str) -> Callable[..., Any]:
    from isotach.frontend.python import program

    return program(function, backend=backend, strict=True)
