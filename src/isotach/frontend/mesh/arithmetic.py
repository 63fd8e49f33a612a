"""Element-wise operations on symbolic fields, and the rules for their types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isotach.errors import CompileError
from isotach.frontend.mesh.dimensions import ordered
from isotach.frontend.mesh.graph import Graph, Node
from isotach.frontend.mesh.values import Value, describe
from isotach.ir import Expr, build
from isotach.ir.ops import ELEMENTWISE
from isotach.ir.types import BOOL, FLOATS, INDEX, INTEGERS, REALS, DType, integer_limits


def need_value(value: Any) -> Value:
    if not isinstance(value, Value):
        raise CompileError(f"expected a field or a scalar, not {describe(value)}")
    return value


def need_index(value: Any, what: str) -> Expr:
    """An integer scalar, as an index."""
    if not (isinstance(value, Value) and value.scalar is not None and value.dtype in INTEGERS):
        raise CompileError(f"{what} must be an integer scalar, not {describe(value)}")
    return _widen(value.scalar)


def need_literal(value: Any, what: str) -> int:
    index = need_index(value, what)
    if index.op != "const":
        raise CompileError(f"{what} must be a constant", hint="write a number, or make the parameter static")
    return int(index.value)


def _widen(value: Expr, depth: int = 6) -> Expr:
    """Cast the terms rather than the sum, so that `n - 1` and `n` stay comparable."""
    if depth and value.dtype == "int32" and value.op in ("add", "sub", "min", "max"):
        return build.op(value.op, *(_widen(arg, depth - 1) for arg in value.args))
    return build.index(value)


def default_dtype(value: Value) -> DType:
    """A Python int is an `int32` where it fits and nothing says otherwise."""
    literal = value.weak and value.scalar is not None and value.scalar.op == "const"
    return "int32" if literal and _fits(value, "int32") else value.dtype


def _fits(weak: Value, dtype: DType) -> bool:
    if dtype not in INTEGERS or weak.dtype in FLOATS:
        return dtype in FLOATS
    number = weak.scalar
    low, high = integer_limits(dtype)
    return number is None or number.op != "const" or bool(low <= number.value <= high)


class Arithmetic:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def scalar(self, value: Expr, weak: bool = False) -> Value:
        return Value((), (self.graph.scalar(value),), weak=weak)

    def number(self, value: Any) -> Value:
        if isinstance(value, np.generic | bool):
            dtype = np.asarray(value).dtype.name
            if dtype not in REALS:
                raise CompileError(f"numbers of type {dtype} are not supported")
            return self.scalar(build.const(value, dtype))
        if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
            raise CompileError(f"{value} does not fit in 64 bits")
        return self.scalar(build.const(value, INDEX if isinstance(value, int) else "float64"), weak=True)

    def combine(self, make: Callable[..., Node], *values: Value) -> Value:
        """Apply `make` to the operands' nodes, slot by slot."""
        sparse = [value for value in values if value.local]
        dims = ordered(dim for value in values for dim in value.dims)
        if not sparse:
            return Value(dims, (make(*(value.nodes[0] for value in values)),))
        local, width = sparse[0].local, len(sparse[0].nodes)
        masks = None
        for value in sparse:
            if value.local != local:
                raise CompileError(
                    f"a field cannot have both '{local}' and '{value.local}' as local dimensions",
                    hint="reduce one of them first",
                )
            if len(value.nodes) != width:
                raise ValueError(
                    f"'{local}' has {width} slots in one field or table and {len(value.nodes)} in another"
                )
            if masks is None or value.masks in (None, masks):
                masks = masks or value.masks
            else:
                pairs = zip(masks, value.masks or (), strict=True)
                masks = tuple(self.graph.map("and", BOOL, *pair) for pair in pairs)
        nodes = tuple(make(*(value.at(slot) for value in values)) for slot in range(width))
        return Value(dims, nodes, local, masks)

    def map(self, op: str, dtype: DType, *values: Value) -> Value:
        return self.combine(lambda *nodes: self.graph.map(op, dtype, *nodes), *values)

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype == dtype and not value.weak else self.map("cast", dtype, value)

    def adapt(self, value: Value, dtype: DType) -> Value | None:
        """`value` with the given type, if it has it or may take it without being told."""
        widens = value.scalar is not None and value.dtype in INTEGERS and dtype in INTEGERS
        if value.weak:
            allowed = _fits(value, dtype)
        else:
            allowed = value.dtype == dtype or (widens and np.can_cast(value.dtype, dtype))
        return self.cast(value, dtype) if allowed else None

    def unify(self, operands: Sequence[Any], keep_weak: bool = False) -> list[Value]:
        """Give the operands one type. Only Python numbers and integer scalars change theirs."""
        values = [need_value(operand) for operand in operands]
        candidates = [value.dtype for value in values if not value.weak]
        if not candidates:
            candidates = [value.dtype if keep_weak else default_dtype(value) for value in values]
        for dtype in candidates:
            adapted = [self.adapt(value, dtype) for value in values]
            if None not in adapted:
                return [value for value in adapted if value is not None]
        raise CompileError(
            f"cannot combine {describe(values[0])} with {describe(values[-1])}",
            hint="types are never promoted; convert one side with astype(value, dtype)",
        )

    def elementwise(self, op: str, spelling: str, *operands: Any) -> Value:
        """The IR's operation `op`, which the user wrote as `spelling`."""
        signature = ELEMENTWISE[op]
        if len(operands) != signature.arity:
            raise CompileError(f"'{spelling}' takes {signature.arity} argument(s), not {len(operands)}")
        given = [need_value(operand) for operand in operands]
        weak = all(value.weak for value in given)
        if op == "pow":
            return replace(self._power(*given), weak=weak)
        values = self.unify(given, keep_weak=True)
        dtype = values[0].dtype
        if op in ("div", "fmod") and dtype in INTEGERS:
            return replace(self._truncating(op, *values), weak=weak)
        if weak and signature.operands == FLOATS:
            dtype, values = "float64", [self.cast(value, "float64") for value in values]
        if dtype not in signature.operands:
            raise CompileError(
                f"'{spelling}' does not apply to {describe(given[0])}",
                hint="convert it with astype(value, dtype), or choose with where(mask, a, b)",
            )
        result = self.map(op, BOOL if signature.gives_bool else dtype, *values)
        return replace(result, weak=weak and not signature.gives_bool)

    def _power(self, base: Value, exponent: Value) -> Value:
        if BOOL in (base.dtype, exponent.dtype):
            raise CompileError("'**' does not apply to booleans")
        if base.weak and (not exponent.weak or exponent.dtype in FLOATS):
            base = self.adapt(base, exponent.dtype) or base
        if exponent.dtype in INTEGERS:
            return self.map("powi", base.dtype, base, exponent)
        dtype = base.dtype if base.dtype in FLOATS else exponent.dtype
        power = self.map("pow", dtype, self.cast(base, dtype), self.cast(exponent, dtype))
        return self.cast(power, base.dtype)

    def _truncating(self, op: str, a: Value, b: Value) -> Value:
        """Integer division towards zero, or its remainder."""
        dtype = a.dtype
        zero = self.scalar(build.const(0, dtype))
        inexact = self.map("ne", BOOL, self.map("mod", dtype, a, b), zero)
        opposite = self.map("lt", BOOL, self.map("xor", dtype, a, b), zero)
        rounded_down = self.cast(self.map("and", BOOL, inexact, opposite), dtype)
        quotient = self.map("add", dtype, self.map("floordiv", dtype, a, b), rounded_down)
        return quotient if op == "div" else self.map("sub", dtype, a, self.map("mul", dtype, quotient, b))
