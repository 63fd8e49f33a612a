"""Symbolic numbers and arrays, and the one entry by which functions are applied to them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.frontend.array import dtypes
from isotach.frontend.array.dtypes import NAMES, PYTHON_NUMBERS, DType
from isotach.frontend.array.protocol import BINARY_OPERATORS, ArrayProtocol, forward
from isotach.frontend.array.registry import Unsupported, handler_for
from isotach.ir import Axis, Expr, Store, build, substitution
from isotach.ir.affine import affine

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder, Point


def call(
    builder: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> Any:
    """Emit `function(*args, **kwargs)` and return its symbolic result, or raise with nothing emitted."""
    kwargs = kwargs or {}
    handler = handler_for(function, args, kwargs)
    with builder.attempt():
        return _plain(handler(builder, *args, **kwargs))


def _plain(result: Any) -> Any:
    """Constant numbers go back as themselves."""
    if type(result) is tuple:
        return tuple(map(_plain, result))
    if isinstance(result, Scalar):
        number = result.constant
        return result if number is None else number
    return result


class Symbolic(ArrayProtocol):
    """A value that exists only when the program runs."""

    __slots__ = ()
    builder: Builder
    dims: tuple[Expr, ...]
    dtype: DType

    def at(self, point: Point) -> Expr:
        raise NotImplementedError

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return call(self.builder, function, args, kwargs)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(length(self.builder, size) for size in self.dims)

    @property
    def size(self) -> Any:
        return length(self.builder, product(self.dims))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return length(self.builder, product(self.dims) * self.itemsize)

    def _unknown(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported("the value is known only when the program runs")

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __array__ = __contains__ = _unknown

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"{self.dtype.name!r} object is not iterable")


class Scalar(Symbolic):
    """A number of the Python or NumPy type `type`. Its expression reads no memory."""

    __slots__ = ("builder", "dtype", "expr", "type")
    dims = ()

    def __init__(self, builder: Builder, expr: Expr, kind: type) -> None:
        self.builder, self.expr, self.type = builder, expr, kind
        self.dtype = np.dtype(expr.dtype)

    def __repr__(self) -> str:
        return f"<{self.type.__name__} {self.expr!r}>"

    def at(self, point: Point) -> Expr:
        return self.expr

    @property
    def parts(self) -> tuple[Expr, ...]:
        return dtypes.parts(self.expr)

    @property
    def is_python(self) -> bool:
        return self.type in PYTHON_NUMBERS

    @property
    def constant(self) -> Any:
        """The number itself if it is the same in every call, else None."""
        parts = self.parts
        if any(part.op != "const" for part in parts):
            return None
        return self.type(complex(parts[0].value, parts[1].value) if len(parts) == 2 else parts[0].value)


class ViewOp(NamedTuple):
    """How NumPy makes a view from the one before: `function(array, *args)`, with numbers for expressions."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()


