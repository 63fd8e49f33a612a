"""Calls. Each is compiled if it can be, and otherwise becomes a callback."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Sequence
from types import FrameType, FunctionType, MethodType, ModuleType

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported, supports
from isotach.frontend.python import (
    attributes,
    callbacks,
    classes,
    constants,
    containers,
    datamodel,
    exceptions,
    frames,
    functions,
    hooks,
    inputs,
    instances,
    intrinsics,
    mixtures,
    numeric,
    scope,
    subclasses,
)
from isotach.frontend.python.programs import Program
from isotach.frontend.python.signals import Ambiguous, Fails, Marked, NeedsCaller, Raises, Unknown, as_reason
from isotach.frontend.python.state import Trace
from isotach.frontend.python.values import (
    MISSING,
    Closure,
    Either,
    Found,
    FrameLocals,
    Keywords,
    LocalClass,
    Made,
    Member,
    Opaque,
    Partial,
    Range,
    Series,
    StackFrame,
    Super,
    Text,
    Value,
    is_constant,
)
from isotach.plugins import recognition, veros
from isotach.runtime.compiled import Compiled

_TYPES: dict[type, type] = {
    Array: np.ndarray,
    Text: str,
    Range: range,
    Closure: FunctionType,
    Super: super,
    StackFrame: FrameType,
}
_CACHED = type(functools.cache(len))


def call(
    t: Trace,
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords | None = None,
    *,
    used: bool = True,
    is_tail: bool = False,
) -> Value:
    """`function(*args, **kwargs)`. With `is_tail`, a function's `return` ends the program."""
    kwargs = kwargs or {}
    try:
        try:
            with t.attempt():
                return compiled(t, function, args, kwargs, is_tail)
        except Ambiguous as ambiguous:
            with t.attempt():
                return mixtures.call(t, function, args, kwargs, ambiguous.number)
    except Marked:
        why = None
    except Exception as error:
        why = as_reason(error)
        pass_on(t, why)
        if function is super and not args:  # only the caller's frame can say what it means
            raise why from None
        if why.follows_loop and t.loops:
            constants.unroll(t.loops[-1], eagerly=True)
    return callbacks.call(t, function, args, kwargs, why, used=used)


def pass_on(t: Trace, why: Unsupported) -> None:
    """Leave the operation, where a callback in its place would not do."""
    if isinstance(why, Raises):
        exceptions.go_to_handler(t, type(why.error))
    if isinstance(why, NeedsCaller) and why.depth == len(t.frames):
        raise why


def compiled(
    t: Trace, function: Value, args: Sequence[Value], kwargs: Keywords, is_tail: bool = False
) -> Value:
    """Like `call`, but it raises where that would make this very call a callback."""
    function = t.resolve(function)
    if function is operator.call and args:
        return compiled(t, args[0], args[1:], kwargs, is_tail)
    match function:
        case Partial():
            keywords = {**(function.keywords or {}), **kwargs}
            return compiled(t, function.function, (*function.args, *args), keywords, is_tail)
        case Member():
            return _method(t, function, args, kwargs)
        case Opaque():
            raise Unknown
        case Closure():
            return functions.inline_closure(t, function, args, kwargs)
        case Made(template=LocalClass()):
            return classes.construct(t, function, args, kwargs)
        case Found() | Made() if function.cls is not FunctionType:
            return _call_object(t, function, args, kwargs, is_tail)
        case Found():
            return functions.inline(t, function, args, kwargs, is_tail)
    if not is_constant(function) or not callable(function):
        raise Fails(TypeError(f"'{type_of(t, function).__name__}' object is not callable"))
    if isinstance(function, enum.Enum | ModuleType):
        return compiled(t, attributes.special(t, function, "__call__"), args, kwargs, is_tail)
    if subclasses.is_given(t, function, args, kwargs):
        return subclasses.call(t, function, args, kwargs)
    if (intrinsic := intrinsics.find(function)) is not None:
        return intrinsic(t, *map(t.resolve, args), **kwargs)
    if supports(function) or numeric.is_pure(function):
        return numeric.call(t, function, args, kwargs)
    if isinstance(function, FunctionType):
        return functions.inline(t, function, args, kwargs, is_tail)
    if isinstance(function, type):
        return instances.construct(t, function, args, kwargs)
    raise Unsupported(f"{callbacks.name_of(t, function)} has no compiled form")


