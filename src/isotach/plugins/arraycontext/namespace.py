"""`actx.np`: NumPy's functions, over the arrays in containers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from arraycontext import (
    NotAnArrayContainerError,
    rec_map_container,
    rec_map_reduce_array_container,
    rec_multimap_array_container,
    rec_multimap_reduce_array_container,
    serialize_container,
)
from arraycontext.fake_numpy import BaseFakeNumpyNamespace

from isotach import lazy

_ELEMENTWISE = frozenset(
    (
        *BaseFakeNumpyNamespace._numpy_math_functions,
        *("where", "atan2", "isfinite", "isinf", "logical_and", "logical_or", "logical_not"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    )
)


def _new(array: Any) -> lazy.Constant:
    return lazy.constant(array, copy=False)


def _over_arrays(function: Callable[[Any], Any], container: Any) -> Any:
    return rec_map_container(lambda leaf: leaf if np.isscalar(leaf) else function(leaf), container)


def _reduced(join: Callable[[Any, Any], Any], each: Callable[[Any], Any], container: Any) -> Any:
    return rec_map_reduce_array_container(partial(reduce, join), each, container)


class Namespace(BaseFakeNumpyNamespace):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any:
        if name not in _ELEMENTWISE:
            raise AttributeError(f"the array context's namespace has no {name!r}")
        return lambda *args, **options: rec_multimap_array_container(
            partial(getattr(np, name), **options), *args
        )

    def zeros(self, shape: Any, dtype: Any = np.float64) -> lazy.Constant:
        return _new(np.zeros(shape, dtype))

    def _full_like_array(self, ary: Any, fill_value: Any) -> Any:
        return np.full_like(_new(np.empty(ary.shape, ary.dtype)), fill_value)

    def arange(self, *args: Any, **options: Any) -> lazy.Constant:
        return _new(np.arange(*args, **options))

    def linspace(self, *args: Any, retstep: bool = False, **options: Any) -> Any:
        points, step = np.linspace(*args, retstep=True, **options)
        return (lazy.constant(points), step) if retstep else lazy.constant(points)

    def conj(self, x: Any, /) -> Any:
        return rec_map_container(np.conj, x)

    def ravel(self, a: Any, order: str = "C") -> Any:
        # Lazy arrays have no order in memory, and a compiled function must agree with a plain one.
        return _over_arrays(partial(np.ravel, order="C" if order in ("A", "K") else order), a)

    def broadcast_to(self, array: Any, shape: Any) -> Any:
        return _over_arrays(partial(np.broadcast_to, shape=shape), array)

    def concatenate(self, arrays: Sequence[Any], axis: int = 0) -> Any:
        return rec_multimap_array_container(lambda *pieces: np.concatenate(pieces, axis), *arrays)

    def stack(self, arrays: Sequence[Any], axis: int = 0) -> Any:
        return rec_multimap_array_container(lambda *pieces: np.stack(pieces, axis), *arrays)

    def sum(self, a: Any, axis: Any = None, dtype: Any = None) -> Any:
        return rec_map_reduce_array_container(sum, partial(np.sum, axis=axis, dtype=dtype), a)

    def min(self, a: Any, axis: Any = None) -> Any:
        return _reduced(np.minimum, partial(np.min, axis=axis), a)

    def max(self, a: Any, axis: Any = None) -> Any:
        return _reduced(np.maximum, partial(np.max, axis=axis), a)

    amin, amax = min, max

    def any(self, a: Any, /) -> Any:
        return _reduced(np.logical_or, np.any, a)

    def all(self, a: Any, /) -> Any:
        return _reduced(np.logical_and, np.all, a)

    def vdot(self, a: Any, b: Any) -> Any:
        return rec_multimap_reduce_array_container(sum, np.vdot, a, b)

    def array_equal(self, a: Any, b: Any) -> Any:
        left, right = _members(a), _members(b)
        if left is None and right is None:
            if np.shape(a) != np.shape(b):
                return _new(False)
            return np.logical_and(_new(True), np.all(np.equal(a, b)))
        if left is None or right is None or type(a) is not type(b) or list(left) != list(right):
            return _new(False)
        return reduce(operator.and_, map(self.array_equal, left.values(), right.values()), _new(True))


def _members(value: Any) -> dict[Any, Any] | None:
    try:
        return dict(serialize_container(value))
    except NotAnArrayContainerError:
        return None
