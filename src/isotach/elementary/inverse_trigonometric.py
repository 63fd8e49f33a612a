"""Inverse trigonometric functions, as n pi / 2 plus an odd polynomial of a small t."""

from __future__ import annotations

from isotach.elementary.coefficients import coefficients
from isotach.elementary.formats import FORMATS, PI
from isotach.elementary.primitives import copysign, div, either, eq, fabs, fma, gt, polynomial, sqrt, where
from isotach.ir import Expr


def asin(x: Expr) -> Expr:
    large, chord, z = _half_angle(x)
    return copysign(_angle("asin", either(large, 1.0, 0.0, x.dtype), where(large, -chord, fabs(x)), z), x)


def acos(x: Expr) -> Expr:
    large, chord, z = _half_angle(x)
    return _angle("asin", where(large, 1.0 - copysign(1.0, x), 1.0), where(large, copysign(chord, x), -x), z)


def _half_angle(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Beyond 1/2, acos|x| = 2 asin(chord / 2). Also gives the square of the arcsine's argument."""
    size = fabs(x)
    large = gt(size, 0.5)
    return large, sqrt(fma(size, -2.0, 2.0)), where(large, fma(size, -0.5, 0.5), x * x)


def atan(x: Expr) -> Expr:
    size = fabs(x)
    steep = gt(size, 1.0)
    t = where(steep, div(-1.0, size), size)
    return copysign(_angle("atan", either(steep, 1.0, 0.0, x.dtype), t, t * t), x)


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run, sign = fabs(y), fabs(x), copysign(1.0, x)
    steep = gt(rise, run)
    t = div(where(steep, -x, rise), where(steep, rise, x))
    # Two zeros, or two infinities, have no quotient.
    t = where(eq(rise, run), where(eq(x, 0.0), x, sign), t)
    return copysign(_angle("atan", where(steep, 1.0, 1.0 - sign), t, t * t), y)


def _angle(series: str, n: Expr, t: Expr, z: Expr) -> Expr:
    """n pi / 2 + t + t z P(z), for n = 0, 1 or 2."""
    quarter, quarter_low = FORMATS[t.dtype].split(PI / 2)
    head = fma(n, quarter, t)
    error = fma(n, quarter_low, fma(n, quarter, -head) + t)
    # Near 1, the arctangent's even and odd terms would cancel.
    tail = polynomial(z, coefficients(series, t.dtype), leading=6 if series == "atan" else 1)
    return head + fma(t * z, tail, error)
