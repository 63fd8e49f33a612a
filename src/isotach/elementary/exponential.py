"""Exponentials, as 2^n exp(r) with |r| <= log(2) / 2. A `power` is n plus the format's `rounder`."""

from __future__ import annotations

from isotach.elementary.coefficients import coefficients
from isotach.elementary.formats import FORMATS, LN2
from isotach.elementary.primitives import at_least, at_most, bits, either, fma, from_bits, lt, polynomial, shl
from isotach.ir import Expr


def exp(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    ln2, ln2_low = form.split(LN2)
    x = clamp_argument(x)
    power = nearest_power(x)
    n = power - form.rounder
    return scale(exp_near_zero(fma(n, -ln2_low, fma(n, -ln2, x))), power)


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


def scale_normal(p: Expr, power: Expr) -> Expr:
    """p 2^n, where both it and p are normal numbers."""
    return from_bits(bits(p) + shl(bits(power), FORMATS[p.dtype].fraction_bits))
