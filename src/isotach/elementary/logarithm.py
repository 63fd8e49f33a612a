"""Logarithms, of 2^k (1 + f) with 1 + f between the square roots of 1/2 and 2."""

from __future__ import annotations

from math import inf, nan, sqrt

from isotach.elementary.coefficients import coefficients
from isotach.elementary.formats import FORMATS, LN2
from isotach.elementary.primitives import (
    and_,
    bits,
    either,
    eq,
    fma,
    from_bits,
    lt,
    or_,
    polynomial,
    shr,
    where,
)
from isotach.ir import Expr


def log(x: Expr) -> Expr:
    ln2, ln2_low = FORMATS[x.dtype].split(LN2)
    k, f = decompose(x)
    return _with_special_values(x, fma(k, ln2, f + fma(f * f, log_series(f), k * ln2_low)))


def decompose(x: Expr) -> tuple[Expr, Expr]:
    """k and f for a positive x. They are finite for any x."""
    form = FORMATS[x.dtype]
    subnormal, root_half, whole = lt(x, form.least_normal), form.bits(sqrt(0.5)), 2.0**form.fraction_bits
    shifted = bits(x * either(subnormal, 2.0**form.digits, 1.0, x.dtype)) + (form.bits(1.0) - root_half)
    offset = either(subnormal, whole + form.bias + form.digits, whole + form.bias, x.dtype)
    k = from_bits(or_(shr(shifted, form.fraction_bits), form.bits(whole))) - offset
    return k, from_bits(and_(shifted, (1 << form.fraction_bits) - 1) + root_half) - 1.0


def log_series(f: Expr) -> Expr:
    """(log(1 + f) - f) / f^2"""
    return polynomial(f, coefficients("log", f.dtype))


def is_positive_finite(x: Expr) -> Expr:
    return lt(bits(x) - 1, FORMATS[x.dtype].bits(inf) - 1)


def _with_special_values(x: Expr, result: Expr) -> Expr:
    return where(is_positive_finite(x), result, where(eq(x, 0.0), -inf, where(lt(x, 0.0), nan, x)))
