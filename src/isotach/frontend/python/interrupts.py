"""Signal handlers are callbacks that may run at any moment, so what they store is read afresh each time."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import signal
import weakref
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

from isotach.frontend.python import assignments, datamodel

# Real-time signals are left out: every call of a program with a loop pays for each number here.
_SIGNALS = tuple(number for number in map(int, signal.valid_signals()) if number < 32)
_stores: weakref.WeakKeyDictionary[FunctionType, frozenset[str]] = weakref.WeakKeyDictionary()


def stored_names(_: Any = None) -> frozenset[str]:
    """The attributes, variables and keys that the handlers which are installed now may assign."""
    names: frozenset[str] = frozenset()
    # The wrapper in `signal` makes an enum of each result, at twenty times the cost.
    for handler in filter(callable, map(_signal.getsignal, _SIGNALS)):
        if handler is not signal.default_int_handler:
            names |= stored_by(handler)
    return names


def stored_by(handler: Any) -> frozenset[str]:
    return frozenset[str]().union(*_names_of(handler))


def _names_of(handler: Any) -> Iterator[frozenset[str]]:
    if isinstance(handler, functools.partial):
        yield frozenset(arg for arg in handler.args if type(arg) is str)
        handler = handler.func
    owner = handler.__self__ if isinstance(handler, MethodType) else handler
    function = getattr(handler, "__func__", handler)
    function = function if type(function) is FunctionType else datamodel.lookup(type(handler), "__call__")
    if type(function) is FunctionType:
        if function not in _stores:
            reached = assignments.reached(function, [owner])
            _stores[function] = frozenset(name for code in reached for name in assignments.in_code(code))
        yield _stores[function]
