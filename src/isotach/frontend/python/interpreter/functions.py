"""Functions written in Python: matching arguments to parameters, and tracing the body in place."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from isotach.frontend.array import Unsupported
from isotach.frontend.python import hooks, syntax
from isotach.frontend.python.core.escapes import Ended, Fails, Marked, Unknown, checked_after
from isotach.frontend.python.core.state import Frame, HeapSlot, Local, Trace
from isotach.frontend.python.core.values import Closure, Found, Keywords, Value, real_function
from isotach.frontend.python.flow import control, phi_nodes
from isotach.frontend.python.handlers import scope, sparse
from isotach.frontend.python.interpreter import callbacks
from isotach.frontend.python.memory import contents, heap, inputs, lifetimes, protection
from isotach.frontend.python.objects import instances, series
from isotach.frontend.python.syntax import Code

AtYield: TypeAlias = Callable[[Value], None] | None

_DEEPEST = 150
_MOST_RECURSIVE_CALLS = 500
_STENCILS = "isotach.frontend.gtscript.stencils"


def _handler(function: FunctionType) -> Callable[..., Any] | None:
    if function.__module__ == _STENCILS:
        from isotach.frontend.python.handlers import stencils

        return stencils.HANDLERS.get(function)
    if known := sparse.handler_of(function):
        return known
    owner, handler = vars(function).get(hooks.HANDLER, (None, None))
    return handler if owner is function else None


def inline(
    t: Trace,
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords,
    is_tail: bool = False,
    at_yield: AtYield = None,
) -> Value:
    """Trace a call of a real function, or of one that is found through a path."""
    real = real_function(function)
    if not isinstance(real, FunctionType):
        raise Unknown
    if t.builder.linearise and not t.is_dry and (other := vars(real).get(hooks.DIFFERENTIATED)):
        if isinstance(function, Found):
            inputs.settle(t, function, "is")
        return inline(t, other, args, kwargs, is_tail)
    if (handler := _handler(real)) is not None:
        if handler is hooks.only_moves_data and not t.is_dry:
            raise Marked
        if isinstance(function, Found):
            inputs.settle(t, function, "is")
        return scope.run(t, handler, args, kwargs)
    if syntax.is_library(real) and not real.__code__.co_flags & inspect.CO_GENERATOR:
        raise Unsupported(f"{real.__qualname__} has no compiled form")
    held = function if isinstance(function, Found) else inputs.handle(t, real, real.__name__)
    compiled: CodeType = inputs.settle(t, held, "is", "__code__")
    if compiled is hooks.MARKED:
        if not t.is_dry:
            raise Marked
        return t.call(heap.load_fixed(t, HeapSlot(held, "attribute", "__wrapped__")), args, kwargs)
    if instances.is_generated_init(real) and args:
        return instances.initialise_fields(t, real, args, kwargs)
    code, earlier = syntax.code_of(real), len(t.callbacks)
    # DaCe's mark is also put on plain arithmetic, which a derivative must follow.
    is_marked = code.is_inhibited and not t.is_dry
    if is_marked and not t.builder.linearise:
        raise Marked
    namespace = inputs.settle(t, held, "is", "__globals__") if held is function else real.__globals__
    variables = _match(t, code, args, kwargs, functools.partial(_defaults, t, held, held is not function))
    if (name := syntax.forwarded(code)) is not None:
        return series.iterator(t, variables[name])
    module = inputs.handle(t, namespace, "globals")
    frame = _frame(t, code, function, module, compiled.co_freevars, None, variables)
    frame.at_yield = at_yield
    with lifetimes.scope(t) as results:
        results.append(_run(t, frame, is_tail))
    if is_marked and len(t.callbacks) > earlier:
        raise Marked
    return results[0]


def _defaults(t: Trace, function: Found, is_fixed: bool) -> tuple[Sequence[Value], Keywords]:
    if is_fixed:
        positional = inputs.adopt(t, inputs.settle(t, function, "is", "__defaults__"), function.source.path)
    else:
        positional = heap.load_fixed(t, HeapSlot(function, "attribute", "__defaults__"))
    named = heap.load_fixed(t, HeapSlot(function, "attribute", "__kwdefaults__"))
    return positional or (), {} if named is None else contents.mapping(t, named)


def inline_closure(
    t: Trace, closure: Closure, args: Sequence[Value], kwargs: Keywords, at_yield: AtYield = None
) -> Value:
    code = closure.frame.code.child(closure.node, closure.node)
    if code.is_inhibited and not t.is_dry:
        raise Marked
    variables = _match(t, code, args, kwargs, lambda: (closure.defaults, closure.keyword_defaults))
    if (name := syntax.forwarded(code)) is not None:
        return series.iterator(t, variables[name])
    return run_inside(t, code, closure.frame, variables, at_yield)


def run_inside(t: Trace, code: Code, parent: Frame, variables: Keywords, at_yield: AtYield = None) -> Value:
    """Trace a function that sees the variables of `parent`."""
    frame = _frame(t, code, parent.function, parent.globals, parent.free_names, parent, variables)
    frame.at_yield = at_yield
    return _run(t, frame)


def _match(
    t: Trace,
    code: Code,
    args: Sequence[Value],
    kwargs: Keywords,
    defaults: Callable[[], tuple[Sequence[Value], Keywords]],
) -> Keywords:
    spec: ast.arguments = code.node.args
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    named = [parameter.arg for parameter in (*spec.args, *spec.kwonlyargs)]
    variables = dict(zip(positional, args, strict=False))
    extra = {name: value for name, value in kwargs.items() if name not in named}
    is_repeated = any(name in variables for name in kwargs if name not in extra)
    variables.update({name: value for name, value in kwargs.items() if name not in extra})
    if not variables.keys() >= {*positional, *named}:
        last, by_name = defaults()
        variables = {**dict(zip(positional[::-1], last[::-1], strict=False)), **by_name, **variables}
    is_short = not variables.keys() >= {*positional, *named}
    is_long = (len(args) > len(positional) and not spec.vararg) or (extra and not spec.kwarg)
    if is_repeated or is_short or is_long:
        raise Fails(TypeError(f"{code.name}() does not take these arguments"))
    if spec.vararg:
        variables[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        variables[spec.kwarg.arg] = contents.make(t, extra)
    return variables


def _frame(
    t: Trace,
    code: Code,
    function: Value,
    module: Found,
    free_names: tuple[str, ...],
    parent: Frame | None,
    variables: Keywords,
) -> Frame:
    if code.obstacle or (t.obstacle and not t.is_dry):
        protection.keep_from_python(t, map(variables.get, code.reshaped))
        raise Unsupported(code.obstacle or t.obstacle)
    depth = t.branch_depth, len(t.loops), len(t.edges)
    place = t.builder.location, (t.site, code), depth
    frame = Frame(code, function, module, free_names, parent, *place, arguments=variables)
    earlier = next((f for f in t.frames if f.code is code and _callee(f) == _callee(frame)), None)
    t.recursive_calls += earlier is not None
    if len(t.frames) > _DEEPEST or (earlier and t.recursive_calls > _MOST_RECURSIVE_CALLS):
        raise Unsupported("it recurses too deeply")
    if earlier and (t.is_dry or earlier.depth != depth):
        raise Unsupported("how deeply it recurses is known only when the program runs")
    return frame


def _callee(frame: Frame) -> list[list[Hashable]]:
    """Nested components may share their code, or a wrapper's. For other objects, that is no recursion."""
    first = frame.arguments.get(frame.code.parameters[0]) if frame.code.parameters else None
    found = (value for value in (frame.function, first) if isinstance(value, Found))
    return [[id(root.sample) for root in value.entry_roots] for value in found]


