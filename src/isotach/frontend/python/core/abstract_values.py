"""Abstract values: what is known of one that is found again at run time, or arrives along several paths."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from isotach.frontend.array import Array, Scalar
from isotach.frontend.array.layout import Layout, known_layout
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.values import (
    HELD_ARRAY,
    MISSING,
    NUMBER_TYPES,
    UNBOUND,
    Either,
    Found,
    Made,
    Partial,
    Range,
    Value,
    identical,
    is_constant,
    parts,
)
from isotach.ir import Expr

if TYPE_CHECKING:
    from isotach.frontend.python.core.state import Trace


@dataclass(frozen=True, eq=False)
class AbstractConstant:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractConstant) and identical(self.value, other.value)


@dataclass(frozen=True)
class AbstractNumber:
    type: type
    # The value that it had at entry, if nothing is thought to change it.
    twin: tuple[Expr, ...] | None = None
    # Whether it is required to equal that value still.
    is_pinned: bool = False


@dataclass(frozen=True)
class AbstractEither:
    sides: tuple[AbstractNumber, ...]


@dataclass(frozen=True)
class AbstractArray:
    dtype: np.dtype[Any]
    rank: int
    # Its sizes, if the entry binding alone determines them.
    dims: tuple[Expr, ...] | None
    # How it probably lies in memory, which decides whether `reshape` copies.
    layout: Layout | None = field(default=None, compare=False)
    # Whether nothing that has been seen could give it another order, and the buffers that it may be.
    is_order_known: bool = False
    buffers: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class AbstractObject:
    cls: type
    roots: tuple[Hashable, ...]


@dataclass(frozen=True)
class AbstractParts:
    """A tuple, named tuple, slice, range or bound method."""

    cls: type
    parts: tuple[Abstract, ...]


# None stands for a value of which nothing is known.
Abstract: TypeAlias = (
    AbstractConstant | AbstractNumber | AbstractEither | AbstractArray | AbstractObject | AbstractParts | None
)
NO_VALUE = AbstractConstant(UNBOUND)
ABSENT = AbstractConstant(MISSING)
# What variables can carry.
NUMERIC = (AbstractNumber, AbstractEither)


def abstract_of(t: Trace, value: Value) -> Abstract:
    value = t.resolve(value)
    if isinstance(value, Scalar):
        return _abstract_scalar(t, value)
    if type(value) in NUMBER_TYPES:
        if type(value) is int and not -(2**63) <= value < 2**63:
            return None
        return abstract_of(t, as_scalar(t.builder, value))
    if isinstance(value, Either):
        return AbstractEither(tuple(_abstract_scalar(t, side) for side in value.sides))
    if isinstance(value, Array):
        dims = value.dims if all(map(t.is_fixed, value.dims)) else None
        layout = known_layout(value)
        return AbstractArray(
            value.dtype, value.ndim, dims, layout, value.ndim < 2 or bool(layout), (value.buffer,)
        )
    if isinstance(value, Found):
        return AbstractObject(value.cls, value.roots)
    if isinstance(value, Made) and value.template is None:
        foresee(t, value)
        return AbstractObject(value.cls, (value.site,))
    if isinstance(value, tuple | slice | Range) or (isinstance(value, Partial) and value.keywords is None):
        return AbstractParts(type(value), tuple(abstract_of(t, part) for part in parts(value)))
    return AbstractConstant(value) if is_constant(value) else None


def _abstract_scalar(t: Trace, scalar: Scalar) -> AbstractNumber:
    return AbstractNumber(scalar.type, scalar.parts if all(map(t.is_fixed, scalar.parts)) else None)


def expect(t: Trace, subject: Hashable, value: Value) -> None:
    """Note that later bindings may find `value` at this (object, key)."""
    abstract = abstract_of(t, value)
    before = t.memory.stored.get(subject, NO_VALUE)
    after = t.memory.stored[subject] = join(t, before, abstract)
    if after != before:
        t.memory.revise(subject)


def foresee(t: Trace, made: Made) -> None:
    """Note what later bindings may find in an object of the program's, once it is real."""
    contents = t.state.slots[made]
    if made.cls in (list, dict, type):
        t.memory.resized.add(made.site)
        return
    # An object that holds itself is met again as an empty one.
    t.state.slots[made] = {}
    try:
        for name, value in contents.items():
            name = np.asarray if name == HELD_ARRAY else name
            t.memory.initial.add((made.site, name))
            expect(t, (made.site, name), value)
    finally:
        t.state.slots[made] = contents


