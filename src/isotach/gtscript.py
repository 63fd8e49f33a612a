"""The names of `gt4py.cartesian.gtscript`, so that porting a stencil is a change of imports.

A definition is parsed and never executed, so most of these only have to exist.
"""

from __future__ import annotations

import builtins as _python
import functools
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import Any, NoReturn, TypeVar

import numpy as np

from isotach import backends
from isotach.frontend import gtscript as _frontend
from isotach.frontend.gtscript import FrozenStencil as FrozenStencil
from isotach.frontend.gtscript import LazyStencil, Stencil, arithmetic
from isotach.frontend.gtscript.definitions import function
from isotach.frontend.gtscript.definitions import lazy_function as lazy_function
from isotach.frontend.gtscript.info import AccessKind as AccessKind
from isotach.frontend.gtscript.language import AXES, AXIS_GROUPS, Axis, Field, GlobalTable
from isotach.frontend.gtscript.language import AxisIndex as AxisIndex
from isotach.frontend.gtscript.language import AxisInterval as AxisInterval
from isotach.frontend.gtscript.language import ShiftedAxis as ShiftedAxis

I, J, K = AXES.values()  # noqa: E741
IJ, IK, JK, IJK = AXIS_GROUPS.values()
PARALLEL, FORWARD, BACKWARD = 0, 1, -1
int32, int64, float32, float64 = np.int32, np.int64, np.float32, np.float64
__externals__ = __gtscript__ = "Placeholder"

_Enum = TypeVar("_Enum", bound=type[IntEnum])


def stencil(
    backend: Any = "cpu",
    definition: Any = None,
    *,
    build_info: dict[str, Any] | None = None,
    dtypes: Mapping[Any, Any] | None = None,
    externals: Mapping[str, Any] | None = None,
    format_source: bool = True,
    name: str | None = None,
    rebuild: bool = False,
    cache_settings: Mapping[str, Any] | None = None,
    raise_if_not_cached: bool = False,
    literal_int_precision: int | None = None,
    literal_float_precision: int | None = None,
    **kwargs: Any,
) -> Any:
    """Like `isotach.stencil`, but with the backend first. The options on GT4Py's cache have no effect."""
    if definition is None and callable(backend):
        backend, definition = "cpu", backend
    kwargs.update(build_info=build_info, dtypes=dtypes, externals=externals, name=name)
    kwargs.update(
        literal_int_precision=literal_int_precision, literal_float_precision=literal_float_precision
    )
    return _frontend.stencil(definition, backend, **kwargs)


def lazy_stencil(
    backend: Any = None,
    definition: Any = None,
    *,
    build_info: dict[str, Any] | None = None,
    dtypes: Mapping[Any, Any] | None = None,
    externals: Mapping[str, Any] | None = None,
    format_source: bool = True,
    name: str | None = None,
    rebuild: bool = False,
    raise_if_not_cached: bool = False,
    eager: bool = False,
    check_syntax: bool = True,
    **kwargs: Any,
) -> Any:
    """Like `stencil`. With `check_syntax=False`, even reading the definition waits for its first use."""
    if definition is None and callable(backend):
        backend, definition = None, backend
    backend = backend or "cpu"
    backends.canonical(backend)
    kwargs.update(build_info=build_info, dtypes=dtypes, name=name)
    kwargs["externals"] = dict(externals) if isinstance(externals, Mapping) else externals

    def decorate(definition: Any) -> LazyStencil | Stencil:
        lazy = LazyStencil(functools.partial(stencil, backend, definition, **kwargs), backend)
        if check_syntax:
            lazy.check_syntax()
        return lazy.implementation if eager else lazy

    return decorate if definition is None else decorate(definition)


def enum(class_: _Enum) -> _Enum:
    """Mark an IntEnum for use in stencils. Any IntEnum works, so this only checks that it is one."""
    if not (isinstance(class_, type) and issubclass(class_, IntEnum)):
        raise ValueError(f"gtscript.enum takes a subclass of IntEnum, not {class_!r}")
    return class_


def externals(*args: Any) -> tuple[Any, ...]:
    return args


def mask_from_axes(axes: Axis | Iterable[Axis]) -> list[bool]:
    """For each of I, J and K, whether it is among `axes`."""
    names = [axis.name for axis in ([axes] if isinstance(axes, Axis) else axes)]
    return [name in names for name in AXES]


