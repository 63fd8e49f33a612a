"""Where a graph begins and ends: placeholders, data, new arrays and messages."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from isotach.backends.gpu import foreign
from isotach.frontend.array.dtypes import NAMES, PYTHON_NUMBERS
from isotach.ir import Expr, build
from isotach.lazy.graph import Data, LazyArray, Placeholder, Receive, Send, Size, record, wrap
from isotach.lazy.tags import canonical_tag
from isotach.lazy.trial import Form


def _name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    if not name or name.startswith("%"):
        raise ValueError(f"{name!r} cannot be a name: it is empty or starts with '%'")
    return name


def size(name: str) -> Size:
    """A symbolic length. Each call takes it from its arguments' shapes, or from a keyword of that name."""
    if not _name(name).isidentifier():
        raise ValueError(f"{name!r} cannot name a size; write arithmetic on sizes as lazy.size('n') + 1")
    return Size(build.var(name))


def _shape(shape: Any) -> tuple[Any, ...]:
    lengths = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(size(length) if isinstance(length, str) else length for length in lengths)


def _form(shape: Any, dtype: Any) -> Form:
    def dim(length: Any) -> Expr:
        if isinstance(length, Size):
            return length.expr
        if operator.index(length) < 0:
            raise ValueError("negative dimensions are not allowed")
        return build.const(length)

    if np.dtype(dtype) not in NAMES:
        raise TypeError(f"lazy arrays cannot have dtype {np.dtype(dtype)}")
    return Form(tuple(map(dim, _shape(shape))), np.dtype(dtype))


def placeholder(name: str, shape: Any, dtype: Any = np.float64) -> LazyArray:
    """An array that each call supplies, as the keyword `name`. A string in `shape` is a symbolic size."""
    return LazyArray(Placeholder(_name(name)), _form(shape, dtype))


def placeholder_like(name: str, value: Any) -> LazyArray:
    """A placeholder for values of this shape and type. For a Python number, it promotes as those do."""
    if type(value) in PYTHON_NUMBERS:
        form = Form((), np.dtype(type(value)), type(value))
    elif isinstance(value, LazyArray) and value.form.kind in PYTHON_NUMBERS:
        form = value.form
    else:
        form = _form(value.shape, value.dtype)
    return LazyArray(Placeholder(_name(name)), form)


def data(array: Any, name: str | None = None) -> LazyArray:
    """An existing array. It is not copied: each call reads what it holds then."""
    if isinstance(array, LazyArray):
        return array
    if foreign.is_device_array(array):
        raise TypeError("lazy.data takes arrays on the host; pass an array on a GPU for a placeholder")
    return wrap(Data(np.asanyarray(array), None if name is None else _name(name)))


def as_lazy(value: Any) -> LazyArray:
    array: LazyArray = value if isinstance(value, LazyArray) else record(np.asarray, (value,), {})
    return array


def receive(source: int, tag: Hashable, shape: Any, dtype: Any = np.float64) -> LazyArray:
    """The array that rank `source` sends to this rank with an equal tag."""
    return LazyArray(Receive(operator.index(source), canonical_tag(tag)), _form(shape, dtype))


def send(data: Any, dest: int, tag: Hashable, attach_to: Any) -> LazyArray:
    """An array equal to `attach_to`. A program that uses it also sends `data` to rank `dest`."""
    carrier = as_lazy(attach_to)
    return LazyArray(Send(operator.index(dest), canonical_tag(tag)), carrier.form, (as_lazy(data), carrier))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> LazyArray:
    return as_lazy(record(np.full, (_shape(shape), fill_value, dtype), {}))


def zeros(shape: Any, dtype: Any = np.float64) -> LazyArray:
    return full(shape, 0, np.dtype(dtype))


def ones(shape: Any, dtype: Any = np.float64) -> LazyArray:
    return full(shape, 1, np.dtype(dtype))


def arange(*bounds: Any, dtype: Any = None) -> LazyArray:
    return as_lazy(record(np.arange, bounds, {"dtype": dtype}))


def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> LazyArray:
    return as_lazy(record(np.linspace, (start, stop, num, endpoint), {"dtype": dtype}))


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = np.float64) -> LazyArray:
    return as_lazy(record(np.eye, (N, M, k, dtype), {}))
