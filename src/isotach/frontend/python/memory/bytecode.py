"""The attributes, variables and keys that Python code may assign, told from its bytecode."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice, pairwise
from types import CodeType, FunctionType, GeneratorType, MethodType
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.knowledge import ANY_NAME, deleted
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.memory import datamodel
from isotach.frontend.source import closure_of

_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "DELETE_ATTR", "DELETE_GLOBAL")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_BY_NAME = frozenset({"setattr", "__setattr__", "__setitem__", "setitem", "update"})
# Code that uses one of these may assign a name that its text does not hold.
_BY_ANY_NAME = frozenset({"exec", "eval", "setattr", "delattr", "globals"})
_ITEM_STORES = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_RESIZERS = frozenset({"append", "extend", "insert", "pop", "popitem", "remove", "clear", "add", "discard"})
_RESIZERS |= {"update", "setdefault", "+=", "|="}
_MOST_ITEMS = 256
# The functions and attributes through which a program or a callback changes what is logged.
LOGGING = ("setLevel", "disable", "basicConfig", "dictConfig", "fileConfig")


@lru_cache(maxsize=4096)
def in_code(code: CodeType) -> tuple[str, ...]:
    # A call makes its own cells anew, but a generator that is resumed has had them for a while.
    return tuple(dict.fromkeys(_assigned(code, () if code.co_flags & _RESUMABLE else code.co_cellvars)))


def _assigned(code: CodeType, new_cells: tuple[str, ...]) -> Iterator[str]:
    instructions = list(dis.get_instructions(code))
    for step in instructions:
        if step.opname in _STORES and not (step.opname == "STORE_DEREF" and step.argval in new_cells):
            yield step.argval
    yield from (deleted(step.argval) for step in instructions if step.opname == "DELETE_ATTR")
    yield from (name for name in LOGGING if name in code.co_names)
    if "setflags" in code.co_names:
        yield "writeable"
    if not _BY_ANY_NAME.isdisjoint(code.co_names):
        yield ANY_NAME
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _assigned(constant, constant.co_cellvars)
    for key in _keys(code, instructions):
        yield from (name for name in (key if type(key) is tuple else [key]) if type(name) in (str, int))


def _keys(code: CodeType, instructions: list[dis.Instruction]) -> Sequence[Any]:
    """The constants that the code may store under: any, unless each key is written where it is used."""
    stores = [(key, step) for key, step in pairwise(instructions) if step.opname == "STORE_SUBSCR"]
    are_plain = all(key.opname == "LOAD_CONST" and not step.is_jump_target for key, step in stores)
    if are_plain and _BY_NAME.isdisjoint(code.co_names):
        return [key.argval for key, _ in stores]
    return code.co_consts


def _within(value: Any) -> list[Any]:
    """What a container, a bound method or a wrapper holds."""
    if type(value) in (list, tuple, dict):
        return list(islice(value.values() if type(value) is dict else value, _MOST_ITEMS))
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if type(value) is FunctionType:
        return [vars(value).get("__wrapped__")]
    return [value.func, *value.args] if type(value) is partial else []


def reached(function: Any, given: Sequence[Any]) -> dict[CodeType, list[Any]]:
    """The code of the function, and of those that it may call by name or as a method; and what each sees."""
    found: dict[CodeType, list[Any]] = {}
    seen: set[FunctionType] = set()
    pending: list[tuple[Any, list[Any]]] = [(function, [])]
    while pending:
        function, owner = pending.pop()
        near = [*given, *owner]
        names: tuple[str, ...] = ()
        if type(function) is FunctionType:
            if function in seen or syntax.is_library(function):
                continue
            seen.add(function)
            names = function.__code__.co_names
            near += [
                *_within(function),
                *closure_of(function).values(),
                *map(function.__globals__.get, names),
            ]
            near += function.__defaults__ or ()
        near = _two_steps_from(_two_steps_from(near, partial(_attributes, names)), _within)
        if type(function) is FunctionType:
            found.setdefault(function.__code__, []).extend(near)
        for generator in (value for value in near if type(value) is GeneratorType):
            found.setdefault(generator.gi_code, [])
        kinds = {id(type(value)): type(value) for value in near}
        members = {key: [datamodel.lookup(cls, name) for name in names] for key, cls in kinds.items()}
        methods = [(member, [value]) for value in near for member in members[id(type(value))]]
        callees = (*((value, []) for value in near), *methods)
        pending += [(callee, owner) for callee, owner in callees if type(callee) is FunctionType]
    return found


def _attributes(names: tuple[str, ...], owner: Any) -> list[Any]:
    with suppress(Unsupported):
        return [value for value in map(datamodel.own_attributes(owner).get, names) if value is not None]
    return []


def _two_steps_from(values: list[Any], step: Callable[[Any], list[Any]]) -> list[Any]:
    """The values, and then what one step and two lead to, each once."""
    found, done = {id(value): value for value in values}, 0
    for _ in range(2):
        fresh, done = list(found.values())[done:], len(found)
        found |= {id(inner): inner for value in fresh for inner in step(value)}
    return list(found.values())


@lru_cache(maxsize=4096)
def may_resize(code: CodeType) -> bool:
    """Whether the code may change the size of a list, dict or set."""
    steps = dis.get_instructions(code)
    return any(
        step.opname in _ITEM_STORES or step.argrepr in _RESIZERS for step in steps
    ) or not _RESIZERS.isdisjoint(code.co_names)


def note_stores(t: Trace, code: CodeType, but: str | None = None) -> None:
    """Expect no more of any attribute, variable or key that this code assigns than its type."""
    for name in in_code(code):
        if name != but:
            t.memory.note_volatile(name)
