"""`raise` and `try ... except`.

Compiled code cannot catch, so a `try` whose body might raise what it handles, other than by a jump to the
handler, runs in Python.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Ended, checked_after
from isotach.frontend.python.core.jumps import StencilCall
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Handler, Trace
from isotach.frontend.python.core.values import is_exception
from isotach.frontend.python.flow import control, exceptions, phi_nodes
from isotach.frontend.python.interpreter import expressions
from isotach.frontend.python.memory import constants, host, inputs, protection, write_backs
from isotach.ir import HostCall, Require, Stmt, visit

# These can arise anywhere, or are no errors while tracing.
_UNFORESEEABLE = (KeyboardInterrupt, MemoryError, FloatingPointError, Warning)


def raise_statement(t: Trace, stmt: ast.Raise) -> NoReturn:
    if stmt.exc is None:
        raise Unsupported("a bare `raise` has no compiled form")
    error = stmt.exc
    is_simple = isinstance(error, ast.Call) and not error.keywords and stmt.cause is None
    if isinstance(error, ast.Call) and is_simple and is_exception(cls := expressions.evaluate(t, error.func)):
        exceptions.raise_new(t, cls, expressions.arguments(t, error.args))
    operands = [expressions.evaluate(t, node) for node in (error, stmt.cause) if node is not None]
    if len(operands) == 1 and is_exception(operands[0]):
        exceptions.raise_new(t, operands[0], ())
    host.call(t, "library", exceptions.throw, operands, name="raise")
    exceptions.stop(t)


def statement(t: Trace, stmt: ast.Try) -> None:
    """The statement, less its `finally` block."""
    if t.is_dry:  # No guard holds a callback to the path that its study takes.
        raise Unsupported("exceptions are caught by Python")
    code, builder = t.frame.code, t.builder
    named = [_classes_of(t, clause) for clause in stmt.handlers]
    done = control.open_label(t, lambda: code.live_after(stmt) | frozenset(syntax.mentioned(stmt.finalbody)))
    handlers = [Handler(classes, control.open_label(t)) for classes in named[::-1]][::-1]
    start, raises = len(builder.body), len(t.raises)
    is_complete = False
    with setting(t, handlers=(*handlers, *t.handlers)), suppress(Ended):
        t.block(stmt.body)
        is_complete = True
    _refuse_unforeseen(t, builder.body[start:], tuple(named), set(t.raises[raises:]))
    with suppress(Ended):
        if is_complete:
            t.block(stmt.orelse)
            raise control.jump(t, done)
    for clause, handler in zip(stmt.handlers, handlers, strict=True):
        with suppress(Ended):
            phi_nodes.land(t, handler.label)
            _handle(t, clause)
            raise control.jump(t, done)
    phi_nodes.land(t, done)


def _classes_of(t: Trace, clause: ast.ExceptHandler) -> Any:
    classes = BaseException if clause.type is None else constants.of(t, expressions.evaluate(t, clause.type))
    members = classes if type(classes) is tuple else (classes,)
    if not all(map(is_exception, members)):
        raise Unsupported("`except` names something that is no exception")
    return classes


def _handle(t: Trace, clause: ast.ExceptHandler) -> None:
    """No exception object is made, so nothing may come to look for one."""
    if clause.name is not None and clause.name in syntax.mentioned(t.frame.code.body):
        raise Unsupported("the exception that is caught is looked at")
    seen = t.raises, len(t.callbacks)

    def check() -> None:
        if seen != (t.raises, len(t.callbacks)):
            raise Unsupported("an `except` clause raises, or calls Python")

    with checked_after(check):
        t.block(clause.body)


def _refuse_unforeseen(t: Trace, body: Sequence[Stmt], handled: tuple[Any, ...], raised: set[Any]) -> None:
    classes = [cls for each in handled for cls in (each if type(each) is tuple else (each,))]
    is_anywhere = any(issubclass(cls, handled) for cls in _UNFORESEEABLE)
    inside = list(visit.statements(body))
    is_anywhere = is_anywhere or any(issubclass(cls, Warning) for cls in classes)
    if is_anywhere and exceptions.has_effects(body):
        raise Unsupported("exceptions that can arise anywhere are caught by Python")
    errors = [stmt.error for stmt in inside if isinstance(stmt, Require)]
    errors += ["IndexError" for node in visit.nodes(body) if node.op == "checked"]
    # Until the trace is finished, a stencil's own checks are not to be seen.
    errors += ["IndexError" for stmt in inside if isinstance(stmt, StencilCall)]
    calls_ = [stmt for stmt in inside if type(stmt) is HostCall]
    if raised == {KeyError}:  # Python only makes the error, as for a table, and runs none of the user's code.
        errors, calls_ = [*errors, "KeyError"], [stmt for stmt in calls_ if stmt.name != "raise"]
    calls_python = not all(write_backs.is_store(stmt) or protection.is_store(stmt) for stmt in calls_)
    if calls_python or any(issubclass(getattr(builtins, error), handled) for error in errors):
        raise Unsupported("exceptions are caught by Python")
    if issubclass(ValueError, handled):
        for buffer in visit.buffers_written(body):
            if t.builder.buffers[buffer].kind == "argument" and not inputs.is_writeable(t, buffer):
                raise Unsupported("the error of a read-only array is caught by Python")
