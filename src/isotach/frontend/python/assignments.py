"""The attributes, variables and keys that Python code may assign, told from its bytecode."""

from __future__ import annotations

import dis
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python import analysis, datamodel
from isotach.frontend.python.state import ANY_NAME, deleted
from isotach.frontend.source import closure_of

_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "DELETE_ATTR", "DELETE_GLOBAL")
_BY_NAME = frozenset({"setattr", "__setattr__", "__setitem__", "setitem", "update"})
# Code that uses one of these may assign a name that its text does not hold.
_BY_ANY_NAME = frozenset({"exec", "eval", "setattr", "delattr", "globals"})


def in_code(code: CodeType) -> Iterator[str]:
    instructions = list(dis.get_instructions(code))
    yield from (step.argval for step in instructions if step.opname in _STORES)
    yield from (deleted(step.argval) for step in instructions if step.opname == "DELETE_ATTR")
    if not _BY_ANY_NAME.isdisjoint(code.co_names):
        yield ANY_NAME
    by_name = not _BY_NAME.isdisjoint(code.co_names) or any(s.opname == "STORE_SUBSCR" for s in instructions)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from in_code(constant)
        elif by_name:
            yield from (
                name for name in (constant if type(constant) is tuple else [constant]) if type(name) is str
            )


def reached(function: FunctionType, given: Iterable[Any]) -> list[CodeType]:
    """The code of the function, and of those that it may call by name or as a method of what it can see."""
    found: dict[FunctionType, None] = {}
    pending = [(function, list(given))]
    while pending:
        function, near = pending.pop()
        if function in found or analysis.is_library(function):
            continue
        found[function] = None
        names = function.__code__.co_names
        near += [*closure_of(function).values(), *map(function.__globals__.get, names)]
        for value in near.copy():
            with suppress(Unsupported):
                near += map(datamodel.own_attributes(value).get, names)
        methods = [(datamodel.lookup(type(value), name), [value]) for value in near for name in names]
        callees = (*((value, []) for value in near), *methods)
        pending += [(callee, owner) for callee, owner in callees if type(callee) is FunctionType]
    return [each.__code__ for each in found]
