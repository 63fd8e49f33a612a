"""Logarithms, of 2^k (1 + f) with 1 + f between the square roots of 1/2 and 2."""

from __future__ import annotations

from fractions import Fraction
from math import inf, nan, sqrt

from isotach.elementary.coefficients import coefficients
from isotach.elementary.formats import FORMATS, LN2, LN10
from isotach.elementary.primitives import (
    and_,
    bits,
    copysign,
    either,
    eq,
    fma,
    from_bits,
    lt,
    or_,
    polynomial,
    shl,
    shr,
    where,
)
from isotach.ir import Expr


def log(x: Expr) -> Expr:
    ln2, ln2_low = FORMATS[x.dtype].split(LN2)
    k, f = decompose(x)
    return _with_special_values(x, fma(k, ln2, f + fma(f * f, log_series(f), k * ln2_low)))


def log2(x: Expr) -> Expr:
    k, f = decompose(x)
    return _with_special_values(x, k + _scaled_log(f, 1 / LN2, None))


def log10(x: Expr) -> Expr:
    per_k, per_k_low = FORMATS[x.dtype].split(LN2 / LN10)
    k, f = decompose(x)
    return _with_special_values(x, fma(k, per_k, _scaled_log(f, 1 / LN10, k * per_k_low)))


def _scaled_log(f: Expr, factor: Fraction, small: Expr | None) -> Expr:
    """factor log(1 + f) + small"""
    high, low = FORMATS[f.dtype].split(factor)
    small = f * low if small is None else fma(f, low, small)
    return fma(f, high, fma(f * f * high, log_series(f), small))


def log1p(x: Expr) -> Expr:
    return copysign(precise_log1p(x), x)


def precise_log1p(x: Expr, x_low: Expr | None = None, doubled: Expr | None = None) -> Expr:
    """log(1 + x + x_low), or the logarithm of twice that in lanes where `doubled` holds."""
    form = FORMATS[x.dtype]
    ln2, ln2_low = form.split(LN2)
    whole, total = 2.0**form.fraction_bits, x + 1.0
    exponent = shr(bits(total) + (form.bits(1.0) - form.bits(sqrt(0.5))), form.fraction_bits)
    k = from_bits(or_(exponent, form.bits(whole))) - (whole + form.bias)
    # f = 2^-k x + (2^-k - 1). The factor is kept four times too large, so that it is never subnormal.
    k_bits = shl(exponent, form.fraction_bits) - form.bits(1.0)
    scaled, factor = from_bits(bits(x) - k_bits), from_bits(form.bits(4.0) - k_bits)
    offset = fma(factor, 0.25, -1.0)
    f = offset + scaled
    f_low = (offset - f) + scaled
    if x_low is not None:
        f_low = fma(x_low * 0.25, factor, f_low)
    if doubled is not None:
        k = where(doubled, k + 1.0, k)
    return _with_special_values(total, fma(k, ln2, f + fma(f * f, log_series(f), fma(k, ln2_low, f_low))))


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
