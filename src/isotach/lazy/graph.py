"""The immutable graph."""

from __future__ import annotations

import hashlib
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from isotach.errors import Location
from isotach.frontend.array import Builder, Unsupported, segments
from isotach.frontend.array.protocol import BINARY_OPERATORS, ArrayProtocol
from isotach.frontend.array.values import product
from isotach.ir import Expr, build
from isotach.ir.affine import affine
from isotach.ir.printer import format_expr
from isotach.lazy import trial
from isotach.lazy.trial import Form, Length, leaves, map_leaves
from isotach.lazy.unordered import Unordered

_INTEGER = Form((), np.dtype(np.int64), int)


@dataclass(frozen=True)
class Placeholder:
    name: str


@dataclass(frozen=True, eq=False)
class Data:
    array: np.ndarray[Any, Any]
    name: str | None = None
    # For a copy of an operand: the original, whose identity must not be used again while the copy lives.
    original: object = None


@dataclass(frozen=True)
class Literal:
    """The values of a constant. Equal ones are one node, however they were made."""

    digest: bytes
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: np.ndarray[Any, Any] = field(compare=False)


@dataclass(frozen=True, eq=False)
class Call:
    """A call of a `lazy.function`."""

    name: str
    # Its program's keywords: for the node's arguments, and then for the arrays that take the results.
    keywords: tuple[str, ...]
    # The body's nodes for those.
    results: tuple[LazyArray, ...]
    # From a backend and `fma` to that program.
    program: Callable[[str, bool], Callable[..., Any]]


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
        rewrite = _REWRITES.get(function)
        return record(function, args, kwargs) if rewrite is None else rewrite(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(map(_holds_objects, args)) and all(map(_holds_objects, kwargs.get("out", ()))):
            return _for_each_object(partial(getattr(ufunc, method), **kwargs), args)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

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


def _opts_out(value: Any) -> bool:
    """Whether it asks arrays to leave operators to its own methods."""
    return getattr(type(value), "__array_ufunc__", True) is None


def _holds_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "O"


def _for_each_object(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """As a number does, a lazy array without dimensions meets each member of an array of objects."""

    def boxed(value: Any) -> Any:
        if not isinstance(value, Lazy):
            return value
        if getattr(value, "ndim", 0):
            raise TypeError(f"{value!r} cannot be broadcast against an array of objects")
        box = np.empty((), object)
        box[()] = value
        return box

    return function(*map(boxed, args))


def _operator(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Lazy, Any], Any]:
    def method(self: Lazy, other: Any) -> Any:
        if _opts_out(other):
            return NotImplemented
        args = (other, self) if is_reflected else (self, other)
        return _for_each_object(function, args) if _holds_objects(other) else self.apply(function, args, {})

    return method


for _name in (*BINARY_OPERATORS, "divmod", "eq", "ne", "lt", "le", "gt", "ge"):
    _function = divmod if _name == "divmod" else getattr(operator, f"__{_name}__")
    setattr(Lazy, f"__{_name}__", _operator(_function, is_reflected=False))
    if hasattr(Lazy, f"__r{_name}__"):
        setattr(Lazy, f"__r{_name}__", _operator(_function, is_reflected=True))


class Size(Lazy):
    """A length that each call settles: a name, or arithmetic on names."""

    __slots__ = ("expr", "measure")

    def __init__(self, expr: Expr, measure: LazyArray | None = None) -> None:
        # If the formula holds only for large sizes, `measure` is the node that gives the true value.
        self.expr, self.measure = expr, measure

    def __repr__(self) -> str:
        return format_expr(self.expr)

    def __eq__(self, other: object) -> Any:
        return self._compared(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compared(operator.ne, other)

    def _compared(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        if _opts_out(other):
            return NotImplemented
        if not isinstance(other, Lazy | np.ndarray | np.number | int | float):
            return compare(other, repr(self))
        test = record(compare, (self, other), {})
        if not isinstance(test, LazyArray) or not isinstance(other, Size | int | np.integer):
            return test
        gap = self.expr - (other.expr if isinstance(other, Size) else int(other))
        if gap.op != "const" and not all(term.op in ("var", "mul", "floordiv") for term in affine(gap).terms):
            return test
        return _SizeTest(test, compare(gap is build.ZERO, True))

    def __hash__(self) -> int:
        return hash(self.expr.value if self.expr.op == "const" else self.expr.free)

    __iter__ = None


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
        dims, inexact = self.form.dims, self.form.inexact
        return tuple(
            _length(size, LazyArray(np.size, _INTEGER, (self, dim)) if dim in inexact else None)
            for dim, size in enumerate(dims)
        )

    @property
    def ndim(self) -> int:
        return len(self.form.dims)

    @property
    def size(self) -> Any:
        measure = LazyArray(np.size, _INTEGER, (self,)) if self.form.inexact else None
        return _length(product(self.form.dims), measure)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def _as_index(self) -> LazyArray:
        return self

    def __len__(self) -> int:
        if not self.ndim or isinstance(self.shape[0], Size):
            raise TypeError(f"{self!r} has no fixed length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[LazyArray]:
        return iter([self[position] for position in range(len(self))])

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("lazy arrays cannot be changed; build a new one with np.where or np.concatenate")


class _SizeTest(LazyArray):
    """As an operand it compares each call's sizes. Its truth compares formulas, so that shapes compare."""

    __slots__ = ("_truth",)

    def __init__(self, test: LazyArray, truth: bool) -> None:
        super().__init__(test.function, test.form, test.args)
        self._truth = truth

    def __bool__(self) -> bool:  # type: ignore[override]
        return self._truth


def _length(size: Expr, measure: LazyArray | None) -> int | Size:
    return int(size.value) if size.op == "const" and measure is None else Size(size, measure)


def _callers_line() -> Location | None:
    frame: FrameType | None = sys._getframe(2)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("isotach", "numpy"):
        frame = frame.f_back
    return frame and Location(frame.f_code.co_filename, frame.f_lineno, function=frame.f_code.co_name)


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
    operands = map_leaves((tuple(args), dict(kwargs)), _frozen)
    outcome = trial.run(function, *map_leaves(operands, _described))
    node_args, node_kwargs = map_leaves(operands, _measured)

    def lazily(value: Any, function: Any, args: tuple[Any, ...], kwargs: Any = None) -> Any:
        if isinstance(value, Length):
            measure = None if value.is_exact else LazyArray(function, _INTEGER, args, kwargs)
            return _length(value.expr, measure)
        return LazyArray(function, value, args, kwargs) if isinstance(value, Form) else value

    if isinstance(outcome, Form | Length) or not isinstance(outcome, tuple | list):
        return lazily(outcome, function, node_args, node_kwargs)
    results = LazyArray(function, Form((), np.dtype(object)), node_args, node_kwargs)
    items = [lazily(item, Item(position), (results,)) for position, item in enumerate(outcome)]
    return getattr(type(outcome), "_make", type(outcome))(items)


def _described(leaf: Any) -> Any:
    if isinstance(leaf, Size):
        return Length(leaf.expr, leaf.measure is None)
    return leaf.form if isinstance(leaf, LazyArray) else leaf


def _measured(leaf: Any) -> Any:
    return leaf.measure if isinstance(leaf, Size) and leaf.measure is not None else leaf


def _bincount(function: Any, x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    """With bins that are known now, so is the result's length."""
    is_known = not isinstance(x, Lazy) or isinstance(getattr(x, "function", None), Literal)
    if not is_known or weights is None:
        return record(function, (x, weights, minlength), {})
    totals = record(np.zeros, (len(np.bincount(np.asarray(x), minlength=minlength)),), {})
    bins = np.asarray(x, np.intp)
    if np.shape(weights) != bins.shape:
        raise ValueError("The weights and list don't have the same length.")
    amounts = record(np.ndarray.astype, (weights, float), {"casting": "safe"})
    return record(segments.added_at, (totals, bins, amounts), {})


def _flatten(function: Any, a: Any, order: Any = "C") -> Any:
    if order not in ("K", "A"):
        return record(function, (a, order), {})
    flat = record(function, (a, "C"), {})
    return flat if np.ndim(a) < 2 else Unordered(flat)


def _getitem(function: Any, array: Any, key: Any) -> Any:
    key = map_leaves(key, lambda leaf: leaf._as_index() if isinstance(leaf, LazyArray) else leaf)
    return record(function, (array, key), {})


_REWRITES: dict[Any, Callable[..., Any]] = {
    operator.getitem: _getitem,
    np.bincount: _bincount,
    np.ravel: _flatten,
    np.ndarray.flatten: _flatten,
}
