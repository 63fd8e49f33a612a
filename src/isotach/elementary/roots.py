"""`cbrt` and `hypot`."""

from __future__ import annotations

from math import inf

from isotach.elementary.coefficients import coefficients
from isotach.elementary.exponential import scale_normal
from isotach.elementary.formats import FORMATS
from isotach.elementary.logarithm import decompose, is_positive_finite
from isotach.elementary.primitives import (
    bits,
    copysign,
    either,
    eq,
    fabs,
    fma,
    from_bits,
    gt,
    horner,
    lt,
    or_,
    sqrt,
    where,
)
from isotach.ir import Expr

# The parabola through 2^(-j / 3) at j = -1, 0 and 1.
_THIRDS = [1.0, -0.2331102619553867, 0.026810787939486547]


def cbrt(x: Expr) -> Expr:
    """Newton's method for |x| = 8^n m, with m = 2^j (1 + f). An inverse root takes the place of division."""
    form, size = FORMATS[x.dtype], fabs(x)
    k, f = decompose(size)
    power = fma(k, 1 / 3, form.rounder)
    j = fma(power - form.rounder, -3.0, k)
    m = scale_normal(f + 1.0, j + form.rounder)
    inverse = horner(f, coefficients("inverse_cbrt", x.dtype)) * horner(j, _THIRDS)
    if x.dtype == "float64":
        inverse = inverse * fma(m * (-1 / 3) * inverse, inverse * inverse, 4 / 3)
    root = m * (inverse * inverse)
    square = root * root
    remainder = fma(fma(-root, root, square), root, fma(-square, root, m))
    root = fma(remainder, inverse * inverse * (1 / 3), root)
    return where(is_positive_finite(size), copysign(scale_normal(root, power), x), x)


def hypot(x: Expr, y: Expr) -> Expr:
    """The operands are ordered for symmetry, and scaled if a square could overflow or underflow."""
    form, x, y = FORMATS[x.dtype], fabs(x), fabs(y)
    limit, far = 2.0 ** (form.bias * 4 // 10), 2.0 ** (form.bias * 7 // 10)
    large, small = where(gt(x, y), x, y), where(gt(x, y), y, x)
    factor = where(lt(large, 1 / limit), far, either(gt(large, limit), 1 / far, 1.0, x.dtype))
    large, small = large * factor, small * factor
    result = sqrt(fma(large, large, small * small)) * from_bits(2 * form.bits(1.0) - bits(factor))
    return where(or_(eq(x, inf), eq(y, inf)), inf, result)
