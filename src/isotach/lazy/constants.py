"""Lazy arrays whose values are known, on which NumPy computes at once."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotach.frontend.array.dtypes import NAMES
from isotach.frontend.array.registry import name_of
from isotach.ir import build
from isotach.lazy.graph import Lazy, LazyArray, Literal
from isotach.lazy.trial import Form, map_leaves


class _NotKnown(Exception):
    pass


class Constant(LazyArray):
    """An array that can never change. Most never enter a graph, so a node's fields are made on demand."""

    __slots__ = ("value",)
    value: np.ndarray[tuple[int, ...], np.dtype[Any]]

    def __init__(self, value: np.ndarray[Any, Any]) -> None:
        if type(value) is not np.ndarray or value.dtype not in NAMES:
            raise TypeError(f"a lazy array cannot hold a {type(value).__name__} of dtype {value.dtype}")
        value.setflags(write=False)
        self.value = value

    def __getattr__(self, name: str) -> Any:
        if name in ("args", "form", "function", "inputs", "kwargs", "location"):
            value = np.asarray(self.value, order="C")
            self.function = Literal(hashlib.sha256(value.data).digest(), value.shape, value.dtype, value)
            self.form = Form(tuple(map(build.const, value.shape)), value.dtype)
            self.args, self.kwargs, self.inputs, self.location = (), {}, (), None
            return getattr(self, name)
        return self.value.tolist if name == "tolist" else super().__getattr__(name)

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            operands = [arg.value if type(arg) is Constant else map_leaves(arg, _known) for arg in args]
            options = kwargs and map_leaves(dict(kwargs), _known)
        except _NotKnown:
            return super().apply(function, args, kwargs)
        # NumPy's `at` ignores the flag that guards against other writes.
        if options.get("out") is not None or name_of(function) == "at":
            raise TypeError(
                f"{name_of(function)} would change an array in place, which lazy arrays do not allow"
            )
        return _wrapped(function(*operands, **options))

    def _as_index(self) -> LazyArray:
        """A gather reads about as many indices as elements, so they should be narrow."""
        if self.dtype.kind not in "iu" or not self.size or self.value.min() < 0:
            return self
        return Constant(self.value.astype(np.min_scalar_type(self.value.max()), copy=False))

    def __repr__(self) -> str:
        return f"lazy.constant({self.value!r})"

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return constant, (self.value,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.value, dtype, copy=copy)

    def __bool__(self) -> bool:  # type: ignore[override]
        return bool(self.value)

    def __index__(self) -> int:  # type: ignore[override]
        return self.value.__index__()

    def __int__(self) -> int:  # type: ignore[override]
        return int(self.value)

    def __float__(self) -> float:  # type: ignore[override]
        return float(self.value)

    def __complex__(self) -> complex:  # type: ignore[override]
        return complex(self.value)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> int:
        return self.value.size


def constant(array: Any, *, copy: bool = True) -> Constant:
    """An array that keeps the values which `array` has now.

    Without `copy`, `array` itself becomes read-only, and nothing may write to its memory again.
    """
    return array if isinstance(array, Constant) else Constant(np.array(array, copy=copy or None))


def _known(leaf: Any) -> Any:
    if isinstance(leaf, Constant):
        return leaf.value
    if isinstance(leaf, Lazy):
        raise _NotKnown
    # The result may be a view of this operand.
    return constant(leaf).value if isinstance(leaf, np.ndarray) else leaf


def _wrapped(result: Any) -> Any:
    if isinstance(result, np.ndarray | np.generic):
        return Constant(np.asarray(result))
    if isinstance(result, tuple | list):
        return getattr(type(result), "_make", type(result))(map(_wrapped, result))
    return result
