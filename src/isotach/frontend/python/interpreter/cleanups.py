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
from isotach.frontend.python import syntax, unwinding
from isotach.frontend.python.core import local_classes
from isotach.frontend.python.core.escapes import Ended, Signal
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import MISSING, Closure, LocalClass, Member, Opaque, Value
from isotach.frontend.python.flow import exceptions
from isotach.frontend.python.interpreter import expressions, generators, targets, try_except
from isotach.frontend.python.memory import constants, datamodel, host, outlining
from isotach.frontend.python.objects import attributes, flags
from isotach.runtime.float_errors import Traps

# Context managers, and functions that make them, that are known to let every exception through.
_TRANSPARENT = (
    *(open, io.StringIO, io.TextIOWrapper, type(threading.Lock()), type(threading.RLock()), np.printoptions),
    *(contextlib.nullcontext, contextlib.closing, contextlib.redirect_stdout, warnings.catch_warnings),
)


def with_statement(t: Trace, stmt: ast.With, position: int = 0) -> None:
    if position == len(stmt.items):
        return t.block(stmt.body)
    item = stmt.items[position]

    def body(value: Value) -> None:
        if item.optional_vars is not None:
            targets.assign(t, item.optional_vars, value)
        with_statement(t, stmt, position + 1)

    if generators.inline_manager(t, stmt, item.context_expr, body):
        return None
    quiet, traps = _errstate(t, item.context_expr)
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
        return t.call(method, args, used=used)

    value = invoke("__enter__", used=item.optional_vars is not None)
    host.call(t, "library", unwinding.enter_context, (manager,), name="with")
    with setting(t, traps=traps):
        _protect(t, lambda: body(value), lambda: invoke("__exit__", None, None, None))


def _errstate(t: Trace, node: ast.expr) -> tuple[Opaque | None, Traps | None]:
    """The manager, if it only silences floating-point warnings; and those that still count within it."""
    if not isinstance(node, ast.Call) or not ast.unparse(node.func).endswith("errstate") or node.args:
        return None, t.traps
    if expressions.evaluate(t, node.func) is not np.errstate:
        return None, t.traps
    modes = {name: constants.of(t, mode) for name, mode in expressions.keywords(t, node.keywords).items()}
    if any(mode != "ignore" for mode in modes.values()):
        raise Unsupported("compiled code does not report floating-point errors")
    warned = t.traps.warned.difference(modes) if t.traps and "all" not in modes else frozenset()
    traps = t.traps and t.traps._replace(warned=warned)
    return host.compute(t, np.errstate, (), modes, name="errstate"), traps


def _protect(t: Trace, body: Callable[[], None], finish: Callable[[], Any]) -> None:
    location = t.builder.location

    def leave() -> None:
        t.builder.location = location
        host.call(t, "library", unwinding.leave, (), name="leave")
        finish()

    _on_every_way_out(t, body, leave)


def _on_every_way_out(t: Trace, body: Callable[[], None], leave: Callable[[], None]) -> None:
    with setting(t, cleanups=[*t.cleanups, leave]):
        body()
    leave()


def _may_swallow(t: Trace, manager: Value) -> bool:
    manager = t.resolve(manager)
    maker = manager.maker if isinstance(manager, Opaque) else t.type_of(manager)
    if any(maker is known for known in _TRANSPARENT):
        return False
    if isinstance(maker, LocalClass):
        method = local_classes.member(t, maker, "__exit__")
        return not isinstance(method, Closure) or _may_return_true([method.node])
    function = datamodel.entry(t, maker, "__exit__") if isinstance(maker, type) else maker
    while isinstance(function, FunctionType) and "__wrapped__" in vars(function):
        function = vars(function)["__wrapped__"]
    try:
        node = syntax.code_of(function).node if isinstance(function, FunctionType) else None
    except Unsupported:
        return True
    if node is None:
        return True
    if any(isinstance(inner, ast.Yield) for inner in syntax.own_nodes(syntax.code_of(function).body)):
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
        return not isinstance(node.body[-1], ast.Raise) or bool(syntax.jumps_in(node.body))
    return isinstance(node, ast.withitem) and "suppress" in ast.unparse(node)


def try_statement(t: Trace, stmt: ast.Try) -> None:
    def body() -> None:
        return try_except.statement(t, stmt) if stmt.handlers else t.block(stmt.body)

    if not stmt.finalbody:
        return body()
    changed = set(syntax.assigned([*stmt.body, *stmt.handlers, *stmt.orelse]))
    changed |= {name for name in t.frame.code.captured if not t.frame.code.is_stable(name)}
    if syntax.jumps_in(stmt.finalbody) or not changed.isdisjoint(t.frame.code.read_by(stmt.finalbody)):
        raise Unsupported("the `finally` block depends on how far the `try` block got")
    if flags.are_all_that_changes(stmt.finalbody) and _ends_unseen(t, body, lambda: t.block(stmt.finalbody)):
        return None
    outlined = outlining.outline(t, stmt.finalbody)
    make, count = outlined.make, len(outlined.cells)
    host.call(
        t,
        "library",
        lambda *args: unwinding.enter_try(make(*args[:count]), *args[count:]),
        (*outlined.cells, *outlined.inputs.values()),
        name="try",
    )
    _protect(t, body, lambda: t.block(stmt.finalbody))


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
