"""Finds and checks a call's inputs in Python. This is the authority, and words the errors."""

from __future__ import annotations

import reprlib
import struct
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.base import View
from isotach.backends.gpu.foreign import describe
from isotach.ir import Buffer, Expr, walk
from isotach.ir.types import BOOL, FLOATS, integer_limits
from isotach.runtime.binding import Binding, Guard, ScalarInput, Source

Viewer = Callable[[Any], "View | None"]


class Mismatch(Exception):
    """A binding does not hold. `kind` is what to raise if no other binding can serve."""

    def __init__(self, kind: type[Exception], message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Inputs(NamedTuple):
    """What a binding found, in its own order, by the program's names."""

    arrays: dict[str, Any]
    views: dict[str, View]
    scalars: dict[str, Any]
    objects: dict[str, Any]


class Finder:
    """Evaluates Sources, each once."""

    def __init__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
        self._args, self._kwargs, self._objects = args, kwargs, objects
        self._values: dict[Source, Any] = {}

    def __call__(self, source: Source) -> Any:
        for step in unseen_steps(source, self._values):
            try:
                self._values[step] = self._take(step)
            except Exception as error:
                raise Mismatch(ValueError, f"'{step.path}' cannot be read ({error!r})") from error
        return self._values[source]

    def _take(self, source: Source) -> Any:
        key = source.key
        if source.parent is None:
            if source.step == "argument":
                return self._kwargs[key] if isinstance(key, str) else self._args[key]
            return key if source.step == "constant" else self._objects[key]
        return take(source, self._values[source.parent])


def take(source: Source, parent: Any) -> Any:
    """The last step of a Source."""
    if source.step == "attribute":
        return getattr(parent, source.key)
    return parent[source.key] if source.step == "item" else source.key(parent)


def unseen_steps(source: Source, seen: Mapping[Source, Any]) -> list[Source]:
    """The steps that lead to `source` from the last one in `seen`."""
    steps = []
    step: Source | None = source
    while step is not None and step not in seen:
        steps.append(step)
        step = step.parent
    return steps[::-1]


def find_inputs(binding: Binding, table: Mapping[str, Buffer], find: Finder, view_of: Viewer) -> Inputs:
    """Run the guards and find the inputs. Raises Mismatch."""
    for guard in binding.guards:
        _check_guard(guard, find)
    arrays = {name: find(source) for source, name in binding.arrays}
    views = {
        name: checked_view(arrays[name], table[name], source.path, view_of) for source, name in binding.arrays
    }
    scalars = {scalar.var.value: _number(scalar, find(scalar.source)) for scalar in binding.scalars}
    return Inputs(arrays, views, scalars, {name: find(source) for source, name in binding.objects})


def equal(value: Any, expected: Any) -> bool:
    """The test of an `equal` guard."""
    if value is expected or type(value) is not type(expected):
        return value is expected
    if isinstance(value, tuple):
        return len(value) == len(expected) and all(map(equal, value, expected))
    if isinstance(value, float | complex | np.inexact):
        return _bits(value) == _bits(expected) and (
            not isinstance(value, np.generic) or _same_or_nan(value, expected)
        )
    return bool(value == expected)


def _bits(value: Any) -> bytes:
    return struct.pack("dd", value.real, value.imag)


def _same_or_nan(value: Any, expected: Any) -> bool:
    # Extended precision has more bits than a double keeps.
    return bool(value == expected or value != value)


def _holds(guard: Guard, value: Any, find: Finder) -> Any:
    expected = guard.expected
    match guard.test:
        case "is":
            return value is expected
        case "type":
            return type(value) is expected
        case "equal":
            return equal(value, expected)
        case "length":
            return len(value) == expected
        case "keys":
            return tuple(value) == expected
        case "same" | "distinct":
            return (value is find(expected)) == (guard.test == "same")
    return expected(value)


def _check_guard(guard: Guard, find: Finder) -> None:
    value = find(guard.source)
    try:
        if _holds(guard, value, find):
            return
    except Mismatch:
        raise
    except Exception as error:
        raise Mismatch(ValueError, f"'{guard.source.path}' cannot be checked ({error!r})") from error
    kind = TypeError if guard.test == "type" else ValueError
    raise Mismatch(kind, f"'{guard.source.path}' {_broken(guard, value)}")


def _broken(guard: Guard, value: Any) -> str:
    expected = guard.expected
    match guard.test:
        case "type":
            return f"is of type {type(value).__name__}, not {expected.__name__}"
        case "length":
            return f"has length {len(value)}, not {expected}"
        case "keys":
            return "has other keys"
        case "same":
            return f"is no longer the same object as '{expected.path}'"
        case "distinct":
            return f"has become the same object as '{expected.path}'"
    # Showing other values would run users' code, each time that a variant is passed over.
    plain = (bool, int, float, str, type(None))
    if guard.test != "predicate" and type(value) in plain and type(expected) in plain:
        return f"is {reprlib.repr(value)}, not {reprlib.repr(expected)}"
    return "has changed"


def checked_view(value: Any, buffer: Buffer, path: str, view_of: Viewer) -> View:
    view = view_of(value)
    if view is None:
        raise Mismatch(TypeError, f"'{path}' must be an array, not {type(value).__name__}")
    # PyTorch has dtypes of its own.
    if (dtype := (value if isinstance(value, np.ndarray) else describe(value)).dtype) != buffer.dtype:
        raise Mismatch(TypeError, f"'{path}' has dtype {dtype}, but must be {buffer.dtype}")
    if len(view.shape) != buffer.rank:
        raise Mismatch(ValueError, f"'{path}' has {len(view.shape)} dimensions, but must have {buffer.rank}")
    return view


def _number(scalar: ScalarInput, value: Any) -> bool | int | float:
    path, dtype = scalar.source.path, scalar.var.dtype
    if type(value) not in scalar.types:
        names = " or ".join(dict.fromkeys(kind.__name__ for kind in scalar.types))
        raise Mismatch(TypeError, f"'{path}' must be of type {names}, not {type(value).__name__}")
    try:
        if dtype == BOOL:
            return bool(value)
        if dtype in FLOATS:
            return float(value)
        low, high = integer_limits(dtype)
        if low <= (integer := int(value)) <= high:
            return integer
    except (OverflowError, TypeError, ValueError):
        pass
    raise Mismatch(ValueError, f"the value of '{path}' does not fit {dtype}")


def broken_condition(binding: Binding, arrays: Mapping[str, Any], scalars: Mapping[str, Any]) -> Expr | None:
    """The first condition that fails for these arrays and scalars."""
    if not binding.conditions:
        return None
    from isotach.backends.reference import evaluate

    nodes = [node for node in walk(binding.conditions) if node.op == "var" and node.value in scalars]
    with np.errstate(all="ignore"):
        variables = {node.value: np.dtype(node.dtype).type(scalars[node.value]) for node in nodes}
        # One that reads memory may rely on those before it.
        batches = groupby(binding.conditions, lambda test: test if test.reads_memory else None)
        for tests in (tuple(batch) for _, batch in batches):
            for test, holds in zip(tests, evaluate(tests, arrays, variables), strict=True):
                if not holds:
                    return test
    return None