def join(t: Trace, a: Abstract, b: Abstract) -> Abstract:
    """What is known of a value that may be either."""
    if isinstance(a, AbstractArray) and isinstance(b, AbstractArray):
        return _join_arrays(t, a, b)
    if a == b or b == NO_VALUE:
        return a
    if a == NO_VALUE:
        return b
    if isinstance(a, NUMERIC) and isinstance(b, NUMERIC):
        return _join_numbers(*_sides_of(a), *_sides_of(b))
    if isinstance(a, AbstractObject) and isinstance(b, AbstractObject) and a.cls is b.cls:
        return AbstractObject(a.cls, tuple(dict.fromkeys(a.roots + b.roots)))
    if (
        isinstance(a, AbstractParts)
        and isinstance(b, AbstractParts)
        and a.cls is b.cls
        and len(a.parts) == len(b.parts)
    ):
        pairs = zip(a.parts, b.parts, strict=True)
        return AbstractParts(a.cls, tuple(join(t, x, y) for x, y in pairs))
    return None


def _join_arrays(t: Trace, a: AbstractArray, b: AbstractArray) -> Abstract:
    if (a.dtype, a.rank) != (b.dtype, b.rank) or (a.layout and b.layout and a.layout.order != b.layout.order):
        return None
    is_same_size = a.dims is not None and b.dims is not None and t.same_sizes(a.dims, b.dims)
    return replace(
        a,
        dims=a.dims if is_same_size else None,
        layout=a.layout
        if a.layout and a.layout.is_exact and b.layout and b.layout.is_exact
        else _order_only(a, b),
        is_order_known=a.is_order_known and b.is_order_known,
        buffers=tuple(dict.fromkeys(a.buffers + b.buffers)),
    )


def _order_only(a: AbstractArray, b: AbstractArray) -> Layout | None:
    return a.layout and b.layout and a.layout._replace(is_exact=False)


def _sides_of(abstract: AbstractNumber | AbstractEither) -> tuple[AbstractNumber, ...]:
    return (abstract,) if isinstance(abstract, AbstractNumber) else abstract.sides


def _join_numbers(*numbers: AbstractNumber) -> AbstractNumber | AbstractEither:
    by_type: dict[type, AbstractNumber] = {}
    for number in numbers:
        if by_type.setdefault(number.type, number) != number:
            by_type[number.type] = AbstractNumber(number.type)
    *others, widest = (by_type[cls] for cls in unions.ordered(by_type))
    return AbstractEither((*others, AbstractNumber(widest.type))) if others else widest


def unsettled(abstract: Abstract) -> Abstract:
    """What is left to know of a value that a callback is seen to replace."""
    if isinstance(abstract, NUMERIC):
        types = [side.type for side in _sides_of(abstract)]
        # What replaces a float is often a whole number, or NumPy's.
        types += [int, float, np.float64] if float in types or np.float64 in types else []
        return _join_numbers(*map(AbstractNumber, types))
    if isinstance(abstract, AbstractArray):
        return replace(abstract, dims=None, is_order_known=abstract.rank < 2)
    if isinstance(abstract, AbstractParts) and issubclass(abstract.cls, tuple | slice):
        return AbstractParts(abstract.cls, tuple(map(unsettled, abstract.parts)))
    return (
        abstract if isinstance(abstract, AbstractObject) and abstract.cls not in (str, list, dict) else None
    )


def pinned(abstract: Abstract) -> Abstract:
    """What is known of a value whose integers must stay as they were at entry."""
    if isinstance(abstract, AbstractParts):
        return AbstractParts(abstract.cls, tuple(map(pinned, abstract.parts)))
    return (
        replace(abstract, is_pinned=True)
        if isinstance(abstract, AbstractNumber) and abstract.type is int
        else abstract
    )
