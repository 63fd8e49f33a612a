"""Putting a program's arrays and attributes back as they were before a tool ran it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from isotach.backends.gpu import foreign, transfers
from isotach.ir import visit
from isotach.runtime.binder import Finder, Mismatch, unseen_steps
from isotach.runtime.binding import Source
from isotach.runtime.call import Call
from isotach.runtime.compiled import Compiled
from isotach.runtime.contract import access_path
from isotach.tools.generators import rewinders

# State is shallow; these keep the search out of whatever else an object happens to refer to.
_DEEPEST = 24
_MOST_OBJECTS = 200_000
_LEAVES = (str, bytes, int, float, complex, np.generic, type(None), type, ModuleType, FunctionType, Compiled)
_ABSENT = object()


class Snapshot:
    """The state that a call's arguments and bindings lead to.

    Without callbacks every change is the program's, and all are undone. A callback's own bookkeeping, such
    as a log, is left: then only arrays, the places that hold them, random generators, and what the
    program uses go back.
    """

    def __init__(self, call: Call) -> None:
        contract = call.contract
        self._contract = contract
        # An array that is bound in mid-call may be any that can be reached.
        self._keeps_all = contract.has_callbacks or len(contract.traced.bindings) > 1
        self._arrays: dict[int, tuple[Any, Any]] = {}
        self._owners: list[tuple[Any, dict[Any, Any]]] = []
        self._holds_arrays: dict[int, bool] = {}
        self._named: list[tuple[Any, Any, Any]] = []
        find = Finder(call.args, call.kwargs, {})
        for name, array in call.inputs.arrays.items():
            if self._keeps_all or name in contract.written:
                self._keep(array)
        for source, names in contract.previews:
            if not contract.written.isdisjoint(names):
                with suppress(Mismatch):
                    self._keep(find(source))
        # Holding these keeps their ids from being used again.
        self._roots = [*call.args, *call.kwargs.values()]
        for step in _steps(call):
            with suppress(Mismatch):
                self._roots.append(find(step))
                if step.parent and step.step in ("attribute", "item"):
                    self._name(find(step.parent), step.key)
        for root in self._roots:
            self._visit(root, 0)
        self._rewinders = (
            rewinders([*self._roots, *contract.traced.functions]) if contract.has_callbacks else []
        )

    def _keep(self, array: Any) -> None:
        if id(array) in self._arrays:
            return
        if isinstance(array, np.ndarray):
            if array.flags.writeable:
                self._arrays[id(array)] = array, array.copy("K")
        elif foreign.is_device_array(array) and foreign.describe(array).writeable:
            self._arrays[id(array)] = array, transfers.to_host(array)

    def _name(self, owner: Any, key: Any) -> None:
        with suppress(TypeError):  # The key may be a slice.
            if (value := _get(owner, key)) is not _ABSENT:
                self._named.append((owner, key, value))

    def _visit(self, value: Any, depth: int) -> bool:
        """Note what `value` holds, and say whether that is any array."""
        if isinstance(value, _LEAVES) or depth > _DEEPEST or len(self._owners) > _MOST_OBJECTS:
            return False
        if id(value) not in self._holds_arrays:
            is_array = isinstance(value, np.ndarray) or foreign.is_device_array(value)
            self._holds_arrays[id(value)] = is_array
            if is_array and self._keeps_all:
                self._keep(value)
            elif not is_array and not _is_namespace(value):
                contents = _contents(value)
                self._owners.append((value, contents))
                found = [self._visit(item, depth + 1) for item in contents.values()]
                self._holds_arrays[id(value)] = any(found)
        return self._holds_arrays[id(value)]

    def restore(self) -> None:
        everything = not self._contract.has_callbacks
        for owner, before in self._owners:
            now = _contents(owner)
            if everything and list(now) != list(before):
                _refill(owner, before, now)
                continue
            for key, value in before.items():
                is_programs = everything or key in self._contract.traced.stored_keys
                if now.get(key, _ABSENT) is not value and (is_programs or self._holds_arrays.get(id(value))):
                    _put(owner, key, value)
        for owner, key, value in self._named:
            if _get(owner, key) is not value:
                _put(owner, key, value)
        for rewind in self._rewinders:
            rewind()
        for array, saved in self._arrays.values():
            if isinstance(array, np.ndarray):
                array[...] = saved
            else:
                transfers.assign(array, saved)


def _steps(call: Call) -> Iterator[Source]:
    """Each step on the way to what the program reads at entry."""
    entry = call.contract.entry
    # The front end also binds numbers that only a callback uses.
    used = {access_path(node.value) for node in visit.nodes(call.contract.program.body) if node.op == "var"}
    scalars = [scalar for scalar in entry.scalars if access_path(scalar.var.value) in used]
    seen: dict[Source, None] = {}
    items: list[Any] = [*entry.guards, *entry.arrays, *scalars, *entry.objects]
    for item in items:
        seen.update(dict.fromkeys(unseen_steps(item.source, seen)))
    return iter(seen)


def _is_namespace(value: Any) -> bool:
    return type(value) is dict and ("__builtins__" in value or "__spec__" in value)


def _slots(owner: Any) -> dict[str, MemberDescriptorType]:
    classes = [cls for cls in type(owner).__mro__ if "__slots__" in vars(cls)]
    members = (item for cls in classes for item in vars(cls).items())
    return {name: member for name, member in members if isinstance(member, MemberDescriptorType)}


def _attributes(owner: Any) -> Any:
    try:
        return object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return {}


def _contents(owner: Any) -> dict[Any, Any]:
    """What an object holds, by key, position or attribute. None of the user's code runs."""
    if isinstance(owner, dict):
        return dict(dict.items(owner))
    if isinstance(owner, list | tuple | deque):
        return dict(enumerate(owner))
    if isinstance(owner, MethodType):
        return {"__self__": owner.__self__}
    found = dict(_attributes(owner))
    for name, member in _slots(owner).items():
        with suppress(AttributeError):
            found[name] = member.__get__(owner)
    with suppress(ValueError):
        if isinstance(owner, CellType):
            found["cell_contents"] = owner.cell_contents
    return found


def _get(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict):
        return dict.get(owner, key, _ABSENT)
    if isinstance(owner, list | deque):
        return owner[key] if type(key) is int and -len(owner) <= key < len(owner) else _ABSENT
    return _ABSENT if isinstance(owner, tuple) else _contents(owner).get(key, _ABSENT)


def _put(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, list | deque) and key >= len(owner):
        owner.append(value)
    elif isinstance(owner, dict | list | deque):
        owner[key] = value
    elif isinstance(owner, type | CellType):
        setattr(owner, key, value)
    elif member := _slots(owner).get(key):
        member.__set__(owner, value)
    else:
        _attributes(owner)[key] = value


def _refill(owner: Any, before: dict[Any, Any], now: dict[Any, Any]) -> None:
    """Undo a change in which keys an object has."""
    if isinstance(owner, dict | list | deque):
        owner.clear()
    else:
        for name in now.keys() - before.keys():
            object.__delattr__(owner, name)
    for key, value in before.items():
        _put(owner, key, value)
