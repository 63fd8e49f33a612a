"""NumPy's floating-point warnings, where the caller's filters make them errors or ask for each of them.

Ufuncs and casts are checked in their kernels. What a longer computation warns of depends on how NumPy goes
about it, so NumPy repeats that if an operand or the result is suspect.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Scalar, float_checks
from isotach.frontend.array import call as call_array
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Keywords
from isotach.ir import HostCall
from isotach.runtime import float_errors

_DISCARDS = "Casting complex values to real discards the imaginary part"
_COMPOSED = frozenset(
    {"sum", "prod", "mean", "average", "var", "std", "ptp", "cumsum", "cumprod", "trace", "norm", "bincount"}
    | {"nansum", "nanmean", "nanmin", "nanmax", "reduce", "accumulate", "reduceat", "at"}
    | {"matmul", "imatmul", "dot", "vdot", "vecdot", "inner", "outer", "tensordot", "cross", "kron"}
    | {"diff", "gradient", "trapezoid", "polyval", "round", "around", "sinc", "pad"}
    | {"isclose", "allclose", "linspace", "logspace"}
)


def checked(t: Trace, function: Any, run: Callable[[], Any], args: Sequence[Any], kwargs: Keywords) -> Any:
    """`run()`, which applies the user's function to these operands, with checks for its warnings."""
    builder, name = t.builder, getattr(function, "__name__", "")
    if name in _COMPOSED:
        return _repeated(t, function, run, args, kwargs)
    is_operator = getattr(function, "__module__", None) == "_operator" or function in (abs, pow, divmod)
    trap = partial(_response, t, is_operator or isinstance(function, np.ufunc))
    with setting(builder, float_trap=trap, is_operator=is_operator):
        return run()


def _response(t: Trace, computes: bool, kind: str, names: Sequence[str]) -> str | Callable[[], Any] | None:
    """The message, if it raises under whichever name NumPy gives it; or else what gives the warning."""
    if kind == "complex":
        return partial(
            _for_warnings, _caller(t), warnings.warn, (_DISCARDS, np.exceptions.ComplexWarning), {}
        )
    if t.traps is None or kind not in t.traps.warned or not (computes or "cast" in names):
        return None
    messages = [float_errors.message(kind, name) for name in names]
    module, line = str(_namespace(t).get("__name__")), t.builder.location.line if t.builder.location else 0
    actions = {t.traps.action(message, module, line) for message in messages}
    if actions == {"error"}:
        return messages[0]
    if actions.isdisjoint(float_errors.HEEDED):
        return None
    return partial(_for_warnings, _caller(t), warnings.warn, (messages[0], RuntimeWarning), {})


def _repeated(t: Trace, function: Any, run: Callable[[], Any], args: Sequence[Any], kwargs: Keywords) -> Any:
    builder, given = t.builder, (args, kwargs)
    if function.__name__ in ("at", "imatmul") or "out" in kwargs:
        given = _copied(given, lambda array: call_array(builder, np.copy, (array,)))
    start = len(builder.body)
    result = run()
    # A library call gives its own warnings.
    if not any(isinstance(stmt, HostCall) for stmt in builder.body[start:]):
        values = [*_inexact((result, args))]
        float_checks.repeat_if_extreme(builder, values, partial(_for_warnings, _caller(t), function), given)
    return result


def _inexact(value: Any) -> Iterator[Array | Scalar]:
    if isinstance(value, Array | Scalar) and value.dtype.kind in "fc":
        yield value
    for item in value if isinstance(value, tuple | list) else ():
        yield from _inexact(item)


def _copied(value: Any, copy: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _copied(item, copy) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_copied(item, copy) for item in value)
    return copy(value) if isinstance(value, Array | np.ndarray) else value


def _for_warnings(caller: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> tuple[()]:
    caller(function, *_copied((args, kwargs), np.copy))
    return ()


def _namespace(t: Trace) -> dict[str, Any]:
    return t.frame.globals.sample if t.frames else {}


def _caller(t: Trace) -> Callable[..., Any]:
    """What calls a function as if from the user's line, to which filters and messages refer."""
    code, here = (lambda function, args, kwargs: function(*args, **kwargs)).__code__, t.builder.location
    placed = code.replace(co_filename=here.file, co_firstlineno=here.line) if here else code
    return FunctionType(placed, _namespace(t))
