"""Pinning a traced value to the real value that it has in this call."""

from __future__ import annotations

from typing import Any

from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.python import containers, inputs
from isotach.frontend.python.signals import Retrace, Unknown
from isotach.frontend.python.state import Loop, Trace
from isotach.frontend.python.values import (
    Either,
    Found,
    Made,
    Opaque,
    Range,
    Text,
    Value,
    is_constant,
    parts,
    retuple,
    variables,
)
from isotach.ir import Expr, build


def number(t: Trace, index: Expr) -> Value:
    """An index as Python code sees it."""
    return index.value if index.op == "const" else Scalar(t.builder, index, int)


def index(value: Value) -> Expr:
    return build.index(value.expr if isinstance(value, Scalar) else int(value))


def of(t: Trace, value: Value, eagerly: bool = True) -> Any:
    """The real value, which guards then require of every call. Objects are pinned by identity.

    A value that follows a loop's variable has that loop unrolled: any loop if `eagerly`, else a short one.
    """
    value = t.resolve(value)
    if is_constant(value):
        return value
    if isinstance(value, Either):
        value = t.one_type(value)
    if isinstance(value, Scalar):
        return _of_scalar(t, value, eagerly)
    if isinstance(value, tuple | slice | Range | Text):
        inner = [of(t, part, eagerly) for part in parts(value)]
        if isinstance(value, tuple):
            return retuple(type(value), inner)
        return (value.function if isinstance(value, Text) else slice if type(value) is slice else range)(
            *inner
        )
    if isinstance(value, Found | Made) and value.cls in containers.KINDS:
        contents = containers.contents(t, value)
        if isinstance(contents, dict):
            return {key: of(t, item, eagerly) for key, item in contents.items()}
        return [of(t, item, eagerly) for item in contents]
    if isinstance(value, Found):
        return inputs.settle(t, value, "equal" if value.cls is str else "is")
    if isinstance(value, Opaque):
        raise Unknown
    raise Unsupported("a value is needed that is known only when the program runs")


def _of_scalar(t: Trace, scalar: Scalar, eagerly: bool) -> Any:
    examples = [t.builder.example(part) for part in scalar.parts]
    if t.is_dry or any(example is None or example != example for example in examples):
        unroll_around(t, scalar, eagerly)
        raise Unsupported("a number is needed that is known only when the program runs")
    for part, example in zip(scalar.parts, examples, strict=True):
        t.builder.decide(build.op("eq", part, build.const(example, part.dtype)))
        if isinstance(example, float) and example == 0:
            t.builder.decide(build.op("signbit", part))
    return scalar.type(complex(*examples) if len(examples) == 2 else examples[0])


def unroll_around(t: Trace, value: Value, eagerly: bool) -> None:
    """Start again with the innermost loop unrolled that `value` follows, if there is one."""
    names = set(variables(value))
    for loop in reversed(t.loops):
        if loop.axis in names or not names.isdisjoint(loop.carried):
            unroll(loop, eagerly)
            return


def unroll(loop: Loop, eagerly: bool) -> None:
    if not loop.plan.rolled and (eagerly or loop.short):
        loop.plan.unroll = True
        raise Retrace(loop)
