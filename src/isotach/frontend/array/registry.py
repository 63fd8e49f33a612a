"""Which Python and NumPy functions compile, and by which handler."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Generic, TypeVar

import numpy as np

from isotach.frontend.array.cupy_names import numpy_twin
from isotach.ir import Expr

Handler = TypeVar("Handler", bound=Callable[..., Any])
Entry = TypeVar("Entry")


class Unimported(Generic[Entry]):
    """Entries for functions of modules that the user may never import, by their names."""

    def __init__(self) -> None:
        self._modules: dict[str, dict[str | None, Entry]] = {}

    def add(self, module: str, name: str | None, entry: Entry) -> None:
        """Without a name, it is for each of the module's ufuncs."""
        self._modules.setdefault(module, {})[name] = entry

    def get(self, function: Any) -> Entry | None:
        own = function.__name__ if isinstance(function, np.ufunc) else None
        for module, entries in self._modules.items():
            if function is not None and (members := getattr(sys.modules.get(module), "__dict__", None)):
                for name, entry in entries.items():
                    if members.get(name or own) is function:
                        return entry
        return None


_handlers: dict[Any, Callable[..., Any]] = {}
_ufunc_methods: dict[str, Callable[..., Any]] = {}
_optional = Unimported[Callable[..., Any]]()


class Unsupported(Exception):
    """This cannot be compiled, though Python may well run it. Nothing has been emitted for it."""

    def __init__(self, reason: str, follows: Expr | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        # The unknown value to blame. If it follows a loop's variable, unrolling that loop might help.
        self.follows = follows


def handles(*functions: Any, given: Sequence[Any] = ()) -> Callable[[Handler], Handler]:
    """Register `handler(*given, builder, *args, **kwargs)`. Undeclared arguments are unsupported."""

    def register(handler: Handler) -> Handler:
        _handlers.update(dict.fromkeys(functions, partial(handler, *given) if given else handler))
        return handler

    return register


def handles_ufunc_method(name: str) -> Callable[[Handler], Handler]:
    """Register `handler(ufunc, builder, *args, **kwargs)` for that method of every ufunc."""

    def register(handler: Handler) -> Handler:
        _ufunc_methods[name] = handler
        return handler

    return register


def handles_optional(module: str, name: str | None, handler: Callable[..., Any]) -> None:
    """Register `handler(function, builder, *args, **kwargs)` without importing the function's module."""
    _optional.add(module, name, handler)


def _find_optional(function: Any) -> Callable[..., Any] | None:
    handler = _optional.get(function)
    return handler and _bound(handler, function)


def _find(function: Any) -> Callable[..., Any] | None:
    if inspect.isbuiltin(function) and isinstance(ufunc := function.__self__, np.ufunc):
        method = _ufunc_methods.get(function.__name__)
        return _bound(method, ufunc) if method and ufunc in _handlers else None
    try:
        return _handlers.get(function) or _find_optional(function) or _handlers.get(numpy_twin(function))
    except TypeError:
        return None


@cache
def _bound(handler: Callable[..., Any], function: Any) -> Callable[..., Any]:
    return partial(handler, function)


def supports(function: Any) -> bool:
    return _find(function) is not None


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def handler_for(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    handler = _find(function)
    if handler is None:
        raise Unsupported(f"{name_of(function)} has no compiled form")
    if not _accepts(handler, len(args), tuple(kwargs)):
        raise Unsupported(f"{name_of(function)} has no compiled form with these arguments")
    return handler


@cache
def _accepts(handler: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(handler).bind(*[None] * (count + 1), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
