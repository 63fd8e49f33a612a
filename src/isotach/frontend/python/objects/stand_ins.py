"""Small real values on which NumPy is tried, to learn what its functions give."""

from __future__ import annotations

import operator
import random
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import (
    Either,
    Found,
    Made,
    Member,
    Partial,
    Value,
    is_constant,
    parts,
    real_function,
)
from isotach.frontend.python.memory import contents

# NumPy's functions whose results' types do not follow from their arguments' types, or that have effects.
_UNFORESEEABLE = frozenset(
    {"eig", "eigvals", "roots", "poly", "polyfit", "real_if_close", "squeeze", "cov", "corrcoef", "lstsq"}
    | {"apply_along_axis", "apply_over_axes", "piecewise", "min_scalar_type", "trim_zeros"}
    | {"split", "array_split", "hsplit", "vsplit", "dsplit", "unstack"}
    | {"save", "savez", "savez_compressed", "savetxt"}
)
_METHODS = ("round", "conjugate", "is_integer", "view", "compress", "argpartition")
_CREATORS = ("fftfreq", "rfftfreq", "geomspace", "logspace", "tri")


def function_for(t: Trace, function: Value, args: Sequence[Value]) -> Any:
    """A function with results of the same types that is harmless to call, or None."""
    real = real_function(function)
    owner, name = getattr(real, "__self__", None), getattr(real, "__name__", "")
    cls: type = type(owner)
    if isinstance(function, Member):
        name, held = function.name, t.resolve(function.owner)
        if isinstance(held, Array | Scalar) and name in _METHODS:
            return getattr(small(t, held), name)
        cls = held.cls if isinstance(held, Found) else cls
    elif isinstance(function, Partial):
        is_bound = function.keywords is None and isinstance(function.args[0], Found)
        cls, real = function.args[0].cls if is_bound else object, None
    numpys = (np.random.Generator, np.random.RandomState) if "numpy.random" in sys.modules else ()
    if cls in (random.Random, *numpys):
        fresh = np.random.default_rng(0) if cls.__name__ == "Generator" else cls(0)
        return None if name in ("choice", "shuffle") else getattr(fresh, name, None)
    if isinstance(real, np.ufunc) or isinstance(owner, np.ufunc) or real is round:
        return real
    module = str(getattr(real, "__module__", ""))
    is_numpys = type(real) is type(np.sum) and "scimath" not in module and "emath" not in module
    if is_numpys or module in ("math", "cmath"):
        return None if name in _UNFORESEEABLE else real
    is_operator = module == "_operator" and real is not operator.pow and Array in map(type, args)
    return real if is_operator or (module.startswith("numpy") and name in _CREATORS) else None


def generator_made_by(function: Any) -> type | None:
    """The class of the random generator that a function makes."""
    makers = {random.Random: random.Random}
    if module := sys.modules.get("numpy.random"):
        makers |= {module.default_rng: module.Generator, module.RandomState: module.RandomState}
    return next((cls for maker, cls in makers.items() if maker is function), None)


def small(t: Trace, value: Value) -> Any:
    """A real value of the same type, on which NumPy can be tried."""
    value = t.resolve(value)
    if contents.is_array_subclass(value):
        return small(t, contents.array_of(t, value)).view(_twin(t, value.cls))
    if isinstance(value, Array):
        return np.ones([min(t.builder.example(size) or 4, 4) for size in value.dims], value.dtype)
    if isinstance(value, Either):
        value = t.one_type(value)
    if isinstance(value, Scalar):
        example = t.builder.example(value.expr) if len(value.parts) == 1 else None
        return value.type(1 if example is None else example)
    if isinstance(value, tuple | slice):
        items = [small(t, part) for part in parts(value)]
        return tuple(items) if isinstance(value, tuple) else slice(*items)
    if not is_constant(value) or isinstance(value, FunctionType | Made):
        raise Unsupported("it has no stand-in")
    return value


class Twin(np.ndarray[Any, Any]):
    """What stands in for a subclass of the user's, so that a trial runs none of their code."""

    stands_for: type
    # What NumPy made this instance from.
    parent: Any
    # The methods that NumPy has looked for, which an attribute of the real instance may hide.
    asked: dict[str, None]

    def __array_finalize__(self, parent: Any) -> None:
        self.parent, self.asked = parent, {}

    def __getattribute__(self, name: str) -> Any:
        if name[0] != "_" and callable(vars(np.ndarray).get(name)):
            self.asked[name] = None
        return super().__getattribute__(name)


class Overridden(BaseException):
    """A trial has met a method that the user's class replaces. NumPy would swallow a plainer exception."""


def _overridden(*args: Any, **kwargs: Any) -> NoReturn:
    raise Overridden


def _twin(t: Trace, cls: type) -> type[Twin]:
    """Twins are related as their classes are, since that decides the class of a result."""
    if cls is np.ndarray:
        return Twin
    if ("twin", id(cls)) not in t.entry.known:
        bases = tuple(_twin(t, base) for base in cls.__bases__ if issubclass(base, np.ndarray))
        members = dict.fromkeys(contents.overrides(cls), _overridden) | {"stands_for": cls}
        t.entry.known["twin", id(cls)] = type("Twin", bases, members)
    twin: type[Twin] = t.entry.known["twin", id(cls)]
    return twin
