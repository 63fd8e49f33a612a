"""Access paths, such as `state.winds.u` or `fields['t']`, and the traced values that they lead to."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from isotach.frontend.array import Array, Scalar
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.escapes import Fails
from isotach.frontend.python.core.state import HeapSlot, Trace
from isotach.frontend.python.core.values import MISSING, Either, Keywords, Opaque, Value, is_number, retuple
from isotach.frontend.python.handlers import labelled
from isotach.frontend.python.handlers.scope import Scope
from isotach.frontend.python.memory import contents, heap, inputs
from isotach.frontend.python.objects import attributes
from isotach.labels import holding_attribute

# A name, then attributes and keys.
Path: TypeAlias = tuple[Any, ...]
Leaf: TypeAlias = Array | Scalar
# What gives the keys of a container, and None for anything else.
Keys: TypeAlias = Callable[[Trace, Value], Sequence[Any] | None]
RESULT = "return"


def parse(text: str) -> Path:
    if not isinstance(text, str):
        raise TypeError(f"an access path is a string such as 'state.h', not {text!r}")
    is_result = re.match(rf"{RESULT}\b", text) is not None
    try:
        node, keys = ast.parse("_" * is_result + text, mode="eval").body, []
        while isinstance(node, ast.Attribute | ast.Subscript):
            keys.append(node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice))
            node = node.value
        if isinstance(node, ast.Name):
            return (RESULT if is_result else node.id, *reversed(keys))
    except (SyntaxError, ValueError):
        pass
    raise ValueError(f"{text!r} is no access path, such as 'state.h' or \"fields['t']\"")


def labels(signature: inspect.Signature, count: int) -> list[str]:
    """The path of each positional argument."""
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL), "args")
    return (names + [f"{rest}[{n}]" for n in range(count - len(names))])[:count]


class Roots:
    """What paths begin with: the arguments, the result, and the variables that a function sees."""

    def __init__(
        self, t: Trace, function: Any, signature: inspect.Signature, args: list[Value], kwargs: Keywords
    ) -> None:
        self._t, self._function, self.args, self.kwargs = t, function, args, kwargs
        self._signature = signature
        self._positions = {parse(name): place for place, name in enumerate(labels(signature, len(args)))}
        self.result: Value = MISSING

    def find(self, path: Path) -> Value:
        """MISSING if there is no such thing."""
        value, keys = self._root(path)
        for key in keys:
            value = MISSING if value is MISSING else member(self._t, value, key)
        return value

    def _root(self, path: Path) -> tuple[Value, Path]:
        t, function, name = self._t, self._function, path[0]
        for length in (1, 2):
            if path[:length] in self._positions:
                return self.args[self._positions[path[:length]]], path[length:]
        value = self.result if name == RESULT else self.kwargs.get(name, MISSING)
        if (
            value is MISSING
            and isinstance(function, FunctionType)
            and name not in function.__code__.co_varnames
        ):
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
            if name in cells:
                value = heap.load(
                    t, HeapSlot(inputs.handle(t, cells[name], name), "attribute", "cell_contents"), name
                )
            elif name in function.__globals__:
                value = heap.load(
                    t, HeapSlot(inputs.handle(t, function.__globals__, "globals"), "item", name), name
                )
        return value, path[1:]

    def set_apart(self, path: Path) -> None:
        """Give a number that is an argument, or is in a tuple that is, a variable of its own."""

        def changed(value: Value, keys: Path) -> Value:
            if isinstance(value, tuple):
                fields = getattr(type(value), "_fields", ())
                chosen = [
                    not keys or keys[0] in (n, n - len(value), *fields[n : n + 1]) for n in range(len(value))
                ]
                return retuple(
                    type(value),
                    [changed(x, keys[1:]) if is_on else x for x, is_on in zip(value, chosen, strict=True)],
                )
            found = leaf(self._t, value) if is_number(value) or isinstance(value, Either) else None
            return self._t.builder.apart(found) if isinstance(found, Scalar) and not keys else value

        for length in (1, 2):
            if (position := self._positions.get(path[:length])) is not None:
                self.args[position] = changed(self.args[position], path[length:])
                return
        if path[0] in self.kwargs:
            self.kwargs[path[0]] = changed(self.kwargs[path[0]], path[1:])

    def advice(self, path: Path) -> str:
        """For a path that leads nowhere."""
        for length in reversed(range(1, len(path))):
            if (value := self._t.resolve(self.find(path[:length]))) is not MISSING:
                if leaf(self._t, value) is not None:
                    return "a path ends at a whole array or a number"
                return f"that {self._t.type_of(value).__name__} has no {path[length]!r}"
        parameter = self._signature.parameters.get(path[0])
        if parameter and parameter.default is not parameter.empty:
            return "pass that argument, since a default has no derivative"
        known = (*dict.fromkeys(own[0] for own in self._positions), *self.kwargs)
        return f"the arguments of this call are {', '.join(known)}"


def member(t: Trace, value: Value, key: Any) -> Value:
    value = t.resolve(value)
    if isinstance(value, Array | Scalar | Opaque):
        return value if isinstance(value, Opaque) else MISSING
    cls = t.type_of(value)
    is_item = issubclass(cls, dict | list) or (issubclass(cls, tuple) and not isinstance(key, str))
    is_item = is_item or not isinstance(key, str) or (hasattr(cls, "__getitem__") and not _has(t, value, key))
    try:
        with t.attempt():
            return Scope(t).item(value, key) if is_item else Scope(t).get(value, key)
    except Fails:
        return MISSING


def _has(t: Trace, value: Value, name: str) -> bool:
    return attributes.find(t, value, name) is not MISSING


def leaf(t: Trace, value: Value) -> Leaf | None:
    """The array or number, if it is one that can vary."""
    value = t.resolve(value)
    if isinstance(value, Either):
        value = unions.converted(t.builder, value, value.widest.type)
    found: Leaf
    if is_number(value):
        found = as_scalar(t.builder, value)
    elif isinstance(value, Array) or is_array_like(t, value):
        found = labelled.array_of(t, value)
    else:
        return None
    return found if found.dtype.kind in "fc" else None


def is_array_like(t: Trace, value: Value) -> bool:
    cls = t.type_of(value)
    return bool(holding_attribute(cls)) or heap.is_array_like(cls)


def dims(t: Trace, value: Value) -> tuple[str, ...] | None:
    """The names of an array's dimensions, if it has any."""
    value = t.resolve(value)
    return Scope(t).dims(value) if is_array_like(t, value) and not isinstance(value, Array) else None


