"""The immutable graph. Each operation is tried at once on the array layer, for its shape, type and errors."""

from __future__ import annotations

import hashlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from isotach.errors import Location
from isotach.frontend.array import Array, Builder, Scalar, Symbolic, Unsupported, call
from isotach.frontend.array.protocol import ArrayProtocol
from isotach.frontend.array.registry import name_of
from isotach.frontend.array.values import product
from isotach.ir import Expr, build, visit, walk
from isotach.ir.printer import format_expr


@dataclass(frozen=True)
class Placeholder:
    name: str


@dataclass(frozen=True, eq=False)
class Data:
    array: np.ndarray[Any, Any]
    name: str | None = None
    # For a copy of an operand: the original, whose identity must not be used again while the copy lives.
    original: object = None


@dataclass(frozen=True, eq=False)
class Message:
    """One end of a message. Its tag is in canonical form."""

    rank: int
    tag: str


class Send(Message):
    """Its arguments are what is sent, and the array that it stands for."""


class Receive(Message):
    pass


@dataclass(frozen=True)
class Item:
    """One of several results of its argument."""

    position: int


class Lazy(ArrayProtocol):
    __slots__ = ()

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return record(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except Unsupported:
            raise AttributeError(f"lazy arrays have no attribute {name!r}") from None

    def _no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value until it is compiled and run; choose with np.where, join with np.stack, "
            "index a NumPy array as lazy.data(array)[...], and use lazy.zeros and its kin for symbolic sizes"
        )

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __array__ = __contains__ = _no_value

    def __copy__(self) -> Lazy:
        return self

    def __deepcopy__(self, memo: Any) -> Lazy:
        return self


class Size(Lazy):
    """A length that each call settles: a name, or arithmetic on names. Equal formulas compare equal."""

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __repr__(self) -> str:
        return format_expr(self.expr)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, LazyArray | np.ndarray):
            return record(np.equal, (self, other), {})
        return self.expr - other.expr is build.ZERO if isinstance(other, Size) else other == repr(self)

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return ~equal if isinstance(equal, LazyArray) else not equal

    def __hash__(self) -> int:
        return hash(self.expr.free)

    __iter__ = None


class Form(NamedTuple):
    dims: tuple[Expr, ...]
    dtype: np.dtype[Any]
    # The type of a number, or None for an array.
    kind: type | None = None


class LazyArray(Lazy):
    """The result of an operation that has not been run."""

    __slots__ = ("__weakref__", "args", "form", "function", "inputs", "kwargs", "location")

    def __init__(self, function: Any, form: Form, args: tuple[Any, ...] = (), kwargs: Any = None) -> None:
        self.function, self.form, self.args, self.kwargs = function, form, args, kwargs or {}
        self.inputs = tuple(leaf for leaf in leaves((args, self.kwargs)) if isinstance(leaf, LazyArray))
        self.location = _callers_line()

    def __repr__(self) -> str:
        return f"<lazy {self.dtype} array of shape {self.shape}>"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(_length, self.form.dims))

    @property
    def ndim(self) -> int:
        return len(self.form.dims)

    @property
    def size(self) -> Any:
        return _length(product(self.form.dims))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.ndim or isinstance(self.shape[0], Size):
            raise TypeError(f"{self!r} has no fixed length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[LazyArray]:
        return iter([self[position] for position in range(len(self))])

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("lazy arrays cannot be changed; build a new one with np.where or np.concatenate")


def _length(size: Expr) -> int | Size:
    return int(size.value) if size.op == "const" else Size(size)


def _callers_line() -> Location | None:
    frame: FrameType | None = sys._getframe(2)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("isotach", "numpy"):
        frame = frame.f_back
    return frame and Location(frame.f_code.co_filename, frame.f_lineno, function=frame.f_code.co_name)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple | list):
        items = [map_leaves(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: map_leaves(value[key], change) for key in sorted(value)}
    if isinstance(value, slice):
        return slice(*map_leaves((value.start, value.stop, value.step), change))
    return change(value)


def wrap(data: Data) -> LazyArray:
    try:
        dtype = Builder("lazy").argument("data", data.array).dtype
    except Unsupported as error:
        raise TypeError(error.reason) from None
    return LazyArray(data, Form(tuple(map(build.const, data.array.shape)), dtype))


_copies: WeakValueDictionary[tuple[Any, ...], LazyArray] = WeakValueDictionary()


def _frozen(operand: Any) -> Any:
    """An ndarray counts with the contents that it has now, as it would in NumPy."""
    if not isinstance(operand, np.ndarray):
        return operand
    key = (id(operand), operand.shape, operand.dtype, hashlib.sha256(operand.tobytes()).digest())
    node = _copies.get(key)
    if node is None:
        node = _copies[key] = wrap(Data(operand.copy(order="K"), original=operand))
    return node


def record(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The lazy result of `function(*args, **kwargs)`."""
    frozen_args, frozen_kwargs = map_leaves((tuple(args), dict(kwargs)), _frozen)
    trial = _Trial()
    result = trial.run(function, frozen_args, frozen_kwargs)

    def lazily(value: Any, function: Any, args: tuple[Any, ...], kwargs: Any = None) -> Any:
        if isinstance(value, Scalar) and value.type is int and value.expr.free <= trial.sizes:
            return _length(trial.builder.facts.canonical(value.expr))
        return LazyArray(function, trial.form(value), args, kwargs) if isinstance(value, Symbolic) else value

    if not isinstance(result, tuple | list):
        return lazily(result, function, frozen_args, frozen_kwargs)
    results = LazyArray(function, Form((), np.dtype(object)), frozen_args, frozen_kwargs)
    items = [lazily(item, Item(position), (results,)) for position, item in enumerate(result)]
    return getattr(type(result), "_make", type(result))(items)


class _Trial:
    """One operation on stand-ins, with each symbolic size taken to be large and unlike the others."""

    def __init__(self) -> None:
        self.builder = Builder("lazy", immutable=True)
        self.sizes: set[str] = set()

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        builder = self.builder
        try:
            result = call(builder, function, *map_leaves((args, kwargs), self._stand_in))
        except Unsupported as error:
            raise TypeError(f"{name_of(function)} cannot be applied to lazy arrays: {error.reason}") from None
        if any(builder.buffers[name].kind == "argument" for name in visit.buffers_written(builder.body)):
            raise TypeError(
                f"{name_of(function)} would change an array in place, which lazy arrays do not allow"
            )
        return result

    def _stand_in(self, value: Any) -> Any:
        builder = self.builder
        if isinstance(value, Size):
            self._declare((value.expr,))
            return Scalar(builder, value.expr, int)
        if not isinstance(value, LazyArray):
            return value
        dims, dtype, kind = value.form
        if kind is not None:
            return builder.variable(kind)
        self._declare(dims)
        return builder.fetched(builder.names.fresh("operand"), dtype, len(dims), 0, dims)

    def _declare(self, sizes: Sequence[Expr]) -> None:
        for node in walk(sizes):
            if node.op == "var" and node.value not in self.sizes:
                self.sizes.add(node.value)
                # A multiple of every number up to 8, so that reshaping into short rows is accepted.
                self.builder.scalar(node.value, 840 * (16 + zlib.crc32(node.value.encode()) % 1009))

    def form(self, value: Symbolic) -> Form:
        dims = tuple(map(self.builder.facts.canonical, value.dims))
        if not all(size.free <= self.sizes for size in dims):
            raise TypeError("the shape of a lazy array cannot depend on data; use np.where instead of a mask")
        return Form(dims, value.dtype, None if isinstance(value, Array) else value.type)
