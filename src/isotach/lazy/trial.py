"""Trying one operation on the array layer, for its shape, type and errors, before any size is known.

Formulas are found with every symbolic size taken to be large, so `x[2:]` has the length `n - 2`. A second
trial assumes nothing, and so tells which of them hold for all sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Builder, Scalar, Symbolic, Unsupported, call
from isotach.frontend.array.registry import name_of
from isotach.ir import Expr, visit, walk

# The longest row that a symbolic size is made a multiple of, and the most remainders to try.
_LONGEST_ROW, _MOST_REMAINDERS = 4096, 128


@dataclass(frozen=True)
class Form:
    dims: tuple[Expr, ...]
    dtype: np.dtype[Any]
    # The type of a number, or None for an array.
    kind: type | None = None
    # The dimensions whose formulas hold only for large sizes.
    inexact: tuple[int, ...] = ()


@dataclass(frozen=True)
class Length:
    expr: Expr
    is_exact: bool


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple | list):
        items = [map_leaves(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: map_leaves(value[key], change) for key in sorted(value)}
    if isinstance(value, slice):
        return slice(*map_leaves((value.start, value.stop, value.step), change))
    return change(value)


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result for operands that are forms and lengths, in the same terms."""
    operands = list(leaves((args, kwargs)))
    formulas = [size for leaf in operands for size in _formulas(leaf)]
    names = list(dict.fromkeys(node.value for node in walk(formulas) if node.op == "var"))
    trial = _fitting(function, args, kwargs, names, operands)
    are_exact = not any(
        leaf.inexact if isinstance(leaf, Form) else not leaf.is_exact for leaf in _sized(operands)
    )
    outcomes = trial.outcomes()
    if not are_exact or trial.builder.conditions():
        blind: list[Any] = [None] * len(outcomes)
        with suppress(TypeError, ValueError, IndexError):
            blind = _Trial(function, args, kwargs, dict.fromkeys(names, 0), is_blind=True).values
        outcomes = list(map(_confirmed, outcomes, blind))
    if not isinstance(trial.result, tuple | list):
        return outcomes[0]
    return getattr(type(trial.result), "_make", type(trial.result))(outcomes)


def _sized(operands: list[Any]) -> list[Form | Length]:
    return [leaf for leaf in operands if isinstance(leaf, Form | Length)]


def _formulas(leaf: Any) -> tuple[Expr, ...]:
    return leaf.dims if isinstance(leaf, Form) else (leaf.expr,) if isinstance(leaf, Length) else ()


def _fitting(function: Any, args: Any, kwargs: Any, names: list[str], operands: list[Any]) -> _Trial:
    """A trial with sizes that are unlike each other, beyond every bound, and fit for any reshaping."""
    numbers = [abs(int(leaf)) for leaf in operands if isinstance(leaf, int | np.integer) and leaf]
    row = math.prod(number for number in numbers if number <= _LONGEST_ROW)
    row = row if row <= _LONGEST_ROW else math.lcm(*(n for n in numbers if n <= _LONGEST_ROW))
    fixed = [size.value for leaf in operands for size in _formulas(leaf) if size.op == "const"]
    unit = math.lcm(24, row)
    unit *= 1 + min(max([*numbers, *fixed], default=0), 1 << 31) // (4 * unit)
    first: ValueError | None = None
    for remainder in range(min(2 * row, _MOST_REMAINDERS) if names else 1):
        sizes = {name: unit * (17 + 2 * n) + remainder for n, name in enumerate(names)}
        try:
            return _Trial(function, args, kwargs, sizes)
        except ValueError as error:
            if first is None and names:
                error.add_note(
                    f"(tried with {', '.join(f'{name} = {size}' for name, size in sizes.items())})"
                )
            first = first or error
    assert first is not None
    raise first


def _confirmed(outcome: Any, blind: Any) -> Any:
    if isinstance(outcome, Length):
        return Length(outcome.expr, isinstance(blind, Scalar) and blind.expr is outcome.expr)
    if not isinstance(outcome, Form):
        return outcome
    dims = blind.dims if isinstance(blind, Symbolic) and len(blind.dims) == len(outcome.dims) else None
    inexact = (dim for dim, size in enumerate(outcome.dims) if dims is None or dims[dim] is not size)
    return replace(outcome, inexact=tuple(inexact))


class _Trial:
    """A blind trial is told no size's value, and trusts no inexact formula."""

    def __init__(
        self, function: Any, args: Any, kwargs: Any, sizes: dict[str, int], is_blind: bool = False
    ) -> None:
        self.builder = builder = Builder("lazy", immutable=True)
        self._names, self._is_blind = frozenset(sizes), is_blind
        self._unknowns: dict[Expr, Expr] = {}
        for name, size in sizes.items():
            builder.scalar(name, size, known=not is_blind)
        try:
            self.result = call(builder, function, *map_leaves((args, kwargs), self._stand_in))
        except Unsupported as error:
            raise TypeError(f"{name_of(function)} cannot be applied to lazy arrays: {error.reason}") from None
        if any(builder.buffers[name].kind == "argument" for name in visit.buffers_written(builder.body)):
            raise TypeError(
                f"{name_of(function)} would change an array in place, which lazy arrays do not allow"
            )
        self.values = list(self.result) if isinstance(self.result, tuple | list) else [self.result]

    def _size(self, formula: Expr, is_exact: bool) -> Expr:
        if is_exact or not self._is_blind:
            return formula
        if formula not in self._unknowns:
            self._unknowns[formula] = self.builder.scalar(
                self.builder.names.fresh("size"), 0, known=False
            ).expr
        return self._unknowns[formula]

    def _stand_in(self, value: Any) -> Any:
        builder = self.builder
        if isinstance(value, Length):
            return Scalar(builder, self._size(value.expr, value.is_exact), int)
        if not isinstance(value, Form):
            return value
        if value.kind is not None:
            return builder.variable(value.kind)
        dims = [self._size(size, dim not in value.inexact) for dim, size in enumerate(value.dims)]
        return builder.fetched(builder.names.fresh("operand"), value.dtype, len(dims), 0, dims)

    def outcomes(self) -> list[Any]:
        return list(map(self._outcome, self.values))

    def _outcome(self, value: Any) -> Any:
        canonical = self.builder.shapes.canonical
        if (
            isinstance(value, Scalar)
            and value.type is int
            and not value.expr.reads_memory
            and value.expr.free <= self._names
        ):
            return Length(canonical(value.expr), True)
        if not isinstance(value, Symbolic):
            return value
        dims = tuple(map(canonical, value.dims))
        if not all(size.free <= self._names for size in dims):
            raise TypeError("the shape of a lazy array cannot depend on data; use np.where instead of a mask")
        return Form(dims, value.dtype, None if isinstance(value, Array) else value.type)
