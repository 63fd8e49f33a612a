"""The derivative of each operation. docs/derivatives.md states the choices at ties and kinks.

A rule multiplies a number by one partial derivative, so it serves tangents and adjoints alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from isotach.ir import build
from isotach.ir.build import blend, op
from isotach.ir.expr import Expr
from isotach.ir.types import COMPLEX_PART, FLOATS, DType

# From that number, the operation's value, and its operands.
Rule: TypeAlias = Callable[..., Expr]


def is_continuous(dtype: DType) -> bool:
    return dtype in FLOATS or dtype in COMPLEX_PART


def _test(name: str, x: Expr, number: float = 0.0) -> Expr:
    return op(name, x, build.const(number, x.dtype))


def _where(condition: Expr, value: Expr) -> Expr:
    return blend(condition, value, build.const(0, value.dtype))


def unless_idle(t: Expr, product: Expr, is_inner: bool) -> Expr:
    """Zero times NaN or infinity stays zero, since the zero may stand for a point that has no effect.

    Where an outer derivative follows, the product must stay wherever it is a number: `t` may vary.
    """
    holds = _test("ne", t)
    return _where(op("or", holds, op("eq", product, product)) if is_inner else holds, product)


def _quotient(t: Expr, divisor: Expr) -> Expr:
    """The reciprocal of what is the same at all points is taken only once."""
    is_uniform = t.reads_memory and not divisor.reads_memory
    return t * op("div", build.const(1, t.dtype), divisor) if is_uniform else op("div", t, divisor)


def _over_root(t: Expr, root: Expr) -> Expr:
    """For a slope that is infinite at a point where the value is finite. There it is taken as zero."""
    return _where(_test("ne", root), op("div", t, root))


def _turn(t: Expr, side: Expr, length: Expr) -> Expr:
    """The square of the length may be out of range where the result is not."""
    return _over_root(t * op("div", side, length), length)


def _signed(t: Expr, x: Expr) -> Expr:
    return blend(_test("lt", x), -t, _where(_test("ne", x), t))


def _base(t: Expr, y: Expr, a: Expr, b: Expr) -> Expr:
    if b.op == "const" and b.value in (1.0, 2.0):
        return t if b.value == 1.0 else t * (a + a)
    # A quotient costs less than another power, but needs a value that has not underflowed.
    is_flat = op("and", _test("eq", a), _test("lt", b, 1.0))
    slope = blend(_test("ne", y), op("div", y, a), op("pow", a, b - 1.0))
    return _where(op("not", is_flat), t * (b * slope))


def _integer_base(t: Expr, y: Expr, a: Expr, n: Expr) -> Expr:
    return _where(_test("ne", n, 0), t * (build.cast(n, a.dtype) * op("powi", a, n - 1)))


def _bell(x: Expr) -> Expr:
    return op("exp", -(x * x)) * (2 / math.sqrt(math.pi))


def _digamma(x: Expr) -> Expr:
    """By reflection, recurrence and the asymptotic series."""
    one, is_left = build.const(1, x.dtype), _test("lt", x, 0.5)
    z = blend(is_left, 1.0 - x, x)
    far = z + 12.0
    small = op("div", one, far * far)
    series = small * (1 / 12)
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = small * (series + coefficient)
    total = op("log", far) - op("div", one * 0.5, far) - series
    for step in range(12):
        total = total - op("div", one, z + float(step))
    return blend(is_left, total - op("div", one * math.pi, op("tan", x * math.pi)), total)


def _same(t: Expr, *_: Expr) -> Expr:
    return t


def _negated(t: Expr, *_: Expr) -> Expr:
    return -t


# One rule for each operand; None where it has no effect. `min` and `max` are in `choice`.
PARTIALS: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "sub": (_same, _negated),
    "neg": (_negated,),
    "mul": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "div": (lambda t, y, a, b: _quotient(t, b), lambda t, y, a, b: -(_quotient(t, b) * y)),
    "mod": (_same, lambda t, y, a, b: -(t * op("floordiv", a, b))),
    "fmod": (_same, lambda t, y, a, b: t * op("rint", op("div", y - a, b))),
    "abs": (lambda t, y, a: _signed(t, a),),
    "copysign": (lambda t, y, a, b: _signed(_signed(t, a), y), None),
    "sqrt": (lambda t, y, a: _over_root(t, y + y),),
    "cbrt": (lambda t, y, a: _over_root(t, y * y * 3.0),),
    "hypot": (lambda t, y, a, b: t * _over_root(a, y), lambda t, y, a, b: t * _over_root(b, y)),
    "pow": (
        _base,
        lambda t, y, a, b: _where(_test("ne", a), t * (y * op("log", a))),
    ),
    "powi": (_integer_base, None),
    "exp": (lambda t, y, a: t * y,),
    "exp2": (lambda t, y, a: t * (y * math.log(2)),),
    "expm1": (lambda t, y, a: t * op("exp", a),),
    "log": (lambda t, y, a: _quotient(t, a),),
    "log2": (lambda t, y, a: _quotient(t, a * math.log(2)),),
    "log10": (lambda t, y, a: _quotient(t, a * math.log(10)),),
    "log1p": (lambda t, y, a: _quotient(t, a + 1.0),),
    "sin": (lambda t, y, a: t * op("cos", a),),
    "cos": (lambda t, y, a: -(t * op("sin", a)),),
    "tan": (lambda t, y, a: t * (y * y + 1.0),),
    "asin": (lambda t, y, a: _over_root(t, op("sqrt", (1.0 - a) * (1.0 + a))),),
    "acos": (lambda t, y, a: -_over_root(t, op("sqrt", (1.0 - a) * (1.0 + a))),),
    "atan": (lambda t, y, a: op("div", t, a * a + 1.0),),
    "atan2": (
        lambda t, y, a, b: _turn(t, b, op("hypot", a, b)),
        lambda t, y, a, b: -_turn(t, a, op("hypot", a, b)),
    ),
    "sinh": (lambda t, y, a: t * op("cosh", a),),
    "cosh": (lambda t, y, a: t * op("sinh", a),),
    "tanh": (lambda t, y, a: t * ((1.0 - y) * (1.0 + y)),),
    "asinh": (lambda t, y, a: op("div", t, op("hypot", a, build.const(1, a.dtype))),),
    "acosh": (lambda t, y, a: _over_root(t, op("sqrt", a - 1.0) * op("sqrt", a + 1.0)),),
    "atanh": (lambda t, y, a: _quotient(t, (1.0 - a) * (1.0 + a)),),
    "erf": (lambda t, y, a: t * _bell(a),),
    "erfc": (lambda t, y, a: -(t * _bell(a)),),
    "gamma": (lambda t, y, a: t * (y * _digamma(a)),),
    "lgamma": (lambda t, y, a: t * _digamma(a),),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), (None,)),
    "floordiv": (None, None),
}


# Their slopes can be infinite or NaN where their operands are finite.
_SINGULAR = {"div", "sqrt", "cbrt", "hypot", "pow", "asin", "acos", "atan2", "acosh", "atanh"}
_SINGULAR |= {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p"}


# They overflow at operands of everyday sizes.
STEEP = {"exp", "exp2", "expm1", "sinh", "cosh", "gamma"}
# They have a finite value at an infinite last operand.
_SATURATING = {"div", "exp", "exp2", "expm1", "tanh", "atan", "erf", "erfc"}


def has_effect(node: Expr, operand: Expr) -> Expr:
    """An overflow has none in `1 / (1 + exp(800))`, though its own derivative is infinite."""
    is_base = node.op in ("pow", "powi") and operand is node.args[0]
    if not (is_base or (node.op in _SATURATING and operand is node.args[-1])):
        return build.TRUE
    return _test("ne", op("abs", operand), math.inf)


def choice(node: Expr) -> tuple[Expr, Expr, Expr] | None:
    """For a node that picks one of two operands: when it picks the first, and the two."""
    if node.op in ("select", "blend"):
        return node.args[0], node.args[1], node.args[2]
    if node.op not in ("min", "max"):
        return None
    a, b = node.args
    return op("ge" if node.op == "min" else "le", a, b), b, a


def operands(node: Expr) -> tuple[Expr, ...]:
    """Those that a node varies with."""
    if not is_continuous(node.dtype) or node.op == "load":
        return ()
    if node.op in PARTIALS:
        return tuple(arg for arg, rule in zip(node.args, PARTIALS[node.op], strict=True) if rule)
    return tuple(arg for arg in node.args if is_continuous(arg.dtype))


def scaled(node: Expr, position: int, t: Expr, is_inner: bool) -> Expr | None:
    """`t` times the derivative of an operation by one of its operands; None if that is zero."""
    rule = PARTIALS[node.op][position]
    product = rule and rule(t, node, *node.args)
    if product is None or node.op not in _SINGULAR:
        return product
    return (
        -unless_idle(t, product.args[0], is_inner)
        if product.op == "neg"
        else unless_idle(t, product, is_inner)
    )


def weight(node: Expr, keep: Callable[[Expr], Expr]) -> Expr | None:
    """The derivative of a reduction by its term; None if that is 1. `keep` computes a value ahead."""
    start, stop, mask, term = node.args
    combine, name, lanes = node.value
    one = build.const(1, node.dtype)

    def over_all(how: str, body: Expr, where: Expr) -> Expr:
        return keep(build.reduce(how, name, start, stop, body, build.select(mask, where, build.FALSE), lanes))

    if combine == "add":
        return None
    if combine != "mul":
        is_tie = op("or", op("eq", term, keep(node)), op("ne", term, term))
        return _where(is_tie, op("div", one, over_all("add", one, is_tie)))
    is_zero = _test("eq", term)
    zeros, others = over_all("add", one, is_zero), over_all("mul", term, op("not", is_zero))
    # This is zero, but has the derivative of the one other zero factor, which a second derivative needs.
    naught = over_all("add", term, is_zero)
    at_zero = blend(
        _test("eq", zeros, 1.0), others, _where(_test("eq", zeros, 2.0), others * (naught - term))
    )
    rest = op("div", others, term)
    return blend(
        is_zero, at_zero, blend(_test("eq", zeros), rest, _where(_test("eq", zeros, 1.0), rest * naught))
    )