def _keyword(name: str, doc: str) -> Callable[..., Any]:
    def keyword(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{name}() has a meaning only inside a definition that is given to stencil()")

    keyword.__name__ = keyword.__qualname__ = name
    keyword.__doc__ = doc
    return keyword


def _builtin(name: str, doc: str) -> Callable[..., Any]:
    """`import *` hides Python's `abs`, `min`, `max` and `round`, so outside stencils they still work."""
    if not hasattr(_python, name):
        return _keyword(name, doc)

    def builtin(*args: Any, **kwargs: Any) -> Any:
        return getattr(_python, name)(*args, **kwargs)

    builtin.__name__ = builtin.__qualname__ = name
    builtin.__doc__ = doc
    return builtin


class _Subscriptable:
    def __getitem__(self, key: Any) -> Any:
        return key


region = _Subscriptable()
Sequence = _Subscriptable()

computation = _keyword("computation", "The order of levels: PARALLEL, FORWARD or BACKWARD.")
interval = _keyword("interval", "The levels of a block: `...`, one level, or a start and an end.")
horizontal = _keyword("horizontal", "Restrict a block to each of some regions in turn.")
__INLINED = _keyword("__INLINED", "Keep one branch of an `if`, by a condition on constants.")
compile_assert = _keyword("compile_assert", "Refuse to build unless a condition on constants holds.")

abs = _builtin("abs", "The absolute value.")
min = _builtin("min", "The lesser of two values; NaN if either is.")
max = _builtin("max", "The greater of two values; NaN if either is.")
mod = _builtin("mod", "The remainder, with the sign of the divisor.")
sqrt = _builtin("sqrt", "The square root.")
cbrt = _builtin("cbrt", "The cube root.")
exp = _builtin("exp", "The exponential.")
log = _builtin("log", "The natural logarithm.")
log10 = _builtin("log10", "The logarithm to base 10.")
sin = _builtin("sin", "The sine.")
cos = _builtin("cos", "The cosine.")
tan = _builtin("tan", "The tangent.")
asin = _builtin("asin", "The inverse sine.")
acos = _builtin("acos", "The inverse cosine.")
atan = _builtin("atan", "The inverse tangent.")
sinh = _builtin("sinh", "The hyperbolic sine.")
cosh = _builtin("cosh", "The hyperbolic cosine.")
tanh = _builtin("tanh", "The hyperbolic tangent.")
asinh = _builtin("asinh", "The inverse hyperbolic sine.")
acosh = _builtin("acosh", "The inverse hyperbolic cosine.")
atanh = _builtin("atanh", "The inverse hyperbolic tangent.")
gamma = _builtin("gamma", "The gamma function.")
erf = _builtin("erf", "The error function.")
erfc = _builtin("erfc", "The complementary error function.")
floor = _builtin("floor", "Round down.")
ceil = _builtin("ceil", "Round up.")
trunc = _builtin("trunc", "Round towards zero.")
round = _builtin("round", "Round to nearest, ties to even.")
round_away_from_zero = _builtin("round_away_from_zero", "Round to nearest, ties away from zero.")
isfinite = _builtin("isfinite", "Whether a value is neither infinite nor NaN.")
isinf = _builtin("isinf", "Whether a value is infinite.")
isnan = _builtin("isnan", "Whether a value is NaN.")

TYPE_HINT_AND_CAST_BUILTINS = set(arithmetic.CASTS)
MATH_BUILTINS = set(arithmetic.BUILTINS) - TYPE_HINT_AND_CAST_BUILTINS
IGNORE_WHEN_INLINING = {*arithmetic.BUILTINS, "compile_assert"}
IGNORE_IN_ALL = {"int", "float"}

__all__ = [
    "BACKWARD",
    "FORWARD",
    "IJ",
    "IJK",
    "IK",
    "JK",
    "PARALLEL",
    "__INLINED",
    "Field",
    "GlobalTable",
    "I",
    "J",
    "K",
    "Sequence",
    "__externals__",
    "__gtscript__",
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cbrt",
    "ceil",
    "compile_assert",
    "computation",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "externals",
    "float32",
    "float64",
    "floor",
    "function",
    "gamma",
    "horizontal",
    "int32",
    "int64",
    "interval",
    "isfinite",
    "isinf",
    "isnan",
    "lazy_stencil",
    "log",
    "log10",
    "max",
    "min",
    "mod",
    "region",
    "round",
    "round_away_from_zero",
    "sin",
    "sinh",
    "sqrt",
    "stencil",
    "tan",
    "tanh",
    "trunc",
]
builtins = {*__all__, *IGNORE_IN_ALL} - {"function", "stencil", "lazy_stencil", "GlobalTable"}
