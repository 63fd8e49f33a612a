"""Exceptions. One that tracing is sure of becomes a jump to its handler."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any, NoReturn

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.escapes import Ended, Raises, checked_after
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Handler, Trace
from isotach.frontend.python.core.values import Value
from isotach.frontend.python.flow import control, phi_nodes
from isotach.frontend.python.memory import host, protection
from isotach.ir import Assign, For, HostCall, Kernel, Require, Return, Stmt, While, build, visit

# The exceptions that compiled code raises itself, so that a loop that may raise them is still one kernel.
_PLAIN_ERRORS = (ValueError, TypeError, IndexError, KeyError, RuntimeError, AssertionError, ZeroDivisionError)


def raise_new(t: Trace, cls: Any, args: Sequence[Value]) -> NoReturn:
    """`raise cls(*args)`."""
    if not any(isinstance(maker, FunctionType) for maker in (cls.__new__, cls.__init__)):
        go_to_handler(t, cls)
    is_plain = (len(args) == 1 and type(args[0]) is str) or (cls is AssertionError and not args)
    if cls in _PLAIN_ERRORS and is_plain:
        # With a location, the runtime would add that to the user's message.
        t.builder.body.append(Require(build.FALSE, cls.__name__, args[0] if args else ""))
    else:
        host.call(t, "library", lambda cls, *args: throw(cls(*args)), (cls, *args), name="raise")
    stop(t, cls)


def throw(error: Any, *cause: Any) -> None:
    if cause:
        raise error from cause[0]
    raise error


def stop(t: Trace, cls: type[BaseException] | None = None) -> NoReturn:
    """End a path on which an exception has been raised."""
    t.raises += (cls,)
    if not isinstance(t.builder.body[-1], Require):
        t.builder.emit(Return())
    raise Ended


def go_to_handler(t: Trace, cls: type[BaseException]) -> None:
    """Jump to the `except` clause that catches this, if one is being traced and no block ends on the way."""
    if issubclass(cls, StopIteration) and t.in_generator:
        return  # It leaves the generator as a RuntimeError.
    handler = next((handler for handler in t.handlers if issubclass(cls, handler.classes)), None)
    if handler is not None and handler.label.cleanups == len(t.cleanups):
        raise control.jump(t, handler.label)


def caught(t: Trace, cls: type[Exception], look: Callable[[], Value], default: Value) -> Value:
    """`look()`, or `default` if that raises `cls`. It must be certain now which of the two it is."""
    handler, seen = Handler(cls, control.open_label(t)), (t.raises, len(t.callbacks))
    found = []
    with setting(t, handlers=(handler, *t.handlers)), suppress(Ended):
        try:
            found.append(look())
        except Raises as why:
            go_to_handler(t, type(why.error))
            raise
    is_raised = any(edge.label is handler.label for edge in t.edges)
    if seen != (t.raises, len(t.callbacks)) or (found and is_raised):
        raise Unsupported("whether this attribute exists is known only when the program runs")
    if found:
        control.arrivals(t, handler.label)
        return found[0]
    phi_nodes.land(t, handler.label)
    return default


@contextmanager
def never_stopping(t: Trace) -> Iterator[None]:
    """Refuse the function of a `map` or `filter` if it may raise StopIteration, which would end the items."""
    raises, callbacks = len(t.raises), len(t.callbacks)

    def check() -> None:
        stops = any(cls is None or issubclass(cls, StopIteration) for cls in t.raises[raises:])
        if stops or any(callback.why for callback in t.callbacks[callbacks:]):
            raise Unsupported("the function of a map or filter calls Python, or may raise StopIteration")

    # It raises through the consumer, so no handler may catch for it by a jump.
    with setting(t, handlers=()), checked_after(check):
        yield


def has_effects(body: Sequence[Stmt]) -> bool:
    kinds = (Assign, Kernel, HostCall, Require, For, While, Return)
    return any(
        isinstance(stmt, kinds) and not protection.is_store(stmt)
        for stmt in visit.outer_statements(tuple(body))
    )
