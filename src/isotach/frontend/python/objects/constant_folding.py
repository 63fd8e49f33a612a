"""Working out now what is the same in every call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Fails
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import NUMBER_TYPES, Keywords, Made, Value, is_constant, retuple
from isotach.frontend.python.memory import constants, contents, datamodel, inputs

_CONSTRUCTORS = ("__new__", "__new_member__", "__init__", "__init_subclass__", "__class_getitem__")


def fold(t: Trace, function: Callable[..., Any], args: Sequence[Value], kwargs: Keywords) -> Value:
    """Call a pure function now, on the values that guards then require of every call."""
    given = [constants.of(t, arg, eagerly=False) for arg in args]
    named = {name: constants.of(t, arg, eagerly=False) for name, arg in kwargs.items()}
    require_inert(t, (*given, *named.values()))
    if isinstance(function, type):
        _require_no_hooks(t, function)
    # Where a warning might raise, Python is left to make the call.
    modes: dict[str, Any] = dict.fromkeys(t.traps.warned if t.traps else (), "raise")
    try:
        with np.errstate(all="ignore", **modes):
            result = function(*given, **named)
    except FloatingPointError as error:
        raise Fails(error) from None
    if isinstance(result, np.finfo | np.iinfo):
        return inputs.handle(t, result, f"{type(result).__name__}({result.dtype})")
    result = traced(t, result)
    if not (is_constant(result) or isinstance(result, Made)):
        raise Unsupported(f"{function.__name__} has no compiled form with these arguments")
    return result


def require_inert(t: Trace, value: Any) -> None:
    """Refuse a constant whose class has the user's special methods, which may answer otherwise later."""
    if isinstance(value, tuple | list | frozenset):
        for item in value:
            require_inert(t, item)
    if type(value) not in NUMBER_TYPES:
        _require_no_hooks(t, type(value))


def _require_no_hooks(t: Trace, cls: type) -> None:
    datamodel.watch(t, cls)
    for base in datamodel.changeable_bases(cls):
        for name, member in vars(base).items():
            is_hook = (name.startswith("__") and name not in _CONSTRUCTORS) or name == "_missing_"
            if is_hook and syntax.is_users(member) and not _is_generated(member):
                raise Unsupported(f"{base.__name__}.{name} would have to run while compiling")


def _is_generated(member: Any) -> bool:
    return isinstance(member, FunctionType) and member.__code__.co_filename == "<string>"


def traced(t: Trace, result: Any) -> Value:
    """The traced value for what the array layer or a pure function gave."""
    if type(result) is list:
        return contents.make(t, [traced(t, item) for item in result])
    return (
        retuple(type(result), [traced(t, item) for item in result]) if isinstance(result, tuple) else result
    )
