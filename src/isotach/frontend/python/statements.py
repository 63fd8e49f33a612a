"""Statements. One that cannot be compiled runs in Python."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from isotach.frontend.array import Unsupported
from isotach.frontend.python import (
    attributes,
    branches,
    calls,
    classes,
    cleanups,
    containers,
    exceptions,
    expressions,
    fallback,
    flags,
    host,
    loops,
    merging,
    names,
    series,
)
from isotach.frontend.python.signals import Defer, Ended, Fails, as_reason
from isotach.frontend.python.state import Running, Trace
from isotach.frontend.python.values import Opaque, Value
from isotach.ir import Return


def block(t: Trace, body: Sequence[ast.stmt]) -> None:
    for position, stmt in enumerate(body):
        try:
            _statement(t, stmt)
        except Defer as signal:
            if signal.depth != len(t.running):
                raise
            try:
                with t.attempt():
                    return fallback.run(t, body[position:], None)
            except Unsupported:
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
            _HANDLERS[type(stmt)](t, stmt)
            return flags.refuse_writes(t, protected, t.builder.body[start:]) if protected else None
    except Exception as error:
        why = as_reason(error)
    finally:
        t.running.pop()
    fallback.run(t, [stmt], why)


def assign(t: Trace, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name():
            names.store(t, target.id, value)
        case ast.Attribute():
            calls.call(t, setattr, (expressions.evaluate(t, target.value), target.attr, value), used=False)
        case ast.Subscript():
            owner, key = expressions.evaluate(t, target.value), expressions.evaluate(t, target.slice)
            calls.call(t, operator.setitem, (owner, key, value), used=False)
        case ast.Tuple() | ast.List():
            for inner, item in zip(target.elts, _unpack(t, target.elts, value), strict=True):
                assign(t, inner.value if isinstance(inner, ast.Starred) else inner, item)


def _unpack(t: Trace, targets: list[ast.expr], value: Value) -> Sequence[Value]:
    star = next((n for n, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if star is None and isinstance(t.resolve(value), Opaque):
        return fallback.unpack(t, value, len(targets))
    items = series.items(t, value)
    if len(items) < len(targets) - 1 if star is not None else len(items) != len(targets):
        raise Fails(ValueError(f"{len(items)} values are unpacked into {len(targets)}"))
    if star is None:
        return items
    end = len(items) - (len(targets) - star - 1)
    return (*items[:star], containers.make(t, list(items[star:end])), *items[end:])


def _assign(t: Trace, stmt: ast.Assign) -> None:
    unpacks = len(stmt.targets) == 1 and isinstance(stmt.targets[0], ast.Tuple | ast.List)
    value = expressions.evaluate(t, stmt.value, lazily=unpacks)
    for target in stmt.targets:
        assign(t, target, value)


def _annotated(t: Trace, stmt: ast.AnnAssign) -> None:
    if stmt.value is not None:
        assign(t, stmt.target, expressions.evaluate(t, stmt.value))


def _augmented(t: Trace, stmt: ast.AugAssign) -> None:
    target, update = stmt.target, expressions.IN_PLACE[type(stmt.op)]
    if isinstance(target, ast.Name):
        old = names.load(t, target.id)
        return names.store(t, target.id, calls.call(t, update, (old, expressions.evaluate(t, stmt.value))))
    owner = expressions.evaluate(t, target.value)
    get: Callable[..., Any]
    put: Callable[..., Any]
    if isinstance(target, ast.Attribute):
        key, get, put = target.attr, getattr, setattr
    else:
        key, get, put = expressions.evaluate(t, target.slice), operator.getitem, operator.setitem
    old, epoch = calls.call(t, get, (owner, key)), t.state.epoch
    new = calls.call(t, update, (old, expressions.evaluate(t, stmt.value)))
    if not (new is old and epoch is t.state.epoch and attributes.holds_already(t, get, owner, key, new)):
        calls.call(t, put, (owner, key, new), used=False)


def _delete(t: Trace, stmt: ast.Delete) -> None:
    for target in stmt.targets:
        if isinstance(target, ast.Name):
            names.delete(t, target.id)
        elif isinstance(target, ast.Subscript):
            calls.call(
                t,
                operator.delitem,
                (expressions.evaluate(t, target.value), expressions.evaluate(t, target.slice)),
                used=False,
            )
        else:
            raise Unsupported("this `del` has no compiled form")


def _expression(t: Trace, stmt: ast.Expr) -> None:
    if isinstance(stmt.value, ast.Call):
        expressions.call(t, stmt.value, used=False)
    elif isinstance(stmt.value, ast.Yield) and t.frame.at_yield:
        t.frame.at_yield(stmt.value.value and expressions.evaluate(t, stmt.value.value))
    else:
        expressions.evaluate(t, stmt.value)


def _if(t: Trace, stmt: ast.If) -> None:
    code = t.frame.code
    holds = branches.condition(t, stmt.test)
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
            holds = branches.branch(t, guard, holds, lambda: branches.condition(t, guard), lambda: False)
        then, orelse = (lambda: block(t, case.body)), (lambda: rest(cases[1:]))
        branches.branch(t, case, holds, then, orelse, lambda: code.live_after(stmt))

    rest(stmt.cases)


def _fits(t: Trace, subject: Value, pattern: ast.pattern) -> Value:
    match pattern:
        case ast.MatchValue():
            return branches.truth(
                t, calls.call(t, operator.eq, (subject, expressions.evaluate(t, pattern.value)))
            )
        case ast.MatchSingleton():
            return calls.call(t, operator.is_, (subject, pattern.value))
        case ast.MatchClass(patterns=[], kwd_patterns=[]):
            return calls.call(t, isinstance, (subject, expressions.evaluate(t, pattern.cls)))
        case ast.MatchAs(pattern=None):
            if pattern.name:
                names.store(t, pattern.name, subject)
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


def leave_function(t: Trace, value: Value) -> NoReturn:
    if t.frame.exit is not None:
        raise merging.jump(t, t.frame.exit, value)
    merging.clean_up(t, 0)
    t.builder.emit(Return(host.operand(t, value)))
    raise Ended


def leave_pass(t: Trace, is_break: bool) -> NoReturn:
    exit, again = t.frame.loops[-1]
    raise merging.jump(t, exit if is_break else again)


def _return(t: Trace, stmt: ast.Return) -> None:
    lazily = t.frame.code.name == "__iter__" and len(t.frames) > 1
    leave_function(t, None if stmt.value is None else expressions.evaluate(t, stmt.value, lazily))


def _assert(t: Trace, stmt: ast.Assert) -> None:
    def fail() -> None:
        message = [] if stmt.msg is None else [expressions.evaluate(t, stmt.msg)]
        exceptions.raise_new(t, AssertionError, message)

    if not sys.flags.optimize:
        branches.branch(t, stmt, branches.condition(t, stmt.test), lambda: None, fail)


def _define(t: Trace, stmt: ast.FunctionDef) -> None:
    names.store(t, stmt.name, expressions.decorated(t, stmt))


def _import(t: Trace, stmt: ast.Import | ast.ImportFrom) -> None:
    """Importing what is already loaded only binds names."""
    if isinstance(stmt, ast.ImportFrom) and (stmt.level or stmt.module not in sys.modules):
        raise Unsupported("a module is imported")
    for alias in stmt.names:
        if isinstance(stmt, ast.ImportFrom):
            value = attributes.get(t, sys.modules[stmt.module or ""], alias.name)
        elif alias.name in sys.modules:
            value = sys.modules[alias.name if alias.asname else alias.name.partition(".")[0]]
        else:
            raise Unsupported("a module is imported")
        names.store(t, alias.asname or alias.name.partition(".")[0], value)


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
    ast.For: lambda t, stmt: loops.for_loop(t, stmt),
    ast.While: lambda t, stmt: loops.while_loop(t, stmt),
    ast.With: lambda t, stmt: cleanups.with_statement(t, stmt),
    ast.Try: lambda t, stmt: cleanups.try_statement(t, stmt),
    ast.Break: lambda t, stmt: leave_pass(t, is_break=True),
    ast.Continue: lambda t, stmt: leave_pass(t, is_break=False),
    ast.Return: _return,
    ast.Raise: lambda t, stmt: exceptions.raise_statement(t, stmt),
    ast.Assert: _assert,
    ast.FunctionDef: _define,
    ast.ClassDef: lambda t, stmt: classes.define(t, stmt),
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Pass: _nothing,
    ast.Global: _nothing,
    ast.Nonlocal: _nothing,
}
