"""`pow`, with shorter routines for constant exponents."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from math import inf, nan

from isotach.elementary.coefficients import coefficients
from isotach.elementary.exponential import clamp_argument, exp_near_zero, nearest_power, scale, scale_normal
from isotach.elementary.formats import FORMATS, LN2, Format
from isotach.elementary.logarithm import decompose, is_positive_finite, log_series
from isotach.elementary.primitives import (
    at_least,
    at_most,
    copysign,
    div,
    either,
    eq,
    fabs,
    fma,
    gt,
    lt,
    ne,
    or_,
    polynomial,
    rint,
    sqrt,
    where,
)
from isotach.ir import Expr, build

# Up to this size of exponent, the error of a plain logarithm keeps `pow` within its bound.
_SMALL_EXPONENT = 4
# Below this one, no power of a finite number overflows or underflows.
_SAFE_EXPONENT = 0.82


def power(x: Expr, y: Expr) -> Expr:
    if y.op == "const" and y.value in SHORT_POWERS:
        return SHORT_POWERS[y.value](x)
    if y.op == "const" and abs(y.value) <= _SMALL_EXPONENT:
        return _small_power(x, y.value)
    return _general_power(x, y)


def _split_short(value: Fraction, form: Format) -> tuple[float, float]:
    """The first part has an exact product with any exponent of a float, times `_SMALL_EXPONENT`."""
    return form.split(value, (form.bias * 2 * _SMALL_EXPONENT).bit_length())


def _general_power(x: Expr, y: Expr) -> Expr:
    form = FORMATS[x.dtype]
    ln2, ln2_low = form.split(LN2)
    high, low = _precise_log(fabs(x))
    factor = at_least(at_most(y, 2.0**100), -(2.0**100))
    product = factor * high
    argument = clamp_argument(product)
    error = where(eq(argument, product), fma(factor, low, fma(factor, high, -product)), 0.0)
    power = nearest_power(argument)
    n = power - form.rounder
    size = scale(exp_near_zero(fma(n, -ln2, argument) + fma(n, -ln2_low, error)), power)

    halved = y * 0.5
    if_whole = where(ne(rint(halved), halved), copysign(size, x), size)
    result = where(eq(rint(y), y), if_whole, where(is_positive_finite(-x), nan, size))
    return where(or_(eq(y, 0.0), eq(x, 1.0)), 1.0, result)


def _precise_log(x: Expr) -> tuple[Expr, Expr]:
    """The logarithm in two floats, as its error is multiplied by up to the largest argument of `exp`."""
    form = FORMATS[x.dtype]
    ln2, ln2_low = _split_short(LN2, form)
    twelfth, twelfth_low = form.split(Fraction(1, 12))
    k, f = decompose(x)
    # log(1 + f) = 2 atanh(t / 2) = t + t^3 w
    t = div(f, fma(f, 0.5, 1.0))
    q = t * t
    cube, series = q * t, polynomial(q, coefficients("atanh", x.dtype))
    t_error = fma(f * -0.5, t, f - t) * fma(t, -0.5, 1.0) * fma(q, 0.2575, 1.0)
    cube_error = fma(fma(t, t, -q), t, fma(q, t, -cube))
    w = fma(q, series, twelfth)
    w_error = fma(q, series, twelfth - w) + twelfth_low
    near = fma(cube, w, t)
    high = fma(k, ln2, near)
    low = fma(cube, w_error, fma(cube_error, w, fma(k, ln2_low, t_error)))
    low += fma(cube, w, t - near) + (fma(k, ln2, -high) + near)
    return where(is_positive_finite(x), high, where(eq(x, 0.0), -inf, x)), low


def _small_power(x: Expr, y: float) -> Expr:
    """With y log(2) split like log(2) itself, the large parts of the argument of `exp` cancel exactly."""
    form = FORMATS[x.dtype]
    ln2, ln2_low = _split_short(LN2, form)
    y_ln2, y_ln2_low = _split_short(Fraction(y) * LN2, form)
    base = fabs(x) if y.is_integer() else x
    k, f = decompose(base)
    series = log_series(f)
    power = nearest_power(fma(k, y_ln2_low, fma(y, fma(f * f, series, f), k * y_ln2)))
    n = power - form.rounder
    small = fma(f * f * y, series, fma(n, -ln2_low, k * y_ln2_low))
    p = exp_near_zero(fma(f, y, fma(n, -ln2, k * y_ln2)) + small)
    if abs(y) < _SAFE_EXPONENT:
        result = scale_normal(p, power)
    else:
        power = at_most(at_least(power, form.rounder - form.bias - form.digits), form.rounder + form.bias + 2)
        result = scale(p, where(gt(base, 0.0), power, form.rounder))
    at_zero, at_infinity = (0.0, inf) if y > 0 else (inf, 0.0)
    result = where(eq(base, 0.0), at_zero, where(gt(base, 0.0), result, nan))
    result = where(eq(fabs(x), inf), at_infinity, result)
    return copysign(result, x) if y % 2 == 1 else result


def _inverse_root_cubed(x: Expr) -> Expr:
    """Beyond `far` either way, x is scaled by a square. Rounding errors of root and product are undone."""
    far, size = 2.0 ** (256 if x.dtype == "float64" else 40), fabs(x)
    factor = where(lt(size, 1 / far), far, either(gt(size, far), 1 / far, 1.0, x.dtype))
    scaled = x * (factor * factor)
    root = sqrt(scaled)
    product = scaled * root
    r = div(1.0, product)
    error = fma(fma(-root, root, scaled), 0.5 * root, fma(scaled, root, -product))
    result = fma(error * r, -r, r) * (factor * factor) * factor
    return where(eq(size, inf), 0.0, where(eq(x, 0.0), inf, result))


# These take a few products and roots, and no logarithm.
SHORT_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0.0: lambda x: build.const(1.0, x.dtype),
    1.0: lambda x: x,
    2.0: lambda x: x * x,
    3.0: lambda x: x * x * x,
    4.0: lambda x: (x * x) * (x * x),
    -1.0: lambda x: div(1.0, x),
    0.5: lambda x: where(eq(x, -inf), inf, fabs(sqrt(x))),
    -0.5: lambda x: where(eq(x, -inf), 0.0, div(1.0, fabs(sqrt(x)))),
    1.5: lambda x: where(eq(x, -inf), inf, fabs(x * sqrt(x))),
    -1.5: _inverse_root_cubed,
}
