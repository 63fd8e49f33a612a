"""`sin`, `cos` and `tan` of n pi / 2 + r, with |r| <= pi / 4."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import inf
from typing import NamedTuple

from isotach.elementary.coefficients import coefficients
from isotach.elementary.formats import FORMATS, PI, Format
from isotach.elementary.primitives import (
    and_,
    bits,
    div,
    eq,
    fabs,
    fma,
    fma_with_error,
    from_bits,
    ge,
    gt,
    horner,
    or_,
    rarely,
    rint,
    shl,
    where,
    xor,
)
from isotach.ir import Expr, build
from isotach.ir.types import ITEMSIZE

# Up to here, three floats hold enough of pi for the arguments that come nearest to its multiples.
_CODY_WAITE_LIMIT = {"float64": 2.0**30, "float32": 2.0**15}


class _Angle(NamedTuple):
    """n pi / 2 + r + r_low. `quadrant` is an integer that ends in the last two bits of n."""

    quadrant: Expr
    r: Expr
    r_low: Expr


def sin(x: Expr) -> Expr:
    return _of_size(x, lambda angle: _sine(angle, x))


def cos(x: Expr) -> Expr:
    return _of_size(x, lambda angle: _sine(angle._replace(quadrant=angle.quadrant + 1)))


def tan(x: Expr) -> Expr:
    return _of_size(x, lambda angle: _tangent(angle, x))


def _of_size(x: Expr, function: Callable[[_Angle], Expr]) -> Expr:
    size = fabs(x)
    huge = gt(size, _CODY_WAITE_LIMIT[x.dtype])
    return rarely(huge, function(_payne_hanek(size)), function(_cody_waite(size)))


def _is_even(angle: _Angle) -> Expr:
    return eq(and_(angle.quadrant, 1), 0)


def _signed(value: Expr, angle: _Angle, bit: int, sign: Expr | None) -> Expr:
    """`value`, negated if that bit of the quadrant is set, and again if `sign` is negative."""
    flip = shl(angle.quadrant, 8 * ITEMSIZE[value.dtype] - 1 - bit)
    if sign is not None:
        flip = xor(flip, bits(sign))
    return from_bits(xor(bits(value), and_(flip, FORMATS[value.dtype].bits(-0.0))))


def _sine(angle: _Angle, sign: Expr | None = None) -> Expr:
    sine, _, cosine, _ = _sine_and_cosine(angle)
    return _signed(where(_is_even(angle), sine, cosine), angle, 1, sign)


def _tangent(angle: _Angle, sign: Expr) -> Expr:
    sine, sine_low, cosine, cosine_low = _sine_and_cosine(angle)
    even = _is_even(angle)
    top, top_low = where(even, sine, cosine), where(even, sine_low, cosine_low)
    bottom, bottom_low = where(even, cosine, sine), where(even, cosine_low, sine_low)
    inverse = div(1.0, bottom)
    quotient = top * inverse
    remainder = fma(-quotient, bottom, top) + fma(-quotient, bottom_low, top_low)
    return _signed(fma(remainder, inverse, quotient), angle, 0, sign)


def _sine_and_cosine(angle: _Angle) -> tuple[Expr, Expr, Expr, Expr]:
    """Those of r + r_low, each followed by the error of its last rounding."""
    _, r, r_low = angle
    z = r * r
    tail = fma(r * z, horner(z, coefficients("sin", r.dtype)), r_low)
    sine = r + tail
    slope = fma(r, -0.5, fma(r * z, horner(z, coefficients("cos", r.dtype)), -r_low))
    return sine, (r - sine) + tail, *fma_with_error(r, slope, build.const(1.0, r.dtype))


def _cody_waite(x: Expr) -> _Angle:
    form = FORMATS[x.dtype]
    first = form.round(PI / 2)
    second, third = form.split(PI / 2 - Fraction(first))
    shifted = fma(x, float(2 / PI), form.rounder)
    n = shifted - form.rounder
    # Rounded to the last place of numbers just below 1, this leaves r exact. What it lacks goes to r_low.
    step = fma(n, second, 0.75) - 0.75
    return _Angle(bits(shifted), fma(n, -first, x) - step, fma(n, -third, fma(n, -second, step)))


def _payne_hanek(x: Expr) -> _Angle:
    """x / (2 pi) modulo 1, as the whole-number significand of x times the digits that its exponent picks."""
    form = FORMATS[x.dtype]
    unit = 2.0 ** -_digit_bits(form)
    m = from_bits(or_(and_(bits(x), (1 << form.fraction_bits) - 1), form.bits(2.0**form.fraction_bits)))
    *digits, last = _window(from_bits(and_(bits(x), form.bits(inf))))
    wholes = [rint(m * digit) for digit in digits]
    parts = [fma(m, digit, -whole) for digit, whole in zip(digits, wholes, strict=True)]
    # Digits of the product, of which the first two are exact.
    first, second = fma(wholes[1], unit, parts[0]), fma(wholes[2], unit, parts[1])
    third = fma(m * unit, last, parts[2])
    shifted = fma(first, 4.0, form.rounder)
    turns, error = fma_with_error(second, unit, fma(shifted - form.rounder, -0.25, first))
    turn, turn_low = form.split(2 * PI)
    r = fma(turns, turn, turns * turn_low)
    r_low = fma(fma(third, unit**2, error), turn, fma(turns, turn_low, fma(turns, turn, -r)))
    return _Angle(bits(shifted), r, r_low)


def _window(scale: Expr) -> list[Expr]:
    """Four digits of `scale * ulp(1) / (2 pi)` modulo 1, for a power of two. A barrel shifter finds them."""
    form = FORMATS[scale.dtype]
    width = _digit_bits(form)
    digits = [build.const(digit, scale.dtype) for digit in _digits_of_inverse_turn(form)]
    for stage in reversed(range((form.bias // width).bit_length())):
        step = 1 << stage
        far = ge(scale, 2.0 ** (width * step))
        scale = where(far, scale * 2.0 ** -(width * step), scale)
        moved = [where(far, later, digit) for digit, later in zip(digits, digits[step:], strict=False)]
        digits = moved + digits[len(moved) :]
    wholes = [rint(digit * scale) for digit in digits[:5]]
    return [fma(wholes[n + 1], 2.0**-width, fma(digits[n], scale, -wholes[n])) for n in range(4)]


def _digit_bits(form: Format) -> int:
    """Two bits are spare for carries."""
    return form.digits - 2


@cache
def _digits_of_inverse_turn(form: Format) -> list[float]:
    """`ulp(1) / (2 pi)` in signed digits, each a fraction from -1/2 to 1/2."""
    base, rest, digits = 1 << _digit_bits(form), 1 / (2 * PI * 2**form.fraction_bits), []
    for _ in range(form.bias // _digit_bits(form) + 5):
        digit = round(rest * base)
        rest = rest * base - digit
        digits.append(digit / base)
    return digits
