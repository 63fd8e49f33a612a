"""The `with` and `finally` blocks that running programs are inside, so that an exception can leave them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class _OpenBlocks(threading.local):
    def __init__(self) -> None:
        self.exits: list[Callable[[BaseException], Any]] = []


open_blocks = _OpenBlocks()


def enter_context(manager: Any) -> None:
    open_blocks.exits.append(lambda error: manager.__exit__(type(error), error, error.__traceback__))


def enter_try(finalise: Callable[..., Any], *args: Any) -> None:
    def run(error: BaseException) -> None:
        finalise(*args)

    open_blocks.exits.append(run)


def leave() -> None:
    open_blocks.exits.pop()


def unwind(depth: int, error: BaseException) -> None:
    """Leave all blocks beyond the first `depth`, innermost first."""
    while len(open_blocks.exits) > depth:
        try:
            if open_blocks.exits.pop()(error):
                raise RuntimeError(
                    "a context manager swallowed this exception, but the program cannot go on from there. "
                    "Put the `with` statement outside the program, or in a callback."
                ) from error
        except BaseException as other:
            unwind(depth, other)
            raise
