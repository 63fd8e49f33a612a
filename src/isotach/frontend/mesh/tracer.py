"""Traces a call from Python into a program and its binding."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotach import labels
from isotach.backends.gpu import foreign
from isotach.frontend.mesh.arguments import Arguments, fit, split_call
from isotach.frontend.mesh.definition import Definition
from isotach.frontend.mesh.graph import Array
from isotach.frontend.mesh.lowering import lower
from isotach.frontend.printing import Functions
from isotach.ir import Buffer, Expr, Names, Program, Rewriter, build
from isotach.ir.types import INDEX, REALS, DType
from isotach.plugins import recognition
from isotach.runtime.binding import ArrayInput, Binding, Guard, ScalarInput, Source, Test, Traced

# A parameter with an annotation treats these alike, so they share a trace.
_ALIKE: tuple[tuple[type, ...], ...] = ((float, np.float64), (int, np.int32, np.int64), (bool, np.bool_))


class Handle(NamedTuple):
    """A value of this call, and how to find its like in later ones."""

    value: Any
    source: Source


def trace(
    definition: Definition,
    static: Collection[str],
    bound: Mapping[str, Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Traced:
    """`bound` holds the arguments that were fixed beforehand; positional ones skip their parameters."""
    free = [name for name in definition.signature.parameters if name not in bound]
    paths = free + ["*args"] * len(args)
    positional = tuple(Handle(value, Source("argument", n, paths[n])) for n, value in enumerate(args))
    named = {name: Handle(value, Source("argument", name, name)) for name, value in kwargs.items()}
    fixed = {name: Handle(value, Source("constant", value, name)) for name, value in bound.items()}
    given, keywords = split_call(definition, positional, named, fixed)
    reader = _Reader()
    arguments = Arguments(reader, keywords)
    arguments.trace(definition, given, static)
    for owner, name, value in arguments.calls.watched.values():
        source = Source("constant", owner, getattr(owner, "__name__", type(owner).__name__))
        reader.constant(Handle(value, source.attribute(name)))
    functions = Functions()
    body, temporaries = lower(arguments.calls.assignments, Names(), reader.decide, functions.add)
    scalars = tuple(scalar.var for scalar in reader.scalars)
    program = Program(definition.name, (*reader.buffers, *temporaries), scalars, tuple(body))
    return Traced(program, (reader.binding(),), tuple(functions))


class _Reader:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.scalars: list[ScalarInput] = []
        self._guards: dict[tuple[Source, Test], Guard] = {}
        self._arrays: list[ArrayInput] = []
        self._conditions: list[Expr] = []
        # The sizes and scalars of this call.
        self._examples: dict[Expr, Expr] = {}

    def binding(self) -> Binding:
        inputs = tuple(self._guards.values()), tuple(self._arrays), tuple(self.scalars)
        return Binding(*inputs, conditions=tuple(self._conditions))

    def decide(self, test: Expr) -> bool:
        holds = Rewriter(lambda node: self._examples.get(node, node))(test)
        if holds.op != "const":  # it takes a function that is not folded
            from isotach.backends.reference import evaluate

            holds = build.const(evaluate((holds,), {}, {})[0], test.dtype)
        if test.op != "const":
            self._conditions.append(test if holds.value else build.op("not", test))
        return bool(holds.value)

    def _guard(self, handle: Handle, test: Test, expected: Any) -> None:
        self._guards.setdefault((handle.source, test), Guard(handle.source, test, expected))

    def type_of(self, handle: Handle) -> type:
        self._guard(handle, "type", type(handle.value))
        return type(handle.value)

    def attribute(self, handle: Handle, name: str) -> Handle:
        if (held := recognition.behind_getter(type(handle.value), name)) != name:
            self.type_of(handle)
        return Handle(getattr(handle.value, held), handle.source.attribute(held))

    def items(self, handle: Handle) -> tuple[Handle, ...]:
        self._guard(handle, "length", len(handle.value))
        return tuple(Handle(item, handle.source.item(n)) for n, item in enumerate(handle.value))

    def entries(self, handle: Handle) -> dict[Any, Handle]:
        self._guard(handle, "length", len(handle.value))
        return {key: Handle(value, handle.source.item(key)) for key, value in handle.value.items()}

    def entry(self, handle: Handle, key: str) -> Handle | None:
        if key in handle.value:
            return Handle(handle.value[key], handle.source.item(key))
        self._guard(handle, "keys", tuple(handle.value))
        return None

    def constant(self, handle: Handle) -> Any:
        self._guard(handle, "equal", handle.value)
        return handle.value

    def scalar(self, handle: Handle, label: str, dtype: DType, declared: bool = False) -> Expr:
        fit(handle.value, dtype, label)
        types: tuple[type, ...] = (type(handle.value),)
        if declared:  # the binder checks `types` itself
            types = next((alike for alike in _ALIKE if types[0] in alike), types)
            self._guards.pop((handle.source, "type"), None)
        self.scalars.append(ScalarInput(handle.source, build.var(label, dtype), types))
        self._examples[self.scalars[-1].var] = build.const(handle.value, dtype)
        return self.scalars[-1].var

    def start(self, handle: Handle, label: str) -> Expr:
        """Nearly all fields start at 0, and are then indexed without an origin."""
        if not handle.value:
            return build.const(self.constant(handle))
        start = self.scalar(handle, label, INDEX)
        self._conditions.append(build.compare("ne", start, 0))
        return start

    def is_array(self, handle: Handle) -> bool:
        return isinstance(handle.value, np.ndarray) or foreign.is_device_array(handle.value)

    def array(self, handle: Handle, label: str) -> Array:
        if name := labels.holding_attribute(self.type_of(handle)):
            handle = self.attribute(handle, name)
        if self.type_of(handle) is not np.ndarray and not foreign.is_device_array(handle.value):
            plain = partial(labels.array_of, what=f"'{label}'")
            handle = Handle(plain(handle.value), handle.source.apply(plain))
        data = handle.value
        data = data if isinstance(data, np.ndarray) else foreign.describe(data)
        if data.dtype.name not in REALS or not data.dtype.isnative:
            raise TypeError(f"'{label}' has dtype {data.dtype}; fields hold booleans, integers or floats")
        self.buffers.append(Buffer(label, data.dtype.name, data.ndim))
        self._arrays.append(ArrayInput(handle.source, label))
        sizes = tuple(build.size(label, n) for n in range(data.ndim))
        self._examples.update(zip(sizes, map(build.const, data.shape), strict=True))
        return Array(label, label, data.dtype.name, (), (), sizes)

    def dims(self, handle: Handle) -> tuple[str, ...] | None:
        kind = self.type_of(handle)
        if labels.is_quantity(kind):
            return tuple(self.constant(self.attribute(handle, "dims")))
        if self.is_array(handle):
            return None
        names = labels.dims_of(handle.value)
        self.constant(Handle(names, handle.source.apply(labels.dims_of)))
        return names

    def length(self, array: Array, dim: int) -> int:
        length = int(self._examples[array.sizes[dim]].value)
        self._conditions.append(build.compare("eq", array.sizes[dim], length))
        return length
