"""The shape environment: what is known of sizes and scalars, and the conditions that keep it true."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from isotach.analysis.ranges import Prover, margins, negate
from isotach.ir import Expr, Rewriter, build, walk
from isotach.ir.affine import Affine, affine, at_most
from isotach.ir.ops import INEXACT
from isotach.ir.types import INTEGERS

# Operations that the IR does not fold, but whose results are the same everywhere.
_EXACT: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("sqrt", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite")
} | {"min": np.minimum, "max": np.maximum, "shl": np.left_shift, "shr": np.right_shift, "powi": np.power}


class ShapeEnvironment(Prover):
    def __init__(self) -> None:
        super().__init__()
        self._examples: dict[Expr, Expr] = {}
        # Of two equal symbols, the one that ranks lower stands for both.
        self._rank: dict[Expr, tuple[int, bool, int]] = {}
        self._epochs: dict[Expr, int | None] = {}
        self._replacements: dict[Expr, Expr] = {}
        self._conditions: dict[int, dict[Expr, Expr]] = {}
        self._recorded: set[tuple[int, Expr]] = set()
        self._evaluate = Rewriter(self._example_of)

    def declare(self, leaf: Expr, example: Any, epoch: int) -> None:
        self._examples[leaf] = build.const(example, leaf.dtype)
        self._rank[leaf] = (epoch, leaf.op == "var", len(self._rank))

    def forget(self, leaf: Expr) -> None:
        """From here on, nothing may be decided by its value."""
        self._examples.pop(leaf, None)
        self._rank.pop(leaf, None)
        self._epochs.clear()
        self._evaluate = Rewriter(self._example_of)

    def conditions(self, epoch: int) -> tuple[Expr, ...]:
        return tuple(self._conditions.get(epoch, {}).values())

    def is_known(self, value: Expr) -> bool:
        return self.epoch(value) is not None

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
        needs = self.premises(condition)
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
        if equal and (term := self._least_plain(terms)) and abs(terms[term]) == 1:
            self._replacements[term] = term - gap * terms[term]
            self.canonical = Rewriter(self._replace)
        return equal

    def _least_plain(self, terms: Collection[Expr]) -> Expr | None:
        """The term that the others should stand for: a formula such as `nx // ranks`, or the last symbol."""
        formulas = [term for term in terms if term not in self._rank]
        if not formulas:
            return max(terms, key=self._rank.__getitem__)
        formula = formulas[0]
        sizes = [term for term in terms if term.op == "size" and self.epoch(term) == self.epoch(formula)]
        return formula if formula.free and len(sizes) == len(terms) - 1 > 0 else None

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
        epoch = self.epoch(condition) or 0
        if condition.op == "const" or (epoch, condition) in self._recorded:
            return
        self._recorded.add((epoch, condition))
        table = self._conditions.setdefault(epoch, {})
        sums = margins(condition)
        if len(sums) != 1:
            table.setdefault(condition, condition)
            return
        # Of several lower bounds on one sum, only the tightest is kept.
        if at_most(build.ZERO, sums[0]):
            return
        form = affine(sums[0])
        total = build.from_affine(Affine(form.terms, 0))
        least = max(-form.constant, table[total].args[1].value if total in table else -math.inf)
        if total.op != "const":
            table[total] = build.op("ge", total, build.const(least))
