"""Emits a call of an operator into the Python program that is being traced."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from isotach.frontend.array import Scalar, Unsupported
from isotach.frontend.mesh.arguments import Arguments, fit, split_call
from isotach.frontend.mesh.definition import as_definition, static_names
from isotach.frontend.mesh.graph import Array
from isotach.frontend.mesh.lowering import lower
from isotach.ir import Expr, build
from isotach.ir.types import INDEX, INTEGERS, REALS, DType, integer_limits

if TYPE_CHECKING:
    from isotach.frontend.python.hooks import Scope


def inline(scope: Scope, handle: Any, /, *args: Any, **kwargs: Any) -> None:
    """The handler for operators and programs, ours and GT4Py's."""
    operator = scope.constant(handle)
    definition, static = as_definition(operator), static_names(operator)
    if definition is None:
        raise Unsupported(f"{type(operator).__name__} has no compiled form")
    names = getattr(operator, "bound_args", ())
    bound = {name: scope.item(scope.get(handle, "bound_args"), name) for name in names}
    builder, reader = scope.builder, _Reader(scope)
    named = {name: scope.by_dtype(value) for name, value in kwargs.items()}
    given, keywords = split_call(definition, tuple(map(scope.by_dtype, args)), named, bound)
    arguments = Arguments(reader, keywords)
    arguments.calls.operations.graph.location = builder.location
    arguments.trace(definition, given, static)
    for owner, name, _ in arguments.calls.watched.values():
        scope.constant(scope.call(getattr, owner, name))
    assignments = arguments.calls.assignments
    for output in (output for assignment in assignments for output in assignment.outputs):
        if output.array.label in reader.read_only:
            raise ValueError(f"'{output.array.label}' is read-only")
    body, temporaries = lower(assignments, builder.names, builder.decide, builder.function)
    builder.buffers.update((buffer.name, buffer) for buffer in temporaries)
    for stmt in body:
        builder.emit(stmt)


class _Reader:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._builder = scope.builder
        self.read_only: list[str] = []

    def type_of(self, handle: Any) -> type:
        return self._scope.type_of(handle)

    def attribute(self, handle: Any, name: str) -> Any:
        return self._scope.get(handle, name)

    def items(self, handle: Any) -> tuple[Any, ...]:
        return self._scope.items(handle)

    def entries(self, handle: Any) -> dict[Any, Any]:
        return {self.constant(key): self._scope.item(handle, key) for key in self.items(handle)}

    def entry(self, handle: Any, key: str) -> Any | None:
        known = key in [self.constant(other) for other in self.items(handle)]
        return self._scope.item(handle, key) if known else None

    def constant(self, handle: Any) -> Any:
        return self._scope.constant(handle)

    def scalar(self, handle: Any, label: str, dtype: DType, declared: bool = False) -> Expr:
        if not isinstance(handle, Scalar):
            fit(handle, dtype, label)
            return build.const(handle, dtype)
        value = handle.expr
        if dtype in INTEGERS and value.dtype != dtype:
            (low, high), (least, most) = integer_limits(dtype), integer_limits(value.dtype)
            tests = [build.op("ge", value, build.const(low, value.dtype))] if least < low else []
            tests += [build.op("le", value, build.const(high, value.dtype))] if most > high else []
            self._builder.require(build.all_of(tests), ValueError, f"'{label}' does not fit in {dtype}")
        return build.cast(value, dtype)

    def start(self, handle: Any, label: str) -> Expr:
        start = self.scalar(handle, label, INDEX)
        return build.ZERO if self._builder.decide(build.compare("eq", start, 0)) else start

    def is_array(self, handle: Any) -> bool:
        return issubclass(self.type_of(handle), np.ndarray)

    def array(self, handle: Any, label: str) -> Array:
        view = self._scope.array(handle)
        if view.part is not None or view.dtype.name not in REALS:
            raise Unsupported(f"'{label}' is complex, or part of a complex array")
        if not view.writable:
            self.read_only.append(label)
        return Array(label, view.buffer, view.dtype.name, (), (), view.dims, view.locate)

    def dims(self, handle: Any) -> tuple[str, ...] | None:
        return self._scope.dims(handle)

    def length(self, array: Array, dim: int) -> int:
        size = array.sizes[dim]
        length = self._builder.shapes.example(size)
        if length is None or not self._builder.unify(size, build.const(length)):
            raise Unsupported(
                f"the number of neighbours in '{array.label}' is known only when the program runs"
            )
        return int(length)
