"""Calls. Each is compiled if it can be, and otherwise becomes a callback."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType

from isotach.frontend.array import Unsupported, supports
from isotach.frontend.python import hooks
from isotach.frontend.python.core.escapes import (
    Ambiguous,
    Fails,
    Marked,
    NeedsCaller,
    Raises,
    Unknown,
    as_reason,
)
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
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
    Value,
    is_constant,
    is_container,
    name_of,
)
from isotach.frontend.python.flow import exceptions
from isotach.frontend.python.handlers import scope, sparse
from isotach.frontend.python.interpreter import callbacks, functions
from isotach.frontend.python.memory import contents, datamodel
from isotach.frontend.python.objects import (
    attributes,
    containers,
    frames,
    instances,
    intrinsics,
    mixtures,
    numeric,
    operators,
    subclasses,
)
from isotach.plugins import recognition, veros

_CACHED = type(functools.cache(len))
_TESTS_IDENTITY = (operator.is_, operator.is_not)


def call(
    t: Trace,
    function: Value,
    args: Sequence[Value],
    kwargs: Keywords | None = None,
    *,
    used: bool = True,
    is_tail: bool = False,
) -> Value:
    kwargs = kwargs or {}
    try:
        try:
            with t.attempt():
                return inline(t, function, args, kwargs, is_tail)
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
        if why.follows and t.loops and t.builder.varies_in_loop(why.follows):
            (t.loop_behind(why.follows.free) or t.loops[-1]).unroll(eagerly=True)
    return callbacks.call(t, function, args, kwargs, why, used=used)


def pass_on(t: Trace, why: Unsupported) -> None:
    """Leave the operation, where a callback in its place would not do."""
    if isinstance(why, Raises):
        exceptions.go_to_handler(t, type(why.error))
    if isinstance(why, NeedsCaller) and why.depth == len(t.frames):
        raise why


def inline(
    t: Trace, function: Value, args: Sequence[Value], kwargs: Keywords, is_tail: bool = False
) -> Value:
    function = t.resolve(function)
    if function is operator.call and args:
        return inline(t, args[0], args[1:], kwargs, is_tail)
    match function:
        case Partial():
            keywords = {**(function.keywords or {}), **kwargs}
            return inline(t, function.function, (*function.args, *args), keywords, is_tail)
        case Member():
            return _method(t, function, args, kwargs)
        case Opaque():
            raise Unknown
        case Closure():
            return functions.inline_closure(t, function, args, kwargs)
        case Made(template=LocalClass() as template):
            return instances.initialised(t, template, args, kwargs)
        case Found() | Made() if function.cls is not FunctionType:
            return _call_object(t, function, args, kwargs, is_tail)
        case Found():
            return functions.inline(t, function, args, kwargs, is_tail)
    if not is_constant(function) or not callable(function):
        raise Fails(TypeError(f"'{t.type_of(function).__name__}' object is not callable"))
    if isinstance(function, enum.Enum | ModuleType):
        return inline(t, attributes.special(t, function, "__call__"), args, kwargs, is_tail)
    is_numpys = (function in operators.HANDLERS or supports(function)) and function not in _TESTS_IDENTITY
    if is_numpys and subclasses.is_given(t, function, args, kwargs):
        return subclasses.call(t, function, args, kwargs)
    if (intrinsic := intrinsics.HANDLERS.get(function)) is not None:
        return intrinsic(t, *map(t.resolve, args), **kwargs)
    if supports(function) or numeric.is_pure(function):
        return numeric.call(t, function, args, kwargs)
    if isinstance(function, FunctionType):
        return functions.inline(t, function, args, kwargs, is_tail)
    if isinstance(function, type):
        return instances.construct(t, function, args, kwargs)
    raise Unsupported(f"{name_of(function)} has no compiled form")


def _method(t: Trace, member: Member, args: Sequence[Value], kwargs: Keywords) -> Value:
    owner = t.resolve(member.owner)
    if member.name == "solve" and sparse.is_factorisation(owner):
        return scope.run(t, sparse.solve, (owner, *args), kwargs)
    if member.why is not None:
        raise member.why
    if isinstance(owner, Opaque):
        raise Unknown
    if isinstance(member.owner, Either):
        return inline(t, attributes.get(t, owner, member.name), args, kwargs)
    if isinstance(owner, FrameLocals):
        return frames.get(t, owner, *args, **kwargs)
    if is_container(owner):
        return containers.method(t, owner, member.name, args, kwargs)
    if subclasses.is_cast(t, owner, member.name, args, kwargs):
        return subclasses.cast(t, owner, args[0])
    if contents.is_array_subclass(owner):
        return subclasses.method(t, owner, member.name, args, kwargs)
    return numeric.method(t, owner, member.name, args, kwargs)


def _call_object(
    t: Trace, owner: Found | Made, args: Sequence[Value], kwargs: Keywords, is_tail: bool
) -> Value:
    if isinstance(owner, Found) and issubclass(owner.cls, hooks.Wrapper):
        function, leading = (attributes.get(t, owner, name) for name in ("function", "leading"))
        return inline(t, function, (*leading, *args), kwargs, is_tail)
    if isinstance(owner, Found) and owner.cls is functools.partial:
        function, leading, keywords = (attributes.get(t, owner, n) for n in ("func", "args", "keywords"))
        return inline(t, function, (*leading, *args), {**contents.mapping(t, keywords), **kwargs}, is_tail)
    if isinstance(owner, Found) and owner.cls is _CACHED and t.is_dry:
        return inline(t, attributes.get(t, owner, "__wrapped__"), args, kwargs)
    if (handler := datamodel.lookup(owner.cls, hooks.HANDLER)) is not MISSING:
        return scope.run(t, getattr(handler, "__func__", handler), (owner, *args), kwargs)
    if recognition.is_mesh_operator(owner.cls):
        from isotach.frontend.mesh import inline as mesh

        return scope.run(t, mesh.inline, (owner, *args), kwargs)
    if owner.cls is BuiltinFunctionType:  # It may be a factorisation's `solve`.
        with suppress(Unsupported, TypeError), t.attempt():
            return scope.run(t, sparse.solve, (owner, *args), kwargs)
    if veros.is_kernel(owner.cls):
        return inline(t, veros.call_kernel, (owner, *args), kwargs, is_tail)
    method = attributes.special(t, owner, "__call__")
    if method is MISSING:
        raise Fails(TypeError(f"'{owner.cls.__name__}' object is not callable"))
    if isinstance(owner, Found) and isinstance(method, Member):
        raise Unsupported(f"{owner.source.path.removesuffix('.__func__')} has no compiled form")
    return inline(t, method, args, kwargs, is_tail)
