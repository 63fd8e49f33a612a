"""`custom_derivative`: a function's own rules, in place of what differentiating it would give."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from isotach.derivatives import paths, rules
from isotach.derivatives.library import Evaluated, Rules
from isotach.errors import CompileError
from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.hooks import inlined_as
from isotach.frontend.python.memory import host, inputs

Rule = Callable[..., Any]


def custom_derivative(
    function: Callable[..., Any] | None = None,
    *,
    jvp: Rule | None = None,
    vjp: Rule | None = None,
    like: Callable[..., Any] | None = None,
) -> Any:
    """Give a function that changes nothing its own derivative.

    `jvp(args, tangents)` gives the tangent of the result, and `vjp(args, cotangent)` a tuple with a
    gradient for each argument. Where the function does not compile, its result has the shape and type of
    `like(*args)`, or else of the first argument.
    """
    if function is None:
        return functools.partial(custom_derivative, jvp=jvp, vjp=vjp, like=like)
    if not callable(function) or not any(map(callable, (jvp, vjp))):
        raise TypeError("custom_derivative takes a function, and jvp=, vjp= or both")

    @functools.wraps(function, updated=())
    def with_rules(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return inlined_as(functools.partial(_in_program, function, jvp, vjp, like))(with_rules)


def _in_program(
    function: Any, jvp: Rule | None, vjp: Rule | None, like: Any, scope: Any, /, *args: Any, **kwargs: Any
) -> Any:
    t, builder, name = scope.trace, scope.builder, getattr(function, "__name__", "function")
    target = inputs.adopt(t, function, name)
    if not builder.linearise:
        return t.call(target, args, kwargs)
    if kwargs:
        bound = inspect.signature(function).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    args = tuple(arg if (leaf := paths.leaf(t, arg)) is None else leaf for arg in args)
    result = None
    with suppress(Unsupported), t.attempt(), setting(builder, linearise=None):
        with t.without_effects(name):
            found = t.inline(target, args, kwargs)
        result = found
    example = result if result is not None else scope.call(like, *args, **kwargs) if like else args[0]
    members = example if type(example) is tuple else (example,)
    parts = [part for member in members if (part := paths.leaf(t, member)) is not None]
    if len(parts) < len(members):
        raise Unsupported("a function with its own derivative must give floats, or arrays of floats")
    is_one = type(example) is not tuple
    if result is not None:
        outputs = [builder.compute(part.dims, part.dtype, part.at) for part in parts]
    else:
        outputs = [builder.allocate(part.dims, part.dtype) for part in parts]
        call = functools.partial(_call, function, name, is_one, len(outputs))
        host.call(t, "library", call, (*outputs, *args), kwargs, name=name, writes=outputs, escape=False)
    own = Rules(
        functools.partial(_forward, name, jvp, is_one), functools.partial(_reverse, name, vjp, is_one)
    )
    rules.mark(builder, host.Packer(t, escape=False), own, name, args, kwargs, outputs)
    values = [
        Scalar(builder, as_scalar(builder, output).expr, part.type) if isinstance(part, Scalar) else output
        for part, output in zip(parts, outputs, strict=True)
    ]
    return values[0] if is_one else tuple(values)


def _call(function: Any, name: str, is_one: bool, count: int, /, *values: Any, **kwargs: Any) -> None:
    found = function(*map(rules.read_only, values[count:]), **kwargs)
    for output, value in zip(values[:count], (found,) if is_one else found, strict=True):
        if value is None or np.shape(value) != output.shape:
            what = "nothing" if value is None else f"shape {np.shape(value)}"
            raise ValueError(f"'{name}' gives {what}, not shape {output.shape}; say what it gives with like=")
        output[...] = value


def _missing(name: str, rule: str) -> CompileError:
    return CompileError(f"'{name}' has a derivative of its own, but no {rule}= for this")


def _forward(
    name: str, jvp: Rule | None, is_one: bool, call: Evaluated, tangents: Sequence[Any]
) -> Sequence[Any]:
    if jvp is None:
        raise _missing(name, "jvp")
    given = tuple(_zero_like(arg) if t is None else t for arg, t in zip(call.args, tangents, strict=False))
    found = jvp(call.args, given, **call.keywords)
    return (found,) if is_one else found


def _zero_like(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fc":
        return np.zeros_like(value)
    return 0.0 if isinstance(value, float | np.floating) else None


def _reverse(
    name: str, vjp: Rule | None, is_one: bool, call: Evaluated, adjoints: Sequence[Any]
) -> Sequence[Any]:
    if vjp is None:
        raise _missing(name, "vjp")
    found = vjp(
        call.args, adjoints[0][()] if is_one else tuple(adjoint[()] for adjoint in adjoints), **call.keywords
    )
    found = (found,) if len(call.args) == 1 and not isinstance(found, tuple) else found
    if not isinstance(found, tuple | list) or len(found) != len(call.args):
        raise TypeError(
            f"the vjp of '{name}' must give a tuple with an item for each of its {len(call.args)} arguments"
        )
    return found
