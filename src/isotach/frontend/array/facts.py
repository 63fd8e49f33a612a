"""What is known about sizes and scalars, and the conditions at entry that keep it true."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from isotach.ir import Expr, Rewriter, build, walk
from isotach.ir.affine import Affine, affine
from isotach.ir.ops import COMPARISONS, INEXACT
from isotach.ir.types import INDEX, INTEGERS, integer_limits

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
# Operations that the IR does not fold, but whose results are the same everywhere.
_EXACT: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("sqrt", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite")
} | {"min": np.minimum, "max": np.maximum, "shl": np.left_shift, "shr": np.right_shift, "powi": np.power}
_MOST_STEPS = 120


class Facts:
    def __init__(self) -> None:
        self._examples: dict[Expr, Expr] = {}
        # Of two equal symbols, the one that ranks lower stands for both.
        self._rank: dict[Expr, tuple[int, bool, int]] = {}
        self._epochs: dict[Expr, int | None] = {}
        self._replacements: dict[Expr, Expr] = {}
        self._ranges: dict[Expr, tuple[int, Expr, Expr]] = {}
        self._conditions: dict[int, dict[Expr, Expr]] = {}
        self._evaluate = Rewriter(self._example_of)
        self.canonical = Rewriter(self._replace)
        self._steps = 0
        # Sums that are not negative in the block being built.
        self.assumed: list[Expr] = []

    def declare(self, leaf: Expr, example: Any, epoch: int) -> None:
        self._examples[leaf] = build.const(example, leaf.dtype)
        self._rank[leaf] = (epoch, leaf.op == "var", len(self._rank))

    def confine(self, variable: Expr, least: Expr, most: Expr) -> None:
        self._ranges[variable] = (len(self._ranges), least, most)

    def ends(self, variable: Expr) -> tuple[Expr, ...]:
        """The least and the greatest value of a variable that is confined; else nothing."""
        return self._ranges[variable][1:] if variable in self._ranges else ()

    def conditions(self, epoch: int) -> tuple[Expr, ...]:
        return tuple(self._conditions.get(epoch, {}).values())

    def example(self, value: Expr) -> Any:
        """The number that `value` has in the call being traced, or None if only the run will tell."""
        if self.epoch(value) is None:
            return None
        result = self._evaluate(value)
        return result.value if result.op == "const" else None

    def epoch(self, value: Expr) -> int | None:
        """The binding by which all that `value` depends on is known."""
        epochs = self._epochs
        if value not in epochs:
            for node in walk((value,), epochs.__contains__):
                if node.op in ("var", "size", "load", "checked", "reduce") or node.op in INEXACT:
                    epochs[node] = self._rank[node][0] if node in self._rank else None
                else:
                    known = [epoch for arg in node.args if (epoch := epochs[arg]) is not None]
                    epochs[node] = max(known, default=0) if len(known) == len(node.args) else None
        return epochs[value]

    def decide(self, condition: Expr) -> bool | None:
        condition = self.canonical(condition)
        outcome = self.example(condition)
        if outcome is not None:
            self._record(condition if outcome else negate(condition))
            return bool(outcome)
        if self.prove(condition):
            return True
        return False if self.prove(negate(condition)) else None

    def prove(self, condition: Expr) -> bool:
        """Whether conditions at entry can ensure `condition`. If so they are recorded; if not, none is."""
        self._steps = _MOST_STEPS
        needs = self._ensure(self.canonical(condition))
        for need in needs or ():
            self._record(need)
        return needs is not None

    def unify(self, a: Expr, b: Expr) -> bool | None:
        gap = self.canonical(a) - self.canonical(b)
        if gap.op == "const":
            return bool(gap.value == 0)
        if self.epoch(gap) is None:
            return self._unify_sizes_in(gap) or self.decide(build.op("eq", gap, build.ZERO))
        equal = self.decide(build.compare("eq", a, b))
        terms = affine(gap).terms
        if equal and all(term in self._rank for term in terms):
            leaf = max(terms, key=self._rank.__getitem__)
            if abs(terms[leaf]) == 1:
                self._replacements[leaf] = leaf - gap * terms[leaf]
                self.canonical = Rewriter(self._replace)
        return equal

    def _unify_sizes_in(self, gap: Expr) -> bool:
        """Close a run-time gap that comes only from clamping to arrays of equal length."""
        first: dict[Expr, Expr] = {}
        sizes = [node for node in walk((gap,)) if node.op == "size" and node in self._examples]
        merged = {size: first.setdefault(self._examples[size], size) for size in sizes}
        if Rewriter(lambda node: merged.get(node, node))(gap) is not build.ZERO:
            return False
        return all(self.unify(size, other) for size, other in merged.items())

    def _replace(self, node: Expr) -> Expr:
        return self.canonical(self._replacements[node]) if node in self._replacements else node

    def _example_of(self, node: Expr) -> Expr:
        if node.op in _EXACT and all(arg.op == "const" for arg in node.args):
            if node.op == "powi" and (node.dtype not in INTEGERS or node.args[1].value < 0):
                return node
            with np.errstate(all="ignore"):
                value = _EXACT[node.op](*(np.asarray(arg.value, arg.dtype) for arg in node.args))
            return build.const(value, node.dtype)
        return self._examples.get(node, node)

    def _record(self, condition: Expr) -> None:
        if condition.op == "and":
            for part in condition.args:
                self._record(part)
            return
        if condition.op == "const":
            return
        table = self._conditions.setdefault(self.epoch(condition) or 0, {})
        sums = margins(condition)
        if len(sums) != 1:
            table.setdefault(condition, condition)
            return
        # Of several lower bounds on one sum, only the tightest is kept.
        form = affine(sums[0])
        if form.constant >= 0 and all(
            term.op == "size" and factor > 0 for term, factor in form.terms.items()
        ):
            return
        total = build.from_affine(Affine(form.terms, 0))
        least = max(-form.constant, table[total].args[1].value if total in table else -math.inf)
        if total.op != "const":
            table[total] = build.op("ge", total, build.const(least))

    def _ensure(self, condition: Expr) -> list[Expr] | None:
        """Conditions at entry that hold now and imply `condition`."""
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
        unknown = [term for term in form.terms if self.epoch(term) is None]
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
            if self.epoch(scale) is not None and inner:
                variable, weight = max(inner, key=lambda item: self._depth(item[0]))
                end = self._ranges[variable][1 if weight * factor > 0 else 2]
                yield (rest + (other + (end - variable) * weight) * scale * factor, scale)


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
    return {"eq": [gap, -gap], "ge": [gap], "gt": [gap - 1], "le": [-gap], "lt": [-gap - 1]}[condition.op]


def _is_modest(value: Expr) -> bool:
    """Whether moving `value` across a comparison is safe from wrapping."""
    form = affine(value)
    return abs(form.constant) < 1 << 48 and all(abs(factor) < 1 << 24 for factor in form.terms.values())


def _join(parts: Iterator[list[Expr] | None]) -> list[Expr] | None:
    needs: list[Expr] = []
    for part in parts:
        if part is None:
            return None
        needs += part
    return needs


def _first(ways: Iterator[list[Expr] | None]) -> list[Expr] | None:
    return next((way for way in ways if way is not None), None)
