"""Checking a call's arguments against the placeholders, and solving for symbolic sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach import labels
from isotach.backends.gpu import foreign
from isotach.frontend.array import Array, Builder, Scalar, Unsupported, call
from isotach.ir import Expr, build, substitution, walk
from isotach.ir.affine import affine
from isotach.lazy.graph import LazyArray
from isotach.runtime.binding import ArrayInput, Binding, Guard, ScalarInput, Source


class Inputs:
    def __init__(
        self,
        builder: Builder,
        given: Mapping[str, Any],
        placeholders: Mapping[str, LazyArray],
        sizes: Sequence[str],
    ) -> None:
        self._builder, self._given = builder, given
        self._guards: list[Guard] = []
        self._arrays: list[ArrayInput] = []
        self.scalars: list[ScalarInput] = []
        missing = [name for name in placeholders if name not in given]
        if missing:
            raise TypeError(f"no value is given for the placeholder {', '.join(map(repr, missing))}")
        self.values = {name: self._bind(name, node) for name, node in placeholders.items()}
        self._sizes = {name: self._given_size(name) for name in sizes if name in given}
        self._solve(placeholders, sizes)
        self.sized = substitution(self._sizes)
        for name, node in placeholders.items():
            self._check_shape(name, node)

    def binding(self) -> Binding:
        builder = self._builder
        constants = (
            ArrayInput(Source("constant", array, name), name) for name, array in builder.constants.items()
        )
        orders = builder.layout_guards
        guards = (Guard(source, "predicate", orders[name]) for source, name in self._arrays if name in orders)
        return Binding(
            (*self._guards, *guards),
            (*self._arrays, *constants),
            tuple(self.scalars),
            (),
            builder.conditions(),
        )

    def _bind(self, name: str, node: LazyArray) -> Array | Scalar:
        value, source = self._given[name], Source("argument", name, name)
        if isinstance(value, Array):
            self._check_form(name, value, node)
            return value
        if type(value) in (bool, int, float, complex, Scalar) or isinstance(value, np.generic):
            return self._number(source, node)
        if type(value) is not np.ndarray and not foreign.is_device_array(value):
            if not hasattr(value, "__array__"):
                raise TypeError(f"'{name}' must be an array, not {type(value).__name__}")
            self._guards.append(Guard(source, "type", type(value)))
            plain = partial(labels.array_of, what=f"'{name}'")
            value, source = plain(value), source.apply(plain)
        self._guards.append(Guard(source, "type", type(value)))
        value = foreign.stand_in(value)
        self._check_form(name, value, node)
        self._arrays.append(ArrayInput(source, name))
        try:
            return self._builder.argument(name, value)
        except Unsupported as error:
            raise TypeError(f"'{name}': {error.reason}") from None

    def _check_form(self, name: str, value: Any, node: LazyArray) -> None:
        if value.dtype != node.dtype:
            raise TypeError(f"'{name}' has dtype {value.dtype}, but must be {node.dtype}")
        if value.ndim != node.ndim:
            raise ValueError(f"'{name}' has shape {value.shape}, but must have shape {node.shape}")

    def _number(self, source: Source, node: LazyArray) -> Scalar:
        value = _example(self._given[source.path])
        if node.ndim:
            raise TypeError(f"'{source.path}' must be an array of shape {node.shape}, not a number")
        if np.result_type(value, node.dtype) != node.dtype:
            raise TypeError(f"'{source.path}' is of type {type(value).__name__}, but must be {node.dtype}")
        kind = node.form.kind or node.dtype.type
        typed: Scalar = call(self._builder, kind, (self._scalar(source, known=False),))
        return typed

    def _scalar(self, source: Source, known: bool) -> Scalar:
        if isinstance(value := self._given[source.path], Scalar):
            return value
        scalar = self._builder.scalar(source.path, value, known=known)
        if len(scalar.parts) == 1:
            self.scalars.append(ScalarInput(source, scalar.expr, (type(value),)))
            return scalar
        self._guards.append(Guard(source, "type", type(value)))
        for name, part in zip(("real", "imag"), scalar.parts, strict=True):
            self.scalars.append(ScalarInput(source.attribute(name), part, (type(value.real),)))
        return scalar

    def _given_size(self, name: str) -> Expr:
        if type(value := _example(self._given[name])) is not int and not isinstance(value, np.integer):
            raise TypeError(f"the size '{name}' must be an integer, not {type(value).__name__}")
        return build.index(self._scalar(Source("argument", name, name), known=True).expr)

    def _solve(self, placeholders: Mapping[str, LazyArray], names: Sequence[str]) -> None:
        equations = [
            pair
            for name, node in placeholders.items()
            for pair in zip(node.form.dims, self.values[name].dims, strict=True)
        ]
        # Plain names first, so that a misfit is blamed on a derived size.
        equations.sort(key=lambda pair: pair[0].op != "var")
        for _ in names:
            for formula, length in equations:
                self._solve_one(formula, length)
        for name in names:
            if name not in self._sizes:
                raise TypeError(f"no placeholder's shape gives the size '{name}'; pass it as {name}=...")

    def _solve_one(self, formula: Expr, length: Expr) -> None:
        unknowns = [node for node in walk((formula,)) if node.op == "var" and node.value not in self._sizes]
        factor = affine(formula).terms.get(unknowns[0], 0) if len(unknowns) == 1 else 0
        if factor and unknowns[0].value not in (rest := formula - unknowns[0] * factor).free:
            known = substitution(self._sizes)(rest)
            self._sizes[unknowns[0].value] = build.op("floordiv", length - known, build.const(factor))

    def _check_shape(self, name: str, node: LazyArray) -> None:
        builder = self._builder
        wanted = [self.sized(size) for size in node.form.dims]
        if not all(map(builder.unify, self.values[name].dims, wanted)):
            numbers = tuple(map(builder.example, wanted))
            here = "" if numbers == node.shape else f", here {numbers}"
            raise ValueError(
                f"'{name}' has shape {np.shape(self._given[name])}, but must have shape {node.shape}{here}"
            )


def _example(number: Any) -> Any:
    """A real number of the same type, for one that another program is tracing."""
    return number.type(0) if isinstance(number, Scalar) else number