def _run(t: Trace, frame: Frame, is_tail: bool = False) -> Value:
    builder, code = t.builder, frame.code
    if code.is_generator and frame.at_yield is None:
        raise Unsupported("it is a generator")
    outer = builder.location, builder.kernel_name
    emitted, earlier = len(builder.body), len(t.callbacks)
    t.state.slots.update({Local(frame, name): value for name, value in frame.arguments.items()})

    def check() -> None:
        if t.obstacle and not t.is_dry:
            raise Unsupported(t.obstacle)
        if code.inspects_frames and len(t.callbacks) > earlier:
            raise Unsupported("it looks at its own frame")

    t.frames.append(frame)
    try:
        with checked_after(check):
            builder.kernel_name = builder.kernel_name if frame.parent or is_tail else code.name
            if is_tail:
                t.block(code.body)
                control.leave_function(t, None)
            frame.exit = control.open_label(t, lambda: code.captured)
            with suppress(Ended):
                t.block(code.body)
                control.leave_function(t, None)
            builder.location = outer[0]
            result = phi_nodes.land(t, frame.exit)
    except Unsupported:
        protection.keep_from_python(t, map(frame.arguments.get, code.reshaped))
        raise
    finally:
        t.frames.pop()
        builder.location, builder.kernel_name = outer
    control.drop_dead(t.state, frame.exit, code.captured)
    if frame.parent is None and not code.is_generator and len(t.callbacks) > earlier + 1 and not t.is_dry:
        callbacks.prefer_python(t, builder.body[emitted:], earlier)
    return result
