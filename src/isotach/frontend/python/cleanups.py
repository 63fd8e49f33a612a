"""`with` and `try ... finally`. Their ends are traced on every way out; `unwinding` serves exceptions."""

from __future__ import annotations

import ast
import contextlib
import io
import threading
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from isotach.frontend.array import Unsupported
from isotach.frontend.python import (
    analysis,
    attributes,
    calls,
    classes,
    constants,
    datamodel,
    exceptions,
    expressions,
    fallback,
    flags,
    generators,
    host,
    statements,
    unwinding,
)
from isotach.frontend.python.signals import Ended, Signal
from isotach.frontend.python.state import Trace
from isotach.frontend.python.values import MISSING, Closure, LocalClass, Member, Opaque, Value

# Context managers, and functions that make them, that are known to let every exception through.
_TRANSPARENT = (
    *(open, io.StringIO, io.TextIOWrapper, type(threading.Lock()), type(threading.RLock()), np.printoptions),
    *(contextlib.nullcontext, contextlib.closing, contextlib.redirect_stdout, warnings.catch_warnings),
)


def with_statement(t: Trace, stmt: ast.With, position: int = 0) -> None:
    if position == len(stmt.items):
        return statements.block(t, stmt.body)
    item = stmt.items[position]

    def body(value: Value) -> None:
        if item.optional_vars is not None:
            statements.assign(t, item.optional_vars, value)
        with_statement(t, stmt, position + 1)

    if generators.inline_manager(t, stmt, item.context_expr, body):
        return None
    quiet = _errstate(t, item.context_expr)
    manager = quiet or expressions.evaluate(t, item.context_expr)
    if not quiet and not t.is_dry and _may_swallow(t, manager):
        raise Unsupported("the context manager may swallow an exception")

    def invoke(name: str, *args: Any, used: bool = False) -> Value:
        if quiet:
            return host.call(t, "library", Member(manager, name), args, name="errstate")
        method = (
            Member(manager, name)
            if isinstance(t.resolve(manager), Opaque)
            else attributes.special(t, manager, name)
        )
        if method is MISSING:
            raise TypeError("the object does not support the context manager protocol")
        return calls.call(t, method, args, used=used)

    value = invoke("__enter__", used=item.optional_vars is not None)
    host.call(t, "library", unwinding.enter_context, (manager,), name="with")
    _protect(t, lambda: body(value), lambda: invoke("__exit__", None, None, None))


def _errstate(t: Trace, node: ast.expr) -> Opaque | None:
    """Compiled code gives no floating-point warnings, so silencing them matters only to callbacks."""
    if not isinstance(node, ast.Call) or not ast.unparse(node.func).endswith("errstate") or node.args:
        return None
    if expressions.evaluate(t, node.func) is not np.errstate:
        return None
    modes = {name: constants.of(t, mode) for name, mode in expressions.keywords(t, node.keywords).items()}
    if any(mode != "ignore" for mode in modes.values()):
        raise Unsupported("compiled code does not report floating-point errors")
    return host.compute(t, np.errstate, (), modes, name="errstate")


def _protect(t: Trace, body: Callable[[], None], finish: Callable[[], Any]) -> None:
    location = t.builder.location

    def leave() -> None:
        t.builder.location = location
        host.call(t, "library", unwinding.leave, (), name="leave")
        finish()

    _on_every_way_out(t, body, leave)


def _on_every_way_out(t: Trace, body: Callable[[], None], leave: Callable[[], None]) -> None:
    outer = t.cleanups
    t.cleanups = [*outer, leave]
    try:
        body()
    finally:
        t.cleanups = outer
    leave()


def _may_swallow(t: Trace, manager: Value) -> bool:
    manager = t.resolve(manager)
    maker = manager.maker if isinstance(manager, Opaque) else calls.type_of(t, manager)
    if any(maker is known for known in _TRANSPARENT):
        return False
    if isinstance(maker, LocalClass):
        method = classes.member(t, maker, "__exit__")
        return not isinstance(method, Closure) or _may_return_true([method.node])
    function = datamodel.entry(t, maker, "__exit__") if isinstance(maker, type) else maker
    while isinstance(function, FunctionType) and "__wrapped__" in vars(function):
        function = vars(function)["__wrapped__"]
    try:
        node = analysis.code_of(function).node if isinstance(function, FunctionType) else None
    except Unsupported:
        return True
    if node is None:
        return True
    if any(isinstance(inner, ast.Yield) for inner in analysis.own_nodes(analysis.code_of(function).body)):
        return any(map(_catches, ast.walk(node)))
    exits = (
        [node]
        if isinstance(maker, type)
        else [n for n in ast.walk(node) if getattr(n, "name", "") == "__exit__"]
    )
    return not exits or _may_return_true(exits)


def _may_return_true(functions: Sequence[ast.AST]) -> bool:
    results = [
        n.value for found in functions for n in ast.walk(found) if isinstance(n, ast.Return) and n.value
    ]
    results += [found.body for found in functions if isinstance(found, ast.Lambda)]
    return not all(isinstance(value, ast.Constant) and not value.value for value in results)


def _catches(node: ast.AST) -> bool:
    if isinstance(node, ast.ExceptHandler):
        return not isinstance(node.body[-1], ast.Raise) or bool(fallback.jumps_in(node.body))
    return isinstance(node, ast.withitem) and "suppress" in ast.unparse(node)


def try_statement(t: Trace, stmt: ast.Try) -> None:
    def body() -> None:
        return exceptions.try_except(t, stmt) if stmt.handlers else statements.block(t, stmt.body)

    if not stmt.finalbody:
        return body()
    changed = set(analysis.assigned([*stmt.body, *stmt.handlers, *stmt.orelse]))
    changed |= {name for name in t.frame.code.captured if not t.frame.code.is_stable(name)}
    if fallback.jumps_in(stmt.finalbody) or not changed.isdisjoint(t.frame.code.read_by(stmt.finalbody)):
        raise Unsupported("the `finally` block depends on how far the `try` block got")
    if flags.are_all_that_changes(stmt.finalbody) and _ends_unseen(
        t, body, lambda: statements.block(t, stmt.finalbody)
    ):
        return None
    piece = fallback.piece_of(t, stmt.finalbody)
    make, count = piece.make, len(piece.cells)
    host.call(
        t,
        "library",
        lambda *args: unwinding.enter_try(make(*args[:count]), *args[count:]),
        (*piece.cells, *piece.inputs.values()),
        name="try",
    )
    _protect(t, body, lambda: statements.block(t, stmt.finalbody))


class _Unseen(Signal):
    pass


def _ends_unseen(t: Trace, body: Callable[[], None], finish: Callable[[], None]) -> bool:
    """Trace the statement, if its end only protects new arrays, which an exception discards."""

    def quietly() -> None:
        start = len(t.builder.body)
        with contextlib.suppress(Ended):
            finish()
        if exceptions.has_effects(t.builder.body[start:]):
            raise Unsupported("the `finally` block has effects")

    with contextlib.suppress(Unsupported):
        with contextlib.suppress(_Unseen), t.attempt():
            quietly()
            raise _Unseen
        with t.attempt():
            _on_every_way_out(t, body, quietly)
        return True
    return False
