"""What is known of a value that is found again at run time, or that arrives along several paths."""

from __future__ import annotations

import builtins
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from isotach.frontend.array import Array, Scalar
from isotach.frontend.array.layout import Layout, known_layout
from isotach.frontend.python.values import (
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
    is_narrow,
    parts,
)
from isotach.ir import Expr, build

if TYPE_CHECKING:
    from isotach.frontend.python.state import Trace


@dataclass(frozen=True, eq=False)
class LikeConstant:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LikeConstant) and identical(self.value, other.value)


@dataclass(frozen=True)
class LikeNumber:
    type: type
    # Other types that it may have, and that are converted.
    also: tuple[builtins.type, ...] = ()
    # Whether it is a literal that every wider type holds exactly.
    literal: bool = False
    # The value that it had at entry, if nothing is thought to change it.
    twin: tuple[Expr, ...] | None = None
    # Whether it is required to equal that value still.
    is_pinned: bool = False


@dataclass(frozen=True)
class LikeEither:
    types: tuple[type, ...]


@dataclass(frozen=True)
class LikeArray:
    dtype: np.dtype[Any]
    rank: int
    # Its sizes, if the entry binding alone determines them.
    dims: tuple[Expr, ...] | None
    # How it probably lies in memory, which decides whether `reshape` copies.
    layout: Layout | None = field(default=None, compare=False)


@dataclass(frozen=True)
class LikeObject:
    cls: type
    roots: tuple[Hashable, ...]


@dataclass(frozen=True)
class LikeParts:
    """A tuple, named tuple, slice, range or bound method."""

    cls: type
    parts: tuple[Like, ...]


# None stands for a value of which nothing is known.
Like: TypeAlias = LikeConstant | LikeNumber | LikeEither | LikeArray | LikeObject | LikeParts | None
NO_VALUE = LikeConstant(UNBOUND)
ABSENT = LikeConstant(MISSING)
# What variables can carry.
NUMERIC = (LikeNumber, LikeEither)


def like_of(t: Trace, value: Value) -> Like:
    value = t.resolve(value)
    if isinstance(value, Scalar):
        return LikeNumber(value.type, twin=value.parts if all(map(t.is_fixed, value.parts)) else None)
    if type(value) in NUMBER_TYPES:
        if type(value) is int and not -(2**63) <= value < 2**63:
            return None
        twin = (build.const(value),) if type(value) is int else None
        return LikeNumber(type(value), literal=_is_plain(value), twin=twin)
    if isinstance(value, Either):
        return LikeEither((value.first.type, value.second.type))
    if isinstance(value, Array):
        dims = value.dims if all(map(t.is_fixed, value.dims)) else None
        return LikeArray(value.dtype, value.ndim, dims, known_layout(value))
    if isinstance(value, Found):
        return LikeObject(value.cls, value.roots)
    if isinstance(value, Made) and value.template is None:
        foresee(t, value)
        return LikeObject(value.cls, (value.site,))
    if isinstance(value, tuple | slice | Range) or (isinstance(value, Partial) and value.keywords is None):
        return LikeParts(type(value), tuple(like_of(t, part) for part in parts(value)))
    return LikeConstant(value) if is_constant(value) else None


def expect(t: Trace, subject: Hashable, value: Value) -> None:
    """Note that later bindings may find `value` at this (object, key)."""
    like = like_of(t, value)
    before = t.memory.stored.get(subject, NO_VALUE)
    after = t.memory.stored[subject] = join(t, before, like)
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
            t.memory.initial.add((made.site, name))
            expect(t, (made.site, name), value)
    finally:
        t.state.slots[made] = contents


def _is_plain(number: Any) -> bool:
    if type(number) not in (bool, int, float):
        return False
    with np.errstate(over="ignore"):
        return bool(float(np.float32(number)) == number)


