"""`erf` and `erfc`: a polynomial near zero, and a Gaussian times a fitted factor further out."""

from __future__ import annotations

from math import sqrt

from isotach.elementary.coefficients import coefficients
from isotach.elementary.exponential import exp_parts, scale, scale_normal
from isotach.elementary.formats import FORMATS, LN2
from isotach.elementary.primitives import (
    at_least,
    at_most,
    copysign,
    div,
    fabs,
    fma,
    fma_with_error,
    gt,
    lt,
    polynomial,
    where,
)
from isotach.ir import Expr, build

# From here on, erf rounds to 1.
_SATURATED = 6.0


def erf(x: Expr) -> Expr:
    size = fabs(x)
    far = 1.0 - scale_normal(*_erfc_parts(at_most(size, _SATURATED)))
    # A NaN takes the polynomial, as scaling may not keep it.
    return copysign(where(gt(size, 1.0), far, fma(size, _series(x), size)), x)


def erfc(x: Expr) -> Expr:
    form, size = FORMATS[x.dtype], fabs(x)
    p, power = _erfc_parts(at_most(fabs(at_least(x, -_SATURATED)), sqrt((form.bias + form.digits) * LN2)))
    far = scale(p, power)
    head = 1.0 - x
    near = head + fma(-x, _series(x), (1.0 - head) - x)
    return where(lt(size, 0.5), near, where(lt(x, 0.0), 2.0 - scale_normal(p, power), far))


def _series(x: Expr) -> Expr:
    """erf(x) / x - 1, for |x| <= 1."""
    return polynomial(x * x, coefficients("erf", x.dtype))


def _erfc_parts(x: Expr) -> tuple[Expr, Expr]:
    """p and the power in erfc(x) = 2^n p = exp(-x^2) (1 + P(t)) / (1 + 2 x), for x >= 1/2."""
    square = x * x
    power, r, tail = exp_parts(-square)
    tail = fma(fma(-x, x, square), (1.0 + r) + tail, tail)
    fitted = polynomial(div(x - 3.0, x + 3.0), coefficients("erfc", x.dtype))
    # The numerator is 1 + r + rest.
    rest = fitted + fma(r + tail, fitted, tail)
    bottom, bottom_low = fma_with_error(x, 2.0, build.const(1.0, x.dtype))
    inverse = div(1.0, bottom)
    quotient = fma(r + rest, inverse, inverse)
    remainder = fma(-quotient, bottom_low, fma(-quotient, bottom, 1.0) + r + rest)
    return fma(remainder, inverse, quotient), power
