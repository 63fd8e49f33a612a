"""What code that runs in Python can get at, through its arguments, its object and its globals."""

from __future__ import annotations

import gc
import sys
import sysconfig
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from isotach.frontend.python import syntax
from isotach.frontend.python.memory import inputs

_ATOMS = (str, bytes, int, float, complex, type(None), CodeType, np.generic, np.dtype)


def reachable(roots: Iterable[Any]) -> tuple[dict[int, Any], set[str]]:
    """The objects that code which is given these can get at, and the names that it uses.

    Libraries' own variables are left out.
    """
    found: dict[int, Any] = {}
    pending, names = list(roots), set[str]()
    namespaces: list[Mapping[str, Any]] = []
    while pending:
        if type(value := pending.pop()) in weakref.ProxyTypes:
            found[id(value)] = None
            with suppress(ReferenceError):
                pending.append(value.__repr__.__self__)
        elif id(value) not in found and not isinstance(value, _ATOMS):
            found[id(value)] = value
            if isinstance(value, FunctionType):
                pending += (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
                if _is_users(value):
                    names.update(_names(value.__code__))
                    namespaces.append(value.__globals__)
            elif isinstance(value, ModuleType | type):
                namespaces += [vars(value)] * _is_users(value)
            else:
                pending += referents(value)
        if not pending:
            members = (space.get(name) for space in namespaces for name in names.intersection(space))
            pending = [m for m in members if id(m) not in found and not issubclass(type(m), _ATOMS)]
    return found | {id(space): space for space in namespaces if isinstance(space, dict)}, names


def referents(value: Any) -> list[Any]:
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


_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def can_read(objects: Mapping[int, Any], names: set[str], owner: Any, key: Any) -> bool:
    """Whether code that reaches these objects, and uses these names, can get at that member."""
    return id(owner) in objects and (key in names or not _is_namespace(owner))


def _is_namespace(owner: Any) -> bool:
    """All code reaches its module and its class, but reads only what it names."""
    return isinstance(owner, type | ModuleType) or (isinstance(owner, dict) and "__builtins__" in owner)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def arrays_among(objects: Mapping[int, Any]) -> list[Any]:
    return [value for value in objects.values() if isinstance(value, np.ndarray) or inputs.is_array(value)]
