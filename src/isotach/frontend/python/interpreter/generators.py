"""A generator in a `for`, or in a `with` by `contextmanager`, traced with the block at each `yield`."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable
from types import FunctionType

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import HeapSlot, Label, Trace
from isotach.frontend.python.core.values import Closure, Found, Partial, Value, real_function
from isotach.frontend.python.flow import control
from isotach.frontend.python.interpreter import comprehensions, expressions, functions
from isotach.frontend.python.memory import heap, inputs

_WRAPPER = contextlib.contextmanager(iter).__code__
INLINED = object()


def inline_manager(t: Trace, stmt: ast.With, manager: ast.expr, block: Callable[[Value], None]) -> bool:
    """Trace the statement, if `manager` calls such a generator. `block` is given what that yields."""
    # After a jump out of the block, the generator would have to go on.
    if not isinstance(manager, ast.Call) or syntax.jumps_in(stmt.body):
        return False
    with contextlib.suppress(Unsupported), t.attempt():
        wrapper, leading = _unbound(expressions.callee(t, manager))
        generator = _generator_of(t, wrapper)
        args = (*leading, *expressions.arguments(t, manager.args))
        kwargs = expressions.keywords(t, manager.keywords)
        functions.inline(t, generator, args, kwargs, at_yield=_in_this_frame(t, block))
        return True
    return False


def inline_or_evaluate(t: Trace, loop: ast.For, exit: Label, iteration: Callable[[Value], None]) -> Value:
    """Trace a loop over a generator, and give INLINED; or else give what the loop runs over."""

    def forget() -> None:
        """The generator's loops would carry what is dead, since they know only their own variables."""
        control.drop_dead(t.state, exit, live)

    def body(item: Value) -> None:
        iteration(item)
        forget()

    live, source = t.frame.code.live_at_head(loop), loop.iter
    if isinstance(source, ast.GeneratorExp):
        first = expressions.evaluate(t, source.generators[0].iter, lazily=True)
        forget()
        comprehensions.drive(t, source, first, _in_this_frame(t, body))
        return INLINED
    if not isinstance(source, ast.Call):
        return expressions.evaluate(t, source, lazily=True)
    function, leading = _unbound(callee := expressions.callee(t, source))
    if _is_plain_generator(function):
        with contextlib.suppress(Unsupported), t.attempt():
            args = (*leading, *expressions.arguments(t, source.args))
            kwargs = expressions.keywords(t, source.keywords)
            forget()
            inline = functions.inline_closure if isinstance(function, Closure) else functions.inline
            inline(t, function, args, kwargs, at_yield=_in_this_frame(t, body))
            return INLINED
    return expressions.call_of(t, source, callee)


def _unbound(callee: Value) -> tuple[Value, tuple[Value, ...]]:
    """A method's function, and the arguments that come before those of the call."""
    is_method = isinstance(callee, Partial) and callee.keywords is None
    return (callee.function, callee.args) if is_method else (callee, ())


def _is_plain_generator(function: Value) -> bool:
    """Whether it neither sees what the loop raises, nor has anything to do when the loop is left."""
    if isinstance(function, Closure):
        code = function.frame.code.child(function.node, function.node)
    elif isinstance(real := real_function(function), FunctionType) and inspect.isgeneratorfunction(real):
        code = syntax.code_of(real)
    else:
        return False
    guarded = [node for node in syntax.own_nodes(code.body) if isinstance(node, ast.Try | ast.With)]
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in syntax.own_nodes(guarded))
    return code.is_generator and not (yields or code.captured or syntax.forwarded(code))


def _generator_of(t: Trace, wrapper: Value) -> Value:
    real = real_function(wrapper)
    if isinstance(wrapper, Partial) or not isinstance(real, FunctionType) or real.__code__ is not _WRAPPER:
        raise Unsupported("it is another kind of manager")
    held = wrapper if isinstance(wrapper, Found) else inputs.handle(t, real, real.__name__)
    inputs.settle(t, held, "is", "__code__")
    generator = heap.load_fixed(t, HeapSlot(held, "attribute", "__wrapped__"))
    function = real_function(generator)
    if not isinstance(function, FunctionType) or not _yields_once(syntax.code_of(function).body):
        raise Unsupported("it is not certain to yield once")
    return generator


def _leaves(body: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Return) for node in syntax.own_nodes(body))


def _yields_once(body: list[ast.stmt]) -> bool:
    """Whether every path through the statements meets one `yield`, and no `return`."""
    match [stmt for stmt in body if _leaves([stmt])]:
        case [ast.Expr(value=ast.Yield())]:
            return True
        case [ast.If() as stmt]:
            return _yields_once(stmt.body) and _yields_once(stmt.orelse)
        case [ast.With() as stmt]:
            return _yields_once(stmt.body)
        case [ast.Try() as stmt]:
            # A handler that is reached before the `yield` would pass it by.
            count = 1 if stmt.handlers else len(stmt.body)
            rest = [*stmt.body[count:], *stmt.orelse, *stmt.finalbody]
            rest += [inner for handler in stmt.handlers for inner in handler.body]
            return _yields_once(stmt.body[:count]) and not _leaves(rest)
    return False


def _in_this_frame(t: Trace, block: Callable[[Value], None]) -> Callable[[Value], None]:
    outer, name = t.frames.copy(), t.builder.kernel_name

    def run(value: Value) -> None:
        with setting(t, frames=outer.copy()), setting(t.builder, kernel_name=name):
            block(value)

    return run
