"""Exponentials, as 2^n exp(r) with |r| <= log(2) / 2. A `power` is n plus the format's `rounder`."""

from __future__ import annotations

from isotach.elementary.coefficients import coefficients
from isotach.elementary.formats import FORMATS, LN2
from isotach.elementary.primitives import (
    at_least,
    at_most,
    bits,
    copysign,
    either,
    fma,
    fma_with_error,
    from_bits,
    lt,
    polynomial,
    shl,
)
from isotach.ir import Expr


def exp(x: Expr) -> Expr:
    power, _, _, r = reduce_argument(clamp_argument(x))
    return scale(exp_near_zero(r), power)


def exp2(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    x = at_most(at_least(x, -form.bias - form.digits), form.bias + 2)
    power = x + form.rounder
    r = x - (power - form.rounder)
    return scale(fma(polynomial(r, coefficients("exp2", x.dtype)), r, 1.0), power)


def expm1(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    power, r, tail = exp_parts(
        at_most(at_least(x, -(form.digits + 2) * float(LN2)), (form.bias + 2) * float(LN2))
    )
    capped, excess = cap_power(power)
    factor = power_of_two(capped)
    head, error = fma_with_error(factor, r, factor - 1.0)
    return copysign((head + fma(factor, tail, error)) * excess, x)


def exp_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """The power, an exact r and a small tail, such that exp(x) = 2^n (1 + r + tail)."""
    power, high, low, r = reduce_argument(x)
    return power, high, fma(r * r, polynomial(r, coefficients("expm1", x.dtype)), low)


def reduce_argument(x: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """The power, and x - n log(2) as an exact part, a small part, and their rounded sum."""
    form = FORMATS[x.dtype]
    ln2, ln2_low = form.split(LN2)
    power = nearest_power(x)
    n = power - form.rounder
    high = fma(n, -ln2, x)
    return power, high, n * -ln2_low, fma(n, -ln2_low, high)


def cap_power(power: Expr) -> tuple[Expr, Expr]:
    """A power that stops rising once 1 is lost beside 2^n, and the factor by which it falls short."""
    form = FORMATS[power.dtype]
    capped = at_most(power, form.rounder + 2 * form.digits)
    return capped, power_of_two(power - capped + form.rounder)


def clamp_argument(x: Expr) -> Expr:
    """Beyond these limits `exp` is zero or infinite."""
    form = FORMATS[x.dtype]
    return at_most(at_least(x, float(-(form.bias + form.digits) * LN2)), float((form.bias + 2) * LN2))


def nearest_power(x: Expr) -> Expr:
    return fma(x, float(1 / LN2), FORMATS[x.dtype].rounder)


def exp_near_zero(r: Expr) -> Expr:
    return fma(fma(polynomial(r, coefficients("exp", r.dtype)), r, 1.0), r, 1.0)


def scale(p: Expr, power: Expr) -> Expr:
    """p 2^n. Two factors reach the subnormal numbers with one rounding. At the least n the second is zero."""
    form = FORMATS[p.dtype]
    first = either(lt(power, form.rounder), 2.0**-form.digits, 2.0**form.digits, p.dtype)
    second = shl(bits(power), form.fraction_bits) + (2 * form.bits(1.0) - bits(first))
    return p * first * from_bits(second)


def power_of_two(power: Expr, offset: int = 0) -> Expr:
    """2^(n + offset), where that is a normal number."""
    form = FORMATS[power.dtype]
    return from_bits(shl(bits(power), form.fraction_bits) + form.bits(2.0**offset))


def scale_normal(p: Expr, power: Expr) -> Expr:
    """p 2^n, where both it and p are normal numbers."""
    return from_bits(bits(p) + shl(bits(power), FORMATS[p.dtype].fraction_bits))
