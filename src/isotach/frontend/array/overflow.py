"""Python's integers never wrap. Compiled ones have 64 bits, and are checked where they might need more."""

from __future__ import annotations

import math

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.formulas import like
from isotach.ir import Axis, Expr, build, walk
from isotach.ir.affine import affine
from isotach.ir.build import op
from isotach.ir.types import BOOL, INDEX, INTEGERS, integer_limits

# The longest step of a counter for which nothing is checked.
_LONGEST_STEP = 64
# In bits: a size, or a loop's variable; a number that a guard keeps small; a factor that one keeps smaller.
_SIZE, _GUARDED, _FACTOR = 48, 31, 28
# What may be added to a counter without a check, and what needs none itself.
_MODEST, _SAFE = 2.0**56, 2.0**62
_CHOICES = ("select", "blend", "min", "max")
TOO_LARGE = "a Python integer needs more than the 64 bits that compiled code gives it"


def refuse(builder: Builder, name: str, values: list[Expr], result: Expr) -> None:
    """Counters and index arithmetic cannot get that far, and go unchecked."""
    if name == "mul" and is_safe_product(builder, *values):
        return
    large = [value for value in values if not _is_modest(builder, value)]
    if name == "lshift":
        builder.require(op("eq", op("shr", result, values[1]), values[0]), OverflowError, TOO_LARGE)
    elif name == "mul" or (name in ("add", "sub") and len(large) == 2):
        estimate = op(name, *(build.cast(value, "float64") for value in values))
        builder.require(fits(estimate), OverflowError, TOO_LARGE)
    elif name in ("add", "sub", "neg", "abs", "floordiv") and any(_is_unbounded(builder, v) for v in large):
        builder.require(op("not", _wraps(name, values[0], values[-1])), OverflowError, TOO_LARGE)
    else:
        return
    builder.unbounded.add(result)


def _is_unbounded(builder: Builder, value: Expr) -> bool:
    """Whether it comes from Python, from an array or from a check, and so may lie right at the limit."""

    def is_small(node: Expr) -> bool:
        return node.dtype != INDEX or node in builder.counters or _is_modest(builder, node)

    return any(
        node in builder.unbounded or node.op == "var" or (node.op == "const" and abs(node.value) >= 1 << 62)
        for node in walk([value], is_small)
    )


def is_count(builder: Builder, value: Expr) -> bool:
    """Whether a variable that is only ever given such values would take years to get near the limit."""
    choices = walk([value], lambda node: node.op not in _CHOICES)
    options = {arg for node in choices for arg in node.args[-2:] if arg.op not in _CHOICES} or {value}
    return all(_is_short_step(builder, option) for option in options)


def _is_short_step(builder: Builder, value: Expr) -> bool:
    if builder.counters.isdisjoint(walk([value], lambda node: node.dtype != INDEX)):
        return not _is_unbounded(builder, value)
    form = affine(value)
    flags = [abs(n) for term, n in form.terms.items() if term.op == "cast" and term.args[0].dtype == BOOL]
    counters = [abs(n) for term, n in form.terms.items() if term in builder.counters]
    is_step = counters == [1] and len(form.terms) == len(flags) + 1
    return is_step and abs(form.constant) + sum(flags) <= _LONGEST_STEP


def _wraps(name: str, a: Expr, b: Expr) -> Expr:
    least = build.const(integer_limits(INDEX)[0])
    if name not in ("add", "sub"):
        is_least = op("eq", a, least)
        return op("and", is_least, op("eq", b, build.const(-1))) if name == "floordiv" else is_least
    # Two numbers of one sign whose sum has the other.
    total = op(name, a, b)
    return op("lt", op("and", op("xor", a, total), op("xor", b, total if name == "add" else a)), build.ZERO)


def fits(estimate: Expr, bits: int = 63) -> Expr:
    return op("lt", op("abs", estimate), like(2.0**bits, estimate))


def limit_loop(builder: Builder, axis: Axis) -> None:
    """Check once, before a loop, what the arithmetic on its variable has taken for granted."""
    if axis.var in builder.limited:
        above, below = (
            build.compare("ge", axis.start, -1 << _SIZE),
            build.compare("le", axis.stop, 1 << _SIZE),
        )
        is_empty = build.compare("ge", axis.start, axis.stop)
        message = f"a loop's bounds must be within 2**{_SIZE} if they are computed as the program runs"
        builder.require(op("or", is_empty, op("and", above, below)), OverflowError, message)


def is_safe_product(builder: Builder, a: Expr, b: Expr) -> bool:
    return any(_most(builder, a, tight) * _most(builder, b, tight) <= _SAFE for tight in (False, True))


def is_float(builder: Builder, value: Expr) -> bool:
    """Whether a float surely holds the integer exactly."""
    return _most(builder, value, tight=False) < 2.0**53


def _is_modest(builder: Builder, value: Expr) -> bool:
    return _most(builder, value, tight=False) <= _MODEST


def _most(builder: Builder, value: Expr, tight: bool, depth: int = 4) -> float:
    """A bound on `abs(value)`. A tight one takes more guards."""
    form = affine(value)
    terms = (abs(n) * _most_of_term(builder, term, tight, depth) for term, n in form.terms.items())
    return abs(form.constant) + sum(terms)


def _most_of_term(builder: Builder, term: Expr, tight: bool, depth: int) -> float:
    def inner(value: Expr) -> float:
        return _most(builder, value, tight, depth - 1) if depth else math.inf

    def end_of_loop(end: Expr) -> float:
        if (most := inner(end)) <= _MODEST or builder.shapes.is_known(end):
            return most
        builder.limited.add(term)
        return 2.0**_SIZE

    if ends := builder.shapes.ends(term):
        return max(map(end_of_loop, ends))
    if builder.shapes.example(term) is not None:
        for bits in [_FACTOR] * tight + [_GUARDED] * (term.op != "size"):
            if builder.decide(fits(build.cast(term, "float64"), bits)):
                return 2.0**bits
    match term.op:
        case "size":
            return 2.0**_SIZE
        case "cast" if term.args[0].dtype in INTEGERS:
            return float(integer_limits(term.args[0].dtype)[1] + 1)
        case "mod" | "floordiv":
            return inner(term.args[term.op == "mod"])
        case "min" | "max":
            return max(map(inner, term.args))
        case "mul":
            return math.prod(map(inner, term.args))
    return math.inf
