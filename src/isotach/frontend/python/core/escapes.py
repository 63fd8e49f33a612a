"""The ways in which tracing leaves a construct early."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from isotach.errors import InternalError
from isotach.frontend.array import Unsupported

if TYPE_CHECKING:
    from isotach.frontend.python.core.state import Loop
    from isotach.frontend.python.core.values import Either


class Fails(Unsupported):
    """Python would raise here. The operation becomes a callback, which raises at the right moment."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(f"it raises {type(error).__name__}: {error}")
        self.error = error


class Raises(Fails):
    """As `Fails`, and guards make the exception certain, so an `except` clause may rely on it."""


class NeedsCaller(Unsupported):
    """A hook that looks at its caller's frame must run in Python, so its caller's statement must too."""

    def __init__(self, reason: str, depth: int) -> None:
        super().__init__(reason)
        # How many calls are being traced at that statement.
        self.depth = depth


class Unknown(Unsupported):
    """An operand comes from Python at run time, so not even its type is known."""

    def __init__(self) -> None:
        super().__init__("it uses a value whose type is known only at run time")


class Ambiguous(Unsupported):
    """The type of this number is needed, and depends on the data."""

    def __init__(self, number: Either) -> None:
        super().__init__("the type of this number depends on the data")
        self.number = number


class Deferred(Unknown):
    def __init__(self) -> None:
        Unsupported.__init__(self, "from here on the block is compiled once a callback's result is known")


class Marked(Unsupported):
    """The user asks for this call to stay in Python."""

    def __init__(self) -> None:
        super().__init__("it is marked as a callback")


class Signal(BaseException):
    """Meant for one enclosing construct. It passes through every fallback on its way there."""


class Ended(Signal):
    """Control does not go on from here: the program has jumped, returned or raised."""


class Retrace(Signal):
    """A loop's plan has changed, and it must be traced again."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop


class Defer(Signal):
    """From the enclosing statement at this depth, compile the rest of its block when it is reached."""

    def __init__(self, depth: int) -> None:
        self.depth = depth


@contextmanager
def checked_after(check: Callable[[], None]) -> Iterator[None]:
    """Run `check` however the block ends, but for a loop's request to start again, which it must not mask."""
    try:
        yield
    except Retrace:
        raise
    except (Exception, Signal):
        check()
        raise
    check()


def as_reason(error: Exception) -> Unsupported:
    """Why something stays in Python. A fault of the tracer's own is no reason, and is raised."""
    if isinstance(error, InternalError):
        raise error
    if isinstance(error, AssertionError | NameError | NotImplementedError):
        raise InternalError(f"tracing failed: {error!r}") from error
    return error if isinstance(error, Unsupported) else Fails(error)
