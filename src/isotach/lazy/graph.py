"""The immutable graph."""

from __future__ import annotations

import hashlib
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from isotach.errors import Location
from isotach.frontend.array import Builder, Unsupported
from isotach.frontend.array.protocol import ArrayProtocol
from isotach.frontend.array.values import product
from isotach.ir import Expr, build
from isotach.ir.affine import affine
from isotach.ir.printer import format_expr
from isotach.lazy import trial
from isotach.lazy.trial import Form, Length, leaves, map_leaves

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
