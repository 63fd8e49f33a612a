"""Statements. One that cannot be compiled runs in Python."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from typing import Any

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.operators import FUNCTIONS
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Defer, as_reason
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Running, Trace
from isotach.frontend.python.core.values import Value
from isotach.frontend.python.flow import branches, control, exceptions
from isotach.frontend.python.interpreter import (
    classes,
    cleanups,
    expressions,
    fallback,
    loops,
    targets,
    try_except,
)
from isotach.frontend.python.memory import constants, contents, lifetimes, names, protection, write_backs
from isotach.frontend.python.objects import attributes


def block(t: Trace, body: Sequence[ast.stmt]) -> None:
    for position, stmt in enumerate(body):
        try:
            _statement(t, stmt)
        except Defer as signal:
            if signal.depth != len(t.running):
                raise
            may_stay = t.loops and not (t.is_strict or t.builder.linearise)
            if not (may_stay and fallback.is_trifling(t, body[position:])):
                with suppress(Unsupported), t.attempt():
                    return fallback.run(t, body[position:], None)
            t.plan((stmt, "defer")).can_defer = False
            _statement(t, stmt)


def _statement(t: Trace, stmt: ast.stmt) -> None:
    frame = t.frame
    if t.budget is not None:
        t.budget -= 1
        if t.budget < 0:
            raise Unsupported("it is too long to study")
    t.builder.location = frame.code.source.location(stmt, frame.caller)
    known = t.plans.get((frame.site, (stmt, "defer"), False))
    t.running.append(Running(t.clock, not t.is_dry and (known is None or known.can_defer)))
    try:
        with t.attempt():
            if type(stmt) not in _HANDLERS:
                raise Unsupported(f"a {type(stmt).__name__} statement has no compiled form")
            protected, start = t.protected, len(t.builder.body)
            with lifetimes.scope(t):
                _HANDLERS[type(stmt)](t, stmt)
            return protection.refuse_writes(t, protected, t.builder.body[start:]) if protected else None
    except Exception as error:
        why = as_reason(error)
    finally:
        t.running.pop()
    fallback.run(t, [stmt], why)


def _assign(t: Trace, stmt: ast.Assign) -> None:
    unpacks = len(stmt.targets) == 1 and isinstance(stmt.targets[0], ast.Tuple | ast.List)
    value = (expressions.all_of if unpacks else expressions.evaluate)(t, stmt.value)
    for target in stmt.targets:
        targets.assign(t, target, value)


def _annotated(t: Trace, stmt: ast.AnnAssign) -> None:
    if stmt.value is not None:
        targets.assign(t, stmt.target, expressions.evaluate(t, stmt.value))


def _augmented(t: Trace, stmt: ast.AugAssign) -> None:
    target = stmt.target
    update = getattr(operator, "i" + FUNCTIONS[type(stmt.op)].__name__.rstrip("_"))
    if isinstance(target, ast.Name):
        old = names.load(t, target.id)
        return write_backs.assign(t, target.id, t.call(update, (old, expressions.evaluate(t, stmt.value))))
    owner = expressions.evaluate(t, target.value)
    get: Callable[..., Any]
    put: Callable[..., Any]
    if isinstance(target, ast.Attribute):
        key, get, put = target.attr, getattr, setattr
    else:
        key, get, put = expressions.evaluate(t, target.slice), operator.getitem, operator.setitem
    old, epoch = t.call(get, (owner, key)), t.state.epoch
    new = t.call(update, (old, expressions.evaluate(t, stmt.value)))
    is_kept = new is old and epoch is t.state.epoch and attributes.holds_already(t, get, owner, key, new)
    if not (is_kept and (isinstance(t.resolve(owner), Array) or _still_gives(t, get, owner, key, old))):
        t.call(put, (owner, key, new), used=False)


def _still_gives(t: Trace, get: Callable[..., Any], owner: Value, key: Value, old: Value) -> bool:
    """The right side may have replaced or removed it. Python does not look again, so this may not raise."""
    with suppress(Unsupported), t.attempt():
        if t.inline(get, (owner, key), {}) is old:
            return True
        raise Unsupported("it is gone")
    return False


def _delete(t: Trace, stmt: ast.Delete) -> None:
    for target in stmt.targets:
        if isinstance(target, ast.Name):
            names.delete(t, target.id)
        elif isinstance(target, ast.Subscript):
            owner, key = expressions.evaluate(t, target.value), expressions.evaluate(t, target.slice)
            t.call(operator.delitem, (owner, key), used=False)
        else:
            raise Unsupported("this `del` has no compiled form")


def _expression(t: Trace, stmt: ast.Expr) -> None:
    lists = t.loops[-1].lists.values() if t.loops and not t.is_dry else ()
    if growing := next((own for own in lists if own.stmt is stmt and own.local.frame is t.frame), None):
        growing.append(t, stmt)
    elif isinstance(stmt.value, ast.Call):
        expressions.call(t, stmt.value, used=False)
    elif isinstance(stmt.value, ast.Yield) and t.frame.at_yield:
        t.frame.at_yield(stmt.value.value and expressions.evaluate(t, stmt.value.value))
    else:
        expressions.evaluate(t, stmt.value)


def _if(t: Trace, stmt: ast.If) -> None:
    code = t.frame.code
    is_in_loop = len(t.loops) > t.frame.depth[1] and not t.is_dry
    leaves = any(isinstance(inner, ast.Break | ast.Return) for inner in (*stmt.body, *stmt.orelse))
    with setting(t, may_end_loop=t.may_end_loop or (is_in_loop and leaves)):
        holds = expressions.condition(t, stmt.test)
    then, orelse = (lambda: block(t, stmt.body)), (lambda: block(t, stmt.orelse))
    branches.branch(t, stmt, holds, then, orelse, lambda: code.live_after(stmt))


def _match(t: Trace, stmt: ast.Match) -> None:
    subject, code = expressions.evaluate(t, stmt.subject), t.frame.code

    def rest(cases: list[ast.match_case]) -> None:
        if not cases:
            return
        case = cases[0]
        holds = _fits(t, subject, case.pattern)
        if guard := case.guard:
            holds = branches.branch(t, guard, holds, lambda: expressions.condition(t, guard), lambda: False)
        then, orelse = (lambda: block(t, case.body)), (lambda: rest(cases[1:]))
        branches.branch(t, case, holds, then, orelse, lambda: code.live_after(stmt))

    rest(stmt.cases)


def _fits(t: Trace, subject: Value, pattern: ast.pattern) -> Value:
    match pattern:
        case ast.MatchValue():
            return branches.truth(t, t.call(operator.eq, (subject, expressions.evaluate(t, pattern.value))))
        case ast.MatchSingleton():
            return t.call(operator.is_, (subject, pattern.value))
        case ast.MatchClass(patterns=[], kwd_patterns=[]):
            return t.call(isinstance, (subject, expressions.evaluate(t, pattern.cls)))
        case ast.MatchAs(pattern=None):
            if pattern.name:
                write_backs.assign(t, pattern.name, subject)
            return True
        case ast.MatchOr(patterns=[first, *others]):
            holds = _fits(t, subject, first)
            rest = ast.MatchOr(others)
            return (
                branches.branch(t, first, holds, lambda: True, lambda: _fits(t, subject, rest))
                if others
                else holds
            )
    raise Unsupported("this pattern has no compiled form")


def _return(t: Trace, stmt: ast.Return) -> None:
    lazily = t.frame.code.name == "__iter__" and len(t.frames) > 1
    control.leave_function(t, None if stmt.value is None else expressions.evaluate(t, stmt.value, lazily))


def _assert(t: Trace, stmt: ast.Assert) -> None:
    def fail() -> None:
        message = [] if stmt.msg is None else [expressions.evaluate(t, stmt.msg)]
        exceptions.raise_new(t, AssertionError, message)

    if not sys.flags.optimize:
        branches.branch(t, stmt, expressions.condition(t, stmt.test), lambda: None, fail)


def _define(t: Trace, stmt: ast.FunctionDef) -> None:
    write_backs.assign(t, stmt.name, expressions.decorated(t, stmt))


def _import(t: Trace, stmt: ast.Import | ast.ImportFrom) -> None:
    """Importing what is already loaded only binds names."""
    source = _absolute_name(t, stmt) if isinstance(stmt, ast.ImportFrom) else None
    if source is not None and source not in sys.modules:
        raise Unsupported("a module is imported")
    for alias in stmt.names:
        if source is not None:
            value = attributes.get(t, sys.modules[source], alias.name)
        elif alias.name in sys.modules:
            value = sys.modules[alias.name if alias.asname else alias.name.partition(".")[0]]
        else:
            raise Unsupported("a module is imported")
        write_backs.assign(t, alias.asname or alias.name.partition(".")[0], value)


def _absolute_name(t: Trace, stmt: ast.ImportFrom) -> str:
    package = constants.of(t, contents.item(t, t.frame.globals, "__package__")) if stmt.level else None
    return resolve_name("." * stmt.level + (stmt.module or ""), package)


def _generator(t: Trace, stmt: syntax.Generator) -> None:
    with setting(t.frame, in_generator=True):
        block(t, stmt.body)


def _nothing(t: Trace, stmt: ast.stmt) -> None:
    pass


_HANDLERS: dict[type, Callable[[Trace, Any], None]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Expr: _expression,
    ast.If: _if,
    ast.Match: _match,
    ast.For: loops.for_loop,
    ast.While: loops.while_loop,
    ast.With: cleanups.with_statement,
    syntax.Generator: _generator,
    ast.Try: cleanups.try_statement,
    ast.Break: lambda t, stmt: control.leave_iteration(t, is_break=True),
    ast.Continue: lambda t, stmt: control.leave_iteration(t, is_break=False),
    ast.Return: _return,
    ast.Raise: try_except.raise_statement,
    ast.Assert: _assert,
    ast.FunctionDef: _define,
    ast.ClassDef: classes.define,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Pass: _nothing,
    ast.Global: _nothing,
    ast.Nonlocal: _nothing,
}
