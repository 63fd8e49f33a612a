"""What stands on the left of an assignment."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from itertools import islice
from typing import Any, NoReturn

from isotach.frontend.python.core.escapes import Fails, Unknown
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Opaque, Value, is_number
from isotach.frontend.python.flow import exceptions
from isotach.frontend.python.interpreter import callbacks, expressions
from isotach.frontend.python.memory import contents, write_backs
from isotach.frontend.python.objects import series


def assign(t: Trace, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name():
            write_backs.assign(t, target.id, value)
        case ast.Attribute():
            t.call(setattr, (expressions.evaluate(t, target.value), target.attr, value), used=False)
        case ast.Subscript():
            owner, key = expressions.evaluate(t, target.value), expressions.evaluate(t, target.slice)
            t.call(operator.setitem, (owner, key, value), used=False)
        case ast.Tuple() | ast.List():
            for inner, item in zip(target.elts, _unpack(t, target.elts, value), strict=True):
                assign(t, inner.value if isinstance(inner, ast.Starred) else inner, item)


def _unpack(t: Trace, targets: list[ast.expr], value: Value) -> Sequence[Value]:
    star = next((n for n, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if star is None and isinstance(t.resolve(value), Opaque):
        return _unpack_in_python(t, value, len(targets))
    if value is None or is_number(value):
        _fail(t, TypeError("what is unpacked is not iterable"))
    items = series.items(t, value)
    if len(items) < len(targets) - 1 if star is not None else len(items) != len(targets):
        _fail(t, ValueError(f"{len(items)} values are unpacked into {len(targets)}"), type(value) is tuple)
    if star is None:
        return items
    end = len(items) - (len(targets) - star - 1)
    return (*items[:star], contents.make(t, list(items[star:end])), *items[end:])


def _fail(t: Trace, error: Exception, is_certain: bool = True) -> NoReturn:
    if is_certain:
        exceptions.go_to_handler(t, type(error))
    raise Fails(error)


def _unpack_in_python(t: Trace, value: Value, count: int) -> Sequence[Value]:
    """The items of an object that is known only at run time."""

    def items(iterable: Any) -> tuple[Any, ...]:
        found = tuple(islice(iterable, count + 1))
        if len(found) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
        if len(found) < count:
            raise ValueError(f"not enough values to unpack (expected {count}, got {len(found)})")
        return found

    found: Sequence[Opaque] = callbacks.call_for_items(
        t, items, (value,), Unknown(), "unpack", [object] * count
    )
    return found
