"""Python's integers never wrap. Compiled ones have 64 bits, and are checked where they might need more."""

from __future__ import annotations

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.formulas import like
from isotach.ir import Expr, build, walk
from isotach.ir.affine import affine
from isotach.ir.build import op
from isotach.ir.types import BOOL, INDEX, integer_limits

# The longest step of a counter, and the most that two indices are scaled by, for which nothing is checked.
_LONGEST_STEP, _HEAVIEST_PRODUCT = 64, 16
_CHOICES = ("select", "blend", "min", "max")
TOO_LARGE = "a Python integer needs more than the 64 bits that compiled code gives it"


def refuse(builder: Builder, name: str, values: list[Expr], result: Expr) -> None:
    """Counters and index arithmetic cannot get that far, and go unchecked."""
    large = [value for value in values if not is_modest(builder, value)]
    if name == "mul" and _weight(values[0]) * _weight(values[1]) > _HEAVIEST_PRODUCT:
        large = values
    if name == "lshift":
        builder.require(op("eq", op("shr", result, values[1]), values[0]), OverflowError, TOO_LARGE)
    elif (name == "mul" and large) or (name in ("add", "sub") and len(large) == 2):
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
        return node.dtype != INDEX or node in builder.counters or is_modest(builder, node)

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


def _weight(value: Expr) -> int:
    return sum(map(abs, affine(value).terms.values()))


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


def is_modest(builder: Builder, value: Expr, degree: int = 2) -> bool:
    """Whether `value` is made of sizes, loop variables and bound numbers of 31 bits."""
    form = affine(value)
    if abs(form.constant) >= 1 << 31 or any(abs(factor) >= 1 << 16 for factor in form.terms.values()):
        return False
    for term in form.terms:
        example = builder.shapes.example(term)
        ends = [end for end in builder.shapes.ends(term) if builder.shapes.epoch(end) is not None]
        if term.op == "size" or (builder.shapes.ends(term) and all(is_modest(builder, end) for end in ends)):
            continue
        if example is not None and builder.decide(fits(build.cast(term, "float64"), 31)):
            continue
        divisor = term.args[1:] if term.op == "mod" else term.args[:1] if term.op == "floordiv" else term.args
        if term.op not in ("mod", "floordiv", "min", "max") or not degree:
            return False
        if not all(is_modest(builder, arg, degree - 1) for arg in divisor):
            return False
    return True