@cache
def view_point(rank: int) -> tuple[Expr, ...]:
    """The variables that stand for a view's own indices."""
    return tuple(build.var(f"%view.{dim}") for dim in range(rank))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Array(Symbolic):
    """A view of a buffer."""

    builder: Builder
    buffer: str
    buffer_dims: tuple[Expr, ...]
    dims: tuple[Expr, ...]
    dtype: DType
    # The buffer's indices, in terms of `view_point`.
    index: tuple[Expr, ...]
    steps: tuple[ViewOp, ...] = ()
    # For `.real` and `.imag` of a complex buffer: 0 or 1.
    part: int | None = None
    writable: bool = True

    @classmethod
    def whole(cls, builder: Builder, buffer: str, dims: tuple[Expr, ...], dtype: DType) -> Array:
        return cls(builder, buffer, dims, dims, dtype, view_point(len(dims)))

    def __repr__(self) -> str:
        return f"<{self.dtype} array {self.buffer}{list(self.index)} of shape {self.dims}>"

    def __setitem__(self, key: Any, value: Any) -> None:
        self.apply(operator.setitem, (self, key, value), {})

    def __len__(self) -> int:
        return operator.index(self.apply(len, (self,), {}))

    def __iter__(self) -> Iterator[Any]:
        return iter([self[position] for position in range(len(self))])

    @property
    def is_whole(self) -> bool:
        return not self.steps

    @property
    def row_axis(self) -> int:
        """The axis that runs along the buffer's last dimension, or else the last axis."""
        along = (
            [axis for axis, at in enumerate(view_point(self.ndim)) if at.value in self.index[-1].free]
            if self.index
            else []
        )
        return along[-1] if along else self.ndim - 1

    @property
    def exprs(self) -> tuple[Expr, ...]:
        origin = self.locate((build.ZERO,) * self.ndim)
        return (*self.dims, *origin, *self.locate((build.ONE,) * self.ndim))

    def same_view(self, other: Array) -> bool:
        canonical = self.builder.shapes.canonical
        mine, theirs = (*self.dims, *self.index), (*other.dims, *other.index)
        alike = (self.buffer, self.part, self.ndim) == (other.buffer, other.part, other.ndim)
        return alike and all(canonical(a) is canonical(b) for a, b in zip(mine, theirs, strict=True))

    def on(self, buffer: str) -> Array:
        return replace(self, buffer=buffer)

    def view(self, dims: Sequence[Expr], point: Sequence[Expr], step: ViewOp, writable: bool = True) -> Array:
        """The view whose element at `view_point` is this array's element at `point`."""
        index, steps = self.locate(tuple(point)), (*self.steps, step)
        writable &= self.writable
        return Array(
            self.builder,
            self.buffer,
            self.buffer_dims,
            tuple(dims),
            self.dtype,
            index,
            steps,
            self.part,
            writable,
        )

    def locate(self, point: Point) -> tuple[Expr, ...]:
        variables = view_point(len(self.dims))
        if self.index == variables:
            return point
        place = substitution({variable.value: at for variable, at in zip(variables, point, strict=True)})
        return tuple(map(place, self.index))

    def at(self, point: Point) -> Expr:
        if self.part is None:
            return build.load(self.buffer, NAMES[self.dtype], self.locate(point))
        return dtypes.parts(self._both_parts(point))[self.part]

    def _both_parts(self, point: Point) -> Expr:
        return build.load(self.buffer, self.builder.buffers[self.buffer].dtype, self.locate(point))

    def set(self, point: Point, value: Expr) -> Store:
        if not self.writable:
            raise ValueError("assignment destination is read-only")
        value = dtypes.convert(value, self.dtype)
        if self.part is not None:
            parts = list(dtypes.parts(self._both_parts(point)))
            parts[self.part] = value
            value = build.complex_(*parts)
        return Store(self.buffer, self.locate(point), value, loc=self.builder.location)

    def traversal(self) -> tuple[tuple[Axis, ...], Point]:
        """Axes over the view, counting the buffer's own indices where they can, and the view's point."""
        variables = view_point(self.ndim)
        names = {variable.value for variable in variables}
        axes: dict[int, Axis] = {}
        point = []
        for dim, (variable, size) in enumerate(zip(variables, self.dims, strict=True)):
            if size is build.ONE:
                point.append(build.ZERO)
                continue
            uses = [place for place, index in enumerate(self.index) if variable.value in index.free]
            place = next((place for place in uses if place not in axes), len(self.index) + dim)
            position = build.var(self.builder.axis_name(place, self.buffer_dims))
            stride = affine(self.index[place]).terms.get(variable, 0) if place in uses else 0
            first = self.index[place] - variable * stride if stride else build.ZERO
            if abs(stride) != 1 or not names.isdisjoint(first.free):
                stride, first = 1, build.ZERO
            start = first if stride == 1 else first - size + 1
            axes[place] = Axis(position.value, start, start + size)
            point.append((position - first) * stride)
        return tuple(axes[place] for place in sorted(axes)), tuple(point)


for _name in BINARY_OPERATORS:
    setattr(Array, f"__i{_name}__", forward(getattr(operator, f"__i{_name}__")))


def product(dims: Sequence[Expr]) -> Expr:
    return reduce(operator.mul, dims, build.ONE)


def length(builder: Builder, size: Expr) -> Any:
    """A size as Python code sees it: an int, or a Scalar that stands for one."""
    size = builder.shapes.canonical(size)
    return size.value if size.op == "const" else Scalar(builder, size, int)


def as_scalar(builder: Builder, value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if isinstance(value, Array | np.ndarray):
        array = value if isinstance(value, Array) else builder.constant(value)
        if array.dims:
            raise Unsupported("an array is used as a number")
        return Scalar(builder, builder.let(array.at(())), array.dtype.type)
    if isinstance(value, IntEnum):
        value = int(value)
    dtype = dtypes.of_type(type(value))
    if type(value) is int and not -(1 << 63) <= value < 1 << 63:
        raise Unsupported("an integer needs more than 64 bits")
    return Scalar(builder, dtypes.constant(value, dtype), type(value))
