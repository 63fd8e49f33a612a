"""The base class of everything callable that Isotach makes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isotach.runtime.dispatch import Dispatcher
    from isotach.runtime.lowered import Lowered

# While a tool watches a program: what runs each block that the program compiles on its way.
block_runner: ContextVar[Callable[[Dispatcher, tuple[Any, ...], dict[str, Any]], Any] | None] = ContextVar(
    "block_runner", default=None
)


class Compiled:
    """A stencil, program or operator. Tools reach all of them alike, through `route`."""

    dispatcher: Dispatcher

    def route(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Dispatcher, tuple[Any, ...], dict[str, Any]]:
        """The dispatcher for a call, and the arguments as it takes them."""
        return self.dispatcher, args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        dispatcher, args, kwargs = self.route(args, kwargs)
        return dispatcher.call(args, kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """What this call would run. Nothing is run or compiled."""
        dispatcher, args, kwargs = self.route(args, kwargs)
        return dispatcher.lower(args, kwargs)
