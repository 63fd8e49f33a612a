"""Index expressions as sums of terms, and what can be proved about their order."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from isotach.ir.expr import Expr

_MOST_NODES = 64
_MOST_CASES = 6


class Affine(NamedTuple):
    """`constant` plus each term times its coefficient. Terms are in order of first appearance."""

    terms: dict[Expr, int]
    constant: int

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = dict(self.terms)
        for term, coefficient in other.terms.items():
            terms[term] = terms.get(term, 0) + factor * coefficient
            if not terms[term]:
                del terms[term]
        return Affine(terms, self.constant + factor * other.constant)


@lru_cache(maxsize=1 << 14)
def affine(index: Expr) -> Affine:
    """Flatten an `int64` expression. Whatever is not a sum or a multiple becomes a term."""
    terms: dict[Expr, int] = {}
    constant = 0
    pending = [(index, 1)]
    budget = _MOST_NODES
    while pending:
        node, factor = pending.pop()
        budget -= 1
        if node.op == "const":
            constant += factor * node.value
        elif node.op in ("add", "sub") and budget > 0:
            pending += [(node.args[1], factor if node.op == "add" else -factor), (node.args[0], factor)]
        elif node.op == "neg" and budget > 0:
            pending.append((node.args[0], -factor))
        elif node.op == "mul" and node.args[1].op == "const" and budget > 0:
            pending.append((node.args[0], factor * node.args[1].value))
        else:
            terms[node] = terms.get(node, 0) + factor
    return Affine({term: factor for term, factor in terms.items() if factor}, constant)


def difference(a: Expr, b: Expr) -> int | None:
    """`a - b` where that is the same number for all values of the variables."""
    if a is b:
        return 0
    left, right = affine(a), affine(b)
    return left.constant - right.constant if left.terms == right.terms else None


@lru_cache(maxsize=1 << 14)
def at_most(a: Expr, b: Expr) -> bool:
    """Whether `a <= b` is certain, for indices too small to wrap. False means only that it is unproved."""
    return a is b or _not_negative(affine(b).plus(affine(a), -1), _MOST_CASES)


def _not_negative(form: Affine, cases: int) -> bool:
    if form.constant >= 0 and all(term.op == "size" and factor > 0 for term, factor in form.terms.items()):
        return True
    extremes = [(term, factor) for term, factor in form.terms.items() if term.op in ("min", "max")]
    if not extremes or not cases:
        return False
    # Splitting first where both operands must pass loses nothing; choosing one operand early might.
    term, factor = min(extremes, key=lambda item: (item[0].op == "max") == (item[1] > 0))
    rest = form.plus(Affine({term: factor}, 0), -1)
    outcomes = (_not_negative(rest.plus(affine(arg), factor), cases - 1) for arg in term.args)
    return any(outcomes) if (term.op == "max") == (factor > 0) else all(outcomes)
