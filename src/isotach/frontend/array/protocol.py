"""What makes an object act like an ndarray: operators, methods and NumPy's protocols, as function calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach.frontend.array.registry import Unsupported

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
# Methods that are the function of the same name.
_METHODS = (
    *("all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat", "round"),
    *("searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var"),
)
_OWN_METHODS = (
    *("astype", "conj", "conjugate", "copy", "fill"),
    *("flatten", "item", "reshape", "sort", "transpose"),
)
_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
}


class ArrayProtocol:
    """Turns all that can be done to an array into `self.apply(function, args, kwargs)`."""

    __slots__ = ()
    __hash__ = object.__hash__

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.apply(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.apply(function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.apply(operator.getitem, (self, key), {})

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            return self.apply(_ATTRIBUTES[name], (self,), {})
        if name in _METHODS:
            return partial(self._method, getattr(np, name))
        if name in _OWN_METHODS:
            return partial(self._method, getattr(np.ndarray, name))
        if not name.startswith("_") and (
            hasattr(np.ndarray, name) or hasattr(int, name) or hasattr(float, name)
        ):
            raise Unsupported(f".{name} has no compiled form")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    if TYPE_CHECKING:  # these are attached below

        def __eq__(self, other: object) -> Any: ...
        def __sub__(self, other: Any) -> Any: ...
        def __mul__(self, other: Any) -> Any: ...
        def __rmul__(self, other: Any) -> Any: ...
        def __floordiv__(self, other: Any) -> Any: ...
        def __invert__(self) -> Any: ...

    def _method(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.apply(function, (self, *args), kwargs)


def forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self.apply(function, (self, *others), {})


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.apply(function, (other, self), {})


for _name in (*BINARY_OPERATORS, "divmod"):
    _function = divmod if _name == "divmod" else getattr(operator, f"__{_name}__")
    setattr(ArrayProtocol, f"__{_name}__", forward(_function))
    setattr(ArrayProtocol, f"__r{_name}__", _reflected(_function))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(ArrayProtocol, f"__{_name}__", forward(getattr(operator, _name)))
