"""What is known of a value that is found again at run time, or that arrives along several paths."""

from __future__ import annotations

import builtins
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from isotach.frontend.array import Array, Scalar
from isotach.frontend.array.layout import Layout
from isotach.frontend.python.values import (
    MISSING,
    NUMBER_TYPES,
    UNBOUND,
    Found,
    Made,
    Partial,
    Range,
    Value,
    identical,
    is_constant,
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
Like: TypeAlias = LikeConstant | LikeNumber | LikeArray | LikeObject | LikeParts | None
NO_VALUE = LikeConstant(UNBOUND)
ABSENT = LikeConstant(MISSING)


def like_of(t: Trace, value: Value) -> Like:
    value = t.resolve(value)
    if isinstance(value, Scalar):
        return LikeNumber(value.type, twin=value.parts if all(map(t.is_fixed, value.parts)) else None)
    if type(value) in NUMBER_TYPES:
        if type(value) is int and not -(2**63) <= value < 2**63:
            return None
        twin = (build.const(value),) if type(value) is int else None
        return LikeNumber(type(value), literal=_is_plain(value), twin=twin)
    if isinstance(value, Array):
        dims = value.dims if all(map(t.is_fixed, value.dims)) else None
        return LikeArray(
            value.dtype, value.ndim, dims, t.builder.layouts.get(value.buffer) if value.is_whole else None
        )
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
    after = t.memory.stored[subject] = join(t, before, like, loose=False)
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
            expect(t, (made.site, name), value)
    finally:
        t.state.slots[made] = contents


def _is_plain(number: Any) -> bool:
    if type(number) not in (bool, int, float):
        return False
    with np.errstate(over="ignore"):
        return bool(float(np.float32(number)) == number)


def join(t: Trace, a: Like, b: Like, loose: bool = True) -> Like:
    """What is known of a value that is like either. `loose` lets literals widen even beside narrow types."""
    if a == b or b == NO_VALUE:
        return a
    if a == NO_VALUE:
        return b
    if isinstance(a, LikeNumber) and isinstance(b, LikeNumber):
        return _join_numbers(t, a, b, loose)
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
        return LikeParts(a.cls, tuple(join(t, x, y, loose) for x, y in pairs))
    return None


def may_widen(t: Trace, a: Scalar, b: Scalar, target: type) -> bool:
    """Whether one of two numbers may be held as a `target`, by the rule for the two sides of a branch."""
    likes = [like_of(t, n.constant if n.is_python and n.expr.op == "const" else n) for n in (a, b)]
    return all(
        isinstance(like, LikeNumber) and (like.type is target or _widens(t, like, target, loose=True))
        for like in likes
    )


def _join_numbers(t: Trace, a: LikeNumber, b: LikeNumber, loose: bool) -> Like:
    for narrow, wide in ((a, b), (b, a)):
        if narrow.type is wide.type or narrow.type in wide.also or _widens(t, narrow, wide.type, loose):
            also = dict.fromkeys((*wide.also, *narrow.also, narrow.type))
            also.pop(wide.type, None)
            return LikeNumber(wide.type, tuple(also), a.literal and b.literal and wide.type in (int, float))
    return None


def _widens(t: Trace, number: LikeNumber, target: type, loose: bool) -> bool:
    """Whether holding `number` as a `target` from the start changes no result.

    Python's numbers adopt the width of a NumPy operand, so it can only matter beside narrow types.
    """
    if (number.type, target) in ((float, np.float64), (int, np.int64), (complex, np.complex128)):
        return (loose and number.literal) or not t.has_narrow_types()
    if not number.literal:
        return False
    kinds = {bool: "b", int: "ifc", float: "fc"}[number.type]
    if np.dtype(target).kind not in kinds or np.dtype(target).name in ("int8", "int16"):
        return False
    return loose or not t.has_narrow_types()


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
