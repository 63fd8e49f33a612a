"""Signal handlers are callbacks that may run at any moment, so what they store is read afresh each time."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import signal
import weakref
from types import FunctionType, MethodType
from typing import Any

from isotach.frontend.python.memory import bytecode, datamodel

# Among the names that handlers store to, it says that one may change the size of a container.
_RESIZES = "[]"
# Real-time signals are left out: every call of a program with a loop pays for each number here.
_SIGNALS = tuple(number for number in map(int, signal.valid_signals()) if number < 32)
_NO_EFFECTS = frozenset[str](), frozenset[int]()
_stores: weakref.WeakKeyDictionary[FunctionType, frozenset[str]] = weakref.WeakKeyDictionary()


def _handlers() -> list[Any]:
    # The wrapper in `signal` makes an enum of each result, at twenty times the cost.
    found = filter(callable, map(_signal.getsignal, _SIGNALS))
    return [handler for handler in found if handler is not signal.default_int_handler]


def effects(_: Any = None) -> tuple[frozenset[str], frozenset[int]]:
    """The names that the present handlers may assign, and the identities of what they may resize."""
    if not (handlers := _handlers()):
        return _NO_EFFECTS
    resized = frozenset(id(container) for handler in handlers for container in resized_by(handler))
    return frozenset[str]().union(*map(stored_by, handlers)), resized


def stored_by(handler: Any) -> frozenset[str]:
    function, given = _unwrapped(handler)
    names = frozenset(arg for arg in given if type(arg) is str)
    if type(function) is not FunctionType:
        return names
    if function not in _stores:
        reached = bytecode.reached(function, given)
        _stores[function] = frozenset(name for code in reached for name in bytecode.in_code(code))
        _stores[function] |= {_RESIZES} if any(map(bytecode.may_resize, reached)) else set()
    return names | _stores[function]


def resized_by(handler: Any) -> list[Any]:
    """The lists, dicts and sets whose sizes the handler may change."""
    if _RESIZES not in stored_by(handler):
        return []
    reached = bytecode.reached(*_unwrapped(handler))
    seen = (value for code, values in reached.items() if bytecode.may_resize(code) for value in values)
    return [value for value in seen if isinstance(value, list | dict | set)]


def _unwrapped(handler: Any) -> tuple[Any, list[Any]]:
    """The function that a handler runs, and the objects that it is given."""
    given = []
    if isinstance(handler, functools.partial):
        handler, given = handler.func, [*handler.args, *handler.keywords.values()]
    given.append(handler.__self__ if isinstance(handler, MethodType) else handler)
    function = getattr(handler, "__func__", handler)
    return function if type(function) is FunctionType else datamodel.lookup(type(handler), "__call__"), given