def join(t: Trace, a: Like, b: Like) -> Like:
    """What is known of a value that is like either."""
    if isinstance(a, LikeArray) and isinstance(b, LikeArray) and _lie_differently(a, b):
        return None
    if a == b or b == NO_VALUE:
        return a
    if a == NO_VALUE:
        return b
    if isinstance(a, LikeNumber) and isinstance(b, LikeNumber) and (number := _join_numbers(t, a, b)):
        return number
    if isinstance(a, NUMERIC) and isinstance(b, NUMERIC):
        types = sorted({*_types_of(a), *_types_of(b)}, key=repr)
        is_real = not any(np.dtype(cls).kind == "c" for cls in types)
        return LikeEither(tuple(types)) if len(types) == 2 and is_real else None
    if isinstance(a, LikeArray) and isinstance(b, LikeArray) and (a.dtype, a.rank) == (b.dtype, b.rank):
        return a if a.dims and b.dims and t.same_sizes(a.dims, b.dims) else replace(a, dims=None)
    if isinstance(a, LikeObject) and isinstance(b, LikeObject) and a.cls is b.cls:
        return LikeObject(a.cls, tuple(dict.fromkeys(a.roots + b.roots)))
    if (
        isinstance(a, LikeParts)
        and isinstance(b, LikeParts)
        and a.cls is b.cls
        and len(a.parts) == len(b.parts)
    ):
        pairs = zip(a.parts, b.parts, strict=True)
        return LikeParts(a.cls, tuple(join(t, x, y) for x, y in pairs))
    return None


def _lie_differently(a: LikeArray, b: LikeArray) -> bool:
    return a.layout is not None and b.layout is not None and a.layout.order != b.layout.order


def may_widen(t: Trace, a: Scalar, b: Scalar, target: type) -> bool:
    """Whether one of two numbers may be held as a `target`, by the rule for the two sides of a branch."""
    likes = [like_of(t, n.constant if n.is_python and n.expr.op == "const" else n) for n in (a, b)]
    return all(
        isinstance(like, LikeNumber) and (like.type is target or _widens(t, like, target)) for like in likes
    )


def _types_of(like: LikeNumber | LikeEither) -> tuple[type, ...]:
    return (like.type,) if isinstance(like, LikeNumber) else like.types


def _join_numbers(t: Trace, a: LikeNumber, b: LikeNumber) -> Like:
    for narrow, wide in ((a, b), (b, a)):
        if narrow.type is wide.type or narrow.type in wide.also or _widens(t, narrow, wide.type):
            also = dict.fromkeys((*wide.also, *narrow.also, narrow.type))
            also.pop(wide.type, None)
            return LikeNumber(wide.type, tuple(also), a.literal and b.literal and wide.type in (int, float))
    return None


def _widens(t: Trace, number: LikeNumber, target: type) -> bool:
    """Whether holding `number` as a `target` from the start changes no value.

    Python's numbers adopt the width of a NumPy operand, so it can only matter beside narrow types.
    """
    if (number.type, target) not in ((float, np.float64), (int, np.int64), (complex, np.complex128)):
        kinds = {bool: "b", int: "ifc", float: "fc"}[number.type] if number.literal else ""
        if np.dtype(target).kind not in kinds or is_narrow(np.dtype(target)):
            return False
    # A narrow integer beside a float of either kind gives a double.
    kinds = "fc" if number.type in (float, complex) else "iufc"
    if not t.narrow_kinds().isdisjoint(kinds):
        return False
    t.memory.taken_as_wide.update(kinds)
    return True


def unsettled(like: Like) -> Like:
    """What is left to know of a value that a callback is seen to replace."""
    if isinstance(like, LikeNumber):
        others = (int, float, np.float64) if like.type in (float, np.float64) else ()
        return LikeNumber(
            like.type, tuple(c for c in dict.fromkeys(like.also + others) if c is not like.type)
        )
    if isinstance(like, LikeArray):
        return replace(like, dims=None)
    if isinstance(like, LikeParts) and issubclass(like.cls, tuple | slice):
        return LikeParts(like.cls, tuple(map(unsettled, like.parts)))
    return like if isinstance(like, LikeObject) and like.cls not in (str, list, dict) else None


def pinned(like: Like) -> Like:
    """What is known of a value whose integers must stay as they were at entry."""
    if isinstance(like, LikeParts):
        return LikeParts(like.cls, tuple(map(pinned, like.parts)))
    return replace(like, is_pinned=True) if isinstance(like, LikeNumber) and like.type is int else like
