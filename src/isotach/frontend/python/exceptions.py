"""`raise` and `try ... except`.

An exception that tracing is sure of becomes a jump to its handler. Compiled code cannot catch, so a `try`
whose body might raise what it handles in any other way runs in Python.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any, NoReturn

from isotach.frontend.array import Unsupported
from isotach.frontend.python import (
    analysis,
    calls,
    constants,
    expressions,
    flags,
    host,
    inputs,
    merging,
    statements,
    write_backs,
)
from isotach.frontend.python.signals import Ended, Raises, checked_after
from isotach.frontend.python.state import Handler, Trace
from isotach.frontend.python.values import Value
from isotach.ir import Assign, For, HostCall, Kernel, Require, Return, Stmt, While, build, visit

# The exceptions that compiled code raises itself, so that a loop that may raise them is still one kernel.
_PLAIN_ERRORS = (
    "ValueError",
    "TypeError",
    "IndexError",
    "RuntimeError",
    "AssertionError",
    "ZeroDivisionError",
)
# These can arise anywhere, or are no errors while tracing.
_UNFORESEEABLE = (KeyboardInterrupt, MemoryError, FloatingPointError, Warning)


def raise_statement(t: Trace, stmt: ast.Raise) -> NoReturn:
    if stmt.exc is None:
        raise Unsupported("a bare `raise` has no compiled form")
    error = stmt.exc
    is_simple = isinstance(error, ast.Call) and not error.keywords and stmt.cause is None
    if (
        isinstance(error, ast.Call)
        and is_simple
        and calls.is_exception(cls := expressions.evaluate(t, error.func))
    ):
        raise_new(t, cls, expressions.arguments(t, error.args))
    operands = [expressions.evaluate(t, node) for node in (error, stmt.cause) if node is not None]
    if len(operands) == 1 and calls.is_exception(operands[0]):
        raise_new(t, operands[0], ())
    host.call(t, "library", _throw, operands, name="raise")
    _stop(t)


def raise_new(t: Trace, cls: Any, args: Sequence[Value]) -> NoReturn:
    """`raise cls(*args)`."""
    if not any(isinstance(maker, FunctionType) for maker in (cls.__new__, cls.__init__)):
        go_to_handler(t, cls)
    is_plain = (len(args) == 1 and type(args[0]) is str) or (cls is AssertionError and not args)
    if cls.__name__ in _PLAIN_ERRORS and cls is getattr(builtins, cls.__name__) and is_plain:
        # With a location, the runtime would add that to the user's message.
        t.builder.body.append(Require(build.FALSE, cls.__name__, args[0] if args else ""))
    else:
        host.call(t, "library", lambda cls, *args: _throw(cls(*args)), (cls, *args), name="raise")
    _stop(t)


def _throw(error: Any, *cause: Any) -> None:
    if cause:
        raise error from cause[0]
    raise error


def _stop(t: Trace) -> NoReturn:
    """End a path on which an exception has been raised."""
    t.raises += 1
    if not isinstance(t.builder.body[-1], Require):
        t.builder.emit(Return())
    raise Ended


def go_to_handler(t: Trace, cls: type[BaseException]) -> None:
    """Jump to the `except` clause that catches this, if one is being traced and no block ends on the way."""
    handler = next((handler for handler in t.handlers if issubclass(cls, handler.classes)), None)
    if handler is not None and handler.label.cleanups == len(t.cleanups):
        raise merging.jump(t, handler.label)


@contextmanager
def _handling(t: Trace, handlers: tuple[Handler, ...]) -> Iterator[None]:
    outer, t.handlers = t.handlers, handlers
    try:
        yield
    finally:
        t.handlers = outer


def caught(t: Trace, cls: type[Exception], look: Callable[[], Value], default: Value) -> Value:
    """`look()`, or `default` if that raises `cls`. It must be certain now which of the two it is."""
    handler, seen = Handler(cls, merging.open_label(t)), (t.raises, len(t.callbacks))
    found = []
    with _handling(t, (handler, *t.handlers)), suppress(Ended):
        try:
            found.append(look())
        except Raises as why:
            go_to_handler(t, type(why.error))
            raise
    is_raised = any(edge.label is handler.label for edge in t.edges)
    if seen != (t.raises, len(t.callbacks)) or (found and is_raised):
        raise Unsupported("whether this attribute exists is known only when the program runs")
    if found:
        merging.arrivals(t, handler.label)
        return found[0]
    merging.land(t, handler.label)
    return default


def try_except(t: Trace, stmt: ast.Try) -> None:
    """The statement, less its `finally` block."""
    if t.is_dry:  # No guard holds a callback to the path that its study takes.
        raise Unsupported("exceptions are caught by Python")
    code, builder = t.frame.code, t.builder
    named = [_classes_of(t, clause) for clause in stmt.handlers]
    done = merging.open_label(
        t, lambda: code.live_after(stmt) | frozenset(analysis.mentioned(stmt.finalbody))
    )
    handlers = [Handler(classes, merging.open_label(t)) for classes in named[::-1]][::-1]
    start = len(builder.body)
    is_complete = False
    with _handling(t, (*handlers, *t.handlers)), suppress(Ended):
        statements.block(t, stmt.body)
        is_complete = True
    _refuse_unforeseen(t, builder.body[start:], tuple(named))
    with suppress(Ended):
        if is_complete:
            statements.block(t, stmt.orelse)
            raise merging.jump(t, done)
    for clause, handler in zip(stmt.handlers, handlers, strict=True):
        with suppress(Ended):
            merging.land(t, handler.label)
            _handle(t, clause)
            raise merging.jump(t, done)
    merging.land(t, done)


def _classes_of(t: Trace, clause: ast.ExceptHandler) -> Any:
    classes = BaseException if clause.type is None else constants.of(t, expressions.evaluate(t, clause.type))
    members = classes if type(classes) is tuple else (classes,)
    if not all(map(calls.is_exception, members)):
        raise Unsupported("`except` names something that is no exception")
    return classes


def _handle(t: Trace, clause: ast.ExceptHandler) -> None:
    """No exception object is made, so nothing may come to look for one."""
    if clause.name is not None and clause.name in analysis.mentioned(t.frame.code.body):
        raise Unsupported("the exception that is caught is looked at")
    seen = t.raises, len(t.callbacks)

    def check() -> None:
        if seen != (t.raises, len(t.callbacks)):
            raise Unsupported("an `except` clause raises, or calls Python")

    with checked_after(check):
        statements.block(t, clause.body)


def has_effects(body: Sequence[Stmt]) -> bool:
    kinds = (Assign, Kernel, HostCall, Require, For, While, Return)
    return any(
        isinstance(stmt, kinds) and not flags.is_store(stmt) for stmt in visit.outer_statements(tuple(body))
    )


def _refuse_unforeseen(t: Trace, body: Sequence[Stmt], handled: tuple[Any, ...]) -> None:
    classes = [cls for each in handled for cls in (each if type(each) is tuple else (each,))]
    is_anywhere = any(issubclass(cls, handled) for cls in _UNFORESEEABLE)
    inside = list(visit.statements(body))
    is_anywhere = is_anywhere or any(issubclass(cls, Warning) for cls in classes)
    if is_anywhere and has_effects(body):
        raise Unsupported("exceptions that can arise anywhere are caught by Python")
    errors = [stmt.error for stmt in inside if isinstance(stmt, Require)]
    errors += ["IndexError" for node in visit.nodes(body) if node.op == "checked"]
    # Until the trace is finished, a stencil's own checks are not to be seen.
    errors += ["IndexError" for stmt in inside if isinstance(stmt, Kernel) and t.is_sketch(stmt)]
    calls_ = [stmt for stmt in inside if isinstance(stmt, HostCall)]
    calls_python = not all(write_backs.is_store(stmt) or flags.is_store(stmt) for stmt in calls_)
    if calls_python or any(issubclass(getattr(builtins, error), handled) for error in errors):
        raise Unsupported("exceptions are caught by Python")
    if issubclass(ValueError, handled):
        for buffer in visit.buffers_written(body):
            if t.builder.buffers[buffer].kind == "argument" and not inputs.is_writeable(t, buffer):
                raise Unsupported("the error of a read-only array is caught by Python")