def _method(t: Trace, member: Member, args: Sequence[Value], kwargs: Keywords) -> Value:
    owner = t.resolve(member.owner)
    if member.why is not None:
        raise member.why
    if isinstance(owner, Opaque):
        raise Unknown
    if isinstance(member.owner, Either):
        return compiled(t, attributes.get(t, owner, member.name), args, kwargs)
    if isinstance(owner, FrameLocals):
        return frames.get(t, owner, *args, **kwargs)
    if containers.is_container(owner):
        return containers.method(t, owner, member.name, args, kwargs)
    if subclasses.is_instance(owner):
        return subclasses.method(t, owner, member.name, args, kwargs)
    return numeric.method(t, owner, member.name, args, kwargs)


def _call_object(
    t: Trace, owner: Found | Made, args: Sequence[Value], kwargs: Keywords, is_tail: bool
) -> Value:
    if isinstance(owner, Found) and issubclass(owner.cls, Program):
        function, leading = (attributes.get(t, owner, name) for name in ("function", "leading"))
        return compiled(t, function, (*leading, *args), kwargs, is_tail)
    if isinstance(owner, Found) and owner.cls is functools.partial:
        function, leading, keywords = (attributes.get(t, owner, n) for n in ("func", "args", "keywords"))
        return compiled(
            t, function, (*leading, *args), {**containers.mapping(t, keywords), **kwargs}, is_tail
        )
    if isinstance(owner, Found) and owner.cls is _CACHED and t.is_dry:
        return compiled(t, attributes.get(t, owner, "__wrapped__"), args, kwargs)
    if (handler := datamodel.lookup(owner.cls, hooks.HANDLER)) is not MISSING:
        return scope.run(t, getattr(handler, "__func__", handler), (owner, *args), kwargs)
    if recognition.is_mesh_operator(owner.cls):
        from isotach.frontend.mesh.inline import inline

        return scope.run(t, inline, (owner, *args), kwargs)
    if veros.is_kernel(owner.cls):
        return compiled(t, veros.call_kernel, (owner, *args), kwargs, is_tail)
    if owner.cls.__call__ is Compiled.__call__:  # it has a plan of its own
        raise Marked
    method = attributes.special(t, owner, "__call__")
    if method is MISSING:
        raise Fails(TypeError(f"'{owner.cls.__name__}' object is not callable"))
    return compiled(t, method, args, kwargs, is_tail)


def type_of(t: Trace, value: Value) -> type:
    if isinstance(value, Found | Made):
        return value.cls
    if isinstance(value, Scalar):
        return value.type
    if isinstance(value, Partial):
        return MethodType if value.keywords is None else functools.partial
    if isinstance(value, Opaque):
        raise Unknown
    if isinstance(value, Either):
        return t.one_type(value).type
    if isinstance(value, Member | Series | FrameLocals):
        raise Unsupported("the type of a method, an iterator or a frame's variables is needed")
    return _TYPES.get(type(value), type(value))


def real_function(t: Trace, function: Value) -> object:
    """The function that a traced callable will most likely run, or None. Nothing keeps the answer true."""
    while isinstance(function, Partial):
        function = function.function
    if isinstance(function, Found):
        return next((root.sample for root in inputs.entry_roots(function)), None)
    return function if is_constant(function) else None


def is_exception(cls: Value) -> bool:
    return isinstance(cls, type) and issubclass(cls, BaseException)
