"""What code that runs in Python can get at, through its arguments, its object and its globals."""

from __future__ import annotations

import gc
import operator
import sys
import sysconfig
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from queue import SimpleQueue
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.memory import datamodel, inputs
from isotach.frontend.source import names_used

_ATOMS = (float, int, bool, str, bytes, complex, type(None), CodeType, np.generic, np.dtype)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# Code that uses one of these can read an attribute without naming it.
_REFLECTIVE = frozenset(
    {"getattr", "__getattribute__", "vars", "__dict__", "attrgetter", "asdict", "astuple", "dumps"}
)
# The methods that SciPy calls on any object, and the special ones that take no part in a computation.
_CALLED_BY_SOLVERS = frozenset({"matvec", "rmatvec", "matmat", "rmatmat"})
_IDLE = frozenset({"__init__", "__post_init__", "__new__", "__del__", "__repr__", "__str__", "__eq__"})


class Reach:
    """The objects that code which is given `roots` can get at. Libraries' own variables are left out.

    Code reads only what it names of a module or a class, and `by_name` of a plain instance too.
    """

    def __init__(self, roots: Iterable[Any], by_name: bool = False) -> None:
        self.objects: dict[int, Any] = {}
        self.names = set(_CALLED_BY_SOLVERS)
        self._by_name = by_name
        self._spaces: list[Mapping[str, Any]] = []
        self._instances: dict[int, Mapping[str, Any]] = {}
        pending = list(roots)
        while pending:
            pending += self._visit(pending.pop())
            pending = pending or [m for m in self._named() if self._is_new(m)]
        self.objects |= {id(space): space for space in self._spaces if isinstance(space, dict)}

    def _is_new(self, value: Any) -> bool:
        return id(value) not in self.objects and not issubclass(type(value), _ATOMS)

    def _visit(self, value: Any) -> list[Any]:
        if not self._is_new(value):
            return []
        if type(value) in weakref.ProxyTypes:
            self.objects[id(value)] = None
            with suppress(ReferenceError):
                return [value.__repr__.__self__]
            return []
        self.objects[id(value)] = value
        if type(value) in (list, tuple, dict):
            # A table may be long.
            return [member for member in gc.get_referents(value) if type(member) not in _ATOMS]
        if (
            value is getattr
            or value is vars
            or isinstance(value, operator.attrgetter | operator.methodcaller)
        ):
            self.names.add("getattr")
        if isinstance(value, FunctionType):
            if _is_users(value):
                self.names.update(names_used(value.__code__))
                self._spaces.append(value.__globals__)
            return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        if isinstance(value, ModuleType | type):
            self._spaces += [vars(value)] * _is_users(value)
            return [*value.__bases__, *_special_methods(value)] if isinstance(value, type) else []
        if self._by_name and _is_plain(type(value)):
            self._instances[id(value)] = members(value)
            return [type(value)]
        return _referents(value)

    def _named(self) -> Iterator[Any]:
        for space in self._spaces:
            yield from (
                space[name] for name in (space if "globals" in self.names else self.names.intersection(space))
            )
        for held in self._instances.values():
            yield from (member for name, member in held.items() if self._may_name(name))

    def _may_name(self, attribute: Any) -> bool:
        return attribute in self.names or not self.names.isdisjoint(_REFLECTIVE)

    def can_read(self, owner: Any, key: Any) -> bool:
        if id(owner) in self._instances:
            return self._may_name(key)
        return id(owner) in self.objects and (
            key in self.names or "globals" in self.names or not _is_namespace(owner)
        )

    def arrays(self) -> list[Any]:
        return [v for v in self.objects.values() if isinstance(v, np.ndarray) or inputs.is_array(v)]


def members(value: Any) -> dict[Any, Any]:
    """What an object holds, by key or else by position."""
    if isinstance(value, list | dict):
        return dict(enumerate(value) if isinstance(value, list) else value)
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    held: dict[Any, Any] = {
        name: datamodel.stored(name, value)
        for name in (("cell_contents",) if isinstance(value, CellType) else slots)
        if not name.startswith("__")
    }
    if isinstance(value, deque | set | SimpleQueue | np.ndarray):
        held |= dict(enumerate(_referents(value)))
    with suppress(Unsupported):
        getter = vars if isinstance(value, threading.local) else datamodel.dict_getter(type(value))
        held |= getter(value) if getter and not isinstance(value, type) else {}
    return held


def _referents(value: Any) -> list[Any]:
    """NumPy hides from the garbage collector what its objects hold, and so does a weak reference."""
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, np.flatiter):
        return [value.base]
    if isinstance(value, np.nditer | np.broadcast):
        return list(getattr(value, "operands" if isinstance(value, np.nditer) else "iters", ()))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return list(value.flat)
    return [] if inputs.is_array(value) else gc.get_referents(value)


def _is_users(definition: Any) -> bool:
    if isinstance(definition, FunctionType):
        return not syntax.is_library(definition) and not str(definition.__module__).startswith("isotach.")
    name = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    is_installed = file is None or any(file.startswith(folder) for folder in _INSTALLED)
    return name == "__main__" or not (is_installed or name.startswith("isotach"))


def _is_plain(cls: type) -> bool:
    """Whether no library's method reads the attributes of an instance."""
    return all(base in (object, SimpleNamespace) or _is_users(base) for base in cls.__mro__)


def _special_methods(cls: type) -> list[Any]:
    own = vars(cls).items() if _is_users(cls) else ()
    return [m for name, m in own if name.endswith("__") and name not in _IDLE and type(m) is FunctionType]


def _is_namespace(owner: Any) -> bool:
    return isinstance(owner, type | ModuleType) or (isinstance(owner, dict) and "__builtins__" in owner)