def keys_of(t: Trace, value: Value) -> Sequence[Any] | None:
    """Those of a tuple, list, dict or dataclass."""
    if isinstance(value := t.resolve(value), Opaque | Either):
        return None
    cls: Any = t.type_of(value)
    if issubclass(cls, tuple | list):
        return range(len(value) if isinstance(value, tuple) else len(contents.of(t, value)))
    if issubclass(cls, dict):
        return contents.keys(t, value)
    is_record = dataclasses.is_dataclass(cls) and not is_array_like(t, value)
    return [field.name for field in dataclasses.fields(cls)] if is_record else None


def leaves(t: Trace, value: Value, keys_of: Keys = keys_of, path: Path = ()) -> Iterator[tuple[Path, Value]]:
    if (keys := keys_of(t, value)) is None:
        yield path, value
        return
    for key in keys:
        yield from leaves(t, member(t, value, key), keys_of, (*path, key))


def outline(t: Trace, value: Value, keys_of: Keys = keys_of) -> tuple[type, dict[Any, Any]] | None:
    """The type of a container, and the outline of each member; None for anything else."""
    if (keys := keys_of(t, value)) is None:
        return None
    return t.type_of(t.resolve(value)), {key: outline(t, member(t, value, key), keys_of) for key in keys}


def filled(
    outline: Any, values: Mapping[Path, Any], make: Callable[[Any], Any] = lambda made: made, path: Path = ()
) -> Any:
    """Tuples, lists and dicts with these leaves, and None for others. A dataclass becomes a dict."""
    if outline is None:
        return values.get(path)
    cls, members = outline
    items = {key: filled(inner, values, make, (*path, key)) for key, inner in members.items()}
    if issubclass(cls, tuple):
        return retuple(cls, list(items.values()))
    return make(list(items.values()) if issubclass(cls, list) else items)


def text(root: str, keys: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in keys)
