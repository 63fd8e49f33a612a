"""The random generators that a call can draw from, and putting them back."""

from __future__ import annotations

import gc
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from isotach.runtime.dispatch import Dispatcher

_MOST_OBJECTS = 200_000
_PLAIN = frozenset((str, bytes, int, float, bool, type(None)))
# These lead to all of the interpreter, or to the compiler's own data.
_DEAD_ENDS = (ModuleType, FrameType, CodeType, Dispatcher)
_LIBRARIES = frozenset((*sys.stdlib_module_names, "numpy", "isotach")) - {"__main__"}


def rewinders(roots: Iterable[Any]) -> list[Callable[[], object]]:
    """For each generator that `roots` lead to, and for the global ones: what restores its present state."""
    found: list[Callable[[], object]] = []
    for item in _reachable([*roots, np.random.random, random.random]):
        kind = type(item)
        if issubclass(kind, np.random.BitGenerator):
            found.append(partial(setattr, item, "state", item.state))
        elif issubclass(kind, np.random.RandomState):
            # It also holds the second of a pair of normal numbers.
            found.append(partial(item.set_state, item.get_state(legacy=False)))
        elif kind is np.random.SeedSequence:
            # It counts the generators that it has spawned.
            found.append(partial(item.__init__, **item.state))
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            found.append(partial(item.setstate, item.getstate()))
    return found


def _reachable(roots: list[Any]) -> Iterator[Any]:
    """The nearest come first. None of the user's code runs."""
    seen = {id(root): root for root in roots}
    pending = deque(seen.values())
    while pending:
        item = pending.popleft()
        yield item
        if len(seen) < _MOST_OBJECTS and not issubclass(type(item), _DEAD_ENDS):
            for other in _named_by(item) if type(item) is FunctionType else _held_by(item):
                if type(other) not in _PLAIN and id(other) not in seen:
                    seen[id(other)] = other
                    pending.append(other)


def _held_by(item: Any) -> list[Any]:
    if type(item) is np.ndarray and item.dtype == object:
        return list(item.flat)
    if issubclass(type(item), type) and _is_library(type.__getattribute__(item, "__module__")):
        return []
    is_namespace = type(item) is dict and "__builtins__" in item
    return [] if is_namespace else gc.get_referents(item)


def _is_library(module: Any) -> bool:
    """Whether its globals and classes are known to hold none of a model's state."""
    return type(module) is str and module.partition(".")[0] in _LIBRARIES


def _named_by(function: FunctionType) -> Iterator[Any]:
    """Its closure, defaults and attributes, and the globals that it names, also those of other modules."""
    yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
    if _is_library(function.__globals__.get("__name__")):
        return
    codes = [function.__code__]
    for code in codes:
        codes += (constant for constant in code.co_consts if type(constant) is CodeType)
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    namespaces = [function.__globals__]
    for namespace in namespaces:
        for value in map(namespace.get, names):
            if not issubclass(type(value), ModuleType):
                yield value
            elif not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))
