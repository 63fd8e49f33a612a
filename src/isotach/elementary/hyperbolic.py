"""Hyperbolic functions from the parts of `exp`, and their inverses from `log1p`."""

from __future__ import annotations

from math import nan

from isotach.elementary.coefficients import coefficients
from isotach.elementary.exponential import cap_power, exp_parts, power_of_two, reduce_argument
from isotach.elementary.formats import FORMATS, LN2
from isotach.elementary.logarithm import precise_log1p
from isotach.elementary.primitives import (
    at_most,
    bits,
    copysign,
    div,
    fabs,
    fma,
    fma_with_error,
    from_bits,
    gt,
    horner,
    lt,
    sqrt,
    where,
)
from isotach.ir import Expr


def sinh(x: Expr) -> Expr:
    return copysign(_addition_theorem(fabs(x), -1.0), x)


def cosh(x: Expr) -> Expr:
    return _addition_theorem(fabs(x), 1.0)


def _addition_theorem(x: Expr, sign: float) -> Expr:
    """(exp(x) + sign exp(-x)) / 2 from cosh(r) and sinh(r), for x = n log(2) + r. It needs no division."""
    form, terms = FORMATS[x.dtype], coefficients("expm1", x.dtype)
    power, r_high, r_low, r = reduce_argument(at_most(x, (form.bias + 3) * float(LN2)))
    z = r * r
    cosh_tail, sinh_tail = z * horner(z, terms[::2]), fma(r * z, horner(z, terms[1::2]), r_low)
    capped, excess = cap_power(power)
    rising = power_of_two(capped, -1)
    falling = from_bits(2 * form.bits(0.5) - bits(rising))
    value, value_error = fma_with_error(falling, sign, rising)
    slope = fma(falling, -sign, rising)
    head, error = fma_with_error(slope, r_high, value)
    return (head + fma(value, cosh_tail, fma(slope, sinh_tail, error + value_error))) * excess


def tanh(x: Expr) -> Expr:
    """h / (1 + h), for h = expm1(2 |x|) / 2 in two floats."""
    size = at_most(fabs(x), (FORMATS[x.dtype].digits + 3) * float(LN2 / 2))
    power, r, tail = exp_parts(size + size)
    half = power_of_two(power, -1)
    head = fma(half, r, half - 0.5)
    inverse = div(1.0, fma(half, tail, head + 1.0))
    # This estimate has an exact complement, and so an accurate remainder.
    estimate = 1.0 - inverse
    complement = 1.0 - estimate
    remainder = fma(half * tail, complement, fma(head, complement, -estimate))
    return copysign(fma(remainder, inverse, estimate), x)


def asinh(x: Expr) -> Expr:
    size = fabs(x)
    huge = _is_huge(size)
    rest = div(x * x, 1.0 + sqrt(fma(x, x, 1.0)))
    return copysign(_log1p_of_sum(size, where(huge, 0.0, rest), huge), x)


def acosh(x: Expr) -> Expr:
    huge = _is_huge(x)
    root = sqrt(fma(x, x, -1.0))
    return where(lt(x, 1.0), nan, _log1p_of_sum(where(huge, 0.0, root), x - 1.0, huge))


def atanh(x: Expr) -> Expr:
    size = fabs(x)
    twice = size + size
    result = 0.5 * _log1p_of_sum(twice, div(twice * size, 1.0 - size))
    return where(gt(size, 1.0), nan, copysign(result, x))


def _is_huge(x: Expr) -> Expr:
    """Whether `asinh` and `acosh` are log(2 (1 + x)), which cannot overflow."""
    return gt(x, 2.0 ** FORMATS[x.dtype].digits)


def _log1p_of_sum(large: Expr, small: Expr, doubled: Expr | None = None) -> Expr:
    total = large + small
    return precise_log1p(total, (large - total) + small, doubled)
