"""The ranges of index expressions: comparing them, and proving that they lie within bounds.

`ir.affine.at_most` is the base case, which knows nothing of variables and which the IR's constructors use.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

from isotach.ir import Expr, Rewriter, build, walk
from isotach.ir.affine import affine, at_most
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import FLOATS, INDEX, INTEGERS, integer_limits

# An expression here must be of the IR's index type. Numbers need no IR at all.
Index: TypeAlias = Expr | int
# A half-open range of positions. None leaves that end open.
Extent: TypeAlias = tuple[Expr | None, Expr | None]

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MOST_STEPS = 120


# Every field of a stencil asks much the same of the origin and the domain.
@functools.lru_cache(maxsize=1024, typed=True)
def plus(a: Index, b: Index) -> Index:
    return a + b


@functools.lru_cache(maxsize=1024, typed=True)
def not_above(a: Index, b: Index) -> Expr:
    """The test `a <= b`, which is TRUE where that is certain."""
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return build.TRUE if a <= b else build.FALSE
    return build.TRUE if at_most(build.index(a), build.index(b)) else build.compare("le", a, b)


def extreme(op: Literal["min", "max"], values: list[Index]) -> Index:
    numbers = [value for value in values if not isinstance(value, Expr)]
    if len(numbers) == len(values):
        return min(numbers) if op == "min" else max(numbers)
    return functools.reduce(functools.partial(build.op, op), dict.fromkeys(map(build.index, values)))


def overlap(spans: Sequence[Extent]) -> Extent:
    starts = dict.fromkeys(start for start, _ in spans if start)
    stops = dict.fromkeys(stop for _, stop in spans if stop)
    start = functools.reduce(build.maximum, starts) if starts else None
    return start, functools.reduce(build.minimum, stops) if stops else None


def hull(first: Extent, second: Extent) -> Extent:
    start = build.minimum(first[0], second[0]) if first[0] and second[0] else None
    return start, build.maximum(first[1], second[1]) if first[1] and second[1] else None


def conjuncts(condition: Expr) -> list[Expr]:
    return (
        [part for arg in condition.args for part in conjuncts(arg)] if condition.op == "and" else [condition]
    )


def negate(condition: Expr) -> Expr:
    if condition.op in COMPARISONS and (condition.args[0].dtype in INTEGERS or condition.op in ("eq", "ne")):
        return build.op(_OPPOSITE[condition.op], *condition.args)
    if condition.op in ("and", "or") and all(arg.op not in ("and", "or") for arg in condition.args):
        return build.op("or" if condition.op == "and" else "and", *map(negate, condition.args))
    return build.op("not", condition)


def margins(condition: Expr) -> list[Expr]:
    """Sums that are all not negative exactly when a comparison of indices holds; else none."""
    if condition.op == "not":
        condition = negate(condition.args[0])
    if condition.op not in COMPARISONS or condition.op == "ne" or condition.args[0].dtype != INDEX:
        return []
    if not all(map(_is_modest, condition.args)):
        return []
    gap = condition.args[0] - condition.args[1]
    if condition.op == "eq":
        return [gap, -gap]
    gap = -gap if condition.op in ("le", "lt") else gap
    return [gap - 1 if condition.op in ("gt", "lt") else gap]


def _is_modest(value: Expr) -> bool:
    """Whether moving `value` across a comparison is safe from wrapping."""
    form = affine(value)
    return abs(form.constant) < 1 << 48 and all(abs(factor) < 1 << 24 for factor in form.terms.values())


class Prover:
    """Reduces a condition on variables with known ranges to conditions on what has a known value."""

    def __init__(self) -> None:
        self._ranges: dict[Expr, tuple[int, Expr, Expr]] = {}
        self._steps = 0
        # Sums that are not negative at the point in question.
        self.assumed: list[Expr] = []
        # Puts one symbol in place of all that equal it.
        self.canonical = Rewriter(lambda node: node)

    def is_known(self, value: Expr) -> bool:
        return value.op == "const"

    def example(self, value: Expr) -> Any:
        """The number that `value` has, or None."""
        return value.value if value.op == "const" else None

    def confine(self, variable: Expr, least: Expr, most: Expr) -> None:
        self._ranges[variable] = (len(self._ranges), least, most)

    def ends(self, variable: Expr) -> tuple[Expr, ...]:
        """The least and the greatest value of a variable that is confined; else nothing."""
        return self._ranges[variable][1:] if variable in self._ranges else ()

    def premises(self, condition: Expr) -> list[Expr] | None:
        """Known conditions that hold and that imply `condition`; None if none are found."""
        self._steps = _MOST_STEPS
        return self._ensure(self.canonical(condition))

    def _ensure(self, condition: Expr) -> list[Expr] | None:
        outcome = self.example(condition)
        if outcome is not None:
            return [condition] if outcome else None
        self._steps -= 1
        if self._steps < 0:
            return None
        if condition.op == "and":
            return _join(map(self._ensure, condition.args))
        if condition.op == "or":
            return _first(map(self._ensure, condition.args))
        if condition.op == "ne" and condition.args[0].dtype == INDEX:
            return _first(self._ensure(build.op(name, *condition.args)) for name in ("gt", "lt"))
        sums = margins(condition)
        return _join(map(self._not_negative, sums)) if sums else None

    def _not_negative(self, total: Expr) -> list[Expr] | None:
        form = affine(total)
        unknown = [term for term in form.terms if not self.is_known(term)]
        if not unknown:
            condition = build.op("ge", total, build.ZERO)
            return [condition] if self.example(condition) else None
        self._steps -= 1
        if self._steps < 0:
            return None
        term = max(unknown, key=self._depth)
        factor = form.terms[term]
        ways = self._lower_bounds(total - term * factor, term, factor)
        return _first(_join(self._not_negative(self.canonical(bound)) for bound in way) for way in ways)

    def _depth(self, term: Expr) -> float:
        """Terms are bounded from the inside out, as inner bounds mention outer variables."""
        return self._ranges[term][0] if term in self._ranges else math.inf

    def _lower_bounds(self, rest: Expr, term: Expr, factor: int) -> Iterator[tuple[Expr, ...]]:
        """Ways to show that `rest + factor * term >= 0`: in each, all the sums must be not negative."""
        rising = factor > 0
        if term in self._ranges:
            yield (rest + self._ranges[term][1 if rising else 2] * factor,)
        elif term.op in ("min", "max", "select", "blend"):
            cases = tuple(rest + arg * factor for arg in term.args[-2:])
            yield from zip(cases) if term.op == ("max" if rising else "min") else (cases,)
        elif term.op in ("mod", "checked"):
            yield (rest if rising else rest + (term.args[1] - 1) * factor, term.args[1] - 1)
        elif term.op == "floordiv" and term.args[1].op == "const" and (divisor := term.args[1].value) > 0:
            # A whole number is not negative if it exceeds -1, which allows the slack of `divisor - 1`.
            yield (rest * divisor + (term.args[0] - (divisor - 1) * rising) * factor + (divisor - 1),)
        elif term.op == "mul":
            yield from self._product_bounds(rest, term, factor)
        elif term.op == "cast" and term.args[0].dtype in ("bool", "uint8", "uint16", "uint32"):
            most = 1 if term.args[0].dtype == "bool" else integer_limits(term.args[0].dtype)[1]
            yield (rest if rising else rest + most * factor,)
        for fact in map(self.canonical, reversed(self.assumed)):
            weight = affine(fact).terms.get(term, 0)
            if weight * factor > 0:
                yield ((rest + term * factor) * abs(weight) - fact * abs(factor),)

    def _product_bounds(self, rest: Expr, term: Expr, factor: int) -> Iterator[tuple[Expr, ...]]:
        for scale, other in (term.args, term.args[::-1]):
            inner = [(part, weight) for part, weight in affine(other).terms.items() if part in self._ranges]
            if self.is_known(scale) and inner:
                variable, weight = max(inner, key=lambda item: self._depth(item[0]))
                end = self._ranges[variable][1 if weight * factor > 0 else 2]
                yield (rest + (other + (end - variable) * weight) * scale * factor, scale)


def _join(parts: Iterator[list[Expr] | None]) -> list[Expr] | None:
    needs: list[Expr] = []
    for part in parts:
        if part is None:
            return None
        needs += part
    return needs


def _first(ways: Iterator[list[Expr] | None]) -> list[Expr] | None:
    return next((way for way in ways if way is not None), None)


def may_bound_an_index(condition: Expr) -> bool:
    """Whether it compares integers. No proof rests on any other test."""

    def has_floats(test: Expr) -> bool:
        operands = walk(test.args, lambda node: node.dtype not in FLOATS)
        return any(node.op in ("var", "load") for node in operands)

    return not all(has_floats(node) for node in walk((condition,)) if node.op in COMPARISONS)
