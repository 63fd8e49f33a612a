"""Signal handlers are callbacks that may run at any moment, so what they store is read afresh each time."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import signal
import weakref
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python import analysis, datamodel
from isotach.frontend.source import closure_of

# Real-time signals are left out: every call of a program with a loop pays for each number here.
_SIGNALS = tuple(number for number in map(int, signal.valid_signals()) if number < 32)
_stores: weakref.WeakKeyDictionary[FunctionType, frozenset[str]] = weakref.WeakKeyDictionary()


def stored_names(_: Any = None) -> frozenset[str]:
    """The attributes, variables and keys that the handlers which are installed now may assign."""
    names: frozenset[str] = frozenset()
    # The wrapper in `signal` makes an enum of each result, at twenty times the cost.
    for handler in filter(callable, map(_signal.getsignal, _SIGNALS)):
        if handler is not signal.default_int_handler:
            names = names.union(*_names_of(handler))
    return names


def _names_of(handler: Any) -> Iterator[frozenset[str]]:
    if isinstance(handler, functools.partial):
        yield frozenset(arg for arg in handler.args if type(arg) is str)
        handler = handler.func
    owner = handler.__self__ if isinstance(handler, MethodType) else handler
    function = getattr(handler, "__func__", handler)
    function = function if type(function) is FunctionType else datamodel.lookup(type(handler), "__call__")
    if type(function) is FunctionType:
        if function not in _stores:
            reached = _reached(function, owner, {})
            _stores[function] = frozenset(
                name for each in reached for name in analysis.stored_names(each.__code__)
            )
        yield _stores[function]


def _reached(function: FunctionType, owner: Any, found: dict[FunctionType, None]) -> dict[FunctionType, None]:
    """The function, and those that it may call by a name of its own or as a method of what it names."""
    if function not in found and not analysis.is_library(function):
        found[function] = None
        names = function.__code__.co_names
        near = [owner, *closure_of(function).values(), *map(function.__globals__.get, names)]
        for value in near.copy():
            with suppress(Unsupported):
                near += map(datamodel.own_attributes(value).get, names)
        methods = [(datamodel.lookup(type(value), name), value) for value in near for name in names]
        for callee, its_owner in (*((value, None) for value in near), *methods):
            if type(callee) is FunctionType:
                _reached(callee, its_owner, found)
    return found
